//! Reads Nodes and Pods as the API gives them.

use serde_json::Value;

/// Whether a Node or a Pod says that it is ready.
pub fn is_ready(object: &Value) -> bool {
    ready_condition(object).is_some_and(|condition| condition["status"] == "True")
}

/// Whether a Node still has the taint that a cloud's controller takes off.
pub fn is_uninitialised(node: &Value) -> bool {
    let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
    taints.any(|taint| taint["key"] == "node.cloudprovider.kubernetes.io/uninitialized")
}

pub fn ready_condition(object: &Value) -> Option<&Value> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Ready")
}

pub fn internal_ip<Family: std::str::FromStr>(node: &Value) -> Option<Family> {
    let addresses = node["status"]["addresses"].as_array()?.iter();
    let mut internal = addresses.filter(|address| address["type"] == "InternalIP");
    internal.find_map(|address| address["address"].as_str()?.parse().ok())
}
