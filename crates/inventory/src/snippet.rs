//! Source lines for messages, with secrets masked. This goes by the text alone, so that it also
//! works on a file that does not parse.

use std::ops::Range;
use std::sync::OnceLock;

use crate::diagnostic::Origin;
use crate::secret::{LOGIN_KEY, MASK, Secrets, is_secret_name, is_switch, mask_embedded};

/// The most characters shown of one line.
const WIDTH: usize = 240;

/// A file's text. That of an encrypted file is not kept.
pub struct Source {
    text: Option<String>,
    /// Each line's place in the text, and whether it belongs to the value of a secret key above it.
    lines: OnceLock<Vec<(Range<usize>, bool)>>,
}

impl Source {
    pub fn new(text: String, encrypted: bool) -> Source {
        Source { text: (!encrypted).then_some(text), lines: OnceLock::new() }
    }

    pub fn snippet(&self, origin: &Origin, secrets: &Secrets) -> Option<String> {
        let index = (origin.line? as usize).checked_sub(1)?;
        let Some(text) = &self.text else { return Some(MASK.into()) };
        let (range, secret) = self.lines.get_or_init(|| lines(text)).get(index)?;
        let line = text[range.clone()].trim_end();
        let line = &line[..line.floor_char_boundary(64 * WIDTH)];
        let masked = if *secret {
            format!("{}{MASK}", &line[..indent(line)])
        } else {
            secrets.redact(&mask_line(line))
        };
        let shown = masked.chars().map(|c| if c.is_control() && c != '\t' { '\u{fffd}' } else { c });
        Some(shown.take(WIDTH).chain((masked.chars().count() > WIDTH).then_some('…')).collect())
    }
}

fn lines(text: &str) -> Vec<(Range<usize>, bool)> {
    // The column of the secret key whose value is still going on, and whether a private key is.
    let (mut start, mut secret_key, mut in_pem) = (0, None, false);
    let line = |line: &str| {
        let (content, column) = (line.trim(), indent(line));
        // A list's dashes may stand level with its key.
        let within = |key: &usize| {
            content.is_empty()
                || content.starts_with('#')
                || column > *key
                || (column == *key && content.starts_with("- "))
        };
        secret_key = secret_key.filter(within);
        let secret = secret_key.is_some() || in_pem;
        let key = line.trim_start_matches([' ', '\t', '-']);
        if !secret
            && key
                .split_once(':')
                .is_some_and(|(key, _)| !key.contains(['=', '[', '#']) && is_secret_name(key))
        {
            secret_key = Some(line.len() - key.len());
        }
        if content.contains("PRIVATE KEY-----") {
            in_pem = !content.contains("-----END");
        }
        start += line.len();
        (start - line.len()..start, secret)
    };
    text.split_inclusive('\n').map(line).collect()
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// Masks the secrets in URLs, and then what follows each secret name and its `:` or `=`.
pub fn mask_line(line: &str) -> String {
    let line = &*mask_embedded(line);
    let (mut out, mut rest) = (String::new(), line);
    while let Some(at) = rest.find([':', '=']) {
        let key = rest[..at].trim_end().trim_end_matches(['"', '\'']);
        let name = &key[key.trim_end_matches(is_name_char).len()..];
        let on_host_line = rest[at..].starts_with('=') && (!out.is_empty() || key.trim_start() != name);
        let secret = is_secret_name(name) || name == LOGIN_KEY;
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
        && out == line
    {
        return format!("{}{first} {MASK}", &out[..indent(&out)]);
    }
    out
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
