//! The caller's place in the machine's cgroups, on v1 and v2. Hosts go below it, so they keep its limits.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::system;

/// What kubelet cannot do without.
const V1_NEEDS: [&str; 8] =
    ["name=systemd", "cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "pids"];
const V2_NEEDS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

/// On v2, where the processes of the caller's cgroup go, since one that has any cannot pass controllers on.
const CALLERS: &str = "kubeplant-lab.callers";

#[derive(Debug, PartialEq)]
pub struct Hierarchy {
    /// As in /proc/self/cgroup, or "unified".
    controllers: String,
    parent: PathBuf,
}

#[derive(Debug, PartialEq)]
pub enum Layout {
    V1 { systemd: PathBuf, hierarchies: Vec<Hierarchy> },
    V2 { parent: PathBuf },
}

impl Layout {
    /// Finds the caller's cgroups and makes them ready for children.
    pub fn prepare() -> Result<Self> {
        let layout =
            Self::parse(&system::read("/proc/self/cgroup")?, &system::read("/proc/self/mountinfo")?)?;
        if let Self::V2 { parent } = &layout {
            delegate(parent)?;
        }
        Ok(layout)
    }

    fn parse(cgroups: &str, mounts: &str) -> Result<Self> {
        let mut hierarchies: Vec<Hierarchy> =
            cgroups.lines().filter_map(|line| locate(line, mounts)).collect();
        let find = |controller: &str| {
            let has =
                |hierarchy: &&Hierarchy| hierarchy.controllers.split(',').any(|name| name == controller);
            hierarchies.iter().find(has).map(|hierarchy| hierarchy.parent.clone())
        };
        if let (Some(mut parent), None) = (find("unified"), find("memory").or_else(|| find("cpu"))) {
            if parent.ends_with(CALLERS) {
                parent.pop();
            }
            return Ok(Self::V2 { parent });
        }
        let missing: Vec<&str> = V1_NEEDS.into_iter().filter(|name| find(name).is_none()).collect();
        let Some(systemd) = find("name=systemd").filter(|_| missing.is_empty()) else {
            bail!("hosts need cgroup v2, or these cgroup v1 hierarchies mounted: {}", missing.join(", "));
        };
        hierarchies.sort_by(|a, b| a.controllers.cmp(&b.controllers));
        Ok(Self::V1 { systemd, hierarchies })
    }

    /// The caller's cgroup in the hierarchy where a host's systemd keeps track of processes.
    pub fn managed(&self) -> &Path {
        match self {
            Self::V1 { systemd: parent, .. } | Self::V2 { parent } => parent,
        }
    }

    pub fn parents(&self) -> impl Iterator<Item = &Path> {
        let others = self.v1().iter().map(|hierarchy| hierarchy.parent.as_path());
        std::iter::once(self.managed()).chain(others.filter(|parent| *parent != self.managed()))
    }

    /// The hierarchies that a host mounts; none on v2.
    pub fn v1_names(&self) -> impl Iterator<Item = &str> {
        self.v1().iter().map(|hierarchy| hierarchy.controllers.as_str())
    }

    fn v1(&self) -> &[Hierarchy] {
        match self {
            Self::V1 { hierarchies, .. } => hierarchies,
            Self::V2 { .. } => &[],
        }
    }

    pub fn create(&self, group: &Path) -> Result<()> {
        fs::create_dir(group).with_context(|| format!("cannot create the cgroup {}", group.display()))?;
        // A new v1 cpuset is empty, and takes no process until it is filled.
        for file in ["cpuset.cpus", "cpuset.mems"] {
            if matches!(self, Self::V1 { .. }) && group.join(file).exists() {
                fs::write(group.join(file), system::read(group.with_file_name(file))?)
                    .with_context(|| format!("cannot set {file} of {}", group.display()))?;
            }
        }
        Ok(())
    }
}

/// The folder for a line of /proc/self/cgroup, if its hierarchy is mounted.
fn locate(line: &str, mounts: &str) -> Option<Hierarchy> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    mounts.lines().rev().find_map(|mount| {
        let (place, kind) = mount.split_once(" - ")?;
        let (place, kind): (Vec<&str>, Vec<&str>) = (place.split(' ').collect(), kind.split(' ').collect());
        let (&[_, _, _, root, point, ..], &[kind, _, options]) = (&place[..], &kind[..]) else { return None };
        let controllers = match kind {
            "cgroup2" if controllers.is_empty() => "unified",
            "cgroup"
                if controllers.split(',').all(|name| options.split(',').any(|option| option == name)) =>
            {
                controllers
            }
            _ => return None,
        };
        let parent = Path::new(point).join(Path::new(path).strip_prefix(root).ok()?);
        point.starts_with("/sys/fs/cgroup").then(|| Hierarchy { controllers: controllers.into(), parent })
    })
}

/// Makes a v2 cgroup pass its controllers on to its children.
fn delegate(parent: &Path) -> Result<()> {
    let lacking = |list: &str| {
        V2_NEEDS.into_iter().filter(|need| !list.split_whitespace().any(|c| c == *need)).collect::<Vec<_>>()
    };
    let control = parent.join("cgroup.subtree_control");
    if lacking(&system::read(&control)?).is_empty() {
        return Ok(());
    }
    let available = system::read(parent.join("cgroup.controllers"))?;
    ensure!(
        lacking(&available).is_empty(),
        "the cgroup {} lacks controllers that hosts need: {}. Run this command through scripts/as-root, \
         or in a cgroup that has them: systemd-run --scope -p Delegate=yes COMMAND",
        parent.display(),
        lacking(&available).join(", ")
    );
    let wanted: String = available.split_whitespace().map(|name| format!("+{name} ")).collect();
    // Only the machine's root cgroup, which has no type, is exempt from the rule.
    let must_be_empty = parent.join("cgroup.type").exists();
    system::wait_for(&format!("the processes of {} to move into {CALLERS}", parent.display()), || {
        if must_be_empty {
            system::make_dir(&parent.join(CALLERS))?;
            for pid in system::read(parent.join("cgroup.procs"))?.lines() {
                // A process may have ended; one that stays shows as a busy cgroup below.
                let _ = fs::write(parent.join(CALLERS).join("cgroup.procs"), pid);
            }
        }
        match fs::write(&control, &wanted) {
            Err(error) if error.kind() == std::io::ErrorKind::ResourceBusy => Ok(false),
            other => {
                other.map(|()| true).with_context(|| format!("cannot write {wanted}to {}", control.display()))
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2_MOUNT: &str = "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n";

    fn v1(root: &str, names: &[&str]) -> Result<Layout> {
        let cgroups: String = names.iter().map(|name| format!("1:{name}:/docker/c1/job\n")).collect();
        let mount = |name: &&str| {
            format!(
                "1 1 0:1 {root} /sys/fs/cgroup/{} rw - cgroup cgroup rw,{name}\n",
                name.replace("name=", "")
            )
        };
        Layout::parse(&(cgroups + "2:rdma:/\n0::/\n"), &names.iter().map(mount).collect::<String>())
    }

    #[test]
    fn v1_follows_joint_controllers_and_a_containers_mount_root() -> Result<()> {
        let names = ["cpu,cpuacct", "cpuset", "devices", "freezer", "memory", "name=systemd", "pids"];
        let layout = v1("/docker/c1", &names)?;
        assert_eq!(layout.managed(), Path::new("/sys/fs/cgroup/systemd/job"));
        assert_eq!(layout.v1_names().collect::<Vec<_>>(), names);
        assert_eq!(layout.parents().nth(1), Some(Path::new("/sys/fs/cgroup/cpu,cpuacct/job")));
        assert!(v1("/", &names[2..]).unwrap_err().to_string().ends_with("mounted: cpu, cpuacct, cpuset"));
        Ok(())
    }

    #[test]
    fn v2_does_not_nest_deeper_once_the_caller_has_moved() -> Result<()> {
        for own in ["0::/run.scope\n", "0::/run.scope/kubeplant-lab.callers\n"] {
            assert_eq!(
                Layout::parse(own, V2_MOUNT)?,
                Layout::V2 { parent: "/sys/fs/cgroup/run.scope".into() }
            );
        }
        Ok(())
    }

    #[test]
    fn v2_names_the_controllers_that_are_missing() -> Result<()> {
        let dir = tempfile::tempdir()?;
        fs::write(dir.path().join("cgroup.subtree_control"), "")?;
        fs::write(dir.path().join("cgroup.controllers"), "cpu memory pids\n")?;
        let error = delegate(dir.path()).unwrap_err().to_string();
        assert!(error.contains("hosts need: cpuset.") && error.contains("Delegate=yes"), "{error}");
        Ok(())
    }
}
