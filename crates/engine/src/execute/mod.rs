//! Runs a plan: each step as soon as those that it needs are done, and no further once one fails that
//! the budget does not cover.

mod action;
mod addons;
mod api;
mod approve;
mod budget;
mod charts;
mod chores;
mod downloads;
mod drain;
mod files;
mod members;
mod proof;
mod reboot;
mod reissue;
mod stage;
mod undo;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kubeplant_core::Finding;
use kubeplant_core::plan::{Action, Plan, Undo};
use kubeplant_core::spec::{Host, Spec};
use kubeplant_core::world::World;

use self::budget::Budget;
pub use self::budget::Losses;
use crate::Fleet;
use crate::artifacts::Cache;
use crate::clients::Kube;
use crate::control::Control;
use crate::failure::{CONNECTION_LOST, Failure, Result, STEP_FAILED};
use crate::keyring::Keyring;
use crate::local::locked;
use crate::probe::stall::newly_closed;
use crate::relay::Relay;
use crate::remote::Remote;

/// How long a wait goes on before the network is tried again.
const STALL: Duration = Duration::from_secs(3);

/// Steps are named by their position in the plan.
pub enum Event<'a> {
    Began {
        step: usize,
        action: &'a Action,
    },
    /// A wait goes on, and this is what it last saw.
    Waiting {
        step: usize,
        condition: &'a str,
        saw: &'a str,
    },
    Done {
        step: usize,
        changed: bool,
        seconds: f64,
    },
    /// The step has failed, or its host has.
    Abandoned {
        step: usize,
    },
    /// The run goes on without this worker.
    GaveUp {
        host: &'a str,
        why: &'a str,
    },
    Finding(Finding),
    /// The step waits until the user says whether to go on.
    Question {
        question: &'a str,
        answer: tokio::sync::oneshot::Sender<bool>,
    },
}

/// What the steps of one run share.
pub(crate) struct Run<'a> {
    pub fleet: &'a Fleet,
    pub spec: &'a Spec,
    pub world: &'a World,
    pub control: Control<'a>,
    plan: &'a Plan,
    report: &'a dyn Fn(Event),
    cache: Cache,
    relay: Relay<'a>,
    takers: HashMap<&'a str, usize>,
    budget: Budget<'a>,
    /// Tells this run's proof from another's.
    proof: String,
    /// The id of each joining host's bootstrap token.
    tokens: Mutex<HashMap<String, String>>,
    /// Since when each step that waits has done so.
    waits: Mutex<HashMap<usize, Instant>>,
    /// The steps that are in the middle of a change which they would roll back.
    guarded: RefCell<HashSet<usize>>,
}

/// One step in progress.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub run: &'a Run<'a>,
    pub step: usize,
    pub host: &'a Host,
    pub remote: &'a Remote,
}

/// Returns the workers that were given up, even if the run failed later. No step that waits for one of them has run.
pub async fn execute(
    fleet: &Fleet,
    spec: &Spec,
    world: &World,
    plan: &Plan,
    report: &dyn Fn(Event),
) -> (Losses, Result) {
    let control = Control::new(fleet, spec, Keyring::new(fleet, spec, world, &plan.supplies));
    let cache = crate::sources::cache(spec);
    let run = Run {
        fleet,
        spec,
        world,
        control,
        plan,
        report,
        cache,
        relay: Relay::new(fleet, spec),
        takers: downloads::takers(plan),
        budget: Budget::new(spec, plan.spare_workers),
        proof: crate::pki::bootstrap_token().0,
        tokens: Mutex::default(),
        waits: Mutex::default(),
        guarded: RefCell::default(),
    };

    let mut missing: Vec<usize> = plan.steps.iter().map(|step| step.needs.len()).collect();
    let mut waiters = vec![Vec::new(); plan.steps.len()];
    for (index, step) in plan.steps.iter().enumerate() {
        step.needs.iter().for_each(|need| waiters[*need].push(index));
    }
    let mut running: FuturesUnordered<_> =
        (0..missing.len()).filter(|step| missing[*step] == 0).map(|step| run.step(step)).collect();
    let steps = async {
        while let Some(done) = running.next().await {
            for &waiter in done?.iter().flat_map(|step| &waiters[*step]) {
                missing[waiter] -= 1;
                if missing[waiter] == 0 {
                    running.push(run.step(waiter));
                }
            }
        }
        Ok(())
    };
    let result = tokio::select! {
        done = steps => done,
        failure = run.watch_network() => Err(failure),
    };
    // A change under way on another host may be failing too, and must get to roll back.
    while !run.guarded.borrow().is_empty() && running.next().await.is_some() {}
    (run.budget.losses(), result)
}

impl<'a> Run<'a> {
    /// Ends when a wait has gone on for a while and a path that it may need has closed.
    async fn watch_network(&self) -> Failure {
        loop {
            tokio::time::sleep(STALL).await;
            let waits = locked(&self.waits).clone();
            let stalled = waits.iter().filter(|(_, since)| since.elapsed() > STALL);
            let hosts = stalled.map(|(step, _)| &*self.plan.steps[*step].host).collect();
            let is_lost = |host: &str| self.budget.is_lost(host);
            if let Some(finding) = newly_closed(self.fleet, self.spec, self.world, &hosts, is_lost).await
                && let Err(failure) = self.give_up(&finding.hosts.concat(), finding)
            {
                return failure;
            }
        }
    }

    /// Returns the step if it is done, and `None` if its host is given up.
    async fn step(&'a self, index: usize) -> Result<Option<usize>> {
        let (step, began) = (&self.plan.steps[index], Instant::now());
        let (mut changed, mut guards) = (false, Vec::<&Undo>::new());
        let mut ahead = VecDeque::new();
        for (position, action) in step.actions.iter().enumerate() {
            let performed = tokio::select! {
                biased;
                () = self.budget.until_lost(&step.host), if guards.is_empty() => None,
                performed = async {
                    (self.report)(Event::Began { step: index, action });
                    let job = self.job(index, &step.host)?;
                    if ahead.is_empty() {
                        ahead = job.chores(&step.actions[position..]).await;
                    }
                    match ahead.pop_front() {
                        Some(done) => done.map(|()| action.changes()),
                        None => job.perform(action).await,
                    }
                } => Some(performed),
            };
            locked(&self.waits).remove(&index);
            let Some(performed) = performed else { return Ok(self.abandon(index)) };
            match (performed, action) {
                (Ok(_), Action::Guard(undo)) => {
                    guards.push(undo);
                    self.guarded.borrow_mut().insert(index);
                }
                (Ok(_), Action::ClearPending(subject)) => {
                    guards.retain(|undo| undo.subject.as_ref() != Some(subject))
                }
                (Ok(acted), _) => changed |= acted,
                (Err(failure), _) => {
                    let mut finding = *self.explain(index, action, failure).0;
                    // A change that had to be rolled back would fail on the next host too.
                    let is_hosts_fault = finding.id == CONNECTION_LOST
                        || (guards.is_empty() && budget::may_be_hosts_fault(action));
                    for undo in guards.iter().rev() {
                        finding = self.job(index, &step.host)?.roll_back(undo, finding).await;
                    }
                    let abandoned = self.abandon(index);
                    if is_hosts_fault {
                        // The proof runs on many hosts.
                        let host = match (action, &finding.hosts[..]) {
                            (Action::Prove(_), [host]) => host.clone(),
                            _ => step.host.clone(),
                        };
                        self.give_up(&host, finding)
                    } else {
                        Err(finding.into())
                    }?;
                    return Ok(abandoned);
                }
            }
        }
        self.guarded.borrow_mut().remove(&index);
        (self.report)(Event::Done { step: index, changed, seconds: began.elapsed().as_secs_f64() });
        Ok(Some(index))
    }

    fn give_up(&self, host: &str, finding: Finding) -> Result {
        let (why, is_news) = (finding.message.clone(), !self.budget.is_lost(host));
        self.budget.spend(host, finding)?;
        if is_news {
            (self.report)(Event::GaveUp { host, why: &why });
        }
        Ok(())
    }

    fn abandon(&self, step: usize) -> Option<usize> {
        self.guarded.borrow_mut().remove(&step);
        (self.report)(Event::Abandoned { step });
        None
    }

    pub fn job(&'a self, step: usize, host: &str) -> Result<Job<'a>> {
        let host =
            self.spec.host(host).ok_or_else(|| Failure::new(format!("{host} is not in the cluster")))?;
        Ok(Job { run: self, step, host, remote: self.fleet.remote(&host.name)? })
    }

    /// Adds what the action itself did not know: its host and step.
    fn explain(&self, step: usize, action: &Action, Failure(mut finding): Failure) -> Failure {
        let step = &self.plan.steps[step];
        if finding.hosts.is_empty() {
            finding.hosts.push(step.host.clone());
        }
        let doing = action.describe().filter(|_| finding.id == STEP_FAILED).map(|text| ("tried", text));
        finding.evidence.splice(0..0, [("step", step.name.clone())].into_iter().chain(doing));
        let mut finding = Box::new(kubeplant_core::rules::name_cause(*finding));
        if finding.fix.is_empty() {
            finding.fix = "mend the cause and run the same command again; it goes on from here".into();
        }
        Failure(finding)
    }
}

impl Job<'_> {
    /// The client of the API server that this run works through.
    pub async fn kube(&self) -> Result<&Kube> {
        let anchor =
            self.run.plan.anchor.as_deref().ok_or_else(|| Failure::new("no control plane is available"))?;
        self.run.control.kube(anchor).await
    }

    pub fn report(&self, event: Event) {
        if let Event::Waiting { step, .. } = &event {
            locked(&self.run.waits).entry(*step).or_insert_with(Instant::now);
        }
        (self.run.report)(event);
    }
}
