//! What is left after a crash goes away, and nothing else does.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use kubeplant_lab::{Lab, Source};

use crate::{Cleanup, cli, name, stdout};

/// A cgroup can only go when its processes have.
fn cgroups(lab: &Path) -> Result<Vec<PathBuf>> {
    Ok(fs::read_to_string(lab.join("node1/cgroups"))?.lines().map(PathBuf::from).collect())
}

fn assert_gone(lab: &Path, cgroups: &[PathBuf]) -> Result<()> {
    assert!(!cgroups.is_empty() && cgroups.iter().all(|group| !group.exists()), "{cgroups:?}");
    assert!(!lab.exists());
    assert!(!fs::read_to_string("/proc/self/mountinfo")?.contains(&format!("{}/", lab.display())));
    Ok(())
}

#[test]
fn the_next_start_removes_a_killed_lab_and_spares_a_kept_one() -> Result<()> {
    let (Cleanup(killed), Cleanup(kept)) = (&Cleanup(name("killed")), &Cleanup(name("kept")));
    let lab = Lab::start_from(kept, 1, Source::Upstream)?;
    lab.keep()?;
    let labs = lab.dir().with_file_name("");
    let dir = labs.join(killed);
    drop(lab);

    let mut up = cli(&["up", killed, "--hosts", "200", "--source", "upstream"]).spawn()?;
    while !dir.join("node2").exists() {
        ensure!(up.try_wait()?.is_none(), "`up` ended early");
        std::thread::sleep(Duration::from_millis(5));
    }
    let groups = cgroups(&dir);
    up.kill()?;
    up.wait()?;

    // A child that `up` had forked but not yet started may hold its lock for an instant.
    let owner = fs::File::open(labs.join(format!("../locks/{killed}.owner")))?;
    owner.lock()?;
    owner.unlock()?;

    let _next = Lab::start_from(&name("next"), 0, Source::Upstream)?;
    assert_gone(&dir, &groups?)?;
    assert_eq!(Lab::open(kept)?.host(1).sh("hostname")?, "node1\n");
    Ok(())
}

#[test]
fn up_replaces_a_lab_but_ends_no_process_of_the_operators() -> Result<()> {
    let Cleanup(name) = &Cleanup(name("again"));
    let up = || stdout(&mut cli(&["up", name, "--hosts", "1", "--source", "upstream"]));
    up()?;
    let lab = Lab::open(name)?;
    lab.host(1).sh("touch /etc/mark")?;
    let old = cgroups(&lab.dir())?;
    let mut bystander = lab.outside("cat").stdin(Stdio::piped()).spawn()?;

    up()?;
    lab.host(1).sh("test ! -e /etc/mark")?;
    assert!(old.iter().all(|group| !group.exists()));
    let new = cgroups(&lab.dir())?;
    lab.down()?;
    assert_gone(&lab.dir(), &new)?;
    assert!(bystander.wait()?.success());
    Ok(())
}

#[test]
fn hosts_stay_below_the_callers_cgroup_and_boot_again_after_halting_themselves() -> Result<()> {
    let lab = Lab::start_from(&name("halt"), 1, Source::Upstream)?;
    let groups = cgroups(&lab.dir())?;
    let own = std::process::id().to_string();
    let holds_us = |group: PathBuf| {
        fs::read_to_string(group.join("cgroup.procs")).is_ok_and(|list| list.lines().any(|pid| pid == own))
    };
    for group in &groups {
        assert!(
            holds_us(group.with_file_name("")) || holds_us(group.with_file_name("kubeplant-lab.callers"))
        );
    }

    let host = lab.host(1);
    // The command may die with the host, so its status says nothing.
    host.command("systemctl").args(["exit", "--force"]).output()?;
    for _ in 0..6000 {
        if host.is_running() {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    assert!(!host.is_running());
    host.start()?;
    assert_eq!(host.sh("hostname")?, "node1\n");
    assert!(groups.iter().all(|group| !group.exists()));
    Ok(())
}
