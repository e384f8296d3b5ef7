//! The pods that a drain concerns, and what would stand in its way.

use futures_util::future::join_all;
use kubeplant_core::spec::{Host, Spec};
use kubeplant_core::world::World;
use kubeplant_core::world::disruption::{Blocked, Disruption, Obstacle, deprecated_apis};
use serde_json::Value;

use crate::Fleet;
use crate::clients::kube::{escape, text};
use crate::clients::{self, Kube};
use crate::control::Control;

/// `NAMESPACE/NAME`.
pub(crate) fn full_name(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

fn controller(pod: &Value) -> Option<&str> {
    let owners = pod["metadata"]["ownerReferences"].as_array()?;
    owners.iter().find(|owner| owner["controller"] == true).map(|owner| text(&owner["kind"]))
}

/// The pods on a node that can go elsewhere: all but static pods and those of DaemonSets.
pub(crate) async fn movable(kube: &Kube, node: &str, selector: Option<&str>) -> clients::Result<Vec<Value>> {
    let labels = escape(selector.unwrap_or_default());
    let mut pods = kube
        .list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}&labelSelector={labels}"))
        .await?;
    pods.retain(|pod| !matches!(controller(pod), Some("DaemonSet" | "Node")));
    Ok(pods)
}

/// Looks at what draining `hosts` would meet, and at the APIs in use. It changes nothing. What cannot be read is
/// left out: the drain itself names what blocks it.
pub async fn disruption(fleet: &Fleet, spec: &Spec, world: &World, hosts: &[&Host]) -> Disruption {
    let control = Control::looking(fleet, spec, world);
    let ready = || world.reached(spec.control_planes()).filter(|(_, state)| state.api_ready);
    let outdated = ready().filter(|(_, state)| {
        state.api_version().is_some_and(|live| live.minor() < spec.cluster.kube_version.minor())
    });
    let metrics =
        outdated.map(async |(host, _)| control.kube(&host.name).await.ok()?.text("/metrics").await.ok());
    let metrics = join_all(metrics).await;
    let deprecated = metrics.iter().flatten().flat_map(|page| deprecated_apis(page)).collect();
    let mut found = Disruption { deprecated, ..Disruption::default() };

    let Some((anchor, _)) = ready().next().filter(|_| !hosts.is_empty()) else { return found };
    let Ok(kube) = control.kube(&anchor.name).await else { return found };
    let budgets = kube.list("/apis/policy/v1/poddisruptionbudgets").await.unwrap_or_default();
    for host in hosts {
        let pods = movable(kube, &host.node_name, host.settings.drain_pod_selector.as_deref()).await;
        for pod in pods.unwrap_or_default().iter().filter(|pod| pod["status"]["phase"] == "Running") {
            found
                .unmanaged
                .extend(controller(pod).is_none().then(|| (host.node_name.clone(), full_name(pod))));
            found.blocked.extend(blocked(kube, &budgets, pod).await);
        }
    }
    found
}

async fn blocked(kube: &Kube, budgets: &[Value], pod: &Value) -> Option<Blocked> {
    let near =
        || budgets.iter().filter(|budget| budget["metadata"]["namespace"] == pod["metadata"]["namespace"]);
    let spent = || near().filter(|budget| budget["status"]["disruptionsAllowed"] == 0);
    spent().next().or(near().nth(1))?;
    let by = match kube.evict(pod, None, true).await {
        Err(error) if error.to_string().contains("more than one PodDisruptionBudget") => Obstacle::Overlap,
        answer => {
            let why = answer.ok()??;
            let budget =
                spent().find(|budget| why.split(' ').any(|word| budget["metadata"]["name"] == word))?;
            let count = |name: &str| budget["status"][name].as_u64().unwrap_or(0);
            match count("desiredHealthy") >= count("expectedPods") {
                true => Obstacle::Strict(full_name(budget)),
                false => Obstacle::Spent(full_name(budget)),
            }
        }
    };
    Some(Blocked { node: text(&pod["spec"]["nodeName"]).to_owned(), pod: full_name(pod), by })
}
