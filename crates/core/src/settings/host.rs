//! Settings that name one host.

use std::net::Ipv4Addr;

use super::{Labels, Taint, Word, settings};

settings! {
    pub struct HostSettings {
        /// The address that the host's services bind. By default, that of its default route; never `ansible_host`.
        ip: Option<Ipv4Addr>;
        /// The address at which the other hosts reach this one. By default, `ip`.
        access_ip: Option<Ipv4Addr>;
        /// The node's name. By default the inventory's name for the host; when empty, its host name.
        kube_override_hostname: Option<String> = "{{ inventory_hostname }}";
        /// The etcd member's name. By default etcd1, etcd2 and so on, in the group's order; for a static pod, the Node's name.
        etcd_member_name: Option<Word>;
        /// Labels for the node. One that is taken out of the map leaves the node.
        node_labels: Labels = "{}";
        /// Taints for the node. One that is taken out of the list leaves the node.
        node_taints: Vec<Taint> = "[]";
    }
}
