//! Faults between the hosts. Each is refused before anything changes, and its printed fix cures it.

use kubeplant_lab::{Action, Fault, Protocol};
use serde_json::{Value, json};

use crate::site::{Site, roles};

/// The one finding with which `apply` is refused.
#[track_caller]
fn refusal(site: &Site, id: &str, hosts: &[&str]) -> Value {
    let run = site.expect("apply --yes", 3);
    assert_eq!((run.findings().len(), &run.finding(id)["hosts"]), (1, &json!(hosts)), "{}", run.text);
    for host in site.lab.hosts() {
        assert!(host.sh("ls /var/lib/kubeplant || ls /etc/kubernetes").is_err());
    }
    run.finding(id).clone()
}

#[track_caller]
fn assert_clean(site: &Site) {
    let run = site.expect("check", 0);
    assert!(run.findings().is_empty(), "{}", run.text);
}

#[track_caller]
fn assert_says(finding: &Value, words: &[&str]) {
    for word in words {
        assert!(finding.to_string().contains(word), "no {word:?} in {finding}");
    }
}

#[test]
fn faults_between_the_hosts_are_named() {
    let site = Site::start(3, &roles(&[1, 2, 3], &[1, 2, 3], &[]));
    site.lab.add_remote_host().unwrap();
    site.assign(&roles(&[1, 2, 3], &[1, 2, 3], &[4]));
    assert_clean(&site);
    in_the_network(&site);
    in_a_hosts_firewall(&site);
    in_the_addresses(&site);
}

fn in_the_network(site: &Site) {
    let inject = |fault: Fault| site.lab.heal().and_then(|()| site.lab.inject(&fault)).unwrap();
    let ports = |action, ports: &[u16]| Fault::Ports {
        action,
        protocol: Protocol::Tcp,
        ports: ports.into(),
        from: vec![],
        to: vec![2],
    };

    inject(ports(Action::Drop, &[2379, 2380]));
    let words = [
        "node1 and node3 cannot reach etcd on node2",
        "192.0.2.12 tcp 2379 and 2380: no answer",
        "security group",
    ];
    assert_says(&refusal(site, "net.port-dropped", &["node2"]), &words);

    inject(ports(Action::Reject, &[6443]));
    assert_says(&refusal(site, "net.port-rejected", &["node2"]), &["the API server", "198.51.100.14"]);

    inject(Fault::drop_udp([4789]));
    assert_says(&refusal(site, "cni.overlay-blocked", &["node1", "node2", "node3", "node4"]), &["udp 4789"]);

    inject(Fault::MtuBlackHole { mtu: 1300, hosts: vec![] });
    assert_says(
        &refusal(site, "net.mtu-blackhole", &["node1", "node2", "node3", "node4"]),
        &["had 1300 bytes"],
    );

    inject(Fault::SourceCheck);
    assert_says(
        &refusal(site, "cni.source-filtered", &["node1", "node2", "node3"]),
        &["routed_always_vxlan: true"],
    );
    site.set("routed_always_vxlan: true");
    assert_clean(site);
    site.set("");
    site.lab.heal().unwrap();
}

fn in_a_hosts_firewall(site: &Site) {
    let nft = |hook: &str, rules: &str| {
        format!("nft 'table inet mine {{ chain guard {{ type filter hook {hook} priority 0; {rules}; }}; }}'")
    };
    let only_ssh = "iptables -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT && iptables -A INPUT -p tcp --dport 22 -j ACCEPT";
    let cases = [
        (
            nft("input", "tcp dport 2379-2380 reject with icmp type host-prohibited"),
            "net.port-rejected",
            "tcp dport 2379-2380 reject",
        ),
        (nft("output", "tcp dport 10250 drop"), "net.port-dropped", "inet mine guard: tcp dport 10250 drop"),
        (
            format!("{only_ssh} && iptables -A INPUT -p udp -j ACCEPT && iptables -P INPUT DROP"),
            "net.port-dropped",
            "iptables on node3 has the rule -P INPUT DROP",
        ),
        (
            "iptables -A INPUT -p udp --dport 4789 -j DROP".to_owned(),
            "cni.overlay-blocked",
            "--dport 4789 -j DROP",
        ),
    ];
    for (rules, id, words) in cases {
        site.sh(3, &rules);
        let finding = refusal(site, id, &["node3"]);
        assert_says(&finding, &[words]);
        site.sh(3, finding["fix"].as_str().unwrap().split_once('\n').unwrap().1);
        assert_clean(site);
        site.sh(3, "nft flush ruleset");
    }
}

fn in_the_addresses(site: &Site) {
    site.sh(1, "ip addr add 192.0.2.111/24 dev eth0 && iptables -t nat -A POSTROUTING -p tcp --dport 2380 -j SNAT --to 192.0.2.111");
    assert_says(
        &refusal(site, "net.source-rewritten", &["node1"]),
        &["add 192.0.2.111 to etcd_cert_alt_ips"],
    );
    site.set("etcd_cert_alt_ips: [192.0.2.111]");
    assert_clean(site);

    site.set("{etcd_cert_alt_ips: [192.0.2.111], ip: \"{{ '198.51.100.5' if inventory_hostname == 'node2' else ansible_host }}\"}");
    assert_says(&refusal(site, "inventory.address-not-local", &["node2"]), &["192.0.2.12 on eth0"]);
}
