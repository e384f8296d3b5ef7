//! Configures and starts containerd. Containers outlive its restart.

use super::apply::{PerHost, at};
use super::downloads::Programs;
use super::draft::Draft;
use super::graph::{Planner, Rollout};
use super::{Action, Gate, Verb};
use crate::layout::*;
use crate::render::containerd;
use crate::spec::{Host, Spec};
use crate::world::proxy::{Proxy, Route, server_of};
use crate::world::{HostState, canonical_image};

pub(super) fn run<'a>(planner: &mut Planner<'a>, programs: &Programs<'a>, network: &PerHost) -> PerHost<'a> {
    let mut rollout = Rollout::of(CONTAINERD_UNIT);
    let mut done = PerHost::new();
    for (host, state) in rollout.order(planner.selected(planner.spec.nodes())) {
        let installed = programs.at(host, "containerd");
        let open_files = host.settings.containerd_base_runtime_spec_rlimit_nofile;
        let mut draft = Draft::new(state);
        draft.file(CONTAINERD_CONFIG, containerd::config(host), 0o640);
        if !state
            .text(CONTAINERD_BASE_SPEC)
            .is_some_and(|text| containerd::base_spec_is_current(text, open_files))
        {
            draft.push(Action::BaseSpec { ctr: host.program("ctr"), open_files });
        }
        proxy(&mut draft, planner.spec, host, state);
        let interrupts = draft.service(CONTAINERD_UNIT, containerd::unit(host), installed.acted, Verb::Start);
        if interrupts || state.images.is_none() {
            draft.push(Action::Wait(Gate::Runtime));
        }
        draft.settled(CONTAINERD_UNIT);
        draft.actions.splice(0..0, read_on_use(host, state).actions);

        let name = if state.is_running(CONTAINERD_UNIT) { "update containerd" } else { "start containerd" };
        let running = rollout.add(planner, host, name, &[&installed, &at(network, host)], draft, interrupts);
        done.insert(&host.name, running);
    }
    done
}

/// The host's own proxy is lent to containerd once a registry was reached only through it.
fn proxy(draft: &mut Draft, spec: &Spec, host: &Host, state: &HostState) {
    let images = spec.static_images(host).into_iter().chain([spec.coredns_image()]);
    let mut routes = images.filter_map(|image| state.routes.get(server_of(&canonical_image(&image))));
    let needed = routes.any(|route| *route == Route::Proxy) || draft.is_ours(CONTAINERD_PROXY);
    let drafted = draft.actions.len();
    match Proxy::of(spec, host).or_else(|| state.borrowed_proxy(spec).filter(|_| needed)) {
        Some(proxy) => draft.file(CONTAINERD_PROXY, containerd::proxy_drop_in(&proxy), 0o600),
        None => draft.give_back(CONTAINERD_PROXY),
    }
    if draft.actions.len() > drafted {
        draft.push(Action::Systemctl(Verb::Reload, CONTAINERD_UNIT));
    }
}

/// The files that need no restart.
fn read_on_use<'s>(host: &Host, state: &'s HostState) -> Draft<'s> {
    let mut draft = Draft::new(state);
    let registries = &host.settings.containerd_registries_mirrors;
    for registry in registries {
        draft.file(&registry_hosts(&registry.prefix.0), containerd::registry_hosts(registry), 0o640);
    }
    for prefix in state.children(CONTAINERD_HOSTS_DIR) {
        if !registries.iter().any(|registry| registry.prefix.0 == *prefix) {
            draft.give_back_registry(prefix);
        }
    }
    draft.file(CRICTL_CONFIG, containerd::crictl_config(), 0o644);
    draft
}
