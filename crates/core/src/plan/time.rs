//! Keeps a host's time, with `ntp_enabled`. `reset` leaves the daemon running as it is.

use super::draft::{Draft, restart_of};
use super::{Action, Verb};
use crate::layout::original;
use crate::render::time::{Daemon, LOCALTIME, TIMESYNCD};
use crate::spec::Host;
use crate::world::HostState;

/// Follows the installation of the daemon's package.
pub(super) fn keep(draft: &mut Draft, host: &Host, state: &HostState) {
    let s = &host.settings;
    let Some(daemon) = Daemon::of(s, state) else { return };
    if let Some(zone) = &s.ntp_timezone {
        let live = state.entry(LOCALTIME).and_then(|entry| entry.link.as_deref()?.split_once("zoneinfo/"));
        if live.is_none_or(|(_, live)| live != &**zone) {
            draft.push(Action::run(
                format!("set the time zone to {zone}"),
                &["timedatectl", "set-timezone", "--", zone],
            ));
        }
    }
    if state.is_running(TIMESYNCD) || state.unit(TIMESYNCD).is_some_and(|unit| unit.file_state == "enabled") {
        // The daemon's package may have removed it by now.
        let script = r#"! systemctl cat "$1" >/dev/null 2>&1 || systemctl disable --now "$1""#;
        draft.push(Action::script("turn systemd-timesyncd off", script, &[TIMESYNCD]));
    }

    let mut config = Draft::new(state);
    if s.ntp_manage_config {
        if state.has(daemon.config) && !config.is_ours(daemon.config) && state.lacks(&original(daemon.config))
        {
            let copy = ["cp", "-a", "--", daemon.config, &original(daemon.config)];
            config.push(Action::run(format!("keep a copy of {}", daemon.config), &copy));
        }
        config.file(daemon.config, daemon.config_text(s), 0o644);
    }
    if state.unit(daemon.unit).is_none_or(|unit| unit.file_state != "enabled") {
        draft.push(Action::Systemctl(Verb::Enable, daemon.unit));
    }
    let restart = restart_of(daemon.unit);
    if config.is_empty() && state.is_running(daemon.unit) && !state.is_pending(&restart) {
        return;
    }
    draft.push(Action::MarkPending(restart.clone()));
    draft.actions.extend(config.actions);
    if s.ntp_force_sync_immediately {
        // The daemon comes back even if no server answers.
        let script =
            r#"unit=$1; shift; systemctl stop "$unit"; "$@" || { systemctl start "$unit"; exit 1; }"#;
        draft.push(Action::script(
            "set the clock",
            script,
            &[&[daemon.unit][..], &daemon.sync_command()].concat(),
        ));
    }
    draft.actions.extend([
        Action::Systemctl(Verb::Rerun, daemon.unit),
        Action::run(
            format!("see that {} runs", daemon.program),
            &["systemctl", "status", "--no-pager", daemon.unit],
        ),
        Action::ClearPending(restart),
    ]);
}
