//! What goes with CoreDNS: a second one, the cache on each node, and the autoscaler. Their projects release images
//! but no finished manifests, so the objects are made here, under the names that Kubespray gives them.

use serde_json::{Value, json};

use super::{Addon, DAEMONS, DEPLOYMENTS, NODE_CACHE, Stage, image, in_system, node_address};
use crate::render::{coredns, corefile};
use crate::settings::dns::{CacheSettings, DnsMode};
use crate::spec::Spec;
use crate::world::World;

pub(super) fn second(spec: &Spec, world: &World) -> Option<Addon> {
    (spec.dns.dns_mode == DnsMode::Dual).then(|| Addon {
        name: "coredns-secondary".into(),
        title: "the second CoreDNS".into(),
        stage: Stage::Dns,
        objects: coredns::instance(spec, world, "-secondary", spec.dns.skydns_server_secondary),
        sign: Some((DEPLOYMENTS, "coredns-secondary")),
        ..Addon::default()
    })
}

fn account(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": in_system(name)})
}

pub(super) fn cache(spec: &Spec, world: &World) -> Option<Addon> {
    let c = spec.features.nodelocaldns.as_ref()?;
    let second = spec.features.second_cache.as_ref().map(|own| {
        let (nodelocaldns_health_port, nodelocaldns_prometheus_port) =
            (own.nodelocaldns_second_health_port, own.nodelocaldns_secondary_prometheus_port);
        let c = CacheSettings { nodelocaldns_health_port, nodelocaldns_prometheus_port, ..c.clone() };
        cache_instance(spec, &c, world, "-second", own.nodelocaldns_secondary_skew_seconds)
    });
    let first = cache_instance(spec, c, world, "", 0);
    Some(Addon {
        name: NODE_CACHE.into(),
        title: "the node-local DNS cache".into(),
        stage: Stage::Dns,
        objects: [account(NODE_CACHE)].into_iter().chain(first).chain(second.into_iter().flatten()).collect(),
        images: vec![image(&c.nodelocaldns_image_repo, &c.nodelocaldns_image_tag)],
        sign: Some((DAEMONS, NODE_CACHE)),
        ..Addon::default()
    })
}

/// One cache's ConfigMap and DaemonSet. Its pods go on answering for `lingers` seconds once they are told to end.
fn cache_instance(spec: &Spec, c: &CacheSettings, world: &World, suffix: &str, lingers: u16) -> [Value; 2] {
    let name = format!("{NODE_CACHE}{suffix}");
    let args = [
        "-localip",
        &c.nodelocaldns_ip.to_string(),
        "-conf",
        "/etc/coredns/Corefile",
        "-upstreamsvc",
        "coredns",
    ];
    // The two share a link and its rules.
    let args: Value =
        args.into_iter().chain(c.enable_nodelocaldns_secondary.then_some("-skipteardown")).collect();
    let (data, image) =
        (corefile::of_cache(spec, c, world), image(&c.nodelocaldns_image_repo, &c.nodelocaldns_image_tag));
    let health = json!({
        "httpGet": {"host": c.nodelocaldns_ip, "path": "/health", "port": c.nodelocaldns_health_port},
        "timeoutSeconds": 5, "failureThreshold": 10,
    });
    let mut readiness = health.clone();
    readiness["periodSeconds"] = 2.into();
    let labels = json!({"k8s-app": format!("node-local-dns{suffix}")});
    let mut pod = json!({
        "serviceAccountName": NODE_CACHE,
        "priorityClassName": "system-node-critical",
        "hostNetwork": true,
        "dnsPolicy": "Default",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists"}],
        // Its successor cannot listen until it has gone.
        "terminationGracePeriodSeconds": lingers,
        "volumes": [
            {"name": "config-volume", "configMap": {"name": name}},
            {"name": "xtables-lock", "hostPath": {"path": "/run/xtables.lock", "type": "FileOrCreate"}},
        ],
        "containers": [{
            "name": "node-cache",
            "image": image,
            "imagePullPolicy": spec.cluster.k8s_image_pull_policy.word(),
            "args": args,
            "env": [node_address("MY_HOST_IP")],
            "ports": [{"name": "metrics", "containerPort": c.nodelocaldns_prometheus_port, "protocol": "TCP"}],
            "resources": {
                "limits": {"memory": c.nodelocaldns_memory_limit},
                "requests": {"cpu": c.nodelocaldns_cpu_requests, "memory": c.nodelocaldns_memory_requests},
            },
            "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}},
            "livenessProbe": health,
            "readinessProbe": readiness,
            "volumeMounts": [
                {"name": "config-volume", "mountPath": "/etc/coredns"},
                {"name": "xtables-lock", "mountPath": "/run/xtables.lock"},
            ],
        }],
    });
    if lingers > 0 {
        pod["containers"][0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": lingers}}});
    }
    let annotations = json!({"checksum/config": crate::sha256(data.to_string())});
    let daemon = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": in_system(&name),
        "spec": {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "20%"}},
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
        },
    });
    [json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": in_system(&name), "data": data}), daemon]
}

pub(super) fn autoscaler(spec: &Spec) -> Option<Addon> {
    const NAME: &str = "dns-autoscaler";
    let a = spec.features.dns_autoscaler.as_ref()?;
    let (image, rbac) =
        (image(&a.dnsautoscaler_image_repo, &a.dnsautoscaler_image_tag), "rbac.authorization.k8s.io");
    let mut objects = vec![
        account(NAME),
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": "system:dns-autoscaler"},
            "rules": [
                {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]},
                {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [NAME], "verbs": ["get"]},
                {"apiGroups": ["apps"], "resources": ["deployments/scale"], "resourceNames": ["coredns", "coredns-secondary"], "verbs": ["get", "update"]},
            ],
        }),
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": "system:dns-autoscaler"},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "system:dns-autoscaler"},
            "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": "kube-system"}],
        }),
    ];
    // It reads its defaults from a flag only once, so a change has to go through its ConfigMap.
    let linear = json!({
        "coresPerReplica": a.dns_cores_per_replica, "nodesPerReplica": a.dns_nodes_per_replica, "min": a.dns_min_replicas,
        "preventSinglePointFailure": a.dns_prevent_single_point_failure,
    });
    objects.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": in_system(NAME), "data": {"linear": linear.to_string()}}));
    let tolerations = [json!({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"})];
    let tolerations: Value = tolerations
        .into_iter()
        .chain(a.dns_autoscaler_extra_tolerations.iter().map(|own| json!(own)))
        .collect();
    for suffix in ["", "-secondary"].into_iter().take(spec.dns_services().len()) {
        let name = format!("{NAME}{suffix}");
        let pod = json!({
            "serviceAccountName": NAME,
            "priorityClassName": "system-cluster-critical",
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "tolerations": tolerations,
            "affinity": a.dns_autoscaler_affinity,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}, "supplementalGroups": [65534], "fsGroup": 65534},
            "containers": [{
                "name": "autoscaler",
                "image": image,
                "imagePullPolicy": spec.cluster.k8s_image_pull_policy.word(),
                "command": [
                    "/cluster-proportional-autoscaler", "--namespace=kube-system", format!("--configmap={NAME}"),
                    format!("--target=Deployment/coredns{suffix}"), "--logtostderr=true", "--v=2",
                ],
                "resources": {"requests": {"cpu": a.dns_autoscaler_cpu_requests, "memory": a.dns_autoscaler_memory_requests}},
                "readinessProbe": {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 2},
            }],
        });
        objects.push(json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": in_system(&name),
            "spec": {"selector": {"matchLabels": {"k8s-app": name}}, "template": {"metadata": {"labels": {"k8s-app": name}}, "spec": pod}},
        }));
    }
    Some(Addon {
        name: NAME.into(),
        title: "the DNS autoscaler".into(),
        stage: Stage::Dns,
        objects,
        images: vec![image],
        sign: Some((DEPLOYMENTS, NAME)),
        ..Addon::default()
    })
}
