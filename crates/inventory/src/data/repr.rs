//! Python's `str` and `repr`.

use std::borrow::Cow;

use super::Val;

impl Val {
    pub fn text(&self) -> Cow<'_, str> {
        self.as_str().map_or_else(|| Cow::Owned(self.repr()), Cow::Borrowed)
    }

    pub fn repr(&self) -> String {
        let mut out = String::new();
        write(self, &mut out);
        out
    }
}

fn write(value: &Val, out: &mut String) {
    match value {
        Val::None => out.push_str("None"),
        Val::Bool(b) => out.push_str(if *b { "True" } else { "False" }),
        Val::Int(i) => out.push_str(&i.to_string()),
        Val::Float(f) => out.push_str(&float_repr(*f)),
        Val::Time(time) => out.push_str(&time.to_string()),
        Val::List(list) | Val::Tuple(list) => {
            let (items, tuple) = (list.read(), matches!(value, Val::Tuple(_)));
            out.push(if tuple { '(' } else { '[' });
            for (i, item) in items.iter().enumerate() {
                out.push_str(if i > 0 { ", " } else { "" });
                write(item, out);
            }
            out.push_str(match (tuple, items.len()) {
                (true, 1) => ",)",
                (true, _) => ")",
                (false, _) => "]",
            });
        }
        Val::Dict(dict) => {
            out.push('{');
            for (i, (key, value)) in dict.read().iter().enumerate() {
                out.push_str(if i > 0 { ", " } else { "" });
                write(key, out);
                out.push_str(": ");
                write(value, out);
            }
            out.push('}');
        }
        other => match other.as_str() {
            Some(text) => quote(text, out),
            None => out.push_str(&format!("<{}>", other.type_name())),
        },
    }
}

fn quote(text: &str, out: &mut String) {
    let mark = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    out.push(mark);
    for c in text.chars() {
        match c {
            '\\' => out.push_str("\\\\"),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            c if c == mark => out.extend(['\\', c]),
            c if c.is_control() || crate::parse::text::is_invisible(c) => match u32::from(c) {
                code @ ..=0xff => out.push_str(&format!("\\x{code:02x}")),
                code => out.push_str(&format!("\\u{code:04x}")),
            },
            c => out.push(c),
        }
    }
    out.push(mark);
}

pub fn float_repr(f: f64) -> String {
    if !f.is_finite() {
        return f.to_string().to_lowercase();
    }
    let scientific = format!("{f:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    match exponent.parse().unwrap_or(0) {
        -4..16 if f.fract() == 0.0 => format!("{f:.1}"),
        -4..16 => f.to_string(),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

/// A float as Python's `json` module prints it.
pub fn json_float(f: f64) -> String {
    float_repr(f).replace("inf", "Infinity").replace("nan", "NaN")
}
