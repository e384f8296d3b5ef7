//! The symptoms in the cluster's own pods, and in the questions that were put to its DNS.

use crate::Finding;
use crate::finding::{SHOWN, list};
use crate::plan::Limit;
use crate::spec::{Host, Spec};
use crate::world::World;
use crate::world::vitals::{DnsQuery, Pod};

pub(super) fn check(spec: &Spec, world: &World, limit: &Limit) -> Vec<Finding> {
    let pods = world.vitals.pods.iter().filter(|pod| !pod.ready).filter_map(|pod| unready(spec, limit, pod));
    let askers = world.reached(spec.nodes()).filter(|(host, _)| limit.has(host));
    pods.chain(askers.filter_map(|(host, _)| unanswered(spec, world, host))).collect()
}

fn on_node<'s>(spec: &'s Spec, node: &str) -> Option<&'s Host> {
    spec.nodes().find(|host| host.node_name == node)
}

/// A cluster works without most of the pods in kube-system, but not without DNS or what runs on every node.
fn unready(spec: &Spec, limit: &Limit, pod: &Pod) -> Option<Finding> {
    let host = on_node(spec, &pod.node);
    let message = format!("the pod {} is not ready", pod.name);
    let finding = match pod.daemon || (pod.app == "kube-dns" && host.is_some()) {
        true => Finding::error("pod.not-ready", message),
        false => Finding::warning("pod.not-ready", message),
    };
    host.is_none_or(|host| limit.has(host))
        .then(|| finding.with_all("log", &pod.trouble).on_all(host.map(|host| &host.name)))
}

/// CoreDNS's pods are asked directly and through their Service, which tells the pod network from kube-proxy.
fn unanswered(spec: &Spec, world: &World, host: &Host) -> Option<Finding> {
    let asked = || world.vitals.queries.iter().filter(|query| query.from == host.name);
    let silent: Vec<&DnsQuery> = asked().filter(|query| query.addresses.is_none()).collect();
    let remote: Vec<&str> = silent
        .iter()
        .filter_map(|query| query.node.as_deref())
        .filter(|node| *node != host.node_name)
        .collect();
    let finding = if !remote.is_empty() {
        let others = remote.iter().filter_map(|node| on_node(spec, node)).map(|other| &other.name);
        Finding::error(
            "cni.pods-unreachable",
            format!("the pods on {} do not answer {}", list(&remote), host.name),
        )
        .on_all(others)
    } else if silent.iter().any(|query| query.node.is_some()) {
        Finding::error("dns.unreachable", "the CoreDNS pod on the node itself does not answer")
    } else if !silent.is_empty() {
        Finding::error(
            "service.unreachable",
            "CoreDNS's pods answer, but not at the address of their Service",
        )
    } else if asked().any(|query| query.addresses.as_ref().is_some_and(Vec::is_empty)) {
        Finding::error(
            "dns.unreachable",
            format!("cluster DNS does not know kubernetes.default.svc.{}", spec.cluster.dns_domain),
        )
    } else {
        return None;
    };
    let tried = silent.iter().take(SHOWN).map(|query| format!("{} udp 53: no answer", query.server));
    Some(finding.with_all("tried", tried).on(&host.name))
}
