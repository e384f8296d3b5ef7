//! The spec, rules, rendering and planning of kubeplant, as pure functions.
//!
//! An inventory becomes a [`spec::Spec`], and what was observed is a [`world::World`]. From the two,
//! [`rules`] make findings and [`plan`] makes steps. Nothing here touches a host, a clock or a random source.

pub mod addons;
pub mod finding;
pub mod layout;
pub mod plan;
pub mod render;
pub mod rules;
pub mod settings;
pub mod spec;
pub mod world;

pub use finding::{Finding, Findings, Severity};

/// The SHA-256 of `bytes`, in hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(bytes))
}
