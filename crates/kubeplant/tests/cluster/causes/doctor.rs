//! A running cluster is broken in one way after another. `doctor` must name the one cause each time.

use std::io::{BufRead, BufReader, Read};
use std::process::{Output, Stdio};

use kubeplant_lab::Fault;
use serde_json::{Value, json};

use super::{assert_says, cure};
use crate::site::{Run, Site, eventually, roles};

fn hosts() -> Site {
    Site::equipped(3, &roles(&[1, 2], &[1, 2, 3], &[3]))
}

fn cluster() -> Site {
    let site = hosts();
    site.apply();
    site
}

fn errors(run: &Run) -> Vec<&Value> {
    run.findings().into_iter().filter(|finding| finding["severity"] == "error").collect()
}

/// Waits until the fault has shown itself. Then it must be the only one that `doctor` reports.
#[track_caller]
pub(super) fn diagnosis(site: &Site, id: &str, hosts: &[&str]) -> Value {
    eventually(id, || {
        let run = site.run("doctor");
        match errors(&run)[..] {
            [finding] if finding["id"] == id && finding["hosts"] == json!(hosts) && run.code == Some(4) => {
                Ok(finding.clone())
            }
            _ => Err(run.text),
        }
    })
}

#[track_caller]
pub fn assert_recovers(site: &Site) {
    eventually("doctor finds nothing", || {
        let run = site.run("doctor");
        if run.code == Some(0) && run.findings().is_empty() { Ok(()) } else { Err(run.text) }
    });
}

/// Breaks the first of `hosts`. `doctor` must promise that `apply` repairs it, and `apply` must.
#[track_caller]
fn repaired(site: &Site, fault: &str, id: &str, hosts: &[&str], words: &[&str]) {
    site.sh(hosts[0][4..].parse().unwrap(), fault);
    let finding = diagnosis(site, id, hosts);
    assert_says(&finding, &[words, &["kubeplant apply`, which repairs this"]].concat());
    site.apply();
    assert_recovers(site);
}

#[test]
#[ignore = "slow"]
fn slow_doctor_names_the_cause_and_apply_repairs_it() {
    let site = cluster();
    site.assert_no_alarm(&["check", "doctor"]);
    another_installers_cluster_is_examined_too(&site);

    repaired(
        &site,
        "systemctl stop etcd",
        "etcd.no-quorum",
        &["node2", "node3"],
        &["1 of its 3 members", "so: cp.api-down on node1 and node2"],
    );
    repaired(
        &site,
        "echo ETCD_MAX_WALS=many >> /etc/etcd.env; systemctl restart --no-block etcd",
        "etcd.config-rejected",
        &["node3"],
        &["ETCD_MAX_WALS"],
    );
    repaired(
        &site,
        "echo net.ipv4.ip_forward=0 > /etc/sysctl.d/zz-cis.conf; sysctl -qp /etc/sysctl.d/zz-cis.conf",
        "net.forwarding-off",
        &["node3"],
        &["zz-cis.conf"],
    );
    repaired(
        &site,
        "mv /etc/kubernetes/manifests/kube-controller-manager.yaml /root/",
        "cp.controllers-down",
        &["node2"],
        &["is missing"],
    );

    a_report_gives_the_same_findings_and_no_secret(&site);
}

#[test]
fn slow_doctor_on_the_network() {
    let site = hosts();
    a_port_that_closes_during_the_run_is_named(&site);
    site.apply();
    a_sick_cluster_is_still_repaired(&site);
}

fn a_port_that_closes_during_the_run_is_named(site: &Site) {
    let mut child = site.command("apply --yes --output json").stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    stdout.read_line(&mut String::new()).unwrap();
    site.lab.inject(&Fault::drop_tcp([2380])).unwrap();
    let mut rest = Vec::new();
    stdout.read_to_end(&mut rest).unwrap();
    let run = Run::of(Output { status: child.wait().unwrap(), stdout: rest, stderr: Vec::new() });
    assert_eq!(run.code, Some(1), "{}", run.text);
    assert_says(run.finding("net.port-dropped"), &["tcp 2380: no answer", "security group"]);
    site.lab.heal().unwrap();
}

/// Without its records, the cluster is one at Kubespray's paths that kubeplant did not build.
/// It is left with one member stopped.
fn another_installers_cluster_is_examined_too(site: &Site) {
    (1..=3).for_each(|host| drop(site.sh(host, "mv /var/lib/kubeplant /var/lib/records")));
    let run = site.expect("doctor", 0);
    assert!(run.findings().is_empty(), "{}", run.text);
    site.sh(3, "systemctl stop etcd");
    let finding = diagnosis(site, "etcd.member-down", &["node3"]);
    assert!(!finding["fix"].to_string().contains("apply"), "{finding}");
    site.expect("apply --yes", 3).finding("host.leftover-install");
    (1..=3).for_each(|host| drop(site.sh(host, "mv /var/lib/records /var/lib/kubeplant")));
}

fn a_sick_cluster_is_still_repaired(site: &Site) {
    site.lab.inject(&Fault::Partition(3)).unwrap();
    assert_says(&diagnosis_of(site, "net.port-dropped", "etcd.member-down on node3"), &["node3"]);
    site.lab.heal().unwrap();
    assert_recovers(site);

    site.lab.inject(&Fault::Isolate(3)).unwrap();
    site.sh(2, "systemctl stop kubelet");
    let run = site.expect("apply --yes --timeout 2", 1);
    assert_eq!(run.finding("access.unreachable")["hosts"], json!(["node3"]));
    site.sh(2, "systemctl is-active kubelet");
    site.lab.heal().unwrap();
    assert_recovers(site);
}

/// Like `diagnosis`, for a fault that may be several findings of one kind.
#[track_caller]
fn diagnosis_of(site: &Site, id: &str, consequence: &str) -> Value {
    eventually(id, || {
        let run = site.run("doctor");
        let all = errors(&run);
        if all.iter().any(|finding| finding["id"] == id) && run.text.contains(&format!("so: {consequence}")) {
            Ok(json!(all))
        } else {
            Err(run.text)
        }
    })
}

fn a_report_gives_the_same_findings_and_no_secret(site: &Site) {
    site.sh(1, "echo https_proxy=http://ops:hunter2@192.0.2.1:9 >> /etc/environment; echo http_proxy=ops:open/sesame@192.0.2.1:9 TOKEN=sesame >> /etc/environment");
    site.sh(3, "systemctl stop kubelet; iptables -I INPUT -p tcp --dport 2379 -j DROP");
    site.set("containerd_registry_auth: [{registry: quay.io, username: ops, password: letmein99}]");
    let path = site.lab.dir().join("report.json");
    let live = site.expect(&format!("doctor --report {}", path.display()), 4);
    let report = std::fs::read_to_string(&path).unwrap();
    for secret in ["hunter2", "sesame", "letmein99", "PRIVATE KEY", "client-key-data"] {
        assert!(!report.contains(secret), "{secret}");
    }
    let mut replay = site.lab.outside(env!("CARGO_BIN_EXE_kubeplant"));
    let replayed = replay.args(["doctor", "--output", "json", "--from"]).arg(&path).output().unwrap();
    let events = String::from_utf8(replayed.stdout).unwrap();
    let findings: Vec<Value> = events
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|event| event["type"] == "finding")
        .collect();
    assert_eq!((replayed.status.code(), json!(findings)), (Some(4), json!(live.of_type("finding"))));
    assert_says(&json!(findings), &["--dport 2379 -j DROP", "node.kubelet-down", "proxy.captures-cluster"]);
}

#[test]
fn slow_doctor_on_the_node() {
    let site = cluster();
    let config =
        |edit: &str| format!("sed -i '{edit}' /etc/containerd/config.toml && systemctl restart containerd");
    repaired(&site, "systemctl stop containerd", "runtime.down", &["node3"], &["stopped"]);
    repaired(
        &site,
        &config("1a disabled_plugins = [\"io.containerd.grpc.v1.cri\"]"),
        "runtime.cri-disabled",
        &["node3"],
        &[],
    );
    repaired(
        &site,
        &config("s/SystemdCgroup = true/SystemdCgroup = false/"),
        "runtime.cgroup-mismatch",
        &["node3"],
        &["cgroupDriver"],
    );
    // While its unit runs, the pod network puts its routes and rules back by itself.
    repaired(
        &site,
        "systemctl stop kubeplant-routed; ip route flush proto 107",
        "cni.routes-missing",
        &["node3"],
        &["so: cni.pods-unreachable"],
    );

    site.pod(1, "tenant", 3, "", "");
    repaired(
        &site,
        "sysctl -qw net.bridge.bridge-nf-call-iptables=0",
        "cni.bridge-netfilter-off",
        &["node3"],
        &[],
    );
    repaired(
        &site,
        "ip -4 addr flush dev cni0 && ip addr add 203.0.113.1/24 dev cni0",
        "cni.stale-state",
        &["node3"],
        &["203.0.113.1"],
    );
    repaired(
        &site,
        "systemctl stop kubeplant-routed; iptables -F FORWARD && iptables -P FORWARD DROP",
        "cni.forward-drop",
        &["node3"],
        &["-P FORWARD DROP"],
    );

    // The host cannot have swap, so its list of swap areas is a stand-in, and apply is not asked to turn it off.
    site.sh(3, "echo '/swapfile file 1024 0 -2' >> /proc/swaps && systemctl restart kubelet");
    assert_says(
        &diagnosis(&site, "host.swap-on", &["node3"]),
        &["so: node.kubelet-down", "which repairs this"],
    );
    site.sh(3, "head -n 1 /proc/swaps > /root/swaps && cat /root/swaps > /proc/swaps");
    assert_recovers(&site);

    let renumber = |from: &str, to: &str| {
        site.sh(3, &format!("sysctl -qw net.ipv4.conf.eth0.promote_secondaries=1; ip addr add {to}/24 dev eth0 && ip addr del {from}/24 dev eth0"))
    };
    let inventory = std::fs::read_to_string(&site.inventory).unwrap();
    renumber("192.0.2.13", "192.0.2.113");
    std::fs::write(&site.inventory, inventory.replace("ansible_host=192.0.2.13", "ansible_host=192.0.2.113"))
        .unwrap();
    assert_says(
        &diagnosis(&site, "node.address-changed", &["node3"]),
        &["installed at 192.0.2.13", "192.0.2.113 on eth0"],
    );
    renumber("192.0.2.113", "192.0.2.13");
    std::fs::write(&site.inventory, inventory).unwrap();
    assert_recovers(&site);
}

/// Signs the certificate at $1 anew with the cluster's authority, so that it ended in 2021.
const EXPIRE: &str = "expire() { openssl x509 -in $1 -CA $ca.crt -CAkey $ca.key -not_before 20200101000000Z -not_after 20210101000000Z; }; ca=/etc/kubernetes/ssl/ca";

#[test]
fn slow_doctor_on_the_control_plane() {
    let site = cluster();
    let manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml";
    repaired(
        &site,
        &format!("sed -i 's/^    - kube-apiserver$/&\\n    - --bogus/' {manifest}"),
        "cp.bad-flag",
        &["node2"],
        &["--bogus"],
    );
    let in_kubeconfig = "c=/etc/kubernetes/scheduler.conf; sed -n 's/.*client-certificate-data: //p' $c | base64 -d > /root/old; \
                         sed -i \"s/client-certificate-data: .*/client-certificate-data: $(expire /root/old | base64 -w0)/\" $c";
    let in_kubelet = "k=/var/lib/kubelet/pki/kubelet-client-current.pem; { expire $k; openssl pkey -in $k; } > /root/new; cat /root/new > $k; systemctl restart kubelet";
    let serving = "a=/etc/kubernetes/ssl/apiserver.crt; expire $a > /root/new; cat /root/new > $a";
    repaired(
        &site,
        &format!("{EXPIRE}; {in_kubeconfig}; {in_kubelet}; {serving}"),
        "cert.expired",
        &["node2"],
        &["scheduler.conf", "apiserver.crt", "kubelet-client"],
    );
    let authority = site.sh(1, "cat /etc/kubernetes/ssl/ca.key");
    site.sh(
        3,
        &format!(
            "cat > /etc/kubernetes/ssl/ca.key <<END\n{authority}\nEND\n{EXPIRE}; {in_kubelet}; rm $ca.key"
        ),
    );
    repaired(&site, "true", "cert.expired", &["node3"], &["kubelet-client"]);

    site.set("supplementary_addresses_in_ssl_keys: [api.example.com]");
    repaired(&site, "true", "cert.san-missing", &["node1", "node2"], &["api.example.com"]);
}

#[test]
fn slow_doctor_on_dns() {
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    site.apply();
    site.kubectl(1, "-n kube-system scale deployment coredns --replicas=0");
    assert_says(&diagnosis(&site, "dns.down", &[]), &["which repairs this"]);
    site.apply();
    for (forward, id) in [("127.0.0.1", "dns.loop"), ("/dev/null", "dns.no-upstream")] {
        let corefile = format!(".:53 {{\\n  health\\n  ready\\n  forward . {forward}\\n  loop\\n}}");
        site.kubectl(
            1,
            &format!(
                "-n kube-system patch configmap coredns -p '{{\"data\": {{\"Corefile\": \"{corefile}\"}}}}'"
            ),
        );
        site.kubectl(1, "-n kube-system delete pods -l k8s-app=kube-dns");
        assert_says(&diagnosis_of(&site, id, "dns.down"), &["so: dns.down", "which repairs this"]);
        site.apply();
        assert_recovers(&site);
    }
}

#[test]
fn slow_doctor_on_etcd() {
    let site = cluster();
    site.sh(1, "etcdctl.sh member add ghost --learner --peer-urls https://192.0.2.99:2380");
    let finding = site.expect("doctor", 0).finding("etcd.ghost-member").clone();
    site.expect(&format!("{} --yes", super::remedy(&finding).strip_prefix("kubeplant ").unwrap()), 0);
    assert_recovers(&site);

    site.set("kube_apiserver_node_port_range: 2000-32767");
    site.expect("apply --yes", 2).finding("net.nodeport-shadow");
    site.expect("apply --yes --ignore net.nodeport-shadow", 0);
    site.kubectl(1, "create service nodeport shadow --tcp=80:80 --node-port=2380");
    let finding = diagnosis(&site, "net.nodeport-shadow", &["node1", "node2", "node3"]);
    assert_says(&finding, &["default/shadow"]);
    site.sh(1, super::remedy(&finding));
    site.set("{etcd_quota_backend_bytes: 16000000, kube_apiserver_node_port_range: 30000-32767}");
    site.apply();
    assert_recovers(&site);

    site.sh(1, "while head -c 1000000 /dev/zero | etcdctl.sh put filler; do :; done");
    let finding = diagnosis(&site, "etcd.quota-exceeded", &["node1", "node2", "node3"]);
    cure(&site, &finding);
    assert_recovers(&site);
}

#[test]
fn slow_doctor_on_the_pause_image() {
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    site.apply();
    let fault = "sed -i 's|/pause:.*\"|/pause:absent\"|' /etc/containerd/config.toml; systemctl restart containerd; \
                 kubectl -n kube-system delete pod -l k8s-app=kube-dns --wait=false";
    repaired(&site, fault, "image.sandbox-unreachable", &["node1"], &["pause:absent"]);
}
