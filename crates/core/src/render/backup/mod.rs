//! The scripts that save etcd's data on a host.

use crate::spec::Host;
use crate::world::credentials::{Credential, EtcdUse};

pub const SNAPSHOT_SCRIPT: &str = include_str!("snapshot.sh");

/// The arguments of [`SNAPSHOT_SCRIPT`] that come before the file.
pub fn client_arguments(host: &Host) -> [String; 4] {
    let admin = EtcdUse::Admin.of(host);
    [
        host.settings.bin_dir.to_string(),
        Credential::EtcdCa.public_path(),
        admin.public_path(),
        admin.key_path(),
    ]
}
