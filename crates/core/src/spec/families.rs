//! The addresses and ranges of a cluster, of one family or of both. IPv4 comes first.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use kubeplant_protocol::System;

use super::{Host, Spec, facts};
use crate::settings::ipv6::HostIpv6Settings;

/// What `ip` and `access_ip` are for IPv4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostIpv6 {
    pub ip: Ipv6Addr,
    pub access_ip: Ipv6Addr,
}

impl HostIpv6 {
    /// `None` when the inventory gives no address and the facts tell none.
    pub(super) fn of(own: HostIpv6Settings, system: Option<&System>) -> Option<HostIpv6> {
        let ip = own.ip6.or_else(|| match facts::default_route(system?, false)?.2.ip {
            IpAddr::V6(ip) => Some(ip),
            IpAddr::V4(_) => None,
        })?;
        Some(HostIpv6 { ip, access_ip: own.access_ip6.unwrap_or(ip) })
    }
}

impl Host {
    /// Those of its Node.
    pub fn node_addresses(&self) -> Vec<IpAddr> {
        [self.ip.into()].into_iter().chain(self.ipv6.map(|own| own.ip.into())).collect()
    }

    /// Those that it binds, and those at which it is reached.
    pub fn all_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let ipv6 = self.ipv6.into_iter().flat_map(|own| [own.ip, own.access_ip]);
        [self.ip, self.access_ip].into_iter().map(IpAddr::from).chain(ipv6.map(IpAddr::from))
    }
}

impl Spec {
    pub fn pod_ranges(&self) -> Vec<IpNet> {
        let ipv6 = self.features.ipv6.iter().map(|own| own.kube_pods_subnet_ipv6.into());
        [self.cluster.kube_pods_subnet.into()].into_iter().chain(ipv6).collect()
    }

    pub fn service_ranges(&self) -> Vec<IpNet> {
        let ipv6 = self.features.ipv6.iter().map(|own| own.kube_service_addresses_ipv6.into());
        [self.cluster.kube_service_addresses.into()].into_iter().chain(ipv6).collect()
    }
}
