//! Rules: functions from the spec and the facts to findings.

mod health;
mod history;
mod host;
mod keys;
mod network;
mod offline;
mod quorum;
mod waivers;

pub use health::health;
pub use network::network;
pub(crate) use offline::inventory;
pub use waivers::{unsettles_layout, waive};

use crate::Findings;
use crate::plan::Limit;
use crate::spec::Spec;
use crate::world::World;

/// All that stands in the way of `apply`, causes before their symptoms.
pub fn before_apply(spec: &Spec, world: &World, limit: &Limit) -> Findings {
    let mut findings = Findings::default();
    for (host, state) in world.reached(&spec.hosts).filter(|(host, _)| limit.has(host)) {
        host::readable(host, state, &mut findings);
        history::check(spec, host, state, &mut findings);
        host::check(spec, host, state, &mut findings);
    }
    host::distinct(spec, world, &mut findings);
    keys::check(spec, world, limit, &mut findings);
    quorum::before_apply(spec, world, limit, &mut findings);
    findings
}

pub fn before_reset(spec: &Spec, world: &World, limit: &Limit) -> Findings {
    let mut findings = Findings::default();
    for (host, state) in world.reached(&spec.hosts).filter(|(host, _)| limit.has(host)) {
        host::readable(host, state, &mut findings);
        history::same_directories(spec, host, state, &mut findings);
    }
    quorum::before_reset(spec, world, limit, &mut findings);
    findings
}
