//! Settings with which kube-vip could not work.

use crate::site::{Site, VARS};

const ON: &str = "kube_vip_enabled: true
kube_vip_controlplane_enabled: true
kube_vip_arp_enabled: true
kube_vip_address: 203.0.113.100
kube_proxy_strict_arp: true
loadbalancer_apiserver: {address: '{{ kube_vip_address }}', port: 6443}
";

/// The first of `lines` is on line 1, and each takes the place of its like.
fn site(lines: &str) -> Site {
    let name = |line: &str| line.split(':').next().map(String::from);
    let rest = ON.lines().filter(|line| lines.lines().all(|own| name(own) != name(line)));
    Site::with(&lines.lines().chain(rest).collect::<Vec<_>>().join("\n"))
}

#[test]
fn arp_and_bgp_pass() {
    let bgp = "kube_vip_bgp_enabled: true\nkube_vip_arp_enabled: false
kube_vip_bgppeers: ['203.0.113.1:65000::false', '[2001:db8::1]:65001']";
    for lines in
        ["kube_vip_interface: '{{ ansible_default_ipv4.interface }}'", "kube_vip_cp_detect: true", bgp]
    {
        let run = site(lines).check("");
        assert_eq!((run.status, run.findings()), (0, vec![]), "{lines}");
    }
}

#[test]
fn each_mistake_is_refused_at_its_line() {
    for (lines, said) in [
        ("kube_vip_enabled: true\nkube_vip_arp_enabled: false", "nothing would announce"),
        ("kube_vip_enabled: true\nkube_vip_controlplane_enabled: false", "no address to hold"),
        ("kube_vip_address:\nloadbalancer_apiserver:", "is not set"),
        ("kube_vip_address: api.example.com", "names are not resolved"),
        ("kube_vip_address: 198.51.100.11", "the address of a host"),
        ("kube_vip_address: 10.233.0.5", "no address that a host can have"),
        ("kube_vip_arp_enabled: true\nkube_proxy_strict_arp: false", "every node would answer"),
        ("loadbalancer_apiserver: {address: 203.0.113.100, port: 8443}", "forwards no port"),
        ("kube_vip_bgp_enabled: true", "no router"),
        ("kube_vip_bgppeers: [203.0.113.1]", "ADDRESS:AS"),
        ("kube_vip_image_tag: v0.8.9", "before 0.9"),
        ("kube_vip_leaseduration: 3", "must be above"),
        ("kube_vip_lb_enable: true", "kube-proxy would delete"),
        ("kube_vip_ddns_enabled: true", "not supported"),
    ] {
        let run = site(lines).check("");
        assert!(run.status == 2 && run.at(VARS, 1).to_string().contains(said), "{lines}: {run:?}");
    }
}

#[test]
fn a_routers_password_is_not_shown() {
    let site = site("kube_vip_bgppeers: ['203.0.113.1:65000:s3cret:perhaps']");
    for command in ["check --offline", "check --offline --output json", "inventory --list"] {
        let run = site.run(&format!("{command} -i hosts.ini"));
        let said = run.stdout + &run.stderr;
        assert!(said.contains("kube_vip_bgppeers") && !said.contains("s3cret"), "{said}");
    }
}
