//! The paths between hosts that a cluster needs, and what probing them showed.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::firewall::Direction;
use super::{HostState, World, internal_ip};
use crate::layout::{
    ETCD_CLIENT_PORT, ETCD_PEER_PORT, EVENTS_CLIENT_PORT, EVENTS_PEER_PORT, KUBELET_PORT, ROUTED_SCRIPT,
};
use crate::render::node::CONTROL_PLANE_ROLE;
use crate::render::routed::TUNNEL_PORT;
use crate::settings::cilium::Tunnel;
use crate::settings::networks::{CalicoBackend, Encapsulation, FlannelBackend};
use crate::spec::{Host, Spec, url_address};

/// Where the packets that stand in for a pod's go. Nothing has to listen there.
pub const DISCARD_PORT: u16 = 9;
const LINUX_VXLAN_PORT: u16 = 8472;
const BGP_PORT: u16 = 179;
const CILIUM_WIREGUARD_PORT: u16 = 51871;
const CILIUM_HEALTH_PORT: u16 = 4240;
const GENEVE_PORT: u16 = 6081;
const HUBBLE_PORT: u16 = 4244;
const SPEAKER_PORT: u16 = 7946;
const TYPHA_PORT: u16 = 5473;
const WIREGUARD_PORT: u16 = 51820;
const WIREGUARD_IPV6_PORT: u16 = 51821;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Purpose {
    EtcdClient,
    EtcdPeer,
    Api,
    Kubelet,
    /// The UDP that carries pods' packets between subnets.
    Tunnel,
    /// The TCP by which a pod network spreads its routes.
    Routing,
    /// Packets with pods' addresses, within a subnet.
    Pods,
    /// A host's components among themselves.
    Loopback,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Path {
    pub from: String,
    pub to: String,
    pub purpose: Purpose,
    pub port: u16,
    /// Whether a test listener may take the port. That of an installed component is probed as it is.
    pub vacant: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    /// With the source address that a test listener saw.
    Open(Option<IpAddr>),
    /// With the error that came back.
    Rejected(String),
    Dropped,
    /// Small packets pass, up to about this size, and full ones vanish.
    Narrow(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probed {
    pub path: Path,
    pub reach: Reach,
    /// Whether the packets were seen at the target, before its firewall; `None` when it could not watch.
    pub arrived: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Network {
    /// A path that could not be probed is left out.
    pub probed: Vec<Probed>,
    /// For each host that a peer reaches at no port of its `ip`: its other addresses at which that peer does.
    pub detours: BTreeMap<String, Vec<IpAddr>>,
}

/// A port that a host's firewall has to pass, with all the peers that need it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opening {
    pub direction: Direction,
    pub protocol: &'static str,
    pub port: u16,
    pub peers: Vec<IpNet>,
}

impl Probed {
    pub fn is_stopped(&self) -> bool {
        matches!(self.reach, Reach::Rejected(_) | Reach::Dropped)
    }
}

impl Purpose {
    pub fn protocol(self) -> &'static str {
        if matches!(self, Purpose::Tunnel | Purpose::Pods) { "udp" } else { "tcp" }
    }

    /// Whether the host's end of such a path has been set up.
    pub fn is_installed(self, host: &Host, state: &HostState) -> bool {
        match self {
            Purpose::EtcdClient | Purpose::EtcdPeer if host.etcd.is_some() => state.has_etcd(host),
            Purpose::Tunnel | Purpose::Pods => state.has(ROUTED_SCRIPT) || state.has_kubelet(),
            Purpose::Loopback => state.is_installed(host),
            _ => state.has_kubelet(),
        }
    }
}

/// Whether the host has its `ip`, without which no path leads to it.
pub fn is_usable(host: &Host, state: &HostState) -> bool {
    state.link_of(host.ip).is_some()
}

/// Control planes and etcd get every path. Workers get every path to those, and a ring among themselves,
/// so the number grows linearly with them.
pub fn needed(spec: &Spec, world: &World) -> Vec<Path> {
    let hosts: Vec<_> = world.reached(&spec.hosts).filter(|(host, state)| is_usable(host, state)).collect();
    let (core, workers) = hosts.split_at(hosts.iter().take_while(|(host, _)| host.is_core()).count());
    let with_core = core
        .iter()
        .flat_map(|a| hosts.iter().map(move |b| (a, b)))
        .chain(workers.iter().flat_map(|a| core.iter().map(move |b| (a, b))));
    let ring = workers.iter().zip(workers.iter().cycle().skip(1)).filter(|(a, b)| a.0.name != b.0.name);
    let ring = ring.chain(workers.iter().zip(workers));

    let mut paths = Vec::new();
    for (&(from, _), &(to, to_state)) in with_core.chain(ring) {
        for (purpose, port) in between(spec, world, from, to) {
            let vacant = purpose != Purpose::Loopback
                && !purpose.is_installed(to, to_state)
                && !to_state.listens(port);
            paths.push(Path { from: from.name.clone(), to: to.name.clone(), purpose, port, vacant });
        }
    }
    paths
}

/// What the pod network sends from one node to another. IP in IP has no port, and is not among it.
fn of_pods(spec: &Spec, world: &World, a: &Host, b: &Host) -> Vec<(Purpose, u16)> {
    let sees = |from: &Host, to: &Host| {
        // Only `routed` takes the same way for both families.
        world.hosts.get(&from.name).is_none_or(|state| match spec.is_routed() {
            true => state.is_beside(from, to),
            false => state.is_neighbour(from, to.access_ip),
        })
    };
    let near = sees(a, b) && sees(b, a);
    let direct = near.then_some((Purpose::Pods, DISCARD_PORT));
    let tunnel = |port: u16, always: bool| direct.filter(|_| !always).unwrap_or((Purpose::Tunnel, port));
    let features = &spec.features;
    let wireguard_port = if spec.has_ipv4() { WIREGUARD_PORT } else { WIREGUARD_IPV6_PORT };
    if spec.is_routed() {
        vec![tunnel(TUNNEL_PORT, spec.cluster.routed_always_vxlan)]
    } else if spec.inherited.network {
        Vec::new()
    } else if let Some(calico) = &features.calico {
        let sole = features.calico_ipv6.as_ref().filter(|_| !spec.has_ipv4());
        let modes = sole.map_or((calico.calico_vxlan_mode, calico.calico_ipip_mode), |own| {
            (own.calico_vxlan_mode_ipv6, Encapsulation::Never)
        });
        let packets = match modes {
            (Encapsulation::Never, Encapsulation::Always) => None,
            (Encapsulation::Never, _) => direct,
            (mode, _) => Some(tunnel(calico.calico_vxlan_port, mode == Encapsulation::Always)),
        };
        let are_peers =
            if calico.peer_with_calico_rr { a.reflector || b.reflector } else { !calico.peer_with_router };
        let has_session = calico.calico_network_backend == CalicoBackend::Bird && are_peers;
        let others = [
            has_session.then_some((Purpose::Routing, calico.calico_bgp_listen_port)),
            calico.typha_enabled.then_some((Purpose::Routing, TYPHA_PORT)),
            calico.calico_wireguard_enabled.then_some((Purpose::Tunnel, wireguard_port)),
        ];
        others.into_iter().flatten().chain(packets).collect()
    } else if let Some(cilium) = &features.cilium {
        let packets = match cilium.cilium_tunnel_mode {
            Tunnel::Vxlan => Some((Purpose::Tunnel, LINUX_VXLAN_PORT)),
            Tunnel::Geneve => Some((Purpose::Tunnel, GENEVE_PORT)),
            Tunnel::Disabled => direct,
        };
        let wireguard = cilium.cilium_encryption_enabled.then_some((Purpose::Tunnel, CILIUM_WIREGUARD_PORT));
        packets.into_iter().chain(wireguard).collect()
    } else if features.kube_router.is_some() {
        direct.into_iter().chain([(Purpose::Routing, BGP_PORT)]).collect()
    } else if let Some(flannel) = &features.flannel {
        Vec::from_iter(match flannel.flannel_backend_type {
            FlannelBackend::Vxlan => {
                Some(tunnel(flannel.flannel_vxlan_port, !flannel.flannel_vxlan_direct_routing))
            }
            FlannelBackend::HostGateway => direct,
            FlannelBackend::Wireguard => Some((Purpose::Tunnel, wireguard_port)),
        })
    } else {
        Vec::from_iter(features.canal.as_ref().map(|_| (Purpose::Tunnel, LINUX_VXLAN_PORT)))
    }
}

/// What one host connects to on another, or on itself.
fn between(spec: &Spec, world: &World, from: &Host, to: &Host) -> impl Iterator<Item = (Purpose, u16)> {
    // A host talks to itself over the network only where its address is a translated one.
    let (other, translated) = (from.name != to.name, to.ip != to.access_ip);
    let nodes = other && from.is_node() && to.is_node();
    let client = (other || (translated && from.control_plane)) && from.is_core() && to.etcd.is_some();
    let (peers, events) = (other && from.etcd.is_some() && to.etcd.is_some(), spec.features.events.is_some());
    let wanted = [
        (Purpose::EtcdClient, ETCD_CLIENT_PORT, client),
        (Purpose::EtcdPeer, ETCD_PEER_PORT, peers),
        (Purpose::EtcdClient, EVENTS_CLIENT_PORT, client && events),
        (Purpose::EtcdPeer, EVENTS_PEER_PORT, peers && events),
        (Purpose::Api, spec.cluster.kube_apiserver_port, nodes && to.control_plane),
        (Purpose::Kubelet, KUBELET_PORT, nodes && from.control_plane),
        (Purpose::Loopback, DISCARD_PORT, !other),
    ];
    let pods = if nodes { of_pods(spec, world, from, to) } else { Vec::new() };
    wanted.into_iter().filter_map(|(purpose, port, wanted)| wanted.then_some((purpose, port))).chain(pods)
}

/// What add-ons listen on in the nodes' own networks, for their peers and for pods. None is probed.
fn of_addons(spec: &Spec) -> impl Iterator<Item = (Purpose, u16)> {
    let features = &spec.features;
    let gossip = features.metallb.as_ref().filter(|own| own.metallb_speaker_enabled).map(|_| SPEAKER_PORT);
    let metrics = features.metrics_server.as_ref().filter(|own| own.metrics_server_host_network);
    let tcp = [
        gossip,
        features.cilium.as_ref().map(|_| CILIUM_HEALTH_PORT),
        features.cilium.as_ref().filter(|own| own.cilium_enable_hubble).map(|_| HUBBLE_PORT),
        metrics.map(|own| own.metrics_server_container_port),
    ];
    tcp.into_iter()
        .flatten()
        .map(|port| (Purpose::Routing, port))
        .chain(gossip.map(|port| (Purpose::Tunnel, port)))
}

/// The Nodes and etcd members that the inventory does not have, each as a host that is otherwise like `model`.
fn unlisted(spec: &Spec, world: &World, model: &Host) -> Vec<Host> {
    let at = |ip: IpAddr| Host {
        name: format!("unlisted {ip}"),
        ip,
        access_ip: ip,
        control_plane: false,
        etcd: None,
        worker: false,
        reflector: false,
        ..model.clone()
    };
    let nodes = world.unlisted_nodes(spec).filter_map(|(_, node)| {
        let control_plane = node["metadata"]["labels"][CONTROL_PLANE_ROLE].is_string();
        Some(Host { control_plane, worker: true, ..at(internal_ip(node)?) })
    });
    let members = world.unlisted_members(spec).filter_map(|member| {
        Some(Host { etcd: spec.etcd_hosts().next()?.etcd.clone(), ..at(url_address(&member.peer_url)?) })
    });
    nodes.chain(members).collect()
}

/// Every port that the host's firewall has to pass in one direction.
pub fn openings(spec: &Spec, world: &World, host: &Host, direction: Direction) -> Vec<Opening> {
    let mut ports: BTreeMap<(Purpose, u16), Vec<IpNet>> = BTreeMap::new();
    let unlisted = unlisted(spec, world, host);
    for peer in spec.hosts.iter().filter(|peer| peer.has_address()).chain(&unlisted) {
        let (from, to) = if direction == Direction::In { (peer, host) } else { (host, peer) };
        // A pod that reads the kubelets' metrics arrives with its node's address.
        let metrics = (from.is_node() && to.is_node() && from.name != to.name)
            .then_some((Purpose::Kubelet, KUBELET_PORT));
        let others = metrics.into_iter().chain(of_addons(spec).filter(|_| metrics.is_some()));
        for key in between(spec, world, from, to).chain(others).filter(|(_, port)| *port != DISCARD_PORT) {
            ports.entry(key).or_default().extend([peer.ip, peer.access_ip].map(IpNet::from));
        }
    }
    let vip = spec.virtual_address().map(|address| (address.into(), spec.cluster.kube_apiserver_port));
    let balancer = spec.cluster.loadbalancer_apiserver.as_ref().zip(spec.external_balancer());
    let balancer = balancer.and_then(|(own, (_, port))| Some((own.address.parse::<IpAddr>().ok()?, port)));
    for (address, port) in
        vip.into_iter().chain(balancer).filter(|_| direction == Direction::Out && host.is_node())
    {
        ports.entry((Purpose::Api, port)).or_default().push(address.into());
    }
    let for_pods = [
        (Purpose::Api, spec.cluster.kube_apiserver_port, host.control_plane),
        (Purpose::Kubelet, KUBELET_PORT, host.is_node()),
    ];
    let of_addons = of_addons(spec).map(|(purpose, port)| (purpose, port, host.is_node()));
    for (purpose, port, _) in
        for_pods.into_iter().chain(of_addons).filter(|(.., runs)| *runs && direction == Direction::In)
    {
        ports.entry((purpose, port)).or_default().push(spec.pods());
    }
    let opening = |((purpose, port), peers): ((Purpose, u16), Vec<IpNet>)| Opening {
        direction,
        protocol: purpose.protocol(),
        port,
        peers: IpNet::aggregate(&peers),
    };
    ports.into_iter().map(opening).collect()
}

/// The addresses that a node holds for its pods, so that their packets come in as if for the host: those of the
/// Services under IPVS, and the DNS cache's.
pub fn served_to_pods(spec: &Spec, host: &Host) -> Vec<IpNet> {
    let by_router = spec.features.kube_router.as_ref().is_some_and(|own| own.kube_router_run_service_proxy);
    let services = (spec.features.ipvs.is_some() || by_router).then_some(spec.services());
    let cache = spec.features.nodelocaldns.as_ref().map(|cache| cache.nodelocaldns_ip.into());
    services.into_iter().chain(cache).filter(|_| host.is_node()).collect()
}

impl Path {
    /// The address that is connected to. A kubelet is reached where its Node says it is.
    pub fn address(&self, to: &Host) -> IpAddr {
        match self.purpose {
            Purpose::Kubelet => to.ip,
            Purpose::Loopback => Ipv4Addr::LOCALHOST.into(),
            _ => to.access_ip,
        }
    }
}
