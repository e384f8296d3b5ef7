//! Text to data, keeping the place of every key.

pub mod address;
pub mod json;
pub mod kv;
pub mod scalar;
pub mod text;
pub mod toml;
pub mod yaml;

use std::sync::Arc;

use indexmap::IndexMap;

use crate::data::Val;
use crate::diagnostic::{DUPLICATE, Diagnostic, Origin};
use crate::written::Written;

/// A value, with what its source says beyond the value.
#[derive(Clone)]
pub struct Node {
    pub value: Val,
    pub written: Option<Written>,
    /// The entries of a mapping.
    pub entries: Option<Arc<[Entry]>>,
}

#[derive(Clone)]
pub struct Entry {
    pub key: Node,
    pub origin: Origin,
    pub node: Node,
}

impl Entry {
    /// The key as the user typed it.
    pub fn name(&self) -> Arc<str> {
        match (&self.key.written, &self.key.value) {
            (Some(Written::Scalar(text)), _) | (None, Val::Str(text)) => text.clone(),
            (_, other) => other.text().into(),
        }
    }
}

impl From<Val> for Node {
    fn from(value: Val) -> Node {
        Node { value, written: None, entries: None }
    }
}

impl Node {
    pub fn list(items: Vec<Node>) -> Node {
        let parts = items
            .iter()
            .enumerate()
            .filter_map(|(at, item)| item.written.as_ref().map(|written| (at.to_string(), written)));
        let written = Written::parts(parts);
        Node { value: Val::list(items.into_iter().map(|item| item.value)), written, entries: None }
    }

    /// Builds a mapping in which the last of two equal keys wins, and `merged` gives way to `own`.
    pub fn mapping(merged: Vec<Entry>, own: Vec<Entry>, warnings: &mut Vec<Diagnostic>) -> Node {
        let mut unique: IndexMap<Val, (Entry, bool)> = IndexMap::with_capacity(merged.len() + own.len());
        for (entry, own) in merged.into_iter().map(|e| (e, false)).chain(own.into_iter().map(|e| (e, true))) {
            let key = match &entry.key.value {
                Val::Template(template) => Val::Str(template.text.clone()),
                Val::Unsafe(text) => Val::Str(text.clone()),
                key => key.clone(),
            };
            if let Some((earlier, true)) = unique.get(&key) {
                warnings.push(duplicate(&entry.name(), &earlier.origin, &entry.origin));
            }
            unique.insert(key, (entry, own));
        }
        let value = Val::dict(unique.iter().map(|(key, (entry, _))| (key.clone(), entry.node.value.clone())));
        let parts = unique.iter().filter_map(|(key, (entry, _))| {
            entry.node.written.as_ref().map(|written| (key.json_key(), written))
        });
        let written = Written::parts(parts);
        Node { value, written, entries: Some(unique.into_values().map(|(entry, _)| entry).collect()) }
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.as_deref()?.iter().find(|entry| entry.key.value.as_str() == Some(key))
    }
}

fn duplicate(name: &str, earlier: &Origin, later: &Origin) -> Diagnostic {
    let place = earlier.line.map_or("the earlier one".into(), |line| format!("the one on line {line}"));
    let message = format!("`{name}` is given twice in one mapping; this value replaces {place}");
    Diagnostic::error(DUPLICATE, message, "keep one of the two").at(later).warning()
}

/// Reads JSON or, failing that, YAML, whatever the file is called. The order matters: `1e3` is a
/// number in JSON and a string in YAML 1.1.
pub fn document(text: &str, file: &Arc<str>, warnings: &mut Vec<Diagnostic>) -> Result<Node, Diagnostic> {
    let mut found = Vec::new();
    let json_fault = match json::parse(text, file, &mut found) {
        Ok(node) => {
            warnings.append(&mut found);
            return Ok(node);
        }
        Err(fault) => fault,
    };
    let (node, start) = (yaml::parse(text, file, warnings), text.trim_start());
    if !file.ends_with(".json") || !start.starts_with(['{', '/']) {
        return node;
    }
    let node = node.map_err(|_| json_fault.clone())?;
    let message = format!("{}; like Ansible, this reads it as YAML, where 1e3 is text", json_fault.message);
    warnings.push(Diagnostic { message, ..json_fault.warning() });
    Ok(node)
}
