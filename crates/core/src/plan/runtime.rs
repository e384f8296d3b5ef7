//! Configures and starts each node's runtime. Containers outlive its restart.

use super::alike::BySettings;
use super::apply::{PerHost, at};
use super::downloads::Programs;
use super::draft::{Draft, restart_of};
use super::graph::{Planner, Rollout};
use super::{Action, Gate, Undo, Verb, crio};
use crate::layout::*;
use crate::render::{self, containerd};
use crate::settings::docker::DockerSettings;
use crate::spec::{Host, Spec};
use crate::world::proxy::{Proxy, Route, server_of};
use crate::world::{HostState, canonical_image};

pub(super) fn run<'a>(planner: &mut Planner<'a>, programs: &Programs<'a>, network: &PerHost) -> PerHost<'a> {
    let mut done = PerHost::new();
    let mut rollout = Rollout::of(CONTAINERD_UNIT);
    let mut configs = BySettings::new();
    for runtime in MANAGERS {
        rollout = rollout.then(runtime.unit);
        let nodes = planner.selected(planner.spec.nodes().filter(|host| host.runtime().name == runtime.name));
        for (host, state) in rollout.order(nodes) {
            let installed = programs.at(host, runtime.program);
            let mut draft = Draft::new(state);
            let unit = match (&host.crio, &host.docker) {
                (_, Some(own)) => {
                    docker(&mut draft, host, own, state);
                    render::docker::unit(planner.spec, host, own)
                }
                (Some(own), _) => {
                    crio::configure(&mut draft, host, own, state);
                    render::crio::unit(host, own)
                }
                _ => {
                    configure(&mut draft, host, state, configs.get(host, containerd::config));
                    containerd::unit(host)
                }
            };
            proxy(&mut draft, planner.spec, host, state);
            let interrupts = draft.service(runtime.unit, unit, installed.acted, Verb::Start);
            if interrupts || state.images.is_none() {
                draft.push(Action::Wait(Gate::Runtime));
            }
            draft.settled(runtime.unit);
            draft.actions.extend(crio::static_pods_back(host, state));
            draft.actions.splice(0..0, read_on_use(host, state).actions);

            let name = format!(
                "{} {}",
                if state.is_running(runtime.unit) { "update" } else { "start" },
                runtime.name
            );
            let needs = [&installed, &programs.at(host, "skopeo"), &at(network, host)];
            done.insert(&host.name, rollout.add(planner, host, &name, &needs, draft, interrupts));
        }
    }
    done
}

/// The files that containerd reads only when it starts.
fn configure(draft: &mut Draft, host: &Host, state: &HostState, config: &str) {
    let open_files = host.settings.containerd_base_runtime_spec_rlimit_nofile;
    draft.file(CONTAINERD_CONFIG, config.to_owned(), 0o640);
    if !state
        .text(CONTAINERD_BASE_SPEC)
        .is_some_and(|text| containerd::base_spec_is_current(text, open_files))
    {
        draft.push(Action::BaseSpec { ctr: host.program("ctr"), open_files });
    }
}

/// The host's Docker may run without kubeplant's flags so far. It starts again with cri-dockerd.
fn docker(draft: &mut Draft, host: &Host, own: &DockerSettings, state: &HostState) {
    draft.file(DOCKER_DROP_IN, render::docker::drop_in(host, own), 0o600);
    if !draft.is_empty()
        || !state.is_running(CRI_DOCKERD_UNIT)
        || state.is_pending(&restart_of(CRI_DOCKERD_UNIT))
    {
        draft.push(Action::Systemctl(Verb::Reload, DOCKER_UNIT));
    }
    if !state.is_running(CRI_DOCKERD_UNIT) {
        draft.push(Action::Systemctl(Verb::Stop, DOCKER_UNIT));
    }
    if !state.has(DOCKER_DROP_IN) && !state.has_joined() {
        let revive = vec![
            Action::Systemctl(Verb::Stop, CRI_DOCKERD_UNIT),
            Action::Remove(DOCKER_DROP_IN.into()),
            Action::Systemctl(Verb::Reload, DOCKER_UNIT),
            Action::Systemctl(Verb::Restart, DOCKER_UNIT),
        ];
        draft.actions.insert(0, Action::Guard(Undo { subject: None, files: Vec::new(), revive }));
    }
}

/// The host's own proxy is lent to the runtime once a registry was reached only through it.
fn proxy(draft: &mut Draft, spec: &Spec, host: &Host, state: &HostState) {
    let runtime = host.runtime();
    let needed = || {
        let images = spec.static_images(host).into_iter().chain([spec.coredns_image()]);
        let mut routes = images.filter_map(|image| state.routes.get(server_of(&canonical_image(&image))));
        routes.any(|route| *route == Route::Proxy) || draft.is_ours(runtime.proxy)
    };
    let drafted = draft.actions.len();
    match Proxy::of(spec, host).or_else(|| state.borrowed_proxy(spec).filter(|_| needed())) {
        Some(proxy) => draft.file(runtime.proxy, containerd::proxy_drop_in(&proxy), 0o600),
        None => draft.give_back(runtime.proxy),
    }
    if draft.actions.len() > drafted {
        draft.push(Action::Systemctl(Verb::Reload, runtime.unit));
    }
}

/// The files that need no restart.
fn read_on_use<'s>(host: &Host, state: &'s HostState) -> Draft<'s> {
    let mut draft = Draft::new(state);
    match &host.crio {
        Some(own) => crio::logins(&mut draft, own),
        None if host.has_containerd() => mirrors(&mut draft, host, state),
        None => {}
    }
    draft.file(CRICTL_CONFIG, containerd::crictl_config(host), 0o644);
    draft
}

fn mirrors(draft: &mut Draft, host: &Host, state: &HostState) {
    let registries = &host.settings.containerd_registries_mirrors;
    for registry in registries {
        draft.file(&registry_hosts(&registry.prefix.0), containerd::registry_hosts(registry), 0o640);
    }
    for prefix in state.children(CONTAINERD_HOSTS_DIR) {
        if !registries.iter().any(|registry| registry.prefix.0 == *prefix) {
            draft.give_back_registry(prefix);
        }
    }
}
