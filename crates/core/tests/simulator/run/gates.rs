//! When a gate's condition holds in the model.

use super::*;

impl Run<'_> {
    pub(super) fn holds(&self, name: &str, gate: &Gate) -> bool {
        let (cluster, host) = (&*self.cluster, &self.cluster.hosts[name]);
        let node = cluster.api.nodes.get(name).filter(|_| cluster.api_is_up());
        match gate {
            Gate::DnsLeft(_) | Gate::Room(_) | Gate::Balancer | Gate::Detached { .. } => true,
            Gate::Vip => host.has(VIP_MANIFEST) && host.life(KUBELET_UNIT) == Life::Running,
            Gate::VipStopped => !host.has(VIP_MANIFEST),
            Gate::ApiAt(_) => {
                let holds = |(name, host): (&String, &crate::host::Host)| {
                    host.has(VIP_MANIFEST) && cluster.api_serves(name)
                };
                cluster.joinable && cluster.hosts.iter().any(holds)
            }
            Gate::Runtime => host.has_runtime(),
            Gate::Etcd => cluster.etcd_serves(name) && !host.pod_is_stale(),
            Gate::EtcdStopped => host.life(ETCD_UNIT) == Life::Stopped,
            Gate::EtcdSpare { others, needed } => {
                others.iter().filter(|other| cluster.etcd_serves(other)).count() >= *needed
            }
            Gate::Events => cluster.events_serving().iter().any(|own| *own == name),
            Gate::EventsSpare { others, needed } => {
                cluster.events_serving().iter().filter(|own| others.contains(own)).count() >= *needed
            }
            Gate::ControlPlane => cluster.api_serves(name),
            Gate::Kubelet | Gate::KubeletStays => host.life(KUBELET_UNIT) == Life::Running,
            Gate::ApiStopped => host.static_pods.is_none(),
            Gate::Registered => node.is_some(),
            Gate::KubeletCertificate => host.has(KUBELET_CLIENT_CERT),
            Gate::Initialised => node.is_some_and(|node| !is_uninitialised(node)),
            Gate::NodeReady => node.is_some_and(is_ready),
            Gate::NodeRuns(version) => node.is_some_and(|node| {
                is_ready(node) && node["status"]["nodeInfo"]["kubeletVersion"] == version.to_string()
            }),
            Gate::Proxy => node.is_some() && cluster.api.object("DaemonSet", "kube-proxy").is_some(),
            Gate::Dns => {
                cluster.api.object("Deployment", "coredns").is_some()
                    && !cluster.api.nodes.values().all(is_uninitialised)
            }
        }
    }
}
