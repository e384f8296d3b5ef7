//! Three control planes with etcd, and a worker.

use std::collections::BTreeSet;

use serde_json::json;

use crate::site::{Site, eventually, roles};

#[test]
fn three_control_planes_and_a_worker() {
    let site = Site::start(4, &roles(&[1, 2, 3], &[1, 2, 3], &[4]));
    installs_and_refuses_a_second_run(&site);
    a_second_apply_changes_nothing(&site);
    etcd_wants_certificates(&site);
    stock_kubeadm_works(&site);
    serves_without(&site, 1);
    comes_back_after_all_hosts_reboot(&site);
    one_member_can_be_reset_but_not_two(&site);
}

#[test]
#[ignore = "slow"]
fn slow_any_control_plane_may_stop_and_settings_roll_out() {
    let site = Site::start(4, &roles(&[1, 2, 3], &[1, 2, 3], &[4]));
    site.apply();
    for host in [2, 3] {
        serves_without(&site, host);
        site.lab.host(host).start().unwrap();
        site.wait_until_healthy();
    }
    site.set(
        "{etcd_log_level: warn, event_ttl_duration: 2h, kubelet_max_pods: 99, kube_proxy_sync_period: 20s}",
    );
    site.apply();
    for host in 1..=3 {
        site.sh(host, "pgrep -f 'kube-apiserver.*--event-ttl=2h' && grep -qz ETCD_LOG_LEVEL=warn /proc/$(pgrep -x etcd)/environ");
    }
    assert_eq!(site.kubectl(1, "get nodes -o jsonpath={.items[*].status.capacity.pods}"), "99 99 99 99");
}

fn installs_and_refuses_a_second_run(site: &Site) {
    let mut first = site.apply_until("prepare the system");
    let second = site.expect("apply --yes", 3);
    assert!(
        second.finding("run.locked")["message"].as_str().unwrap().contains(&format!("pid {}", first.id()))
    );
    assert!(first.wait().unwrap().success());

    assert_eq!(
        site.kubectl(2, "-n kube-system get service coredns -o jsonpath={.spec.clusterIP}"),
        "10.233.0.3"
    );
    assert_eq!(
        site.kubectl(2, "get nodes -o jsonpath={.items[*].spec.taints[*].effect}"),
        "NoSchedule NoSchedule NoSchedule"
    );
    let everything = site.kubectl(3, "get pods,services,endpointslices,secrets --all-namespaces");
    assert!(!everything.contains("proof") && !everything.contains("bootstrap-token"), "{everything}");
    assert!(site.fails(
        4,
        "ls /etc/kubernetes/ssl/*.key || ls /etc/ssl/etcd || ls /etc/kubernetes/bootstrap-kubelet.conf"
    ));
    site.sh(4, "grep https://127.0.0.1:6443 /etc/kubernetes/kubelet.conf");
}

fn a_second_apply_changes_nothing(site: &Site) {
    let files = "find /etc /usr/local /opt /var/lib/kubeplant -type f -printf '%p %T@\\n' | sort";
    let before = (site.processes(1..=4), site.sh(1, files), site.sh(4, files));
    let run = site.expect("apply", 0);
    assert_eq!((run.events.len(), run.changed()), (1, 0), "{}", run.text);
    assert_eq!((site.processes(1..=4), site.sh(1, files), site.sh(4, files)), before);
}

fn etcd_wants_certificates(site: &Site) {
    let curl = |port: u16, more: &str| {
        format!(
            "cd /etc/ssl/etcd/ssl && curl -sSf --http1.1 --cacert ca.pem {more} https://192.0.2.12:{port}/version"
        )
    };
    for port in [2379, 2380] {
        assert!(site.fails(1, &curl(port, "")));
        assert!(
            site.sh(1, &curl(port, "--cert member-node1.pem --key member-node1-key.pem"))
                .contains("etcdserver")
        );
    }
    let served = |host: u32| site.sh(host, ". /etc/etcd.env && cat $ETCD_CERT_FILE");
    assert_eq!((1..=3).map(served).collect::<BTreeSet<_>>().len(), 3);
}

fn stock_kubeadm_works(site: &Site) {
    assert!(!site.sh(2, "kubeadm certs check-expiration").contains("MISSING"));
    assert!(site.sh(2, "kubeadm upgrade plan $(kubeadm version -o short)").contains("Cluster version"));

    site.sh(4, "systemctl stop kubelet && rm -r /etc/kubernetes/kubelet.conf /etc/kubernetes/ssl/ca.crt /var/lib/kubelet/pki");
    site.kubectl(1, "delete node node4");
    let join = site.sh(3, "kubeadm token create --print-join-command");
    // The hosts have no kernel configuration to verify.
    site.sh(4, &format!("{join} --ignore-preflight-errors=SystemVerification"));
    // kubeadm returns once the kubelet has its certificate, which is before it registers.
    site.kubectl(1, "wait --for=create node/node4 --timeout=120s");
    site.kubectl(1, "wait --for=condition=Ready node/node4 --timeout=120s");
    site.apply();
    site.assert_no_alarm(&["check", "doctor"]);
    site.sh(4, "grep https://127.0.0.1:6443 /etc/kubernetes/kubelet.conf");
}

/// The worker starts a pod, which reaches a Service, while one control plane is off.
fn serves_without(site: &Site, stopped: u32) {
    site.lab.host(stopped).stop().unwrap();
    let other = stopped % 3 + 1;
    eventually("the API takes a write", || {
        site.lab
            .host(other)
            .sh(&format!("kubectl --request-timeout=5s label --overwrite node node4 without={stopped}"))
    });
    let pod = site.pod(other, &format!("without-{stopped}"), 4, "", "");
    eventually("a pod reaches CoreDNS", || {
        site.lab.host(4).sh(&Site::in_pod(&pod, "curl -sSf -m 2 http://10.233.0.3:9153/metrics"))
    });
    let status = site.expect("status -T 2", 4);
    assert_eq!(status.finding("access.unreachable")["hosts"], json!([format!("node{stopped}")]));
}

fn comes_back_after_all_hosts_reboot(site: &Site) {
    site.lab.hosts().iter().for_each(|host| host.stop().unwrap());
    site.lab.hosts().iter().for_each(|host| host.start().unwrap());
    site.wait_until_healthy();
    let pod = site.pod(1, "rebooted", 1, "", "");
    eventually("a pod reaches CoreDNS", || {
        site.lab.host(1).sh(&Site::in_pod(&pod, "curl -sSf -m 2 http://10.233.0.3:9153/metrics"))
    });
    assert_eq!(site.expect("plan --exit-code", 0).changed(), 0);
}

fn one_member_can_be_reset_but_not_two(site: &Site) {
    site.expect("reset --yes --limit node1,node2", 3).finding("reset.quorum-at-risk");
    let authority = site.sh(1, "cat /etc/kubernetes/ssl/ca.crt");
    site.expect("reset --yes --limit node1", 0);
    assert_eq!(site.sh(2, "etcdctl.sh member list").lines().count(), 2);
    assert!(site.apply().has_proved());
    assert_eq!(site.sh(1, "etcdctl.sh member list | grep -c 'started.*false$'"), "3");
    assert_eq!(site.sh(1, "cat /etc/kubernetes/ssl/ca.crt"), authority);
    site.kubectl(1, "get pod without-1");
}
