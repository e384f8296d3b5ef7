//! The cluster's ranges and ports.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::{Scope, some_of};
use crate::finding::Finding;
use crate::spec::{Host, nth};
use crate::world::query;

const PODS: &str = "kube_pods_subnet";
const SERVICES: &str = "kube_service_addresses";
const PREFIX: &str = "kube_network_node_prefix";
const NODE_PORTS: &str = "kube_apiserver_node_port_range";
const PORTS: [&str; 6] = [
    "etcd_metrics_port",
    "loadbalancer_apiserver_healthcheck_port",
    "loadbalancer_apiserver_port",
    "kube_apiserver_port",
    "crio_stream_port",
    "crio_metrics_port",
];

pub(super) fn check(scope: &mut Scope) {
    // Those of IPv6 have rules of their own.
    if scope.spec.has_ipv4() {
        overlaps(scope);
        if scope.sound(&[PODS, PREFIX]) {
            room(scope);
        }
    }
    if scope.sound(&[scope.spec.range_variables()[1], "skydns_server"]) {
        services(scope);
    }
    if scope.sound(&PORTS) && scope.sound(&[NODE_PORTS]) {
        ports(scope);
    }
}

/// The host's addresses as the inventory gives them.
fn written(host: &Host) -> impl Iterator<Item = Ipv4Addr> {
    host.own.ip.or_else(|| host.ssh_address.parse().ok()).into_iter().chain(host.own.access_ip)
}

fn intersect(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

fn overlaps(scope: &mut Scope) {
    let spec = scope.spec;
    let (pods, services) = (spec.cluster.kube_pods_subnet, spec.cluster.kube_service_addresses);
    // Each range is offered blocks of its own, so that both proposals can be taken.
    let fix = |name: &str, range: Ipv4Net, other: Ipv4Net| {
        let blocks = (0..=255).rev().skip(usize::from(name == SERVICES)).step_by(2).skip(5);
        let mut candidates = blocks.filter_map(|block| {
            Ipv4Net::new(Ipv4Addr::new(10, block, 0, 0), range.prefix_len().max(16)).ok()
        });
        let free = candidates.find(|net| {
            !intersect(*net, other) && !spec.hosts.iter().flat_map(written).any(|ip| net.contains(&ip))
        });
        let example = free.map(|net| format!(", such as {net}")).unwrap_or_default();
        format!("set {name} to a range that nothing else uses{example}")
    };
    if scope.sound(&[PODS, SERVICES]) && intersect(pods, services) {
        let finding =
            Finding::error("inventory.cidr-overlap", format!("{PODS} {pods} overlaps {SERVICES} {services}"));
        scope.report(&[PODS, SERVICES], finding.fix(fix(PODS, pods, services)));
    }
    for (name, range, other) in [(PODS, pods, services), (SERVICES, services, pods)] {
        let inside =
            |host: &Host| Some(format!("{} ({})", written(host).find(|ip| range.contains(ip))?, host.name));
        let held: Vec<String> = spec.hosts.iter().filter_map(inside).collect();
        if scope.sound(&[name]) && !held.is_empty() {
            let held = some_of(&held.iter().map(String::as_str).collect::<Vec<_>>());
            let finding = Finding::error(
                "inventory.cidr-overlap",
                format!("{name} {range} holds the hosts' own {held}"),
            );
            scope.report(&[name], finding.fix(fix(name, range, other)));
        }
    }
}

fn room(scope: &mut Scope) {
    let (pods, prefix) = (scope.spec.cluster.kube_pods_subnet, scope.spec.cluster.kube_network_node_prefix);
    if !(pods.prefix_len()..=30).contains(&prefix) {
        let finding =
            Finding::error("setting.invalid", format!("{PREFIX} is {prefix}, which is no share of {pods}"));
        return scope.report(
            &[PREFIX, PODS],
            finding.fix(format!("set {PREFIX} from {} to 30, or widen {PODS}", pods.prefix_len())),
        );
    }
    let (shares, nodes) = (1u64 << (prefix - pods.prefix_len()), scope.spec.nodes().count() as u64);
    if shares < nodes {
        let message = format!("{PODS} {pods} has a /{prefix} for {shares} nodes, and there are {nodes}");
        let wide = u32::from(prefix).saturating_sub(nodes.next_power_of_two().ilog2());
        let finding = Finding::error("inventory.pod-range-small", message);
        scope.report(
            &[PODS, PREFIX],
            finding.fix(format!("set {PODS} to a /{wide} or wider, or raise {PREFIX}")),
        );
    }
    let addresses = (1u64 << (32 - prefix)) - 2;
    for hosts in scope.alike().iter().filter(|hosts| hosts[0].is_node()) {
        let most = hosts[0].settings.kubelet_max_pods;
        if u64::from(most) > addresses {
            let message =
                format!("kubelet_max_pods is {most}, but a node's /{prefix} has {addresses} addresses");
            let finding = Finding::error("inventory.node-range-small", message);
            scope.report_for(
                hosts,
                &["kubelet_max_pods", PREFIX],
                finding.fix(format!("lower kubelet_max_pods or {PREFIX}")),
            );
        }
    }
}

fn services(scope: &mut Scope) {
    let (range, dns) = (scope.spec.services(), scope.spec.cluster.skydns_server);
    let name = scope.spec.range_variables()[1];
    // The first address is that of the Service `kubernetes`.
    if dns <= nth(range, 1) || dns >= range.broadcast() {
        let finding = Finding::error(
            "setting.invalid",
            format!("skydns_server is {dns}, which is no free address of {name} {range}"),
        );
        scope.report(
            &["skydns_server", name],
            finding.fix("take skydns_server out, and it follows the range"),
        );
    }
}

fn ports(scope: &mut Scope) {
    let (spec, range) = (scope.spec, scope.spec.cluster.kube_apiserver_node_port_range);
    let mut shadowed = std::collections::BTreeSet::new();
    for hosts in scope.alike() {
        let (ports, s) = (query::ports(spec, hosts[0]), &hosts[0].settings);
        let values = [
            s.etcd_metrics_port,
            s.loadbalancer_apiserver_healthcheck_port,
            Some(spec.cluster.loadbalancer_apiserver_port),
            Some(spec.cluster.kube_apiserver_port),
            hosts[0].crio.as_ref().map(|crio| crio.crio_stream_port),
            hosts[0].crio.as_ref().map(|crio| crio.crio_metrics_port),
        ];
        for (at, (port, program)) in ports.iter().enumerate() {
            let names: Vec<&str> = PORTS
                .into_iter()
                .zip(values)
                .filter(|(_, value)| *value == Some(*port))
                .map(|(name, _)| name)
                .collect();
            let name = names.iter().find(|name| scope.setter(name).is_some()).unwrap_or(&PORTS[3]);
            let message = match ports[..at].iter().find(|(other, _)| other == port) {
                _ if *port == 0 => format!("{name} is 0, which is no port"),
                Some((_, holder)) => {
                    format!("{name} is {port}, so both {holder} and {program} would listen on it")
                }
                None => continue,
            };
            scope.report_for(
                &hosts,
                &[name],
                Finding::error("setting.invalid", message).fix("choose a free port from 1 to 65535"),
            );
        }
        if hosts[0].is_node() {
            shadowed.extend(ports.into_iter().filter(|(port, _)| (range.0..=range.1).contains(port)));
        }
    }
    if range.0 == 0 {
        let finding =
            Finding::error("setting.invalid", format!("{NODE_PORTS} starts at 0, which is no port"));
        scope.report(&[NODE_PORTS], finding.fix("choose a range such as 30000-32767"));
    } else if !shadowed.is_empty() {
        let finding = Finding::error(
            "net.nodeport-shadow",
            format!("{NODE_PORTS} is {range}, so a Service could take a port of the cluster's own"),
        )
        .with_all("covers", shadowed.iter().map(|(port, program)| format!("{port} of {program}")));
        scope.report(
            &[&[NODE_PORTS][..], &PORTS].concat(),
            finding.fix("choose a range that leaves these ports out"),
        );
    }
}
