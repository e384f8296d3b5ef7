//! Hosts with kernels of their own: cgroup v2, IPVS, swap, systemd-resolved, clocks and real reboots.

use serde_json::json;

use crate::site::{Site, eventually, roles};

const SETTINGS: &str = "
kube_proxy_mode: ipvs
kube_proxy_strict_arp: true
kube_proxy_conntrack_max_per_core: 32768
resolvconf_mode: host_resolvconf
containerd_extra_runtime_args: {}
ansible_ssh_timeout: 60
";

#[test]
#[ignore = "slow"]
fn slow_virtual_machines_run_ipvs_lose_their_swap_and_come_back_after_a_power_cut() {
    let site = Site::of_machines(2, &roles(&[1], &[1], &[1, 2]));
    site.set(SETTINGS);
    for host in [1, 2] {
        site.sh(host, "test -f /sys/fs/cgroup/cgroup.controllers && ! lsmod | grep -e br_netfilter -e ip_vs");
        site.sh(host, "fallocate -l 64M /swap && chmod 600 /swap && mkswap -q /swap && echo '/swap none swap sw 0 0' >> /etc/fstab && swapon -a");
    }

    site.sh(2, "date -s '20 minutes ago'");
    assert!(
        site.expect("check", 3).finding("clock.skew")["hosts"].as_array().unwrap().contains(&json!("node2"))
    );
    site.sh(2, "date -s '20 minutes'");

    assert!(site.apply().has_proved());
    let is_whole = |host: u32| {
        let script = "test $(wc -l < /proc/swaps) = 1; grep -q 0AE90001:01BB /proc/net/ip_vs; grep -q 1 /proc/sys/net/ipv4/conf/all/arp_ignore
                      getent hosts kubernetes.default.svc.cluster.local | grep 10.233.0.1";
        eventually("IPVS serves, and the host resolves a Service", || site.lab.host(host).sh(script));
    };
    is_whole(2);

    for host in [1, 2] {
        site.sh(host, "sync");
        site.lab.host(host).stop().unwrap();
    }
    for host in [1, 2] {
        site.lab.host(host).start().unwrap();
    }
    site.wait_until_healthy();
    is_whole(1);
    is_whole(2);
    site.expect("plan --exit-code", 0);
    crate::causes::doctor::assert_recovers(&site);

    site.expect("reset --yes", 0);
    site.sh(2, "! ip link show kube-ipvs0 && ! resolvectl dns | grep 10.233");
}
