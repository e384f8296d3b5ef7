//! CoreDNS, under the names that Kubespray gives it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Value, json};

use crate::spec::Spec;
use crate::world::World;

/// Whether only a running cluster answers at this resolver's address. The second is Kubespray's node-local cache.
pub fn is_cluster_dns(spec: &Spec, server: &IpAddr) -> bool {
    matches!(server, IpAddr::V4(ip) if spec.cluster.kube_service_addresses.contains(ip) || ip.octets() == [169, 254, 25, 10])
}

/// Where CoreDNS sends other names. It will not start on a resolv.conf that is empty or leads back to it.
fn upstreams(spec: &Spec, world: &World) -> Vec<String> {
    if !spec.cluster.upstream_dns_servers.is_empty() {
        return spec.cluster.upstream_dns_servers.iter().map(ToString::to_string).collect();
    }
    let per_node: Vec<_> = world
        .reached(spec.nodes())
        .map(|(host, state)| state.nameservers(state.pod_resolv_conf(host)))
        .collect();
    let leads_back = |server: &IpAddr| server.is_loopback() || is_cluster_dns(spec, server);
    if per_node.iter().all(|servers| !servers.is_empty() && !servers.iter().any(leads_back)) {
        return vec!["/etc/resolv.conf".to_owned()];
    }
    per_node
        .into_iter()
        .flatten()
        .filter(|server| !leads_back(server))
        .collect::<BTreeSet<_>>()
        .iter()
        .take(3)
        .map(ToString::to_string)
        .collect()
}

fn corefile(spec: &Spec, world: &World) -> String {
    let forward = match upstreams(spec, world).join(" ") {
        servers if servers.is_empty() => servers,
        servers => format!(
            "    forward . {servers} {{\n        prefer_udp\n        max_concurrent 1000\n    }}\n    loop\n"
        ),
    };
    format!(
        ".:53 {{
    errors
    health {{
        lameduck 5s
    }}
    ready
    kubernetes {domain} in-addr.arpa ip6.arpa {{
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }}
    prometheus :9153
{forward}    cache 30
    reload
    loadbalance
}}
",
        domain = spec.cluster.dns_domain
    )
}

pub fn objects(spec: &Spec, world: &World) -> Vec<Value> {
    let corefile = corefile(spec, world);
    let metadata = json!({"name": "coredns", "namespace": "kube-system", "labels": {"k8s-app": "kube-dns", "kubernetes.io/name": "coredns"}});
    let rbac = "rbac.authorization.k8s.io";
    let ports = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")];
    let ports = |key: &str| -> Value {
        ports
            .iter()
            .map(|(name, port, protocol)| json!({"name": name, key: port, "protocol": protocol}))
            .collect()
    };
    vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": "system:coredns"},
            "rules": [
                {"apiGroups": [""], "resources": ["endpoints", "namespaces", "pods", "services"], "verbs": ["list", "watch"]},
                {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
            ],
        }),
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": "system:coredns"},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "system:coredns"},
            "subjects": [{"kind": "ServiceAccount", "name": "coredns", "namespace": "kube-system"}],
        }),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"Corefile": corefile}}),
        json!({
            "apiVersion": "v1", "kind": "Service", "metadata": metadata,
            "spec": {"selector": {"k8s-app": "kube-dns"}, "clusterIP": spec.cluster.skydns_server, "ports": ports("port")},
        }),
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
            "spec": {
                "replicas": spec.cluster.coredns_replicas,
                "selector": {"matchLabels": {"k8s-app": "kube-dns"}},
                "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
                "template": {
                    "metadata": {"labels": {"k8s-app": "kube-dns"}, "annotations": {"checksum/config": crate::sha256(&corefile)}},
                    "spec": pod(spec, ports("containerPort")),
                },
            },
        }),
    ]
}

/// Whether the replicas can and must be on different nodes, so that DNS outlives any one node.
fn is_spread(spec: &Spec) -> bool {
    let replicas = usize::from(spec.cluster.coredns_replicas);
    replicas > 1 && spec.nodes().filter(|host| host.own.node_taints.is_empty()).count() >= replicas
}

fn pod(spec: &Spec, ports: Value) -> Value {
    let c = &spec.cluster;
    // Only pods of one revision keep apart, or the old ones could leave a new one no node.
    let apart = json!({
        "labelSelector": {"matchLabels": {"k8s-app": "kube-dns"}},
        "matchLabelKeys": ["pod-template-hash"],
        "topologyKey": "kubernetes.io/hostname",
    });
    let anti_affinity = match is_spread(spec) {
        true => json!({"requiredDuringSchedulingIgnoredDuringExecution": [apart]}),
        false => {
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]})
        }
    };
    json!({
        "serviceAccountName": "coredns",
        "priorityClassName": "system-cluster-critical",
        "dnsPolicy": "Default",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}],
        "affinity": {"podAntiAffinity": anti_affinity},
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [{"name": "config-volume", "configMap": {"name": "coredns"}}],
        "containers": [{
            "name": "coredns",
            "image": spec.coredns_image(),
            "imagePullPolicy": c.k8s_image_pull_policy.word(),
            "args": ["-conf", "/etc/coredns/Corefile"],
            "ports": ports,
            "volumeMounts": [{"name": "config-volume", "mountPath": "/etc/coredns", "readOnly": true}],
            "resources": {
                "limits": {"memory": &*c.dns_memory_limit},
                "requests": {"cpu": &*c.dns_cpu_requests, "memory": &*c.dns_memory_requests},
            },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]},
            },
            "livenessProbe": {"httpGet": {"path": "/health", "port": 8080}, "timeoutSeconds": 5, "failureThreshold": 10},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 10},
        }],
    })
}

/// Whether all replicas of a Deployment's current version are available.
pub fn is_rolled_out(deployment: &Value) -> bool {
    let count = |name: &str| deployment["status"][name].as_i64().unwrap_or(0);
    let wanted = deployment["spec"]["replicas"].as_i64().unwrap_or(1);
    let seen = Some(count("observedGeneration")) >= deployment["metadata"]["generation"].as_i64();
    seen && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|name| count(name) == wanted)
}
