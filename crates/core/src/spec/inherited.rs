//! What the spec takes from the cluster that runs: what it has and keeps, and what it still lacks.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use kubeplant_inventory::read_yaml;

use super::Spec;
use crate::addons::{self, Addon, NETWORK, NODE_CACHE};
use crate::layout::{self, ENCRYPTION_CONFIG, KUBELET_CONFIG, NETWORK_RECORD, ROUTED_SCRIPT};
use crate::render::DIGEST_ANNOTATION;
use crate::settings::NetworkPlugin;
use crate::settings::cloud::Cloud;
use crate::world::{World, encryption, is_uninitialised};

#[derive(Clone, Debug, Default)]
pub struct Inherited {
    /// Whether the pod network is another installer's.
    pub network: bool,
    /// Whether the pod network is left to the user, who has yet to install it.
    pub lacks_network: bool,
    /// Whether the cloud's controller is left to the user, and has set up no node yet.
    pub lacks_cloud: bool,
    /// Whether the controller manager gives each node its share of the pod range.
    pub allocates_ranges: bool,
    /// Whether CoreDNS is another installer's.
    pub dns: bool,
    /// The node-local cache that the kubelets send pods to.
    pub node_dns: Option<IpAddr>,
    /// The wanted add-ons that are kubeplant's to install, each with whether the cluster lacks it as it is wanted.
    pub addons: Arc<Vec<(Addon, bool)>>,
    /// The names of the wanted add-ons that another installer has put there.
    pub left: BTreeSet<String>,
    encryption: Option<&'static str>,
}

impl Inherited {
    /// Whether ordinary pods can start without the user's help.
    pub fn runs_pods(&self) -> bool {
        !self.lacks_network && !self.lacks_cloud
    }
}

impl Spec {
    /// The spec with what the cluster in `world` keeps.
    pub fn inheriting(self, world: &World) -> Spec {
        let states = || world.reached(self.control_planes()).map(|(_, state)| state);
        let (plugin, api) = (self.cluster.kube_network_plugin, world.api.as_ref());
        let is_foreign = |name: &str| api.is_some_and(|api| api.foreign.contains(name));
        let is_marked = states().any(|state| state.has(ROUTED_SCRIPT) || state.has(NETWORK_RECORD))
            || api.is_some_and(|api| api.addons.contains_key(NETWORK));
        let network = !self.is_routed()
            && (is_foreign(NETWORK) || (states().any(|state| state.holds_cluster()) && !is_marked));
        let needs_ranges = self.features.calico.as_ref().is_none_or(|calico| calico.calico_ipam_host_local);
        let allocates =
            states().find_map(|state| state.flag(layout::CONTROL_PLANE[1], "allocate-node-cidrs"));
        let dns = api.and_then(|api| api.object("Deployment", "coredns"));

        let (theirs, ours): (Vec<Addon>, Vec<Addon>) = addons::wanted(&self, world)
            .into_iter()
            .partition(|addon| is_foreign(&addon.name) || (addon.name == NETWORK && network));
        let with_need = |addon: Addon| {
            let is_due = api.map_or(world.api_is_empty(&self), |api| {
                api.addons.get(&addon.name) != Some(&addon.digest())
            });
            (addon, is_due)
        };
        let is_users = matches!(plugin, NetworkPlugin::Cni | NetworkPlugin::Absent);
        let inherited = Inherited {
            network,
            lacks_network: is_users && !world.reached(self.nodes()).any(|(_, state)| state.has_cni_config()),
            lacks_cloud: self
                .features
                .cloud
                .as_ref()
                .is_some_and(|own| own.external_cloud_provider == Some(Cloud::Manual))
                && api.is_none_or(|api| api.nodes.values().all(is_uninitialised)),
            allocates_ranges: !self.is_routed()
                && allocates.filter(|_| network).map_or(needs_ranges, |flag| flag == "true"),
            dns: dns.is_some_and(|dns| dns["metadata"]["annotations"][DIGEST_ANNOTATION].is_null()),
            node_dns: self.node_dns(world),
            addons: Arc::new(ours.into_iter().map(with_need).collect()),
            left: theirs.into_iter().map(|addon| addon.name).chain(network.then(|| NETWORK.into())).collect(),
            encryption: encryption::config(&self, world),
        };
        Spec { inherited, ..self }
    }

    /// The file from which the API servers are to take their keys for encryption at rest.
    pub fn encryption_config(&self) -> Option<&'static str> {
        self.inherited.encryption.or(self.cluster.kube_encrypt_secret_data.then_some(ENCRYPTION_CONFIG))
    }

    /// The addresses of CoreDNS's Services.
    pub fn dns_services(&self) -> Vec<IpAddr> {
        let second = (self.dns.dns_mode == crate::settings::dns::DnsMode::Dual)
            .then_some(self.dns.skydns_server_secondary);
        [self.cluster.skydns_server].into_iter().chain(second).collect()
    }

    /// The resolvers that pods get.
    pub fn pod_resolvers(&self) -> Vec<IpAddr> {
        self.inherited.node_dns.map_or_else(|| self.dns_services(), |cache| vec![cache])
    }

    /// A cluster that serves pods sends them to a cache only once that runs.
    fn node_dns(&self, world: &World) -> Option<IpAddr> {
        let wanted = self.features.nodelocaldns.as_ref()?.nodelocaldns_ip;
        let told = world.reached(self.control_planes()).find_map(|(_, state)| {
            read_yaml(state.text(KUBELET_CONFIG)?).pop()?["clusterDNS"][0].as_str()?.parse::<IpAddr>().ok()
        });
        let Some(told) = told else { return Some(wanted) };
        let runs = world
            .api
            .as_ref()
            .is_some_and(|api| api.addons.get(NODE_CACHE).is_some_and(|digest| !digest.is_empty()));
        if runs { Some(wanted) } else { Some(told).filter(|told| !self.services().contains(told)) }
    }
}
