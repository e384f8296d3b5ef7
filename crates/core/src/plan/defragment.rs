//! Defragments etcd. A member serves nothing meanwhile, so they go one at a time.

use super::graph::{After, Planner};
use super::{Action, Gate, Limit, Plan};
use crate::spec::Spec;
use crate::world::World;

pub fn defragment(spec: &Spec, world: &World, limit: &Limit) -> Plan {
    let planner = &mut Planner::new(spec, world, limit);
    let mut last = After::default();
    for (host, _) in planner.selected(spec.etcd_hosts()) {
        let actions =
            planner.etcd_spare(host).into_iter().chain([Action::Defragment, Action::Wait(Gate::Etcd)]);
        last = planner.add(host, "defragment etcd", &[&last], actions.collect::<Vec<_>>());
    }
    std::mem::take(&mut planner.plan)
}
