//! The time, always in UTC.

use std::time::SystemTime;

use crate::data::Val;
use crate::jinja::{Args, Fault, Res, fail};

pub fn apply(name: &str, value: &Val, args: &Args) -> Res<Option<Val>> {
    if name != "strftime" {
        return Ok(None);
    }
    let seconds = match args.bind(["second", "utc"])?[0].given() {
        Some(given) => given.text().parse::<f64>().map_err(|_| given.unexpected("a number"))? as i64,
        None => clock()?,
    };
    format(value.string()?, seconds).map(Some)
}

pub fn now(args: &Args) -> Res<Val> {
    format(args.bind(["utc", "fmt"])?[1].str_or("%F %T")?, clock()?)
}

fn clock() -> Res<i64> {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map(|time| time.as_secs() as i64)
        .map_err(|_| Fault::invalid("the clock is not set"))
}

fn format(pattern: &str, seconds: i64) -> Res<Val> {
    // Counted in eras of 400 years that start on 1 March, which puts the leap day last.
    let (days, time) = (seconds.div_euclid(86_400) + 719_468, seconds.rem_euclid(86_400));
    let day_of_era = days.rem_euclid(146_097);
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let from_march = (5 * day_of_year + 2) / 153;
    let (day, month) = (day_of_year - (153 * from_march + 2) / 5 + 1, (from_march + 2) % 12 + 1);
    let year = days.div_euclid(146_097) * 400 + year_of_era + i64::from(month <= 2);
    let (hour, minute, second) = (time / 3600, time / 60 % 60, time % 60);

    let (mut out, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        out.push_str(&match (c == '%').then(|| chars.next()) {
            None | Some(Some('%')) => c.to_string(),
            Some(Some('Y')) => year.to_string(),
            Some(Some('y')) => format!("{:02}", year % 100),
            Some(Some('m')) => format!("{month:02}"),
            Some(Some('d')) => format!("{day:02}"),
            Some(Some('H')) => format!("{hour:02}"),
            Some(Some('M')) => format!("{minute:02}"),
            Some(Some('S')) => format!("{second:02}"),
            Some(Some('F')) => format!("{year}-{month:02}-{day:02}"),
            Some(Some('T')) => format!("{hour:02}:{minute:02}:{second:02}"),
            Some(Some('s')) => seconds.to_string(),
            _ => return fail("only %Y, %y, %m, %d, %H, %M, %S, %F, %T and %s are supported"),
        });
    }
    Ok(out.into())
}
