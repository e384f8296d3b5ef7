//! The records that kubeplant keeps on a host, for what cannot be observed. Each carries a format version.

use std::collections::BTreeMap;

use kubeplant_protocol::Installed;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::HostState;
use crate::spec::{Host, Spec};

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

/// A record whose file's name says it all.
#[derive(Serialize, Deserialize)]
pub struct Mark {}

/// Says that something is still to do. It keeps the files from before the change, so that it can be rolled back.
#[derive(Default, Serialize, Deserialize)]
pub struct Pending {
    /// Each path's text and mode; `None` for one that was not there.
    #[serde(default)]
    pub before: BTreeMap<String, Option<(String, u32)>>,
}

/// How far a host has got in the rotation of the cluster's authorities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "stage")]
pub enum Rotation {
    /// It holds the new authorities, and uses none yet.
    Stored,
    TrustsBoth,
    /// Its own certificates are from the new authorities.
    Reissued,
    /// In place of the two before, when an authority has run out: all is replaced at once, and then restarted.
    Replacing,
    TrustsNew,
}

/// Says that a host is half wiped, and must be reset to the end before it is installed again.
#[derive(Serialize, Deserialize)]
pub struct Reset {
    /// Where its data and keys were copied to.
    pub copy: Option<String>,
}

/// Says that etcd's data is being replaced, and stays until the cluster runs again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Restore {
    /// The digest of the snapshot that is restored. `None` when the data comes from a survivor.
    pub snapshot: Option<String>,
    /// Where this host's data has been moved, or is about to be.
    pub kept: Vec<String>,
    /// Whether one member has the new data and no other has the old, so that `apply` can do the rest.
    pub placed: bool,
}

/// What an artifact put in place, so that later runs need not hash it.
#[derive(Serialize, Deserialize)]
pub struct Stamp {
    /// The artifact's own version.
    #[serde(default)]
    pub release: String,
    pub digest: String,
    pub directory: String,
    pub files: Vec<Installed>,
    /// For a convenience that could not be fetched: a hash of the URL, which is not tried again.
    pub unavailable: Option<String>,
}

impl Stamp {
    /// The files that would not be there without kubeplant.
    pub fn added(self) -> impl Iterator<Item = String> {
        self.files.into_iter().filter(|file| !file.existed).map(|file| file.path)
    }
}

/// The static pod manifests that kubeadm made, and a digest of what it made them from.
#[derive(Serialize, Deserialize)]
pub struct Manifests {
    pub inputs: String,
    pub digests: BTreeMap<String, String>,
}

/// The settings that a component was started with and that cannot simply be changed.
#[derive(Serialize, Deserialize)]
pub struct Fixed {
    pub settings: BTreeMap<String, String>,
}

impl Fixed {
    fn of<const N: usize>(settings: [(&str, String); N]) -> Fixed {
        Fixed { settings: settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect() }
    }

    pub fn etcd(host: &Host) -> Fixed {
        Fixed::of([
            (host.address_variables()[1], host.access_ip.to_string()),
            ("bin_dir", host.settings.bin_dir.to_string()),
            ("etcd_data_dir", host.settings.etcd_data_dir.to_string()),
            ("etcd_version", host.settings.etcd_version.to_string()),
        ])
    }

    pub fn node(spec: &Spec, host: &Host) -> Fixed {
        let cluster = &spec.cluster;
        let mut fixed = Fixed::of([
            ("bin_dir", host.settings.bin_dir.to_string()),
            ("cloud_provider", spec.addons.cloud_provider.word().to_owned()),
            ("dns_domain", cluster.dns_domain.to_string()),
            (host.address_variables()[0], host.ip.to_string()),
            ("ipv4_stack", cluster.ipv4_stack.to_string()),
            ("ipv6_stack", cluster.ipv6_stack.to_string()),
            ("kube_apiserver_port", cluster.kube_apiserver_port.to_string()),
            (
                "kube_asymmetric_encryption_algorithm",
                cluster.kube_asymmetric_encryption_algorithm.word().to_owned(),
            ),
            ("kube_control_plane", host.control_plane.to_string()),
            ("kube_network_plugin", cluster.kube_network_plugin.word().to_owned()),
            ("kube_override_hostname", host.node_name.clone()),
            ("kube_proxy_mode", spec.proxy.kube_proxy_mode.word().to_owned()),
            ("kube_proxy_remove", (!spec.has_proxy()).to_string()),
            ("kube_version", cluster.kube_version.to_string()),
            ("loadbalancer_apiserver_localhost", cluster.loadbalancer_apiserver_localhost.to_string()),
            ("loadbalancer_apiserver_type", cluster.loadbalancer_apiserver_type.word().to_owned()),
            ("loadbalancer_apiserver_port", cluster.loadbalancer_apiserver_port.to_string()),
            ("skydns_server", cluster.skydns_server.to_string()),
        ]);
        let runtime = match (&host.crio, &host.docker) {
            (_, Some(docker)) => Fixed::of([("docker_daemon_graph", docker.docker_daemon_graph.to_string())]),
            (Some(crio), _) => Fixed::of([
                ("crio_default_runtime", crio.crio_default_runtime.to_string()),
                // CRI-O would lose the containers that are noted there.
                (
                    "the default runtime's root in crio_runtimes",
                    crio.default_handler().map(|own| own.root.to_string()).unwrap_or_default(),
                ),
                ("crio_libexec_dir", crio.crio_libexec_dir.to_string()),
                ("crio_root", crio.crio_root.to_string()),
                ("crio_storage_driver", crio.storage_driver().to_owned()),
            ]),
            _ => Fixed::of([
                ("containerd_storage_dir", host.settings.containerd_storage_dir.to_string()),
                ("containerd_snapshotter", host.settings.containerd_snapshotter.to_string()),
            ]),
        };
        fixed.settings.extend(runtime.settings);
        if spec.has_ipv4() {
            let ranges = Fixed::of([
                ("kube_network_node_prefix", cluster.kube_network_node_prefix.to_string()),
                ("kube_pods_subnet", cluster.kube_pods_subnet.to_string()),
                ("kube_service_addresses", cluster.kube_service_addresses.to_string()),
            ]);
            fixed.settings.extend(ranges.settings);
        }
        if let Some(ipv6) = &spec.features.ipv6 {
            let ranges = Fixed::of([
                ("kube_network_node_prefix_ipv6", ipv6.kube_network_node_prefix_ipv6.to_string()),
                ("kube_pods_subnet_ipv6", ipv6.kube_pods_subnet_ipv6.to_string()),
                ("kube_service_addresses_ipv6", ipv6.kube_service_addresses_ipv6.to_string()),
            ]);
            fixed.settings.extend(ranges.settings);
            fixed.settings.extend(host.ipv6.map(|own| ("ip6".into(), own.ip.to_string())));
            if let Some(calico) = spec.features.calico_ipv6.as_ref().filter(|_| !spec.inherited.network) {
                let pool = Fixed::of([
                    ("calico_pool_blocksize_ipv6", calico.calico_pool_blocksize_ipv6.to_string()),
                    (
                        "calico_pool_cidr_ipv6",
                        calico.calico_pool_cidr_ipv6.unwrap_or(ipv6.kube_pods_subnet_ipv6).to_string(),
                    ),
                ]);
                fixed.settings.extend(pool.settings);
            }
            if let Some(cilium) = spec.features.cilium_ipv6.as_ref().filter(|_| !spec.inherited.network) {
                let prefix = cilium.cilium_pool_mask_size_ipv6.unwrap_or(ipv6.kube_network_node_prefix_ipv6);
                let pool = Fixed::of([
                    (
                        "cilium_pool_cidr_ipv6",
                        cilium.cilium_pool_cidr_ipv6.unwrap_or(ipv6.kube_pods_subnet_ipv6).to_string(),
                    ),
                    ("cilium_pool_mask_size_ipv6", prefix.to_string()),
                ]);
                fixed.settings.extend(pool.settings);
            }
        }
        // Another installer's Calico is left as it is, whatever the inventory says of it.
        if let Some(calico) = spec.features.calico.as_ref().filter(|_| !spec.inherited.network) {
            let pool = Fixed::of([
                ("calico_ipam_host_local", calico.calico_ipam_host_local.to_string()),
                ("calico_pool_blocksize", calico.calico_pool_blocksize.to_string()),
                ("calico_pool_cidr", calico.calico_pool_cidr.unwrap_or(cluster.kube_pods_subnet).to_string()),
                ("calico_pool_name", calico.calico_pool_name.to_string()),
            ]);
            fixed.settings.extend(pool.settings);
        }
        if let Some(flannel) = spec.features.flannel.as_ref().filter(|_| !spec.inherited.network) {
            let tunnel = Fixed::of([
                ("flannel_backend_type", flannel.flannel_backend_type.word().to_owned()),
                ("flannel_vxlan_port", flannel.flannel_vxlan_port.to_string()),
                ("flannel_vxlan_vni", flannel.flannel_vxlan_vni.to_string()),
            ]);
            fixed.settings.extend(tunnel.settings);
        }
        if let Some(cilium) = spec.features.cilium.as_ref().filter(|_| !spec.inherited.network) {
            let prefix = cilium.cilium_pool_mask_size.unwrap_or(cluster.kube_network_node_prefix);
            let pool = Fixed::of([
                ("cilium_ipam_mode", cilium.cilium_ipam_mode.word().to_owned()),
                ("cilium_pool_cidr", cilium.cilium_pool_cidr.unwrap_or(cluster.kube_pods_subnet).to_string()),
                ("cilium_pool_mask_size", prefix.to_string()),
            ]);
            fixed.settings.extend(pool.settings);
        }
        let cache = spec.features.nodelocaldns.iter();
        fixed.settings.extend(cache.map(|own| ("nodelocaldns_ip".into(), own.nodelocaldns_ip.to_string())));
        fixed
    }
}

pub fn encode(record: impl Serialize) -> String {
    serde_json::to_string_pretty(&Versioned { version: FORMAT, record }).expect("a record is JSON") + "\n"
}

/// `None` for a record that is damaged or of another format.
pub fn decode<T: DeserializeOwned>(text: &str) -> Option<T> {
    let versioned: Versioned<T> = serde_json::from_str(text).ok()?;
    (versioned.version == FORMAT).then_some(versioned.record)
}

impl HostState {
    pub fn record<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        decode(self.text(path)?)
    }

    pub fn record_format(&self, path: &str) -> Option<u32> {
        serde_json::from_str::<Versioned<Mark>>(self.text(path)?).ok().map(|versioned| versioned.version)
    }
}

/// What a reset's copy may hold, below its directory.
pub const COPY_NAMES: [&str; 4] = ["etcd/member", "etcd.env", "etcd-ssl", "kubernetes"];
