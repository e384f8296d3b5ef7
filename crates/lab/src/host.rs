//! One test host: its disk, its power, and programs on it.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::cgroup::{Group, Layout};
use crate::namespace::Namespace;
use crate::network::{self, MAX_HOSTS, Subnet};
use crate::site::Site;
use crate::{filter, machine, system};

/// A handle on a host. It stays valid across reboots.
#[derive(Clone, Debug)]
pub struct Host {
    site: Site,
    index: u32,
}

impl Host {
    pub(crate) fn new(site: &Site, index: u32) -> Self {
        Self { site: site.clone(), index }
    }

    pub(crate) fn all(site: &Site) -> Vec<Self> {
        (1..=MAX_HOSTS).map(|index| Self::new(site, index)).take_while(|host| host.dir().exists()).collect()
    }

    /// Makes the disk of the lab's next host: a virtual machine, if it is given the product for one. The caller
    /// holds the lab's lock.
    pub(crate) fn create(site: &Site, subnet: Subnet, machine: Option<&Path>) -> Result<Self> {
        let host = Self::new(site, Self::all(site).last().map_or(1, |last| last.index + 1));
        ensure!(host.index <= MAX_HOSTS, "a lab has at most {MAX_HOSTS} hosts");
        let partial = site.path("node.partial");
        system::remove_dir(&partial)?;
        fs::create_dir(&partial).with_context(|| format!("cannot create {}", partial.display()))?;
        let mut disk = system::tool("bash");
        disk.args(["-c", include_str!("../shell/disk.sh"), "disk"]).arg(&partial).arg(host.name());
        disk.arg(site.path("root/fs")).arg(subnet.gateway().to_string()).arg(site.path("key.pub"));
        system::run(&format!("make the disk of {}", host.name()), &mut disk)?;
        if let Some(product) = machine {
            machine::make_disk(&partial, product, subnet.address(host.index), subnet.gateway())?;
        }
        if subnet == Subnet::Remote {
            system::write(&partial.join("remote"), "")?;
        }
        let key = system::read(partial.join("upper/etc/ssh/ssh_host_ed25519_key.pub"))?;
        let known = system::read(site.path("known_hosts"))?;
        system::write(&site.path("known_hosts"), &format!("{known}{} {key}", subnet.address(host.index)))?;
        fs::rename(&partial, host.dir())
            .with_context(|| format!("cannot create {}", host.dir().display()))?;
        Ok(host)
    }

    /// Has the host boot into sshd alone.
    pub(crate) fn make_light(&self) -> Result<()> {
        let (upper, program) = (self.dir().join("upper"), "usr/local/bin/systemctl");
        system::make_dir(&upper.join("usr/local/bin"))?;
        system::write(&upper.join(program), include_str!("../shell/systemctl.sh"))?;
        fs::set_permissions(upper.join(program), fs::Permissions::from_mode(0o755))?;
        system::write(&upper.join("etc/light"), "")
    }

    /// The I of nodeI.
    pub fn index(&self) -> u32 {
        self.index
    }

    pub fn name(&self) -> String {
        format!("node{}", self.index)
    }

    pub fn address(&self) -> Ipv4Addr {
        self.subnet().address(self.index)
    }

    /// Whether it is a virtual machine, with a kernel and a clock of its own.
    pub fn is_machine(&self) -> bool {
        self.dir().join("machine").is_symlink()
    }

    pub fn is_running(&self) -> bool {
        self.group().is_running()
    }

    /// A program on the host, run as root in `/` with a clean environment. It does not use the network,
    /// so it works under any fault. It exits with 125 if the host is off. A virtual machine is entered over SSH.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        if self.is_machine() {
            return machine::command(&self.site, self.address(), program.as_ref());
        }
        let mut command = system::tool("sh");
        command.args(["-c", include_str!("../shell/enter.sh"), "enter"]).arg(self.dir()).arg(program);
        command.env("HOME", "/root");
        command
    }

    /// Runs a script with `bash -e` and returns its standard output. An error holds its standard error.
    pub fn sh(&self, script: &str) -> Result<String> {
        let what = format!("run `{}` on {}", script.trim(), self.name());
        system::run(&what, self.command("bash").args(["-ec", script]))
    }

    /// Runs `work` on a thread in the host's network. Sockets that it opens stay there.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        ensure!(
            !self.is_machine(),
            "{} is a virtual machine, whose network no thread can enter",
            self.name()
        );
        self.namespace().within(work)
    }

    /// Cuts the power: nothing shuts down, and peers hear no goodbye. The disk is kept.
    pub fn stop(&self) -> Result<()> {
        let _lock = self.site.lock()?;
        self.ensure_exists()?;
        self.power_off()
    }

    /// Boots the host unless it is running, and waits for its sshd.
    pub fn start(&self) -> Result<()> {
        {
            let _lock = self.site.lock()?;
            self.ensure_exists()?;
            if !self.is_running() {
                self.power_off()?;
                self.power_on()?;
            }
        }
        self.wait_for_sshd()
    }

    /// A power cycle: the disk is kept; processes, /run, the network, sysctls and the boot id are new.
    pub fn reboot(&self) -> Result<()> {
        self.stop()?;
        self.start()
    }

    pub(crate) fn ensure_exists(&self) -> Result<()> {
        ensure!(self.dir().exists(), "the lab {} has no {}", self.site.name, self.name());
        Ok(())
    }

    fn power_off(&self) -> Result<()> {
        network::unplug(&self.site, self)?;
        self.group().destroy()
    }

    pub(crate) fn power_on(&self) -> Result<()> {
        let layout = Layout::prepare()?;
        network::plug(&self.site, self)?;
        filter::connect(&self.site, self)?;
        let (dir, fs) = (self.dir().display().to_string(), self.site.path("root/fs").display().to_string());
        let (name, net) = (self.name(), format!("--net={}", self.namespace().path().display()));
        let (mac, mut launcher) = (network::mac(self.address()), vec!["nsenter", &net]);
        // setsid forks PID 1 and leaves, so the host's cgroup holds nothing but the host.
        if self.is_machine() {
            launcher.extend(["setsid", "--fork", "bash", "-c", machine::BOOT, "boot", &dir, &mac]);
        } else {
            launcher.extend(["unshare", "--cgroup", "--mount", "--uts", "--ipc", "--pid"]);
            launcher.extend(["setsid", "--fork", "bash", "-c", include_str!("../shell/boot.sh"), "boot"]);
            launcher.extend([dir.as_str(), &name, &fs].into_iter().chain(layout.v1_names()));
        }
        self.group().launch(&layout, &launcher, &self.log()).with_context(|| format!("cannot boot {name}"))
    }

    /// Asks over the host's loopback, which no fault touches. A virtual machine's is out of reach.
    pub(crate) fn wait_for_sshd(&self) -> Result<()> {
        let (from, address) = match self.is_machine() {
            true => (self.site.namespace(), self.address()),
            false => (self.namespace(), Ipv4Addr::LOCALHOST),
        };
        let greeted = || {
            let mut stream = TcpStream::connect_timeout(&(address, 22).into(), Duration::from_secs(1))?;
            stream.set_read_timeout(Some(Duration::from_secs(20)))?;
            stream.read_exact(&mut [0; 4])
        };
        let waited = system::wait_for("sshd", || {
            ensure!(self.is_running(), "its PID 1 ended; {}", system::tail(&self.log()));
            Ok(from.within(greeted)?.is_ok())
        });
        waited.with_context(|| {
            let journal = self.sh("journalctl --boot --lines 20 --no-pager");
            let journal = journal.map(|lines| format!("; its journal ends:\n{lines}")).unwrap_or_default();
            format!("{} did not boot{journal}", self.name())
        })
    }

    pub(crate) fn subnet(&self) -> Subnet {
        if self.dir().join("remote").exists() { Subnet::Remote } else { Subnet::Local }
    }

    pub(crate) fn namespace(&self) -> Namespace {
        Namespace::at(self.dir().join("net"))
    }

    fn group(&self) -> Group {
        Group::of(self.dir())
    }

    fn log(&self) -> PathBuf {
        self.dir().join("boot.log")
    }

    fn dir(&self) -> PathBuf {
        self.site.path(&self.name())
    }
}
