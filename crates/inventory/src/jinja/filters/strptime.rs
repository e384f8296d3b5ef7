//! Reads a moment by a format, as Python's `strptime` does.

use fancy_regex::{Captures, Regex};
use time::{Date, Month, UtcOffset};

use crate::data::Time;
use crate::jinja::{Fault, Res, fail};

const MONTHS: &str = "january|february|march|april|may|june|july|august|september|october|november|december";

/// What each directive matches.
const DIRECTIVES: [(char, &str); 17] = [
    ('Y', "[0-9]{4}"),
    ('y', "[0-9]{2}"),
    ('m', "1[0-2]|0?[1-9]"),
    ('B', MONTHS),
    ('b', "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"),
    ('d', "3[01]|[12][0-9]|[0 ]?[1-9]"),
    ('j', "36[0-6]|3[0-5][0-9]|[12][0-9]{2}|0?[1-9][0-9]|0{0,2}[1-9]"),
    ('A', "(?:mon|tues|wednes|thurs|fri|satur|sun)day"),
    ('a', "mon|tue|wed|thu|fri|sat|sun"),
    ('H', "2[0-3]|[01]?[0-9]"),
    ('I', "1[0-2]|0?[1-9]"),
    ('p', "am|pm"),
    ('M', "[0-5]?[0-9]"),
    ('S', "[0-5]?[0-9]"),
    ('f', "[0-9]{1,6}"),
    ('z', "[+-](?:2[0-3]|[01][0-9]):?[0-5][0-9]|(?-i:Z)"),
    ('Z', "utc|gmt"),
];

pub fn parse(text: &str, format: &str) -> Res<Time> {
    let found = pattern(format)?.captures(text).ok().flatten();
    let found = found.ok_or_else(|| Fault::invalid("the text does not fit the format"))?;
    moment(&|name| field(&found, name)).ok_or_else(|| Fault::invalid("there is no such date"))
}

fn field(found: &Captures<'_, str>, name: &str) -> Option<String> {
    found.name(name).map(|field| field.as_str().trim().to_lowercase())
}

fn pattern(format: &str) -> Res<Regex> {
    let (mut pattern, mut chars, mut seen) = (String::new(), format.chars().peekable(), Vec::new());
    while let Some(c) = chars.next() {
        if c.is_whitespace() {
            while chars.next_if(|c| c.is_whitespace()).is_some() {}
            pattern.push_str(r"\s+");
        } else if c != '%' || chars.next_if_eq(&'%').is_some() {
            pattern.push_str(&fancy_regex::escape(&c.to_string()));
        } else {
            let letter = chars.next().filter(|letter| !seen.contains(letter));
            let Some((letter, form)) = DIRECTIVES.iter().find(|(known, _)| Some(*known) == letter) else {
                let known: Vec<String> = DIRECTIVES.iter().map(|(letter, _)| letter.to_string()).collect();
                return fail(format!("only these may follow %, each once: {}", known.join(" ")));
            };
            seen.push(*letter);
            pattern.push_str(&format!("(?P<{letter}>{form})"));
        }
    }
    Regex::new(&format!(r"(?i)\A{pattern}\z")).map_err(|_| Fault::invalid("the format is too long"))
}

fn moment(field: &dyn Fn(&str) -> Option<String>) -> Option<Time> {
    let small = |name| field(name)?.parse::<u8>().ok();
    let short_year = || small("y").map(|year| i32::from(year) + if year < 69 { 2000 } else { 1900 });
    let year = field("Y").and_then(|year| year.parse().ok()).or_else(short_year).unwrap_or(1900);
    let named = field("B").or_else(|| field("b"));
    let named = named.and_then(|name| MONTHS.split('|').zip(1..).find(|(month, _)| month.starts_with(&name)));
    let month = Month::try_from(small("m").or(named.map(|(_, number)| number)).unwrap_or(1)).ok()?;
    let date = match field("j") {
        Some(day) => Date::from_ordinal_date(year, day.parse().ok()?),
        None => Date::from_calendar_date(year, month, small("d").unwrap_or(1)),
    };
    let afternoon = if field("p").as_deref() == Some("pm") { 12 } else { 0 };
    let hour = small("H").or(small("I").map(|hour| hour % 12 + afternoon)).unwrap_or(0);
    let micros = format!("{:0<6}", field("f").unwrap_or_default()).parse().ok()?;
    let date = date.ok().filter(|_| year > 0)?;
    let local = date.with_hms_micro(hour, small("M").unwrap_or(0), small("S").unwrap_or(0), micros).ok()?;
    let zone = field("z");
    let offset: i32 = zone.as_ref().and_then(|zone| zone.replace(':', "").parse().ok()).unwrap_or(0);
    let offset = UtcOffset::from_whole_seconds(offset / 100 * 3600 + offset % 100 * 60).ok()?;
    Some(Time::At(local.assume_offset(offset), zone.is_some()))
}
