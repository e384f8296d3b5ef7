//! The addresses and ranges of a cluster, of one family or of both.
//!
//! The first family is the one in which the hosts reach etcd, the API servers and the kubelets, and pods DNS. It is
//! IPv4 wherever the cluster has that. Every host has 127.0.0.1, whatever its family.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;
use kubeplant_protocol::System;

use super::{Host, Spec, facts};
use crate::settings::HostSettings;
use crate::settings::ipv6::{HostIpv6Settings, Ipv6Settings};

/// A host's addresses in the first family, as far as the inventory gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Given {
    pub ip: Option<IpAddr>,
    pub access_ip: Option<IpAddr>,
}

impl Given {
    /// `ipv6` is only for a cluster without IPv4.
    pub(super) fn of(own: &HostSettings, ipv6: Option<&HostIpv6Settings>) -> Given {
        match ipv6 {
            Some(own) => Given { ip: own.ip6.map(Into::into), access_ip: own.access_ip6.map(Into::into) },
            None => Given { ip: own.ip.map(Into::into), access_ip: own.access_ip.map(Into::into) },
        }
    }

    /// The address that the host binds.
    pub(super) fn or_default(self, system: Option<&System>, ipv4: bool) -> IpAddr {
        let unknown = if ipv4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        self.ip.or_else(|| Some(facts::default_route(system?, ipv4)?.2.ip)).unwrap_or(unknown)
    }
}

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

/// The address at this place in a range, where the range's own is the 0th.
pub fn nth(range: IpNet, place: u32) -> IpAddr {
    match range.network() {
        IpAddr::V4(ip) => Ipv4Addr::from_bits(ip.to_bits().saturating_add(place)).into(),
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits().saturating_add(place.into())).into(),
    }
}

/// Whether a URL such as `https://ADDRESS:PORT` has this address.
pub fn url_is_at(url: &str, address: IpAddr) -> bool {
    url_address(url) == Some(address)
}

pub fn url_address(url: &str) -> Option<IpAddr> {
    Some(url.split_once("//")?.1.split([',', '/']).next()?.parse::<SocketAddr>().ok()?.ip())
}

impl Host {
    /// The variables that give its `ip` and its `access_ip`.
    pub fn address_variables(&self) -> [&'static str; 2] {
        if self.ip.is_ipv4() { ["ip", "access_ip"] } else { ["ip6", "access_ip6"] }
    }

    pub fn bound_at(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }

    pub fn reached_at(&self, port: u16) -> SocketAddr {
        (self.access_ip, port).into()
    }

    /// Those of its Node.
    pub fn node_addresses(&self) -> Vec<IpAddr> {
        [self.ip].into_iter().chain(self.ipv6.map(|own| own.ip.into())).collect()
    }

    /// Those that it binds, and those at which it is reached.
    pub fn all_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let ipv6 = self.ipv6.into_iter().flat_map(|own| [own.ip, own.access_ip]);
        [self.ip, self.access_ip].into_iter().chain(ipv6.map(IpAddr::from))
    }
}

impl Spec {
    /// IPv6's settings, where that is the only family.
    fn sole_ipv6(&self) -> Option<&Ipv6Settings> {
        self.features.ipv6.as_ref().filter(|_| !self.cluster.ipv4_stack)
    }

    /// The same, where it is the second.
    pub fn second_family(&self) -> Option<&Ipv6Settings> {
        self.features.ipv6.as_ref().filter(|_| self.cluster.ipv4_stack)
    }

    pub fn has_ipv4(&self) -> bool {
        self.sole_ipv6().is_none()
    }

    /// The pod range of the first family.
    pub fn pods(&self) -> IpNet {
        self.sole_ipv6().map_or(self.cluster.kube_pods_subnet.into(), |own| own.kube_pods_subnet_ipv6.into())
    }

    /// The prefix of a node's share of that.
    pub fn node_prefix(&self) -> u8 {
        self.sole_ipv6()
            .map_or(self.cluster.kube_network_node_prefix, |own| own.kube_network_node_prefix_ipv6)
    }

    /// The Services' range of the first family.
    pub fn services(&self) -> IpNet {
        let ipv4 = self.cluster.kube_service_addresses.into();
        self.sole_ipv6().map_or(ipv4, |own| own.kube_service_addresses_ipv6.into())
    }

    /// The variables that give [`Spec::pods`] and [`Spec::services`].
    pub fn range_variables(&self) -> [&'static str; 2] {
        match self.has_ipv4() {
            true => ["kube_pods_subnet", "kube_service_addresses"],
            false => ["kube_pods_subnet_ipv6", "kube_service_addresses_ipv6"],
        }
    }

    pub fn pod_ranges(&self) -> Vec<IpNet> {
        [self.pods()]
            .into_iter()
            .chain(self.second_family().map(|own| own.kube_pods_subnet_ipv6.into()))
            .collect()
    }

    pub fn service_ranges(&self) -> Vec<IpNet> {
        let second = self.second_family().map(|own| own.kube_service_addresses_ipv6.into());
        [self.services()].into_iter().chain(second).collect()
    }
}
