//! Restores from a backup, cut short or losing a host after every action.

use std::collections::BTreeSet;

use kubeplant_core::layout::*;
use kubeplant_core::plan::Limit;
use kubeplant_core::rules;
use kubeplant_core::world::backup::{About, Backup};
use kubeplant_core::world::survivors::Gone;

use crate::cluster::{Cluster, DAMAGED, DATA};
use crate::disasters::{
    LIVE, backup_of, blank, finish, ids, is_safe, kill, live, recover, restore, served, states, stop_member,
};
use crate::host::Host;
use crate::kubespray::{KEYS, PLUGIN, built};
use crate::takeover::inventory;
use crate::{APART, ONE, STACKED, errors, interrupting_often, limit};

#[test]
fn a_restore_on_the_same_hosts_survives_every_interruption() {
    for roles in [ONE, STACKED] {
        let (start, spec) = (live(roles), roles.spec(""));
        let backup = backup_of(&start, &spec);
        interrupting_often(&start, is_safe(&start), |cluster, seed, watch| {
            restore(cluster, &spec, &backup, seed, watch)
        });
    }
}

#[test]
fn a_restore_on_blank_hosts_survives_every_interruption_and_brings_the_keys() {
    let (lost, spec) = (live(APART), APART.spec(""));
    let (start, backup) =
        (blank(&lost), Backup { encryption: Some("keys".to_owned().into()), ..backup_of(&lost, &spec) });
    interrupting_often(&start, is_safe(&start), |cluster, seed, watch| {
        restore(cluster, &spec, &backup, seed, watch);
        assert_eq!(backup_of(cluster, &spec).roots, backup.roots);
        assert_eq!(cluster.hosts["node1"].text(ENCRYPTION_CONFIG), Some("keys"));
    });
}

#[test]
fn slow_a_restore_goes_on_without_a_host_that_dies_at_any_step() {
    let (start, spec) = (live(STACKED), STACKED.spec(""));
    let backup = backup_of(&start, &spec);
    for (index, state) in
        states(&start, |cluster, watch| restore(cluster, &spec, &backup, 0, watch)).iter().enumerate()
    {
        for victim in ["node1", "node2"] {
            let mut state = state.clone();
            kill(&mut state, victim);
            let world = state.observe(&spec);
            assert!(
                ids(rules::before_restore(&spec, &world, &Limit::default(), &backup, &[]))
                    .contains(&"restore.host-unreached")
            );
            restore(&mut state, &spec, &backup, index as u64, &mut is_safe(&start));
        }
    }
}

#[test]
fn slow_apply_refuses_or_finishes_a_restore_that_was_cut_short() {
    let (old, spec) = (live(STACKED), STACKED.spec(""));
    let backup = backup_of(&old, &spec);
    for (start, expected) in
        [(blank(&old), vec!["refused", "saved"]), (old, vec!["live", "refused", "saved"])]
    {
        let mut outcomes = BTreeSet::new();
        for mut state in states(&start, |cluster, watch| restore(cluster, &spec, &backup, 0, watch)) {
            let verdict = rules::verdict(
                &spec,
                &state.observe(&spec),
                &Limit::default(),
                &[],
                &["restore.unfinished".into()],
            );
            if verdict.refused {
                assert!(ids(verdict.findings).contains(&"restore.unfinished"));
                outcomes.insert("refused".to_owned());
            } else {
                // Data that was only staged has changed nothing that needs a proof.
                state.unproven &= state
                    .hosts
                    .values()
                    .any(|host| host.text(RESTORE_RECORD).is_some_and(|record| record.contains("true")));
                finish(&mut state, &spec, &[], 1, &mut is_safe(&start));
                outcomes.insert(served(&state).0.to_owned());
            }
        }
        assert_eq!(Vec::from_iter(outcomes), expected);
    }
}

#[test]
fn a_restore_keeps_the_encryption_keys_that_it_replaces() {
    let (mut start, spec) = (live(ONE), ONE.spec(""));
    let backup = Backup { encryption: Some("old keys".to_owned().into()), ..backup_of(&start, &spec) };
    start.host("node1").write(ENCRYPTION_CONFIG, "new keys", 0o600, None);
    let promise = |cluster: &Cluster| {
        assert!(cluster.hosts["node1"].files.values().any(|file| file.text.as_deref() == Some("new keys")))
    };
    interrupting_often(&start, promise, |cluster, seed, watch| {
        restore(cluster, &spec, &backup, seed, watch);
        assert_eq!(cluster.hosts["node1"].text(ENCRYPTION_CONFIG), Some("old keys"));
    });
}

#[test]
fn a_restore_refuses_what_would_not_give_the_cluster_back() {
    let (cluster, spec) = (live(STACKED), STACKED.spec(""));
    let backup = backup_of(&cluster, &spec);
    let judge = |cluster: &Cluster, backup: &Backup, limit: &Limit, gone: &[Gone]| {
        ids(rules::before_restore(&spec, &cluster.observe(&spec), limit, backup, gone))
    };
    let all = &Limit::default();

    let mut other = backup.clone();
    other.roots.values_mut().skip(1).for_each(|root| root.identity = "rotated since".into());
    assert_eq!(judge(&cluster, &other, all, &[]), [""; 0]);
    other.roots.values_mut().for_each(|root| root.identity = "another".into());
    assert_eq!(judge(&cluster, &other, all, &[]), ["restore.other-cluster"]);

    let plain = Backup { roots: Default::default(), ..backup.clone() };
    assert_eq!(judge(&cluster, &plain, all, &[]), [""; 0]);
    assert_eq!(judge(&blank(&cluster), &plain, all, &[]), ["restore.no-keys"]);

    let minor = spec.cluster.kube_version.1;
    for (minor, expected) in
        [(minor + 1, &["restore.version"][..]), (minor - 1, &[]), (minor - 2, &["restore.version"])]
    {
        let (created, host, etcd_version) = Default::default();
        let about = About { created, host, revision: 5, etcd_version, kube_version: format!("1.{minor}.0") };
        assert_eq!(judge(&cluster, &Backup { about: Some(about), ..backup.clone() }, all, &[]), expected);
    }

    assert_eq!(judge(&cluster, &backup, &limit(&["node1", "node2"]), &[]), ["limit.too-narrow"]);
    let alive =
        Gone { name: "node5".into(), address: None, in_etcd: false, answers: vec!["tcp 6443".into()] };
    assert_eq!(judge(&cluster, &backup, all, &[alive]), ["restore.host-alive"]);

    let mut stranger = cluster.clone();
    stranger.api.nodes.insert("node5".into(), cluster.api.nodes["node1"].clone());
    assert_eq!(judge(&stranger, &backup, all, &[]), ["restore.host-unreached"]);
}

#[test]
fn slow_kubesprays_cluster_is_restored_and_recovered_without_a_takeover() {
    let (mut start, spec) = (built(STACKED), inventory(STACKED, "kube_encrypt_secret_data: true"));
    start
        .hosts
        .values_mut()
        .filter(|host| host.has(DATA))
        .for_each(|host| host.write(DATA, LIVE, 0o600, None));
    let backup = Backup { encryption: Some(KEYS.to_owned().into()), ..backup_of(&start, &spec) };
    // A member without data that takes itself for a founder would found an empty cluster at the next boot.
    let founds =
        |host: &Host| !host.has(DATA) && host.text(ETCD_ENV).is_some_and(|text| text.contains("STATE=new"));
    let promise = |cluster: &Cluster| {
        is_safe(&start)(cluster);
        assert!(!cluster.hosts.values().any(founds));
    };
    interrupting_often(&start, promise, |cluster, seed, watch| restore(cluster, &spec, &backup, seed, watch));

    let mut elsewhere = blank(&start);
    elsewhere.hosts.values_mut().for_each(|host| host.write(PLUGIN, "{}", 0o644, None));
    restore(&mut elsewhere, &spec, &backup, 0, &mut |cluster| {
        let world = cluster.observe(&spec);
        let is_placed = world.hosts["node1"].restore().is_some_and(|record| record.placed);
        assert!(!is_placed || errors(rules::unless_running(&spec, &world)).is_empty());
    });

    let mut cluster = start.clone();
    kill(&mut cluster, "node3");
    recover(&mut cluster, &spec, 0, &mut |_| {});
    assert_eq!(cluster.members.len(), 2);

    for lost in [&["node2"][..], &["node1", "node2"]] {
        let mut cluster = start.clone();
        lost.iter().for_each(|name| stop_member(&mut cluster, name, Some(DAMAGED)));
        recover(&mut cluster, &spec, 0, &mut |_| {});
        assert_eq!(served(&cluster).0, "live");
    }
}
