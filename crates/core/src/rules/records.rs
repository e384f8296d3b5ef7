//! Whether this version understands what kubeplant has written down. A record that it cannot read is not an absent one.

use crate::layout::{ETCD_RECORD, NODE_RECORD, ROTATION_RECORD, SETTINGS_RECORD, STATE_DIR};
use crate::spec::{Past, Spec};
use crate::world::records::{Fixed, Rotation, newer_format, newer_record};
use crate::world::{HostState, World};
use crate::{Finding, Findings};

/// It takes in the hosts outside `--limit`, whose records speak for the others.
pub(super) fn check(spec: &Spec, world: &World) -> Findings {
    let mut findings = Findings::default();
    for (host, state) in world.reached(&spec.hosts) {
        // The settings are long, and on most hosts just what this run would write.
        let is_current = |path: &str| path == SETTINGS_RECORD && state.text(path) == Some(&host.record);
        let records =
            state.survey.paths.keys().filter(|path| path.starts_with(STATE_DIR) && !is_current(path));
        findings.extend(records.filter_map(|path| fault(state, path)).map(|finding| finding.on(&host.name)));
    }
    let in_api = world.api.iter().flat_map(|api| &api.newer_records);
    findings.extend(in_api.map(|(name, format)| newer_record(&format!("the ConfigMap {name}"), *format)));
    findings
}

fn fault(state: &HostState, path: &str) -> Option<Finding> {
    if let Some(format) = state.text(path).and_then(newer_format) {
        return Some(newer_record(path, format));
    }
    // The other records can be lost without harm, or are taken for the worst that they could have said.
    match path {
        _ if state.lacks(path) => None,
        ETCD_RECORD | NODE_RECORD if state.record::<Fixed>(path).is_none() => Some(damaged(
            path,
            "the inventory has the versions, addresses, ranges and directories that the host runs with",
        )),
        SETTINGS_RECORD if state.record::<Past>(path).is_none() => {
            Some(damaged(path, "the inventory sets all that must not go back to its default"))
        }
        // The other hosts' stages do not tell this one's, and to repeat an earlier one would part a key from its certificate.
        ROTATION_RECORD if state.record::<Rotation>(path).is_none() => {
            let fix = "write it anew with the stage that the host has finished; the manual's page on certificates tells how to see that";
            Some(Finding::error("host.unreadable", format!("{path} is damaged")).fix(fix))
        }
        _ => None,
    }
}

/// The run can do without the record under the `assumption`.
pub(super) fn damaged(place: &str, assumption: &str) -> Finding {
    let fix = format!("use a good copy; or, if {assumption}, pass --ignore host.damaged-record");
    Finding::error("host.damaged-record", format!("{place} is damaged")).fix(fix)
}
