//! Reaches hosts through the system's `ssh`, and starts the agent on them.

mod agents;
mod askpass;
mod bootstrap;
mod command;
mod connection;
mod connector;
mod diagnose;
mod process;
mod settings;
mod shared;
mod stream;

pub use agents::Agents;
pub use askpass::askpass;
pub use connection::Connection;
pub use connector::Connector;
use secrecy::SecretString;
pub use stream::Stream;

/// The agents that this build carries, by the `uname -m` of the hosts that they run on.
pub const EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/agents.rs"));

/// How to log in to a host.
#[derive(Clone, Default)]
pub struct Target {
    /// The name in the inventory.
    pub name: String,
    /// `ansible_host`, or the name. It may be an alias from ssh's configuration.
    pub address: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub key_file: Option<String>,
    pub password: Option<SecretString>,
    pub become_password: Option<SecretString>,
    /// Already split. These win over kubeplant's own options.
    pub ssh_args: Vec<String>,
    /// The program to run in place of `ssh`.
    pub executable: Option<String>,
    /// For the TCP connection and the server's first line. 0 stands for 10.
    pub timeout_seconds: u32,
    pub bastion: Option<Box<Target>>,
    /// `ansible_connection=local`: this machine, without ssh.
    pub local: bool,
}

impl Target {
    fn timeout(&self) -> u64 {
        if self.timeout_seconds == 0 { 10 } else { self.timeout_seconds.into() }
    }

    /// The target itself, then each bastion on the way back to this machine.
    fn hops(&self) -> impl Iterator<Item = &Target> {
        std::iter::successors(Some(self), |hop| hop.bastion.as_deref())
    }
}

/// Why the agent could not be started on a host.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct AccessError {
    /// The finding's id.
    pub id: &'static str,
    /// Does not name the host, so that hosts with one cause can be merged.
    pub message: String,
    pub evidence: Vec<String>,
    pub fix: String,
}

impl AccessError {
    fn new(id: &'static str, message: impl Into<String>, fix: impl Into<String>) -> AccessError {
        AccessError { id, message: message.into(), evidence: Vec::new(), fix: fix.into() }
    }

    fn with(mut self, evidence: impl IntoIterator<Item = impl ToString>) -> AccessError {
        self.evidence.extend(evidence.into_iter().map(|line| line.to_string()));
        self
    }
}
