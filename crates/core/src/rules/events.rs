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

/// Taking a member out needs quorum, and from Kubernetes 1.34 no API server is ready without it.
pub(super) fn before_leaving(
    spec: &Spec,
    world: &World,
    id: &'static str,
    leaves: impl Fn(&Host) -> bool,
) -> Option<Finding> {
    let has_data = |host: &&Host| world.hosts.get(&host.name).is_some_and(|state| state.has_events_data());
    let (leaving, staying): (Vec<&Host>, Vec<&Host>) = spec.events_hosts().partition(|host| leaves(host));
    let votes = |host: &&&Host| world.events.member_of(host).is_some_and(|member| !member.learner);
    let voters = world.events.members.iter().flatten().filter(|member| !member.learner).count();
    let left = voters - leaving.iter().filter(votes).count();
    let serving = staying.iter().filter(|host| world.events.serving.contains(&host.name)).count();
    let finding = Finding::error(id, "without these members the etcd for events would have no quorum");
    let finding = finding.on_all(leaving.iter().map(|host| &host.name));
    (!leaving.is_empty() && staying.iter().any(has_data) && serving <= left / 2)
        .then(|| finding.fix("mend its members first, with `kubeplant apply` or `kubeplant etcd recover`"))
}
