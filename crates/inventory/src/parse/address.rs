//! Host names with ports and ranges: `node[01:20].example.com:2222`, `[2001:db8::1]:22`.

use crate::diagnostic::{Diagnostic, LIMIT, Origin};
use crate::limits;

/// Splits off the port, if what is left is a well-formed address or name.
pub fn parse(text: &str) -> Option<(&str, Option<i128>)> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if is_number(port) => {
            match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
                Some(inner) if !inner.is_empty() => (inner, port.parse().ok()),
                _ if without_ranges(host, |_| true).is_some_and(|h| !h.contains(':')) => {
                    (host, port.parse().ok())
                }
                _ => (text, None),
            }
        }
        _ => (text, None),
    };
    (is_name(host) || is_ipv6(host)).then_some((host, port))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit())
}

/// Puts a digit in the place of each range whose bounds `valid` accepts.
fn without_ranges(text: &str, valid: impl Fn(&[&str]) -> bool) -> Option<String> {
    let (mut out, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('[') {
        let (range, after) = after.split_once(']')?;
        valid(&range.split(':').collect::<Vec<_>>()).then_some(())?;
        out.extend([before, "0"]);
        rest = after;
    }
    Some(out + rest).filter(|out| !out.contains(']'))
}

fn is_range(bounds: &[&str], valid: impl Fn(&str) -> bool) -> bool {
    matches!(bounds, [_, _] | [_, _, _])
        && bounds[..2].iter().all(|b| valid(b))
        && bounds[2..].iter().all(|s| is_number(s))
}

fn is_name(text: &str) -> bool {
    let letter = |bound: &str| matches!(bound.as_bytes(), [b] if b.is_ascii_alphabetic());
    let label = |label: &str| {
        label.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
            && !(label.is_empty() || label.starts_with('-') || label.ends_with(['-', '_']))
    };
    without_ranges(text, |bounds| is_range(bounds, is_number) || is_range(bounds, letter))
        .is_some_and(|name| name.split('.').all(label))
}

fn is_ipv6(text: &str) -> bool {
    let hex = |bound: &str| !bound.is_empty() && bound.bytes().all(|b| b.is_ascii_hexdigit());
    without_ranges(text, |bounds| is_range(bounds, hex))
        .is_some_and(|text| text.split('%').next().is_some_and(|ip| ip.parse::<std::net::Ipv6Addr>().is_ok()))
}

/// The hosts that a pattern in an inventory stands for, and their port.
pub fn expand(pattern: &str, origin: &Origin) -> Result<(Vec<String>, Option<i128>), Diagnostic> {
    if !pattern.contains([':', '[']) {
        return Ok((vec![pattern.into()], None));
    }
    let (mut rest, port) = parse(pattern).unwrap_or((pattern, None));
    let malformed = |problem: &str| {
        let fix = "write a range as [1:9], [01:20], [a:f] or, with a step, [1:9:2]";
        Diagnostic::malformed(origin, format!("the range in `{pattern}` {problem}"), fix)
    };
    let mut names = vec![String::new()];
    while let Some((head, after)) = rest.split_once('[') {
        let (range, tail) = after.split_once(']').ok_or_else(|| malformed("has no closing `]`"))?;
        let range = Range::parse(range).map_err(malformed)?;
        let count = range.count().saturating_mul(names.len() as i128);
        if count > limits::HOSTS as i128 || count * pattern.len() as i128 > limits::VALUE_BYTES as i128 {
            let message = format!("`{pattern}` stands for more than {} hosts", limits::HOSTS);
            return Err(Diagnostic::error(LIMIT, message, "narrow the range").at(origin));
        }
        let range = &range;
        let extend = |name| (0..range.count()).map(move |i| format!("{name}{head}{}", range.nth(i)));
        names = names.iter().flat_map(extend).collect();
        rest = tail;
    }
    names.iter_mut().for_each(|name| name.push_str(rest));
    Ok((names, port))
}

const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

struct Range {
    first: i128,
    last: i128,
    step: i128,
    /// Digits to pad to, or `None` for letters.
    width: Option<usize>,
}

impl Range {
    fn parse(text: &str) -> Result<Range, &'static str> {
        let (first, last, step) = match text.split(':').collect::<Vec<_>>()[..] {
            [first, last] => (first, last, "1"),
            [first, last, step] => (first, last, step),
            _ => return Err("is not begin:end or begin:end:step"),
        };
        let first = if first.is_empty() { "0" } else { first };
        let padded = first.starts_with('0') && first.len() > 1;
        if last.is_empty() {
            return Err("has no end");
        } else if padded && first.len() != last.len() {
            return Err("starts with a zero, so its begin and end must have the same length");
        }
        let step = step
            .parse::<u64>()
            .ok()
            .filter(|step| *step > 0)
            .ok_or("has a step that is not 1 or more")?
            .into();
        if let (Some(first), Some(last)) = (LETTERS.find(first), LETTERS.find(last)) {
            let range = Range { first: first as i128, last: last as i128, step, width: None };
            return if first > last { Err("ends before it begins") } else { Ok(range) };
        }
        // A bound too long to parse is still a number, and is refused for its size.
        let number = |bound: &str| match bound.parse::<i64>() {
            Ok(number) => Ok(i128::from(number)),
            Err(_) if is_number(bound) => Ok(i128::from(u64::MAX)),
            Err(_) => Err("is neither from number to number nor from letter to letter"),
        };
        Ok(Range {
            first: number(first)?,
            last: number(last)?,
            step,
            width: Some(if padded { first.len() } else { 0 }),
        })
    }

    fn count(&self) -> i128 {
        if self.last < self.first { 0 } else { (self.last - self.first) / self.step + 1 }
    }

    fn nth(&self, i: i128) -> String {
        let n = self.first + i * self.step;
        match self.width {
            Some(width) => "0".repeat(width.saturating_sub(n.to_string().len())) + &n.to_string(),
            None => LETTERS[n as usize..=n as usize].into(),
        }
    }
}
