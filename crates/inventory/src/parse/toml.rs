//! TOML, with the place of every key.

use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use super::{Entry, Node};
use crate::data::Val;
use crate::diagnostic::{Diagnostic, Origin};
use crate::limits;
use crate::written::Written;

pub fn parse(text: &str, file: &Arc<str>) -> Result<Node, Diagnostic> {
    let starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let reader = Reader { file, starts };
    let table = DeTable::parse(text).map_err(|error| {
        let origin = reader.origin(error.span().map_or(0, |span| span.start));
        Diagnostic::malformed(
            &origin,
            format!("{file} is not valid TOML: {}", error.message()),
            "correct this line",
        )
    })?;
    reader.node(&DeValue::Table(table.into_inner()), &Origin::file(file), 0)
}

struct Reader<'a> {
    file: &'a Arc<str>,
    /// The offset of each line.
    starts: Vec<usize>,
}

impl Reader<'_> {
    fn origin(&self, offset: usize) -> Origin {
        let line = self.starts.partition_point(|start| *start <= offset);
        Origin::at(self.file, line, offset - self.starts[line - 1] + 1)
    }

    fn node(&self, value: &DeValue, origin: &Origin, depth: usize) -> Result<Node, Diagnostic> {
        if depth > limits::DEPTH {
            return Err(Diagnostic::too_deep(origin, "arrays and tables"));
        }
        let typed = |value: Option<Val>, text: &str| Node {
            value: value.unwrap_or(text.into()),
            written: Written::scalar(text),
            entries: None,
        };
        Ok(match value {
            DeValue::String(text) => Val::source(text, Some(origin)).into(),
            DeValue::Integer(i) => {
                typed(i128::from_str_radix(i.as_str(), i.radix()).ok().map(Val::Int), &i.to_string())
            }
            DeValue::Float(f) => typed(f.as_str().parse().ok().map(Val::Float), f.as_str()),
            DeValue::Boolean(b) => typed(Some(Val::Bool(*b)), &b.to_string()),
            DeValue::Datetime(time) => Val::from(time.to_string()).into(),
            DeValue::Array(items) => {
                let items = items.iter().map(|item| self.node(item.get_ref(), origin, depth + 1));
                Node::list(items.collect::<Result<_, _>>()?)
            }
            DeValue::Table(table) => {
                let mut entries = Vec::new();
                for (key, value) in table {
                    let origin = self.origin(key.span().start);
                    let node = self.node(value.get_ref(), &origin, depth + 1)?;
                    entries.push(Entry { key: Val::from(&**key.get_ref()).into(), origin, node });
                }
                Node::mapping(Vec::new(), entries, &mut Vec::new())
            }
        })
    }
}
