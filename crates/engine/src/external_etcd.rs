//! Tries an etcd that the user runs, from each control plane and with the certificate that its API server has.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use kubeplant_core::settings::etcd::{Endpoint, ExternalEtcdSettings};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::World;

use crate::Fleet;
use crate::clients::{Etcd, Tls};
use crate::failure::{Failure, Result};
use crate::pki::Pair;
use crate::remote::{Remote, command};

const PATIENCE: Duration = Duration::from_secs(3);

/// Notes what each control plane has seen of each endpoint, and whether a cluster is stored there.
pub(crate) async fn observe(fleet: &Fleet, spec: &Spec, world: &mut World) {
    let Some(settings) = &spec.features.external_etcd else { return };
    let prefix = &spec.etcd_prefix();
    let hosts = world
        .reached(spec.control_planes())
        .filter_map(|(host, _)| Some((host, fleet.remote(&host.name).ok()?)));
    let seen = hosts.map(async |(host, remote)| {
        let endpoints = settings.etcd_external_endpoints.iter();
        let answers = endpoints.map(async |url| (url.to_string(), ask(remote, settings, url, prefix).await));
        (host.name.clone(), join_all(answers).await)
    });
    for (host, answers) in join_all(seen).await {
        let mut faults = BTreeMap::new();
        for (url, answer) in answers {
            world.external_holds_cluster =
                world.external_holds_cluster.max(*answer.as_ref().unwrap_or(&None));
            faults.insert(url, answer.err().map(|failure| failure.summary()));
        }
        world.hosts.entry(host).and_modify(|state| state.external_etcd = faults);
    }
}

/// Fails unless the member serves. One without its JSON gateway, or with users of its own, does not say what it holds.
async fn ask(
    remote: &Remote,
    settings: &ExternalEtcdSettings,
    url: &Endpoint,
    prefix: &str,
) -> Result<Option<bool>> {
    let read = async |path: &str| {
        remote.read(path).await.map_err(|_| Failure::new(format!("{path} cannot be read")))
    };
    let (authority, cert, key) = tokio::try_join!(
        read(&settings.etcd_external_ca_file),
        read(&settings.etcd_external_cert_file),
        read(&settings.etcd_external_key_file)
    )?;
    let (name, port) = url.parts();
    let tls = Tls { authority, identity: Some(Pair { cert, key: key.into() }), server_name: name.into() };
    let etcd =
        Etcd::new(remote.dial_at((resolve(remote, name).await?, port).into()), &tls)?.with_timeout(PATIENCE);
    etcd.health().await?;
    Ok(etcd.has_keys_below(prefix).await.ok())
}

/// As the host does.
async fn resolve(remote: &Remote, name: &str) -> Result<IpAddr> {
    if let Ok(address) = name.parse() {
        return Ok(address);
    }
    let lookup = kubeplant_protocol::Command {
        timeout_seconds: 5,
        interruptible: true,
        ..command(["getent", "ahosts", name])
    };
    let answer = remote.run(lookup).await.unwrap_or_default();
    let address = answer.split_whitespace().next().and_then(|word| word.parse().ok());
    address.ok_or_else(|| Failure::new(format!("the host cannot resolve {name}")))
}
