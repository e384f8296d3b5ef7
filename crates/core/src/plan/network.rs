//! Shares out the pod range, and gives each node its routes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use kubeplant_protocol::Route;
use serde_json::Value;

use super::apply::{PerHost, at};
use super::draft::Draft;
use super::graph::Planner;
use super::{Action, Verb};
use crate::layout::{CNI_CONFIG, CNI_CONFIG_DIR, ROUTED_SCRIPT, ROUTED_UNIT, is_cni_config, original};
use crate::render::routed::{self, Peer, Routes, Share};
use crate::spec::{Host, nth};
use crate::world::{Api, HostState, internal_ip, readings};

/// Each node's share, by node name.
pub(super) type Subnets = BTreeMap<String, IpNet>;

/// A share never moves: the Node's comes first, then the one that the host was given, then the lowest free one.
pub(super) fn subnets(planner: &Planner, api: &Api) -> Subnets {
    let (spec, world) = (planner.spec, planner.world);
    if !spec.is_routed() {
        return Subnets::new();
    }
    let (pods, prefix) = (spec.pods(), spec.node_prefix());
    let registered = |(name, node): (&String, &Value)| {
        Some((name.clone(), node["spec"]["podCIDR"].as_str()?.parse().ok()?))
    };
    let mut subnets: Subnets = api.nodes.iter().filter_map(registered).collect();
    let mut taken: BTreeSet<IpNet> = subnets.values().copied().collect();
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

/// A host outside `--limit` takes part too, once it has joined: a new node is useless without their routes to it.
pub(super) fn connect<'a>(
    planner: &mut Planner<'a>,
    api: Option<&Api>,
    subnets: &Subnets,
    prepared: &PerHost<'a>,
) -> PerHost<'a> {
    let (spec, world) = (planner.spec, planner.world);
    let Some(api) = api.filter(|_| spec.is_routed()) else { return prepared.clone() };
    let by_node_name: BTreeMap<&str, &Host> =
        spec.nodes().map(|host| (host.node_name.as_str(), host)).collect();
    let place = |(name, subnet): (&String, &IpNet)| {
        let host = by_node_name.get(name.as_str()).copied().filter(|host| host.has_address());
        let address = host.map(|host| host.access_ip).or_else(|| internal_ip(api.nodes.get(name)?))?;
        let own = host.and_then(|host| host.ipv6).map(|own| own.access_ip);
        let address_ipv6 = own.or_else(|| internal_ip(spec.second_family().and(api.nodes.get(name))?));
        Some((*subnet, address, address_ipv6, world.reached(host).next()))
    };
    let mut places: Vec<_> = subnets.iter().filter_map(place).collect();
    places.sort_by_key(|(subnet, ..)| *subnet);

    let mut done = PerHost::new();
    for (host, state) in world
        .reached(spec.nodes())
        .filter(|(host, state)| {
            planner.limit.has(host) || (state.has(ROUTED_SCRIPT) && !planner.limit.holds(host))
        })
        .collect::<Vec<_>>()
    {
        let Some(&own) = subnets.get(&host.node_name) else { continue };
        let peers = places.iter().filter(|(subnet, ..)| *subnet != own).map(
            |&(subnet, address, address_ipv6, other)| {
                let mutual = other.is_none_or(|(other, state)| state.is_beside(other, host));
                let near = state.is_neighbour(host, address)
                    && address_ipv6.is_none_or(|ip| state.is_neighbour(host, ip.into()));
                Peer {
                    share: Share::of(spec, subnet),
                    address,
                    address_ipv6,
                    direct: !spec.cluster.routed_always_vxlan && mutual && near,
                }
            },
        );
        let link_mtu = state.link_of(host.ip).map_or(1500, |link| link.mtu);
        let routes = Routes {
            pods: spec.pod_ranges(),
            own: Share::of(spec, own),
            ip: host.ip,
            link_mtu,
            peers: peers.collect(),
        };

        let mut draft = Draft::new(state);
        draft.file(ROUTED_SCRIPT, routes.script(), 0o644);
        let stale = !are_in_place(&routes, state) || state.reading(readings::ROUTED_RULES) == Some("missing");
        draft.service(ROUTED_UNIT, routed::unit(), stale, Verb::Rerun);
        draft.settled(ROUTED_UNIT);
        draft.actions.splice(0..0, clear_remains(state, spec.pods(), own));
        draft.file(CNI_CONFIG, routes.conflist(), 0o644);
        done.insert(
            &host.name,
            planner.add(host, format!("route pods, with {own} here"), &[&at(prepared, host)], draft),
        );
    }
    done
}

/// The routes into the pod range that another pod network left behind.
pub fn stale_routes(state: &HostState, pods: IpNet) -> impl Iterator<Item = &Route> {
    state.system.routes.iter().filter(move |route| {
        let inside = pods.contains(&route.to.ip) && route.to.prefix > pods.prefix_len();
        let of_a_plugin =
            route.link.is_empty() || (routed::is_pod_link(&route.link) && route.link != routed::BRIDGE);
        inside && of_a_plugin && route.protocol != routed::PROTOCOL
    })
}

/// An earlier pod network's configuration would be read before ours, and its addresses and routes would win.
fn clear_remains(state: &HostState, pods: IpNet, own: IpNet) -> Vec<Action> {
    let (mut actions, ipv4) = (Vec::new(), pods.addr().is_ipv4());
    let family = if ipv4 { "-4" } else { "-6" };
    let configs = state.children(CNI_CONFIG_DIR).iter().map(|name| format!("{CNI_CONFIG_DIR}/{name}"));
    let earlier = configs.filter(|path| is_cni_config(path) && path.as_str() < CNI_CONFIG);
    actions.extend(earlier.map(|path| Action::Rename { to: original(&path), from: path }));
    for route in stale_routes(state, pods) {
        let (to, protocol) = (format!("{}/{}", route.to.ip, route.to.prefix), route.protocol.to_string());
        actions.push(Action::run(
            format!("delete the old route to {to}"),
            &["ip", family, "route", "flush", "exact", &to, "proto", &protocol],
        ));
    }
    if state.addresses(ipv4).any(|(ip, link)| link == routed::BRIDGE && !own.contains(&ip)) {
        let gateway = format!("{}/{}", nth(own, 1), own.prefix_len());
        let script = "ip \"$3\" addr flush dev \"$1\" scope global && ip addr add \"$2\" dev \"$1\"";
        actions.push(Action::script(
            "give the pods' bridge its own address in place of an old one",
            script,
            &[routed::BRIDGE, &gateway, family],
        ));
    }
    actions
}

fn are_in_place(routes: &Routes, state: &HostState) -> bool {
    let ours = state.system.routes.iter().filter(|route| route.protocol == routed::PROTOCOL);
    let live: BTreeSet<(IpAddr, IpAddr)> = ours.filter_map(|route| Some((route.to.ip, route.via?))).collect();
    live == routes
        .peers
        .iter()
        .flat_map(Peer::hops)
        .map(|(range, gateway)| (range.network(), gateway))
        .collect()
}
