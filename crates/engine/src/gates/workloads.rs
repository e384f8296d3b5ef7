//! Waits for the workloads of an add-on, and tells a pod that is starting from one that never will.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use kubeplant_core::Finding;
use kubeplant_core::addons::{Addon, Stage};
use kubeplant_core::world::{is_ready, ready_condition};
use serde_json::Value;

use super::signs::excerpt;
use super::{Seen, Watch};
use crate::clients::Kube;
use crate::clients::kube::{escape, path_of, text};
use crate::execute::Job;
use crate::failure::Result;

/// How long a pod may find no node before the wait goes on without it.
const UNSCHEDULABLE: Duration = Duration::from_secs(20);

fn statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .filter_map(|key| pod["status"][key].as_array())
        .flatten()
}

/// The status of a container that will not start. Many crash a few times while what they need comes up, and a pod
/// that is not its node's own needs more.
fn stuck(pod: &Value) -> Option<&Value> {
    let patience = if pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet" { 2 } else { 4 };
    statuses(pod).find(|status| match text(&status["state"]["waiting"]["reason"]) {
        "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => true,
        _ => {
            status["ready"] != true
                && status["state"]["running"].is_null()
                && status["restartCount"].as_i64() >= Some(patience)
        }
    })
}

impl Job<'_> {
    fn is_from_before(&self, pod: &Value) -> bool {
        text(&pod["metadata"]["creationTimestamp"]) < &*crate::timestamp(self.began_ns() / 1_000_000_000)
    }

    async fn never_starts(
        &self,
        kube: &Kube,
        id: &'static str,
        what: &str,
        pod: &Value,
        status: &Value,
    ) -> Seen {
        let (name, container) = (crate::pods::full_name(pod), text(&status["name"]));
        let path =
            format!("{}/log?tailLines=400&container={}", path_of(pod).unwrap_or_default(), escape(container));
        let log = kube.with_timeout(Duration::from_secs(5)).text(&path).await.unwrap_or_default();
        let states =
            [&status["state"]["waiting"], &status["state"]["terminated"], &status["lastState"]["terminated"]];
        let said = states.into_iter().filter(|state| state.is_object()).map(|state| {
            match state["message"].as_str() {
                Some(message) => format!("{}: {message}", text(&state["reason"])),
                None => format!("{}, with status {}", text(&state["reason"]), state["exitCode"]),
            }
        });
        let host = self.run.spec.nodes().find(|host| pod["spec"]["nodeName"] == *host.node_name);
        let finding =
            Finding::error(id, format!("{what} does not start: its container {container} cannot run"))
                .with("pod", name);
        let finding =
            finding.with_all("saw", said).with_all("log", excerpt(&log)).on_all(host.map(|host| &host.name));
        Seen::Fatal(finding.fix("correct what the lines above name, and run the same command again").into())
    }

    /// Ends the wait for a node's readiness if a daemon that this run has started there is stuck. Before the pod
    /// network runs, only those on the host's own network start at all.
    pub(super) async fn network_can_start(&self) -> Result<(), Seen> {
        let kube = self.kube().await?;
        let pods =
            kube.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", self.host.node_name)).await?;
        let writes_config = |pod: &&Value| {
            let mut volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
            volumes.any(|volume| text(&volume["hostPath"]["path"]).starts_with("/etc/cni"))
                && !self.is_from_before(pod)
                // It exits until the pod network has written its own.
                && pod["metadata"]["labels"]["app"] != "multus"
        };
        match pods.iter().filter(writes_config).find_map(|pod| Some((pod, stuck(pod)?))) {
            Some((pod, status)) => {
                Err(self.never_starts(kube, "cni.not-starting", "the pod network", pod, status).await)
            }
            None => Ok(()),
        }
    }

    pub(crate) async fn await_workloads(&self, addon: &Addon, workloads: &[&Value]) -> Result {
        let (kube, began) = (self.kube().await?, Instant::now());
        let all_run = async || {
            let nodes = kube.list("/api/v1/nodes").await?;
            let is_silent =
                |node: &&Value| ready_condition(node).is_some_and(|ready| ready["status"] == "Unknown");
            let silent: Vec<&Value> =
                nodes.iter().filter(is_silent).map(|node| &node["metadata"]["name"]).collect();
            let each = workloads.iter().map(async |workload| {
                match self.runs(kube, addon, workload, &silent, began).await {
                    Err(Seen::NotYet(saw)) => Ok((Some(saw), None)),
                    other => other.map(|warning| (None, warning)),
                }
            });
            let (waiting, warnings): (Vec<_>, Vec<_>) = try_join_all(each).await?.into_iter().unzip();
            let waiting: Vec<String> = waiting.into_iter().flatten().collect();
            Seen::when(waiting.is_empty(), waiting.join("\n")).map(|()| warnings)
        };
        let seconds = 300 + 30 * self.run.spec.nodes().count() as u64;
        let warnings = self
            .until(&format!("{} runs", addon.title), Watch::nothing().for_seconds(seconds), all_run)
            .await?;
        warnings.into_iter().flatten().for_each(|warning| self.report(crate::Event::Finding(warning)));
        Ok(())
    }

    /// The pods on `silent` nodes are not waited for, and neither is a rollout that they hold up: a warning says so.
    async fn runs(
        &self,
        kube: &Kube,
        addon: &Addon,
        workload: &Value,
        silent: &[&Value],
        began: Instant,
    ) -> Result<Option<Finding>, Seen> {
        let (name, namespace) =
            (text(&workload["metadata"]["name"]), text(&workload["metadata"]["namespace"]));
        let live = kube.get(&path_of(workload)?).await?.unwrap_or_default();
        let count = |key: &str| live["status"][key].as_i64().unwrap_or(0);
        Seen::when(
            Some(count("observedGeneration")) >= workload["metadata"]["generation"].as_i64(),
            format!("no controller has seen {name}"),
        )?;
        let (wanted, updated, ready) = match text(&live["kind"]) {
            "DaemonSet" => {
                (count("desiredNumberScheduled"), count("updatedNumberScheduled"), count("numberAvailable"))
            }
            _ => (
                live["spec"]["replicas"].as_i64().unwrap_or(1).max(count("replicas")),
                count("updatedReplicas"),
                count("availableReplicas"),
            ),
        };
        let strategy = [&live["spec"]["updateStrategy"], &live["spec"]["strategy"]];
        if ready >= wanted && (updated >= wanted || strategy.iter().any(|own| own["type"] == "OnDelete")) {
            return Ok(None);
        }

        let labels = live["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let selector: Vec<String> = labels.map(|(key, value)| format!("{key}={}", text(value))).collect();
        let mut pods = kube
            .list(&format!(
                "/api/v1/namespaces/{namespace}/pods?labelSelector={}",
                escape(&selector.join(","))
            ))
            .await?;
        // A selector without labels matches the pods of others too.
        pods.retain(|pod| {
            text(&pod["metadata"]["name"]).starts_with(name) && pod["metadata"]["deletionTimestamp"].is_null()
        });
        if let Some((pod, status)) = pods.iter().find_map(|pod| Some((pod, stuck(pod)?))) {
            if self.is_from_before(pod) {
                // Its cause may be mended now. Its successor will tell.
                kube.delete(&path_of(pod)?, None).await?;
                return Err(Seen::NotYet(format!("a pod of {name} is being replaced")));
            }
            let id = if addon.stage == Stage::Network { "cni.not-starting" } else { "addon.not-starting" };
            return Err(self.never_starts(kube, id, &addon.title, pod, status).await);
        }
        let long_ago = crate::timestamp(crate::now() - UNSCHEDULABLE.as_secs() as i64);
        let is_excused = |pod: &&Value| {
            let is_unplaced = pod["status"]["conditions"][0]["reason"] == "Unschedulable"
                && text(&pod["metadata"]["creationTimestamp"]) <= &*long_ago;
            is_unplaced || silent.contains(&&pod["spec"]["nodeName"])
        };
        let (excused, unready): (Vec<&Value>, Vec<&Value>) =
            pods.iter().filter(|pod| !is_ready(pod)).partition(is_excused);
        if let Some(pod) = excused.first().filter(|_| unready.is_empty() && began.elapsed() > UNSCHEDULABLE) {
            let message = format!(
                "the pod {} of {} has no node that can run it",
                crate::pods::full_name(pod),
                addon.title
            );
            let why = pod["status"]["conditions"][0]["message"].as_str();
            return Ok(Some(Finding::warning("addon.not-starting", message).with_all("saw", why)));
        }
        let waiting = unready
            .iter()
            .flat_map(|pod| statuses(pod))
            .find_map(|status| status["state"]["waiting"]["message"].as_str());
        let why = waiting.or(live["status"]["conditions"]
            .as_array()
            .and_then(|all| all.iter().find(|one| one["type"] == "ReplicaFailure")?["message"].as_str()));
        Err(Seen::NotYet(format!(
            "{name}: {} of {wanted} pods are new and ready{}",
            ready.min(updated),
            why.map(|why| format!("; {why}")).unwrap_or_default()
        )))
    }
}
