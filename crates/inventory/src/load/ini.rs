//! The INI format. Parsing changes nothing, so that another format can be tried when it fails.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{Loader, Target};
use crate::data::{Val, literal};
use crate::diagnostic::{Diagnostic, Origin};
use crate::graph::UNGROUPED;
use crate::parse::text::visible;
use crate::parse::{Node, address};
use crate::written::Written;

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Hosts,
    Children,
    Vars,
}

pub enum Line<'a> {
    Header(&'a str, Section),
    Hosts(String, Vec<(String, Node, Origin)>),
    Child(&'a str),
    /// With whether its value has swallowed what looks like a comment.
    Var(&'a str, Node, bool),
}

pub fn parse<'a>(text: &'a str, file: &Arc<str>) -> (Vec<(Line<'a>, Origin)>, Vec<Diagnostic>) {
    let (mut lines, mut faults, mut section) = (Vec::new(), Vec::new(), Some(Section::Hosts));
    for (number, whole) in text.lines().enumerate() {
        let line = whole.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let origin =
            Origin::at(file, number + 1, whole.chars().take_while(|c| c.is_whitespace()).count() + 1);
        let parsed = match (header(line, &origin), section) {
            (Some(header), _) => {
                section = header.as_ref().ok().map(|(_, section)| *section);
                header.map(|(name, section)| Line::Header(name, section))
            }
            // The lines under a broken header would only give faults that follow from it.
            (None, None) => continue,
            (None, Some(Section::Hosts)) => hosts(line, &origin),
            (None, Some(Section::Children)) => child(line, &origin),
            (None, Some(Section::Vars)) => match line.split_once('=') {
                Some((name, text)) => Ok(variable(name.trim(), text.trim(), &origin)),
                None => Err(Diagnostic::malformed(
                    &origin,
                    "this line of a :vars section has no `=`",
                    "write name=value",
                )),
            },
        };
        match parsed {
            Ok(line) => lines.push((line, origin)),
            Err(fault) => faults.push(
                visible(line, "this line", fault.origin.as_ref().unwrap_or(&origin)).err().unwrap_or(fault),
            ),
        }
    }
    (lines, faults)
}

fn is_group_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c == ':' || c == ']' || c.is_whitespace())
}

fn is_comment(rest: &str) -> bool {
    rest.is_empty() || rest.trim_start().starts_with('#')
}

fn header<'a>(line: &'a str, origin: &Origin) -> Option<Result<(&'a str, Section), Diagnostic>> {
    let fault = |problem: &str| {
        let fix =
            "write [name], [name:children] or [name:vars], with no spaces; a comment after it starts with #";
        Some(Err(Diagnostic::malformed(origin, format!("this section header {problem}"), fix)))
    };
    let Some((inside, rest)) = line.strip_prefix('[')?.split_once(']') else {
        return fault("has no closing `]`");
    };
    let (name, kind) = inside.split_once(':').unwrap_or((inside, "hosts"));
    let section = match kind {
        "hosts" => Some(Section::Hosts),
        "children" => Some(Section::Children),
        "vars" => Some(Section::Vars),
        _ => None,
    };
    match section {
        Some(section) if is_group_name(name) && is_comment(rest) => Some(Ok((name, section))),
        Some(_) if is_group_name(name) && !rest.starts_with(':') => fault("has text after it"),
        None if is_group_name(name) && is_group_name(kind) && is_comment(rest) => {
            fault(&format!("has the unknown type `{kind}`"))
        }
        _ if line.ends_with(']') || inside.contains(' ') => fault("has spaces or stray characters in it"),
        // A host such as [2001:db8::1]:22.
        _ => None,
    }
}

fn child<'a>(line: &'a str, origin: &Origin) -> Result<Line<'a>, Diagnostic> {
    let (name, rest) = line.split_at(line.find(char::is_whitespace).unwrap_or(line.len()));
    if is_group_name(name) && is_comment(rest) {
        return Ok(Line::Child(name));
    }
    let fix =
        "write one group name on each line; hosts and their variables go in a section without :children";
    Err(Diagnostic::malformed(origin, "this line of a :children section is not a group name", fix))
}

fn variable<'a>(name: &'a str, text: &str, origin: &Origin) -> Line<'a> {
    let node = value(text, origin);
    // Only a Python literal ends at a comment. Within quotes or a template, the mark is meant.
    let end = text.rfind(['"', '\'', '}']).map_or(0, |at| at + 1);
    let marked = text[end..].match_indices(['#', ';']).any(|(at, _)| text[..end + at].ends_with([' ', '\t']));
    let commented = marked && node.value.text() == text;
    Line::Var(name, node, commented)
}

fn hosts<'a>(line: &str, origin: &Origin) -> Result<Line<'a>, Diagnostic> {
    let mut words = split(line, origin)?.into_iter();
    let (pattern, _) = words.next().unwrap_or((String::new(), origin.clone()));
    if pattern.ends_with(':') || pattern == "---" {
        let fix = "remove it, or put a port after the colon; a YAML inventory needs a name that ends in .yml";
        let what = if pattern == "---" { "`---` is no host name" } else { "a host name ends in `:`" };
        return Err(Diagnostic::malformed(origin, what, fix));
    }
    let variable = |(mut word, origin): (String, Origin)| match word.find('=') {
        Some(at) => {
            let node = value(&word[at + 1..], &origin);
            word.truncate(at);
            Ok((word, node, origin))
        }
        // The word is not quoted, because it may be the rest of a password.
        None => Err(Diagnostic::malformed(
            &origin,
            format!(
                "the word at column {} of this host's line is not name=value",
                origin.column.unwrap_or(1)
            ),
            "put one host on each line, no spaces around `=`, and quotes around a value that holds spaces",
        )),
    };
    Ok(Line::Hosts(pattern, words.map(variable).collect::<Result<_, _>>()?))
}

/// Python's `shlex.split` with comments, which start at any unquoted `#`.
fn split(line: &str, origin: &Origin) -> Result<Vec<(String, Origin)>, Diagnostic> {
    let (mut words, mut open, mut quote) = (Vec::<(String, Origin)>::new(), false, None);
    let mut chars = line.chars().zip(origin.column.unwrap_or(1)..);
    let unclosed = |what| {
        Diagnostic::malformed(origin, what, "close the quote, or put a backslash before the character")
    };
    while let Some((c, column)) = chars.next() {
        match (c, quote) {
            ('#', None) => break,
            (' ' | '\t', None) => {
                open = false;
                continue;
            }
            (c, None) if !c.is_ascii() => visible(c.encode_utf8(&mut [0; 4]), "this line", origin)?,
            _ => {}
        }
        if !std::mem::replace(&mut open, true) {
            words.push((String::new(), Origin { column: Some(column), ..origin.clone() }));
        }
        let Some((word, _)) = words.last_mut() else { continue };
        match (c, quote) {
            ('"' | '\'', None) => quote = Some(c),
            (c, Some(mark)) if c == mark => quote = None,
            ('\\', None | Some('"')) => {
                let (next, _) =
                    chars.next().ok_or_else(|| unclosed("this host's line ends in a backslash"))?;
                word.extend((quote.is_some() && next != '"' && next != '\\').then_some('\\'));
                word.push(next);
            }
            (c, _) => word.push(c),
        }
    }
    if quote.is_some() { Err(unclosed("a quote on this host's line is not closed")) } else { Ok(words) }
}

/// A value is a Python literal if it can be read as one, and text otherwise.
fn value(text: &str, origin: &Origin) -> Node {
    let string = |text: &str| Val::source(text, Some(origin));
    let value = literal(text, false, &string).unwrap_or_else(|| string(text));
    let typed = matches!(value, Val::Bool(_) | Val::Int(_) | Val::Float(_));
    Node {
        value,
        written: Written::scalar(text.split('#').next().unwrap_or(text).trim()).filter(|_| typed),
        entries: None,
    }
}

/// A group that has been used, and still needs a section of its own.
struct Pending {
    origin: Origin,
    /// Empty when it was first used by a `:vars` section.
    parents: Vec<(usize, Origin)>,
}

impl Loader<'_> {
    pub(super) fn ini(&mut self, lines: Vec<(Line, Origin)>) {
        let (mut group, mut pending) = (UNGROUPED, IndexMap::<String, Pending>::new());
        for (line, origin) in lines {
            match line {
                Line::Header(name, section) => {
                    let name = self.group_name(name);
                    let known = self.inventory.graph.groups.contains_key(name.as_str());
                    group = self.group(&name, &origin, section != Section::Vars);
                    if section != Section::Vars {
                        let parents =
                            pending.swap_remove(&name).into_iter().flat_map(|pending| pending.parents);
                        parents.for_each(|(parent, origin)| self.child(parent, group, &origin));
                    } else if !known {
                        pending.entry(name).or_insert(Pending { origin, parents: Vec::new() });
                    }
                }
                Line::Child(name) => {
                    self.report(visible(name, "this group name", &origin));
                    let name = self.group_name(name);
                    if let Some(child) = self.inventory.graph.groups.get_index_of(name.as_str()) {
                        self.child(group, child, &origin);
                    } else {
                        let first = Pending { origin: origin.clone(), parents: Vec::new() };
                        pending.entry(name).or_insert(first).parents.push((group, origin));
                    }
                }
                Line::Var(name, node, commented) => {
                    if commented {
                        let message =
                            format!("the comment after `{name}` becomes part of its value, as in Ansible");
                        let fix = "move the comment to a line of its own, or put the value in quotes";
                        self.diagnostics.push(Diagnostic::malformed(&origin, message, fix).warning());
                    }
                    self.set(Target::Group(group), name, &node, &origin);
                }
                Line::Hosts(pattern, variables) => {
                    for target in self.hosts(&pattern, group, &origin) {
                        variables
                            .iter()
                            .for_each(|(name, node, origin)| self.set(target, name, node, origin));
                    }
                }
            }
        }
        for (name, Pending { origin, parents }) in pending.sorted_by(|_, a, _, b| a.origin.cmp(&b.origin)) {
            let user = match parents.first() {
                Some((parent, _)) => format!("[{}:children]", self.inventory.graph.group_name(*parent)),
                None => format!("[{name}:vars]"),
            };
            let message = format!("{user} names the group `{name}`, which has no section of its own");
            let fix = format!("correct the name, or add a [{name}] section, which may be empty");
            self.diagnostics.push(Diagnostic::malformed(&origin, message, fix));
        }
    }

    /// Adds the hosts of a pattern to a group, and says where their variables go.
    pub(super) fn hosts(&mut self, pattern: &str, group: usize, origin: &Origin) -> Vec<Target> {
        let hosts = address::expand(pattern, origin).and_then(|(names, port)| {
            names.iter().map(|name| self.host(name, group, port, origin)).collect::<Result<Vec<_>, _>>()
        });
        if hosts.as_ref().is_ok_and(Vec::is_empty) {
            let message = format!("`{pattern}` stands for no host, as its range ends before it begins");
            self.diagnostics.push(Diagnostic::malformed(origin, message, "swap the bounds").warning());
        }
        self.report(hosts).into_iter().flatten().map(|host| self.host_target(host)).collect()
    }
}
