//! Why an action failed, on its way to becoming a finding.

use kubeplant_core::Finding;
use kubeplant_protocol::ErrorKind;

use crate::{clients, pki};

#[derive(Clone, Debug)]
pub struct Failure(pub Box<Finding>);

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

pub const STEP_FAILED: &str = "step.failed";
pub const CONNECTION_LOST: &str = "access.connection-lost";

impl Failure {
    pub fn new(message: impl Into<String>) -> Failure {
        Finding::error(STEP_FAILED, message).into()
    }

    /// One line, for a gate to show as what it last saw.
    pub fn summary(&self) -> String {
        let last = self.0.evidence.last().map(|(_, line)| format!(": {line}"));
        format!("{}{}", self.0.message, last.unwrap_or_default())
    }
}

impl From<Finding> for Failure {
    fn from(finding: Finding) -> Failure {
        Failure(Box::new(finding))
    }
}

impl From<kubeplant_protocol::Error> for Failure {
    fn from(error: kubeplant_protocol::Error) -> Failure {
        match error.kind {
            ErrorKind::Disconnected => Finding::error(CONNECTION_LOST, "the connection to the host ended")
                .with("saw", error.message)
                .fix("once the host is reachable, run the same command again")
                .into(),
            _ => Failure::new(error.message),
        }
    }
}

impl From<clients::Error> for Failure {
    fn from(error: clients::Error) -> Failure {
        Failure::new(error.to_string())
    }
}

impl From<pki::Error> for Failure {
    fn from(error: pki::Error) -> Failure {
        Failure::new(error.to_string())
    }
}
