//! A lab from its start to its removal.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::artifacts::{Artifacts, Source};
use crate::cgroup::{Group, Layout};
use crate::fault::{self, Fault};
use crate::host::Host;
use crate::inventory::{self, Roles};
use crate::lock::Lock;
use crate::namespace::Namespace;
use crate::network::{self, MAX_HOSTS, Subnet};
use crate::site::{self, Site};
use crate::{filter, mirror, system};

/// A named set of hosts on a network of their own.
#[derive(Debug)]
pub struct Lab {
    site: Site,
    /// Held by the handle that started the lab.
    owner: Option<Lock>,
}

/// A lab as [`Lab::list`] sees it.
#[derive(Debug)]
pub struct Summary {
    pub name: String,
    /// False for what a crash or a restart of the machine left behind.
    pub running: bool,
    pub hosts: Vec<Host>,
    pub faults: Vec<Fault>,
}

impl Lab {
    /// Starts a lab with fresh hosts and waits until they accept SSH. Dropping it takes it down, unless
    /// [`keep`](Self::keep) was called.
    ///
    /// It builds the artifacts if need be, replaces an earlier lab of this name, and removes every lab
    /// whose process died without keeping it. A name that a living process holds is refused.
    pub fn start(name: &str, hosts: u32) -> Result<Self> {
        Self::start_from(name, hosts, Source::detect()?)
    }

    /// Like [`start`](Self::start), with the source chosen by the caller.
    pub fn start_from(name: &str, hosts: u32, source: Source) -> Result<Self> {
        Self::start_with(name, hosts, || Artifacts::build(source, |_, _| ()))
    }

    /// Like [`start`](Self::start), with [equipped](Artifacts::equipped) hosts.
    pub fn start_equipped(name: &str, hosts: u32) -> Result<Self> {
        Self::start_with(name, hosts, || Artifacts::build(Source::detect()?, |_, _| ())?.equipped())
    }

    /// Like [`Lab::start`], with Docker on each host.
    pub fn start_with_docker(name: &str, hosts: u32) -> Result<Self> {
        Self::start_with(name, hosts, || Artifacts::build(Source::detect()?, |_, _| ())?.with_docker())
    }

    fn start_with(name: &str, hosts: u32, build: impl FnOnce() -> Result<Artifacts>) -> Result<Self> {
        ensure!(hosts <= MAX_HOSTS, "a lab has at most {MAX_HOSTS} hosts");
        let site = Site::new(name)?;
        // A machine that cannot run hosts is refused before minutes go into building.
        Layout::prepare()?;
        let artifacts = build()?;
        let lab = Self { owner: Some(claim(&site)?), site };
        lab.create(&artifacts, hosts).with_context(|| format!("cannot start the lab {name}"))?;
        Ok(lab)
    }

    fn create(&self, artifacts: &Artifacts, hosts: u32) -> Result<()> {
        let site = &self.site;
        let lock = site.lock()?;
        system::make_dir(&site.dir())?;
        system::link(&artifacts.root, &site.path("root"))?;
        inventory::create(site, artifacts)?;
        network::create(site)?;
        if let Some(artifacts) = &artifacts.mirror {
            mirror::create(site, artifacts)?;
            mirror::start(site)?;
        }
        for _ in 0..hosts {
            Host::create(site, Subnet::Local, None)?.power_on()?;
        }
        drop(lock);
        self.hosts().iter().try_for_each(Host::wait_for_sshd)
    }

    /// A handle on a running lab. Dropping it leaves the lab as it is.
    pub fn open(name: &str) -> Result<Self> {
        let site = Site::new(name)?;
        ensure!(
            site.namespace().exists(),
            "no lab named {name} is running; `kubeplant-lab up {name}` starts one"
        );
        Ok(Self { site, owner: None })
    }

    pub fn list() -> Result<Vec<Summary>> {
        let summary = |site: Site| {
            let (running, hosts, faults) = (site.namespace().exists(), Host::all(&site), fault::load(&site)?);
            Ok(Summary { name: site.name, running, hosts, faults })
        };
        Site::all()?.into_iter().map(summary).collect()
    }

    /// Waits for a machine-wide lock, by which tests run one cluster at a time. Nothing else takes it.
    pub fn exclusive() -> Result<Lock> {
        site::home()?;
        Lock::wait(Path::new("/run/kubeplant-lab.lock"))
    }

    /// Lets the lab outlive this handle and this process.
    pub fn keep(&self) -> Result<()> {
        system::write(&self.site.path("kept"), "")
    }

    /// Ends the lab's processes and removes its disks and its network.
    pub fn down(&self) -> Result<()> {
        remove(&self.site)
    }

    /// Takes down the lab of this name in whatever state it is. Says whether there was one.
    pub fn remove(name: &str) -> Result<bool> {
        let site = Site::new(name)?;
        let existed = site.dir().exists();
        remove(&site).map(|()| existed)
    }

    /// Adds and boots the next host, nodeI at 192.0.2.(10+I).
    pub fn add_host(&self) -> Result<Host> {
        self.add(Subnet::Local, None)
    }

    /// Adds and boots the next host on the second subnet, at 198.51.100.(10+I), one router away.
    pub fn add_remote_host(&self) -> Result<Host> {
        self.add(Subnet::Remote, None)
    }

    /// Adds and boots the next host as a virtual machine. Its first use on a machine builds its files.
    pub fn add_machine(&self) -> Result<Host> {
        self.add(Subnet::Local, Some(&Artifacts::machine()?))
    }

    /// Adds and boots a host that runs nothing but sshd, and so takes none of the machine's inotify instances.
    /// It can be checked, but not installed, and is entered only over SSH.
    pub fn add_light_host(&self) -> Result<Host> {
        let lock = self.site.lock()?;
        let host = Host::create(&self.site, Subnet::Local, None)?;
        host.make_light()?;
        drop(lock);
        host.start().map(|()| host)
    }

    fn add(&self, subnet: Subnet, machine: Option<&Path>) -> Result<Host> {
        let lock = self.site.lock()?;
        let host = Host::create(&self.site, subnet, machine)?;
        drop(lock);
        host.start().map(|()| host)
    }

    /// Host nodeI, counted from 1. If there is none, using it fails.
    pub fn host(&self, index: u32) -> Host {
        Host::new(&self.site, index)
    }

    pub fn hosts(&self) -> Vec<Host> {
        Host::all(&self.site)
    }

    /// A program in the lab's namespace, at 192.0.2.1, with no proxy variables. It has no route out.
    pub fn outside(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.site.namespace().command(program);
        for name in ["http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        command
    }

    /// A program where this lab's source is within reach: [`outside`](Self::outside) when it has a
    /// mirror, and in the machine's own network for upstream. The inventory works from both.
    pub fn operator(&self, program: impl AsRef<OsStr>) -> Command {
        match self.source() {
            Source::Packages => self.outside(program),
            Source::Upstream => Command::new(program),
        }
    }

    /// Runs `work` on a thread in the lab's namespace. Sockets that it opens stay there.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        self.site.namespace().within(work)
    }

    pub fn name(&self) -> &str {
        &self.site.name
    }

    pub fn source(&self) -> Source {
        if mirror::exists(&self.site) { Source::Packages } else { Source::Upstream }
    }

    /// The lab's folder, which goes when the lab does.
    pub fn dir(&self) -> PathBuf {
        self.site.dir()
    }

    /// The private key that logs in as root on every host.
    pub fn key(&self) -> PathBuf {
        self.site.path("key")
    }

    pub fn known_hosts(&self) -> PathBuf {
        self.site.path("known_hosts")
    }

    /// For `ssh -F`: reaches a host by its address, from any namespace.
    pub fn ssh_config(&self) -> PathBuf {
        self.site.path("ssh_config")
    }

    /// The YAML for `group_vars/all` that fits an inventory to these hosts and this source.
    pub fn vars(&self) -> Result<String> {
        system::read(self.site.path("vars.yml"))
    }

    /// Writes `hosts.ini` and `group_vars/all/lab.yml` into `dir`, and returns the path of the first.
    pub fn write_inventory(&self, dir: &Path, roles: &Roles) -> Result<PathBuf> {
        inventory::write(&self.site, dir, roles)
    }

    /// Adds a fault. It lasts until [`heal`](Self::heal), also across reboots.
    pub fn inject(&self, fault: &Fault) -> Result<()> {
        let _lock = self.site.lock()?;
        fault.check(&self.site)?;
        let mut faults = fault::load(&self.site)?;
        faults.push(fault.clone());
        self.set_faults(&faults)
    }

    /// Ends every fault. Stopped hosts stay off.
    pub fn heal(&self) -> Result<()> {
        let _lock = self.site.lock()?;
        self.set_faults(&[])
    }

    fn set_faults(&self, faults: &[Fault]) -> Result<()> {
        filter::apply(&self.site, faults)?;
        fault::save(&self.site, faults)?;
        if faults.contains(&Fault::StopMirror) { mirror::stop(&self.site) } else { mirror::start(&self.site) }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if self.owner.is_some() && !self.site.is_kept() {
            // What cannot be removed now is tried again, and reported, by the next start.
            let _ = self.down();
        }
    }
}

/// Takes a name, and removes what it and all abandoned labs left.
fn claim(site: &Site) -> Result<Lock> {
    // One at a time, or a name that is being swept would look as if it were in use.
    let _sweeping = Lock::wait(&site.home.join("locks/sweep"))?;
    let owner =
        site.claim()?.with_context(|| format!("the lab {} is in use by a running process", site.name))?;
    remove(site)?;
    for other in Site::all()? {
        if let Some(_owner) = other.claim()?
            && !other.is_kept()
        {
            remove(&other)?;
        }
    }
    Ok(owner)
}

fn remove(site: &Site) -> Result<()> {
    let _lock = site.lock()?;
    let steps = || {
        system::remove_file(&site.path("kept"))?;
        // Processes go before the network, so that the operator's connections are closed, not left hanging.
        for dir in system::folders(&site.dir())? {
            Group::of(dir.clone()).destroy()?;
            Namespace::at(dir.join("net")).remove()?;
        }
        site.namespace().remove()?;
        system::remove_dir(&site.dir())
    };
    // The children of a killed `up` may write here for a moment longer.
    let began = Instant::now();
    loop {
        match steps() {
            Err(_) if began.elapsed() < Duration::from_secs(5) => {
                std::thread::sleep(Duration::from_millis(100))
            }
            other => return other.with_context(|| format!("cannot take down the lab {}", site.name)),
        }
    }
}
