//! The thorough check, with few of a large cluster's workers connected at a time.

use kubeplant_engine::{Tour, Visits};

use crate::Outcome;
use crate::checks::{Checked, Depth};
use crate::project::{Needs, Project};
use crate::session::{Session, View};

/// Behind a bastion, their `ssh` processes take about 150 MB.
const WORKERS_AT_ONCE: usize = 48;

pub async fn check(project: &Project<'_>) -> Outcome<Checked> {
    let at_once = project.forks().unwrap_or(0).max(WORKERS_AT_ONCE);
    let mut session = Session::open(project, Needs::Everything, false, at_once).await?;
    let checked = match look(&mut session, at_once).await {
        Ok(view) => session.check_view(view, Depth::Thorough).await,
        Err(exit) => Err(exit),
    };
    session.fleet.close().await;
    checked
}

async fn look(session: &mut Session<'_>, at_once: usize) -> Outcome<View> {
    let (project, workers) = (session.project, session.fleet.expected());
    if workers == 0 {
        return session.look().await;
    }
    let tour = Tour {
        outline: &session.outline,
        limit: &project.limit,
        at_once,
        listing: session.listing(),
        foresee: &|facts| project.foresee(facts),
        progress: &|done| project.output.busy(&format!("checking the workers: {done} of {workers}")),
    };
    if let Some(Visits { facts, world, asked }) = tour.visit(&session.fleet).await {
        let view = session.look_beside(facts, world).await?;
        if asked.covers(&view.spec, &view.world) {
            return Ok(view);
        }
    }
    session.connect_rest().await;
    session.look().await
}
