//! IPv6 beside IPv4.

use crate::site::{Site, eventually, roles};

const PODS: &str = "fd85:ee78:d8a6:8607::1";

/// node1 and node2 share a subnet, and node3 joins from another.
#[test]
#[ignore = "slow"]
fn slow_pods_and_services_have_both_families_directly_and_through_the_tunnel() {
    let site = Site::start(2, &roles(&[1], &[1], &[1, 2]));
    site.set("ipv6_stack: true");
    assert!(site.expect("check", 3).finding("net.no-default-route").to_string().contains("ip6"));
    site.set("ipv6_stack: true\nip6: 2001:db8::{{ inventory_hostname[4:] }}");
    site.expect("check", 3).finding("inventory.address-not-local");
    site.set("ipv6_stack: true");

    // node2 has its route as if from a router's advertisement.
    let connect = |host: u32, subnet: u32, protocol: &str| {
        let address = format!("ip addr add 2001:db8:{subnet}::{host}/64 dev eth0 nodad");
        site.sh(host, &format!("{address} && ip -6 route add default via fe80::1 dev eth0 proto {protocol}"));
    };
    connect(1, 1, "static");
    connect(2, 1, "ra");
    assert!(site.apply().has_proved());
    site.assert_no_alarm(&["check", "doctor"]);
    assert_eq!(site.apply().changed(), 0);
    let accepts = |host| site.sh(host, "cat /proc/sys/net/ipv6/conf/eth0/accept_ra");
    assert_eq!([accepts(1), accepts(2)], ["1", "2"]);
    let node = site.kubectl(1, "get node node2 -o jsonpath='{.spec.podCIDRs} {.status.addresses}'");
    assert!(node.contains(&format!("{PODS}:100/120")) && node.contains("2001:db8:1::2"), "{node}");
    site.sh(2, "curl -gfs --cacert /etc/kubernetes/ssl/ca.crt https://[2001:db8:1::1]:6443/livez");
    for change in ["ipv6_stack=false", "kube_pods_subnet_ipv6=fd00::/112"] {
        site.expect(&format!("plan -e {change}"), 3).finding("setting.fixed");
    }

    // A pod leaves the cluster with its node's address.
    let pod = site.pod(1, "near", 2, "", "");
    site.sh(1, "ip6tables -I INPUT -p tcp --dport 22 ! -s 2001:db8:1::2 -j REJECT");
    site.sh(2, &Site::in_pod(&pod, "timeout 20 bash -c ': </dev/tcp/2001:db8:1::1/22'"));

    site.lab.add_remote_host().unwrap();
    connect(3, 2, "static");
    site.assign(&roles(&[1], &[1], &[1, 2, 3]));
    assert!(site.apply().has_proved());
    site.sh(1, "ip -6 route flush proto 107");
    let routes = || site.lab.host(1).sh("ip -6 route show proto 107 | grep -B9 kubeplant0");
    assert!(eventually("the routes are put back", routes).contains("via 2001:db8:1::2"));
    site.expect("plan --exit-code", 0);

    site.expect("reset --yes", 0);
    site.sh(1, "! ip -6 route | grep fd85 && ! ip6tables-save | grep KUBE");
}
