//! The filters of ansible.utils for MAC addresses.

use super::network::Net;
use crate::data::Val;
use crate::jinja::{Args, Res, fail};

/// The ways to write an address: the separators, the number of words, and the digits in a word.
const FORMS: [(&str, usize, std::ops::RangeInclusive<usize>); 4] =
    [(":-", 6, 1..=2), (":-.", 3, 1..=4), (":-", 2, 5..=6), (":", 1, 11..=12)];

pub fn apply(name: &str, value: &Val, args: &Args) -> Res<Option<Val>> {
    if !["hwaddr", "macaddr", "slaac"].contains(&name) {
        return Ok(None);
    }
    let query = args.bind(["query", "alias"])?[0].given().map(Val::text).unwrap_or_default();
    if name == "slaac" {
        let network = Net::parse(&value.text()).filter(|net| net.v6());
        let address = network.zip(read(&query)?).and_then(|(net, mac)| slaac(net, mac));
        return Ok(Some(address.map_or(Val::Bool(false), Val::from)));
    }
    let text = value.text();
    Ok(Some(match (read(&text)?, &*query) {
        (None, "" | "bool") => Val::None,
        (None, _) => return fail("the input is not a hardware address"),
        (Some(_), "") => Val::from(&*text),
        (Some(_), "bool") => true.into(),
        (Some(mac), "int") => Val::Int(mac.into()),
        (Some(mac), "bare") => format!("{mac:012X}").into(),
        (Some(mac), "cisco") => words(mac, 4, 4, ".").into(),
        (Some(mac), "eui48" | "win") => words(mac, 2, 2, "-").to_uppercase().into(),
        (Some(mac), "linux") => words(mac, 2, 2, ":").into(),
        (Some(mac), "unix") => words(mac, 2, 1, ":").into(),
        (Some(mac), "pgsql" | "postgresql" | "psql") => words(mac, 6, 6, ":").into(),
        _ => return fail("the query is unknown"),
    }))
}

fn read(text: &str) -> Res<Option<u64>> {
    let split = |separator: char, count: usize, digits: &std::ops::RangeInclusive<usize>| {
        let words: Vec<&str> = text.split(separator).collect();
        let fits = |word: &&str| digits.contains(&word.len()) && word.bytes().all(|b| b.is_ascii_hexdigit());
        (words.len() == count && words.iter().all(fits)).then_some(words)
    };
    for (separators, count, digits) in &FORMS {
        if let Some(words) = separators.chars().find_map(|separator| split(separator, *count, digits)) {
            let add = |mac: u64, word| Some(mac << (48 / count) | u64::from_str_radix(word, 16).ok()?);
            return Ok(words.into_iter().try_fold(0, add));
        }
    }
    let long = [(8, 1..=2), (4, 1..=4), (1, 16..=16)].iter().any(|(count, digits)| {
        ":-."
            .chars()
            .any(|separator| (separator, *count) != ('.', 8) && split(separator, *count, digits).is_some())
    });
    // netaddr takes a dotted IPv4 address for a long one too, and other digits for a number.
    match text.parse::<u64>() {
        Ok(number) if !long && number >> 48 == 0 => Ok(Some(number)),
        number if long || number.is_ok() => fail("only hardware addresses of 48 bits are supported"),
        _ => Ok(None),
    }
}

/// The address in words of `digits` hexadecimal digits, each padded to `width`.
fn words(mac: u64, digits: usize, width: usize, separator: &str) -> String {
    let word = |i: usize| format!("{:0width$x}", mac >> (4 * digits * i) & ((1 << (4 * digits)) - 1));
    (0..12 / digits).rev().map(word).collect::<Vec<_>>().join(separator)
}

/// The network's address plus the modified EUI-64 of RFC 4291.
fn slaac(net: Net, mac: u64) -> Option<String> {
    let interface = (mac >> 24 << 40 | 0xfffe << 24 | mac & 0xff_ffff) ^ 1 << 57;
    net.first().checked_add(interface.into()).map(|ip| net.show(ip))
}
