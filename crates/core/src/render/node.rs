//! What a Node object is to hold beyond what its kubelet registers.

use std::net::Ipv4Addr;

use ipnet::IpNet;
use serde_json::{Map, Value, json};

use super::routed::Share;
use crate::addons::reflectors;
use crate::settings::{Labels, Taint, Version};
use crate::spec::{Host, Spec};

pub const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

/// The annotation that lists the labels and taints that came from the inventory, so that they can leave again.
const GIVEN: &str = "kubeplant.io/given";
const CLUSTER_ID_GIVEN: &str = "cluster-id";

/// A control plane or a route reflector takes ordinary pods only when it is in `kube_node` too.
pub fn role_taints(host: &Host) -> Vec<Value> {
    let role = if host.control_plane { CONTROL_PLANE_ROLE } else { "node-role.kubernetes.io/calico-rr" };
    (!host.worker).then(|| json!({"key": role, "effect": "NoSchedule"})).into_iter().collect()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeWish {
    pub name: String,
    /// Empty where the controller manager or the pod network shares out the ranges.
    pub pod_ranges: Vec<IpNet>,
    pub control_plane: bool,
    pub labels: Labels,
    pub taints: Vec<Value>,
    /// kubeadm before 1.34 finds the runtime by an annotation.
    pub runtime_endpoint: Option<&'static str>,
    /// Calico reads a node's own AS number from an annotation.
    pub as_number: Option<u32>,
    /// And from another that it is a route reflector.
    pub cluster_id: Option<Ipv4Addr>,
}

fn taint_word(taint: &Value) -> String {
    format!(
        "taint:{}:{}",
        taint["key"].as_str().unwrap_or_default(),
        taint["effect"].as_str().unwrap_or_default()
    )
}

impl NodeWish {
    pub fn new(spec: &Spec, host: &Host, pod_subnet: Option<IpNet>) -> NodeWish {
        let taint = |Taint { key, value, effect }: &Taint| match value.is_empty() {
            true => json!({"key": key, "effect": effect}),
            false => json!({"key": key, "value": value, "effect": effect}),
        };
        NodeWish {
            name: host.node_name.clone(),
            pod_ranges: pod_subnet.map_or(Vec::new(), |own| Share::of(spec, own).ranges()),
            control_plane: host.control_plane,
            labels: Labels(
                host.own.node_labels.0.clone().into_iter().chain(reflectors::labels(host)).collect(),
            ),
            taints: role_taints(host).into_iter().chain(host.own.node_taints.iter().map(taint)).collect(),
            runtime_endpoint: (spec.cluster.kube_version < Version(1, 34, 0))
                .then_some(host.runtime().endpoint),
            as_number: host.bgp.as_ref().and_then(|bgp| bgp.local_as),
            cluster_id: host.reflection.as_ref().filter(|_| host.reflector).and_then(|own| own.cluster_id),
        }
    }

    /// The merge patch that makes `node` so; `None` when it is already.
    pub fn patch(&self, node: &Value) -> Option<Value> {
        let mut patch = Value::Null;
        let mut labels: Map<String, Value> =
            self.labels.0.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
        if self.control_plane && node["metadata"]["labels"][CONTROL_PLANE_ROLE].is_null() {
            // Set once, as kubeadm does: users take the second away to balance onto their control planes.
            labels.extend(
                [CONTROL_PLANE_ROLE, "node.kubernetes.io/exclude-from-external-load-balancers"]
                    .map(|key| (key.into(), json!(""))),
            );
        }
        for (key, value) in
            labels.into_iter().filter(|(key, value)| node["metadata"]["labels"][key] != *value)
        {
            patch["metadata"]["labels"][key] = value;
        }
        let (given, before) =
            (self.given(), node["metadata"]["annotations"][GIVEN].as_str().unwrap_or_default());
        for key in before.split_whitespace().filter_map(|word| word.strip_prefix("label:")) {
            if !(self.labels.0.contains_key(key) || (self.control_plane && key == CONTROL_PLANE_ROLE)) {
                patch["metadata"]["labels"][key] = Value::Null;
            }
        }
        if given != before {
            patch["metadata"]["annotations"][GIVEN] = given.into();
        }
        let socket = "kubeadm.alpha.kubernetes.io/cri-socket";
        if self.runtime_endpoint.is_some() && node["metadata"]["annotations"][socket].is_null() {
            patch["metadata"]["annotations"][socket] = self.runtime_endpoint.into();
        }
        let (key, number) = ("projectcalico.org/ASNumber", self.as_number.map(|number| number.to_string()));
        if number.is_some() && node["metadata"]["annotations"][key].as_str() != number.as_deref() {
            patch["metadata"]["annotations"][key] = number.into();
        }
        let (key, id) =
            ("projectcalico.org/RouteReflectorClusterID", self.cluster_id.map(|id| id.to_string()));
        let was_given = before.split_whitespace().any(|word| word == CLUSTER_ID_GIVEN);
        if (id.is_some() || was_given) && node["metadata"]["annotations"][key].as_str() != id.as_deref() {
            patch["metadata"]["annotations"][key] = id.into();
        }
        if !self.pod_ranges.is_empty() && node["spec"]["podCIDR"].is_null() {
            patch["spec"] = json!({"podCIDR": self.pod_ranges[0], "podCIDRs": self.pod_ranges});
        }
        if let Some(taints) = self.taints_for(node, before) {
            patch["spec"]["taints"] = taints.into();
        }
        (!patch.is_null()).then_some(patch)
    }

    fn given(&self) -> String {
        let labels = self.labels.0.keys().map(|key| format!("label:{key}"));
        let mut words: Vec<String> = labels.chain(self.taints.iter().map(taint_word)).collect();
        words.extend(self.cluster_id.map(|_| CLUSTER_ID_GIVEN.to_owned()));
        words.sort();
        words.join(" ")
    }

    /// The whole list, with the taints of others kept, since a patch replaces it.
    fn taints_for(&self, node: &Value, given: &str) -> Option<Vec<Value>> {
        let live = node["spec"]["taints"].as_array().map_or(&[][..], Vec::as_slice);
        let same_slot = |a: &Value, b: &Value| a["key"] == b["key"] && a["effect"] == b["effect"];
        let is_wanted = |taint: &Value| {
            self.taints.iter().any(|own| same_slot(own, taint) && own["value"] == taint["value"])
        };
        let is_ours = |taint: &Value| {
            let role =
                self.control_plane && taint["key"] == CONTROL_PLANE_ROLE && taint["effect"] == "NoSchedule";
            let was_given = given.split_whitespace().any(|word| word == taint_word(taint));
            role || was_given || self.taints.iter().any(|own| same_slot(own, taint))
        };
        let mut taints: Vec<Value> =
            live.iter().filter(|taint| is_wanted(taint) || !is_ours(taint)).cloned().collect();
        for own in &self.taints {
            if !taints.iter().any(|taint| same_slot(own, taint)) {
                taints.push(own.clone());
            }
        }
        (taints != live).then_some(taints)
    }
}
