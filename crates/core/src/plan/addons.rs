//! Installs the add-ons that the cluster lacks, and removes those that the inventory no longer has.

use super::Action;
use super::graph::{After, Planner};
use crate::addons::{NETWORK, NODE_CACHE, Source, Stage, outlives_its_switch, reflectors};
use crate::spec::Host;
use crate::world::Api;

/// Returns the point after the steps for this stage. Those that may need each other go one by one.
pub(super) fn install(planner: &mut Planner, anchor: &Host, stage: Stage, after: &After) -> After {
    let spec = planner.spec;
    let mut done = After::default();
    let due = spec.inherited.addons.iter().filter(|(addon, is_due)| *is_due && addon.stage == stage);
    // Until pods can start, no webhook runs that could admit them.
    let due = due.filter(|(addon, _)| addon.later.is_empty() || spec.inherited.runs_pods());
    // A node that joins has no routes until its peers are among the pod network's objects.
    let brings_peers = planner.selected(spec.nodes()).iter().any(|(host, state)| {
        !state.has_joined() && (host.reflector || host.bgp.iter().any(|bgp| !bgp.peers.is_empty()))
    });
    let acts = planner.limit.has(anchor) || (stage == Stage::Network && brings_peers);
    for (addon, _) in due.filter(|_| acts).collect::<Vec<_>>() {
        let mut needs = if matches!(stage, Stage::Network | Stage::Cloud | Stage::Own) {
            After::all([after, &done])
        } else {
            after.clone()
        };
        if matches!(addon.source, Some(Source::Chart(_))) {
            needs = After::all([&needs, &planner.installed(anchor, "helm")]);
        }
        let wait =
            if stage == Stage::Network { !spec.inherited.lacks_network } else { spec.inherited.runs_pods() };
        let action = Action::Addon { addon: addon.clone().into(), wait };
        let installed = planner.add(anchor, format!("install {}", addon.title), &[&needs], [action]);
        done = After::all([&done, &installed]);
        // The kubelets can be sent to the cache only in the next round.
        planner.plan.partial |= addon.name == NODE_CACHE && spec.inherited.node_dns.is_none();
        // And the mesh can give way to route reflectors only then.
        planner.plan.partial |= addon.name == NETWORK && reflectors::need_mesh(spec, planner.world);
    }
    done
}

/// All that needs the pod network and CoreDNS.
pub(super) fn rest(planner: &mut Planner, api: &Api, anchor: &Host) {
    let spec = planner.spec;
    for stage in [Stage::Dns, Stage::Apps, Stage::Own] {
        install(planner, anchor, stage, &planner.everything());
    }
    let is_wanted = |name: &&String| spec.inherited.addons.iter().any(|(addon, _)| addon.name == **name);
    for name in api.addons.keys().filter(|name| !is_wanted(name) && planner.limit.has(anchor)) {
        let prune = !outlives_its_switch(name);
        let step = format!("{} the add-on {name}", if prune { "remove" } else { "let go of" });
        planner.add(
            anchor,
            step,
            &[&planner.everything()],
            [Action::RemoveAddon { name: name.clone(), prune }],
        );
    }
}
