//! What would stall an upgrade halfway, or leave components that cannot work together.

use std::collections::BTreeSet;

use crate::layout::{PENDING_DIR, RESTORE_RECORD};
use crate::plan::{self, Limit, is_cordoned_by_us};
use crate::render::system::package_manager;
use crate::settings::{Version, pinned};
use crate::spec::{Host, Spec};
use crate::world::World;
use crate::world::disruption::Obstacle;
use crate::{Finding, Severity};

/// How many minor versions a kubelet may be behind its API servers.
const KUBELET_LAG: u32 = 3;
/// Earlier releases may leave members in etcd's old store that come back to life with 3.6.
const BEFORE_ETCD_3_6: Version = Version(3, 5, 26);

/// The versions that cannot follow those which run.
pub(super) fn paths(spec: &Spec, world: &World, limit: &Limit) -> Vec<Finding> {
    let members = || world.reached(spec.etcd_hosts());
    // One member's upgrade needs all to be ready for it.
    let upgrades = members().any(|(host, _)| limit.has(host) && world.is_etcd_outdated(host));
    let etcd = members().filter(|(host, _)| upgrades || limit.has(host));
    let etcd =
        etcd.filter_map(|(host, state)| Some(etcd_path(host, state.etcd_version(host)?)?.on(&host.name)));
    kubernetes_path(spec, world).into_iter().chain(etcd).collect()
}

pub(super) fn check(spec: &Spec, world: &World, limit: &Limit) -> Vec<Finding> {
    let unmanaged = world.reached(&spec.hosts).filter(|(host, state)| {
        limit.has(host) && host.settings.system_upgrade && package_manager(state).is_none()
    });
    let unmanaged = unmanaged.map(|(host, _)| {
        Finding::error(
            "setting.unsupported",
            "system_upgrade is true, but the host has no package manager that kubeplant knows",
        )
        .on(&host.name)
        .fix("turn it off for this host")
    });
    let path: Vec<Finding> = paths(spec, world, limit).into_iter().chain(unmanaged).collect();
    if !path.is_empty() {
        return path;
    }
    let health = health(spec, world, limit).into_iter().chain(removed_apis(spec, world));
    health.chain(skew(spec, world, limit)).chain(evictions(spec, world, limit)).collect()
}

fn api_versions<'a>(spec: &'a Spec, world: &'a World) -> impl Iterator<Item = (&'a Host, Version)> {
    spec.control_planes().filter_map(|host| Some((host, world.api_version(host)?)))
}

fn kubernetes_path(spec: &Spec, world: &World) -> Option<Finding> {
    let wanted = spec.cluster.kube_version;
    // What never ran binds nothing.
    let live = || api_versions(spec, world).filter(|_| world.is_live(spec)).map(|(_, version)| version);
    let (oldest, newest) = live().min().zip(live().max())?;
    if wanted.minor() < newest.minor() {
        let message = format!(
            "kube_version is {wanted}, but {newest} runs, and Kubernetes cannot go back a minor version"
        );
        let fix = format!(
            "set kube_version: {newest}; the way back is `kubeplant etcd backup NOW` for the keys, `kubeplant reset`, then `kubeplant etcd restore EARLIER --keys-from NOW`"
        );
        return Some(Finding::error("upgrade.downgrade", message).fix(fix));
    }
    let steps = (oldest.1 + 1..wanted.1).map(|minor| pinned::latest("kubelet", Version(wanted.0, minor, 0)));
    let steps: Vec<String> =
        steps.chain([wanted]).map(|version| format!("set kube_version: {version} and apply")).collect();
    let message =
        format!("kube_version is {wanted}, but {oldest} runs, and an upgrade cannot skip a minor version");
    (steps.len() > 1).then(|| Finding::error("upgrade.version-skip", message).fix(steps.join(", then\n")))
}

fn etcd_path(host: &Host, live: Version) -> Option<Finding> {
    let wanted = host.settings.etcd_version;
    if wanted.minor() < live.minor() {
        let message =
            format!("etcd_version is {wanted}, but {live} runs, and etcd cannot go back a minor version");
        return Some(Finding::error("upgrade.downgrade", message).fix(format!("set etcd_version: {live}")));
    }
    let keeps_v2 = ["ETCD_ENABLE_V2", "enable-v2"]
        .iter()
        .filter_map(|name| host.settings.etcd_extra_vars.get(*name))
        .any(|value| value != "false");
    let (why, fix) = match live {
        _ if wanted.minor() == live.minor() => return None,
        _ if live < BEFORE_ETCD_3_6 => (
            format!("that needs {BEFORE_ETCD_3_6} or later first"),
            format!(
                "set etcd_version: {} and apply, then {wanted}",
                pinned::latest("etcd_binary", BEFORE_ETCD_3_6)
            ),
        ),
        _ if keeps_v2 => (
            "that has no version 2 API".to_owned(),
            format!(
                "with etcd_version: {live}, move its data out, take ETCD_ENABLE_V2 out of etcd_extra_vars, and apply"
            ),
        ),
        _ => return None,
    };
    Some(
        Finding::error("upgrade.etcd-path", format!("etcd would go from {live} to {wanted}, and {why}"))
            .fix(fix),
    )
}

/// An upgrade begins only on a whole cluster. One that has begun must stay able to finish.
fn health(spec: &Spec, world: &World, limit: &Limit) -> Option<Finding> {
    let core = || spec.hosts.iter().take_while(|host| host.is_core());
    let goes_down = |host: &Host| {
        let ends_pods = world.runtime_ends_pods(host);
        world.is_outdated(spec, host)
            || world.is_etcd_outdated(host)
            || host.settings.system_upgrade
            || ends_pods
    };
    let is_restored = world.reached(core()).any(|(_, state)| state.has(RESTORE_RECORD));
    core().find(|host| limit.has(host) && goes_down(host) && !is_restored)?;
    let is_sick = |host: &&Host| match world.hosts.get(&host.name) {
        None => true,
        Some(state) => {
            let is_down = (state.etcd_version(host).is_some() && !state.etcd_healthy)
                || (state.api_version().is_some() && !state.api_ready);
            is_down && state.children(PENDING_DIR).iter().all(|subject| !plan::is_restart(subject))
        }
    };
    let has_turn =
        core().filter_map(|host| world.api.as_ref()?.nodes.get(&host.node_name)).any(is_cordoned_by_us);
    let sick = core().filter(|host| is_sick(host) && world.is_live(spec) && !has_turn).map(|host| &host.name);
    let finding = Finding::error(
        "upgrade.unhealthy",
        "etcd or the API server does not serve on the host, so no upgrade begins",
    );
    let fix = "mend it first, with the versions that run; `kubeplant doctor` finds the cause";
    finding.on_all(sick).fix(fix).if_on_any()
}

fn skew(spec: &Spec, world: &World, limit: &Limit) -> Vec<Finding> {
    let wanted = spec.cluster.kube_version;
    let in_run = |host: &Host| limit.has(host) && world.hosts.contains_key(&host.name);
    let mut findings = Vec::new();
    let behind: Vec<&String> = api_versions(spec, world)
        .filter(|(host, version)| !in_run(host) && version.minor() < wanted.minor())
        .map(|(host, _)| &host.name)
        .collect();
    let gets_ahead =
        |host: &&Host| !host.control_plane && in_run(host) && world.kubelet_version(host) != Some(wanted);
    if !behind.is_empty() && spec.nodes().any(|host| gets_ahead(&host)) {
        let message = format!("workers would get {wanted}, which is newer than this control plane");
        findings.push(
            Finding::error("upgrade.version-skew", message)
                .on_all(behind)
                .fix("upgrade every control plane first, or in the same run"),
        );
    }
    if api_versions(spec, world).any(|(host, version)| in_run(host) && version != wanted) {
        let upgraded: BTreeSet<&String> =
            spec.nodes().filter(|host| in_run(host)).map(|host| &host.node_name).collect();
        for name in world.api.iter().flat_map(|api| api.nodes.keys()).filter(|name| !upgraded.contains(name))
        {
            if let Some(version) =
                world.node_version(name).filter(|version| version.1 + KUBELET_LAG < wanted.1)
            {
                let message = format!(
                    "the kubelet has {version}, and may be at most {KUBELET_LAG} minor versions behind {wanted}"
                );
                findings.push(
                    Finding::error("upgrade.version-skew", message)
                        .on(name)
                        .fix("upgrade or remove that node first"),
                );
            }
        }
    }
    findings
}

fn removed_apis(spec: &Spec, world: &World) -> Option<Finding> {
    let wanted = spec.cluster.kube_version;
    let gone = world.disruption.deprecated.iter().filter(|(removed, _)| *removed <= wanted);
    let lines: Vec<String> =
        gone.map(|(removed, api)| format!("{api}, removed in {}.{}", removed.0, removed.1)).collect();
    let finding =
        Finding::error("upgrade.api-removed", format!("clients use APIs that {wanted} no longer has"));
    let fix = "move them to the newer APIs. A request counts until the API server restarts, so then pass --ignore upgrade.api-removed";
    (!lines.is_empty()).then(|| finding.with_all("used", lines).fix(fix))
}

fn evictions(spec: &Spec, world: &World, limit: &Limit) -> Vec<Finding> {
    let (disruption, mut findings) = (&world.disruption, Vec::new());
    if disruption.blocked.is_empty() && disruption.unmanaged.is_empty() {
        return findings;
    }
    for host in plan::drained(spec, world, limit) {
        let gives_way =
            host.settings.drain_fallback_enabled || !host.settings.upgrade_node_fail_if_drain_fails;
        for blocked in disruption.blocked.iter().filter(|blocked| blocked.node == host.node_name) {
            let (message, fix) = match &blocked.by {
                Obstacle::Spent(budget) => (
                    format!(
                        "the disruption budget {budget} lets no pod be evicted until more of its pods are healthy"
                    ),
                    "see why they are not; the drain waits for them",
                ),
                Obstacle::Strict(budget) => (
                    format!("the disruption budget {budget} lets no pod be evicted"),
                    "add a replica, or loosen the budget; drain_fallback_enabled: true deletes the pod in spite of it",
                ),
                Obstacle::Overlap => (
                    "a pod is under more than one disruption budget, and so cannot be evicted".to_owned(),
                    "keep one of them; `kubectl get pdb` in its namespace lists them",
                ),
            };
            let passes = gives_way || matches!(blocked.by, Obstacle::Spent(_));
            let severity = if passes { Severity::Warning } else { Severity::Error };
            findings.push(
                Finding::new(severity, "upgrade.drain-blocked", message)
                    .with("pod", &blocked.pod)
                    .on(&host.name)
                    .fix(fix),
            );
        }
        let pods: Vec<&String> = disruption
            .unmanaged
            .iter()
            .filter(|(node, _)| *node == host.node_name)
            .map(|(_, pod)| pod)
            .collect();
        if !pods.is_empty() {
            let finding = Finding::warning(
                "upgrade.pod-unmanaged",
                "the drain ends pods that no controller starts again",
            );
            findings.push(
                finding
                    .with_all("pod", pods)
                    .on(&host.name)
                    .fix("keep their manifests, or set drain_nodes: false"),
            );
        }
    }
    findings
}
