//! The control planes, through kubeadm's phases. New ones start side by side; live ones change one at a time.

use super::apply::{PerHost, at};
use super::downloads::Programs;
use super::draft::{Draft, restart_of};
use super::graph::{After, Planner, Rollout};
use super::{Action, Gate, Part, Phase, Undo, balancer, certificates, kubelet, vip};
use crate::layout::*;
use crate::render::{HEADER, control, kubeadm};
use crate::spec::{Host, Spec};
use crate::world::credentials::{Credential, KUBEADM_LEAVES, kubeadm_leaf_paths};
use crate::world::records::Manifests;
use crate::world::{HostState, World};

pub(crate) const PENDING: &str = "control-plane";
/// The components have yet to take up certificates that replace expired ones.
pub(super) const RENEWED: &str = "control-plane-certificates";
/// The API server's certificate has names that it is to lose.
const NAMES: &str = "api-names";

/// Returns the point at which each has a ready API server, and at which each worker's balancer leads to them.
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
        (state.api_ready && !state.is_pending(PENDING), !rollout.is_unsettled(state))
    });
    let (mut done, mut balancers, mut reissued) = (PerHost::new(), None, After::default());
    for (host, state) in hosts {
        let inputs = kubeadm::manifest_inputs(spec, host);
        let is_booted = planner.booted.contains(&*host.name);
        let (mut draft, renewed) = configure(spec, world, host);
        draft.actions.retain(|_| !is_booted);
        let (files, mut changes) = (control::files(spec), Draft::new(state));
        files.iter().for_each(|(path, text)| changes.file(path, text.clone(), 0o600));
        // kubeadm reads only the files that are named for a target.
        let patches = state.children(PATCH_DIR).iter().filter(|name| name.starts_with("kube"));
        let stale: Vec<String> = (patches.map(|name| format!("{PATCH_DIR}/{name}")))
            .filter(|path| {
                !spec.control.kubeadm_patches.0.is_empty() && files.iter().all(|(own, _)| own != path)
            })
            .collect();
        changes.actions.extend(stale.iter().cloned().map(Action::Remove));
        let is_current = manifests_are_current(state, &inputs);
        changes
            .actions
            .extend((!is_current).then(|| Action::Manifests { kubeadm: host.program("kubeadm"), inputs }));
        // With no kubelet to act on them, the manifests can be made early.
        let remade = !is_current && !is_booted && !state.is_running(KUBELET_UNIT);
        let late = if is_current || remade {
            draft.actions.extend(
                remade.then(|| Action::MarkPending(PENDING.into())).into_iter().chain(changes.actions),
            );
            None
        } else {
            Some(changes.actions)
        };
        // For a moment an API server has no certificate to restart with, so those that serve take turns.
        let takes_turn =
            state.api_ready && draft.actions.contains(&phase(host, Phase::Certificates, KUBEADM_CONFIG));
        let turn = if takes_turn { reissued.clone() } else { After::default() };
        let needs = [&programs.at(host, "kubeadm"), &at(keys, host), &turn];
        let configured = planner.add(host, "configure the control plane", &needs, draft);
        reissued = if takes_turn { configured.clone() } else { reissued };

        let (mut draft, restarts) =
            if is_booted { (Draft::new(state), false) } else { start_kubelet(spec, world, host, programs) };
        let interrupts = restarts || renewed || late.is_some();
        let unsettled = remade || renewed || late.is_some() || state.is_pending(PENDING);
        let hands_over = renewed || late.is_some() || remade;
        let mut pods = Vec::from_iter(vip::hand_over(state).filter(|_| hands_over));
        if renewed {
            let restart = Action::Restart(CONTROL_PLANE.into());
            pods.extend([Action::MarkPending(PENDING.into()), restart, Action::ClearPending(RENEWED.into())]);
        }
        if late.is_some() || state.is_pending(PENDING) {
            pods.extend(
                [
                    Action::MarkPending(PENDING.into()),
                    guard(files.into_iter().map(|(path, _)| path).chain(stale)),
                ]
                .into_iter()
                .chain(late.into_iter().flatten()),
            );
        }
        pods.extend((unsettled || !state.api_ready).then_some(Action::Wait(Gate::ControlPlane)));
        pods.extend((unsettled && state.has_joined()).then(|| wake_proxy(spec, host)).flatten());
        pods.extend(unsettled.then(|| Action::ClearPending(PENDING.into())));
        let part = if pods.is_empty() { Part::Node } else { Part::ControlPlane };
        // A kubelet may be older than its API server, but never newer.
        let place = if world.is_outdated(spec, host) && state.is_running(KUBELET_UNIT) {
            0
        } else {
            draft.actions.len()
        };
        draft.actions.splice(place..place, pods);
        let name = if state.api_ready { "update the control plane" } else { "start the control plane" };
        let healthy = state.api_ready && !state.is_pending(PENDING);
        let mut before = After::default();
        if healthy && interrupts {
            // The workers have to know the new control planes before an old one goes down.
            let mended = After::all(&mended);
            let balancers = balancers.get_or_insert_with(|| balancer::update(planner, images, &mended));
            before = After::all(balancers.values().chain([&mended]));
        }
        let needs = [&configured, &kubelet::needs(host, programs, images), etcd, &before];
        let running = planner.of(part, |planner| {
            rollout.add(planner, host, name, &needs, draft, interrupts && state.api_ready)
        });
        mended.extend((!healthy).then(|| running.clone()));
        done.insert(&host.name, running);
    }
    let mut all = balancers.unwrap_or_else(|| balancer::update(planner, images, &After::all(&mended)));
    all.extend(done);
    all
}

/// kubeadm's configuration, certificates and kubeconfigs. Returns whether the components have to take up new ones.
fn configure<'s>(spec: &Spec, world: &'s World, host: &Host) -> (Draft<'s>, bool) {
    let state = &world.hosts[&host.name];
    let mut draft = Draft::new(state);
    let narrows = drops_names(spec, state);
    draft.actions.extend(narrows.then(|| Action::MarkPending(NAMES.into())));
    draft.file(KUBEADM_CONFIG, kubeadm::config(spec, host), 0o640);
    let renewed = credentials(&mut draft, spec, world, host, narrows) || state.is_pending(RENEWED);
    let upgrades = state.api_version().is_some_and(|version| version != spec.cluster.kube_version);
    if upgrades && spec.cluster.kubeadm_upgrade_auto_cert_renewal && !renewed {
        draft.actions.extend(certificates::of_control_plane(spec, state, Credential::clone));
        // They last no longer than the others.
        let of_pod = host.etcd_in_pod().then(|| certificates::of_etcd(spec, host, state, Credential::clone));
        draft.actions.extend(of_pod.into_iter().flatten());
    }
    (draft, renewed)
}

fn start_kubelet<'a, 's>(
    spec: &Spec,
    world: &'s World,
    host: &'a Host,
    programs: &Programs<'a>,
) -> (Draft<'s>, bool) {
    let state = &world.hosts[&host.name];
    let rejoins = state.is_expired(KUBELET_CLIENT_CERT, world.now);
    let (mut draft, restarts) = kubelet::draft(
        spec,
        &mut kubelet::Texts::new(spec),
        host,
        state,
        programs,
        kubelet::is_unregistered(world, host) || rejoins,
    );
    draft.actions.extend(rejoins.then(|| Action::ClearPending(restart_of(KUBELET_UNIT))));
    (draft, restarts)
}

/// Starts the kubelet that etcd's pod needs, if none runs. [`run`] then adds only the control plane's own pods.
pub(super) fn boot<'a>(planner: &mut Planner<'a>, host: &'a Host, programs: &Programs<'a>) -> Vec<Action> {
    let (spec, world) = (planner.spec, planner.world);
    if !host.etcd_in_pod() || world.hosts[&host.name].is_running(KUBELET_UNIT) {
        return Vec::new();
    }
    planner.booted.insert(&host.name);
    [configure(spec, world, host).0.actions, start_kubelet(spec, world, host, programs).0.actions].concat()
}

/// `read` are the files that the pods read as they start.
fn guard(read: impl Iterator<Item = String>) -> Action {
    let own = CONTROL_PLANE.map(manifest).into_iter().chain([MANIFESTS_RECORD.to_owned()]);
    let files = read.chain(own).collect();
    Action::Guard(Undo {
        subject: Some(PENDING.into()),
        files,
        revive: vec![Action::Wait(Gate::ControlPlane)],
    })
}

/// Where kube-proxy has only this API server, it would wait up to a minute after a restart before it watched again.
/// Its rules stay in place meanwhile.
pub(super) fn wake_proxy(spec: &Spec, host: &Host) -> Option<Action> {
    spec.proxy_is_tied(host).then(|| Action::Restart(vec!["kube-proxy"]))
}

pub(super) fn phase(host: &Host, phase: Phase, config: &str) -> Action {
    Action::Kubeadm { program: host.program("kubeadm"), phase, config: config.to_owned() }
}

/// Whether kubeplant has put a name in the API server's certificate that is no longer wanted.
fn drops_names(spec: &Spec, state: &HostState) -> bool {
    let wanted = kubeadm::api_names(spec);
    let config = state.text(KUBEADM_CONFIG).filter(|text| text.contains(HEADER)).unwrap_or_default();
    let documents = kubeplant_inventory::read_yaml(config);
    let mut names =
        documents.iter().filter_map(|document| document["apiServer"]["certSANs"].as_array()).flatten();
    state.is_pending(NAMES) || names.any(|name| !wanted.iter().any(|own| name == own))
}

/// kubeadm keeps whatever is there and stops at what is wrong, so what is wrong is removed first.
/// Returns whether any had run out.
fn credentials(draft: &mut Draft, spec: &Spec, world: &World, host: &Host, narrows: bool) -> bool {
    let (state, now) = (&world.hosts[&host.name], world.now);
    let leaves = KUBEADM_LEAVES.map(|(name, _)| kubeadm_leaf_paths(name)[0].clone());
    let renews = leaves.iter().map(String::as_str).chain(KUBECONFIGS).any(|path| state.is_expired(path, now));
    draft.actions.extend(renews.then(|| Action::MarkPending(RENEWED.into())));
    let rejoins = state.is_expired(KUBELET_CLIENT_CERT, now);
    draft.actions.extend(rejoins.then(|| Action::MarkPending(restart_of(KUBELET_UNIT))));
    let mut reissue = false;
    for (name, _) in KUBEADM_LEAVES {
        let [certificate, key] = kubeadm_leaf_paths(name);
        let names = if name == "apiserver" { kubeadm::api_names(spec) } else { Vec::new() };
        if !state.has(&key) || !state.is_valid(&certificate, &names, now) || (narrows && name == "apiserver")
        {
            if !reissue && state.has(&certificate) {
                let argv = [&*host.program("kubeadm"), "config", "validate", "--config", KUBEADM_CONFIG];
                draft.push(Action::run("have kubeadm check its configuration", &argv));
            }
            draft.remove(&certificate);
            draft.remove(&key);
            reissue = true;
        }
    }
    draft.actions.extend(reissue.then(|| phase(host, Phase::Certificates, KUBEADM_CONFIG)));
    let [served, _] = kubeadm_leaf_paths("apiserver");
    draft.actions.extend(narrows.then(|| Action::ClearPending(NAMES.into())));
    // Pods from before a rotation know a new control plane only by this.
    let others = || world.reached(spec.control_planes()).find_map(|(_, other)| other.text(CROSS_CERTIFICATE));
    let cross = state.text(CROSS_CERTIFICATE).or_else(others);
    if let Some(cross) = cross.filter(|_| state.lacks(CROSS_CERTIFICATE)) {
        draft.file(CROSS_CERTIFICATE, cross.to_owned(), 0o644);
    }
    if let Some(cross) = cross
        && (draft.actions.contains(&Action::Remove(served.clone()))
            || !state.text(&served).is_some_and(|chain| chain.contains(cross)))
    {
        draft.push(Action::Join { from: vec![served.clone(), CROSS_CERTIFICATE.into()], to: served });
    }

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
