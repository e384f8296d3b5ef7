//! The time. Without a zone of its own it is in UTC.

use time::{Duration, OffsetDateTime};

use super::strptime;
use crate::data::{Time, Val, zone};
use crate::jinja::{Args, Fault, Res, fail};

pub fn apply(name: &str, value: &Val, args: &Args) -> Res<Option<Val>> {
    Ok(Some(match name {
        "strftime" => {
            let at = match args.bind(["second", "utc"])?[0].given() {
                Some(given) => {
                    let seconds = given.text().parse::<f64>().map_err(|_| given.unexpected("a number"))?;
                    OffsetDateTime::from_unix_timestamp(seconds as i64)
                        .map_err(|_| Fault::invalid("the time is beyond the year 9999"))?
                }
                None => clock()?,
            };
            format(value.string()?, at, true)?
        }
        "to_datetime" => Val::Time(strptime::parse(
            value.string()?,
            args.bind(["format"])?[0].str_or("%Y-%m-%d %H:%M:%S")?,
        )?),
        _ => return Ok(None),
    }))
}

pub fn now(args: &Args) -> Res<Val> {
    match args.bind(["utc", "fmt"])?[1].given() {
        Some(pattern) => format(pattern.string()?, clock()?, false),
        None => Ok(Val::Time(Time::At(clock()?, false))),
    }
}

/// A method of a moment or a span, or `None` for a name that it does not have.
pub fn method(time: Time, name: &str, args: &Args) -> Res<Option<Val>> {
    if let (Time::At(at, zoned), "strftime") = (time, name) {
        return format(args.bind(["format"])?[0].str()?, at, zoned).map(Some);
    }
    args.bind([])?;
    let seconds = |span: Duration| Val::Float(span.whole_microseconds() as f64 / 1e6);
    Ok(Some(match (time, name) {
        (Time::At(..), "isoformat") => time.to_string().replace(' ', "T").into(),
        (Time::At(at, _), "timestamp") => seconds(at - OffsetDateTime::UNIX_EPOCH),
        (Time::At(at, _), "weekday") => Val::Int(at.weekday().number_days_from_monday().into()),
        (Time::At(at, _), "isoweekday") => Val::Int(at.weekday().number_from_monday().into()),
        (Time::Span(span), "total_seconds") => seconds(span),
        _ => return Ok(None),
    }))
}

fn clock() -> Res<OffsetDateTime> {
    let since = std::time::UNIX_EPOCH.elapsed().ok();
    since
        .and_then(|since| OffsetDateTime::from_unix_timestamp_nanos(since.as_micros() as i128 * 1000).ok())
        .ok_or_else(|| Fault::invalid("the clock is not set"))
}

fn format(pattern: &str, at: OffsetDateTime, zoned: bool) -> Res<Val> {
    let (year, month, day) = (at.year(), u8::from(at.month()), at.day());
    let (hour, minute, second) = at.to_hms();
    let (mut out, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        out.push_str(&match (c == '%').then(|| chars.next()) {
            None | Some(Some('%')) => c.to_string(),
            Some(Some('Y')) => year.to_string(),
            Some(Some('y')) => format!("{:02}", year % 100),
            Some(Some('m')) => format!("{month:02}"),
            Some(Some('B')) => at.month().to_string(),
            Some(Some('b')) => at.month().to_string()[..3].into(),
            Some(Some('d')) => format!("{day:02}"),
            Some(Some('j')) => format!("{:03}", at.ordinal()),
            Some(Some('A')) => at.weekday().to_string(),
            Some(Some('a')) => at.weekday().to_string()[..3].into(),
            Some(Some('H')) => format!("{hour:02}"),
            Some(Some('I')) => format!("{:02}", (hour + 11) % 12 + 1),
            Some(Some('p')) => if hour < 12 { "AM" } else { "PM" }.into(),
            Some(Some('M')) => format!("{minute:02}"),
            Some(Some('S')) => format!("{second:02}"),
            Some(Some('f')) => format!("{:06}", at.microsecond()),
            Some(Some('z')) if zoned => zone(at, ""),
            Some(Some('z')) => String::new(),
            Some(Some('F')) => format!("{year}-{month:02}-{day:02}"),
            Some(Some('T')) => format!("{hour:02}:{minute:02}:{second:02}"),
            Some(Some('s')) => at.replace_offset(time::UtcOffset::UTC).unix_timestamp().to_string(),
            _ => return fail("only these may follow %: Y y m B b d j A a H I p M S f z F T s"),
        });
    }
    Ok(out.into())
}
