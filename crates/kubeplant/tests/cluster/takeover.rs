//! Encryption at rest, and taking over a cluster with Kubespray's layout.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::site::{Site, eventually, roles};

const KEYS: &str = "/etc/kubernetes/ssl/secrets_encryption.yaml";
const KUBECTL: &str =
    "kubectl --kubeconfig /etc/kubernetes/admin.conf --server https://127.0.0.1:6443 --request-timeout=3s";

fn create_secret(site: &Site, name: &str) {
    site.kubectl(1, &format!("create secret generic {name} --from-literal=word=plain-to-see"));
}

fn is_encrypted(site: &Site, name: &str) -> bool {
    let stored = site.sh(1, &format!("etcdctl.sh get /registry/secrets/default/{name} | tr -cd '[:print:]'"));
    assert_ne!(stored.contains("k8s:enc:secretbox:v1:key:"), stored.contains("plain-to-see"), "{stored}");
    !stored.contains("plain-to-see")
}

fn can_read(site: &Site, control_plane: u32, name: &str) -> bool {
    site.kubectl(control_plane, &format!("get secret {name} -o jsonpath={{.data.word}} | base64 -d"))
        == "plain-to-see"
}

/// The longest time for which neither of the first two control planes gave the Secret while `work` ran.
fn longest_gap(site: &Site, secret: &str, work: impl FnOnce() + Send) -> Duration {
    let (lab, done) = (&site.lab, AtomicBool::new(false));
    std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let (mut answered, mut longest) = (Instant::now(), Duration::ZERO);
            while !done.load(Ordering::Relaxed) {
                let served =
                    (1..=2).any(|host| lab.host(host).sh(&format!("{KUBECTL} get secret {secret}")).is_ok());
                longest = longest.max(answered.elapsed());
                answered = if served { Instant::now() } else { answered };
                std::thread::sleep(Duration::from_secs(1));
            }
            longest
        });
        let worked = scope.spawn(work).join();
        done.store(true, Ordering::Relaxed);
        worked.unwrap();
        client.join().unwrap()
    })
}

#[test]
#[ignore = "slow"]
fn slow_a_cluster_with_kubesprays_layout_is_taken_over_grows_and_shrinks() {
    let site = Site::start(4, &roles(&[1, 2], &[1, 2, 3], &[3]));
    site.set("kube_encrypt_secret_data: true");
    site.apply();
    create_secret(&site, "early");
    assert!(is_encrypted(&site, "early"));
    site.pod(1, "kept", 3, "", "");
    let token = site.kubectl(1, "create token default");

    site.kubectl(1, "-n kube-system annotate deployment/coredns configmap/kube-proxy configmap/kubeadm-config kubeplant.io/digest-");
    for host in 1..=3 {
        site.sh(host, include_str!("kubespray-layout.sh"));
    }
    site.set("{kube_encrypt_secret_data: true, kube_network_plugin: cni}");
    for host in 1..=2 {
        eventually("the API server has its new flags", || {
            site.lab.host(host).sh(&format!(
                "grep -qs 'apiserver-coun[t]' /proc/[0-9]*/cmdline && {KUBECTL} get --raw /readyz"
            ))
        });
    }
    site.wait_until_healthy();

    let precious = || {
        let files = "cd /etc/kubernetes/ssl; cat ca.* front-proxy-ca.* sa.* secrets_* /etc/ssl/etcd/ssl/ca* | sha256sum";
        let pods = "get pods -A -l 'k8s-app notin (kube-proxy,kube-nginx),tier!=control-plane' \
                    -o 'jsonpath={.items[*].status.containerStatuses[*].containerID}'";
        [site.sh(1, files), site.sh(2, files), site.kubectl(1, pods), site.sh(3, "etcdctl.sh member list")]
    };
    let (before, key) = (precious(), site.sh(1, &format!("sed -n 's/.*secret: //p' {KEYS} | tr -d '\"'")));
    let plan = site.expect("plan -v", 0);
    assert!(plan.finding("takeover.left-running").to_string().contains("the pod network"));
    assert!(key.len() > 40 && !plan.text.contains(&key) && !plan.text.contains("c0ffee"), "{}", plan.text);
    site.expect("apply --yes -e kube_service_addresses=10.96.0.0/18", 3).finding("setting.fixed");

    let gap = longest_gap(&site, "early", || assert!(site.apply().has_proved()));
    eprintln!("the API was away for at most {gap:?}");
    assert!(gap < Duration::from_secs(15));
    assert_eq!(precious(), before);
    site.sh(2, "grep -q 'server: https://192.0.2.12:6443' /etc/kubernetes/admin.conf");
    site.sh(1, &format!("curl -fsk -H 'Authorization: Bearer {token}' https://127.0.0.1:6443/api"));

    // With the setting off, a new control plane still has to decrypt.
    site.set("{kube_encrypt_secret_data: false, kube_network_plugin: cni}");
    site.assign(&roles(&[4, 1, 2], &[1, 2, 3], &[3]));
    let network = site.sh(3, "sed 's/10.233.66/10.233.67/' /etc/cni/net.d/20-own.conflist");
    site.sh(
        4,
        &format!("mkdir -p /etc/cni/net.d; cat >/etc/cni/net.d/20-own.conflist <<'END'\n{network}\nEND"),
    );
    for host in 1..=3 {
        site.sh(host, "ip route add 10.233.67.0/24 via 192.0.2.14");
        site.sh(4, &format!("ip route add 10.233.{}.0/24 via 192.0.2.1{host}", 63 + host));
    }
    site.apply().finding("encryption.setting-overruled");
    assert!(can_read(&site, 4, "early"));
    assert_eq!(site.kubectl(4, "get node node4 -o jsonpath={.spec.podCIDR}"), "10.233.67.0/24");

    site.expect("certs renew --yes", 0);
    site.expect(&format!("etcd backup {}", crate::backups::file(&site, "backup.tar")), 0);
    site.expect("remove-node --yes node1", 0);
    assert!(can_read(&site, 2, "early"));
}

#[test]
#[ignore = "slow"]
fn slow_a_live_cluster_begins_to_encrypt() {
    let site = Site::start(2, &roles(&[1, 2], &[1], &[1]));
    site.apply();
    create_secret(&site, "early");
    site.set("kube_encrypt_secret_data: true");
    site.apply().finding("encryption.beginning");
    create_secret(&site, "late");
    assert!(!is_encrypted(&site, "early") && is_encrypted(&site, "late"));
    assert!(can_read(&site, 2, "early") && can_read(&site, 2, "late"));
}
