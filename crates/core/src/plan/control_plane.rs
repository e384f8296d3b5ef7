//! The control planes, through kubeadm's phases. New ones start side by side; live ones change one at a time.

use super::apply::{PerHost, at};
use super::downloads::Programs;
use super::draft::{Draft, restart_of};
use super::graph::{After, Planner, Rollout};
use super::{Action, Gate, Phase, kubelet};
use crate::layout::*;
use crate::render::kubeadm;
use crate::spec::{Host, Spec};
use crate::world::HostState;
use crate::world::credentials::{KUBEADM_LEAVES, kubeadm_leaf_paths};
use crate::world::records::Manifests;

const PENDING: &str = "control-plane";
/// The components have yet to take up certificates that replace expired ones.
const RENEWED: &str = "control-plane-certificates";

/// Returns the point at which each has a ready API server.
pub(super) fn run<'a>(
    planner: &mut Planner<'a>,
    programs: &Programs<'a>,
    keys: &PerHost,
    etcd: &After,
    images: &PerHost,
) -> PerHost<'a> {
    let (spec, world) = (planner.spec, planner.world);
    let mut hosts = planner.selected(spec.control_planes());
    let (mut rollout, mut mended) = (Rollout::of(KUBELET_UNIT), Vec::new());
    // One that is down, or was left in mid-change, is mended before a healthy one is touched.
    hosts.sort_by_key(|(_, state)| {
        state.api_ready && !state.is_pending(PENDING) && !rollout.is_unsettled(state)
    });
    let mut done = PerHost::new();
    for (host, state) in hosts {
        let config = kubeadm::config(spec, host);
        let inputs = crate::sha256(&config);
        let mut draft = Draft::new(state);
        draft.file(KUBEADM_CONFIG, config, 0o640);
        draft.file(SCHEDULER_CONFIG, kubeadm::scheduler_config(), 0o644);
        let renewed = credentials(&mut draft, spec, host, state, world.now) || state.is_pending(RENEWED);
        let manifests = (!manifests_are_current(state, &inputs))
            .then(|| Action::Manifests { kubeadm: host.program("kubeadm"), inputs });
        // With no kubelet to act on them, the manifests can be made early.
        let (early, late) =
            if state.is_running(KUBELET_UNIT) { (None, manifests) } else { (manifests, None) };
        let remade = early.is_some();
        draft
            .actions
            .extend(early.into_iter().flat_map(|manifests| [Action::MarkPending(PENDING.into()), manifests]));
        let configured = planner.add(
            host,
            "configure the control plane",
            &[&programs.at(host, "kubeadm"), &at(keys, host)],
            draft,
        );

        let rejoins = state.is_expired(KUBELET_CLIENT_CERT, world.now);
        let (mut draft, restarts) =
            kubelet::draft(spec, host, state, programs, kubelet::is_unregistered(world, host) || rejoins);
        draft.actions.extend(rejoins.then(|| Action::ClearPending(restart_of(KUBELET_UNIT))));
        let interrupts = restarts || renewed || late.is_some();
        let unsettled = remade || renewed || late.is_some() || state.is_pending(PENDING);
        if renewed {
            // kube-proxy has been turned away for long, and would wait minutes before it tried again.
            let restart = Action::Restart([&CONTROL_PLANE[..], &["kube-proxy"]].concat());
            draft.actions.extend([
                Action::MarkPending(PENDING.into()),
                restart,
                Action::ClearPending(RENEWED.into()),
            ]);
        }
        draft
            .actions
            .extend(late.into_iter().flat_map(|manifests| [Action::MarkPending(PENDING.into()), manifests]));
        if unsettled || !state.api_ready {
            draft.push(Action::Wait(Gate::ControlPlane));
        }
        draft.actions.extend(unsettled.then(|| Action::ClearPending(PENDING.into())));
        let name = if state.api_ready { "update the control plane" } else { "start the control plane" };
        let healthy = state.api_ready && !state.is_pending(PENDING);
        let before = After::all(mended.iter().filter(|_| healthy && interrupts));
        let needs = [&configured, &kubelet::needs(host, programs, images), etcd, &before];
        let running = rollout.add(planner, host, name, &needs, draft, interrupts && state.api_ready);
        mended.extend((!healthy).then(|| running.clone()));
        done.insert(&host.name, running);
    }
    done
}

pub(super) fn phase(host: &Host, phase: Phase, config: &str) -> Action {
    Action::Kubeadm { program: host.program("kubeadm"), phase, config: config.to_owned() }
}

/// kubeadm keeps whatever is there and stops at what is wrong, so what is wrong is removed first.
/// Returns whether any had run out.
fn credentials(draft: &mut Draft, spec: &Spec, host: &Host, state: &HostState, now: i64) -> bool {
    let leaves = KUBEADM_LEAVES.map(|(name, _)| kubeadm_leaf_paths(name)[0].clone());
    let renews = leaves.iter().map(String::as_str).chain(KUBECONFIGS).any(|path| state.is_expired(path, now));
    draft.actions.extend(renews.then(|| Action::MarkPending(RENEWED.into())));
    let rejoins = state.is_expired(KUBELET_CLIENT_CERT, now);
    draft.actions.extend(rejoins.then(|| Action::MarkPending(restart_of(KUBELET_UNIT))));
    let mut reissue = false;
    for (name, _) in KUBEADM_LEAVES {
        let [certificate, key] = kubeadm_leaf_paths(name);
        let names = if name == "apiserver" { kubeadm::api_names(spec) } else { Vec::new() };
        if !state.has(&key) || !state.is_valid(&certificate, &names, now) {
            draft.remove(&certificate);
            draft.remove(&key);
            reissue = true;
        }
    }
    draft.actions.extend(reissue.then(|| phase(host, Phase::Certificates, KUBEADM_CONFIG)));

    let is_useless = |path: &&str| {
        state.entry(path).is_none_or(|entry| entry.size == 0)
            || state.is_expired(path, now)
            || (rejoins && *path == KUBELET_CONF)
    };
    let missing: Vec<&str> = KUBECONFIGS.into_iter().chain([KUBELET_CONF]).filter(is_useless).collect();
    let is_old_copy =
        state.is_expired(ADMIN_CONF, now) && state.digest(ROOT_KUBECONFIG) == state.digest(ADMIN_CONF);
    is_old_copy.then_some(ROOT_KUBECONFIG).iter().chain(&missing).for_each(|path| draft.remove(path));
    if !missing.is_empty() {
        draft.push(phase(host, Phase::Kubeconfigs, KUBEADM_CONFIG));
    }
    if rejoins {
        draft.remove(KUBELET_CLIENT_CERT);
    }
    if state.lacks(ROOT_KUBECONFIG) || is_old_copy {
        draft.push(Action::Copy { from: ADMIN_CONF.into(), to: ROOT_KUBECONFIG.into() });
    }
    renews
}

fn manifests_are_current(state: &HostState, inputs: &str) -> bool {
    state.record::<Manifests>(MANIFESTS_RECORD).is_some_and(|record| {
        let untouched = |name: &&str| {
            record.digests.get(*name).is_some_and(|digest| state.digest(&manifest(name)) == Some(digest))
        };
        record.inputs == inputs && CONTROL_PLANE.iter().all(untouched)
    })
}
