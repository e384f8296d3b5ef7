//! Starts and stops one member of etcd: a unit, or with `etcd_deployment_type: kubeadm` a static pod.
//!
//! A pod that is stopped has its manifest parked, so that neither a kubelet nor a reboot starts it.

use super::draft::{Draft, restart_of};
use super::{Action, File, Gate, Undo, Verb};
use crate::layout::*;
use crate::render::etcd::{self, Membership};
use crate::render::etcd_pod;
use crate::spec::{Host, Spec};
use crate::world::HostState;

/// The file that the member starts with, and its text.
pub(super) fn options(spec: &Spec, host: &Host, membership: &Membership) -> File {
    match host.etcd_in_pod() {
        true => File::text(manifest(ETCD_POD), etcd_pod::manifest(spec, host, membership), 0o600),
        false => File::text(ETCD_ENV, etcd::environment(host, membership), 0o640),
    }
}

/// Makes the member run with `membership`. With `was_stopped`, [`stop`] has run since the host was seen. `new_program`
/// restarts a unit. Returns whether a running member is interrupted.
pub(super) fn start(
    draft: &mut Draft,
    spec: &Spec,
    host: &Host,
    membership: &Membership,
    Since { was_stopped, new_program }: Since,
) -> bool {
    if !host.etcd_in_pod() {
        draft.file(ETCD_ENV, etcd::environment(host, membership), 0o640);
        return draft.service(ETCD_UNIT, etcd::unit(host), was_stopped || new_program, Verb::Start);
    }
    let (state, path, subject) = (draft.state, manifest(ETCD_POD), restart_of(ETCD_UNIT));
    let text = etcd_pod::manifest(spec, host, membership);
    if was_stopped {
        draft
            .actions
            .extend([Action::Write(File::text(&path, text, 0o600)), Action::Remove(parked(ETCD_POD))]);
        return false;
    }
    draft.file(&path, text, 0o600);
    let interrupts = state.runs_etcd() && (!draft.is_empty() || state.is_pending(&subject));
    if interrupts || state.is_pending(&subject) {
        let undo = Undo {
            subject: Some(subject.clone()),
            files: vec![path],
            revive: vec![Action::Wait(Gate::Etcd)],
        };
        draft.actions.splice(0..0, [Action::MarkPending(subject), Action::Guard(undo)]);
    }
    draft.remove(&parked(ETCD_POD));
    interrupts
}

/// What has happened to the member since the host was seen.
#[derive(Clone, Copy, Default)]
pub(super) struct Since {
    pub was_stopped: bool,
    pub new_program: bool,
}

/// Stops the member of a host whose kubelet is stopped, if the member is a pod.
pub(super) fn halt(state: &HostState) -> Vec<Action> {
    if !state.has_etcd_pod() {
        return Vec::from_iter(state.unit(ETCD_UNIT).map(|_| Action::Systemctl(Verb::Stop, ETCD_UNIT)));
    }
    let park = Action::Rename { from: manifest(ETCD_POD), to: parked(ETCD_POD) };
    let park = state.has(&manifest(ETCD_POD)).then_some(park);
    let end = state.images.is_some().then(|| Action::Restart(vec![ETCD_POD]));
    park.into_iter().chain(end).chain([Action::Wait(Gate::EtcdStopped)]).collect()
}

/// Stops the member. A kubelet that ran meanwhile might start it once more, before it saw the manifest go.
pub(super) fn stop(state: &HostState) -> Vec<Action> {
    let kubelet = |verb| {
        (state.has_etcd_pod() && state.is_running(KUBELET_UNIT))
            .then_some(Action::Systemctl(verb, KUBELET_UNIT))
    };
    kubelet(Verb::Stop).into_iter().chain(halt(state)).chain(kubelet(Verb::Start)).collect()
}

/// Starts a member that does not run with the options that it has.
pub(super) fn revive(state: &HostState) -> Vec<Action> {
    if !state.has_etcd_pod() {
        return vec![Action::Systemctl(Verb::Restart, ETCD_UNIT), Action::Wait(Gate::Etcd)];
    }
    let back = Action::Rename { from: parked(ETCD_POD), to: manifest(ETCD_POD) };
    let start = [
        Action::Systemctl(Verb::Start, state.kubelet_runtime().unwrap_or(&CONTAINERD).unit),
        Action::Wait(Gate::Runtime),
        Action::Systemctl(Verb::Restart, KUBELET_UNIT),
        Action::Wait(Gate::Etcd),
    ];
    (!state.has(&manifest(ETCD_POD))).then_some(back).into_iter().chain(start).collect()
}

/// Has a running member read its authorities again.
pub(super) fn restart(host: &Host) -> [Action; 2] {
    let restart = match host.etcd_in_pod() {
        true => Action::Restart(vec![ETCD_POD]),
        false => Action::Systemctl(Verb::Restart, ETCD_UNIT),
    };
    [restart, Action::Wait(Gate::Etcd)]
}

/// Keeps a stopped member that is about to lose its data from founding an empty cluster. Kubespray's members say
/// for ever that they are founders. A pod needs nothing but its options, so it gets none.
pub(super) fn disown_founding(draft: &mut Draft) {
    let state = draft.state;
    if state.has_etcd_pod() {
        let Some(text) = state.text(&state.etcd_file()) else { return };
        let settled = text.replace("--initial-cluster-state=new", "--initial-cluster-state=existing");
        draft
            .actions
            .extend((settled != text).then(|| Action::Write(File::text(parked(ETCD_POD), settled, 0o600))));
    } else if state.text(ETCD_ENV).is_some_and(|text| text.contains("CLUSTER_STATE=new")) {
        draft.edit(ETCD_ENV, |text| text.replace("CLUSTER_STATE=new", "CLUSTER_STATE=existing"));
    }
}
