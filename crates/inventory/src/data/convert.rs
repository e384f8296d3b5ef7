//! Between the crate's own values and the public ones.

use super::{Dict, Val, json_float};
use crate::Value;

impl Val {
    /// Strings come in as they are, never as templates.
    pub fn import(value: &Value, facts: bool) -> Val {
        match value {
            Value::Null => Val::None,
            Value::Bool(b) => Val::Bool(*b),
            Value::Int(i) => Val::Int((*i).into()),
            Value::Float(f) => Val::Float(*f),
            Value::String(s) => s.as_str().into(),
            Value::List(items) => Val::list(items.iter().map(|item| Val::import(item, facts))),
            Value::Map(map) => {
                let entries = map.iter().map(|(k, v)| (k.as_str().into(), Val::import(v, facts))).collect();
                Val::Dict(Dict::tagged(entries, facts))
            }
        }
    }

    /// Entries of a mapping whose value is `omit` are left out.
    pub fn export(&self) -> Value {
        match self {
            Val::None => Value::Null,
            Val::Bool(b) => Value::Bool(*b),
            Val::Int(i) => i64::try_from(*i).map_or_else(|_| Value::String(i.to_string()), Value::Int),
            Val::Float(f) => Value::Float(*f),
            Val::List(list) | Val::Tuple(list) => Value::List(list.read().iter().map(Val::export).collect()),
            Val::Dict(dict) => Value::Map(
                dict.read()
                    .iter()
                    .filter(|(_, v)| !v.is_omit())
                    .map(|(k, v)| (k.json_key(), v.export()))
                    .collect(),
            ),
            other => Value::String(other.text().into_owned()),
        }
    }

    pub const OMIT: &str = "__omit_place_holder__";

    pub fn is_omit(&self) -> bool {
        self.as_str() == Some(Val::OMIT)
    }

    pub fn json_key(&self) -> String {
        match self {
            Val::None => "null".into(),
            Val::Bool(b) => b.to_string(),
            Val::Float(f) => json_float(*f),
            other => other.text().into_owned(),
        }
    }
}
