//! Which hosts ssh's configuration cannot tell apart.

use std::net::IpAddr;

use super::settings::Settings;

/// The settings that hold a host's own name.
pub(super) const NAMES: [&str; 2] = ["host", "hostname"];

/// The hosts for which each `Host` pattern gives the same result.
#[derive(Clone, PartialEq)]
pub(super) struct Class {
    results: Vec<(String, bool)>,
    files: Files,
}

/// The path and the text of each file that ssh has read.
pub(super) type Files = Vec<(String, String)>;

impl Class {
    /// `None` when the `files` are about this host alone, or may tell hosts apart in any other way than by simple patterns.
    pub fn of(address: &str, settings: &Settings, files: Files) -> Option<Class> {
        let setting = |name: &str| settings.get(name).map_or("", String::as_str);
        let is_plain = NAMES.iter().all(|name| setting(name) == address)
            && setting("canonicalizehostname") == "false"
            && !["proxycommand", "proxyjump"].iter().any(|name| setting(name).contains(address));
        let mut patterns = Vec::new();
        let lines = files.iter().flat_map(|(_, text)| text.lines()).map(|line| line.trim().to_lowercase());
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (keyword, rest) = line.split_once([' ', '\t', '=']).unwrap_or((&line, ""));
            let rest = rest.trim_start_matches([' ', '\t', '=']);
            let words = || shlex::split(rest).filter(|_| !rest.contains(['%', '\\', '=']));
            match keyword {
                "host" => {
                    patterns.extend(words()?.iter().map(|word| word.trim_start_matches('!').to_owned()))
                }
                "match" => is_for_any_host(&words()?).then_some(())?,
                "include" => drop(words()?),
                // It gives this host its own name, but would give it to the others too.
                "hostname" if rest.contains(address) || rest.contains([':', '"', '\'']) => return None,
                // ssh finds a keyword even among quotes.
                _ if keyword.is_empty() || !keyword.chars().all(|c| c.is_ascii_alphanumeric()) => {
                    return None;
                }
                _ => {}
            }
        }
        let is_simple = |pattern: &String| {
            pattern != address && !pattern.contains('?') && pattern.matches('*').count() < 2
        };
        let results = patterns.iter().map(|pattern| (pattern.clone(), matches(pattern, address)));
        let class = Class { results: results.collect(), files };
        (is_plain && patterns.iter().all(is_simple) && class.has(address)).then_some(class)
    }

    pub fn has(&self, address: &str) -> bool {
        is_as_ssh_spells_it(address)
            && self.results.iter().all(|(pattern, result)| matches(pattern, address) == *result)
            // A login late in a long run may meet an edited file.
            && self.files.iter().all(|(path, text)| read(path).as_ref() == Some(text))
    }
}

/// With `Match final`, ssh tries the patterns again on its own spelling.
fn is_as_ssh_spells_it(address: &str) -> bool {
    let is_numeric = address.contains(':')
        || address.rsplit('.').next().is_some_and(|last| last.starts_with(char::is_numeric));
    match is_numeric {
        true => {
            !address.starts_with("::") && address.parse::<IpAddr>().is_ok_and(|ip| ip.to_string() == address)
        }
        false => address.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-_".contains(c)),
    }
}

pub(super) fn read(path: &str) -> Option<String> {
    std::path::Path::new(path).is_file().then(|| std::fs::read_to_string(path).ok())?
}

fn matches(pattern: &str, address: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => address.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == address,
    }
}

/// Whether the criteria of a `Match`, which have no `%` token, leave the host aside.
fn is_for_any_host(criteria: &[String]) -> bool {
    match criteria {
        [] => true,
        [first, rest @ ..] if ["all", "final"].contains(&&**first) => is_for_any_host(rest),
        [first, _, rest @ ..] if ["exec", "!exec"].contains(&&**first) => is_for_any_host(rest),
        _ => false,
    }
}
