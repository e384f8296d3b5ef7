//! With route reflectors there is no mesh, so a node without one has no routes.

use crate::Finding;
use crate::addons::reflectors::{any_runs, unserved};
use crate::plan::Limit;
use crate::spec::{Host, Spec};
use crate::world::World;

fn stranded<'a>(nodes: impl Iterator<Item = &'a Host>, fix: &str) -> Option<Finding> {
    let finding = Finding::error(
        "scale.no-reflector",
        "no route reflector would serve the node, so its pods would be cut off",
    );
    finding.on_all(nodes.map(|host| &host.name)).fix(fix).if_on_any()
}

pub(super) fn before_apply(spec: &Spec, world: &World, limit: &Limit) -> Option<Finding> {
    spec.nodes().find(|host| host.reflector)?;
    if world.api.is_some() && !any_runs(world) && spec.clone().inheriting(world).inherited.network {
        let finding = Finding::error(
            "takeover.unsupported",
            "another installer's Calico runs without route reflectors, and is left as it runs",
        );
        return Some(finding.fix("take the hosts out of the group calico_rr"));
    }
    let is_bare = |host: &Host| world.hosts.get(&host.name).is_some_and(|state| !state.has_joined());
    let nodes = unserved(spec, |host| limit.has(host) || !is_bare(host));
    stranded(
        nodes.filter(|host| limit.has(host) && is_bare(host)),
        "run cluster.yml or apply with its reflectors in --limit",
    )
}

pub(super) fn before_leaving(spec: &Spec, world: &World, leaves: impl Fn(&Host) -> bool) -> Option<Finding> {
    spec.nodes().find(|host| host.reflector && leaves(host))?;
    let has_joined = |host: &Host| world.hosts.get(&host.name).is_none_or(|state| state.has_joined());
    let stays = |host: &Host| !leaves(host) && has_joined(host);
    stranded(
        unserved(spec, stays).filter(|host| stays(host)),
        "first add another host to the group calico_rr, and apply",
    )
}
