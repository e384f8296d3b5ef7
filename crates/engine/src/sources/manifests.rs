//! The add-ons' released manifests. The operator's machine fetches them, since it is what talks to the API.

use futures_util::future::join_all;
use kubeplant_core::Finding;
use kubeplant_core::addons::{Addon, Manifest, Source, read_objects};
use kubeplant_core::plan::public_url;
use kubeplant_core::spec::Spec;
use serde_json::Value;

use crate::artifacts::{Cache, Error};
use crate::failure::Result;

fn invalid(addon: &Addon, why: String) -> Finding {
    let finding =
        Finding::error("addon.manifest-invalid", format!("the manifest of {} cannot be used", addon.title));
    finding.with("saw", why).fix("use the version that kubeplant has by default")
}

pub(crate) async fn fetch(
    cache: &Cache,
    spec: &Spec,
    addon: &Addon,
    manifest: &Manifest,
) -> Result<std::path::PathBuf> {
    let (digest, verify) =
        (manifest.digest.as_deref().unwrap_or_default(), spec.hosts[0].settings.download_validate_certs);
    cache.file(&manifest.url, digest, verify).await.map_err(|error| {
        let finding = match error {
            Error::DigestMismatch { found } => Finding::error(
                "image.checksum-mismatch",
                format!("the manifest of {} does not have the digest that it should", addon.title),
            )
            .with("wanted", digest)
            .with("found", found)
            .fix(format!(
                "check that the source has this version; for another copy of it, set {}",
                manifest.variables[1]
            )),
            other => Finding::error(
                "download.failed",
                format!("the manifest of {} cannot be fetched", addon.title),
            )
            .with("saw", format!("on this machine: {other}"))
            .fix("let this machine reach it, or point the inventory at a mirror"),
        };
        finding.with("from", public_url(&manifest.url)).into()
    })
}

pub(crate) async fn read(
    cache: &Cache,
    spec: &Spec,
    addon: &Addon,
    manifest: &Manifest,
) -> Result<Vec<Value>> {
    let text = tokio::fs::read_to_string(fetch(cache, spec, addon, manifest).await?).await;
    let text = text.map_err(|error| invalid(addon, error.to_string()))?;
    Ok(read_objects(&text, &public_url(&manifest.url)).map_err(|why| invalid(addon, why))?)
}

pub(crate) fn assemble(addon: &Addon, released: Vec<Value>) -> Result<Vec<Value>> {
    Ok(addon.assemble(released).map_err(|why| invalid(addon, why))?)
}

/// Fetches and edits each that is due, so that a bad one is known before any host is changed.
pub(super) async fn check(cache: &Cache, spec: &Spec) -> Vec<Finding> {
    let due = spec.inherited.addons.iter().filter(|(_, is_due)| *is_due).map(async |(addon, _)| {
        let manifest = addon.download()?;
        if matches!(addon.source, Some(Source::Chart(_))) {
            return Some(*fetch(cache, spec, addon, manifest).await.err()?.0);
        }
        let objects = read(cache, spec, addon, manifest).await;
        Some(*objects.and_then(|objects| assemble(addon, objects)).err()?.0)
    });
    join_all(due).await.into_iter().flatten().collect()
}
