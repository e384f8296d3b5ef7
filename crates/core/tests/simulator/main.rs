//! Runs the planner against modelled hosts. Each operation is interrupted after every action and taken up
//! again, and must then converge, keep its promises on the way, and leave an empty plan.
//! Those whose names start with `slow_` run only with `scripts/test --all`.

mod addons;
mod backup_timer;
mod certificates;
mod cloud;
mod cluster;
mod crio;
mod data;
mod deaths;
mod disasters;
mod encryption;
mod etcd_pods;
mod events;
mod events_model;
mod faults;
mod firewalls;
mod health;
mod host;
mod kubespray;
mod records;
mod recoveries;
mod refusals;
mod removal;
mod restores;
mod run;
#[path = "../support/mod.rs"]
mod support;
mod tags;
mod takeover;
mod upgrades;
mod vip;

use std::collections::BTreeSet;

use cluster::{Cluster, DATA, field};
use host::Life;
use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Limit};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::credentials::{Credential, ROOTS, etcd_leaves};
use kubeplant_core::{Finding, Severity, rules};
use support::Roles;

const ONE: Roles = Roles { control_plane: &[1], etcd: &[1], nodes: &[1] };
const STACKED: Roles = Roles { control_plane: &[1, 2, 3], etcd: &[1, 2, 3], nodes: &[3, 4] };
const APART: Roles = Roles { control_plane: &[1], etcd: &[2, 3, 4], nodes: &[10] };
const NO_WORKERS: Roles = Roles { control_plane: &[1, 2], etcd: &[2], nodes: &[] };

type Watch<'a> = &'a mut dyn FnMut(&Cluster);

fn errors(findings: kubeplant_core::Findings) -> Vec<Finding> {
    findings.into_iter().filter(|finding| finding.severity == Severity::Error).collect()
}

fn limit(hosts: &[&str]) -> Limit {
    Limit::to(hosts.iter().copied())
}

fn apply_within(cluster: &mut Cluster, spec: &Spec, limit: &Limit, seed: u64, watch: Watch) {
    for _ in 0..3 {
        let world = cluster.observe(spec);
        assert_eq!(errors(rules::before_apply(spec, &world, limit)), []);
        let plan = plan::apply(spec, &world, limit);
        run::run(cluster, spec, &plan, &mut fastrand::Rng::with_seed(seed), watch);
        if !plan.partial {
            return;
        }
    }
    panic!("three rounds were not enough");
}

fn apply(cluster: &mut Cluster, spec: &Spec, seed: u64, watch: Watch) {
    apply_within(cluster, spec, &Limit::default(), seed, watch);
    assert_converged(cluster, spec);
}

fn reset(cluster: &mut Cluster, spec: &Spec, limit: &Limit, seed: u64, watch: Watch) {
    let world = cluster.observe(spec);
    assert_eq!(errors(rules::before_reset(spec, &world, limit)), []);
    run::run(
        cluster,
        spec,
        &plan::reset(spec, &world, limit, &seed.to_string()),
        &mut fastrand::Rng::with_seed(seed),
        watch,
    );
}

fn installed(roles: Roles) -> Cluster {
    let mut cluster = Cluster::blank(STACKED.hosts().into_iter().chain([5, 10]));
    apply(&mut cluster, &roles.spec(""), 0, &mut |_| {});
    cluster
}

fn assert_converged(cluster: &Cluster, spec: &Spec) {
    let plan = plan::apply(spec, &cluster.observe(spec), &Limit::default());
    assert_eq!(plan.steps, []);
    assert!(!plan.partial && !cluster.unproven);
    assert!(spec.nodes().all(|host| cluster.hosts[&host.name].has(KUBELET_CLIENT_CERT)));
    assert_eq!(
        cluster.members.iter().filter(|member| !member.learner && cluster.is_up(member)).count(),
        spec.etcd_hosts().count()
    );
    let shares: BTreeSet<_> =
        spec.nodes().filter_map(|host| cluster.api.nodes[&host.name]["spec"]["podCIDR"].as_str()).collect();
    assert_eq!(shares.len(), if spec.features.calico.is_some() { 0 } else { spec.nodes().count() });
    let credentials: Vec<_> =
        etcd_leaves(spec).into_iter().map(|(leaf, _)| leaf).chain(spec.roots()).collect();
    for wanted in &spec.hosts {
        let host = &cluster.hosts[&wanted.name];
        for (unit, service) in host.services.iter().filter(|(_, service)| service.life != Life::Stopped) {
            if *unit == ETCD_UNIT && wanted.etcd_in_pod() {
                assert_eq!(Some(&service.started_with), host.pod_inputs().as_ref(), "etcd missed a restart");
                continue;
            }
            assert!(
                service.enabled
                    && service.started_with == host.inputs(unit, host.text(&unit_file(unit)).unwrap()),
                "{unit} missed a restart"
            );
        }
        // Each host has its own at the same path.
        let is_anothers = |credential: &&Credential| {
            wanted.control_plane
                && matches!(credential, Credential::KubeadmEtcd(_, owner) if *owner != wanted.name)
        };
        for credential in credentials.iter().filter(|credential| !is_anothers(credential)) {
            let key = host.text(&credential.key_path());
            assert_eq!(key.is_some(), credential.key_belongs_on(wanted), "{credential:?} on {}", wanted.name);
            assert!(key.is_none_or(|key| field(host.text(&credential.public_path()).unwrap(), "key") == key));
        }
        let routes = host.system.routes.iter().filter(|route| route.protocol == 107).count();
        let is_routed = wanted.is_node() && spec.cluster.kube_network_plugin.word() == "routed";
        assert_eq!(routes, if is_routed { shares.len() - 1 } else { 0 });
    }
}

/// Runs `operation` once, and again from the state after each of its actions. `promise` must hold throughout.
fn interrupting(start: &Cluster, promise: impl Fn(&Cluster), operation: impl Fn(&mut Cluster, u64, Watch)) {
    interrupting_at(1, start, promise, operation);
}

/// The same for the many long operations: after every action with `scripts/test --all`, and else after every ninth.
fn interrupting_often(
    start: &Cluster,
    promise: impl Fn(&Cluster),
    operation: impl Fn(&mut Cluster, u64, Watch),
) {
    interrupting_at(
        if std::env::var_os("KUBEPLANT_TEST_ALL").is_some() { 1 } else { 9 },
        start,
        promise,
        operation,
    );
}

fn interrupting_at(
    every: usize,
    start: &Cluster,
    promise: impl Fn(&Cluster),
    operation: impl Fn(&mut Cluster, u64, Watch),
) {
    let mut states = Vec::new();
    operation(&mut start.clone(), 0, &mut |cluster| {
        promise(cluster);
        states.push(cluster.clone());
    });
    assert!(states.len() > 5);
    for (index, mut state) in states.into_iter().enumerate().step_by(every) {
        operation(&mut state, index as u64 + 1, &mut |cluster| promise(cluster));
    }
}

fn is_one_cluster(cluster: &Cluster) {
    assert!(cluster.foundings <= 1);
    for path in ROOTS.into_iter().chain([Credential::KubeadmEtcdCa]).map(|root| root.public_path()) {
        assert!(
            cluster.hosts.values().filter_map(|host| host.text(&path)).collect::<BTreeSet<_>>().len() <= 1,
            "{path} differs"
        );
    }
}

fn stays_available(cluster: &Cluster) {
    assert!(cluster.foundings == 1 && cluster.has_quorum() && cluster.api_is_up());
}

fn install(roles: Roles) {
    let spec = roles.spec("");
    interrupting(&Cluster::blank(roles.hosts()), is_one_cluster, |cluster, seed, watch| {
        apply(cluster, &spec, seed, watch)
    });
}

#[test]
fn installs_one_host() {
    install(ONE);
}

#[test]
fn installs_three_control_planes_and_a_worker() {
    install(STACKED);
}

#[test]
fn installs_etcd_on_hosts_of_its_own() {
    install(APART);
}

#[test]
fn installs_without_workers() {
    install(NO_WORKERS);
}

#[test]
fn changed_settings_roll_out_with_the_api_available() {
    let spec = STACKED.spec(
        "{etcd_log_level: warn, event_ttl_duration: 2h, kubelet_max_pods: 99, containerd_oom_score: 5, kube_proxy_sync_period: 9s,
          etcd_cert_alt_ips: [203.0.113.1], supplementary_addresses_in_ssl_keys: [api.example], containerd_version: 2.3.3}",
    );
    interrupting(&installed(STACKED), stays_available, |cluster, seed, watch| {
        apply(cluster, &spec, seed, watch)
    });
}

#[test]
fn etcd_grows_from_one_to_three_with_quorum() {
    let spec = Roles { control_plane: &[2, 1, 3], etcd: &[2, 1, 3], nodes: &[1] }.spec("");
    let promise = |cluster: &Cluster| assert!(cluster.foundings == 1 && cluster.has_quorum());
    interrupting(&installed(ONE), promise, |cluster, seed, watch| apply(cluster, &spec, seed, watch));
}

#[test]
fn a_new_worker_restarts_nothing_on_the_others() {
    let (start, spec) = (installed(STACKED), Roles { nodes: &[5, 3, 4], ..STACKED }.spec(""));
    let starts = |cluster: &Cluster| -> Vec<u32> {
        (1..=4)
            .flat_map(|host| {
                [ETCD_UNIT, CONTAINERD_UNIT, KUBELET_UNIT]
                    .map(|unit| cluster.hosts[&format!("node{host}")].services[unit].starts)
            })
            .collect()
    };
    interrupting(
        &start,
        |cluster| assert_eq!(starts(cluster), starts(&start)),
        |cluster, seed, watch| {
            apply_within(cluster, &spec, &limit(&["node5"]), seed, watch);
            apply(cluster, &spec, seed, watch);
        },
    );
}

#[test]
fn a_wiped_first_host_rejoins_with_the_live_authorities() {
    let (mut start, spec) = (installed(STACKED), STACKED.spec(""));
    *start.host("node1") = host::Host::new(support::system(1));
    let promise = |cluster: &Cluster| {
        stays_available(cluster);
        is_one_cluster(cluster);
    };
    interrupting(&start, promise, |cluster, seed, watch| apply(cluster, &spec, seed, watch));
}

#[test]
fn a_wiped_worker_and_a_member_with_a_new_disk_rejoin() {
    let (mut start, spec) = (installed(STACKED), STACKED.spec("etcd_log_level: warn"));
    *start.host("node4") = host::Host::new(support::system(4));
    let member = start.host("node2");
    member.files.remove(DATA);
    member.service(ETCD_UNIT).life = Life::Stopped;
    interrupting(&start, stays_available, |cluster, seed, watch| apply(cluster, &spec, seed, watch));
}

#[test]
fn a_restart_that_failed_is_mended_before_another_host_is_touched() {
    let (mut cluster, spec) = (installed(STACKED), STACKED.spec("containerd_oom_score: 5"));
    let broken = cluster.host("node2");
    broken.service(CONTAINERD_UNIT).life = Life::Stopped;
    broken.write(&pending("restart-containerd.service"), "", 0o600, None);
    for seed in 0..10 {
        apply(&mut cluster.clone(), &spec, seed, &mut |cluster| {
            assert!(
                cluster
                    .hosts
                    .values()
                    .filter(|host| host.has(NODE_RECORD) && host.life(CONTAINERD_UNIT) != Life::Running)
                    .count()
                    <= 1
            );
        });
    }
}

#[test]
fn a_stopped_cluster_is_started_again() {
    let (mut start, spec) = (installed(STACKED), STACKED.spec(""));
    for host in start.hosts.values_mut() {
        host.services.values_mut().for_each(|service| service.life = Life::Stopped);
        host.static_pods = None;
    }
    interrupting(&start, is_one_cluster, |cluster, seed, watch| apply(cluster, &spec, seed, watch));
}

#[test]
fn reset_keeps_a_copy_before_it_erases_and_leaves_hosts_that_install_again() {
    let (start, spec) = (installed(STACKED), STACKED.spec(""));
    let has_copy =
        |host: &host::Host, end: &str| host.tree(BACKUP_DIR).iter().any(|path| path.ends_with(end));
    let promise = |cluster: &Cluster| {
        for host in ["node1", "node2", "node3"].map(|name| &cluster.hosts[name]) {
            assert!(host.has(DATA) || has_copy(host, "etcd/member/wal"));
            assert!(host.has("/etc/kubernetes/ssl/ca.key") || has_copy(host, "kubernetes/ssl/ca.key"));
            assert!(host.has("/etc/ssl/etcd/ssl/ca-key.pem") || has_copy(host, "etcd-ssl/ca-key.pem"));
        }
    };
    interrupting(&start, promise, |cluster, seed, watch| {
        reset(cluster, &spec, &Limit::default(), seed, watch);
        for host in cluster.hosts.values() {
            let left = host
                .files
                .iter()
                .filter(|(path, node)| node.text.is_some() && !path.starts_with(BACKUP_DIR))
                .map(|(path, _)| &**path);
            let own = [FSTAB, NGINX.config, RESOLV_CONF, "/etc/sysctl.d/99-sysctl.conf"];
            assert_eq!(left.filter(|path| !own.contains(path)).collect::<Vec<_>>(), [""; 0]);
            assert_eq!(host.text(NGINX.config), Some("the user's own\n"));
        }
        if seed % 16 == 0 {
            apply(cluster, &spec, seed, &mut |_| {});
        }
    });
}

#[test]
fn one_member_can_be_reset_and_installed_again() {
    let (start, spec) = (installed(STACKED), STACKED.spec(""));
    interrupting(&start, stays_available, |cluster, seed, watch| {
        reset(cluster, &spec, &limit(&["node1"]), seed, watch);
        assert_eq!((cluster.members.len(), cluster.api.nodes.len()), (2, 3));
        apply(cluster, &spec, seed, &mut stays_available);
    });
}
