//! Finds the address at which a host can be reached, when its `ip` leads nowhere or to another host.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use futures_util::future::join_all;
use kubeplant_core::render::routed::is_pod_link;
use kubeplant_core::spec::{Host, Spec};
use kubeplant_core::world::World;
use kubeplant_core::world::paths::{Path, Probed};
use kubeplant_protocol::Probe;

use super::{TIMEOUT_MS, on_host};
use crate::Fleet;

/// How many of a host's other addresses are tried.
const CANDIDATES: usize = 8;

pub(super) async fn find(
    fleet: &Fleet,
    spec: &Spec,
    world: &World,
    probed: &[Probed],
) -> BTreeMap<String, Vec<IpAddr>> {
    let mut pairs: BTreeMap<(&str, &str), Vec<&Probed>> = BTreeMap::new();
    for probed in probed
        .iter()
        .filter(|probed| probed.path.from != probed.path.to && probed.path.purpose.protocol() == "tcp")
    {
        pairs.entry((&probed.path.to, &probed.path.from)).or_default().push(probed);
    }
    let hosts: BTreeMap<&str, &Host> = spec.hosts.iter().map(|host| (host.name.as_str(), host)).collect();
    let mut lost: BTreeMap<&str, &Path> = BTreeMap::new();
    for ((to, from), all) in pairs {
        let is_cut = all.iter().all(|probed| probed.is_stopped() && probed.arrived != Some(true));
        if is_cut || hosts[to].ip == hosts[from].ip {
            lost.extend(all.iter().find(|probed| probed.path.vacant).map(|probed| (to, &probed.path)));
        }
    }
    let tries = lost
        .into_values()
        .map(async |path| (path.to.clone(), try_others(fleet, world, hosts[&*path.to], path).await));
    join_all(tries).await.into_iter().filter(|(_, reached)| !reached.is_empty()).collect()
}

async fn try_others(fleet: &Fleet, world: &World, host: &Host, path: &Path) -> Vec<IpAddr> {
    let (Ok(from), Ok(to)) = (fleet.remote(&path.from), fleet.remote(&path.to)) else { return Vec::new() };
    let is_own = |ip: IpAddr| ip != host.ip && world.hosts[&path.from].link_of(ip).is_none();
    let others = world.hosts[&path.to]
        .addresses(host.ip.is_ipv4())
        .filter(|(ip, link)| is_own(*ip) && !is_pod_link(link));
    let attempt = async |(ip, _): (IpAddr, &str)| {
        let at = SocketAddr::from((ip, path.port));
        let _listener = to.connection.open(on_host(Probe::Serve { at })).await.ok()?;
        from.connection
            .call(on_host(Probe::Echo { to: at, bytes: 0, timeout_ms: TIMEOUT_MS }))
            .await
            .ok()
            .map(|_| ip)
    };
    join_all(others.take(CANDIDATES).map(attempt)).await.into_iter().flatten().collect()
}
