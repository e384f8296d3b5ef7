//! The paths between hosts that a cluster needs, and what probing them showed.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use kubeplant_protocol::Link;

use super::{HostState, World};
use crate::layout::{
    ETCD_CLIENT_PORT, ETCD_PEER_PORT, ETCD_RECORD, KUBELET_PORT, NODE_RECORD, ROUTED_SCRIPT,
};
use crate::render::routed::TUNNEL_PORT;
use crate::spec::{Host, Spec};

/// Where the packets that stand in for a pod's go. Nothing has to listen there.
pub const DISCARD_PORT: u16 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    EtcdClient,
    EtcdPeer,
    Api,
    Kubelet,
    /// The UDP that carries pods' packets between subnets.
    Tunnel,
    /// Packets with pods' addresses, within a subnet.
    Pods,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    pub from: String,
    pub to: String,
    pub purpose: Purpose,
    pub port: u16,
    /// Whether a test listener may take the port. That of an installed component is probed as it is.
    pub vacant: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// With the source address that a test listener saw.
    Open(Option<IpAddr>),
    /// With the error that came back.
    Rejected(String),
    Dropped,
    /// Small packets pass, up to about this size, and full ones vanish.
    Narrow(u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probed {
    pub path: Path,
    pub reach: Reach,
    /// Whether the packets were seen at the target, before its firewall; `None` when it could not watch.
    pub arrived: Option<bool>,
}

/// A host's packet filter, as `iptables-save` and `nft list ruleset` print it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ruleset {
    pub iptables: String,
    pub nftables: String,
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    /// A path that could not be probed is left out.
    pub probed: Vec<Probed>,
    /// Of the hosts at either end of a path that failed.
    pub rulesets: BTreeMap<String, Ruleset>,
}

impl Purpose {
    pub fn protocol(self) -> &'static str {
        if matches!(self, Purpose::Tunnel | Purpose::Pods) { "udp" } else { "tcp" }
    }

    /// Whether the host's end of such a path has been set up.
    pub fn is_installed(self, host: &Host, state: &HostState) -> bool {
        match self {
            Purpose::EtcdClient | Purpose::EtcdPeer if host.etcd.is_some() => state.has(ETCD_RECORD),
            Purpose::Tunnel | Purpose::Pods => state.has(ROUTED_SCRIPT),
            _ => state.has(NODE_RECORD),
        }
    }
}

impl HostState {
    pub fn link_of(&self, ip: Ipv4Addr) -> Option<&Link> {
        self.system.links.iter().find(|link| link.addresses.iter().any(|address| address.ip == ip))
    }

    /// Whether the host reaches `peer` without a gateway, from its own address and not through a translated one.
    pub fn is_neighbour(&self, host: &Host, peer: Ipv4Addr) -> bool {
        let mut networks = self
            .link_of(host.ip)
            .into_iter()
            .flat_map(|link| &link.addresses)
            .flat_map(|address| IpNet::new(address.ip, address.prefix));
        host.ip == host.access_ip && networks.any(|network| network.contains(&IpAddr::V4(peer)))
    }

    pub fn listens(&self, port: u16) -> bool {
        self.survey.listeners.iter().any(|listener| listener.port == port)
    }
}

/// Control planes and etcd get every path. Workers get every path to those, and a ring among themselves,
/// so the number grows linearly with them.
pub fn needed(spec: &Spec, world: &World) -> Vec<Path> {
    let usable = |(host, state): &(&Host, &HostState)| state.link_of(host.ip).is_some();
    let hosts: Vec<_> = world.reached(&spec.hosts).filter(usable).collect();
    let (core, workers) = hosts.split_at(hosts.iter().take_while(|(host, _)| host.is_core()).count());
    let with_core = core
        .iter()
        .flat_map(|a| hosts.iter().map(move |b| (a, b)))
        .chain(workers.iter().flat_map(|a| core.iter().map(move |b| (a, b))));
    let ring = workers.iter().zip(workers.iter().cycle().skip(1)).filter(|(a, b)| a.0.name != b.0.name);

    let mut paths = Vec::new();
    for (&(from, from_state), &(to, to_state)) in with_core.chain(ring) {
        // A host talks to itself over the network only where its address is a translated one.
        let (other, translated) = (from.name != to.name, to.ip != to.access_ip);
        let direct = !spec.cluster.routed_always_vxlan
            && from_state.is_neighbour(from, to.access_ip)
            && to_state.is_neighbour(to, from.access_ip);
        let nodes = other && from.is_node() && to.is_node();
        let wanted = [
            (
                Purpose::EtcdClient,
                ETCD_CLIENT_PORT,
                (other || (translated && from.control_plane)) && from.is_core() && to.etcd.is_some(),
            ),
            (Purpose::EtcdPeer, ETCD_PEER_PORT, other && from.etcd.is_some() && to.etcd.is_some()),
            (Purpose::Api, spec.cluster.kube_apiserver_port, nodes && to.control_plane),
            (Purpose::Kubelet, KUBELET_PORT, nodes && from.control_plane),
            (Purpose::Tunnel, TUNNEL_PORT, nodes && !direct),
            (Purpose::Pods, DISCARD_PORT, nodes && direct),
        ];
        for (purpose, port, _) in wanted.into_iter().filter(|(.., wanted)| *wanted) {
            let vacant = !purpose.is_installed(to, to_state) && !to_state.listens(port);
            paths.push(Path { from: from.name.clone(), to: to.name.clone(), purpose, port, vacant });
        }
    }
    paths
}

impl Path {
    /// The address that is connected to. A kubelet is reached where its Node says it is.
    pub fn address(&self, to: &Host) -> Ipv4Addr {
        if self.purpose == Purpose::Kubelet { to.ip } else { to.access_ip }
    }
}
