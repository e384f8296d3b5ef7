//! Modelled hosts together: what etcd, the kubelets and the API do by themselves, and what can be observed.

use std::collections::{BTreeMap, BTreeSet};

use kubeplant_core::layout::*;
use kubeplant_core::render::etcd::Membership;
use kubeplant_core::spec::Spec;
use kubeplant_core::world::credentials::certificate_paths;
use kubeplant_core::world::{Api, Certificate, HostState, Member, World, is_uninitialised, kubespray, query};
use serde_json::{Value, json};

use crate::host::{Host, Life};
use crate::support;

pub const DATA: &str = "/var/lib/etcd/member/wal";
const UNINITIALISED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const DAMAGED: &str = "damaged";
/// In data that has been unpacked and has not run yet. It has the one member's name and URL.
pub const UNSTARTED: &str = "/var/lib/etcd/member/unstarted";

#[derive(Clone, Default)]
pub struct Cluster {
    pub hosts: BTreeMap<String, Host>,
    pub members: Vec<Member>,
    /// Those of the etcd for events.
    pub events: Vec<Member>,
    pub api: Api,
    /// Whether the rules by which nodes join are in the API.
    pub joinable: bool,
    pub foundings: u32,
    /// Whether anything has changed since the last proof.
    pub unproven: bool,
    pub serial: u32,
    /// The nodes that have been cordoned ever since they were drained.
    pub drained: BTreeSet<String>,
}

/// A certificate is JSON that names its key, its issuer's key and its names.
pub fn certificate(key: &str, issuer: &str, names: &[String]) -> String {
    json!({"key": key, "issuer": issuer, "names": names}).to_string()
}

/// Of the first certificate, when there are several.
pub fn field(certificate: &str, name: &str) -> Value {
    serde_json::from_str::<Value>(certificate.lines().next().unwrap()).unwrap()[name].take()
}

fn peer_url(host: &Host) -> Option<&str> {
    host.etcd_option("initial-advertise-peer-urls")
}

impl Cluster {
    pub fn blank(hosts: impl IntoIterator<Item = u8>) -> Cluster {
        Cluster {
            hosts: hosts
                .into_iter()
                .map(|host| (format!("node{host}"), Host::new(support::system(host))))
                .collect(),
            ..Cluster::default()
        }
    }

    pub fn host(&mut self, name: &str) -> &mut Host {
        self.hosts.get_mut(name).unwrap()
    }

    pub fn is_up(&self, member: &Member) -> bool {
        self.hosts
            .values()
            .any(|host| host.life(ETCD_UNIT) == Life::Running && peer_url(host) == Some(&member.peer_url))
    }

    pub fn has_quorum(&self) -> bool {
        let voters = || self.members.iter().filter(|member| !member.learner);
        voters().filter(|member| self.is_up(member)).count() > voters().count() / 2
    }

    pub fn etcd_serves(&self, name: &str) -> bool {
        let host = &self.hosts[name];
        let votes =
            self.members.iter().any(|member| !member.learner && Some(&*member.peer_url) == peer_url(host));
        host.life(ETCD_UNIT) == Life::Running && votes && self.has_quorum()
    }

    pub fn api_serves(&self, name: &str) -> bool {
        let host = &self.hosts[name];
        host.static_pods.is_some() && host.static_pods == host.manifests() && self.has_quorum()
    }

    pub fn api_is_up(&self) -> bool {
        self.hosts.keys().any(|name| self.api_serves(name))
    }

    /// Lets one thing on the host happen by itself. Returns whether there was one.
    pub fn tick(&mut self, name: &str) -> bool {
        let host = &self.hosts[name];
        if let Some(unit) = query::UNITS.into_iter().find(|unit| host.life(unit) == Life::Starting) {
            if unit == ETCD_UNIT {
                self.start_member(name);
            } else if unit == EVENTS_UNIT {
                self.start_events(name);
            }
            self.host(name).service(unit).life = Life::Running;
            return true;
        }
        if host.life(KUBELET_UNIT) != Life::Running || !host.has_runtime() {
            return false;
        }
        if host.pod_is_stale() {
            self.host(name).service(ETCD_UNIT).life = Life::Stopped;
            return true;
        }
        if let Some(inputs) =
            host.pod_inputs().filter(|_| host.life(ETCD_UNIT) == Life::Stopped && self.pod_can_start(host))
        {
            assert!(
                host.images.iter().any(|image| inputs.contains(image)),
                "{name} starts etcd without its image"
            );
            let service = self.host(name).service(ETCD_UNIT);
            (service.life, service.started_with) = (Life::Starting, inputs);
            return true;
        }
        if host.static_pods != host.manifests() {
            assert!(
                host.images.iter().any(|image| image.contains("kube-apiserver")),
                "{name} starts a pod without its image"
            );
            self.host(name).static_pods = host.manifests();
            return true;
        }
        let may_ask = host.has(KUBELET_CONF) || host.has(BOOTSTRAP_CONF);
        if !self.api_is_up() || !may_ask {
            return false;
        }
        if self.joinable && !host.has(KUBELET_CLIENT_CERT) {
            let host = self.host(name);
            host.write(KUBELET_CLIENT_CERT, "signed", 0o600, None);
            if !host.has(KUBELET_CONF) {
                host.write(KUBELET_CONF, "the kubelet's own", 0o600, None);
            }
            return true;
        }
        let ready = if host.tree(CNI_CONFIG_DIR).len() > 1 || self.api.addons.contains_key("network") {
            "True"
        } else {
            "False"
        };
        let status = json!({
            "conditions": [{"type": "Ready", "status": ready}],
            "nodeInfo": {"kubeletVersion": host.kubelet_version.map(|version| version.to_string())},
        });
        if host.has(KUBELET_CONF) && self.api.nodes.get(name).is_none_or(|node| node["status"] != status) {
            let mut pods = self.hosts.values().filter_map(|host| host.static_pods.as_ref());
            let allocates = pods.any(|pods| pods.contains("--allocate-node-cidrs=true"));
            let range = format!("10.233.{}.0/24", 100 + self.api.nodes.len());
            let is_for_cloud =
                host.text(KUBELET_ENV).is_some_and(|text| text.contains("--cloud-provider=external"));
            let node = self.api.nodes.entry(name.to_owned()).or_default();
            if node.is_null() && is_for_cloud {
                node["spec"]["taints"] = json!([{"key": UNINITIALISED, "effect": "NoSchedule"}]);
            }
            node["status"] = status;
            if allocates && node["spec"]["podCIDR"].is_null() {
                node["spec"]["podCIDR"] = range.into();
            }
            return true;
        }
        if self.api.addons.contains_key("openstack") && self.api.nodes.get(name).is_some_and(is_uninitialised)
        {
            self.initialise(name);
            return true;
        }
        false
    }

    /// A kubelet tries for ever to start a pod that exits.
    fn pod_can_start(&self, host: &Host) -> bool {
        let is_expected =
            |member: &Member| member.name.is_empty() && Some(&*member.peer_url) == peer_url(host);
        host.text(DATA).map_or(
            host.etcd_option("initial-cluster-state") == Some("new") || self.members.iter().any(is_expected),
            |data| data != DAMAGED,
        )
    }

    /// What a cloud's controller does.
    pub fn initialise(&mut self, node: &str) {
        let taints = self.api.nodes.get_mut(node).unwrap()["spec"]["taints"].as_array_mut().unwrap();
        taints.retain(|taint| taint["key"] != UNINITIALISED);
    }

    /// Panics wherever real etcd would refuse to start.
    fn start_member(&mut self, name: &str) {
        let host = &self.hosts[name];
        for variable in ["cert-file", "peer-cert-file", "trusted-ca-file"] {
            assert!(host.has(host.etcd_option(variable).unwrap()));
        }
        if host.has(DATA) {
            return self.resume(name);
        }
        let option = |name: &str| host.etcd_option(name).unwrap().to_owned();
        let (own, founding) =
            (option("initial-advertise-peer-urls"), option("initial-cluster-state") == "new");
        let membership =
            Membership { name: option("name"), initial_cluster: option("initial-cluster"), founding };
        let mut listed: Vec<&str> =
            membership.initial_cluster.split(',').map(|entry| entry.split_once('=').unwrap().1).collect();
        if membership.founding && !self.hosts.values().any(|host| host.has(DATA)) {
            self.members = listed
                .iter()
                .map(|url| Member { peer_url: (*url).to_owned(), ..Member::default() })
                .collect();
            (self.api, self.joinable) = Default::default();
            self.foundings += 1;
        }
        let mut actual: Vec<&str> = self.members.iter().map(|member| &*member.peer_url).collect();
        actual.sort();
        listed.sort();
        assert_eq!(listed, actual, "{name} starts with another member list than the cluster has");
        let member = self.members.iter_mut().find(|member| member.peer_url == own).unwrap();
        assert_eq!(member.name, "", "{name} has been bootstrapped before");
        member.name = membership.name;
        let running = self.hosts.values().filter(|host| host.life(ETCD_UNIT) == Life::Running);
        let data = running.filter_map(|host| host.text(DATA)).next().unwrap_or("the user's data").to_owned();
        self.host(name).write(DATA, &data, 0o600, None);
    }

    /// Starts a member that has data.
    fn resume(&mut self, name: &str) {
        assert_ne!(self.hosts[name].text(DATA), Some(DAMAGED), "{name} starts on damaged data");
        let Some(list) = self.host(name).files.remove(UNSTARTED).and_then(|node| node.text) else { return };
        for (other, host) in self.hosts.iter().filter(|(other, host)| *other != name && host.reachable) {
            assert!(!host.has(DATA), "{other} still has the old data");
        }
        let (name, peer_url) = list.split_once('=').unwrap();
        self.members = vec![Member { name: name.into(), peer_url: peer_url.into(), ..Member::default() }];
    }

    pub fn observe(&self, spec: &Spec) -> World {
        let mut world = World::default();
        for wanted in spec.hosts.iter().filter(|host| self.hosts[&host.name].reachable) {
            let host = &self.hosts[&wanted.name];
            let mut state = HostState {
                system: host.system.clone(),
                survey: host.survey(&query::first(spec, wanted)),
                readings: host.readings.clone(),
                ..HostState::default()
            };
            while let Some(next) = query::next(&state) {
                state.survey.paths.extend(host.survey(&next).paths);
            }
            for (path, issuer) in certificate_paths(spec, wanted) {
                let Some(own) = host.text(&path) else { continue };
                let trusted = host
                    .text(&issuer)
                    .unwrap_or_default()
                    .lines()
                    .any(|issuer| field(issuer, "key") == field(own, "issuer"));
                let names = serde_json::from_value(field(own, "names")).unwrap();
                state.certificates.insert(
                    path,
                    Certificate { fingerprint: field(own, "key").to_string(), names, not_after: 1, trusted },
                );
            }
            state.images = host.has_runtime().then(|| host.images.clone());
            (state.etcd_healthy, state.api_ready) =
                (self.etcd_serves(&wanted.name), self.api_serves(&wanted.name));
            world.hosts.insert(wanted.name.clone(), state);
        }
        world.members = world.hosts.values().any(|state| state.etcd_healthy).then(|| self.members.clone());
        world.events.serving = self.events_serving().into_iter().cloned().collect();
        world.events.members = (!world.events.serving.is_empty()).then(|| self.events.clone());
        world.api = world.hosts.values().any(|state| state.api_ready).then(|| self.api.clone());
        kubespray::recognise(spec, &mut world);
        world
    }
}
