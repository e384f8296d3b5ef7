//! `system_upgrade`: upgrades a drained host's packages, and reboots it.

use std::collections::BTreeSet;

use super::apply::{PerHost, at};
use super::graph::{After, Planner};
use super::{Action, Gate, Run, events};
use crate::layout::{DECRYPTION_CONFIG, REBOOT_DUE};
use crate::render::system::package_manager;
use crate::settings::RebootPolicy;
use crate::spec::Host;
use crate::world::HostState;

/// The host has yet to have its turn.
const PENDING: &str = "system-upgrade";
/// The host has had its turn. That counts only while another has yet to.
const DONE: &str = "system-upgraded";

/// The hosts to maintain. A run that was cut short is taken up with those that it did not get to.
pub(super) fn due<'a>(planner: &Planner<'a>) -> BTreeSet<&'a str> {
    let mut hosts = planner.selected(&planner.spec.hosts);
    // A run that needs another round does this in its last.
    let is_last = planner.world.api.is_some() && planner.spec.encryption_config() != Some(DECRYPTION_CONFIG);
    hosts.retain(|(host, state)| host.settings.system_upgrade && state.is_installed(host) && is_last);
    let resumes = hosts.iter().any(|(_, state)| state.is_pending(PENDING));
    let is_due = |state: &HostState| !resumes || state.is_pending(PENDING) || !state.is_pending(DONE);
    hosts.iter().filter(|(_, state)| is_due(state)).map(|(host, _)| host.name.as_str()).collect()
}

/// Forgets the last run's turns on every host, and only then notes this run's.
pub(super) fn note(planner: &mut Planner, due: &BTreeSet<&str>, prepared: &PerHost) {
    let mut hosts = planner.selected(&planner.spec.hosts);
    hosts.retain(|(host, _)| due.contains(&*host.name));
    let mut forgotten = Vec::new();
    for (host, _) in hosts.iter().filter(|(_, state)| state.is_pending(DONE)) {
        forgotten.push(planner.add(host, "note the maintenance", &[], [Action::ClearPending(DONE.into())]));
    }
    for (host, _) in hosts.iter().filter(|(_, state)| !state.is_pending(PENDING)) {
        let needs = [&at(prepared, host), &After::all(&forgotten)];
        planner.add(host, "note the maintenance", &needs, [Action::MarkPending(PENDING.into())]);
    }
}

pub(super) fn host(planner: &mut Planner, host: &Host, state: &HostState, after: &After) -> After {
    let policy = host.settings.system_upgrade_reboot;
    let mut actions = Vec::new();
    if let Some(manager) = package_manager(state) {
        let argv = ["sh", "-s", "--", manager, policy.word(), REBOOT_DUE];
        actions.push(Action::UpgradePackages(Run {
            stdin: include_str!("upgrade-packages.sh"),
            env: super::system::package_environment(planner.spec, host, state),
            ..Run::new(format!("upgrade all packages with {manager}"), &argv)
        }));
    }
    if policy != RebootPolicy::Never {
        let gates = [
            (Gate::Etcd, host.etcd.is_some()),
            (Gate::Events, planner.world.events.serving.contains(&host.name)),
            (Gate::Runtime, host.is_node()),
            (Gate::Kubelet, host.is_node()),
            (Gate::ControlPlane, host.control_plane),
        ];
        actions.extend(
            planner.etcd_spare(host).into_iter().chain(events::spare(planner, host)).chain([Action::Reboot]),
        );
        actions.extend(gates.into_iter().filter(|(_, runs)| *runs).map(|(gate, _)| Action::Wait(gate)));
    }
    actions.extend([Action::MarkPending(DONE.into()), Action::ClearPending(PENDING.into())]);
    planner.add(host, "upgrade the system", &[after], actions)
}
