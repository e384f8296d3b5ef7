//! etcd's static pod, for `etcd_deployment_type: kubeadm`. Stock kubeadm knows it by its labels and annotation.

use serde_json::{Value, json};

use super::etcd::{self, Membership};
use super::yaml;
use crate::layout::{ETCD_POD, KUBEADM_ETCD_CERT_DIR};
use crate::spec::{Host, Spec};

/// The flag that stands for one of etcd's variables. Kubespray takes `etcd_extra_vars` for flags here, so a name in
/// lower case is one already. Any other, such as `GOGC`, stays a variable.
fn flag(name: &str) -> Option<String> {
    let own = name.strip_prefix("ETCD_").map(|name| name.to_lowercase().replace('_', "-"));
    own.or_else(|| (name == name.to_lowercase()).then(|| name.trim_start_matches('-').to_owned()))
}

/// The flags without their dashes. Of two with one name, the user's counts.
pub fn flags(host: &Host, membership: &Membership) -> indexmap::IndexMap<String, String> {
    etcd::variables(host, membership)
        .into_iter()
        .filter_map(|(name, value)| Some((flag(name)?, value)))
        .collect()
}

/// It has no liveness probe: like the unit, it leaves a member alone that waits for quorum or takes a snapshot in.
pub fn manifest(spec: &Spec, host: &Host, membership: &Membership) -> String {
    // The kubelet replaces `$(NAME)`.
    let literal = |value: &str| value.replace('$', "$$");
    let flags = flags(host, membership);
    let arguments = flags.iter().map(|(name, value)| format!("--{name}={}", literal(value)));
    let extra = host.settings.etcd_extra_vars.iter().filter(|(name, _)| flag(name).is_none());
    let data = &*host.settings.etcd_data_dir;
    let mut container = json!({
        "name": ETCD_POD,
        "image": spec.etcd_image(),
        "imagePullPolicy": "IfNotPresent",
        "command": std::iter::once(ETCD_POD.to_owned()).chain(arguments).collect::<Value>(),
        "env": extra.map(|(name, value)| json!({"name": name, "value": literal(value)})).collect::<Value>(),
        "resources": {"requests": {"cpu": "100m", "memory": "100Mi"}},
        "volumeMounts": [
            {"name": "etcd-data", "mountPath": data},
            {"name": "etcd-certs", "mountPath": KUBEADM_ETCD_CERT_DIR, "readOnly": true},
        ],
    });
    let plain = flags.get("listen-metrics-urls").into_iter().flat_map(|urls| urls.split(','));
    let address =
        plain.filter_map(|url| url.strip_prefix("http://")?.parse::<std::net::SocketAddr>().ok()).next();
    if let Some(address) = address {
        let ip = if address.ip().is_unspecified() { host.ip } else { address.ip() };
        container["readinessProbe"] =
            json!({"httpGet": {"host": ip, "port": address.port(), "path": "/health"}, "timeoutSeconds": 15});
    }
    yaml::document(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": ETCD_POD,
            "namespace": "kube-system",
            "labels": {"component": ETCD_POD, "tier": "control-plane"},
            "annotations": {"kubeadm.kubernetes.io/etcd.advertise-client-urls": host.etcd_client_url()},
        },
        "spec": {
            "hostNetwork": true,
            "priority": 2_000_001_000,
            "priorityClassName": "system-node-critical",
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "volumes": [
                {"name": "etcd-data", "hostPath": {"path": data, "type": "Directory"}},
                {"name": "etcd-certs", "hostPath": {"path": KUBEADM_ETCD_CERT_DIR, "type": "Directory"}},
            ],
        },
    }))
}
