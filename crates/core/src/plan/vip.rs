//! kube-vip on the control planes. It needs the rights that kubeadm gives to admin.conf, so it starts after those.

use super::apply::{PerHost, at};
use super::draft::Draft;
use super::graph::{After, Planner};
use super::{Action, Gate, Undo};
use crate::layout::{KUBE_VIP, KUBELET_CONF, VIP_MANIFEST, VIP_PARKED};
use crate::render::{kubeconfig, vip};
use crate::spec::Host;
use crate::world::{HostState, World};

/// It stays until the address has answered.
pub(crate) const PENDING: &str = "kube-vip";

/// Returns the point at which the virtual address answers. `running` has the point at which each control plane does.
pub(super) fn run(planner: &mut Planner, running: &PerHost, images: &PerHost, joinable: &After) -> After {
    let spec = planner.spec;
    let mut hosts = planner.selected(spec.control_planes());
    hosts.sort_by_key(|(_, state)| !state.is_pending(PENDING));
    let (mut started, mut last) = (Vec::new(), After::default());
    for (host, state) in hosts {
        let Some(manifest) = vip::manifest(spec, host) else { continue };
        let mut draft = Draft::new(state);
        draft.file(VIP_MANIFEST, manifest, 0o600);
        draft.remove(VIP_PARKED);
        if draft.is_empty() && !state.is_pending(PENDING) {
            continue;
        }
        // An address that is no longer the API's must not outlast the pod that would have dropped it.
        let is_moved = address(host, state).is_some_and(|held| Some(held) != spec.virtual_address());
        if is_moved {
            draft.actions.splice(0..0, retire(planner.world, host, state));
        }
        let is_live = state.has(VIP_MANIFEST) && !is_moved;
        let revive = (is_live && !state.is_pending(PENDING)).then_some(Action::Wait(Gate::Vip));
        let (subject, files) = (Some(PENDING.into()), vec![VIP_MANIFEST.into()]);
        let guard = Action::Guard(Undo { subject, files, revive: Vec::from_iter(revive) });
        draft.actions.splice(0..0, [Action::MarkPending(PENDING.into()), guard]);
        draft.push(Action::Wait(Gate::Vip));
        // Those that run change one at a time, so that the others keep the address.
        let turn = if is_live { last.clone() } else { After::default() };
        let name = if is_live { "update kube-vip" } else { "start kube-vip" };
        let done = planner.add(host, name, &[&at(running, host), joinable, &turn], draft);
        last = After::all([&last, &done]);
        started.push(host);
    }
    let Some(first) = started.first().copied() else { return joinable.clone() };

    // The host that holds the address reaches it in any case, so a worker that depends on it is the better judge.
    let workers = spec.nodes().filter(|host| !host.control_plane && spec.nodes_use_vip());
    let judge = planner.selected(workers).first().map_or(first, |(host, _)| *host);
    let gate = spec.virtual_address().map(|address| Action::Wait(Gate::ApiAt(address)));
    let answers =
        planner.add(judge, "reach the virtual address", &[&last, &at(images, judge)], Vec::from_iter(gate));
    for host in started {
        planner.add(host, "note that kube-vip works", &[&answers], [Action::ClearPending(PENDING.into())]);
    }
    answers
}

/// Takes kubeplant's own away once it is turned off, and no worker is left that may still go through it.
pub(super) fn remove(planner: &mut Planner) {
    let spec = planner.spec;
    let is_left_behind = |(host, state): (&Host, &HostState)| {
        let wanted = || crate::sha256(kubeconfig::kubelet(&spec.kubelet_server(host)));
        !planner.limit.has(host) && state.digest(KUBELET_CONF).is_some_and(|digest| *digest != wanted())
    };
    let mut workers = planner.world.reached(spec.nodes().filter(|host| !host.control_plane));
    if spec.features.kube_vip.is_some() || workers.any(is_left_behind) {
        return;
    }
    let after = planner.everything();
    for (host, state) in planner.selected(spec.control_planes()) {
        let is_ours = [VIP_MANIFEST, VIP_PARKED].iter().any(|path| Draft::new(state).is_ours(path));
        let mut actions = if is_ours { retire(planner.world, host, state) } else { Vec::new() };
        actions.extend(state.is_pending(PENDING).then(|| Action::ClearPending(PENDING.into())));
        planner.add(host, "stop kube-vip", &[&after], actions);
    }
}

/// Ends the pod for good. Its manifest goes last, since only that names the address.
pub(super) fn retire(world: &World, host: &Host, state: &HostState) -> Vec<Action> {
    if !has_run(state) {
        return Vec::new();
    }
    let park =
        state.has(VIP_MANIFEST).then(|| Action::Rename { from: VIP_MANIFEST.into(), to: VIP_PARKED.into() });
    let stop = [Action::Restart(vec![KUBE_VIP]), Action::Wait(Gate::VipStopped)];
    let stop = stop.into_iter().filter(|_| state.is_running(host.runtime().unit));
    park.into_iter()
        .chain(stop)
        .chain(release(world, host, state))
        .chain([Action::Remove(VIP_PARKED.into())])
        .collect()
}

/// A kube-vip that is asked to stop gives up its Lease, so another has the address at once. And it reads its
/// kubeconfig only as it starts. So this goes before each restart of a control plane.
pub(super) fn hand_over(state: &HostState) -> Option<Action> {
    state.has(VIP_MANIFEST).then(|| Action::Restart(vec![KUBE_VIP]))
}

fn address(host: &Host, state: &HostState) -> Option<std::net::Ipv4Addr> {
    let manifest = state.text(VIP_MANIFEST).or(state.text(VIP_PARKED))?;
    vip::address_in(manifest).filter(|address| host.ip != *address)
}

/// One that was killed, or that announced with BGP, leaves its addresses on their links.
pub(super) fn release(world: &World, host: &Host, state: &HostState) -> Vec<Action> {
    let of_api = address(host, state).map(|address| {
        let argv = ["ip", "-4", "address", "flush", "to", &format!("{address}/32")];
        Action::run(format!("give up the virtual address {address}"), &argv)
    });
    // kube-vip marks its own as deprecated. kube-proxy holds the same ones for IPVS, and those stay.
    let script = r#"for address; do ip address flush to "$address" deprecated || exit; done"#;
    let balanced: Vec<String> =
        world.api.iter().flat_map(|api| &api.balanced).map(ToString::to_string).collect();
    let of_services = (has_run(state) && !balanced.is_empty()).then(|| {
        let addresses: Vec<&str> = balanced.iter().map(String::as_str).collect();
        Action::script("give up the Services' virtual addresses", script, &addresses)
    });
    of_api.into_iter().chain(of_services).collect()
}

fn has_run(state: &HostState) -> bool {
    state.has(VIP_MANIFEST) || state.has(VIP_PARKED)
}
