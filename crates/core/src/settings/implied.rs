//! Kubespray's defaults that only templates read. They are in `data/defaults.toml`.

use std::collections::HashSet;
use std::sync::LazyLock;

use indexmap::IndexMap;
use kubeplant_inventory::Implied;
use serde::Deserialize;

use super::catalogue;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Data {
    undefined: String,
    internal: String,
    releases: IndexMap<String, [String; 3]>,
    images: IndexMap<String, [String; 2]>,
    values: IndexMap<String, String>,
}

static DATA: LazyLock<Data> = LazyLock::new(|| {
    toml::from_str(include_str!("../../data/defaults.toml")).expect("the built-in defaults are well formed")
});

/// The variables that Kubespray reads but gives no default.
pub(super) static UNDEFINED: LazyLock<HashSet<&str>> =
    LazyLock::new(|| DATA.undefined.split_whitespace().collect());

/// Each variable that has a default in Kubespray, with that default if it is provided here.
pub static IMPLIED: LazyLock<Implied> = LazyLock::new(|| {
    let mut names: Vec<&str> = catalogue::current().filter(|name| !UNDEFINED.contains(name)).collect();
    names.sort_unstable();
    let withheld = names.into_iter().chain(DATA.internal.split_whitespace());
    let releases = DATA.releases.iter().map(|(name, [repository, tag, file])| {
        (
            format!("{name}_download_url"),
            ["{{ github_url }}", repository, "releases/download", tag, file].join("/"),
        )
    });
    let images = DATA.images.iter().flat_map(|(name, [repository, tag])| {
        [(format!("{name}_image_repo"), repository.clone()), (format!("{name}_image_tag"), tag.clone())]
    });
    let provided = releases.chain(images).chain(DATA.values.clone()).map(|(name, text)| (name, Some(text)));
    withheld.map(|name| (name.to_owned(), None)).chain(provided).collect()
});
