//! The signs of life that tell a running cluster's faults apart. All but the clock come only with a diagnosis.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// A host's clock against the operator's.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    pub ahead_ms: i64,
    /// Half the round trip of the measurement.
    pub error_ms: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostVitals {
    pub etcd: Option<EtcdStatus>,
    /// Why the runtime, etcd or the API server did not pass its check, by unit or container name.
    pub answers: BTreeMap<String, String>,
    /// The newest of each of the cluster's own containers, by name.
    pub containers: BTreeMap<String, Container>,
    /// The telling lines of each unit's and container's log, by name.
    pub logs: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EtcdStatus {
    pub cluster_id: u64,
    pub db_bytes: u64,
    /// Alarms, and the lack of a leader.
    pub errors: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    pub running: bool,
    pub exit_code: i32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterVitals {
    /// Those in kube-system and in the namespaces of the network plugins.
    pub pods: Vec<Pod>,
    /// How many seconds ago the controller manager and the scheduler each renewed their lease.
    pub leases: BTreeMap<String, i64>,
    /// The Service, as `NAMESPACE/NAME`, that has each NodePort.
    pub node_ports: BTreeMap<u16, String>,
    pub queries: Vec<DnsQuery>,
    pub drift: Vec<Drift>,
}

/// A step in which `apply` would change something.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Drift {
    pub host: String,
    pub step: String,
    /// Whether it does more than start a unit.
    pub rewrites: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub name: String,
    /// Its label `k8s-app`.
    pub app: String,
    pub node: String,
    /// `None` in the host's network.
    pub ip: Option<IpAddr>,
    pub ready: bool,
    /// Whether a DaemonSet runs it.
    pub daemon: bool,
    /// What its status, its events and its log say, when it is not ready.
    pub trouble: Vec<String>,
}

/// A question to cluster DNS, asked in a pod on the host `from`, or on the host itself when it has none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DnsQuery {
    pub from: String,
    /// The node of the CoreDNS pod that was asked; `None` for the Service.
    pub node: Option<String>,
    pub server: String,
    /// `None` when no answer came.
    pub addresses: Option<Vec<IpAddr>>,
}
