//! Builds the graph of steps.

use std::collections::BTreeSet;

use super::draft::{Draft, restart_of};
use super::{Action, Limit, Plan, Step};
use crate::spec::{Host, Spec};
use crate::world::{HostState, World};

/// A point in the plan: the steps that are done by then.
#[derive(Clone, Debug, Default)]
pub(super) struct After {
    steps: BTreeSet<usize>,
    /// Whether the step that this came from had anything to do.
    pub acted: bool,
}

impl After {
    pub fn all<'a>(points: impl IntoIterator<Item = &'a After>) -> After {
        let mut all = After::default();
        for point in points {
            all.steps.extend(&point.steps);
            all.acted |= point.acted;
        }
        all
    }
}

pub(super) struct Planner<'a> {
    pub spec: &'a Spec,
    pub world: &'a World,
    pub limit: &'a Limit,
    pub plan: Plan,
}

impl<'a> Planner<'a> {
    pub fn new(spec: &'a Spec, world: &'a World, limit: &'a Limit) -> Planner<'a> {
        Planner { spec, world, limit, plan: Plan::default() }
    }

    /// Those of `hosts` that this run may change.
    pub fn selected(&self, hosts: impl IntoIterator<Item = &'a Host>) -> Vec<(&'a Host, &'a HostState)> {
        self.world.reached(hosts).filter(|(host, _)| self.limit.has(host)).collect()
    }

    /// Adds a step. One with nothing to do is left out, and whatever comes after it comes after its needs.
    pub fn add(
        &mut self,
        host: &Host,
        name: impl Into<String>,
        needs: &[&After],
        actions: impl Into<Vec<Action>>,
    ) -> After {
        let (needs, actions) = (After::all(needs.iter().copied()).steps, actions.into());
        if actions.is_empty() {
            return After { steps: needs, acted: false };
        }
        self.plan.steps.push(Step {
            host: host.name.clone(),
            name: name.into(),
            needs: needs.into_iter().collect(),
            actions,
        });
        After { steps: BTreeSet::from([self.plan.steps.len() - 1]), acted: true }
    }

    /// The point at which every step so far is done.
    pub fn everything(&self) -> After {
        let needed: BTreeSet<usize> =
            self.plan.steps.iter().flat_map(|step| step.needs.iter().copied()).collect();
        After {
            steps: (0..self.plan.steps.len()).filter(|step| !needed.contains(step)).collect(),
            acted: true,
        }
    }

    /// Puts a step before all the others.
    pub fn prepend(&mut self, host: &Host, name: &str, actions: Vec<Action>) {
        for step in &mut self.plan.steps {
            step.needs = if step.needs.is_empty() {
                vec![0]
            } else {
                step.needs.iter().map(|need| need + 1).collect()
            };
        }
        self.plan
            .steps
            .insert(0, Step { host: host.name.clone(), name: name.into(), needs: Vec::new(), actions });
    }
}

impl From<Draft<'_>> for Vec<Action> {
    fn from(draft: Draft<'_>) -> Vec<Action> {
        draft.actions
    }
}

/// Orders the restarts of one unit, so that a bad change stops at the first host, however often it is tried: a host
/// that was left in mid-restart goes first, then control planes one at a time, then one worker, then the rest.
pub(super) struct Rollout {
    subject: String,
    last: After,
    worker_passed: bool,
}

impl Rollout {
    pub fn of(unit: &str) -> Rollout {
        Rollout { subject: restart_of(unit), last: After::default(), worker_passed: false }
    }

    pub fn is_unsettled(&self, state: &HostState) -> bool {
        state.is_pending(&self.subject)
    }

    /// The order in which to [`Rollout::add`] the hosts.
    pub fn order<'a>(&self, mut hosts: Vec<(&'a Host, &'a HostState)>) -> Vec<(&'a Host, &'a HostState)> {
        hosts.sort_by_key(|(_, state)| !self.is_unsettled(state));
        hosts
    }

    pub fn add(
        &mut self,
        planner: &mut Planner,
        host: &Host,
        name: &str,
        needs: &[&After],
        draft: Draft,
        interrupts: bool,
    ) -> After {
        if planner.world.hosts.get(&host.name).is_some_and(|state| self.is_unsettled(state)) {
            let done = planner.add(host, name, needs, draft);
            self.last = After::all([&self.last, &done]);
            return done;
        }
        if !interrupts {
            return planner.add(host, name, needs, draft);
        }
        let done = planner.add(host, name, &[needs, &[&self.last]].concat(), draft);
        if !self.worker_passed {
            self.last = done.clone();
            self.worker_passed = !host.is_core();
        }
        done
    }
}
