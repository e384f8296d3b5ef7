//! `reset`: keeps a copy, then wipes.

use kubeplant_core::{plan, rules};

use crate::output::count;
use crate::project::{Needs, Project};
use crate::session::with_hosts;
use crate::{Exit, Outcome};

pub async fn reset(project: &Project<'_>, yes: bool) -> Outcome {
    with_hosts(project, Needs::Layout, Some("reset"), async |session| {
        let mut view = session.look().await?;
        let mut findings = std::mem::take(&mut view.findings);
        findings.extend(rules::before_reset(&view.spec, &view.world, &project.limit));
        project.judge(findings, Exit::Refused)?;

        let plan = plan::reset(&view.spec, &view.world, &project.limit, &view.stamp());
        let hosts: std::collections::BTreeSet<&str> =
            plan.steps.iter().map(|step| step.host.as_str()).collect();
        let hosts = count(hosts.len(), "host");
        session.confirm(&plan, yes, &format!("Wipe the cluster from {hosts}?")).await?;
        session.run(&view, &plan).await?;
        project.output.conclude(if plan.steps.is_empty() {
            "There was nothing to reset.".to_owned()
        } else {
            format!("Reset {hosts}.")
        });
        Ok(())
    })
    .await
}
