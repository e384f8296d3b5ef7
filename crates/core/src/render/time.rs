//! The time daemon of `ntp_enabled`: which one a host gets, and its configuration.

use super::{HEADER, system};
use crate::settings::NodeSettings;
use crate::settings::node::TimePackage;
use crate::world::HostState;

/// It gives way, since two daemons would pull the clock apart.
pub const TIMESYNCD: &str = "systemd-timesyncd.service";
pub const LOCALTIME: &str = "/etc/localtime";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Daemon {
    pub program: &'static str,
    pub package: &'static str,
    pub unit: &'static str,
    pub config: &'static str,
}

const fn daemon(
    program: &'static str,
    package: &'static str,
    unit: &'static str,
    config: &'static str,
) -> Daemon {
    Daemon { program, package, unit, config }
}

const CHRONY: Daemon = daemon("chronyd", "chrony", "chronyd.service", "/etc/chrony.conf");
const DEBIAN_CHRONY: Daemon = daemon("chronyd", "chrony", "chrony.service", "/etc/chrony/chrony.conf");
const NTPSEC: Daemon = daemon("ntpd", "ntpsec", "ntpd.service", "/etc/ntp.conf");
const DEBIAN_NTPSEC: Daemon = daemon("ntpd", "ntpsec", "ntpsec.service", "/etc/ntpsec/ntp.conf");
const DEBIAN_NTP: Daemon = daemon("ntpd", "ntp", "ntp.service", "/etc/ntp.conf");
pub const DAEMONS: [Daemon; 5] = [CHRONY, DEBIAN_CHRONY, NTPSEC, DEBIAN_NTPSEC, DEBIAN_NTP];

pub fn zone_file(settings: &NodeSettings) -> Option<String> {
    settings
        .ntp_timezone
        .as_ref()
        .filter(|_| settings.ntp_enabled)
        .map(|zone| format!("/usr/share/zoneinfo/{zone}"))
}

pub fn missing_packages(settings: &NodeSettings, state: &HostState) -> impl Iterator<Item = &'static str> {
    let daemon = Daemon::of(settings, state).filter(|daemon| !daemon.is_installed(state));
    let zones = zone_file(settings).filter(|path| state.lacks(path));
    daemon.map(|daemon| daemon.package).into_iter().chain(zones.map(|_| "tzdata"))
}

impl Daemon {
    /// The distributions have replaced ntp by ntpsec, so a host keeps the first only if it has it.
    pub fn of(settings: &NodeSettings, state: &HostState) -> Option<Daemon> {
        let is_debian = system::package_manager(state) == Some("apt-get");
        let has_classic = state.unit(DEBIAN_NTP.unit).is_some() && state.unit(DEBIAN_NTPSEC.unit).is_none();
        settings.ntp_enabled.then_some(match (settings.ntp_package, is_debian) {
            (TimePackage::Chrony, true) => DEBIAN_CHRONY,
            (TimePackage::Chrony, false) => CHRONY,
            (TimePackage::Ntp, true) if has_classic => DEBIAN_NTP,
            (_, true) => DEBIAN_NTPSEC,
            (_, false) => NTPSEC,
        })
    }

    /// ntp and ntpsec have the same program.
    pub fn is_installed(self, state: &HostState) -> bool {
        state.has_program(self.program) && state.unit(self.unit).is_some()
    }

    /// Sets the clock once, and fails when no server answers within a minute.
    pub fn sync_command(self) -> [&'static str; 4] {
        ["timeout", "60", self.program, if self.package == CHRONY.package { "-q" } else { "-gq" }]
    }

    pub fn config_text(self, s: &NodeSettings) -> String {
        let each = |word: &str, items: &[String]| -> String {
            items.iter().map(|item| format!("{word} {item}\n")).collect()
        };
        if self.package == CHRONY.package {
            let (servers, steps) = (each("server", &s.ntp_servers), if s.ntp_tinker_panic { -1 } else { 3 });
            return format!(
                "{HEADER}{servers}makestep 1.0 {steps}\ndriftfile /var/lib/chrony/drift\nrtcsync\n"
            );
        }
        let own_drift =
            if self == DEBIAN_NTPSEC { "/var/lib/ntpsec/ntp.drift" } else { "/var/lib/ntp/ntp.drift" };
        format!(
            "{HEADER}{panic}driftfile {drift}
{servers}restrict default kod limited nomodify noquery
restrict source nomodify noquery
{trusted}{interfaces}",
            panic = if s.ntp_tinker_panic { "tinker panic 0\n" } else { "" },
            drift = s.ntp_driftfile.as_deref().unwrap_or(own_drift),
            servers = each("pool", &s.ntp_servers),
            trusted = each("restrict", &s.ntp_restrict),
            interfaces = each("interface", if s.ntp_filter_interface { &s.ntp_interfaces } else { &[] }),
        )
    }
}
