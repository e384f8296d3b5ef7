//! A host with a kernel of its own: cgroup v2, IPVS, swap, systemd-resolved, a clock and real reboots.

use crate::site::{Site, eventually, roles};

const SETTINGS: &str = "
kube_proxy_mode: ipvs
kube_proxy_strict_arp: true
resolvconf_mode: host_resolvconf
ansible_ssh_timeout: 60
containerd_additional_runtimes: [{name: plain, type: io.containerd.runc.v2, options: {SystemdCgroup: 'true', BinaryName: /usr/local/sbin/plain-runc}}]
containerd_default_runtime: \"{{ 'plain' if inventory_hostname == 'node1' else 'runc' }}\"
";

/// An emulated processor is too slow for a control plane, so that is a container, whose kernel may lack IPVS. There
/// no module is loaded, and kube-proxy starts without its configuration, and so with iptables.
const WITHOUT_IPVS: &str = r#"cd /usr/local/sbin
ln -s /bin/true modprobe
cat > plain-runc <<'END'
#!/bin/sh
flags='--kubeconfig=/var/lib/kube-proxy/kubeconfig.conf","--cluster-cidr=10.233.64.0/18","--conntrack-max-per-core=0'
for word; do
  [ "${last:-}" != --bundle ] || sed -i "s|--config=/var/lib/kube-proxy/config.conf|$flags|" "$word/config.json"
  last=$word
done
exec /usr/local/bin/runc "$@"
END
chmod +x plain-runc"#;

#[test]
#[ignore = "slow"]
fn slow_a_virtual_machine_runs_ipvs_loses_its_swap_and_comes_back_after_a_power_cut() {
    let site = Site::with_machine(&roles(&[1], &[1], &[1, 2]));
    site.sh(2, "date -s '20 minutes ago'");
    assert!(site.expect("check", 3).finding("clock.skew").to_string().contains("node2"));
    site.sh(2, "date -s '20 minutes'");

    site.sh(1, WITHOUT_IPVS);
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
