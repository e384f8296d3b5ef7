//! kube-vip, whose program the test packs into an image.

use std::sync::{Arc, Mutex};

use crate::servers;
use crate::site::{Site, eventually, roles};

const API: &str = "192.0.2.100";
const SERVICE: &str = "192.0.2.101";

/// The lines that turn it on. `None` without the program.
fn start(hosts: u32, roles: &kubeplant_lab::Roles) -> Option<(Site, String)> {
    let program = servers::released_file("kube-vip")?;
    let site = Site::start(hosts, roles);
    let registry = servers::registry(&site, &program);
    let mirror = |server: &str| format!("{{prefix: '{server}', mirrors: [{{host: 'http://{server}'}}]}}");
    let lines = format!(
        "containerd_registries_mirrors: [{}, {}]\ngithub_image_repo: {registry}\nkube_vip_enabled: true
kube_vip_controlplane_enabled: true\nkube_vip_services_enabled: true\nkube_vip_address: {API}\n",
        mirror("192.0.2.1:5000"),
        mirror(registry),
    );
    Some((site, lines))
}

fn holds(site: &Site, host: u32, address: &str) -> bool {
    !site.sh(host, &format!("ip -o address show to {address}/32")).is_empty()
}

/// The one control plane that has the address.
fn holder(site: &Site, address: &str) -> u32 {
    eventually("one host has the address", || {
        let holders: Vec<u32> = [1, 2].into_iter().filter(|host| holds(site, *host, address)).collect();
        if let [only] = holders[..] { Ok(only) } else { Err(holders) }
    })
}

fn answers(site: &Site, host: u32) {
    let ask = format!("curl -fsS -m 2 --cacert /etc/kubernetes/ssl/ca.crt https://{API}:6443/livez");
    eventually("the API answers at the address", || site.lab.host(host).sh(&ask));
}

/// Puts CoreDNS behind a Service with an address of kube-vip's.
fn expose(site: &Site) {
    let service = "--name outside --type LoadBalancer --port 80 --target-port 8080";
    site.kubectl(
        1,
        &format!("-n kube-system expose deployment coredns {service} --load-balancer-ip {SERVICE}"),
    );
}

#[test]
#[ignore = "slow"]
fn slow_kube_vip_fails_over_outlives_new_certificates_and_leaves_with_its_host() {
    let Some((site, on)) = start(3, &roles(&[1, 2], &[3], &[3])) else { return };
    // The hosts share few cores, and a leader that is starved gives up.
    let patient = "kube_vip_leaseduration: 15\nkube_vip_renewdeadline: 10\nkube_vip_retryperiod: 2";
    site.set(&format!(
        "{on}{patient}\nkube_vip_arp_enabled: true\nloadbalancer_apiserver: {{address: {API}}}"
    ));
    assert_eq!(site.expect("check", 0).findings(), [&serde_json::Value::Null; 0]);
    assert!(site.apply().has_proved());
    site.sh(3, &format!("grep https://{API}:6443 /etc/kubernetes/kubelet.conf"));
    expose(&site);
    holder(&site, SERVICE);
    eventually("the Service answers", || {
        site.lab
            .outside("curl")
            .args(["-fsm2", &format!("{SERVICE}/health")])
            .output()
            .map_err(drop)
            .and_then(|said| if said.stdout == b"OK" { Ok(()) } else { Err(()) })
    });

    let programs = || [1, 2].map(|host| site.lab.host(host).sh("pgrep -x kube-vip").ok());
    let before = programs();
    site.expect("certs renew --yes", 0);
    assert!(programs().iter().zip(&before).all(|(now, before)| now != before));
    // From here on the old kubeconfigs are refused, so only one with the new can lead.
    site.expect("certs rotate-ca --yes", 0);
    answers(&site, 3);
    let first = holder(&site, API);
    site.lab.host(first).stop().unwrap();
    answers(&site, 3);
    let second = 3 - first;
    assert!(holds(&site, second, API));

    site.lab.host(first).start().unwrap();
    site.wait_until_healthy();
    site.expect(&format!("remove-node node{second} --yes"), 0);
    assert!(!holds(&site, second, API) && !holds(&site, second, SERVICE));
    answers(&site, 3);
    site.expect("reset --yes", 0);
    assert!(!holds(&site, first, API) && !holds(&site, first, SERVICE));
}

#[test]
#[ignore = "slow"]
fn slow_kube_vip_announces_with_bgp_rolls_back_and_gives_its_addresses_up() {
    let Some((site, on)) = start(1, &roles(&[1], &[1], &[1])) else { return };
    let heard = Arc::new(Mutex::new(Vec::new()));
    servers::router(&site, heard.clone());
    let announced = |address: &str| {
        let route = [&[32][..], &address.parse::<std::net::Ipv4Addr>().unwrap().octets()].concat();
        let is_heard = || heard.lock().unwrap().windows(5).any(|bytes| bytes == route);
        eventually("the router has the route", || is_heard().then_some(()).ok_or(()));
    };
    site.set(&format!("{on}kube_vip_bgp_enabled: true\nkube_vip_bgppeers: ['192.0.2.1:65000::false']"));
    site.apply();
    expose(&site);
    [API, SERVICE].into_iter().for_each(announced);

    site.expect("plan -e kube_vip_interface=absent0", 3).finding("vip.no-link");
    site.sh(1, "ip link add down0 type veth peer name down1");
    let failure = site.expect("apply --yes -e kube_vip_interface=down0", 1);
    let failure = failure.finding("vip.not-running").to_string();
    assert!(failure.contains("down0") && failure.contains("rolled back"), "{failure}");
    answers(&site, 1);

    site.expect("apply --yes -e kube_vip_enabled=false", 0);
    assert!(!holds(&site, 1, API) && !holds(&site, 1, SERVICE) && site.fails(1, "pgrep -x kube-vip"));
    site.apply();
    eventually("the host has the Service's address", || holds(&site, 1, SERVICE).then_some(()).ok_or(()));
    site.expect("reset --yes", 0);
    assert!(!holds(&site, 1, API) && !holds(&site, 1, SERVICE));
}
