//! Filters on numbers.

use crate::data::Val;
use crate::jinja::args::room;
use crate::jinja::{Args, Random, Res, fail};

/// The prefixes of sizes, each 1024 times the one before.
const PREFIXES: &str = "BKMGTPEZY";

pub fn apply(name: &str, value: &Val, args: &Args) -> Res<Option<Val>> {
    Ok(Some(match name {
        "int" => {
            let [default, base] = args.bind(["default", "base"])?;
            to_int(value, base.int_or(10)?).map_or(default.or(0), Val::Int)
        }
        "float" => to_float(value).map_or(args.bind(["default"])?[0].or(Val::Float(0.0)), Val::Float),
        "abs" => {
            value.as_int().and_then(i128::checked_abs).map_or(Val::Float(value.number()?.abs()), Val::Int)
        }
        "round" => round(value, args)?,
        "pow" => Val::Float(value.number()?.powf(args.bind(["y"])?[0].required()?.number()?)),
        "root" => match args.bind(["base"])?[0].or(2).number()? {
            2.0 => Val::Float(value.number()?.sqrt()),
            base => Val::Float(value.number()?.powf(1.0 / base)),
        },
        "log" => Val::Float(match args.bind(["base"])?[0].given().map(Val::number).transpose()? {
            None => value.number()?.ln(),
            Some(10.0) => value.number()?.log10(),
            Some(base) => value.number()?.ln() / base.ln(),
        }),
        "human_to_bytes" => to_bytes(&value.text(), args)?,
        "human_readable" => readable(value.number()?, args)?,
        "random" => random(value, args)?,
        "shuffle" => {
            let (mut items, mut random) =
                (value.items()?, Random::new(args.bind(["seed"])?[0].given().filter(|s| s.truthy()))?);
            for i in (1..items.len()).rev() {
                items.swap(i, random.below(i as u128 + 1)? as usize);
            }
            Val::list(items)
        }
        _ => return Ok(None),
    }))
}

fn to_float(value: &Val) -> Option<f64> {
    value.as_float().or_else(|| value.as_str()?.trim().replace('_', "").parse().ok())
}

fn to_int(value: &Val, base: i128) -> Option<i128> {
    let parsed = value.as_str().and_then(|text| {
        let text = text.trim().replace('_', "").to_lowercase();
        let prefixed = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|(prefix, radix)| {
            text.trim_start_matches(['+', '-']).starts_with(prefix) && (base == *radix || base == 0)
        });
        let (prefix, radix) = prefixed.unwrap_or(("", if base == 0 { 10 } else { base }));
        i128::from_str_radix(
            &text.replacen(prefix, "", 1),
            (2..=36).contains(&radix).then_some(radix as u32)?,
        )
        .ok()
    });
    value
        .as_int()
        .or(parsed)
        .or_else(|| to_float(value).filter(|real| real.abs() < 1e38).map(|real| real as i128))
}

fn round(value: &Val, args: &Args) -> Res<Val> {
    let [digits, method] = args.bind(["precision", "method"])?;
    let (real, digits) = (value.number()?, digits.int_or(0)?.clamp(-300, 300) as i32);
    let scale = 10f64.powi(digits);
    Ok(match (method.str_or("common")?, value.as_int(), usize::try_from(digits)) {
        ("ceil", ..) => Val::Float((real * scale).ceil() / scale),
        ("floor", ..) => Val::Float((real * scale).floor() / scale),
        ("common", Some(whole), Ok(_)) => Val::Int(whole),
        // Printing rounds the exact value, half to even, as Python does.
        ("common", None, Ok(digits)) => Val::Float(format!("{real:.digits$}").parse().unwrap_or(real)),
        ("common", whole, Err(_)) => {
            let unit = 10f64.powi(-digits);
            let rounded = (real / unit).round_ties_even() * unit;
            whole.map_or(Val::Float(rounded), |_| Val::Int(rounded as i128))
        }
        _ => return fail("the method is common, ceil or floor"),
    })
}

fn to_bytes(text: &str, args: &Args) -> Res<Val> {
    let [default_unit, bits] = args.bind(["default_unit", "isbits"])?;
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = if unit.trim().is_empty() { default_unit.str_or("B")? } else { unit.trim() };
    let (letter, word) = if bits.flag(false) { ("b", "bit") } else { ("B", "byte") };
    let fits = unit.len() == 1 || unit.get(1..) == Some(letter) || unit.to_lowercase().ends_with(word);
    let power = unit.chars().next().and_then(|c| PREFIXES.find(c.to_ascii_uppercase())).filter(|_| fits);
    let (Ok(number), Some(power)) = (number.parse::<f64>(), power) else {
        return fail("the text is not a size such as 2G or 512MB");
    };
    Ok(Val::Int((number * 1024f64.powi(power as i32)).round_ties_even() as i128))
}

fn readable(size: f64, args: &Args) -> Res<Val> {
    let [bits, unit] = args.bind(["isbits", "unit"])?;
    let power = match unit.given() {
        Some(unit) => PREFIXES.find(&unit.string()?.to_uppercase()),
        None => (0..PREFIXES.len()).rfind(|power| size >= 1024f64.powi(*power as i32)),
    };
    let (power, word) = (power.unwrap_or(0), if bits.flag(false) { "bits" } else { "Bytes" });
    let suffix = if power == 0 { word.into() } else { format!("{}{}", &PREFIXES[power..=power], &word[..1]) };
    Ok(format!("{:.2} {suffix}", size / 1024f64.powi(power as i32)).into())
}

/// How many numbers `range(start, stop, step)` has.
fn span(start: i128, stop: i128, step: i128) -> Res<u128> {
    match step {
        0 => fail("the step is zero"),
        _ if (stop > start) != (step > 0) => Ok(0),
        _ => Ok(stop.abs_diff(start).div_ceil(step.unsigned_abs())),
    }
}

fn random(value: &Val, args: &Args) -> Res<Val> {
    let [start, step, seed] = args.bind(["start", "step", "seed"])?;
    let mut random = Random::new(seed.given())?;
    let Some(stop) = value.as_int() else { return random.choice(&value.items()?) };
    let (start, step) = (start.int_or(0)?, Some(step.int_or(1)?).filter(|step| *step != 0).unwrap_or(1));
    let chosen = random.below(span(start, stop, step)?)?;
    Ok(Val::Int(start.wrapping_add(step.wrapping_mul(chosen as i128))))
}

pub fn range(args: &Args) -> Res<Vec<Val>> {
    let [first, second, step] = args.bind(["start", "stop", "step"])?;
    let (start, stop) = if second.0.is_some() { (first.int()?, second.int()?) } else { (0, first.int()?) };
    let step = step.int_or(1)?;
    let count = room(span(start, stop, step)?, 32)?;
    Ok(std::iter::successors(Some(start), |n| n.checked_add(step)).take(count).map(Val::Int).collect())
}
