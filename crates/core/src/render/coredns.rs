//! CoreDNS, under the names that Kubespray gives it.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::corefile;
use crate::spec::Spec;
use crate::world::World;

fn metadata(suffix: &str) -> Value {
    let name = format!("coredns{suffix}");
    json!({"name": name, "namespace": "kube-system", "labels": {"k8s-app": format!("kube-dns{suffix}"), "kubernetes.io/name": name}})
}

pub fn objects(spec: &Spec, world: &World) -> Vec<Value> {
    let rbac = "rbac.authorization.k8s.io";
    let shared = vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata("")}),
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
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(""), "data": corefile::of_cluster(spec, world)}),
    ];
    [shared, instance(spec, world, "", spec.cluster.skydns_server)].concat()
}

/// The objects that each CoreDNS has for itself. With the autoscaler, the number of replicas is left out.
pub fn instance(spec: &Spec, world: &World, suffix: &str, address: IpAddr) -> Vec<Value> {
    let (metadata, labels) = (metadata(suffix), json!({"k8s-app": format!("kube-dns{suffix}")}));
    let ports = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")];
    let ports = |key: &str| -> Value {
        ports
            .iter()
            .map(|(name, port, protocol)| json!({"name": name, key: port, "protocol": protocol}))
            .collect()
    };
    let checksum = crate::sha256(corefile::of_cluster(spec, world).to_string());
    let mut deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
        "spec": {
            "selector": {"matchLabels": labels},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
            "template": {
                "metadata": {"labels": labels, "annotations": {"checksum/config": checksum}},
                "spec": pod(spec, &labels, ports("containerPort")),
            },
        },
    });
    if spec.features.dns_autoscaler.is_none() {
        deployment["spec"]["replicas"] = spec.dns.coredns_replicas.into();
    }
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": metadata,
        "spec": {"selector": labels, "clusterIP": address, "ports": ports("port")},
    });
    let budget = spec.dns.coredns_pod_disruption_budget.then(|| {
        let most = &spec.dns.coredns_pod_disruption_budget_max_unavailable;
        json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata,
            "spec": {"selector": {"matchLabels": labels}, "maxUnavailable": most.parse::<u32>().map_or(json!(most), Value::from)},
        })
    });
    [service, deployment].into_iter().chain(budget).collect()
}

/// How many pods CoreDNS starts with.
pub fn least_replicas(spec: &Spec) -> u16 {
    spec.features.dns_autoscaler.as_ref().map_or(spec.dns.coredns_replicas, |own| own.dns_min_replicas)
}

/// Whether the replicas can and must be on different nodes, so that DNS outlives any one node.
fn is_spread(spec: &Spec) -> bool {
    let (replicas, anywhere) = (
        usize::from(least_replicas(spec)),
        spec.dns.coredns_deployment_nodeselector.0.keys().all(|label| label == "kubernetes.io/os"),
    );
    anywhere
        && replicas > 1
        && spec.nodes().filter(|host| host.own.node_taints.is_empty()).count() >= replicas
}

fn pod(spec: &Spec, labels: &Value, ports: Value) -> Value {
    let c = &spec.dns;
    let tolerations = [json!({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"})];
    let tolerations = tolerations.into_iter().chain(c.dns_extra_tolerations.iter().map(|own| json!(own)));
    let mut limits = json!({"memory": c.dns_memory_limit});
    if let Some(cpu) = &c.dns_cpu_limit {
        limits["cpu"] = json!(cpu);
    }
    // Only pods of one revision keep apart, or the old ones could leave a new one no node.
    let apart = json!({
        "labelSelector": {"matchLabels": labels},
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
        "nodeSelector": c.coredns_deployment_nodeselector.0,
        "tolerations": Value::from_iter(tolerations),
        "affinity": {"podAntiAffinity": anti_affinity},
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [{"name": "config-volume", "configMap": {"name": "coredns"}}],
        "containers": [{
            "name": "coredns",
            "image": spec.coredns_image(),
            "imagePullPolicy": spec.cluster.k8s_image_pull_policy.word(),
            "args": ["-conf", "/etc/coredns/Corefile"],
            "ports": ports,
            "volumeMounts": [{"name": "config-volume", "mountPath": "/etc/coredns", "readOnly": true}],
            "resources": {
                "limits": limits,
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
