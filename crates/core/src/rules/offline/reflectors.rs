//! What Calico's route reflectors need in order to route every node.

use super::Scope;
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
        scope.report(&[name], Finding::error("setting.incompatible", format!("{name} {wrong}")).fix(fix));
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
    let is_served = |node: &Host| {
        let group = own(node).and_then(|own| own.calico_group_id);
        let mut all = reflectors.iter().flat_map(|host| &host.reflection);
        all.any(|rr| rr.calico_rr_id.is_none() || rr.calico_group_id.is_none() || rr.calico_group_id == group)
    };
    if let Some(node) = spec.nodes().find(|node| !node.reflector && !is_served(node)) {
        refuse(
            "calico_group_id",
            format!("leaves {} without a route reflector", node.name),
            "give it a reflector's group",
        );
    }
}
