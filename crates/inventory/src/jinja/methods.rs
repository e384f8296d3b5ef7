//! The methods of Python's strings, lists and mappings.

use super::args::{Arg, room};
use super::render::Render;
use super::{Args, Fault, Res, fail, filters, format, operators};
use crate::data::{Dict, Entries, List, Val};

pub const MUTATING: [&str; 11] = [
    "append",
    "extend",
    "insert",
    "pop",
    "remove",
    "reverse",
    "sort",
    "clear",
    "update",
    "setdefault",
    "__setitem__",
];

pub fn call(render: &mut Render, name: &str, receiver: Val, args: &Args) -> Res<Val> {
    dispatch(render, name, &receiver, args).map_err(|fault| fault.within("method", name))
}

fn dispatch(render: &mut Render, name: &str, receiver: &Val, args: &Args) -> Res<Val> {
    let found = match (receiver, name) {
        (Val::Undefined(fault), _) => return Err(fault.clone()),
        (Val::Dict(_) | Val::HostVars | Val::Host(_), "get") => {
            let [key, default] = args.bind(["key", "default"])?;
            let value = render.item(receiver, &key.required()?.key()?)?;
            Some(if value.is_undefined() { default.or(Val::None) } else { value })
        }
        (Val::Dict(_) | Val::HostVars | Val::Host(_), "keys" | "values" | "items" | "copy") => {
            Some(match name {
                "keys" => Val::list(render.items(receiver)?),
                "values" => Val::list(render.entries(receiver)?.into_values()),
                "items" => Val::list(render.entries(receiver)?.into_iter().map(|(k, v)| Val::tuple([k, v]))),
                _ => Val::dict(render.entries(receiver)?),
            })
        }
        (Val::Loop(_, index), "cycle") => args.positional.iter().cycle().nth(*index as usize).cloned(),
        (Val::Time(time), _) => filters::time_method(*time, name, &render.solid_args(args)?)?,
        (Val::Dict(dict), _) => {
            let args = render.solid_args(args)?;
            let added = if name == "update" { render.gathered(&args)? } else { Entries::new() };
            mapping(dict, name, &args, added)?
        }
        (Val::Tuple(_), _) if MUTATING.contains(&name) => None,
        (Val::List(list) | Val::Tuple(list), _) => sequence(list, name, &render.solid_args(args)?)?,
        _ => {
            receiver.as_str().map(|text| string(text, name, &render.solid_args(args)?)).transpose()?.flatten()
        }
    };
    found.ok_or_else(|| Fault::invalid(format!("{} does not have it", receiver.kind())))
}

fn mapping(dict: &Dict, name: &str, args: &Args, added: Entries) -> Res<Option<Val>> {
    let insert = |key: &Val, value: Val| {
        let key = key.key()?;
        dict.admits(&value).then(|| dict.insert(key, value)).ok_or_else(Fault::too_deep)?;
        room(dict.meta().weight, 1).map(|_| Val::None)
    };
    let pair = || args.bind(["key", "default"]).and_then(|[key, value]| Ok((key.required()?, value)));
    Ok(Some(match name {
        "update" => added.into_iter().try_fold(Val::None, |_, (key, value)| insert(&key, value))?,
        "__setitem__" => pair().and_then(|(key, value)| insert(key, value.required()?.clone()))?,
        "setdefault" => {
            let (key, default) = pair()?;
            let present = dict.read().get(key).cloned();
            present.map_or_else(|| insert(key, default.or(Val::None)).map(|_| default.or(Val::None)), Ok)?
        }
        "pop" => {
            let ((key, default), mut entries) = (pair()?, Entries::clone(&dict.read()));
            let value = entries.shift_remove(key).or(default.0.cloned());
            dict.assign(&Dict::new(entries));
            value.ok_or_else(|| Fault::invalid("the key is not in the mapping"))?
        }
        "clear" => {
            dict.assign(&Dict::new(Entries::new()));
            Val::None
        }
        _ => return Ok(None),
    }))
}

fn sequence(list: &List, name: &str, args: &Args) -> Res<Option<Val>> {
    let first = || Arg(args.positional.first()).required();
    let place = || list.position(first()?).ok_or_else(|| Fault::invalid("the value is not in the list"));
    let admitted = |item: &Val| {
        room(list.meta().weight + item.meta().weight, 1)?;
        if list.admits(item) { Ok(item.clone()) } else { Err(Fault::too_deep()) }
    };
    match name {
        "index" => return place().map(|at| Some(at.into())),
        "count" => {
            return first()
                .map(|item| Some(list.read().iter().filter(|other| *other == item).count().into()));
        }
        "copy" => return Ok(Some(Val::list(list.read().to_vec()))),
        "append" | "extend" => {
            let items = if name == "append" { vec![first()?.clone()] } else { first()?.items()? };
            items.iter().try_for_each(|item| admitted(item).map(|item| list.push(item)))?;
            return Ok(Some(Val::None));
        }
        _ => {}
    }
    let (mut items, mut result) = (list.read().to_vec(), Val::None);
    match name {
        "insert" => {
            let [at, item] = args.bind(["index", "object"])?;
            let (at, length) = (at.int()?, items.len() as i128);
            items.insert(
                (if at < 0 { at + length } else { at }).clamp(0, length) as usize,
                admitted(item.required()?)?,
            );
        }
        "pop" => match operators::position(args.bind(["index"])?[0].int_or(-1)?, items.len()) {
            Some(at) => result = items.remove(at),
            None => return fail("the list has no such item"),
        },
        "remove" => _ = items.remove(place()?),
        "reverse" => items.reverse(),
        "clear" => items.clear(),
        "sort" => {
            let mut keyed = items.iter().map(|item| (item.clone(), item.clone())).collect();
            operators::sort(&mut keyed, args.bind(["reverse"])?[0].flag(false))?;
            items = keyed.into_iter().map(|(_, item)| item).collect();
        }
        _ => return Ok(None),
    }
    list.assign(&List::new(items));
    Ok(Some(result))
}

pub fn string(text: &str, name: &str, args: &Args) -> Res<Option<Val>> {
    let one = || args.bind(["argument"]).map(|[argument]| argument);
    let all = |test: fn(char) -> bool| Val::Bool(!text.is_empty() && text.chars().all(test));
    let place = |at: Option<usize>| at.map(|at| Val::from(text[..at].chars().count()));
    Ok(Some(match name {
        "lower" | "casefold" => text.to_lowercase().into(),
        "upper" => text.to_uppercase().into(),
        "capitalize" => recased(text, |previous, _| previous.is_none()),
        "title" => recased(text, |previous, _| !previous.is_some_and(char::is_alphabetic)),
        "swapcase" => recased(text, |_, c| c.is_lowercase()),
        "strip" | "lstrip" | "rstrip" => {
            let set = one()?.given().map(Val::string).transpose()?;
            let stripped = |c: char| set.map_or(c.is_whitespace(), |set| set.contains(c));
            let text = if name == "rstrip" { text } else { text.trim_start_matches(stripped) };
            if name == "lstrip" { text } else { text.trim_end_matches(stripped) }.into()
        }
        "split" | "rsplit" => split(text, name == "rsplit", args)?,
        "splitlines" if args.bind(["keepends"])?[0].flag(false) => Val::strings(text.split_inclusive('\n')),
        "splitlines" => Val::strings(text.lines()),
        "partition" | "rpartition" => {
            let separator = one()?.str()?;
            let parts =
                if name == "partition" { text.split_once(separator) } else { text.rsplit_once(separator) };
            let whole = if name == "partition" { [text, "", ""] } else { ["", "", text] };
            Val::tuple(parts.map_or(whole, |(before, after)| [before, separator, after]).map(Val::from))
        }
        "startswith" | "endswith" => {
            let wanted = one()?.required()?;
            let fits = |end: &Val| {
                end.string()
                    .map(|end| if name == "startswith" { text.starts_with(end) } else { text.ends_with(end) })
            };
            let choices =
                if let Val::Tuple(choices) = wanted { choices.read().to_vec() } else { vec![wanted.clone()] };
            choices.iter().map(fits).collect::<Res<Vec<_>>>()?.contains(&true).into()
        }
        "removeprefix" => text.strip_prefix(one()?.str()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(one()?.str()?).unwrap_or(text).into(),
        "replace" => {
            let [old, new, count] = args.bind(["old", "new", "count"])?;
            replace(text, old.str()?, new.str()?, count.int_or(-1)?)?
        }
        "find" => place(text.find(one()?.str()?)).unwrap_or(Val::Int(-1)),
        "rfind" => place(text.rfind(one()?.str()?)).unwrap_or(Val::Int(-1)),
        "index" | "rindex" => {
            let at = if name == "index" { text.find(one()?.str()?) } else { text.rfind(one()?.str()?) };
            place(at).ok_or_else(|| Fault::invalid("the text is not found"))?
        }
        "count" => text.matches(one()?.str()?).count().into(),
        "join" => {
            let items = one()?.required()?.items()?;
            room(items.len(), text.len())?;
            items.iter().map(Val::string).collect::<Res<Vec<_>>>()?.join(text).into()
        }
        "format" => format::braces(text, args)?.into(),
        "zfill" | "ljust" | "rjust" | "center" => {
            let [width, fill] = args.bind(["width", "fillchar"])?;
            let (width, fill) = (width.size_or(0)?, fill.str_or(if name == "zfill" { "0" } else { " " })?);
            let gap = room(width.saturating_sub(text.chars().count()), fill.len())?;
            let before = match name {
                "ljust" => 0,
                "center" => gap / 2 + (gap & width & 1),
                _ => gap,
            };
            let (sign, text) = text.split_at(usize::from(name == "zfill" && text.starts_with(['+', '-'])));
            format!("{sign}{}{text}{}", fill.repeat(before), fill.repeat(gap - before)).into()
        }
        "isdigit" | "isnumeric" | "isdecimal" => all(char::is_numeric),
        "isalpha" => all(char::is_alphabetic),
        "isalnum" => all(char::is_alphanumeric),
        "isspace" => all(char::is_whitespace),
        "islower" => (text.chars().any(char::is_lowercase) && !text.chars().any(char::is_uppercase)).into(),
        "isupper" => (text.chars().any(char::is_uppercase) && !text.chars().any(char::is_lowercase)).into(),
        _ => return Ok(None),
    }))
}

/// Upper case where `upper` says so, given the character before; lower case elsewhere.
pub fn recased(text: &str, upper: fn(Option<char>, char) -> bool) -> Val {
    let (mut out, mut previous) = (String::new(), None);
    for c in text.chars() {
        if upper(previous.replace(c), c) {
            out.extend(c.to_uppercase())
        } else {
            out.extend(c.to_lowercase())
        }
    }
    out.into()
}

pub fn replace(text: &str, old: &str, new: &str, count: i128) -> Res<Val> {
    let count = text.matches(old).count().min(count.try_into().unwrap_or(usize::MAX));
    Ok(text.replacen(old, new, room(count, new.len())?).into())
}

fn split(text: &str, from_end: bool, args: &Args) -> Res<Val> {
    let [separator, limit] = args.bind(["sep", "maxsplit"])?;
    let parts = usize::try_from(limit.int_or(-1)?).map_or(usize::MAX, |limit| limit.saturating_add(1));
    let mut pieces: Vec<&str> = match separator.given().map(Val::string).transpose()? {
        Some("") => return fail("the separator is empty"),
        Some(separator) if from_end => text.rsplitn(parts, separator).collect(),
        Some(separator) => text.splitn(parts, separator).collect(),
        None => {
            let (mut pieces, mut rest) = (Vec::new(), text);
            loop {
                rest = if from_end { rest.trim_end() } else { rest.trim_start() };
                let cut = match from_end {
                    true => rest.rsplit_once(char::is_whitespace).map(|(rest, word)| (word, rest)),
                    false => rest.split_once(char::is_whitespace),
                };
                let Some((word, remainder)) = cut.filter(|_| pieces.len() + 1 < parts) else { break };
                pieces.push(word);
                rest = remainder;
            }
            pieces.extend(Some(rest).filter(|rest| !rest.is_empty()));
            pieces
        }
    };
    if from_end {
        pieces.reverse();
    }
    room(pieces.len(), 32).map(|_| Val::strings(pieces))
}
