//! Keys and certificates that are interchangeable with kubeadm's and Kubespray's.

mod issue;
mod keys;
mod read;

use secrecy::SecretString;

pub use issue::{Leaf, authority, cross_sign, issue, like};
pub(crate) use keys::random;
pub use keys::{bootstrap_token, encryption_key, public_key, service_account_key};
pub use read::{Summary, signed_by, summarize};

/// A certificate and its private key, both in PEM.
#[derive(Clone, Debug)]
pub struct Pair {
    pub cert: String,
    pub key: SecretString,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot read the certificate: {0}")]
    Certificate(String),
    #[error("cannot read the private key: {0}")]
    Key(String),
    #[error("the authority's private key does not belong to its certificate")]
    KeyMismatch,
    #[error("the certificate `{0}` is not a certificate authority")]
    NotAnAuthority(String),
    #[error("`{0}` is neither an IP address nor a name that a certificate can hold")]
    Name(String),
    #[error("a certificate cannot be valid for {valid_seconds} seconds from Unix time {now}")]
    Validity { now: i64, valid_seconds: i64 },
    #[error("cannot make a key or certificate: {0}")]
    Generate(String),
}

impl Error {
    fn generate(error: impl std::error::Error + 'static) -> Self {
        Self::Generate(crate::causes::describe(&error))
    }
}
