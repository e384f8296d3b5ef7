//! The connections of one run, and its locks.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use futures_util::future::join_all;
use kubeplant_core::spec::{Access, Past, Pasts, Spec};
use kubeplant_core::world::vitals::Clock;
use kubeplant_core::{Finding, Findings, layout};
use kubeplant_protocol::{Command, ErrorKind, Request, Response, System};

use crate::failure::{Failure, Result};
use crate::now_ms;
use crate::remote::{Remote, command, unexpected};
use crate::ssh::{AccessError, Connector, Target};

pub struct Fleet {
    connector: Connector,
    hosts: BTreeMap<String, (Target, Remote)>,
    /// In whose name the hosts are locked.
    owner: OnceLock<String>,
}

fn target(access: &Access, bastion: Option<&Access>) -> Target {
    Target {
        name: access.name.clone(),
        address: access.address.clone(),
        port: access.port,
        user: access.user.clone(),
        key_file: access.key_file.clone(),
        password: access.password.clone(),
        become_password: access.become_password.clone(),
        ssh_args: access.ssh_args.clone(),
        executable: access.executable.clone(),
        timeout_seconds: access.timeout_seconds.into(),
        bastion: bastion.filter(|_| access.behind_bastion).map(|bastion| Box::new(target(bastion, None))),
        local: access.local,
    }
}

fn unreached(error: AccessError, host: &str) -> Finding {
    Finding::error(error.id, error.message).with_all("saw", error.evidence).fix(error.fix).on(host)
}

async fn lock(name: &str, remote: &Remote, owner: &str) -> Option<Finding> {
    let error = remote
        .connection
        .call(Request::Lock { path: layout::LOCK.into(), owner: owner.into() })
        .await
        .err()?;
    let finding = match &error.kind {
        ErrorKind::Locked { owner } if owner.trim().is_empty() => {
            Finding::error("run.locked", "another run holds the host")
        }
        ErrorKind::Locked { owner } => {
            Finding::error("run.locked", format!("another run holds the host: {}", owner.trim()))
        }
        _ => return Some(Failure::from(error).0.on(name)),
    };
    Some(finding.on(name).fix("wait for that run to end; its lock goes with it"))
}

impl Fleet {
    /// Connects to all hosts at once. There is one finding for each that was not reached.
    pub async fn connect(
        connector: Connector,
        hosts: &[Access],
        bastion: Option<&Access>,
    ) -> (Fleet, Vec<Finding>) {
        let targets: Vec<Target> = hosts.iter().map(|host| target(host, bastion)).collect();
        let results = join_all(targets.iter().map(|target| connector.connect(target))).await;
        let (mut hosts, mut findings) = (BTreeMap::new(), Vec::new());
        for (target, result) in targets.into_iter().zip(results) {
            match result {
                Ok(connection) => drop(hosts.insert(target.name.clone(), (target, Remote::new(connection)))),
                Err(error) => findings.push(unreached(error, &target.name)),
            }
        }
        (Fleet { connector, hosts, owner: OnceLock::new() }, findings)
    }

    /// Connects to a host again after its reboot, and takes its lock again.
    pub(crate) async fn reconnect(&self, name: &str) -> Result {
        let (target, remote) = self.host(name)?;
        remote.succeed_with(self.connector.connect(target).await.map_err(|error| unreached(error, name))?);
        let Some(owner) = self.owner.get() else { return Ok(()) };
        lock(name, remote.current(), owner).await.map_or(Ok(()), |finding| Err(finding.into()))
    }

    fn remotes(&self) -> impl Iterator<Item = (&String, &Remote)> {
        self.hosts.iter().map(|(name, (_, remote))| (name, remote.current()))
    }

    /// Locks the hosts in `first` one by one in sorted order, so that of two runs one gets all; then the rest.
    pub async fn lock(&self, first: &[&str], owner: &str) -> Findings {
        let owner = self.owner.get_or_init(|| owner.to_owned());
        let (ordered, rest): (Vec<_>, Vec<_>) =
            self.remotes().partition(|(name, _)| first.contains(&name.as_str()));
        for (name, remote) in ordered {
            if let Some(finding) = lock(name, remote, owner).await {
                return [finding].into_iter().collect();
            }
        }
        join_all(rest.into_iter().map(|(name, remote)| lock(name, remote, owner)))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// What each host was last brought to. Without an answer its defaults could change it, so that is a finding.
    pub async fn pasts(&self, spec: &Spec) -> (Pasts, Vec<Finding>) {
        let read = spec.hosts.iter().filter_map(|host| Some((host, self.remote(&host.name).ok()?))).map(
            async |(host, remote)| {
                let script = format!("({}); true", Past::script(&host.settings.bin_dir));
                (
                    &host.name,
                    remote
                        .run(Command {
                            timeout_seconds: 30,
                            interruptible: true,
                            ..command(["sh", "-c", &script])
                        })
                        .await,
                )
            },
        );
        let (mut pasts, mut findings) = (Pasts::new(), Vec::new());
        for (name, result) in join_all(read).await {
            match result {
                Ok(output) => pasts.extend(Past::read(&output).map(|past| (name.clone(), past))),
                Err(failure) => findings.push(failure.0.on(name)),
            }
        }
        (pasts, findings)
    }

    pub async fn systems(&self) -> (BTreeMap<String, System>, Vec<Finding>) {
        let gather = async |remote: &Remote| {
            let asked = now_ms();
            let Response::System(system) = remote.connection.call(Request::System).await? else {
                return Err(unexpected());
            };
            let error_ms = (now_ms() - asked) / 2;
            if let Ok(mut clock) = remote.clock.lock() {
                *clock = Clock { ahead_ms: system.clock_ms.saturating_sub(asked + error_ms), error_ms };
            }
            Ok(*system)
        };
        let results: Vec<Result<System>> = join_all(self.remotes().map(|(_, remote)| gather(remote))).await;
        let (mut systems, mut findings) = (BTreeMap::new(), Vec::new());
        for (name, result) in self.hosts.keys().zip(results) {
            match result {
                Ok(system) => drop(systems.insert(name.clone(), system)),
                Err(failure) => findings.push(failure.0.on(name)),
            }
        }
        (systems, findings)
    }

    fn host(&self, name: &str) -> Result<&(Target, Remote)> {
        self.hosts.get(name).ok_or_else(|| Failure::new(format!("{name} was not reached")))
    }

    pub(crate) fn remote(&self, name: &str) -> Result<&Remote> {
        Ok(self.host(name)?.1.current())
    }

    /// Ends the agents, which frees the locks.
    pub async fn close(&self) {
        join_all(self.remotes().map(|(_, remote)| remote.connection.close())).await;
    }
}
