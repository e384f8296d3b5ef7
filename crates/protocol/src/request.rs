//! What the agent can be asked to do. It holds mechanisms only: every path and command comes from here.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::facts::{Query, Survey, System};

/// Requests may hold secrets, so they have no `Debug`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Takes an exclusive `flock` on `path` until the connection ends, and writes `owner` there.
    /// Waits for a holder whose connection has already ended. Fails with [`ErrorKind::Locked`].
    Lock { path: String, owner: String },
    /// Answers [`Response::System`].
    System,
    /// Answers [`Response::Survey`].
    Survey(Query),
    /// Changes the file system; see [`FileOp`].
    File(FileOp),
    /// Answers [`Response::Output`], whatever the exit status.
    Run(Command),
    /// Like `Run`, with the stream's bytes as the command's standard input.
    Feed(Command),
    /// Downloads to `path` with the host's curl. The file appears only once its digest is right, and is
    /// not downloaded when it is there already.
    Download(Download),
    /// Like `Download`, but keeps nothing.
    Verify(Download),
    /// Asks for the first byte at the URL, to see whether it is served.
    Reach(Download),
    /// Answers [`Response::Done`], then sends the file's bytes on the stream.
    Read { path: String },
    /// Times small synced writes to a nameless file in `directory`, or in its nearest parent that exists.
    /// Answers [`Response::Timings`].
    TimeSync { directory: String },
    /// Like `Download`, from the stream's bytes.
    Upload { path: String, digest: String },
    /// Listens, answers [`Response::Done`], and serves what is on offer until the stream is dropped.
    Relay { at: SocketAddr },
    /// Answers [`Response::Done`], and offers the file until the stream is dropped, even once it is removed.
    Offer { path: String, ticket: Ticket },
    /// Like `Download`, from another host's `Relay`.
    Take { from: SocketAddr, ticket: Ticket, path: String, digest: String },
    /// Puts the programs of a verified file in place. Answers [`Response::Installed`].
    Install(Install),
    /// Connects, answers [`Response::Done`], then relays the stream's bytes both ways.
    Tunnel(Endpoint),
    /// See [`Probe`].
    Probe { place: Place, probe: Probe },
    /// Carries out `File` and `Run` requests one after the other, and none after one that fails or exits with a
    /// status other than 0, or once the request is dropped. Answers [`Response::Each`].
    InOrder(Vec<Request>),
}

/// What one file is asked for by, and encrypted with, on its way from host to host. Both are random.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub id: [u8; 16],
    pub key: [u8; 32],
}

/// Each operation but `Rename` and `Copy` may be repeated, and one that removes succeeds when nothing is there.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileOp {
    /// Replaces a file by fsync and rename, so that it is never seen in part or with a wider mode.
    /// Makes missing parents (0755). Writes through a symbolic link. Owner `None` is root.
    Write { path: String, content: Vec<u8>, mode: u32, owner: Option<String> },
    /// Makes a directory and missing parents (0755), and sets its mode and owner.
    Directory { path: String, mode: u32, owner: Option<String> },
    /// Makes or replaces a symbolic link. Replaces an empty directory, and fails on anything else.
    Link { path: String, target: String },
    /// Renames a file or a link in one step, over whatever file is at `to`. Fails when `from` is not there.
    Rename { from: String, to: String },
    /// Sets a sysctl, by its dotted name.
    Sysctl { name: String, value: String },
    /// Removes a file, a link or an empty directory. A directory with entries, or a mount point, stays.
    Remove { path: String },
    /// Removes a directory with all in it, following no link below `path`. Fails before it removes
    /// anything when something is mounted below `path`, and never crosses a mount that appears later.
    /// When `path` is itself a mount point or a link, what it holds is removed (but for lost+found)
    /// and it stays.
    RemoveTree { path: String },
    /// Unmounts everything below `path`, deepest first, but not `path` itself. No unmount propagates
    /// to the source of a bind mount. A busy or dead mount is detached.
    UnmountBelow { path: String },
    /// Copies a file or tree to `to`, which must not exist, with modes, owners and links, and syncs it.
    /// `to` appears only when the copy is whole. Missing parents are made 0700. Fails beforehand
    /// when the copy would not fit. Follows `from` if it is a link; does not enter mounts below it.
    Copy { from: String, to: String },
}

/// A program to run as root, without a shell, in a fixed environment with the standard `PATH`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub stdin: Vec<u8>,
    /// The command's process group is killed after this long.
    pub timeout_seconds: u32,
    /// Whether to kill the command when its request is dropped or the connection ends. Otherwise
    /// it runs to its end, and the lock is held until then.
    pub interruptible: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Download {
    /// May hold credentials: it reaches no command line and no error.
    pub url: String,
    pub path: String,
    /// `sha256:HEX` or `sha512:HEX`.
    pub digest: String,
    /// Added to curl's environment: the proxy variables.
    pub env: Vec<(String, String)>,
    pub verify_tls: bool,
}

/// Programs are written with mode 0755 by fsync and rename. One that has the right bytes already is
/// left alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Install {
    /// `from` is the program. It is consumed.
    Program { from: String, to: String },
    /// `from` is a gzipped tar. Its regular, executable members go into `directory` under their base
    /// names: those in `only`, each of which must be there, or all when that is empty. It is consumed.
    Archive { from: String, directory: String, only: Vec<String> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Unix(String),
}

/// The network namespace that a probe runs in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    Host,
    /// The namespace under /run/netns or /run/docker/netns that holds this address.
    Pod(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Probe {
    /// Listens on TCP, answers [`Response::Done`], and serves `Echo` probes until the stream is dropped.
    Serve { at: SocketAddr },
    /// Sends `bytes` bytes to a `Serve` probe and reads them back. Answers [`Response::Echoed`].
    Echo { to: SocketAddr, bytes: u32, timeout_ms: u32 },
    /// Opens a TCP connection and closes it again.
    Connect { to: SocketAddr, timeout_ms: u32 },
    /// Like `Serve`, for `EchoUdp` probes.
    ServeUdp { at: SocketAddr },
    /// Sends datagrams to a `ServeUdp` probe until one is answered.
    EchoUdp { to: SocketAddr, timeout_ms: u32 },
    /// Answers [`Response::Done`], then writes a line `SOURCE:PORT` to the stream for each source whose UDP or
    /// new TCP connection arrives for one of `ports`, whatever the firewall then does with it. It sees one family.
    Watch { ports: Vec<u16>, ipv4: bool },
    /// Hands the neighbour `via` one empty datagram with these addresses, which need not be anyone's.
    SendAs { source: IpAddr, to: SocketAddr, via: IpAddr },
    /// Asks a DNS server over UDP for a name's addresses in the server's own family. Answers [`Response::Resolved`].
    Resolve { server: SocketAddr, name: String, timeout_ms: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Response {
    Done,
    System(Box<System>),
    Survey(Box<Survey>),
    Output(Output),
    Installed(Vec<Installed>),
    /// The source address that the other end saw.
    Echoed {
        seen_as: IpAddr,
    },
    /// Empty when the server says that the name has no address.
    Resolved(Vec<IpAddr>),
    /// In microseconds.
    Timings(Vec<u32>),
    Each(Vec<Result<Response, Error>>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    /// `None` when a signal or the timeout ended the command.
    pub code: Option<i32>,
    pub timed_out: bool,
    /// The last [`MAX_OUTPUT`] bytes of each.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

pub const MAX_OUTPUT: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installed {
    pub path: String,
    /// Whether something was at the path before.
    pub existed: bool,
    pub size: u64,
    pub modified_ns: i64,
}

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    /// A lower-case phrase that names the path, program or address.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    Locked {
        owner: String,
    },
    DigestMismatch {
        found: String,
    },
    /// The server answered a download with this status.
    Http(u16),
    /// A file, a program or a pod's namespace is not there.
    NotFound,
    /// A connection was refused or rejected, or a name did not resolve.
    Unreachable,
    TimedOut,
    /// The connection to the agent ended.
    Disconnected,
    Other,
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
