//! The symptoms: which of a cluster's parts do not work, from the runtime up to DNS.

use crate::layout::{BALANCERS, CONTROL_PLANE, ETCD_UNIT, EVENTS_UNIT, KUBE_VIP, KUBELET_UNIT};
use crate::plan::Limit;
use crate::render::coredns;
use crate::rules::book;
use crate::spec::{Host, Spec};
use crate::world::{HostState, World, is_ready, is_uninitialised, ready_condition};
use crate::{Finding, Findings};

/// The label of the evidence that a part was stopped, and did not fail. Nothing else can be its cause.
pub(super) const STOPPED: &str = "state";
/// A leader renews its lease every 2 s, and another takes over after 15 s.
const LEASE_SECONDS: i64 = 30;

/// What `status` shows.
pub fn health(spec: &Spec, world: &World, limit: &Limit) -> Findings {
    let advise = |finding: Finding| match finding.fix.is_empty() {
        true => finding.fix("run `kubeplant doctor` for the cause"),
        false => finding,
    };
    book::in_order(symptoms(spec, world, limit).into_iter().map(advise))
}

pub(super) fn symptoms(spec: &Spec, world: &World, limit: &Limit) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (host, state) in world.reached(&spec.hosts).filter(|(host, _)| limit.has(host)) {
        let own = match state.is_installed(host) || (state.etcd_healthy && !host.is_node()) {
            true => of_host(spec, world, host, state),
            false => vec![
                Finding::error("cluster.not-installed", "the host is not installed")
                    .fix("run `kubeplant apply`"),
            ],
        };
        findings.extend(own.into_iter().map(|finding| finding.on(&host.name)));
    }
    findings.extend(no_quorum(spec, world));
    // A server can be ready and still stall, as it does for a while after an etcd host has lost power.
    let has_node =
        world.reached(spec.nodes()).any(|(host, state)| limit.has(host) && state.is_installed(host));
    if world.api.is_none() && has_node && !findings.iter().any(|finding| finding.id == "cp.api-down") {
        let finding =
            Finding::error("cp.api-silent", "no API server answered, so the nodes' health is unknown");
        findings.push(
            finding
                .on_all(spec.control_planes().map(|host| &host.name))
                .fix("try again in a minute, and without --limit"),
        );
    }
    let stale = world.vitals.leases.iter().filter(|(_, seconds)| **seconds > LEASE_SECONDS);
    for (name, seconds) in stale
        .filter(|(name, _)| !findings.iter().any(|known| known.message.starts_with(*name)))
        .collect::<Vec<_>>()
    {
        let finding =
            Finding::error("cp.controllers-down", format!("no {name} has renewed its lease for {seconds} s"));
        let finding = world
            .reached(spec.control_planes())
            .fold(finding, |finding, (host, state)| logged(finding, state, name).on(&host.name));
        findings.push(everywhere(spec, finding));
    }
    findings.extend(world.api.as_ref().and_then(|api| dns(api.object("Deployment", "coredns"))));
    // The nodes and pods depend on these parts as a whole, and fail only when no copy is left.
    let is_vital = |finding: &Finding| match finding.id {
        "cp.api-down" => world.api.is_none(),
        "cp.controllers-down" => world.vitals.leases.values().any(|seconds| *seconds > LEASE_SECONDS),
        _ => false,
    };
    findings
        .into_iter()
        .map(|finding| if is_vital(&finding) { everywhere(spec, finding) } else { finding })
        .collect()
}

pub(super) fn everywhere(spec: &Spec, finding: Finding) -> Finding {
    Finding { endangers: spec.hosts.iter().map(|host| host.name.clone()).collect(), ..finding }
}

/// Adds what a unit or container answered and logged.
fn logged(finding: Finding, state: &HostState, name: &str) -> Finding {
    let vitals = &state.vitals;
    finding
        .with_all("saw", vitals.answers.get(name))
        .with_all("log", vitals.logs.get(name).into_iter().flatten())
}

fn of_unit(finding: Finding, state: &HostState, name: &str) -> Finding {
    match state.unit(name) {
        None => finding.with(STOPPED, format!("the host has no {name}")),
        Some(unit) if unit.active == "inactive" => finding.with(STOPPED, format!("{name} is stopped")),
        Some(_) if state.is_running(name) => logged(finding, state, name),
        Some(_) => logged(finding.with("saw", format!("{name} keeps exiting")), state, name),
    }
}

fn of_member(finding: Finding, host: &Host, state: &HostState) -> Finding {
    match host.etcd_in_pod() {
        true => of_container(finding, state, crate::layout::ETCD_POD),
        false => of_unit(finding, state, ETCD_UNIT),
    }
}

fn of_container(finding: Finding, state: &HostState, name: &str) -> Finding {
    let manifest = crate::layout::manifest(name);
    match state.vitals.containers.get(name).filter(|container| !container.running) {
        _ if state.lacks(&manifest) => finding.with(STOPPED, format!("{manifest} is missing")),
        Some(container) => logged(
            finding.with("saw", format!("{name} exited with status {}", container.exit_code)),
            state,
            name,
        ),
        None => logged(finding, state, name),
    }
}

fn of_host(spec: &Spec, world: &World, host: &Host, state: &HostState) -> Vec<Finding> {
    let mut findings = Vec::new();
    let runtime = host.runtime();
    if host.is_node() && state.images.is_none() && state.unit(runtime.unit).is_some() {
        findings.push(of_unit(
            Finding::error("runtime.down", format!("{} does not serve", runtime.title)),
            state,
            runtime.unit,
        ));
    }
    if host.is_node() && !state.is_running(KUBELET_UNIT) {
        findings.push(of_unit(
            Finding::error("node.kubelet-down", "the kubelet is not running"),
            state,
            KUBELET_UNIT,
        ));
    }
    if host.etcd.is_some() && !state.etcd_healthy && world.members.is_some() {
        let finding =
            Finding::error("etcd.member-down", "the etcd member does not serve; the others have quorum");
        findings.push(of_member(finding, host, state));
    }
    let has_events = spec.features.events.is_some() && state.events_dir().is_some();
    if has_events && !world.events.serving.contains(&host.name) {
        let others =
            if world.events.members.is_some() { "the others have quorum" } else { "there is no quorum" };
        let message = format!("the member of the etcd for events does not serve; {others}");
        findings.push(of_unit(Finding::error("etcd.events-down", message), state, EVENTS_UNIT));
    }
    if host.control_plane && !state.api_ready {
        findings.push(of_container(
            Finding::error("cp.api-down", "kube-apiserver is not ready"),
            state,
            CONTROL_PLANE[0],
        ));
    }
    let containers = &state.vitals.containers;
    for name in CONTROL_PLANE[1..].iter().filter(|_| host.control_plane && !containers.is_empty()) {
        if containers.get(*name).is_none_or(|container| !container.running) {
            findings.push(of_container(
                Finding::error("cp.controllers-down", format!("{name} is not running")),
                state,
                name,
            ));
        }
    }
    for name in BALANCERS.map(|balancer| balancer.container) {
        if containers.get(name).is_some_and(|container| !container.running) {
            let message = format!("{name}, the node's way to the API servers, is not running");
            findings.push(logged(Finding::error("cp.balancer-down", message), state, name));
        }
    }
    if host.vip.is_some() && containers.get(KUBE_VIP).is_some_and(|container| !container.running) {
        findings.push(logged(Finding::error("vip.not-running", "kube-vip is not running"), state, KUBE_VIP));
    }
    match world.api.as_ref().filter(|_| host.is_node()).map(|api| api.nodes.get(&host.node_name)) {
        Some(None) => findings.push(logged(
            Finding::error("node.not-registered", "the cluster has no Node for the host's kubelet"),
            state,
            KUBELET_UNIT,
        )),
        Some(Some(node)) if !is_ready(node) => {
            let said = ready_condition(node).and_then(|ready| ready["message"].as_str());
            let finding =
                Finding::error("node.not-ready", "the kubelet's Node is not ready").with_all("saw", said);
            findings.push(logged(finding, state, KUBELET_UNIT));
        }
        Some(Some(node)) if is_uninitialised(node) => findings.push(Finding::error(
            "cloud.node-uninitialised",
            "no cloud's controller has set the Node up, so it takes no ordinary pods",
        )),
        _ => {}
    }
    findings
}

/// A member that runs without a leader is only waiting for the others, so those are blamed.
fn no_quorum(spec: &Spec, world: &World) -> Vec<Finding> {
    let members = || world.reached(spec.etcd_hosts());
    if world.members.is_some() || !members().any(|(host, state)| state.has_etcd(host)) {
        return Vec::new();
    }
    let is_up = |host: &&Host| {
        world
            .hosts
            .get(&host.name)
            .is_some_and(|state| state.listens(crate::layout::ETCD_CLIENT_PORT) && state.runs_etcd())
    };
    let (up, absent): (Vec<&Host>, Vec<&Host>) = spec.etcd_hosts().partition(is_up);
    let (all, running) = (up.len() + absent.len(), up.len());
    let (message, blamed) = match running > all / 2 {
        true => (format!("etcd has no quorum, though {running} of its {all} members run"), up),
        false => (
            format!("etcd has no quorum: {running} of its {all} members run, and it needs {}", all / 2 + 1),
            absent,
        ),
    };
    let finding = |host: &Host| {
        let finding = everywhere(spec, Finding::error("etcd.no-quorum", &message).on(&host.name));
        world.hosts.get(&host.name).map_or(finding.clone(), |state| of_member(finding, host, state))
    };
    blamed.into_iter().map(finding).collect()
}

fn dns(deployment: Option<&serde_json::Value>) -> Option<Finding> {
    match deployment {
        Some(dns) if dns["spec"]["replicas"] != 0 && coredns::is_rolled_out(dns) => None,
        Some(dns) if dns["status"]["availableReplicas"].as_i64() > Some(0) => {
            Some(Finding::warning("dns.degraded", "some of CoreDNS's pods are not available"))
        }
        Some(dns) if dns["spec"]["replicas"] != 0 => {
            Some(Finding::error("dns.down", "no CoreDNS pod is available"))
        }
        _ => Some(
            Finding::error("dns.down", "no CoreDNS pod is available")
                .with(STOPPED, "its Deployment is missing or scaled to zero"),
        ),
    }
}
