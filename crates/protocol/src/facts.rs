//! What the agent can tell about a host without changing it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// One observation. `Unknown` never permits destruction: what could not be read may well be there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fact<T> {
    Present(T),
    #[default]
    Absent,
    Unknown(String),
}

impl<T> Fact<T> {
    pub fn present(&self) -> Option<&T> {
        match self {
            Fact::Present(value) => Some(value),
            Fact::Absent | Fact::Unknown(_) => None,
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Fact::Absent)
    }
}

/// The facts that are gathered before anything is known about the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct System {
    /// The kernel's host name, as it is: short or qualified.
    pub hostname: String,
    pub machine_id: String,
    pub boot_id: String,
    /// As `uname -m` prints it.
    pub architecture: String,
    /// As `uname -r` prints it.
    pub kernel: String,
    /// The keys of os-release, unquoted.
    pub os_release: BTreeMap<String, String>,
    /// Whether systemd is the running init system.
    pub systemd: bool,
    pub cgroup_v2: bool,
    pub cpus: u32,
    pub memory_bytes: u64,
    /// The host's clock, in milliseconds since 1970.
    pub clock_ms: i64,
    pub links: Vec<Link>,
    /// The main table, both families.
    pub routes: Vec<Route>,
    /// The devices and files in /proc/swaps.
    pub swaps: Vec<String>,
    /// In the order of mountinfo, with its escapes undone.
    pub mounts: Vec<Mount>,
    /// Those of /usr/local/bin and /usr/libexec that lie on a read-only file system, wherever their links lead.
    #[serde(default)]
    pub read_only: Vec<String>,
}

impl System {
    pub fn is_read_only(&self, directory: &str) -> bool {
        self.read_only.iter().any(|own| own == directory)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub name: String,
    pub mtu: u32,
    /// Administratively up.
    pub up: bool,
    pub mac: String,
    /// Primary addresses first.
    pub addresses: Vec<Address>,
}

/// An address or a network, with its prefix length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub ip: IpAddr,
    pub prefix: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// A default route has prefix 0.
    pub to: Address,
    pub via: Option<IpAddr>,
    /// Empty for a route without a device, such as a blackhole.
    pub link: String,
    pub source: Option<IpAddr>,
    pub metric: u32,
    /// The number of whatever made the route (`proto` in iproute2).
    pub protocol: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub path: String,
    pub source: String,
    pub fs_type: String,
    pub options: Vec<String>,
}

/// What to look at. The answer, a [`Survey`], has an entry for everything asked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Query {
    pub paths: BTreeMap<String, Depth>,
    /// Full unit names, such as `etcd.service`.
    pub units: BTreeSet<String>,
    /// Dotted names, such as `net.ipv4.ip_forward`.
    pub sysctls: BTreeSet<String>,
    pub programs: BTreeSet<String>,
    pub users: BTreeSet<String>,
    /// TCP ports whose listeners are wanted.
    pub ports: BTreeSet<u16>,
    /// Paths whose file systems are wanted. They need not exist.
    pub disks: BTreeSet<String>,
}

/// How much of a path to report. Each depth includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Depth {
    /// Metadata, and a directory's entries.
    Stat,
    /// A file's SHA-256.
    Digest,
    /// A file's bytes. A file over [`MAX_CONTENT`] is `Unknown`.
    Content,
}

pub const MAX_CONTENT: u64 = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    pub paths: BTreeMap<String, Fact<Entry>>,
    /// `Absent` when systemd has no such unit.
    pub units: BTreeMap<String, Fact<Unit>>,
    /// Trimmed, with each run of white space as one space.
    pub sysctls: BTreeMap<String, Fact<String>>,
    /// The full path, searched in the standard system directories.
    pub programs: BTreeMap<String, Fact<String>>,
    /// The numeric id.
    pub users: BTreeMap<String, Fact<u32>>,
    pub listeners: Vec<Listener>,
    pub disks: BTreeMap<String, Fact<Disk>>,
}

/// The file system that holds a path, or would.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    /// The path or its nearest parent that exists, with every link resolved.
    pub real_path: String,
    pub bytes: u64,
    /// Without the share that is kept for root.
    pub free_bytes: u64,
    /// Zero where the file system has no fixed number.
    pub inodes: u64,
    pub free_inodes: u64,
}

/// What is at a path. All fields but `link` describe what a symbolic link leads to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    /// Set when the path itself is a symbolic link: its target, as written.
    pub link: Option<String>,
    /// The path with every link resolved.
    pub real_path: String,
    /// The permission bits.
    pub mode: u32,
    pub uid: u32,
    pub size: u64,
    pub modified_ns: i64,
    /// Lower-case hex.
    pub sha256: Option<String>,
    #[serde(with = "content")]
    pub content: Option<Vec<u8>>,
    /// A directory's entries, sorted.
    pub children: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    File,
    Directory,
    /// A socket, a device, or a link that leads nowhere.
    Other,
}

/// A unit's properties, in systemd's words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit {
    /// `ActiveState`: active, activating, inactive, failed and so on.
    pub active: String,
    /// `SubState`: running, exited, auto-restart and so on.
    pub sub: String,
    /// `UnitFileState`: enabled, disabled, masked and so on.
    pub file_state: String,
    /// `NRestarts`.
    pub restarts: u32,
    /// `InvocationID`, new with each start.
    pub invocation: String,
    /// `NeedDaemonReload`.
    pub needs_reload: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub ip: IpAddr,
    pub port: u16,
    pub pid: Option<u32>,
    /// The process's short name; empty when it cannot be found.
    pub program: String,
    /// The systemd unit or scope that the process runs in; empty when it cannot be found.
    pub unit: String,
}

/// A file's content travels as bytes, and is text where people read it.
mod content {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(content: &Option<Vec<u8>>, to: S) -> Result<S::Ok, S::Error> {
        match to.is_human_readable() {
            true => content.as_deref().map(String::from_utf8_lossy).serialize(to),
            false => serde_bytes::serialize(content, to),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<u8>>, D::Error> {
        match from.is_human_readable() {
            true => Ok(Option::<String>::deserialize(from)?.map(String::into_bytes)),
            false => serde_bytes::deserialize(from),
        }
    }
}
