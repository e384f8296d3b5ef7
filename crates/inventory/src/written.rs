//! The text that the user typed, where Ansible reads it as something else: `1.30`, `0755`, `yes`.

use std::sync::Arc;

use indexmap::IndexMap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Written {
    Scalar(Arc<str>),
    /// The items of a list, by index, or the values of a mapping, by key. Most have no text of their own.
    Parts(Arc<IndexMap<String, Written>>),
}

impl Written {
    pub(crate) fn scalar(text: &str) -> Option<Written> {
        Some(Written::Scalar(text.into()))
    }

    pub(crate) fn parts<'a>(parts: impl Iterator<Item = (String, &'a Written)>) -> Option<Written> {
        let parts: IndexMap<_, _> = parts.map(|(key, part)| (key, part.clone())).collect();
        (!parts.is_empty()).then(|| Written::Parts(parts.into()))
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Written::Scalar(text) => Some(text),
            Written::Parts(_) => None,
        }
    }

    pub fn part(&self, key: &str) -> Option<&Written> {
        match self {
            Written::Scalar(_) => None,
            Written::Parts(parts) => parts.get(key),
        }
    }
}
