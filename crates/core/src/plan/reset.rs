//! Wipes hosts. Every copy is made before anything is erased, and only what is the cluster's is erased.

use indexmap::IndexMap;

use super::draft::Draft;
use super::graph::{After, Planner};
use super::{Action, Limit, MemberChange, Plan, Run, Verb};
use crate::Finding;
use crate::layout::*;
use crate::render::system;
use crate::spec::{Host, Spec};
use crate::world::query::containerd_namespaces;
use crate::world::records::Stamp;
use crate::world::{HostState, World};

/// The note that a host is half wiped, and must be reset to the end before it is installed again.
pub(crate) const PENDING: &str = "reset";

/// Whether the etcd on this host, if any, is the cluster's.
pub fn runs_etcd(host: &Host, state: &HostState) -> bool {
    host.etcd.is_some() || state.has(ETCD_RECORD)
}

fn runs_kubelet(host: &Host, state: &HostState) -> bool {
    (host.is_node() && (state.has(KUBE_DIR) || state.has(STATE_DIR))) || state.has(NODE_RECORD)
}

/// Whether containerd also serves something else, such as Docker. It then stays as it is, without the pods.
fn shares_runtime(host: &Host, state: &HostState) -> bool {
    state.children(&containerd_namespaces(host)).iter().any(|namespace| namespace != "k8s.io")
}

/// `stamp` names the directory of the copies. It must be new, such as the time.
pub fn reset(spec: &Spec, world: &World, limit: &Limit, stamp: &str) -> Plan {
    let planner = &mut Planner::new(spec, world, limit);
    let hosts = planner.selected(&spec.hosts);
    let staying = || world.reached(&spec.hosts).filter(|(host, _)| !limit.has(host));
    let anchor = staying().find(|(_, state)| state.api_ready).map(|(host, _)| host);
    let via = staying().find(|(_, state)| state.etcd_healthy).map(|(host, _)| host);
    planner.plan.anchor = anchor.map(|host| host.name.clone());

    let directory = format!("{BACKUP_DIR}/kubeplant-reset-{stamp}");
    let mut kept = Vec::new();
    let mut keepers = Vec::new();
    for (host, state) in &hosts {
        let (draft, copies) = keep(host, state, &directory);
        keepers.extend(copies.then_some(&host.name));
        kept.push(planner.add(
            host,
            if copies { "keep a copy of the cluster's data and keys" } else { "stop the kubelet" },
            &[],
            draft,
        ));
    }
    let kept = After::all(&kept);
    if !keepers.is_empty() {
        let note = Finding::note(
            "reset.copy-kept",
            format!("a copy of etcd's data and the certificate authorities is in {directory}"),
        );
        planner.plan.notes.push(
            note.on_all(keepers)
                .fix("delete it once you are sure that you do not need it; it holds the cluster's secrets"),
        );
    }

    // The members that stay have quorum of the whole, so each removal is safe, and they go one at a time.
    let mut left = kept.clone();
    for (host, state) in &hosts {
        let peer_url = host.etcd_peer_url();
        let listed = world.members.iter().flatten().any(|member| member.peer_url == peer_url);
        let member = via.filter(|_| listed).map(|via| Action::Member {
            via: via.name.clone(),
            change: MemberChange::Remove,
            peer_url,
        });
        let gone = if member.is_some() {
            left = planner.add(host, "leave etcd", &[&left], Vec::from_iter(member));
            left.clone()
        } else {
            kept.clone()
        };
        let registered =
            anchor.is_some() && world.api.as_ref().is_some_and(|api| api.nodes.contains_key(&host.node_name));
        let wiped = planner.add(host, "wipe the host", &[&gone], wipe(host, state));
        planner.add(
            host,
            "leave the cluster",
            &[&wiped],
            Vec::from_iter(registered.then(|| Action::DeleteNode(host.node_name.clone()))),
        );
        if runs_kubelet(host, state) && shares_runtime(host, state) {
            let note = Finding::note(
                "reset.runtime-kept",
                "containerd also runs containers that are not the cluster's, so it stays, with its images",
            );
            planner.plan.notes.push(note.on(&host.name));
        }
    }
    std::mem::take(&mut planner.plan)
}

/// Stops what would go on writing, and copies. Returns whether there is anything to copy.
fn keep<'s>(host: &Host, state: &'s HostState, directory: &str) -> (Draft<'s>, bool) {
    let mut draft = Draft::new(state);
    let (etcd, kubelet) = (runs_etcd(host, state), runs_kubelet(host, state));
    for (unit, _) in [(KUBELET_UNIT, kubelet), (ETCD_UNIT, etcd)]
        .into_iter()
        .filter(|(unit, ours)| *ours && state.unit(unit).is_some())
    {
        draft.push(Action::Systemctl(Verb::Stop, unit));
    }
    let holds_keys = state
        .children(KUBE_CERT_DIR)
        .iter()
        .chain(state.children(KUBE_PKI_LINK))
        .any(|name| name.ends_with(".key"));
    let sources = [
        (host.etcd_member_dir(), "etcd/member", etcd),
        (ETCD_ENV.to_owned(), "etcd.env", etcd),
        (ETCD_CERT_DIR.to_owned(), "etcd-ssl", etcd || host.control_plane),
        (KUBE_DIR.to_owned(), "kubernetes", kubelet && holds_keys),
    ];
    let stops = draft.actions.len();
    for (from, name, _) in sources.into_iter().filter(|(from, _, ours)| *ours && state.has(from)) {
        draft.push(Action::Copy { from, to: format!("{directory}/{name}") });
    }
    let copies = draft.actions.len() > stops;
    (draft, copies)
}

fn wipe<'s>(host: &Host, state: &'s HostState) -> Draft<'s> {
    let mut draft = Draft::new(state);
    let (etcd, kubelet) = (runs_etcd(host, state), runs_kubelet(host, state));
    let tree = |draft: &mut Draft, path: &str| {
        draft.actions.extend(state.has(path).then(|| Action::RemoveTree(path.into())))
    };
    if kubelet {
        retire(&mut draft, state, KUBELET_UNIT);
        wipe_node(&mut draft, host, state);
        tree(&mut draft, KUBE_DIR);
    }
    if etcd {
        retire(&mut draft, state, ETCD_UNIT);
        draft.remove(ETCD_ENV);
        // The directory may be a disk of its own, or hold more than etcd's. Only `member` is etcd's.
        tree(&mut draft, &host.etcd_member_dir());
        if state
            .entry(&host.settings.etcd_data_dir)
            .is_some_and(|entry| is_disposable(state, entry, &["member"]))
        {
            draft.remove(&host.settings.etcd_data_dir);
        }
        draft.remove(&host.program("etcdctl.sh"));
    }
    if etcd || (kubelet && host.control_plane) {
        tree(&mut draft, ETCD_CERT_DIR);
        if state.entry(ETCD_CONFIG_DIR).is_some_and(|entry| is_disposable(state, entry, &["ssl"])) {
            draft.remove(ETCD_CONFIG_DIR);
        }
    }
    let keeps_runtime = shares_runtime(host, state);
    for stamp in state.stamp_paths().filter(|stamp| {
        !(keeps_runtime && ["containerd", "runc", "cni-plugins", "nerdctl"].map(installed).contains(stamp))
    }) {
        state
            .record::<Stamp>(&stamp)
            .into_iter()
            .flat_map(|stamp| stamp.files)
            .for_each(|file| draft.remove(&file.path));
    }
    draft.edit(&host.settings.sysctl_file_path, |text| system::sysctl_file(text, &IndexMap::new()));
    if !draft.is_empty() {
        draft.actions.insert(0, Action::MarkPending(PENDING.into()));
        draft.push(Action::run("have systemd forget the units", &["systemctl", "daemon-reload"]));
    }
    if !draft.is_empty() || state.has(STATE_DIR) {
        draft.push(Action::RemoveTree(STATE_DIR.into()));
    }
    draft
}

/// Whether a directory is a plain one that will be empty once `own` is gone from it.
fn is_disposable(state: &HostState, entry: &kubeplant_protocol::Entry, own: &[&str]) -> bool {
    let mounted = state.system.mounts.iter().any(|mount| mount.path == entry.real_path);
    entry.link.is_none() && !mounted && entry.children.iter().all(|child| own.contains(&child.as_str()))
}

fn retire(draft: &mut Draft, state: &HostState, unit: &'static str) {
    if state.unit(unit).is_some() {
        draft.actions.extend([Action::Systemctl(Verb::Stop, unit), Action::Systemctl(Verb::Disable, unit)]);
    }
    draft.remove(&unit_file(unit));
}

fn wipe_node(draft: &mut Draft, host: &Host, state: &HostState) {
    if state.is_running(CONTAINERD_UNIT) {
        draft.push(Action::RemovePods);
    }
    let script = |purpose: &str, stdin, argument: &str| {
        Action::Run(Run {
            purpose: purpose.into(),
            argv: ["sh", "-s", argument].map(String::from).into(),
            stdin,
        })
    };
    let ours = !shares_runtime(host, state)
        && (draft.is_ours(&unit_file(CONTAINERD_UNIT)) || state.has(&installed("containerd")));
    draft.push(script(
        "end whatever is left of the pods",
        include_str!("end-pods.sh"),
        if ours { "runtime" } else { "pods" },
    ));
    if ours {
        wipe_runtime(draft, host, state);
    }
    retire(draft, state, ROUTED_UNIT);
    draft.push(script(
        "take away the pod network and kube-proxy's rules",
        include_str!("clear-network.sh"),
        "all",
    ));
    // The pods are gone, so nothing mounts a volume again. Removal itself refuses to cross a mount.
    for path in [KUBELET_DIR, "/var/log/pods", "/var/log/containers", "/run/cni/networks/routed"] {
        draft.actions.extend([Action::UnmountBelow(path.into()), Action::RemoveTree(path.into())]);
    }
    if state.digest(ROOT_KUBECONFIG).is_some_and(|digest| state.digest(ADMIN_CONF) == Some(digest)) {
        draft.remove(ROOT_KUBECONFIG);
    }
    draft.remove(CNI_CONFIG);
    draft.remove(MODULES_FILE);
    give_back(draft, state, BALANCER_CONFIG);
}

fn wipe_runtime(draft: &mut Draft, host: &Host, state: &HostState) {
    retire(draft, state, CONTAINERD_UNIT);
    draft.actions.extend([
        Action::UnmountBelow("/run/containerd".into()),
        Action::RemoveTree("/run/containerd".into()),
    ]);
    let storage = &host.settings.containerd_storage_dir;
    let own: Vec<&str> = state
        .children(storage)
        .iter()
        .map(String::as_str)
        .filter(|name| name.starts_with("io.containerd.") || *name == "tmpmounts")
        .collect();
    for path in own.iter().map(|name| format!("{storage}/{name}")) {
        draft.actions.extend([Action::UnmountBelow(path.clone()), Action::RemoveTree(path)]);
    }
    if state.entry(storage).is_some_and(|entry| is_disposable(state, entry, &own)) {
        draft.remove(storage);
    }
    for prefix in state.children(CONTAINERD_HOSTS_DIR) {
        if draft.is_ours(&registry_hosts(prefix)) {
            draft.remove(&registry_hosts(prefix));
            draft.push(Action::Remove(format!("{CONTAINERD_HOSTS_DIR}/{prefix}")));
        }
    }
    draft.remove(CONTAINERD_BASE_SPEC);
    give_back(draft, state, CONTAINERD_CONFIG);
    give_back(draft, state, CRICTL_CONFIG);
}

/// Removes our version of a file that other software may own, and puts theirs back.
fn give_back(draft: &mut Draft, state: &HostState, path: &str) {
    let ours = draft.is_ours(path);
    if state.has(&original(path)) && (ours || state.lacks(path)) {
        draft.push(Action::Rename { from: original(path), to: path.into() });
    } else if ours {
        draft.remove(path);
    }
}
