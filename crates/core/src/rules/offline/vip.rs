//! Settings with which kube-vip would not start, or would take an address that is another's.

use super::{Fault, Scope, incompatible};
use crate::settings::Version;
use crate::settings::vip::VipSettings;
use crate::spec::{Host, Spec};

pub(super) fn check(scope: &mut Scope) {
    let spec = scope.spec;
    let Some(v) = spec.features.kube_vip.as_ref().filter(|_| !scope.reader.has_invalid()) else { return };
    let finding = |(_, name, wrong, fix): Fault| incompatible(name, wrong, fix);
    for fault in [modes(spec, v), address(spec, v)].concat() {
        if fault.0 && scope.sound(&[fault.1]) {
            scope.report(&[fault.1, "kube_vip_enabled"], finding(fault));
        }
    }
    for host in spec.control_planes().filter(|_| v.kube_vip_bgp_enabled) {
        for fault in peering(host) {
            if fault.0 && scope.sound(&["kube_vip_bgp_peeraddress", "kube_vip_bgppeers"]) {
                scope.report_on(&host.name, &[fault.1], finding(fault));
            }
        }
    }
}

fn modes(spec: &Spec, v: &VipSettings) -> Vec<Fault> {
    let is_lax = spec.features.ipvs.as_ref().is_some_and(|ipvs| !ipvs.kube_proxy_strict_arp);
    let is_old = |version: Version| version < Version(0, 9, 0);
    let [lease, renewal, retry] =
        [v.kube_vip_leaseduration, v.kube_vip_renewdeadline, v.kube_vip_retryperiod].map(u64::from);
    vec![
        (
            !v.kube_vip_controlplane_enabled && !v.kube_vip_services_enabled,
            "kube_vip_enabled",
            "is true, and there is no address to hold",
            "set kube_vip_controlplane_enabled or kube_vip_services_enabled",
        ),
        (
            !v.kube_vip_arp_enabled && !v.kube_vip_bgp_enabled,
            "kube_vip_enabled",
            "is true, and nothing would announce the addresses",
            "set kube_vip_arp_enabled or kube_vip_bgp_enabled",
        ),
        (
            v.kube_vip_arp_enabled && is_lax,
            "kube_vip_arp_enabled",
            "is true, and with IPVS every node would answer for a Service's address",
            "set kube_proxy_strict_arp: true",
        ),
        (
            is_old(v.kube_vip_version),
            "kube_vip_version",
            "is before 0.9, which has other options",
            "take it out",
        ),
        (
            !is_old(v.kube_vip_version) && Version::find(&v.kube_vip_image_tag).is_some_and(is_old),
            "kube_vip_image_tag",
            "is before 0.9, which has other options",
            "take it out",
        ),
        (!(1..=32).contains(&v.kube_vip_cidr), "kube_vip_cidr", "must be from 1 to 32", "take it out"),
        (
            lease <= renewal,
            "kube_vip_leaseduration",
            "must be above kube_vip_renewdeadline",
            "change one of them",
        ),
        (
            retry == 0 || renewal * 5 <= retry * 6,
            "kube_vip_retryperiod",
            "must be above 0, and 1.2 times it below kube_vip_renewdeadline",
            "change one of them",
        ),
    ]
}

fn address(spec: &Spec, v: &VipSettings) -> Vec<Fault> {
    const NAME: &str = "kube_vip_address";
    let Some(address) = spec.virtual_address() else {
        return vec![(v.kube_vip_controlplane_enabled, NAME, "is not set", "give it a free address")];
    };
    let cluster = &spec.cluster;
    let is_its = |host: &Host| {
        [host.ip, host.access_ip].contains(&address.into()) || host.ssh_address.parse() == Ok(address)
    };
    let is_special =
        address.is_loopback() || address.is_unspecified() || address.is_multicast() || address.is_broadcast();
    let is_inside =
        cluster.kube_pods_subnet.contains(&address) || cluster.kube_service_addresses.contains(&address);
    let port = spec.external_balancer().filter(|_| spec.balancer_is_at(address)).map(|(_, port)| port);
    let is_spared = spec.features.ipvs.as_ref().is_none_or(|ipvs| {
        let mut ranges =
            ipvs.kube_proxy_exclude_cidrs.iter().flat_map(|range| range.parse::<ipnet::Ipv4Net>());
        ranges.any(|range| range.contains(&address))
    });
    let free = "give it a free address on the control planes' network";
    vec![
        (!is_special && spec.hosts.iter().any(is_its), NAME, "is the address of a host", free),
        (is_special || is_inside, NAME, "is no address that a host can have", free),
        (
            port.is_some_and(|port| port != cluster.kube_apiserver_port),
            "loadbalancer_apiserver",
            "has another port than kube_apiserver_port, and kube-vip forwards no port",
            "take its port out",
        ),
        (
            v.kube_vip_lb_enable && !is_spared,
            "kube_vip_lb_enable",
            "is true, and kube-proxy would delete its IPVS service",
            "put kube_vip_address, with /32, in kube_proxy_exclude_cidrs",
        ),
    ]
}

fn peering(host: &Host) -> Vec<Fault> {
    let Some(own) = &host.vip else { return Vec::new() };
    vec![
        (
            own.kube_vip_bgp_peeraddress.is_none() && own.kube_vip_bgppeers.is_empty(),
            "kube_vip_bgp_enabled",
            "is true, and there is no router to peer with",
            "set kube_vip_bgppeers or kube_vip_bgp_peeraddress",
        ),
        (
            own.kube_vip_bgp_sourceip.is_some() && own.kube_vip_bgp_sourceif.is_some(),
            "kube_vip_bgp_sourceif",
            "and kube_vip_bgp_sourceip are both set",
            "take one out",
        ),
    ]
}
