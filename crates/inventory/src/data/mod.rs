//! Values with Python's semantics, from the parsers through to the templates.

mod collections;
mod convert;
mod literal;
mod repr;
mod time;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use collections::{Dict, Entries, List, ListMerge, merge};
pub use literal::{literal, unescape};
pub use repr::{float_repr, json_float};
pub use time::{Time, zone};

use crate::jinja::{Fault, Macro, Template, View};
use crate::vault::Sealed;

#[derive(Clone)]
pub enum Val {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(Arc<str>),
    /// Text from a filter such as `to_json`, which stays text even when it looks like a list.
    Verbatim(Arc<str>),
    List(List),
    Tuple(List),
    Dict(Dict),
    Time(Time),

    // As read from a file. Rendering replaces these three.
    Template(Arc<Template>),
    Unsafe(Arc<str>),
    Sealed(Arc<Sealed>),

    // Only while a template runs.
    Undefined(Fault),
    HostVars,
    Host(View),
    Loop(List, u32),
    Macro(Arc<Macro>),
}

impl Val {
    pub fn list(items: impl IntoIterator<Item = Val>) -> Val {
        Val::List(List::new(items.into_iter().collect()))
    }

    pub fn tuple(items: impl IntoIterator<Item = Val>) -> Val {
        Val::Tuple(List::new(items.into_iter().collect()))
    }

    pub fn dict(entries: impl IntoIterator<Item = (Val, Val)>) -> Val {
        Val::Dict(Dict::new(entries.into_iter().collect()))
    }

    pub fn strings<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> Val {
        Val::list(items.into_iter().map(|s| Val::from(s.as_ref())))
    }

    /// A string from a file, which is a template if it has any of Jinja's openers.
    pub fn source(text: &str, origin: Option<&crate::Origin>) -> Val {
        if Template::detect(text) {
            Val::Template(Arc::new(Template::new(text, origin)))
        } else {
            text.into()
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Val::Str(s) | Val::Verbatim(s) | Val::Unsafe(s) => Some(s),
            Val::Template(template) => Some(&template.text),
            _ => None,
        }
    }

    pub fn as_int(&self) -> Option<i128> {
        match self {
            Val::Bool(b) => Some(i128::from(*b)),
            Val::Int(i) => Some(*i),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        match self {
            Val::Float(f) => Some(*f),
            _ => self.as_int().map(|i| i as f64),
        }
    }

    pub fn as_seq(&self) -> Option<&List> {
        match self {
            Val::List(list) | Val::Tuple(list) => Some(list),
            _ => None,
        }
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Val::None)
    }

    pub fn is_undefined(&self) -> bool {
        matches!(self, Val::Undefined(_))
    }

    pub fn truthy(&self) -> bool {
        match self {
            Val::None | Val::Undefined(_) => false,
            Val::Bool(b) => *b,
            Val::Int(i) => *i != 0,
            Val::Float(f) => *f != 0.0,
            Val::List(list) | Val::Tuple(list) => !list.read().is_empty(),
            Val::Dict(dict) => !dict.read().is_empty(),
            Val::Time(Time::Span(span)) => !span.is_zero(),
            other => other.as_str() != Some(""),
        }
    }

    /// Python's name for the type.
    pub fn type_name(&self) -> &'static str {
        match self {
            Val::None => "NoneType",
            Val::Bool(_) => "bool",
            Val::Int(_) => "int",
            Val::Float(_) => "float",
            Val::Str(_) | Val::Verbatim(_) | Val::Template(_) | Val::Unsafe(_) | Val::Sealed(_) => "str",
            Val::List(_) => "list",
            Val::Tuple(_) => "tuple",
            Val::Dict(_) => "dict",
            Val::Time(Time::At(..)) => "datetime",
            Val::Time(Time::Span(_)) => "timedelta",
            Val::Undefined(_) => "AnsibleUndefined",
            Val::HostVars => "HostVars",
            Val::Host(_) => "HostVarsVars",
            Val::Loop(..) => "LoopContext",
            Val::Macro(_) => "Macro",
        }
    }

    /// The type in the words of a message.
    pub fn kind(&self) -> &'static str {
        match self.type_name() {
            "NoneType" => "an empty value",
            "bool" => "a boolean",
            "int" | "float" => "a number",
            "str" => "a string",
            "list" | "tuple" => "a list",
            "dict" | "HostVars" | "HostVarsVars" => "a mapping",
            "datetime" => "a date",
            "timedelta" => "a span of time",
            "AnsibleUndefined" => "an undefined value",
            _ => "a template object",
        }
    }
}

impl From<&str> for Val {
    fn from(text: &str) -> Val {
        Val::Str(text.into())
    }
}

impl From<String> for Val {
    fn from(text: String) -> Val {
        Val::Str(text.into())
    }
}

impl From<bool> for Val {
    fn from(b: bool) -> Val {
        Val::Bool(b)
    }
}

impl From<usize> for Val {
    fn from(n: usize) -> Val {
        Val::Int(n as i128)
    }
}

impl<T: Into<Val>> From<Option<T>> for Val {
    fn from(option: Option<T>) -> Val {
        option.map_or(Val::None, Into::into)
    }
}

/// Python's `==`, under which `1`, `1.0` and `True` are one key.
impl PartialEq for Val {
    fn eq(&self, other: &Val) -> bool {
        if let Some(text) = self.as_str() {
            return other.as_str() == Some(text);
        }
        match (self, other) {
            (Val::None, Val::None) | (Val::HostVars, Val::HostVars) => true,
            (Val::List(a), Val::List(b)) | (Val::Tuple(a), Val::Tuple(b)) => **a.read() == **b.read(),
            (Val::Dict(a), Val::Dict(b)) => **a.read() == **b.read(),
            (Val::Time(a), Val::Time(b)) => a.order(*b).is_some_and(std::cmp::Ordering::is_eq),
            (Val::Host(a), Val::Host(b)) => a == b,
            (Val::Float(f), n) | (n, Val::Float(f)) => n.as_float() == Some(*f),
            _ => self.as_int().is_some() && self.as_int() == other.as_int(),
        }
    }
}

impl Eq for Val {}

impl Hash for Val {
    fn hash<H: Hasher>(&self, state: &mut H) {
        if let Some(text) = self.as_str() {
            text.hash(state);
        } else if let Some(number) = self.as_float() {
            // Adding zero turns -0.0 into 0.0.
            (number + 0.0).to_bits().hash(state);
        } else if let Some(list) = self.as_seq() {
            list.read().iter().for_each(|item| item.hash(state));
        } else if let Val::Dict(dict) = self {
            // Equal mappings may differ in order, so their entries are summed.
            let entry = |entry| {
                let mut hasher = std::hash::DefaultHasher::new();
                <(&Val, &Val)>::hash(&entry, &mut hasher);
                hasher.finish()
            };
            let entries = dict.read();
            entries.iter().map(entry).fold(0, u64::wrapping_add).hash(state);
        }
    }
}
