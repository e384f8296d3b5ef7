//! Hosts with a read-only /usr and no package manager.

use crate::site::{Site, roles};

/// node1 is laid out like Flatcar, and node2 like Fedora CoreOS, whose /usr/local leads into /var.
#[test]
#[ignore = "slow"]
fn slow_hosts_with_a_read_only_usr_are_installed_and_reset() {
    let site = Site::start(2, &roles(&[1, 2], &[1], &[1, 2]));
    site.sh(2, "cp -a /usr/local /var/usrlocal && rm -r /usr/local && ln -s ../var/usrlocal /usr/local");
    for host in [1, 2] {
        site.sh(
            host,
            "mkdir -p /usr/lib/modules && rm /usr/bin/apt* /usr/bin/dpkg* && mount --bind /usr /usr && mount -o remount,bind,ro /usr",
        );
    }
    let refused = site.expect("check -e bin_dir=/usr/local/bin", 3);
    let refused = refused.finding("host.read-only");
    assert!(refused["hosts"] == serde_json::json!(["node1"]) && refused.to_string().contains("/opt/bin"));

    assert!(site.apply().has_proved());
    site.sh(1, "test -x /opt/bin/kubelet && test -x /opt/bin/etcd");
    site.sh(2, "test -x /var/usrlocal/bin/kubelet");
    assert_eq!(site.expect("doctor", 0).findings(), [&serde_json::Value::Null; 0]);
    site.expect(&format!("etcd backup {}", site.lab.dir().join("backup").display()), 0);
    site.expect("reset --yes", 0);
    assert!(site.fails(1, "ls /opt/bin/kubelet") && site.fails(2, "ls /usr/local/bin/kubelet"));
}
