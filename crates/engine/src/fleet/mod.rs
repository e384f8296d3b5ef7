//! The connections of one run, and its locks.

mod away;
mod facts;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

pub(crate) use away::Wave;
pub use facts::Facts;
use futures_util::future::join_all;
use indexmap::IndexMap;
use kubeplant_core::spec::Access;
use kubeplant_core::{Finding, Findings, layout};
use kubeplant_protocol::{ErrorKind, Request};

use self::away::Away;
use crate::failure::{Failure, Result};
use crate::remote::Remote;
use crate::ssh::{AccessError, Connection, Connector};

pub struct Fleet {
    connector: Arc<Connector>,
    hosts: BTreeMap<String, Arc<Member>>,
    away: Arc<IndexMap<String, Away>>,
    /// In whose name the hosts are locked.
    owner: OnceLock<String>,
}

type Member = (Access, Remote);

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
    pub fn new(connector: Connector) -> Fleet {
        let (hosts, away, owner) = Default::default();
        Fleet { connector: connector.into(), hosts, away, owner }
    }

    async fn log_in(&self, target: &Access) -> Result<Connection, Finding> {
        self.connector.connect(target).await.map_err(|error| unreached(error, &target.name))
    }

    /// Connects to a host again after its reboot, and takes its lock again.
    pub(crate) async fn reconnect(&self, name: &str) -> Result {
        let (target, remote) = self.host(name)?;
        remote.succeed_with(self.log_in(target).await?);
        let Some(owner) = self.owner.get() else { return Ok(()) };
        lock(name, remote.current(), owner).await.map_or(Ok(()), |finding| Err(finding.into()))
    }

    fn remotes(&self) -> impl Iterator<Item = (&String, &Remote)> {
        self.hosts.iter().map(|(name, member)| (name, member.1.current()))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.hosts.keys()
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

    fn host(&self, name: &str) -> Result<&Member> {
        self.hosts.get(name).map(Arc::as_ref).ok_or_else(|| Failure::new(format!("{name} was not reached")))
    }

    pub(crate) fn remote(&self, name: &str) -> Result<&Remote> {
        Ok(self.host(name)?.1.current())
    }

    /// Ends the agents, which frees the locks.
    pub async fn close(&self) {
        let held = self.remotes().map(|(_, remote)| &remote.connection);
        join_all(held.chain(self.away.values().filter_map(Away::lasting)).map(Connection::close)).await;
    }
}
