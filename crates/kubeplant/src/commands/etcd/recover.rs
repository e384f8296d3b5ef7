//! `etcd recover`: brings etcd back from what is left of it, then goes on as `apply`.

use kubeplant_core::world::survivors::{Course, Gone, Remains};
use kubeplant_core::{Finding, plan, rules};
use kubeplant_engine::backup;

use super::scene::{self, Lost};
use crate::Outcome;
use crate::commands::apply::converge;
use crate::project::{Needs, Project};
use crate::session::{Session, with_hosts};

pub async fn recover(project: &Project<'_>, lost: &Lost, yes: bool) -> Outcome {
    with_hosts(project, Needs::Everything, Some("etcd recover"), async |session| {
        let gone = lost.leave_out(session).await?;
        // Once the whole members have been started, there may be others to replace.
        if round(session, &gone, yes).await? {
            round(session, &gone, yes).await?;
        }
        scene::warn_of(session, &gone);
        converge(session, yes).await?;
        project.output.conclude(match project.output.changed() {
            0 => "Every member of etcd serves. Nothing was changed.",
            _ => "Every member of etcd serves, and the cluster matches the inventory.",
        });
        Ok(())
    })
    .await
}

/// Returns whether it only started members.
async fn round(session: &Session<'_>, gone: &[Gone], yes: bool) -> Outcome<bool> {
    let (project, output) = (session.project, session.project.output);
    let mut view = scene::look(session).await?;
    let mut findings = std::mem::take(&mut view.findings);
    let (spec, world) = (&view.spec, &view.world);
    output.busy("trying each member's data");
    let (survivors, untried) = backup::survivors(&session.fleet, spec, world).await;
    output.idle();
    let remains = Remains { gone: gone.to_vec(), survivors };
    let course =
        remains.course(spec, world, project.args.ignore.iter().any(|id| id == rules::MAJORITY_WHOLE));
    // With quorum, no member's own data is needed.
    findings.extend(untried.into_iter().filter(|_| course != Course::Replace));
    findings.extend(rules::before_recover(spec, world, &project.limit, &remains, course));
    project.judge(findings, output.failure())?;

    let plan = plan::recover(spec, world, &project.limit, &remains, course);
    let question = match course {
        Course::Rebuild(best) => format!("Rebuild etcd from {}?", best.host),
        _ => "Repair etcd in this way?".to_owned(),
    };
    session.confirm(&plan, yes, &question).await?;
    // With quorum come writes, and the survivor that was chosen may no longer have them all.
    if matches!(course, Course::Rebuild(_))
        && world.members.is_none()
        && session.look().await?.world.members.is_some()
    {
        let finding = Finding::error("recover.overtaken", "etcd has got its quorum back meanwhile");
        return Err(output.stop(finding.fix("run the same command again")));
    }
    session.run(&view, &plan).await?;
    Ok(course == Course::Start)
}
