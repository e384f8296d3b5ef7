//! Fetches each file once, so that a wrong digest is found while no host has changed.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use kubeplant_core::Finding;
use kubeplant_core::layout::DOWNLOAD_DIR;
use kubeplant_core::plan::{Limit, fetch, lacking};
use kubeplant_core::spec::{Artifact, Host, Spec};
use kubeplant_core::world::{HostState, World};
use kubeplant_protocol::{Download, ErrorKind, FileOp, Request};

use super::{cache, mismatch, staged};
use crate::{Fleet, artifacts};

/// With `keep`, the host that fetches a file keeps it for its installation, and [`tidy`] must follow.
/// Any other failure is left to that step, which has more ways to try.
pub async fn verify(fleet: &Fleet, spec: &Spec, world: &World, limit: &Limit, keep: bool) -> Vec<Finding> {
    type Wanted<'a> = (Artifact, Vec<(&'a Host, &'a HostState)>);
    let mut files: BTreeMap<(String, Option<String>), Wanted> = BTreeMap::new();
    for (host, state) in world.reached(&spec.hosts).filter(|(host, _)| limit.has(host)) {
        for artifact in lacking(spec, host, state).0.into_iter().filter(|artifact| !artifact.optional) {
            let key = (artifact.url.clone(), artifact.digest.clone());
            files.entry(key).or_insert((artifact, Vec::new())).1.push((host, state));
        }
    }
    let cache = cache(spec);
    let check = async |(index, (artifact, hosts)): (usize, &Wanted)| {
        // The core comes first, and is never away.
        let held = hosts.iter().take_while(|(host, _)| fleet.remote(&host.name).is_ok()).count();
        let (host, state) = hosts[index % held.max(1)];
        let (how, digest) = (fetch(spec, host, state, &artifact.url), artifact.digest.clone()?);
        let found = if how.by_operator {
            let Err(artifacts::Error::DigestMismatch { found }) =
                cache.file(&artifact.url, &digest, how.verify_tls).await
            else {
                return None;
            };
            found
        } else {
            let download = Download {
                url: artifact.url.clone(),
                path: staged(artifact),
                digest,
                env: how.environment(spec, host, state),
                verify_tls: how.verify_tls,
            };
            let request = if keep { Request::Download(download) } else { Request::Verify(download) };
            let ErrorKind::DigestMismatch { found } =
                fleet.connection(&host.name).await.ok()?.call(request).await.err()?.kind
            else {
                return None;
            };
            found
        };
        Some(mismatch(artifact, &found).on_all(hosts.iter().map(|(host, _)| &host.name)))
    };
    join_all(files.values().enumerate().map(check)).await.into_iter().flatten().collect()
}

/// Removes the downloads that were not installed, and their directory.
pub async fn tidy(fleet: &Fleet, spec: &Spec, world: &World, limit: &Limit) {
    let clear = async |(host, state): (&Host, &HostState)| {
        let (remote, (files, _)) = (fleet.remote(&host.name).ok()?, lacking(spec, host, state));
        join_all(
            files
                .first()
                .map(|_| &files)?
                .iter()
                .map(|file| remote.file(FileOp::Remove { path: staged(file) })),
        )
        .await;
        remote.file(FileOp::Remove { path: DOWNLOAD_DIR.into() }).await.ok()
    };
    join_all(world.reached(&spec.hosts).filter(|(host, _)| limit.has(host)).map(clear)).await;
}
