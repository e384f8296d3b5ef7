//! Kubespray's groups, with their older names.

use indexmap::IndexSet;
use kubeplant_inventory::Inventory;

use crate::finding::{Finding, Findings, Source};

pub const CONTROL_PLANE: &str = "kube_control_plane";
pub const KUBE_NODE: &str = "kube_node";
pub const CALICO_RR: &str = "calico_rr";
pub const ETCD: &str = "etcd";
/// These two name what recover-control-plane.yml replaces.
pub const BROKEN_ETCD: &str = "broken_etcd";
pub const BROKEN_CONTROL_PLANE: &str = "broken_kube_control_plane";

/// Each group with the groups whose hosts it gains, in the order that Kubespray derives them.
const DERIVED: [(&str, &[&str]); 6] = [
    (CONTROL_PLANE, &["kube-master"]),
    (KUBE_NODE, &["kube-node"]),
    (CALICO_RR, &["calico-rr"]),
    ("no_floating", &["no-floating"]),
    // Only an inventory with the dashed groups means its group_vars/k8s-cluster.
    ("k8s-cluster", &["kube-master", "kube-node", "calico-rr"]),
    ("k8s_cluster", &[CONTROL_PLANE, KUBE_NODE, CALICO_RR]),
];

/// Adds the groups that Kubespray makes when it runs, so that their variables apply.
pub fn derive_groups(inventory: &mut Inventory) -> Findings {
    let mut findings = Findings::default();
    for (parent, dashed, oldest) in
        [(CONTROL_PLANE, "kube-master", "masters"), (KUBE_NODE, "kube-node", "minions")]
    {
        let has_hosts = |group| !inventory.members(group).is_empty();
        if has_hosts(oldest) && !has_hosts(parent) && !has_hosts(dashed) {
            let source = inventory
                .group_origin(oldest)
                .map(|origin| Source { snippet: inventory.snippet(&origin), origin });
            let finding =
                Finding::warning("inventory.group-old", format!("the group {oldest} is read as {parent}"));
            findings.push(
                finding.at(source).fix(format!("rename it to {parent}, the only name that Kubespray knows")),
            );
            findings.extend(inventory.adopt(parent, oldest));
        }
    }
    for (parent, children) in DERIVED {
        for child in children {
            if !inventory.members(child).is_empty() {
                findings.extend(inventory.adopt(parent, child));
            }
        }
    }
    findings
}

/// The cluster's hosts: control planes, then etcd, then workers and route reflectors.
pub fn members(inventory: &Inventory) -> IndexSet<&str> {
    [CONTROL_PLANE, ETCD, KUBE_NODE, CALICO_RR].iter().flat_map(|group| inventory.members(group)).collect()
}
