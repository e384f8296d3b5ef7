//! What Calico's route reflectors need in order to route every node.

use std::collections::BTreeMap;

use super::{Scope, incompatible};
use crate::addons::reflectors::unserved;
use crate::finding::Finding;
use crate::settings::networks::CalicoBackend;
use crate::spec::Host;

const SWITCH: &str = "peer_with_calico_rr";

pub(super) fn check(scope: &mut Scope) {
    let spec = scope.spec;
    if scope.reader.has_invalid() {
        return;
    }
    let reflectors: Vec<&Host> = spec.nodes().filter(|host| host.reflector).collect();
    let Some(calico) = spec.features.calico.as_ref().filter(|calico| calico.peer_with_calico_rr) else {
        if !reflectors.is_empty() {
            let finding = Finding::error("inventory.group-unsupported", "the group calico_rr has hosts, but no node would peer with them")
                .fix("set kube_network_plugin: calico and leave peer_with_calico_rr on, or take the hosts out of that group");
            let origin = scope
                .reader
                .inventory
                .group_origin("calico-rr")
                .or(scope.reader.inventory.group_origin("calico_rr"));
            scope.reader.report(finding.at(origin.map(|origin| scope.reader.source(origin))));
        }
        return;
    };
    let mut refuse = |name: &str, wrong: String, fix: &str| {
        scope.report(&[name], incompatible(name, &wrong, fix));
    };
    if reflectors.is_empty() {
        return refuse(
            SWITCH,
            "is true, and the group calico_rr has no hosts".into(),
            "add two, or take it out",
        );
    }
    if calico.calico_network_backend != CalicoBackend::Bird {
        refuse(
            "calico_network_backend",
            "must be bird for the route reflectors in calico_rr".into(),
            "set calico_network_backend: bird",
        );
    }
    let own = |host: &Host| host.reflection.clone();
    if let Some(host) = reflectors.iter().find(|host| own(host).is_some_and(|own| own.cluster_id.is_none())) {
        refuse(
            "cluster_id",
            format!("is not set for the route reflector {}", host.name),
            "set one, such as 1.0.0.1",
        );
    }
    let mut groups = BTreeMap::new();
    for own in reflectors.iter().flat_map(|host| &host.reflection) {
        let Some((id, group)) = own.calico_rr_id.as_deref().zip(own.calico_group_id.as_deref()) else {
            continue;
        };
        if groups.insert(id, group).is_some_and(|other| other != group) {
            refuse(
                "calico_rr_id",
                format!("is {id} for the reflectors of two groups"),
                "give each group's reflectors their own",
            );
        }
    }
    if let Some(node) = unserved(spec, |_| true).next() {
        refuse(
            "calico_group_id",
            format!("leaves {} without a route reflector", node.name),
            "give it a reflector's group",
        );
    }
}
