//! States in which going on would cost a cluster its data or its keys.

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Action, Limit};
use kubeplant_core::rules;
use kubeplant_core::spec::Spec;

use crate::cluster::{Cluster, DATA};
use crate::host::{Host, Life};
use crate::{ONE, STACKED, errors, installed, limit, support};

fn ids(findings: kubeplant_core::Findings) -> Vec<String> {
    errors(findings).iter().map(|finding| format!("{} {}", finding.id, finding.hosts.join(","))).collect()
}

fn before_apply(cluster: &Cluster, spec: &Spec, limit: &Limit) -> Vec<String> {
    ids(rules::before_apply(spec, &cluster.observe(spec), limit))
}

#[test]
fn an_unreachable_host_is_not_an_empty_one() {
    let mut cluster = installed(STACKED);
    cluster.host("node1").reachable = false;
    for host in 2..=4 {
        *cluster.host(&format!("node{host}")) = Host::new(support::system(host));
    }
    assert_eq!(
        before_apply(&cluster, &STACKED.spec(""), &limit(&["node2", "node3"])),
        ["cert.ca-unknown node1", "etcd.unknown node1"]
    );
}

#[test]
fn lost_data_is_not_replaced_by_an_empty_etcd() {
    let mut cluster = installed(ONE);
    let host = cluster.host("node1");
    host.files.retain(|path, _| !path.starts_with("/var/lib/etcd"));
    host.service(ETCD_UNIT).life = Life::Stopped;
    assert_eq!(before_apply(&cluster, &ONE.spec(""), &Limit::default()), ["etcd.data-lost node1"]);
}

#[test]
fn a_lost_key_is_not_replaced_by_a_new_authority() {
    let mut cluster = installed(ONE);
    cluster.host("node1").files.remove("/etc/kubernetes/ssl/ca.key");
    assert_eq!(before_apply(&cluster, &ONE.spec(""), &Limit::default()), ["cert.ca-lost node1"]);
}

#[test]
fn another_clusters_host_is_not_taken() {
    let (mut cluster, spec) = (installed(STACKED), STACKED.spec(""));
    cluster.host("node4").write(
        "/etc/kubernetes/ssl/ca.crt",
        &crate::cluster::certificate("other", "other", &[]),
        0o644,
        None,
    );
    assert_eq!(before_apply(&cluster, &spec, &Limit::default()), ["cert.ca-split node4"]);

    let mut cluster = Cluster::blank(STACKED.hosts());
    cluster.host("node2").write(DATA, "another's", 0o600, None);
    cluster.host("node4").write(KUBELET_CONF, "another's", 0o600, None);
    let found = before_apply(&cluster, &spec, &Limit::default());
    assert_eq!(found, ["host.leftover-install node4", "etcd.stale-data node2"]);
}

#[test]
fn what_cannot_change_is_refused_by_name() {
    let cluster = installed(ONE);
    for (variables, id) in [
        ("dns_domain: other.example", "setting.fixed"),
        ("kube_pods_subnet: 10.9.0.0/16", "setting.fixed"),
        ("etcd_data_dir: /data", "setting.fixed"),
    ] {
        assert_eq!(before_apply(&cluster, &ONE.spec(variables), &Limit::default())[0], format!("{id} node1"));
    }
}

#[test]
fn a_new_cluster_needs_all_of_etcd() {
    assert_eq!(
        before_apply(&Cluster::blank(STACKED.hosts()), &STACKED.spec(""), &limit(&["node1"])),
        ["limit.too-narrow "]
    );
}

#[test]
fn a_reset_may_not_cost_quorum() {
    let (mut cluster, spec) = (installed(STACKED), STACKED.spec(""));
    let before_reset = |cluster: &Cluster, hosts: &[&str]| {
        ids(rules::before_reset(&spec, &cluster.observe(&spec), &limit(hosts)))
    };
    assert_eq!(before_reset(&cluster, &["node1", "node2"]), ["reset.quorum-at-risk node1,node2"]);
    assert_eq!(
        before_reset(&cluster, &["node1", "node2", "node3"]),
        ["reset.quorum-at-risk node1,node2,node3"]
    );
    assert_eq!(before_reset(&cluster, &["node1", "node4"]), [""; 0]);
    cluster.host("node3").service(ETCD_UNIT).life = Life::Stopped;
    assert_eq!(before_reset(&cluster, &["node1"]), ["reset.quorum-at-risk node1"]);
    assert_eq!(before_reset(&cluster, &["node3"]), [""; 0]);
}

fn reset_actions(cluster: &Cluster, spec: &Spec, host: &str) -> Vec<Action> {
    let steps = plan::reset(spec, &cluster.observe(spec), &Limit::default(), "now").steps;
    steps.into_iter().filter(|step| step.host == host).flat_map(|step| step.actions).collect()
}

#[test]
fn a_resumed_reset_copies_again_what_its_copy_has_lost() {
    let mut cluster = installed(ONE);
    cluster.host("node1").write(RESET_RECORD, r#"{"version": 1, "copy": "/var/backups/old"}"#, 0o600, None);
    cluster.host("node1").write("/var/backups/old/kubernetes/admin.conf", "kept", 0o600, None);
    let actions = reset_actions(&cluster, &ONE.spec(""), "node1");
    let copies: Vec<_> = actions
        .iter()
        .filter_map(|action| {
            if let Action::Copy { to, .. } = action { to.strip_prefix("/var/backups/") } else { None }
        })
        .collect();
    assert_eq!(copies, ["old/etcd/member", "old/etcd.env", "old/etcd-ssl"]);
}

#[test]
fn reset_lets_go_of_volumes_and_a_static_etcd_before_it_copies() {
    let mut cluster = installed(ONE);
    let mount = |path: &str| kubeplant_protocol::Mount {
        path: path.into(),
        source: String::new(),
        fs_type: "ext4".into(),
        options: Vec::new(),
    };
    let mounts = [
        "/var/lib/kubelet",
        "/var/lib/kubelet/pods/db/volumes/kubernetes.io~csi/data/mount",
        "/var/lib/kubelet/pods/web/volumes/kubernetes.io~secret/key",
    ];
    cluster.host("node1").system.mounts.extend(mounts.map(mount));
    cluster.host("node1").write(&manifest("etcd"), "kubeadm's", 0o600, None);
    let actions = reset_actions(&cluster, &ONE.spec(""), "node1");
    let before_copy: Vec<_> =
        actions.iter().take_while(|action| !matches!(action, Action::Copy { .. })).collect();
    for action in [
        Action::StopPods(Some(vec!["db".into()])),
        Action::UnmountBelow("/var/lib/kubelet/pods/db".into()),
        Action::Restart(vec!["etcd"]),
    ] {
        assert!(before_copy.contains(&&action), "{action:?}");
    }
    assert!(
        actions.contains(&Action::RemoveTree("/var/lib/kubelet/pods".into()))
            && !actions.contains(&Action::RemoveTree(KUBELET_DIR.into()))
    );
}

#[test]
fn the_last_keys_that_can_be_reached_are_not_wiped() {
    let roles = support::Roles { control_plane: &[1, 5], etcd: &[2], nodes: &[] };
    let (spec, mut cluster) = (roles.spec(""), installed(roles));
    cluster.host("node5").reachable = false;
    let refusal = rules::before_reset(&spec, &cluster.observe(&spec), &limit(&["node1"]));
    let waived =
        refusal.into_iter().map(|finding| rules::waive(finding, &["reset.last-control-plane".into()]));
    assert_eq!(ids(waived.collect()), ["reset.last-control-plane node1"]);
}
