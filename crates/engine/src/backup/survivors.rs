//! Finds out what a failure has left. It changes no data.

use futures_util::future::join_all;
use kubeplant_core::Finding;
use kubeplant_core::layout::{ETCD_CLIENT_PORT, ETCD_PEER_PORT, KUBELET_PORT};
use kubeplant_core::spec::{Host, Spec};
use kubeplant_core::world::World;
use kubeplant_core::world::survivors::{Gone, Survivor};
use kubeplant_protocol::{FileOp, Place, Probe, Request};

use crate::Fleet;
use crate::failure::Result;

/// Has etcd start on a copy of each directory that may hold the cluster's data. There is a finding for each that
/// could not be tried. The hosts must be locked.
pub async fn survivors(fleet: &Fleet, spec: &Spec, world: &World) -> (Vec<Survivor>, Vec<Finding>) {
    let suspects = &world.suspect_data(spec);
    let replay = async |host: &Host, directory: &str| -> Result<_> {
        let (remote, work) = (fleet.remote(&host.name)?, host.etcd_staging_dir());
        remote.clear(&work).await?;
        let revision = remote.replay(host, directory, &work).await;
        remote.file(FileOp::RemoveTree { path: work }).await?;
        let log = if world.logs_compare() { remote.last_entry(directory).await } else { None };
        Ok((revision?, log))
    };
    let on_host = async |host: &Host| {
        let mut results = Vec::new();
        for (_, directory) in suspects.iter().filter(|(owner, _)| owner.name == host.name) {
            results.push((host.name.clone(), directory.clone(), replay(host, directory).await));
        }
        results
    };
    let (mut survivors, mut findings) = (Vec::new(), Vec::new());
    for (host, directory, result) in join_all(spec.etcd_hosts().map(on_host)).await.into_iter().flatten() {
        match result {
            Ok((revision, log)) => survivors.push(Survivor { host, directory, revision, log }),
            Err(failure) => findings.push(
                Finding::error(
                    "recover.unexamined",
                    format!("the data in {directory} could not be tried, and may be the newest"),
                )
                .with("saw", failure.summary())
                .on(host)
                .fix("mend that; or pass --ignore recover.unexamined, and the data is only moved aside"),
            ),
        }
    }
    (survivors, findings)
}

/// The connections that the control planes and etcd hosts can still make to a host that is said to be gone.
pub async fn answering(fleet: &Fleet, spec: &Spec, world: &World, gone: &Gone) -> Vec<String> {
    let ports = [spec.cluster.kube_apiserver_port, ETCD_CLIENT_PORT, ETCD_PEER_PORT, KUBELET_PORT];
    let askers = world.reached(spec.hosts.iter().filter(|host| host.is_core()));
    let attempts = askers.flat_map(|(host, _)| ports.map(|port| (host, port))).map(async |(host, port)| {
        let to = (gone.address?, port).into();
        let probe = Request::Probe { place: Place::Host, probe: Probe::Connect { to, timeout_ms: 2000 } };
        fleet.remote(&host.name).ok()?.connection.call(probe).await.ok()?;
        Some(format!("{} can connect to {to}", host.name))
    });
    join_all(attempts).await.into_iter().flatten().collect()
}
