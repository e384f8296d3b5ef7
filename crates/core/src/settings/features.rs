//! The settings that are read only while their feature is on. While it is off, any value passes.

use super::addons::*;
use super::apps::*;
use super::catalogue::{self, Class};
use super::cilium::CiliumSettings;
use super::cloud::{Cloud, CloudSettings, OpenStackSettings};
use super::crio::CrioSettings;
use super::dns::*;
use super::docker::DockerSettings;
use super::etcd::*;
use super::ipv6::*;
use super::networks::*;
use super::proxy::IpvsSettings;
use super::vip::VipSettings;
use super::{Entry, NetworkPlugin, ProxyMode, Reader};
use crate::addons::{MULTUS, NETWORK, NODE_CACHE, OPENSTACK};
use crate::spec::Spec;

type Read = for<'h> fn(&mut Spec, &mut Reader, &dyn Fn(&str) -> &'h str);

pub struct Feature {
    /// Its name in `data/variables.toml`.
    pub key: &'static str,
    pub title: &'static str,
    /// The inventory's lines that turn it on.
    pub switch: &'static str,
    pub entries: &'static [Entry],
    pub is_on: fn(&Spec) -> bool,
    /// Reads its settings into the spec, each as the host that the function names for it sees it.
    pub(crate) read: Read,
}

/// A feature may depend on the settings of one before it.
macro_rules! features {
    ($($key:ident: $type:ident, $title:literal, $switch:literal, $is_on:expr;)*) => {
        #[derive(Clone, Default)]
        pub struct Features { $(pub $key: Option<$type>,)* }

        pub const FEATURES: &[Feature] = &[$(Feature {
            key: stringify!($key),
            title: $title,
            switch: $switch,
            entries: $type::ENTRIES,
            is_on: $is_on,
            read: |spec, reader, host_of| spec.features.$key = Some($type::read(reader, host_of)),
        },)*];
    };
}

fn uses(spec: &Spec, plugins: &[NetworkPlugin]) -> bool {
    plugins.contains(&spec.cluster.kube_network_plugin)
}

features! {
    etcd_pod: EtcdPodSettings, "etcd in static pods", "etcd_deployment_type: kubeadm", Spec::etcd_in_pods;
    external_etcd: ExternalEtcdSettings, "An external etcd", "etcd_deployment_type: external", Spec::etcd_is_external;
    events: EventsSettings, "A second etcd for events", "etcd_events_cluster_enabled: true",
        |spec| spec.cluster.etcd_events_cluster_enabled;
    ipv6: Ipv6Settings, "IPv6", "ipv6_stack: true", |spec| spec.cluster.ipv6_stack;
    calico_release: CalicoRelease, "Calico's release", "kube_network_plugin: calico",
        |spec| uses(spec, &[NetworkPlugin::Calico, NetworkPlugin::Canal]);
    calico: CalicoSettings, "Calico", "kube_network_plugin: calico", |spec| uses(spec, &[NetworkPlugin::Calico]);
    calico_ipv6: CalicoIpv6Settings, "Calico with IPv6", "kube_network_plugin: calico\nipv6_stack: true",
        |spec| uses(spec, &[NetworkPlugin::Calico]) && spec.cluster.ipv6_stack;
    canal: CanalSettings, "Canal", "kube_network_plugin: canal", |spec| uses(spec, &[NetworkPlugin::Canal]);
    flannel: FlannelSettings, "Flannel", "kube_network_plugin: flannel", |spec| uses(spec, &[NetworkPlugin::Flannel]);
    cilium: CiliumSettings, "Cilium", "kube_network_plugin: cilium", |spec| uses(spec, &[NetworkPlugin::Cilium]);
    cilium_ipv6: CiliumIpv6Settings, "Cilium with IPv6", "kube_network_plugin: cilium\nipv6_stack: true",
        |spec| uses(spec, &[NetworkPlugin::Cilium]) && spec.cluster.ipv6_stack;
    kube_router: KubeRouterSettings, "kube-router", "kube_network_plugin: kube-router",
        |spec| uses(spec, &[NetworkPlugin::KubeRouter]);
    multus: MultusSettings, "Multus", "kube_network_plugin_multus: true", |spec| spec.addons.kube_network_plugin_multus;
    custom_cni: CustomCniSettings, "A pod network of your own", "kube_network_plugin: custom_cni",
        |spec| uses(spec, &[NetworkPlugin::Custom]);
    ipvs: IpvsSettings, "IPVS", "kube_proxy_mode: ipvs",
        |spec| spec.proxy.kube_proxy_mode == ProxyMode::Ipvs && spec.has_proxy();
    nodelocaldns: CacheSettings, "The node-local DNS cache", "enable_nodelocaldns: true", |spec| spec.dns.enable_nodelocaldns;
    second_cache: SecondCacheSettings, "A second node-local DNS cache", "enable_nodelocaldns: true\nenable_nodelocaldns_secondary: true",
        |spec| spec.features.nodelocaldns.as_ref().is_some_and(|cache| cache.enable_nodelocaldns_secondary);
    dns_autoscaler: AutoscalerSettings, "The DNS autoscaler", "enable_dns_autoscaler: true", |spec| spec.dns.enable_dns_autoscaler;
    resolver: ResolverSettings, "The nodes' resolvers", "resolvconf_mode: host_resolvconf",
        |spec| spec.dns.resolvconf_mode == ResolverMode::Host;
    cloud: CloudSettings, "A cloud's controller", "cloud_provider: external\nexternal_cloud_provider: manual",
        |spec| spec.addons.cloud_provider.0;
    openstack: OpenStackSettings, "OpenStack", "cloud_provider: external\nexternal_cloud_provider: openstack",
        |spec| spec.features.cloud.as_ref().is_some_and(|own| own.external_cloud_provider == Some(Cloud::OpenStack));
    kube_vip: VipSettings, "kube-vip", "kube_vip_enabled: true", |spec| spec.addons.kube_vip_enabled;
    metallb: MetallbSettings, "MetalLB", "metallb_enabled: true", |spec| spec.addons.metallb_enabled;
    local_path: LocalPathSettings, "Local-path storage", "local_path_provisioner_enabled: true",
        |spec| spec.addons.local_path_provisioner_enabled;
    gateway_api: GatewaySettings, "The Gateway API", "gateway_api_enabled: true", |spec| spec.addons.gateway_api_enabled;
    prometheus: PrometheusSettings, "The Prometheus operator's definitions", "prometheus_operator_crds_enabled: true",
        |spec| spec.addons.prometheus_operator_crds_enabled;
    metrics_server: MetricsSettings, "metrics-server", "metrics_server_enabled: true", |spec| spec.addons.metrics_server_enabled;
    cert_manager: CertManagerSettings, "cert-manager", "cert_manager_enabled: true", |spec| spec.addons.cert_manager_enabled;
    argocd: ArgoSettings, "Argo CD", "argocd_enabled: true", |spec| spec.addons.argocd_enabled;
    csr_approver: ApproverSettings, "The approver of kubelets' certificates", "kubelet_csr_approver_enabled: true",
        |spec| spec.addons.kubelet_csr_approver_enabled;
    helm: HelmSettings, "Helm", "helm_enabled: true", |spec| {
        let for_network = spec.features.custom_cni.as_ref().is_some_and(|own| own.custom_cni_chart_ref.is_some());
        let addons = &spec.addons;
        let for_apps = addons.kubelet_csr_approver_enabled || addons.metrics_server_enabled || addons.cert_manager_enabled;
        addons.helm_enabled || for_apps || !addons.addon_charts.is_empty() || for_network || spec.features.cilium.is_some()
    };
}

/// Not among [`FEATURES`]: each node reads these settings for itself.
pub const CRIO: Feature = Feature {
    key: "crio",
    title: "CRI-O",
    switch: "container_manager: crio",
    entries: CrioSettings::ENTRIES,
    is_on: |spec| spec.hosts.iter().any(|host| host.crio.is_some()),
    read: |_, _, _| (),
};

pub const DOCKER: Feature = Feature {
    key: "docker",
    title: "Docker",
    switch: "container_manager: docker",
    entries: DockerSettings::ENTRIES,
    is_on: |spec| spec.hosts.iter().any(|host| host.docker.is_some()),
    read: |_, _, _| (),
};

pub fn named(key: &str) -> Option<&'static Feature> {
    FEATURES.iter().chain([&CRIO, &DOCKER]).find(|feature| feature.key == key)
}

/// The name of the add-on that a variable belongs to, be it honoured or refused.
pub fn addon_of(name: &str) -> Option<&'static str> {
    let key = match catalogue::classify(name) {
        Class::Refused(rule, _) => rule.when.as_deref()?,
        _ => FEATURES.iter().find(|feature| feature.entries.iter().any(|entry| entry.name == name))?.key,
    };
    match key {
        "calico" | "calico_ipv6" | "calico_release" | "cilium_ipv6" | "canal" | "cilium" | "custom_cni"
        | "flannel" | "kube_router" => Some(NETWORK),
        "openstack" => Some(OPENSTACK),
        "multus" => Some(MULTUS),
        "metrics_server" => Some("metrics-server"),
        "cert_manager" => Some("cert-manager"),
        "argocd" => Some("argocd"),
        "nodelocaldns" | "second_cache" => Some(NODE_CACHE),
        "dns_autoscaler" => Some("dns-autoscaler"),
        "metallb" => Some("metallb"),
        "local_path" => Some("local-path"),
        "gateway_api" => Some("gateway-api"),
        "prometheus" => Some("prometheus-crds"),
        "csr_approver" => Some("csr-approver"),
        _ => None,
    }
}
