//! Admin kubeconfigs for the operator's machine.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use kubeplant_core::render::{kubeadm, kubeconfig};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::credentials::Credential;
use kubeplant_core::world::{LocalKubeconfig, World};
use secrecy::ExposeSecret;

use crate::clients::{Dial, Io, Kube, Tls};
use crate::failure::{Failure, Result};
use crate::keyring::Keyring;
use crate::{Fleet, pki};

/// The group that kubeadm binds to cluster-admin. Unlike system:masters, that can be revoked.
const ADMINS: &str = "kubeadm:cluster-admins";

/// A kubeconfig with a new certificate. The second value tells whether its server answered from here.
pub async fn for_operator(fleet: &Fleet, spec: &Spec, world: &World) -> Result<(String, bool)> {
    let keyring = Keyring::new(fleet, spec, world, &BTreeMap::new());
    let authority = &keyring.get(&Credential::ClusterCa).await?.cert;
    let addresses = spec
        .control_planes()
        .filter(|host| host.has_address())
        .flat_map(|host| [host.access_ip.to_string(), host.ssh_address.clone()]);
    let mut addresses: Vec<String> = addresses.collect();
    addresses.dedup();
    let own =
        addresses.iter().map(|address| (&**address, spec.cluster.kube_apiserver_port, spec.api_url(address)));
    let balancer =
        spec.external_balancer().zip(spec.external_url()).map(|((name, port), url)| (name, port, url));
    let servers: Vec<(&str, u16, String)> = balancer.into_iter().chain(own).collect();
    let answers = join_all(servers.iter().map(|(address, port, _)| answers(address, *port, authority))).await;
    let chosen = answers.iter().position(|answered| *answered);
    let (.., url) = servers
        .get(chosen.unwrap_or(0))
        .ok_or_else(|| Failure::new("no control plane has a known address"))?;
    Ok((render(&keyring, spec, url).await?, chosen.is_some()))
}

/// Whether this cluster's API server, and not another, answers at the address.
async fn answers(address: &str, port: u16, authority: &str) -> bool {
    let address = address.to_owned();
    let dial: Dial = std::sync::Arc::new(move || {
        let address = address.clone();
        Box::pin(async move {
            Ok(Box::new(tokio::net::TcpStream::connect((address, port)).await?) as Box<dyn Io>)
        })
    });
    let Ok(kube) = Kube::new(
        dial,
        &Tls { authority: authority.into(), identity: None, server_name: "kubernetes".into() },
    ) else {
        return false;
    };
    matches!(
        kube.with_timeout(Duration::from_secs(3)).text("/readyz").await,
        Ok(_) | Err(crate::clients::Error::Status { code: 401 | 403, .. })
    )
}

pub(crate) async fn render(keyring: &Keyring<'_>, spec: &Spec, server: &str) -> Result<String> {
    let cluster_name = &*spec.cluster.cluster_name;
    let valid_seconds = spec.cluster.kube_cert_validity_period.seconds();
    let (authority, client) = keyring
        .client(&Credential::ClusterCa, &kubeconfig::admin_user(cluster_name), Some(ADMINS), valid_seconds)
        .await?;
    let named = kubeadm::api_names(spec).iter().any(|name| spec.api_url(name).eq_ignore_ascii_case(server));
    Ok(kubeconfig::admin(&kubeconfig::Admin {
        cluster_name,
        server,
        server_name: (!named).then_some("kubernetes"),
        authority: &authority,
        certificate: &client.cert,
        key: client.key.expose_secret(),
    }))
}

/// Writes a file that only its owner can read, in one step.
pub(crate) fn write_private(path: &str, content: &str) -> Result {
    let write = || -> std::io::Result<()> {
        let directory = Path::new(path).parent().unwrap_or(Path::new("."));
        std::fs::DirBuilder::new().recursive(true).mode(0o750).create(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(content.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| Failure::new(format!("cannot write {path} on this machine: {error}")))
}

pub(crate) fn observe_local(spec: &Spec) -> Option<LocalKubeconfig> {
    let text = std::fs::read_to_string(spec.local_kubeconfig_path()?).ok()?;
    let certificate = |key: &str| pki::summarize(&kubeconfig::data(&text, key)?).ok();
    Some(LocalKubeconfig {
        server: kubeconfig::field(&text, "server")?.to_owned(),
        authority: certificate("certificate-authority-data")?.fingerprint,
        not_after: certificate("client-certificate-data")?.not_after,
    })
}
