//! Writes YAML that reads the same in versions 1.1 and 1.2: any text that could be taken for more is quoted.

use serde_json::Value;

pub fn documents(documents: &[Value]) -> String {
    let texts: Vec<String> = documents.iter().map(|document| lines(document).join("\n") + "\n").collect();
    format!("{}{}", super::HEADER, texts.join("---\n"))
}

pub fn document(document: Value) -> String {
    documents(&[document])
}

pub fn lines(value: &Value) -> Vec<String> {
    let mut out = Vec::new();
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            for (key, value) in entries {
                let nested = lines(value);
                match value {
                    Value::Object(inner) if !inner.is_empty() => {
                        out.push(format!("{}:", text(key)));
                        out.extend(nested.iter().map(|line| format!("  {line}")));
                    }
                    Value::Array(inner) if !inner.is_empty() => {
                        out.push(format!("{}:", text(key)));
                        out.extend(nested);
                    }
                    _ => out.push(format!("{}: {}", text(key), nested.concat())),
                }
            }
        }
        Value::Array(items) if !items.is_empty() => {
            let indent =
                |(index, line): (usize, String)| format!("{} {line}", if index == 0 { '-' } else { ' ' });
            out.extend(items.iter().flat_map(|item| lines(item).into_iter().enumerate().map(indent)));
        }
        Value::String(string) => out.push(text(string)),
        other => out.push(other.to_string()),
    }
    out
}

fn text(text: &str) -> String {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=+,".contains(c))
        && !text.ends_with(':')
        && !WORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
    if plain {
        return text.to_owned();
    }
    // JSON's strings are YAML's, but YAML has more line breaks and forbids more characters.
    let mut quoted = String::with_capacity(text.len() + 2);
    for c in Value::from(text).to_string().chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                quoted += &format!("\\u{:04x}", c as u32);
            }
            _ => quoted.push(c),
        }
    }
    quoted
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
        assert_eq!(super::lines(&value), wanted);
    }
}
