//! `check`, `plan` and `apply`: each does what the one before it does, and goes one further.

use kubeplant_core::Finding;
use kubeplant_core::plan::Part;

use crate::checks::{Checked, Depth};
use crate::output::count;
use crate::project::{Needs, Project, Seen};
use crate::session::{Session, with_hosts};
use crate::{Exit, Outcome, waves};

/// A round brings back what the next one needs to see: first etcd, then the API.
const ROUNDS: usize = 3;

pub async fn check(project: &Project<'_>, offline: bool) -> Outcome {
    if offline {
        let spec = project.spec(Seen::Nothing, Needs::Offline)?;
        project
            .output
            .conclude(format!("The inventory is fit to apply: {}.", count(spec.hosts.len(), "host")));
        return Ok(());
    }
    let checked = waves::check(project).await?;
    checked.is_whole(project.output)?;
    project.output.conclude(format!(
        "Nothing stands in the way of apply on {}.",
        count(checked.view.world.hosts.len(), "host")
    ));
    Ok(())
}

pub async fn plan(project: &Project<'_>, exit_code: bool) -> Outcome {
    with_hosts(project, Needs::Everything, None, async |session| {
        let checked = session.check(Depth::Planning).await?;
        let plan = &checked.plan;
        project.output.plan(plan);
        checked.is_whole(project.output)?;
        project.output.conclude(match plan.changes() {
            0 if plan.partial => "etcd or the API did not answer, so there may be more to do.".to_owned(),
            0 if plan.steps.is_empty() => format!("{} matches the inventory.", checked.subject()),
            0 => "apply would change nothing, and wait as shown.".to_owned(),
            changes => format!("apply would make changes in {}.", count(changes, "step")),
        });
        if exit_code && (plan.changes() > 0 || plan.partial) { Err(Exit::Found) } else { Ok(()) }
    })
    .await
}

pub async fn apply(project: &Project<'_>, yes: bool) -> Outcome {
    if project.course.dry {
        return plan(project, false).await;
    }
    with_hosts(project, Needs::Everything, Some("apply"), async |session| converge(session, yes).await).await
}

/// Plans and runs until the cluster matches the inventory.
pub async fn converge(session: &Session<'_>, yes: bool) -> Outcome {
    let output = session.project.output;
    let mut rounds = 0;
    while rounds < ROUNDS {
        let lost = session.lost.borrow().len();
        let checked = round(session, yes).await?;
        // The budget bounds the rounds in which workers fail.
        if session.lost.borrow().len() > lost {
            continue;
        }
        rounds += 1;
        if !checked.plan.partial {
            checked.is_whole(output)?;
            output.conclude(match output.changed() {
                0 => format!("{} matches the inventory. Nothing was changed.", checked.subject()),
                changed => {
                    format!(
                        "{} matches the inventory, after changes in {}.",
                        checked.subject(),
                        count(changed, "step")
                    )
                }
            });
            return Ok(());
        }
    }
    let finding =
        Finding::error("run.unsettled", "etcd or the API server does not stay up long enough to finish");
    Err(output.stop(finding.fix("see `kubeplant doctor`, and bring back the hosts that are down")))
}

async fn round(session: &Session<'_>, yes: bool) -> Outcome<Checked> {
    let course = &session.project.course;
    let checked = session.check(if course.dry { Depth::Planning } else { Depth::Fetching }).await?;
    let work = async {
        session.confirm(&checked.plan, yes, "Apply these changes?").await?;
        let opening = checked.plan.until_firewalls_are_open();
        if opening.steps.is_empty() {
            return session.run(&checked.view, &checked.plan).await.map(|()| None);
        }
        // A closed firewall hides every other fault on its paths, so they are tried again behind it.
        session.run(&checked.view, &opening).await?;
        let again = session.check(Depth::Fetching).await?;
        session.run(&again.view, &again.plan).await.map(|()| Some(again))
    };
    let done = work.await;
    // Files that were asked for ahead of an upgrade stay for it.
    if !(checked.is_narrowed && course.selection.names(Part::Download)) {
        session.tidy(&checked).await;
    }
    Ok(done?.unwrap_or(checked))
}
