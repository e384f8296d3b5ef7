//! Manifests and indexes, in OCI's format and Docker's.

use serde::Deserialize;

use super::{Error, Result, digest::Digest};

pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const ACCEPTED: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
pub const SIZE_LIMIT: u64 = 4 << 20;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    pub platform: Option<Platform>,
}

/// An image's configuration has these fields too.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

pub enum Content {
    Index(Vec<Descriptor>),
    Image { config: Descriptor, layers: Vec<Descriptor> },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    media_type: Option<String>,
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

/// Returns the media type too, which OCI lets a document leave unsaid.
pub fn parse(bytes: &[u8]) -> Result<(String, Content)> {
    let unreadable = |why: &str| Error::Other(format!("cannot read the image's manifest: {why}"));
    let document: Document = serde_json::from_slice(bytes).map_err(|error| unreadable(&error.to_string()))?;
    let (implied, content) = match (document.manifests, document.config) {
        (Some(manifests), None) => (OCI_INDEX, Content::Index(manifests)),
        (None, Some(config)) => {
            (OCI_MANIFEST, Content::Image { config, layers: document.layers.unwrap_or_default() })
        }
        _ => return Err(unreadable("it is in neither OCI's format nor Docker's schema 2")),
    };
    Ok((document.media_type.unwrap_or_else(|| implied.into()), content))
}

/// The entry of an index for Linux on `architecture`, for choice one that every such processor runs.
pub fn choose<'a>(entries: &'a [Descriptor], architecture: &str) -> Result<&'a Descriptor> {
    let rank = |entry: &Descriptor| match &entry.platform {
        Some(platform) if !platform.fits(architecture) => None,
        Some(platform) => match (architecture, platform.variant.as_str()) {
            (_, "") | ("amd64", "v1") | ("arm64", "v8") | ("arm", "v7") => Some(0),
            _ => Some(1),
        },
        None => Some(2),
    };
    let best = entries.iter().filter_map(|entry| Some((rank(entry)?, entry))).min_by_key(|(rank, _)| *rank);
    let offered = entries.iter().filter_map(|entry| entry.platform.as_ref());
    best.map(|(_, entry)| entry).ok_or_else(|| no_build(architecture, offered))
}

/// Refuses an image whose configuration is for another kind of machine.
pub fn check_platform(config: &[u8], architecture: &str) -> Result<()> {
    let platform: Platform = serde_json::from_slice(config)
        .map_err(|error| Error::Other(format!("cannot read the image's configuration: {error}")))?;
    if platform.fits(architecture) { Ok(()) } else { Err(no_build(architecture, [&platform].into_iter())) }
}

impl Platform {
    fn fits(&self, architecture: &str) -> bool {
        self.os == "linux" && self.architecture == architecture
    }
}

fn no_build<'a>(architecture: &str, offered: impl Iterator<Item = &'a Platform>) -> Error {
    let offered = offered.filter(|it| it.os != "unknown").map(|it| format!("{}/{}", it.os, it.architecture));
    let offered = offered.collect::<Vec<_>>().join(", ");
    Error::Other(format!("the image has no build for linux/{architecture}; it has [{offered}]"))
}
