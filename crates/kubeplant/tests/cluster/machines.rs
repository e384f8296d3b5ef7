//! A host with a kernel of its own: cgroup v2, IPVS, swap, systemd-resolved, a clock and real reboots.

use crate::site::{Site, eventually, roles};

/// An emulated processor carries one control plane, if nothing times it.
const SETTINGS: &str = "
kube_proxy_mode: ipvs
kube_proxy_strict_arp: true
kube_proxy_conntrack_max_per_core: 32768
resolvconf_mode: host_resolvconf
containerd_extra_runtime_args: {}
ansible_ssh_timeout: 60
kube_asymmetric_encryption_algorithm: ECDSA-P256
kube_controller_manager_leader_elect_lease_duration: 120s
kube_controller_manager_leader_elect_renew_deadline: 100s
kube_scheduler_leader_elect_extra_opts: {leaderElect: false}
kubeadm_patches:
- {target: kube-apiserver, type: json, patch: &untimed [{op: remove, path: /spec/containers/0/livenessProbe}, {op: remove, path: /spec/containers/0/startupProbe}]}
- {target: kube-controller-manager, type: json, patch: *untimed}
- {target: kube-scheduler, type: json, patch: *untimed}
";

#[test]
#[ignore = "slow"]
fn slow_a_virtual_machine_runs_ipvs_loses_its_swap_and_comes_back_after_a_power_cut() {
    let site = Site::with_machine(&roles(&[1], &[1], &[1, 2]));
    site.sh(2, "date -s '20 minutes ago'");
    assert!(site.expect("check", 3).finding("clock.skew").to_string().contains("node2"));
    site.sh(2, "date -s '20 minutes'");

    site.assign(&roles(&[2], &[2], &[2]));
    site.set(SETTINGS);
    site.sh(2, "test -f /sys/fs/cgroup/cgroup.controllers && ! lsmod | grep -e br_netfilter -e ip_vs");
    site.sh(2, "fallocate -l 64M /swap && chmod 600 /swap && mkswap -q /swap && echo '/swap none swap sw 0 0' >> /etc/fstab && swapon -a");
    assert!(site.apply().has_proved());
    let is_whole = || {
        let script = "set -e; test $(wc -l < /proc/swaps) = 1; grep -q 0AE90001:01BB /proc/net/ip_vs
                      grep -q 1 /proc/sys/net/ipv4/conf/all/arp_ignore
                      getent hosts kubernetes.default.svc.cluster.local | grep 10.233.0.1";
        eventually("IPVS serves, and the host resolves a Service", || site.lab.host(2).sh(script));
    };
    is_whole();

    site.sh(2, "sync");
    site.lab.host(2).stop().unwrap();
    site.lab.host(2).start().unwrap();
    site.wait_until_healthy();
    is_whole();
    site.expect("plan --exit-code", 0);

    site.expect("reset --yes", 0);
    site.sh(2, "! ip link show kube-ipvs0 && ! resolvectl dns | grep 10.233");
}
