//! Erases from a host what is the cluster's, and nothing else.

use indexmap::IndexMap;

use super::{crio, runs_etcd, runs_kubelet};
use crate::layout::*;
use crate::plan::draft::Draft;
use crate::plan::{Action, File, backup_timer, firewall, renewal_timer, resolver, vip};
use crate::render::system;
use crate::spec::Host;
use crate::world::query::containerd_namespaces;
use crate::world::records::{Reset, Stamp, encode};
use crate::world::{HostState, World};

/// Whether the runtime was there first or serves something else, such as Docker. It then stays, without the pods.
pub(super) fn shares_runtime(host: &Host, state: &HostState) -> bool {
    if host.docker.is_some() {
        return true;
    }
    if host.crio.is_some() {
        return state.unit(CRIO_UNIT).is_some() && !state.has_own(&CRIO);
    }
    state.has(FOUND_RUNTIME)
        || state.children(&containerd_namespaces(host)).iter().any(|namespace| namespace != "k8s.io")
}

/// `copy` is where the host's data and keys have been kept.
pub(super) fn wipe<'s>(world: &World, host: &Host, state: &'s HostState, copy: Option<String>) -> Draft<'s> {
    let mut draft = Draft::new(state);
    let (etcd, kubelet) = (runs_etcd(host, state), runs_kubelet(host, state));
    let tree = |draft: &mut Draft, path: &str| {
        draft.actions.extend(state.has(path).then(|| Action::RemoveTree(path.into())))
    };
    backup_timer::remove(&mut draft, state);
    if kubelet {
        renewal_timer::remove(&mut draft, host);
        draft.retire(KUBELET_UNIT);
        wipe_node(&mut draft, world, host, state);
        tree(&mut draft, KUBE_DIR);
    }
    if let Some(directory) = state.events_dir().filter(|_| etcd) {
        draft.retire(EVENTS_UNIT);
        tree(&mut draft, &format!("{directory}/member"));
        if state.entry(directory).is_some_and(|entry| is_disposable(state, entry, &["member"])) {
            draft.remove(directory);
        }
        draft.remove(EVENTS_ENV);
    }
    if etcd {
        draft.retire(ETCD_UNIT);
        draft.remove(ETCD_ENV);
        // The directory may be a disk of its own, or hold more than etcd's. Only `member` is etcd's.
        tree(&mut draft, &host.etcd_member_dir());
        tree(&mut draft, &host.etcd_staging_dir());
        if state
            .entry(&host.settings.etcd_data_dir)
            .is_some_and(|entry| is_disposable(state, entry, &["member"]))
        {
            draft.remove(&host.settings.etcd_data_dir);
        }
        draft.remove(&host.program("etcdctl.sh"));
    }
    if etcd || (kubelet && host.has_etcd_cert_dir()) {
        tree(&mut draft, ETCD_CERT_DIR);
        if state.entry(ETCD_CONFIG_DIR).is_some_and(|entry| is_disposable(state, entry, &["ssl"])) {
            draft.remove(ETCD_CONFIG_DIR);
        }
    }
    let keeps_runtime = shares_runtime(host, state) && host.docker.is_none();
    for stamp in state.stamp_paths().filter(|stamp| {
        !(keeps_runtime && ["containerd", "runc", "cni-plugins", "nerdctl"].map(installed).contains(stamp))
    }) {
        state.record::<Stamp>(&stamp).into_iter().flat_map(Stamp::added).for_each(|path| draft.remove(&path));
    }
    for path in [&host.settings.sysctl_file_path, SYSCTL_CONF] {
        draft.edit(path, |text| system::sysctl_file(text, &IndexMap::new()));
    }
    state
        .sysctl_files()
        .iter()
        .filter(|path| path.ends_with(system::OVERRULE))
        .for_each(|path| draft.remove(path));
    firewall::close(&mut draft, state);
    tree(&mut draft, DOWNLOAD_DIR);
    tree(&mut draft, ROTATION_DIR);
    if !draft.is_empty() {
        draft.actions.insert(0, Action::Write(File::text(RESET_RECORD, encode(Reset { copy }), 0o600)));
        draft.push(Action::run("have systemd forget the units", &["systemctl", "daemon-reload"]));
    }
    if !draft.is_empty() || state.has(STATE_DIR) {
        draft.push(Action::RemoveTree(STATE_DIR.into()));
    }
    draft
}

/// Whether a directory is a link or a mount point.
fn is_own_place(state: &HostState, entry: &kubeplant_protocol::Entry) -> bool {
    entry.link.is_some() || state.system.mounts.iter().any(|mount| mount.path == entry.real_path)
}

/// Whether a directory is a plain one that will be empty once `own` is gone from it.
pub(super) fn is_disposable(state: &HostState, entry: &kubeplant_protocol::Entry, own: &[&str]) -> bool {
    !is_own_place(state, entry) && entry.children.iter().all(|child| own.contains(&child.as_str()))
}

/// What the kubelet keeps in its directory. Where that is a link or a disk, anything else in it is the user's.
const KUBELET_TREES: [&str; 8] = [
    "pods",
    "plugins",
    "plugins_registry",
    "pki",
    "pod-resources",
    "device-plugins",
    "checkpoints",
    "image_manager",
];
const KUBELET_FILES: [&str; 8] = [
    "config.yaml",
    "instance-config.yaml",
    "kubeadm-flags.env",
    "cpu_manager_state",
    "memory_manager_state",
    "dra_manager_state",
    "allocated_pods_state",
    "actuated_pods_state",
];

/// What the pod networks that kubeplant installs put among the CNI configurations.
const PLUGIN_FILES: [&str; 8] = [
    "00-multus.conf",
    "00-multus.conflist",
    "05-cilium.conflist",
    "10-calico.conflist",
    "10-canal.conflist",
    "10-flannel.conflist",
    "10-kuberouter.conflist",
    "calico-kubeconfig",
];

fn wipe_node(draft: &mut Draft, world: &World, host: &Host, state: &HostState) {
    let is_shared = state.entry(KUBELET_DIR).is_some_and(|entry| is_own_place(state, entry));
    let within = |names: [&str; 8]| names.map(|name| format!("{KUBELET_DIR}/{name}"));
    let trees = if is_shared { within(KUBELET_TREES).into() } else { vec![KUBELET_DIR.to_owned()] };
    let runtime = host.runtime();
    let keeps_store = host.docker.is_some() || host.crio.as_ref().is_some_and(|own| state.shares_store(own));
    let revival = revive(runtime, state).filter(|_| keeps_store);
    if state.is_running(runtime.unit) || revival.is_some() {
        draft.actions.extend(revival);
        // A volume may be served through the cluster's own network, which must outlast its last write.
        draft.push(Action::StopPods(None));
        draft.actions.extend(trees.iter().cloned().map(Action::UnmountBelow));
        draft.push(Action::RemovePods);
    }
    let ours = !shares_runtime(host, state) && state.has_own(runtime);
    draft.push(Action::script(
        "end whatever is left of the pods",
        include_str!("end-pods.sh"),
        &[if ours { runtime.unit } else { "pods" }],
    ));
    match &host.crio {
        _ if !ours => {}
        Some(own) => crio::wipe(draft, own, state),
        None => wipe_containerd(draft, host, state),
    }
    draft.give_back(runtime.proxy);
    if host.docker.is_some() {
        release_docker(draft, state);
    }
    draft.actions.extend(vip::release(world, host, state));
    draft.retire(ROUTED_UNIT);
    draft.push(Action::script(
        "take away the pod network and kube-proxy's rules",
        include_str!("clear-network.sh"),
        &[],
    ));
    // The pods are gone, so nothing mounts a volume again. Removal itself refuses to cross a mount.
    for path in trees.iter().map(String::as_str).chain([
        "/var/log/pods",
        "/var/log/containers",
        "/run/cni/networks/routed",
        "/run/flannel",
        "/var/lib/calico",
        "/var/lib/cni/networks/cbr0",
        "/var/lib/cni/networks/kubernetes",
        "/var/lib/cni/networks/k8s-pod-network",
    ]) {
        draft.actions.extend([Action::UnmountBelow(path.into()), Action::RemoveTree(path.into())]);
    }
    draft.actions.extend(within(KUBELET_FILES).into_iter().filter(|_| is_shared).map(Action::Remove));
    if state.digest(ROOT_KUBECONFIG).is_some_and(|digest| state.digest(ADMIN_CONF) == Some(digest)) {
        draft.remove(ROOT_KUBECONFIG);
    }
    draft.remove(CNI_CONFIG);
    for name in
        PLUGIN_FILES.iter().filter(|name| state.children(CNI_CONFIG_DIR).iter().any(|child| child == **name))
    {
        draft.push(Action::Remove(format!("{CNI_CONFIG_DIR}/{name}")));
    }
    for aside in state.children(CNI_CONFIG_DIR).iter().filter_map(|name| name.strip_suffix(ORIGINAL)) {
        let path = format!("{CNI_CONFIG_DIR}/{aside}");
        draft.push(Action::Rename { from: original(&path), to: path });
    }
    [MODULES_FILE, IPVS_MODULES_FILE, NETWORK_MANAGER_CONFIG].into_iter().for_each(|path| draft.remove(path));
    BALANCERS.iter().for_each(|balancer| draft.give_back(balancer.config));
    draft.actions.extend(resolver::restore(state).actions);
}

/// Only the runtime can take its containers out of a store that stays. The reset goes on if it does not start.
fn revive(runtime: &Manager, state: &HostState) -> Option<Action> {
    let is_due =
        state.unit(runtime.unit).is_some() && !state.is_running(runtime.unit) && state.has_own(runtime);
    let argv = ["sh", "-c", "timeout 60 systemctl start \"$0\" || true", runtime.unit];
    is_due.then(|| {
        Action::run(format!("start {}, to take its containers out of the store", runtime.title), &argv)
    })
}

/// Docker is the host's. It stops along with cri-dockerd, and starts again with its own settings.
fn release_docker(draft: &mut Draft, state: &HostState) {
    if !state.has_own(&DOCKER) && !state.has(DOCKER_DROP_IN) {
        return;
    }
    draft.retire(CRI_DOCKERD_UNIT);
    draft.remove(DOCKER_DROP_IN);
    draft.give_back(CRICTL_CONFIG);
    let script = "systemctl daemon-reload; systemctl try-restart docker.socket; systemctl restart --no-block docker || true";
    draft.actions.extend([
        Action::RemoveTree(CRI_DOCKERD_DIR.into()),
        Action::run("start Docker as it was", &["sh", "-c", script]),
    ]);
}

fn wipe_containerd(draft: &mut Draft, host: &Host, state: &HostState) {
    draft.retire(CONTAINERD_UNIT);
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
    state.children(CONTAINERD_HOSTS_DIR).iter().for_each(|prefix| draft.give_back_registry(prefix));
    draft.remove(CONTAINERD_BASE_SPEC);
    draft.give_back(CONTAINERD_CONFIG);
    draft.give_back(CRICTL_CONFIG);
}
