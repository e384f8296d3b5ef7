//! JSON as Python reads it, with the place of every key and Ansible's two special objects.

use std::sync::Arc;

use super::{Entry, Node};
use crate::data::Val;
use crate::diagnostic::{Diagnostic, Origin};
use crate::limits;
use crate::vault::Sealed;
use crate::written::Written;

pub fn parse(text: &str, file: &Arc<str>, warnings: &mut Vec<Diagnostic>) -> Result<Node, Diagnostic> {
    let mut reader = Reader { text, at: 0, line: 1, line_start: 0, file, warnings };
    let node = reader.value(0)?;
    reader.skip();
    if reader.at < text.len() { Err(reader.expected("the end of the text")) } else { Ok(node) }
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    line: usize,
    line_start: usize,
    file: &'a Arc<str>,
    warnings: &'a mut Vec<Diagnostic>,
}

impl Reader<'_> {
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn skip(&mut self) {
        while let Some(byte @ (b' ' | b'\t' | b'\r' | b'\n')) = self.peek() {
            self.at += 1;
            if byte == b'\n' {
                (self.line, self.line_start) = (self.line + 1, self.at);
            }
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        self.skip();
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn origin(&self) -> Origin {
        Origin::at(self.file, self.line, self.at - self.line_start + 1)
    }

    fn expected(&self, what: &str) -> Diagnostic {
        let found = self.text[self.at..].chars().next().filter(|c| super::text::is_invisible(*c));
        let found = found.map_or(String::new(), |c| format!(", found {}", super::text::describe(c)));
        let comment = self.text[self.at..].starts_with(['/', '#']);
        let found = if comment { ", found a comment".into() } else { found };
        let message = format!("{} is not valid JSON: expected {what}{found}", self.file);
        let fix = if comment {
            "remove the comment"
        } else {
            "check the commas, quotes and brackets here and just above"
        };
        Diagnostic::malformed(&self.origin(), message, fix)
    }

    fn value(&mut self, depth: usize) -> Result<Node, Diagnostic> {
        if depth > limits::DEPTH {
            return Err(Diagnostic::too_deep(&self.origin(), "lists and mappings"));
        }
        if self.eat(b'{') {
            return self.object(depth);
        }
        if self.eat(b'[') {
            let mut items = Vec::new();
            while self.more(b']', items.is_empty())? {
                items.push(self.value(depth + 1)?);
            }
            return Ok(Node::list(items));
        }
        if self.peek() == Some(b'"') {
            let origin = self.origin();
            return Ok(Val::source(&self.string()?, Some(&origin)).into());
        }
        let rest = &self.text[self.at..];
        let word =
            &rest[..rest.bytes().take_while(|b| b.is_ascii_alphanumeric() || b"+-.".contains(b)).count()];
        let value = match word {
            "null" => Val::None,
            "true" | "false" => Val::Bool(word == "true"),
            "NaN" | "Infinity" | "-Infinity" => Val::Float(word.parse().unwrap_or(f64::NAN)),
            _ if word.parse::<serde_json::Number>().is_err() => return Err(self.expected("a value")),
            _ if word.contains(['.', 'e', 'E']) => Val::Float(word.parse().unwrap_or(f64::NAN)),
            _ => word.parse().map_or(word.into(), Val::Int),
        };
        self.at += word.len();
        Ok(Node { written: Written::scalar(word).filter(|_| !value.is_none()), value, entries: None })
    }

    fn more(&mut self, close: u8, first: bool) -> Result<bool, Diagnostic> {
        match self.eat(close) {
            true => Ok(false),
            false if first || self.eat(b',') => Ok(true),
            false => Err(self.expected(&format!("`,` or `{}`", char::from(close)))),
        }
    }

    fn object(&mut self, depth: usize) -> Result<Node, Diagnostic> {
        let mut entries = Vec::new();
        while self.more(b'}', entries.is_empty())? {
            self.skip();
            let origin = self.origin();
            let key = Val::from(&*self.string()?).into();
            if !self.eat(b':') {
                return Err(self.expected("`:`"));
            }
            entries.push(Entry { key, origin, node: self.value(depth + 1)? });
        }
        for entry in &entries {
            match (entry.key.value.as_str(), entry.node.value.as_str()) {
                (Some("__ansible_vault"), Some(text)) => return Ok(Sealed::value(text, &entry.origin).into()),
                (Some("__ansible_unsafe"), Some(text)) => return Ok(Val::Unsafe(text.into()).into()),
                _ => {}
            }
        }
        Ok(Node::mapping(Vec::new(), entries, self.warnings))
    }

    fn string(&mut self) -> Result<std::borrow::Cow<'_, str>, Diagnostic> {
        let rest = &self.text[self.at..];
        if !rest.starts_with('"') {
            return Err(self.expected("a key in double quotes"));
        }
        let mut end = 1;
        loop {
            match rest.as_bytes().get(end) {
                Some(b'"') => break,
                Some(b'\\') => end += 2,
                Some(b' '..) => end += 1,
                _ => return Err(self.expected("a string that ends on its line")),
            }
        }
        let text = match &rest[1..end] {
            body if !body.contains('\\') => body.into(),
            _ => serde_json::from_str::<String>(&rest[..=end])
                .map_err(|_| self.expected("valid escapes"))?
                .into(),
        };
        self.at += end + 1;
        Ok(text)
    }
}
