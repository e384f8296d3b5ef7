//! Lets the nodes resolve the cluster's names, once cluster DNS runs.

use super::Action;
use super::draft::Draft;
use super::graph::Planner;
use crate::layout::{RESOLV_CONF, RESOLVED_DROP_IN, RESOLVED_RESOLV_CONF};
use crate::render::resolver;
use crate::world::HostState;

const PENDING: &str = "resolver";

pub(super) fn run(planner: &mut Planner) {
    let (spec, after) = (planner.spec, planner.everything());
    // Kubespray's CoreDNS comes with Kubespray's changes to the hosts.
    for (host, state) in planner.selected(spec.nodes().filter(|_| !spec.inherited.dns)) {
        let mut draft = Draft::new(state);
        match &spec.features.resolver {
            Some(wanted) if state.uses_resolved() => {
                let own = state.nameservers(RESOLVED_RESOLV_CONF);
                draft.file(RESOLVED_DROP_IN, resolver::drop_in(spec, wanted, own), 0o644);
                take_up(&mut draft, state);
            }
            Some(wanted) if state.owns_resolv_conf() => {
                draft.edit(RESOLV_CONF, |text| resolver::resolv_conf(spec, wanted, text))
            }
            _ => draft = restore(state),
        }
        planner.add(host, "set the host's resolvers", &[&after], draft);
    }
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
