//! New certificates and new authorities.

use crate::client::{Client, assert_none_lost};
use crate::site::{Site, eventually, roles};

const AUTHORITIES: &str =
    "cd /etc/kubernetes/ssl; sha256sum ca.crt front-proxy-ca.crt /etc/ssl/etcd/ssl/ca.pem";

fn days_left(site: &Site, path: &str) -> i64 {
    let list = site.expect("certs list", 0);
    let rows = list.of_type("certificate");
    rows.iter().find(|row| row["path"] == path).unwrap()["days"].as_i64().unwrap()
}

#[test]
#[ignore = "slow"]
fn slow_the_authorities_are_rotated_while_the_cluster_serves() {
    let site = Site::start(4, &roles(&[1, 2], &[1, 2, 3], &[3, 4]));
    site.apply();
    let client = Client::start(&site, 1, 4);
    site.sh(1, "cp /etc/kubernetes/admin.conf /root/old.conf; cp /etc/kubernetes/ssl/ca.crt /root/old.crt");
    let before = site.sh(2, AUTHORITIES);

    site.kill_after("certs rotate-ca --yes", "take certificates from the new");
    site.expect("apply --yes", 3).finding("cert.rotation-unfinished");
    site.expect("certs rotate-ca --yes", 0).finding("cert.rotated");
    client.assert_served("rotating");
    assert_none_lost(&site, 2, &client.stop());

    let after = site.sh(2, AUTHORITIES);
    assert!(
        before.lines().zip(after.lines()).all(|(old, new)| old != new) && after == site.sh(1, AUTHORITIES)
    );
    assert!(site.fails(1, "kubectl --kubeconfig /root/old.conf get nodes"));
    // So a pod that knows only the old authority still trusts the API server.
    site.sh(1, "curl -fs --cacert /root/old.crt https://127.0.0.1:6443/readyz");
    let trusted = site.kubectl(
        1,
        "-n kube-system get configmap extension-apiserver-authentication -o jsonpath={.data.client-ca-file}",
    );
    assert_eq!(trusted, site.sh(1, "cat /etc/kubernetes/ssl/ca.crt"));
    assert_eq!(site.expect("plan --exit-code", 0).changed(), 0);
    site.pod(1, "later", 4, "", "");
    site.kubectl(2, "logs later");
    site.expect("doctor", 0);
}

#[test]
#[ignore = "slow"]
fn slow_certificates_and_authorities_that_have_run_out_are_replaced() {
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    let is_down = || site.lab.host(1).sh("! kubectl get nodes");
    site.expect("apply --yes -e kube_cert_validity_period=70s -e kube_ca_cert_validity_period=150s", 0);
    site.kubectl(1, "create configmap precious");
    site.set("{kube_cert_validity_period: 240h, kube_ca_cert_validity_period: 8760h}");

    eventually("the certificates have run out", is_down);
    assert!(days_left(&site, "/etc/kubernetes/ssl/apiserver.crt") < 0);
    site.expect("certs renew --yes", 0);
    site.kubectl(1, "get configmap precious");

    eventually("the authority has run out", is_down);
    site.expect("certs renew --yes", 3).finding("cert.expired");
    site.kill_after("certs rotate-ca --yes", "replace the authorities");
    site.expect("certs rotate-ca --yes", 0);
    site.kubectl(1, "get configmap precious");
    assert_eq!(days_left(&site, "/etc/kubernetes/ssl/apiserver.crt"), 9);

    site.set("{kube_cert_validity_period: 8760h, auto_renew_certificates: true, auto_renew_certificates_systemd_calendar: '2100-01-01'}");
    assert!(site.apply().has_proved());
    let server = || site.sh(1, "pgrep -x kube-apiserver");
    let before = server();
    site.sh(1, "systemctl is-active k8s-certs-renew.timer && systemctl start k8s-certs-renew");
    assert!(days_left(&site, "/etc/kubernetes/admin.conf") > 360 && server() != before);
    site.sh(1, "kubectl get configmap precious; cmp /etc/kubernetes/admin.conf /root/.kube/config");
    assert_eq!(site.expect("plan --exit-code", 0).changed(), 0);

    site.set("{auto_renew_certificates: true, auto_renew_certificates_systemd_calendar: monthly}");
    site.expect("apply --yes", 0);
    assert!(site.sh(1, "k8s-certs-renew.sh").contains("none is renewed"));
    site.expect("apply --yes -e auto_renew_certificates=false", 0);
    assert!(
        site.fails(1, "systemctl is-active k8s-certs-renew.timer || ls /usr/local/bin/k8s-certs-renew.sh")
    );
}
