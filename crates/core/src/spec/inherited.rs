//! What a running cluster has and keeps, though kubeplant would not set it up from the inventory.

use std::net::Ipv4Addr;

use kubeplant_inventory::read_yaml;
use serde_json::{Map, Value};

use super::Spec;
use crate::layout::{self, ENCRYPTION_CONFIG, KUBEADM_CONFIG, KUBELET_CONFIG, ROUTED_SCRIPT};
use crate::render::DIGEST_ANNOTATION;
use crate::settings::{NetworkPlugin, ProxyMode};
use crate::world::{World, encryption, features};

/// What tunes kube-proxy's IPVS mode, and has no setting in kubeplant.
const IPVS: [&str; 6] =
    ["excludeCIDRs", "scheduler", "strictARP", "tcpTimeout", "tcpFinTimeout", "udpTimeout"];

#[derive(Clone, Debug, Default)]
pub struct Inherited {
    /// Whether the pod network is another's than kubeplant's.
    pub network: bool,
    /// Whether the controller manager gives each node its share of the pod range.
    pub allocates_ranges: bool,
    /// Whether CoreDNS is another installer's.
    pub dns: bool,
    /// The node-local cache that the kubelets send pods to.
    pub node_dns: Option<Ipv4Addr>,
    pub ipvs: Map<String, Value>,
    encryption: Option<&'static str>,
}

impl Spec {
    /// The spec with what the cluster in `world` keeps.
    pub fn inheriting(self, world: &World) -> Spec {
        let states = || world.reached(self.control_planes()).map(|(_, state)| state);
        let plugin = self.cluster.kube_network_plugin;
        let network = plugin != NetworkPlugin::Routed
            && states().any(|state| state.holds_cluster())
            && !states().any(|state| state.has(ROUTED_SCRIPT));
        let allocates =
            states().find_map(|state| state.flag(layout::CONTROL_PLANE[1], "allocate-node-cidrs"));
        let dns = world.api.as_ref().and_then(|api| api.object("Deployment", "coredns"));
        let inherited = Inherited {
            network,
            allocates_ranges: network
                && allocates.map_or(plugin != NetworkPlugin::Calico, |flag| flag == "true"),
            dns: dns.is_some_and(|dns| dns["metadata"]["annotations"][DIGEST_ANNOTATION].is_null()),
            node_dns: self.node_dns(world),
            ipvs: self.ipvs(world).unwrap_or_default(),
            encryption: encryption::config(&self, world),
        };
        Spec { inherited, ..self }
    }

    /// The file from which the API servers are to take their keys for encryption at rest.
    pub fn encryption_config(&self) -> Option<&'static str> {
        self.inherited.encryption.or(self.cluster.kube_encrypt_secret_data.then_some(ENCRYPTION_CONFIG))
    }

    fn node_dns(&self, world: &World) -> Option<Ipv4Addr> {
        features::asked(self).find(|feature| feature.setting == "enable_nodelocaldns")?;
        world.reached(self.control_planes()).find_map(|(_, state)| {
            let address =
                read_yaml(state.text(KUBELET_CONFIG)?).pop()?["clusterDNS"][0].as_str()?.parse().ok()?;
            (!self.cluster.kube_service_addresses.contains(&address)).then_some(address)
        })
    }

    /// kube-proxy's own configuration has the last word. While the API is down, the control planes' copy stands in.
    fn ipvs(&self, world: &World) -> Option<Map<String, Value>> {
        if self.cluster.kube_proxy_mode != ProxyMode::Ipvs {
            return None;
        }
        let copies = world.reached(self.control_planes()).filter_map(|(_, state)| state.text(KUBEADM_CONFIG));
        let mut documents = world.proxy_config().into_iter().chain(copies.flat_map(read_yaml));
        let section = documents.find(|document| document["kind"] == "KubeProxyConfiguration")?["ipvs"].take();
        let is_set =
            |value: &&Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
        let entry = |key: &str| Some((key.to_owned(), section.get(key).filter(is_set)?.clone()));
        Some(IPVS.into_iter().filter_map(entry).collect())
    }
}
