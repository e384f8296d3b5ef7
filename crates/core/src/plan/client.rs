//! What the operator's machine gets: a kubeconfig, and kubectl.

use super::Action;
use super::graph::Planner;
use crate::spec::{Host, Spec};
use crate::world::credentials::Credential;

pub(super) fn run(planner: &mut Planner, anchor: &Host) {
    local_kubeconfig(planner, anchor);
    let cluster = &planner.spec.cluster;
    if cluster.kubectl_localhost && !planner.world.has_local_kubectl {
        let copy = Action::LocalKubectl {
            directory: cluster.artifacts_dir.clone(),
            wrapper: cluster.kubeconfig_localhost,
        };
        planner.add(anchor, "copy kubectl to this machine", &[&planner.everything()], [copy]);
    }
}

/// Writes the admin kubeconfig on the operator's machine, if the inventory asks for one.
pub(super) fn write_local_kubeconfig(spec: &Spec) -> Option<Action> {
    let first = &spec.hosts[0];
    let address = if spec.cluster.kubeconfig_localhost_ansible_host {
        first.ssh_address.clone()
    } else {
        first.access_ip.to_string()
    };
    let server = spec.external_url().unwrap_or_else(|| spec.api_url(&address));
    Some(Action::LocalKubeconfig { path: spec.local_kubeconfig_path()?, server })
}

fn local_kubeconfig(planner: &mut Planner, anchor: &Host) {
    let world = planner.world;
    let Some(Action::LocalKubeconfig { path, server }) = write_local_kubeconfig(planner.spec) else { return };
    let authority = world.hosts.get(&anchor.name).and_then(|state| Credential::ClusterCa.identity(state));
    let current = world.local_kubeconfig.as_ref().is_some_and(|local| {
        local.server == server && Some(local.authority.as_str()) == authority && local.not_after > world.now
    });
    if !current {
        planner.add(
            anchor,
            "write the admin kubeconfig",
            &[&planner.everything()],
            [Action::LocalKubeconfig { path, server }],
        );
    }
}
