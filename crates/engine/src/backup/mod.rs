//! Backups of etcd.

mod member;
