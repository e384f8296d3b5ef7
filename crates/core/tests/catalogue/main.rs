//! Each class of variables keeps its promise.

#![allow(dead_code, reason = "only a part of the simulator is used")]

mod classes;
#[path = "../simulator/cluster.rs"]
mod cluster;
mod connection;
mod honoured;
#[path = "../simulator/host.rs"]
mod host;
#[path = "../support/mod.rs"]
mod support;
mod written;

use kubeplant_core::Finding;
use kubeplant_core::plan::{self, Limit, Plan};
use support::Roles;

/// A control plane with etcd, and a worker with a balancer.
const ROLES: Roles = Roles { control_plane: &[1], etcd: &[1], nodes: &[2] };

/// The plan for blank hosts, unless there is a finding.
fn plan(variables: &str) -> Result<Plan, Vec<Finding>> {
    match ROLES.try_spec(variables) {
        (Some(spec), findings) if findings.is_empty() => {
            Ok(plan::apply(&spec, &cluster::Cluster::blank(ROLES.hosts()).observe(&spec), &Limit::default()))
        }
        (_, findings) => Err(findings),
    }
}
