//! Replaces the cluster's three certificate authorities while it serves.
//!
//! Every host comes to trust the old and the new, then gets certificates from the new, then drops the old. No host
//! begins a stage before all have finished the one before it, so any two can always talk.

use super::certificates::{
    Signer, of_control_plane, of_etcd, of_kubelet, restart_control_plane, restart_kubelet,
};
use super::client::write_local_kubeconfig;
use super::draft::Draft;
use super::graph::{After, Planner};
use super::{Action, Content, File, Holder, Limit, Plan, Supply, etcd_process, events, pki};
use crate::Finding;
use crate::layout::*;
use crate::spec::{Host, Spec};
use crate::world::credentials::Credential;
use crate::world::records::{Rotation, encode};
use crate::world::{HostState, World};

/// One plan for each stage. Each must be run with the keys that the hosts hold by then. `stamp` names the directory
/// of the copies, as for a reset.
pub fn rotate(spec: &Spec, world: &World, stamp: &str) -> Vec<Plan> {
    let limit = Limit::default();
    let stage = |state: &HostState| state.record::<Rotation>(ROTATION_RECORD);
    let mut hosts: Vec<(&Host, &HostState)> = world.reached(&spec.hosts).collect();
    // Once a host has dropped the old authorities, one without a record has finished.
    let is_ending = hosts.iter().any(|(_, state)| stage(state) == Some(Rotation::TrustsNew));
    hosts.retain(|(host, state)| state.is_installed(host) && (!is_ending || stage(state).is_some()));
    // A control plane that is down is brought back before another is touched.
    hosts.sort_by_key(|(host, state)| {
        (!host.is_core(), host.etcd.is_none() || state.etcd_healthy, state.api_ready)
    });

    let mut supplies = Vec::new();
    for authority in &spec.authorities() {
        let keeper = hosts.iter().find(|(host, _)| authority.key_belongs_on(host)).map(|(host, _)| *host);
        supplies.extend(authority.next().holder(spec, world).or(keeper).map(|host| (authority.next(), host)));
    }
    let new_planner = || {
        let mut planner = Planner::new(spec, world, &limit);
        let held = supplies.iter().map(|(next, host)| (next.clone(), Supply::Held(host.name.clone())));
        planner.plan.supplies.extend(held);
        planner
    };
    let before =
        |wanted: Rotation| hosts.iter().copied().filter(move |(_, state)| stage(state) < Some(wanted));

    let mut plans = vec![store(new_planner(), &supplies, before(Rotation::Stored).collect(), stamp)];
    if world.has_lapsed_authority(spec) {
        plans.extend(replace_at_once(&new_planner, &before(Rotation::TrustsNew).collect::<Vec<_>>()));
    } else {
        for (wanted, name) in [
            (Rotation::TrustsBoth, "trust the new authorities too"),
            (Rotation::Reissued, "take certificates from the new authorities"),
            (Rotation::TrustsNew, "stop trusting the old authorities"),
        ] {
            let (mut planner, mut last) = (new_planner(), After::default());
            for (host, state) in before(wanted) {
                let actions =
                    [files(spec, host, state, wanted), restarts(&planner, host, state, wanted)].concat();
                let done = planner.add(host, name, &[&last], actions);
                last = if host.is_core() { done } else { last };
            }
            plans.push(planner.plan);
        }
    }
    plans.push(finish(new_planner(), &hosts, stamp));
    plans.retain(|plan| !plan.steps.is_empty());
    plans
}

fn authorities_on(spec: &Spec, host: &Host) -> impl Iterator<Item = Credential> {
    spec.authorities().into_iter().filter(|authority| authority.public_belongs_on(host))
}

fn reached(stage: Rotation) -> Action {
    Action::Write(File::text(ROTATION_RECORD, encode(stage), 0o600))
}

/// A new authority is whole on one host before any other sees it, so that an interrupted run cannot split them.
fn store(
    mut planner: Planner,
    keepers: &[(Credential, &Host)],
    hosts: Vec<(&Host, &HostState)>,
    stamp: &str,
) -> Plan {
    let (spec, world) = (planner.spec, planner.world);
    let directory = || Action::Directory { path: ROTATION_DIR.into(), mode: 0o700, owner: None };
    for (next, host) in
        keepers.iter().filter(|(next, _)| !hosts.is_empty() && next.holder(spec, world).is_none())
    {
        let Credential::Next(authority) = next else { continue };
        let mut supply = pki::new_root(spec, authority);
        // With a name of its own, no verifier can mistake the one for the other.
        if let Supply::NewAuthority { common_name, .. } = &mut supply {
            *common_name = format!("{common_name}-{}", world.now);
        }
        planner.plan.supplies.insert(next.clone(), supply);
        let mut draft = Draft::new(&world.hosts[&host.name]);
        draft.push(directory());
        pki::write(&mut draft, host, next);
        planner.add(host, format!("make the successor of {}", authority.title()), &[], draft);
    }
    let made = planner.everything();
    let copy = format!("{BACKUP_DIR}/kubeplant-rotation-{stamp}");
    for (host, state) in hosts {
        let mut draft = Draft::new(state);
        draft.push(directory());
        for authority in authorities_on(spec, host) {
            pki::write(&mut draft, host, &authority.next());
            let old = authority.rotation_path("old");
            draft
                .actions
                .extend((!state.has(&old)).then(|| Action::Copy { from: authority.public_path(), to: old }));
        }
        let held = [
            (KUBE_CERT_DIR, "kubernetes-ssl", host.control_plane),
            (ETCD_CERT_DIR, "etcd-ssl", host.has_etcd_cert_dir()),
        ];
        for (from, name, _) in held.into_iter().filter(|(_, _, holds)| *holds) {
            draft.push(Action::Copy { from: from.into(), to: format!("{copy}/{name}") });
        }
        if host.control_plane {
            let cross = File::new(CROSS_CERTIFICATE, Content::CrossSigned(Credential::ClusterCa), 0o644);
            draft.push(Action::Write(cross));
        }
        if host.is_core() {
            let note = Finding::note("cert.old-kept", format!("a copy of the old authorities is in {copy}"));
            draft.push(Action::Tell(
                note.fix("delete it on the control planes and etcd's hosts once all is well"),
            ));
        }
        draft.push(reached(Rotation::Stored));
        planner.add(host, "store the new authorities", &[&made], draft);
    }
    planner.plan
}

fn join(from: impl IntoIterator<Item = String>, to: impl Into<String>) -> Action {
    Action::Join { from: from.into_iter().collect(), to: to.into() }
}

/// Points the controller manager at the certificate that it signs with.
fn sign_with(state: &HostState, certificate: &str) -> Option<Action> {
    let path = manifest(CONTROL_PLANE[1]);
    let line = |line: &str| match line.split_once("--cluster-signing-cert-file=") {
        Some((start, _)) => format!("{start}--cluster-signing-cert-file={certificate}\n"),
        None => line.to_owned(),
    };
    Some(Action::Write(File::text(
        &path,
        state.text(&path)?.split_inclusive('\n').map(line).collect::<String>(),
        0o600,
    )))
}

/// Nothing that an expired authority has signed is accepted, so there is no service to keep up.
fn replace_at_once<'a>(new_planner: &impl Fn() -> Planner<'a>, hosts: &[(&Host, &HostState)]) -> [Plan; 2] {
    let (mut first, mut second) = (new_planner(), new_planner());
    let spec = first.spec;
    for (host, state) in hosts {
        let actions =
            [vec![reached(Rotation::Replacing)], files(spec, host, state, Rotation::Replacing)].concat();
        first.add(host, "replace the authorities and all certificates", &[], actions);
    }
    for (host, state) in hosts.iter().filter(|(host, _)| host.etcd.is_some()) {
        second.add(
            host,
            "restart etcd",
            &[],
            [etcd_process::restart(host).into(), events::restart(state)].concat(),
        );
    }
    let etcd = second.everything();
    for (host, state) in hosts {
        let kubelet = host.is_node().then(restart_kubelet).into_iter().flatten();
        let pods = host.control_plane.then(|| restart_control_plane(spec, host, state)).into_iter().flatten();
        let actions: Vec<Action> = kubelet.chain(pods).chain([reached(Rotation::TrustsNew)]).collect();
        second.add(host, "take up the new certificates", &[&etcd], actions);
    }
    [first.plan, second.plan]
}

/// The files of a host in `stage`. All of it may be repeated.
fn files(spec: &Spec, host: &Host, state: &HostState, stage: Rotation) -> Vec<Action> {
    let (cluster_ca, next): (_, Signer) = (Credential::ClusterCa, Credential::next);
    let reissues = matches!(stage, Rotation::Reissued | Rotation::Replacing);
    let is_last = stage >= Rotation::Replacing;
    // The certificate that belongs to the key comes first.
    let ages: &[&str] = match stage {
        Rotation::Stored | Rotation::TrustsBoth => &["old", "new"],
        Rotation::Reissued => &["new", "old"],
        Rotation::Replacing | Rotation::TrustsNew => &["new"],
    };
    let mut actions = Vec::new();
    if host.control_plane && !is_last {
        actions.push(join([cluster_ca.rotation_path(ages[0])], SIGNER_CERTIFICATE));
    }
    if host.control_plane && stage == Rotation::TrustsBoth {
        actions.extend(sign_with(state, SIGNER_CERTIFICATE));
    }
    for authority in authorities_on(spec, host) {
        actions.push(join(ages.iter().map(|age| authority.rotation_path(age)), authority.public_path()));
        if reissues && authority.key_belongs_on(host) {
            actions.push(join([authority.next().key_path()], authority.key_path()));
        }
    }
    let mut leaves =
        [of_etcd(spec, host, state, next), of_control_plane(spec, state, next), of_kubelet(state, next)]
            .concat();
    leaves.retain(|action| match (stage, action) {
        // A kubeconfig embeds what it trusts.
        (Rotation::TrustsNew, Action::Reissue(reissue)) => {
            matches!(reissue.holder, Holder::Kubeconfig { .. })
        }
        _ => reissues,
    });
    actions.extend(leaves);
    if host.control_plane && is_last {
        actions.extend(sign_with(state, &cluster_ca.public_path()));
    }
    actions
}

fn restarts(planner: &Planner, host: &Host, state: &HostState, stage: Rotation) -> Vec<Action> {
    let (spec, mut actions) = (planner.spec, Vec::new());
    // etcd reads its own certificates at each handshake, but its authorities only as it starts.
    if host.etcd.is_some() && stage != Rotation::Reissued {
        actions.extend(planner.etcd_spare(host));
        actions.extend(etcd_process::restart(host));
        actions.extend(events::spare(planner, host).into_iter().chain(events::restart(state)));
    }
    actions
        .extend(host.control_plane.then(|| restart_control_plane(spec, host, state)).into_iter().flatten());
    actions.extend(host.is_node().then(restart_kubelet).into_iter().flatten());
    actions.push(reached(stage));
    actions
}

/// A host's record goes last, so that what is left of this rotation is never taken for the start of another.
fn finish(mut planner: Planner, hosts: &[(&Host, &HostState)], stamp: &str) -> Plan {
    let spec = planner.spec;
    let mut published = After::default();
    if let Some((host, state)) = hosts.iter().find(|(host, _)| host.control_plane) {
        planner.plan.anchor = Some(host.name.clone());
        let note = Finding::note("cert.rotated", "kubeconfigs from the old authority no longer work");
        let fix = "hand out new ones from `kubeplant kubeconfig`. Restart your pods that use the API: they trust only the \
                   old authority, which vouches for the new one until it runs out or you rotate again";
        let has_proxy =
            planner.world.api.as_ref().is_none_or(|api| api.object("DaemonSet", "kube-proxy").is_some());
        // The API servers only ever add authorities to this ConfigMap, and make it anew when it is gone.
        let forget = [
            Some(Action::Delete(
                "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication".into(),
            )),
            has_proxy.then(|| Action::RollProxy { digest: stamp.to_owned() }),
            Some(Action::RollDns { stamp: stamp.to_owned() }),
        ];
        let publish = state.has(KUBEADM_CONFIG).then(|| super::services::publish(spec, host));
        let actions = publish
            .into_iter()
            .flatten()
            .chain(forget.into_iter().flatten())
            .chain(write_local_kubeconfig(spec))
            .chain([Action::Tell(note.fix(fix))]);
        published = planner.add(host, "publish the new authority", &[], actions.collect::<Vec<_>>());
    }
    for (host, _) in hosts {
        let files = authorities_on(spec, host).flat_map(|authority| {
            [authority.rotation_path("old"), authority.next().public_path(), authority.next().key_path()]
        });
        let last = [SIGNER_CERTIFICATE, ROTATION_RECORD, ROTATION_DIR].map(String::from);
        planner.add(
            host,
            "end the rotation",
            &[&published],
            files.chain(last).map(Action::Remove).collect::<Vec<_>>(),
        );
    }
    planner.plan
}
