//! Whether the hosts have the addresses and routes that the cluster counts on.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::finding::list;
use crate::render::routed;
use crate::spec::{Host, Spec, url_address};
use crate::world::{HostState, World, readings};
use crate::{Finding, Findings};

pub(super) fn check(spec: &Spec, world: &World, host: &Host, state: &HostState) -> Vec<Finding> {
    let own = changed(host, state).or_else(|| address(spec, world, host, state));
    let route = own.is_none().then(|| service_route(spec, host, state)).flatten();
    own.into_iter().chain(ipv6(spec, host, state)).chain(route).chain(overlap(spec, host, state)).collect()
}

fn held(state: &HostState, ipv4: bool) -> impl Iterator<Item = String> {
    state
        .addresses(ipv4)
        .filter(|(_, link)| !routed::is_pod_link(link))
        .map(|(ip, link)| format!("{ip} on {link}"))
}

/// The address that the host's components were set up with, if it is no longer the host's.
pub fn lost_address(host: &Host, state: &HostState) -> Option<IpAddr> {
    let etcd = state.etcd_option("listen-peer-urls").and_then(url_address).filter(|_| host.etcd.is_some());
    let kubelet = state.kubelet_addresses().next().filter(|_| host.is_node());
    etcd.or(kubelet)
        .filter(|ip| state.is_installed(host) && !ip.is_unspecified() && state.link_of(*ip).is_none())
}

fn changed(host: &Host, state: &HostState) -> Option<Finding> {
    let was = lost_address(host, state)?;
    let finding = Finding::error(
        "node.address-changed",
        format!("the host was installed at {was}, and no longer has that address"),
    );
    Some(
        finding
            .with_all("has", held(state, was.is_ipv4()))
            .fix(format!("give the host {was} again, and reserve it in DHCP or make it static")),
    )
}

fn address(spec: &Spec, world: &World, host: &Host, state: &HostState) -> Option<Finding> {
    let [ip, access_ip] = host.address_variables();
    let finding = if spec.has_ipv4() && state.addresses(true).next().is_none() {
        Finding::error("inventory.ipv6-only", "the host has no IPv4 address but loopback")
            .fix("give it one; or, for a cluster without IPv4, set ipv4_stack: false and ipv6_stack: true")
    } else if !host.has_address() {
        Finding::error("net.no-default-route", "the host has no default route to take its address from")
            .fix(format!("add a default route, and set {ip} for the host"))
    } else if state.link_of(host.ip).is_some() {
        return None;
    } else if let Some((other, _)) =
        world.reached(&spec.hosts).find(|(_, state)| state.link_of(host.ip).is_some())
    {
        Finding::error(
            "inventory.stale-facts",
            format!("{ip} is {}, but that address is now {}'s", host.ip, other.name),
        )
        .fix(format!("correct {ip}, or leave it out: kubeplant asks each host for its address on every run"))
    } else {
        Finding::error("inventory.address-not-local", format!("{ip} is {}, but the host has no such address", host.ip))
            .fix(format!("set {ip} to one of the host's own addresses; a floating address belongs in {access_ip} or ansible_host"))
    };
    Some(finding.with_all("has", held(state, spec.has_ipv4())))
}

fn ipv6(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    spec.second_family().filter(|_| host.is_node())?;
    let finding = match host.ipv6 {
        Some(own) if state.link_of(own.ip).is_some() => return None,
        Some(own) => Finding::error(
            "inventory.address-not-local",
            format!("ip6 is {}, but the host has no such address", own.ip),
        )
        .fix("set ip6 to one of the host's own addresses; a floating address belongs in access_ip6"),
        None => Finding::error(
            "net.no-default-route",
            "ipv6_stack is true, and the host has no IPv6 default route to take its address from",
        )
        .fix("give the host an IPv6 address, and set ip6 for it"),
    };
    Some(finding.with_all("has", held(state, false)))
}

/// kube-proxy rewrites a packet only after the kernel has found a route for it.
fn service_route(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    let said = state.reading(readings::SERVICE_ROUTE).filter(|said| said.starts_with("RTNETLINK"))?;
    let services = spec.services();
    let link = state.link_of(host.ip).map_or("LINK", |link| &link.name);
    let finding = Finding::error(
        "net.no-default-route",
        format!("no route covers {services}, so the host could reach no Service"),
    );
    Some(finding.with("saw", said).fix(format!(
        "add a default route, or run this and add the same to the host's network configuration:\nip route replace {services} dev {link}"
    )))
}

/// A route that is no wider than a range would take the cluster's traffic, or lose its own to it.
fn overlap(spec: &Spec, host: &Host, state: &HostState) -> Vec<Finding> {
    let [pods, services] = spec.range_variables();
    let ranges = [(pods, spec.pods()), (services, spec.services())];
    let own = state
        .system
        .routes
        .iter()
        .filter(|route| host.is_node() && !route.link.is_empty() && !routed::is_pod_link(&route.link));
    let networks: Vec<(IpNet, &kubeplant_protocol::Route)> =
        own.filter_map(|route| Some((IpNet::new(route.to.ip, route.to.prefix).ok()?, route))).collect();
    let is_free = |range: &IpNet| {
        let taken = networks.iter().map(|(network, _)| network).filter(|network| network.prefix_len() >= 8);
        !taken
            .chain(ranges.iter().map(|(_, range)| range))
            .any(|other| other.contains(range) || range.contains(other))
    };
    let finding = |(name, range): &(&str, IpNet)| {
        // A pod network's routes to the other nodes' pods go through a gateway.
        let clashes = |(network, route): &&(IpNet, &kubeplant_protocol::Route)| {
            let is_users = *name == pods && !spec.is_routed();
            let is_for_pods = is_users || state.has_kubelet() || route.protocol == routed::PROTOCOL;
            let for_cluster = network == range || (route.via.is_some() && is_for_pods);
            range.contains(network) && (!for_cluster || network.contains(&host.ip))
        };
        let (network, route) = networks.iter().find(clashes)?;
        let starts: [[u8; 4]; 6] = [
            [10, 233, 64, 0],
            [10, 233, 0, 0],
            [10, 244, 0, 0],
            [10, 96, 0, 0],
            [172, 20, 0, 0],
            [100, 64, 0, 0],
        ];
        let free = starts
            .into_iter()
            .filter_map(|start| IpNet::new(start.into(), range.prefix_len().min(18)).ok())
            .map(|free| free.trunc())
            .find(is_free);
        let example =
            free.filter(|_| spec.has_ipv4()).map(|free| format!(", such as {free}")).unwrap_or_default();
        let message = format!(
            "{name} is {range}, which holds the network {network} that the host has on {}",
            route.link
        );
        Some(
            Finding::error("inventory.cidr-overlap", message)
                .fix(format!("set {name} to a range that the hosts' networks do not use{example}")),
        )
    };
    ranges.iter().filter_map(finding).collect()
}

/// The hosts that took the same address from their default routes, as behind a hypervisor's NAT.
pub(super) fn shared(spec: &Spec, world: &World, findings: &mut Findings) {
    let mut holders: BTreeMap<IpAddr, Vec<&Host>> = BTreeMap::new();
    for (host, _) in world.reached(&spec.hosts).filter(|(host, state)| state.link_of(host.ip).is_some()) {
        holders.entry(host.ip).or_default().push(host);
    }
    for (ip, hosts) in holders.into_iter().filter(|(_, hosts)| hosts.len() > 1) {
        let names = || hosts.iter().map(|host| &host.name);
        let message =
            format!("{} have the same address, {ip}, on the links of their default routes", list(names()));
        findings.push(
            elsewhere(world, Finding::error("inventory.wrong-interface", message), &hosts).on_all(names()),
        );
    }
}

/// Adds the addresses at which the hosts' peers do reach them.
pub(super) fn elsewhere(world: &World, finding: Finding, hosts: &[&Host]) -> Finding {
    let reached =
        hosts.iter().filter_map(|host| Some((&host.name, *world.network.detours.get(&host.name)?.first()?)));
    let variable = hosts.first().map_or("ip", |host| host.address_variables()[0]);
    let lines: String = reached.map(|(name, ip)| format!("\n{name} {variable}={ip}")).collect();
    match lines.is_empty() {
        true => finding
            .fix(format!("set {variable} for each host to its address on the network that the hosts share")),
        false => finding
            .fix(format!("set {variable} to the address at which the others do reach the host:{lines}")),
    }
}
