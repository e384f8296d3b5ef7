//! The faults that test hosts cannot have, since they share a kernel and a clock. Here they are put into the facts.

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Action, Limit};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::paths::{self, Probed, Purpose, Reach};
use kubeplant_core::world::{HostState, World, readings};
use kubeplant_core::{Finding, Findings, rules};

use crate::cluster::Cluster;
use crate::support::Roles;
use crate::{STACKED, installed};

fn told(findings: Findings) -> Vec<String> {
    findings
        .into_iter()
        .map(|finding| format!("{} {} {}", finding.severity.name(), finding.id, finding.hosts.join(",")))
        .collect()
}

fn on<'w>(world: &'w mut World, host: &str) -> &'w mut HostState {
    world.hosts.get_mut(host).unwrap()
}

/// The findings on bare hosts, once `fault` has changed their facts.
fn before_install(fault: impl FnOnce(&mut World)) -> Findings {
    let spec = STACKED.spec("");
    let mut world = Cluster::blank(STACKED.hosts()).observe(&spec);
    fault(&mut world);
    rules::before_apply(&spec, &world, &Limit::default())
}

#[test]
fn clocks_are_held_against_each_other() {
    let skewed = |ahead_ms: i64, error_ms: i64| {
        before_install(|world| {
            (on(world, "node2").clock.ahead_ms, on(world, "node2").clock.error_ms) = (ahead_ms, error_ms)
        })
    };
    assert_eq!(told(skewed(-900, 0)), [""; 0]);
    assert_eq!(told(skewed(5_000, 4_000)), [""; 0], "a slow answer is no wrong clock");
    assert_eq!(told(skewed(5_000, 10)), ["warning clock.skew node2"]);
    assert_eq!(told(skewed(i64::MIN, 10)), ["error clock.skew node2"]);
    let finding = skewed(-7_200_000, 10).into_iter().next().unwrap();
    assert!(
        finding.is_error() && finding.message.contains("2 h behind") && finding.fix.contains("timedatectl"),
        "{finding:?}"
    );

    let all_behind =
        before_install(|world| world.hosts.values_mut().for_each(|state| state.clock.ahead_ms = -86_400_000));
    assert_eq!(told(all_behind), ["error clock.skew node1,node2,node3,node4"]);
}

#[test]
fn what_a_kernel_lacks_is_named() {
    let reading = |name: &str, text: &str| {
        told(before_install(|world| drop(on(world, "node4").readings.insert(name.into(), text.into()))))
    };
    assert_eq!(
        reading(readings::KERNEL, "module overlay\ncontroller memory\n"),
        ["error host.kernel-feature node4"; 2]
    );
    assert_eq!(reading(readings::SELINUX, "1"), ["warning host.selinux-enforcing node4"]);
    assert_eq!(
        told(before_install(|world| on(world, "node4").system.cgroup_v2 = false)),
        ["error host.cgroup-v1 node4"]
    );
    assert_eq!(
        told(before_install(|world| on(world, "node4").system.memory_bytes = 1 << 29)),
        ["error host.memory-low node4"]
    );
    let ipv6 = |world: &mut World| {
        on(world, "node4").system.links[0].addresses[0].ip = "2001:db8::14".parse().unwrap()
    };
    assert_eq!(told(before_install(ipv6)), ["error inventory.ipv6-only node4"]);
}

#[test]
fn probes_grow_linearly_with_the_workers() {
    let count = |workers: u8| {
        let roles = Roles { nodes: Vec::leak((10..10 + workers).collect()), ..STACKED };
        let spec = roles.spec("");
        paths::needed(&spec, &Cluster::blank(roles.hosts()).observe(&spec)).len()
    };
    assert_eq!(count(60) - count(40), count(40) - count(20));
}

/// Has every path to `host` with this purpose dropped.
fn drop_paths(spec: &Spec, world: &mut World, host: &str, purpose: Purpose) {
    let stopped =
        paths::needed(spec, world).into_iter().filter(|path| path.to == host && path.purpose == purpose);
    world.network.probed.extend(stopped.map(|path| Probed {
        path,
        reach: Reach::Dropped,
        arrived: Some(false),
    }));
}

#[test]
fn a_fault_on_a_live_cluster_holds_back_only_what_it_endangers() {
    let (grown, mut cluster) = (Roles { nodes: &[3, 4, 5], ..STACKED }, installed(STACKED));
    cluster.host("node4").service(KUBELET_UNIT).life = crate::host::Life::Stopped;
    let spec = grown.spec("");
    let mut world = cluster.observe(&spec);
    drop_paths(&spec, &mut world, "node2", Purpose::EtcdPeer);
    let verdict = rules::verdict(&spec, &world, &Limit::default(), &[], &[]);
    assert_eq!(
        (verdict.refused, verdict.limit.held.len(), told(verdict.findings)),
        (false, 0, vec!["warning net.port-dropped node2".into()])
    );

    world.network.probed.clear();
    drop_paths(&spec, &mut world, "node5", Purpose::Kubelet);
    let verdict = rules::verdict(&spec, &world, &Limit::default(), &[], &[]);
    assert_eq!((verdict.refused, Vec::from_iter(&verdict.limit.held)), (false, vec![&"node5".to_owned()]));
    let steps = plan::apply(&verdict.spec, &world, &verdict.limit).steps;
    let changing: Vec<_> =
        steps.iter().filter(|step| step.changes()).map(|step| (&*step.host, &*step.name)).collect();
    assert_eq!(changing, [("node4", "start the kubelet")]);

    // What guards the data still stops everything.
    let other = STACKED.spec("etcd_data_dir: /elsewhere");
    assert!(rules::verdict(&other, &cluster.observe(&other), &Limit::default(), &[], &[]).refused);
}

#[test]
fn an_unreached_member_is_neither_dropped_nor_replaced() {
    let (spec, mut cluster) = (STACKED.spec(""), installed(STACKED));
    cluster.host("node2").reachable = false;
    let (world, lost) =
        (cluster.observe(&spec), Finding::error("access.unreachable", "no answer").on("node2"));
    let verdict = rules::verdict(&spec, &world, &Limit::default(), &[lost], &[]);
    assert_eq!((verdict.refused, verdict.limit.held.len(), verdict.spec.hosts.len()), (false, 1, 4));
    assert_eq!(plan::apply(&verdict.spec, &world, &verdict.limit).steps, []);
}

#[test]
fn swap_is_turned_off_for_good() {
    let spec = STACKED.spec("");
    let steps = plan::apply(&spec, &Cluster::blank(STACKED.hosts()).observe(&spec), &Limit::default()).steps;
    let actions: Vec<&Action> =
        steps.iter().filter(|step| step.host == "node4").flat_map(|step| &step.actions).collect();
    assert!(actions.iter().any(|action| matches!(action, Action::Run(run) if run.argv[0] == "swapoff")));
    assert!(actions.iter().any(|action| matches!(action, Action::Write(file) if file.path == FSTAB)));
}

#[test]
fn a_mistyped_address_spreads_to_no_other_host_and_makes_no_member_a_stranger() {
    let mut cluster = installed(STACKED);
    let spec = STACKED.spec(
        "ip: \"192.0.2.{{ 22 if inventory_hostname == 'node2' else 10 + inventory_hostname[4:] | int }}\"",
    );
    let world = cluster.observe(&spec);
    let verdict = rules::verdict(&spec, &world, &Limit::default(), &[], &[]);
    assert_eq!(plan::apply(&verdict.spec, &world, &verdict.limit).steps, []);
    assert_eq!(told(verdict.findings), ["error inventory.address-not-local node2"]);

    cluster.host("node3").service(ETCD_UNIT).life = crate::host::Life::Stopped;
    let refusal = rules::before_reset(&spec, &cluster.observe(&spec), &Limit::to(["node2"]));
    assert_eq!(told(refusal), ["error reset.quorum-at-risk node2"]);
}

#[test]
fn no_member_restarts_while_a_path_between_members_is_closed() {
    let spec = STACKED.spec("etcd_heartbeat_interval: 300");
    let mut world = installed(STACKED).observe(&spec);
    drop_paths(&spec, &mut world, "node3", Purpose::EtcdPeer);
    let verdict = rules::verdict(&spec, &world, &Limit::default(), &[], &[]);
    assert_eq!(plan::apply(&verdict.spec, &world, &verdict.limit).changes(), 0);
    assert_eq!(
        told(verdict.findings),
        ["error etcd.restart-unsafe node1,node2,node3", "warning net.port-dropped node3"]
    );
}

#[test]
fn the_last_api_server_is_not_restarted_unasked() {
    let roles = Roles { control_plane: &[1, 2], ..STACKED };
    let (spec, mut cluster) = (roles.spec("event_ttl_duration: 2h"), installed(roles));
    cluster.host("node2").power_off();
    let world = cluster.observe(&spec);
    let outside = [kubeplant_core::Finding::error("access.unreachable", "").on("node2")];
    let restarts = |ignored: &[String]| {
        let verdict = rules::verdict(&spec, &world, &Limit::default(), &outside, ignored);
        let plan = plan::apply(&verdict.spec, &world, &verdict.limit);
        (plan.steps.iter().any(|step| step.name == "update the control plane"), told(verdict.findings))
    };
    let (restarted, findings) = restarts(&[]);
    assert!(!restarted && findings.contains(&"error cp.restart-unsafe node1".to_owned()), "{findings:?}");
    assert!(restarts(&["cp.restart-unsafe".to_owned()]).0);
}

#[test]
fn etcd_does_not_grow_to_two_members() {
    let spec = Roles { etcd: &[1, 2, 3], ..crate::ONE }.spec("");
    let mut cluster = installed(crate::ONE);
    cluster.host("node3").system.systemd = false;
    let verdict = rules::verdict(&spec, &cluster.observe(&spec), &Limit::default(), &[], &[]);
    assert_eq!((verdict.refused, verdict.spec.etcd_hosts().count()), (false, 1));
}

#[test]
fn a_live_cluster_keeps_its_mesh_until_a_reflector_has_its_label() {
    use kubeplant_core::addons::reflectors::need_mesh;
    let variables = "kube_network_plugin: calico\ncalico_network_backend: bird\npeer_with_calico_rr: true\ncluster_id: 1.0.0.1";
    let spec = STACKED.spec(variables);
    assert!(!need_mesh(&spec, &Cluster::blank(STACKED.hosts()).observe(&spec)));
    let mut world = installed(STACKED).observe(&spec);
    assert!(need_mesh(&spec, &world));
    let node = world.api.as_mut().unwrap().nodes.get_mut("node1").unwrap();
    node["metadata"]["labels"]["i-am-a-route-reflector"] = "true".into();
    assert!(!need_mesh(&spec, &world));
}
