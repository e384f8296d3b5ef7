//! Which findings a user or a command may pass over.

use crate::settings::CLUSTER_WIDE;
use crate::settings::features::FEATURES;
use crate::{Finding, Severity};

/// Findings that mean the inventory was not understood: what is read in its place is a guess.
const UNSOUND: [&str; 15] = [
    "access.unsupported",
    "inventory.default-missing",
    "inventory.fact-missing",
    "inventory.group-empty",
    "inventory.limit-exceeded",
    "inventory.malformed",
    "inventory.pattern",
    "inventory.plugin-unsupported",
    "inventory.template",
    "inventory.unreadable",
    "inventory.unset-variable",
    "inventory.vault",
    "setting.conflict",
    "setting.invalid",
    "inventory.name-unusable",
];

/// Findings that stand between a run and a cluster's data or keys, or without which there can be no plan.
const GUARDS: &[&str] = &[
    "addon.manifest-invalid",
    "cert.ca-lost",
    "cert.ca-split",
    "cert.ca-unknown",
    "encryption.control-plane-absent",
    "encryption.keys-differ",
    "encryption.keys-dropped",
    "encryption.keys-lost",
    "etcd.data-lost",
    "etcd.split",
    "etcd.stale-data",
    "etcd.unknown",
    "host.leftover-install",
    "host.newer-record",
    "host.unreadable",
    "inventory.address-unknown",
    "limit.too-narrow",
    "reset.last-control-plane",
    "reset.quorum-at-risk",
    "recover.no-survivor",
    "restore.host-alive",
    "restore.host-unreached",
    "restore.other-cluster",
    "restore.unfinished",
    "run.locked",
    "runtime.foreign",
    "scale.cluster-down",
    "scale.last-control-plane",
    "scale.quorum-at-risk",
    "scale.remove-dead-node",
    "upgrade.downgrade",
    "upgrade.etcd-path",
    "upgrade.version-skip",
    "cert.rotation-unfinished",
    "setting.fixed",
    "setting.digest-missing",
    "takeover.not-ready",
    "takeover.other-cluster",
    "takeover.unsupported",
    "takeover.version",
    crate::settings::VERSION_UNSUPPORTED,
];

/// Whether the finding matters even to a command that only needs to find the hosts and their files.
pub fn unsettles_layout(finding: &Finding) -> bool {
    // A backup must not depend on a sound audit policy.
    let is_aside = |name: &&str| {
        let groups = CLUSTER_WIDE[1..].iter().copied().chain(FEATURES.iter().map(|feature| feature.entries));
        groups.flatten().any(|entry| entry.name == *name)
    };
    finding.severity == Severity::Error
        && UNSOUND.contains(&finding.id)
        && !subjects(finding).first().is_some_and(is_aside)
}

/// The variables that a finding is about: those with which its message begins.
pub(crate) fn subjects(finding: &Finding) -> Vec<&str> {
    let mut names = Vec::new();
    for word in finding.message.split(' ').filter(|_| finding.id.starts_with("setting.")) {
        names.push(word.trim_end_matches([',', ':']));
        if !word.ends_with(',') {
            break;
        }
    }
    names
}

/// Turns a finding into a note, where that is safe, if `ignored` has its id, or `ID:VARIABLE` for each
/// variable that it is about.
pub fn waive(finding: Finding, ignored: &[String]) -> Finding {
    let named = |name: &&str| ignored.iter().any(|waiver| waiver.split_once(':') == Some((finding.id, name)));
    let subjects = subjects(&finding);
    if !ignored.iter().any(|id| id == finding.id) && (subjects.is_empty() || !subjects.iter().all(named)) {
        return finding;
    }
    match finding.severity == Severity::Error
        && (UNSOUND.contains(&finding.id) || GUARDS.contains(&finding.id))
    {
        true => finding.with("note", "--ignore does not apply to this finding"),
        false => Finding { severity: Severity::Note, ..finding.with("note", "waived by --ignore") },
    }
}
