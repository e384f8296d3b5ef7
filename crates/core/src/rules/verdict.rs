//! What a run may still do, given its findings. A sick cluster has to stay repairable.

use std::collections::BTreeSet;

use super::book::{self, Blocks};
use super::{before_apply, restarts, waive};
use crate::layout::{ETCD_RECORD, NODE_RECORD};
use crate::plan::Limit;
use crate::spec::{Host, Spec};
use crate::world::World;
use crate::world::records::Fixed;
use crate::{Finding, Findings, Severity};

pub struct Verdict {
    pub findings: Findings,
    /// Whether nothing may be done at all.
    pub refused: bool,
    /// Without the held hosts that the cluster does not know yet.
    pub spec: Spec,
    pub limit: Limit,
}

/// `outside` are the findings that no rule makes: about access and about downloads.
pub fn verdict(
    spec: &Spec,
    world: &World,
    limit: &Limit,
    outside: &[Finding],
    ignored: &[String],
) -> Verdict {
    let ruled = |spec: &Spec, limit: &Limit| {
        before_apply(spec, world, limit).into_iter().map(|finding| waive(finding, ignored))
    };
    let outside: Vec<Finding> = outside.iter().map(|finding| waive(finding.clone(), ignored)).collect();
    if let Some((spec, limit)) = without_the_unreached(spec, world, limit, &outside) {
        let findings: Vec<Finding> = outside.iter().cloned().chain(ruled(&spec, &limit)).collect();
        let is_spent = |finding: &Finding| {
            is_unreached(finding) && finding.hosts.iter().all(|name| limit.held.contains(name))
        };
        let refused = findings.iter().any(|finding| finding.is_error() && !is_spent(finding));
        return Verdict { findings: book::in_order(findings), refused, spec, limit };
    }
    if !world.is_live(spec) || !world.hosts.values().any(|state| state.has(NODE_RECORD)) {
        // What the rules would say about a host that was not reached only repeats that.
        let unreached = outside.iter().any(is_unreached);
        let is_news =
            |finding: &Finding| !unreached || finding.hosts.iter().any(|host| world.hosts.contains_key(host));
        let findings = book::in_order(outside.iter().cloned().chain(ruled(spec, limit).filter(is_news)));
        let refused = findings.has_errors();
        return Verdict { findings, refused, spec: spec.clone(), limit: limit.clone() };
    }

    let stops_run = |finding: &Finding| finding.is_error() && book::blocks(finding.id) == Blocks::Run;
    let (mut findings, mut held) = (Vec::new(), limit.held.clone());
    for finding in outside.into_iter().chain(ruled(spec, limit).filter(|finding| !stops_run(finding))) {
        if !finding.is_error() || stops_run(&finding) {
            findings.push(finding);
            continue;
        }
        let is_held = |host: &&Host| {
            let installed = world.hosts.get(&host.name).is_some_and(|state| state.is_installed(host));
            limit.has(host) && (book::blocks(finding.id) == Blocks::Host || !installed)
        };
        let names = if finding.endangers.is_empty() { &finding.hosts } else { &finding.endangers };
        let hosts: Vec<String> = names
            .iter()
            .filter_map(|name| spec.host(name))
            .filter(is_held)
            .map(|host| host.name.clone())
            .collect();
        findings.push(if hosts.is_empty() { finding.at_most(Severity::Warning) } else { finding });
        held.extend(hosts);
    }

    hold_joiners(spec, world, &mut held);
    let mut limit = Limit { held, ..limit.clone() };
    let spec = narrowed(spec, world, &limit);
    findings.extend(ruled(&spec, &limit).filter(stops_run));
    for rule in [restarts::of_members, restarts::of_last_api_server] {
        if let Some(finding) = rule(&spec, world, &limit).filter(|_| !findings.iter().any(stops_run)) {
            let finding = waive(finding, ignored);
            limit.held.extend(finding.hosts.iter().filter(|_| finding.is_error()).cloned());
            findings.push(finding);
        }
    }
    let refused = findings.iter().any(stops_run) || !spec.hosts.iter().any(|host| limit.has(host));
    Verdict { findings: book::in_order(findings), refused, spec, limit }
}

fn is_unreached(finding: &Finding) -> bool {
    finding.is_error() && finding.id.starts_with("access.")
}

/// A first install goes on without the workers that are out of reach, if they are within the budget.
fn without_the_unreached(
    spec: &Spec,
    world: &World,
    limit: &Limit,
    outside: &[Finding],
) -> Option<(Spec, Limit)> {
    let names = outside.iter().filter(|finding| is_unreached(finding)).flat_map(|finding| &finding.hosts);
    let held: BTreeSet<String> = names.chain(&limit.held).cloned().collect();
    let are_workers = held.iter().all(|name| spec.host(name).is_some_and(|host| !host.is_core()));
    if held.is_empty() || !are_workers || held.len() > spec.failure_budget() || !world.api_is_empty(spec) {
        return None;
    }
    let mut spec = spec.clone();
    spec.hosts.retain(|host| !held.contains(&host.name));
    Some((spec, Limit { held, ..limit.clone() }))
}

/// New members join all together or not at all: two members are less safe than one.
fn hold_joiners(spec: &Spec, world: &World, held: &mut BTreeSet<String>) {
    let joiners: Vec<&String> =
        spec.etcd_hosts().filter(|host| is_stranger(world, host)).map(|host| &host.name).collect();
    if joiners.iter().any(|name| held.contains(*name)) {
        held.extend(joiners.into_iter().cloned());
    }
}

/// Nobody checks the inventory's word on a host that the run leaves out, so the others get the addresses
/// that it was installed with.
fn narrowed(spec: &Spec, world: &World, limit: &Limit) -> Spec {
    let mut spec = spec.clone();
    spec.hosts.retain(|host| !limit.holds(host) || !is_stranger(world, host));
    for host in spec.hosts.iter_mut().filter(|host| !limit.has(host)) {
        let recorded = |record: &str, name: &str| {
            world.hosts.get(&host.name)?.record::<Fixed>(record)?.settings.get(name)?.parse().ok()
        };
        let [ip, access_ip] = host.address_variables();
        let (ip, access_ip) = (recorded(NODE_RECORD, ip), recorded(ETCD_RECORD, access_ip));
        host.ip = ip.or(access_ip.filter(|_| host.given.access_ip.is_none())).unwrap_or(host.ip);
        host.access_ip = access_ip.or(host.given.access_ip).unwrap_or(host.ip);
    }
    spec
}

/// Whether it is certain that the running cluster has no Node and no etcd member for the host.
fn is_stranger(world: &World, host: &Host) -> bool {
    let no_member = |members: &Vec<crate::world::Member>| {
        host.has_address() && members.iter().all(|member| member.peer_url != world.peer_url(host))
    };
    world.api.as_ref().is_some_and(|api| !api.nodes.contains_key(&host.node_name))
        && (host.etcd.is_none() || world.members.as_ref().is_some_and(no_member))
        && world.hosts.get(&host.name).is_none_or(|state| !state.has(NODE_RECORD))
}
