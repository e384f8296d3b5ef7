//! The smaller add-ons, and the user's own.

use serde_json::{Value, json};

use super::{
    Addon, Chart, DEFINITIONS, DEPLOYMENTS, Edit, NETWORK, OWN_CHART, OWN_MANIFESTS, Source, Stage, image,
    manifest, text,
};
use crate::settings::addons::OwnChart;
use crate::spec::Spec;

pub(super) fn custom_network(spec: &Spec) -> Option<Addon> {
    let own = spec.features.custom_cni.as_ref()?;
    let chart = own.custom_cni_chart_ref.as_ref().map(|reference| {
        // Before the slash is the name under which Kubespray would add the repository.
        let name = reference.rsplit('/').next().unwrap_or_default();
        Source::Chart(Chart {
            release: text(&own.custom_cni_chart_release_name).unwrap_or(NETWORK.into()),
            namespace: own.custom_cni_chart_namespace.to_string(),
            chart: if reference.contains("://") { reference.to_string() } else { name.into() },
            repository: text(&own.custom_cni_chart_repository_url),
            version: text(&own.custom_cni_chart_version),
            archive: None,
            values: json!(own.custom_cni_chart_values),
        })
    });
    Some(Addon {
        name: NETWORK.into(),
        title: "the pod network".into(),
        stage: Stage::Network,
        source: chart,
        objects: spec.manifests.network.clone(),
        ..Addon::default()
    })
}

pub(super) fn own(spec: &Spec) -> impl Iterator<Item = Addon> {
    let chart = |own: &OwnChart| Addon {
        name: format!("{OWN_CHART}{}", own.name),
        title: format!("the chart {}", own.name),
        stage: Stage::Own,
        source: Some(Source::Chart(Chart {
            release: own.name.to_string(),
            namespace: text(&own.namespace).unwrap_or("default".into()),
            chart: own.chart.to_string(),
            repository: text(&own.repository),
            version: text(&own.version),
            archive: None,
            values: json!(own.values),
        })),
        ..Addon::default()
    };
    let manifests = (!spec.addons.addon_manifests.is_empty()).then(|| Addon {
        name: OWN_MANIFESTS.into(),
        title: "the objects of addon_manifests".into(),
        stage: Stage::Own,
        objects: spec.manifests.own.clone(),
        ..Addon::default()
    });
    spec.addons.addon_charts.iter().map(chart).chain(manifests)
}

pub(super) fn approver(spec: &Spec) -> Option<Addon> {
    const NAME: &str = "kubelet-csr-approver";
    let a = spec.features.csr_approver.as_ref()?;
    let chart = Chart {
        release: NAME.into(),
        namespace: a.kubelet_csr_approver_namespace.to_string(),
        chart: NAME.into(),
        repository: Some(a.kubelet_csr_approver_repository_url.to_string()),
        version: Some(a.kubelet_csr_approver_chart_version.to_string()),
        archive: None,
        values: json!(a.kubelet_csr_approver_values),
    };
    Some(Addon {
        name: "csr-approver".into(),
        title: format!("{NAME} {}", a.kubelet_csr_approver_chart_version),
        source: Some(Source::Chart(chart)),
        sign: Some((DEPLOYMENTS, NAME)),
        ..Addon::default()
    })
}

pub(super) fn gateway_api(spec: &Spec) -> Option<Addon> {
    let g = spec.features.gateway_api.as_ref()?;
    // Its operator looks for the definitions only as it starts.
    let for_cilium = spec.features.cilium.as_ref().is_some_and(|cilium| cilium.cilium_gateway_api_enabled);
    let variables = ["gateway_api_version", "gateway_api_crds_checksum"];
    Some(Addon {
        name: "gateway-api".into(),
        stage: if for_cilium { Stage::Network } else { Stage::Apps },
        title: format!("the Gateway API {}", g.gateway_api_version),
        source: manifest(&g.gateway_api_crds_download_url, &g.gateway_api_crds_checksum, variables),
        sign: Some((DEFINITIONS, "gateways.gateway.networking.k8s.io")),
        ..Addon::default()
    })
}

pub(super) fn prometheus(spec: &Spec) -> Option<Addon> {
    let p = spec.features.prometheus.as_ref()?;
    // Such a pod network may bring monitors.
    let for_network = spec.features.cilium.is_some() || spec.features.custom_cni.is_some();
    let variables = ["prometheus_operator_crds_version", "prometheus_operator_crds_checksum"];
    Some(Addon {
        name: "prometheus-crds".into(),
        stage: if for_network { Stage::Network } else { Stage::Apps },
        title: format!("the definitions of the Prometheus operator {}", p.prometheus_operator_crds_version),
        source: manifest(
            &p.prometheus_operator_crds_download_url,
            &p.prometheus_operator_crds_checksum,
            variables,
        ),
        sign: Some((DEFINITIONS, "prometheuses.monitoring.coreos.com")),
        ..Addon::default()
    })
}

pub(super) fn local_path(spec: &Spec) -> Option<Addon> {
    const NAME: &str = "local-path-provisioner";
    const CONFIG: &str = "local-path-config";
    let l = spec.features.local_path.as_ref()?;
    let helper =
        image(&l.local_path_provisioner_helper_image_repo, &l.local_path_provisioner_helper_image_tag);
    let debug = l.local_path_provisioner_debug.then_some("--debug");
    let command = [NAME].into_iter().chain(debug).chain(["start", "--config", "/etc/config/config.json"]);
    let container =
        json!({"command": Value::from_iter(command), "resources": l.local_path_provisioner_resources});
    let is_default = l.local_path_provisioner_is_default_storageclass.to_string();
    let class = json!({
        "metadata": {"name": l.local_path_provisioner_storage_class, "annotations": {"storageclass.kubernetes.io/is-default-class": is_default}},
        "reclaimPolicy": l.local_path_provisioner_reclaim_policy.word(),
    });
    let paths = json!([{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [l.local_path_provisioner_claim_root]}]);
    // Its helper mounts a directory of the host.
    let privileged = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}});
    let own = image(&l.local_path_provisioner_image_repo, &l.local_path_provisioner_image_tag);
    let variables = ["local_path_provisioner_version", "local_path_provisioner_manifest_checksum"];
    Some(Addon {
        name: "local-path".into(),
        title: format!("{NAME} {}", l.local_path_provisioner_version),
        source: manifest(
            &l.local_path_provisioner_manifest_url,
            &l.local_path_provisioner_manifest_checksum,
            variables,
        ),
        edits: vec![
            Edit::new_image(NAME, own, spec.cluster.k8s_image_pull_policy),
            Edit::container("Deployment", NAME, NAME, container),
            Edit::Merge("StorageClass", "local-path", class),
            Edit::Embedded { name: CONFIG, key: "config.json", patch: json!({"nodePathMap": paths}) },
            Edit::Text {
                name: CONFIG,
                key: "helperPod.yaml",
                from: "image: busybox",
                to: format!("image: {}", json!(helper)),
            },
            Edit::Merge("Namespace", "local-path-storage", privileged),
            Edit::Namespace {
                from: "local-path-storage",
                to: l.local_path_provisioner_namespace.to_string(),
            },
        ],
        images: vec![helper],
        sign: Some((DEPLOYMENTS, NAME)),
        ..Addon::default()
    })
}
