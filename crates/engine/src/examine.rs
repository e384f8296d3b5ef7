//! The closer look that a change or a diagnosis needs: the network, the kernel, the firewall and etcd's disk.

use std::collections::HashMap;

use futures_util::future::join_all;
use kubeplant_core::spec::{Host, Spec};
use kubeplant_core::world::paths::{self, Path, Probed};
use kubeplant_core::world::{HostState, World, readings};
use kubeplant_protocol::{Request, Response};

use crate::Fleet;
use crate::probe::probe;
use crate::remote::Remote;

/// Returns `world` with what was learnt. It changes no host. What `world` holds of hosts that are away stays.
pub async fn examine(fleet: &Fleet, spec: &Spec, world: &World) -> World {
    let needed = paths::needed(spec, world);
    let is_held = |path: &&Path| [&path.from, &path.to].iter().all(|end| fleet.remote(end).is_ok());
    let held = needed.iter().filter(is_held).cloned().collect();
    let (network, closer) = tokio::join!(probe(fleet, spec, world, held), Closer::look(fleet, spec, world));
    let mut world = world.clone();
    closer.add_to(&mut world);
    let known = std::mem::take(&mut world.network.probed).into_iter().chain(network.probed);
    let mut known: HashMap<Path, Probed> = known.map(|probed| (probed.path.clone(), probed)).collect();
    world.network.probed = needed.iter().filter_map(|path| known.remove(path)).collect();
    world.network.detours.extend(network.detours);
    world
}

/// What each host says of itself.
pub(crate) struct Closer(Vec<Look>);

struct Look {
    host: String,
    readings: Vec<(String, String)>,
    sync_us: Option<u32>,
}

impl Closer {
    pub async fn look(fleet: &Fleet, spec: &Spec, world: &World) -> Closer {
        let look = async |(host, state): (&Host, &HostState)| {
            let remote = fleet.remote(&host.name).ok()?;
            let (readings, sync_us) =
                tokio::join!(remote.readings(readings::closer(spec, host, state)), sync_time(remote, host));
            Some(Look { host: host.name.clone(), readings, sync_us })
        };
        Closer(join_all(world.reached(&spec.hosts).map(look)).await.into_iter().flatten().collect())
    }

    pub fn add_to(self, world: &mut World) {
        for Look { host, readings, sync_us } in self.0 {
            if let Some(state) = world.hosts.get_mut(&host) {
                state.readings.extend(readings);
                state.sync_us = sync_us;
            }
        }
    }
}

async fn sync_time(remote: &Remote, host: &Host) -> Option<u32> {
    host.etcd.as_ref()?;
    let request = Request::TimeSync { directory: host.settings.etcd_data_dir.to_string() };
    let Ok(Response::Timings(mut timings)) = remote.connection.call(request).await else { return None };
    timings.sort_unstable();
    timings.get(timings.len() / 2).copied()
}
