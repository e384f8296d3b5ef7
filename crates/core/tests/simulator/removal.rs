//! Hosts that are taken out of a cluster.

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Leaver, Limit, Plan};
use kubeplant_core::rules;
use kubeplant_core::spec::Spec;

use crate::cluster::{Cluster, DATA};
use crate::deaths::with_a_death_at_every_step;
use crate::support::Roles;
use crate::{STACKED, Watch, apply, errors, installed, interrupting_often, run, stays_available};

const DEAD: &str = "{reset_nodes: false, allow_ungraceful_removal: true}";
const REST: Roles = Roles { control_plane: &[2, 3], etcd: &[2, 3], nodes: &[3, 4] };

fn planned(cluster: &Cluster, spec: &Spec, names: &[&str], seed: u64) -> Result<Plan, &'static str> {
    let world = cluster.observe(spec);
    let leavers: Vec<Leaver> = names.iter().filter_map(|name| Leaver::find(spec, &world, name)).collect();
    match errors(rules::before_removal(spec, &world, &leavers)).first() {
        Some(finding) => Err(finding.id),
        None => Ok(plan::remove(spec, &world, &leavers, &seed.to_string())),
    }
}

pub fn remove(cluster: &mut Cluster, spec: &Spec, names: &[&str], seed: u64, watch: Watch) {
    let plan = planned(cluster, spec, names, seed).unwrap();
    run::run(cluster, spec, &plan, &mut fastrand::Rng::with_seed(seed), watch);
}

fn warnings(cluster: &Cluster, spec: &Spec) -> Vec<(&'static str, Vec<String>)> {
    let findings = rules::before_apply(spec, &cluster.observe(spec), &Limit::default());
    findings
        .into_iter()
        .filter(|finding| finding.id.starts_with("scale."))
        .map(|finding| (finding.id, finding.hosts))
        .collect()
}

#[test]
fn the_first_control_plane_leaves_with_a_copy_and_is_announced_when_it_returns() {
    let (start, spec) = (installed(STACKED), STACKED.spec(""));
    let promise = |cluster: &Cluster| {
        stays_available(cluster);
        let host = &cluster.hosts["node1"];
        assert!(host.has(DATA) || host.tree(BACKUP_DIR).iter().any(|path| path.ends_with("member/wal")));
        assert!(host.life(KUBELET_UNIT) == crate::Life::Running || cluster.drained.contains("node1"));
    };
    let operation = |cluster: &mut Cluster, seed, watch: Watch| {
        remove(cluster, &spec, &["node1"], seed, watch);
        assert_eq!((cluster.members.len(), cluster.api.nodes.len()), (2, 3));
        assert!(!cluster.hosts["node1"].has(KUBE_DIR));
    };
    interrupting_often(&start, promise, operation);
    let meanwhile =
        |cluster: &Cluster| (spec.clone(), Vec::from_iter(planned(cluster, &spec, &["node1"], 999)));
    with_a_death_at_every_step(&start, &["node2", "node3", "node4"], meanwhile, operation);

    let mut cluster = start;
    operation(&mut cluster, 0, &mut |_| {});
    apply(&mut cluster.clone(), &REST.try_spec("").0.unwrap(), 0, &mut stays_available);
    assert_eq!(warnings(&cluster, &spec), [("scale.removed-rejoins", vec!["node1".to_owned()])]);
    apply(&mut cluster, &spec, 0, &mut stays_available);
    assert!(cluster.api.removed().is_empty());
}

#[test]
fn the_only_server_that_a_host_knows_stays() {
    let (first, spec) =
        (Roles { control_plane: &[1], etcd: &[1], nodes: &[4] }, Roles { nodes: &[4], ..STACKED }.spec(""));
    let mut cluster = installed(first);
    crate::apply_within(&mut cluster, &spec, &crate::limit(&["node1", "node2", "node3"]), 0, &mut |_| {});
    assert_eq!(planned(&cluster, &spec, &["node1"], 0).err(), Some("scale.left-behind"));
    assert!(planned(&cluster, &spec, &["node2"], 0).is_ok());
    apply(&mut cluster, &spec, 0, &mut |_| {});
    assert!(planned(&cluster, &spec, &["node1"], 0).is_ok());
}

#[test]
fn a_dead_host_leaves_only_when_that_is_asked_for() {
    let mut cluster = installed(STACKED);
    cluster.host("node1").power_off();
    cluster.api.nodes.get_mut("node1").unwrap()["status"]["conditions"][0]["status"] = "Unknown".into();
    assert_eq!(planned(&cluster, &STACKED.spec(""), &["node1"], 0), Err("scale.remove-dead-node"));
    assert_eq!(planned(&cluster, &STACKED.spec(""), &["node2"], 0), Err("scale.quorum-at-risk"));
    remove(&mut cluster, &STACKED.spec(DEAD), &["node1"], 0, &mut stays_available);
    assert_eq!((cluster.members.len(), cluster.api.nodes.len()), (2, 3));
    assert!(cluster.hosts["node1"].has(DATA));
}

#[test]
fn three_members_can_shrink_to_one_but_not_to_none() {
    let (mut cluster, spec) = (installed(STACKED), STACKED.spec(""));
    assert_eq!(planned(&cluster, &spec, &["node1", "node2", "node3"], 0), Err("scale.quorum-at-risk"));
    remove(&mut cluster, &spec, &["node1", "node2"], 0, &mut stays_available);
    assert_eq!(cluster.members.len(), 1);
    let apart = crate::APART;
    assert_eq!(planned(&installed(apart), &apart.spec(""), &["node1"], 0), Err("scale.last-control-plane"));
}

#[test]
fn a_host_that_has_left_the_inventory_is_reported_and_stays() {
    let (mut cluster, roles) = (installed(STACKED), Roles { nodes: &[3], ..STACKED });
    assert_eq!(warnings(&cluster, &roles.spec("")), [("scale.node-unlisted", vec!["node4".to_owned()])]);
    crate::apply_within(&mut cluster, &roles.spec(""), &Limit::default(), 0, &mut stays_available);
    assert!(cluster.api.nodes.contains_key("node4"));
    cluster.host("node4").power_off();
    remove(&mut cluster, &roles.spec(DEAD), &["node4"], 0, &mut stays_available);
    assert!(!cluster.api.nodes.contains_key("node4"));
}
