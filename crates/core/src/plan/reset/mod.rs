//! Resets hosts. Every copy is made before anything is erased.

mod crio;
mod wipe;

use std::collections::BTreeMap;

use self::wipe::{shares_runtime, wipe};
use super::draft::Draft;
use super::graph::{After, Planner};
use super::{Action, Gate, Limit, MemberChange, Plan, Supply, Verb, events, vip};
use crate::Finding;
use crate::layout::*;
use crate::spec::{Host, Spec};
use crate::world::credentials::Credential;
use crate::world::records::{COPY_NAMES, Reset};
use crate::world::{HostState, World};

/// Whether the etcd on this host, if any, is the cluster's.
pub fn runs_etcd(host: &Host, state: &HostState) -> bool {
    host.etcd.is_some() || state.has(ETCD_RECORD)
}

fn runs_kubelet(host: &Host, state: &HostState) -> bool {
    (host.is_node() && (state.has(KUBE_DIR) || state.has(STATE_DIR))) || state.has(NODE_RECORD)
}

/// `stamp` names the directory of the copies. It must be new, such as the time.
pub fn reset(spec: &Spec, world: &World, limit: &Limit, stamp: &str) -> Plan {
    let planner = &mut Planner::new(spec, world, limit);
    let via = work_from_survivors(planner);
    let hosts = planner.selected(&spec.hosts);
    let (kept, copies) = keep(planner, &hosts, stamp, &After::default());
    // The members that stay have quorum of the whole, so each removal is safe, and they go one at a time.
    let mut left = kept.clone();
    for (host, state) in &hosts {
        let peer_url = world.peer_url(host);
        let mut gone = kept.clone();
        if let Some(via) =
            via.filter(|_| world.members.iter().flatten().any(|member| member.peer_url == peer_url))
        {
            let mut actions = Vec::from_iter(events::leave(planner, &peer_url));
            actions.push(Action::Member { via: via.name.clone(), change: MemberChange::Remove, peer_url });
            left = planner.add(host, "leave etcd", &[&left], actions);
            gone = left.clone();
        }
        let wiped = planner.add(
            host,
            "wipe the host",
            &[&gone],
            wipe(world, host, state, copies.get(&*host.name).cloned()),
        );
        if planner.plan.anchor.is_some()
            && world.api.as_ref().is_some_and(|api| api.nodes.contains_key(&host.node_name))
        {
            planner.add(host, "leave the cluster", &[&wiped], [Action::DeleteNode(host.node_name.clone())]);
        }
    }
    tell_of_runtimes(planner, &hosts);
    std::mem::take(&mut planner.plan)
}

/// Keeps a copy of the selected hosts' data, and wipes them.
pub(super) fn keep_and_wipe(planner: &mut Planner, stamp: &str, after: &After) {
    let hosts = planner.selected(&planner.spec.hosts);
    let (kept, copies) = keep(planner, &hosts, stamp, after);
    for (host, state) in &hosts {
        planner.add(
            host,
            "wipe the host",
            &[&kept],
            wipe(planner.world, host, state, copies.get(&*host.name).cloned()),
        );
    }
    tell_of_runtimes(planner, &hosts);
}

/// Has the run work through the hosts outside its limit. Returns a healthy member among them.
pub(super) fn work_from_survivors<'a>(planner: &mut Planner<'a>) -> Option<&'a Host> {
    let (spec, world, limit) = (planner.spec, planner.world, planner.limit);
    let staying = || world.reached(&spec.hosts).filter(|(host, _)| !limit.has(host));
    let anchor = staying().find(|(_, state)| state.api_ready).map(|(host, _)| host);
    let via = staying().find(|(_, state)| state.etcd_healthy).map(|(host, _)| host);
    planner.plan.anchor = anchor.map(|host| host.name.clone());
    // The run's own certificates are signed when first needed, and by then a leaving host may be wiped.
    for root in [Credential::ClusterCa, spec.etcd_ca()] {
        if let Some((host, _)) =
            staying().find(|(host, state)| root.key_belongs_on(host) && root.is_whole_on(state))
        {
            planner.plan.supplies.insert(root, Supply::Held(host.name.clone()));
        }
    }
    via
}

fn tell_of_runtimes(planner: &mut Planner, hosts: &[(&Host, &HostState)]) {
    let mut sharing: BTreeMap<String, Vec<&Host>> = BTreeMap::new();
    for (host, state) in hosts.iter().filter(|(host, state)| runs_kubelet(host, state)) {
        let kept = match &host.crio {
            _ if shares_runtime(host, state) => host.runtime().title,
            Some(crio) if state.has(&crio.crio_root) && state.shares_store(crio) => &crio.crio_root,
            _ => continue,
        };
        sharing.entry(kept.into()).or_default().push(host);
    }
    for (kept, hosts) in sharing {
        let note = Finding::note(
            "reset.runtime-kept",
            format!("{kept} was there before the cluster or serves others too, so it stays, with its images"),
        );
        tell(planner, &hosts, note, &planner.everything());
    }
}

fn tell(planner: &mut Planner, hosts: &[&Host], note: Finding, after: &After) -> After {
    let Some(first) = hosts.first() else { return after.clone() };
    planner.add(
        first,
        "tell the user",
        &[after],
        [Action::Tell(note.on_all(hosts.iter().map(|host| &host.name)))],
    )
}

/// What is worth a copy on the host, each with its name in the copy.
fn valuables(host: &Host, state: &HostState) -> Vec<(String, &'static str)> {
    let etcd = runs_etcd(host, state);
    let holds_keys = state
        .children(KUBE_CERT_DIR)
        .iter()
        .chain(state.children(KUBE_PKI_LINK))
        .any(|name| name.ends_with(".key"));
    let [member, environment, certificates, kubernetes] = COPY_NAMES;
    let all = [
        (host.etcd_member_dir(), member, etcd),
        (ETCD_ENV.to_owned(), environment, etcd),
        (ETCD_CERT_DIR.to_owned(), certificates, etcd || host.control_plane),
        (KUBE_DIR.to_owned(), kubernetes, runs_kubelet(host, state) && holds_keys),
    ];
    all.into_iter()
        .filter(|(path, _, ours)| *ours && state.has(path))
        .map(|(path, name, _)| (path, name))
        .collect()
}

/// Other pods may serve these volumes, from any host. So their users end, and flush, before any host is wiped.
fn release_volumes(state: &HostState) -> Vec<Action> {
    const SERVED: [&str; 6] = ["csi", "nfs", "iscsi", "rbd", "cephfs", "fc"];
    let user = |mount: &kubeplant_protocol::Mount| {
        let (pod, volume) = mount.path.split_once("/volumes/kubernetes.io~")?;
        let (_, uid) = pod.rsplit_once("/pods/")?;
        SERVED.contains(&volume.split('/').next()?).then(|| uid.to_owned())
    };
    let users: std::collections::BTreeSet<String> = state.system.mounts.iter().filter_map(user).collect();
    if users.is_empty() {
        return Vec::new();
    }
    let mounts = users.iter().map(|uid| format!("pods/{uid}")).chain(["plugins".into()]);
    let unmounts = mounts.map(|path| Action::UnmountBelow(format!("{KUBELET_DIR}/{path}")));
    [Action::StopPods(Some(users.iter().cloned().collect()))].into_iter().chain(unmounts).collect()
}

/// Stops what would go on writing, copies, and says where to. Returns that point, and each host's directory.
fn keep<'a>(
    planner: &mut Planner,
    hosts: &[(&'a Host, &HostState)],
    stamp: &str,
    after: &After,
) -> (After, BTreeMap<&'a str, String>) {
    let directory = format!("{BACKUP_DIR}/kubeplant-reset-{stamp}");
    // A host that is half wiped has its copy from before, and only what is missing there is added.
    let earlier = |state: &HostState| state.record::<Reset>(RESET_RECORD).and_then(|earlier| earlier.copy);
    let to_copy = |host: &Host, state: &HostState| {
        let is_kept = |name: &str| earlier(state).is_some_and(|copy| state.has(&format!("{copy}/{name}")));
        valuables(host, state).into_iter().filter(|(_, name)| !is_kept(name)).collect::<Vec<_>>()
    };

    // Nothing is stopped for a copy that cannot be made.
    let mut roomy = Vec::new();
    for (host, state) in hosts {
        let paths: Vec<String> = to_copy(host, state).into_iter().map(|(path, _)| path).collect();
        let gate = (!paths.is_empty()).then_some(Action::Wait(Gate::Room(paths)));
        roomy.push(planner.add(host, "find room for a copy", &[], Vec::from_iter(gate)));
    }
    let roomy = After::all(roomy.iter().chain([after]));

    let (mut kept, mut copies) = (Vec::new(), BTreeMap::new());
    for (host, state) in hosts {
        let mut draft = Draft::new(state);
        let stop = |unit: &'static str, ours: bool| {
            (ours && state.unit(unit).is_some()).then_some(Action::Systemctl(Verb::Stop, unit))
        };
        draft.actions.extend(stop(KUBELET_UNIT, runs_kubelet(host, state)));
        if runs_kubelet(host, state) && state.is_running(host.runtime().unit) {
            draft.actions.extend(release_volumes(state));
            draft.actions.extend(vip::hand_over(state));
            // An API server that ends cleanly takes itself out of the Service kubernetes.
            let others_stay = planner.plan.anchor.is_some() && state.has(&manifest(CONTROL_PLANE[0]));
            draft.actions.extend(others_stay.then(|| Action::Restart(CONTROL_PLANE.into())));
        }
        let has_pod = runs_kubelet(host, state) && state.has_etcd_pod();
        draft.actions.extend(has_pod.then(|| super::etcd_process::halt(state)).into_iter().flatten());
        draft.actions.extend(stop(ETCD_UNIT, runs_etcd(host, state)));
        let paths = to_copy(host, state);
        let name = if paths.is_empty() {
            "stop the cluster's services"
        } else {
            "keep a copy of the cluster's data and keys"
        };
        let still_there = |copy: &String| COPY_NAMES.iter().any(|name| state.has(&format!("{copy}/{name}")));
        let copy = earlier(state).filter(still_there).or((!paths.is_empty()).then(|| directory.to_owned()));
        if let Some(copy) = copy {
            draft.actions.extend(
                paths.into_iter().map(|(from, name)| Action::Copy { from, to: format!("{copy}/{name}") }),
            );
            copies.insert(host.name.as_str(), copy);
        }
        kept.push(planner.add(host, name, &[&roomy], draft));
    }

    let mut told = After::all(&kept);
    for directory in copies.values().collect::<std::collections::BTreeSet<_>>() {
        let keepers: Vec<&Host> = hosts
            .iter()
            .map(|(host, _)| *host)
            .filter(|host| copies.get(&*host.name) == Some(directory))
            .collect();
        let note = Finding::note(
            "reset.copy-kept",
            format!("a copy of etcd's data and the certificate authorities is in {directory}"),
        );
        told = tell(
            planner,
            &keepers,
            note.fix("delete it once you are sure that you do not need it; it holds the cluster's secrets"),
            &told,
        );
    }
    (told, copies)
}
