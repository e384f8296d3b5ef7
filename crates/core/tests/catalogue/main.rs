//! Each class of variables keeps its promise.

#![allow(dead_code, reason = "only a part of the simulator is used")]

mod classes;
#[path = "../simulator/cluster.rs"]
mod cluster;
mod connection;
#[path = "../simulator/data.rs"]
mod data;
#[path = "../simulator/events_model.rs"]
mod events_model;
mod honoured;
#[path = "../simulator/host.rs"]
mod host;
mod networks;
mod platforms;
#[path = "../simulator/run/mod.rs"]
mod run;
#[path = "../support/mod.rs"]
mod support;
mod written;

use std::sync::LazyLock;

use kubeplant_core::Finding;
use kubeplant_core::plan::{self, Action, Leaver, Limit, Plan};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::readings;
use kubeplant_protocol::{Fact, Unit};
use support::Roles;

/// A control plane with etcd, and a worker with a balancer.
const ROLES: Roles = Roles { control_plane: &[1], etcd: &[1], nodes: &[2] };

static LIVE: LazyLock<Spec> = LazyLock::new(|| WIDE.spec("kube_version: 1.35.4"));
const WIDE: Roles = Roles { nodes: &[2, 3, 4], ..ROLES };

/// The record of the settings would differ with any of them.
fn without_records(mut plan: Plan) -> Plan {
    plan.steps.retain(|step| !matches!(step.actions[..], [Action::Remember(_)]));
    plan
}

/// The plan for blank hosts, unless there is a finding. The worker has a firewall, SELinux and the
/// classic ntpd, and lacks a package.
fn plan(variables: &str) -> Result<Plan, Vec<Finding>> {
    let is_external =
        variables.lines().any(|line| line.starts_with("etcd_deployment_type") && line.contains("external"));
    let roles = if is_external { Roles { etcd: &[], ..ROLES } } else { ROLES };
    match roles.try_spec(variables) {
        (Some(spec), findings) if findings.is_empty() => {
            let mut cluster = cluster::Cluster::blank(ROLES.hosts());
            cluster.hosts.get_mut("node2").unwrap().write(
                kubeplant_core::layout::SELINUX_CONFIG,
                "",
                0o644,
                None,
            );
            let mut world = cluster.observe(&spec);
            let worker = world.hosts.get_mut("node2").unwrap();
            worker.readings.insert(readings::IPTABLES.into(), ":INPUT DROP [0:0]".into());
            worker.survey.programs.remove("ip");
            worker.survey.units.insert("ntp.service".into(), Fact::Present(Unit::default()));
            Ok(without_records(plan::apply(&spec, &world, &Limit::default())))
        }
        (_, findings) => Err(findings),
    }
}

/// The plans that upgrade a live cluster, and that remove a worker from it.
fn later_plans(variables: &str) -> [Plan; 2] {
    let mut cluster = cluster::Cluster::blank(WIDE.hosts());
    let install = plan::apply(&LIVE, &cluster.observe(&LIVE), &Limit::default());
    run::run(&mut cluster, &LIVE, &install, &mut fastrand::Rng::with_seed(0), &mut |_| {});
    cluster.api.nodes.get_mut("node4").unwrap()["spec"]["unschedulable"] = true.into();
    let spec = WIDE.spec(variables);
    let world = cluster.observe(&spec);
    let leavers = Vec::from_iter(Leaver::find(&spec, &world, "node2"));
    [plan::apply(&spec, &world, &Limit::default()), plan::remove(&spec, &world, &leavers, "")]
        .map(without_records)
}
