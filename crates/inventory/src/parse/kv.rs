//! Ansible's `key=value key="a value"` form, as `-e` and the terms of lookups use it.

use crate::data::unescape;

#[derive(Default)]
pub struct Pairs {
    pub pairs: Vec<(String, String)>,
    /// Words without a `=`.
    pub loose: Vec<String>,
}

/// `None` when a quote or a Jinja block is left open.
pub fn parse(text: &str) -> Option<Pairs> {
    let mut parsed = Pairs::default();
    for word in split(text)? {
        let decoded = decode(word);
        let equals = decoded.match_indices('=').find(|(at, _)| *at > 0 && !decoded[..*at].ends_with('\\'));
        match equals {
            Some((at, _)) => {
                parsed.pairs.push((decoded[..at].trim().into(), unquote(decoded[at + 1..].trim()).into()))
            }
            None => parsed.loose.push(word.replace("\\=", "=")),
        }
    }
    Some(parsed)
}

/// Splits at spaces and line ends outside quotes and Jinja blocks.
fn split(text: &str) -> Option<Vec<&str>> {
    let (mut words, mut start, mut at) = (Vec::new(), 0, 0);
    let (mut quote, mut depths) = (None, [0usize; 3]);
    for token in text.split([' ', '\n']) {
        let mut previous = ' ';
        for c in token.chars() {
            if matches!(c, '"' | '\'') && previous != '\\' && quote.is_none_or(|open| open == c) {
                quote = quote.xor(Some(c));
            }
            previous = c;
        }
        for (depth, (open, close)) in depths.iter_mut().zip([("{{", "}}"), ("{%", "%}"), ("{#", "#}")]) {
            *depth = (*depth + token.matches(open).count()).saturating_sub(token.matches(close).count());
        }
        at += token.len() + 1;
        if quote.is_none() && depths == [0; 3] {
            words.extend(Some(&text[start..at - 1]).filter(|word| !matches!(*word, "" | "\\")));
            start = at;
        }
    }
    (start == at).then_some(words)
}

/// Resolves the escapes that are well formed, except octal ones.
fn decode(word: &str) -> String {
    let (mut out, mut rest) = (String::new(), word);
    while let Some(at) = rest.find('\\') {
        out.push_str(&rest[..at]);
        rest = &rest[at..];
        let length = match rest.as_bytes().get(1) {
            Some(b'x') => 4,
            Some(b'u') => 6,
            Some(b'U') => 10,
            Some(byte) if b"\\'\"abfnrtv".contains(byte) => 2,
            _ => 1,
        };
        let escape = rest.get(..length).and_then(unescape);
        out.push_str(escape.as_deref().unwrap_or("\\"));
        rest = &rest[if escape.is_some() { length } else { 1 }..];
    }
    out + rest
}

pub fn unquote(text: &str) -> &str {
    match text.as_bytes() {
        [open @ (b'"' | b'\''), inner @ .., close] if open == close && inner.last() != Some(&b'\\') => {
            &text[1..text.len() - 1]
        }
        _ => text,
    }
}
