//! Zones and resolvers with which CoreDNS or the cache would not start, or that no pod would be led to.

use std::net::{IpAddr, SocketAddr};

use super::Scope;
use crate::Finding;
use crate::render::corefile::is_cluster_dns;
use crate::settings::Word;
use crate::settings::dns::Zone;

pub(super) fn check(scope: &mut Scope) {
    let (spec, cache) = (scope.spec, scope.spec.features.nodelocaldns.as_ref());
    let (of_coredns, of_cache) = (
        &spec.dns.coredns_external_zones[..],
        cache.map_or(&[][..], |cache| &cache.nodelocaldns_external_zones),
    );
    let mut refuse = |name: &str, wrong: Option<String>, fix: &str| {
        if let Some(wrong) = wrong.filter(|_| scope.sound(&[name])) {
            scope.report(&[name], Finding::error("setting.invalid", format!("{name} {wrong}")).fix(fix));
        }
    };
    for (name, zones) in [("coredns_external_zones", of_coredns), ("nodelocaldns_external_zones", of_cache)] {
        refuse(
            name,
            zones.iter().find_map(fault),
            "give each entry its zones, and addresses as its nameservers",
        );
    }
    let leads_back = |server: &Word| {
        let at = address(server)
            .filter(|at| at.port() == 53 && (at.ip().is_loopback() || is_cluster_dns(spec, &at.ip())));
        at.map(|_| format!("has {server}, which leads a pod back to itself or to the cluster's DNS"))
    };
    let wrong =
        spec.dns.upstream_dns_servers.iter().find_map(|server| no_address(server).or(leads_back(server)));
    refuse("upstream_dns_servers", wrong, "name resolvers outside the cluster, by their addresses");

    let names = |zones: &'_ [Zone]| zones.iter().flat_map(|own| own.zones.clone()).collect::<Vec<_>>();
    let (cached, name) = (names(of_cache), "coredns_external_zones");
    if let Some(zone) = names(of_coredns).iter().find(|zone| cache.is_some() && !cached.contains(zone)) {
        let message = format!(
            "{name} has no effect on pods for {zone}, since they ask the cache, and that asks upstream"
        );
        scope.report(
            &[name],
            Finding::warning("setting.idle", message).fix("list it in nodelocaldns_external_zones too"),
        );
    }
}

fn fault(zone: &Zone) -> Option<String> {
    match zone.zones.is_empty() || zone.nameservers.is_empty() {
        true => Some("has an entry without zones or without nameservers".into()),
        false => zone.nameservers.iter().find_map(no_address),
    }
}

/// CoreDNS also takes the path of a resolv.conf.
fn no_address(server: &Word) -> Option<String> {
    (address(server).is_none() && !server.starts_with('/'))
        .then(|| format!("has {server}, which is no IP address"))
}

fn address(server: &str) -> Option<SocketAddr> {
    let server = server.split_once("://").map_or(server, |(_, rest)| rest);
    server.parse().ok().or_else(|| Some((server.trim_matches(['[', ']']).parse::<IpAddr>().ok()?, 53).into()))
}
