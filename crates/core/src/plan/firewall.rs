//! Keeps the cluster's ports open in the hosts' firewalls, for `manage_firewall`.

use super::apply::{PerHost, at};
use super::draft::Draft;
use super::graph::Planner;
use super::{Action, Limit, Plan, Step, Verb};
use crate::layout::{FIREWALL_SCRIPT, FIREWALL_UNIT};
use crate::render::firewall;
use crate::spec::{Host, Spec};
use crate::world::{HostState, World, readings};

const STEP: &str = "open the firewall";

fn draft<'s>(spec: &Spec, world: &World, host: &Host, state: &'s HostState) -> Draft<'s> {
    let mut draft = Draft::new(state);
    if !host.settings.manage_firewall {
        close(&mut draft, state);
    } else if let Some(script) = firewall::script(spec, world, host, state) {
        draft.file(FIREWALL_SCRIPT, script, 0o600);
        let stale = state.reading(readings::FIREWALL_RULES) == Some("missing");
        draft.service(FIREWALL_UNIT, firewall::unit(), stale, Verb::Rerun);
        draft.settled(FIREWALL_UNIT);
    }
    draft
}

pub(super) fn close(draft: &mut Draft, state: &HostState) {
    if state.has(FIREWALL_SCRIPT) {
        draft.retire(FIREWALL_UNIT);
        draft.push(Action::script("close the cluster's ports in the firewall", firewall::CLOSE, &[]));
        draft.remove(FIREWALL_SCRIPT);
    }
}

/// A host outside `--limit` takes part too, if its firewall is managed already: a new host must get through to it.
fn takes_part(limit: &Limit, host: &Host, state: &HostState) -> bool {
    limit.has(host) || (!limit.holds(host) && host.settings.manage_firewall && state.has(FIREWALL_SCRIPT))
}

/// Whether `apply` is yet to open this host's firewall.
pub fn will_open(spec: &Spec, world: &World, limit: &Limit, host: &Host) -> bool {
    let state = world
        .hosts
        .get(&host.name)
        .filter(|state| host.settings.manage_firewall && takes_part(limit, host, state));
    state.is_some_and(|state| !draft(spec, world, host, state).is_empty())
}

pub(super) fn open<'a>(planner: &mut Planner<'a>, prepared: &PerHost<'a>) -> PerHost<'a> {
    let (spec, world, limit) = (planner.spec, planner.world, planner.limit);
    let mut done = prepared.clone();
    for (host, state) in world.reached(&spec.hosts) {
        if takes_part(limit, host, state) {
            let name = if host.settings.manage_firewall { STEP } else { "leave the firewall to the user" };
            done.insert(
                &host.name,
                planner.add(host, name, &[&at(prepared, host)], draft(spec, world, host, state)),
            );
        }
    }
    done
}

impl Plan {
    /// The beginning of the plan, up to where the firewalls are open. What they hid can be probed only then.
    pub fn until_firewalls_are_open(&self) -> Plan {
        let end = self.steps.iter().rposition(|step: &Step| step.name == STEP).map_or(0, |last| last + 1);
        Plan { steps: self.steps[..end].to_vec(), partial: true, ..self.clone() }
    }
}
