//! Gathers what goes into a bundle, and sees that one has all that the hosts lack.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use kubeplant_core::plan::{Limit, lacking, public_url};
use kubeplant_core::spec::{Artifact, Bundle, Spec};
use kubeplant_core::world::World;
use kubeplant_core::{Finding, Severity};

use super::{architecture, cache_directory, manifests, mismatch, registries};
use crate::artifacts::bundle::Contents;
use crate::artifacts::{Cache, Error};

const AT_ONCE: usize = 6;

/// Adds all that `spec` names to `contents`. Returns what could not be had.
pub async fn gather(spec: &Spec, architecture: &str, contents: &mut Contents) -> Vec<Finding> {
    let (cache, mut findings) = (&Cache::new(cache_directory(spec)), Vec::new());
    let files = spec
        .hosts
        .iter()
        .flat_map(|host| host.artifacts(spec).into_iter().map(move |artifact| (artifact, host)));
    let files: BTreeMap<_, _> =
        files.filter_map(|(artifact, host)| Some((artifact.digest.clone()?, (artifact, host)))).collect();
    let fetch = stream::iter(&files).map(async |(digest, (artifact, host))| {
        (artifact, cache.file(&artifact.url, digest, host.settings.download_validate_certs).await)
    });
    for (artifact, fetched) in fetch.buffered(AT_ONCE).collect::<Vec<_>>().await {
        match fetched {
            Ok(blob) => drop(contents.add(blob)),
            Err(error) => findings.push(unfetched(artifact, error)),
        }
    }
    for (addon, manifest) in spec.all_manifests() {
        match manifests::fetch(cache, spec, &addon, &manifest).await {
            Ok(blob) => drop(contents.add(blob)),
            Err(failure) => findings.push(*failure.0),
        }
    }
    let registries = &registries(&spec.hosts[0]);
    let pull = stream::iter(spec.all_images())
        .map(async |image| (cache.image(&image, architecture, registries).await, image));
    for (pulled, image) in pull.buffered(AT_ONCE).collect::<Vec<_>>().await {
        match pulled {
            Ok(archive) => contents.add_image(image, architecture, archive),
            Err(error) => {
                let finding =
                    Finding::error("image.missing", format!("{image} cannot be pulled for {architecture}"));
                findings.push(
                    finding
                        .with("saw", error.to_string())
                        .fix("check the repository and the tag, and that this machine reaches it"),
                );
            }
        }
    }
    findings
}

fn unfetched(artifact: &Artifact, error: Error) -> Finding {
    let finding = match error {
        Error::DigestMismatch { found } => return mismatch(artifact, &found),
        other => Finding::error(
            "download.failed",
            format!("{} {} cannot be fetched", artifact.name, artifact.version),
        )
        .with("saw", other.to_string()),
    };
    let finding = finding.with("from", public_url(&artifact.url));
    match artifact.optional {
        true => finding.at_most(Severity::Warning).fix(format!(
            "nothing depends on it; to have it, point {}_download_url at a copy",
            artifact.name
        )),
        false => finding.fix("check the URL and the version, and that this machine reaches the source"),
    }
}

pub(super) fn incomplete(bundle: &Bundle, spec: &Spec, world: &World, limit: &Limit) -> Option<Finding> {
    let mut lacks = BTreeSet::new();
    for (host, state) in world.reached(&spec.hosts).filter(|(host, _)| limit.has(host)) {
        let ((files, images), architecture) = (lacking(spec, host, state), architecture(world, host));
        let files = files.iter().filter(|file| {
            !file.optional && !file.digest.as_ref().is_some_and(|digest| bundle.blobs.contains_key(digest))
        });
        lacks.extend(files.map(|file| format!("{} {} for {architecture}", file.name, file.version)));
        let images = images.iter().filter(|image| bundle.image(image, architecture).is_none());
        lacks.extend(images.map(|image| format!("{image} for {architecture}")));
    }
    let finding =
        Finding::error("bundle.incomplete", format!("{} lacks what the hosts need", bundle.file.display()));
    let fix = "run `kubeplant bundle` with this inventory, and with --architecture if need be; set each version that the cluster keeps from its installation";
    (!lacks.is_empty()).then(|| finding.with_all("lacks", lacks).fix(fix))
}
