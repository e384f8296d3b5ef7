//! `remove-node`: takes hosts out of a cluster that goes on.

use kubeplant_core::plan::{self, Leaver};
use kubeplant_core::{Finding, rules, spec};

use super::unseen_as_warnings;
use crate::Outcome;
use crate::project::{Needs, Project};
use crate::session::{Session, View, with_hosts};

/// The hosts that each pattern selects. One that selects none may name what has left the inventory.
fn names<'a>(project: &'a Project, patterns: &'a [String]) -> Vec<&'a str> {
    let members = spec::members(&project.inventory);
    let select = |pattern: &'a String| {
        let mut hosts = project.inventory.select(pattern).unwrap_or_default();
        hosts.retain(|host| members.contains(host));
        if hosts.is_empty() { vec![pattern.as_str()] } else { hosts }
    };
    let mut names: Vec<&str> = patterns.iter().flat_map(select).collect();
    names.retain(|name| project.limit.hosts.as_ref().is_none_or(|hosts| hosts.contains(*name)));
    names.sort_unstable();
    names.dedup();
    names
}

fn leavers<'a>(project: &Project, view: &'a View, names: &[&'a str]) -> Outcome<Vec<Leaver<'a>>> {
    let was_removed = |name: &str| view.world.api.as_ref().is_none_or(|api| api.removed().contains(name));
    let mut leavers = Vec::new();
    for name in names {
        match Leaver::find(&view.spec, &view.world, name) {
            Some(leaver) => leavers.push(leaver),
            None if was_removed(name) => {}
            None => {
                let finding = Finding::error(
                    "inventory.pattern",
                    format!("{name} is no host, Node or member of the cluster"),
                );
                return Err(project.output.reject(finding.fix("see `kubeplant status` for the names")));
            }
        }
    }
    Ok(leavers)
}

pub async fn take_out(session: &Session<'_>, view: &View, leavers: &[Leaver<'_>], yes: bool) -> Outcome {
    let mut findings = unseen_as_warnings(view);
    findings.extend(rules::before_removal(&view.spec, &view.world, leavers));
    session.project.judge(findings, session.project.output.failure())?;

    let plan = plan::remove(&view.spec, &view.world, leavers, &view.stamp());
    let names: Vec<&str> = leavers.iter().map(|leaver| leaver.name).collect();
    session.confirm(&plan, yes, &format!("Take {} out of the cluster?", names.join(", "))).await?;
    session.run(view, &plan).await
}

pub async fn remove_node(project: &Project<'_>, patterns: &[String], yes: bool) -> Outcome {
    let names = names(project, patterns);
    if names.is_empty() {
        let finding =
            Finding::error("inventory.pattern", "--limit leaves none of the hosts that are to be removed");
        return Err(project.output.reject(finding.fix("drop --limit")));
    }
    with_hosts(project, Needs::Layout, Some("remove-node"), async |session| {
        let view = session.look().await?;
        let leavers = leavers(project, &view, &names)?;
        take_out(session, &view, &leavers, yes).await?;
        let names = names.join(", ");
        project.output.conclude(format!(
            "Removed {names}. Take that out of the inventory and run apply, so that the other hosts follow."
        ));
        Ok(())
    })
    .await
}
