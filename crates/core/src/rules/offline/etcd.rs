//! Which hosts run etcd, and from which image.

use super::{Scope, some_of};
use crate::Finding;
use crate::settings::{EtcdDeployment, NodeSettings, Reader, Version};
use crate::spec::{CONTROL_PLANE, ETCD};

/// With static pods the members are the control planes, whatever the group etcd says.
pub(super) fn check_group(reader: &mut Reader, kind: EtcdDeployment) {
    let (in_pods, is_external) = (kind == EtcdDeployment::Kubeadm, kind == EtcdDeployment::External);
    let inventory = reader.inventory;
    let mut report = |group: &str, finding: Finding| {
        reader.report(finding.at(inventory.group_origin(group).map(|origin| reader.source(origin))));
    };
    let group = if in_pods { CONTROL_PLANE } else { ETCD };
    let members = if is_external { Vec::new() } else { inventory.members(group) };
    if members.is_empty() && !in_pods && !is_external {
        report(ETCD, super::groups::empty(ETCD));
    } else if !members.is_empty() && members.len().is_multiple_of(2) {
        let message = format!("the group {group} has an even number of hosts: {}", some_of(&members));
        let why = format!(
            "etcd survives no more losses with {} members than with {}",
            members.len(),
            members.len() - 1
        );
        // Kubespray counts only the group etcd, and installs such a cluster.
        let weigh = if in_pods { Finding::warning } else { Finding::error };
        report(
            group,
            weigh("inventory.etcd-even", message).with("cause", why).fix("add one host, or take one out"),
        );
    }
    let mut others = inventory.members(ETCD);
    others.retain(|host| !members.contains(host));
    if !others.is_empty() {
        let is_node = |host: &&str| inventory.members("k8s_cluster").contains(host);
        let weigh = if others.iter().all(is_node) { Finding::warning } else { Finding::error };
        let message = format!(
            "with etcd_deployment_type: {}, the group etcd gives no role to {}",
            kind.word(),
            some_of(&others)
        );
        let fix = "take them out of the group etcd, or set etcd_deployment_type: host";
        report(ETCD, weigh("inventory.host-unused", message).fix(fix));
    }
}

/// An external etcd needs its addresses, and nothing tunes it.
pub(super) fn check_external(scope: &mut Scope) {
    let Some(own) = &scope.spec.features.external_etcd else { return };
    if own.etcd_external_endpoints.is_empty() && scope.sound(&["etcd_external_endpoints"]) {
        let message = "etcd_deployment_type is external, but etcd_external_endpoints is empty";
        let finding = Finding::error("setting.incompatible", message).fix("list the members' URLs in it");
        scope.report(&["etcd_external_endpoints", "etcd_deployment_type"], finding);
    }
    for name in NodeSettings::ENTRIES.iter().map(|entry| entry.name).filter(|name| name.starts_with("etcd_"))
    {
        if scope.setter(name).is_some() {
            // Whoever sets this relies on backups.
            let weigh = if name == "etcd_backup_calendar" { Finding::error } else { Finding::warning };
            let finding = weigh("setting.incompatible", format!("{name} has no effect on an external etcd"));
            scope.report(&[name], finding.fix("take it out"));
        }
    }
}

pub(super) fn check_events(scope: &mut Scope) {
    const SWITCH: &str = "etcd_events_cluster_enabled";
    const DIRECTORY: &str = "etcd_events_data_dir";
    let Some(own) = &scope.spec.features.events else { return };
    let kind = scope.spec.cluster.etcd_deployment_type;
    if [EtcdDeployment::Kubeadm, EtcdDeployment::External].contains(&kind) {
        let message = format!("{SWITCH} is true, but etcd_deployment_type is {}", kind.word());
        let finding = Finding::error("setting.incompatible", message);
        scope.report(&[SWITCH], finding.fix("take it out, or set etcd_deployment_type: host"));
    }
    let holds = |outer: &str, inner: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
    let overlaps =
        |first: &str| holds(first, &own.etcd_events_data_dir) || holds(&own.etcd_events_data_dir, first);
    let is_shared = scope.spec.etcd_hosts().any(|host| overlaps(&host.settings.etcd_data_dir));
    if is_shared && scope.sound(&[DIRECTORY, "etcd_data_dir"]) {
        let finding =
            Finding::error("setting.incompatible", format!("{DIRECTORY} and etcd_data_dir overlap"));
        scope.report(&[DIRECTORY, "etcd_data_dir"], finding.fix("give each a directory of its own"));
    }
}

/// Upgrades are judged by `etcd_version`, and backups are unpacked with its programs.
pub(super) fn check_image(scope: &mut Scope) {
    let Some(tag) = scope.spec.features.etcd_pod.as_ref().map(|pod| &pod.etcd_image_tag) else { return };
    let differs = |version: &Version| Version::find(tag).is_some_and(|tagged| tagged != *version);
    let version = scope.spec.etcd_hosts().map(|host| host.settings.etcd_version).find(differs);
    if let Some(version) = version.filter(|_| scope.sound(&["etcd_version", "etcd_image_tag"])) {
        let message = format!("etcd_image_tag is {tag}, but etcd_version is {version}");
        let finding = Finding::error("setting.incompatible", message).fix("make both name the same version");
        scope.report(&["etcd_image_tag", "etcd_version"], finding);
    }
}
