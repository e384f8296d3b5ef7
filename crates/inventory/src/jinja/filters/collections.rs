//! Filters on lists and mappings.

use indexmap::IndexSet;

use super::lazy::folded;
use crate::data::{Dict, Entries, ListMerge, Val, merge};
use crate::jinja::args::room;
use crate::jinja::{Args, Fault, Res, fail, operators, version};

pub fn apply(name: &str, value: &Val, args: &Args) -> Res<Option<Val>> {
    Ok(Some(match name {
        "flatten" => {
            let [levels, skip_nulls] = args.bind(["levels", "skip_nulls"])?;
            Val::list(flatten(&value.items()?, levels.int_or(i128::MAX)?, skip_nulls.flag(true)))
        }
        "combine" => combine(value, args)?,
        "union" | "intersect" | "difference" | "symmetric_difference" => sets(name, value, args)?,
        "zip" | "zip_longest" | "product" => tuples(name, value, args)?,
        "permutations" | "combinations" => {
            let items = value.items()?;
            arrangements(&items, args.bind(["r"])?[0].size_or(items.len())?, name == "permutations")?
        }
        "batch" | "slice" => pieces(name, &value.items()?, args)?,
        "dictsort" => {
            let [case_sensitive, by, reverse] = args.bind(["case_sensitive", "by", "reverse"])?;
            let by_value = by.str_or("key")? == "value";
            let pair = |(k, v): (&Val, &Val)| {
                (
                    folded(if by_value { v } else { k }.clone(), case_sensitive.flag(false)),
                    Val::tuple([k.clone(), v.clone()]),
                )
            };
            sorted(value.mapping()?.read().iter().map(pair).collect(), reverse.flag(false))?
        }
        "version_sort" => {
            let keyed =
                value.items()?.into_iter().map(|item| (Val::list(version::loose(&item.text())), item));
            sorted(keyed.collect(), args.bind(["reverse"])?[0].flag(false))?
        }
        "items2dict" => {
            let [key_name, value_name] = args.bind(["key_name", "value_name"])?;
            let entry = |item: &Val| {
                Ok((field(item, &key_name.or("key"))?.key()?, field(item, &value_name.or("value"))?))
            };
            Val::dict(value.items()?.iter().map(entry).collect::<Res<Vec<_>>>()?)
        }
        "dict_kv" => Val::dict([(args.bind(["key"])?[0].required()?.key()?, value.clone())]),
        "dict" => {
            let entry = |pair: &Val| Ok((field(pair, &Val::Int(0))?.key()?, field(pair, &Val::Int(1))?));
            Val::dict(value.items()?.iter().map(entry).collect::<Res<Vec<_>>>()?)
        }
        "rekey_on_member" => {
            let ([key, duplicates], mut entries) = (args.bind(["key", "duplicates"])?, Entries::new());
            for item in elements(value)? {
                let replaced = entries.insert(field(&item, key.required()?)?.key()?, item);
                if replaced.is_some() && duplicates.str_or("error")? != "overwrite" {
                    return fail("two items have the same key");
                }
            }
            Val::dict(entries)
        }
        "subelements" => subelements(value, args)?,
        _ => return Ok(None),
    }))
}

fn field(item: &Val, key: &Val) -> Res<Val> {
    let found = match item {
        Val::Dict(dict) => dict.read().get(key).cloned(),
        other => key.as_int().and_then(|index| operators::index(other, index)),
    };
    found.ok_or_else(|| Fault::invalid(format!("an item has no `{}`", key.text())))
}

/// The items of a list, or the values of a mapping.
fn elements(value: &Val) -> Res<Vec<Val>> {
    if let Val::Dict(dict) = value { Ok(dict.read().values().cloned().collect()) } else { value.items() }
}

fn sorted(mut keyed: Vec<(Val, Val)>, reverse: bool) -> Res<Val> {
    operators::sort(&mut keyed, reverse)?;
    Ok(Val::list(keyed.into_iter().map(|(_, item)| item)))
}

pub fn flatten(items: &[Val], levels: i128, skip_nulls: bool) -> Vec<Val> {
    let null = |item: &Val| item.is_none() || matches!(item.as_str(), Some("None" | "null"));
    let spread = |item: &Val| match item.as_seq() {
        Some(inner) if levels > 0 => flatten(&inner.read(), levels - 1, skip_nulls),
        _ => vec![item.clone()],
    };
    items.iter().filter(|item| !(skip_nulls && null(item))).flat_map(spread).collect()
}

fn combine(value: &Val, args: &Args) -> Res<Val> {
    let options = args.after(usize::MAX);
    let [recursive, lists] = options.bind(["recursive", "list_merge"])?;
    let lists = match lists.str_or("replace")? {
        "replace" => ListMerge::Replace,
        "keep" => ListMerge::Keep,
        how @ ("append" | "append_rp") => ListMerge::Append { remove_present: how.ends_with("_rp") },
        how @ ("prepend" | "prepend_rp") => ListMerge::Prepend { remove_present: how.ends_with("_rp") },
        _ => return fail("list_merge is replace, keep, append, prepend, append_rp or prepend_rp"),
    };
    let terms = flatten(&[std::slice::from_ref(value), &args.positional].concat(), 1, true);
    let under = |high: Dict, low: &Val| Ok(merge(low.mapping()?, &high, recursive.flag(false), lists));
    terms.iter().rev().try_fold(Dict::new(Entries::new()), under).map(Val::Dict)
}

/// Python's sets have no order that could be kept, so this keeps that of the input.
fn sets(name: &str, value: &Val, args: &Args) -> Res<Val> {
    let a: IndexSet<Val> = value.items()?.into_iter().collect();
    let b: IndexSet<Val> = args.bind(["b"])?[0].required()?.items()?.into_iter().collect();
    Ok(match name {
        "union" => Val::list(a.union(&b).cloned()),
        "intersect" => Val::list(a.intersection(&b).cloned()),
        "difference" => Val::list(a.difference(&b).cloned()),
        _ => Val::list(a.symmetric_difference(&b).cloned()),
    })
}

fn tuples(name: &str, value: &Val, args: &Args) -> Res<Val> {
    let lists = [value].into_iter().chain(&args.positional).map(Val::items).collect::<Res<Vec<_>>>()?;
    let options = args.after(usize::MAX);
    if name != "product" {
        let lengths = lists.iter().map(Vec::len);
        let length = if name == "zip" { lengths.min() } else { lengths.max() };
        let fill = options.bind(["fillvalue"])?[0].or(Val::None);
        let row = |i| Val::tuple(lists.iter().map(|list| list.get(i).unwrap_or(&fill).clone()));
        return Ok(Val::list((0..length.unwrap_or(0)).map(row)));
    }
    let mut rows = vec![Vec::new()];
    for list in std::iter::repeat_n(&lists, options.bind(["repeat"])?[0].size_or(1)?.min(64)).flatten() {
        room(rows.len().saturating_mul(list.len()), 32 * (rows.first().map_or(0, Vec::len) + 2))?;
        rows = rows
            .iter()
            .flat_map(|row| list.iter().map(|item| [row, std::slice::from_ref(item)].concat()))
            .collect();
    }
    Ok(Val::list(rows.into_iter().map(Val::tuple)))
}

fn arrangements(items: &[Val], length: usize, ordered: bool) -> Res<Val> {
    let mut rows: Vec<Vec<usize>> = vec![Vec::new()];
    for width in 1..=length.min(items.len() + 1) {
        let mut longer = Vec::new();
        for row in &rows {
            let free =
                |i: &usize| if ordered { !row.contains(i) } else { row.last().is_none_or(|last| i > last) };
            longer.extend((0..items.len()).filter(free).map(|i| [row, &[i][..]].concat()));
            room(longer.len(), 32 * (width + 1))?;
        }
        rows = longer;
    }
    Ok(Val::list(rows.iter().map(|row| Val::tuple(row.iter().map(|i| items[*i].clone())))))
}

fn pieces(name: &str, items: &[Val], args: &Args) -> Res<Val> {
    let [count, fill] = args.bind([if name == "batch" { "linecount" } else { "slices" }, "fill_with"])?;
    let count = room(count.size_or(0)?, 32)?;
    if count == 0 {
        return fail("it needs a count of 1 or more");
    }
    let padded = |piece: &[Val], length: usize| {
        Val::list(piece.iter().chain(fill.given().into_iter().cycle()).take(length.max(piece.len())).cloned())
    };
    if name == "batch" {
        return Ok(Val::list(items.chunks(count).map(|piece| padded(piece, count))));
    }
    let (each, extra) = (items.len() / count, items.len() % count);
    let start = |i: usize| i * each + i.min(extra);
    Ok(Val::list((0..count).map(|i| padded(&items[start(i)..start(i + 1)], each + 1))))
}

fn subelements(value: &Val, args: &Args) -> Res<Val> {
    let [path, skip_missing] = args.bind(["subelements", "skip_missing"])?;
    let path = path.required()?;
    let keys =
        path.as_str().map_or_else(|| path.items(), |path| Ok(path.split('.').map(Val::from).collect()))?;
    let mut pairs = Vec::new();
    for item in elements(value)? {
        match keys.iter().try_fold(item.clone(), |base, key| field(&base, key)) {
            Ok(Val::List(inner)) => {
                pairs.extend(inner.read().iter().map(|sub| Val::tuple([item.clone(), sub.clone()])))
            }
            Ok(other) => return Err(other.unexpected("a list")),
            Err(_) if skip_missing.flag(false) => {}
            Err(fault) => return Err(fault),
        }
    }
    Ok(Val::list(pairs))
}
