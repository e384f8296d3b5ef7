//! Observes hosts and carries out plans. It reports through return values and [`Event`]s, and never prints.
//!
//! In the order of a run:
//!
//! 1. **Connect.** `ssh` starts an agent on each host. `fleet` holds the connections and the locks, and
//!    `remote` is one host.
//! 2. **Observe.** `observe` gathers the world, with `addons` and `external_etcd` for their parts of it.
//! 3. **Look closer.** `examine` reads more of each host and has `probe` try the network. `pods` sees what
//!    would block a drain, `sources` whether each download can be had, and `vitals` serves a diagnosis.
//!    For a check of many workers, `visits` takes these three steps a wave at a time.
//! 4. **Execute.** `execute` runs the plan that `kubeplant_core` has made, and `gates` are its waits. What a
//!    host cannot fetch comes from the cache in `artifacts`, through `relay`.
//! 5. **Take away.** `kubeconfig`, `kubectl` and `backup` make files for the operator's machine. `backup` also
//!    reads them back, and tries the data that a failure has left.
//!
//! Throughout, `control` gives out the `clients` for each host's API server and etcd, with certificates that
//! `keyring` holds and `pki` makes. `failure` and `causes` word errors, and `local` has the helpers for work on
//! this machine.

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
mod visits;
mod vitals;

pub use examine::examine;
pub use execute::{Event, Losses, execute};
pub use failure::Failure;
pub use fleet::{Facts, Fleet};
pub use local::directory_of;
pub use observe::observe;
pub use pods::disruption;
pub use visits::{Tour, Visits};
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
