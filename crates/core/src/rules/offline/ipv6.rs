//! The IPv6 ranges, and what does not go with IPv6.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::Ipv6Net;

use super::{Scope, incompatible};
use crate::finding::Finding;
use crate::settings::NetworkPlugin;
use crate::settings::cilium::Tunnel;
use crate::settings::ipv6::Ipv6Settings;
use crate::settings::networks::{CalicoBackend, Encapsulation};

const STACK: &str = "ipv6_stack";
const PODS: &str = "kube_pods_subnet_ipv6";
const SERVICES: &str = "kube_service_addresses_ipv6";
const PREFIX: &str = "kube_network_node_prefix_ipv6";
/// The controller manager shares out a range in at most 2^16 parts.
const MOST_BITS: u8 = 16;

pub(super) fn check(scope: &mut Scope) {
    if !scope.reader.has_invalid() {
        first_family(scope);
    }
    let Some(own) = scope.spec.features.ipv6.as_ref().filter(|_| !scope.reader.has_invalid()) else { return };
    addresses(scope);
    overlaps(scope, own);
    room(scope, own);
    combinations(scope, own);
}

fn first_family(scope: &mut Scope) {
    let (spec, control) = (scope.spec, &scope.spec.control);
    let alone = !spec.has_ipv4();
    let cache = spec.features.nodelocaldns.as_ref().map(|own| own.nodelocaldns_ip);
    let mut faults = vec![
        (
            !spec.cluster.ipv4_stack && !alone,
            "ipv4_stack",
            "and ipv6_stack are both false",
            "set one of them to true",
        ),
        (
            cache.is_some_and(|ip| ip.is_ipv6() != alone),
            "nodelocaldns_ip",
            "is of another family than the pods' first address, so they could not ask the cache",
            "set it to an unused address of that family, such as 169.254.25.10 or fd00::10, or set enable_nodelocaldns: false",
        ),
        (
            alone && spec.addons.kube_vip_enabled,
            "kube_vip_enabled",
            "is true, but kube-vip is set up only with IPv4",
            "use the local balancer, or one of your own",
        ),
    ];
    let (name, wrong) = ("kube_apiserver_bind_address", "takes no connection over IPv6");
    faults.push((alone && control.kube_apiserver_bind_address.word() != "::", name, wrong, "take it out"));
    for (_, name, wrong, fix) in faults.into_iter().filter(|(applies, ..)| *applies) {
        scope.report(&[name, "ipv4_stack"], incompatible(name, wrong, fix));
    }
    let calico = spec.features.calico.iter().filter(|_| alone).flat_map(|own| {
        [
            (own.calico_ip_auto_method.is_some(), "calico_ip_auto_method", "calico_ip6_auto_method"),
            (own.calico_pool_cidr.is_some(), "calico_pool_cidr", "calico_pool_cidr_ipv6"),
            (own.calico_ipip_mode != Encapsulation::Never, "calico_ipip_mode", "calico_vxlan_mode_ipv6"),
        ]
    });
    for (_, name, instead) in calico.filter(|(is_set, ..)| *is_set) {
        let finding = Finding::warning("setting.idle", format!("{name} has no effect without ipv4_stack"));
        scope.report(&[name], finding.fix(format!("use {instead}, and take it out")));
    }
    for host in spec.hosts.iter().filter(|_| alone) {
        for (name, _) in
            [("ip", host.own.ip), ("access_ip", host.own.access_ip)].iter().filter(|(_, ip)| ip.is_some())
        {
            let finding =
                Finding::warning("setting.incompatible", format!("{name} has no effect without ipv4_stack"));
            scope.report_on(
                &host.name,
                &[name],
                finding.fix(format!("take it out; the IPv6 address goes in {name}6")),
            );
        }
    }
}

fn addresses(scope: &mut Scope) {
    let mut holders = HashMap::new();
    for (host, own) in scope.spec.nodes().filter_map(|host| Some((host, host.ipv6?))) {
        let ip = own.ip;
        let wrong =
            if ip.is_loopback() || ip.is_unspecified() || ip.is_multicast() || ip.is_unicast_link_local() {
                "which no other host could reach".to_owned()
            } else if let Some(other) = holders.insert(ip, &host.name) {
                format!("as for {other}")
            } else {
                continue;
            };
        let finding = Finding::error("setting.invalid", format!("ip6 is {ip}, {wrong}"));
        scope.report_for(
            &[host],
            &["ip6"],
            finding.fix("set it to a global or unique local address of that host's alone"),
        );
    }
}

fn overlaps(scope: &mut Scope, own: &Ipv6Settings) {
    let (pods, services) = (own.kube_pods_subnet_ipv6, own.kube_service_addresses_ipv6);
    let overlap = |name: &str, message: String| {
        Finding::error("inventory.cidr-overlap", message)
            .fix(format!("set {name} to a range that nothing else uses"))
    };
    if pods.contains(&services) || services.contains(&pods) {
        scope.report(
            &[PODS, SERVICES],
            overlap(PODS, format!("{PODS} {pods} overlaps {SERVICES} {services}")),
        );
    }
    for (name, range) in [(PODS, pods), (SERVICES, services)] {
        let inside = |ip: &IpAddr| matches!(ip, IpAddr::V6(ip) if range.contains(ip));
        let held = scope.spec.nodes().find_map(|host| Some((host.all_addresses().find(inside)?, &host.name)));
        if let Some((ip, host)) = held {
            scope
                .report(&[name], overlap(name, format!("{name} {range} holds the hosts' own {ip} ({host})")));
        }
    }
}

fn room(scope: &mut Scope, own: &Ipv6Settings) {
    let (spec, pods, prefix) = (scope.spec, own.kube_pods_subnet_ipv6, own.kube_network_node_prefix_ipv6);
    if !(108..=124).contains(&own.kube_service_addresses_ipv6.prefix_len()) {
        let finding = Finding::error(
            "setting.invalid",
            format!("{SERVICES} must be from a /108 to a /124, as kubeadm demands"),
        );
        scope.report(&[SERVICES], finding.fix("take a /112, which holds 65,536 Services"));
    }
    let (least, most) = (pods.prefix_len(), (pods.prefix_len() + MOST_BITS).min(126));
    if !(least..=most).contains(&prefix) {
        let finding =
            Finding::error("setting.invalid", format!("{PREFIX} is {prefix}, which is no share of {pods}"));
        return scope.report(
            &[PREFIX, PODS],
            finding.fix(format!("set {PREFIX} from {least} to {most}, or change {PODS}")),
        );
    }
    // With `routed`, each IPv4 share has its IPv6 share.
    let bits_ipv4 =
        spec.cluster.kube_network_node_prefix.saturating_sub(spec.cluster.kube_pods_subnet.prefix_len());
    let (needed, whom) = match spec.is_routed() && spec.has_ipv4() {
        true => (1u64 << bits_ipv4.min(32), "kube_pods_subnet has room for"),
        false => (spec.nodes().count() as u64, "there are"),
    };
    let shares = 1u64 << (prefix - least);
    if shares < needed {
        let message = format!("{PODS} {pods} has a /{prefix} for {shares} nodes, and {whom} {needed}");
        let wide = u32::from(prefix).saturating_sub(needed.next_power_of_two().ilog2());
        let finding = Finding::error("inventory.pod-range-small", message);
        scope.report(&[PODS, PREFIX], finding.fix(format!("set {PODS} to a /{wide}, or raise {PREFIX}")));
    }
    let addresses = (1u64 << (128 - prefix).min(32)) - 2;
    if let Some(most) =
        spec.nodes().map(|host| host.settings.kubelet_max_pods).find(|most| u64::from(*most) > addresses)
    {
        let message = format!("kubelet_max_pods is {most}, but a node's /{prefix} has {addresses} addresses");
        let finding = Finding::error("inventory.node-range-small", message);
        scope.report(&[PREFIX], finding.fix(format!("lower kubelet_max_pods or {PREFIX}")));
    }
}

fn combinations(scope: &mut Scope, own: &Ipv6Settings) {
    let (spec, pods) = (scope.spec, own.kube_pods_subnet_ipv6);
    let (calico, cilium) = (spec.features.calico_ipv6.as_ref(), spec.features.cilium_ipv6.as_ref());
    let is_outside = |pool: Option<Ipv6Net>| pool.is_some_and(|pool| !pods.contains(&pool));
    let is_bird =
        spec.features.calico.as_ref().is_some_and(|own| own.calico_network_backend == CalicoBackend::Bird);
    let (outside, widen) =
        ("lies outside kube_pods_subnet_ipv6", "take it out, or widen kube_pods_subnet_ipv6");
    let is_native =
        spec.features.cilium.as_ref().is_some_and(|own| own.cilium_tunnel_mode == Tunnel::Disabled);
    let faults = [
        (
            cilium.is_some_and(|cilium| {
                let prefix = cilium.cilium_pool_mask_size_ipv6.unwrap_or(own.kube_network_node_prefix_ipv6);
                !(cilium.cilium_pool_cidr_ipv6.unwrap_or(pods).prefix_len()..=126).contains(&prefix)
            }),
            "cilium_pool_mask_size_ipv6",
            "is no share of the pool",
            "set it from the pool's own prefix to 126",
        ),
        (
            is_native
                && cilium.is_some_and(|own| {
                    own.cilium_enable_ipv6_masquerade && own.cilium_native_routing_cidr_ipv6.is_none()
                }),
            "cilium_tunnel_mode",
            "is disabled, and Cilium does not know which IPv6 range is routed",
            "set cilium_native_routing_cidr_ipv6",
        ),
        (
            [NetworkPlugin::Canal, NetworkPlugin::KubeRouter].contains(&spec.cluster.kube_network_plugin),
            STACK,
            "is true, but this pod network is set up for IPv4 only",
            "use calico, cilium, flannel or routed",
        ),
        (
            spec.nodes().any(|host| host.settings.manage_firewall),
            STACK,
            "is true, but manage_firewall opens only IPv4",
            "take manage_firewall out, and open the firewalls yourself",
        ),
        (
            is_outside(calico.and_then(|own| own.calico_pool_cidr_ipv6)),
            "calico_pool_cidr_ipv6",
            outside,
            widen,
        ),
        (
            is_outside(cilium.and_then(|own| own.cilium_pool_cidr_ipv6)),
            "cilium_pool_cidr_ipv6",
            outside,
            widen,
        ),
        (
            calico.is_some_and(|own| {
                let widest = own.calico_pool_cidr_ipv6.unwrap_or(pods).prefix_len().max(116);
                !(widest..=128).contains(&own.calico_pool_blocksize_ipv6)
            }),
            "calico_pool_blocksize_ipv6",
            "must be from 116 to 128, and no wider than the pool",
            "take it out, and it is 122",
        ),
        (
            calico.is_some_and(|own| own.calico_vxlan_mode_ipv6 == Encapsulation::Never && !is_bird),
            "calico_vxlan_mode_ipv6",
            "is Never, so without BGP nothing would route pods",
            "set it to Always or CrossSubnet, or set calico_network_backend: bird",
        ),
    ];
    for (_, name, wrong, fix) in faults.into_iter().filter(|(applies, ..)| *applies) {
        scope.report(&[name], incompatible(name, wrong, fix));
    }
}
