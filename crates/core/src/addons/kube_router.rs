//! kube-router.

use serde_json::{Value, json};

use super::{Addon, DAEMONS, Edit, NETWORK, Stage, image, manifest};
use crate::spec::Spec;

const NAME: &str = "kube-router";

pub(super) fn kube_router(spec: &Spec) -> Option<Addon> {
    let (k, (server, port)) = (spec.features.kube_router.as_ref()?, spec.common_server());
    let flags = json!({
        "run-router": true,
        "run-firewall": k.kube_router_run_firewall,
        "run-service-proxy": k.kube_router_run_service_proxy,
        "bgp-graceful-restart": k.kube_router_bgp_graceful_restart,
        "advertise-cluster-ip": k.kube_router_advertise_cluster_ip,
        "advertise-external-ip": k.kube_router_advertise_external_ip,
        "advertise-loadbalancer-ip": k.kube_router_advertise_loadbalancer_ip,
        "service-cluster-ip-range": spec.cluster.kube_service_addresses,
        "cluster-asn": k.kube_router_cluster_asn,
        "peer-router-ips": k.kube_router_peer_router_ips,
        "peer-router-asns": k.kube_router_peer_router_asns,
        "peer-router-ports": k.kube_router_peer_router_ports,
        "metrics-port": k.kube_router_enable_metrics.then_some(k.kube_router_metrics_port),
        "metrics-path": k.kube_router_enable_metrics.then_some(&k.kube_router_metrics_path),
    });
    let flags = flags.as_object()?.iter().filter(|(_, value)| !value.is_null());
    let flags = flags
        .map(|(name, value)| format!("--{name}={}", value.as_str().map_or(value.to_string(), String::from)));
    let container = json!({
        "args": Value::from_iter(flags.chain(k.kube_router_extra_args.clone())),
        // The Service `kubernetes` may be its own to implement.
        "env": [{"name": "KUBERNETES_SERVICE_HOST", "value": server}, {"name": "KUBERNETES_SERVICE_PORT", "value": port.to_string()}],
    });
    let plugins = json!({"name": "kubernetes", "plugins": [
        {"type": "bridge", "hairpinMode": k.kube_router_support_hairpin_mode},
        {"type": "portmap", "capabilities": {"portMappings": true}},
    ]});
    // Cluster DNS could not tell it a balancer's address before it runs itself.
    let is_named = server.parse::<std::net::IpAddr>().is_err();
    let resolvers = if is_named { "Default" } else { &*k.kube_router_dns_policy };
    let own = image(&k.kube_router_image_repo, &k.kube_router_image_tag);
    let variables = ["kube_router_version", "kube_router_manifest_checksum"];
    let mut addon = Addon {
        name: NETWORK.into(),
        title: format!("{NAME} {}", k.kube_router_version),
        stage: Stage::Network,
        source: manifest(&k.kube_router_manifest_url, &k.kube_router_manifest_checksum, variables),
        edits: vec![
            Edit::new_image(NAME, own, spec.cluster.k8s_image_pull_policy),
            Edit::container("DaemonSet", NAME, NAME, container),
            Edit::pod("DaemonSet", NAME, json!({"dnsPolicy": resolvers})),
            // It has no probe of readiness.
            Edit::Merge("DaemonSet", NAME, json!({"spec": {"minReadySeconds": 5}})),
            Edit::Embedded { name: "kube-router-cfg", key: "cni-conf.json", patch: plugins },
        ],
        sign: Some((DAEMONS, NAME)),
        ..Addon::default()
    };
    if k.kube_router_enable_metrics {
        let port = k.kube_router_metrics_port;
        let ports = json!([{"name": "metrics", "containerPort": port, "hostPort": port, "protocol": "TCP"}]);
        addon.edits.extend([
            Edit::scraped(NAME, port, &k.kube_router_metrics_path),
            Edit::container("DaemonSet", NAME, NAME, json!({"ports": ports})),
        ]);
    }
    Some(addon)
}
