//! Takes hosts out of service in turns, to upgrade or to maintain them: etcd's hosts and the control planes one at
//! a time, then the workers in batches. No turn begins before the last has ended.

use std::collections::BTreeSet;

use super::apply::{PerHost, at};
use super::draft::restart_of;
use super::graph::{After, Planner};
use super::network::Subnets;
use super::{
    Action, Gate, Limit, Part, control_plane, crio, downloads, drain, is_cordoned_by_us, kubelet, maintain,
    runtime,
};
use crate::Finding;
use crate::layout::{BACKUP_DIR, ETCD_UNIT, KUBELET_UNIT};
use crate::spec::{Host, Spec};
use crate::world::{HostState, World};

pub(super) struct Turns<'a> {
    hosts: Vec<&'a Host>,
    /// The names of those.
    names: BTreeSet<&'a str>,
    maintained: BTreeSet<&'a str>,
    /// Whether a control plane that is due has to be mended first, and gets the rest in the next round.
    pub leaves_one_out: bool,
}

/// The hosts whose pods `apply` would evict.
pub fn drained<'a>(spec: &'a Spec, world: &'a World, limit: &'a Limit) -> Vec<&'a Host> {
    let planner = &Planner::new(spec, world, limit);
    let turns = Turns::new(planner);
    let evicts = |host: &&Host| {
        turns.out_of_service(planner, host).iter().any(|action| matches!(action, Action::Drain(_)))
    };
    turns.hosts.iter().copied().filter(evicts).collect()
}

fn node<'a>(world: &'a World, host: &Host) -> Option<&'a serde_json::Value> {
    world.api.as_ref()?.nodes.get(&host.node_name).filter(|_| host.is_node())
}

impl<'a> Turns<'a> {
    pub fn new(planner: &Planner<'a>) -> Turns<'a> {
        let (spec, world) = (planner.spec, planner.world);
        let maintained = maintain::due(planner);
        let is_out = |host: &Host| node(world, host).is_some_and(is_cordoned_by_us);
        let mut hosts = planner.selected(&spec.hosts);
        // Without the API there are no turns. The control planes are then mended as they are wanted, and the
        // workers wait for the next round.
        hosts.retain(|(host, state)| {
            let is_due = world.is_outdated(spec, host)
                || state.runtime_ends_pods(host)
                || is_out(host)
                || maintained.contains(&*host.name);
            is_due && (!host.control_plane || world.api.is_some())
        });
        // etcd's pod needs its kubelet before any turn.
        let due = hosts.len();
        hosts.retain(|(host, state)| {
            !host.etcd_in_pod() || !host.control_plane || state.is_running(KUBELET_UNIT)
        });
        let leaves_one_out = hosts.len() < due;
        // A turn that was cut short is finished first.
        hosts.sort_by_key(|(host, state)| (!is_out(host), state.api_ready));
        let hosts: Vec<&Host> = hosts.into_iter().map(|(host, _)| host).collect();
        Turns {
            names: hosts.iter().map(|host| host.name.as_str()).collect(),
            hosts,
            maintained,
            leaves_one_out,
        }
    }

    pub fn has(&self, host: &Host) -> bool {
        self.names.contains(&*host.name)
    }

    /// Before any version changes, everything is fetched and etcd's data is saved. Returns the point at which each
    /// host may install programs.
    pub fn prepare(&self, planner: &mut Planner<'a>, prepared: &PerHost<'a>) -> PerHost<'a> {
        let (spec, world) = (planner.spec, planner.world);
        maintain::note(planner, &self.maintained, prepared);
        let selected = planner.selected(&spec.hosts);
        let changes = |host: &&Host| {
            world.is_outdated(spec, host) || world.is_etcd_outdated(host) || world.runtime_ends_pods(host)
        };
        let outdated: Vec<&Host> = selected.iter().map(|(host, _)| *host).filter(changes).collect();
        if outdated.is_empty() && self.hosts.is_empty() {
            return prepared.clone();
        }
        planner.of(Part::Download, |planner| {
            planner.only(outdated.iter().copied(), |planner| downloads::ahead(planner, prepared));
            let running = self.hosts.iter().copied().filter(|host| world.hosts[&host.name].images.is_some());
            planner.only(running, |planner| downloads::images(planner, prepared));
        });
        for (host, state) in &selected {
            if state.etcd_version(host).is_some_and(|live| live.minor() < host.settings.etcd_version.minor())
            {
                let argv = [
                    &*host.program("etcdutl"),
                    "check",
                    "v2store",
                    "--data-dir",
                    &host.settings.etcd_data_dir,
                ];
                let check = Action::run(
                    "check that etcd holds no version 2 data, with which 3.6 does not start",
                    &argv,
                );
                let untouched = state.etcd_healthy && !state.is_pending(&restart_of(ETCD_UNIT));
                planner.add(host, "check etcd's data", &[], Vec::from_iter(untouched.then_some(check)));
            }
        }
        let mut ready = planner.barrier();

        let member = world.healthy_member(spec);
        if let Some(member) = member.filter(|_| outdated.iter().any(|host| host.is_core())) {
            let path = format!("{BACKUP_DIR}/kubeplant-upgrade-{}/snapshot.db", world.now);
            let is_new = |host: &Host| world.api_version(host) == Some(spec.cluster.kube_version);
            let has_begun =
                spec.control_planes().any(is_new) && spec.control_planes().any(|host| !is_new(host));
            let when = if has_begun { "the middle of" } else { "before" };
            let note = Finding::note(
                "upgrade.snapshot-kept",
                format!("a snapshot of etcd from {when} the upgrade is {path}, without the cluster's keys"),
            );
            let note = note
                .on(&member.name)
                .fix("delete it once the upgrade has proved itself; it holds the cluster's secrets");
            ready = planner.add(
                member,
                "save a snapshot of etcd",
                &[&ready],
                [Action::Snapshot { path }, Action::Tell(note)],
            );
        }
        selected.iter().map(|(host, _)| (host.name.as_str(), ready.clone())).collect()
    }

    /// Plans the turns of the hosts that `whose` picks. Returns the point after them, if any host has a turn.
    pub fn take(
        &self,
        planner: &mut Planner<'a>,
        whose: impl Fn(&Host) -> bool,
        subnets: &Subnets,
    ) -> Option<After> {
        let spec = planner.spec;
        planner.world.api.as_ref().filter(|_| !self.hosts.is_empty())?;
        let (core, workers): (Vec<&Host>, Vec<&Host>) =
            self.hosts.iter().filter(|host| whose(host)).partition(|host| host.is_core());
        // The kubelet on a worker with etcd waits for the control planes, like any other.
        let (first, second): (Vec<&Host>, Vec<&Host>) = core.iter().partition(|host| host.control_plane);
        let total = spec.hosts.iter().filter(|host| !host.is_core() && planner.limit.has(host)).count();
        for batch in first.chunks(1).chain(second.chunks(1)).chain(spec.cluster.serial.split(&workers, total))
        {
            planner.of(if batch[0].control_plane { Part::ControlPlane } else { Part::Node }, |planner| {
                planner.in_turn = true;
                planner.only(batch.iter().copied(), |planner| self.turn(planner, batch, subnets));
                planner.in_turn = false;
            });
        }
        Some(planner.everything())
    }

    fn has_work(&self, planner: &Planner, host: &Host) -> bool {
        let ends_pods = planner.world.runtime_ends_pods(host);
        planner.world.is_outdated(planner.spec, host) || ends_pods || self.maintained.contains(&*host.name)
    }

    fn out_of_service(&self, planner: &Planner, host: &Host) -> Vec<Action> {
        let node = node(planner.world, host).filter(|_| self.has_work(planner, host));
        node.map(|node| drain::for_upgrade(host, node)).unwrap_or_default()
    }

    fn turn(&self, planner: &mut Planner<'a>, batch: &[&'a Host], subnets: &Subnets) {
        let (spec, world) = (planner.spec, planner.world);
        let Some(api) = &world.api else { return };
        let before =
            |host: &Host| (host.settings.upgrade_node_confirm, host.settings.upgrade_node_pause_seconds);
        let start = halt(planner, batch, "Begin with", before);
        let mut out = PerHost::new();
        for host in batch {
            let mut actions = self.out_of_service(planner, host);
            let state = &world.hosts[&host.name];
            if host.etcd_in_pod() && crio::may_end_pods(host, state) {
                actions.extend(planner.etcd_spare(host));
            }
            out.insert(&host.name, planner.add(host, "drain the node", &[&start], actions));
        }

        let programs = downloads::programs(planner, &out, |_, artifact| artifact.name != "etcd");
        let mut images = planner.of(Part::Runtime, |planner| runtime::run(planner, &programs, &out));
        let stopped = batch.iter().copied().filter(|host| world.hosts[&host.name].images.is_none());
        images.extend(planner.only(stopped, |planner| downloads::images(planner, &images)).addons);
        let control_planes = control_plane::run(planner, &programs, &out, &start, &images);
        let kubelets = kubelet::workers(planner, &programs, &out, &images, &start, &control_planes);
        kubelet::settle(planner, api, subnets, &kubelets, &start);

        let updated = planner.everything();
        let mut back = PerHost::new();
        for (host, state) in planner.selected(batch.iter().copied()) {
            let due = self.maintained.contains(&*host.name);
            let maintained =
                if due { maintain::host(planner, host, state, &updated) } else { updated.clone() };
            back.insert(
                &host.name,
                planner.add(host, "wait for the node", &[&maintained], serves(spec, world, host, state)),
            );
        }
        let after = |host: &Host| {
            (
                host.settings.upgrade_node_post_upgrade_confirm,
                host.settings.upgrade_node_post_upgrade_pause_seconds,
            )
        };
        let end = halt(planner, batch, "Put back in service", after);
        for host in batch {
            let cordons =
                self.out_of_service(planner, host).iter().any(|action| matches!(action, Action::Cordon(_)));
            let is_ours = cordons || node(world, host).is_some_and(is_cordoned_by_us);
            let uncordon = is_ours.then(|| Action::Uncordon(host.node_name.clone()));
            planner.add(
                host,
                "put the node back in service",
                &[&at(&back, host), &end],
                Vec::from_iter(uncordon),
            );
        }
    }
}

fn serves(spec: &Spec, world: &World, host: &Host, state: &HostState) -> Vec<Action> {
    let has_proxy = world.api.as_ref().is_some_and(|api| api.object("DaemonSet", "kube-proxy").is_some());
    // CRI-O may have ended the static pods, although their manifests are the same.
    let ended = host.crio.is_some();
    let gates = [
        (ended && host.etcd_in_pod() && host.etcd.is_some()).then_some(Gate::Etcd),
        (ended && host.control_plane).then_some(Gate::ControlPlane),
        Some(Gate::NodeRuns(spec.cluster.kube_version)),
        has_proxy.then_some(Gate::Proxy),
    ];
    gates.into_iter().flatten().filter(|_| host.is_node() && state.has_kubelet()).map(Action::Wait).collect()
}

/// Asks or pauses once for the whole batch, after all that is planned so far.
fn halt(
    planner: &mut Planner,
    batch: &[&Host],
    question: &str,
    wish: impl Fn(&Host) -> (bool, u64),
) -> After {
    let names: Vec<&str> = batch.iter().map(|host| host.name.as_str()).collect();
    let action = match batch.iter().map(|host| wish(host)).max() {
        Some((true, _)) => Some(Action::Ask(format!("{question} {}?", names.join(", ")))),
        Some((false, seconds)) if seconds > 0 => Some(Action::Pause(seconds)),
        _ => None,
    };
    planner.add(batch[0], "hold the upgrade", &[&planner.everything()], Vec::from_iter(action))
}
