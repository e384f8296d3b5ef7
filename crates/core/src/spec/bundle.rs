//! A file that holds all that a cluster downloads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::Spec;
use crate::Finding;
use crate::addons::{self, Addon, Manifest};
use crate::settings::PullPolicy;
use crate::world::{World, canonical_image};

/// What a bundle that has been checked holds, and where.
#[derive(Debug, Default)]
pub struct Bundle {
    pub file: PathBuf,
    /// Each blob's offset and size, by its digest.
    pub blobs: BTreeMap<String, (u64, u64)>,
    /// The digest of each image's archive, by architecture and reference.
    pub images: BTreeMap<String, BTreeMap<String, String>>,
}

impl Bundle {
    pub fn image(&self, reference: &str, architecture: &str) -> Option<&str> {
        self.images.get(architecture)?.get(&canonical_image(reference)).map(String::as_str)
    }
}

impl Spec {
    /// The images that any of the nodes may need.
    pub fn all_images(&self) -> BTreeSet<String> {
        let own = self.nodes().flat_map(|host| self.static_images(host)).chain([self.coredns_image()]);
        let of_addons = addons::wanted(self, &World::default()).into_iter().flat_map(|addon| addon.images);
        let all = own.chain(self.has_proxy().then(|| self.kube_image("kube-proxy"))).chain(of_addons);
        all.map(|image| canonical_image(&image)).collect()
    }

    pub fn all_manifests(&self) -> Vec<(Addon, Manifest)> {
        let with_manifest = |addon: Addon| addon.download().cloned().map(|manifest| (addon, manifest));
        addons::wanted(self, &World::default()).into_iter().filter_map(with_manifest).collect()
    }

    /// What would reach for a server in spite of a bundle.
    pub fn unfit_for_bundle(&self) -> Vec<Finding> {
        let refuse = |what: String, fix: &str| {
            Finding::error("bundle.unfit", format!("a bundle cannot serve {what}")).fix(fix)
        };
        let pulls_always = self.cluster.k8s_image_pull_policy == PullPolicy::Always
            || self
                .cluster
                .kube_apiserver_enable_admission_plugins
                .iter()
                .any(|plugin| &**plugin == "AlwaysPullImages");
        let pulls = pulls_always.then(|| {
            refuse(
                "pods that always pull their images".into(),
                "take out k8s_image_pull_policy: Always and the plugin AlwaysPullImages",
            )
        });
        let charts = addons::wanted(self, &World::default())
            .into_iter()
            .filter(|addon| addon.pulls || (addon.source.is_some() && addon.download().is_none()));
        let charts = charts.map(|addon| {
            refuse(
                format!("{}, whose images are not known", addon.title),
                "turn it off, and put its manifest, or what `helm template` prints, in addon_manifests or custom_cni_manifests",
            )
        });
        let pinned = self.all_images().into_iter().filter(|image| image.contains('@'));
        pulls
            .into_iter()
            .chain(charts)
            .chain(
                pinned.map(|image| {
                    refuse(format!("{image}, which is named by its digest"), "name it by its tag")
                }),
            )
            .collect()
    }
}
