//! Runs on a host for the length of one connection.
//!
//! One thread reads frames, one writes them, and each request has a thread of its own. `session` gives it a
//! `stream` and hands it to `lock`, `facts`, `files`, `process`, `download`, `relay`, `install` or `net`.

mod download;
mod error;
mod facts;
mod files;
mod install;
mod lock;
mod mounts;
mod net;
mod process;
mod relay;
mod session;
mod stream;
mod users;

pub use session::serve;
