//! What would cost etcd its quorum or the cluster its data.

use crate::layout::{ETCD_RECORD, NODE_RECORD};
use crate::plan::{Limit, runs_etcd};
use crate::spec::{Host, Spec, url_address};
use crate::world::credentials::Credential;
use crate::world::{HostState, World};
use crate::{Finding, Findings, Severity};

pub(super) fn too_narrow() -> Finding {
    Finding::error(
        "limit.too-narrow",
        "the cluster is not running yet, and --limit leaves out hosts that it needs",
    )
    .fix("include every etcd host and a control plane, or drop --limit")
}

pub(super) fn before_apply(spec: &Spec, world: &World, limit: &Limit, findings: &mut Findings) {
    let names = |hosts: Vec<&Host>| hosts.into_iter().map(|host| host.name.clone()).collect::<Vec<_>>();
    let unseen = names(
        spec.hosts
            .iter()
            .filter(|host| host.is_core() && !host.has_address() && !world.hosts.contains_key(&host.name))
            .collect(),
    );
    if !unseen.is_empty() {
        let finding = Finding::error(
            "inventory.address-unknown",
            "the others need this host's address, but it was not reached and has no ip in the inventory",
        );
        findings.push(finding.on_all(unseen).fix("set ip for the host"));
    }
    let etcd = || world.reached(spec.etcd_hosts());
    if spec.etcd_is_external() {
        findings.extend(super::external_etcd::before_apply(spec, world, limit));
    } else if world.etcd_is_empty(spec) {
        // An empty etcd under a used cluster would have every kubelet stop its pods.
        let founds = |state: &HostState| state.membership().map(|membership| membership.founding);
        let founded = etcd().any(|(_, state)| founds(state) == Some(false) && state.has(ETCD_RECORD));
        // A founder in a pod has its kubelet before it has data.
        let has_run = |(host, state): (&Host, &HostState)| {
            state.has(NODE_RECORD) && !(host.etcd_in_pod() && founds(state) == Some(true))
        };
        if founded || world.reached(spec.nodes()).any(has_run) {
            let finding =
                Finding::error("etcd.data-lost", "the cluster has run before, but no etcd host has its data");
            let lines = etcd().map(|(host, _)| format!("{} has no {}", host.name, host.etcd_log_dir()));
            let fix = "mount the disk, or run `kubeplant etcd restore FILE`; to start over with an empty cluster, run `kubeplant reset` first";
            findings.push(finding.with_all("saw", lines).on_all(etcd().map(|(host, _)| &host.name)).fix(fix));
        } else if !spec.etcd_hosts().all(|host| limit.has(host)) {
            findings.push(too_narrow());
        }
    } else if !etcd().any(|(host, state)| state.has(&host.etcd_log_dir())) {
        let finding = Finding::error(
            "etcd.unknown",
            "an etcd host that was not reached may hold the cluster's data, so no new etcd is founded",
        );
        findings.push(
            finding
                .on_all(names(
                    spec.etcd_hosts().filter(|host| !world.hosts.contains_key(&host.name)).collect(),
                ))
                .fix("make the host reachable"),
        );
    }
    if world.api.is_none() && !spec.control_planes().any(|host| limit.has(host)) {
        findings.push(too_narrow());
    }
    strangers(spec, world, findings);
}

/// Members and hosts that do not match up.
pub(super) fn strangers(spec: &Spec, world: &World, findings: &mut Findings) {
    let Some(members) = &world.members else { return };
    for (host, state) in world.reached(spec.etcd_hosts()) {
        if state.has(&host.etcd_log_dir())
            && !members.iter().any(|member| member.peer_url == world.peer_url(host))
        {
            let finding = Finding::error(
                "etcd.stale-data",
                "the host has etcd data, but is not a member of the running etcd",
            );
            findings.push(finding.on(&host.name).fix(format!(
                "`kubeplant etcd recover` moves the data on {} aside, and joins it anew",
                host.name
            )));
        }
    }
    for member in world.unlisted_members(spec) {
        let is_member = |host: &&Host| members.iter().any(|member| member.peer_url == world.peer_url(host));
        // A member that never answers counts against the quorum that adding another needs.
        let joining: Vec<String> =
            spec.etcd_hosts().filter(|host| !is_member(host)).map(|host| host.name.clone()).collect();
        let severity = if joining.is_empty() { Severity::Warning } else { Severity::Error };
        let message = format!("etcd has a member at {} that is not in the inventory", member.peer_url);
        let Some(host) = world.healthy_member(spec).or(spec.etcd_hosts().next()) else { continue };
        let address = url_address(&member.peer_url).map_or(member.name.clone(), |ip| ip.to_string());
        let fix = format!(
            "put its host back in the group etcd, or if that is gone for good, run\nkubeplant remove-node {address} -e reset_nodes=false"
        );
        findings.push(Finding {
            endangers: joining,
            ..Finding::new(severity, "etcd.ghost-member", message).on(&host.name).fix(fix)
        });
    }
}

pub(super) fn before_reset(spec: &Spec, world: &World, limit: &Limit, findings: &mut Findings) {
    let in_use = |host: &Host| {
        world.hosts.get(&host.name).is_none_or(|state| {
            state.has(NODE_RECORD)
                || state.has_joined()
                || (runs_etcd(host, state) && state.has(&host.etcd_log_dir()))
        })
    };
    let (leaving, staying): (Vec<&Host>, Vec<&Host>) =
        spec.hosts.iter().filter(|host| in_use(host)).partition(|host| limit.has(host));
    if staying.is_empty() {
        return;
    }
    let holds_keys = |hosts: &[&Host]| {
        world
            .reached(hosts.iter().copied())
            .any(|(host, state)| host.control_plane && Credential::ClusterCa.is_whole_on(state))
    };
    let everything = "drop --limit to reset the whole cluster";
    let is_member = |host: &Host| match &world.members {
        Some(members) => {
            members.iter().any(|member| !member.learner && member.peer_url == world.peer_url(host))
        }
        None => {
            host.etcd.is_some()
                && world.hosts.get(&host.name).is_none_or(|state| state.has(&host.etcd_log_dir()))
        }
    };
    let members: Vec<&str> =
        leaving.iter().filter(|host| is_member(host)).map(|host| host.name.as_str()).collect();
    let voters = world
        .members
        .as_ref()
        .map_or(spec.etcd_hosts().count(), |members| members.iter().filter(|member| !member.learner).count());
    let healthy = world
        .reached(staying.iter().copied())
        .filter(|(host, state)| state.etcd_healthy && is_member(host))
        .count();
    if !members.is_empty() && healthy <= voters / 2 {
        let finding = Finding::error(
            "reset.quorum-at-risk",
            format!("resetting {} would cost etcd its quorum", members.join(" and ")),
        )
        .with(
            "saw",
            format!("{healthy} healthy of {voters} members would be left, and {} are needed", voters / 2 + 1),
        );
        findings.push(
            finding
                .on_all(members)
                .fix(format!("reset fewer etcd hosts, mend the others first, or {everything}")),
        );
    } else if holds_keys(&leaving) && !holds_keys(&staying) {
        let finding = Finding::error(
            "reset.last-control-plane",
            "no control plane that can be reached would be left, and with it no key of the cluster",
        );
        findings.push(
            finding
                .on_all(leaving.iter().filter(|host| host.control_plane).map(|host| &host.name))
                .fix(format!("keep one control plane, or {everything}")),
        );
    }
}

/// A member serves nothing while it is defragmented, so every other one must.
pub fn before_defragment(spec: &Spec, world: &World) -> Findings {
    let sick =
        spec.etcd_hosts().filter(|host| !world.hosts.get(&host.name).is_some_and(|state| state.etcd_healthy));
    let finding = Finding::error("etcd.member-down", "the member does not serve, so no other may pause");
    let finding =
        finding.on_all(sick.map(|host| &host.name)).fix("mend it first; `kubeplant doctor` finds the cause");
    finding.if_on_any().into_iter().collect()
}
