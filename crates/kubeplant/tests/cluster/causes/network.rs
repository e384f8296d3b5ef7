//! Faults between the hosts. Each is refused before anything changes, and its printed fix cures it.

use kubeplant_lab::{Action, Fault, Protocol};

use super::{assert_clean, assert_says, cure, refusal, refusals, remedy};
use crate::site::{Site, roles};

#[test]
fn faults_between_the_hosts_are_named() {
    let site = Site::bare("network", 3, &roles(&[1, 2, 3], &[1, 2, 3], &[]));
    site.lab.add_remote_host().unwrap();
    site.assign(&roles(&[1, 2, 3], &[1, 2, 3], &[4]));
    site.assert_no_alarm(&["check"]);
    in_the_network(&site);
    in_a_hosts_firewall(&site);
    in_the_addresses(&site);
    in_the_routes(&site);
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
        ("iptables -t raw -A PREROUTING -p tcp --dport 2380 -j DROP".into(), "net.port-dropped", "iptables -t raw on node3"),
        ("iptables -t nat -A PREROUTING -p tcp --dport 6443 -j REDIRECT --to-ports 22".into(), "net.port-rejected", "another program answered"),
        (
            "iptables -N egress && iptables -A OUTPUT -j egress && iptables -A egress -p tcp --dport 2380 -j REJECT".into(),
            "net.port-rejected",
            "-A egress",
        ),
        ("iptables -A INPUT -p udp --dport 4789 -j DROP".to_owned(),
            "cni.overlay-blocked",
            "--dport 4789 -j DROP",
        ),
    ];
    for (rules, id, words) in cases {
        site.sh(3, &rules);
        let finding = refusal(site, id, &["node3"]);
        assert_says(&finding, &[words]);
        cure(site, &finding);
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
    site.sh(1, "nft flush ruleset && ip addr del 192.0.2.111/24 dev eth0");

    // A floating address that leads to the host is fine as access_ip; one that leads nowhere is not.
    site.assign(&roles(&[1, 2, 3], &[1, 2, 3], &[]));
    site.set("access_ip: \"{{ '192.0.2.112' if inventory_hostname == 'node2' else ansible_host }}\"");
    assert!(
        refusals(site)
            .iter()
            .any(|finding| finding["id"] == "inventory.address-not-local" && finding["hosts"][0] == "node2")
    );
    for host in 1..=3 {
        site.sh(host, "iptables -t nat -A OUTPUT -d 192.0.2.112 -j DNAT --to 192.0.2.12");
    }
    assert_clean(site);
    (1..=3).for_each(|host| drop(site.sh(host, "nft flush ruleset")));

    site.set(
        "ip: \"{{ {'node1': '192.0.2.12', 'node2': '192.0.2.11'}.get(inventory_hostname, ansible_host) }}\"",
    );
    let findings = refusals(site);
    assert!(
        findings.len() == 2 && findings.iter().all(|finding| finding["id"] == "inventory.stale-facts"),
        "{findings:#?}"
    );
    assert_says(&findings[0], &["ip is 192.0.2.12, but that address is now node2's"]);
    site.set("");
    assert_clean(site);
}

fn in_the_routes(site: &Site) {
    // Each host's default route leads into a private network with the same address, as in VirtualBox.
    for host in 1..=3 {
        site.sh(host, "ip link add nat0 type bridge && ip addr add 203.0.113.15/24 dev nat0 && ip link set nat0 up && ip route replace default via 203.0.113.2");
    }
    let inventory = std::fs::read_to_string(&site.inventory).unwrap();
    let without_ip: Vec<_> = inventory
        .lines()
        .map(|line| line.split(' ').filter(|word| !word.starts_with("ip=")).collect::<Vec<_>>().join(" "))
        .collect();
    std::fs::write(&site.inventory, without_ip.join("\n")).unwrap();
    let finding = refusal(site, "inventory.wrong-interface", &["node1", "node2", "node3"]);
    assert_eq!(remedy(&finding), "node1 ip=192.0.2.11\nnode2 ip=192.0.2.12\nnode3 ip=192.0.2.13");
    std::fs::write(&site.inventory, format!("{}\n[all]\n{}\n", without_ip.join("\n"), remedy(&finding)))
        .unwrap();
    assert_clean(site);

    site.set("kube_pods_subnet: 203.0.0.0/16");
    let finding = refusal(site, "inventory.cidr-overlap", &["node1", "node2", "node3"]);
    assert_says(&finding, &["203.0.113.0/24", "nat0"]);
    site.set(&format!("kube_pods_subnet: {}", finding["fix"].as_str().unwrap().rsplit(' ').next().unwrap()));
    assert_clean(site);

    site.sh(3, "ip route add blackhole 192.0.2.11");
    assert!(
        refusals(site)
            .iter()
            .all(|finding| finding["id"] == "net.route-missing" && finding["hosts"][0] == "node3")
    );
    site.sh(3, "ip route del blackhole 192.0.2.11 && ip route del default");
    cure(site, &refusal(site, "net.no-default-route", &["node3"]));
    assert_clean(site);
}
