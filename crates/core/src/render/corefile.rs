//! The configurations of CoreDNS and of the node-local cache, as the data of their ConfigMaps.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::settings::dns::{CacheSettings, Zone};
use crate::spec::Spec;
use crate::world::World;

/// Whether only a running cluster answers at this resolver's address. The constant is Kubespray's node-local cache.
pub fn is_cluster_dns(spec: &Spec, server: &IpAddr) -> bool {
    let is_cache = spec.features.nodelocaldns.as_ref().is_some_and(|cache| cache.nodelocaldns_ip == *server);
    spec.services().contains(server) || is_cache || *server == IpAddr::from([169, 254, 25, 10])
}

/// Where other names go. CoreDNS will not start on a resolv.conf that is empty or leads back to it.
fn upstreams(spec: &Spec, world: &World) -> Vec<String> {
    if !spec.dns.upstream_dns_servers.is_empty() {
        return spec.dns.upstream_dns_servers.iter().map(ToString::to_string).collect();
    }
    let per_node: Vec<_> = world
        .reached(spec.nodes())
        .map(|(host, state)| state.nameservers(state.pod_resolv_conf(host)))
        .collect();
    let leads_back = |server: &IpAddr| server.is_loopback() || is_cluster_dns(spec, server);
    let is_usable = |servers: &Vec<IpAddr>| !servers.is_empty() && !servers.iter().any(leads_back);
    let resolver = spec.features.resolver.as_ref();
    if resolver.is_none() && per_node.iter().all(is_usable) {
        return vec!["/etc/resolv.conf".to_owned()];
    }
    let found: BTreeSet<IpAddr> = per_node.into_iter().flatten().collect();
    let all: IndexSet<IpAddr> =
        resolver.iter().flat_map(|own| own.nameservers.clone()).chain(found).collect();
    // CoreDNS takes no more.
    all.iter().filter(|server| !leads_back(server)).take(15).map(ToString::to_string).collect()
}

fn words(words: &[impl ToString]) -> String {
    words.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

fn lines<const N: usize>(lines: [&str; N]) -> Vec<String> {
    lines.map(String::from).into()
}

/// A directive with its options, if it has any.
fn block(head: &str, body: Vec<String>) -> Vec<String> {
    if body.is_empty() {
        return vec![head.to_owned()];
    }
    let body = body.into_iter().map(|line| format!("    {line}"));
    [format!("{head} {{")].into_iter().chain(body).chain(["}".to_owned()]).collect()
}

fn when(holds: bool, line: impl Into<String>) -> Vec<String> {
    Vec::from_iter(holds.then(|| line.into()))
}

fn forward(spec: &Spec, world: &World, own: Vec<String>) -> Vec<String> {
    let (servers, extra) = (upstreams(spec, world), &spec.dns.dns_upstream_forward_extra_opts);
    if servers.is_empty() {
        return Vec::new();
    }
    let extra = extra
        .iter()
        .map(|(name, value)| format!("{name} {}", value.as_deref().unwrap_or_default()).trim().to_owned());
    [
        block(&format!("forward . {}", words(&servers)), own.into_iter().chain(extra).collect()),
        lines(["loop"]),
    ]
    .concat()
}

fn hosts(spec: &Spec) -> Vec<String> {
    if spec.dns.dns_etchosts.0.is_empty() {
        Vec::new()
    } else {
        block("hosts /etc/coredns/hosts", lines(["fallthrough"]))
    }
}

fn zone(spec: &Spec, zone: &Zone, cache: u32, more: Vec<String>) -> Vec<String> {
    let rewrites = zone.rewrite.iter().map(|rule| format!("rewrite {rule}")).collect();
    let own = vec![
        format!("forward . {}", words(&zone.nameservers)),
        format!("cache {}", zone.cache.unwrap_or(cache)),
    ];
    block(&words(&zone.zones), [more, rewrites, own, lines(["log", "reload"]), hosts(spec)].concat())
}

fn data(spec: &Spec, corefile: Vec<String>) -> Value {
    let mut data = json!({"Corefile": corefile.join("\n") + "\n"});
    if !spec.dns.dns_etchosts.0.is_empty() {
        data["hosts"] = (spec.dns.dns_etchosts.0.join("\n") + "\n").into();
    }
    data
}

pub fn of_cluster(spec: &Spec, world: &World) -> Value {
    let (d, domain) = (&spec.dns, &spec.cluster.dns_domain);
    let errors = block("errors", d.coredns_additional_error_config.0.clone());
    let reverse = d.enable_coredns_reverse_dns_lookups;
    let domains = [
        vec![domain.to_string()],
        Vec::from_iter(d.coredns_kubernetes_extra_domains.clone()),
        when(reverse, "in-addr.arpa ip6.arpa"),
    ];
    let options = [
        lines(["pods insecure"]),
        when(d.enable_coredns_k8s_endpoint_pod_names, "endpoint_pod_names"),
        when(reverse, "fallthrough in-addr.arpa ip6.arpa"),
        d.coredns_kubernetes_extra_opts.clone(),
    ];
    let main = [
        d.coredns_additional_configs.0.clone(),
        errors.clone(),
        block("health", lines(["lameduck 5s"])),
        d.coredns_rewrite_block.0.clone(),
        d.old_dns_domains
            .iter()
            .map(|old| format!("rewrite name suffix {old} {domain} answer auto"))
            .collect(),
        lines(["ready"]),
        block(&format!("kubernetes {}", words(&domains.concat())), options.concat()),
        lines(["prometheus :9153"]),
        forward(spec, world, lines(["prefer_udp", "max_concurrent 1000"])),
        when(d.enable_coredns_k8s_external, format!("k8s_external {}", d.coredns_k8s_external_zone)),
        d.coredns_default_zone_cache_block.0.clone(),
        lines(["reload", "loadbalance"]),
        hosts(spec),
    ];
    let zones = d
        .coredns_external_zones
        .iter()
        .flat_map(|own| zone(spec, own, 5, [errors.clone(), lines(["loadbalance"])].concat()));
    data(spec, zones.chain(block(".:53", main.concat())).collect())
}

pub fn of_cache(spec: &Spec, c: &CacheSettings, world: &World) -> Value {
    let own = if spec.has_ipv4() { "{$MY_HOST_IP}" } else { "[{$MY_HOST_IP}]" };
    let address = if c.nodelocaldns_bind_metrics_host_ip { own } else { "" };
    let common = lines([
        "errors",
        &format!("bind {}", c.nodelocaldns_ip),
        &format!("prometheus {address}:{}", c.nodelocaldns_prometheus_port),
    ]);
    // Over UDP each question would cost an entry in the node's table of connections.
    let inward = block(&format!("forward . {}", words(&spec.dns_services())), lines(["force_tcp"]));
    let inward = [common.clone(), inward, lines(["loop", "reload"])].concat();
    let domains = [&spec.cluster.dns_domain].into_iter().chain(&spec.dns.old_dns_domains);
    let own = [
        inward.clone(),
        block("cache", lines(["success 9984 30", "denial 9984 5"])),
        vec![format!("health {}", SocketAddr::new(c.nodelocaldns_ip, c.nodelocaldns_health_port))],
        hosts(spec),
    ];
    let others = [
        c.nodelocaldns_additional_configs.0.clone(),
        common.clone(),
        forward(spec, world, Vec::new()),
        lines(["cache 30", "reload"]),
        hosts(spec),
    ];
    let blocks = [
        c.nodelocaldns_external_zones.iter().flat_map(|own| zone(spec, own, 30, common.clone())).collect(),
        block(&words(&domains.map(|domain| format!("{domain}:53")).collect::<Vec<_>>()), own.concat()),
        block("in-addr.arpa:53 ip6.arpa:53", [inward, lines(["cache 30"])].concat()),
        block(".:53", others.concat()),
    ];
    data(spec, blocks.concat())
}
