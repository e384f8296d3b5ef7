//! Plain data, as the rest of the program sees it.

use indexmap::IndexMap;
use serde_json::Value as Json;

/// A fully rendered value. Keys that are not strings are spelt as in JSON, and an integer beyond
/// 64 bits is a string of its digits.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(String),
    List(Vec<Value>),
    Map(IndexMap<String, Value>),
}

impl Value {
    pub fn to_json(&self) -> Json {
        match self {
            Value::Null => Json::Null,
            Value::Bool(b) => Json::Bool(*b),
            Value::Int(i) => Json::from(*i),
            Value::Float(f) => float_to_json(*f),
            Value::String(s) => Json::String(s.clone()),
            Value::List(items) => items.iter().map(Value::to_json).collect(),
            Value::Map(map) => Json::Object(map.iter().map(|(k, v)| (k.clone(), v.to_json())).collect()),
        }
    }

    pub fn from_json(json: &Json) -> Value {
        match json {
            Json::Null => Value::Null,
            Json::Bool(b) => Value::Bool(*b),
            Json::Number(n) => n.as_i64().map_or(Value::Float(n.as_f64().unwrap_or(f64::NAN)), Value::Int),
            Json::String(s) => Value::String(s.clone()),
            Json::Array(items) => Value::List(items.iter().map(Value::from_json).collect()),
            Json::Object(map) => {
                Value::Map(map.iter().map(|(k, v)| (k.clone(), Value::from_json(v))).collect())
            }
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::String(s) => Some(s),
            _ => None,
        }
    }

    /// The value as Python's `str` prints it, and so as it appears inside a template's text.
    pub fn to_text(&self) -> String {
        crate::data::Val::import(self, false).text().into_owned()
    }
}

/// JSON has no infinity and no NaN, so they become the words that Python prints for them.
pub(crate) fn float_to_json(f: f64) -> Json {
    serde_json::Number::from_f64(f).map_or_else(|| crate::data::json_float(f).into(), Json::Number)
}
