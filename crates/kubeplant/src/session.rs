//! A command's time with the hosts: connect, lock, observe, ask, run.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use kubeplant_core::plan::{Action, Plan};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::World;
use kubeplant_core::{Finding, Findings, Severity, rules};
use kubeplant_engine::ssh::{Agents, Connector, EMBEDDED};
use kubeplant_engine::{Facts, Fleet, examine, execute, now, observe, timestamp};

use crate::output::count;
use crate::project::{Needs, Project, Seen};
use crate::{Exit, Outcome};

pub struct Session<'a> {
    pub project: &'a Project<'a>,
    pub fleet: Fleet,
    /// The spec without the hosts' facts.
    pub outline: Spec,
    needs: Needs,
    changes: bool,
    /// Why each host that is missing from the fleet is.
    unreached: Vec<Finding>,
    /// The hosts that every look treats as if the inventory did not have them.
    pub left_out: RefCell<Vec<String>>,
    /// The workers that have failed in this command, and that later rounds go on without.
    pub lost: RefCell<BTreeSet<String>>,
}

/// What one look at the hosts gave.
pub struct View {
    pub spec: Spec,
    pub world: World,
    /// About the hosts that could not be observed: errors for those in `--limit`, warnings for the others.
    pub findings: Findings,
}

/// Runs `work` with a session, and ends the connections whatever comes of it.
/// With `lock`, the command's name, no other run can change the hosts meanwhile.
pub async fn with_hosts(
    project: &Project<'_>,
    needs: Needs,
    lock: Option<&str>,
    work: impl AsyncFnOnce(&Session) -> Outcome,
) -> Outcome {
    let session = Session::open(project, needs, lock.is_some(), usize::MAX).await?;
    let outcome = async {
        if let Some(command) = lock {
            let first: Vec<&str> = session
                .outline
                .hosts
                .iter()
                .filter(|host| host.is_core())
                .map(|host| host.name.as_str())
                .collect();
            project.judge(session.fleet.lock(&first, &owner(command)).await, Exit::Refused)?;
        }
        work(&session).await
    };
    let outcome = outcome.await;
    session.fleet.close().await;
    outcome
}

/// How this run is named to another that finds the hosts locked.
fn owner(command: &str) -> String {
    let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let who = user.map_or(machine.clone(), |user| format!("{user}@{machine}"));
    format!("kubeplant {command} by {who}, pid {}, since {}", std::process::id(), timestamp(now()))
}

impl View {
    /// A name for this run's copies on the hosts.
    pub fn stamp(&self) -> String {
        format!("{}-{}", timestamp(self.world.now).replace(':', ""), std::process::id())
    }
}

impl<'a> Session<'a> {
    /// Connects to the core, and to the workers too unless there are more than `most_workers`.
    /// The fleet is to be closed.
    pub async fn open(
        project: &'a Project<'a>,
        needs: Needs,
        changes: bool,
        most_workers: usize,
    ) -> Outcome<Session<'a>> {
        let outline = project.spec(Seen::NothingYet, needs)?;
        let hosts = project.access()?;
        let agents = Agents::new(project.args.connection.agent_dir.clone(), EMBEDDED);
        let mut fleet = Fleet::new(Connector::new(agents, project.forks().unwrap_or(64)));
        let core: Vec<&String> =
            outline.hosts.iter().filter(|host| host.is_core()).map(|host| &host.name).collect();
        let holds_all = hosts.len() - core.len() <= most_workers;
        let (held, away): (Vec<_>, Vec<_>) =
            hosts.into_iter().partition(|host| holds_all || core.contains(&&host.name));
        project.output.busy(&format!("connecting to {} hosts", held.len()));
        fleet.expect(held);
        let unreached = fleet.connect().await;
        fleet.expect(away);
        let (left_out, lost) = Default::default();
        Ok(Session { project, fleet, outline, needs, changes, unreached, left_out, lost })
    }

    /// Connects to the workers that `open` left out.
    pub async fn connect_rest(&mut self) {
        self.project.output.busy("connecting to the workers");
        self.unreached.extend(self.fleet.connect().await);
    }

    /// How long the API server has for an answer. A run that only looks would rather say that it is silent.
    pub fn listing(&self) -> Duration {
        Duration::from_secs(if self.changes || self.needs == Needs::Everything {
            30
        } else {
            4 + self.outline.hosts.len() as u64 / 100
        })
    }

    pub async fn look(&self) -> Outcome<View> {
        self.look_beside(Facts::default(), World::default()).await
    }

    /// Adds the hosts that are connected to what is known of the others.
    pub async fn look_beside(&self, others: Facts, known: World) -> Outcome<View> {
        let project = self.project;
        project.output.busy("looking at the hosts");
        let mut facts = self.fleet.facts(&self.outline).await;
        facts.extend(others);
        let Facts { systems, pasts, lost } = facts;
        let mut spec = project.spec(Seen::Hosts(&systems, &pasts), self.needs)?;
        let counts = |name: &String| !self.left_out.borrow().contains(name);
        spec.hosts.retain(|host| counts(&host.name));
        let (world, lost_later) = observe(&self.fleet, &spec, &systems, self.listing(), known).await;
        project.output.idle();
        spec.recall_addresses(&world);
        let weigh = |finding: Finding| {
            let matters =
                finding.hosts.iter().filter_map(|name| spec.host(name)).any(|host| project.limit.has(host));
            Finding { severity: if matters { Severity::Error } else { Severity::Warning }, ..finding }
        };
        let unseen = self.unreached.iter().cloned().chain(lost).chain(lost_later);
        let findings = unseen.filter(|finding| finding.hosts.iter().all(counts)).map(weigh).collect();
        Ok(View { spec: spec.inheriting(&world), world, findings })
    }

    /// Shows the plan and asks, unless `yes`. A dry run ends here.
    pub async fn confirm(&self, plan: &Plan, yes: bool, question: &str) -> Outcome {
        let output = self.project.output;
        if self.project.course.dry && !plan.steps.is_empty() {
            output.plan(plan);
            output.conclude(format!("That would make changes in {}.", count(plan.changes(), "step")));
            return Err(Exit::Done);
        }
        let asks_later = plan.actions().any(|action| matches!(action, Action::Ask(_)));
        if asks_later && !std::io::stdin().is_terminal() {
            let finding = Finding::error(
                "run.unconfirmed",
                "upgrade_node_confirm or its like is set, and there is no terminal to ask on",
            );
            return Err(output.stop(finding.fix("run in a terminal, or pass -e upgrade_node_confirm=false -e upgrade_node_post_upgrade_confirm=false")));
        }
        let asks = !yes && plan.changes() > 0;
        if asks || self.project.course.shows_plan {
            output.preview(plan);
        }
        if !asks {
            return Ok(());
        }
        if !std::io::stdin().is_terminal() {
            let finding = Finding::error("run.unconfirmed", "there is no terminal to ask on");
            return Err(output.stop(finding.fix("pass --yes to go ahead without being asked")));
        }
        let (answer, answered) = tokio::sync::oneshot::channel();
        output.ask(question, answer);
        match answered.await {
            Ok(true) => Ok(()),
            _ => Err(output.stop(Finding::error("run.unconfirmed", "the answer was not yes"))),
        }
    }

    pub async fn run(&self, view: &View, plan: &Plan) -> Outcome {
        let output = self.project.output;
        let progress = output.progress(plan);
        let (losses, result) =
            execute(&self.fleet, &view.spec, &view.world, plan, &|event| progress.show(event)).await;
        progress.finish();
        self.lost.borrow_mut().extend(losses.keys().cloned());
        losses.into_values().collect::<Findings>().into_iter().for_each(|finding| output.finding(finding));
        match result {
            Ok(()) => Ok(()),
            Err(failure) => Err(output.stop(self.with_cause(*failure.0).await)),
        }
    }

    /// Looks at the hosts again for the cause of a wait that failed.
    async fn with_cause(&self, failure: Finding) -> Finding {
        if self.needs != Needs::Everything || !rules::may_have_cause(&failure) {
            return failure;
        }
        let Ok(view) = self.look().await else { return failure };
        self.project.output.busy("looking for the cause");
        let world = examine(&self.fleet, &view.spec, &view.world).await;
        self.project.output.idle();
        rules::explain_failure(&view.spec, &world, failure)
    }
}
