//! Cordons and drains nodes.

use futures_util::future::try_join_all;
use kubeplant_core::plan::{CORDONED, Drain, Patience};
use kubeplant_core::world::is_ready;
use kubeplant_core::{Finding, Severity};
use serde_json::{Value, json};

use super::{Event, Job};
use crate::clients::kube::path_of;
use crate::failure::{Failure, Result};
use crate::gates::{Seen, TIMED_OUT, Watch};
use crate::pods::{full_name, movable};
use crate::{now, timestamp};

const CONTROLLERS_LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager";
/// What a new leader needs to fill its caches.
const WARM_UP_SECONDS: i64 = 6;

impl Job<'_> {
    /// The mark and the note that it is kubeplant's change together.
    pub(super) async fn cordon(&self, node: &str, on: bool) -> Result {
        let (mark, note) = (on.then_some(true), on.then(|| timestamp(now())));
        let patch = json!({"metadata": {"annotations": {CORDONED: note}}, "spec": {"unschedulable": mark}});
        self.patch(&format!("/api/v1/nodes/{node}"), patch).await
    }

    pub(super) async fn drain(&self, drain: &Drain) -> Result {
        self.await_controllers().await?;
        let mut result = self.empty(drain, drain.evict, true).await;
        if let Some(patience) =
            drain.delete.filter(|_| result.as_ref().is_err_and(|failure| failure.0.id == TIMED_OUT))
        {
            result = self.empty(drain, patience, false).await;
        }
        let Err(Failure(stalled)) = result else { return Ok(()) };
        if stalled.id != TIMED_OUT {
            return Err(Failure(stalled));
        }
        if drain.uncordon_on_failure {
            self.cordon(&drain.node, false).await?;
        }
        let finding =
            Finding::error("upgrade.drain-blocked", format!("pods did not leave {} in time", drain.node));
        let fix = "add a replica or loosen the budget, or see why the pod does not end; then run the same command again";
        let finding = Finding { evidence: stalled.evidence, ..finding }.on_all(stalled.hosts).fix(fix);
        if drain.must_finish {
            return Err(finding.into());
        }
        self.report(Event::Finding(finding.at_most(Severity::Warning)));
        Ok(())
    }

    /// For some 15 s after their leader has restarted, no controller would take an evicted pod out of its Services.
    /// Should they not come back, the drain's own wait tells what is stuck.
    async fn await_controllers(&self) -> Result {
        let (kube, first) = (self.kube().await?, std::cell::OnceCell::<Value>::new());
        let is_led = async || {
            let Some(lease) = kube.get(CONTROLLERS_LEASE).await? else { return Ok(()) };
            let (renewed, acquired) = (&lease["spec"]["renewTime"], lease["spec"]["acquireTime"].as_str());
            Seen::when(first.get_or_init(|| renewed.clone()) != renewed, "their lease has not been renewed")?;
            let host_time = self.began_ns() / 1_000_000_000 + now() - self.run.world.now;
            Seen::when(
                acquired < Some(&timestamp(host_time - WARM_UP_SECONDS)),
                "their leader has only just begun",
            )
        };
        match self.until("the controllers have a leader", Watch::nothing().for_seconds(45), is_led).await {
            Err(failure) if failure.0.id == TIMED_OUT => Ok(()),
            result => result,
        }
    }

    async fn empty(&self, drain: &Drain, patience: Patience, evicts: bool) -> Result {
        let kube = self.kube().await?;
        let dismiss = async |pod: &Value| -> Result<String, Seen> {
            let denied = match evicts {
                _ if !pod["metadata"]["deletionTimestamp"].is_null() => None,
                true => kube.evict(pod, patience.grace_seconds, false).await?,
                false => kube.delete(&path_of(pod)?, patience.grace_seconds).await.map(|_| None)?,
            };
            Ok(format!("{}: {}", full_name(pod), denied.unwrap_or_else(|| "it has yet to end".into())))
        };
        // A pod that tolerates the cordon comes back, and would be evicted without end.
        let first = std::cell::OnceCell::<Vec<Value>>::new();
        let is_empty = async || {
            let mut pods = movable(kube, &drain.node, drain.selector.as_deref()).await?;
            let first = first.get_or_init(|| pods.iter().map(|pod| pod["metadata"]["uid"].clone()).collect());
            pods.retain(|pod| first.contains(&pod["metadata"]["uid"]));
            let mut left = try_join_all(pods.iter().map(dismiss)).await?;
            // The pods of a node that has just died are never seen to end.
            if !drain.must_finish
                && !kube
                    .get(&format!("/api/v1/nodes/{}", drain.node))
                    .await?
                    .is_some_and(|node| is_ready(&node))
            {
                return Ok(());
            }
            left.sort_by_key(|line| line.ends_with("yet to end"));
            left.truncate(8);
            Seen::when(left.is_empty(), left.join("\n"))
        };
        self.until(
            "the node has no pods that can move",
            Watch::nothing().for_seconds(patience.seconds),
            is_empty,
        )
        .await
    }
}
