//! A backup on the operator's machine, as far as the rules and the planner know it, and how far a restore has got.

use std::collections::BTreeMap;
use std::fmt;

use kubeplant_protocol::Depth;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::credentials::Credential;
use super::records::Restore;
use super::{HostState, World};
use crate::layout::*;
use crate::spec::{Host, Spec};

/// Text that a plan carries and never shows.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Secret {
        Secret(text.into())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Secret) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Secret {}

/// A file that has been read to its end and found whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backup {
    pub snapshot: Snapshot,
    /// `None` for a plain snapshot.
    pub about: Option<About>,
    pub roots: BTreeMap<Credential, Root>,
    /// The API servers' encryption configuration.
    pub encryption: Option<Secret>,
    /// The text of a control plane's record of what cannot change.
    pub node_record: Option<String>,
}

/// How to read the snapshot again, which is too large to keep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub file: String,
    /// The text of the identity files that open it.
    pub identities: Vec<Secret>,
    pub sha256: String,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct About {
    /// In RFC 3339.
    pub created: String,
    /// Whose member gave the snapshot.
    pub host: String,
    pub revision: i64,
    /// Each is empty when it could not be told.
    pub etcd_version: String,
    pub kube_version: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Root {
    /// As [`Credential::identity`] gives it for a host.
    pub identity: String,
    pub public: String,
    pub key: Secret,
}

impl Backup {
    /// The roots as the cluster keeps them. A backup serves either way of running etcd.
    pub fn roots_for<'a>(&'a self, spec: &'a Spec) -> impl Iterator<Item = (Credential, &'a Root)> {
        self.roots
            .iter()
            .map(|(name, root)| (if name.is_etcd() { spec.etcd_ca() } else { name.clone() }, root))
    }
}

impl fmt::Display for About {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "revision {} from {}, taken at {}", self.revision, self.host, self.created)
    }
}

/// What backups and restores need to know of a host.
pub(super) fn paths(host: &Host) -> Vec<(String, Depth)> {
    let read = [RESTORE_RECORD, BACKUP_SCRIPT, SNAPSHOT_SCRIPT].map(String::from);
    let read = read.into_iter().chain([BACKUP_UNIT, BACKUP_TIMER].map(unit_file));
    let seen =
        CONTROL_PLANE.map(parked).into_iter().chain([host.program("etcdutl"), host.etcd_staging_dir()]);
    read.map(|path| (path, Depth::Content))
        .chain(seen.map(|path| (path, Depth::Stat)))
        .chain([(ENCRYPTION_CONFIG.to_owned(), Depth::Digest)])
        .collect()
}

impl Host {
    /// Where new data is made. It is on the data's own file system, so that one rename puts it in place.
    pub fn etcd_staging_dir(&self) -> String {
        format!("{}/kubeplant-staging", self.settings.etcd_data_dir)
    }
}

impl HostState {
    /// Whether a control plane has a cluster's data to serve, installed or restored.
    pub fn holds_cluster(&self) -> bool {
        self.has(NODE_RECORD) || self.has(RESTORE_RECORD)
    }

    pub fn restore(&self) -> Option<Restore> {
        self.record(RESTORE_RECORD)
    }
}

impl World {
    /// The record of a restore that was cut short, while no etcd may be started.
    ///
    /// Nothing stops before every host has the record, and none is marked as placed before all data is. So one
    /// member with data and without an open record shows that the data can be trusted, and that any open record
    /// is only on a host that was away.
    pub fn unfinished_restore(&self, spec: &Spec) -> Option<Restore> {
        let is_open = |state: &HostState| {
            state.has(RESTORE_RECORD) && state.restore().is_none_or(|record| !record.placed)
        };
        let mut members = self.reached(spec.etcd_hosts());
        if members.any(|(host, state)| state.has(&host.etcd_log_dir()) && !is_open(state)) {
            return None;
        }
        let unreadable = || Restore { snapshot: None, kept: Vec::new(), placed: false };
        let noted = self.hosts.values().filter(|state| state.has(RESTORE_RECORD));
        noted.map(|state| state.restore().unwrap_or_else(unreadable)).min_by_key(|record| record.placed)
    }

    /// Whether etcd serves from this very snapshot, and only the rest of its restore is left to do.
    pub fn is_restoring(&self, spec: &Spec, snapshot: &Snapshot) -> bool {
        let is_placed = |record: Restore| record.placed && record.snapshot.as_ref() == Some(&snapshot.sha256);
        self.reached(spec.etcd_hosts())
            .any(|(_, state)| state.etcd_healthy && state.restore().is_some_and(is_placed))
    }
}
