//! Shares out the pod range, and gives each node its routes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use serde_json::Value;

use super::Verb;
use super::apply::{PerHost, at};
use super::draft::Draft;
use super::graph::Planner;
use crate::layout::{CNI_CONFIG, ROUTED_SCRIPT, ROUTED_UNIT};
use crate::render::routed::{self, Peer, Routes};
use crate::spec::Host;
use crate::world::{Api, HostState};

/// Each node's share, by node name.
pub(super) type Subnets = BTreeMap<String, Ipv4Net>;

/// A share never moves: the Node's comes first, then the one that the host was given, then the lowest free one.
pub(super) fn subnets(planner: &Planner, api: &Api) -> Subnets {
    let (spec, world) = (planner.spec, planner.world);
    let (pods, prefix) = (spec.cluster.kube_pods_subnet, spec.cluster.kube_network_node_prefix);
    let registered = |(name, node): (&String, &Value)| {
        Some((name.clone(), node["spec"]["podCIDR"].as_str()?.parse().ok()?))
    };
    let mut subnets: Subnets = api.nodes.iter().filter_map(registered).collect();
    let mut taken: BTreeSet<Ipv4Net> = subnets.values().copied().collect();
    for (host, state) in world.reached(spec.nodes()) {
        let given = state
            .text(CNI_CONFIG)
            .and_then(routed::subnet_in)
            .filter(|own| pods.contains(own) && own.prefix_len() == prefix);
        if let Some(given) =
            given.filter(|given| !subnets.contains_key(&host.node_name) && taken.insert(*given))
        {
            subnets.insert(host.node_name.clone(), given);
        }
    }
    let mut free = pods.subnets(prefix).into_iter().flatten().filter(|subnet| !taken.contains(subnet));
    for (host, _) in planner.selected(spec.nodes()) {
        if !subnets.contains_key(&host.node_name) {
            subnets.extend(free.next().map(|subnet| (host.node_name.clone(), subnet)));
        }
    }
    subnets
}

fn internal_ip(node: &Value) -> Option<Ipv4Addr> {
    let addresses =
        node["status"]["addresses"].as_array()?.iter().filter(|address| address["type"] == "InternalIP");
    addresses.filter_map(|address| address["address"].as_str()?.parse().ok()).next()
}

/// A host outside `--limit` takes part too, once it has joined: a new node is useless without their routes to it.
pub(super) fn connect<'a>(
    planner: &mut Planner<'a>,
    api: Option<&Api>,
    subnets: &Subnets,
    prepared: &PerHost<'a>,
) -> PerHost<'a> {
    let (spec, world) = (planner.spec, planner.world);
    let Some(api) = api else { return prepared.clone() };
    let by_node_name: BTreeMap<&str, &Host> =
        spec.nodes().map(|host| (host.node_name.as_str(), host)).collect();
    let place = |(name, subnet): (&String, &Ipv4Net)| {
        let host = by_node_name.get(name.as_str()).copied().filter(|host| host.has_address());
        let address = host.map(|host| host.access_ip).or_else(|| internal_ip(api.nodes.get(name)?))?;
        Some((*subnet, address, world.reached(host).next()))
    };
    let mut places: Vec<_> = subnets.iter().filter_map(place).collect();
    places.sort_by_key(|(subnet, ..)| *subnet);

    let mut done = PerHost::new();
    for (host, state) in world
        .reached(spec.nodes())
        .filter(|(host, state)| planner.limit.has(host) || state.has(ROUTED_SCRIPT))
        .collect::<Vec<_>>()
    {
        let Some(&own) = subnets.get(&host.node_name) else { continue };
        let peers = places.iter().filter(|(subnet, ..)| *subnet != own).map(|&(subnet, address, other)| {
            let mutual = other.is_none_or(|(other, state)| state.is_neighbour(other, host.access_ip));
            Peer {
                subnet,
                address,
                direct: !spec.cluster.routed_always_vxlan && mutual && state.is_neighbour(host, address),
            }
        });
        let link_mtu = state.link_of(host.ip).map_or(1500, |link| link.mtu);
        let routes = Routes {
            pods: spec.cluster.kube_pods_subnet,
            own,
            ip: host.ip,
            link_mtu,
            peers: peers.collect(),
        };

        let mut draft = Draft::new(state);
        draft.file(ROUTED_SCRIPT, routes.script(), 0o644);
        draft.service(ROUTED_UNIT, routed::unit(), !are_in_place(&routes, state), Verb::Rerun);
        draft.settled(ROUTED_UNIT);
        draft.file(CNI_CONFIG, routes.conflist(), 0o644);
        done.insert(
            &host.name,
            planner.add(host, format!("route pods, with {own} here"), &[&at(prepared, host)], draft),
        );
    }
    done
}

fn are_in_place(routes: &Routes, state: &HostState) -> bool {
    let ours = state.system.routes.iter().filter(|route| route.protocol == routed::PROTOCOL);
    let live: BTreeSet<(IpAddr, IpAddr)> = ours.filter_map(|route| Some((route.to.ip, route.via?))).collect();
    live == routes.peers.iter().map(|peer| (peer.subnet.network().into(), peer.gateway().into())).collect()
}
