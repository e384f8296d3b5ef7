//! The names of hosts, nodes and etcd members.

use indexmap::IndexMap;

use super::{Scope, some_of};
use crate::finding::Finding;
use crate::settings::is_dns_name;
use crate::spec::Host;

/// The kernel's limit on a host name.
const HOST_NAME: usize = 64;
/// A node's name is also the value of its label kubernetes.io/hostname.
const NODE_NAME: usize = 63;

pub(super) fn check(scope: &mut Scope) {
    for host in &scope.spec.hosts {
        valid(scope, host);
    }
    if scope.sound(&["kube_override_hostname"]) {
        distinct(scope, "node", "kube_override_hostname", |host| host.is_node().then_some(&host.node_name));
    }
    if scope.sound(&["etcd_member_name"]) {
        distinct(scope, "etcd member", "etcd_member_name", |host| host.etcd.as_ref());
    }
}

fn valid(scope: &mut Scope, host: &Host) {
    let (name, node) = (&host.name, &host.node_name);
    // etcd's certificates are files named after the host.
    if name.contains(|c: char| c == '/' || c.is_whitespace() || c.is_control()) || name.len() > 200 {
        let finding =
            Finding::error("inventory.name-unusable", format!("{name:?} cannot be part of a file's name"));
        return scope.report_on(name, &[], finding.fix(format!("rename the host to {}", proposal(name))));
    }
    let renames = host.settings.override_system_hostname;
    // Until the host has given its own name, the inventory's stands in for it.
    let chosen = host.own.kube_override_hostname.is_some() || *node != name.to_lowercase();
    if host.is_node() && (chosen || renames) && !(is_dns_name(node) && node.len() <= NODE_NAME) {
        let fix = match node == name {
            true => format!("rename the host to {}", proposal(node)),
            false => format!("set kube_override_hostname: {}", proposal(node)),
        };
        let finding =
            Finding::error("inventory.name-invalid", format!("Kubernetes refuses {node} as a node's name"))
                .with(
                    "needs",
                    "up to 63 lower-case letters, digits, - and ., with a letter or digit at each end",
                );
        scope.report_on(name, &["kube_override_hostname"], finding.fix(fix));
    } else if renames && !(is_dns_name(&name.to_lowercase()) && name.len() <= HOST_NAME) {
        let finding =
            Finding::error("inventory.name-invalid", format!("{name} cannot be a machine's host name"));
        let fix = format!("rename the host to {}, or set override_system_hostname: false", proposal(name));
        scope.report_on(name, &[], finding.fix(fix));
    }
}

fn proposal(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c.to_ascii_lowercase() } else { '-' };
    let plain: String = name.chars().map(plain).take(NODE_NAME).collect();
    let labels: Vec<&str> =
        plain.split('.').map(|label| label.trim_matches('-')).filter(|label| !label.is_empty()).collect();
    if labels.is_empty() { "node1".to_owned() } else { labels.join(".") }
}

fn distinct(scope: &mut Scope, kind: &str, variable: &str, name_of: fn(&Host) -> Option<&String>) {
    let mut bearers: IndexMap<&String, Vec<&str>> = IndexMap::new();
    for host in &scope.spec.hosts {
        name_of(host).into_iter().for_each(|name| bearers.entry(name).or_default().push(&host.name));
    }
    for (name, hosts) in bearers.into_iter().filter(|(_, hosts)| hosts.len() > 1) {
        let finding = Finding::error(
            "inventory.name-duplicate",
            format!("{} have the same {kind} name, {name}", some_of(&hosts)),
        );
        let setter = hosts.iter().rfind(|host| scope.reader.resolver.origin(host, variable).is_some());
        scope.report_on(
            setter.unwrap_or(&hosts[1]),
            &[variable],
            finding.fix(format!("give each its own {variable}")),
        );
    }
}
