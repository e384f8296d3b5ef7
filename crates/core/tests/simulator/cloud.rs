//! Nodes that a cloud's controller has to set up.

use kubeplant_core::layout::KUBELET_ENV;
use kubeplant_core::plan::{self, Action, Gate, Limit};
use kubeplant_core::world::is_uninitialised;

use crate::cluster::Cluster;
use crate::support::Roles;
use crate::{apply, apply_within, interrupting_often};

const PAIR: Roles = Roles { control_plane: &[1], etcd: &[1], nodes: &[2] };
const MANUAL: &str = "cloud_provider: external\nexternal_cloud_provider: manual";
const OPENSTACK: &str = "cloud_provider: external
external_cloud_provider: openstack
external_openstack_auth_url: https://keystone.example.com
external_openstack_region: one
external_openstack_application_credential_id: id
external_openstack_application_credential_secret: dummy
external_openstack_cacert: ''
";

#[test]
fn openstacks_controller_comes_before_all_that_needs_a_node() {
    let spec = PAIR.spec(OPENSTACK);
    let promise = |cluster: &Cluster| {
        let has_dns = cluster.api.object("Deployment", "coredns").is_some();
        assert!(!has_dns || cluster.api.addons.contains_key("openstack"));
        assert!(!cluster.api.addons.contains_key("openstack") || cluster.api.addons.len() == 3);
    };
    interrupting_often(&Cluster::blank(PAIR.hosts()), promise, |cluster, seed, watch| {
        apply(cluster, &spec, seed, watch);
        assert!(cluster.hosts["node2"].text(KUBELET_ENV).unwrap().contains("--cloud-provider=external"));
        assert!(!cluster.api.nodes.values().any(is_uninitialised));
    });
}

#[test]
fn a_controller_of_the_users_is_waited_for_only_once_it_has_shown() {
    let (mut cluster, spec) = (Cluster::blank([1, 2]), PAIR.spec(MANUAL));
    let next = |cluster: &Cluster| plan::apply(&spec, &cluster.observe(&spec), &Limit::default());
    assert!(
        next(&cluster)
            .actions()
            .any(|action| matches!(action, Action::Tell(note) if note.id == "cloud.left-to-user"))
    );
    apply_within(&mut cluster, &spec, &Limit::default(), 0, &mut |_| {});
    assert!(cluster.unproven && cluster.api.nodes.values().all(is_uninitialised));
    assert_eq!(next(&cluster).steps, []);

    cluster.initialise("node1");
    let waits = next(&cluster)
        .steps
        .into_iter()
        .filter(|step| step.actions.contains(&Action::Wait(Gate::Initialised)));
    assert_eq!(waits.map(|step| step.host).collect::<Vec<_>>(), ["node2"]);
    cluster.initialise("node2");
    apply(&mut cluster, &spec, 0, &mut |_| {});
}
