//! The closer look that a change or a diagnosis needs: the network, the kernel, the firewall and etcd's disk.

use futures_util::future::join_all;
use kubeplant_core::spec::{Host, Spec};
use kubeplant_core::world::{HostState, World, readings};
use kubeplant_protocol::{Request, Response};

use crate::Fleet;
use crate::probe::probe;
use crate::remote::Remote;

/// Returns `world` with what was learnt. It changes no host.
pub async fn examine(fleet: &Fleet, spec: &Spec, world: &World) -> World {
    let look = async |(host, state): (&Host, &HostState)| {
        let remote = fleet.remote(&host.name).ok()?;
        let (read, sync_us) =
            tokio::join!(remote.readings(readings::closer(spec, host, state)), sync_time(remote, host));
        Some((host.name.clone(), read, sync_us))
    };
    let (network, looks) =
        tokio::join!(probe(fleet, spec, world), join_all(world.reached(&spec.hosts).map(look)));
    let mut world = World { network, ..world.clone() };
    for (name, read, sync_us) in looks.into_iter().flatten() {
        if let Some(state) = world.hosts.get_mut(&name) {
            state.readings.extend(read);
            state.sync_us = sync_us;
        }
    }
    world
}

async fn sync_time(remote: &Remote, host: &Host) -> Option<u32> {
    host.etcd.as_ref()?;
    let request = Request::TimeSync { directory: host.settings.etcd_data_dir.to_string() };
    let Ok(Response::Timings(mut timings)) = remote.connection.call(request).await else { return None };
    timings.sort_unstable();
    timings.get(timings.len() / 2).copied()
}
