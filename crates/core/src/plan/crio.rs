//! The files of a node that runs CRI-O.

use super::draft::{Draft, restart_of};
use super::{Action, File, Gate};
use crate::layout::*;
use crate::render::crio;
use crate::settings::crio::CrioSettings;
use crate::spec::{Host, Spec};
use crate::world::HostState;

const PINS: &str = "pin-images";

/// The files that it reads only when it starts.
pub(super) fn configure(draft: &mut Draft, host: &Host, own: &CrioSettings, state: &HostState) {
    draft.file(CRIO_CONFIG, crio::config(host, own, state), 0o644);
    draft.file(CRIO_STORAGE, crio::storage(own), 0o644);
    draft.file(CRIO_REGISTRIES, crio::registries(own), 0o644);
    if crio::policy_path(own, state) == CRIO_POLICY
        && own.crio_signature_policy.is_none()
        && !state.has(CRIO_POLICY)
    {
        draft.file(CRIO_POLICY, crio::TRUST_ALL.into(), 0o644);
    }
    match crio::mounts(own) {
        Some(text) => draft.file(CRIO_MOUNTS, text, 0o644),
        None => draft.give_back(CRIO_MOUNTS),
    }
    let ranges =
        [(own.crio_subuid_start, own.crio_subuid_length), (own.crio_subgid_start, own.crio_subgid_length)];
    for (path, (first, count)) in SUBORDINATE_IDS.into_iter().zip(ranges) {
        let range = own.crio_remap_enable.then_some((&*own.crio_remap_user, first, count));
        draft.edit(path, |text| crio::subordinate_ids(text, range));
    }
}

/// Whether its restart may end every pod. After a run that was cut short, the version from before is unknown.
pub(super) fn may_end_pods(host: &Host, state: &HostState) -> bool {
    state.runtime_ends_pods(host) || state.is_pending(&restart_of(CRIO_UNIT))
}

/// The static pods that it has ended run again before their manifests change.
pub(super) fn static_pods_back(host: &Host, state: &HostState) -> Vec<Action> {
    let gates =
        [(Gate::Etcd, host.etcd_in_pod() && state.etcd_healthy), (Gate::ControlPlane, state.api_ready)];
    let due = gates.into_iter().filter(|(_, ran)| *ran && may_end_pods(host, state));
    due.map(|(gate, _)| Action::Wait(gate)).collect()
}

/// It reads them at each pull.
pub(super) fn logins(draft: &mut Draft, own: &CrioSettings) {
    match crio::logins(own) {
        Some(text) => draft.file(CRIO_LOGINS, text, 0o600),
        None => draft.remove(CRIO_LOGINS),
    }
}

/// The kubelet collects unused images when the disk fills, and a bundle's could not be pulled again.
pub(super) fn pin(spec: &Spec, host: &Host, state: &HostState) -> Vec<Action> {
    let before = state.text(CRIO_PINS);
    let wanted = spec.bundle.as_ref().and(host.crio.as_ref()).map(|_| crio::pins(before, spec.all_images()));
    let wanted = wanted.filter(|text| before != Some(text));
    if wanted.is_none() && !state.is_pending(PINS) {
        return Vec::new();
    }
    let write =
        wanted.map(|text| File { before: before.map(String::from), ..File::text(CRIO_PINS, text, 0o644) });
    let reload = Action::run("have CRI-O read its pinned images", &["systemctl", "reload", CRIO_UNIT]);
    [Action::MarkPending(PINS.into())]
        .into_iter()
        .chain(write.map(Action::Write))
        .chain([reload, Action::ClearPending(PINS.into())])
        .collect()
}
