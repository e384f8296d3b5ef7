//! What the tests of restores and recoveries share: the damage, the two operations, and their promise.

use std::collections::BTreeSet;

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Limit, Plan};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::backup::{Backup, Root, Snapshot};
use kubeplant_core::world::survivors::{Course, Gone, Remains, Survivor};
use kubeplant_core::{Findings, rules};

use crate::cluster::{Cluster, DATA, UNSTARTED};
use crate::data::parse;
use crate::host::Life;
use crate::support::Roles;
use crate::{Watch, apply, errors, installed};

pub const SAVED: &str = "saved@5";
pub const LIVE: &str = "live@9";

pub fn ids(findings: Findings) -> Vec<&'static str> {
    errors(findings).iter().map(|finding| finding.id).collect()
}

pub fn live(roles: Roles) -> Cluster {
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
    Backup { snapshot, about: None, roots: roots.collect(), encryption: None, node_record: None }
}

/// Every host is new. What the API held comes back with the data.
pub fn blank(cluster: &Cluster) -> Cluster {
    Cluster { hosts: Cluster::blank([1, 2, 3, 4, 5, 10]).hosts, members: Vec::new(), ..cluster.clone() }
}

pub fn kill(cluster: &mut Cluster, name: &str) {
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

pub fn finish(cluster: &mut Cluster, spec: &Spec, gone: &[Gone], seed: u64, watch: Watch) {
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

pub fn remains(cluster: &Cluster, spec: &Spec, gone: &[Gone]) -> Remains {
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

pub fn before_recover(cluster: &Cluster, spec: &Spec, gone: &[Gone]) -> Vec<&'static str> {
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

pub fn states(start: &Cluster, operation: impl Fn(&mut Cluster, Watch)) -> Vec<Cluster> {
    let mut states = Vec::new();
    operation(&mut start.clone(), &mut |cluster| states.push(cluster.clone()));
    states
}
