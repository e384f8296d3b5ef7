//! Hardened, second-hand and half-broken hosts.

use super::{assert_clean, assert_says, cure, only, refusal, refusals};
use crate::site::{Site, eventually, roles};

const DROP_IN: &str = "mkdir -p /etc/systemd/system/etcd.service.d /usr/lib/systemd/system/kubelet.service.d";
const HOLD_LOCK: &str = r#"echo 'use Fcntl; open F, ">>", "/var/lib/dpkg/lock-frontend"; $lock = pack "ssx4qqix4", F_WRLCK;
    fcntl F, F_SETLK, $lock or die; sleep 999' > /root/hold && systemd-run --unit=updates perl /root/hold &&
    timeout 60 sh -c 'until grep -q POSIX /proc/locks; do sleep 0.1; done'"#;

#[test]
fn what_is_wrong_with_a_host_is_named() {
    let site = Site::bare("hosts", 2, &roles(&[1, 2], &[2], &[]));
    assert!(site.expect("check", 0).findings().is_empty());
    let run = site.expect("doctor", 4);
    only(run.findings().into_iter().cloned().collect(), "cluster.not-installed", &["node1", "node2"]);

    // The fault, its id, what the finding says, and its cure where the fix has no commands.
    let cases: &[(&str, &str, &[&str], &str)] = &[
        (
            "sed -i 's/^Port .*/Port 2379/' /etc/tinyproxy/tinyproxy.conf && systemctl start tinyproxy && \
             timeout 60 sh -c 'until ss -ltn | grep -q :2379; do sleep 0.1; done'",
            "host.port-in-use",
            &["tcp 2379", "tinyproxy.service"],
            "",
        ),
        (
            &format!(
                "{DROP_IN} && printf '[Service]\\nUser=ghost\\n' > /etc/systemd/system/etcd.service.d/a.conf"
            ),
            "host.service-user-missing",
            &["ghost", "a.conf"],
            "",
        ),
        (
            "printf '[Service]\\nExecStart=\\nExecStart=/usr/bin/kubelet\\n' > /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
            "host.unit-overridden",
            &["10-kubeadm.conf"],
            "",
        ),
        ("systemctl mask containerd", "host.unit-masked", &["containerd.service"], ""),
        ("mount -t tmpfs -o noexec,size=2g tmpfs /opt", "host.noexec", &["/opt/cni/bin"], ""),
        ("mount -o remount,ro /opt", "host.read-only", &["/opt"], ""),
        (
            "mkdir /var/lib/kubelet && mount -t tmpfs -o size=100m tmpfs /var/lib/kubelet && fallocate -l 95m /var/lib/kubelet/big",
            "host.disk-pressure",
            &["has 5 of 100 MB free", "free 5 MB"],
            "truncate -s 89m /var/lib/kubelet/big",
        ),
        (
            "mount -o remount,nr_inodes=100 /var/lib/kubelet && cd /var/lib/kubelet && touch $(seq 96)",
            "host.disk-pressure",
            &["inodes", "delete 3 files"],
            "cd /var/lib/kubelet && rm 1 2 3",
        ),
        (
            "echo 'tmpfs /var/lib/etcd tmpfs defaults 0 0' >> /etc/fstab",
            "host.disk-unmounted",
            &["mount --mkdir /var/lib/etcd"],
            "sed -i /etcd/d /etc/fstab",
        ),
        (
            "mount --mkdir -t tmpfs tmpfs /var/lib/etcd",
            "etcd.volatile-disk",
            &["reboot"],
            "umount /var/lib/etcd",
        ),
        (
            "mv /run/systemd/system /run/systemd/aside",
            "host.init-unsupported",
            &["Debian"],
            "mv /run/systemd/aside /run/systemd/system",
        ),
        (
            "mkdir /etc/kubernetes && echo old > /etc/kubernetes/kubelet.conf",
            "host.leftover-install",
            &["kubelet.conf", "reset --limit node2"],
            "rm -r /etc/kubernetes",
        ),
        (
            "mkdir -p /var/lib/etcd/member/wal && echo old > /var/lib/etcd/member/wal/0.wal",
            "etcd.stale-data",
            &["/var/lib/etcd/member"],
            "mv /var/lib/etcd/member /root/",
        ),
        (
            &format!("mv /usr/sbin/iptables /root/ && {HOLD_LOCK}"),
            "host.package-lock",
            &["perl (pid", "lock-frontend"],
            "systemctl stop updates",
        ),
        ("mv /usr/bin/apt-get /root/", "host.helper-missing", &["iptables"], "mv /root/iptables /usr/sbin/"),
    ];
    for (fault, id, words, mend) in cases {
        site.sh(2, fault);
        let finding = refusal(&site, id, &["node2"]);
        assert_says(&finding, words);
        if mend.is_empty() {
            cure(&site, &finding)
        } else {
            drop(site.sh(2, mend))
        }
        assert_clean(&site);
    }

    let id = site.sh(2, "cat /etc/machine-id");
    site.sh(2, &format!("echo {} > /etc/machine-id", site.sh(1, "cat /etc/machine-id")));
    site.set("cni_version: 0.8.7\ncni_binary_checksum: 'sha256:{{ \"0\" * 64 }}'");
    let ids: Vec<_> = refusals(&site).iter().map(|finding| finding["id"].clone()).collect();
    assert_eq!(ids, ["host.machine-id-duplicate", "cni.version-mismatch", "download.failed"]);
    site.sh(2, &format!("echo {id} > /etc/machine-id"));

    site.sh(2, "hostname node1");
    site.set("override_system_hostname: false\nkube_override_hostname: ''");
    assert_says(site.expect("check", 2).finding("inventory.name-duplicate"), &["node2"]);
    site.sh(2, "hostname $(printf n%063d 2)");
    site.expect("check", 2).finding("inventory.name-invalid");
    site.sh(2, "hostname node2");
    assert_clean(&site);

    warnings(&site);
}

fn warnings(site: &Site) {
    let warning =
        |id: &str| only(site.expect("plan", 0).findings().into_iter().cloned().collect(), id, &["node2"]);
    site.sh(2, "echo nameserver 10.233.0.3 > /etc/resolv.conf");
    warning("dns.bootstrap-cycle");
    site.sh(2, "echo nameserver 192.0.2.1 >> /etc/resolv.conf && echo 'https_proxy=\"http://192.0.2.1:9\"' >> /etc/environment");
    assert_says(&warning("proxy.captures-cluster"), &["add 192.0.2.11,192.0.2.12 to no_proxy"]);
    site.sh(2, "echo no_proxy=192.0.2.11,192.0.2.12 >> /etc/environment");
    assert_clean(site);

    site.sh(2, "systemd-run --unit=slow strace -qq -f -o /dev/null -e trace=fdatasync -e inject=fdatasync:delay_exit=200000 -p $(systemctl show -P MainPID ssh)");
    eventually("strace has attached", || {
        site.lab.host(2).sh("grep -E 'TracerPid:\\s*[1-9]' /proc/$(systemctl show -P MainPID ssh)/status")
    });
    let run = site.expect("plan", 0);
    assert_says(run.finding("etcd.slow-disk"), &["node2", "/var/lib/etcd takes"]);
}
