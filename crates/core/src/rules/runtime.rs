//! What a host's container runtime rules out.

use crate::layout::*;
use crate::spec::Host;
use crate::world::HostState;
use crate::{Finding, Severity};

/// The new runtime would not know the old one's pods, and a reset would leave them running.
pub(super) fn changed(host: &Host, state: &HostState) -> Option<Finding> {
    let wanted = host.runtime().name;
    let own = MANAGERS.into_iter().find(|runtime| state.has(&installed(runtime.name)));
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

pub(super) fn before_apply(host: &Host, state: &HostState) -> Option<Finding> {
    if let Some(finding) = changed(host, state) {
        return Some(finding);
    }
    let crio = host.crio.as_ref().filter(|_| !state.has_own(&CRIO))?;
    let finding = if state.kubelet_runtime().is_some() {
        Finding::error(
            "takeover.unsupported",
            "kubeplant cannot take over a node with container_manager: crio",
        )
        .fix("stay with the installer that built it, or build a new cluster")
    } else if state.unit(CRIO_UNIT).is_some() {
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
