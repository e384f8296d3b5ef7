//! Python's regular expressions, and the filters built on them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use fancy_regex::{Captures, Regex};

use super::args::room;
use super::{Args, Fault, Res, fail};
use crate::data::{Val, unescape};

/// Compiled expressions, shared by all hosts.
#[derive(Default)]
pub struct Regexes(Mutex<HashMap<String, Arc<Regex>>>);

fn exhausted(_: fancy_regex::Error) -> Fault {
    Fault::limit("has a regular expression that backtracks too much".into())
}

impl Regexes {
    fn compile(&self, pattern: &str, subject: &str, ignore_case: bool, multiline: bool) -> Res<Arc<Regex>> {
        let flags = [(ignore_case, "(?i)"), (multiline, "(?m)")].map(|(on, flag)| if on { flag } else { "" });
        let lenient_end = subject.ends_with('\n') && !multiline && !pattern.starts_with("(?m");
        let source = flags.concat() + &translate(pattern, lenient_end);
        let mut cache = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(regex) = cache.get(&source) {
            return Ok(regex.clone());
        }
        let regex =
            Arc::new(Regex::new(&source).map_err(|_| Fault::invalid("the regular expression is not valid"))?);
        // Patterns that differ from host to host would only fill memory.
        if cache.len() < 256 {
            cache.insert(source, regex.clone());
        }
        Ok(regex)
    }

    /// `how` is Python's `search`, `match` or `fullmatch`.
    pub fn test(
        &self,
        subject: &str,
        pattern: &str,
        how: &str,
        ignore_case: bool,
        multiline: bool,
    ) -> Res<bool> {
        let pattern = if how == "fullmatch" { &format!("(?:{pattern})\\Z") } else { pattern };
        let found =
            self.compile(pattern, subject, ignore_case, multiline)?.find(subject).map_err(exhausted)?;
        Ok(found.is_some_and(|found| how == "search" || found.start() == 0))
    }

    pub fn replace(&self, subject: &str, args: &Args) -> Res<Val> {
        let [pattern, replacement, ignore_case, multiline, count, mandatory] =
            args.bind(["pattern", "replacement", "ignorecase", "multiline", "count", "mandatory_count"])?;
        let regex =
            self.compile(pattern.str_or("")?, subject, ignore_case.flag(false), multiline.flag(false))?;
        let limit = Some(count.size_or(0)?).filter(|count| *count > 0).unwrap_or(usize::MAX);
        let (mut out, mut end, mut made) = (String::new(), 0, 0);
        for captures in matches(&regex, subject).take(limit) {
            let captures = captures?;
            let Some(whole) = captures.get(0) else { continue };
            out.push_str(&subject[end..whole.start()]);
            expand(replacement.str_or("")?, &captures, &mut out)?;
            room(out.len(), 1)?;
            (end, made) = (whole.end(), made + 1);
        }
        match mandatory.int_or(0)? {
            wanted if wanted != 0 && wanted != made => {
                fail(format!("it matched {made} times instead of {wanted}"))
            }
            _ => Ok((out + &subject[end..]).into()),
        }
    }

    pub fn find_all(&self, subject: &str, args: &Args) -> Res<Val> {
        let [pattern, multiline, ignore_case] = args.bind(["regex", "multiline", "ignorecase"])?;
        let regex = self.compile(pattern.str()?, subject, ignore_case.flag(false), multiline.flag(false))?;
        let found = |captures: Captures<str>| {
            let group = |i| Val::from(captures.get(i).map_or("", |found| found.as_str()));
            if captures.len() <= 2 {
                group(captures.len() - 1)
            } else {
                Val::tuple((1..captures.len()).map(group))
            }
        };
        matches(&regex, subject).map(|captures| captures.map(found)).collect::<Res<Vec<_>>>().map(Val::list)
    }

    pub fn search(&self, subject: &str, args: &Args) -> Res<Val> {
        let [pattern, groups @ ..] = &args.positional[..] else { return fail("an argument is missing") };
        let [ignore_case, multiline] = ["ignorecase", "multiline"].map(|name| args.keyword(name).flag(false));
        let regex = self.compile(pattern.string()?, subject, ignore_case, multiline)?;
        let Some(captures) = regex.captures(subject).map_err(exhausted)? else { return Ok(Val::None) };
        if groups.is_empty() {
            return Ok(captures.get(0).map(|found| found.as_str()).into());
        }
        let one = |group: &Val| match reference(group.string()?) {
            Some((name, _)) => captured(&captures, name).map(Val::from),
            None => fail("a group is written \\1 or \\g<name>"),
        };
        groups.iter().map(one).collect::<Res<Vec<_>>>().map(Val::list)
    }
}

/// Unlike Rust, Python counts an empty match right after another match.
fn matches<'t>(regex: &Regex, subject: &'t str) -> impl Iterator<Item = Res<Captures<'t, str>>> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let captures = regex.captures_from_pos(subject, next.take()?).map_err(exhausted).transpose()?;
        next = captures.as_ref().ok().and_then(|captures| captures.get(0)).and_then(|whole| {
            match whole.as_str() {
                "" => subject[whole.end()..].chars().next().map(|c| whole.end() + c.len_utf8()),
                _ => Some(whole.end()),
            }
        });
        Some(captures)
    })
}

/// The group that `text` starts by naming, and what follows.
fn reference(text: &str) -> Option<(&str, &str)> {
    let rest = text.strip_prefix('\\')?;
    let digits = rest.bytes().take(2).take_while(u8::is_ascii_digit).count();
    if digits > 0 { Some(rest.split_at(digits)) } else { rest.strip_prefix("g<")?.split_once('>') }
}

fn captured<'t>(captures: &Captures<'t, str>, name: &str) -> Res<Option<&'t str>> {
    match name.parse::<usize>() {
        Ok(index) if index >= captures.len() => fail(format!("the regular expression has no group {index}")),
        Ok(index) => Ok(captures.get(index).map(|found| found.as_str())),
        Err(_) => Ok(captures.name(name).map(|found| found.as_str())),
    }
}

fn expand(replacement: &str, captures: &Captures<str>, out: &mut String) -> Res<()> {
    let mut rest = replacement;
    while let Some(at) = rest.find('\\') {
        out.push_str(&rest[..at]);
        rest = &rest[at..];
        if let Some((name, after)) = reference(rest) {
            out.push_str(captured(captures, name)?.unwrap_or(""));
            rest = after;
        } else {
            let escape = &rest[..rest.ceil_char_boundary(2.min(rest.len()))];
            let known = escape.ends_with(['a', 'b', 'f', 'n', 'r', 't', 'v', '\\']);
            let plain = if known {
                unescape(escape)
            } else {
                Some(escape.into()).filter(|_| !escape.ends_with(char::is_alphabetic))
            };
            out.push_str(&plain.ok_or_else(|| Fault::invalid("the replacement has an unknown escape"))?);
            rest = &rest[escape.len()..];
        }
    }
    out.push_str(rest);
    Ok(())
}

/// Rewrites what the two syntaxes spell differently. With `lenient_end`, `$` also matches before
/// a final line break.
fn translate(pattern: &str, lenient_end: bool) -> String {
    let (mut out, mut chars) = (String::new(), pattern.chars());
    // Where the contents of the open character class start.
    let mut class: Option<usize> = None;
    while let Some(c) = chars.next() {
        match (c, class) {
            ('\\', _) => match chars.next() {
                Some('Z') => out.push_str("\\z"),
                Some(next) if !next.is_ascii_alphanumeric() => {
                    out.push_str(&format!("\\x{{{:x}}}", u32::from(next)))
                }
                next => out.extend([c].into_iter().chain(next)),
            },
            ('[', None) => {
                out.push(c);
                class = Some(out.len() + usize::from(chars.as_str().starts_with('^')));
            }
            (']', Some(start)) if out.len() > start => {
                out.push(c);
                class = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => out.extend(['\\', c]),
            ('$', None) if lenient_end => out.push_str("(?=\\n?\\z)"),
            ('{', None) => match chars.as_str().split_once('}').map(|(count, _)| count) {
                Some(count)
                    if !count.is_empty() && count.bytes().all(|b| b.is_ascii_digit() || b == b',') =>
                {
                    out.push_str(if count.starts_with(',') { "{0" } else { "{" });
                }
                _ => out.push_str("\\{"),
            },
            _ => out.push(c),
        }
    }
    out
}

pub fn escape(text: &str, args: &Args) -> Res<Val> {
    let special = match args.bind(["re_type"])?[0].str_or("python")? {
        "python" => "()[]{}?*+-|^$\\.&~# \t\n\r\x0b\x0c",
        "posix_basic" => "].[^$*\\",
        _ => return fail("re_type is `python` or `posix_basic`"),
    };
    Ok(text
        .chars()
        .flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c]))
        .collect::<String>()
        .into())
}
