//! Writes YAML that reads the same in versions 1.1 and 1.2: any text that could be taken for more is quoted.

use serde_json::Value;

pub fn documents(documents: &[Value]) -> String {
    let mut out = super::HEADER.to_owned();
    for (index, document) in documents.iter().enumerate() {
        if index > 0 {
            out.push_str("---\n");
        }
        write(&mut out, document, 0);
        out.push('\n');
    }
    out
}

pub fn document(document: Value) -> String {
    documents(&[document])
}

/// A document without the header.
pub fn bare(document: &Value) -> String {
    let mut out = String::new();
    write(&mut out, document, 0);
    out + "\n"
}

/// Goes on in the line that `out` ends with, and indents further lines by `depth` levels.
fn write(out: &mut String, value: &Value, depth: usize) {
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            for (index, (key, value)) in entries.iter().enumerate() {
                if index > 0 {
                    new_line(out, depth);
                }
                write_text(out, key);
                out.push(':');
                let depth = depth + usize::from(value.is_object());
                match value {
                    Value::Object(inner) if !inner.is_empty() => new_line(out, depth),
                    Value::Array(inner) if !inner.is_empty() => new_line(out, depth),
                    _ => out.push(' '),
                }
                write(out, value, depth);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    new_line(out, depth);
                }
                out.push_str("- ");
                write(out, item, depth + 1);
            }
        }
        Value::String(text) => write_text(out, text),
        other => out.push_str(&other.to_string()),
    }
}

fn new_line(out: &mut String, depth: usize) {
    out.push('\n');
    out.extend(std::iter::repeat_n("  ", depth));
}

fn write_text(out: &mut String, text: &str) {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=+,".contains(c))
        && !text.ends_with(':')
        && !WORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
    if plain {
        return out.push_str(text);
    }
    // JSON's strings are YAML's, but YAML has more line breaks and forbids more characters.
    for c in Value::from(text).to_string().chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                out.push_str(&format!("\\u{:04x}", c as u32));
            }
            _ => out.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn nests_and_quotes() {
        let value = json!({"a": {"on": "no", "b": [{"c": "1.30", "d": []}, "x: y\n"]}, "e": true, "f": "https://h:1"});
        let wanted = [
            "a:",
            "  \"on\": \"no\"",
            "  b:",
            "  - c: \"1.30\"",
            "    d: []",
            "  - \"x: y\\n\"",
            "e: true",
            "f: https://h:1",
        ];
        assert_eq!(super::bare(&value), wanted.join("\n") + "\n");
    }
}
