//! A host's facts under the names that Ansible gives them, for templates.

use std::net::IpAddr;

use indexmap::IndexMap;
use ipnet::IpNet;
use kubeplant_inventory::Value;
use kubeplant_protocol::{Address, Link, Route, System};

fn map<const N: usize>(entries: [(&str, Value); N]) -> IndexMap<String, Value> {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

fn text(value: impl ToString) -> Value {
    Value::String(value.to_string())
}

/// The default route of one family, with its link and the address that it leaves from.
pub(super) fn default_route(system: &System, v4: bool) -> Option<(&Route, &Link, Address)> {
    let defaults = system.routes.iter().filter(|route| route.to.prefix == 0 && route.to.ip.is_ipv4() == v4);
    let route = defaults.filter(|route| !route.link.is_empty()).min_by_key(|route| route.metric)?;
    let link = system.links.iter().find(|link| link.name == route.link)?;
    let usable = || {
        link.addresses.iter().filter(|address| address.ip.is_ipv4() == v4 && !is_link_local_v6(address.ip))
    };
    let toward_gateway = |address: &&Address| route.via.is_some_and(|via| network(address).contains(&via));
    let source =
        system.links.iter().flat_map(|link| &link.addresses).find(|address| Some(address.ip) == route.source);
    let address = source.or_else(|| usable().find(toward_gateway)).or_else(|| usable().next())?;
    Some((route, link, *address))
}

fn is_link_local_v6(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

fn network(address: &Address) -> IpNet {
    IpNet::new(address.ip, address.prefix).unwrap_or(address.ip.into())
}

fn address_facts(address: &Address) -> IndexMap<String, Value> {
    let network = network(address);
    map([
        ("address", text(address.ip)),
        ("prefix", text(address.prefix)),
        ("netmask", text(network.netmask())),
        ("network", text(network.network())),
        ("broadcast", text(network.broadcast())),
    ])
}

fn default_facts(system: &System, v4: bool) -> Value {
    let Some((route, link, address)) = default_route(system, v4) else { return Value::Map(IndexMap::new()) };
    let mut facts = address_facts(&address);
    facts.extend(map([
        ("interface", text(&link.name)),
        ("alias", text(&link.name)),
        ("macaddress", text(&link.mac)),
        ("mtu", Value::Int(link.mtu.into())),
    ]));
    facts.extend(route.via.map(|via| ("gateway".to_owned(), text(via))));
    Value::Map(facts)
}

fn link_facts(link: &Link) -> Value {
    let family = |v4: bool| {
        link.addresses.iter().filter(move |a| a.ip.is_ipv4() == v4).map(|a| Value::Map(address_facts(a)))
    };
    let mut facts = map([
        ("device", text(&link.name)),
        ("active", Value::Bool(link.up)),
        ("macaddress", text(&link.mac)),
        ("mtu", Value::Int(link.mtu.into())),
        ("ipv6", Value::List(family(false).collect())),
        ("ipv4_secondaries", Value::List(family(true).skip(1).collect())),
    ]);
    facts.extend(family(true).next().map(|address| ("ipv4".to_owned(), address)));
    Value::Map(facts)
}

/// Ansible's names for a distribution and its family.
fn distribution(system: &System) -> (String, &'static str) {
    let release = |key: &str| system.os_release.get(key).map_or("", String::as_str);
    let name = match release("ID") {
        "rhel" => "RedHat",
        "ol" => "OracleLinux",
        "amzn" => "Amazon",
        "almalinux" => "AlmaLinux",
        "linuxmint" | "opensuse-leap" | "opensuse-tumbleweed" | "sles" => release("NAME"),
        _ => release("NAME").split(' ').next().unwrap_or_default(),
    };
    let family = [release("ID")].into_iter().chain(release("ID_LIKE").split(' ')).find_map(|id| match id {
        "debian" | "ubuntu" => Some("Debian"),
        "rhel" | "fedora" | "centos" => Some("RedHat"),
        "suse" | "opensuse" => Some("Suse"),
        "flatcar" => Some("Flatcar"),
        _ => None,
    });
    (name.to_owned(), family.unwrap_or("Linux"))
}

pub(super) fn short_hostname(system: &System) -> &str {
    system.hostname.split('.').next().unwrap_or_default()
}

pub(super) fn ansible_facts(system: &System) -> IndexMap<String, Value> {
    let release = |key: &str| system.os_release.get(key).map_or("", String::as_str);
    let (distribution, family) = distribution(system);
    let addresses = |v4: bool| {
        let all = system.links.iter().flat_map(|link| &link.addresses).map(|address| address.ip);
        Value::List(all.filter(|ip| ip.is_ipv4() == v4 && !ip.is_loopback()).map(text).collect())
    };
    let mut facts = map([
        ("ansible_hostname", text(short_hostname(system))),
        ("ansible_nodename", text(&system.hostname)),
        ("ansible_fqdn", text(&system.hostname)),
        ("ansible_domain", text(system.hostname.split_once('.').map_or("", |(_, domain)| domain))),
        ("ansible_machine_id", text(&system.machine_id)),
        ("ansible_system", text("Linux")),
        ("ansible_architecture", text(&system.architecture)),
        ("ansible_machine", text(&system.architecture)),
        ("ansible_kernel", text(&system.kernel)),
        ("ansible_service_mgr", text(if system.systemd { "systemd" } else { "service" })),
        ("ansible_os_family", text(family)),
        ("ansible_distribution", text(distribution)),
        ("ansible_distribution_version", text(release("VERSION_ID"))),
        (
            "ansible_distribution_major_version",
            text(release("VERSION_ID").split('.').next().unwrap_or_default()),
        ),
        ("ansible_distribution_release", text(release("VERSION_CODENAME"))),
        ("ansible_processor_vcpus", Value::Int(system.cpus.into())),
        ("ansible_processor_nproc", Value::Int(system.cpus.into())),
        ("ansible_memtotal_mb", Value::Int((system.memory_bytes >> 20) as i64)),
        ("ansible_default_ipv4", default_facts(system, true)),
        ("ansible_default_ipv6", default_facts(system, false)),
        ("ansible_all_ipv4_addresses", addresses(true)),
        ("ansible_all_ipv6_addresses", addresses(false)),
        ("ansible_interfaces", Value::List(system.links.iter().map(|link| text(&link.name)).collect())),
    ]);
    for link in &system.links {
        facts.entry(format!("ansible_{}", link.name.replace('-', "_"))).or_insert_with(|| link_facts(link));
    }
    facts
}

/// What the defaults need to be evaluated for a host that has not been observed.
pub(super) fn assumed_facts() -> IndexMap<String, Value> {
    map([("ansible_system", text("Linux")), ("ansible_architecture", text("x86_64"))])
}
