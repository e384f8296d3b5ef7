//! Whether this version understands what kubeplant has written down. A record that it cannot read is not an absent one.

use serde::de::DeserializeOwned;

use crate::layout::{ETCD_RECORD, NODE_RECORD, ROTATION_RECORD, SETTINGS_RECORD, STATE_DIR};
use crate::spec::{Past, Spec};
use crate::world::records::{Fixed, Rotation, decode, newer_format, newer_record};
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
    let text = state.text(path).unwrap_or_default();
    match path {
        _ if state.lacks(path) => None,
        ETCD_RECORD | NODE_RECORD => {
            let assumption =
                "the inventory has the versions, addresses, ranges and directories that the host runs with";
            read::<Fixed>(path, text, assumption).err().map(|finding| *finding)
        }
        SETTINGS_RECORD => {
            read::<Past>(path, text, "the inventory sets all that must not go back to its default").err().map(|finding| *finding)
        }
        // The other hosts' stages do not tell this one's, and to repeat an earlier one would part a key from its certificate.
        ROTATION_RECORD if decode::<Rotation>(text).is_none() => newer(path, text).or_else(|| {
            let fix = "write it anew with the stage that the host has finished; the manual's page on certificates tells how to see that";
            Some(Finding::error("host.unreadable", format!("{path} is damaged")).fix(fix))
        }),
        // The other records can be lost without harm, or are taken for the worst that they could have said.
        _ => newer(path, text),
    }
}

fn newer(place: &str, text: &str) -> Option<Finding> {
    newer_format(text).map(|format| newer_record(place, format))
}

/// The record, or why it cannot be had. The run can do without a damaged one under the `assumption`.
pub(super) fn read<T: DeserializeOwned>(
    place: &str,
    text: &str,
    assumption: &str,
) -> Result<T, Box<Finding>> {
    let damaged = || {
        let fix = format!("use a good copy; or, if {assumption}, pass --ignore host.damaged-record");
        Finding::error("host.damaged-record", format!("{place} is damaged")).fix(fix)
    };
    decode(text).ok_or_else(|| newer(place, text).unwrap_or_else(damaged).into())
}
