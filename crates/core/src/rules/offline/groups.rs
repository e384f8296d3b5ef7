//! Groups that are empty, misspelt or from another time, and hosts and files that nothing uses.

use std::collections::HashSet;

use super::some_of;
use crate::finding::Finding;
use crate::settings::{Reader, catalogue::nearest};
use crate::spec::{
    BASTION, BROKEN_CONTROL_PLANE, BROKEN_ETCD, CALICO_RR, CONTROL_PLANE, ETCD, KUBE_NODE, members,
};

const KNOWN: [&str; 9] = [
    CONTROL_PLANE,
    KUBE_NODE,
    ETCD,
    "k8s_cluster",
    CALICO_RR,
    "no_floating",
    BASTION,
    BROKEN_ETCD,
    BROKEN_CONTROL_PLANE,
];
const OLD: [&str; 5] = ["kube-master", "kube-node", "k8s-cluster", "calico-rr", "no-floating"];

const GONE: [(&str, &str); 2] = [
    ("vault", "take it out: kubeplant makes the certificates, and needs no Vault"),
    ("kube-ingress", "give its hosts node_labels, and have your ingress controller select those"),
];

/// For how many unused files a host is looked for. Each search goes through all hosts.
const MOST_GUESSES: usize = 20;

pub(super) fn check(reader: &mut Reader) {
    let inventory = reader.inventory;
    let mut report = |group: &str, finding: Finding| {
        reader.report(finding.at(inventory.group_origin(group).map(|origin| reader.source(origin))));
    };
    if inventory.members(CONTROL_PLANE).is_empty() {
        report(CONTROL_PLANE, empty(CONTROL_PLANE));
    }
    for (group, fix) in GONE.into_iter().filter(|(group, _)| !inventory.members(group).is_empty()) {
        report(
            group,
            Finding::warning("inventory.group-gone", format!("the group {group} has no meaning any more"))
                .fix(fix),
        );
    }
    for group in inventory.groups().into_iter().filter(|group| !KNOWN.contains(group) && !OLD.contains(group))
    {
        let Some(meant) = meant_group(group) else { continue };
        // A group whose hosts all are in the real one is the user's own way to sort them.
        let real: HashSet<&str> = inventory.members(meant).into_iter().collect();
        if inventory.members(group).iter().any(|host| !real.contains(host)) {
            let message = format!("the group {group} gives its hosts no role; did you mean {meant}?");
            report(
                group,
                Finding::warning("inventory.group-misspelt", message).fix(format!("rename it to {meant}")),
            );
        }
    }
    let hops = inventory.members(BASTION);
    if !hops.is_empty() && inventory.host_origin(BASTION).is_none() {
        let message = format!("{} is not used as a hop: only a host named {BASTION} is", some_of(&hops));
        let fix = format!("name the host {BASTION}, and give it its address in ansible_host");
        report(BASTION, Finding::warning("inventory.host-unused", message).fix(fix));
    }
    unused_hosts(reader);
    unused_files(reader);
}

pub(super) fn empty(group: &str) -> Finding {
    Finding::error("inventory.group-empty", format!("the group {group} has no hosts"))
        .fix(format!("put one host in {group}, or three to survive the loss of one"))
}

fn meant_group(name: &str) -> Option<&'static str> {
    nearest(name, KNOWN).or_else(|| nearest(name, ["kube_master"]).map(|_| CONTROL_PLANE)).or(match name {
        "kube_master" => Some(CONTROL_PLANE),
        _ => None,
    })
}

fn unused_hosts(reader: &mut Reader) {
    let inventory = reader.inventory;
    let mut used = members(inventory);
    used.extend(
        [BASTION, BROKEN_ETCD, BROKEN_CONTROL_PLANE].iter().flat_map(|group| inventory.members(group)),
    );
    used.extend([BASTION, "localhost"]);
    let idle: Vec<&str> = inventory.hosts().into_iter().filter(|host| !used.contains(host)).collect();
    if let Some(first) = idle.first() {
        let finding =
            Finding::warning("inventory.host-unused", format!("no role is given to {}", some_of(&idle)))
                .at(inventory.host_origin(first).map(|origin| reader.source(origin)))
                .fix("a host joins the cluster only through kube_control_plane, etcd or kube_node");
        reader.report(finding.on_all(idle));
    }
}

fn unused_files(reader: &mut Reader) {
    let inventory = reader.inventory;
    for (index, (name, origin)) in inventory.unused_vars_files().into_iter().enumerate() {
        let for_hosts = origin.file.rsplit('/').nth(1) == Some("host_vars");
        if !for_hosts && KNOWN.contains(&name.as_str()) {
            continue;
        }
        let (kind, meant) = match for_hosts {
            true if index >= MOST_GUESSES => ("host", None),
            true => ("host", nearest(&name, inventory.hosts())),
            false => ("group", meant_group(&name).or_else(|| nearest(&name, inventory.groups()))),
        };
        let message = format!("these variables apply to nothing: there is no {kind} named {name}");
        let fix = meant.map_or(format!("name the file after a {kind}, or remove it"), |meant| {
            format!("rename it to {meant}")
        });
        reader.report(
            Finding::warning("inventory.vars-unused", message).at(Some(reader.source(origin))).fix(fix),
        );
    }
}
