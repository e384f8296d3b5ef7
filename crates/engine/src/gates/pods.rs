//! What the API says about pods that are waited for.

use std::time::{Duration, Instant};

use kubeplant_core::Finding;
use kubeplant_core::render::coredns;
use kubeplant_core::world::is_ready;
use serde_json::Value;

use super::Seen;
use super::signs::excerpt;
use crate::clients::kube::text;
use crate::execute::Job;
use crate::failure::Result;

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
/// The reasons for which a container waits and will go on waiting.
const STUCK: [&str; 5] = [
    "CrashLoopBackOff",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
];
/// What a kubelet says under one of those reasons while its caches fill, just after it or its API server started.
const WARMING_UP: [&str; 3] =
    ["have not yet been read", "failed to sync", "timed out waiting for the condition"];
/// How long a replica may find no node before the wait goes on without it.
const UNSCHEDULABLE: Duration = Duration::from_secs(20);

fn is_stuck(waiting: &Value) -> bool {
    let reason = text(&waiting["reason"]);
    let passes = reason == "CreateContainerConfigError"
        && WARMING_UP.iter().any(|sign| text(&waiting["message"]).contains(sign));
    STUCK.contains(&reason) && !passes
}

/// A kubelet that lives has renewed its lease by then.
const SILENT: Duration = Duration::from_secs(12);

impl Job<'_> {
    /// The pods with the label `selector` that `is_current` accepts, unless one of them is stuck.
    pub(crate) async fn no_pod_fails(
        &self,
        selector: &str,
        is_current: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>, Seen> {
        let kube = self.kube().await?;
        let mut pods = kube.list(&format!("{PODS}?labelSelector={}", selector.replace('=', "%3D"))).await?;
        pods.retain(|pod| is_current(pod) && pod["metadata"]["deletionTimestamp"].is_null());
        for pod in &pods {
            let (name, waiting) =
                (text(&pod["metadata"]["name"]), &pod["status"]["containerStatuses"][0]["state"]["waiting"]);
            if is_stuck(waiting) {
                // It got stuck before this run, perhaps of a cause that is mended now. Its successor will tell.
                if text(&pod["metadata"]["creationTimestamp"])
                    < &*crate::timestamp(self.began_ns() / 1_000_000_000)
                {
                    kube.delete(&format!("{PODS}/{name}"), None).await?;
                    return Err(Seen::NotYet(format!("{name} is being replaced")));
                }
                let log = kube.text(&format!("{PODS}/{name}/log?tailLines=400")).await.unwrap_or_default();
                let finding = Finding::error(
                    "container.exited",
                    format!("the pod {name} cannot run: {}", text(&waiting["reason"])),
                );
                let host = self.run.spec.nodes().find(|host| pod["spec"]["nodeName"] == *host.node_name);
                let finding = finding
                    .with("saw", text(&waiting["message"]))
                    .with_all("log", excerpt(&log))
                    .on_all(host.map(|host| &host.name));
                return Err(Seen::Fatal(finding.into()));
            }
        }
        Ok(pods)
    }

    /// The latest warning about a pod, or else its phase.
    pub(crate) async fn why_not_running(&self, pod: &Value) -> Seen {
        let name = text(&pod["metadata"]["name"]);
        let path = format!(
            "/api/v1/namespaces/kube-system/events?fieldSelector=type%3DWarning,involvedObject.name%3D{name}"
        );
        let events = match self.kube().await {
            Ok(kube) => kube.list(&path).await.unwrap_or_default(),
            Err(failure) => return failure.into(),
        };
        let Some(event) = events.last() else {
            return Seen::NotYet(format!("{name} is {}", text(&pod["status"]["phase"]).to_lowercase()));
        };
        let failures = events
            .iter()
            .filter(|event| event["reason"] == "FailedCreatePodSandBox")
            .map(|event| event["count"].as_i64().unwrap_or(1));
        if failures.sum::<i64>() < 3 && pod["status"]["phase"] != "Failed" {
            return Seen::NotYet(format!("{name}: {}", text(&event["message"])));
        }
        let finding = Finding::error(
            "pod.cannot-start",
            format!("the pod {name} cannot start on {}", text(&pod["spec"]["nodeName"])),
        );
        Seen::Fatal(finding.with("saw", text(&event["message"])).into())
    }

    /// A restored Node says that it is ready until its lease has been missed, and takes new pods until then.
    pub(super) async fn dns_has_left(&self, nodes: &[String]) -> Result<(), Seen> {
        let (kube, began) = (self.kube().await?, crate::timestamp(self.began_ns() / 1_000_000_000));
        let mut pods = kube.list(&format!("{PODS}?labelSelector=k8s-app%3Dkube-dns")).await?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        for pod in &pods {
            let node = text(&pod["spec"]["nodeName"]);
            if !nodes.iter().any(|name| name == node) {
                continue;
            }
            let lease = kube.get(&format!("{LEASES}/{node}")).await?.unwrap_or_default();
            if text(&lease["spec"]["renewTime"]) > &*began {
                continue;
            }
            if !kube.get(&format!("/api/v1/nodes/{node}")).await?.is_some_and(|node| is_ready(&node)) {
                kube.delete(&format!("{PODS}/{}", text(&pod["metadata"]["name"])), None).await?;
            }
            return Err(Seen::NotYet(format!("a pod is on {node}, which has not been heard from")));
        }
        Ok(())
    }

    pub(super) async fn dns_is_available(&self, began: Instant) -> Result<(), Seen> {
        let deployment = self
            .kube()
            .await?
            .get("/apis/apps/v1/namespaces/kube-system/deployments/coredns")
            .await?
            .unwrap_or_default();
        if coredns::is_rolled_out(&deployment) {
            return Ok(());
        }
        let template = &deployment["spec"]["template"];
        let is_current = |pod: &Value| {
            pod["metadata"]["annotations"]["checksum/config"]
                == template["metadata"]["annotations"]["checksum/config"]
                && pod["spec"]["containers"][0]["image"] == template["spec"]["containers"][0]["image"]
        };
        let pods = self.no_pod_fails("k8s-app=kube-dns", is_current).await?;
        let (ready, waiting): (Vec<&Value>, Vec<&Value>) = pods.iter().partition(|pod| is_ready(pod));
        // Kubernetes would leave a pod on a dead node for five minutes.
        let nodes: Vec<String> =
            waiting.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str()).map(Into::into).collect();
        if began.elapsed() > SILENT && !nodes.is_empty() {
            self.dns_has_left(&nodes).await?;
        }
        match waiting.iter().find(|pod| !pod["spec"]["nodeName"].is_null()).or(waiting.first()) {
            Some(pod)
                if pod["spec"]["nodeName"].is_null()
                    && !ready.is_empty()
                    && began.elapsed() > UNSCHEDULABLE =>
            {
                Ok(())
            }
            Some(pod) => Err(self.why_not_running(pod).await),
            None => Err(Seen::NotYet(format!(
                "{} of {} pods are ready",
                ready.len(),
                deployment["spec"]["replicas"]
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::is_stuck;

    #[test]
    fn a_kubelet_that_is_filling_its_caches_is_waited_for() {
        let waiting = |message| json!({"reason": "CreateContainerConfigError", "message": message});
        assert!(!is_stuck(&waiting(
            "services have not yet been read at least once, cannot construct envvars"
        )));
        assert!(!is_stuck(&waiting("failed to sync configmap cache: timed out waiting for the condition")));
        assert!(is_stuck(&waiting("secret \"absent\" not found")));
        assert!(is_stuck(&json!({"reason": "CrashLoopBackOff"})));
    }
}
