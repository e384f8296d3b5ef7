//! What was observed: the hosts, etcd and the API. It is gathered on every run and never stored.

pub mod credentials;
pub mod paths;
pub mod query;
pub mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use kubeplant_protocol::{Entry, Fact, Survey, System, Unit};
use serde_json::Value;

use crate::layout;
use crate::spec::{Host, Spec};

#[derive(Clone, Debug, Default)]
pub struct World {
    /// The operator's time, in seconds since 1970.
    pub now: i64,
    /// The hosts that were reached. Nothing is known about the others.
    pub hosts: BTreeMap<String, HostState>,
    /// etcd's members, when one with quorum gave them.
    pub members: Option<Vec<Member>>,
    /// What the API holds, when a ready server gave it.
    pub api: Option<Api>,
    /// The admin.conf that `kubeconfig_localhost` wrote earlier.
    pub local_kubeconfig: Option<LocalKubeconfig>,
}

#[derive(Clone, Debug, Default)]
pub struct HostState {
    pub system: System,
    pub survey: Survey,
    /// The certificates among the surveyed files, by path.
    pub certificates: BTreeMap<String, Certificate>,
    /// The images in containerd, when it answered.
    pub images: Option<BTreeSet<String>>,
    /// Whether its etcd member served a read that needs quorum.
    pub etcd_healthy: bool,
    pub api_ready: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Certificate {
    pub fingerprint: String,
    pub names: Vec<String>,
    pub not_after: i64,
    /// Whether its authority's certificate on the same host signed it.
    pub trusted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    /// Empty until it has started.
    pub name: String,
    pub peer_url: String,
    pub learner: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Api {
    pub nodes: BTreeMap<String, Value>,
    /// Those of [`query::OBJECTS`] that exist, by kind and name.
    pub objects: BTreeMap<(String, String), Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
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

    /// Whether every etcd host was seen to have no data.
    pub fn etcd_is_empty(&self, spec: &Spec) -> bool {
        spec.etcd_hosts()
            .all(|host| self.hosts.get(&host.name).is_some_and(|state| state.lacks(&host.etcd_log_dir())))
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
        self.objects.get(&(kind.to_owned(), name.to_owned()))
    }
}

impl HostState {
    pub fn entry(&self, path: &str) -> Option<&Entry> {
        self.survey.paths.get(path)?.present()
    }

    pub fn has(&self, path: &str) -> bool {
        self.entry(path).is_some()
    }

    /// Whether `path` was looked for and is not there. That is more than `!has(path)`.
    pub fn lacks(&self, path: &str) -> bool {
        self.survey.paths.get(path).is_some_and(Fact::is_absent)
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        std::str::from_utf8(self.entry(path)?.content.as_deref()?).ok()
    }

    pub fn digest(&self, path: &str) -> Option<&str> {
        self.entry(path)?.sha256.as_deref()
    }

    pub fn children(&self, path: &str) -> &[String] {
        self.entry(path).map_or(&[], |entry| &entry.children)
    }

    pub fn is_pending(&self, subject: &str) -> bool {
        self.children(layout::PENDING_DIR).iter().any(|child| child == subject)
    }

    pub fn unit(&self, name: &str) -> Option<&Unit> {
        self.survey.units.get(name)?.present()
    }

    /// Whether the unit has a process that has read its configuration.
    pub fn is_running(&self, name: &str) -> bool {
        self.unit(name).is_some_and(|unit| {
            unit.active == "active" || (unit.active == "activating" && unit.sub == "start")
        })
    }

    pub fn sysctl(&self, name: &str) -> Option<&str> {
        self.survey.sysctls.get(name)?.present().map(String::as_str)
    }

    pub fn has_program(&self, name: &str) -> bool {
        self.survey.programs.get(name).and_then(Fact::present).is_some()
    }

    pub fn uid(&self, user: &str) -> Option<u32> {
        if user == "root" { Some(0) } else { self.survey.users.get(user)?.present().copied() }
    }

    /// Whether its kubelet has had a certificate from a cluster.
    pub fn has_joined(&self) -> bool {
        self.has(layout::KUBELET_CONF) && self.has(layout::KUBELET_CLIENT_CERT)
    }

    pub fn nameservers(&self, path: &str) -> Vec<IpAddr> {
        let address =
            |line: &str| line.trim().strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok();
        self.text(path).unwrap_or_default().lines().filter_map(address).collect()
    }

    /// The resolv.conf that pods inherit. A resolver on the host's loopback would be the pod itself.
    pub fn pod_resolv_conf<'a>(&self, host: &'a Host) -> &'a str {
        let stub_only = self.nameservers(layout::RESOLV_CONF).iter().all(IpAddr::is_loopback)
            && self.has(layout::RESOLVED_RESOLV_CONF);
        let default = if stub_only { layout::RESOLVED_RESOLV_CONF } else { layout::RESOLV_CONF };
        host.settings.kube_resolv_conf.as_deref().unwrap_or(default)
    }
}

/// Whether a Node or a Pod says that it is ready.
pub fn is_ready(object: &Value) -> bool {
    ready_condition(object).is_some_and(|condition| condition["status"] == "True")
}

pub fn ready_condition(object: &Value) -> Option<&Value> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Ready")
}

/// An image's reference as containerd lists it.
pub fn canonical_image(reference: &str) -> String {
    match reference.split_once('/') {
        None => format!("docker.io/library/{reference}"),
        Some(("docker.io", name)) if !name.contains('/') => format!("docker.io/library/{name}"),
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => reference.to_owned(),
        Some(_) => format!("docker.io/{reference}"),
    }
}
