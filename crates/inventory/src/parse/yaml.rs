//! YAML 1.1 over the events of a port of libyaml, which is the parser that Ansible uses.

use std::borrow::Cow;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use libyaml_safer::{Encoding, Event, EventData, Mark, Parser, ScalarStyle};

use super::text::{describe, is_invisible, locate, visible};
use super::{Entry, Node, scalar};
use crate::data::Val;
use crate::diagnostic::{Diagnostic, LIMIT, Origin};
use crate::limits;
use crate::vault::Sealed;
use crate::written::Written;

/// The parser panics on a block scalar that ends without a line break. This break can be told from
/// the user's own, and so be taken off again.
const LAST_BREAK: char = '\u{2028}';
/// It also panics on a tag that touches a comma. This goes between the two and comes out of scalars.
const TAG_END: char = '\u{10fffd}';

pub fn parse(text: &str, file: &Arc<str>, warnings: &mut Vec<Diagnostic>) -> Result<Node, Diagnostic> {
    let mut documents = parse_all(text, file, warnings)?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some((origin, _))) => Err(Diagnostic::malformed(
            &origin,
            format!("{file} holds a second YAML document"),
            "remove this `---`, or move what follows it to a file of its own",
        )),
        (first, None) => Ok(first.map_or(Val::None.into(), |(_, node)| node)),
    }
}

pub fn parse_all(
    text: &str,
    file: &Arc<str>,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<(Origin, Node)>, Diagnostic> {
    let barred =
        |c: char| (c.is_control() && !"\t\n\r\u{85}".contains(c)) || matches!(c, '\u{fffe}' | '\u{ffff}');
    if let Some((at, c)) = text.char_indices().find(|(_, c)| barred(*c) || *c == TAG_END) {
        let message = format!("{file} holds {}, which YAML does not allow", describe(c));
        return Err(Diagnostic::malformed(&locate(text, at, file), message, "remove the character"));
    }
    let padded = pad(text);
    let mut parser = Parser::new();
    parser.set_input(padded.as_bytes());
    parser.set_encoding(Encoding::Utf8);
    let spare = limits::ALIAS_BYTES.max(text.len().saturating_mul(limits::ALIAS_FACTOR));
    let mut reader = Reader { parser, text, file, anchors: HashMap::new(), spare, warnings };
    let mut documents = Vec::new();
    loop {
        let event = reader.next()?;
        match event.data {
            EventData::StreamEnd => return Ok(documents),
            EventData::DocumentStart { .. } => {
                let first = reader.next()?;
                documents.push((reader.origin(event.start_mark), reader.node(first, 0)?));
            }
            _ => {}
        }
    }
}

fn pad(text: &str) -> Cow<'_, str> {
    let mut padded = Cow::Borrowed(text);
    if text.contains('!') {
        let mut out = String::with_capacity(text.len());
        let mut in_tag = false;
        for c in text.chars() {
            if in_tag && c == ',' {
                out.push(TAG_END);
            }
            in_tag = c == '!' || (in_tag && (c.is_ascii_alphanumeric() || "-_;/?:@&=+$.%~*()>".contains(c)));
            out.push(c);
        }
        padded = Cow::Owned(out);
    }
    if !text.ends_with('\n') {
        padded.to_mut().push(LAST_BREAK);
    }
    padded
}

struct Reader<'a> {
    parser: Parser<&'a [u8]>,
    text: &'a str,
    file: &'a Arc<str>,
    anchors: HashMap<String, Node>,
    /// What aliases may still add.
    spare: usize,
    warnings: &'a mut Vec<Diagnostic>,
}

impl Reader<'_> {
    fn origin(&self, mark: Mark) -> Origin {
        Origin::at(self.file, mark.line as usize + 1, mark.column as usize + 1)
    }

    fn next(&mut self) -> Result<Event, Diagnostic> {
        match catch_unwind(AssertUnwindSafe(|| self.parser.parse())) {
            Ok(event) => event.map_err(|error| self.syntax(&error)),
            Err(_) => Err(self.invalid(&Origin::file(self.file), "a tag is malformed", QUOTE)),
        }
    }

    fn invalid(&self, origin: &Origin, problem: &str, fix: &str) -> Diagnostic {
        Diagnostic::malformed(origin, format!("{} is not valid YAML: {problem}", self.file), fix)
    }

    fn syntax(&self, error: &libyaml_safer::Error) -> Diagnostic {
        let line_at = |mark: &Mark| self.text.lines().nth(mark.line as usize);
        // What was left open is found only later, so its start is the better place.
        let unclosed = error.problem().contains("expected ':'");
        let problem_mark = error.problem_mark().filter(|mark| !unclosed && line_at(mark).is_some());
        let Some(mark) = problem_mark.or(error.context_mark()).or(error.problem_mark()) else {
            return self.invalid(&Origin::file(self.file), error.problem(), "correct the file");
        };
        let (origin, line) = (self.origin(mark), line_at(&mark).unwrap_or(""));
        let indent = &line[..line.len() - line.trim_start().len()];
        if indent.contains('\t') {
            return self.invalid(
                &origin,
                "this line holds a tab in its indentation",
                "indent with spaces only",
            );
        }
        let mut near = self.text.lines().enumerate().skip((mark.line as usize).saturating_sub(1)).take(2);
        if let Some((i, c)) = near.find_map(|(i, line)| Some((i, line.chars().find(|c| is_invisible(*c))?))) {
            let problem = format!("this line holds {}", describe(c));
            return self.invalid(
                &Origin::at(self.file, i + 1, 1),
                &problem,
                "type the line again, with plain spaces",
            );
        }
        let problem = match (error.context(), error.context_mark().filter(|start| start.line != mark.line)) {
            (Some(context), Some(start)) => {
                format!("{} {context} from line {}", error.problem(), start.line + 1)
            }
            (Some(context), None) => format!("{} {context}", error.problem()),
            (None, _) => error.problem().to_string(),
        };
        let fix = if line.contains(": {{") || line.contains("- {{") || line.contains(": {%") {
            QUOTE_TEMPLATE
        } else if line.split_whitespace().next().is_some_and(|word| word.contains('=')) {
            "write `name: value`; `name=value` belongs in an INI inventory"
        } else {
            "check the indentation, quotes and brackets here and just above; quote a value that holds `: `"
        };
        self.invalid(&origin, &problem, fix)
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Node, Diagnostic> {
        let origin = self.origin(event.start_mark);
        if depth > limits::DEPTH {
            return Err(Diagnostic::too_deep(&origin, "lists and mappings"));
        }
        let (anchor, node) = match event.data {
            EventData::Alias { anchor } => return self.alias(&anchor, &origin, depth),
            EventData::Scalar { anchor, tag, mut value, style, .. } => {
                if matches!(style, ScalarStyle::Literal | ScalarStyle::Folded) && value.ends_with(LAST_BREAK)
                {
                    value.pop();
                }
                value.retain(|c| c != TAG_END);
                (anchor, self.scalar(&value, tag.as_deref(), style == ScalarStyle::Plain, &origin)?)
            }
            EventData::SequenceStart { anchor, tag, .. } => {
                let node = Node::list(self.sequence(depth)?);
                (anchor, self.tagged(node, tag.as_deref(), &origin)?)
            }
            EventData::MappingStart { anchor, tag, .. } => {
                let node = self.mapping(depth)?;
                (anchor, self.tagged(node, tag.as_deref(), &origin)?)
            }
            _ => return Err(self.invalid(&origin, "a value is missing", "correct the file")),
        };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: &str, origin: &Origin, depth: usize) -> Result<Node, Diagnostic> {
        let Some(node) = self.anchors.get(anchor) else {
            let problem = "this `*` refers to an anchor that is not complete above it";
            return Err(self.invalid(
                origin,
                problem,
                "define the anchor first, or quote a value that starts with `*`",
            ));
        };
        let meta = node.value.meta();
        if depth + meta.depth > limits::DEPTH {
            return Err(Diagnostic::too_deep(origin, "lists and mappings"));
        }
        self.spare = self.spare.checked_sub(meta.weight).ok_or_else(|| {
            let (file, size, factor) = (self.file, limits::ALIAS_BYTES >> 20, limits::ALIAS_FACTOR);
            let message =
                format!("aliases expand {file} by more than {size} MiB and {factor} times its size");
            Diagnostic::error(LIMIT, message, "use fewer aliases inside anchors").at(origin)
        })?;
        Ok(node.clone())
    }

    fn scalar(
        &mut self,
        text: &str,
        tag: Option<&str>,
        plain: bool,
        origin: &Origin,
    ) -> Result<Node, Diagnostic> {
        if plain && !text.is_ascii() {
            self.warnings.extend(visible(text, "this unquoted text", origin).err().map(Diagnostic::warning));
        }
        let typed = match tag.map(|tag| tag.strip_prefix("tag:yaml.org,2002:").unwrap_or(tag)) {
            None if plain => scalar::resolve(text),
            Some("!") => scalar::resolve(text),
            None | Some("str" | "python/unicode") => None,
            Some("!unsafe") => return Ok(Val::Unsafe(text.into()).into()),
            Some("!vault" | "!vault-encrypted") => return Ok(Sealed::value(text, origin).into()),
            Some(tag) => Some(cast(tag, text).ok_or_else(|| self.unknown_tag(origin))?),
        };
        Ok(match typed {
            Some(Val::None) => Val::None.into(),
            Some(value) => Node { value, written: Written::scalar(text), entries: None },
            None => Val::source(text, Some(origin)).into(),
        })
    }

    /// The tag is not quoted, because it is often an unquoted password.
    fn unknown_tag(&self, origin: &Origin) -> Diagnostic {
        self.invalid(origin, "this value starts with a `!` tag that is unknown or does not fit it", QUOTE)
    }

    fn tagged(&self, node: Node, tag: Option<&str>, origin: &Origin) -> Result<Node, Diagnostic> {
        match tag.map(|tag| tag.strip_prefix("tag:yaml.org,2002:").unwrap_or(tag)) {
            None | Some("!" | "seq" | "map" | "python/dict") => Ok(node),
            Some("!unsafe") => Ok(untemplated(&node)),
            Some("set") if node.entries.is_some() => {
                Ok(Val::list(node.entries.iter().flat_map(|e| e.iter()).map(|e| e.key.value.clone())).into())
            }
            Some("omap" | "pairs") if node.entries.is_none() => {
                let items = node.value.as_seq().map(|list| list.read().to_vec()).unwrap_or_default();
                let pair = |item: &Val| match item {
                    Val::Dict(dict) => dict.read().first().map(|(k, v)| Val::tuple([k.clone(), v.clone()])),
                    _ => None,
                };
                let pairs: Option<Vec<Val>> = items.iter().map(pair).collect();
                Ok(Val::list(pairs.ok_or_else(|| self.unknown_tag(origin))?).into())
            }
            Some(_) => Err(self.unknown_tag(origin)),
        }
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Node>, Diagnostic> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event { data: EventData::SequenceEnd, .. } => return Ok(items),
                event => items.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Node, Diagnostic> {
        let (mut merged, mut own) = (Vec::new(), Vec::new());
        loop {
            let event = self.next()?;
            let origin = self.origin(event.start_mark);
            match &event.data {
                EventData::MappingEnd => return Ok(Node::mapping(merged, own, self.warnings)),
                EventData::Scalar { value, style: ScalarStyle::Plain, tag: None, .. } if value == "<<" => {
                    merged.extend(self.merge(&origin, depth)?);
                    continue;
                }
                _ => {}
            }
            let key = self.node(event, depth + 1)?;
            if !key.value.hashable() {
                return Err(self.invalid(&origin, "a list or mapping is used as a key", QUOTE_TEMPLATE));
            }
            let event = self.next()?;
            own.push(Entry { key, origin, node: self.node(event, depth + 1)? });
        }
    }

    /// The entries that a `<<` brings, weakest first.
    fn merge(&mut self, origin: &Origin, depth: usize) -> Result<Vec<Entry>, Diagnostic> {
        let sources = match self.next()? {
            Event { data: EventData::SequenceStart { anchor: None, .. }, .. } if depth < limits::DEPTH => {
                self.sequence(depth + 1)?
            }
            event => match self.node(event, depth + 1)? {
                Node { value: Val::List(items), .. } => {
                    items.read().iter().map(|v| placed(v, origin)).collect()
                }
                node => vec![node],
            },
        };
        let entries: Option<Vec<_>> = sources.iter().rev().map(|source| source.entries.as_deref()).collect();
        let wrong =
            || self.invalid(origin, "`<<` takes a mapping or a list of mappings", "name a mapping's anchor");
        Ok(entries.ok_or_else(wrong)?.concat())
    }
}

const QUOTE: &str = "put the value in quotes";
const QUOTE_TEMPLATE: &str = "put a value that starts with `{{` in quotes, as in \"{{ name }}\"";

fn cast(tag: &str, text: &str) -> Option<Val> {
    match tag {
        "null" => Some(Val::None),
        "bool" => scalar::resolve(&text.to_lowercase()).filter(|value| matches!(value, Val::Bool(_))),
        "int" => scalar::int(text).map(Val::Int),
        "float" => scalar::float(text).or_else(|| text.replace('_', "").parse().ok()).map(Val::Float),
        "timestamp" => Some(scalar::resolve(text).unwrap_or(text.into())),
        "binary" => String::from_utf8(crate::jinja::base64_decode(text)?).ok().map(Val::from),
        _ => None,
    }
}

/// A node for a value whose own places are not known.
pub fn placed(value: &Val, origin: &Origin) -> Node {
    let entry = |(k, v): (&Val, &Val)| Entry {
        key: k.clone().into(),
        origin: origin.clone(),
        node: placed(v, origin),
    };
    let entries =
        if let Val::Dict(dict) = value { Some(dict.read().iter().map(entry).collect()) } else { None };
    Node { value: value.clone(), written: None, entries }
}

fn untemplated(node: &Node) -> Node {
    fn plain(value: &Val) -> Val {
        match value {
            Val::Str(text) => Val::Unsafe(text.clone()),
            Val::Template(template) => Val::Unsafe(template.text.clone()),
            Val::List(list) => Val::list(list.read().iter().map(plain)),
            Val::Dict(dict) => Val::dict(dict.read().iter().map(|(k, v)| (k.clone(), plain(v)))),
            other => other.clone(),
        }
    }
    let entry = |entry: &Entry| Entry { node: untemplated(&entry.node), ..entry.clone() };
    let entries = node.entries.as_ref().map(|entries| entries.iter().map(entry).collect());
    Node { value: plain(&node.value), written: node.written.clone(), entries }
}
