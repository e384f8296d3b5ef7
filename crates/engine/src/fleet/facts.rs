//! What the hosts say before there is a spec, since the spec is made from it.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use kubeplant_core::Finding;
use kubeplant_core::spec::{Host, Past, Pasts, Spec};
use kubeplant_core::world::vitals::Clock;
use kubeplant_protocol::{Command, Request, Response, System};

use super::Fleet;
use crate::failure::Result;
use crate::local::locked;
use crate::now_ms;
use crate::remote::{Remote, glance, unexpected};

#[derive(Clone, Default)]
pub struct Facts {
    pub systems: BTreeMap<String, System>,
    pub pasts: Pasts,
    /// One for each host that did not answer.
    pub lost: Vec<Finding>,
}

impl Facts {
    pub fn extend(&mut self, more: Facts) {
        self.systems.extend(more.systems);
        self.pasts.extend(more.pasts);
        self.lost.extend(more.lost);
    }

    pub(crate) fn of<'a>(&self, hosts: impl Iterator<Item = &'a String>) -> Facts {
        let mut part = Facts::default();
        for host in hosts {
            part.systems.extend(self.systems.get(host).map(|system| (host.clone(), system.clone())));
            part.pasts.extend(self.pasts.get(host).map(|past| (host.clone(), past.clone())));
        }
        part
    }
}

async fn past(remote: &Remote, host: &Host) -> Result<Option<Past>> {
    let survey = remote.survey(Past::query()).await?;
    match (Past::recorded(&survey), Past::script(&survey, &host.settings.bin_dir)) {
        (None, Some(script)) => {
            let command = Command { timeout_seconds: 30, ..glance(["sh", "-c", &script]) };
            Ok(Some(Past::printed(&remote.run(command).await?)))
        }
        (recorded, _) => Ok(recorded),
    }
}

impl Fleet {
    /// `outline` is the spec without any facts.
    pub async fn facts(&self, outline: &Spec) -> Facts {
        let ((mut systems, mut lost), (pasts, unread)) = tokio::join!(self.systems(), self.pasts(outline));
        let is_news = |finding: &Finding| finding.hosts.iter().any(|name| systems.remove(name).is_some());
        lost.extend(unread.into_iter().filter(is_news));
        Facts { systems, pasts, lost }
    }

    /// What each host was last brought to. Without an answer its defaults could change it, so that is a finding.
    async fn pasts(&self, spec: &Spec) -> (Pasts, Vec<Finding>) {
        let reached = spec.hosts.iter().filter_map(|host| Some((host, self.remote(&host.name).ok()?)));
        let read = reached.map(async |(host, remote)| (&host.name, past(remote, host).await));
        let (mut pasts, mut findings) = (Pasts::new(), Vec::new());
        for (name, result) in join_all(read).await {
            match result {
                Ok(past) => pasts.extend(past.map(|past| (name.clone(), past))),
                Err(failure) => findings.push(failure.0.on(name)),
            }
        }
        (pasts, findings)
    }

    async fn systems(&self) -> (BTreeMap<String, System>, Vec<Finding>) {
        let gather = async |remote: &Remote| {
            let asked = now_ms();
            let Response::System(system) = remote.connection.call(Request::System).await? else {
                return Err(unexpected());
            };
            let error_ms = (now_ms() - asked) / 2;
            *locked(&remote.clock) =
                Clock { ahead_ms: system.clock_ms.saturating_sub(asked + error_ms), error_ms };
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
}
