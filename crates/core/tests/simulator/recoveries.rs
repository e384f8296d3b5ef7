//! Recoveries of a lost member or quorum, cut short or losing a host after every action.

use kubeplant_core::plan::{self, Limit};
use kubeplant_core::rules;
use kubeplant_core::world::survivors::{Course, Remains, Survivor};

use crate::cluster::{Cluster, DAMAGED, DATA, UNSTARTED};
use crate::disasters::{
    LIVE, backup_of, before_recover, ids, is_safe, kill, live, recover, remains, restore, served, states,
    stop_member,
};
use crate::host::Host;
use crate::support::Roles;
use crate::{APART, STACKED, apply, errors, interrupting_often, stays_available};

const FIVE: Roles = Roles { control_plane: &[1, 2], etcd: &[1, 2, 3, 4, 5], nodes: &[] };

/// Of five members, one is ahead, one is behind, one is damaged, one has a new disk and one is dead.
fn lost_quorum() -> Cluster {
    let mut cluster = live(FIVE);
    cluster.host("node1").write(DATA, "behind@7", 0o600, None);
    stop_member(&mut cluster, "node3", Some(DAMAGED));
    stop_member(&mut cluster, "node4", None);
    kill(&mut cluster, "node5");
    cluster
}

#[test]
fn a_lost_quorum_comes_back_from_the_best_survivor_after_every_interruption() {
    let (start, spec) = (lost_quorum(), FIVE.spec(""));
    assert_eq!(before_recover(&start, &spec, &[]), ["restore.host-unreached"]);
    interrupting_often(&start, is_safe(&start), |cluster, seed, watch| {
        recover(cluster, &spec, seed, watch);
        let (content, revision) = served(cluster);
        assert!(content == "live" && revision > 9);
    });
}

#[test]
fn slow_a_recovery_goes_on_without_a_survivor_that_dies_at_any_step() {
    let (start, spec) = (lost_quorum(), FIVE.spec(""));
    for (index, state) in
        states(&start, |cluster, watch| recover(cluster, &spec, 0, watch)).iter().enumerate()
    {
        for victim in ["node1", "node2"] {
            let mut state = state.clone();
            kill(&mut state, victim);
            let has_all =
                |host: &Host| host.reachable && host.text(DATA).is_some_and(|data| data.starts_with("live"));
            let best = if victim == "node1" || state.hosts.values().any(has_all) { "live" } else { "behind" };
            recover(&mut state, &spec, index as u64, &mut is_safe(&start));
            assert_eq!(served(&state).0, best);
        }
    }
}

#[test]
fn lost_members_are_replaced_with_the_api_available() {
    let (mut start, spec) = (live(FIVE), FIVE.spec(""));
    stop_member(&mut start, "node1", Some(DAMAGED));
    kill(&mut start, "node5");
    let promise = |cluster: &Cluster| {
        stays_available(cluster);
        is_safe(&start)(cluster);
    };
    interrupting_often(&start, promise, |cluster, seed, watch| {
        recover(cluster, &spec, seed, watch);
        assert_eq!(served(cluster), ("live", 9));
    });
}

#[test]
fn a_slow_member_that_quorum_needs_is_not_replaced() {
    let (mut cluster, spec) = (live(STACKED), STACKED.spec(""));
    stop_member(&mut cluster, "node3", Some(DAMAGED));
    let (mut world, remains) = (cluster.observe(&spec), remains(&cluster, &spec, &[]));
    world.hosts.get_mut("node2").unwrap().etcd_healthy = false;
    let plan = plan::recover(&spec, &world, &Limit::default(), &remains, Course::Replace);
    let mut random = fastrand::Rng::with_seed(0);
    let stuck = crate::run::attempt(&mut cluster, &spec, &plan, &mut random, &mut stays_available);
    assert!(stuck.unwrap_err().contains("have quorum without this one"));
    assert_eq!(cluster.hosts["node2"].text(DATA), Some(LIVE));
}

#[test]
fn the_best_survivor_has_the_newest_log() {
    let survivor = |host: &str, revision, log| Survivor {
        host: host.into(),
        directory: String::new(),
        revision: Ok(revision),
        log,
    };
    let best =
        |survivors: Vec<Survivor>| Remains { survivors, gone: Vec::new() }.best().unwrap().host.clone();
    assert_eq!(best(vec![survivor("a", 9, Some((2, 20))), survivor("b", 9, Some((2, 21)))]), "b");
    assert_eq!(best(vec![survivor("deposed", 9, Some((2, 90))), survivor("b", 8, Some((3, 21)))]), "b");
    assert_eq!(best(vec![survivor("a", 8, Some((3, 90))), survivor("torn", 9, None)]), "torn");
}

#[test]
fn a_recovery_begins_no_upgrade_and_a_restore_leaves_no_member_running() {
    let mut cluster = Cluster::blank(STACKED.hosts());
    apply(&mut cluster, &STACKED.spec("kube_version: 1.35.4"), 0, &mut |_| {});
    assert_eq!(before_recover(&cluster, &STACKED.spec(""), &[]), ["restore.upgrade-unasked"]);

    let (cluster, spec) = (live(APART), Roles { etcd: &[2], ..APART }.spec(""));
    let (world, backup) = (cluster.observe(&spec), backup_of(&cluster, &spec));
    let refusals = errors(rules::before_restore(&spec, &world, &Limit::default(), &backup, &[]));
    assert_eq!(
        (refusals[0].id, &refusals[0].hosts[..]),
        ("restore.host-unreached", &["192.0.2.13", "192.0.2.14"].map(String::from)[..])
    );
    assert_eq!(ids(rules::before_rotation(&spec, &world)), ["cert.rotation-incomplete"]);
}

#[test]
fn a_majority_that_was_only_stopped_is_started_and_not_rebuilt() {
    let (mut start, spec) = (live(STACKED), STACKED.spec(""));
    stop_member(&mut start, "node1", Some(DAMAGED));
    stop_member(&mut start, "node2", Some(LIVE));
    interrupting_often(&start, is_safe(&start), |cluster, seed, watch| {
        recover(cluster, &spec, seed, watch);
        assert_eq!(served(cluster), ("live", 9));
    });
}

#[test]
fn a_recovery_refuses_when_it_cannot_help() {
    let (old, spec) = (live(STACKED), STACKED.spec(""));
    let mut cluster = old.clone();
    ["node1", "node2", "node3"].iter().for_each(|name| stop_member(&mut cluster, name, Some(DAMAGED)));
    assert_eq!(before_recover(&cluster, &spec, &[]), ["recover.no-survivor"]);

    // They all run, and cannot reach each other.
    let cut_off = Cluster { members: Vec::new(), ..old.clone() };
    assert_eq!(before_recover(&cut_off, &spec, &[]), ["recover.majority-whole"]);

    let mut world = old.observe(&spec);
    world.hosts.iter_mut().for_each(|(name, state)| state.etcd_cluster = Some((name == "node1").into()));
    let (all, none) = (&Limit::default(), &Remains::default());
    assert_eq!(ids(rules::before_recover(&spec, &world, all, none, Course::Replace)), ["etcd.split"]);
    assert_eq!(ids(rules::before_apply(&spec, &world, all)), ["etcd.split"]);

    let backup = backup_of(&old, &spec);
    let mut halfway = states(&old, |cluster, watch| restore(cluster, &spec, &backup, 0, watch)).into_iter();
    let halfway = halfway.find(|cluster| cluster.hosts["node1"].has(UNSTARTED)).unwrap();
    assert_eq!(before_recover(&halfway, &spec, &[]), ["restore.unfinished"]);
}

#[test]
fn a_host_that_was_gone_is_taken_back_without_its_old_data() {
    let (start, spec) = (live(STACKED), STACKED.spec(""));
    let backup = backup_of(&start, &spec);
    let mut halfway = states(&start, |cluster, watch| restore(cluster, &spec, &backup, 0, watch)).into_iter();
    let mut cluster = halfway.find(|cluster| cluster.hosts["node1"].has(UNSTARTED)).unwrap();
    kill(&mut cluster, "node3");
    restore(&mut cluster, &spec, &backup, 0, &mut |_| {});
    cluster.host("node3").reachable = true;
    assert_eq!(
        ids(rules::before_apply(&spec, &cluster.observe(&spec), &Limit::default())),
        ["etcd.stale-data"]
    );
    recover(&mut cluster, &spec, 0, &mut is_safe(&start));
    assert_eq!(served(&cluster).0, "saved");
}
