//! The restarts that a sick cluster cannot afford.

use crate::Finding;
use crate::finding::list;
use crate::layout::{CONTROL_PLANE, CRIO_UNIT, ETCD_POD, ETCD_UNIT, manifest};
use crate::plan::{self, Action, Limit, Plan, Step, Verb};
use crate::spec::{Host, Spec};
use crate::world::World;
use crate::world::paths::Purpose;

/// The healthy members that the run would restart, if any path between members is broken.
pub(super) fn of_members(spec: &Spec, world: &World, limit: &Limit) -> Option<Finding> {
    let is_member = |name: &String| world.reached(spec.host(name)).any(|(host, state)| state.has_etcd(host));
    let mut paths = world
        .network
        .probed
        .iter()
        .filter(|probed| probed.path.purpose == Purpose::EtcdPeer && probed.is_stopped());
    // A firewall is opened, and the paths are tried again, before anything restarts.
    let stays_closed =
        |name: &String| spec.host(name).is_none_or(|host| !plan::will_open(spec, world, limit, host));
    paths.find(|probed| {
        [&probed.path.from, &probed.path.to].into_iter().all(|name| is_member(name) && stays_closed(name))
    })?;
    let restarts = |step: &Step| {
        let restarts = |action: &Action| match action {
            Action::Write(file) => file.path == manifest(ETCD_POD),
            Action::Systemctl(Verb::Restart, CRIO_UNIT) => {
                spec.host(&step.host).is_some_and(|host| host.etcd_in_pod() && world.runtime_ends_pods(host))
            }
            other => *other == Action::Systemctl(Verb::Restart, ETCD_UNIT),
        };
        step.actions.iter().any(restarts) && world.hosts[&step.host].etcd_healthy
    };
    let hosts = plan::apply(spec, world, limit).steps.into_iter().filter(restarts).map(|step| step.host);
    let finding = Finding::error(
        "etcd.restart-unsafe",
        "the member would have to restart, while a path between the members is closed",
    );
    let fix = "open that path first: the members may be living on connections from before it closed";
    finding.on_all(hosts).fix(fix).if_on_any()
}

/// The only API server that serves, if the run would restart it and can bring back none of the others first.
pub(super) fn of_last_api_server(spec: &Spec, world: &World, limit: &Limit) -> Option<Finding> {
    of_last_api_server_in(spec, world, limit, || plan::apply(spec, world, limit))
}

/// The same for any plan.
pub(super) fn of_last_api_server_in(
    spec: &Spec,
    world: &World,
    limit: &Limit,
    plan: impl FnOnce() -> Plan,
) -> Option<Finding> {
    let nodes = &world.api.as_ref()?.nodes;
    let serves = |host: &&Host| world.hosts.get(&host.name).is_some_and(|state| state.api_ready);
    let (serving, others): (Vec<&Host>, Vec<&Host>) = spec.control_planes().partition(serves);
    let [last] = serving[..] else { return None };
    if others.iter().any(|host| limit.has(host) && world.hosts.contains_key(&host.name)) {
        return None;
    }
    let down = list(others.iter().filter(|host| nodes.contains_key(&host.node_name)).map(|host| &host.name));
    if down.is_empty() {
        return None;
    }
    let ends_it = |action: &Action| match action {
        Action::Restart(containers) => containers.contains(&CONTROL_PLANE[0]),
        Action::Systemctl(Verb::Restart, CRIO_UNIT) => world.runtime_ends_pods(last),
        other => matches!(other, Action::Manifests { .. } | Action::Reboot),
    };
    plan().steps.iter().any(|step| step.host == last.name && step.actions.iter().any(ends_it)).then(|| {
        Finding::error(
            "cp.restart-unsafe",
            "the only API server that is known to serve would have to restart",
        )
        .with("not serving", down)
        .on(&last.name)
        .fix("bring another control plane back, or remove it; --ignore cp.restart-unsafe accepts the gap")
    })
}
