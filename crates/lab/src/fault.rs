//! What can be made to go wrong between a lab's hosts. A host sees no rule of it.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::site::Site;
use crate::{mirror, system};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// No answer.
    Drop,
    /// A TCP reset, or ICMP's "port unreachable".
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// Hosts are given by index. An empty list means every host, also those added later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// Packets from some hosts to these ports on others are stopped. The operator's still pass.
    Ports { action: Action, protocol: Protocol, ports: Vec<u16>, from: Vec<u32>, to: Vec<u32> },
    /// The host reaches nothing and nothing reaches it, though its link stays up.
    Isolate(u32),
    /// The host and the other hosts cannot reach each other. The operator and the mirror still can.
    Partition(u32),
    /// Packets of more than `mtu` bytes between these hosts and any other vanish, with no ICMP error.
    MtuBlackHole { mtu: u16, hosts: Vec<u32> },
    /// Packets whose source is not their host's address are dropped, as clouds do to pod addresses.
    SourceCheck,
    /// The mirror's server is off.
    StopMirror,
    /// Hosts cannot reach the mirror. The operator still can.
    CutMirror(Action),
}

impl Fault {
    /// Drops these TCP ports between all hosts.
    pub fn drop_tcp(ports: impl Into<Vec<u16>>) -> Self {
        Self::everywhere(Action::Drop, Protocol::Tcp, ports.into())
    }

    /// Drops these UDP ports between all hosts.
    pub fn drop_udp(ports: impl Into<Vec<u16>>) -> Self {
        Self::everywhere(Action::Drop, Protocol::Udp, ports.into())
    }

    /// Rejects these UDP ports between all hosts.
    pub fn reject_udp(ports: impl Into<Vec<u16>>) -> Self {
        Self::everywhere(Action::Reject, Protocol::Udp, ports.into())
    }

    fn everywhere(action: Action, protocol: Protocol, ports: Vec<u16>) -> Self {
        Self::Ports { action, protocol, ports, from: Vec::new(), to: Vec::new() }
    }

    /// Refuses a fault that could have no effect on this lab.
    pub(crate) fn check(&self, site: &Site) -> Result<()> {
        let hosts = match self {
            Self::Ports { ports, from, to, .. } => {
                ensure!(
                    !ports.is_empty() && !ports.contains(&0),
                    "a fault on ports needs ports from 1 to 65535"
                );
                [from.as_slice(), to].concat()
            }
            Self::Isolate(host) | Self::Partition(host) => vec![*host],
            Self::MtuBlackHole { mtu, hosts } => {
                ensure!((68..1500).contains(mtu), "a black hole's MTU is from 68 to 1499, not {mtu}");
                hosts.clone()
            }
            Self::SourceCheck => Vec::new(),
            Self::StopMirror | Self::CutMirror(_) => {
                ensure!(mirror::exists(site), "the lab {} has no mirror: its source is upstream", site.name);
                Vec::new()
            }
        };
        hosts.into_iter().try_for_each(|index| Host::new(site, index).ensure_exists())
    }
}

pub fn load(site: &Site) -> Result<Vec<Fault>> {
    let path = site.path("faults.json");
    let Some(text) = system::read_if_present(&path)? else { return Ok(Vec::new()) };
    serde_json::from_str(&text).with_context(|| format!("cannot read {}", path.display()))
}

pub fn save(site: &Site, faults: &[Fault]) -> Result<()> {
    system::write(&site.path("faults.json"), &serde_json::to_string(faults)?)
}
