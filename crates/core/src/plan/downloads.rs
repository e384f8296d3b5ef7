//! Programs and images. Each is a step of its own, so that all run side by side.

use std::collections::{BTreeSet, HashMap};

use super::apply::{PerHost, at};
use super::draft::restart_of;
use super::graph::{After, Planner};
use super::{Action, Fetch, Part, crio};
use crate::addons::Stage;
use crate::layout::{self, CONTAINERD_UNIT, CRI_DOCKERD_UNIT, CRIO_UNIT, ETCD_UNIT, KUBELET_UNIT};
use crate::spec::{Artifact, Host, Spec};
use crate::world::proxy::{Proxy, Route, server_of};
use crate::world::records::Stamp;
use crate::world::{HostState, canonical_image};

pub(super) struct Programs<'a>(HashMap<(&'a str, &'static str), After>);

impl<'a> Programs<'a> {
    /// The point at which the host has the artifact `name`.
    pub fn at(&self, host: &'a Host, name: &'static str) -> After {
        self.0.get(&(host.name.as_str(), name)).cloned().unwrap_or_default()
    }
}

#[derive(Default)]
pub(super) struct Images<'a> {
    pub static_pods: PerHost<'a>,
    pub addons: PerHost<'a>,
}

pub fn fetch(spec: &Spec, host: &Host, state: &HostState, source: &str) -> Fetch {
    let (s, route) = (&host.settings, state.routes.get(server_of(source)));
    Fetch {
        by_operator: spec.bundle.is_some()
            || s.download_run_once
            || s.download_localhost
            || route == Some(&Route::Operator),
        borrows_proxy: route == Some(&Route::Proxy),
        verify_tls: s.download_validate_certs,
        cache: spec.cluster.download_cache_dir.clone(),
    }
}

impl Fetch {
    /// The proxy variables for the host's own attempt. They name every host, which is too much for a plan to hold.
    pub fn environment(&self, spec: &Spec, host: &Host, state: &HostState) -> Vec<(String, String)> {
        let proxy = if self.borrows_proxy { state.borrowed_proxy(spec) } else { Proxy::of(spec, host) };
        proxy.iter().flat_map(Proxy::variables).collect()
    }
}

fn is_installed(spec: &Spec, state: &HostState, artifact: &Artifact) -> bool {
    // Pod networks put their own builds of some plugins in place.
    let is_shared = artifact.name == "cni-plugins" && !spec.is_routed();
    // Nothing of the cluster's runs on Helm, so one that the host had stays.
    let is_theirs = artifact.name == "helm" && state.has(&format!("{}/helm", artifact.directory));
    state.record::<Stamp>(&layout::installed(artifact.name)).map_or(is_theirs, |stamp| {
        let untouched = stamp.files.iter().all(|file| {
            state.entry(&file.path).is_some_and(|entry| {
                (is_shared || (entry.size, entry.modified_ns) == (file.size, file.modified_ns))
                    && entry.mode & 0o100 != 0
            })
        });
        let same_source = stamp.unavailable.is_none_or(|url| url == crate::sha256(&artifact.url));
        let has_helpers = artifact.helpers.iter().all(|(directory, names)| {
            names.iter().all(|name| stamp.files.iter().any(|file| file.path == format!("{directory}/{name}")))
        });
        Some(stamp.digest) == artifact.digest
            && has_helpers
            && stamp.directory == artifact.directory
            && untouched
            && same_source
    })
}

/// The images of the add-ons that the node needs. The kubelet collects images that no pod uses, so a node that has
/// joined is not made to keep CoreDNS's.
fn addon_images(spec: &Spec, state: &HostState, dns_is_new: bool) -> Vec<String> {
    let dns = (!spec.inherited.dns && (!state.has_joined() || dns_is_new)).then(|| spec.coredns_image());
    let proxy = (spec.has_proxy() && spec.is_routed()).then(|| spec.kube_image("kube-proxy"));
    proxy.into_iter().chain(dns).chain(of_addons(spec, state, |stage| stage != Stage::Network)).collect()
}

fn of_addons(spec: &Spec, state: &HostState, picks: impl Fn(Stage) -> bool) -> BTreeSet<String> {
    let addons = spec
        .inherited
        .addons
        .iter()
        .filter(|(addon, is_due)| picks(addon.stage) && (*is_due || !state.has_joined()));
    addons.flat_map(|(addon, _)| addon.images.clone()).collect()
}

/// The images that a node needs before its kubelet starts.
fn first_images(spec: &Spec, host: &Host, state: &HostState) -> Vec<String> {
    // A pod network reaches the API through kube-proxy, and crashes until it does.
    let proxy = (spec.has_proxy() && !spec.is_routed()).then(|| spec.kube_image("kube-proxy"));
    spec.static_images(host)
        .into_iter()
        .chain(proxy)
        .chain(of_addons(spec, state, |stage| stage == Stage::Network))
        .collect()
}

/// The files and the images that the host has yet to get.
pub fn lacking(spec: &Spec, host: &Host, state: &HostState) -> (Vec<Artifact>, Vec<String>) {
    let mut files = host.artifacts(spec);
    files.retain(|artifact| artifact.digest.is_some() && !is_installed(spec, state, artifact));
    let images = first_images(spec, host, state).into_iter().chain(addon_images(spec, state, false));
    let images = images.map(|image| canonical_image(&image));
    // A runtime that is only stopped has its images still.
    let is_lacking =
        |image: &String| state.images.as_ref().map_or(!state.has_joined(), |held| !held.contains(image));
    (files, images.filter(|image| host.is_node() && is_lacking(image)).collect())
}

/// Fetches what the hosts lack, and installs none of it.
pub(super) fn ahead(planner: &mut Planner, prepared: &PerHost) {
    let spec = planner.spec;
    for (host, state) in planner.selected(&spec.hosts) {
        for artifact in lacking(spec, host, state).0.into_iter().filter(|artifact| !artifact.optional) {
            let step = format!("fetch {} {}", artifact.name, artifact.version);
            let fetch = fetch(spec, host, state, &artifact.url);
            planner.add(host, step, &[&at(prepared, host)], [Action::Download(artifact, fetch)]);
        }
    }
}

/// Installs those of the hosts' artifacts that are `due`.
pub(super) fn programs<'a>(
    planner: &mut Planner<'a>,
    prepared: &PerHost,
    due: impl Fn(&Host, &Artifact) -> bool,
) -> Programs<'a> {
    let spec = planner.spec;
    let mut programs = HashMap::new();
    for (host, state) in planner.selected(&spec.hosts) {
        for artifact in host.artifacts(spec).into_iter().filter(|artifact| due(host, artifact)) {
            let (name, mut actions) = (artifact.name, Vec::with_capacity(1));
            let step = format!("install {name} {}", artifact.version);
            if artifact.digest.is_some() && !is_installed(spec, state, &artifact) {
                let unit = [ETCD_UNIT, CONTAINERD_UNIT, CRIO_UNIT, CRI_DOCKERD_UNIT, KUBELET_UNIT]
                    .into_iter()
                    .find(|unit| unit.strip_suffix(".service") == Some(name));
                actions.extend(
                    unit.filter(|unit| state.is_running(unit))
                        .map(|unit| Action::MarkPending(restart_of(unit))),
                );
                let fetch = fetch(spec, host, state, &artifact.url);
                actions.push(Action::Install(artifact, fetch));
            }
            let part = match name {
                "etcd" => Part::Etcd,
                "cni-plugins" => Part::Network,
                "kubeadm" | "kubelet" => Part::Node,
                "kubectl" => Part::ControlPlane,
                "helm" => Part::Download,
                _ => Part::Runtime,
            };
            let done = planner.of(part, |planner| planner.add(host, step, &[&at(prepared, host)], actions));
            programs.insert((host.name.as_str(), name), done);
        }
    }
    Programs(programs)
}

pub(super) fn images<'a>(planner: &mut Planner<'a>, runtime: &PerHost) -> Images<'a> {
    let spec = planner.spec;
    let live = planner.world.api.as_ref().and_then(|api| api.object("Deployment", "coredns"));
    let dns_is_new = live.is_none_or(|live| {
        live["spec"]["template"]["spec"]["containers"][0]["image"] != spec.coredns_image()
    });
    let mut images = Images { static_pods: PerHost::new(), addons: PerHost::new() };
    for (host, state) in planner.selected(spec.nodes()) {
        let pinned =
            planner.add(host, "pin the bundle's images", &[&at(runtime, host)], crio::pin(spec, host, state));
        let mut pull = |wanted: Vec<String>, after: &After| {
            let missing = wanted.into_iter().filter(|image| {
                state.images.as_ref().is_none_or(|held| !held.contains(&canonical_image(image)))
            });
            let pulls: Vec<After> = missing
                .map(|image| {
                    planner.add(
                        host,
                        format!("pull {image}"),
                        &[after],
                        [Action::Pull(image.clone(), fetch(spec, host, state, &canonical_image(&image)))],
                    )
                })
                .collect();
            After::all(pulls.iter().chain([after]))
        };
        let first = pull(first_images(spec, host, state), &pinned);
        let addons = pull(addon_images(spec, state, dns_is_new), &first);
        images.static_pods.insert(&host.name, first);
        images.addons.insert(&host.name, addons);
    }
    images
}
