//! The versions that are installed.

use super::records::Fixed;
use super::{HostState, World};
use crate::layout::{CONTROL_PLANE, ETCD_RECORD, NODE_RECORD, manifest};
use crate::settings::Version;
use crate::spec::{Host, Spec};

impl HostState {
    fn recorded_version(&self, record: &str, name: &str) -> Option<Version> {
        Version::find(self.record::<Fixed>(record)?.settings.get(name)?)
    }

    /// That of its API server's manifest.
    pub fn api_version(&self) -> Option<Version> {
        let text = self.text(&manifest(CONTROL_PLANE[0]))?;
        let image = text.lines().find(|line| line.trim_start().starts_with("image:"))?;
        Version::find(image.split('@').next()?.rsplit(':').next()?)
    }

    /// `None` for a member without data, which may start with any version.
    pub fn etcd_version(&self, host: &Host) -> Option<Version> {
        self.recorded_version(ETCD_RECORD, "etcd_version").filter(|_| self.has(&host.etcd_log_dir()))
    }
}

impl World {
    /// That of a Node's kubelet, as it last reported it.
    pub fn node_version(&self, node_name: &str) -> Option<Version> {
        Version::find(
            self.api.as_ref()?.nodes.get(node_name)?["status"]["nodeInfo"]["kubeletVersion"].as_str()?,
        )
    }

    /// `None` for a host that has not joined.
    pub fn kubelet_version(&self, host: &Host) -> Option<Version> {
        match self.hosts.get(&host.name) {
            Some(state) if !state.has_joined() => None,
            state => state
                .and_then(|state| state.recorded_version(NODE_RECORD, "kube_version"))
                .or_else(|| self.node_version(&host.node_name)),
        }
    }

    /// That of a control plane. One that was not reached is taken to have its kubelet's.
    pub fn api_version(&self, host: &Host) -> Option<Version> {
        match self.hosts.get(&host.name) {
            Some(state) => state.api_version(),
            None => self.kubelet_version(host),
        }
    }

    /// Whether the node has another version of Kubernetes than the inventory asks for.
    pub fn is_outdated(&self, spec: &Spec, host: &Host) -> bool {
        let api = self.api_version(host).filter(|_| host.control_plane);
        let mut installed = api.into_iter().chain(self.kubelet_version(host));
        host.is_node() && installed.any(|version| version != spec.cluster.kube_version)
    }

    pub fn is_etcd_outdated(&self, host: &Host) -> bool {
        let installed = self.hosts.get(&host.name).and_then(|state| state.etcd_version(host));
        host.etcd.is_some() && installed.is_some_and(|version| version != host.settings.etcd_version)
    }
}
