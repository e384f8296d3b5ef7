//! Observes hosts and carries out plans.

pub mod artifacts;
mod causes;
pub mod clients;
pub mod pki;
pub mod ssh;
