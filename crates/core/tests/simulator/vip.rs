//! kube-vip through a cluster's life.

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Action, Leaver, Limit, Plan};
use kubeplant_core::rules;
use kubeplant_core::world::readings;

use crate::cluster::Cluster;
use crate::support::Roles;
use crate::{apply, errors, interrupting_often};

const THREE: Roles = Roles { control_plane: &[1, 2], etcd: &[3], nodes: &[3] };
const ON: &str = "kube_vip_enabled: true
kube_vip_controlplane_enabled: true
kube_vip_arp_enabled: true
kube_vip_address: 192.0.2.100
";
const USED: &str = "loadbalancer_apiserver: {address: 192.0.2.100}\n";
const RELEASE: &str = "give up the virtual address 192.0.2.100";

fn installed(variables: &str) -> Cluster {
    let mut cluster = Cluster::blank(THREE.hosts());
    apply(&mut cluster, &THREE.spec(variables), 0, &mut |_| {});
    cluster
}

fn words(plan: &Plan, host: &str) -> Vec<String> {
    let steps = plan.steps.iter().filter(|step| step.host == host);
    steps.flat_map(|step| &step.actions).filter_map(Action::describe).collect()
}

#[test]
fn no_worker_starts_before_the_address_is_held() {
    let spec = THREE.spec(&format!("{ON}{USED}"));
    let promise = |cluster: &Cluster| {
        let is_held = cluster.hosts.values().any(|host| host.has(VIP_MANIFEST));
        assert!(is_held || !cluster.hosts["node3"].has(BOOTSTRAP_CONF));
        assert!(is_held || cluster.api.object("DaemonSet", "kube-proxy").is_none());
        assert!(!is_held || cluster.joinable);
    };
    interrupting_often(&Cluster::blank(THREE.hosts()), promise, |cluster, seed, watch| {
        apply(cluster, &spec, seed, watch);
        assert!(cluster.hosts["node2"].has(VIP_MANIFEST) && !cluster.hosts["node3"].has(VIP_MANIFEST));
    });
}

#[test]
fn the_address_need_not_answer_before_kube_vip_runs_and_must_not() {
    let spec = THREE.spec(&format!("{ON}{USED}"));
    let ids = |cluster: &Cluster, status: &str| {
        let mut world = cluster.observe(&spec);
        for state in world.hosts.values_mut() {
            state
                .readings
                .extend([readings::BALANCER, readings::VIP].map(|name| (name.into(), status.into())));
        }
        let findings = rules::before_apply(&spec, &world, &Limit::default());
        findings.into_iter().map(|finding| finding.id).collect::<Vec<_>>()
    };
    let (blank, mut live) = (Cluster::blank(THREE.hosts()), installed(&format!("{ON}{USED}")));
    assert_eq!([ids(&blank, "28"), ids(&live, "0")], [[""; 0]; 2]);
    assert_eq!(ids(&blank, "0"), ["vip.address-taken"]);
    assert!(ids(&live, "28").contains(&"cp.endpoint-unreachable"));
    ["node1", "node2"].iter().for_each(|name| drop(live.host(name).files.remove(VIP_MANIFEST)));
    assert_eq!(ids(&live, "28"), [""; 0]);
}

#[test]
fn it_restarts_after_each_new_kubeconfig() {
    let on = format!("{ON}kube_version: 1.35.4");
    let (cluster, spec, next) = (installed(&on), THREE.spec(&on), THREE.spec(ON));
    let world = cluster.observe(&spec);
    let mut plans = plan::rotate(&spec, &world, "");
    plans.push(plan::renew(&spec, &world, &Limit::default()));
    plans.push(plan::apply(&next, &cluster.observe(&next), &Limit::default()));
    let mut reissues = 0;
    for words in plans.iter().flat_map(|plan| ["node1", "node2"].map(|host| words(plan, host))) {
        if let Some(at) =
            words.iter().position(|line| *line == format!("issue a new certificate for {ADMIN_CONF}"))
        {
            assert!(words[at..].iter().any(|line| line.starts_with("stop kube-vip")), "{words:#?}");
            reissues += 1;
        }
    }
    assert_eq!(reissues, 8);
}

#[test]
fn a_host_gives_the_address_up_however_it_leaves() {
    let cluster = installed(ON);
    let gives_up = |plan: Plan| words(&plan, "node1").iter().any(|line| line == RELEASE);
    for variables in [ON, "", "reset_nodes: false"] {
        let spec = THREE.spec(variables);
        let world = cluster.observe(&spec);
        assert!(gives_up(plan::remove(
            &spec,
            &world,
            &Vec::from_iter(Leaver::find(&spec, &world, "node1")),
            ""
        )));
        assert!(gives_up(plan::reset(&spec, &world, &Limit::default(), "")));
    }
    for variables in ["", &ON.replace(".100", ".101")] {
        let spec = THREE.spec(variables);
        interrupting_often(
            &cluster,
            |_| {},
            |cluster, seed, watch| {
                let names =
                    |path: &&str| cluster.hosts["node1"].text(path).is_some_and(|text| text.contains(".100"));
                let is_held = [VIP_MANIFEST, VIP_PARKED].iter().any(names);
                assert_eq!(gives_up(plan::apply(&spec, &cluster.observe(&spec), &Limit::default())), is_held);
                apply(cluster, &spec, seed, watch);
                assert!(!cluster.hosts["node1"].has(VIP_PARKED));
            },
        );
    }
}

#[test]
fn it_is_not_turned_off_under_the_workers() {
    let (cluster, spec) = (installed(&format!("{ON}{USED}")), THREE.spec(USED));
    assert_eq!(
        errors(rules::before_apply(&spec, &cluster.observe(&spec), &Limit::default()))[0].id,
        "vip.still-used"
    );
    let spec = THREE.spec("loadbalancer_apiserver: {address: 203.0.113.1}");
    let plan = plan::apply(&spec, &cluster.observe(&spec), &crate::limit(&["node1", "node2"]));
    assert!(!words(&plan, "node1").iter().any(|line| line == RELEASE));
}

#[test]
fn a_routers_password_arrives_as_it_is_and_is_in_no_diff() {
    let bgp =
        "kube_vip_bgp_enabled: true\nkube_vip_bgp_peeraddress: 192.0.2.1\nkube_vip_bgp_peerpass: 'a$(port)'";
    let (cluster, spec) = (installed(ON), THREE.spec(&format!("{ON}{bgp}")));
    let plan = plan::apply(&spec, &cluster.observe(&spec), &Limit::default());
    let file = plan.actions().find_map(|action| match action {
        Action::Write(file) if file.path == VIP_MANIFEST => Some(file),
        _ => None,
    });
    let file = file.unwrap();
    assert!(file.texts().is_none() && file.mode == 0o600);
    assert!(matches!(&file.content, plan::Content::Text(text) if text.contains("\"a$$(port)\"")));
}
