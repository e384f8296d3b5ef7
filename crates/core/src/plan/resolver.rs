//! Lets the nodes resolve the cluster's names, once cluster DNS runs.

use std::net::IpAddr;

use super::Action;
use super::draft::Draft;
use super::graph::Planner;
use crate::layout::{RESOLV_CONF, RESOLVED_DROP_IN, RESOLVED_RESOLV_CONF};
use crate::render::corefile::is_cluster_dns;
use crate::render::resolver;
use crate::spec::Spec;
use crate::world::HostState;

const PENDING: &str = "resolver";

/// CoreDNS forwards to the hosts' resolvers, so it takes another round to follow when some of those go.
pub(super) fn run(planner: &mut Planner) {
    let (spec, after) = (planner.spec, planner.barrier());
    // Kubespray's CoreDNS comes with Kubespray's changes to the hosts.
    for (host, state) in planner.selected(spec.nodes().filter(|_| !spec.inherited.dns)) {
        let mut draft = Draft::new(state);
        let mut takes_away = |path: &str, new: &str| {
            planner.plan.partial |= drops_an_upstream(spec, state.text(path).unwrap_or_default(), new);
        };
        match &spec.features.resolver {
            Some(wanted) if state.uses_resolved() => {
                let new = resolver::drop_in(spec, wanted, state.nameservers(RESOLVED_RESOLV_CONF));
                takes_away(RESOLVED_DROP_IN, &new);
                draft.file(RESOLVED_DROP_IN, new, 0o644);
                take_up(&mut draft, state);
            }
            Some(wanted) if state.owns_resolv_conf() => {
                let new = resolver::resolv_conf(spec, wanted, state.text(RESOLV_CONF).unwrap_or_default());
                takes_away(RESOLV_CONF, &new);
                draft.edit(RESOLV_CONF, |_| new.clone())
            }
            _ => {
                draft = restore(state);
                planner.plan.partial |= !draft.is_empty();
            }
        }
        planner.add(host, "set the host's resolvers", &[&after], draft);
    }
}

fn drops_an_upstream(spec: &Spec, old: &str, new: &str) -> bool {
    let servers = |text: &str| -> Vec<IpAddr> {
        text.split([' ', '=', '\n']).filter_map(|word| word.parse().ok()).collect()
    };
    let kept = servers(new);
    servers(old).iter().any(|server| !kept.contains(server) && !is_cluster_dns(spec, server))
}

/// Takes kubeplant's changes out.
pub(super) fn restore(state: &HostState) -> Draft<'_> {
    let mut draft = Draft::new(state);
    draft.give_back(RESOLVED_DROP_IN);
    take_up(&mut draft, state);
    draft.edit(RESOLV_CONF, resolver::without_ours);
    draft
}

fn take_up(draft: &mut Draft, state: &HostState) {
    if !draft.is_empty() || state.is_pending(PENDING) {
        draft.actions.insert(0, Action::MarkPending(PENDING.into()));
        draft
            .push(Action::run("restart systemd-resolved", &["systemctl", "try-restart", "systemd-resolved"]));
        draft.push(Action::ClearPending(PENDING.into()));
    }
}
