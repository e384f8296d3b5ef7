//! A cluster has one of each authority for life. A new one is made only where it is certain that there is none.

use indexmap::IndexMap;

use crate::layout::{ETCD_RECORD, NODE_RECORD, ROTATION_RECORD};
use crate::plan::Limit;
use crate::spec::{Host, Spec};
use crate::world::credentials::Credential;
use crate::world::{HostState, World};
use crate::{Finding, Findings};

/// The hosts that hold each version of `root`.
pub(super) fn holders<'a>(
    spec: &'a Spec,
    world: &'a World,
    root: &Credential,
) -> IndexMap<&'a str, Vec<&'a str>> {
    let mut holders: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for (host, state) in world.reached(&spec.hosts).filter(|(host, _)| root.public_belongs_on(host)) {
        if let Some(identity) = root.identity(state) {
            holders.entry(identity).or_default().push(&host.name);
        }
    }
    holders
}

pub(super) fn agree(spec: &Spec, world: &World, findings: &mut Findings) {
    // In mid-rotation the hosts differ by design.
    let rotating = world.reached(&spec.hosts).filter(|(_, state)| state.has(ROTATION_RECORD));
    let unfinished = super::rotation::unfinished().on_all(rotating.map(|(host, _)| &host.name));
    if !unfinished.hosts.is_empty() {
        return findings.push(unfinished);
    }
    let roots = spec.roots();
    let all = roots.iter().map(|root| (root, holders(spec, world, root)));
    findings.extend(all.filter(|(_, holders)| holders.len() > 1).map(|(root, holders)| split(root, holders)));
}

pub(super) fn check(spec: &Spec, world: &World, limit: &Limit, findings: &mut Findings) {
    check_of(spec, world, limit, &spec.roots(), findings);
}

/// Only `roots` have to come from the hosts.
pub(super) fn check_of(
    spec: &Spec,
    world: &World,
    limit: &Limit,
    roots: &[Credential],
    findings: &mut Findings,
) {
    agree(spec, world, findings);
    for root in roots.iter().filter(|root| root.holder(spec, world).is_none()) {
        let holders = holders(spec, world, root);
        if holders.len() <= 1 {
            findings.extend(missing(spec, world, limit, root, holders.into_values().flatten().collect()));
        }
    }
}

fn split(root: &Credential, mut holders: IndexMap<&str, Vec<&str>>) -> Finding {
    holders.sort_by(|_, a, _, b| b.len().cmp(&a.len()));
    let lines = holders.iter().map(|(identity, hosts)| {
        format!("{} on {}", identity.get(..16).unwrap_or(identity), hosts.join(", "))
    });
    Finding::error("cert.ca-split", format!("the hosts disagree on {}, so some belong to another cluster", root.title()))
        .with_all("saw", lines)
        .on_all(holders.values().skip(1).flatten().copied())
        .fix("take the other cluster's hosts out of the inventory, or wipe them with `kubeplant reset --limit HOST`")
}

/// No host that was reached has both parts. `knowing` are those with the public part.
fn missing(
    spec: &Spec,
    world: &World,
    limit: &Limit,
    root: &Credential,
    knowing: Vec<&str>,
) -> Option<Finding> {
    let keepers = || spec.hosts.iter().filter(|host| root.key_belongs_on(host));
    let is_used = |(host, state): &(&Host, &HostState)| {
        // Another etcd's data is refused as that, on each host that the run would change.
        let is_own = state.has(ETCD_RECORD) || !limit.has(host);
        if root.is_etcd() { is_own && state.has(&host.etcd_member_dir()) } else { state.has(NODE_RECORD) }
    };
    let users: Vec<&str> =
        world.reached(keepers()).filter(is_used).map(|(host, _)| host.name.as_str()).collect();
    let unseen: Vec<&str> = keepers()
        .filter(|host| !world.hosts.contains_key(&host.name))
        .map(|host| host.name.as_str())
        .collect();
    let blamed = [knowing, users].concat();
    if !unseen.is_empty() {
        let finding = Finding::error(
            "cert.ca-unknown",
            "a host that was not reached may hold the cluster's keys, so no new ones are made",
        );
        Some(finding.on_all(unseen).fix("make the host reachable"))
    } else if !blamed.is_empty() {
        let finding = Finding::error(
            "cert.ca-lost",
            format!("{} is in use, but no host of its role holds both it and its key", root.title()),
        );
        let fix = format!(
            "restore {} and {} from a backup, or reset the hosts if their cluster is gone",
            root.public_path(),
            root.key_path()
        );
        Some(finding.on_all(blamed).fix(fix))
    } else {
        (!keepers().any(|host| limit.has(host))).then(super::quorum::too_narrow)
    }
}
