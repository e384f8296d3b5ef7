//! Source lines for messages, with secrets masked. This goes by the text alone, so that it also
//! works on a file that does not parse.

use std::sync::OnceLock;

use crate::diagnostic::Origin;
use crate::secret::{MASK, Secrets, is_secret_name, is_switch, mask_embedded};

/// The most characters shown of one line.
const WIDTH: usize = 240;

/// A file's text. That of an encrypted file is not kept.
pub struct Source {
    text: String,
    encrypted: bool,
    starts: OnceLock<Vec<usize>>,
}

impl Source {
    pub fn new(text: String, encrypted: bool) -> Source {
        Source { text: if encrypted { String::new() } else { text }, encrypted, starts: OnceLock::new() }
    }

    fn line(&self, index: usize) -> Option<&str> {
        let starts =
            || std::iter::once(0).chain(self.text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        self.text[*self.starts.get_or_init(starts).get(index)?..].lines().next()
    }

    pub fn snippet(&self, origin: &Origin, secrets: &Secrets) -> Option<String> {
        let index = (origin.line? as usize).checked_sub(1)?;
        if self.encrypted {
            return Some(MASK.into());
        }
        let line = self.line(index)?.trim_end();
        let masked = match self.inside_secret(index) {
            true => format!("{}{MASK}", &line[..indent(line)]),
            false => secrets.redact(&mask_line(line)),
        };
        let shown = masked.chars().map(|c| if c.is_control() && c != '\t' { '\u{fffd}' } else { c });
        Some(shown.take(WIDTH).chain((masked.chars().count() > WIDTH).then_some('…')).collect())
    }

    /// Whether the line belongs to the value of a secret key further up.
    fn inside_secret(&self, index: usize) -> bool {
        // An item's dash may stand level with the key of its list.
        let level = |line: &str| 2 * indent(line) + usize::from(line.trim_start().starts_with("- "));
        let mut depth = self.line(index).map_or(0, level);
        for line in (0..index).rev().filter_map(|i| self.line(i)) {
            let text = line.trim_start();
            if depth == 0 {
                break;
            } else if text.starts_with("-----BEGIN") && text.contains("PRIVATE") && level(line) == depth {
                return true;
            } else if level(line) < depth && !text.is_empty() && !text.starts_with('#') {
                let key = text.strip_prefix("- ").unwrap_or(text);
                let encloses = 2 * (line.len() - key.len()) < depth;
                if encloses
                    && key.split_once(':').is_some_and(|(key, _)| !key.contains('=') && is_secret_name(key))
                {
                    return true;
                }
                depth = level(line);
            }
        }
        false
    }
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// Masks what follows each secret name and its `:` or `=`.
pub fn mask_line(line: &str) -> String {
    let (mut out, mut rest) = (String::new(), line);
    while let Some(at) = rest.find([':', '=']) {
        let key = rest[..at].trim_end().trim_end_matches(['"', '\'']);
        let name = &key[key.trim_end_matches(is_name_char).len()..];
        let on_host_line = rest[at..].starts_with('=') && (!out.is_empty() || key.trim_start() != name);
        let secret = is_secret_name(name);
        out.push_str(&rest[..=at]);
        rest = &rest[at + 1..];
        if secret {
            let (value, after) = rest.split_at(if on_host_line { word_end(rest) } else { rest.len() });
            out.push_str(&if harmless(value) {
                value.into()
            } else {
                format!("{}{MASK}", &value[..indent(value)])
            });
            rest = after;
        }
    }
    out.push_str(rest);
    // A secret name whose separator was forgotten.
    if let Some((first, _)) = out.trim_start().split_once(char::is_whitespace)
        && first.chars().all(is_name_char)
        && is_secret_name(first)
        && !out.contains(MASK)
    {
        return format!("{}{first} {MASK}", &out[..indent(&out)]);
    }
    mask_embedded(&out)
}

/// Where the next `name=` starts outside quotes. Stray words before it may be part of the secret.
fn word_end(text: &str) -> usize {
    let (mut quote, mut escaped) = (None, false);
    for (at, c) in text.char_indices() {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' | '\'' if quote.is_none_or(|open| open == c) => quote = quote.xor(Some(c)),
            ' ' | '\t' if quote.is_none() && at > 0 => {
                let next = &text[at + 1..];
                if next.starts_with(is_name_char) && next.trim_start_matches(is_name_char).starts_with('=') {
                    return at;
                }
            }
            _ => {}
        }
    }
    text.len()
}

/// A switch, a blank, the head of a block, or a bare reference to another variable.
fn harmless(value: &str) -> bool {
    let value = value.trim().trim_matches(['"', '\'']);
    let reference = value.strip_prefix("{{").and_then(|value| value.strip_suffix("}}"));
    is_switch(value)
        || ["", "|", "|-", ">", ">-", "!vault |"].contains(&value)
        || reference.is_some_and(|name| name.trim().chars().all(is_name_char))
}
