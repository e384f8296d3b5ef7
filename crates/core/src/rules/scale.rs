//! Hosts that come and go.

use super::{ground, history, records};
use crate::layout::CONTROL_PLANE;
use crate::plan::{Leaver, Limit};
use crate::spec::{Host, Spec};
use crate::world::credentials::Credential;
use crate::world::{HostState, World, is_ready};
use crate::{Finding, Findings};

const FOR_THE_DEAD: &str = "-e reset_nodes=false -e allow_ungraceful_removal=true";

/// What `apply` would not do unasked, or does that may surprise.
pub(super) fn comings_and_goings(spec: &Spec, world: &World, limit: &Limit) -> Vec<Finding> {
    let Some(api) = &world.api else { return Vec::new() };
    let unlisted = world.unlisted_nodes(spec).map(|(name, _)| {
        let fix =
            format!("put it back; to take it out for good, run `kubeplant remove-node HOST {FOR_THE_DEAD}`");
        Finding::warning(
            "scale.node-unlisted",
            "the node is in the cluster but not in the inventory, and is left as it is",
        )
        .on(name)
        .fix(fix)
    });
    let returning = api.removed().into_iter().filter_map(|name| spec.host(name)).filter(|host| {
        limit.has(host) && world.hosts.get(&host.name).is_some_and(|state| !state.is_installed(host))
    });
    let returning = returning.map(|host| {
        Finding::warning(
            "scale.removed-rejoins",
            "the host was removed from the cluster, and would join it again",
        )
        .on(&host.name)
        .fix("take it out of the inventory, unless that is what you want")
    });
    unlisted.chain(returning).collect()
}

pub fn before_removal(spec: &Spec, world: &World, leavers: &[Leaver]) -> Findings {
    let mut findings = records::check(spec, world);
    for leaver in leavers {
        if let Some((host, state)) = world.reached(leaver.host).next() {
            ground::readable(host, state, &mut findings);
            history::same_directories(spec, host, state, &mut findings);
            findings.extend(super::runtime::before_leaving(host, state));
        } else {
            findings.extend(out_of_reach(world, leaver));
        }
    }
    let is_leaving = |name: &String| leavers.iter().any(|leaver| leaver.name == name);
    findings.extend(super::reflectors::before_leaving(spec, world, |host| is_leaving(&host.name)));
    let staying = || world.reached(&spec.hosts).filter(|(host, _)| !is_leaving(&host.name));
    let leaving = |is_so: fn(&Leaver) -> bool| {
        leavers.iter().filter(move |leaver| is_so(leaver)).map(|leaver| leaver.name)
    };
    let (Some(members), Some(_)) =
        (world.members.as_deref().or(spec.etcd_is_external().then_some(&[])), &world.api)
    else {
        let finding = Finding::error(
            "scale.cluster-down",
            "etcd or the API does not answer, so no host can be taken out",
        );
        findings.push(finding.fix("see `kubeplant doctor`; `kubeplant etcd recover` mends a lost quorum"));
        return findings;
    };

    let votes: fn(&Leaver) -> bool = |leaver| leaver.member.is_some_and(|member| !member.learner);
    let voters = members.iter().filter(|member| !member.learner).count() - leaving(votes).count();
    let healthy = staying().filter(|(_, state)| state.etcd_healthy).count();
    if healthy <= voters / 2 && !spec.etcd_is_external() {
        let finding = Finding::error(
            "scale.quorum-at-risk",
            "without these members etcd would have no quorum",
        )
        .with(
            "saw",
            format!("{healthy} healthy of {voters} members would be left, and {} are needed", voters / 2 + 1),
        );
        findings.push(
            finding
                .on_all(leaving(votes))
                .fix("mend or remove the members that are down first, or add new ones"),
        );
    } else if voters.is_multiple_of(2) && leaving(votes).next().is_some() {
        let finding = Finding::warning(
            "inventory.etcd-even",
            format!("etcd will have {voters} members, an even number"),
        );
        findings.push(finding.fix("add another host to the group etcd soon"));
    }
    findings.extend(super::events::before_leaving(spec, world, "scale.quorum-at-risk", |host| {
        is_leaving(&host.name)
    }));
    if !staying().any(|(_, state)| state.api_ready && Credential::ClusterCa.is_whole_on(state)) {
        let finding =
            Finding::error("scale.last-control-plane", "no control plane that serves would be left");
        let control_planes = leaving(|leaver| leaver.host.is_some_and(|host| host.control_plane));
        findings.push(
            finding
                .on_all(control_planes)
                .fix("add or mend another first; `kubeplant reset` takes the whole cluster down"),
        );
    }
    if !findings.has_errors() {
        findings.extend(left_behind(spec, world, &is_leaving));
    }
    findings
}

/// The hosts that know only what leaves, as after the cluster grew with `--limit`.
fn left_behind(spec: &Spec, world: &World, is_leaving: &dyn Fn(&String) -> bool) -> Option<Finding> {
    let stays = |host: &&Host| !is_leaving(&host.name);
    let port = spec.cluster.kube_apiserver_port;
    let is_cut_off = |(host, state): &(&Host, &HostState)| {
        let servers = state.text(spec.balancer().config).filter(|_| state.has(spec.balancer().manifest));
        let leads_to = |list: &str, server: &Host| list.contains(&format!(" {}", server.reached_at(port)));
        let has_no_api = servers.is_some_and(|list| {
            let (staying, leaving): (Vec<&Host>, Vec<&Host>) = spec.control_planes().partition(stays);
            let names = |hosts: &[&Host]| hosts.iter().any(|server| leads_to(list, server));
            names(&leaving) && !names(&staying)
        });
        let members = state.flag(CONTROL_PLANE[0], "etcd-servers").filter(|_| host.control_plane);
        let is_leavers =
            |url: &str| spec.etcd_hosts().any(|own| !stays(&own) && own.etcd_client_url() == url);
        has_no_api || members.is_some_and(|urls| urls.split(',').all(is_leavers))
    };
    let hosts = world.reached(spec.hosts.iter().filter(stays)).filter(is_cut_off).map(|(host, _)| &host.name);
    let finding = Finding::error(
        "scale.left-behind",
        "the host knows no other API server or etcd member than those that would leave",
    );
    let fix = "run `kubeplant apply` without --limit first, so that it learns of the others";
    finding.on_all(hosts).fix(fix).if_on_any()
}

fn out_of_reach(world: &World, leaver: &Leaver) -> Option<Finding> {
    let node = leaver.node.and_then(|name| world.api.as_ref()?.nodes.get(name));
    let why = if leaver.host.is_some() { "was not reached" } else { "is not in the inventory" };
    let cannot = if leaver.settings.reset_nodes {
        "wiped"
    } else if node.is_some_and(|node| !is_ready(node)) && !leaver.settings.allow_ungraceful_removal {
        "drained"
    } else {
        return None;
    };
    let finding =
        Finding::error("scale.remove-dead-node", format!("the host {why}, so it cannot be {cannot}"));
    Some(finding.on(leaver.name).fix(format!("if it is gone for good, add {FOR_THE_DEAD}")))
}
