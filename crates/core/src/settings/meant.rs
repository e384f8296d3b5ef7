//! Undoes YAML's reading where it changes what the user wrote: `1.30` is not 1.3, and `0110` is not 72.

use kubeplant_inventory::{Value, Written};

use super::Shape;

/// The value as a setting of this shape takes it.
pub(crate) fn meant(shape: &Shape, value: &Value, written: &Written) -> Value {
    let part = |shape: &Shape, key: &str, part: &Value| match (part, written.part(key)) {
        // In a flag or a label, every spelling of a switch stands for true or false.
        (Value::Bool(_), _) | (_, None) => part.clone(),
        (_, Some(written)) => meant(shape, part, written),
    };
    let inner = match shape {
        Shape::List(inner) | Shape::Map(inner) => inner,
        // The fields of records are text or switches, or collections of those.
        _ => shape,
    };
    match (shape, value, written.text()) {
        (Shape::Any | Shape::Boolean, ..) | (_, Value::Null, _) => value.clone(),
        (Shape::Integer, _, Some(text)) => text.parse().map_or_else(|_| value.clone(), Value::Int),
        (Shape::List(_) | Shape::Map(_), Value::Bool(_), _) => value.clone(),
        (.., Some(text)) => Value::String(text.to_owned()),
        (_, Value::List(items), None) => Value::List(
            items.iter().enumerate().map(|(at, item)| part(inner, &at.to_string(), item)).collect(),
        ),
        (_, Value::Map(entries), None) => {
            Value::Map(entries.iter().map(|(key, entry)| (key.clone(), part(inner, key, entry))).collect())
        }
        _ => value.clone(),
    }
}
