//! Host patterns, as `--limit` takes them.

use std::collections::HashSet;
use std::path::Path;

use fancy_regex::Regex;
use indexmap::IndexSet;

use crate::diagnostic::{Diagnostic, PATTERN};
use crate::inventory::Inventory;
use crate::load::{read_bytes, unreadable};
use crate::parse::{address, text::decode};

impl Inventory {
    /// The hosts that `--limit` selects, in the order of [`Inventory::hosts`]. A term that names no
    /// host and no group is an error, and so is a pattern that leaves no host.
    pub fn select(&self, pattern: &str) -> Result<Vec<&str>, Diagnostic> {
        let mut terms = Vec::new();
        for term in split(pattern) {
            match term.strip_prefix('@') {
                None => terms.push(term.to_string()),
                Some(file) => {
                    let bytes = read_bytes(Path::new(file)).map_err(|error| unreadable(file, &error))?;
                    let text = decode(bytes, &file.into())?;
                    terms.extend(
                        text.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from),
                    );
                }
            }
        }
        let terms: Vec<&str> = terms.iter().map(String::as_str).collect();
        // An empty limit is usually an unset shell variable, and must not mean every host.
        let mut hosts = if terms.is_empty() { Vec::new() } else { self.matching(&terms, true)? };
        if hosts.is_empty() {
            return Err(fault(format!("`{pattern}` leaves no host")));
        }
        hosts.sort_unstable();
        Ok(hosts.into_iter().map(|host| &**self.graph.host_name(host)).collect())
    }

    /// The union of the plain terms, cut down by those with `&` and `!`.
    pub(crate) fn matching(&self, terms: &[&str], strict: bool) -> Result<Vec<usize>, Diagnostic> {
        let (narrowing, mut plain): (Vec<&str>, Vec<&str>) =
            terms.iter().partition(|term| term.starts_with(['&', '!']));
        if plain.is_empty() {
            plain.push("all");
        }
        let mut hosts = IndexSet::new();
        for term in plain {
            match self.graph.hosts.get_index_of(term) {
                Some(host) => _ = hosts.insert(host),
                None => hosts.extend(self.term(term, strict)?),
            }
        }
        for term in narrowing {
            let named: HashSet<usize> = self.term(&term[1..], strict)?.into_iter().collect();
            hosts.retain(|host| named.contains(host) == term.starts_with('&'));
        }
        Ok(hosts.into_iter().collect())
    }

    fn term(&self, term: &str, strict: bool) -> Result<Vec<usize>, Diagnostic> {
        let (name, subscript) = subscript(term).map_or((term, None), |(name, range)| (name, Some(range)));
        let source = name.strip_prefix('~').map(|regex| format!("^(?:{regex})"));
        let source = source.or_else(|| name.contains(['*', '?', '[']).then(|| glob(name)));
        let regex = source.map(|source| Regex::new(&source)).transpose();
        let regex = regex.map_err(|_| fault(format!("`{term}` is not a valid pattern")))?;
        let fits =
            |text: &str| regex.as_ref().map_or(text == name, |regex| regex.is_match(text).unwrap_or(false));

        let graph = &self.graph;
        let groups: Vec<usize> =
            (0..graph.groups.len()).filter(|group| fits(graph.group_name(*group))).collect();
        let mut hosts: Vec<usize> = groups.iter().flat_map(|group| graph.members(*group)).copied().collect();
        if groups.is_empty() || regex.is_some() || name.contains('.') {
            hosts.extend((0..graph.hosts.len()).filter(|host| fits(graph.host_name(*host))));
        }
        // Kubespray's own instructions add localhost to a limit.
        if strict
            && hosts.is_empty()
            && groups.is_empty()
            && !["localhost", "127.0.0.1", "::1"].contains(&name)
        {
            return Err(fault(format!("`{name}` matches no host and no group")));
        }
        let count = hosts.len() as i64;
        match subscript {
            Some((start, None | Some(0))) if count > 0 => {
                let host = usize::try_from(if start < 0 { start + count } else { start })
                    .ok()
                    .and_then(|i| hosts.get(i));
                host.map(|host| vec![*host])
                    .ok_or_else(|| fault(format!("`{term}` is beyond the {count} hosts of `{name}`")))
            }
            Some((start, Some(end))) => {
                Ok(hosts.into_iter().take(end as usize + 1).skip(start as usize).collect())
            }
            _ => Ok(hosts),
        }
    }
}

fn fault(message: String) -> Diagnostic {
    Diagnostic::error(PATTERN, message, "check the pattern against the names that `inventory --list` shows")
}

/// Splits at commas or, if there is none and the whole is no address, at colons outside brackets.
pub(crate) fn split(pattern: &str) -> Vec<&str> {
    let mut inside = false;
    let terms: Vec<&str> = if pattern.contains(',') || address::parse(pattern).is_some() {
        pattern.split(',').collect()
    } else {
        let separator = |c: char| {
            inside = (inside || c == '[') && c != ']';
            !inside && (c == ':' || c.is_whitespace())
        };
        pattern.split(separator).collect()
    };
    terms.into_iter().map(str::trim).filter(|term| !term.is_empty()).collect()
}

/// `name[1]`, `name[-1]`, `name[1:3]` or `name[1:]`. The end is included.
fn subscript(term: &str) -> Option<(&str, (i64, Option<i64>))> {
    let (name, inside) = term.strip_suffix(']')?.rsplit_once('[').filter(|(name, _)| !name.is_empty())?;
    let number = |text: &str| text.parse::<u32>().ok().map(i64::from);
    let range = match inside.split_once([':', '-']) {
        _ if name.starts_with('~') => return None,
        None => (number(inside)?, None),
        Some(("", from_end)) if inside.starts_with('-') => (-number(from_end)?, None),
        Some((start, "")) => (number(start)?, Some(i64::from(i32::MAX))),
        Some((start, end)) => (number(start)?, Some(number(end)?)),
    };
    Some((name, range))
}

/// The regular expression for a shell pattern.
pub(crate) fn glob(pattern: &str) -> String {
    let (mut out, mut rest) = (String::from("(?s)^"), pattern);
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match (c, rest.split_once(']').filter(|(set, _)| !set.is_empty())) {
            ('*', _) => out.push_str(".*"),
            ('?', _) => out.push('.'),
            ('[', Some((set, after))) => {
                let (negation, set) = set.strip_prefix('!').map_or(("", set), |set| ("^", set));
                out.push_str(&format!("[{negation}{}]", fancy_regex::escape(set).replace("\\-", "-")));
                rest = after;
            }
            _ => out.push_str(&fancy_regex::escape(c.encode_utf8(&mut [0; 4]))),
        }
    }
    out + "$"
}
