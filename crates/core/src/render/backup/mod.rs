//! The scripts that save and restore etcd's data on a host, and the units of the scheduled backup.

use super::{HEADER, quote};
use crate::layout::{self, ETCD_UNIT};
use crate::spec::Host;
use crate::world::credentials::EtcdUse;

pub const SNAPSHOT_SCRIPT: &str = include_str!("snapshot.sh");
pub const BACKUP_SCRIPT: &str = include_str!("backup.sh");
pub const REPLAY_SCRIPT: &str = include_str!("replay.sh");
pub const UNPACK_SCRIPT: &str = include_str!("unpack.sh");

/// The status of [`REPLAY_SCRIPT`] when the data is at fault.
pub const DAMAGED: i32 = 65;

/// The arguments of [`SNAPSHOT_SCRIPT`] that come before the file.
pub fn client_arguments(host: &Host) -> [String; 4] {
    let admin = EtcdUse::Admin.of(host);
    [host.settings.bin_dir.to_string(), host.etcd_ca().public_path(), admin.public_path(), admin.key_path()]
}

pub fn service(host: &Host) -> String {
    let s = &host.settings;
    let own = [s.etcd_backup_dir.to_string(), s.etcd_backup_keep.to_string(), host.node_name.clone()];
    let arguments: Vec<String> =
        own.iter().chain(&client_arguments(host)).map(|text| quote::argument(text)).collect();
    format!(
        "{HEADER}[Unit]
Description=A backup of etcd and the cluster's keys
After={ETCD_UNIT}
RequiresMountsFor={directory}

[Service]
Type=oneshot
ExecStart=/bin/sh {script} {arguments}
TimeoutStartSec=1h
Nice=10
",
        directory = quote::unit(&s.etcd_backup_dir),
        script = layout::BACKUP_SCRIPT,
        arguments = arguments.join(" "),
    )
}
