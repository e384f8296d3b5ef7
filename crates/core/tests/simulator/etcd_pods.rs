//! Each operation with `etcd_deployment_type: kubeadm`.

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Limit};
use kubeplant_core::rules;
use kubeplant_core::spec::Spec;

use crate::certificates::{all_can_talk, rotation};
use crate::cluster::{Cluster, DAMAGED, DATA};
use crate::deaths::{applying, with_a_death_at_every_step};
use crate::disasters::{LIVE, backup_of, blank, is_safe, recover, restore, served, stop_member};
use crate::host::Life;
use crate::removal::remove;
use crate::support::Roles;
use crate::{
    ONE, STACKED, apply, assert_converged, errors, installed, interrupting_often, is_one_cluster, reset, run,
    stays_available,
};

const THREE: Roles = Roles { etcd: &[], ..STACKED };

fn in_pods(roles: Roles, more: &str) -> Spec {
    roles.spec(&format!("etcd_deployment_type: kubeadm\n{more}"))
}

fn live(spec: &Spec) -> Cluster {
    let mut cluster = Cluster::blank(1..=4);
    apply(&mut cluster, spec, 0, &mut |_| {});
    for host in cluster.hosts.values_mut().filter(|host| host.has(DATA)) {
        assert!(!host.has(ETCD_ENV) && !host.has(ETCD_CERT_DIR) && !host.has(&parked(ETCD_POD)));
        assert!(host.text(&manifest(ETCD_POD)).unwrap().contains("--initial-cluster-state=existing"));
        host.write(DATA, LIVE, 0o600, None);
    }
    cluster
}

#[test]
fn one_cluster_is_founded() {
    for spec in [in_pods(ONE, ""), in_pods(THREE, "")] {
        interrupting_often(&Cluster::blank(1..=4), is_one_cluster, |cluster, seed, watch| {
            apply(cluster, &spec, seed, watch)
        });
    }
}

#[test]
fn it_grows_with_quorum_and_shrinks_again() {
    let spec = in_pods(THREE, "");
    let promise = |cluster: &Cluster| assert!(cluster.foundings == 1 && cluster.has_quorum());
    interrupting_often(&live(&in_pods(ONE, "")), promise, |cluster, seed, watch| {
        apply(cluster, &spec, seed, watch)
    });
    interrupting_often(&live(&spec), stays_available, |cluster, seed, watch| {
        remove(cluster, &spec, &["node1"], seed, watch);
        let host = &cluster.hosts["node1"];
        assert!(cluster.members.len() == 2 && !host.has(DATA));
        assert!(host.tree(BACKUP_DIR).iter().any(|path| host.text(path) == Some(LIVE)));
    });
}

#[test]
fn slow_settings_and_versions_change_with_the_api_available() {
    let start = live(&in_pods(THREE, "kube_version: 1.34.3"));
    let spec = in_pods(THREE, "kube_version: 1.35.4\netcd_extra_vars: {max-wals: 9}");
    let change = |cluster: &mut Cluster, seed, watch: crate::Watch| {
        apply(cluster, &spec, seed, watch);
        let pod = cluster.hosts["node2"].text(&manifest(ETCD_POD)).unwrap();
        assert!(pod.contains("--max-wals=9") && pod.contains("etcd:v3.6."));
    };
    interrupting_often(&start, stays_available, change);
    with_a_death_at_every_step(&start, &["node1", "node3"], |cluster| applying(cluster, &spec), change);
}

#[test]
fn a_member_without_its_data_or_its_kubelet_comes_back() {
    let spec = in_pods(THREE, "");
    let mut start = live(&spec);
    stop_member(&mut start, "node2", None);
    start.host("node3").service(KUBELET_UNIT).life = Life::Stopped;
    interrupting_often(&start, stays_available, |cluster, seed, watch| apply(cluster, &spec, seed, watch));
}

#[test]
fn a_backup_is_restored_on_the_same_hosts_and_one_of_units_on_blank_ones() {
    let spec = in_pods(THREE, "");
    let start = live(&spec);
    let backup = backup_of(&start, &spec);
    interrupting_often(&start, is_safe(&start), |cluster, seed, watch| {
        restore(cluster, &spec, &backup, seed, watch)
    });

    let lost = installed(STACKED);
    let (start, backup) = (blank(&lost), backup_of(&lost, &STACKED.spec("")));
    interrupting_often(&start, is_safe(&start), |cluster, seed, watch| {
        restore(cluster, &spec, &backup, seed, watch);
        let authority = cluster.hosts["node2"].text(&spec.etcd_ca().public_path());
        assert_eq!(authority, lost.hosts["node2"].text("/etc/ssl/etcd/ssl/ca.pem"));
    });
}

#[test]
fn a_damaged_member_and_a_lost_quorum_are_recovered() {
    let spec = in_pods(THREE, "");
    let mut start = live(&spec);
    for name in ["node1", "node2"] {
        stop_member(&mut start, name, Some(DAMAGED));
        interrupting_often(&start, is_safe(&start), |cluster, seed, watch| {
            recover(cluster, &spec, seed, watch);
            assert_eq!(served(cluster).0, "live");
        });
    }
}

#[test]
fn slow_the_authorities_are_rotated() {
    let spec = in_pods(THREE, "");
    let start = live(&spec);
    let authority =
        |cluster: &Cluster| cluster.hosts["node3"].text(&spec.etcd_ca().public_path()).map(String::from);
    interrupting_often(
        &start,
        |cluster| all_can_talk(cluster, &spec),
        |cluster, seed, watch| {
            if authority(cluster) == authority(&start)
                || cluster.hosts.values().any(|host| host.has(ROTATION_RECORD))
            {
                for stage in rotation(cluster, &spec, seed) {
                    run::run(cluster, &spec, &stage, &mut fastrand::Rng::with_seed(seed), watch);
                }
            }
            cluster.unproven = false;
            assert_converged(cluster, &spec);
            assert!(
                authority(cluster) != authority(&start) && authority(cluster).unwrap().lines().count() == 1
            );
        },
    );
}

#[test]
fn a_live_cluster_keeps_its_way_and_a_reset_one_may_take_the_other() {
    let (pods, units) = (in_pods(STACKED, ""), STACKED.spec(""));
    for (mut cluster, own, other) in [(live(&pods), &pods, &units), (installed(STACKED), &units, &pods)] {
        let refusals = errors(rules::before_apply(other, &cluster.observe(other), &Limit::default()));
        let is_named = |finding: &kubeplant_core::Finding| {
            finding.id == "setting.fixed" && finding.message.contains("etcd_deployment_type")
        };
        assert!(refusals.iter().any(is_named), "{refusals:?}");
        reset(&mut cluster, own, &Limit::default(), 0, &mut |_| {});
        apply(&mut cluster, other, 0, &mut |_| {});
        assert_eq!(plan::apply(other, &cluster.observe(other), &Limit::default()).steps, []);
    }
}
