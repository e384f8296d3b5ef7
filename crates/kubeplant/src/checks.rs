//! The checks before a change: look, apply the rules, probe, try the sources, and plan what is safe.

use kubeplant_core::plan::{self, Limit, Plan};
use kubeplant_core::rules::{self, Verdict};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::World;
use kubeplant_core::{Finding, Findings};
use kubeplant_engine::{disruption, examine, sources};

use crate::output::{Output, count};
use crate::session::{Session, View};
use crate::{Exit, Outcome};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Nothing is probed when there is nothing to do, and no file is fetched.
    Planning,
    /// Like `Planning`, but each file is fetched once, and kept for its installation.
    Fetching,
    /// All is probed, and each file is fetched once.
    Thorough,
}

pub struct Checked {
    pub view: View,
    pub plan: Plan,
    /// Whether tags have left changes out.
    pub is_narrowed: bool,
    limit: Limit,
}

impl Checked {
    /// What matches the inventory once the plan has run.
    pub fn subject(&self) -> &'static str {
        if self.is_narrowed { "What the tags select" } else { "The cluster" }
    }

    /// Fails if errors keep a host out of the plan.
    pub fn is_whole(&self, output: &Output) -> Outcome {
        if self.limit.held.is_empty() {
            return Ok(());
        }
        let done = match output.failure() {
            Exit::Refused => "No host was changed.".to_owned(),
            _ => format!(
                "The others match the inventory, after changes in {}.",
                count(output.changed(), "step")
            ),
        };
        output
            .conclude(format!("Errors keep {} out of the run. {done}", count(self.limit.held.len(), "host")));
        Err(output.failure())
    }
}

impl Session<'_> {
    pub async fn check(&self, depth: Depth) -> Outcome<Checked> {
        self.check_view(self.look().await?, depth).await
    }

    pub async fn check_view(&self, view: View, depth: Depth) -> Outcome<Checked> {
        let (project, fleet) = (self.project, &self.fleet);
        let View { spec, mut world, findings } = view;
        let mut outside: Vec<Finding> = findings.into_iter().collect();
        if let Err(exit) = project.judge(rules::unless_running(&spec, &world), Exit::Usage) {
            outside.into_iter().for_each(|finding| project.output.finding(finding));
            return Err(exit);
        }
        let limit = Limit { held: self.lost.borrow().clone(), ..project.limit.clone() };
        let judge = |world: &World, outside: &[Finding]| {
            rules::verdict(&spec, world, &limit, outside, &project.args.ignore)
        };
        let mut verdict = judge(&world, &outside);
        let is_idle = |verdict: &Verdict| {
            !verdict.refused && plan::apply(&verdict.spec, &world, &verdict.limit).steps.is_empty()
        };
        if depth == Depth::Thorough || !is_idle(&verdict) {
            project.output.busy("probing the network and the sources");
            let drained = plan::drained(&spec, &world, &limit);
            let (examined, disruption, located) = tokio::join!(
                examine(fleet, &spec, &world),
                disruption(fleet, &spec, &world, &drained),
                sources::locate(fleet, &spec, &world, &limit)
            );
            world = World { disruption, ..examined };
            for (name, routes) in located.routes {
                world.hosts.entry(name).and_modify(|state| state.routes = routes);
            }
            let lost_again = || fleet.lost_again(|name| world.hosts.contains_key(name));
            outside.extend(lost_again().into_iter().chain(located.findings));
            verdict = judge(&world, &outside);
            if depth != Depth::Planning && !verdict.refused {
                project.output.busy("fetching each file once, for its digest");
                let mut wrong =
                    self.digests(&verdict.spec, &world, &verdict.limit, depth == Depth::Fetching).await;
                wrong.extend(lost_again());
                verdict = if wrong.is_empty() { verdict } else { judge(&world, &[outside, wrong].concat()) };
            }
            project.output.idle();
        }
        let Verdict { findings, refused, spec, limit } = verdict;
        findings.into_iter().for_each(|finding| project.output.finding(finding));
        if refused {
            return Err(project.output.failure());
        }
        let (plan, findings) = project.course.narrow(plan::apply(&spec, &world, &limit), &spec, &world);
        let (is_narrowed, refused) = (!findings.is_empty(), findings.has_errors());
        findings.into_iter().for_each(|finding| project.output.finding(finding));
        let view = View { spec, world, findings: Findings::default() };
        let checked = Checked { view, plan, is_narrowed, limit };
        if refused {
            self.tidy(&checked).await;
            return Err(project.output.failure());
        }
        Ok(checked)
    }

    async fn digests(&self, spec: &Spec, world: &World, limit: &Limit, keep: bool) -> Vec<Finding> {
        let wrong = sources::verify(&self.fleet, spec, world, limit, keep).await;
        if keep && !wrong.is_empty() {
            sources::tidy(&self.fleet, spec, world, limit).await;
        }
        wrong
    }

    /// Removes what the checks fetched and no step installed.
    pub async fn tidy(&self, checked: &Checked) {
        if self.project.course.dry {
            return;
        }
        sources::tidy(&self.fleet, &checked.view.spec, &checked.view.world, &checked.limit).await;
    }
}
