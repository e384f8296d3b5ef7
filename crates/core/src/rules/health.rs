//! A cluster's health at a glance.

use crate::layout::{ETCD_RECORD, NODE_RECORD};
use crate::plan::Limit;
use crate::render::coredns;
use crate::spec::{Host, Spec};
use crate::world::{HostState, World, is_ready, ready_condition};
use crate::{Finding, Findings};

const REPAIR: &str = "run `kubeplant apply`: it starts what is stopped, and says why if that fails";

/// What is not as it should be, from etcd upward.
pub fn health(spec: &Spec, world: &World, limit: &Limit) -> Findings {
    let mut findings = Findings::default();
    let installed = |(host, state): &(&Host, &HostState)| {
        (host.etcd.is_none() || state.has(ETCD_RECORD) || state.etcd_healthy)
            && (!host.is_node() || state.has(NODE_RECORD) || state.has_joined())
    };
    let (hosts, bare): (Vec<_>, Vec<_>) =
        world.reached(&spec.hosts).filter(|(host, _)| limit.has(host)).partition(installed);
    findings.extend(bare.iter().map(|(host, _)| {
        Finding::error("cluster.not-installed", "the host is not installed")
            .on(&host.name)
            .fix("run `kubeplant apply`")
    }));

    for (host, _) in hosts.iter().filter(|(host, state)| host.etcd.is_some() && !state.etcd_healthy) {
        let finding = match world.members {
            Some(_) => {
                Finding::error("etcd.member-down", "the etcd member does not serve; the others have quorum")
            }
            None => Finding::error("etcd.no-quorum", "no etcd member has quorum"),
        };
        findings.push(finding.on(&host.name).fix(REPAIR));
    }
    for (host, _) in hosts.iter().filter(|(host, state)| host.control_plane && !state.api_ready) {
        findings
            .push(Finding::error("cp.api-down", "the API server is not ready").on(&host.name).fix(REPAIR));
    }
    let Some(api) = &world.api else {
        // A server can be ready and still stall, as it does for a while after an etcd host has lost power.
        let explained = hosts.iter().any(|(host, state)| host.control_plane && !state.api_ready);
        if !explained && hosts.iter().any(|(host, _)| host.is_node()) {
            let finding =
                Finding::error("cp.api-silent", "no API server answered, so the nodes' health is unknown");
            findings.push(
                finding
                    .on_all(spec.control_planes().map(|host| &host.name))
                    .fix("try again in a minute, and without --limit"),
            );
        }
        return findings;
    };
    for (host, _) in hosts.iter().filter(|(host, _)| host.is_node()) {
        let finding = match api.nodes.get(&host.node_name) {
            None => Finding::error("node.not-registered", "the cluster has no Node for the host"),
            Some(node) if is_ready(node) => continue,
            Some(node) => Finding::error("node.not-ready", "the node is not ready")
                .with_all("saw", ready_condition(node).and_then(|ready| ready["message"].as_str())),
        };
        findings.push(finding.on(&host.name).fix(REPAIR));
    }
    match api.object("Deployment", "coredns") {
        Some(dns) if coredns::is_rolled_out(dns) => {}
        Some(dns) if dns["status"]["availableReplicas"].as_i64() > Some(0) => {
            findings.push(
                Finding::warning("dns.degraded", "some of CoreDNS's pods are not available")
                    .fix("see `kubectl -n kube-system describe pods -l k8s-app=kube-dns`"),
            );
        }
        _ => findings.push(Finding::error("dns.down", "no CoreDNS pod is available").fix(REPAIR)),
    }
    findings
}
