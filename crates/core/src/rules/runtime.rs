//! What a host's container runtime rules out.

use crate::finding::list;
use crate::layout::*;
use crate::settings::docker::DockerSettings;
use crate::spec::{Host, Spec};
use crate::world::HostState;
use crate::world::runtime::docker_contents;
use crate::{Finding, Severity};

/// The new runtime would not know the old one's pods, and a reset would leave them running.
pub(super) fn changed(host: &Host, state: &HostState) -> Option<Finding> {
    let wanted = host.runtime().name;
    let own = MANAGERS.into_iter().find(|runtime| state.has(&installed(runtime.program)));
    let was = state.kubelet_runtime().or(own).filter(|was| host.is_node() && was.name != wanted)?.name;
    let finding = Finding::error(
        "setting.fixed",
        format!(
            "container_manager is {wanted}, but the host runs {was}, and that cannot change on a live host"
        ),
    );
    Some(finding.on(&host.name).fix(format!(
        "set container_manager: {was} for this host; to change it, take the host out with `kubeplant remove-node` \
         or wipe it with `kubeplant reset`, and only then set {wanted} and apply"
    )))
}

/// CRI-O starts without most of these, and says so only in its log.
pub(super) fn missing_files(host: &Host, state: &HostState) -> Vec<Finding> {
    let Some(crio) = &host.crio else { return Vec::new() };
    let default = crio.default_handler();
    let finding = |(name, path): (&str, &str)| {
        // An operator in the cluster may bring another runtime later.
        let may_follow = name == "crio_runtimes" && default.as_ref().is_none_or(|own| &*own.path != path);
        let severity = if may_follow { Severity::Warning } else { Severity::Error };
        Finding::new(severity, "runtime.file-missing", format!("{name} names {path}, which the host lacks"))
            .fix("put it there before CRI-O starts, or correct the path")
            .on(&host.name)
    };
    crio.users_files().into_iter().filter(|(_, path)| state.lacks(path)).map(finding).collect()
}

pub(super) fn before_apply(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    if let Some(finding) = changed(host, state) {
        return Some(finding);
    }
    let runtime = host.runtime();
    if host.is_node()
        && !host.has_containerd()
        && !state.has_own(runtime)
        && state.kubelet_runtime().is_some()
    {
        let message = format!("kubeplant cannot take over a node with container_manager: {}", runtime.name);
        let fix = "stay with the installer that built it, or build a new cluster";
        return Some(Finding::error("takeover.unsupported", message).fix(fix).on(&host.name));
    }
    if let Some(own) = &host.docker {
        return docker(spec, own, state).map(|finding| finding.on(&host.name));
    }
    let crio = host.crio.as_ref().filter(|_| !state.has_own(&CRIO))?;
    let finding = if state.unit(CRIO_UNIT).is_some() {
        Finding::error("runtime.foreign", "the host has a CRI-O that kubeplant did not install")
            .fix("remove it with its configuration, as by purging its package")
    } else if state.has_podman_data(crio) {
        Finding::error(
            "runtime.store-shared",
            format!("{} holds Podman's data, which CRI-O and the kubelet may erase", crio.crio_root),
        )
        .fix("set crio_root to a directory of its own")
    } else {
        return None;
    };
    Some(finding.on(&host.name))
}

/// For a host that is to be wiped.
pub(super) fn before_leaving(host: &Host, state: &HostState) -> Option<Finding> {
    let own = host.docker.as_ref().filter(|_| state.has(DOCKER_DROP_IN))?;
    let finding = if &*own.docker_daemon_graph != DOCKER_STORE {
        let message = format!(
            "Docker will start again with its own settings, and without its store in {}",
            own.docker_daemon_graph
        );
        Finding::warning("reset.docker-restarts", message)
            .fix(format!("to keep using it, set data-root in {DOCKER_CONFIG} afterwards"))
    } else {
        let message = "Docker runs containers that are no pod's, and its restart will stop them";
        state
            .docker_has("bystanders")
            .then(|| Finding::warning("reset.docker-restarts", message))?
            .fix("start them again afterwards")
    };
    Some(finding.on(&host.name))
}

fn docker(spec: &Spec, own: &DockerSettings, state: &HostState) -> Option<Finding> {
    if spec.bundle.is_some() {
        let message =
            "container_manager is docker, which cannot keep a bundle's images from the kubelet's collector";
        return Some(
            Finding::error("setting.incompatible", message).fix("use containerd or crio with a bundle"),
        );
    }
    let config: serde_json::Value =
        serde_json::from_str(state.text(DOCKER_CONFIG).unwrap_or("{}")).unwrap_or_default();
    let is_flag = |key: &&String| {
        // A list's key is the plural of its flag.
        let names = [key.to_string(), key.replace("ies", "y"), key.trim_end_matches('s').to_owned()];
        own.flags()
            .iter()
            .any(|flag| names.iter().any(|name| flag.split('=').next() == Some(&format!("--{name}"))))
    };
    let twice = list(config.as_object().into_iter().flat_map(|keys| keys.keys()).filter(is_flag));
    if !twice.is_empty() {
        let message = format!(
            "{DOCKER_CONFIG} sets {twice}, as the inventory does, and Docker does not start with both"
        );
        return Some(Finding::error("runtime.foreign", message).fix("move those to the docker_ variables"));
    }
    if let Some((path, _)) =
        state.drop_in_value(DOCKER_UNIT, "ExecStart").filter(|(path, _)| path != DOCKER_DROP_IN)
    {
        let message =
            format!("{path} replaces Docker's command, so the inventory's settings would not take effect");
        return Some(
            Finding::error("runtime.foreign", message).fix("move its flags to docker_options, and remove it"),
        );
    }
    let is_id = |name: &String| !["metadata.db", "backingFsBlockDev"].contains(&&**name);
    let held = docker_contents(own)
        .into_iter()
        .filter(|(kind, path)| state.docker_has(kind) || state.children(path).iter().any(is_id));
    let held = list(held.map(|(kind, _)| kind).collect::<std::collections::BTreeSet<_>>());
    let message = format!(
        "Docker has {held} of its own. It would restart, and the kubelet removes images that no pod uses"
    );
    let fix = "move them to another host; or, if you can spare them, pass --ignore runtime.store-shared";
    (!held.is_empty() && !state.has_own(&DOCKER))
        .then(|| Finding::error("runtime.store-shared", message).fix(fix))
}
