//! Renewed certificates, and new authorities.

use std::collections::BTreeSet;

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Limit, Plan};
use kubeplant_core::rules;
use kubeplant_core::spec::Spec;
use kubeplant_core::world::World;
use kubeplant_core::world::credentials::{Credential, certificate_paths};
use kubeplant_protocol::Fact;

use crate::cluster::{Cluster, DATA, field};
use crate::deaths::with_a_death_at_every_step;
use crate::disasters::ids;
use crate::{STACKED, Watch, assert_converged, errors, installed, interrupting_often, run, stays_available};

/// Every certificate comes from an authority that every host trusts, in its files and in its running etcd.
pub fn all_can_talk(cluster: &Cluster, spec: &Spec) {
    stays_available(cluster);
    let leaves = spec.hosts.iter().flat_map(|wanted| {
        let paths = certificate_paths(spec, wanted).into_iter().filter(|(path, authority)| path != authority);
        paths.filter_map(|(path, authority)| Some((authority, cluster.hosts[&wanted.name].text(&path)?)))
    });
    let issuers: BTreeSet<(String, String)> = BTreeSet::from_iter(leaves)
        .into_iter()
        .map(|(authority, leaf)| (authority, format!("\"key\":{}", field(leaf, "issuer"))))
        .collect();
    for (authority, issuer) in issuers {
        for (name, host) in &cluster.hosts {
            assert!(
                host.text(&authority).is_none_or(|trusted| trusted.contains(&issuer)),
                "{name} distrusts {issuer}"
            );
            let is_etcd = authority == spec.etcd_ca().public_path() && host.has(DATA);
            assert!(
                !is_etcd || host.services[ETCD_UNIT].started_with.contains(&issuer),
                "etcd on {name} distrusts {issuer}"
            );
        }
    }
}

pub fn rotation(cluster: &Cluster, spec: &Spec, seed: u64) -> Vec<Plan> {
    let world = cluster.observe(spec);
    let refused = !errors(rules::before_rotation(spec, &world)).is_empty();
    if refused { Vec::new() } else { plan::rotate(spec, &world, &seed.to_string()) }
}

#[test]
fn slow_a_rotation_never_parts_two_hosts() {
    let (start, spec) = (installed(STACKED), STACKED.spec(""));
    let rotate = |cluster: &mut Cluster, seed, watch: Watch| {
        let authority = |cluster: &Cluster| {
            cluster.hosts["node4"].text(&Credential::ClusterCa.public_path()).map(String::from)
        };
        if authority(cluster) == authority(&start)
            || cluster.hosts.values().any(|host| host.has(ROTATION_RECORD))
        {
            for stage in rotation(cluster, &spec, seed) {
                run::run(cluster, &spec, &stage, &mut fastrand::Rng::with_seed(seed), watch);
            }
        }
        cluster.unproven = false;
        assert_converged(cluster, &spec);
        for (name, host) in &cluster.hosts {
            for path in &Vec::from_iter(
                spec.authorities().iter().map(Credential::public_path).filter(|path| host.has(path)),
            ) {
                assert!(
                    host.text(path) != start.hosts[name].text(path)
                        && host.text(path).unwrap().lines().count() == 1
                );
            }
            let is_kept = host
                .tree(BACKUP_DIR)
                .iter()
                .any(|path| host.text(path) == start.hosts["node1"].text("/etc/kubernetes/ssl/ca.key"));
            assert_eq!(is_kept, host.has(ETCD_ENV));
        }
    };
    interrupting_often(&start, |cluster| all_can_talk(cluster, &spec), rotate);
    let meanwhile = |cluster: &Cluster| (spec.clone(), rotation(cluster, &spec, 999));
    with_a_death_at_every_step(&start, &["node1", "node4", "node3"], meanwhile, rotate);

    let mut halfway = start.clone();
    run::run(
        &mut halfway,
        &spec,
        &rotation(&start, &spec, 0)[0],
        &mut fastrand::Rng::with_seed(0),
        &mut |_| {},
    );
    let refusals = errors(rules::before_apply(&spec, &halfway.observe(&spec), &Limit::default()));
    assert_eq!(refusals[0].id, "cert.rotation-unfinished");
}

#[test]
fn slow_a_rotation_goes_on_from_a_record_that_is_written_by_the_manual() {
    let (start, spec) = (installed(STACKED), STACKED.spec(""));
    let path = Credential::EtcdCa.public_path();
    let old = start.hosts["node1"].text(&path).unwrap().trim();
    let rotate = |cluster: &mut Cluster, seed, watch: Watch| {
        if seed > 0 && !cluster.hosts["node1"].has(ROTATION_RECORD) {
            return;
        }
        let host = cluster.host("node1");
        let stage = match host.text(&path).unwrap().lines().position(|line| line == old) {
            Some(0) => "stored",
            Some(_) => "trusts-both",
            None if host.has(&Credential::EtcdCa.rotation_path("old")) => "reissued",
            None => "trusts-new",
        };
        if seed > 0 {
            host.write(ROTATION_RECORD, &format!(r#"{{"version": 1, "stage": "{stage}"}}"#), 0o600, None);
        }
        for stage in rotation(cluster, &spec, seed) {
            run::run(cluster, &spec, &stage, &mut fastrand::Rng::with_seed(seed), watch);
        }
        cluster.unproven = false;
        assert_converged(cluster, &spec);
        assert!(cluster.hosts.values().all(|host| host.text(&path).is_none_or(|text| !text.contains(old))));
    };
    interrupting_often(&start, |cluster| all_can_talk(cluster, &spec), rotate);
}

#[test]
fn no_rotation_begins_on_what_could_not_be_read() {
    let spec = STACKED.spec("");
    let whole = installed(STACKED).observe(&spec);
    let refusals = |world: &World| ids(rules::before_rotation(&spec, world));
    assert_eq!(refusals(&whole), [""; 0]);
    assert_eq!(refusals(&World { api: None, ..whole.clone() }), ["cert.rotation-incomplete"]);
    assert_eq!(refusals(&World { members: None, ..whole.clone() }), ["cert.rotation-incomplete"]);
    let mut world = whole;
    let paths = &mut world.hosts.get_mut("node4").unwrap().survey.paths;
    paths.insert(KUBELET_CLIENT_CERT.into(), Fact::Unknown("Input/output error".into()));
    assert_eq!(refusals(&world), ["host.unreadable"]);
}

#[test]
fn a_renewal_needs_the_runtime_and_spares_the_last_api_server() {
    let (mut cluster, spec) = (installed(STACKED), STACKED.spec(""));
    let refusal = |world| errors(rules::before_renewal(&spec, &world, &Limit::default()))[0].id;
    let mut world = cluster.observe(&spec);
    world.hosts.get_mut("node2").unwrap().images = None;
    assert_eq!(refusal(world), "runtime.down");
    ["node2", "node3"].iter().for_each(|name| cluster.host(name).reachable = false);
    assert_eq!(refusal(cluster.observe(&spec)), "cp.restart-unsafe");
}

#[test]
fn a_renewal_replaces_every_certificate_with_the_api_available() {
    let (start, spec) = (installed(STACKED), STACKED.spec(""));
    let renewal = |cluster: &Cluster| plan::renew(&spec, &cluster.observe(&spec), &Limit::default());
    let renew = |cluster: &mut Cluster, seed, watch: Watch| {
        run::run(cluster, &spec, &renewal(cluster), &mut fastrand::Rng::with_seed(seed), watch);
        cluster.unproven = false;
        assert_converged(cluster, &spec);
        for wanted in spec.control_planes() {
            for (path, authority) in certificate_paths(&spec, wanted) {
                assert_eq!(
                    cluster.hosts[&wanted.name].text(&path) == start.hosts[&wanted.name].text(&path),
                    path == authority
                );
            }
        }
    };
    interrupting_often(&start, |cluster| all_can_talk(cluster, &spec), renew);
    with_a_death_at_every_step(
        &start,
        &["node1", "node2"],
        |cluster| (spec.clone(), vec![renewal(cluster)]),
        renew,
    );
}
