//! Clients for the API server, etcd and the container runtime, over streams that the caller supplies.
//!
//! Each client dials on first use, shares one connection among its clones and their concurrent requests,
//! and dials again after a failure.

pub mod cri;
pub mod etcd;
pub mod kube;
mod tls;
mod transport;
mod watched;

use std::{pin::Pin, sync::Arc};

use tokio::io::{AsyncRead, AsyncWrite};

pub use cri::Cri;
pub use etcd::Etcd;
pub use kube::Kube;
pub use tls::Tls;

/// A stream of bytes in both directions.
pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

/// Opens a new stream to the server.
pub type Dial =
    Arc<dyn Fn() -> Pin<Box<dyn Future<Output = std::io::Result<Box<dyn Io>>> + Send>> + Send + Sync>;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The stream could not be opened, or it broke. A request that changes something may have arrived.
    #[error("the connection failed: {0}")]
    Connect(String),
    /// One side refused the other's certificate, or the server does not speak TLS.
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("no answer in time")]
    TimedOut,
    /// The server refused. `code` is an HTTP status, or for [`Cri`] a gRPC one.
    #[error("{message} (status {code})")]
    Status { code: u16, message: String },
    #[error("{0}")]
    Other(String),
}

impl Error {
    /// Cuts an API server's refusal at /readyz down to the checks that fail.
    pub fn about_readiness(self) -> Error {
        match self {
            Error::Status { message, .. } if message.contains("[-]") => {
                let failing =
                    message.split("[-]").skip(1).filter_map(|check| check.split_whitespace().next());
                Error::Other(format!("the API server waits for {}", failing.collect::<Vec<_>>().join(", ")))
            }
            other => other,
        }
    }
}
