//! Hands out the authorities, the service account key and etcd's certificates.

use super::apply::{PerHost, at};
use super::draft::Draft;
use super::graph::{After, Planner};
use super::{Action, Content, File, Supply};
use crate::layout::{ETCD_CERT_DIR, ETCD_CONFIG_DIR, KUBEADM_ETCD_CERT_DIR};
use crate::spec::{Host, Spec};
use crate::world::HostState;
use crate::world::credentials::{Credential, etcd_leaves, etcd_names};

pub(super) fn etcd_validity(spec: &Spec) -> i64 {
    match spec.etcd_in_pods() {
        true => spec.cluster.kube_cert_validity_period.seconds(),
        false => i64::from(spec.cluster.certificates_duration) * 86400,
    }
}

pub(super) fn new_root(spec: &Spec, root: &Credential) -> Supply {
    let valid_seconds = spec.cluster.kube_ca_cert_validity_period.seconds();
    match root {
        Credential::ClusterCa => Supply::NewAuthority { common_name: "kubernetes".into(), valid_seconds },
        Credential::FrontProxyCa => {
            Supply::NewAuthority { common_name: "front-proxy-ca".into(), valid_seconds }
        }
        Credential::ServiceAccount => Supply::NewKey,
        Credential::KubeadmEtcdCa => Supply::NewAuthority { common_name: "etcd-ca".into(), valid_seconds },
        _ => Supply::NewAuthority { common_name: "etcd-ca".into(), valid_seconds: etcd_validity(spec) },
    }
}

/// Writes the parts of `credential` that belong on the host. The public part goes last and so marks a whole pair.
pub(super) fn write(draft: &mut Draft, host: &Host, credential: &Credential) {
    let mut part = |path: String, content: Content, mode: u32| {
        let owner =
            (credential.is_etcd() && !host.etcd_in_pod()).then(|| host.settings.etcd_owner.to_string());
        let mode = if owner.is_some() { 0o640 } else { mode };
        draft.push(Action::Write(File { owner, ..File::new(path, content, mode) }));
    };
    if credential.key_belongs_on(host) {
        part(credential.key_path(), Content::Key(credential.clone()), 0o600);
    }
    part(credential.public_path(), Content::Public(credential.clone()), 0o644);
}

fn etcd_directories(draft: &mut Draft, host: &Host) {
    if host.etcd_in_pod() {
        return draft.directory(KUBEADM_ETCD_CERT_DIR, 0o755, None);
    }
    for path in [ETCD_CONFIG_DIR, ETCD_CERT_DIR].into_iter().filter(|_| host.has_etcd_cert_dir()) {
        draft.directory(path, 0o700, Some(&host.settings.etcd_owner));
    }
}

pub(super) fn distribute<'a>(planner: &mut Planner<'a>, prepared: &PerHost) -> PerHost<'a> {
    let (spec, world) = (planner.spec, planner.world);
    let selected = planner.selected(&spec.hosts);

    // A new root is whole on one host before any other sees it, so that an interrupted run cannot split them.
    let (roots, mut stored) = (spec.roots(), Vec::new());
    let mut first_holder = Vec::new();
    for root in &roots {
        let holder = root.holder(spec, world);
        planner.plan.supplies.insert(
            root.clone(),
            holder.map_or_else(|| new_root(spec, root), |host| Supply::Held(host.name.clone())),
        );
        if let Some((host, state)) =
            selected.iter().find(|(host, _)| holder.is_none() && root.key_belongs_on(host))
        {
            let mut draft = Draft::new(state);
            if root.is_etcd() {
                etcd_directories(&mut draft, host);
            }
            write(&mut draft, host, root);
            stored.push(planner.add(host, format!("make {}", root.title()), &[&at(prepared, host)], draft));
            first_holder.push((root, &host.name));
        }
    }
    let stored = After::all(&stored);

    let leaves: Vec<_> = etcd_leaves(spec)
        .into_iter()
        .map(|(leaf, owner)| (etcd_names(spec, owner, &leaf), leaf, owner))
        .collect();
    let is_good = |state: &HostState, leaf: &Credential, names: &[String]| {
        leaf.is_whole_on(state) && state.is_valid(&leaf.public_path(), names, world.now)
    };
    for (names, leaf, owner) in &leaves {
        let (Credential::Etcd(purpose, _) | Credential::KubeadmEtcd(purpose, _)) = leaf else { continue };
        let holder = world
            .reached([*owner].into_iter().chain(spec.etcd_hosts()))
            .find(|(host, state)| leaf.key_belongs_on(host) && is_good(state, leaf, names));
        let common_name = format!("etcd-{}-{}", purpose.word(), owner.name);
        let new = Supply::NewLeaf { common_name, names: names.clone(), valid_seconds: etcd_validity(spec) };
        planner
            .plan
            .supplies
            .insert(leaf.clone(), holder.map_or(new, |(host, _)| Supply::Held(host.name.clone())));
    }

    let mut done = PerHost::new();
    for (host, state) in selected {
        let mut draft = Draft::new(state);
        if host.is_core() {
            etcd_directories(&mut draft, host);
        }
        for root in roots
            .iter()
            .filter(|root| root.public_belongs_on(host) && !first_holder.contains(&(root, &host.name)))
        {
            if !state.has(&root.public_path()) || (root.key_belongs_on(host) && !root.is_whole_on(state)) {
                write(&mut draft, host, root);
            }
        }
        for (names, leaf, _) in leaves.iter().filter(|(_, leaf, _)| leaf.key_belongs_on(host)) {
            if !is_good(state, leaf, names) {
                // A good certificate must never lie beside another's key.
                if !leaf.is_whole_on(state) {
                    draft.remove(&leaf.public_path());
                }
                write(&mut draft, host, leaf);
            }
        }
        done.insert(
            &host.name,
            planner.add(host, "hand out certificates", &[&at(prepared, host), &stored], draft),
        );
    }
    done
}
