//! What a step can wait for.

use std::net::Ipv4Addr;

use crate::settings::Version;

/// A named condition on the step's host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    /// A copy of these paths fits into the directory for backups.
    Room(Vec<String>),
    Runtime,
    /// Its member serves a read that needs quorum.
    Etcd,
    /// At least `needed` of the members on `others` are healthy, so that this one may go down.
    EtcdSpare {
        others: Vec<String>,
        needed: usize,
    },
    /// These two are the same for the etcd for events.
    Events,
    EventsSpare {
        others: Vec<String>,
        needed: usize,
    },
    /// Its three static pods run as their manifests now are, and its API server is ready.
    ControlPlane,
    /// Nothing listens on the API server's port.
    ApiStopped,
    /// Nothing listens on the port of etcd's peers.
    EtcdStopped,
    Kubelet,
    /// Its kubelet, which has just started, does not exit again.
    KubeletStays,
    /// Its local balancer runs as its manifest now is.
    Balancer,
    /// Its kube-vip runs as its manifest now is, and stays up.
    Vip,
    VipStopped,
    /// It reaches one of the cluster's API servers at this address.
    ApiAt(Ipv4Addr),
    Registered,
    /// Its kubelet has the certificate that it renews by itself.
    KubeletCertificate,
    NodeReady,
    /// The cloud's controller has taken its taint off the Node.
    Initialised,
    /// Its Node is ready, and reports this version.
    NodeRuns(Version),
    /// No volume is attached to this Node.
    Detached {
        node: String,
        seconds: u64,
    },
    /// Its kube-proxy has written its rules.
    Proxy,
    Dns,
    /// No pod of CoreDNS is left on one of these Nodes, unless that is alive. The wait itself replaces such pods.
    DnsLeft(Vec<String>),
}

impl Gate {
    pub fn condition(&self) -> &'static str {
        match self {
            Gate::Room(_) => "there is room for a copy",
            Gate::Runtime => "the runtime answers",
            Gate::Etcd => "etcd serves reads with quorum",
            Gate::EtcdSpare { .. } => "etcd's other members have quorum without this one",
            Gate::Events => "the etcd for events serves reads with quorum",
            Gate::EventsSpare { .. } => "the etcd for events has quorum without this member",
            Gate::ControlPlane => "the control plane runs and its API server is ready",
            Gate::ApiStopped => "the API server has stopped",
            Gate::EtcdStopped => "etcd has stopped",
            Gate::Kubelet => "the kubelet listens",
            Gate::KubeletStays => "the kubelet stays up",
            Gate::Balancer => "the local balancer listens",
            Gate::Vip => "kube-vip runs",
            Gate::VipStopped => "kube-vip has stopped",
            Gate::ApiAt(_) => "the API answers at kube_vip_address",
            Gate::NodeRuns(_) => "the node is ready with the wanted version",
            Gate::Detached { .. } => "the node's volumes are detached",
            Gate::Registered => "the node is registered",
            Gate::KubeletCertificate => "the kubelet has a certificate of its own",
            Gate::NodeReady => "the node is ready",
            Gate::Initialised => "the cloud's controller has set the node up",
            Gate::Proxy => "kube-proxy has written its rules",
            Gate::DnsLeft(_) => "CoreDNS has left the nodes that are gone",
            Gate::Dns => "CoreDNS is available",
        }
    }
}
