//! Runs on a host for the length of one connection.
