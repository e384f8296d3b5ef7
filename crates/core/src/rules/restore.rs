//! What stands in the way of a backup, or of replacing etcd's data from a backup or a survivor.

use std::collections::BTreeMap;

use super::book::{self, Blocks};
use super::{ground, history, keys, takeover, upgrade};
use crate::layout::{DECRYPTION_CONFIG, ENCRYPTION_CONFIG, RESTORE_RECORD};
use crate::plan::Limit;
use crate::settings::Version;
use crate::spec::{Host, Spec};
use crate::world::backup::{About, Backup};
use crate::world::credentials::{Credential, ROOTS};
use crate::world::records::Fixed;
use crate::world::survivors::{Course, Gone, Remains};
use crate::world::{World, encryption};
use crate::{Finding, Findings, Severity, sha256};

/// Waiving it has a recovery rebuild etcd all the same.
pub const MAJORITY_WHOLE: &str = "recover.majority-whole";

pub(super) fn unfinished(spec: &Spec, world: &World) -> Option<Finding> {
    let record = world.unfinished_restore(spec)?;
    let (what, fix) = match record.snapshot {
        Some(_) => ("restore", "run `kubeplant etcd restore FILE` again, with the same backup or another"),
        None => ("recovery", "run `kubeplant etcd recover` again, or restore a backup"),
    };
    let noted = world.reached(&spec.hosts).filter(|(_, state)| state.has(RESTORE_RECORD));
    let finding = Finding::error("restore.unfinished", format!("a {what} of etcd did not finish"));
    Some(finding.on_all(noted.map(|(host, _)| &host.name)).fix(fix))
}

/// Members that were away during a restore may be enough for a quorum of their own.
pub(super) fn split(spec: &Spec, world: &World) -> Option<Finding> {
    let mut clusters: BTreeMap<u64, Vec<&str>> = BTreeMap::new();
    for (host, state) in world.reached(spec.etcd_hosts()) {
        state.etcd_cluster.into_iter().for_each(|id| clusters.entry(id).or_default().push(&host.name));
    }
    (clusters.len() > 1).then(|| {
        Finding::error("etcd.split", "the etcd hosts serve more than one cluster, each with data of its own")
            .with_all("saw", clusters.iter().map(|(id, hosts)| format!("the cluster {id:x} on {}", hosts.join(", "))))
            .on_all(clusters.values().flatten().copied())
            .fix("at once, run `systemctl stop etcd` on the hosts that were away during a restore or recovery; then `kubeplant etcd recover`")
    })
}

/// A backup is most wanted when things are bad, so only what would make it worthless stops it.
pub fn before_backup(spec: &Spec, world: &World, limit: &Limit) -> Findings {
    let mut doubts = Findings::default();
    keys::agree(spec, world, &mut doubts);
    doubts.extend(split(spec, world));
    let mut findings: Findings =
        doubts.into_iter().map(|finding| finding.at_most(Severity::Warning)).collect();
    let missing = ROOTS.iter().filter(|root| root.holder(spec, world).is_none());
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

/// `spec` is without the hosts that are gone.
pub fn before_restore(spec: &Spec, world: &World, limit: &Limit, backup: &Backup, gone: &[Gone]) -> Findings {
    let mut findings = hosts(spec, world, limit, gone);
    all_can_be_stopped(spec, world, gone, &mut findings);
    let lacking: Vec<Credential> =
        ROOTS.into_iter().filter(|root| !backup.roots.contains_key(root)).collect();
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
        findings.extend((!finding.hosts.is_empty()).then_some(finding));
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
    book::in_order(findings)
}

pub fn before_recover(
    spec: &Spec,
    world: &World,
    limit: &Limit,
    remains: &Remains,
    course: Course,
) -> Findings {
    let mut findings = hosts(spec, world, limit, &remains.gone);
    if world.unfinished_restore(spec).is_some_and(|record| record.snapshot.is_some()) {
        findings.extend(unfinished(spec, world));
        return book::in_order(findings);
    }
    keys::check(spec, world, limit, &mut findings);
    findings.extend(split(spec, world));
    for data in &remains.survivors {
        let Err(log) = &data.revision else { continue };
        let finding = Finding::warning(
            "recover.data-damaged",
            format!("etcd cannot use the data in {}", data.directory),
        );
        findings.push(
            finding.with_all("log", log).on(&data.host).fix("nothing; it is kept, and the member joins anew"),
        );
    }
    match course {
        Course::Replace | Course::Start => {}
        Course::Rebuild(best) => {
            all_can_be_stopped(spec, world, &remains.gone, &mut findings);
            let reached = remains.survivors.iter().filter_map(|data| {
                Some(format!(
                    "revision {} in {} on {}",
                    data.revision.as_ref().ok()?,
                    data.directory,
                    data.host
                ))
            });
            let message =
                format!("etcd is rebuilt from {}, whose data is the newest that is left", best.host);
            findings.push(Finding::note("recover.survivor", message).with_all("saw", reached).on(&best.host));
        }
        Course::LookElsewhere => {
            let finding = Finding::error(
                MAJORITY_WHOLE,
                "etcd has no quorum, though most members run and their data is whole",
            );
            let whole = spec.etcd_hosts().filter(|host| remains.is_whole(host));
            findings.push(finding.on_all(whole.map(|host| &host.name)).fix(format!(
                "see `kubeplant doctor` for the cause, such as a closed port; --ignore {MAJORITY_WHOLE} rebuilds etcd all the same"
            )));
        }
        Course::Hopeless => {
            let finding = Finding::error(
                "recover.no-survivor",
                "no etcd host that was reached has data that etcd can use",
            );
            let fix = "bring back a host or a disk that has it, or run `kubeplant etcd restore FILE`";
            findings.push(finding.on_all(spec.etcd_hosts().map(|host| &host.name)).fix(fix));
        }
    }
    book::in_order(findings)
}

/// What would keep `apply` from starting the cluster again must be known before the cluster is stopped.
fn hosts(spec: &Spec, world: &World, limit: &Limit, gone: &[Gone]) -> Findings {
    let mut findings = Findings::default();
    let core = || spec.hosts.iter().filter(|host| host.is_core());
    if !core().all(|host| limit.has(host))
        || spec.etcd_hosts().next().is_none()
        || spec.control_planes().next().is_none()
    {
        let finding =
            Finding::error("limit.too-narrow", "--limit or --gone leaves out hosts that the cluster needs");
        findings.push(
            finding.fix("leave every etcd host and control plane in --limit, and one of each out of --gone"),
        );
    }
    for gone in gone.iter().filter(|gone| !gone.answers.is_empty()) {
        let finding =
            Finding::error("restore.host-alive", format!("{} is said to be gone, but still runs", gone.name));
        findings.push(
            finding
                .with_all("saw", &gone.answers)
                .on(&gone.name)
                .fix("make it reachable over SSH, or turn it off"),
        );
    }
    for (host, state) in world.reached(&spec.hosts).filter(|(host, _)| limit.has(host)) {
        history::check(spec, host, state, &mut findings);
    }
    findings.extend(ground(spec, world, limit));
    findings.extend(upgrade::paths(spec, world, limit));
    findings.extend(
        takeover::check(spec, world, limit, gone)
            .into_iter()
            .filter(|finding| finding.id != takeover::NOT_READY),
    );

    let is_live = world.is_live(spec);
    let weigh = |finding: Finding| {
        let blocks = book::blocks(finding.id);
        let is_stopped = |name: &String| {
            let is_new = |host: &Host| world.hosts.get(name).is_none_or(|state| !state.is_installed(host));
            spec.host(name).is_none_or(|host| host.is_core() && (blocks == Blocks::Host || is_new(host)))
        };
        let matters = !is_live || blocks == Blocks::Run || finding.hosts.iter().any(is_stopped);
        if matters { finding } else { finding.at_most(Severity::Warning) }
    };
    findings.into_iter().map(weigh).collect()
}

/// An API server that lives through a restore serves from a cache of the old data, and a member that does goes on
/// as a cluster of its own.
fn all_can_be_stopped(spec: &Spec, world: &World, gone: &[Gone], findings: &mut Findings) {
    let unreached = spec.hosts.iter().filter(|host| host.is_core() && !world.hosts.contains_key(&host.name));
    let strangers = world.api.iter().flat_map(|api| &api.nodes).filter(|(name, node)| {
        node["metadata"]["labels"].get("node-role.kubernetes.io/control-plane").is_some()
            && !spec.hosts.iter().any(|host| host.node_name == **name)
            && !gone.iter().any(|gone| gone.is_node(name, node))
    });
    let names: Vec<&str> =
        unreached.map(|host| &*host.name).chain(strangers.map(|(name, _)| &**name)).collect();
    if !names.is_empty() {
        let finding = Finding::error(
            "restore.host-unreached",
            "every API server and member of etcd has to stop first, and this host's cannot be stopped",
        );
        let fix = format!(
            "have it in the inventory and reachable; or, if it is off and stays off until it is wiped, pass --gone {}",
            names.join(",")
        );
        findings.push(finding.on_all(names).fix(fix));
    }
}

/// One root in common shows that the others have been rotated since the backup. The hosts' then stay.
fn other_cluster(spec: &Spec, world: &World, backup: &Backup) -> Option<Finding> {
    let held = backup
        .roots
        .iter()
        .map(|(credential, root)| (credential, root, keys::holders(spec, world, credential)));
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
    const NAMES: [&str; 6] = [
        "dns_domain",
        "kube_network_node_prefix",
        "kube_network_plugin",
        "kube_pods_subnet",
        "kube_service_addresses",
        "skydns_server",
    ];
    let Some(host) = spec.control_planes().next() else { return Vec::new() };
    let wanted = Fixed::node(spec, host).settings;
    let changed = |name: &str| {
        let (was, wanted) = (backup.settings.get(name)?, wanted.get(name)?);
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
