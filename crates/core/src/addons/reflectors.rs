//! Calico's route reflectors: the labels that sort the nodes, and the peerings between those.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::calico::resource;
use crate::spec::{Host, Spec};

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
