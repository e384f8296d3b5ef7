//! What the probes between the hosts mean. Paths that fail for one cause make one finding.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use kubeplant_protocol::Route;

use super::{addresses, filter};
use crate::finding::{SHOWN, list};
use crate::plan::{Limit, will_open};
use crate::spec::{Host, Spec};
use crate::world::firewall::{Culprit, Direction, Firewall, Packet, Ruleset};
use crate::world::paths::{self, Opening, Probed, Purpose, Reach};
use crate::world::{HostState, World};
use crate::{Finding, Findings};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// A rule on the host at this end.
    Rule(Direction, Culprit),
    /// The host at this end has no route to the other, or one that leads nowhere.
    Route(Direction),
    /// The packets reach the target, and no rule of its own explains why they get no further.
    Target,
    Between,
    /// The target is reached at another of its addresses.
    Detour,
    SourceRewritten,
    PodSourceFiltered,
    Mtu,
}

struct Failed<'a> {
    probed: &'a Probed,
    from: &'a Host,
    to: &'a Host,
}

pub(super) fn check(spec: &Spec, world: &World, limit: &Limit) -> Findings {
    let hosts: BTreeMap<&str, &Host> = spec.hosts.iter().map(|host| (host.name.as_str(), host)).collect();
    let stopped = world.network.probed.iter().filter(|probed| probed.is_stopped());
    let suspects: BTreeSet<&str> =
        stopped.flat_map(|probed| [&*probed.path.from, &*probed.path.to]).collect();
    let filters: Filters = world
        .reached(suspects.iter().filter_map(|name| hosts.get(name).copied()))
        .map(|(host, state)| (host.name.as_str(), (state.ruleset(spec), will_open(spec, world, limit, host))))
        .collect();
    let mut groups: BTreeMap<(&'static str, Cause), Vec<Failed>> = BTreeMap::new();
    for probed in &world.network.probed {
        let (Some(&from), Some(&to)) = (hosts.get(&*probed.path.from), hosts.get(&*probed.path.to)) else {
            continue;
        };
        // Two hosts with one address each reach only themselves there, and that is the finding.
        if from.ip == to.ip && from.name != to.name {
            continue;
        }
        let failed = Failed { probed, from, to };
        if let Some(key) = failed.cause(spec, world, &filters) {
            groups.entry(key).or_default().push(failed);
        }
    }
    groups.into_iter().map(|((id, cause), failed)| finding(spec, world, id, &cause, &failed)).collect()
}

/// By host: its packet filter, and whether `apply` is yet to open it.
type Filters<'a> = BTreeMap<&'a str, (Ruleset, bool)>;

impl Failed<'_> {
    fn cause(&self, spec: &Spec, world: &World, filters: &Filters) -> Option<(&'static str, Cause)> {
        let (Probed { path, reach, arrived }, network) = (self.probed, &world.network);
        let id = match reach {
            // etcd checks a peer's source address against its certificate.
            Reach::Open(Some(seen)) if path.purpose == Purpose::EtcdPeer => {
                let known = [self.from.ip, self.from.access_ip].contains(seen)
                    || spec.cluster.etcd_cert_alt_ips.contains(seen);
                return (!known).then_some(("net.source-rewritten", Cause::SourceRewritten));
            }
            Reach::Open(_) => return None,
            Reach::Narrow(_) => return Some(("net.mtu-blackhole", Cause::Mtu)),
            // When nothing at all gets through, that is the finding.
            _ if path.purpose == Purpose::Pods => {
                let mut beside = network
                    .probed
                    .iter()
                    .filter(|other| {
                        other.path.from == path.from
                            && other.path.to == path.to
                            && other.path.purpose != Purpose::Pods
                    })
                    .peekable();
                let alone = beside.peek().is_none()
                    || beside.any(|other| matches!(other.reach, Reach::Open(_) | Reach::Narrow(_)));
                return alone.then_some(("cni.source-filtered", Cause::PodSourceFiltered));
            }
            _ if path.purpose == Purpose::Tunnel => "cni.overlay-blocked",
            _ if filter::shadow(world, world.hosts.get(&path.to)?, path.port).is_some() => return None,
            _ if path.from == path.to && path.purpose != Purpose::Loopback => "inventory.address-not-local",
            Reach::Rejected(_) => "net.port-rejected",
            Reach::Dropped => "net.port-dropped",
        };
        for (direction, host, peer) in
            [(Direction::Out, self.from, self.address()), (Direction::In, self.to, self.from.access_ip)]
        {
            if path.from != path.to
                && route_to(world.hosts.get(&host.name)?, peer)
                    .is_none_or(|route| route.link.is_empty() || route.link == "lo")
            {
                return Some(("net.route-missing", Cause::Route(direction)));
            }
        }
        let rule = |host: &str, direction: Direction| {
            let peer = match direction {
                Direction::In if path.purpose != Purpose::Loopback => self.from.ip,
                _ => self.address(),
            };
            let link = route_to(world.hosts.get(host)?, peer)
                .filter(|_| path.from != path.to)
                .map_or("lo", |route| &route.link);
            let packet = Packet { direction, protocol: path.purpose.protocol(), port: path.port, peer, link };
            let culprit = filters.get(host)?.0.culprit(&packet)?;
            Some(Cause::Rule(direction, culprit.clone()))
        };
        let cause = match arrived {
            Some(true) => rule(&path.to, Direction::In).unwrap_or(Cause::Target),
            Some(false) => rule(&path.from, Direction::Out).unwrap_or(Cause::Between),
            None => rule(&path.to, Direction::In)
                .or_else(|| rule(&path.from, Direction::Out))
                .unwrap_or(Cause::Between),
        };
        match &cause {
            Cause::Rule(_, Culprit { firewall: Firewall::Aside(..), .. }) => Some((id, cause)),
            Cause::Rule(direction, _) => {
                let (_, opens) =
                    filters.get(&**if *direction == Direction::In { &path.to } else { &path.from })?;
                (!opens).then_some((id, cause))
            }
            _ if network.detours.contains_key(&path.to) => Some(("inventory.wrong-interface", Cause::Detour)),
            _ if path.purpose == Purpose::Loopback => Some((id, Cause::Target)),
            _ => Some((id, cause)),
        }
    }

    fn port(&self) -> (&'static str, u16) {
        (self.probed.path.purpose.protocol(), self.probed.path.port)
    }

    fn address(&self) -> IpAddr {
        self.probed.path.address(self.to)
    }
}

/// The narrowest route in the main table that covers the address.
fn route_to(state: &HostState, address: IpAddr) -> Option<&Route> {
    let covers = |route: &&Route| {
        ipnet::IpNet::new(route.to.ip, route.to.prefix).is_ok_and(|network| network.contains(&address))
    };
    state
        .system
        .routes
        .iter()
        .filter(covers)
        .max_by_key(|route| (route.to.prefix, std::cmp::Reverse(route.metric)))
}

/// The setting by which the pod network tunnels within a subnet too.
fn always_tunnel(spec: &Spec) -> &'static str {
    match (&spec.features.calico, &spec.features.flannel) {
        (Some(_), _) => "calico_vxlan_mode: Always and calico_ipip_mode: Never",
        (_, Some(_)) => "flannel_backend_type: vxlan and flannel_vxlan_direct_routing: false",
        _ if spec.features.cilium.is_some() => "cilium_tunnel_mode: vxlan",
        _ if spec.features.kube_router.is_some() => "kube_network_plugin: calico",
        _ => "routed_always_vxlan: true",
    }
}

fn component(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::EtcdClient | Purpose::EtcdPeer => "etcd",
        Purpose::Api => "the API server",
        Purpose::Kubelet => "the kubelet",
        Purpose::Tunnel | Purpose::Routing | Purpose::Pods => "the pod network",
        Purpose::Loopback => "the loopback address",
    }
}

/// The words that go before a firewall's commands.
pub(super) fn run_this(host: &Host, firewall: &Firewall, place: &str) -> String {
    let manage = if host.settings.manage_firewall || matches!(firewall, Firewall::Aside(..)) {
        ""
    } else {
        "set manage_firewall: true, or "
    };
    let keep =
        if firewall.persists() { "" } else { ", and add the same to the rules that are loaded at boot" };
    format!("{manage}run this on {place}{keep}")
}

fn finding(spec: &Spec, world: &World, id: &'static str, cause: &Cause, failed: &[Failed]) -> Finding {
    let sources = list(failed.iter().map(|path| &path.from.name));
    let targets = list(failed.iter().map(|path| &path.to.name));
    let blames_source = matches!(
        cause,
        Cause::Rule(Direction::Out, _) | Cause::Route(Direction::Out) | Cause::SourceRewritten
    );
    let blamed: BTreeSet<&String> =
        failed.iter().map(|path| if blames_source { &path.from.name } else { &path.to.name }).collect();
    let what = list(failed.iter().map(|path| component(path.probed.path.purpose)));
    let unreachable = Finding::error(id, format!("{sources} cannot reach {what} on {targets}"))
        .with_all("tried", tried(failed))
        .with_all("but", passed(world, failed));
    let finding = match cause {
        Cause::Rule(direction, Culprit { firewall, rule }) => {
            let loopback = failed.iter().any(|path| path.probed.path.purpose == Purpose::Loopback);
            let commands = openings(spec, world, failed, *direction).into_iter().map(|opening| firewall.allow(&opening));
            let commands: Vec<String> = commands.chain(loopback.then(|| firewall.allow_loopback(*direction))).collect();
            let host = if blames_source { failed[0].from } else { failed[0].to };
            let fix = format!("{}:\n{}", run_this(host, firewall, &list(&blamed)), commands.join("\n"));
            unreachable.with("cause", format!("{} on {} has the rule {rule}", firewall.name(), list(&blamed))).fix(fix)
        }
        Cause::Target => unreachable
            .with("cause", format!("the packets arrive at {targets}, where no rule stops them, so the answers are lost or take another way"))
            .fix(format!("check the route back to {sources} with `ip route get`, and that the network lets answers from these ports through")),
        Cause::Between if id == "inventory.address-not-local" => unreachable
            .with("cause", "access_ip is none of the host's addresses, and does not lead back to it")
            .fix("leave access_ip out, or set it to an address at which every host, itself included, reaches this one"),
        Cause::Route(direction) => {
            let peers = list(failed.iter().map(|path| if *direction == Direction::Out { path.address() } else { path.from.access_ip }));
            unreachable
                .with("cause", format!("{} has no route to {peers}, or one that leads nowhere", list(&blamed)))
                .fix("see it there with `ip route show to match ADDRESS`; add the route, or delete the blackhole")
        }
        Cause::Detour => {
            let targets: Vec<&Host> = blamed.iter().filter_map(|name| spec.host(name)).collect();
            addresses::elsewhere(world, unreachable, &targets)
        }
        Cause::Between => {
            let ports = openings(spec, world, failed, Direction::In).into_iter();
            let ports = ports.map(|opening| format!("{} {} from {}", opening.protocol, opening.port, opening.peers(", ")));
            unreachable
                .with("cause", "no rule on the hosts stops them and they are not seen to arrive, so something between the hosts does")
                .fix(format!("in the security group or router, allow {}; or, if {targets} should be reached at another address, correct ip and access_ip", ports.collect::<Vec<_>>().join("; ")))
        }
        Cause::SourceRewritten => {
            let seen = |path: &Failed| if let Reach::Open(seen) = path.probed.reach { seen } else { None };
            let lines = failed.iter().filter_map(|path| Some(format!("{} is {}, but {} saw {}", path.from.name, path.from.ip, path.to.name, seen(path)?)));
            Finding::error(id, format!("connections from {sources} arrive from another address, so etcd would reject their certificates"))
                .with_all("saw", lines.take(SHOWN))
                .fix(format!("exempt traffic between the etcd hosts from NAT, or add {} to etcd_cert_alt_ips", list(failed.iter().filter_map(seen))))
        }
        Cause::PodSourceFiltered => Finding::error(id, format!("packets with pod addresses do not get from {sources} to {targets}"))
            .with("tried", format!("udp between addresses in {}, handed straight to the other node", spec.pods()))
            .with("cause", "the network passes only the hosts' own addresses, as most clouds do")
            .fix(format!("set {}, or allow {} on the nodes' ports (allowed address pairs, or no source check)", always_tunnel(spec), spec.pods())),
        Cause::Mtu => {
            let passed = failed.iter().filter_map(|path| if let Reach::Narrow(size) = path.probed.reach { Some(size) } else { None }).min().unwrap_or(0);
            Finding::error(id, format!("full-size packets vanish between {sources} and {targets}"))
                .with("saw", format!("the largest that got through had {passed} bytes"))
                .fix(format!("set the MTU of the hosts' links to {passed}, or raise that of the network between them"))
        }
    };
    let ends: BTreeSet<&String> = failed.iter().flat_map(|path| [&path.from.name, &path.to.name]).collect();
    Finding { endangers: ends.into_iter().cloned().collect(), ..finding.on_all(blamed) }
}

/// What does get through between the first of the pairs, which tells a filter from a dead link.
fn passed(world: &World, failed: &[Failed]) -> Option<String> {
    let path = &failed.iter().find(|path| path.from.name != path.to.name)?.probed.path;
    let beside =
        world.network.probed.iter().filter(|other| other.path.from == path.from && other.path.to == path.to);
    let open = beside.filter(|other| !other.is_stopped() && other.path.purpose.protocol() == "tcp");
    let ports = list(open.map(|other| other.path.port));
    Some(match ports.is_empty() {
        true => format!("SSH to {} works", path.to),
        false => format!("{} reaches {} at tcp {ports}", path.from, path.to),
    })
}

/// A line for each target and outcome.
fn tried(failed: &[Failed]) -> Vec<String> {
    let mut lines: BTreeMap<(IpAddr, &str, &str), Vec<&Failed>> = BTreeMap::new();
    for path in failed {
        let outcome = if let Reach::Rejected(error) = &path.probed.reach { error } else { "no answer" };
        lines.entry((path.address(), path.port().0, outcome)).or_default().push(path);
    }
    let line = |((address, protocol, outcome), paths): ((IpAddr, &str, &str), Vec<&Failed>)| {
        let (sources, ports) =
            (list(paths.iter().map(|path| path.from.ip)), list(paths.iter().map(|path| path.port().1)));
        format!("{sources} -> {address} {protocol} {ports}: {outcome}")
    };
    lines.into_iter().map(line).take(SHOWN).collect()
}

/// Each stopped port with all the peers that need it, since the paths among workers are only sampled.
fn openings(spec: &Spec, world: &World, failed: &[Failed], direction: Direction) -> Vec<Opening> {
    let mut stopped: BTreeMap<&str, (&Host, BTreeSet<u16>)> = BTreeMap::new();
    for path in failed {
        let host = if direction == Direction::In { path.to } else { path.from };
        stopped.entry(&host.name).or_insert((host, BTreeSet::new())).1.insert(path.port().1);
    }
    let mut merged: BTreeMap<(&str, u16), Opening> = BTreeMap::new();
    for (host, ports) in stopped.into_values() {
        for opening in paths::openings(spec, world, host, direction)
            .into_iter()
            .filter(|opening| ports.contains(&opening.port))
        {
            let all = merged.entry((opening.protocol, opening.port)).or_insert(opening.clone());
            all.peers = ipnet::IpNet::aggregate(&[&all.peers[..], &opening.peers].concat());
        }
    }
    merged.into_values().collect()
}
