//! Plans: graphs of steps, as data. `plan` prints the very steps that `apply` runs.

mod action;
mod addons;
mod apply;
mod control_plane;
mod describe;
mod downloads;
mod draft;
mod etcd;
mod firewall;
mod graph;
mod kubelet;
mod network;
mod pki;
mod reset;
mod runtime;
mod system;

use std::collections::{BTreeMap, BTreeSet};

pub use action::*;
pub use apply::apply;
pub use describe::public_url;
pub use downloads::{fetch, lacking};
pub use firewall::will_open;
pub use network::stale_routes;
pub use reset::{reset, runs_etcd};

use crate::spec::Host;
use crate::world::credentials::Credential;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// A step needs only steps before it.
    pub steps: Vec<Step>,
    /// Where the keys and certificates that the steps write come from.
    pub supplies: BTreeMap<Credential, Supply>,
    /// The control plane through which the API is reached.
    pub anchor: Option<String>,
    /// Whether more may be needed that can be planned only once these steps have run.
    pub partial: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub host: String,
    pub name: String,
    /// The positions of the steps that must be done first.
    pub needs: Vec<usize>,
    /// Carried out in order. Each may be repeated, and the run may end after any.
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Supply {
    /// Read from this host.
    Held(String),
    NewAuthority {
        common_name: &'static str,
        valid_seconds: i64,
    },
    NewKey,
    /// Issued by etcd's authority.
    NewLeaf {
        common_name: String,
        names: Vec<String>,
        valid_seconds: i64,
    },
}

/// The hosts that a run works on.
#[derive(Clone, Debug, Default)]
pub struct Limit {
    /// Those that `--limit` leaves; `None` for all. The others still get their routes and firewall openings.
    pub hosts: Option<BTreeSet<String>>,
    /// Those that an error keeps out. Nothing at all is done on them.
    pub held: BTreeSet<String>,
}

impl Limit {
    pub fn to(hosts: impl IntoIterator<Item = impl Into<String>>) -> Limit {
        Limit { hosts: Some(hosts.into_iter().map(Into::into).collect()), held: BTreeSet::new() }
    }

    pub fn has(&self, host: &Host) -> bool {
        !self.holds(host) && self.hosts.as_ref().is_none_or(|names| names.contains(&host.name))
    }

    pub fn holds(&self, host: &Host) -> bool {
        self.held.contains(&host.name)
    }
}

impl Step {
    /// Whether it does more than wait and keep kubeplant's own notes.
    pub fn changes(&self) -> bool {
        self.actions.iter().any(Action::changes)
    }
}

impl Plan {
    pub fn changes(&self) -> usize {
        self.steps.iter().filter(|step| step.changes()).count()
    }
}
