//! etcd in static pods, with `etcd_deployment_type: kubeadm`.

use crate::backups::{assert_no_stale_watch, assert_whole, file, mark, marks, revision};
use crate::site::{Site, eventually, roles};

const PODS: &str = "etcd_deployment_type: kubeadm\n";
const MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
const AUTHORITY: &str = "sha256sum /etc/kubernetes/ssl/etcd/ca.key";

#[test]
#[ignore = "slow"]
fn slow_pods_of_etcd_grow_change_recover_and_shrink() {
    let site = Site::start(3, &roles(&[1], &[], &[]));
    site.set(PODS);
    site.kill_after("apply --yes", "configure etcd");
    assert!(site.apply().has_proved());
    mark(&site, 1, "early");
    site.assign(&roles(&[1, 2, 3], &[], &[]));
    site.apply();
    assert_whole(&site, 3, "3");
    site.kubectl(1, "-n kube-system wait --for=condition=Ready pod/etcd-node1 pod/etcd-node2 pod/etcd-node3");
    assert!(site.fails(2, "systemctl cat etcd || ls /etc/etcd.env || ls /etc/ssl/etcd"));
    let known = site.sh(2, "kubeadm certs check-expiration");
    assert!(known.contains("etcd-peer") && !known.contains("!MISSING! etcd"), "{known}");

    let before = site.sh(1, &format!("cat {MANIFEST}"));
    site.set(&format!("{PODS}etcd_extra_vars: {{no-such-flag: 1}}"));
    assert!(site.expect("apply --yes", 1).text.contains("rolled back"));
    assert_eq!(site.sh(1, &format!("cat {MANIFEST}")), before);
    site.set(&format!("{PODS}etcd_extra_vars: {{max-wals: 9}}"));
    site.apply();
    site.sh(3, "grep -qs 'max-wal[s]=9' /proc/[0-9]*/cmdline");
    site.expect("apply --yes -e etcd_deployment_type=host", 2).finding("inventory.group-empty");

    site.sh(3, "head -c 1M /dev/urandom >/var/lib/etcd/member/snap/db; kill -9 $(pgrep -x etcd)");
    eventually("doctor names the member", || {
        Some(()).filter(|_| site.run("doctor").text.contains("etcd exited with status")).ok_or("it does not")
    });
    site.expect("etcd recover --yes", 0).finding("restore.data-kept");
    assert_whole(&site, 3, "3");

    site.expect("remove-node --yes node1", 0);
    site.sh(1, "ls /var/backups/kubeplant-reset-*/etcd/member/wal && ! pgrep -x etcd");
    assert_eq!(marks(&site, 2), "early");
}

/// kubeadm itself makes the pod and its certificates here, as it does under Kubespray.
#[test]
#[ignore = "slow"]
fn slow_pods_of_etcd_are_taken_over_upgraded_rotated_and_restored() {
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    site.set(&format!("{PODS}kube_version: 1.33.4"));
    site.apply();
    mark(&site, 1, "early");
    let authority = site.sh(1, AUTHORITY);
    site.sh(1, include_str!("kubespray-layout.sh"));
    eventually("kubeadm's pod serves", || {
        site.lab
            .host(1)
            .sh("! grep -qs 'initial-cluster-toke[n]' /proc/[0-9]*/cmdline && kubectl get --raw /readyz")
    });
    let theirs = format!("{PODS}kube_network_plugin: cni\n");
    site.set(&format!("{theirs}kube_version: 1.33.4"));
    site.wait_until_healthy();
    assert!(site.apply().text.contains("take over from Kubespray"));
    assert_eq!((marks(&site, 1), site.sh(1, AUTHORITY)), ("early".into(), authority.clone()));
    assert_whole(&site, 1, "1");

    site.set(&format!("{theirs}kube_version: 1.34.3"));
    site.apply();
    site.expect("certs rotate-ca --yes", 0);
    assert_ne!(site.sh(1, AUTHORITY), authority);

    let backup = file(&site, "backup.tar");
    site.expect(&format!("etcd backup {backup}"), 0);
    mark(&site, 1, "late");
    let seen = revision(&site, 1);
    site.expect(&format!("etcd restore --yes {backup}"), 0);
    assert_eq!(marks(&site, 1), "early");
    assert_no_stale_watch(&site, 1, seen);
    assert_whole(&site, 1, "1");
}
