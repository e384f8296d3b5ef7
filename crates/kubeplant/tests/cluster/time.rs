//! `ntp_enabled`. A container host cannot set the clock, so its chrony only watches it.

use crate::site::{Site, roles};

const WATCH_ONLY: &str = r"mkdir /etc/systemd/system/chrony.service.d
printf '[Unit]\nConditionCapability=\nConditionVirtualization=\n' > /etc/systemd/system/chrony.service.d/lab.conf
echo DAEMON_OPTS=-x > /etc/default/chrony
systemctl daemon-reload";

#[test]
#[ignore = "slow"]
fn slow_chrony_gets_its_servers_and_the_host_its_time_zone() {
    let site = Site::equipped(2, &roles(&[1], &[2], &[1]));
    let settings = |server: &str| {
        let daemon =
            "ntp_enabled: true, ntp_package: chrony, ntp_manage_config: true, ntp_timezone: Asia/Tokyo";
        site.set(&format!("{{{daemon}, ntp_servers: ['{server} iburst']}}"));
    };
    for host in [1, 2] {
        site.sh(host, WATCH_ONLY);
    }
    let own = site.sh(2, "cat /etc/chrony/chrony.conf");
    settings("192.0.2.1");
    site.apply();
    for host in [1, 2] {
        site.sh(
            host,
            "chronyc -n sources | grep 192.0.2.1 && systemctl is-enabled chrony && date +%Z | grep JST",
        );
    }
    assert_eq!(site.apply().changed(), 0);

    let before = site.processes([1]);
    settings("192.0.2.7");
    site.apply();
    site.sh(2, "chronyc -n sources | grep 192.0.2.7");
    assert_eq!(site.processes([1]), before);
    assert_eq!(site.sh(2, "cat /etc/chrony/chrony.conf.before-kubeplant"), own);

    settings("192.0.2.7 no-such-option");
    assert!(site.expect("apply --yes", 1).text.contains("chrony"));
    settings("192.0.2.7");
    site.apply();
    site.expect("reset --yes", 0);
    site.sh(2, "systemctl is-active chrony");
}
