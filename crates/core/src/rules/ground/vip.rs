//! Whether kube-vip can hold its address on these hosts.

use crate::Finding;
use crate::layout::{VIP_MANIFEST, VIP_PARKED};
use crate::plan::VIP_PENDING;
use crate::render::{HEADER, vip};
use crate::spec::{Host, Spec};
use crate::world::{HostState, World, readings};

pub(super) fn check(spec: &Spec, world: &World, host: &Host, state: &HostState) -> Vec<Finding> {
    let others = [taken(spec, world, host, state), still_used(spec, state)];
    links(host, state).chain(others.into_iter().flatten()).collect()
}

/// Whether the nodes' way to the API is an address that this run has yet to bring up.
pub(super) fn is_to_come(spec: &Spec, world: &World) -> bool {
    let is_set_up =
        |(_, state): (&Host, &HostState)| state.has(VIP_MANIFEST) && !state.is_pending(VIP_PENDING);
    spec.nodes_use_vip() && (world.api.is_none() || !world.reached(spec.control_planes()).any(is_set_up))
}

fn links(host: &Host, state: &HostState) -> impl Iterator<Item = Finding> {
    let named = host.vip.iter().flat_map(|own| {
        [
            ("kube_vip_interface", &own.kube_vip_interface),
            ("kube_vip_services_interface", &own.kube_vip_services_interface),
        ]
    });
    named.filter_map(|(name, link)| {
        // With that word it finds a link for each Service.
        let link = link.as_deref().filter(|link| *link != "auto" || name == "kube_vip_interface");
        let link = link.filter(|link| state.system.links.iter().all(|own| own.name != *link))?;
        let finding =
            Finding::error("vip.no-link", format!("{name} is {link}, and the host has no such link"));
        let own = state.link_of(host.ip).map(|own| format!("{} on {}", host.ip, own.name));
        Some(finding.with_all("has", own).fix(format!("correct {name} for this host")))
    })
}

/// An announcement would take the address away from whoever serves there now.
fn taken(spec: &Spec, world: &World, host: &Host, state: &HostState) -> Option<Finding> {
    let address = spec.virtual_address().filter(|_| host.control_plane)?;
    let never_ran = |host: &Host| {
        world.hosts.get(&host.name).is_some_and(|state| !state.has(VIP_MANIFEST) && !state.has(VIP_PARKED))
    };
    let message = format!("a server answers at {address} already, and kube-vip would take its address");
    let fix = "give kube_vip_address a free address, or first stop what holds this one";
    (state.reading(readings::VIP) == Some("0") && spec.control_planes().all(never_ran))
        .then(|| Finding::error("vip.address-taken", message).fix(fix))
}

fn still_used(spec: &Spec, state: &HostState) -> Option<Finding> {
    let held = vip::address_in(state.text(VIP_MANIFEST).filter(|text| text.contains(HEADER))?)?;
    let message = format!("kube-vip would give up {held}, which loadbalancer_apiserver still names");
    let fix = "point loadbalancer_apiserver at another balancer; if something else is to hold this address, pass --ignore vip.still-used";
    (spec.balancer_is_at(held) && spec.virtual_address() != Some(held))
        .then(|| Finding::error("vip.still-used", message).fix(fix))
}
