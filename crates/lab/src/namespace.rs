//! A network namespace that is kept alive by a mount in the lab's folder.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::mount::{UnmountFlags, unmount};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::system;

#[derive(Debug)]
pub struct Namespace(PathBuf);

impl Namespace {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn create(&self) -> Result<()> {
        system::write(&self.0, "")?;
        let mut unshare = system::tool("unshare");
        unshare.arg(format!("--net={}", self.0.display())).args(["ip", "link", "set", "lo", "up"]);
        system::run("make a network namespace", &mut unshare).map(drop)
    }

    pub fn exists(&self) -> bool {
        const NSFS_MAGIC: rustix::fs::FsWord = 0x6e73_6673;
        rustix::fs::statfs(&self.0).is_ok_and(|fs| fs.f_type == NSFS_MAGIC)
    }

    pub fn remove(&self) -> Result<()> {
        if self.exists() {
            unmount(&self.0, UnmountFlags::DETACH)
                .with_context(|| format!("cannot unmount {}", self.0.display()))?;
        }
        system::remove_file(&self.0)
    }

    /// A command that runs in this namespace, or fails if the namespace is gone.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.0.display())).arg("--").arg(program);
        command
    }

    /// Runs shell commands with the machine's tools, and stops at the first that fails.
    pub fn sh(&self, what: &str, script: &str) -> Result<String> {
        system::run(what, self.command("sh").args(["-ec", script]).env_clear().env("PATH", system::PATH))
    }

    /// Runs `work` on a thread in this namespace. Sockets that it opens stay there.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        let enter = || -> std::io::Result<T> {
            move_into_link_name_space(File::open(&self.0)?.as_fd(), Some(LinkNameSpaceType::Network))?;
            Ok(work())
        };
        std::thread::scope(|scope| scope.spawn(enter).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .with_context(|| format!("cannot enter the network namespace {}", self.0.display()))
    }
}
