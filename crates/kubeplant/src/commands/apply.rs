//! `check`, `plan` and `apply`: each does what the one before it does, and goes one further.

use kubeplant_core::plan::{self, Plan};
use kubeplant_core::{Finding, rules};
use kubeplant_engine::probe;

use crate::output::count;
use crate::project::{Needs, Project};
use crate::session::{Session, View, with_hosts};
use crate::{Exit, Outcome};

/// A round brings back what the next one needs to see: first etcd, then the API.
const ROUNDS: usize = 3;

/// Looks, applies the rules and plans. The network is probed unless there is nothing to do, or when `thorough`.
async fn checked(session: &Session<'_>, thorough: bool) -> Outcome<(View, Plan)> {
    let (project, mut view) = (session.project, session.look().await?);
    let mut findings = std::mem::take(&mut view.findings);
    let (spec, world, limit) = (&view.spec, &view.world, &project.limit);
    // What the rules would say about a host that was not reached only repeats that.
    let unreached = findings.has_errors() && project.args.ignore.is_empty();
    let ruled = rules::before_apply(spec, world, limit).into_iter();
    findings.extend(
        ruled.filter(|finding| !unreached || finding.hosts.iter().any(|host| world.hosts.contains_key(host))),
    );
    let plan = project.judge(findings, project.output.failure()).map(|()| plan::apply(spec, world, limit));
    if thorough || !plan.as_ref().is_ok_and(|plan| plan.steps.is_empty()) {
        project.output.busy("probing the network between the hosts");
        let network = probe(&session.fleet, spec, world).await;
        project.output.idle();
        project.judge(rules::network(spec, world, limit, &network), project.output.failure())?;
    }
    Ok((view, plan?))
}

pub async fn check(project: &Project<'_>, offline: bool) -> Outcome {
    if offline {
        let spec = project.spec(&Default::default(), Needs::Everything)?;
        project
            .output
            .conclude(format!("The inventory is fit to apply: {}.", count(spec.hosts.len(), "host")));
        return Ok(());
    }
    with_hosts(project, Needs::Everything, None, async |session| {
        let (view, _) = checked(session, true).await?;
        project.output.conclude(format!(
            "Nothing stands in the way of apply on {}.",
            count(view.world.hosts.len(), "host")
        ));
        Ok(())
    })
    .await
}

pub async fn plan(project: &Project<'_>, exit_code: bool) -> Outcome {
    with_hosts(project, Needs::Everything, None, async |session| {
        let (_, plan) = checked(session, false).await?;
        project.output.plan(&plan);
        project.output.conclude(match plan.changes() {
            0 if plan.partial => "etcd or the API did not answer, so there may be more to do.".to_owned(),
            0 if plan.steps.is_empty() => "The cluster matches the inventory.".to_owned(),
            0 => "apply would change nothing, and wait as shown.".to_owned(),
            changes => format!("apply would make changes in {}.", count(changes, "step")),
        });
        if exit_code && (plan.changes() > 0 || plan.partial) { Err(Exit::Found) } else { Ok(()) }
    })
    .await
}

pub async fn apply(project: &Project<'_>, yes: bool) -> Outcome {
    let output = project.output;
    with_hosts(project, Needs::Everything, Some("apply"), async |session| {
        for _ in 0..ROUNDS {
            let (view, plan) = checked(session, false).await?;
            session.confirm(&plan, yes, "Apply these changes?").await?;
            session.run(&view, &plan).await?;
            if !plan.partial {
                output.conclude(match output.changed() {
                    0 => "The cluster matches the inventory. Nothing was changed.".to_owned(),
                    changed => format!(
                        "The cluster matches the inventory, after changes in {}.",
                        count(changed, "step")
                    ),
                });
                return Ok(());
            }
        }
        let finding =
            Finding::error("run.unsettled", "etcd or the API server does not stay up long enough to finish");
        Err(output.stop(finding.fix("see `kubeplant status`, and bring back the hosts that are down")))
    })
    .await
}
