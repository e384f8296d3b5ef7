//! The `version` test.

use std::cmp::Ordering;

use super::{Args, Fault, Res, fail, operators};
use crate::data::Val;

pub fn test(value: &Val, args: &Args) -> Res<bool> {
    let [other, operator, strict, scheme] = args.bind(["version", "operator", "strict", "version_type"])?;
    let other = other.required()?;
    if !value.truthy() || !other.truthy() {
        return fail("a version is empty");
    }
    let parse = match scheme.str_or(if strict.flag(false) { "strict" } else { "loose" })? {
        "loose" => |text: &str| Some(Val::list(loose(text))),
        "strict" => self::strict,
        "semver" | "semantic" => semantic,
        "pep440" => pep440,
        _ => return fail("version_type is loose, strict, semver or pep440"),
    };
    let parse = |value: &Val| {
        parse(&value.text()).ok_or_else(|| Fault::invalid("a version does not have the form asked for"))
    };
    let order = operators::order(&parse(value)?, &parse(other)?)
        .map_err(|_| Fault::invalid("the versions cannot be compared; perhaps only one starts with `v`"))?;
    let wanted: fn(Ordering) -> bool = match operator.str_or("eq")? {
        "==" | "=" | "eq" => Ordering::is_eq,
        "!=" | "<>" | "ne" => Ordering::is_ne,
        "<" | "lt" => Ordering::is_lt,
        "<=" | "le" => Ordering::is_le,
        ">" | "gt" => Ordering::is_gt,
        ">=" | "ge" => Ordering::is_ge,
        _ => return fail("the operator is unknown"),
    };
    Ok(wanted(order))
}

/// Runs of digits, of small letters and of anything else, without the dots.
pub fn loose(text: &str) -> Vec<Val> {
    let class = |c: &char| (c.is_ascii_digit(), c.is_ascii_lowercase(), *c == '.');
    let chars: Vec<char> = text.chars().collect();
    let runs = chars.chunk_by(|a, b| class(a) == class(b)).filter(|run| run[0] != '.').map(String::from_iter);
    runs.map(|run| run.parse().map_or_else(|_| run.into(), Val::Int)).collect()
}

fn numbers(text: &str) -> Option<Vec<Val>> {
    text.split('.').map(|part| part.parse::<u64>().ok().map(|n| Val::Int(n.into()))).collect()
}

/// `1.2`, `1.2.3` or `1.2.3b1`.
fn strict(text: &str) -> Option<Val> {
    let (release, pre) = text.split_at(text.find(['a', 'b']).unwrap_or(text.len()));
    let mut parts = numbers(release).filter(|parts| matches!(parts.len(), 2 | 3))?;
    parts.resize(3, Val::Int(0));
    parts.extend(if pre.is_empty() {
        vec!["final".into()]
    } else {
        [vec![pre[..1].into()], numbers(&pre[1..])?].concat()
    });
    Some(Val::list(parts))
}

fn semantic(text: &str) -> Option<Val> {
    let text = text.split('+').next()?;
    let (release, pre) = text.split_once('-').map_or((text, None), |(release, pre)| (release, Some(pre)));
    let mut parts = numbers(release).filter(|parts| parts.len() == 3)?;
    parts.push(pre.is_none().into());
    let identifier = |part: &str| {
        Val::list(part.parse().map_or([true.into(), part.into()], |n| [false.into(), Val::Int(n)]))
    };
    parts.extend(pre.into_iter().flat_map(|pre| pre.split('.')).map(identifier));
    Some(Val::list(parts))
}

/// A release with at most one of a development, pre-release and post-release part.
fn pep440(text: &str) -> Option<Val> {
    let text = text.trim_start_matches('v').split('+').next()?.to_lowercase();
    let (release, suffix) =
        text.split_at(text.find(|c: char| c != '.' && !c.is_ascii_digit()).unwrap_or(text.len()));
    let mut release = numbers(release.trim_end_matches('.'))?;
    while release.pop_if(|last| *last == Val::Int(0)).is_some() {}
    let suffix = suffix.replace(['-', '_', '.'], "");
    let (stage, number) = suffix.split_at(suffix.find(|c: char| c.is_ascii_digit()).unwrap_or(suffix.len()));
    let stages: [&[&str]; 6] =
        [&["dev"], &["a", "alpha"], &["b", "beta"], &["rc", "c", "pre"], &[""], &["post"]];
    let stage = stages.iter().position(|names| names.contains(&stage))?;
    Some(Val::list([Val::list(release), stage.into(), Val::Int(format!("0{number}").parse().ok()?)]))
}
