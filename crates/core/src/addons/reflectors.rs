//! Calico's route reflectors: the labels that sort the nodes, and the peerings between those.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::calico::resource;
use crate::spec::{Host, Spec};
use crate::world::World;

const REFLECTOR: &str = "i-am-a-route-reflector";
const ID: &str = "calico-rr-id";
const GROUP: &str = "calico-group-id";

/// Under the names that Kubespray gives them.
pub fn labels(host: &Host) -> impl Iterator<Item = (String, String)> {
    let labels = host.reflection.iter().flat_map(|own| {
        [
            (REFLECTOR, host.reflector.then(|| "true".to_owned())),
            (ID, own.calico_rr_id.as_ref().filter(|_| host.reflector).map(ToString::to_string)),
            (GROUP, own.calico_group_id.as_ref().map(ToString::to_string)),
        ]
    });
    labels.filter_map(|(key, value)| Some((key.to_owned(), value?)))
}

fn serves(reflector: &Host, node: &Host) -> bool {
    let group = node.reflection.as_ref().and_then(|own| own.calico_group_id.as_ref());
    let own = reflector.reflection.as_ref().filter(|_| reflector.reflector);
    own.is_some_and(|own| {
        own.calico_rr_id.is_none() || own.calico_group_id.is_none() || own.calico_group_id.as_ref() == group
    })
}

/// The nodes that depend on reflectors, and have none among those that `counts`.
pub fn unserved(spec: &Spec, counts: impl Fn(&Host) -> bool) -> impl Iterator<Item = &Host> {
    let reflectors: Vec<&Host> = spec.nodes().filter(|host| host.reflector && counts(host)).collect();
    let clients = spec.nodes().filter(|host| host.reflection.is_some() && !host.reflector);
    clients.filter(move |node| !reflectors.iter().any(|reflector| serves(reflector, node)))
}

/// Whether the cluster has a Node that is a reflector.
pub fn any_runs(world: &World) -> bool {
    world
        .api
        .iter()
        .flat_map(|api| api.nodes.values())
        .any(|node| node["metadata"]["labels"][REFLECTOR] == "true")
}

/// Whether a Node would have no routes without the mesh, since it or its reflectors have yet to get their labels.
pub fn need_mesh(spec: &Spec, world: &World) -> bool {
    let node = |host: &Host| world.api.as_ref()?.nodes.get(&host.node_name);
    let is_labelled = |host: &Host| {
        node(host)
            .is_some_and(|node| labels(host).all(|(key, value)| node["metadata"]["labels"][key] == *value))
    };
    let is_registered = |host: &&Host| node(host).is_some();
    let mut clients = spec.nodes().filter(|host| !host.reflector).filter(is_registered);
    clients.any(|host| !is_labelled(host)) || unserved(spec, is_labelled).any(|host| is_registered(&host))
}

pub(super) fn peerings(spec: &Spec) -> Vec<Value> {
    let (is_one, mut selectors) = (format!("has({REFLECTOR})"), BTreeMap::new());
    for own in spec.nodes().filter(|host| host.reflector).flat_map(|host| &host.reflection) {
        selectors.insert("rr-mesh".to_owned(), (is_one.clone(), is_one.clone()));
        match own.calico_rr_id.as_ref().zip(own.calico_group_id.as_ref()) {
            Some((id, group)) => selectors.insert(
                format!("{id}-to-node"),
                (format!("{GROUP} == '{group}'"), format!("{ID} == '{id}'")),
            ),
            None => selectors.insert("peer-to-rrs".to_owned(), (format!("!{is_one}"), is_one.clone())),
        };
    }
    let peering = |(name, (nodes, peers)): (String, (String, String))| {
        resource("BGPPeer", &name, json!({"nodeSelector": nodes, "peerSelector": peers}))
    };
    selectors.into_iter().map(peering).collect()
}
