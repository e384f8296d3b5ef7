//! The types of settings, and how an inventory's loosely typed values become them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use indexmap::IndexMap;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use kubeplant_inventory::{Value, unencoded_password};

/// What a setting holds, for messages, the reference page and the schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Boolean,
    Integer,
    /// Text of the kind that the phrase describes.
    Text(&'static str),
    Choice(&'static [&'static str]),
    List(&'static Shape),
    Map(&'static Shape),
    /// A map with these keys.
    Record(&'static [&'static str]),
    Any,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Shape::Boolean => f.write_str("true or false"),
            Shape::Integer => f.write_str("a whole number"),
            Shape::Text(phrase) => f.write_str(phrase),
            Shape::Choice(choices) => write!(f, "one of {}", choices.join(", ")),
            Shape::List(item) => write!(f, "a list, each item {item}"),
            Shape::Map(item) => write!(f, "a map, each value {item}"),
            Shape::Record(keys) => write!(f, "a map with the keys {}", keys.join(", ")),
            Shape::Any => f.write_str("any value"),
        }
    }
}

pub trait Setting: Sized {
    const SHAPE: Shape;
    /// Whether the setting may be left unset or empty.
    const OPTIONAL: bool = false;

    /// The error says what is wrong where the shape does not; it may be empty.
    fn parse(value: &Value) -> Result<Self, String>;

    /// The value when unset. It also stands in for a bad one, so that the other checks can go on.
    fn unset() -> Self;
}

/// A scalar as text.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(flag) => Some(flag.to_string()),
        Value::Int(number) => Some(number.to_string()),
        Value::Float(number) => Some(number.to_string()),
        Value::Null | Value::List(_) | Value::Map(_) => None,
    }
}

/// Implements [`Setting`] for a type that is parsed from one trimmed line.
macro_rules! from_line {
    ($type:ty, $shape:expr, $unset:expr, $parse:expr) => {
        impl Setting for $type {
            const SHAPE: Shape = $shape;

            fn parse(value: &Value) -> Result<Self, String> {
                let parse: fn(&str) -> Result<Self, String> = $parse;
                parse(String::parse(value)?.trim())
            }

            fn unset() -> Self {
                $unset
            }
        }
    };
}
pub(super) use from_line;

impl Setting for String {
    const SHAPE: Shape = Shape::Text("one line of text");

    fn parse(value: &Value) -> Result<String, String> {
        let text = scalar(value).ok_or_else(String::new)?;
        // A folded YAML scalar ends in a line break that nobody means.
        let line = text.trim_end_matches(['\r', '\n']);
        match line.contains(char::is_control) {
            true => Err("it holds a line break or another control character".into()),
            false => Ok(line.to_owned()),
        }
    }

    fn unset() -> String {
        String::new()
    }
}

from_line!(bool, Shape::Boolean, false, |text| match text.to_ascii_lowercase().as_str() {
    "true" | "yes" | "on" | "1" => Ok(true),
    "false" | "no" | "off" | "0" => Ok(false),
    _ => Err(String::new()),
});
from_line!(i64, Shape::Integer, 0, |text| text.parse().map_err(|_| String::new()));
from_line!(u64, Shape::Integer, 0, |text| text.parse().map_err(|_| "it must be 0 or more".into()));
from_line!(u32, Shape::Integer, 0, |text| text.parse().map_err(|_| "it must be from 0 to 4294967295".into()));
from_line!(u16, Shape::Integer, 0, |text| text.parse().map_err(|_| "it must be from 0 to 65535".into()));
from_line!(u8, Shape::Integer, 0, |text| text.parse().map_err(|_| "it must be from 0 to 255".into()));
from_line!(Ipv4Addr, Shape::Text("an IPv4 address"), Ipv4Addr::UNSPECIFIED, |text| {
    text.parse().map_err(|_| not_an_address(text))
});
from_line!(IpAddr, Shape::Text("an IP address"), Ipv4Addr::UNSPECIFIED.into(), |text| {
    text.parse().map_err(|_| not_an_address(text))
});
from_line!(Ipv4Net, Shape::Text("an IPv4 network, such as 10.233.0.0/18"), Ipv4Net::default(), |text| {
    text.parse::<Ipv4Net>().map(|network| network.trunc()).map_err(|_| String::new())
});
from_line!(Ipv6Addr, Shape::Text("an IPv6 address"), Ipv6Addr::UNSPECIFIED, |text| {
    text.parse().map_err(|_| if text.contains('/') { not_an_address(text) } else { String::new() })
});
from_line!(Ipv6Net, Shape::Text("an IPv6 network, such as fd00:10::/112"), Ipv6Net::default(), |text| {
    text.parse::<Ipv6Net>().map(|network| network.trunc()).map_err(|_| String::new())
});

fn not_an_address(text: &str) -> String {
    match text {
        _ if text.contains('/') => "leave out the prefix length".into(),
        _ if text.contains(':') => "IPv6 addresses and ports do not go here".into(),
        _ if text.contains(char::is_alphabetic) => "names are not resolved here".into(),
        _ => String::new(),
    }
}

/// A release's version. Old inventories write it with a leading v.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

from_line!(
    Version,
    Shape::Text("a version with three numbers, such as 1.34.3"),
    Version::default(),
    |text| {
        let numbers: Result<Vec<u32>, _> =
            text.strip_prefix('v').unwrap_or(text).split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[major, minor, patch]) => Ok(Version(major, minor, patch)),
            _ => Err(String::new()),
        }
    }
);

impl Version {
    /// The first version in a text such as `containerd v2.1.4+unknown`.
    pub fn find(text: &str) -> Option<Version> {
        text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| {
            let mut numbers = word.split('.').map(|number| number.parse().ok());
            Some(Version(numbers.next()??, numbers.next()??, numbers.next()??))
        })
    }

    /// The first release of its minor version.
    pub fn minor(self) -> Version {
        Version(self.0, self.1, 0)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// Declares a type for text that has passed a check.
macro_rules! checked_text {
    ($(#[$about:meta])* $name:ident, $phrase:literal, $check:expr $(, $why:ident)?) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $name(String);

        from_line!($name, Shape::Text($phrase), $name::default(), |text| {
            let check: fn(&str) -> Option<String> = $check;
            check(text).map($name).ok_or_else(|| String::new() $(+ $why(text))?)
        });

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

checked_text!(
    /// An absolute path below the root, with no `..` and no slash at its end.
    HostPath,
    "an absolute path other than /, without ..",
    |text| {
        let parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        (text.starts_with('/') && !parts.is_empty() && !parts.contains(&"..")).then(|| format!("/{}", parts.join("/")))
    }
);
checked_text!(
    /// Text that no configuration format takes for syntax: an account, an image, a quantity, a server.
    Word,
    "one word of letters, digits and . _ - : / @ + [ ]",
    |text| {
        let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/@+[]".contains(c));
        (plain && !text.is_empty() && !text.starts_with('-')).then(|| text.to_owned())
    }
);
checked_text!(
    /// Only the characters are checked here. The host's systemd judges the rest.
    Calendar,
    "a time in the form of systemd's OnCalendar, such as daily or *-*-* 03:00",
    |text| text.chars().all(|c| c.is_ascii_alphanumeric() || " *-:,./~+_".contains(c)).then(|| text.to_owned())
);
checked_text!(ServerName, "a DNS name or an IP address, without a scheme or a port", |text| {
    let name = text.to_lowercase();
    (is_dns_name(name.trim_start_matches("*.")) || name.parse::<IpAddr>().is_ok()).then_some(name)
});
checked_text!(Domain, "a lower-case DNS name", |text| is_dns_name(text).then(|| text.to_owned()));
checked_text!(
    Url,
    "an http:// or https:// URL",
    |text| {
        let rest = text.strip_prefix("https://").or(text.strip_prefix("http://"))?;
        (!rest.is_empty() && !rest.contains(' ') && url_fault(text).is_empty()).then(|| text.to_owned())
    },
    url_fault
);

fn url_fault(url: &str) -> &'static str {
    match url.split_once("://").and_then(|(_, rest)| unencoded_password(rest)) {
        Some(_) => "a /, ? or # in a password is written %2F, %3F or %23",
        None => "",
    }
}

checked_text!(
    /// As systemd's IPAddressAllow takes them.
    Peers,
    "addresses, ranges, localhost, link-local, multicast or any, separated by spaces",
    |text| {
        let words: Vec<&str> = text.split([' ', ',']).filter(|word| !word.is_empty()).collect();
        let is_known = |word: &&str| {
            ["any", "localhost", "link-local", "multicast"].contains(word) || word.parse::<IpAddr>().is_ok() || word.parse::<IpNet>().is_ok()
        };
        words.iter().all(is_known).then(|| words.join(" "))
    }
);
checked_text!(
    /// `sha256:HEX` or `sha512:HEX`. Old inventories give a bare SHA-256.
    Digest,
    "a digest: sha256: and 64 hex digits",
    |text| {
        let (algorithm, hex) = text.split_once(':').unwrap_or(("sha256", text));
        let known = matches!((algorithm, hex.len()), ("sha256", 64) | ("sha512", 128));
        (known && hex.chars().all(|c| c.is_ascii_hexdigit())).then(|| format!("{algorithm}:{}", hex.to_lowercase()))
    }
);
checked_text!(Duration, "a duration, such as 90s or 1h30m", |text| seconds(text).map(|_| text.to_owned()));

impl Duration {
    pub fn seconds(&self) -> i64 {
        seconds(self).unwrap_or_default() as i64
    }
}

/// Reads a duration as Go writes it.
fn seconds(text: &str) -> Option<f64> {
    const UNITS: [(&str, f64); 4] = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];
    let (mut rest, mut total) = (text, 0.0);
    while !rest.is_empty() && text != "0" {
        let (number, tail) = rest.split_at(rest.find(|c: char| c.is_ascii_alphabetic())?);
        let (unit, size) = UNITS.iter().find(|(unit, _)| tail.starts_with(unit))?;
        total += number.parse::<f64>().ok().filter(|number| *number >= 0.0)? * size;
        rest = &tail[unit.len()..];
    }
    (!text.is_empty()).then_some(total)
}

/// Whether Kubernetes takes `text` as the name of a node: an RFC 1123 subdomain.
pub fn is_dns_name(text: &str) -> bool {
    let label = |label: &str| {
        let plain = label.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        plain && (1..=63).contains(&label.len()) && !label.starts_with('-') && !label.ends_with('-')
    };
    text.len() <= 253 && text.split('.').all(label)
}

impl<T: Setting> Setting for Option<T> {
    const SHAPE: Shape = T::SHAPE;
    const OPTIONAL: bool = true;

    fn parse(value: &Value) -> Result<Option<T>, String> {
        if is_blank(value) { Ok(None) } else { T::parse(value).map(Some) }
    }

    fn unset() -> Option<T> {
        None
    }
}

/// Inventories write "nothing" in any of these ways, whatever the type.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => matches!(text.trim(), "" | "[]" | "{}"),
        Value::List(items) => items.is_empty(),
        Value::Map(entries) => entries.is_empty(),
        Value::Bool(_) | Value::Int(_) | Value::Float(_) => false,
    }
}

impl<T: Setting> Setting for Vec<T> {
    const SHAPE: Shape = Shape::List(&T::SHAPE);
    const OPTIONAL: bool = true;

    fn parse(value: &Value) -> Result<Vec<T>, String> {
        let item = |(index, value): (usize, &Value)| {
            T::parse(value).map_err(|why| inside(&format!("item {}", index + 1), &why))
        };
        match value {
            _ if is_blank(value) => Ok(Vec::new()),
            Value::List(items) => items.iter().enumerate().map(item).collect(),
            // Kubespray pastes such text into YAML, where it is a list.
            Value::String(text) => {
                let inner = text.trim().strip_prefix('[').and_then(|text| text.strip_suffix(']'));
                let unquoted = |item: &str| Value::String(item.trim().trim_matches(['\'', '"']).to_owned());
                Vec::parse(&Value::List(inner.ok_or_else(String::new)?.split(',').map(unquoted).collect()))
            }
            _ => Err(String::new()),
        }
    }

    fn unset() -> Vec<T> {
        Vec::new()
    }
}

impl<T: Setting> Setting for IndexMap<String, T> {
    const SHAPE: Shape = Shape::Map(&T::SHAPE);
    const OPTIONAL: bool = true;

    fn parse(value: &Value) -> Result<Self, String> {
        let entry = |(key, value): (&String, &Value)| {
            let key = String::parse(&Value::String(key.clone())).map_err(|why| inside("a key", &why))?;
            let value = T::parse(value).map_err(|why| inside(&key, &why))?;
            Ok((key, value))
        };
        match value {
            _ if is_blank(value) => Ok(IndexMap::new()),
            Value::Map(entries) => entries.iter().map(entry).collect(),
            _ => Err(String::new()),
        }
    }

    fn unset() -> Self {
        IndexMap::new()
    }
}

pub(super) fn inside(part: &str, why: &str) -> String {
    if why.is_empty() { format!("{part} does not fit") } else { format!("{part}: {why}") }
}

impl Setting for serde_json::Value {
    const SHAPE: Shape = Shape::Any;

    fn parse(value: &Value) -> Result<Self, String> {
        Ok(value.to_json())
    }

    fn unset() -> Self {
        serde_json::Value::Null
    }
}
