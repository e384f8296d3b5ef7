//! The short-lived objects with which `apply` proves that the cluster's network works.

use serde_json::{Value, json};

/// The label on each of them.
pub const LABEL: &str = "kubeplant.io/proof";
pub const NAMESPACE: &str = "kube-system";
pub const PORT: u16 = 8765;

/// A pod that only holds a network namespace, for the agent to probe from. `run` tells one proof from another.
pub fn pod(run: &str, index: usize, node: &str, pause_image: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": format!("kubeplant-proof-{run}-{index}"),
            "namespace": NAMESPACE,
            "labels": {LABEL: run, "kubeplant.io/serves": (index == 0).to_string()},
        },
        "spec": {
            "nodeName": node,
            "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "pause", "image": pause_image, "imagePullPolicy": "IfNotPresent"}],
        },
    })
}

/// A Service in front of the first pod.
pub fn service(run: &str, dual_stack: bool) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": format!("kubeplant-proof-{run}"), "namespace": NAMESPACE, "labels": {LABEL: run}},
        "spec": {
            "selector": {LABEL: run, "kubeplant.io/serves": "true"},
            "ipFamilyPolicy": if dual_stack { "RequireDualStack" } else { "SingleStack" },
            "publishNotReadyAddresses": true,
            "ports": [{"port": 80, "targetPort": PORT}],
        },
    })
}
