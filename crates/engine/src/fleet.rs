//! The connections of one run, and its locks.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use kubeplant_core::spec::Access;
use kubeplant_core::world::vitals::Clock;
use kubeplant_core::{Finding, Findings, layout};
use kubeplant_protocol::{ErrorKind, Request, Response, System};

use crate::failure::{Failure, Result};
use crate::remote::{Remote, unexpected};
use crate::ssh::{Connector, Target};

#[derive(Default)]
pub struct Fleet {
    remotes: BTreeMap<String, Remote>,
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

fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

impl Fleet {
    /// Connects to all hosts at once. There is one finding for each that was not reached.
    pub async fn connect(
        connector: &Connector,
        hosts: &[Access],
        bastion: Option<&Access>,
    ) -> (Fleet, Vec<Finding>) {
        let results =
            join_all(hosts.iter().map(async |host| connector.connect(&target(host, bastion)).await)).await;
        let (mut fleet, mut findings) = (Fleet::default(), Vec::new());
        for (host, result) in hosts.iter().zip(results) {
            match result {
                Ok(connection) => drop(fleet.remotes.insert(host.name.clone(), Remote::new(connection))),
                Err(error) => findings.push(
                    Finding::error(error.id, error.message)
                        .with_all("saw", error.evidence)
                        .fix(error.fix)
                        .on(&host.name),
                ),
            }
        }
        (fleet, findings)
    }

    /// Locks the hosts in `first` one by one in sorted order, so that of two runs one gets all; then the rest.
    pub async fn lock(&self, first: &[&str], owner: &str) -> Findings {
        let lock = async |(name, remote): (&String, &Remote)| {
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
        };
        let (ordered, rest): (Vec<_>, Vec<_>) =
            self.remotes.iter().partition(|(name, _)| first.contains(&name.as_str()));
        for host in ordered {
            if let Some(finding) = lock(host).await {
                return [finding].into_iter().collect();
            }
        }
        join_all(rest.into_iter().map(lock)).await.into_iter().flatten().collect()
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
        let results: Vec<Result<System>> = join_all(self.remotes.values().map(gather)).await;
        let (mut systems, mut findings) = (BTreeMap::new(), Vec::new());
        for (name, result) in self.remotes.keys().zip(results) {
            match result {
                Ok(system) => drop(systems.insert(name.clone(), system)),
                Err(failure) => findings.push(failure.0.on(name)),
            }
        }
        (systems, findings)
    }

    pub(crate) fn remote(&self, name: &str) -> Result<&Remote> {
        self.remotes.get(name).ok_or_else(|| Failure::new(format!("{name} was not reached")))
    }

    /// Ends the agents, which frees the locks.
    pub async fn close(&self) {
        join_all(self.remotes.values().map(|remote| remote.connection.close())).await;
    }
}
