//! Python's operators on plain data.

use std::cmp::Ordering;

use super::args::room;
use super::{Fault, Res, fail, format};
use crate::data::Val;

pub fn arithmetic(operator: &str, left: &Val, right: &Val) -> Res<Val> {
    match (operator, left, right) {
        ("~", ..) => return Ok(format!("{}{}", left.text(), right.text()).into()),
        ("neg", Val::Float(f), _) => return Ok(Val::Float(-f)),
        ("neg" | "pos", ..) => {
            left.number()?;
            return arithmetic(if operator == "neg" { "-" } else { "+" }, &Val::Int(0), left);
        }
        ("+", Val::List(a), Val::List(b)) => return Ok(Val::list([&a.read()[..], &b.read()[..]].concat())),
        ("+", Val::Tuple(a), Val::Tuple(b)) => {
            return Ok(Val::tuple([&a.read()[..], &b.read()[..]].concat()));
        }
        (_, Val::Time(a), Val::Time(b)) => {
            let unfit = || Fault::invalid(format!("`{operator}` cannot combine these two times"));
            return a.combine(operator, *b).map(Val::Time).ok_or_else(unfit);
        }
        ("*", Val::Int(count), other) | ("*", other, Val::Int(count)) if other.as_float().is_none() => {
            return repeat(other, *count);
        }
        _ => {}
    }
    match (operator, left.as_str(), right.as_str()) {
        ("+", Some(a), Some(b)) => return Ok(format!("{a}{b}").into()),
        ("%", Some(template), _) => return format::percent(template, right).map(Val::from),
        _ => {}
    }
    let (Some(x), Some(y)) = (left.as_float(), right.as_float()) else {
        let hint = if left.as_str().or(right.as_str()).is_some() {
            "; use `| int` for a number, or `~` to join"
        } else {
            ""
        };
        return fail(format!("`{operator}` cannot combine {} and {}{hint}", left.kind(), right.kind()));
    };
    if y == 0.0 && matches!(operator, "/" | "//" | "%") {
        return fail("a number is divided by zero");
    }
    match (left.as_int(), right.as_int()) {
        (Some(a), Some(b)) if operator != "/" && (operator != "**" || b >= 0) => whole(operator, a, b)
            .map(Val::Int)
            .ok_or_else(|| Fault::limit("builds a number of more than 127 bits".into())),
        _ => Ok(Val::Float(match operator {
            "+" => x + y,
            "-" => x - y,
            "*" => x * y,
            "/" => x / y,
            "//" => ((x - modulo(x, y)) / y).round(),
            "%" => modulo(x, y),
            _ => x.powf(y),
        })),
    }
}

fn modulo(x: f64, y: f64) -> f64 {
    let rest = x % y;
    if rest != 0.0 && (rest < 0.0) != (y < 0.0) { rest + y } else { rest }
}

/// Division rounds down, and the remainder has the divisor's sign.
fn whole(operator: &str, a: i128, b: i128) -> Option<i128> {
    let inexact = || a.checked_rem(b).map(|rest| i128::from(rest != 0 && (rest < 0) != (b < 0)));
    match operator {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "//" => Some(a.checked_div(b)? - inexact()?),
        "%" => Some(a.checked_rem(b)? + inexact()? * b),
        _ => a.checked_pow(b.try_into().ok()?),
    }
}

fn repeat(value: &Val, count: i128) -> Res<Val> {
    if let Some(text) = value.as_str() {
        return Ok(text.repeat(room(count.max(0), text.len())?).into());
    }
    let items = value.as_seq().ok_or_else(|| value.unexpected("a number, a string or a list"))?.read();
    let count = room(count.max(0), value.meta().weight)?;
    Ok(same_kind(value, std::iter::repeat_n(items.iter(), count).flatten().cloned().collect()))
}

fn same_kind(original: &Val, items: Vec<Val>) -> Val {
    match original {
        Val::List(_) => Val::list(items),
        Val::Tuple(_) => Val::tuple(items),
        _ => items.iter().map(Val::text).collect::<String>().into(),
    }
}

pub fn compare(operator: &str, left: &Val, right: &Val) -> Res<bool> {
    Ok(match operator {
        "==" => left == right,
        "!=" => left != right,
        "in" | "not in" => {
            let contained = match (right.as_str(), right.as_seq()) {
                (Some(text), _) => text.contains(left.string()?),
                (_, Some(list)) => list.position(left).is_some(),
                _ => return Err(right.unexpected("a list, a mapping or a string")),
            };
            contained == (operator == "in")
        }
        "<" => order(left, right)?.is_lt(),
        "<=" => order(left, right)?.is_le(),
        ">" => order(left, right)?.is_gt(),
        _ => order(left, right)?.is_ge(),
    })
}

pub fn order(left: &Val, right: &Val) -> Res<Ordering> {
    if let (Val::List(a), Val::List(b)) | (Val::Tuple(a), Val::Tuple(b)) = (left, right) {
        let (a, b) = (a.read(), b.read());
        return a
            .iter()
            .zip(b.iter())
            .find(|(x, y)| x != y)
            .map_or(Ok(a.len().cmp(&b.len())), |(x, y)| order(x, y));
    }
    let texts = left.as_str().zip(right.as_str()).map(|(a, b)| a.cmp(b));
    let whole = || left.as_int().zip(right.as_int()).map(|(a, b)| a.cmp(&b));
    let real = || left.as_float()?.partial_cmp(&right.as_float()?);
    let times = || if let (Val::Time(a), Val::Time(b)) = (left, right) { a.order(*b) } else { None };
    texts.or_else(whole).or_else(real).or_else(times).ok_or_else(|| match (left, right) {
        (Val::Undefined(fault), _) | (_, Val::Undefined(fault)) => fault.clone(),
        _ => Fault::invalid(format!("{} and {} cannot be put in order", left.kind(), right.kind())),
    })
}

/// A stable sort by keys that may turn out not to be comparable.
pub fn sort(keyed: &mut Vec<(Val, Val)>, reverse: bool) -> Res<()> {
    if keyed.len() < 2 {
        return Ok(());
    }
    let mut right = keyed.split_off(keyed.len() / 2);
    let mut left = std::mem::take(keyed);
    sort(&mut left, reverse)?;
    sort(&mut right, reverse)?;
    let (mut left, mut right) = (left.into_iter().peekable(), right.into_iter().peekable());
    while let (Some((a, _)), Some((b, _))) = (left.peek(), right.peek()) {
        let overtakes = a != b && order(b, a)? == if reverse { Ordering::Greater } else { Ordering::Less };
        keyed.extend(if overtakes { right.next() } else { left.next() });
    }
    keyed.extend(left.chain(right));
    Ok(())
}

/// A negative index counts from the end.
pub fn position(index: i128, length: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + length as i128 } else { index }).ok().filter(|at| *at < length)
}

pub fn index(base: &Val, index: i128) -> Option<Val> {
    if let Some(text) = base.as_str() {
        return text.chars().nth(position(index, text.chars().count())?).map(|c| c.to_string().into());
    }
    let items = base.as_seq()?.read();
    items.get(position(index, items.len())?).cloned()
}

/// `base[start:stop:step]`
pub fn slice(base: &Val, bounds: &[Val]) -> Res<Val> {
    match base {
        Val::Undefined(_) => return Ok(base.clone()),
        Val::Dict(_) => return Err(base.unexpected("a list or a string")),
        _ => {}
    }
    let bound = |i: usize| bounds.get(i).filter(|bound| !bound.is_none()).map(Val::integer).transpose();
    let items = match base.as_seq() {
        Some(list) => list.read(),
        None => crate::data::List::new(base.items()?).read(),
    };
    let (length, step) = (items.len() as i128, bound(2)?.unwrap_or(1));
    if step == 0 {
        return fail("a slice has a step of zero");
    }
    let (low, high) = if step > 0 { (0, length) } else { (-1, length - 1) };
    let clamp = |at: i128| (if at < 0 { at + length } else { at }).clamp(low, high);
    let start = bound(0)?.map_or(if step > 0 { low } else { high }, clamp);
    let stop = bound(1)?.map_or(if step > 0 { high } else { low }, clamp);
    let places = std::iter::successors(Some(start), |at| at.checked_add(step));
    let places = places.take_while(|at| if step > 0 { *at < stop } else { *at > stop });
    Ok(same_kind(base, places.map(|at| items[at as usize].clone()).collect()))
}
