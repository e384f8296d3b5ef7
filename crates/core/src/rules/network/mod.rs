//! What the probes between the hosts mean. Paths that fail for one cause make one finding.

mod firewall;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use self::firewall::{Culprit, Direction};
use crate::plan::Limit;
use crate::spec::{Host, Spec};
use crate::world::World;
use crate::world::paths::{Network, Probed, Purpose, Reach};
use crate::{Finding, Findings, Severity};

/// How many hosts or lines a finding spells out.
const SHOWN: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// A rule on the host at this end.
    Rule(Direction, Culprit),
    /// The packets reach the target, and no rule of its own explains why they get no further.
    Target,
    Between,
    SourceRewritten,
    PodSourceFiltered,
    Mtu,
}

struct Failed<'a> {
    probed: &'a Probed,
    from: &'a Host,
    to: &'a Host,
}

/// A path that only joins installed components is a warning, so that a sick cluster can still be repaired.
pub fn network(spec: &Spec, world: &World, limit: &Limit, network: &Network) -> Findings {
    let hosts: BTreeMap<&str, &Host> = spec.hosts.iter().map(|host| (host.name.as_str(), host)).collect();
    let mut groups: BTreeMap<(Severity, &'static str, Cause), Vec<Failed>> = BTreeMap::new();
    for probed in &network.probed {
        let (Some(&from), Some(&to)) = (hosts.get(&*probed.path.from), hosts.get(&*probed.path.to)) else {
            continue;
        };
        let failed = Failed { probed, from, to };
        let Some((id, cause)) = failed.cause(spec, network) else { continue };
        let is_new = world
            .reached([from, to])
            .any(|(host, state)| limit.has(host) && !probed.path.purpose.is_installed(host, state));
        groups
            .entry((if is_new { Severity::Error } else { Severity::Warning }, id, cause))
            .or_default()
            .push(failed);
    }
    groups
        .into_iter()
        .map(|((severity, id, cause), failed)| Finding { severity, ..finding(spec, id, &cause, &failed) })
        .collect()
}

impl Failed<'_> {
    fn cause(&self, spec: &Spec, network: &Network) -> Option<(&'static str, Cause)> {
        let Probed { path, reach, arrived } = self.probed;
        let id = match reach {
            // etcd checks a peer's source address against its certificate.
            Reach::Open(Some(seen)) if path.purpose == Purpose::EtcdPeer => {
                let known = [self.from.ip, self.from.access_ip].map(IpAddr::V4).contains(seen)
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
            _ if path.from == path.to => "inventory.address-not-local",
            Reach::Rejected(_) => "net.port-rejected",
            Reach::Dropped => "net.port-dropped",
        };
        let rule = |host: &str, direction: Direction| {
            let culprit = firewall::culprit(
                network.rulesets.get(host)?,
                direction,
                path.purpose.protocol(),
                path.port,
            )?;
            Some(Cause::Rule(direction, culprit))
        };
        let cause = match arrived {
            Some(true) => rule(&path.to, Direction::In).unwrap_or(Cause::Target),
            Some(false) => rule(&path.from, Direction::Out).unwrap_or(Cause::Between),
            None => rule(&path.to, Direction::In)
                .or_else(|| rule(&path.from, Direction::Out))
                .unwrap_or(Cause::Between),
        };
        Some((id, cause))
    }

    fn port(&self) -> (&'static str, u16) {
        (self.probed.path.purpose.protocol(), self.probed.path.port)
    }

    fn address(&self) -> Ipv4Addr {
        self.probed.path.address(self.to)
    }
}

/// "a", "a and b", "a, b and c"; a long list is cut.
fn list<T: ToString + Ord>(items: impl IntoIterator<Item = T>) -> String {
    let mut items: Vec<String> =
        items.into_iter().collect::<BTreeSet<T>>().iter().map(ToString::to_string).collect();
    let last = if items.len() > SHOWN {
        format!("{} more", items.split_off(SHOWN - 1).len())
    } else {
        items.pop().unwrap_or_default()
    };
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

fn component(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::EtcdClient | Purpose::EtcdPeer => "etcd",
        Purpose::Api => "the API server",
        Purpose::Kubelet => "the kubelet",
        Purpose::Tunnel | Purpose::Pods => "the pod network",
    }
}

fn finding(spec: &Spec, id: &'static str, cause: &Cause, failed: &[Failed]) -> Finding {
    let sources = list(failed.iter().map(|path| &path.from.name));
    let targets = list(failed.iter().map(|path| &path.to.name));
    let blames_source = matches!(cause, Cause::Rule(Direction::Out, _) | Cause::SourceRewritten);
    let blamed: BTreeSet<&String> =
        failed.iter().map(|path| if blames_source { &path.from.name } else { &path.to.name }).collect();
    let what = list(failed.iter().map(|path| component(path.probed.path.purpose)));
    let unreachable = Finding::error(id, format!("{sources} cannot reach {what} on {targets}"))
        .with_all("tried", tried(failed));
    let finding = match cause {
        Cause::Rule(direction, Culprit { firewall, rule }) => {
            let commands = openings(spec, failed, *direction).map(|((protocol, port), peers)| firewall.allow(*direction, protocol, port, &peers));
            let keep = if firewall.persists() { "" } else { ", and add the same to the rules that are loaded at boot" };
            let fix = format!("run this on {}{keep}:\n{}", list(&blamed), commands.collect::<Vec<_>>().join("\n"));
            unreachable.with("cause", format!("{} on {} has the rule {rule}", firewall.name(), list(&blamed))).fix(fix)
        }
        Cause::Target => unreachable
            .with("cause", format!("the packets arrive at {targets}, where no rule stops them, so the answers are lost or take another way"))
            .fix(format!("check the route back to {sources} with `ip route get`, and that the network lets answers from these ports through")),
        Cause::Between if id == "inventory.address-not-local" => unreachable
            .with("cause", "access_ip is none of the host's addresses, and does not lead back to it")
            .fix("leave access_ip out, or set it to an address at which every host, itself included, reaches this one"),
        Cause::Between => {
            let ports = openings(spec, failed, Direction::In).map(|((protocol, port), peers)| format!("{protocol} {port} from {}", list(peers)));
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
            .with("tried", format!("udp between addresses in {}, handed straight to the other node", spec.cluster.kube_pods_subnet))
            .with("cause", "the network passes only the hosts' own addresses, as most clouds do")
            .fix(format!("set routed_always_vxlan: true, or allow {} on the nodes' ports (allowed address pairs, or no source check)", spec.cluster.kube_pods_subnet)),
        Cause::Mtu => {
            let passed = failed.iter().filter_map(|path| if let Reach::Narrow(size) = path.probed.reach { Some(size) } else { None }).min().unwrap_or(0);
            Finding::error(id, format!("full-size packets vanish between {sources} and {targets}"))
                .with("saw", format!("the largest that got through had {passed} bytes"))
                .fix(format!("set the MTU of the hosts' links to {passed}, or raise that of the network between them"))
        }
    };
    finding.on_all(blamed)
}

/// A line for each target and outcome.
fn tried(failed: &[Failed]) -> Vec<String> {
    let mut lines: BTreeMap<(Ipv4Addr, &str, &str), Vec<&Failed>> = BTreeMap::new();
    for path in failed {
        let outcome = if let Reach::Rejected(error) = &path.probed.reach { error } else { "no answer" };
        lines.entry((path.address(), path.port().0, outcome)).or_default().push(path);
    }
    let line = |((address, protocol, outcome), paths): ((Ipv4Addr, &str, &str), Vec<&Failed>)| {
        let (sources, ports) =
            (list(paths.iter().map(|path| path.from.ip)), list(paths.iter().map(|path| path.port().1)));
        format!("{sources} -> {address} {protocol} {ports}: {outcome}")
    };
    lines.into_iter().map(line).take(SHOWN).collect()
}

/// Each port with the peers that it must be open to. The tunnel is only sampled, and every node needs it.
fn openings(
    spec: &Spec,
    failed: &[Failed],
    direction: Direction,
) -> impl Iterator<Item = ((&'static str, u16), Vec<Ipv4Addr>)> {
    let mut peers: BTreeMap<_, BTreeSet<Ipv4Addr>> = BTreeMap::new();
    for path in failed {
        let own = peers.entry(path.port()).or_default();
        match (path.probed.path.purpose, direction) {
            (Purpose::Tunnel, _) if own.is_empty() => own.extend(
                spec.nodes().filter(|host| host.has_address()).flat_map(|host| [host.ip, host.access_ip]),
            ),
            (_, Direction::In) => own.extend([path.from.ip, path.from.access_ip]),
            (_, Direction::Out) => own.extend([path.address()]),
        }
    }
    peers.into_iter().map(|(port, peers)| (port, peers.into_iter().collect()))
}
