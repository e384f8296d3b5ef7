//! The facts that need no query.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use kubeplant_protocol::{Mount, System};

use crate::error::{Context, Result, if_there};
use crate::mounts;
use crate::net::netlink;

pub fn system() -> Result<System> {
    let uname = rustix::system::uname();
    let links = netlink::links().cannot("list", "the network links")?;
    let routes = netlink::routes(&links).cannot("list", "the routes")?;
    let release = Some(read("/etc/os-release")?).filter(|text| !text.is_empty());
    let memory_kib = read("/proc/meminfo")?
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok());
    let swap = |line: &str| {
        Some(
            String::from_utf8_lossy(&mounts::unescape(line.split_whitespace().next()?.as_bytes()))
                .into_owned(),
        )
    };
    let mount = |mount: mounts::Mount| Mount {
        path: mount.path.display().to_string(),
        source: mount.source,
        fs_type: mount.fs_type,
        options: mount.options,
    };
    let is_read_only = |directory: &&str| {
        let nearest = Path::new(directory).ancestors().find_map(|path| rustix::fs::statvfs(path).ok());
        nearest.is_some_and(|disk| disk.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY))
    };
    Ok(System {
        hostname: uname.nodename().to_string_lossy().into(),
        machine_id: read("/etc/machine-id")?.trim().into(),
        boot_id: read("/proc/sys/kernel/random/boot_id")?.trim().into(),
        architecture: uname.machine().to_string_lossy().into(),
        kernel: uname.release().to_string_lossy().into(),
        os_release: os_release(&release.map_or_else(|| read("/usr/lib/os-release"), Ok)?),
        systemd: Path::new("/run/systemd/system").is_dir(),
        cgroup_v2: Path::new("/sys/fs/cgroup/cgroup.controllers").exists(),
        cpus: rustix::thread::sched_getaffinity(None).cannot("count", "the processors")?.count(),
        memory_bytes: memory_kib.unwrap_or(0) * 1024,
        links: links.into_values().collect(),
        routes,
        swaps: read("/proc/swaps")?.lines().skip(1).filter_map(swap).collect(),
        mounts: mounts::table()?.into_iter().map(mount).collect(),
        read_only: ["/usr/local/bin", "/usr/libexec"]
            .into_iter()
            .filter(is_read_only)
            .map(String::from)
            .collect(),
        clock_ms: SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64),
    })
}

/// Empty when the file is not there.
fn read(path: &str) -> Result<String> {
    let bytes = if_there(std::fs::read(path)).cannot("read", path)?;
    Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
}

fn os_release(text: &str) -> BTreeMap<String, String> {
    let pairs = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (key.to_owned(), unquote(value))).collect()
}

fn unquote(value: &str) -> String {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    if let Some(literal) = inside('\'') {
        return literal.into();
    }
    let mut chars = inside('"').unwrap_or(value).chars();
    std::iter::from_fn(|| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) })).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn os_release_is_unquoted() {
        let release = super::os_release("# A=b\nID=rocky\n\nNAME=\"Rocky \\\"9\\\"\"\nLIKE='rhel fedora'\n");
        let pairs: Vec<_> = release.iter().map(|(key, value)| format!("{key}:{value}")).collect();
        assert_eq!(pairs, ["ID:rocky", "LIKE:rhel fedora", "NAME:Rocky \"9\""]);
    }
}
