//! An etcd that kubeplant does not manage. A first install lends it, from a host that then leaves the inventory.

use crate::backups::{mark, marks};
use crate::site::{Site, roles};

const EXTERNAL: &str = "etcd_deployment_type: external
etcd_external_endpoints: ['https://etcd:2379', 'https://192.0.2.13:2399']";

#[test]
#[ignore = "slow"]
fn slow_an_external_etcd_is_checked_used_and_left_alone() {
    let site = Site::start(3, &roles(&[1], &[3], &[]));
    site.kill_after("apply --yes", "start etcd");
    site.assign(&roles(&[1], &[1], &[]));
    site.expect("reset --yes", 0);
    site.assign(&roles(&[1], &[], &[]));
    site.set(EXTERNAL);
    let refusal = || site.expect("apply --yes", 3).finding("etcd.external-unusable").to_string();
    assert!(refusal().contains("/etc/etcd-client/") && refusal().contains("cannot be read"));
    for host in 1..=2 {
        for (from, to) in
            [("ca.pem", "ca.crt"), ("admin-node3.pem", "client.crt"), ("admin-node3-key.pem", "client.key")]
        {
            let text = site.sh(3, &format!("cat /etc/ssl/etcd/ssl/{from}"));
            site.sh(
                host,
                &format!("mkdir -p /etc/etcd-client; cat >/etc/etcd-client/{to} <<'END'\n{text}\nEND"),
            );
        }
    }
    assert!(refusal().contains("cannot resolve etcd"));
    for host in 1..=2 {
        site.sh(host, "echo 192.0.2.13 etcd >>/etc/hosts");
    }
    site.sh(3, "etcdctl.sh del --prefix /registry");
    let member = site.processes([3]);
    let run = site.expect("apply --yes", 0);
    assert!(run.has_proved() && run.finding("etcd.external-unusable")["severity"] == "warning");
    assert!(!run.text.contains("PRIVATE KEY") && site.fails(1, "ls /etc/ssl/etcd || ls /usr/local/bin/etcd"));
    mark(&site, 1, "early");
    site.expect("plan --exit-code", 0);
    site.expect("etcd backup /nonexistent/backup.tar", 2).finding("etcd.external");

    site.assign(&roles(&[1, 2], &[], &[]));
    site.expect("apply --yes", 0);
    site.expect("remove-node --yes node1", 0);
    site.assign(&roles(&[2], &[], &[]));
    site.expect("apply --yes -e '{kube_kubeadm_apiserver_extra_args: {etcd-prefix: /other}}'", 3)
        .finding("etcd.data-lost");

    site.expect("reset --yes", 0);
    site.expect("apply --yes", 3).finding("etcd.stale-data");
    site.sh(2, "mkdir /etc/kubernetes; cp -a /var/backups/kubeplant-reset-*/kubernetes/ssl /etc/kubernetes");
    site.expect("apply --yes", 0);
    assert_eq!((marks(&site, 2), site.processes([3])), ("early".into(), member));
}
