//! What kubeplant cannot install, but leaves running on a cluster that has it, and how that shows.

use super::World;
use crate::addons::{DAEMONS, DEPLOYMENTS};
use crate::rules::subjects;
use crate::spec::Spec;

pub struct Feature {
    /// The variable that asks for it.
    pub setting: &'static str,
    sign: Sign,
}

enum Sign {
    /// The hosts' records name it, and a rule of its own compares them with the inventory.
    Network,
    /// An object of this name in this collection, in any namespace.
    Object(&'static str, &'static str),
    /// It comes with Kubespray's CoreDNS.
    Dns,
}

const REPLICA_SETS: &str = "/apis/apps/v1/replicasets";

const fn object(setting: &'static str, collection: &'static str, name: &'static str) -> Feature {
    Feature { setting, sign: Sign::Object(collection, name) }
}

static FEATURES: [Feature; 15] = [
    Feature { setting: "kube_network_plugin", sign: Sign::Network },
    Feature { setting: "resolvconf_mode", sign: Sign::Dns },
    object("aws_ebs_csi_enabled", DAEMONS, "ebs-csi-node"),
    object("azure_csi_enabled", DAEMONS, "csi-azuredisk-node"),
    object("cinder_csi_enabled", DAEMONS, "csi-cinder-nodeplugin"),
    object("csi_snapshot_controller_enabled", DEPLOYMENTS, "snapshot-controller"),
    object("dashboard_enabled", DEPLOYMENTS, "kubernetes-dashboard"),
    object("gcp_pd_csi_enabled", DAEMONS, "csi-gce-pd-node"),
    object("ingress_alb_enabled", DEPLOYMENTS, "alb-ingress-controller"),
    object("ingress_nginx_enabled", DAEMONS, "ingress-nginx-controller"),
    object("local_volume_provisioner_enabled", DAEMONS, "local-volume-provisioner"),
    object("node_feature_discovery_enabled", DAEMONS, "node-feature-discovery-worker"),
    object("registry_enabled", REPLICA_SETS, "registry"),
    object("upcloud_csi_enabled", DAEMONS, "csi-upcloud-node"),
    object("vsphere_csi_enabled", DAEMONS, "vsphere-csi-node"),
];

pub fn named(setting: &str) -> Option<&'static Feature> {
    FEATURES.iter().find(|feature| feature.setting == setting)
}

/// Those that the inventory asks for.
pub fn asked(spec: &Spec) -> impl Iterator<Item = &'static Feature> {
    spec.unless_running.iter().flat_map(subjects).filter_map(named)
}

impl Feature {
    /// The API path that lists something exactly when the cluster has the feature.
    pub fn listing(&self) -> Option<String> {
        let Sign::Object(collection, name) = self.sign else { return None };
        Some(format!("{collection}?fieldSelector=metadata.name%3D{name}"))
    }

    /// While the API is down nothing in it is planned, so any feature may pass until it answers.
    pub fn is_running(&self, spec: &Spec, world: &World) -> bool {
        world.reached(spec.control_planes()).any(|(_, state)| state.holds_cluster())
            && match self.sign {
                Sign::Network => spec.inherited.network,
                Sign::Object(..) => world.api.as_ref().is_none_or(|api| api.features.contains(self.setting)),
                Sign::Dns => world.api.is_none() || spec.inherited.dns || spec.inherited.network,
            }
    }
}
