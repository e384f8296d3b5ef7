//! What `status` says.

use kubeplant_core::plan::Limit;
use kubeplant_core::rules;
use kubeplant_core::world::World;

use crate::{STACKED, errors, installed, limit};

#[test]
fn a_cluster_whose_api_was_not_read_is_not_called_healthy() {
    let spec = STACKED.spec("");
    let ids = |world: &World, limit: &Limit| -> Vec<&str> {
        errors(rules::health(&spec, world, limit)).iter().map(|finding| finding.id).collect()
    };
    let mut world = installed(STACKED).observe(&spec);
    assert_eq!(ids(&world, &Limit::default()), [""; 0]);

    world.api = None;
    assert_eq!(ids(&world, &Limit::default()), ["cp.api-silent"]);

    world.hosts.values_mut().for_each(|state| state.api_ready = false);
    assert_eq!(ids(&world, &limit(&["node4"])), ["cp.api-silent"]);
    assert_eq!(ids(&world, &limit(&["node1", "node4"])), ["cp.api-down"]);
}
