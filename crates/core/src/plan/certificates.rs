//! Issues certificates anew, each like the one that it replaces. That needs no API and no kubeadm, so it works on
//! a cluster that is down, and on one that another installer built.

use super::client::write_local_kubeconfig;
use super::control_plane::{PENDING, RENEWED, wake_proxy};
use super::draft::restart_of;
use super::graph::{After, Planner};
use super::{Action, Gate, Limit, Plan, Verb, pki, vip};
use crate::layout::*;
use crate::spec::{Host, Spec};
use crate::world::credentials::{Credential, KUBEADM_LEAVES, etcd_leaves, kubeadm_leaf_paths};
use crate::world::{HostState, World};

/// What a kubelet's certificate lasts until the kubelet renews it by itself.
const KUBELET_SECONDS: i64 = 365 * 86400;

/// A new key, and a certificate with the subject, names and uses of the old one. Both change in one go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reissue {
    pub holder: Holder,
    pub authority: Credential,
    pub valid_seconds: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// The file `chain`, if it is there, follows the certificate.
    Pair { certificate: String, key: String, chain: Option<&'static str> },
    /// One file with both.
    Combined(String),
    /// Whichever of the authority and the client's certificate it embeds are replaced. `twin` is a copy of it.
    Kubeconfig { path: String, twin: Option<&'static str> },
}

impl Holder {
    pub fn path(&self) -> &str {
        match self {
            Holder::Pair { certificate: path, .. }
            | Holder::Combined(path)
            | Holder::Kubeconfig { path, .. } => path,
        }
    }
}

/// Picks the authority that signs in place of the usual one.
pub(super) type Signer = fn(&Credential) -> Credential;

fn reissue(holder: Holder, authority: Credential, valid_seconds: i64) -> Action {
    Action::Reissue(Reissue { holder, authority, valid_seconds })
}

pub(super) fn of_control_plane(spec: &Spec, state: &HostState, signer: Signer) -> Vec<Action> {
    let seconds = spec.cluster.kube_cert_validity_period.seconds();
    let pairs = KUBEADM_LEAVES.map(|(name, authority)| {
        let [certificate, key] = kubeadm_leaf_paths(name);
        (
            Holder::Pair { certificate, key, chain: (name == "apiserver").then_some(CROSS_CERTIFICATE) },
            authority,
        )
    });
    let kubeconfigs = KUBECONFIGS.map(|path| {
        let is_copied = path == ADMIN_CONF && state.digest(ROOT_KUBECONFIG) == state.digest(path);
        (
            Holder::Kubeconfig { path: path.into(), twin: is_copied.then_some(ROOT_KUBECONFIG) },
            Credential::ClusterCa,
        )
    });
    let held = pairs.into_iter().chain(kubeconfigs).filter(|(holder, _)| state.has(holder.path()));
    held.map(|(holder, authority)| reissue(holder, signer(&authority), seconds)).collect()
}

pub(super) fn of_etcd(spec: &Spec, host: &Host, state: &HostState, signer: Signer) -> Vec<Action> {
    let leaves = etcd_leaves(spec).into_iter().map(|(leaf, _)| leaf);
    let held = leaves.filter(|leaf| leaf.key_belongs_on(host) && leaf.is_whole_on(state));
    held.map(|leaf| Holder::Pair { certificate: leaf.public_path(), key: leaf.key_path(), chain: None })
        .map(|holder| reissue(holder, signer(&spec.etcd_ca()), pki::etcd_validity(spec)))
        .collect()
}

pub(super) fn of_kubelet(state: &HostState, signer: Signer) -> Vec<Action> {
    let holders = [
        Holder::Combined(KUBELET_CLIENT_CERT.into()),
        Holder::Combined(KUBELET_SERVER_CERT.into()),
        Holder::Kubeconfig { path: KUBELET_CONF.into(), twin: None },
    ];
    let held = holders.into_iter().filter(|holder| state.has(holder.path()));
    held.map(|holder| reissue(holder, signer(&Credential::ClusterCa), KUBELET_SECONDS)).collect()
}

pub(super) fn restart_control_plane(spec: &Spec, host: &Host, state: &HostState) -> Vec<Action> {
    let restart = [Action::Restart(CONTROL_PLANE.into()), Action::Wait(Gate::ControlPlane)];
    vip::hand_over(state).into_iter().chain(restart).chain(wake_proxy(spec, host)).collect()
}

pub(super) fn restart_kubelet() -> [Action; 3] {
    [
        Action::Systemctl(Verb::Restart, KUBELET_UNIT),
        Action::Wait(Gate::Kubelet),
        Action::Wait(Gate::KubeletStays),
    ]
}

/// On a host of kubeplant's, has `apply` finish a restart that this run does not get to.
fn noted(state: &HostState, subjects: &[&str], actions: Vec<Action>) -> Vec<Action> {
    let subjects = || subjects.iter().filter(|_| state.has(STATE_DIR)).map(ToString::to_string);
    subjects().map(Action::MarkPending).chain(actions).chain(subjects().map(Action::ClearPending)).collect()
}

/// Renews etcd's and the control planes' certificates, and those that kubelets can no longer renew by themselves.
pub fn renew(spec: &Spec, world: &World, limit: &Limit) -> Plan {
    let planner = &mut Planner::new(spec, world, limit);
    let same: Signer = Credential::clone;
    // etcd and its clients read their certificates at each handshake, so nothing restarts for those.
    for (host, state) in planner.selected(spec.hosts.iter().filter(|host| host.is_core())) {
        planner.add(host, "renew etcd's certificates", &[], of_etcd(spec, host, state, same));
    }
    let mut last = planner.everything();
    let is_expired = |state: &HostState| {
        [KUBELET_CLIENT_CERT, KUBELET_CONF].iter().any(|path| state.is_expired(path, world.now))
            // Without an approver, nothing signs what the kubelet asks for.
            || state.is_expired(KUBELET_SERVER_CERT, world.now + KUBELET_SECONDS / 3)
    };
    let kubelet = |state: &HostState| {
        let subject = restart_of(KUBELET_UNIT);
        let is_due = is_expired(state) || state.is_pending(&subject);
        let actions = [of_kubelet(state, same), restart_kubelet().into()].concat();
        if is_due { noted(state, &[&subject], actions) } else { Vec::new() }
    };

    // Those that are down go first, and together.
    let mut control_planes = planner.selected(spec.control_planes());
    control_planes.retain(|(_, state)| state.has(&manifest(CONTROL_PLANE[0])));
    control_planes.sort_by_key(|(_, state)| state.api_ready);
    let start = last.clone();
    for (host, state) in control_planes {
        let actions =
            [of_control_plane(spec, state, same), kubelet(state), restart_control_plane(spec, host, state)]
                .concat();
        let before = if state.api_ready { &last } else { &start };
        let done = planner.add(
            host,
            "renew the control plane's certificates",
            &[before],
            noted(state, &[RENEWED, PENDING], actions),
        );
        last = After::all([&last, &done]);
    }
    for (host, state) in planner.selected(spec.nodes().filter(|host| !host.control_plane)) {
        planner.add(host, "renew the kubelet's certificate", &[&last], kubelet(state));
    }
    if let Some((host, _)) = planner.selected(spec.control_planes()).first() {
        planner.add(
            host,
            "write the admin kubeconfig",
            &[&last],
            Vec::from_iter(write_local_kubeconfig(spec)),
        );
    }
    std::mem::take(&mut planner.plan)
}
