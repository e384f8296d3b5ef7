//! Reaches hosts through the system's `ssh`, and starts the agent on them.

mod agents;
mod askpass;
mod bootstrap;
mod class;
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
pub use stream::Stream;

/// The agents that this build carries, by the `uname -m` of the hosts that they run on.
pub const EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/agents.rs"));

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
