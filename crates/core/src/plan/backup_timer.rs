//! The timer on which each etcd host backs up by itself.

use super::draft::Draft;
use super::graph::{After, Planner};
use super::{Action, Verb};
use crate::layout::*;
use crate::render::{backup, system};
use crate::world::HostState;

pub(super) fn run(planner: &mut Planner, etcd: &After) {
    for (host, state) in planner.selected(&planner.spec.hosts) {
        let mut draft = Draft::new(state);
        let Some(calendar) = host.settings.etcd_backup_calendar.as_ref().filter(|_| host.etcd.is_some())
        else {
            remove(&mut draft, state);
            draft
                .actions
                .extend((!draft.is_empty()).then_some(Action::Systemctl(Verb::Reload, BACKUP_TIMER)));
            planner.add(host, "stop the scheduled backups", &[], draft);
            continue;
        };
        draft.file(SNAPSHOT_SCRIPT, backup::SNAPSHOT_SCRIPT.into(), 0o600);
        draft.file(BACKUP_SCRIPT, backup::BACKUP_SCRIPT.into(), 0o600);
        draft.file(&unit_file(BACKUP_UNIT), backup::service(host), 0o644);
        let redefined = !draft.is_empty();
        draft.service(BACKUP_TIMER, system::timer("Scheduled backups of etcd", calendar), false, Verb::Rerun);
        draft.settled(BACKUP_TIMER);
        draft.actions.extend(redefined.then_some(Action::Systemctl(Verb::Reload, BACKUP_UNIT)));
        if !draft.is_empty() {
            // A timer that systemd cannot read, or a backup that cannot be packed, would otherwise fail unseen.
            draft.actions.splice(
                0..0,
                [
                    Action::run(
                        "have systemd check etcd_backup_calendar",
                        &["systemd-analyze", "calendar", "--", calendar],
                    ),
                    Action::run("check that tar is installed", &["tar", "--version"]),
                ],
            );
        }
        planner.add(host, "schedule backups of etcd", &[etcd], draft);
    }
}

/// Takes the timer away. The backups stay.
pub(super) fn remove(draft: &mut Draft, state: &HostState) {
    draft.retire(BACKUP_TIMER);
    if state.has(&unit_file(BACKUP_UNIT)) {
        draft.push(Action::Systemctl(Verb::Stop, BACKUP_UNIT));
    }
    [&unit_file(BACKUP_UNIT), BACKUP_SCRIPT, SNAPSHOT_SCRIPT].iter().for_each(|path| draft.remove(path));
}
