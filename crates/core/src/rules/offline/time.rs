//! The `ntp_` settings that would do nothing, or leave a host without a source of time.

use super::Scope;
use crate::finding::Finding;
use crate::settings::node::TimePackage;

pub(super) fn check(scope: &mut Scope) {
    if scope.reader.has_invalid() {
        return;
    }
    for hosts in scope.alike().iter() {
        let s = &hosts[0].settings;
        let is_written = s.ntp_enabled && s.ntp_manage_config;
        let is_for_ntpd = is_written && s.ntp_package != TimePackage::Chrony;
        let (enable, manage) = ("set ntp_enabled: true", "set ntp_manage_config: true");
        let pool = |server: &String| server.contains(".pool.ntp.org");
        let idle = [
            ("ntp_timezone", s.ntp_timezone.is_some() && !s.ntp_enabled, enable),
            ("ntp_servers", s.ntp_enabled && !is_written && !s.ntp_servers.iter().all(pool), manage),
            ("ntp_tinker_panic", s.ntp_enabled && !is_written && s.ntp_tinker_panic, manage),
            (
                "ntp_filter_interface",
                s.ntp_enabled && !is_for_ntpd && s.ntp_filter_interface,
                "use ntpd, with ntp_manage_config: true",
            ),
        ];
        for (name, _, fix) in idle.into_iter().filter(|(_, is_idle, _)| *is_idle) {
            scope.report_for(
                hosts,
                &[name],
                Finding::warning("setting.idle", format!("{name} has no effect")).fix(fix),
            );
        }
        if is_written && s.ntp_servers.is_empty() {
            let finding = Finding::error(
                "setting.incompatible",
                "ntp_servers is empty, so nothing would keep the clock",
            );
            scope.report_for(
                hosts,
                &["ntp_servers"],
                finding.fix("list a server, or take ntp_manage_config out"),
            );
        }
    }
}
