//! Multus, metrics-server, cert-manager and Argo CD.

use serde_json::{Value, json};

use super::{Addon, Chart, DEPLOYMENTS, Edit, MULTUS, Source, image, manifest, pinned};
use crate::settings::Word;
use crate::spec::Spec;
use crate::world::proxy::Proxy;

pub(super) fn multus(spec: &Spec) -> Option<Addon> {
    const DAEMON: &str = "kube-multus-ds";
    let m = spec.features.multus.as_ref()?;
    let args = json!([
        "--multus-conf-file=auto",
        "--multus-autoconfig-dir=/host/etc/cni/net.d",
        "--cni-conf-dir=/host/etc/cni/net.d",
        // Only so does it follow changes of the pod network, and of its own token.
        "--cleanup-config-on-exit=true",
        format!("--namespace-isolation={}", m.multus_namespace_isolation),
    ]);
    let memory = json!({"memory": "90Mi"});
    let container = json!({"args": args, "resources": {"requests": memory, "limits": memory}});
    let own = image(&m.multus_image_repo, &m.multus_image_tag);
    Some(Addon {
        name: MULTUS.into(),
        title: format!("Multus {}", m.multus_version),
        source: manifest(
            &m.multus_manifest_url,
            &m.multus_manifest_checksum,
            ["multus_version", "multus_manifest_checksum"],
        ),
        edits: vec![
            Edit::new_image("multus-cni", own, spec.cluster.k8s_image_pull_policy),
            Edit::container("DaemonSet", DAEMON, "kube-multus", container),
            Edit::pod("DaemonSet", DAEMON, json!({"priorityClassName": "system-node-critical"})),
        ],
        // Kubespray has a DaemonSet for each architecture, but only one account.
        sign: Some(("/api/v1/serviceaccounts", MULTUS)),
        ..Addon::default()
    })
}

fn image_values(spec: &Spec, repository: &Word, tag: &Word) -> Value {
    json!({"repository": repository, "tag": tag, "pullPolicy": spec.cluster.k8s_image_pull_policy.word()})
}

pub(super) fn metrics_server(spec: &Spec) -> Option<Addon> {
    const NAME: &str = "metrics-server";
    let m = spec.features.metrics_server.as_ref()?;
    let mut tolerations =
        vec![json!({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"})];
    tolerations.extend(m.metrics_server_extra_tolerations.iter().map(|own| json!(own)));
    let values = json!({
        "image": image_values(spec, &m.metrics_server_image_repo, &m.metrics_server_image_tag),
        "containerPort": m.metrics_server_container_port,
        "hostNetwork": {"enabled": m.metrics_server_host_network},
        "replicas": m.metrics_server_replicas,
        "defaultArgs": [
            "--cert-dir=/tmp", "--kubelet-use-node-status-port",
            format!("--kubelet-preferred-address-types={}", m.metrics_server_kubelet_preferred_address_types),
            format!("--kubelet-insecure-tls={}", m.metrics_server_kubelet_insecure_tls),
            format!("--metric-resolution={}", m.metrics_server_metric_resolution),
        ],
        "resources": {
            "requests": {"cpu": m.metrics_server_requests_cpu, "memory": m.metrics_server_requests_memory},
            "limits": {"cpu": m.metrics_server_limits_cpu, "memory": m.metrics_server_limits_memory},
        },
        "tolerations": tolerations,
        "affinity": m.metrics_server_extra_affinity,
        "nodeSelector": m.metrics_server_nodeselector,
    });
    let variables = ["metrics_server_chart_url", "metrics_server_chart_checksum"];
    let archive = pinned(&m.metrics_server_chart_url, &m.metrics_server_chart_checksum, variables);
    Some(Addon {
        name: NAME.into(),
        title: format!("{NAME} {}", m.metrics_server_version),
        source: Some(Source::Chart(Chart::packed(NAME, archive, values))),
        images: vec![image(&m.metrics_server_image_repo, &m.metrics_server_image_tag)],
        sign: Some((DEPLOYMENTS, NAME)),
        ..Addon::default()
    })
}

pub(super) fn cert_manager(spec: &Spec) -> Option<Addon> {
    const NAME: &str = "cert-manager";
    let c = spec.features.cert_manager.as_ref()?;
    let part = |repository: &Word, tag: &Word| {
        json!({
            "image": image_values(spec, repository, tag), "tolerations": c.cert_manager_tolerations,
            "affinity": c.cert_manager_affinity, "nodeSelector": c.cert_manager_nodeselector,
        })
    };
    let mut values = part(&c.cert_manager_controller_image_repo, &c.cert_manager_controller_image_tag);
    let proxy = Proxy::of(spec, &spec.hosts[0]);
    let proxy =
        proxy.iter().flat_map(Proxy::variables).map(|(name, value)| json!({"name": name, "value": value}));
    let more = [
        ("cainjector", part(&c.cert_manager_cainjector_image_repo, &c.cert_manager_cainjector_image_tag)),
        ("webhook", part(&c.cert_manager_webhook_image_repo, &c.cert_manager_webhook_image_tag)),
        ("crds", json!({"enabled": true})),
        // It is a hook.
        ("startupapicheck", json!({"enabled": false})),
        ("global", json!({"leaderElection": {"namespace": c.cert_manager_leader_election_namespace}})),
        ("podDnsPolicy", json!(c.cert_manager_dns_policy)),
        ("podDnsConfig", json!(c.cert_manager_dns_config)),
        ("extraArgs", json!(c.cert_manager_controller_extra_args)),
        ("extraEnv", proxy.collect()),
    ];
    more.into_iter().for_each(|(key, value)| values[key] = value);
    let chart = Chart {
        release: NAME.into(),
        namespace: c.cert_manager_namespace.to_string(),
        chart: NAME.into(),
        repository: Some(c.cert_manager_repository_url.to_string()),
        version: Some(format!("v{}", c.cert_manager_version)),
        archive: None,
        values,
    };
    Some(Addon {
        name: NAME.into(),
        title: format!("{NAME} {}", c.cert_manager_version),
        source: Some(Source::Chart(chart)),
        sign: Some((DEPLOYMENTS, NAME)),
        ..Addon::default()
    })
}

pub(super) fn argo(spec: &Spec) -> Option<Addon> {
    let a = spec.features.argocd.as_ref()?;
    Some(Addon {
        name: "argocd".into(),
        title: format!("Argo CD {}", a.argocd_version),
        source: manifest(
            &a.argocd_install_url,
            &a.argocd_install_checksum,
            ["argocd_version", "argocd_install_checksum"],
        ),
        edits: vec![
            Edit::Home("argocd"),
            Edit::Namespace { from: "argocd", to: a.argocd_namespace.to_string() },
        ],
        pulls: true,
        sign: Some((DEPLOYMENTS, "argocd-repo-server")),
        ..Addon::default()
    })
}
