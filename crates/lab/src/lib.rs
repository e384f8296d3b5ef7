//! Disposable test hosts for kubeplant.
//!
//! A [`Lab`] is a private network with no route out, a mirror of releases and images, and [`Host`]s:
//! Debian with systemd and sshd, each in namespaces of its own or in a virtual machine. It needs root. See `docs/lab.md`.
//!
//! ```no_run
//! use kubeplant_lab::{Fault, Lab};
//!
//! let lab = Lab::start("example", 2)?;
//! lab.inject(&Fault::drop_tcp([2379, 2380]))?;
//! lab.host(1).reboot()?;
//! assert_eq!(lab.host(1).sh("hostname")?, "node1\n");
//! # anyhow::Ok(())
//! ```

mod artifacts;
mod cgroup;
mod fault;
mod filter;
mod host;
mod inventory;
mod lab;
mod lock;
mod machine;
mod mirror;
mod namespace;
mod network;
mod site;
mod system;

pub use artifacts::{Artifacts, Source};
pub use fault::{Action, Fault, Protocol};
pub use host::Host;
pub use inventory::Roles;
pub use lab::{Lab, Summary};
pub use lock::Lock;
pub use network::GATEWAY;
