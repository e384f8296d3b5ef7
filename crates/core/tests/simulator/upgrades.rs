//! Upgrades and maintenance.

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Action, Limit};
use kubeplant_core::rules;
use kubeplant_core::settings::Version;
use kubeplant_core::spec::Pasts;
use kubeplant_core::world::disruption::{Blocked, Obstacle};

use crate::cluster::Cluster;
use crate::deaths::{applying, settle, with_a_death_at_every_step};
use crate::support::Roles;
use crate::{STACKED, apply, apply_within, errors, interrupting_often, limit, run, stays_available};

const OLD: &str = "kube_version: 1.34.3";
const NEW: &str = "kube_version: 1.35.4";
const WIDE: Roles = Roles { control_plane: &[1], etcd: &[1], nodes: &[2, 3, 4, 5] };
const ALL: [&str; 4] = ["node1", "node2", "node3", "node4"];

fn installed(roles: Roles, variables: &str) -> Cluster {
    let mut cluster = Cluster::blank(roles.hosts());
    apply(&mut cluster, &roles.spec(variables), 0, &mut |_| {});
    cluster
}

fn cordoned(cluster: &Cluster) -> usize {
    cluster.api.nodes.values().filter(|node| node["spec"]["unschedulable"] == true).count()
}

fn refusals(cluster: &Cluster, roles: Roles, variables: &str, limit: &Limit) -> Vec<(&'static str, String)> {
    let spec = roles.spec(variables);
    let findings = errors(rules::before_apply(&spec, &cluster.observe(&spec), limit));
    findings.into_iter().map(|finding| (finding.id, finding.fix)).collect()
}

#[test]
fn an_upgrade_saves_etcd_first_and_takes_one_drained_node_at_a_time() {
    let (start, spec) = (installed(STACKED, OLD), STACKED.spec(NEW));
    let program = |cluster: &Cluster, host: &str, name: &str| {
        Version::find(cluster.hosts[host].text(&format!("/usr/local/bin/{name}"))?)
    };
    let promise = |cluster: &Cluster| {
        stays_available(cluster);
        assert!(cordoned(cluster) <= 1);
        let is_saved =
            cluster.hosts.values().any(|host| host.files.keys().any(|path| path.ends_with("snapshot.db")));
        let is_new = |host: &str, name: &str| program(cluster, host, name) != program(&start, host, name);
        assert!(is_saved || !ALL.iter().any(|host| is_new(host, "etcd") || is_new(host, "kubelet")));
        for (name, host) in &cluster.hosts {
            let is_upgrading =
                is_new(name, "kubelet") && host.kubelet_version != Some(spec.cluster.kube_version);
            assert!(
                !is_upgrading || cluster.drained.contains(name),
                "{name} is upgraded with its pods on it"
            );
            let servers = if name == "node4" { &ALL[..3] } else { &[name.as_str()][..] };
            let served = servers
                .iter()
                .filter_map(|server| Version::find(cluster.hosts[*server].static_pods.as_ref()?));
            assert!(
                served.min().is_none_or(|oldest| host.kubelet_version <= Some(oldest)),
                "{name} is ahead"
            );
        }
    };
    interrupting_often(&start, promise, |cluster, seed, watch| {
        apply(cluster, &spec, seed, watch);
        assert_eq!(cordoned(cluster), 0);
        assert!(cluster.hosts.values().all(|host| host.kubelet_version == Some(spec.cluster.kube_version)));
    });
}

#[test]
fn slow_an_upgrade_outlasts_a_dead_host() {
    let spec = STACKED.spec(NEW);
    with_a_death_at_every_step(
        &installed(STACKED, OLD),
        &ALL,
        |cluster| applying(cluster, &spec),
        |cluster, seed, watch| apply(cluster, &spec, seed, watch),
    );
}

#[test]
fn slow_changed_settings_and_new_members_outlast_a_dead_host() {
    let start = installed(Roles { control_plane: &[1, 2], etcd: &[1, 2, 3], nodes: &[3, 4] }, "");
    let mut start = Cluster {
        hosts: start.hosts.clone().into_iter().chain(Cluster::blank([5, 6]).hosts).collect(),
        ..start
    };
    settle(&mut start);
    let spec = Roles { control_plane: &[1, 2, 5], etcd: &[1, 2, 3, 5, 6], nodes: &[3, 4] }
        .spec("etcd_log_level: warn");
    with_a_death_at_every_step(
        &start,
        &ALL,
        |cluster| applying(cluster, &spec),
        |cluster, seed, watch| apply(cluster, &spec, seed, watch),
    );
}

#[test]
fn workers_go_in_batches_and_a_node_that_the_user_cordoned_stays_so() {
    let mut cluster = installed(WIDE, OLD);
    cluster.api.nodes.get_mut("node5").unwrap()["spec"]["unschedulable"] = true.into();
    let mut most = 0;
    apply(&mut cluster, &WIDE.spec(&format!("{NEW}\nserial: 50%")), 0, &mut |cluster| {
        most = most.max(cluster.drained.len())
    });
    assert_eq!((most, cordoned(&cluster)), (2, 1));
}

#[test]
fn what_would_break_an_upgrade_is_refused_first() {
    let (cluster, all) =
        (installed(STACKED, "{kube_version: 1.33.4, etcd_version: 3.5.24}"), Limit::default());
    let skip = refusals(&cluster, STACKED, "{kube_version: 1.36.4, etcd_version: 3.5.33}", &all);
    assert!(
        skip[0].0 == "upgrade.version-skip" && skip[0].1.lines().count() == 3 && skip[0].1.contains(" 1.35."),
        "{skip:?}"
    );
    assert_eq!(
        refusals(&cluster, STACKED, "{kube_version: 1.33.4, etcd_version: 3.6.14}", &all)[0].0,
        "upgrade.etcd-path"
    );
    assert_eq!(refusals(&cluster, STACKED, OLD, &limit(&["node1", "node4"]))[0].0, "upgrade.version-skew");
    assert_eq!(refusals(&installed(WIDE, OLD), WIDE, "kube_version: 1.33.4", &all)[0].0, "upgrade.downgrade");
    let mut sick = cluster.clone();
    sick.host("node2").service(ETCD_UNIT).life = crate::Life::Stopped;
    assert_eq!(refusals(&sick, STACKED, OLD, &all)[0].0, "upgrade.unhealthy");

    let spec = STACKED.spec(OLD);
    let mut world = cluster.observe(&spec);
    world.disruption.deprecated.insert((Version(1, 35, 0), "later".into()));
    assert_eq!(errors(rules::before_apply(&spec, &world, &all)), []);
    world.disruption.deprecated.insert((Version(1, 34, 0), "now".into()));
    world.disruption.blocked.push(Blocked {
        node: "node4".into(),
        pod: "a/p".into(),
        by: Obstacle::Strict("a/b".into()),
    });
    let ids: Vec<_> =
        errors(rules::before_apply(&spec, &world, &all)).iter().map(|finding| finding.id).collect();
    assert_eq!(ids, ["upgrade.api-removed", "upgrade.drain-blocked"]);
}

#[test]
fn an_unset_variable_keeps_its_live_value() {
    let set = "{kube_version: 1.33.4, etcd_version: 3.5.24, kubelet_max_pods: '{{ 100 + inventory_hostname[4:] | int }}', node_labels: {a: b}}";
    let cluster = installed(STACKED, set);
    let pasts: Pasts = cluster.hosts.iter().map(|(name, host)| (name.clone(), host.past())).collect();
    let (spec, findings) = STACKED.live_spec("", &pasts);
    let spec = spec.unwrap();
    assert_eq!(plan::apply(&spec, &cluster.observe(&spec), &Limit::default()).steps, []);
    assert!(
        findings.len() == 1 && findings[0].id == "setting.kept" && findings[0].evidence.len() == 3,
        "{findings:?}"
    );

    let upgraded = STACKED.live_spec("{kube_version: 1.34.3, kubelet_max_pods: 110}", &pasts).0.unwrap();
    let settings = &upgraded.hosts[0].settings;
    assert_eq!((settings.etcd_version, settings.kubelet_max_pods), (Version(3, 5, 33), 110));

    let with = |path: &str, text: &str| {
        let mut host = cluster.hosts["node1"].clone();
        host.write(path, text, 0o600, None);
        host.past()
    };
    let stamp = kubeplant_core::layout::installed("kubelet");
    let ahead = with(&stamp, &cluster.hosts["node1"].text(&stamp).unwrap().replace("1.33.4", "1.34.3"));
    let spec = STACKED.live_spec("", &[("node1".to_owned(), ahead)].into()).0.unwrap();
    assert_eq!(
        (spec.cluster.kube_version, spec.coredns_image()),
        (Version(1, 34, 3), upgraded.coredns_image())
    );

    let hostile = with(SETTINGS_RECORD, r#"{"version": 1, "settings": {"event_ttl_duration": "{{ 2 }}h"}}"#);
    let spec = STACKED.live_spec("", &[("node1".to_owned(), hostile)].into()).0.unwrap();
    assert_eq!(&*spec.cluster.event_ttl_duration, "1h0m0s");
}

#[test]
fn a_label_and_a_taint_that_are_taken_out_leave_the_node() {
    let mut cluster = installed(WIDE, "{node_labels: {a: b, c: d}, node_taints: ['e=f:NoSchedule']}");
    cluster.api.nodes.get_mut("node2").unwrap()["metadata"]["labels"]["own"] = "kept".into();
    apply(&mut cluster, &WIDE.spec("node_labels: {c: d}"), 0, &mut |_| {});
    let node = &cluster.api.nodes["node2"];
    assert_eq!(node["metadata"]["labels"], serde_json::json!({"a": null, "c": "d", "own": "kept"}));
    assert_eq!(node["spec"]["taints"], serde_json::json!([]));
}

#[test]
fn slow_maintenance_reboots_each_drained_host_in_turn() {
    let (start, spec) = (installed(STACKED, ""), STACKED.spec("system_upgrade: true"));
    let maintain = |cluster: &mut Cluster, seed, watch: crate::Watch| {
        apply_within(cluster, &spec, &Limit::default(), seed, watch);
        assert!(cluster.hosts.values().all(|host| host.reboots >= 1) && cordoned(cluster) == 0);
        crate::assert_converged(cluster, &STACKED.spec(""));
    };
    let promise = |cluster: &Cluster| {
        stays_available(cluster);
        assert!(
            cluster.hosts.iter().all(|(name, host)| !host.has(REBOOT_DUE) || cluster.drained.contains(name))
        );
    };
    interrupting_often(&start, promise, maintain);
    with_a_death_at_every_step(&start, &ALL, |cluster| applying(cluster, &spec), maintain);
}

#[test]
fn defragmenting_takes_one_member_at_a_time_and_needs_them_all() {
    let (mut cluster, spec) = (installed(STACKED, ""), STACKED.spec(""));
    let plan = plan::defragment(&spec, &cluster.observe(&spec), &Limit::default());
    assert_eq!(
        plan.steps.iter().map(|step| step.needs.clone()).collect::<Vec<_>>(),
        [vec![], vec![0], vec![1]]
    );
    assert_eq!(plan.actions().filter(|action| **action == Action::Defragment).count(), 3);
    run::run(&mut cluster, &spec, &plan, &mut fastrand::Rng::with_seed(0), &mut stays_available);
    let planned = |cluster: &Cluster| {
        let world = cluster.observe(&spec);
        let is_safe = errors(rules::before_defragment(&spec, &world)).is_empty();
        Vec::from_iter(is_safe.then(|| plan::defragment(&spec, &world, &Limit::default())))
    };
    for (done, name) in ALL[..3].iter().enumerate() {
        // Members keep nothing of it, so a run that was cut short is the same as one that has not begun.
        let mut cut = cluster.clone();
        let begun = plan::Plan { steps: plan.steps[..done].to_vec(), ..plan.clone() };
        run::run(&mut cut, &spec, &begun, &mut fastrand::Rng::with_seed(0), &mut stays_available);
        assert_eq!(planned(&cut)[0].steps, plan.steps);
        cut.host(name).power_off();
        assert!(planned(&cut).is_empty());
    }
    cluster.host("node2").power_off();
    assert_eq!(errors(rules::before_defragment(&spec, &cluster.observe(&spec)))[0].hosts, ["node2"]);
}
