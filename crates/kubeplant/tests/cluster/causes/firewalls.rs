//! The four firewalls that Debian has, each set to let in only SSH.

use std::net::TcpStream;
use std::time::Duration;

use kubeplant_lab::Roles;

use super::{assert_clean, assert_says, cure, refusals};
use crate::site::{Site, eventually, roles};

const NFTABLES: &str = "table inet filter {
  chain input { type filter hook input priority 0; policy drop; ct state established,related accept; iif lo accept; tcp dport 22 accept; }
  chain forward { type filter hook forward priority 0; policy drop; }
}";

/// Each host's firewall, with the commands that turn it on for good.
fn firewalls() -> [(u32, &'static str, String); 4] {
    [
        (1, "firewalld", "systemctl enable --now firewalld && firewall-cmd --state".into()),
        (2, "ufw", "ufw logging off; ufw allow 22/tcp && ufw --force enable && systemctl enable ufw".into()),
        (3, "nftables", format!("printf 'flush ruleset\\n%s\\n' '{NFTABLES}' > /etc/nftables.conf && systemctl unmask nftables && systemctl enable --now nftables")),
        (
            4,
            "iptables",
            "iptables -A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT && iptables -A INPUT -p tcp --dport 22 -j ACCEPT \
             && iptables -A INPUT -j REJECT --reject-with icmp-host-prohibited && iptables -P FORWARD DROP \
             && iptables-save > /etc/rules.v4 && printf '[Service]\\nType=oneshot\\nRemainAfterExit=yes\\nExecStart=iptables-restore /etc/rules.v4\\n\
             [Install]\\nWantedBy=multi-user.target\\n' > /etc/systemd/system/iptables.service && systemctl enable --now iptables"
                .into(),
        ),
    ]
}

fn walled(start: impl FnOnce(u32, &Roles) -> Site) -> Site {
    let site = start(4, &roles(&[1, 2], &[1, 2, 3], &[3, 4]));
    firewalls().iter().for_each(|(host, _, commands)| drop(site.sh(*host, commands)));
    site
}

#[test]
fn the_firewall_and_its_rule_are_named_and_the_printed_commands_open_it() {
    let site = walled(|hosts, roles| Site::bare("firewalls", hosts, roles));
    let findings = refusals(&site);
    for (host, name, _) in firewalls() {
        let own =
            |finding: &&serde_json::Value| finding["hosts"] == serde_json::json!([format!("node{host}")]);
        let port = findings
            .iter()
            .filter(own)
            .find(|finding| finding["id"].as_str().unwrap().starts_with("net.port-"));
        assert_says(
            port.unwrap_or_else(|| panic!("{findings:#?}")),
            &[&format!("{name} on node{host} has the rule"), "manage_firewall"],
        );
    }
    findings.iter().for_each(|finding| cure(&site, finding));
    assert_clean(&site);
}

/// What hardening and earlier use leave on hosts, none of which may stop an installation.
fn harden(site: &Site) {
    for host in 1..=4 {
        site.sh(
            host,
            "mount -t tmpfs -o noexec tmpfs /tmp && echo net.ipv4.ip_forward=0 > /etc/sysctl.d/zz-cis.conf",
        );
        site.sh(host, "echo https_proxy=http://192.0.2.1:9 >> /etc/environment && echo '/swapfile none swap sw,noauto 0 0' >> /etc/fstab");
        site.sh(
            host,
            if host < 3 { "echo nameserver 127.0.0.1 > /etc/resolv.conf" } else { ": > /etc/resolv.conf" },
        );
    }
    site.sh(3, "ip link add cni0 type bridge && ip addr add 203.0.113.1/24 dev cni0 && ip link set cni0 up");
    site.sh(3, "mkdir -p /etc/cni/net.d && echo '{\"cniVersion\": \"0.3.1\", \"name\": \"old\", \"plugins\": [{\"type\": \"flannel\"}]}' > /etc/cni/net.d/10-flannel.conflist");
    site.sh(4, "mkdir /etc/containerd && echo 'disabled_plugins = [\"cri\"]' > /etc/containerd/config.toml");
    site.sh(4, "sysctl -qw net.bridge.bridge-nf-call-iptables=0");
}

fn is_open_to_strangers(site: &Site, host: u32, port: u16) -> bool {
    let address = (site.lab.host(host).address(), port).into();
    site.lab.within(|| TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok()).unwrap()
}

fn managed() -> Site {
    let site = walled(Site::equipped);
    harden(&site);
    site.set("manage_firewall: true");
    let run = site.apply();
    let alarming =
        |finding: &&serde_json::Value| finding["severity"] != "note" && finding["id"] != "download.failed";
    assert!(run.has_proved() && !run.findings().iter().any(alarming), "{}", run.text);
    site
}

fn assert_healthy_and_closed(site: &Site) {
    let run = site.expect("doctor", 0);
    assert!(run.findings().iter().all(|finding| finding["id"] == "proxy.captures-cluster"), "{}", run.text);
    for (host, port) in [(1, 2379), (1, 6443), (2, 2380), (2, 6443), (3, 2379), (3, 10250), (4, 10250)] {
        assert!(
            is_open_to_strangers(site, host, 22) && !is_open_to_strangers(site, host, port),
            "node{host} tcp {port}"
        );
    }
    assert!(
        site.fails(4, "timeout 1 bash -c ': < /dev/tcp/192.0.2.11/2379'"),
        "a worker needs no way to etcd"
    );
}

#[test]
fn slow_managed_firewalls_open_only_to_the_cluster_and_close_on_reset() {
    let site = managed();
    assert_healthy_and_closed(&site);
    a_change_of_peers_takes_nothing_else_away(&site);
    a_host_that_may_send_nothing_reaches_its_pods(&site);
    the_openings_outlast_a_reload_and_a_reboot(&site);
    site.expect("reset --yes", 0);
    site.set("");
    let findings = refusals(&site);
    for (host, ..) in firewalls() {
        let is_closed = |finding: &serde_json::Value| {
            finding["hosts"][0] == format!("node{host}")
                && finding["id"].as_str().unwrap().starts_with("net.port-")
        };
        assert!(findings.iter().any(is_closed), "{findings:#?}");
        assert!(site.fails(host, "{ nft list ruleset; cat /etc/ufw/user.rules; ls -R /etc/firewalld; } | grep -i 'kubeplant\\|2379'"));
    }
}

/// A Node that the inventory does not have comes and goes.
fn a_change_of_peers_takes_nothing_else_away(site: &Site) {
    site.sh(1, "firewall-cmd --add-port=2222/tcp");
    let node = r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "stray"},
        "status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.77"}]}}"#;
    let lets_it_in = |host| !site.fails(host, "{ nft list ruleset; iptables-save; } | grep -q 192.0.2.77");
    site.kubectl(1, &format!("create -f - <<'END'\n{node}\nEND"));
    site.expect("apply --yes", 0);
    assert!((1..=4).all(lets_it_in));
    site.kubectl(1, "delete node stray");
    site.expect("apply --yes", 0);
    assert!(!(1..=4).any(lets_it_in));
    site.sh(1, "firewall-cmd --query-port=2222/tcp");
}

fn a_host_that_may_send_nothing_reaches_its_pods(site: &Site) {
    let output = "chain output { type filter hook output priority 0; policy drop; ct state established,related accept; }";
    site.sh(2, "ufw default deny outgoing");
    site.sh(3, &format!("echo 'table inet filter {{ {output}\n}}' | tee -a /etc/nftables.conf | nft -f -"));
    site.sh(4, "iptables -I OUTPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT && iptables -P OUTPUT DROP");
    site.expect("apply --yes", 0);
    for host in 2..=4 {
        site.sh(host, "timeout 5 bash -c ': < /dev/tcp/10.233.0.3/53'");
    }
    assert_eq!(site.run("plan --exit-code").code, Some(0));
    site.sh(2, "ufw default allow outgoing");
    site.sh(3, "sed -i '/hook output/s/policy drop/policy accept/' /etc/nftables.conf");
    site.sh(4, "iptables -P OUTPUT ACCEPT");
    site.sh(3, "systemctl stop nftables && systemctl start nftables");
    let is_back =
        "nft list ruleset | grep -q '\"kubeplant\"' && iptables -t nat -S | grep -q KUBEPLANT-POSTROUTING";
    eventually("a stop and a start of the firewall leave the rules", || {
        (!site.fails(3, is_back)).then_some(()).ok_or("no".to_owned())
    });
    site.expect("apply --yes", 0);
}

fn the_openings_outlast_a_reload_and_a_reboot(site: &Site) {
    let reloads =
        ["firewall-cmd --reload", "ufw reload", "systemctl reload nftables", "systemctl restart iptables"];
    (1..).zip(reloads).for_each(|(host, reload)| drop(site.sh(host, reload)));
    let is_healthy = || {
        Some(site.run("doctor"))
            .filter(|run| run.code != Some(0) || run.findings().len() > 1)
            .map_or(Ok(()), |run| Err(run.text))
    };
    eventually("the rules are back", is_healthy);
    site.lab.hosts().iter().for_each(|host| host.reboot().unwrap());
    eventually("the cluster is back", is_healthy);
    assert_healthy_and_closed(site);
}
