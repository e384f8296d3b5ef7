//! The closer look that a change or a diagnosis needs: the network, the kernel, the firewall and etcd's disk.

use std::collections::HashMap;

use futures_util::future::join_all;
use kubeplant_core::spec::{Host, Spec};
use kubeplant_core::world::paths::{self, Network, Path, Probed};
use kubeplant_core::world::{HostState, World, readings};
use kubeplant_protocol::{Request, Response};

use crate::Fleet;
use crate::probe::probe;
use crate::remote::Remote;

/// Returns `world` with what was learnt. It changes no host. What `world` holds of hosts that are away stays.
pub async fn examine(fleet: &Fleet, spec: &Spec, world: &World) -> World {
    let needed = paths::needed(spec, world);
    let closer = Closer::look(fleet, fleet, spec, world, needed.clone()).await;
    let mut world = world.clone();
    closer.add_to(&mut world);
    let mut latest: HashMap<Path, Probed> =
        world.network.probed.drain(..).map(|probed| (probed.path.clone(), probed)).collect();
    world.network.probed = needed.iter().filter_map(|path| latest.remove(path)).collect();
    world
}

pub(crate) struct Closer {
    looks: Vec<Look>,
    network: Network,
}

/// What a host says of itself.
struct Look {
    host: String,
    readings: Vec<(String, String)>,
    sync_us: Option<u32>,
}

impl Closer {
    /// Reads the hosts of `fleet`, and meanwhile tries the `paths` between those of `among`.
    pub async fn look(fleet: &Fleet, among: &Fleet, spec: &Spec, world: &World, paths: Vec<Path>) -> Closer {
        let look = async |(host, state): (&Host, &HostState)| {
            let remote = fleet.remote(&host.name).ok()?;
            let (readings, sync_us) =
                tokio::join!(remote.readings(readings::closer(spec, host, state)), sync_time(remote, host));
            Some(Look { host: host.name.clone(), readings, sync_us })
        };
        let (network, looks) =
            tokio::join!(probe(among, spec, world, paths), join_all(world.reached(&spec.hosts).map(look)));
        Closer { looks: looks.into_iter().flatten().collect(), network }
    }

    pub fn add_to(self, world: &mut World) {
        world.network.probed.extend(self.network.probed);
        world.network.detours.extend(self.network.detours);
        for Look { host, readings, sync_us } in self.looks {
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
