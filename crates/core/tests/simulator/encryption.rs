//! Encryption at rest: one key for the cluster's life, which every API server has before any writes with it.

use std::collections::BTreeSet;

use kubeplant_core::layout::*;
use kubeplant_core::plan::Limit;
use kubeplant_core::rules;
use kubeplant_core::spec::Spec;

use crate::cluster::Cluster;
use crate::support::Roles;
use crate::{ONE, STACKED, apply, errors, installed, interrupting_often, limit, stays_available};

const ON: &str = "kube_encrypt_secret_data: true";

pub fn keys(cluster: &Cluster) -> BTreeSet<String> {
    cluster.hosts.values().filter_map(|host| host.text(ENCRYPTION_CONFIG)).map(String::from).collect()
}

/// For each API server that runs, the file that it runs with.
pub fn in_use(cluster: &Cluster) -> Vec<Option<&'static str>> {
    let file = |host: &crate::host::Host| {
        let pods = host.static_pods.as_ref()?;
        let path = [ENCRYPTION_CONFIG, DECRYPTION_CONFIG].into_iter().find(|path| pods.contains(path));
        assert!(path.is_none_or(|path| host.has(path)), "an API server runs without its keys");
        Some(path)
    };
    cluster.hosts.values().filter_map(file).collect()
}

fn all_can_read(cluster: &Cluster) {
    let files = in_use(cluster);
    assert!(keys(cluster).len() <= 1);
    assert!(!files.contains(&Some(ENCRYPTION_CONFIG)) || !files.contains(&None), "{files:?}");
}

fn encrypting(roles: Roles) -> Cluster {
    let mut cluster = Cluster::blank(STACKED.hosts());
    apply(&mut cluster, &roles.spec(ON), 0, &mut |_| {});
    cluster
}

fn refusals(cluster: &Cluster, spec: &Spec, limit: &Limit) -> Vec<&'static str> {
    errors(rules::before_apply(spec, &cluster.observe(spec), limit))
        .iter()
        .map(|finding| finding.id)
        .collect()
}

#[test]
fn a_new_cluster_has_one_key() {
    let roles = Roles { control_plane: &[1, 2], etcd: &[1], nodes: &[] };
    let spec = roles.spec(ON);
    interrupting_often(&Cluster::blank(roles.hosts()), all_can_read, |cluster, seed, watch| {
        apply(cluster, &spec, seed, watch);
        assert_eq!(in_use(cluster), [Some(ENCRYPTION_CONFIG); 2]);
    });
}

#[test]
fn a_live_cluster_decrypts_everywhere_before_it_encrypts() {
    let spec = STACKED.spec(ON);
    let promise = |cluster: &Cluster| {
        stays_available(cluster);
        all_can_read(cluster);
    };
    interrupting_often(&installed(STACKED), promise, |cluster, seed, watch| {
        apply(cluster, &spec, seed, watch);
        assert_eq!(in_use(cluster), [Some(ENCRYPTION_CONFIG); 3]);
        assert!(!cluster.hosts.values().any(|host| host.has(DECRYPTION_CONFIG)));
    });
    let without_one = limit(&["node1", "node2"]);
    assert_eq!(refusals(&installed(STACKED), &spec, &without_one), ["encryption.control-plane-absent"]);
}

#[test]
fn the_live_key_wins_and_reaches_new_control_planes() {
    let start = encrypting(ONE);
    let grown = Roles { control_plane: &[2, 1], ..ONE };
    let other = "{kube_encrypt_secret_data: true, kube_encrypt_token: abcdefghijklmnopqrstuvwxyz012345}";
    for variables in [other, "kube_encrypt_secret_data: false"] {
        let mut cluster = start.clone();
        apply(&mut cluster, &grown.spec(variables), 0, &mut all_can_read);
        assert_eq!(keys(&cluster), keys(&start));
        assert_eq!(in_use(&cluster), [Some(ENCRYPTION_CONFIG); 2]);
    }
}

#[test]
fn keys_are_never_replaced_or_taken_out_of_use() {
    let (start, spec, all) = (encrypting(STACKED), STACKED.spec(ON), Limit::default());
    let elsewhere =
        STACKED.spec("kube_kubeadm_apiserver_extra_args: {encryption-provider-config: /etc/other}");
    assert_eq!(refusals(&start, &elsewhere, &all), ["encryption.keys-dropped"]);

    let mut cluster = start.clone();
    cluster.hosts.values_mut().for_each(|host| drop(host.files.remove(ENCRYPTION_CONFIG)));
    assert_eq!(refusals(&cluster, &spec, &all), ["encryption.keys-lost"]);

    let mut cluster = start.clone();
    cluster.host("node1").write(ENCRYPTION_CONFIG, "with a second key", 0o600, None);
    assert_eq!(refusals(&cluster, &spec, &all), [""; 0]);
    cluster.host("node2").files.remove(ENCRYPTION_CONFIG);
    assert_eq!(refusals(&cluster, &spec, &all), ["encryption.keys-differ"]);
}

#[test]
fn a_setting_that_the_live_file_contradicts_is_named() {
    let live = keys(&encrypting(ONE)).pop_first().unwrap();
    let overruled = |variables| kubeplant_core::render::encryption::overruled(&ONE.spec(variables), &live);
    assert_eq!(overruled(ON), [""; 0]);
    assert_eq!(
        overruled(
            "{kube_encryption_algorithm: aescbc, kube_encryption_resources: [secrets, configmaps],
              kube_encrypt_token: abcdefghijklmnopqrstuvwxyz012345}"
        ),
        ["kube_encryption_algorithm", "kube_encryption_resources", "kube_encrypt_token"]
    );
}
