//! The addresses that the inventory gives its hosts.

use std::net::{IpAddr, Ipv4Addr};

use indexmap::IndexMap;

use super::{Scope, some_of};
use crate::finding::Finding;
use crate::spec::{BASTION, Host};

const SSH: [&str; 2] = ["ansible_ssh_host", "ansible_host"];

pub(super) fn check(scope: &mut Scope) {
    for host in &scope.spec.hosts {
        reachable(scope, &host.name, &host.ssh_address);
        usable(scope, host);
    }
    if scope.reader.inventory.host_origin(BASTION).is_some()
        && let Some(address) = SSH.iter().find_map(|name| scope.reader.read::<Option<String>>(BASTION, name))
    {
        reachable(scope, BASTION, &address);
    }
    distinct(scope);
    distinct_logins(scope);
}

/// Whether the text is a sample's stand-in, such as x.x.x.x, 10.0.0.X or <address>.
fn is_placeholder(address: &str) -> bool {
    let blank = |part: &&str| !part.is_empty() && part.chars().all(|c| "xXyYzZ*?".contains(c));
    let parts: Vec<&str> = address.split('.').collect();
    let dotted = parts.len() == 4
        && parts.iter().all(|part| blank(part) || part.parse::<u16>().is_ok())
        && address.parse::<Ipv4Addr>().is_err();
    let word = address.to_lowercase().replace(['-', '_'], "");
    dotted || address.contains(['<', '>', ' ']) || ["changeme", "replaceme", "todo"].contains(&&*word)
}

fn reachable(scope: &mut Scope, host: &str, address: &str) {
    if is_placeholder(address) {
        let finding = Finding::error(
            "inventory.address-placeholder",
            format!("{host} has {address} in place of an address"),
        );
        scope.report_on(
            host,
            &SSH,
            finding.fix("set ansible_host to the host's real address, or take the host out"),
        );
    } else if let Some(fix) = malformed(address) {
        // The text is not repeated: what stands before an @ may hold a password.
        let message = format!("the address of {host} is neither an IP address nor a host's name");
        scope.report_on(host, &SSH, Finding::error("inventory.address-malformed", message).fix(fix));
    }
}

/// The fix for what ssh cannot take as a host. An alias in ssh's configuration may be almost any word.
fn malformed(address: &str) -> Option<&'static str> {
    let target = address.rsplit('@').next().unwrap_or(address);
    if address.contains([',', '=', ';', '"', '\'']) {
        Some("give ansible_host one address, and separate a host's variables with spaces")
    } else if address.contains("://")
        || target.split_once('/').is_some_and(|(ip, _)| ip.parse::<IpAddr>().is_ok())
    {
        Some("give ansible_host the bare address, with no scheme and no prefix length")
    } else if target.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) {
        Some("put the port in ansible_port")
    } else {
        None
    }
}

fn usable(scope: &mut Scope, host: &Host) {
    for (name, address) in host.address_variables().into_iter().zip([host.given.ip, host.given.access_ip]) {
        let Some(address) = address else { continue };
        let is_special = match address {
            IpAddr::V4(ip) => ip.is_broadcast(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        if address.is_loopback() || address.is_unspecified() || address.is_multicast() || is_special {
            let message =
                format!("{name} is {address}, at which no other host and no pod can reach this one");
            let finding = Finding::error("inventory.address-unusable", message);
            scope.report_on(
                &host.name,
                &[name],
                finding.fix(format!("set {name} to the host's address on the cluster's network")),
            );
        }
    }
}

fn distinct(scope: &mut Scope) {
    let mut holders: IndexMap<IpAddr, Vec<&str>> = IndexMap::new();
    // An address that only the host gave is judged with its other addresses at hand.
    for host in &scope.spec.hosts {
        let addresses =
            host.given.ip.into_iter().chain(host.given.access_ip.filter(|ip| Some(*ip) != host.given.ip));
        addresses
            .filter(|ip| !ip.is_unspecified())
            .for_each(|ip| holders.entry(ip).or_default().push(&host.name));
    }
    for (address, hosts) in holders.into_iter().filter(|(_, hosts)| hosts.len() > 1) {
        let finding = Finding::error(
            "inventory.address-duplicate",
            format!("{} have the same address, {address}", some_of(&hosts)),
        );
        let Some(host) = scope.spec.host(hosts[1]) else { continue };
        let second = host.address_variables()[usize::from(host.ip != address)];
        scope.report_on(hosts[1], &[second], finding.fix(format!("give each host its own {second}")));
    }
}

/// One address may lead to several machines, through different ports or hops.
fn distinct_logins(scope: &mut Scope) {
    const ROUTE: [&str; 5] = [
        "ansible_port",
        "ansible_ssh_port",
        "ansible_ssh_args",
        "ansible_ssh_common_args",
        "ansible_ssh_extra_args",
    ];
    let mut by_address: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for host in scope.spec.hosts.iter().filter(|host| !is_placeholder(&host.ssh_address)) {
        by_address.entry(&host.ssh_address).or_default().push(&host.name);
    }
    let mut by_route: IndexMap<_, Vec<&str>> = IndexMap::new();
    for (address, hosts) in by_address.into_iter().filter(|(_, hosts)| hosts.len() > 1) {
        for host in hosts {
            let route = ROUTE.map(|name| scope.reader.resolve(host, name).map(|found| found.value.to_text()));
            by_route.entry((address, route)).or_default().push(host);
        }
    }
    for ((address, _), hosts) in by_route.into_iter().filter(|(_, hosts)| hosts.len() > 1) {
        let finding = Finding::error(
            "inventory.address-duplicate",
            format!("{} are the same machine, {address}", some_of(&hosts)),
        );
        scope.report_on(
            hosts[1],
            &SSH,
            finding.fix("list the machine once, under one name, in each group that it belongs to"),
        );
    }
}
