//! The cache against servers on loopback. Needs the `docker-registry` program.

mod bundles;
mod files;
mod images;
mod registry;
mod server;

use aws_lc_rs::digest::{SHA256, digest};

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, bytes)))
}

fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}
