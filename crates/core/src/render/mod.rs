//! The files and API objects of a cluster, rendered from the spec.

pub mod backup;
pub mod balancer;
pub mod containerd;
pub mod control;
pub mod coredns;
pub mod corefile;
pub mod crio;
pub mod docker;
pub mod encryption;
pub mod etcd;
pub mod etcd_pod;
pub mod firewall;
pub mod kubeadm;
pub mod kubeconfig;
pub mod kubelet;
pub mod node;
pub mod proof;
pub mod quote;
pub mod renewal;
pub mod resolver;
pub mod routed;
pub mod system;
pub mod time;
pub mod vip;
pub mod yaml;

/// The line by which kubeplant knows its own files.
pub const HEADER: &str = "# Managed by kubeplant. Change the inventory, not this file.\n";

/// The annotation that holds a digest of what an API object was last made from.
pub const DIGEST_ANNOTATION: &str = "kubeplant.io/digest";
/// The annotation that holds a digest of the data that kubeadm wrote into a ConfigMap, by which an edit shows.
pub const DATA_ANNOTATION: &str = "kubeplant.io/data";

pub fn data_digest(config_map: &serde_json::Value) -> String {
    crate::sha256(config_map["data"].to_string())
}
