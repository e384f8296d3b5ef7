//! What kubeplant and its agent say to each other.

pub mod facts;
pub mod request;
pub mod wire;

pub use facts::*;
pub use request::*;
