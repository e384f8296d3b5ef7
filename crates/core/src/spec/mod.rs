//! The cluster that an inventory asks for.
//!
//! `build` makes the spec from the `groups`, the hosts' `facts`, the values that a live cluster has `kept` from
//! its `past`, and the user's `manifests`. `access` reads how each host is reached, which is needed before any fact.
//! `inherited` adds what was observed of the cluster that runs. The other files answer questions about a finished spec.

mod access;
mod artifacts;
mod build;
mod bundle;
mod crio;
mod docker;
mod endpoint;
mod facts;
mod families;
mod groups;
mod inherited;
mod kept;
mod manifests;
mod past;

use std::net::IpAddr;
use std::sync::Arc;

pub use access::{Access, AccessDefaults, BASTION};
pub use artifacts::{Artifact, Packing};
pub use build::Variables;
pub use bundle::Bundle;
pub use crio::{Place, Redirect};
pub use families::{Given, HostIpv6, nth, url_address, url_is_at};
pub use groups::{
    BROKEN_CONTROL_PLANE, BROKEN_ETCD, CALICO_RR, CONTROL_PLANE, ETCD, KUBE_NODE, derive_groups, members,
};
pub use inherited::Inherited;
pub use manifests::Manifests;
pub use past::{Past, Pasts};

use crate::Finding;
use crate::layout::{CONTAINERD, CRIO, DOCKER, ETCD_CLIENT_PORT, ETCD_PEER_PORT, Manager};
use crate::settings::addons::AddonSettings;
use crate::settings::control::ControlSettings;
use crate::settings::crio::CrioSettings;
use crate::settings::dns::DnsSettings;
use crate::settings::docker::DockerSettings;
use crate::settings::features::Features;
use crate::settings::networks::{BgpSettings, ReflectionSettings};
use crate::settings::proxy::ProxySettings;
use crate::settings::vip::HostVipSettings;
use crate::settings::{ClusterSettings, EtcdDeployment, HostSettings, NetworkPlugin, NodeSettings};

#[derive(Clone)]
pub struct Spec {
    pub cluster: ClusterSettings,
    pub control: ControlSettings,
    pub proxy: ProxySettings,
    pub dns: DnsSettings,
    pub addons: AddonSettings,
    pub features: Features,
    pub manifests: Arc<Manifests>,
    /// The control planes in their group's order, then the other etcd hosts, then the workers.
    pub hosts: Vec<Host>,
    /// With one, nothing is fetched from anywhere else.
    pub bundle: Option<Arc<Bundle>>,
    pub inherited: Inherited,
    /// The refusals of what kubeplant cannot install. Each stands, unless the cluster runs its feature already.
    pub unless_running: Vec<Finding>,
}

#[derive(Clone)]
pub struct Host {
    /// Its name in the inventory.
    pub name: String,
    pub control_plane: bool,
    /// Whether it is in `kube_node`, and so takes ordinary pods.
    pub worker: bool,
    /// Whether it is in `calico_rr`. Such a host is a node, whatever else it is.
    pub reflector: bool,
    /// Its member's name, when it runs etcd.
    pub etcd: Option<String>,
    /// The cluster's.
    pub etcd_deployment: EtcdDeployment,
    pub node_name: String,
    /// Where SSH finds it.
    pub ssh_address: String,
    /// The address that it binds. Unspecified when the inventory gives none and its facts are unknown.
    pub ip: IpAddr,
    /// The address at which the other hosts reach it.
    pub access_ip: IpAddr,
    pub given: Given,
    /// Only on the nodes of a dual stack.
    pub ipv6: Option<HostIpv6>,
    pub own: HostSettings,
    /// Only where Calico peers with routers.
    pub bgp: Option<BgpSettings>,
    /// Only on the nodes, where Calico has route reflectors.
    pub reflection: Option<ReflectionSettings>,
    /// Only on the control planes, where they run kube-vip.
    pub vip: Option<HostVipSettings>,
    pub settings: Arc<NodeSettings>,
    /// Only on a node that runs CRI-O.
    pub crio: Option<Arc<CrioSettings>>,
    /// Only on a node that runs Docker.
    pub docker: Option<Arc<DockerSettings>>,
    /// Whether nothing can be added to its /usr.
    pub sealed: bool,
    /// The record of its settings, for [`Past`]. Empty when no host was reached.
    pub record: Arc<str>,
}

impl Spec {
    pub fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.iter().find(|host| host.name == name)
    }

    /// How many workers a run may go on without.
    pub fn failure_budget(&self) -> usize {
        self.cluster.worker_failure_budget.of(self.hosts.iter().filter(|host| !host.is_core()).count())
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().take_while(|host| host.control_plane)
    }

    pub fn etcd_hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().take_while(|host| host.is_core()).filter(|host| host.etcd.is_some())
    }

    pub fn etcd_in_pods(&self) -> bool {
        self.cluster.etcd_deployment_type == EtcdDeployment::Kubeadm
    }

    pub fn etcd_is_external(&self) -> bool {
        self.cluster.etcd_deployment_type == EtcdDeployment::External
    }

    /// Where the API servers find etcd.
    pub fn etcd_endpoints(&self) -> Vec<String> {
        let external = self.features.external_etcd.iter().flat_map(|own| &own.etcd_external_endpoints);
        let mut all: Vec<String> =
            external.map(ToString::to_string).chain(self.etcd_hosts().map(Host::etcd_client_url)).collect();
        all.sort();
        all
    }

    /// What all the cluster's keys in etcd begin with.
    pub fn etcd_prefix(&self) -> String {
        let mut flags = self.cluster.kube_kubeadm_apiserver_extra_args.iter();
        let own = flags.find(|(name, _)| name.trim_start_matches('-') == "etcd-prefix");
        format!("/{}/", own.map_or("registry", |(_, prefix)| prefix.trim_matches('/')))
    }

    /// The hosts that run a kubelet.
    pub fn nodes(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| host.is_node())
    }

    pub fn is_routed(&self) -> bool {
        self.cluster.kube_network_plugin == NetworkPlugin::Routed
    }

    /// Whether kube-proxy implements the Services.
    pub fn has_proxy(&self) -> bool {
        !self.proxy.kube_proxy_remove && !self.network_has_services()
    }

    /// Whether the pod network is told to.
    pub fn network_has_services(&self) -> bool {
        let features = &self.features;
        features.calico.as_ref().is_some_and(|calico| calico.calico_bpf_enabled)
            || features.cilium.as_ref().is_some_and(|cilium| {
                let extra = cilium.cilium_extra_values.get("kubeProxyReplacement");
                extra.map_or(cilium.cilium_kube_proxy_replacement, |own| own == true || own == "true")
            })
            || features.kube_router.as_ref().is_some_and(|router| router.kube_router_run_service_proxy)
    }

    /// Where on the operator's machine `apply` keeps an admin kubeconfig, if anywhere.
    pub fn local_kubeconfig_path(&self) -> Option<String> {
        self.cluster.kubeconfig_localhost.then(|| format!("{}/admin.conf", self.cluster.artifacts_dir))
    }
}

impl Host {
    pub fn is_node(&self) -> bool {
        self.control_plane || self.worker || self.reflector
    }

    /// Whether it holds the cluster's state or keys.
    pub fn is_core(&self) -> bool {
        self.control_plane || self.etcd.is_some()
    }

    /// Whether the cluster's members are static pods, with kubeadm's certificates.
    pub fn etcd_in_pod(&self) -> bool {
        self.etcd_deployment == EtcdDeployment::Kubeadm
    }

    /// Whether kubeplant keeps certificates for etcd in their own directory on the host.
    pub fn has_etcd_cert_dir(&self) -> bool {
        self.is_core() && !self.etcd_in_pod() && self.etcd_deployment != EtcdDeployment::External
    }

    pub fn has_address(&self) -> bool {
        !self.ip.is_unspecified()
    }

    pub fn runtime(&self) -> &'static Manager {
        match (&self.crio, &self.docker) {
            (Some(_), _) => &CRIO,
            (_, Some(_)) => &DOCKER,
            _ => &CONTAINERD,
        }
    }

    pub fn has_containerd(&self) -> bool {
        self.is_node() && self.crio.is_none() && self.docker.is_none()
    }

    /// The directory in which its runtime keeps images and containers, after the variable that names it.
    pub fn runtime_storage(&self) -> (&'static str, &str) {
        match (&self.crio, &self.docker) {
            (Some(crio), _) => ("crio_root", &crio.crio_root),
            (_, Some(docker)) => ("docker_daemon_graph", &docker.docker_daemon_graph),
            _ => ("containerd_storage_dir", &self.settings.containerd_storage_dir),
        }
    }

    pub fn program(&self, name: &str) -> String {
        self.settings.program(name)
    }

    /// Who owns a new `etcd_data_dir`, if not root.
    pub fn etcd_data_owner(&self) -> Option<&str> {
        self.etcd_in_pod().then_some(&*self.settings.etcd_owner)
    }

    /// The directory in `etcd_data_dir` that holds all of etcd's data.
    pub fn etcd_member_dir(&self) -> String {
        format!("{}/member", self.settings.etcd_data_dir)
    }

    /// A member has data only with its log. Even a start that fails makes the directory above it.
    pub fn etcd_log_dir(&self) -> String {
        format!("{}/wal", self.etcd_member_dir())
    }

    pub fn etcd_peer_url(&self) -> String {
        format!("https://{}", self.reached_at(ETCD_PEER_PORT))
    }

    pub fn etcd_client_url(&self) -> String {
        format!("https://{}", self.reached_at(ETCD_CLIENT_PORT))
    }
}
