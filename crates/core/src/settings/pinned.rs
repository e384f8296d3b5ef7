//! The releases that kubeplant has digests for.

use super::Version;

/// The latest release of `artifact` with the minor version of `version`; `version` itself when there is none.
pub fn latest(artifact: &str, version: Version) -> Version {
    let lines = include_str!("../../data/checksums.tsv").lines();
    let pinned = lines.filter_map(|line| Version::find(line.strip_prefix(artifact)?.strip_prefix('\t')?));
    pinned.filter(|pinned| pinned.minor() == version.minor()).max().unwrap_or(version)
}
