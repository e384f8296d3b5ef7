//! Variables that take effect through the defaults of other settings, and those that only templates read.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::{Entry, Setting, Shape, Url, Word};

const fn input(
    name: &'static str,
    default: Option<&'static str>,
    shape: Shape,
    description: &'static str,
) -> Entry {
    Entry { name, description, default, shape }
}

const fn digests(name: &'static str) -> Entry {
    let shape = Shape::Map(&Shape::Map(&Shape::Text("a digest")));
    input(name, None, shape, "Digests by architecture and version, in place of the pinned ones.")
}

#[rustfmt::skip]
pub const ENTRIES: &[Entry] = &[
    input("github_url", Some("https://github.com"), Url::SHAPE, "Where releases on GitHub are fetched from."),
    input("dl_k8s_io_url", Some("https://dl.k8s.io"), Url::SHAPE, "Where Kubernetes' programs are fetched from."),
    input("kube_image_repo", Some("registry.k8s.io"), Word::SHAPE, "The registry of Kubernetes' images."),
    input("docker_image_repo", Some("docker.io"), Word::SHAPE, "The registry of Docker Hub's images."),
    input("github_image_repo", Some("ghcr.io"), Word::SHAPE, "The registry of the images on GitHub."),
    input("quay_image_repo", Some("quay.io"), Word::SHAPE, "The registry of the images on Quay."),
    input("get_helm_url", Some("https://get.helm.sh"), Url::SHAPE, "Where Helm is fetched from."),
    input("storage_googleapis_url", Some("https://storage.googleapis.com"), Url::SHAPE, "Where CRI-O is fetched from."),
    input("containerd_static_binary", Some("false"), Shape::Boolean, "Whether containerd is the build that needs no recent C library."),
    input("enable_dual_stack_networks", None, Shape::Boolean, "The older name of `ipv6_stack`."),
    input("additional_no_proxy", Some("''"), String::SHAPE, "The entries of `additional_no_proxy_list`, separated by commas."),
    input("image_arch", Some("{{ host_architecture }}"), Word::SHAPE, "The architecture in download URLs."),
    input("host_architecture", Some("{{ {'x86_64': 'amd64', 'aarch64': 'arm64'}.get(ansible_architecture, ansible_architecture) }}"), Word::SHAPE, "The host's architecture, as Go names it."),
    input("coredns_version", Some("{{ coredns_supported_versions[kube_major_version] }}"), Word::SHAPE, "The version of CoreDNS. By default it follows `kube_version`."),
    input("pod_infra_version", Some("{{ pod_infra_supported_versions[kube_major_version] }}"), Word::SHAPE, "The version of the pause image. By default it follows `kube_version`."),
    input("kube_proxy_nodeport_addresses_cidr", None, Word::SHAPE, "The one range of `kube_proxy_nodeport_addresses`."),
    input("kube_major_version", Some("{{ (kube_version | string | regex_replace('^v', '')).split('.')[:2] | join('.') }}"), Word::SHAPE, "The first two numbers of `kube_version`, by which other versions are chosen."),
    input("etcd_supported_versions", Some("{'1.33': 3.5.33, '1.34': 3.5.33, '1.35': 3.6.14, '1.36': 3.6.14}"), Shape::Map(&Word::SHAPE), "The version of etcd for each `kube_major_version`."),
    input("coredns_supported_versions", Some("{'1.33': 1.12.0, '1.34': 1.12.1, '1.35': 1.12.4, '1.36': 1.14.2}"), Shape::Map(&Word::SHAPE), "The version of CoreDNS for each `kube_major_version`."),
    input("pod_infra_supported_versions", Some("{'1.33': '3.10', '1.34': 3.10.1, '1.35': 3.10.1, '1.36': 3.10.2}"), Shape::Map(&Word::SHAPE), "The version of the pause image for each `kube_major_version`."),
    digests("kubeadm_checksums"),
    digests("kubelet_checksums"),
    digests("kubectl_checksums"),
    digests("etcd_binary_checksums"),
    digests("containerd_archive_checksums"),
    digests("containerd_static_archive_checksums"),
    digests("crio_archive_checksums"),
    digests("cri_dockerd_archive_checksums"),
    digests("skopeo_binary_checksums"),
    digests("helm_archive_checksums"),
    digests("runc_checksums"),
    digests("cni_binary_checksums"),
    digests("crictl_checksums"),
    digests("nerdctl_archive_checksums"),
];

#[rustfmt::skip]
const DERIVED: &[(&str, &str)] = &[
    // The versions without the leading v that old inventories give them.
    ("_versions", "{{ dict(['kube', 'etcd', 'containerd', 'runc', 'cni', 'crictl', 'nerdctl'] | zip([kube_version, etcd_version, containerd_version, runc_version, cni_version, crictl_version, nerdctl_version] | map('string') | map('regex_replace', '^v', ''))) }}"),
    ("_calico", "{{ dict(version=calico_version | string | regex_replace('^v', ''), flavour='canal' if kube_network_plugin == 'canal' else 'calico-typha' if typha_enabled | bool else 'calico') }}"),
    ("_crio", "{{ crio_version | string | regex_replace('^v', '') }}"),
    ("_cri_dockerd", "{{ cri_dockerd_version | string | regex_replace('^v', '') }}"),
    ("_skopeo", "{{ skopeo_version | string | regex_replace('^v', '') }}"),
    ("_flannel", "{{ flannel_version | string | regex_replace('^v', '') }}"),
    ("_metallb", "{{ metallb_version | string | regex_replace('^v', '') }}"),
    ("_local_path", "{{ local_path_provisioner_version | string | regex_replace('^v', '') }}"),
    ("_gateway", "{{ gateway_api_version | string | regex_replace('^v', '') }}"),
    ("_prometheus", "{{ prometheus_operator_crds_version | string | regex_replace('^v', '') }}"),
    ("_cilium", "{{ cilium_version | string | regex_replace('^v', '') }}"),
    ("_kube_router", "{{ kube_router_version | string | regex_replace('^v', '') }}"),
    ("_multus", "{{ multus_version | string | regex_replace('^v', '') }}"),
    ("_metrics_server", "{{ metrics_server_version | string | regex_replace('^v', '') }}"),
    ("_cert_manager", "{{ cert_manager_version | string | regex_replace('^v', '') }}"),
    ("_argocd", "{{ argocd_version | string | regex_replace('^v', '') }}"),
    ("_helm", "{{ helm_version | string | regex_replace('^v', '') }}"),
    // Kubespray's role sets it for the paths in crio_runtimes.
    ("crio_runtime_bin_dir", "{{ crio_libexec_dir }}"),
    // The texts of the files in the variables of the same names.
    ("_custom_cni_manifests", "{% set texts = [] %}{% for path in custom_cni_manifests %}{{ texts.append(lookup('template', path, convert_data=false)) }}{% endfor %}{{ texts }}"),
    ("_addon_manifests", "{% set texts = [] %}{% for path in addon_manifests %}{{ texts.append(lookup('file', path, rstrip=false)) }}{% endfor %}{{ texts }}"),
];

/// The pinned digests as the variables `ARTIFACT_checksums`, each a map by architecture and version.
static PINNED: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let mut tables: BTreeMap<&str, BTreeMap<&str, BTreeMap<&str, &str>>> = BTreeMap::new();
    for line in include_str!("../../data/checksums.tsv").lines().skip(1) {
        if let [artifact, version, architecture, digest] = line.split('\t').collect::<Vec<_>>()[..] {
            tables.entry(artifact).or_default().entry(architecture).or_default().insert(version, digest);
        }
    }
    let variable =
        |(artifact, table)| (format!("{artifact}_checksums"), format!("{:#}", serde_json::json!(table)));
    tables.into_iter().map(variable).collect()
});

pub(super) fn derived() -> impl Iterator<Item = (&'static str, &'static str)> {
    DERIVED.iter().copied().chain(PINNED.iter().map(|(name, table)| (name.as_str(), table.as_str())))
}
