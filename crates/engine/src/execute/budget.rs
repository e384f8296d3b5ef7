//! The workers that a run goes on without.

use std::collections::BTreeMap;

use kubeplant_core::Finding;
use kubeplant_core::plan::Action;
use kubeplant_core::spec::Spec;
use tokio::sync::watch;

use crate::failure::Result;

/// Why each worker was given up, by its name.
pub type Losses = BTreeMap<String, Finding>;

pub(super) struct Budget<'a> {
    spec: &'a Spec,
    workers: usize,
    lost: watch::Sender<Losses>,
}

/// Whether a failure of this action may be the host's own, and not one that the cluster or the user chose.
pub(super) fn may_be_hosts_fault(action: &Action) -> bool {
    !matches!(action, Action::Cordon(_) | Action::Drain(_) | Action::Ask(_) | Action::Prove(_))
}

impl<'a> Budget<'a> {
    pub fn new(spec: &'a Spec, workers: usize) -> Budget<'a> {
        Budget { spec, workers, lost: watch::Sender::default() }
    }

    /// Gives the host up. Fails with the finding when the run cannot go on without it.
    pub fn spend(&self, host: &str, finding: Finding) -> Result {
        if self.is_lost(host) {
            return Ok(());
        }
        if self.workers == 0 || self.spec.host(host).is_none_or(|host| host.is_core()) {
            return Err(finding.into());
        }
        if self.lost.borrow().len() == self.workers {
            return Err(finding
                .with("but", "more workers have failed than worker_failure_budget allows")
                .into());
        }
        self.lost.send_modify(|lost| drop(lost.insert(host.into(), finding)));
        Ok(())
    }

    pub fn is_lost(&self, host: &str) -> bool {
        self.lost.borrow().contains_key(host)
    }

    pub async fn until_lost(&self, host: &str) {
        self.lost.subscribe().wait_for(|lost| lost.contains_key(host)).await.ok();
    }

    pub fn losses(&self) -> Losses {
        self.lost.borrow().clone()
    }
}
