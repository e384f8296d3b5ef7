//! Python's `%` and `str.format`.

use super::args::room;
use super::{Args, Fault, Res, fail, operators};
use crate::data::Val;

#[derive(Default)]
struct Spec {
    fill: Option<char>,
    /// One of `<`, `>`, `^` and `=`, which pads after the sign.
    align: Option<char>,
    sign: &'static str,
    alternate: bool,
    width: usize,
    grouping: Option<char>,
    precision: Option<usize>,
    kind: Option<char>,
}

fn malformed() -> Fault {
    Fault::invalid("a format string is malformed, or does not fit its values")
}

fn take(rest: &mut &str, among: &str) -> Option<char> {
    let c = rest.chars().next().filter(|c| among.contains(*c))?;
    *rest = &rest[1..];
    Some(c)
}

fn take_number(rest: &mut &str) -> Res<usize> {
    let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    *rest = after;
    if digits.is_empty() { Ok(0) } else { room(digits.parse().unwrap_or(usize::MAX), 1) }
}

/// `template % values`
pub fn percent(template: &str, values: &Val) -> Res<String> {
    let mut queue =
        if let Val::Tuple(items) = values { items.read().to_vec() } else { vec![values.clone()] }.into_iter();
    let (mut out, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('%') {
        out.push_str(before);
        rest = after;
        if take(&mut rest, "%").is_some() {
            out.push('%');
            continue;
        }
        let value = match rest.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
            Some((key, after)) => values.mapping()?.get(key).inspect(|_| rest = after),
            None => queue.next(),
        };
        let (value, mut spec) = (value.ok_or_else(malformed)?, Spec::default());
        let flags: String = std::iter::from_fn(|| take(&mut rest, "-+ #0")).collect();
        spec.sign = ["+", " "].into_iter().find(|sign| flags.contains(sign)).unwrap_or("");
        spec.alternate = flags.contains('#');
        spec.width = take_number(&mut rest)?;
        spec.precision = take(&mut rest, ".").map(|_| take_number(&mut rest)).transpose()?;
        let kind = take(&mut rest, "srdiuxXoeEfFgGc").ok_or_else(malformed)?;
        let zeros = flags.contains('0') && !flags.contains('-') && !"src".contains(kind);
        (spec.fill, spec.align) = (
            zeros.then_some('0'),
            Some(if flags.contains('-') {
                '<'
            } else if zeros {
                '='
            } else {
                '>'
            }),
        );
        let (kind, value) = match (kind, value) {
            ('s', value) => ('s', value.text().into_owned().into()),
            ('r', value) => ('s', value.repr().into()),
            ('d' | 'i' | 'u', Val::Float(f)) => ('d', Val::Int(f as i128)),
            ('i' | 'u', value) => ('d', value),
            other => other,
        };
        out.push_str(&Spec { kind: Some(kind), ..spec }.apply(&value)?);
        room(out.len(), 1)?;
    }
    if queue.next().is_some() && !matches!(values, Val::Dict(_) | Val::List(_)) {
        return Err(malformed());
    }
    Ok(out + rest)
}

/// `template.format(…)`
pub fn braces(template: &str, args: &Args) -> Res<String> {
    let (mut out, mut rest, mut automatic) = (String::new(), template, args.positional.iter());
    while let Some(at) = rest.find(['{', '}']) {
        out.push_str(&rest[..at]);
        rest = &rest[at..];
        if rest.starts_with("{{") || rest.starts_with("}}") {
            out.push_str(&rest[..1]);
            rest = &rest[2..];
            continue;
        }
        let (field, after) =
            rest.strip_prefix('{').and_then(|rest| rest.split_once('}')).ok_or_else(malformed)?;
        let (field, spec) = field.split_once(':').unwrap_or((field, ""));
        let (field, conversion) = field.split_once('!').unwrap_or((field, ""));
        let mut path = field.split(['.', '[']).map(|key| key.trim_end_matches(']'));
        let first = match path.next().unwrap_or("") {
            "" => automatic.next(),
            name => name.parse().map_or(args.keyword(name).0, |i: usize| args.positional.get(i)),
        };
        let step = |value: Val, key: &str| match value {
            Val::Dict(dict) => dict.get(key),
            other => operators::index(&other, key.parse().ok()?),
        };
        let value = first.and_then(|first| path.try_fold(first.clone(), step)).ok_or_else(malformed)?;
        let value = match conversion {
            "" => value,
            "s" => value.text().into_owned().into(),
            _ => value.repr().into(),
        };
        out.push_str(&if spec.is_empty() {
            value.text().into_owned()
        } else {
            Spec::parse(spec)?.apply(&value)?
        });
        room(out.len(), 1)?;
        rest = after;
    }
    Ok(out + rest)
}

impl Spec {
    fn parse(mut rest: &str) -> Res<Spec> {
        let mut spec = Spec::default();
        if let Some(fill) =
            rest.chars().next().filter(|c| rest[c.len_utf8()..].starts_with(['<', '>', '^', '=']))
        {
            (spec.fill, rest) = (Some(fill), &rest[fill.len_utf8()..]);
        }
        spec.align = take(&mut rest, "<>^=");
        spec.sign =
            take(&mut rest, "+- ").and_then(|c| ["+", " "].into_iter().find(|s| s.contains(c))).unwrap_or("");
        spec.alternate = take(&mut rest, "#").is_some();
        spec.fill = take(&mut rest, "0").map_or(spec.fill, |zero| spec.fill.or(Some(zero)));
        spec.width = take_number(&mut rest)?;
        spec.grouping = take(&mut rest, ",_");
        spec.precision = take(&mut rest, ".").map(|_| take_number(&mut rest)).transpose()?;
        spec.kind = take(&mut rest, "sdbxXoeEfFgGc%");
        if rest.is_empty() { Ok(spec) } else { Err(malformed()) }
    }

    fn apply(&self, value: &Val) -> Res<String> {
        let numeric = value.as_float().is_some() && self.kind != Some('c');
        let (lead, body) = if numeric { self.number(value)? } else { (String::new(), self.text(value)?) };
        let gap = self.width.saturating_sub(lead.len() + body.chars().count());
        let pad = |count: usize| self.fill.unwrap_or(' ').to_string().repeat(count);
        Ok(
            match self.align.unwrap_or(if !numeric {
                '<'
            } else if self.fill.is_some() {
                '='
            } else {
                '>'
            }) {
                '<' => lead + &body + &pad(gap),
                '^' => pad(gap / 2) + &lead + &body + &pad(gap - gap / 2),
                '=' => lead + &pad(gap) + &body,
                _ => pad(gap) + &lead + &body,
            },
        )
    }

    fn text(&self, value: &Val) -> Res<String> {
        match (self.kind, value.as_int()) {
            (Some('c'), Some(code)) => {
                code.try_into().ok().and_then(char::from_u32).map(String::from).ok_or_else(malformed)
            }
            (None | Some('s' | 'c'), _) => {
                Ok(value.string()?.chars().take(self.precision.unwrap_or(usize::MAX)).collect())
            }
            _ => Err(value.unexpected("a number")),
        }
    }

    /// The sign and prefix, and the digits.
    fn number(&self, value: &Val) -> Res<(String, String)> {
        let (real, precision) = (value.number()?, self.precision.unwrap_or(6));
        let whole = || value.integer().map(i128::unsigned_abs);
        if precision > 400 {
            return fail("a format asks for more than 400 digits");
        }
        let (prefix, digits) = match self.kind.map(|kind| kind.to_ascii_lowercase()) {
            Some('x') => ("0x", format!("{:x}", whole()?)),
            Some('o') => ("0o", format!("{:o}", whole()?)),
            Some('b') => ("0b", format!("{:b}", whole()?)),
            Some('f') => ("", format!("{:.precision$}", real.abs())),
            Some('%') => ("", format!("{:.precision$}%", real.abs() * 100.0)),
            Some('e') => ("", exponent(real.abs(), precision, false)),
            Some('s') => return Err(value.unexpected("a string")),
            None if value.as_int().is_none() && self.precision.is_none() => {
                ("", Val::Float(real.abs()).repr())
            }
            Some('g') | None if self.kind.is_some() || value.as_int().is_none() => {
                ("", general(real.abs(), precision.max(1)))
            }
            _ => ("", format!("{:01$}", whole()?, self.precision.unwrap_or(0))),
        };
        let mut digits = digits;
        if let Some(separator) = self.grouping {
            let end = digits.bytes().take_while(u8::is_ascii_digit).count();
            (1..end).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, separator));
        }
        let lead = format!(
            "{}{}",
            if real < 0.0 { "-" } else { self.sign },
            if self.alternate { prefix } else { "" }
        );
        Ok(if self.kind.is_some_and(char::is_uppercase) {
            (lead.to_uppercase(), digits.to_uppercase())
        } else {
            (lead, digits)
        })
    }
}

fn trimmed(digits: &str) -> &str {
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }
}

fn exponent(real: f64, precision: usize, trim: bool) -> String {
    let text = format!("{real:.precision$e}");
    let Some((digits, power)) = text.split_once('e') else { return text };
    format!("{}e{:+03}", if trim { trimmed(digits) } else { digits }, power.parse().unwrap_or(0))
}

fn general(real: f64, precision: usize) -> String {
    let scientific = exponent(real, precision - 1, true);
    match scientific.split_once('e').and_then(|(_, power)| power.parse::<i32>().ok()) {
        Some(power) if (-4..precision as i32).contains(&power) => {
            trimmed(&format!("{real:.*}", (precision as i32 - 1 - power) as usize)).into()
        }
        _ => scientific,
    }
}
