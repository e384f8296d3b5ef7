//! A host's links, addresses and listeners, and which peers it reaches without a gateway.

use std::net::IpAddr;

use ipnet::IpNet;
use kubeplant_protocol::{Address, Link, Route};

use super::HostState;
use crate::spec::Host;

impl HostState {
    pub fn link_of(&self, ip: impl Into<IpAddr>) -> Option<&Link> {
        let ip = ip.into();
        self.system.links.iter().find(|link| link.addresses.iter().any(|address| address.ip == ip))
    }

    /// Whether the host reaches `peer` without a gateway, from its own address and not through a translated one.
    pub fn is_neighbour(&self, host: &Host, peer: IpAddr) -> bool {
        let is_own = match host.ipv6.filter(|_| peer.is_ipv6()) {
            Some(own) => own.ip == own.access_ip,
            None => host.ip == host.access_ip && host.ip.is_ipv4() == peer.is_ipv4(),
        };
        let is_on_link = |net: &Address| IpNet::new(net.ip, net.prefix).is_ok_and(|net| net.contains(&peer));
        // For IPv6 routes tell it: an address from DHCPv6 has no subnet.
        let direct = |route: &&Route| route.via.is_none() && route.to.prefix > 0 && !route.link.is_empty();
        is_own
            && match peer {
                IpAddr::V4(_) => {
                    self.link_of(host.ip).is_some_and(|link| link.addresses.iter().any(is_on_link))
                }
                IpAddr::V6(_) => self.system.routes.iter().filter(direct).any(|route| is_on_link(&route.to)),
            }
    }

    /// Whether the peer is a neighbour in each family.
    pub fn is_beside(&self, host: &Host, peer: &Host) -> bool {
        self.is_neighbour(host, peer.access_ip)
            && peer.ipv6.is_none_or(|own| self.is_neighbour(host, own.access_ip.into()))
    }

    /// The addresses of one family that others could reach, each with its link's name.
    pub fn addresses(&self, ipv4: bool) -> impl Iterator<Item = (IpAddr, &str)> {
        let all = self
            .system
            .links
            .iter()
            .flat_map(|link| link.addresses.iter().map(|address| (address.ip, &*link.name)));
        let is_link_local = |ip: &IpAddr| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        all.filter(move |(ip, _)| ip.is_ipv4() == ipv4 && !ip.is_loopback() && !is_link_local(ip))
    }

    /// Whether something listens on the port at the host's `ip`.
    pub fn accepts(&self, host: &Host, port: u16) -> bool {
        self.survey
            .listeners
            .iter()
            .any(|listener| listener.port == port && (listener.ip == host.ip || listener.ip.is_unspecified()))
    }

    pub fn listens(&self, port: u16) -> bool {
        self.survey.listeners.iter().any(|listener| listener.port == port)
    }
}
