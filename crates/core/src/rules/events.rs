//! What stands in the way of the etcd for events.

use crate::Finding;
use crate::plan::Limit;
use crate::spec::{Host, Spec};
use crate::world::World;

pub(super) fn before_apply(spec: &Spec, world: &World, limit: &Limit) -> Vec<Finding> {
    let Some(own) = &spec.features.events else { return Vec::new() };
    let (mut findings, wanted) = (Vec::new(), &*own.etcd_events_data_dir);
    for (host, state) in world.reached(spec.events_hosts()).filter(|(_, state)| state.has_events_data()) {
        if let Some(was) = state.events_dir().filter(|was| *was != wanted) {
            let message =
                format!("etcd_events_data_dir is {wanted}, but the host's member has its data in {was}");
            let fix = format!(
                "set etcd_events_data_dir: {was}; to move it, first apply with etcd_events_cluster_enabled: false"
            );
            findings.push(Finding::error("setting.fixed", message).on(&host.name).fix(fix));
        }
    }
    let is_absent = |host: &&Host| !limit.has(host) || !world.hosts.contains_key(&host.name);
    let absent: Vec<&String> = spec.events_hosts().filter(is_absent).map(|host| &host.name).collect();
    if !absent.is_empty() && world.events_are_unfounded(spec) {
        let finding = Finding::error(
            "etcd.unknown",
            "the etcd for events is founded only with every etcd host in the run",
        );
        findings.push(finding.on_all(absent).fix("make the host reachable, and leave it in --limit"));
    }
    findings
}
