//! `status`: a line a host, then what is wrong.

use kubeplant_core::rules;
use kubeplant_core::spec::Host;
use kubeplant_core::world::{World, is_ready};
use serde_json::{Value, json};

use crate::project::{Needs, Project};
use crate::session::with_hosts;
use crate::{Exit, Outcome};

/// A component that the host does not have is null.
fn row(host: &Host, world: &World) -> Value {
    let state = world.hosts.get(&host.name);
    let node = world.api.as_ref().map(|api| api.nodes.get(&host.node_name));
    let health =
        |up: Option<bool>, word: &'static str| up.map_or("unknown", |up| if up { word } else { "down" });
    let roles = [
        (host.control_plane, "control-plane"),
        (host.etcd.is_some(), "etcd"),
        (host.worker, "worker"),
        (host.reflector, "route-reflector"),
    ];
    json!({
        "type": "host",
        "host": host.name,
        "address": host.has_address().then_some(host.ip),
        "roles": roles.iter().filter(|(has, _)| *has).map(|(_, role)| *role).collect::<Vec<_>>(),
        "etcd": host.etcd.as_ref().map(|_| health(state.map(|state| state.etcd_healthy), "healthy")),
        "api": host.control_plane.then(|| health(state.map(|state| state.api_ready), "ready")),
        "node": host.is_node().then_some(match node {
            None => "unknown",
            Some(None) => "absent",
            Some(Some(node)) if !is_ready(node) => "not-ready",
            Some(Some(node)) if node["spec"]["unschedulable"] == true => "cordoned",
            Some(Some(_)) => "ready",
        }),
        "version": node.flatten().map(|node| &node["status"]["nodeInfo"]["kubeletVersion"]),
    })
}

pub async fn status(project: &Project<'_>) -> Outcome {
    with_hosts(project, Needs::Layout, None, async |session| {
        let view = session.look().await?;
        let shown = || view.spec.hosts.iter().filter(|host| project.limit.has(host));
        let rows: Vec<Value> = shown().map(|host| row(host, &view.world)).collect();
        project.output.table(&["host", "address", "roles", "etcd", "api", "node", "version"], &rows);
        let mut findings = view.findings;
        findings.extend(rules::health(&view.spec, &view.world, &project.limit));
        project.judge(findings, Exit::Found)?;
        project.output.conclude("The cluster is healthy.");
        Ok(())
    })
    .await
}
