//! Restores and recoveries, cut short or losing a host after every action, and the scheduled backup.

use std::collections::BTreeSet;

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Limit, Plan};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::backup::{About, Backup, Root, Snapshot};
use kubeplant_core::world::survivors::{Course, Gone, Remains, Survivor};
use kubeplant_core::{Findings, rules};

use crate::cluster::{Cluster, DAMAGED, DATA, UNSTARTED};
use crate::data::parse;
use crate::host::{Host, Life};
use crate::kubespray::{KEYS, PLUGIN, built};
use crate::support::Roles;
use crate::takeover::inventory;
use crate::{
    APART, ONE, STACKED, Watch, apply, errors, installed, interrupting_often, limit, reset, stays_available,
};

const FIVE: Roles = Roles { control_plane: &[1, 2], etcd: &[1, 2, 3, 4, 5], nodes: &[] };
const SAVED: &str = "saved@5";
pub const LIVE: &str = "live@9";

fn ids(findings: Findings) -> Vec<&'static str> {
    errors(findings).iter().map(|finding| finding.id).collect()
}

fn live(roles: Roles) -> Cluster {
    let mut cluster = installed(roles);
    for host in cluster.hosts.values_mut().filter(|host| host.has(DATA)) {
        host.write(DATA, LIVE, 0o600, None);
    }
    cluster
}

pub fn backup_of(cluster: &Cluster, spec: &Spec) -> Backup {
    let world = cluster.observe(spec);
    let roots = spec.roots().into_iter().map(|root| {
        let holder = &root.holder(spec, &world).unwrap().name;
        let read = |path: String| cluster.hosts[holder].text(&path).unwrap().to_owned();
        let identity = root.identity(&world.hosts[holder]).unwrap().to_owned();
        let held = Root { identity, public: read(root.public_path()), key: read(root.key_path()).into() };
        (root, held)
    });
    let snapshot = Snapshot { file: "backup".into(), identities: Vec::new(), sha256: SAVED.into(), size: 1 };
    Backup { snapshot, about: None, roots: roots.collect(), encryption: None, settings: Default::default() }
}

/// Every host is new. What the API held comes back with the data.
pub fn blank(cluster: &Cluster) -> Cluster {
    Cluster { hosts: Cluster::blank([1, 2, 3, 4, 5, 10]).hosts, members: Vec::new(), ..cluster.clone() }
}

fn kill(cluster: &mut Cluster, name: &str) {
    let host = cluster.host(name);
    (host.reachable, host.static_pods) = (false, None);
    host.services.values_mut().for_each(|service| service.life = Life::Stopped);
}

pub fn stop_member(cluster: &mut Cluster, name: &str, data: Option<&str>) {
    let host = cluster.host(name);
    host.service(ETCD_UNIT).life = Life::Stopped;
    host.files.retain(|path, _| !path.starts_with("/var/lib/etcd/member"));
    data.iter().for_each(|data| host.write(DATA, data, 0o600, None));
}

/// The user names each dead host with --gone.
fn without_the_dead(cluster: &Cluster, spec: &Spec) -> (Spec, Vec<Gone>) {
    let (world, mut narrowed) = (cluster.observe(spec), spec.clone());
    let dead = spec.hosts.iter().filter(|host| !cluster.hosts[&host.name].reachable);
    narrowed.hosts.retain(|host| cluster.hosts[&host.name].reachable);
    (narrowed, dead.map(|host| Gone::find(spec, &world, &host.name).unwrap()).collect())
}

fn run(cluster: &mut Cluster, spec: &Spec, plan: &Plan, seed: u64, watch: Watch) {
    crate::run::run(cluster, spec, plan, &mut fastrand::Rng::with_seed(seed), watch);
}

fn finish(cluster: &mut Cluster, spec: &Spec, gone: &[Gone], seed: u64, watch: Watch) {
    // The Node of a host that is gone stays until the user removes it, and has no part in what is tested here.
    gone.iter().for_each(|gone| drop(cluster.api.nodes.remove(&gone.name)));
    apply(cluster, spec, seed, watch);
    assert_eq!(cluster.members.len(), spec.etcd_hosts().count());
    for host in cluster.hosts.values().filter(|host| host.reachable) {
        assert!(
            !host
                .files
                .keys()
                .filter(|path| !path.starts_with(BACKUP_DIR))
                .any(|path| path == RESTORE_RECORD
                    || path.ends_with("kubeplant-staging")
                    || path.ends_with(".stopped"))
        );
    }
}

pub fn restore(cluster: &mut Cluster, spec: &Spec, backup: &Backup, seed: u64, watch: Watch) {
    let ((spec, gone), all) = (without_the_dead(cluster, spec), Limit::default());
    let world = cluster.observe(&spec);
    assert_eq!(errors(rules::before_restore(&spec, &world, &all, backup, &gone)), []);
    run(cluster, &spec, &plan::restore(&spec, &world, &all, backup), seed, watch);
    finish(cluster, &spec, &gone, seed, watch);
    let (content, revision) = served(cluster);
    assert!(content == "saved" && revision > 9);
}

fn remains(cluster: &Cluster, spec: &Spec, gone: &[Gone]) -> Remains {
    let world = cluster.observe(spec);
    let survivors = world.suspect_data(spec).into_iter().map(|(host, directory)| {
        let data = parse(cluster.hosts[&host.name].text(&format!("{directory}/wal")).unwrap());
        Survivor {
            host: host.name.clone(),
            directory,
            revision: data.map(|(_, revision)| revision).ok_or(Vec::new()),
            log: None,
        }
    });
    Remains { gone: gone.to_vec(), survivors: survivors.collect() }
}

fn before_recover(cluster: &Cluster, spec: &Spec, gone: &[Gone]) -> Vec<&'static str> {
    let (world, remains) = (cluster.observe(spec), remains(cluster, spec, gone));
    ids(rules::before_recover(spec, &world, &Limit::default(), &remains, remains.course(spec, &world, false)))
}

pub fn recover(cluster: &mut Cluster, spec: &Spec, seed: u64, watch: Watch) {
    let (spec, gone) = without_the_dead(cluster, spec);
    // What was starting when the last run ended has started by now.
    for name in spec.etcd_hosts().map(|host| &host.name) {
        while cluster.hosts[name].life(ETCD_UNIT) == Life::Starting && cluster.tick(name) {}
    }
    for _ in 0..2 {
        assert_eq!(before_recover(cluster, &spec, &gone), [""; 0]);
        let (world, remains) = (cluster.observe(&spec), remains(cluster, &spec, &gone));
        let course = remains.course(&spec, &world, false);
        run(cluster, &spec, &plan::recover(&spec, &world, &Limit::default(), &remains, course), seed, watch);
        if course != Course::Start {
            break;
        }
    }
    finish(cluster, &spec, &gone, seed, watch);
}

/// The data that every member has.
pub fn served(cluster: &Cluster) -> (&str, i64) {
    let members = cluster.hosts.values().filter(|host| host.reachable);
    let all: BTreeSet<&str> = members.filter_map(|host| host.text(DATA)).collect();
    assert_eq!(all.len(), 1, "{all:?}");
    parse(all.first().unwrap()).unwrap()
}

/// No host loses what it had at the start, no empty cluster is founded, and no API server sees the data change.
pub fn is_safe(start: &Cluster) -> impl Fn(&Cluster) {
    move |cluster| {
        assert_eq!(cluster.foundings, start.foundings);
        for (name, data) in start.hosts.iter().filter_map(|(name, host)| Some((name, host.text(DATA)?))) {
            let host = &cluster.hosts[name];
            let kept = host
                .tree("/var/lib/etcd")
                .iter()
                .any(|path| !path.contains("staging") && host.text(path) == Some(data));
            assert!(kept, "{name} has lost its data");
        }
        if cluster.hosts.values().any(|host| host.reachable && host.has(UNSTARTED)) {
            assert!(cluster.hosts.values().all(|host| host.static_pods.is_none()));
        }
    }
}

fn states(start: &Cluster, operation: impl Fn(&mut Cluster, Watch)) -> Vec<Cluster> {
    let mut states = Vec::new();
    operation(&mut start.clone(), &mut |cluster| states.push(cluster.clone()));
    states
}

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

#[test]
fn the_timer_comes_and_goes_and_its_backups_stay() {
    const FILE: &str = "/var/backups/kubeplant-etcd/node2.tar";
    let (mut start, spec) = (installed(APART), APART.spec("etcd_backup_calendar: daily"));
    start.host("node2").write(FILE, SAVED, 0o600, None);
    let timers = |cluster: &Cluster| {
        cluster.hosts.values().filter(|host| host.life(BACKUP_TIMER) == Life::Running).count()
    };
    let promise = |cluster: &Cluster| assert!(cluster.hosts["node2"].has(FILE));
    interrupting_often(&start, promise, |cluster, seed, watch| {
        apply(cluster, &spec, seed, watch);
        assert_eq!(timers(cluster), 3);
    });
    apply(&mut start, &spec, 0, &mut |_| {});
    apply(&mut start, &APART.spec("etcd_backup_calendar: hourly"), 0, &mut |_| {});
    let is_gone = |cluster: &Cluster| {
        assert_eq!(timers(cluster), 0);
        assert!(!cluster.hosts["node2"].files.keys().any(|path| path.contains("kubeplant-etcd-backup")));
    };
    interrupting_often(&start, promise, |cluster, seed, watch| {
        apply(cluster, &APART.spec(""), seed, watch);
        is_gone(cluster);
    });
    reset(&mut start, &spec, &Limit::default(), 0, &mut |cluster| promise(cluster));
    is_gone(&start);

    let (_, findings) =
        ONE.try_spec("{etcd_backup_calendar: daily, etcd_backup_dir: /etc/kubernetes/backups}");
    assert_eq!(findings[0].id, "setting.conflict");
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
