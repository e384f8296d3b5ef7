//! Reads Ansible inventories as ansible-core 2.18 does: formats, precedence, templates and vault.
//!
//! [`Inventory::load`] reads the files and reports every fault in one pass. A [`Resolver`] then
//! answers what a variable is on a host, evaluating templates only when they are asked for.
//!
//! `parse` turns text into `data`, and `load` puts that into a `graph` of hosts and groups with their `vars`.
//! `resolve` picks the definition that wins and has `jinja` render it. `vault`, `secret` and `snippet` open what is
//! encrypted and keep it out of messages.

#![allow(clippy::result_large_err, reason = "a diagnostic is plain data, and is made only on bad input")]
#![allow(clippy::mutable_key_type, reason = "keys are scalars, or values that nothing changes meanwhile")]

mod config;
mod data;
mod diagnostic;
mod graph;
mod inventory;
mod jinja;
pub mod limits;
mod listing;
mod load;
mod parse;
mod pattern;
mod resolve;
mod secret;
mod snippet;
mod value;
mod vars;
mod vault;
mod written;

pub use config::Config;
pub use diagnostic::{Diagnostic, Origin, Severity};
pub use indexmap::IndexMap;
pub use inventory::Inventory;
pub use listing::Listing;
pub use load::Options;
pub use resolve::{Implied, Resolved, Resolver};
pub use secret::{MASK, embedded, is_secret_name, unencoded_password};
pub use value::Value;
pub use vars::{Definition, Owner};
pub use vault::read_password;
pub use written::Written;

/// The documents in a YAML text, with no template evaluated. `file` names the text in an error.
pub fn read_documents(text: &str, file: &str) -> Result<Vec<Value>, Diagnostic> {
    let documents = parse::yaml::parse_all(text, &file.into(), &mut Vec::new())?;
    Ok(documents.into_iter().map(|(_, node)| node.value.export()).collect())
}

/// The same as plain data. A malformed text has none.
pub fn read_yaml(text: &str) -> Vec<serde_json::Value> {
    read_documents(text, "the text").unwrap_or_default().iter().map(Value::to_json).collect()
}
