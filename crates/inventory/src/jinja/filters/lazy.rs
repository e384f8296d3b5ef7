//! The filters that accept undefined values or walk `hostvars` without reading all of it.

use std::collections::HashSet;

use crate::data::Val;
use crate::jinja::args::{Arg, room};
use crate::jinja::eval::undefined;
use crate::jinja::render::{Render, truth};
use crate::jinja::{Args, Fault, Kind, Res, fail, operators, tests};

pub fn apply(render: &mut Render, name: &str, value: &Val, args: &Args) -> Res<Option<Val>> {
    let filter: fn(&mut Render, &str, &Val, &Args) -> Res<Val> = match name {
        "default" | "d" | "mandatory" | "ternary" | "type_debug" => choose,
        "length" | "count" | "list" | "first" | "last" | "reverse" => shape,
        "extract" | "attr" | "dict2items" | "items" => reach,
        "map" => map,
        "select" | "reject" | "selectattr" | "rejectattr" => select,
        "join" | "sum" => total,
        "sort" | "unique" | "min" | "max" | "groupby" => arrange,
        _ => return Ok(None),
    };
    render.context.budget().enter()?;
    let result = filter(render, name, value, args);
    render.context.budget().leave();
    result.map(Some)
}

fn choose(_: &mut Render, name: &str, value: &Val, args: &Args) -> Res<Val> {
    Ok(match (name, value) {
        ("type_debug", _) => value.type_name().into(),
        ("mandatory", Val::Undefined(fault)) => {
            let message = args.bind(["msg"])?[0].given();
            return Err(message.map_or(fault.clone(), |message| Fault::new(Kind::Undefined, message.text())));
        }
        ("mandatory", _) => value.clone(),
        ("ternary", _) => match args.bind(["true_val", "false_val", "none_val"])? {
            [_, _, none] if value.is_none() && none.given().is_some() => none.or(Val::None),
            [yes, no, _] => if truth(value)? { yes } else { no }.required()?.clone(),
        },
        _ => {
            let [default, when_false] = args.bind(["default_value", "boolean"])?;
            if value.is_undefined() || (when_false.flag(false) && !value.truthy()) {
                default.or("")
            } else {
                value.clone()
            }
        }
    })
}

fn shape(render: &mut Render, name: &str, value: &Val, args: &Args) -> Res<Val> {
    args.bind([])?;
    if let ("reverse", Some(text)) = (name, value.as_str()) {
        return Ok(text.chars().rev().collect::<String>().into());
    }
    let list = match value.as_seq() {
        Some(list) => list.clone(),
        None => crate::data::List::new(render.items(value)?),
    };
    let items = list.read();
    let end = |item: Option<&Val>| {
        item.cloned().unwrap_or_else(|| undefined(format!("an empty list has no {name} item")))
    };
    Ok(match name {
        "first" => end(items.first()),
        "last" => end(items.last()),
        "list" if render.copies.is_none() => Val::List(list),
        "list" => Val::list(items.iter().cloned()),
        "reverse" => Val::list(items.iter().rev().cloned()),
        _ => items.len().into(),
    })
}

fn reach(render: &mut Render, name: &str, value: &Val, args: &Args) -> Res<Val> {
    match name {
        "attr" => render.item(value, args.bind(["name"])?[0].required()?),
        "items" if value.is_undefined() => Ok(Val::list([])),
        "items" => {
            Ok(Val::list(render.entries(value)?.into_iter().map(|(key, value)| Val::tuple([key, value]))))
        }
        "dict2items" => {
            let [key_name, value_name] = args.bind(["key_name", "value_name"])?;
            let names = [key_name.or("key").key()?, value_name.or("value").key()?];
            let item = |(key, value)| Val::dict(names.clone().into_iter().zip([key, value]));
            Ok(Val::list(render.entries(value)?.into_iter().map(item)))
        }
        _ => {
            let [container, more] = args.bind(["container", "morekeys"])?;
            let first = render.item(container.required()?, value)?;
            match more.given() {
                None => Ok(first),
                Some(Val::List(keys)) => {
                    keys.read().iter().try_fold(first, |base, key| render.item(&base, key))
                }
                Some(key) => render.item(&first, key),
            }
        }
    }
}

/// The keys of a path such as `mirrors.0.host`.
fn path(attribute: Option<&Val>) -> Vec<Val> {
    let key = |part: &str| part.parse::<u64>().map_or_else(|_| part.into(), |index| Val::Int(index.into()));
    match attribute.and_then(Val::as_str) {
        Some(text) => text.split('.').map(key).collect(),
        None => attribute.into_iter().cloned().collect(),
    }
}

fn follow(render: &mut Render, item: &Val, path: &[Val], default: Option<&Val>) -> Res<Val> {
    let found = path.iter().try_fold(item.clone(), |base, key| render.item(&base, key))?;
    Ok(default.filter(|_| found.is_undefined()).cloned().unwrap_or(found))
}

/// Jinja's `map` and `select` take any false value for an empty list.
fn input(render: &mut Render, value: &Val) -> Res<Vec<Val>> {
    if truth(value)? { render.items(value) } else { Ok(Vec::new()) }
}

fn map(render: &mut Render, _: &str, value: &Val, args: &Args) -> Res<Val> {
    let (mut mapped, mut weight) = (Vec::new(), 0);
    let (keys, rest) = (path(args.keyword("attribute").0), args.after(1));
    for item in input(render, value)? {
        let item = match args.positional.first() {
            Some(filter) => super::apply(render, filter.string()?, item, &rest)?,
            None if keys.is_empty() => return fail("it needs a filter's name or `attribute`"),
            None => follow(render, &item, &keys, args.bind(["attribute", "default"])?[1].given())?,
        };
        weight = room(weight + item.meta().weight, 1)?;
        mapped.push(item);
    }
    Ok(Val::list(mapped))
}

fn select(render: &mut Render, name: &str, value: &Val, args: &Args) -> Res<Val> {
    let skip = usize::from(name.ends_with("attr"));
    let keys = if skip == 1 { path(Some(Arg(args.positional.first()).required()?)) } else { Vec::new() };
    let (test, rest, mut kept) = (args.positional.get(skip), args.after(skip + 1), Vec::new());
    for item in input(render, value)? {
        let subject = follow(render, &item, &keys, None)?;
        let passes = test
            .map_or_else(|| truth(&subject), |test| tests::apply(render, test.string()?, &subject, &rest))?;
        kept.extend((passes == name.starts_with("select")).then_some(item));
    }
    Ok(Val::list(kept))
}

fn picked(render: &mut Render, item: &Val, path: &[Val], default: Option<&Val>) -> Res<Val> {
    follow(render, item, path, default).and_then(|found| render.solid(found))
}

fn total(render: &mut Render, name: &str, value: &Val, args: &Args) -> Res<Val> {
    let [attribute, other] = match name {
        "join" => args.bind(["d", "attribute"]).map(|[separator, attribute]| [attribute, separator])?,
        _ => args.bind(["attribute", "start"])?,
    };
    let keys = path(attribute.given());
    let items =
        render.items(value)?.iter().map(|item| picked(render, item, &keys, None)).collect::<Res<Vec<_>>>()?;
    if name == "sum" {
        return items
            .iter()
            .try_fold(other.or(Val::Int(0)), |sum, item| operators::arithmetic("+", &sum, item));
    }
    let separator = render.solid(other.or(""))?;
    room(items.len(), separator.text().len())?;
    Ok(items.iter().map(Val::text).collect::<Vec<_>>().join(&separator.text()).into())
}

/// Strings are compared without regard to case, unless the caller says otherwise.
pub fn folded(value: Val, case_sensitive: bool) -> Val {
    value.as_str().filter(|_| !case_sensitive).map(|text| text.to_lowercase().into()).unwrap_or(value)
}

fn arrange(render: &mut Render, name: &str, value: &Val, args: &Args) -> Res<Val> {
    let none = Arg(None);
    let [reverse, case_sensitive, attribute, default] = match name {
        "sort" => args.bind(["reverse", "case_sensitive", "attribute"]).map(|[r, c, a]| [r, c, a, none])?,
        "groupby" => {
            args.bind(["attribute", "default", "case_sensitive"]).map(|[a, d, c]| [none, c, a, d])?
        }
        _ => args.bind(["case_sensitive", "attribute"]).map(|[c, a]| [none, c, a, none])?,
    };
    let paths: Vec<Vec<Val>> = match attribute.given().and_then(Val::as_str) {
        Some(several) if name == "sort" => several.split(',').map(|one| path(Some(&one.into()))).collect(),
        _ => vec![path(attribute.given())],
    };
    let mut keyed = Vec::new();
    for item in render.items(value)? {
        let key = |keys: &Vec<Val>| {
            Ok(folded(picked(render, &item, keys, default.given())?, case_sensitive.flag(false)))
        };
        keyed.push((Val::list(paths.iter().map(key).collect::<Res<Vec<_>>>()?), item));
    }
    if name == "unique" {
        let mut seen = HashSet::new();
        return Ok(Val::list(keyed.into_iter().filter_map(|(key, item)| seen.insert(key).then_some(item))));
    }
    operators::sort(&mut keyed, reverse.flag(name == "max"))?;
    match name {
        "sort" => Ok(Val::list(keyed.into_iter().map(|(_, item)| item))),
        "groupby" => {
            let group = |run: &[(Val, Val)]| {
                let label = picked(render, &run[0].1, &paths[0], default.given())?;
                Ok(Val::tuple([label, Val::list(run.iter().map(|(_, item)| item.clone()))]))
            };
            keyed.chunk_by(|a, b| a.0 == b.0).map(group).collect::<Res<Vec<_>>>().map(Val::list)
        }
        _ => Ok(keyed
            .into_iter()
            .next()
            .map_or_else(|| undefined(format!("an empty list has no {name}")), |(_, item)| item)),
    }
}
