//! Plans that Kubespray's tags have narrowed.

use kubeplant_core::plan::{self, Limit, Selection};
use kubeplant_core::spec::Spec;

use crate::cluster::Cluster;
use crate::{STACKED, apply, installed, run, stays_available};

const ALL: [&str; 11] = [
    "preinstall",
    "download",
    "etcd-secrets",
    "etcd",
    "container-engine",
    "network",
    "master",
    "node",
    "node-label",
    "apps",
    "client",
];

/// Runs what the tag selects, unless that is refused. Returns the ids of the findings.
fn run_tag(cluster: &mut Cluster, spec: &Spec, tag: &str, watch: crate::Watch) -> Vec<&'static str> {
    let (world, selection) = (cluster.observe(spec), Selection::from_tags(&[tag.into()], &[]).unwrap());
    let (plan, findings) = selection.narrow(plan::apply(spec, &world, &Limit::default()), spec, &world);
    if !findings.has_errors() {
        run::run(cluster, spec, &plan, &mut fastrand::Rng::with_seed(0), watch);
    }
    findings.into_iter().map(|finding| finding.id).collect()
}

#[test]
fn each_tag_runs_to_its_end_or_is_refused_and_a_whole_run_then_converges() {
    let changed = "{etcd_log_level: warn, event_ttl_duration: 2h, kubelet_max_pods: 99, containerd_oom_score: 5, \
                   dns_memory_limit: 1Gi, node_labels: {a: b}}";
    for tag in ALL {
        let (mut blank, spec) = (Cluster::blank(STACKED.hosts()), STACKED.spec(changed));
        let is_refused = run_tag(&mut blank, &spec, tag, &mut |_| {}) == ["playbook.tag-needed"];
        assert_eq!(is_refused, !["preinstall", "node-label", "client"].contains(&tag), "{tag}");
        apply(&mut blank, &spec, 0, &mut |_| {});

        let mut live = installed(STACKED);
        assert_eq!(run_tag(&mut live, &spec, tag, &mut stays_available), ["playbook.left-out"], "{tag}");
        apply(&mut live, &spec, 0, &mut stays_available);
    }
}

#[test]
fn an_upgrade_by_tags_goes_only_in_its_order() {
    let (mut cluster, spec) = (Cluster::blank(STACKED.hosts()), STACKED.spec("kube_version: 1.35.4"));
    apply(&mut cluster, &STACKED.spec("kube_version: 1.34.3"), 0, &mut |_| {});
    for early in ["node", "apps"] {
        assert_eq!(run_tag(&mut cluster, &spec, early, &mut |_| {}), ["playbook.tag-needed"]);
    }
    let world = cluster.observe(&spec);
    let is_unasked = |tag: &str| {
        let (selection, mut plan) = (
            Selection::from_tags(&[tag.into()], &[]).unwrap(),
            plan::apply(&spec, &world, &Limit::default()),
        );
        plan.steps.retain(|step| step.part == plan::Part::Node);
        plan::unasked_upgrade(&plan, &selection, &spec, &world).is_some()
    };
    assert!(is_unasked("nginx") && !is_unasked("node"));
    for tag in ["download", "etcd", "master", "node"] {
        assert_eq!(run_tag(&mut cluster, &spec, tag, &mut stays_available), ["playbook.left-out"], "{tag}");
    }
    assert!(cluster.hosts.values().all(|host| host.kubelet_version == Some(spec.cluster.kube_version)));
    apply(&mut cluster, &spec, 0, &mut stays_available);
}
