//! Python's `ast.literal_eval`, which types INI values and the output of templates.

use super::{Entries, Val};
use crate::limits;

/// The value that `text` spells in Python, if any. With `json`, `true`, `false` and `null` count too.
/// `string` makes the value for each string in it.
pub fn literal(text: &str, json: bool, string: &dyn Fn(&str) -> Val) -> Option<Val> {
    let mut reader = Reader { rest: text.trim_start_matches([' ', '\t']), depth: 0, json, string };
    let (mut items, comma) = reader.items(None)?;
    while reader.rest.starts_with('\n') {
        reader.rest = &reader.rest[1..];
        reader.skip();
    }
    match items.len() {
        _ if !reader.rest.is_empty() => None,
        0 => None,
        1 if !comma => items.pop(),
        _ => Some(Val::tuple(items)),
    }
}

struct Reader<'a> {
    rest: &'a str,
    depth: usize,
    json: bool,
    string: &'a dyn Fn(&str) -> Val,
}

impl Reader<'_> {
    fn skip(&mut self) {
        loop {
            let blank = |c| matches!(c, ' ' | '\t' | '\x0c' | '\r') || (c == '\n' && self.depth > 0);
            self.rest = self.rest.trim_start_matches(blank);
            if !self.rest.starts_with('#') {
                return;
            }
            self.rest = &self.rest[self.rest.find('\n').unwrap_or(self.rest.len())..];
        }
    }

    fn eat(&mut self, c: char) -> bool {
        self.skip();
        self.rest.strip_prefix(c).map(|rest| self.rest = rest).is_some()
    }

    /// Values up to `close` or the end of the line, and whether a comma was among them.
    fn items(&mut self, close: Option<char>) -> Option<(Vec<Val>, bool)> {
        let (mut items, mut comma, mut more) = (Vec::new(), false, true);
        loop {
            self.skip();
            if close.map_or(self.rest.is_empty() || self.rest.starts_with('\n'), |c| self.rest.starts_with(c))
            {
                self.rest = &self.rest[usize::from(close.is_some())..];
                return Some((items, comma));
            }
            items.push(more.then(|| self.value())??);
            more = self.eat(',');
            comma |= more;
        }
    }

    fn value(&mut self) -> Option<Val> {
        self.skip();
        let first = self.rest.chars().next()?;
        match first {
            '[' | '(' | '{' if self.depth < limits::DEPTH => {
                self.rest = &self.rest[1..];
                self.depth += 1;
                let value = match first {
                    '[' => Val::list(self.items(Some(']'))?.0),
                    '{' => self.braces()?,
                    _ => match self.items(Some(')'))? {
                        (mut items, false) if items.len() == 1 => items.pop()?,
                        (items, _) => Val::tuple(items),
                    },
                };
                self.depth -= 1;
                Some(value)
            }
            '+' | '-' => {
                self.rest = &self.rest[1..];
                self.skip();
                match (first, self.number()?) {
                    ('-', Val::Int(i)) => Some(Val::Int(-i)),
                    ('-', Val::Float(f)) => Some(Val::Float(-f)),
                    (_, number) => Some(number),
                }
            }
            '0'..='9' | '.' => self.number(),
            _ if self.opens_string().is_some() => self.strings(),
            _ => {
                let end =
                    self.rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(self.rest.len());
                let (word, rest) = self.rest.split_at(end);
                self.rest = rest;
                match (word, self.json) {
                    ("True", _) | ("true", true) => Some(Val::Bool(true)),
                    ("False", _) | ("false", true) => Some(Val::Bool(false)),
                    ("None", _) | ("null", true) => Some(Val::None),
                    _ => None,
                }
            }
        }
    }

    /// A mapping, or a set, which becomes a list.
    fn braces(&mut self) -> Option<Val> {
        let (mut entries, mut set) = (Entries::new(), None);
        while !self.eat('}') {
            let key = self.value().filter(Val::hashable)?;
            let bare = !self.eat(':');
            if *set.get_or_insert(bare) != bare {
                return None;
            }
            entries.insert(key, if bare { Val::None } else { self.value()? });
            if !self.eat(',') && !self.rest.starts_with('}') {
                return None;
            }
        }
        Some(if set == Some(true) { Val::list(entries.into_keys()) } else { Val::dict(entries) })
    }

    fn number(&mut self) -> Option<Val> {
        let bytes = self.rest.as_bytes();
        let radix = match bytes {
            [b'0', b'x' | b'X', ..] => 16,
            [b'0', b'o' | b'O', ..] => 8,
            [b'0', b'b' | b'B', ..] => 2,
            [b'0'..=b'9' | b'.', ..] => 10,
            _ => return None,
        };
        let signed =
            |i: usize| radix == 10 && i > 0 && bytes[i - 1] | 32 == b'e' && b"+-".contains(&bytes[i]);
        let part = |i: &usize| bytes[*i].is_ascii_alphanumeric() || b"._".contains(&bytes[*i]) || signed(*i);
        let (word, rest) = self.rest.split_at((0..bytes.len()).take_while(part).count());
        self.rest = rest;
        let digit = |c: Option<char>| c.is_some_and(|c| c.is_digit(radix));
        for (i, _) in word.match_indices('_') {
            if !(digit(word[i + 1..].chars().next())
                && (digit(word[..i].chars().last()) || (radix != 10 && i == 2)))
            {
                return None;
            }
        }
        let word = word.replace('_', "");
        if radix != 10 {
            i128::from_str_radix(&word[2..], radix).ok().map(Val::Int)
        } else if word.bytes().all(|b| b.is_ascii_digit()) {
            word.parse().ok().filter(|i| *i == 0 || !word.starts_with('0')).map(Val::Int)
        } else {
            word.parse().ok().map(Val::Float)
        }
    }

    /// The length of the prefix, such as `r`, if a string starts here.
    fn opens_string(&self) -> Option<usize> {
        let at = self.rest.bytes().take(3).position(|b| b == b'\'' || b == b'"')?;
        ["", "r", "u", "b", "br", "rb"].contains(&self.rest[..at].to_ascii_lowercase().as_str()).then_some(at)
    }

    fn strings(&mut self) -> Option<Val> {
        let mut text = String::new();
        while let Some(prefix) = self.opens_string() {
            let raw = self.rest[..prefix].contains(['r', 'R']);
            let rest = &self.rest[prefix..];
            let mark = &rest[..if rest.starts_with("'''") || rest.starts_with("\"\"\"") { 3 } else { 1 }];
            let body = &rest[mark.len()..];
            let mut end = 0;
            while !body.as_bytes().get(end..)?.starts_with(mark.as_bytes()) {
                match body.as_bytes().get(end)? {
                    b'\\' => end += 2,
                    b'\n' if mark.len() == 1 => return None,
                    _ => end += 1,
                }
            }
            text.push_str(&if raw { body[..end].to_string() } else { unescape(&body[..end])? });
            self.rest = &body[end + mark.len()..];
            self.skip();
        }
        Some((self.string)(&text))
    }
}

/// Resolves Python's backslash escapes. An unknown one stays as it is; a broken one gives `None`.
pub fn unescape(text: &str) -> Option<String> {
    let (mut out, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once('\\') {
        out.push_str(before);
        let c = after.chars().next()?;
        rest = &after[c.len_utf8()..];
        match c {
            '\n' => {}
            '\\' | '\'' | '"' => out.push(c),
            'a' | 'b' | 't' | 'n' | 'v' | 'f' | 'r' => out.push(char::from(7 + "abtnvfr".find(c)? as u8)),
            '0'..='7' => {
                let length = after.bytes().take(3).take_while(|b| matches!(b, b'0'..=b'7')).count();
                out.push(char::from_u32(u32::from_str_radix(&after[..length], 8).ok()?)?);
                rest = &after[length..];
            }
            'x' | 'u' | 'U' => {
                let digits = rest.get(..2 << "xuU".find(c)?).filter(|d| !d.starts_with('+'))?;
                out.push(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?);
                rest = &rest[digits.len()..];
            }
            _ => out.extend(['\\', c]),
        }
    }
    Some(out + rest)
}
