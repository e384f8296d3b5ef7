//! What a restore and a recovery share: the look at hosts of which some are gone for good.

use clap::Args;
use kubeplant_core::world::survivors::Gone;
use kubeplant_core::{Finding, Findings, Severity};
use kubeplant_engine::backup::answering;
use kubeplant_engine::{examine, sources};

use crate::Outcome;
use crate::session::{Session, View};

#[derive(Args, Default)]
pub struct Lost {
    /// Go on without this host, which is off and stays off until it is wiped. One that has left the inventory is
    /// given by its address
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub gone: Vec<String>,
}

impl Lost {
    /// Leaves those that were not reached out of the session, as if the inventory did not have them. One that was
    /// reached is no longer gone, and is treated like any other.
    pub(super) async fn leave_out(&self, session: &Session<'_>) -> Outcome<Vec<Gone>> {
        if self.gone.is_empty() {
            return Ok(Vec::new());
        }
        let View { spec, world, .. } = session.look().await?;
        let mut all = Vec::new();
        for name in &self.gone {
            let Some(gone) = Gone::find(&spec, &world, name) else {
                let finding = Finding::error("restore.host-unknown", format!("--gone {name} names no host"));
                return Err(session
                    .project
                    .output
                    .reject(finding.fix("give its name in the inventory, or its address")));
            };
            let is_it = |host: &&kubeplant_core::spec::Host| {
                host.name == *name || Some(host.access_ip) == gone.address
            };
            let host = spec.hosts.iter().find(is_it);
            if host.is_none_or(|host| !world.hosts.contains_key(&host.name)) {
                let gone = host.and_then(|host| Gone::find(&spec, &world, &host.name)).unwrap_or(gone);
                all.push(Gone { answers: answering(&session.fleet, &spec, &world, &gone).await, ..gone });
            }
        }
        session.left_out.replace(all.iter().map(|gone| gone.name.clone()).collect());
        Ok(all)
    }
}

/// Looks as closely as `apply` does, since `apply` has to follow.
pub(super) async fn look(session: &Session<'_>) -> Outcome<View> {
    let (project, fleet) = (session.project, &session.fleet);
    let View { spec, world, findings } = session.look().await?;
    project.output.busy("probing the network and the sources");
    let (mut examined, located) =
        tokio::join!(examine(fleet, &spec, &world), sources::locate(fleet, &spec, &world, &project.limit));
    project.output.idle();
    for (name, routes) in located.routes {
        examined.hosts.entry(name).and_modify(|state| state.routes = routes);
    }
    // On a cluster that has run, `apply` goes on without a host that has such a fault. The rules say which hosts
    // must be reached.
    let is_live = world.is_live(&spec);
    let weigh = |finding: Finding| if is_live { finding.at_most(Severity::Warning) } else { finding };
    let findings: Findings = findings.into_iter().chain(located.findings).map(weigh).collect();
    Ok(View { spec, world: examined, findings })
}

pub(super) fn warn_of(session: &Session<'_>, gone: &[Gone]) {
    if !gone.is_empty() {
        let finding = Finding::warning(
            "restore.host-gone",
            "the cluster goes on without this host, which must not start again as it is",
        );
        let fix = "wipe it before it is on the network again, and `apply` joins it; or take it out of the inventory";
        session.project.output.finding(finding.on_all(gone.iter().map(|gone| &gone.name)).fix(fix));
    }
}
