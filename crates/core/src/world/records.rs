//! The records that kubeplant keeps on a host, for what cannot be observed. Each carries a format version.

use std::collections::BTreeMap;

use kubeplant_protocol::Installed;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::HostState;
use crate::Finding;

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

/// A record whose file's name says it all.
#[derive(Serialize, Deserialize)]
pub struct Mark {}

/// Says that something is still to do. It keeps the files from before the change, so that it can be rolled back.
#[derive(Default, Serialize, Deserialize)]
pub struct Pending {
    /// Each path's text and mode; `None` for one that was not there.
    #[serde(default)]
    pub before: BTreeMap<String, Option<(String, u32)>>,
}

/// How far a host has got in the rotation of the cluster's authorities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "stage")]
pub enum Rotation {
    /// It holds the new authorities, and uses none yet.
    Stored,
    TrustsBoth,
    /// Its own certificates are from the new authorities.
    Reissued,
    /// In place of the two before, when an authority has run out: all is replaced at once, and then restarted.
    Replacing,
    TrustsNew,
}

/// Says that a host is half wiped, and must be reset to the end before it is installed again.
#[derive(Serialize, Deserialize)]
pub struct Reset {
    /// Where its data and keys were copied to.
    pub copy: Option<String>,
}

/// Says that etcd's data is being replaced, and stays until the cluster runs again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Restore {
    /// The digest of the snapshot that is restored. `None` when the data comes from a survivor.
    pub snapshot: Option<String>,
    /// Where this host's data has been moved, or is about to be.
    pub kept: Vec<String>,
    /// Whether one member has the new data and no other has the old, so that `apply` can do the rest.
    pub placed: bool,
}

/// What an artifact put in place, so that later runs need not hash it.
#[derive(Serialize, Deserialize)]
pub struct Stamp {
    /// The artifact's own version.
    #[serde(default)]
    pub release: String,
    pub digest: String,
    pub directory: String,
    pub files: Vec<Installed>,
    /// For a convenience that could not be fetched: a hash of the URL, which is not tried again.
    pub unavailable: Option<String>,
}

impl Stamp {
    /// The files that would not be there without kubeplant.
    pub fn added(self) -> impl Iterator<Item = String> {
        self.files.into_iter().filter(|file| !file.existed).map(|file| file.path)
    }
}

/// The static pod manifests that kubeadm made, and a digest of what it made them from.
#[derive(Serialize, Deserialize)]
pub struct Manifests {
    pub inputs: String,
    pub digests: BTreeMap<String, String>,
}

/// The settings that a component was started with and that cannot simply be changed.
#[derive(Serialize, Deserialize)]
pub struct Fixed {
    pub settings: BTreeMap<String, String>,
}

pub fn encode(record: impl Serialize) -> String {
    serde_json::to_string_pretty(&Versioned { version: FORMAT, record }).expect("a record is JSON") + "\n"
}

/// `None` for a record that is damaged or of another format.
pub fn decode<T: DeserializeOwned>(text: &str) -> Option<T> {
    let versioned: Versioned<T> = serde_json::from_str(text).ok()?;
    (versioned.version == FORMAT).then_some(versioned.record)
}

/// `None` for a text that is no record.
pub(super) fn format_of(text: &str) -> Option<u32> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }
    serde_json::from_str::<Head>(text).ok().map(|head| head.version)
}

/// The format of a record that a newer kubeplant has written.
pub fn newer_format(text: &str) -> Option<u32> {
    format_of(text).filter(|format| *format > FORMAT)
}

pub fn newer_record(place: &str, format: u32) -> Finding {
    Finding::error("host.newer-record", "a newer kubeplant has managed this cluster")
        .with("saw", format!("{place} has format {format}"))
        .fix("use that version of kubeplant or a later one")
}

impl HostState {
    pub fn record<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        decode(self.text(path)?)
    }
}

/// What a reset's copy may hold, below its directory.
pub const COPY_NAMES: [&str; 4] = ["etcd/member", "etcd.env", "etcd-ssl", "kubernetes"];
