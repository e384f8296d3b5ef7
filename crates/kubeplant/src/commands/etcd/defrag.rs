//! `etcd defrag`.

use kubeplant_core::{plan, rules};

use crate::commands::unseen_as_warnings;
use crate::output::count;
use crate::project::{Needs, Project};
use crate::session::with_hosts;
use crate::{Exit, Outcome};

pub async fn defrag(project: &Project<'_>, yes: bool) -> Outcome {
    with_hosts(project, Needs::Layout, Some("etcd defrag"), async |session| {
        let view = session.look().await?;
        let mut findings = unseen_as_warnings(&view);
        findings.extend(rules::before_defragment(&view.spec, &view.world));
        project.judge(findings, Exit::Refused)?;
        let plan = plan::defragment(&view.spec, &view.world, &project.limit);
        session.confirm(&plan, yes, "Defragment etcd? Each member pauses meanwhile.").await?;
        session.run(&view, &plan).await?;
        project.output.conclude(format!("Defragmented {}.", count(plan.changes(), "member")));
        Ok(())
    })
    .await
}
