//! The agent's program, in mount and network namespaces of its own. It needs root.

mod client;
mod commands;
mod downloads;
mod facts;
mod files;
mod network;
mod trees;
