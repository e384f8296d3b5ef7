//! What was observed: the hosts, etcd and the API. It is gathered on every run, and stored only in a report.
//!
//! - What to look at: [`query`] for files and objects, [`readings`] for scripts, [`paths`] and [`ring`] for probes.
//! - What a host shows: `host`, `links`, `settings_files`, [`firewall`], [`proxy`], [`runtime`], `member`, and the
//!   [`records`] that kubeplant left there, with the `fixed` settings, or that [`kubespray`] infers.
//! - What the cluster shows: [`credentials`], [`encryption`], [`events`], `versions`, and in the API `objects`,
//!   [`features`] and [`removed`].
//! - What only some commands gather: [`disruption`] for drains, [`backup`] for a restore, [`survivors`] for a
//!   recovery, and [`vitals`] for a diagnosis, which `redact` cuts down for a report.

pub mod backup;
pub mod credentials;
pub mod disruption;
pub mod encryption;
pub mod events;
pub mod features;
pub mod firewall;
mod fixed;
mod host;
pub mod kubespray;
mod links;
mod member;
mod objects;
pub mod paths;
pub mod proxy;
pub mod query;
pub mod readings;
pub mod records;
mod redact;
pub mod removed;
pub mod ring;
pub mod runtime;
mod settings_files;
pub mod survivors;
mod versions;
pub mod vitals;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use kubeplant_protocol::{Survey, System};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use objects::{internal_ip, is_ready, is_uninitialised, ready_condition};
pub use runtime::canonical_image;

use self::paths::Network;
use self::proxy::Route;
use self::vitals::{Clock, ClusterVitals, HostVitals};
use crate::layout;
use crate::spec::{Host, Spec};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct World {
    /// The operator's time, in seconds since 1970.
    pub now: i64,
    /// The hosts that were reached. Nothing is known about the others.
    pub hosts: BTreeMap<String, HostState>,
    /// etcd's members, when one with quorum gave them.
    pub members: Option<Vec<Member>>,
    pub events: events::Events,
    /// Whether an external etcd holds a cluster's data, when it said.
    pub external_holds_cluster: Option<bool>,
    /// What the API holds, when a ready server gave it.
    pub api: Option<Api>,
    /// The admin.conf that `kubeconfig_localhost` wrote earlier.
    pub local_kubeconfig: Option<LocalKubeconfig>,
    /// Whether `artifacts_dir` has the kubectl that `kubectl_localhost` asks for.
    pub has_local_kubectl: bool,
    /// Empty until the paths between the hosts have been probed.
    pub network: Network,
    pub vitals: ClusterVitals,
    /// Empty until nodes are about to be drained.
    #[serde(skip)]
    pub disruption: disruption::Disruption,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostState {
    pub system: System,
    pub survey: Survey,
    /// The certificates among the surveyed files, by path.
    pub certificates: BTreeMap<String, Certificate>,
    /// The images in the runtime, when it answered.
    pub images: Option<BTreeSet<String>>,
    /// Whether its etcd member served a read that needs quorum.
    pub etcd_healthy: bool,
    /// The id of the cluster in which it did so.
    pub etcd_cluster: Option<u64>,
    /// For a control plane, each endpoint of an external etcd, with why it cannot be used.
    pub external_etcd: BTreeMap<String, Option<String>>,
    pub api_ready: bool,
    pub clock: Clock,
    /// What the scripts in [`readings`] printed, by name.
    pub readings: BTreeMap<String, String>,
    /// The median time of a synced write where etcd's data goes, in microseconds, when it was measured.
    pub sync_us: Option<u32>,
    /// How the host gets what each server has, for those that were tried.
    pub routes: BTreeMap<String, Route>,
    pub vitals: HostVitals,
    pub kubespray: kubespray::Traces,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Certificate {
    pub fingerprint: String,
    pub names: Vec<String>,
    pub not_after: i64,
    /// Whether its authority's certificate on the same host signed it.
    pub trusted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub id: u64,
    /// Empty until it has started.
    pub name: String,
    pub peer_url: String,
    pub learner: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Api {
    pub nodes: BTreeMap<String, Value>,
    /// Those of [`query::OBJECTS`] that exist, by `KIND/NAME`.
    pub objects: BTreeMap<String, Value>,
    /// The settings of those [`features::asked`] for whose objects exist.
    pub features: BTreeSet<String>,
    /// The add-ons that kubeplant has put there, each with its digest. That is empty for one that was edited since, or
    /// that was left in mid-change.
    pub addons: BTreeMap<String, String>,
    /// The ConfigMaps in which a newer kubeplant keeps its records, each with its format.
    pub newer_records: BTreeMap<String, u32>,
    /// The names of the wanted add-ons that another installer has put there.
    pub foreign: BTreeSet<String>,
    /// The addresses of the Services of the type LoadBalancer. Only where a host has kube-vip.
    pub balanced: BTreeSet<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LocalKubeconfig {
    pub server: String,
    /// The fingerprint of the authority that it trusts.
    pub authority: String,
    pub not_after: i64,
}

impl World {
    /// Those of `hosts` that were reached, with their state.
    pub fn reached<'a>(
        &'a self,
        hosts: impl IntoIterator<Item = &'a Host>,
    ) -> impl Iterator<Item = (&'a Host, &'a HostState)> {
        hosts.into_iter().filter_map(|host| Some((host, self.hosts.get(&host.name)?)))
    }

    /// The URL by which etcd knows the host. That is the one it was installed with, whatever the inventory says now.
    pub fn peer_url(&self, host: &Host) -> String {
        let installed = self.hosts.get(&host.name).filter(|state| state.has(&host.etcd_log_dir()));
        let advertised = installed.and_then(|state| state.etcd_option("initial-advertise-peer-urls"));
        advertised.map_or_else(|| host.etcd_peer_url(), String::from)
    }

    /// The first host whose member served a read that needs quorum.
    pub fn healthy_member<'a>(&'a self, spec: &'a Spec) -> Option<&'a Host> {
        self.reached(spec.etcd_hosts()).find(|(_, state)| state.etcd_healthy).map(|(host, _)| host)
    }

    /// The Nodes that are no node's of the inventory, with their names.
    pub fn unlisted_nodes<'a>(&'a self, spec: &'a Spec) -> impl Iterator<Item = (&'a String, &'a Value)> {
        let listed: BTreeSet<&String> = spec.nodes().map(|host| &host.node_name).collect();
        self.api.iter().flat_map(|api| &api.nodes).filter(move |(name, _)| !listed.contains(name))
    }

    /// The members that are no host's of the inventory.
    pub fn unlisted_members<'a>(&'a self, spec: &'a Spec) -> impl Iterator<Item = &'a Member> {
        let members = self.members.iter().flatten();
        members.filter(|member| spec.etcd_hosts().all(|host| self.peer_url(host) != member.peer_url))
    }

    /// The configuration that kube-proxy runs with.
    pub fn proxy_config(&self) -> Option<Value> {
        let config_map = self.api.as_ref()?.object("ConfigMap", "kube-proxy")?;
        kubeplant_inventory::read_yaml(config_map["data"]["config.conf"].as_str()?).pop()
    }

    /// Whether every etcd host was seen to have no data.
    pub fn etcd_is_empty(&self, spec: &Spec) -> bool {
        self.external_holds_cluster != Some(true)
            && spec
                .etcd_hosts()
                .all(|host| self.hosts.get(&host.name).is_some_and(|state| state.lacks(&host.etcd_log_dir())))
    }

    /// Whether there is a cluster that has got as far as running a kubelet.
    pub fn is_live(&self, spec: &Spec) -> bool {
        let is_external = spec.etcd_is_external() && self.external_holds_cluster != Some(false);
        (is_external || self.reached(spec.etcd_hosts()).any(|(host, state)| state.has(&host.etcd_log_dir())))
            && self.hosts.values().any(HostState::has_kubelet)
    }

    /// Whether it is certain that no API server has ever stored anything.
    pub fn api_is_empty(&self, spec: &Spec) -> bool {
        let never_ran =
            |host: &Host| self.hosts.get(&host.name).is_some_and(|state| state.lacks(layout::NODE_RECORD));
        self.etcd_is_empty(spec) && spec.control_planes().all(never_ran)
    }
}

impl Api {
    pub fn object(&self, kind: &str, name: &str) -> Option<&Value> {
        self.objects.get(&format!("{kind}/{name}"))
    }
}

impl Spec {
    /// Gives each host that was not reached, and has no `ip`, the address that the cluster knows it by.
    pub fn recall_addresses(&mut self, world: &World) {
        for host in self.hosts.iter_mut().filter(|host| !host.has_address()) {
            let node = world.api.as_ref().and_then(|api| internal_ip(api.nodes.get(&host.node_name)?));
            // A certificate of Kubespray's names every member, and so tells nothing. A pod's is only on its own host.
            let path = credentials::EtcdUse::Member.of(host).public_path();
            let names = world.hosts.values().find_map(|state| state.certificates.get(&path));
            let names = names.filter(|_| !host.etcd_in_pod());
            let named =
                names.iter().flat_map(|certificate| &certificate.names).filter_map(|name| name.parse().ok());
            let named: Vec<IpAddr> = named.filter(|ip: &IpAddr| !ip.is_loopback()).collect();
            let login = host.ssh_address.parse().ok().filter(|ip| named.contains(ip));
            let sole = named.first().copied().filter(|_| named.len() == 1);
            if let Some(ip) = node.or(sole).or(login).filter(|_| !world.hosts.contains_key(&host.name)) {
                (host.ip, host.access_ip) = (ip, host.given.access_ip.unwrap_or(ip));
            }
        }
    }
}
