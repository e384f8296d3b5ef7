//! What stands in the way of replacing etcd's data, from a backup or a survivor.

use std::collections::BTreeMap;

use super::book::{self, Blocks};
use super::{backup, ground, history, keys, takeover, upgrade};
use crate::layout::RESTORE_RECORD;
use crate::plan::Limit;
use crate::render::node::CONTROL_PLANE_ROLE;
use crate::settings::Version;
use crate::spec::{Host, Spec, url_address};
use crate::world::World;
use crate::world::backup::Backup;
use crate::world::survivors::{Course, Gone, Remains};
use crate::{Finding, Findings, Severity};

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

/// `spec` is without the hosts that are gone.
pub fn before_restore(spec: &Spec, world: &World, limit: &Limit, backup: &Backup, gone: &[Gone]) -> Findings {
    let mut findings = hosts(spec, world, limit, gone);
    all_can_be_stopped(spec, world, gone, &mut findings);
    findings.extend(backup::fits(spec, world, limit, backup));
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
    findings.extend(ground::check(spec, world, limit));
    let paths = upgrade::paths(spec, world, limit);
    findings.extend(paths.is_empty().then(|| unasked_upgrade(spec, world)).flatten());
    findings.extend(paths);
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

/// `apply` follows, and would drain and upgrade a cluster that has only just come back. An upgrade that has begun
/// has to go on.
fn unasked_upgrade(spec: &Spec, world: &World) -> Option<Finding> {
    let kube = world
        .reached(spec.control_planes())
        .filter_map(|(_, state)| Some((state.api_version()?, spec.cluster.kube_version)));
    let etcd = world
        .reached(spec.etcd_hosts())
        .filter_map(|(host, state)| Some((state.etcd_version(host)?, host.settings.etcd_version)));
    let (kube, etcd): (Vec<_>, Vec<_>) = (kube.collect(), etcd.collect());
    let differs = |(live, wanted): &(Version, Version)| live != wanted;
    let pins = [("kube_version", &kube), ("etcd_version", &etcd)].map(|(name, pairs)| {
        let (live, _) = pairs.first().filter(|_| pairs.iter().all(differs))?;
        Some(format!("-e {name}={live}"))
    });
    let pins: Vec<String> = pins.into_iter().flatten().collect();
    let finding =
        Finding::error("restore.upgrade-unasked", "the inventory names other versions than those that run");
    (!pins.is_empty())
        .then(|| finding.fix(format!("pass {}, and upgrade once the cluster is whole", pins.join(" "))))
}

/// An API server that lives through a restore serves from a cache of the old data, and a member that does goes on
/// as a cluster of its own.
fn all_can_be_stopped(spec: &Spec, world: &World, gone: &[Gone], findings: &mut Findings) {
    let unreached = spec.hosts.iter().filter(|host| host.is_core() && !world.hosts.contains_key(&host.name));
    let strangers = world.api.iter().flat_map(|api| &api.nodes).filter(|(name, node)| {
        node["metadata"]["labels"].get(CONTROL_PLANE_ROLE).is_some()
            && !spec.hosts.iter().any(|host| host.node_name == **name)
            && !gone.iter().any(|gone| gone.is_node(name, node))
    });
    let members =
        world.unlisted_members(spec).filter(|member| !gone.iter().any(|gone| gone.serves(&member.peer_url)));
    let addresses: Vec<String> =
        members.filter_map(|member| Some(url_address(&member.peer_url)?.to_string())).collect();
    let names: Vec<&str> = unreached
        .map(|host| &*host.name)
        .chain(strangers.map(|(name, _)| &**name))
        .chain(addresses.iter().map(String::as_str))
        .collect();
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
