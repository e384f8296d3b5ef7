//! Add-ons: sets of API objects, the pod network among them, that one mechanism installs, changes and removes.
//!
//! Each is a project's released manifest or chart, the edits that the inventory asks for, and objects of its own.

mod apps;
mod calico;
mod cilium;
mod dns;
mod edit;
mod flannel;
mod kube_router;
pub mod live;
mod metallb;
pub mod openstack;
mod projects;
pub mod record;
pub mod reflectors;

pub use edit::Edit;
use serde::Serialize;
use serde_json::{Value, json};

use crate::settings::{Digest, Url, Word};
use crate::spec::Spec;
use crate::world::World;

pub const MULTUS: &str = "multus";
pub const NETWORK: &str = "network";
pub const NODE_CACHE: &str = "nodelocaldns";
pub const OPENSTACK: &str = "openstack";

const OWN_MANIFESTS: &str = "manifests";
const OWN_CHART: &str = "chart-";
pub(crate) const DAEMONS: &str = "/apis/apps/v1/daemonsets";
pub(crate) const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// The order of installation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Stage {
    Network,
    /// What lets the nodes take ordinary pods.
    Cloud,
    Dns,
    #[default]
    Apps,
    /// The user's own, which may use what the others define.
    Own,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Addon {
    /// The name of its record.
    pub name: String,
    pub title: String,
    pub stage: Stage,
    pub source: Option<Source>,
    pub edits: Vec<Edit>,
    pub objects: Vec<Value>,
    /// Objects that one of its own pods has to admit.
    pub later: Vec<Value>,
    /// Those that every node gets ahead of it.
    #[serde(skip)]
    pub images: Vec<String>,
    /// Whether its pods have other images than those.
    #[serde(skip)]
    pub pulls: bool,
    /// A collection, and the name of the object in it by which another installer's copy shows.
    #[serde(skip)]
    pub sign: Option<(&'static str, &'static str)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Source {
    Manifest(Manifest),
    Chart(Chart),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Manifest {
    pub url: String,
    /// `None` when neither kubeplant nor the inventory has one for this version.
    pub digest: Option<String>,
    /// The variables that give the version and the digest.
    #[serde(skip)]
    pub variables: [&'static str; 2],
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Chart {
    pub release: String,
    pub namespace: String,
    /// A name in `repository`, or a URL.
    pub chart: String,
    pub repository: Option<String>,
    pub version: Option<String>,
    /// The chart as one file, which then comes through the operator's machine.
    pub archive: Option<Manifest>,
    pub values: Value,
}

impl Chart {
    fn packed(release: &str, archive: Manifest, values: Value) -> Chart {
        let (release, namespace, chart) = (release.into(), "kube-system".into(), archive.url.clone());
        Chart { release, namespace, chart, repository: None, version: None, archive: Some(archive), values }
    }
}

fn pinned(url: &Url, digest: &Option<Digest>, variables: [&'static str; 2]) -> Manifest {
    Manifest { url: url.to_string(), digest: digest.as_ref().map(Digest::to_string), variables }
}

fn manifest(url: &Url, digest: &Option<Digest>, variables: [&'static str; 2]) -> Option<Source> {
    Some(Source::Manifest(pinned(url, digest, variables)))
}

fn image(repository: &Word, tag: &Word) -> String {
    format!("{repository}:{tag}")
}

/// `metadata` for an object in kube-system.
fn in_system(name: &str) -> Value {
    json!({"name": name, "namespace": "kube-system"})
}

fn text(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

/// A container's variable that holds its node's address.
fn node_address(name: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}})
}

/// A custom resource's `spec` without the fields that are null or an empty list.
fn pruned(mut spec: Value) -> Value {
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != json!([]));
    }
    spec
}

/// All that the inventory asks for, in the order of installation.
pub fn wanted(spec: &Spec, world: &World) -> Vec<Addon> {
    let networks = [
        apps::gateway_api(spec),
        apps::prometheus(spec),
        calico::calico(spec, world),
        calico::canal(spec),
        cilium::cilium(spec),
        flannel::flannel(spec),
        kube_router::kube_router(spec),
        apps::custom_network(spec),
    ];
    let dns = [dns::second(spec, world), dns::cache(spec, world), dns::autoscaler(spec)];
    let apps = [
        apps::approver,
        metallb::metallb,
        apps::local_path,
        projects::multus,
        projects::metrics_server,
        projects::cert_manager,
        projects::argo,
    ]
    .map(|addon| addon(spec));
    let cloud = openstack::openstack(spec, world).into_iter().map(Some);
    let mut all: Vec<Addon> =
        networks.into_iter().chain(cloud).chain(dns).chain(apps).flatten().chain(apps::own(spec)).collect();
    for addon in &mut all {
        let mut edited: Vec<String> = addon.edits.iter().filter_map(Edit::image).map(String::from).collect();
        addon.images.append(&mut edited);
        // Elsewhere the kubelets pull these themselves, with the logins that the pods name.
        if spec.bundle.is_some() {
            addon.images.extend(addon.objects.iter().flat_map(images_in));
        }
    }
    all
}

fn images_in(object: &Value) -> impl Iterator<Item = String> {
    let pods = ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"]
        .into_iter()
        .filter_map(|path| object.pointer(path));
    let containers = pods
        .flat_map(|pod| [&pod["initContainers"], &pod["containers"]])
        .filter_map(Value::as_array)
        .flatten();
    containers.filter_map(|container| container["image"].as_str()).map(|image| {
        let is_tagged = image.rsplit('/').next().is_some_and(|name| name.contains(':'));
        if is_tagged { image.to_owned() } else { format!("{image}:latest") }
    })
}

fn is_users(name: &str) -> bool {
    name == OWN_MANIFESTS || name.starts_with(OWN_CHART)
}

/// Whether an add-on goes on running when the inventory no longer asks for it, since running pods depend on it.
pub fn outlives_its_switch(name: &str) -> bool {
    [MULTUS, NETWORK, NODE_CACHE].contains(&name)
}

/// The objects in a manifest. The error names `file`, and the line where that is known.
pub fn read_objects(text: &str, file: &str) -> Result<Vec<Value>, String> {
    let documents = kubeplant_inventory::read_documents(text, file).map_err(|fault| {
        let line = fault.origin.and_then(|origin| origin.line).map(|line| format!(":{line}"));
        format!("{file}{}: {}", line.unwrap_or_default(), fault.message)
    })?;
    let mut objects = Vec::new();
    for (mut document, place) in documents.iter().map(kubeplant_inventory::Value::to_json).zip(1..) {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        let items = match document.get_mut("items").filter(|_| is_list).map(Value::take) {
            Some(Value::Array(items)) => items,
            _ if document.is_null() => continue,
            _ => vec![document],
        };
        for item in items {
            let needed = ["/apiVersion", "/kind", "/metadata/name"].into_iter();
            if let Some(field) =
                needed.into_iter().find(|field| !item.pointer(field).is_some_and(Value::is_string))
            {
                return Err(format!("{file}: document {place} has no {}", field[1..].replace('/', ".")));
            }
            objects.push(item);
        }
    }
    Ok(objects)
}

impl Addon {
    /// The file that the operator's machine fetches for it.
    pub fn download(&self) -> Option<&Manifest> {
        match self.source.as_ref()? {
            Source::Manifest(manifest) => Some(manifest),
            Source::Chart(chart) => chart.archive.as_ref(),
        }
    }

    /// Changes with anything that its objects are made from.
    pub fn digest(&self) -> String {
        crate::sha256(json!(self).to_string())
    }

    /// The objects to apply first, made from those of its source, in an order in which each finds what it needs.
    pub fn assemble(&self, mut objects: Vec<Value>) -> Result<Vec<Value>, String> {
        self.edits.iter().try_for_each(|edit| edit.apply(&mut objects))?;
        objects.extend(self.objects.iter().cloned());
        for object in objects.iter_mut().filter_map(Value::as_object_mut) {
            object.remove("status");
        }
        // These pods read their ConfigMaps only as they start.
        if self.stage == Stage::Network && matches!(self.source, Some(Source::Manifest(_))) {
            let maps = objects.iter().filter(|object| object["kind"] == "ConfigMap");
            let digest = crate::sha256(Value::from_iter(maps.map(|map| map["data"].clone())).to_string());
            for daemon in objects.iter_mut().filter(|object| object["kind"] == "DaemonSet") {
                daemon["spec"]["template"]["metadata"]["annotations"]["checksum/config"] =
                    digest.as_str().into();
            }
        }
        objects.sort_by_key(|object| match object["kind"].as_str().unwrap_or_default() {
            "Namespace" => 0,
            "CustomResourceDefinition" => 1,
            _ if live::is_workload(object) => 3,
            // A webhook would turn away what is applied before its server runs.
            "APIService" | "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => 4,
            _ => 2,
        });
        Ok(objects)
    }
}
