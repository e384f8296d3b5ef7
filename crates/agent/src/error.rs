//! Turns the system's errors into the protocol's.

use std::fmt::Display;
use std::io;

pub use kubeplant_protocol::wire::error;
use kubeplant_protocol::{Error, ErrorKind};

pub type Result<T> = std::result::Result<T, Error>;

pub fn other(message: impl Into<String>) -> Error {
    error(ErrorKind::Other, message)
}

pub trait Context<T> {
    /// Words a failure as "cannot VERB SUBJECT: reason".
    fn cannot(self, verb: &str, subject: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn cannot(self, verb: &str, subject: impl Display) -> Result<T> {
        use io::ErrorKind::*;
        self.map_err(|cause| {
            let cause = cause.into();
            let kind = match cause.kind() {
                NotFound => ErrorKind::NotFound,
                TimedOut => ErrorKind::TimedOut,
                ConnectionRefused | ConnectionReset | HostUnreachable | NetworkUnreachable => {
                    ErrorKind::Unreachable
                }
                _ => ErrorKind::Other,
            };
            let reason = cause.to_string();
            let reason =
                reason.split_once(" (os error").map_or(reason.clone(), |(text, _)| text.to_lowercase());
            error(kind, format!("cannot {verb} {subject}: {reason}"))
        })
    }
}

/// `None` when nothing is at the path that `result` is about.
pub fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
