//! Which findings a user or a command may pass over.

use crate::{Finding, Severity};

/// Findings that mean the inventory was not understood: what is read in its place is a guess.
const UNSOUND: [&str; 14] = [
    "access.unsupported",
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
const GUARDS: [&str; 13] = [
    "cert.ca-lost",
    "cert.ca-split",
    "cert.ca-unknown",
    "etcd.data-lost",
    "etcd.stale-data",
    "etcd.unknown",
    "host.leftover-install",
    "host.newer-record",
    "host.unreadable",
    "inventory.address-unknown",
    "limit.too-narrow",
    "run.locked",
    "setting.digest-missing",
];

/// Whether the finding matters even to a command that only needs to find the hosts and their files.
pub fn unsettles_layout(finding: &Finding) -> bool {
    finding.severity == Severity::Error && UNSOUND.contains(&finding.id)
}

/// Turns a finding whose id is in `ignored` into a note, where that is safe.
pub fn waive(finding: Finding, ignored: &[String]) -> Finding {
    if !ignored.iter().any(|id| id == finding.id) {
        return finding;
    }
    match finding.severity == Severity::Error
        && (UNSOUND.contains(&finding.id) || GUARDS.contains(&finding.id))
    {
        true => finding.with("note", "--ignore does not apply to this finding"),
        false => Finding { severity: Severity::Note, ..finding.with("note", "waived by --ignore") },
    }
}
