//! What shows of the second etcd, which holds only events.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{HostState, Member, World};
use crate::layout::{EVENTS_CLIENT_PORT, EVENTS_ENV, EVENTS_PEER_PORT};
use crate::render::HEADER;
use crate::render::etcd::Membership;
use crate::render::quote::environment_value;
use crate::spec::{Host, Spec};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Events {
    /// Its members, when one with quorum gave them.
    pub members: Option<Vec<Member>>,
    /// The hosts whose member served a read that needs quorum.
    pub serving: BTreeSet<String>,
}

impl Events {
    pub fn member_of(&self, host: &Host) -> Option<&Member> {
        self.members.iter().flatten().find(|member| member.peer_url == host.events_peer_url())
    }
}

impl Host {
    pub fn events_peer_url(&self) -> String {
        format!("https://{}", self.reached_at(EVENTS_PEER_PORT))
    }

    pub fn events_client_url(&self) -> String {
        format!("https://{}", self.reached_at(EVENTS_CLIENT_PORT))
    }
}

impl Spec {
    /// The hosts that are to run a member of it.
    pub fn events_hosts(&self) -> impl Iterator<Item = &Host> {
        self.etcd_hosts().filter(|_| self.features.events.is_some())
    }
}

impl World {
    /// Whether no host that was reached has a member that has run.
    pub fn events_are_unfounded(&self, spec: &Spec) -> bool {
        !self.reached(spec.events_hosts()).any(|(_, state)| state.has_events_data())
    }
}

impl HostState {
    fn events_option(&self, name: &str) -> Option<&str> {
        environment_value(self.text(EVENTS_ENV)?, name)
    }

    /// The `etcd_events_data_dir` that the host's member was given.
    pub fn events_dir(&self) -> Option<&str> {
        let is_own = |path: &&str| path.starts_with('/') && self.etcd_option("data-dir") != Some(path);
        self.events_option("ETCD_DATA_DIR").map(|path| path.trim_end_matches('/')).filter(is_own)
    }

    pub fn has_events_data(&self) -> bool {
        self.events_dir().is_some_and(|path| self.has(&format!("{path}/member/wal")))
    }

    pub fn events_membership(&self) -> Option<Membership> {
        Some(Membership {
            name: self.events_option("ETCD_NAME")?.to_owned(),
            initial_cluster: self.events_option("ETCD_INITIAL_CLUSTER")?.to_owned(),
            founding: self.events_option("ETCD_INITIAL_CLUSTER_STATE") == Some("new")
                && self.text(EVENTS_ENV)?.contains(HEADER),
        })
    }
}

/// What is looked at in a directory of its data.
pub(super) fn paths(directory: &str) -> [String; 3] {
    ["", "/member", "/member/wal"].map(|end| format!("{directory}{end}"))
}
