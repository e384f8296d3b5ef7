//! Plans: graphs of steps, as data. `plan` prints the very steps that `apply` runs.
//!
//! A plan is made of these, all plain data: an `action`, among which are a `gate` to wait at and a `drain`.
//! `describe` puts them into words, and `parts` narrows a plan by tags. To build one, a `draft` collects what a
//! host lacks for one step, and the planner in `graph` ties the steps together. With `alike`, a file that
//! many hosts have in common is rendered once.
//!
//! `apply` has the order in which a cluster is brought to match its inventory. Its steps come from:
//!
//! | Stage | Files |
//! |---|---|
//! | The hosts | `takeover`, `system` with `time`, `firewall`, `downloads` |
//! | Keys | `pki`, `encryption` |
//! | etcd | `etcd` with `etcd_process`, `events` |
//! | The nodes' runtimes | `network`, `runtime` with `crio` |
//! | The control planes | `control_plane` with `balancer`, `vip` |
//! | The nodes | `kubelet` |
//! | Upgrades, in place of the three above for a host that has a turn | `turns` with `maintain` |
//! | What lives in the API | `services`, `addons` |
//! | The end | `resolver`, `backup_timer`, `renewal_timer`, `client` |
//!
//! Each other operation has a file of its own: `remove` and `reset` for hosts, `restore`, `recover` and
//! `defragment` for etcd, and `certificates` and `rotation` for new certificates and new authorities.

mod action;
mod addons;
mod alike;
mod apply;
mod backup_timer;
mod balancer;
mod certificates;
mod client;
mod control_plane;
mod crio;
mod defragment;
mod describe;
mod downloads;
mod draft;
mod drain;
mod encryption;
mod etcd;
mod etcd_process;
mod events;
mod firewall;
mod gate;
mod graph;
mod kubelet;
mod maintain;
mod network;
mod parts;
mod pki;
mod recover;
mod remove;
mod renewal_timer;
mod reset;
mod resolver;
mod restore;
mod rotation;
mod runtime;
mod services;
mod system;
mod takeover;
mod time;
mod turns;
mod vip;

use std::collections::{BTreeMap, BTreeSet};

pub use action::*;
pub use apply::apply;
pub use certificates::{Holder, Reissue, renew};
pub(crate) use control_plane::PENDING as CONTROL_PLANE_PENDING;
pub use defragment::defragment;
pub use describe::public_url;
pub use downloads::{fetch, lacking};
pub use drain::{CORDONED, Drain, Patience, is_cordoned_by_us};
pub use firewall::will_open;
pub use gate::Gate;
pub use network::stale_routes;
pub use parts::{Part, Selection, unasked_upgrade};
pub use recover::recover;
pub use remove::{Leaver, remove};
pub use reset::{reset, runs_etcd};
pub use restore::{Stage, restore};
pub use rotation::rotate;
pub use turns::drained;
pub(crate) use vip::PENDING as VIP_PENDING;

use crate::spec::Host;
use crate::world::backup::Root;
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
    /// How many workers may fail before the run stops. What waits for them is planned again without them.
    pub spare_workers: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub host: String,
    pub name: String,
    pub part: Part,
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
        common_name: String,
        valid_seconds: i64,
    },
    NewKey,
    /// From a backup.
    Given(Root),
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

/// Whether a pending subject says that a component was left in mid-restart.
pub fn is_restart(subject: &str) -> bool {
    subject.starts_with(&draft::restart_of("")) || subject == control_plane::PENDING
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

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.steps.iter().flat_map(|step| &step.actions)
    }
}
