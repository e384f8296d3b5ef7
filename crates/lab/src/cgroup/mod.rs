//! The cgroups that hold a lab's processes.
//!
//! There are no pid files. A host or the mirror gets a cgroup with a random name, which is recorded
//! before it is made and joined before anything runs. So whatever a crash leaves can be found, and
//! nothing else can be taken for it.

mod layout;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

pub use self::layout::Layout;
use crate::system;

const PREFIX: &str = "kubeplant-lab-";

/// The processes of one host or mirror, recorded in its folder: `cgroups` lists their cgroup in every
/// hierarchy, and `cgroup` links to the one that systemd manages.
pub struct Group(PathBuf);

impl Group {
    pub fn of(dir: PathBuf) -> Self {
        Self(dir)
    }

    /// Runs `launcher` in a new cgroup below the caller's. It must leave its work in the background.
    pub fn launch(&self, layout: &Layout, launcher: &[&str], log: &Path) -> Result<()> {
        let name = format!("{PREFIX}{}", system::read("/proc/sys/kernel/random/uuid")?.trim());
        let groups: Vec<PathBuf> = layout.parents().map(|parent| parent.join(&name)).collect();
        let record: String = groups.iter().map(|group| format!("{}\n", group.display())).collect();
        system::write(&self.0.join("cgroups"), &record)?;
        system::link(&layout.managed().join(&name), &self.0.join("cgroup"))?;
        for group in &groups {
            layout.create(group)?;
        }
        let output = File::create(log).with_context(|| format!("cannot create {}", log.display()))?;
        let join = r#"while read -r group; do echo $$ >"$group/cgroup.procs"; done <"$0"; exec "$@""#;
        let status = system::tool("sh")
            .args(["-ec", join])
            .arg(self.0.join("cgroups"))
            .args(launcher)
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .status()
            .context("cannot run sh")?;
        ensure!(status.success(), "cannot start ({status}); {}", system::tail(log));
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        // PID 1 moves from the top to init.scope once; looking in that order cannot miss it.
        let top = self.0.join("cgroup");
        !members(&top).is_empty() || !members(&top.join("init.scope")).is_empty()
    }

    /// Kills every process in the group and removes its cgroups.
    pub fn destroy(&self) -> Result<()> {
        let path = self.0.join("cgroups");
        let record = system::read_if_present(&path)?.unwrap_or_default();
        let mut groups = Vec::new();
        for line in record.lines() {
            let name = line.rsplit('/').next().filter(|name| name.starts_with(PREFIX));
            let name = name.with_context(|| format!("{}: {line:?} is not a lab's cgroup", path.display()))?;
            groups.push((Path::new(line), name));
        }
        system::wait_for(&format!("the processes in the cgroups of {} to end", path.display()), || {
            let mut gone = true;
            for (group, name) in &groups {
                gone &= clear(group, name)?;
            }
            Ok(gone)
        })?;
        system::remove_file(&self.0.join("cgroup"))?;
        system::remove_file(&path)
    }
}

fn members(group: &Path) -> Vec<Pid> {
    let list = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
    list.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// One pass over a tree of cgroups. Says whether it is gone.
fn clear(group: &Path, name: &str) -> Result<bool> {
    for pid in members(group) {
        kill(pid, name)?;
    }
    // On cgroup v1 a frozen process does not die. Other hierarchies have no such file.
    if group.join("freezer.state").exists() {
        let _ = fs::write(group.join("freezer.state"), "THAWED");
    }
    for child in system::folders(group)? {
        clear(&child, name)?;
    }
    match rustix::fs::rmdir(group) {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::BUSY) => Ok(false),
        Err(error) => Err(error).context(format!("cannot remove the cgroup {}", group.display())),
    }
}

/// Pins the process before checking its cgroup, so that a number that was just reused is left alone.
fn kill(pid: Pid, group_name: &str) -> Result<()> {
    let killed = pidfd_open(pid, PidfdFlags::empty()).and_then(|process| {
        let groups = fs::read_to_string(format!("/proc/{}/cgroup", pid.as_raw_pid())).unwrap_or_default();
        if groups.contains(group_name) { pidfd_send_signal(process, Signal::KILL) } else { Ok(()) }
    });
    match killed {
        // Kernels differ in what they say of a process that has just ended.
        Ok(()) | Err(Errno::SRCH | Errno::NOENT | Errno::INVAL) => Ok(()),
        Err(error) => Err(error).context(format!("cannot kill process {}", pid.as_raw_pid())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_outside_the_group_is_not_killed_whatever_the_records_say() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let mut bystander = system::tool("cat").stdin(Stdio::piped()).spawn()?;
        kill(Pid::from_child(&bystander), "kubeplant-lab-gone")?;

        let foreign = dir.path().join("foreign");
        system::make_dir(&foreign)?;
        system::write(&foreign.join("cgroup.procs"), &bystander.id().to_string())?;
        system::write(&dir.path().join("cgroups"), &foreign.display().to_string())?;
        let error = Group::of(dir.path().into()).destroy().unwrap_err().to_string();
        assert!(error.contains("is not a lab's cgroup"), "{error}");

        assert!(bystander.wait()?.success());
        Ok(())
    }
}
