//! Looks for a path that has closed since the checks. It binds no port: the components are starting.

use std::collections::BTreeSet;

use kubeplant_core::Finding;
use kubeplant_core::spec::Spec;
use kubeplant_core::world::World;
use kubeplant_core::world::paths::{Path, Purpose};
use kubeplant_protocol::{ErrorKind, Probe};

use super::{TIMEOUT_MS, in_batches, on_host};
use crate::Fleet;

/// Tries the paths of the hosts that are `waiting`, but none to or from a host that `is_lost`.
pub(crate) async fn newly_closed(
    fleet: &Fleet,
    spec: &Spec,
    world: &World,
    waiting: &BTreeSet<&str>,
    is_lost: impl Fn(&str) -> bool,
) -> Option<Finding> {
    let open = world.network.probed.iter().filter(|probed| !probed.is_stopped()).map(|probed| &probed.path);
    let matters = |path: &&Path| {
        path.purpose.protocol() == "tcp"
            && path.purpose != Purpose::Loopback
            && (waiting.contains(&*path.from) || waiting.contains(&*path.to))
            && !is_lost(&path.from)
            && !is_lost(&path.to)
    };
    let attempt = async |path: &Path| {
        let to = (path.address(spec.host(&path.to)?), path.port).into();
        let error = fleet
            .remote(&path.from)
            .ok()?
            .connection
            .call(on_host(Probe::Connect { to, timeout_ms: TIMEOUT_MS }))
            .await
            .err()?;
        let id = match error.kind {
            ErrorKind::TimedOut => "net.port-dropped",
            ErrorKind::Unreachable if !error.message.ends_with("connection refused") => "net.port-rejected",
            _ => return None,
        };
        let finding =
            Finding::error(id, format!("{} can no longer reach {} at tcp {}", path.from, path.to, path.port));
        Some(
            finding
                .on(&path.to)
                .with("saw", error.message)
                .fix("open the port again, and run the same command; it goes on from here"),
        )
    };
    // A busy host may miss one attempt.
    let twice = async |path: &Path| {
        attempt(path).await?;
        attempt(path).await
    };
    in_batches(open.filter(matters).map(twice)).await.into_iter().next()
}
