//! What is wrong with the hosts and between them, whoever installed them. `apply`, a restore and `doctor` all ask.
//!
//! Each host by itself: `addresses`, `host`, `disks`, `units`, `surroundings` and `vip`. Then the hosts together:
//! `clocks`, what their packet filters do (`filter`), and what the probes between them showed (`network`).

mod addresses;
mod clocks;
mod disks;
mod filter;
mod host;
mod network;
mod surroundings;
mod units;
mod vip;

pub(super) use addresses::lost_address;
pub(super) use filter::forwarding;
pub(super) use host::{readable, unread_paths};
pub(super) use surroundings::proxy;

use super::{external_etcd, records};
use crate::plan::Limit;
use crate::spec::Spec;
use crate::world::World;
use crate::{Finding, Findings};

pub(super) fn check(spec: &Spec, world: &World, limit: &Limit) -> Findings {
    let mut findings = records::check(spec, world);
    for (host, state) in world.reached(&spec.hosts).filter(|(host, _)| limit.has(host)) {
        host::readable(host, state, &mut findings);
        let own: [Vec<Finding>; 6] = [
            addresses::check(spec, world, host, state),
            host::check(spec, host, state),
            disks::check(host, state),
            units::check(spec, host, state),
            surroundings::check(spec, world, host, state),
            vip::check(spec, world, host, state),
        ];
        findings.extend(own.into_iter().flatten().map(|finding| finding.on(&host.name)));
        findings.extend(external_etcd::reach(host, state));
    }
    host::distinct(spec, world, &mut findings);
    addresses::shared(spec, world, &mut findings);
    clocks::check(spec, world, &mut findings);
    filter::check(spec, world, limit, &mut findings);
    findings.extend(network::check(spec, world, limit));
    findings
}
