//! Python's `datetime` and `timedelta`.

use std::cmp::Ordering;
use std::fmt;

use time::{Duration, OffsetDateTime};

#[derive(Clone, Copy)]
pub enum Time {
    /// A moment, and whether it names its zone. One that does not is held as UTC.
    At(OffsetDateTime, bool),
    Span(Duration),
}

impl Time {
    /// `None` for two that Python cannot compare.
    pub fn order(self, other: Time) -> Option<Ordering> {
        match (self, other) {
            (Time::At(a, zoned), Time::At(b, also)) if zoned == also => Some(a.cmp(&b)),
            (Time::Span(a), Time::Span(b)) => Some(a.cmp(&b)),
            _ => None,
        }
    }

    pub fn combine(self, operator: &str, other: Time) -> Option<Time> {
        Some(match (self, operator, other) {
            (Time::At(a, zoned), "-", Time::At(b, also)) if zoned == also => Time::Span(a - b),
            (_, "-", Time::Span(span)) => self.combine("+", Time::Span(span.checked_neg()?))?,
            (Time::At(at, zoned), "+", Time::Span(span)) | (Time::Span(span), "+", Time::At(at, zoned)) => {
                Time::At(at.checked_add(span).filter(|at| at.year() > 0)?, zoned)
            }
            (Time::Span(a), "+", Time::Span(b)) => Time::Span(a.checked_add(b)?),
            _ => return None,
        })
    }

    pub fn attribute(self, name: &str) -> Option<i128> {
        Some(match (self, name) {
            (Time::At(at, _), "year") => at.year().into(),
            (Time::At(at, _), "month") => u8::from(at.month()).into(),
            (Time::At(at, _), "day") => at.day().into(),
            (Time::At(at, _), "hour") => at.hour().into(),
            (Time::At(at, _), "minute") => at.minute().into(),
            (Time::At(at, _), "second") => at.second().into(),
            (Time::At(at, _), "microsecond") => at.microsecond().into(),
            (Time::Span(span), "days") => parts(span).0,
            (Time::Span(span), "seconds") => parts(span).1,
            (Time::Span(span), "microseconds") => parts(span).2,
            _ => return None,
        })
    }
}

/// Days, seconds and microseconds, of which only the first may be negative.
fn parts(span: Duration) -> (i128, i128, i128) {
    let (micros, day) = (span.whole_microseconds(), 86_400_000_000);
    (micros.div_euclid(day), micros.rem_euclid(day) / 1_000_000, micros.rem_euclid(1_000_000))
}

/// The zone as `+0100`, with `separator` between hours and minutes.
pub fn zone(at: OffsetDateTime, separator: &str) -> String {
    let (sign, minutes) =
        (if at.offset().is_negative() { '-' } else { '+' }, at.offset().whole_minutes().abs());
    format!("{sign}{:02}{separator}{:02}", minutes / 60, minutes % 60)
}

/// Python's `str`.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = |micros: i128| if micros == 0 { String::new() } else { format!(".{micros:06}") };
        match *self {
            Time::At(at, zoned) => {
                let (hour, minute, second) = at.to_hms();
                let (fraction, zone) = (fraction(at.microsecond().into()), zoned.then(|| zone(at, ":")));
                write!(
                    f,
                    "{} {hour:02}:{minute:02}:{second:02}{fraction}{}",
                    at.date(),
                    zone.unwrap_or_default()
                )
            }
            Time::Span(span) => {
                let (days, seconds, micros) = parts(span);
                if days != 0 {
                    write!(f, "{days} day{}, ", if days.abs() == 1 { "" } else { "s" })?;
                }
                write!(
                    f,
                    "{}:{:02}:{:02}{}",
                    seconds / 3600,
                    seconds / 60 % 60,
                    seconds % 60,
                    fraction(micros)
                )
            }
        }
    }
}
