//! Whether the host's file systems can hold and run what its roles put there.

use std::path::Path;

use kubeplant_protocol::{Disk, Mount};

use crate::Finding;
use crate::layout::{BIN_DIRS, CNI_BIN_DIR, FSTAB, KUBELET_DIR};
use crate::spec::Host;
use crate::world::{HostState, query};

const MB: u64 = 1 << 20;
/// What etcd's makers ask of a synced write.
const SYNC_US: u32 = 10_000;

pub(super) fn check(host: &Host, state: &HostState) -> Vec<Finding> {
    let mut findings: Vec<(&str, Finding)> = Vec::new();
    for directory in query::directories(host) {
        let Some(disk) = state.survey.disks.get(directory).and_then(|disk| disk.present()) else { continue };
        let mounts =
            state.system.mounts.iter().filter(|mount| Path::new(&disk.real_path).starts_with(&mount.path));
        let Some(mount) = mounts.max_by_key(|mount| mount.path.len()) else { continue };
        for finding in
            [options(host, directory, mount), room(host, state, directory, mount, disk)].into_iter().flatten()
        {
            if !findings.iter().any(|(path, known)| *path == mount.path && known.id == finding.id) {
                findings.push((&mount.path, finding));
            }
        }
    }
    findings
        .into_iter()
        .map(|(_, finding)| finding)
        .chain(unmounted(host, state))
        .chain(slow(host, state))
        .collect()
}

fn options(host: &Host, directory: &str, mount: &Mount) -> Option<Finding> {
    let (has, at) = (|option: &str| mount.options.iter().any(|own| own == option), &mount.path);
    let remount = |option: &str| format!("mount -o remount,{option} {}", crate::render::quote::shell(at));
    if has("ro") {
        let finding =
            Finding::error("host.read-only", format!("{directory} lies on {at}, which is mounted read-only"));
        if host.sealed && at.starts_with("/usr") {
            let name = if directory == &*host.settings.bin_dir { "bin_dir" } else { "crio_libexec_dir" };
            return Some(finding.fix(format!("set {name}: {} for this host", BIN_DIRS[1])));
        }
        Some(finding.fix(format!(
            "see in `dmesg` that no disk error made it so, take ro out of /etc/fstab, and run:\n{}",
            remount("rw")
        )))
    } else if directory == &*host.settings.etcd_data_dir && ["tmpfs", "ramfs"].contains(&&*mount.fs_type) {
        let finding = Finding::error(
            "etcd.volatile-disk",
            format!("{directory} lies in memory, on {at}, so a reboot would erase etcd's data"),
        );
        Some(finding.fix("put etcd_data_dir on a disk"))
    } else if has("noexec") && [CNI_BIN_DIR, &host.settings.bin_dir].contains(&directory) {
        let finding =
            Finding::error("host.noexec", format!("programs go to {directory}, but {at} is mounted noexec"));
        Some(finding.fix(format!("take noexec out of its line in /etc/fstab, and run:\n{}", remount("exec"))))
    } else {
        None
    }
}

/// The kubelet evicts pods below 10 % of its own disk, 15 % of the images' and 5 % of either's inodes.
fn room(host: &Host, state: &HostState, directory: &str, mount: &Mount, disk: &Disk) -> Option<Finding> {
    let s = &host.settings;
    let (percent, installs) = match directory {
        KUBELET_DIR => (10, 0),
        _ if directory == host.runtime_storage().1 => (15, 1000 * MB),
        _ if directory == &*s.bin_dir => (0, if host.is_node() { 500 * MB } else { 100 * MB }),
        _ if directory == &*s.etcd_data_dir => (0, 150 * MB),
        _ => (0, 0),
    };
    let percent = if s.eviction_hard.is_empty() { percent } else { 0 };
    let needed = (disk.bytes / 100 * percent)
        .saturating_add(if state.is_installed(host) { 0 } else { installs })
        .max(MB);
    let needed_inodes = if percent > 0 { disk.inodes / 20 } else { disk.inodes.min(1) };
    let at = &mount.path;
    let finding = if disk.bytes > 0 && disk.free_bytes < needed {
        let message = format!(
            "{at} has {} of {} MB free, and {directory} needs {} MB",
            disk.free_bytes / MB,
            disk.bytes / MB,
            needed.div_ceil(MB)
        );
        Finding::error("host.disk-pressure", message)
            .fix(format!("free {} MB there, or enlarge it", (needed - disk.free_bytes).div_ceil(MB)))
    } else if disk.free_inodes < needed_inodes {
        let message = format!(
            "{at} has {} of {} inodes free, and {directory} needs {needed_inodes}",
            disk.free_inodes, disk.inodes
        );
        Finding::error("host.disk-pressure", message)
            .fix(format!("delete {} files there; `du --inodes` finds them", needed_inodes - disk.free_inodes))
    } else {
        return None;
    };
    Some(finding.with_all(
        "cause",
        (percent > 0).then_some("below its threshold the kubelet deletes images and evicts pods"),
    ))
}

/// What is written where a disk is still to be mounted would be hidden at the next boot.
fn unmounted(host: &Host, state: &HostState) -> Option<Finding> {
    let entries = state.text(FSTAB)?.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let is_mounted = |at: &Path| state.system.mounts.iter().any(|mount| Path::new(&mount.path) == at);
    let real = query::directories(host)
        .into_iter()
        .filter_map(|directory| Some((directory, state.survey.disks.get(directory)?.present()?)));
    // Through a link, the mount point has another name than the one that the kernel lists.
    let plain: Vec<&str> = real
        .filter(|(directory, disk)| Path::new(directory).starts_with(&disk.real_path))
        .map(|(directory, _)| directory)
        .collect();
    entries.into_iter().find_map(|fields| {
        let [device, at, _, options, ..] = fields[..] else { return None };
        let is_due = !device.starts_with('#')
            && at.starts_with('/')
            && at != "/"
            && !options.split(',').any(|option| option == "noauto");
        let directory = plain
            .iter()
            .find(|directory| is_due && Path::new(directory).starts_with(at) && !is_mounted(Path::new(at)))?;
        let finding = Finding::error(
            "host.disk-unmounted",
            format!("{FSTAB} puts {directory} on a disk at {at}, which is not mounted"),
        );
        Some(finding.fix(format!(
            "take the line out if the disk is gone for good, or run:\nmount --mkdir {}",
            crate::render::quote::shell(at)
        )))
    })
}

fn slow(host: &Host, state: &HostState) -> Option<Finding> {
    let took = state.sync_us.filter(|took| *took >= SYNC_US)?;
    let message = format!(
        "a synced write in {} takes {} ms, and etcd needs less than 10 ms",
        host.settings.etcd_data_dir,
        took / 1000
    );
    Some(
        Finding::warning("etcd.slow-disk", message)
            .fix("put etcd_data_dir on an SSD that nothing else keeps busy"),
    )
}
