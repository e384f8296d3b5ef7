//! Modelled hosts together: what etcd, the kubelets and the API do by themselves, and what can be observed.

use std::collections::BTreeMap;

use kubeplant_core::layout::*;
use kubeplant_core::render::etcd::Membership;
use kubeplant_core::render::quote::environment_value;
use kubeplant_core::spec::Spec;
use kubeplant_core::world::credentials::certificate_paths;
use kubeplant_core::world::{Api, Certificate, HostState, Member, World, query};
use serde_json::{Value, json};

use crate::host::{Host, Life};
use crate::support;

pub const DATA: &str = "/var/lib/etcd/member/wal";

#[derive(Clone, Default)]
pub struct Cluster {
    pub hosts: BTreeMap<String, Host>,
    pub members: Vec<Member>,
    pub api: Api,
    /// Whether the rules by which nodes join are in the API.
    pub joinable: bool,
    pub foundings: u32,
    /// Whether anything has changed since the last proof.
    pub unproven: bool,
    pub serial: u32,
}

/// A certificate is JSON that names its key, its issuer's key and its names.
pub fn certificate(key: &str, issuer: &str, names: &[String]) -> String {
    json!({"key": key, "issuer": issuer, "names": names}).to_string()
}

pub fn field(certificate: &str, name: &str) -> Value {
    serde_json::from_str::<Value>(certificate).unwrap()[name].take()
}

fn peer_url(host: &Host) -> Option<&str> {
    environment_value(host.text(ETCD_ENV)?, "ETCD_INITIAL_ADVERTISE_PEER_URLS")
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
            }
            self.host(name).service(unit).life = Life::Running;
            return true;
        }
        if host.life(KUBELET_UNIT) != Life::Running || host.life(CONTAINERD_UNIT) != Life::Running {
            return false;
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
        let ready = if host.has(CNI_CONFIG) { "True" } else { "False" };
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        if host.has(KUBELET_CONF) && self.api.nodes.get(name).is_none_or(|node| node["status"] != status) {
            self.api.nodes.entry(name.to_owned()).or_default()["status"] = status;
            return true;
        }
        false
    }

    /// Panics wherever real etcd would refuse to start.
    fn start_member(&mut self, name: &str) {
        let host = &self.hosts[name];
        for variable in ["ETCD_CERT_FILE", "ETCD_TRUSTED_CA_FILE"] {
            assert!(host.has(environment_value(host.text(ETCD_ENV).unwrap(), variable).unwrap()));
        }
        if host.has(DATA) {
            return;
        }
        let (own, membership) =
            (peer_url(host).unwrap().to_owned(), Membership::read(host.text(ETCD_ENV).unwrap()).unwrap());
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
        self.host(name).write(DATA, "the user's data", 0o600, None);
    }

    pub fn observe(&self, spec: &Spec) -> World {
        let mut world = World::default();
        for wanted in spec.hosts.iter().filter(|host| self.hosts[&host.name].reachable) {
            let host = &self.hosts[&wanted.name];
            let mut state = HostState {
                system: host.system.clone(),
                survey: host.survey(&query::first(spec, wanted)),
                ..HostState::default()
            };
            while let Some(next) = query::next(&state) {
                state.survey.paths.extend(host.survey(&next).paths);
            }
            for (path, issuer) in certificate_paths(spec, wanted) {
                let Some(own) = host.text(&path) else { continue };
                let trusted =
                    host.text(&issuer).is_some_and(|issuer| field(issuer, "key") == field(own, "issuer"));
                let names = serde_json::from_value(field(own, "names")).unwrap();
                state.certificates.insert(
                    path,
                    Certificate { fingerprint: field(own, "key").to_string(), names, not_after: 1, trusted },
                );
            }
            state.images = (host.life(CONTAINERD_UNIT) == Life::Running).then(|| host.images.clone());
            (state.etcd_healthy, state.api_ready) =
                (self.etcd_serves(&wanted.name), self.api_serves(&wanted.name));
            world.hosts.insert(wanted.name.clone(), state);
        }
        world.members = world.hosts.values().any(|state| state.etcd_healthy).then(|| self.members.clone());
        world.api = world.hosts.values().any(|state| state.api_ready).then(|| self.api.clone());
        world
    }
}
