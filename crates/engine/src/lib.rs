//! Observes hosts and carries out plans. It reports through return values and [`Event`]s, and never prints.

mod addons;
pub mod artifacts;
pub mod backup;
mod causes;
pub mod clients;
mod control;
mod examine;
mod execute;
mod external_etcd;
mod failure;
mod fleet;
mod gates;
mod keyring;
pub mod kubeconfig;
mod kubectl;
mod local;
mod observe;
pub mod pki;
mod pods;
mod probe;
mod relay;
mod remote;
pub mod sources;
pub mod ssh;
mod vitals;

pub use examine::examine;
pub use execute::{Event, Losses, execute};
pub use failure::Failure;
pub use fleet::Fleet;
pub use local::directory_of;
pub use observe::observe;
pub use pods::disruption;
pub use vitals::vitals;

/// The time, in seconds since 1970.
pub fn now() -> i64 {
    now_ms() / 1000
}

fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// A time in seconds since 1970, as RFC 3339 writes it.
pub fn timestamp(seconds: i64) -> String {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds.max(0) as u64);
    humantime::format_rfc3339_seconds(time).to_string()
}
