//! What a plain scalar means in YAML 1.1, as PyYAML resolves it.

use crate::data::Val;

/// The value of a plain scalar, or `None` if it is a string.
pub fn resolve(text: &str) -> Option<Val> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Val::None),
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(Val::Bool(true)),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some(Val::Bool(false)),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => None,
        _ => int(text).map(Val::Int).or_else(|| float(text).map(Val::Float)).or_else(|| timestamp(text)),
    }
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn digits(text: &str, radix: u32) -> Option<i128> {
    text.chars().all(|c| c == '_' || c.is_digit(radix)).then_some(())?;
    i128::from_str_radix(&text.replace('_', ""), radix).ok()
}

/// `1:30:00` is 5400.
fn base_60(text: &str) -> Option<i128> {
    let mut parts = text.split(':');
    let first = digits(parts.next().filter(|part| !part.starts_with('_'))?, 10)?;
    parts.try_fold(first, |sum, part| {
        let digit = digits(part, 10).filter(|n| *n < 60 && part.len() <= 2 && !part.contains('_'))?;
        sum.checked_mul(60)?.checked_add(digit)
    })
}

pub fn int(text: &str) -> Option<i128> {
    let body = unsigned(text);
    let magnitude = match body.as_bytes() {
        [b'0', b'b', ..] => digits(&body[2..], 2),
        [b'0', b'x', ..] => digits(&body[2..], 16),
        [b'0', ..] => digits(body, 8),
        _ => base_60(body),
    }?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

pub fn float(text: &str) -> Option<f64> {
    let body = unsigned(text);
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    match (body, text) {
        (".inf" | ".Inf" | ".INF", _) => return Some(sign * f64::INFINITY),
        (_, ".nan" | ".NaN" | ".NAN") => return Some(f64::NAN),
        _ => {}
    }
    let (whole, rest) = body.split_once('.')?;
    let (fraction, exponent) = rest.split_once(['e', 'E']).map_or((rest, None), |(f, e)| (f, Some(e)));
    let decimal = |part: &str| part.bytes().all(|b| b == b'_' || b.is_ascii_digit());
    if !decimal(fraction) || exponent.is_some_and(|e| !e.starts_with(['+', '-']) || e.contains('_')) {
        return None;
    }
    if whole.contains(':') {
        let fraction: f64 = format!("0.{}", fraction.replace('_', "")).parse().ok()?;
        return base_60(whole).filter(|_| exponent.is_none()).map(|whole| sign * (whole as f64 + fraction));
    }
    // A leading point takes no sign, and a digit must come first.
    let lead = if whole.is_empty() { &text[1..] } else { whole };
    (decimal(whole) && lead.starts_with(|c: char| c.is_ascii_digit())).then_some(())?;
    text.replace('_', "").parse().ok()
}

/// A date with a time, in the ISO 8601 form that Ansible prints. A date alone is that already.
fn timestamp(text: &str) -> Option<Val> {
    let (date, time) = text.split_once(['T', 't', ' ', '\t'])?;
    let fields = |text: &str, separator: char| -> Option<Vec<u32>> {
        text.split(separator)
            .map(|f| f.bytes().all(|b| b.is_ascii_digit()).then(|| f.parse().ok())?)
            .collect()
    };
    let time = time.trim_start();
    let (clock, zone) = time.split_at(time.find(['Z', '+', '-', ' ']).unwrap_or(time.len()));
    let (clock, fraction) = clock.split_once('.').unwrap_or((clock, ""));
    let (&[year, month @ 1..=12, day @ 1..=31], &[hour @ ..24, minute @ ..60, second @ ..60]) =
        (&fields(date, '-')?[..], &fields(clock, ':')?[..])
    else {
        return None;
    };
    if date.find('-') != Some(4) || clock.len() < 7 || !fraction.bytes().all(|b| b.is_ascii_digit()) {
        return None;
    }
    let fraction = format!(".{fraction:0<6.6}").replace(".000000", "");
    let zone = match zone.trim_start() {
        "" => String::new(),
        "Z" => "+00:00".into(),
        zone => match fields(zone.strip_prefix(['+', '-'])?, ':')?[..] {
            [0] | [0, 0] => "+00:00".into(),
            [hours] => format!("{}{hours:02}:00", &zone[..1]),
            [hours, minutes] => format!("{}{hours:02}:{minutes:02}", &zone[..1]),
            _ => return None,
        },
    };
    Some(format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{fraction}{zone}").into())
}
