//! Builds the graph of steps.

use std::collections::BTreeSet;

use super::draft::{Draft, restart_of};
use super::{Action, Gate, Limit, Part, Plan, Step};
use crate::spec::{Host, Spec};
use crate::world::{HostState, World};

const FEW_NEEDS: usize = 64;

/// A point in the plan: the steps that are done by then.
#[derive(Clone, Debug, Default)]
pub(super) struct After {
    /// In order, and each once.
    steps: Vec<usize>,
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
        all.steps.sort();
        all.steps.dedup();
        all
    }
}

pub(super) struct Planner<'a> {
    pub spec: &'a Spec,
    pub world: &'a World,
    pub limit: &'a Limit,
    pub plan: Plan,
    /// The hosts that are being planned for; `None` for all.
    focus: Option<BTreeSet<&'a str>>,
    /// What the steps that are added belong to.
    pub part: Part,
    /// A host's turn cannot be run in pieces, so all in it is one part, but for the runtime and the network.
    pub in_turn: bool,
    /// The control planes whose kubelets are started along with etcd's pod.
    pub booted: BTreeSet<&'a str>,
}

impl<'a> Planner<'a> {
    pub fn new(spec: &'a Spec, world: &'a World, limit: &'a Limit) -> Planner<'a> {
        Planner {
            spec,
            world,
            limit,
            plan: Plan::default(),
            focus: None,
            part: Part::default(),
            in_turn: false,
            booted: BTreeSet::new(),
        }
    }

    /// Those of `hosts` that this run may change.
    pub fn selected(&self, hosts: impl IntoIterator<Item = &'a Host>) -> Vec<(&'a Host, &'a HostState)> {
        let in_focus = |host: &&Host| self.focus.as_ref().is_none_or(|names| names.contains(&*host.name));
        self.world
            .reached(hosts.into_iter().filter(in_focus))
            .filter(|(host, _)| self.limit.has(host))
            .collect()
    }

    /// Plans with no other host selected than `hosts`.
    pub fn only<T>(
        &mut self,
        hosts: impl IntoIterator<Item = &'a Host>,
        plan: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = self.focus.replace(hosts.into_iter().map(|host| host.name.as_str()).collect());
        let planned = plan(self);
        self.focus = before;
        planned
    }

    /// Plans steps that belong to `part`.
    pub fn of<T>(&mut self, part: Part, plan: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.part;
        self.part =
            if self.in_turn && !matches!(part, Part::Runtime | Part::Network) { before } else { part };
        let planned = plan(self);
        self.part = before;
        planned
    }

    /// Adds a step. One with nothing to do is left out, and whatever comes after it comes after its needs.
    pub fn add(
        &mut self,
        host: &Host,
        name: impl Into<String>,
        needs: &[&After],
        actions: impl Into<Vec<Action>>,
    ) -> After {
        let (needs, mut actions) = (After::all(needs.iter().copied()).steps, actions.into());
        if actions.is_empty() {
            return After { steps: needs, acted: false };
        }
        // An action is large, and a plan may have a hundred thousand steps.
        actions.shrink_to_fit();
        self.plan.steps.push(Step {
            host: host.name.clone(),
            name: name.into(),
            part: self.part,
            needs,
            actions,
        });
        After { steps: vec![self.plan.steps.len() - 1], acted: true }
    }

    /// The point at which every step so far is done.
    pub fn everything(&self) -> After {
        self.everything_but(|_| false)
    }

    /// The same for many hosts to wait for. If each needed every step, the plan would grow with their square.
    pub fn barrier(&mut self) -> After {
        let all = self.everything();
        if all.steps.len() <= FEW_NEEDS {
            return all;
        }
        let (host, name) = (self.plan.steps[0].host.clone(), "wait for all hosts".into());
        self.plan.steps.push(Step { host, name, part: self.part, needs: all.steps, actions: Vec::new() });
        After { steps: vec![self.plan.steps.len() - 1], acted: true }
    }

    /// Like [`Planner::everything`], without the steps that `is_spared` picks, unless another needs them.
    pub fn everything_but(&self, is_spared: impl Fn(&Step) -> bool) -> After {
        let steps = || self.plan.steps.iter().enumerate().filter(|(_, step)| !is_spared(step));
        let mut is_needed = vec![false; self.plan.steps.len()];
        steps().flat_map(|(_, step)| &step.needs).for_each(|need| is_needed[*need] = true);
        After {
            steps: steps().map(|(index, _)| index).filter(|index| !is_needed[*index]).collect(),
            acted: true,
        }
    }

    /// The point at which the steps so far have put the artifact `name` on the host.
    pub fn installed(&self, host: &Host, name: &str) -> After {
        let installs =
            |action: &Action| matches!(action, Action::Install(artifact, _) if artifact.name == name);
        let steps = self.plan.steps.iter().enumerate();
        let steps = steps.filter(|(_, step)| step.host == host.name && step.actions.iter().any(installs));
        After { steps: steps.map(|(index, _)| index).collect(), acted: false }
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
        self.plan.steps.insert(
            0,
            Step {
                host: host.name.clone(),
                name: name.into(),
                part: Part::Safeguard,
                needs: Vec::new(),
                actions,
            },
        );
    }
}

impl From<Draft<'_>> for Vec<Action> {
    fn from(draft: Draft<'_>) -> Vec<Action> {
        draft.actions
    }
}

impl Planner<'_> {
    /// The wait without which the host's member may not go down. With fewer than three there is no quorum to keep.
    pub fn etcd_spare(&self, host: &Host) -> Option<Action> {
        let voters = || self.world.members.iter().flatten().filter(|member| !member.learner);
        let votes = |host: &Host| voters().any(|member| member.peer_url == host.etcd_peer_url());
        let others = self.world.reached(self.spec.etcd_hosts()).map(|(other, _)| other);
        let others =
            others.filter(|other| other.name != host.name && votes(other)).map(|other| other.name.clone());
        let gate = Gate::EtcdSpare { others: others.collect(), needed: voters().count() / 2 + 1 };
        (voters().count() > 2 && votes(host)).then_some(Action::Wait(gate))
    }
}

/// Orders the restarts of one unit, so that a bad change stops at the first host, however often it is tried: a host
/// that was left in mid-restart goes first, then control planes one at a time, then one worker, then the rest.
pub(super) struct Rollout {
    unit: &'static str,
    last: After,
    worker_passed: bool,
}

impl Rollout {
    pub fn of(unit: &'static str) -> Rollout {
        Rollout { unit, last: After::default(), worker_passed: false }
    }

    /// Goes on with the hosts that run another unit for the same job, and tries that on one worker first.
    pub fn then(self, unit: &'static str) -> Rollout {
        Rollout { last: self.last, ..Rollout::of(unit) }
    }

    pub fn is_unsettled(&self, state: &HostState) -> bool {
        state.is_pending(&restart_of(self.unit))
    }

    /// The order in which to [`Rollout::add`] the hosts.
    pub fn order<'a>(&self, mut hosts: Vec<(&'a Host, &'a HostState)>) -> Vec<(&'a Host, &'a HostState)> {
        hosts.sort_by_key(|(_, state)| {
            (!self.is_unsettled(state), self.is_unsettled(state) && state.is_running(self.unit))
        });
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
        if !interrupts {
            let done = planner.add(host, name, needs, draft);
            if planner.world.hosts.get(&host.name).is_some_and(|state| self.is_unsettled(state)) {
                self.last = After::all([&self.last, &done]);
            }
            return done;
        }
        let done = planner.add(host, name, &[needs, &[&self.last]].concat(), draft);
        if !self.worker_passed {
            self.last = done.clone();
            self.worker_passed = !host.is_core();
        }
        done
    }
}
