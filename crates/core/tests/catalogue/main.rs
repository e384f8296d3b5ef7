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
use kubeplant_core::world::readings;
use support::Roles;

/// A control plane with etcd, and a worker with a balancer.
const ROLES: Roles = Roles { control_plane: &[1], etcd: &[1], nodes: &[2] };

/// The plan for blank hosts, unless there is a finding. The worker has a firewall, and lacks a package.
fn plan(variables: &str) -> Result<Plan, Vec<Finding>> {
    match ROLES.try_spec(variables) {
        (Some(spec), findings) if findings.is_empty() => {
            let mut world = cluster::Cluster::blank(ROLES.hosts()).observe(&spec);
            let worker = world.hosts.get_mut("node2").unwrap();
            worker.readings.insert(readings::IPTABLES.into(), ":INPUT DROP [0:0]".into());
            worker.survey.programs.remove("ip");
            Ok(plan::apply(&spec, &world, &Limit::default()))
        }
        (_, findings) => Err(findings),
    }
}
