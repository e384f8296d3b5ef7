//! Which names and values are secret.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::data::Val;
use crate::written::Written;

/// What is shown in the place of a secret.
pub const MASK: &str = "********";

/// Shorter texts turn up everywhere by chance, so they are masked by position only.
const SHORTEST: usize = 4;

const SECRET: [&str; 15] = [
    "password",
    "passwords",
    "passwd",
    "pass",
    "passphrase",
    "pwd",
    "pw",
    "token",
    "secret",
    "secrets",
    "psk",
    "apikey",
    "credentials",
    "peerpass",
    "bgppeers",
];
/// `key` is a secret only after one of these.
const KEY_KINDS: [&str; 16] = [
    "private",
    "access",
    "api",
    "certificate",
    "encryption",
    "encrypt",
    "auth",
    "account",
    "client",
    "license",
    "tls",
    "ca",
    "signing",
    "shared",
    "ipsec",
    "activation",
];
/// A name that ends in one of these says something about a secret, and does not hold it.
const ABOUT: [&str; 27] = [
    "file",
    "files",
    "filename",
    "path",
    "dir",
    "directory",
    "name",
    "names",
    "namespace",
    "ttl",
    "length",
    "enabled",
    "url",
    "endpoint",
    "type",
    "query",
    "ref",
    "algorithm",
    "resources",
    "expiration",
    "timeout",
    "version",
    "repo",
    "tag",
    "user",
    "username",
    "mode",
];

/// Whether a variable or key of this name holds a password, a token, a private key or the like.
pub fn is_secret_name(name: &str) -> bool {
    let mut spaced = String::with_capacity(name.len() + 4);
    let mut previous = ' ';
    for c in name.chars() {
        if c.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
        previous = c;
    }
    let (mut secret, mut last) = (false, "");
    for word in spaced.split_ascii_whitespace() {
        secret |= SECRET.contains(&word)
            || ["password", "passwd", "token", "secret", "secretkey"].iter().any(|end| word.ends_with(end))
            || (word == "key" && KEY_KINDS.contains(&last));
        last = word;
    }
    // The HTTP header is one, and `authorization_modes` is none.
    last == "authorization" || (secret && !ABOUT.contains(&last))
}

/// The key under which a registry's user and password are kept, in base64.
pub const LOGIN_KEY: &str = "auth";

/// Whether an entry of a mapping is a secret.
pub fn is_secret_entry(key: &str, value: &Val) -> bool {
    is_secret_name(key) || (key == LOGIN_KEY && value.as_str().is_some())
}

/// Whether a value can be a secret at all: a switch or a blank gives nothing away.
pub fn can_be_secret(value: &Val) -> bool {
    match value {
        Val::None | Val::Bool(_) => false,
        Val::List(_) | Val::Tuple(_) | Val::Dict(_) => value.truthy(),
        other => !other.as_str().is_some_and(|text| text.is_empty() || is_switch(text)),
    }
}

pub fn is_switch(text: &str) -> bool {
    ["true", "false", "yes", "no"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// The secrets that give themselves away inside a text: passwords and tokens in URLs, and private keys.
/// They are in order, and none overlaps another.
pub fn embedded(text: &str) -> Vec<Range<usize>> {
    if text.contains("PRIVATE KEY-----") {
        return std::iter::once(0..text.len()).collect();
    }
    let (mut found, mut end) = (passwords(text), 0);
    for (at, scheme) in text.match_indices("://") {
        let start = at + scheme.len();
        if start < end {
            continue;
        }
        let url =
            text[start..].split(|c: char| c.is_whitespace() || "\"'".contains(c)).next().unwrap_or_default();
        end = start + url.len();
        let own = unencoded_password(url).into_iter().chain(tokens(url));
        found.extend(own.map(|range| start + range.start..start + range.end));
    }
    found.sort_by_key(|range| range.start);
    found.dedup_by(|next, last| {
        let overlaps = next.start < last.end;
        last.end = if overlaps { last.end.max(next.end) } else { last.end };
        overlaps
    });
    found
}

/// A password with a `/`, `?` or `#`, which ends the server's name too early. `url` is without its scheme.
pub fn unencoded_password(url: &str) -> Option<Range<usize>> {
    let server = url.split(['/', '?', '#']).next().filter(|server| !server.contains(['@', '[']))?;
    let start = server.find(':')? + 1;
    let is_port = server[start..].parse::<u16>().is_ok();
    url.rfind('@').filter(|_| !is_port).map(|end| start..end)
}

/// The values in a query that grant access.
fn tokens(url: &str) -> impl Iterator<Item = Range<usize>> {
    let query = url.find('?').unwrap_or(url.len());
    url[query..].match_indices(['?', '&']).filter_map(move |(at, _)| {
        let start = query + at + 1;
        let (name, value) = url[start..].split(['?', '&', '#']).next()?.split_once('=')?;
        let is_secret = is_secret_name(name) || name == "sig" || name.to_lowercase().ends_with("signature");
        let start = start + name.len() + 1;
        (is_secret && !value.is_empty() && !value.starts_with("{{")).then_some(start..start + value.len())
    })
}

fn passwords(text: &str) -> Vec<Range<usize>> {
    let is_edge = |c: char| c == '/' || c.is_whitespace();
    let password = |(at, word): (usize, &str)| {
        let (login, server) = word.trim_end_matches(is_edge).rsplit_once('@')?;
        let start = login.find(':')? + 1;
        // A proxy is often written without its scheme. Its port tells it from an image with a digest.
        let port =
            server.trim_end_matches(['"', '\'', ',']).rsplit_once(':').map(|(_, port)| port.parse::<u16>());
        let is_login = text[..at].ends_with("://") || port.is_some_and(|port| port.is_ok());
        (is_login && start < login.len()).then_some(at + start..at + login.len())
    };
    let words = text
        .split_inclusive(is_edge)
        .scan(0, |at, word| Some((std::mem::replace(at, *at + word.len()), word)));
    if text.contains('@') { words.filter_map(password).collect() } else { Vec::new() }
}

pub fn mask_embedded(text: &str) -> String {
    let mut masked = text.to_string();
    embedded(text).into_iter().rev().for_each(|range| masked.replace_range(range, MASK));
    masked
}

/// Secret texts, gathered so that they can be taken out of any output.
#[derive(Clone, Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    pub fn add(&mut self, text: &str) {
        let text = text.trim();
        if text.len() >= SHORTEST && !is_switch(text) && !self.0.contains(text) {
            self.0.insert(text.into());
        }
    }

    /// Gathers the secrets in `value`, all of which is secret if `whole`, and says whether it has any.
    pub fn gather(&mut self, value: &Val, whole: bool) -> bool {
        match value {
            Val::None | Val::Bool(_) => false,
            Val::Template(_) | Val::Sealed(_) => whole,
            Val::List(list) | Val::Tuple(list) => {
                list.read().iter().filter(|item| self.gather(item, whole)).count() > 0
            }
            Val::Dict(dict) => {
                let named =
                    |key: &Val, value| whole || key.as_str().is_some_and(|key| is_secret_entry(key, value));
                dict.read().iter().filter(|(key, value)| self.gather(value, named(key, value))).count() > 0
            }
            scalar => {
                let whole = whole && can_be_secret(scalar);
                if whole {
                    self.add(&scalar.text());
                }
                let text = scalar.as_str().unwrap_or("");
                embedded(text).into_iter().map(|range| self.add(&text[range])).count() > 0 || whole
            }
        }
    }

    /// Gathers the same secrets as they were typed.
    pub fn gather_written(&mut self, written: &Written, whole: bool) {
        match written {
            Written::Scalar(text) if whole => self.add(text),
            Written::Scalar(_) => {}
            Written::Parts(parts) => {
                parts.iter().for_each(|(key, part)| self.gather_written(part, whole || is_secret_name(key)));
            }
        }
    }

    pub fn absorb(&mut self, other: Secrets) {
        self.0.extend(other.0);
    }

    /// Longest first, so that replacing them in turn leaves no part of one behind.
    pub fn texts(&self) -> Vec<String> {
        let mut texts: Vec<String> = self.0.iter().cloned().collect();
        texts.sort_by_key(|text| std::cmp::Reverse(text.len()));
        texts
    }

    pub fn redact(&self, text: &str) -> String {
        let mut found: Vec<&String> = self.0.iter().filter(|secret| text.contains(*secret)).collect();
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        found.into_iter().fold(text.into(), |text, secret| text.replace(secret, MASK))
    }
}
