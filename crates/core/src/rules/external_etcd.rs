//! An etcd that the user runs: whether the control planes can use it, and whether it holds what they expect.

use crate::layout::{KUBE_CERT_DIR, NODE_RECORD};
use crate::plan::Limit;
use crate::spec::{Host, Spec};
use crate::world::{HostState, World, encryption};
use crate::{Finding, Severity};

/// For the commands that work on etcd itself.
pub fn refuse_external(spec: &Spec) -> Option<Finding> {
    let message = "etcd_deployment_type is external, so kubeplant does not manage etcd";
    let fix = format!("use that etcd's own tools, and keep a copy of {KUBE_CERT_DIR} with its backups");
    spec.etcd_is_external().then(|| Finding::error("etcd.external", message).fix(fix))
}

pub(super) fn reach(host: &Host, state: &HostState) -> Option<Finding> {
    let faults =
        state.external_etcd.iter().filter_map(|(url, fault)| Some(format!("{url}: {}", fault.as_ref()?)));
    let faults: Vec<String> = faults.collect();
    let (severity, how) = if faults.len() < state.external_etcd.len() {
        (Severity::Warning, "some")
    } else {
        (Severity::Error, "any")
    };
    let message = format!("the control plane cannot use {how} of etcd_external_endpoints");
    let fix = "open the way to it, and put its authority and a client's certificate and key on each control plane, at \
               etcd_external_ca_file, etcd_external_cert_file and etcd_external_key_file";
    let finding = Finding::new(severity, "etcd.external-unusable", message).on(&host.name).fix(fix);
    (!faults.is_empty()).then(|| finding.with_all("saw", faults))
}

pub(super) fn before_apply(spec: &Spec, world: &World, limit: &Limit) -> Option<Finding> {
    let control_planes = || spec.control_planes().map(|host| &host.name);
    let has_run = world.reached(spec.control_planes()).any(|(_, state)| state.has(NODE_RECORD));
    let has_served = world.reached(spec.nodes()).any(|(_, state)| state.has_joined());
    let has_keys = spec.roots().iter().all(|root| root.holder(spec, world).is_some())
        && (spec.encryption_config().is_none() || !encryption::holders(spec, world).is_empty());
    let finding = match world.external_holds_cluster {
        Some(false) if has_served => {
            Finding::error("etcd.data-lost", "the cluster has run before, but the external etcd holds none")
                .fix("check etcd_external_endpoints, or restore that etcd; to start over, run `kubeplant reset` first")
        }
        Some(true) if !has_keys => {
            Finding::error("etcd.stale-data", "the external etcd holds a cluster whose keys no control plane has").fix(format!(
                "put that cluster's {KUBE_CERT_DIR} on a control plane; or use an empty etcd, or another etcd-prefix in \
                 kube_kubeadm_apiserver_extra_args"
            ))
        }
        None if !has_run && !has_keys => {
            Finding::warning("etcd.external", "the external etcd did not say whether it holds another cluster")
                .fix("make sure that it does not")
        }
        _ if spec.control_planes().any(|host| limit.has(host) && world.is_outdated(spec, host)) => {
            Finding::warning("etcd.external", "no snapshot of the external etcd is saved before the upgrade")
                .fix("save one yourself first")
        }
        _ => return None,
    };
    Some(finding.on_all(control_planes()))
}
