//! Rules: functions from the spec and the facts to findings. `check`, the operations and `doctor` share them.
//!
//! In the order in which a run meets them:
//!
//! 1. `offline` judges the inventory alone. `features` lifts its refusals of what the cluster runs already.
//! 2. `ground` judges the hosts and the network between them, and `records` what is written there, whatever the operation.
//! 3. [`before_apply`] adds a host's past (`history`, `runtime`), the cluster's keys (`keys`, `encryption`), who
//!    comes and goes (`scale`, `reflectors`), `cloud`, `upgrade`, etcd (`quorum`, `external_etcd`, `events`) and
//!    `takeover`.
//! 4. `verdict` decides what the run may still do, after `waivers` and with the `restarts` that it cannot afford.
//!
//! The other operations have a `before_` function each: here for a reset, and in `scale`, `backup`, `restore`,
//! `rotation` and `quorum`. `doctor` explains a running cluster's faults, and [`book`] has a page for each id.

mod backup;
pub mod book;
mod cloud;
mod doctor;
mod encryption;
mod events;
mod external_etcd;
mod features;
mod ground;
mod history;
mod keys;
mod offline;
mod quorum;
mod records;
mod reflectors;
mod restarts;
mod restore;
mod rotation;
mod runtime;
mod scale;
mod takeover;
mod upgrade;
mod verdict;
mod waivers;

pub use backup::before_backup;
pub use doctor::{diagnose, drift, explain_failure, health, may_have_cause, name_cause};
pub use external_etcd::refuse_external;
pub use features::{may_be_running, unless_running};
pub(crate) use offline::inventory;
pub use quorum::before_defragment;
pub use restore::{MAJORITY_WHOLE, before_recover, before_restore};
pub use rotation::{before_renewal, before_rotation};
pub use scale::before_removal;
pub use verdict::{Verdict, verdict};
pub(crate) use waivers::subjects;
pub use waivers::{unsettles_layout, waive};

use crate::Findings;
use crate::plan::Limit;
use crate::spec::Spec;
use crate::world::World;

/// All that stands in the way of `apply`, causes before their symptoms.
pub fn before_apply(spec: &Spec, world: &World, limit: &Limit) -> Findings {
    let mut findings = Findings::default();
    for (host, state) in world.reached(&spec.hosts).filter(|(host, _)| limit.has(host)) {
        history::check(spec, host, state, &mut findings);
        findings.extend(runtime::missing_files(host, state));
    }
    findings.extend(ground::check(spec, world, limit));
    keys::check(spec, world, limit, &mut findings);
    findings.extend(scale::comings_and_goings(spec, world, limit));
    findings.extend(reflectors::before_apply(spec, world, limit));
    findings.extend(cloud::authority(spec, world));
    findings.extend(upgrade::check(spec, world, limit));
    match restore::unfinished(spec, world).or_else(|| restore::split(spec, world)) {
        Some(finding) => findings.push(finding),
        None => quorum::before_apply(spec, world, limit, &mut findings),
    }
    findings.extend(events::before_apply(spec, world, limit));
    findings.extend(encryption::check(spec, world, limit));
    findings.extend(takeover::check(spec, world, limit, &[]));
    book::in_order(findings)
}

pub fn before_reset(spec: &Spec, world: &World, limit: &Limit) -> Findings {
    let mut findings = records::check(spec, world);
    for (host, state) in world.reached(&spec.hosts).filter(|(host, _)| limit.has(host)) {
        ground::readable(host, state, &mut findings);
        history::same_directories(spec, host, state, &mut findings);
        findings.extend(runtime::before_leaving(host, state));
    }
    quorum::before_reset(spec, world, limit, &mut findings);
    findings.extend(events::before_leaving(spec, world, "reset.quorum-at-risk", |host| limit.has(host)));
    findings.extend(reflectors::before_leaving(spec, world, |host| limit.has(host)));
    findings
}
