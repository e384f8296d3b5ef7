//! The `ipaddr` family of ansible.utils. Like the originals, these give `False` for what is no
//! address and `None` for a question that has no answer.

use super::network::{LINK_LOCAL, LOOPBACK, MULTICAST, Net};
use crate::data::Val;
use crate::jinja::args::room;
use crate::jinja::{Args, Fault, Res, fail};

const NO: Val = Val::Bool(false);

pub fn apply(name: &str, value: &Val, args: &Args) -> Res<Option<Val>> {
    let net = || read(value, 0).map(|(net, _)| net);
    let other = |key| args.bind([key])?[0].required();
    Ok(Some(match name {
        "ipaddr" | "ipv4" | "ipv6" => {
            let [query, version, _] = args.bind(["query", "version", "alias"])?;
            let version = name[3..].parse().map_or_else(|_| version.int_or(0), Ok)?;
            if value.is_none() || matches!(value, Val::Dict(_) | Val::Float(_)) {
                return Err(value.unexpected("an address or a list"));
            }
            ipaddr(value, &query.or("").text(), version)?
        }
        "ipwrap" => {
            let query = args.bind(["query"])?[0].str_or("")?;
            let wrap = |item: &Val| match ipaddr(item, query, 0) {
                Ok(found) if found.truthy() => ipaddr(&found, "wrap", 0),
                _ => Ok(item.clone()),
            };
            match value.as_seq() {
                Some(list) => Val::list(list.read().iter().map(wrap).collect::<Res<Vec<_>>>()?),
                None => wrap(value)?,
            }
        }
        "ipmath" => {
            let net = Net::parse(value.string()?)
                .ok_or_else(|| Fault::invalid("the input is not an IP address"))?;
            let ip = net
                .ip
                .checked_add_signed(whole(other("amount")?)?)
                .filter(|ip| *ip <= net.with_prefix(0).hostmask());
            net.show(ip.ok_or_else(|| Fault::invalid("the result is beyond the last address"))?).into()
        }
        "nthhost" => {
            let index = whole(other("query")?)?;
            net().and_then(|net| Some(net.show(net.nth(index)?))).map_or(NO, Val::from)
        }
        "next_nth_usable" | "previous_nth_usable" => {
            let offset = whole(other("offset")?)?;
            net().map_or(NO, |net| {
                step(net, if name == "next_nth_usable" { offset } else { offset.saturating_neg() })
            })
        }
        "ipsubnet" => net().map_or(Ok(NO), |net| subnet(net, args))?,
        "network_in_network" | "network_in_usable" => {
            let (outer, inner) = (net(), read(other("test")?, 0));
            let fits = |outer: Net, inner: Net| match outer.usable().filter(|_| name == "network_in_usable") {
                Some((first, last)) => first <= inner.first() && inner.last() <= last,
                None => outer.contains(inner),
            };
            outer.zip(inner).is_some_and(|(outer, (inner, _))| fits(outer, inner)).into()
        }
        "reduce_on_network" => {
            let outer = required(other("network")?)?;
            Val::list(
                value
                    .items()?
                    .into_iter()
                    .filter(|item| read(item, 0).is_some_and(|(net, _)| outer.contains(net))),
            )
        }
        "usable_range" => args.bind([]).and_then(|[]| every_address(required(value)?))?,
        "cidr_merge" => merge(value.items()?.iter().map(required).collect::<Res<_>>()?, args)?,
        _ => return Ok(None),
    }))
}

/// The collection converts its arguments, so `'10'` is as good as `10`.
fn whole(value: &Val) -> Res<i128> {
    value.as_str().and_then(|text| text.trim().parse().ok()).map_or_else(|| value.integer(), Ok)
}

fn required(value: &Val) -> Res<Net> {
    value
        .as_str()
        .and_then(Net::parse)
        .ok_or_else(|| Fault::invalid("a value is not an IP address or network"))
}

/// The address, and whether it was written with a prefix. A number is an address too.
fn read(value: &Val, version: i128) -> Option<(Net, bool)> {
    let text = matches!(value, Val::Int(1..) | Val::Str(_) | Val::Verbatim(_)).then(|| value.text())?;
    let numeric = || {
        let (ip, prefix) = text.split_once('/').map_or((&*text, None), |(ip, prefix)| (ip, Some(prefix)));
        let (ip, prefix) = (ip.parse::<u128>().ok()?, prefix.map(str::parse::<u32>).transpose().ok()?);
        let bits = if version == 6 || ip > u32::MAX.into() || prefix > Some(32) { 128 } else { 32 };
        Some(Net { bits, ip, prefix: prefix.unwrap_or(bits) }).filter(|net| net.prefix <= bits)
    };
    Net::parse(&text).or_else(numeric).map(|net| (net, text.contains('/')))
}

/// Despite the filter's name, the network's first and last addresses are among them.
fn every_address(net: Net) -> Res<Val> {
    if net.ip != net.first() {
        return fail("the network has host bits set");
    }
    let count = room(net.hostmask().saturating_add(1), 48)?;
    let addresses = Val::strings((net.first()..=net.last()).map(|ip| net.show(ip)));
    Ok(Val::dict([("usable_ips".into(), addresses), ("number_of_ips".into(), count.into())]))
}

fn step(net: Net, offset: i128) -> Val {
    let ip = net
        .usable()
        .and_then(|(first, last)| net.ip.checked_add_signed(offset).filter(|ip| (first..=last).contains(ip)));
    ip.map(|ip| net.show(ip)).into()
}

fn number(n: u128) -> Val {
    i128::try_from(n).map_or_else(|_| n.to_string().into(), Val::Int)
}

fn ipaddr(value: &Val, query: &str, version: i128) -> Res<Val> {
    if let Some(list) = value.as_seq() {
        let answers = list.read().iter().map(|item| ipaddr(item, query, version)).collect::<Res<Vec<_>>>()?;
        return Ok(Val::list(answers.into_iter().filter(Val::truthy)));
    }
    let Some((net, prefixed)) =
        read(value, version).filter(|(net, _)| version == 0 || net.v6() == (version == 6))
    else {
        return Ok(NO);
    };
    let given = if value.text().contains(['.', ':']) { value.clone() } else { net.to_string().into() };
    let given_if = |holds: bool| Val::from(holds.then(|| given.clone()));
    let (ip, hosts, inside) = (net.show(net.ip), net.hostmask(), net.ip != net.first());
    let usable = || if prefixed { Ok(net.usable()) } else { fail("the input is an address, not a network") };
    Ok(match query {
        "" if prefixed => net.to_string().into(),
        "" => ip.into(),
        "address" | "ip" => (inside || hosts <= 1 || net.v6()).then_some(ip).into(),
        "address/prefix" | "host/prefix" | "gateway" | "gw" | "hostnet" | "router" => {
            if hosts > 1 && (!inside || net.ip == net.last()) { NO } else { net.to_string().into() }
        }
        "bool" => true.into(),
        "broadcast" => (hosts > 1).then(|| net.show(net.last())).into(),
        "cidr" => net.to_string().into(),
        "host" => (inside || hosts <= 1).then(|| net.to_string()).into(),
        "ip/prefix" => (inside || hosts == 1).then(|| net.to_string()).into(),
        "ip_netmask" => (inside || hosts == 1).then(|| format!("{ip} {}", net.show(net.netmask()))).into(),
        "hostmask" | "wildcard" => net.show(hosts).into(),
        "netmask" => net.show(net.netmask()).into(),
        "int" if prefixed => format!("{}/{}", net.ip, net.prefix).into(),
        "int" => number(net.ip),
        "net" => net.is_network().then(|| net.to_string()).into(),
        "network" | "network_id" => net.show(net.first()).into(),
        "subnet" | "network/prefix" => net.cidr().to_string().into(),
        "network_netmask" => format!("{} {}", net.show(net.first()), net.show(net.netmask())).into(),
        "network_wildcard" => format!("{} {}", net.show(net.first()), net.show(hosts)).into(),
        "prefix" => Val::Int(net.prefix.into()),
        "size" => number(hosts.saturating_add(1)),
        "size_usable" => number(net.usable().map_or(0, |(first, last)| last - first + 1)),
        "type" => if net.is_network() { "network" } else { "address" }.into(),
        "version" => Val::Int(if net.v6() { 6 } else { 4 }),
        "first_usable" => usable()?.map(|(first, _)| net.show(first)).into(),
        "last_usable" => usable()?.map(|(_, last)| net.show(last)).into(),
        "range_usable" => {
            usable()?.map(|(first, last)| format!("{}-{}", net.show(first), net.show(last))).into()
        }
        "next_usable" => usable().map(|_| step(net, 1))?,
        "previous_usable" => usable().map(|_| step(net, -1))?,
        "peer" if hosts == 1 || (hosts == 3 && inside && net.ip != net.last()) => {
            net.show(net.ip ^ hosts).into()
        }
        "peer" => return fail("the input is not one end of a point-to-point network"),
        "private" => given_if(!net.is_global()),
        "public" => {
            let mask = (0..=net.bits)
                .map(|p| net.with_prefix(p))
                .any(|n| n.netmask() == net.ip || n.hostmask() == net.ip);
            given_if(net.is_global() && !net.among(MULTICAST) && !mask)
        }
        "loopback" | "lo" => given_if(net.among(LOOPBACK)),
        "link-local" => given_if(net.among(LINK_LOCAL)),
        "multicast" | "unicast" => given_if(net.among(MULTICAST) == (query == "multicast")),
        "ipv4" | "v4" if net.v6() && net.prefix >= 96 && net.among("::/96 ::ffff:0:0/96") => {
            Net { bits: 32, ip: net.ip & 0xffff_ffff, prefix: net.prefix - 96 }.to_string().into()
        }
        "ipv4" | "v4" if net.v6() => NO,
        "ipv6" | "v6" if !net.v6() => {
            Net { bits: 128, ip: 0xffff << 32 | net.ip, prefix: net.prefix + 96 }.to_string().into()
        }
        "wrap" if net.v6() && prefixed => format!("[{ip}]/{}", net.prefix).into(),
        "wrap" if net.v6() => format!("[{ip}]").into(),
        "ipv4" | "v4" | "ipv6" | "v6" | "wrap" => given,
        "revdns" if net.v6() => {
            (format!("{:032x}", net.ip).chars().rev().flat_map(|c| [c, '.']).collect::<String>()
                + "ip6.arpa.")
                .into()
        }
        "revdns" => {
            (ip.rsplit('.').flat_map(|part| [part, "."]).collect::<String>() + "in-addr.arpa.").into()
        }
        _ => match (query.parse(), Net::parse(query)) {
            (Ok(_), _) if hosts == 0 => ipaddr(value, "", 0)?,
            (Ok(index), _) => net.nth(index).map_or(NO, |ip| Net { ip, ..net }.to_string().into()),
            (_, Some(outer)) => given_if(outer.contains(net)),
            _ => return fail("the query is unknown"),
        },
    })
}

fn subnet(net: Net, args: &Args) -> Res<Val> {
    let [query, index] = args.bind(["query", "index"])?;
    let (net, query, index) =
        (net.cidr(), query.or("").text().into_owned(), index.given().map(whole).transpose()?);
    if query.is_empty() {
        return Ok(net.to_string().into());
    }
    let Ok(prefix) = query.parse::<u32>() else {
        let outer = Net::parse(&query).filter(|outer| outer.contains(net));
        let outer =
            outer.ok_or_else(|| Fault::invalid("the input is not in the network that the argument names"))?;
        let place = (net.ip - outer.first()).checked_shr(net.bits - net.prefix).unwrap_or(0);
        return Ok(place.saturating_add(1).to_string().into());
    };
    if prefix > net.bits {
        return Ok(NO);
    }
    if net.hostmask() == 0 {
        // An address has the networks around it, widest first.
        let at = crate::jinja::operators::position(index.unwrap_or(0), (net.bits - prefix) as usize);
        return Ok(at.map_or(NO, |at| net.with_prefix(prefix + at as u32).cidr().to_string().into()));
    }
    let Some(extra) = prefix.checked_sub(net.prefix) else {
        return if index.is_some() {
            Ok(NO)
        } else {
            fail("the subnets asked for are larger than the network")
        };
    };
    // The subnets are numbered like the addresses of a network that has as many.
    let numbers = Net { bits: 128, ip: 0, prefix: 128 - extra };
    Ok(match index.map(|index| numbers.nth(index)) {
        None => numbers.hostmask().saturating_add(1).to_string().into(),
        Some(None) => NO,
        Some(Some(n)) => Net { ip: net.ip + n.checked_shl(net.bits - prefix).unwrap_or(0), prefix, ..net }
            .to_string()
            .into(),
    })
}

fn merge(nets: Vec<Net>, args: &Args) -> Res<Val> {
    let mut nets: Vec<Net> = nets.into_iter().map(Net::cidr).collect();
    nets.sort_unstable();
    if args.bind(["action"])?[0].str_or("merge")? == "span" {
        let mut wider = nets
            .first()
            .into_iter()
            .flat_map(|net| (0..=net.prefix).rev().map(|p| net.with_prefix(p).cidr()));
        return Ok(wider
            .find(|outer| nets.iter().all(|net| outer.contains(*net)))
            .map(|net| net.to_string())
            .into());
    }
    let mut merged: Vec<Net> = Vec::new();
    for mut net in nets {
        if merged.last().is_some_and(|last| last.contains(net)) {
            continue;
        }
        let parent = |net: Net| net.with_prefix(net.prefix.saturating_sub(1)).cidr();
        while merged.pop_if(|last| last.prefix == net.prefix && parent(*last) == parent(net)).is_some() {
            net = parent(net);
        }
        merged.push(net);
    }
    Ok(Val::strings(merged.iter().map(Net::to_string)))
}

/// The tests of ansible.utils, or `None` for another name.
pub fn test(name: &str, value: &Val, args: &Args) -> Res<Option<bool>> {
    let net = value.as_str().and_then(Net::parse);
    let network = net.filter(|net| net.ip == net.first());
    let address = net.filter(|_| !value.text().contains('/'));
    let other = || args.bind(["network"])?[0].required();
    let inside =
        |outer: &Val| required(outer).is_ok_and(|outer| network.is_some_and(|net| outer.contains(net)));
    Ok(Some(match name {
        "ip" => network.is_some(),
        "ipv4" | "ipv6" => network.is_some_and(|net| net.v6() == (name == "ipv6")),
        "ip_address" => address.is_some(),
        "ipv4_address" | "ipv6_address" => address.is_some_and(|net| net.v6() == (name == "ipv6_address")),
        "private" | "public" => {
            address.is_some_and(|net| !net.among("100.64.0.0/10") && net.is_global() == (name == "public"))
        }
        "loopback" => address.is_some_and(|net| net.among(LOOPBACK)),
        "multicast" => address.is_some_and(|net| net.among(MULTICAST)),
        "unspecified" => address.is_some_and(|net| net.ip == 0),
        "in_network" | "subnet_of" => inside(other()?),
        "in_any_network" => other()?.items()?.iter().any(inside),
        "in_one_network" => other()?.items()?.iter().filter(|outer| inside(outer)).count() == 1,
        "supernet_of" => required(other()?).is_ok_and(|inner| network.is_some_and(|net| net.contains(inner))),
        _ => return Ok(None),
    }))
}
