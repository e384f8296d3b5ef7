//! The ways to the API other than nginx on each node.

use crate::site::{Site, eventually, roles};

#[test]
#[ignore = "slow"]
fn slow_haproxy_takes_a_new_control_plane_without_a_restart() {
    let site = Site::start(3, &roles(&[1], &[3], &[3]));
    site.set("{loadbalancer_apiserver_type: haproxy, loadbalancer_apiserver_healthcheck_port: 8081}");
    site.apply();
    let worker = site.processes([3]);
    site.assign(&roles(&[1, 2], &[3], &[3]));
    site.apply();
    let task = |processes: &[String]| processes[0].lines().skip(5).map(String::from).collect::<Vec<_>>();
    assert!(task(&worker).iter().filter(|line| task(&site.processes([3])).contains(line)).count() >= 4);
    site.sh(3, "curl -fs http://127.0.0.1:8081/healthz");
    site.expect("plan -e loadbalancer_apiserver_type=nginx", 3).finding("setting.fixed");

    site.lab.host(1).stop().unwrap();
    site.sh(3, "for try in 1 2 3 4 5; do curl -fsk -m 10 https://127.0.0.1:6443/livez; done");
    site.lab.host(1).start().unwrap();
    site.expect("reset --yes", 0);
    assert!(site.fails(3, "ls /etc/haproxy/haproxy.cfg || pgrep haproxy"));
}

#[test]
#[ignore = "slow"]
fn slow_an_external_balancer_leads_the_workers_to_the_api() {
    let site = Site::start(2, &roles(&[1], &[1], &[2]));
    site.set("{loadbalancer_apiserver: {address: 192.0.2.1, port: 8443}, apiserver_loadbalancer_domain_name: api.example}");
    assert!(
        site.expect("check", 3).finding("cp.endpoint-unreachable").to_string().contains("does not resolve")
    );

    for host in [1, 2] {
        site.sh(host, "echo 192.0.2.1 api.example >> /etc/hosts");
    }
    assert_eq!(site.expect("check", 0).finding("cp.endpoint-unreachable")["severity"], "warning");
    crate::servers::balancer(&site, 8443, vec!["192.0.2.11:6443".parse().unwrap()]);
    assert!(site.apply().has_proved());
    site.assert_no_alarm(&["check"]);
    site.sh(2, "grep https://api.example:8443 /etc/kubernetes/kubelet.conf; test -z \"$(ls /etc/kubernetes/manifests)\"");
    site.sh(2, "for name in api.example 192.0.2.1; do curl -fs --cacert /etc/kubernetes/ssl/ca.crt https://$name:8443/livez; done");
    assert!(
        site.kubectl(1, "-n kube-system get configmap kube-proxy -o yaml")
            .contains("https://api.example:8443")
    );

    site.sh(2, "iptables -I OUTPUT -p tcp --dport 8443 -j REJECT --reject-with tcp-reset");
    eventually("doctor names the balancer", || {
        let run = site.run("doctor");
        run.findings()
            .first()
            .filter(|finding| finding["id"] == "cp.endpoint-unreachable")
            .map(drop)
            .ok_or(run.text)
    });
}
