//! Whether a backup would be whole, and whether one fits the cluster that it is restored to.

use super::restore::split;
use super::{keys, records};
use crate::layout::{DECRYPTION_CONFIG, ENCRYPTION_CONFIG};
use crate::plan::Limit;
use crate::settings::Version;
use crate::spec::Spec;
use crate::world::backup::{About, Backup};
use crate::world::credentials::Credential;
use crate::world::records::Fixed;
use crate::world::{World, encryption};
use crate::{Finding, Findings, Severity, sha256};

/// A backup is most wanted when things are bad, so only what would make it worthless stops it.
pub fn before_backup(spec: &Spec, world: &World, limit: &Limit) -> Findings {
    let mut doubts = Findings::default();
    keys::agree(spec, world, &mut doubts);
    doubts.extend(split(spec, world));
    let mut findings: Findings =
        doubts.into_iter().map(|finding| finding.at_most(Severity::Warning)).collect();
    let missing = spec.roots().into_iter().filter(|root| root.holder(spec, world).is_none());
    let mut missing: Vec<String> = missing
        .map(|root| format!("none has {}, with its key in {}", root.title(), root.key_path()))
        .collect();
    let is_saved = |path: &&str| {
        [ENCRYPTION_CONFIG, DECRYPTION_CONFIG].contains(path) && !encryption::holders(spec, world).is_empty()
    };
    let mut in_use = world.reached(spec.control_planes()).filter_map(|(_, state)| state.encryption_config());
    missing.extend(in_use.find(|path| !is_saved(path)).map(|path| {
        format!(
            "the API server decrypts with {path}, and a backup takes only a {ENCRYPTION_CONFIG} that is there"
        )
    }));
    if !missing.is_empty() {
        let finding =
            Finding::error("backup.keys-missing", "the backup would lack some of the cluster's keys");
        let fix =
            "make a control plane reachable, or pass --ignore backup.keys-missing for a backup without them";
        findings.push(finding.with_all("saw", missing).fix(fix));
    }
    if !world.reached(spec.etcd_hosts()).any(|(host, state)| state.etcd_healthy && limit.has(host)) {
        let message =
            "no member was seen to have quorum, so the backup gets the newest data that can be reached";
        findings
            .push(Finding::warning("backup.no-quorum", message).fix("back up again once etcd has quorum"));
    }
    findings
}

pub(super) fn fits(spec: &Spec, world: &World, limit: &Limit, backup: &Backup) -> Findings {
    let mut findings = Findings::default();
    let lacking: Vec<Credential> = spec
        .roots()
        .into_iter()
        .filter(|root| backup.roots_for(spec).all(|(held, _)| held != *root))
        .collect();
    keys::check_of(spec, world, limit, &lacking, &mut findings);
    findings.extend(other_cluster(spec, world, backup));

    // Nothing in the data depends on etcd's own authority.
    let new = lacking.iter().filter(|root| !root.is_etcd() && root.holder(spec, world).is_none());
    let mut new: Vec<String> = new.map(|root| format!("{} would be made anew", root.title())).collect();
    let has_keys = backup.encryption.is_some() || !encryption::holders(spec, world).is_empty();
    if spec.encryption_config().is_some() && !has_keys {
        new.push("the key for encryption at rest would be made anew".into());
    }
    if !new.is_empty() {
        let finding =
            Finding::error("restore.no-keys", "neither the file nor the hosts have the cluster's keys");
        findings.push(finding.with_all("saw", new).fix(
            "name a backup that has them with --keys-from. With --ignore restore.no-keys, old kubeconfigs and \
             tokens stop working, and secrets that were encrypted at rest cannot be read",
        ));
    }
    if let Some(keys) = &backup.encryption {
        let digest = sha256(keys.expose());
        let others = world
            .reached(spec.control_planes())
            .filter(|(_, state)| state.digest(ENCRYPTION_CONFIG).is_some_and(|own| own != digest));
        let finding = Finding::warning(
            "restore.keys-replaced",
            "the encryption keys differ from the backup's, which replace them",
        )
        .on_all(others.map(|(host, _)| &host.name))
        .fix(format!("today's stay beside {ENCRYPTION_CONFIG}, for the data that is moved aside"));
        findings.extend(finding.if_on_any());
    }
    let is_blank = !world.reached(spec.control_planes()).any(|(_, state)| state.has_api_server());
    findings.extend(backup.about.iter().flat_map(|about| versions(spec, about, is_blank)));
    if is_blank && backup.about.as_ref().is_none_or(|about| about.kube_version.is_empty()) {
        let message = format!(
            "the file does not say which Kubernetes wrote it, and the hosts get {}",
            spec.cluster.kube_version
        );
        findings.push(
            Finding::warning("restore.version", message)
                .fix("set kube_version to the minor version that ran"),
        );
    }
    findings.extend(fixed_settings(spec, backup));
    findings
}

/// One root in common shows that the others have been rotated since the backup. The hosts' then stay.
fn other_cluster(spec: &Spec, world: &World, backup: &Backup) -> Option<Finding> {
    let held = backup
        .roots_for(spec)
        .map(|(credential, root)| (credential.clone(), root, keys::holders(spec, world, &credential)));
    let (same, different): (Vec<_>, Vec<_>) = held
        .filter(|(_, _, holders)| !holders.is_empty())
        .partition(|(_, root, holders)| holders.contains_key(root.identity.as_str()));
    let (credential, _, holders) = different
        .iter()
        .find(|(credential, ..)| same.is_empty() || credential.holder(spec, world).is_none())?;
    let finding =
        Finding::error("restore.other-cluster", "the backup is of another cluster than the hosts hold")
            .with("saw", format!("{} differs", credential.title()))
            .on_all(holders.values().flatten().copied());
    Some(
        finding.fix("check the file and the inventory; to replace this cluster, run `kubeplant reset` first"),
    )
}

/// The data holds addresses and names that follow from these.
fn fixed_settings(spec: &Spec, backup: &Backup) -> Vec<Finding> {
    const NAMES: [&str; 11] = [
        "dns_domain",
        "ipv4_stack",
        "ipv6_stack",
        "kube_network_node_prefix_ipv6",
        "kube_pods_subnet_ipv6",
        "kube_service_addresses_ipv6",
        "kube_network_node_prefix",
        "kube_network_plugin",
        "kube_pods_subnet",
        "kube_service_addresses",
        "skydns_server",
    ];
    let Some((host, text)) = spec.control_planes().next().zip(backup.node_record.as_deref()) else {
        return Vec::new();
    };
    let assumption = "the inventory has the ranges and the domain of the cluster that was backed up";
    let saved: Fixed = match records::read("the backup's node.json", text, assumption) {
        Ok(saved) => saved,
        Err(finding) => return vec![*finding],
    };
    let wanted = Fixed::node(spec, host).settings;
    let changed = |name: &str| {
        let (was, wanted) = (saved.settings.get(name)?, wanted.get(name)?);
        let finding = Finding::error(
            "setting.fixed",
            format!("{name} is {wanted}, but was {was} in the cluster that was backed up"),
        );
        (was != wanted).then(|| finding.fix(format!("set {name}: {was}")))
    };
    NAMES.into_iter().filter_map(changed).collect()
}

/// Both read the data of the minor version before their own, and not that of a later one. Blank hosts get the
/// backup's own, so that no default upgrades the cluster.
fn versions(spec: &Spec, about: &About, is_blank: bool) -> Vec<Finding> {
    let etcd = spec
        .etcd_hosts()
        .next()
        .map(|host| ("etcd_version", &about.etcd_version, host.settings.etcd_version));
    let unfit = |(name, was, wanted): (&str, &String, Version)| {
        let minor: u32 = was.split('.').nth(1)?.parse().ok()?;
        let finding = Finding::error(
            "restore.version",
            format!("{name} is {wanted}, but the backup was made with {was}"),
        );
        (minor > wanted.1 || minor + u32::from(!is_blank) < wanted.1)
            .then(|| finding.fix(format!("set {name}: {was}, and upgrade afterwards")))
    };
    [("kube_version", &about.kube_version, spec.cluster.kube_version)]
        .into_iter()
        .chain(etcd)
        .filter_map(unfit)
        .collect()
}
