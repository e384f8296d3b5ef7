//! Hosts whose only IPv4 address is that of loopback.

use kubeplant_lab::Roles;

use crate::site::{Site, eventually, roles};

/// The hosts have no way to the lab's mirror, which is at an IPv4 address.
const ON: &str = "ipv4_stack: false\nipv6_stack: true\ndownload_run_once: true\nloadbalancer_apiserver_healthcheck_port: 8081";

fn connect(site: &Site, host: u32, subnet: u32) {
    let address = format!("ip addr add 2001:db8:{subnet}::1{host}/64 dev eth0 nodad");
    site.sh(
        host,
        &format!(
            "ip -4 addr flush dev eth0 && {address} && ip -6 route add default via 2001:db8:{subnet}::1"
        ),
    );
}

fn assign(site: &Site, roles: &Roles) {
    site.assign(roles);
    let text = std::fs::read_to_string(&site.inventory).unwrap();
    std::fs::write(
        &site.inventory,
        text.replace("192.0.2.", "2001:db8:1::").replace("198.51.100.", "2001:db8:2::"),
    )
    .unwrap();
}

/// node1 and node2 share a subnet, and node3 joins from another.
#[test]
#[ignore = "slow"]
fn slow_a_cluster_without_ipv4_is_checked_installed_grown_and_shrunk() {
    let first = roles(&[1], &[1], &[1, 2]);
    let site = Site::start(2, &first);
    let router = "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding && for n in 1 2; do ip addr add 2001:db8:$n::1/64 dev br$((n - 1)) nodad; done";
    assert!(site.lab.outside("sh").args(["-c", router]).status().unwrap().success());
    [1, 2].into_iter().for_each(|host| connect(&site, host, 1));
    assign(&site, &first);
    assert!(site.expect("check", 3).finding("inventory.ipv6-only").to_string().contains("ipv4_stack: false"));

    // The command that is printed for a firewall opens it.
    site.set(ON);
    site.sh(1, "ip6tables -A INPUT -p tcp --dport 6443 -j DROP");
    let refused = site.expect("check", 3);
    let command =
        refused.finding("net.port-dropped")["fix"].as_str().unwrap().lines().last().unwrap().to_owned();
    assert!(command.starts_with("ip6tables -I INPUT -s 2001:db8:1::12"), "{command}");
    site.sh(1, &command);
    site.expect("check", 0);
    site.sh(1, "ip6tables -F INPUT");

    assert!(site.apply().has_proved());
    site.assert_no_alarm(&["check", "doctor"]);
    let all = site.kubectl(
        1,
        "get nodes,pods,services -A -o jsonpath='{..podIP} {..clusterIP} {..addresses[0].address}'",
    );
    assert!(
        all.split_whitespace().all(|address| address.contains(':')) && all.contains("2001:db8:1::12"),
        "{all}"
    );
    for host in [1, 2] {
        site.sh(
            host,
            &format!("ip addr add 192.0.2.1{host}/24 dev eth0 && ip route add default via 192.0.2.1"),
        );
    }
    site.expect("plan -e ipv4_stack=true", 3).finding("setting.fixed");
    for host in [1, 2] {
        site.sh(host, "ip -4 addr flush dev eth0");
    }

    site.lab.add_remote_host().unwrap();
    connect(&site, 3, 2);
    assign(&site, &roles(&[1, 3], &[1, 2, 3], &[1, 2, 3]));
    assert!(site.apply().has_proved());
    site.sh(1, "ip -6 route flush proto 107");
    let routes = || site.lab.host(1).sh("ip -6 route show proto 107 | grep -B9 kubeplant0");
    assert!(eventually("the routes are put back", routes).contains("via 2001:db8:1::12"));

    site.expect(&format!("etcd backup {}", site.lab.dir().join("backup").display()), 0);
    site.expect("remove-node node1 --yes", 0);
    assign(&site, &roles(&[3], &[2, 3], &[2, 3]));
    assert!(site.expect("apply --yes", 0).has_proved());
    site.expect("plan --exit-code", 0).finding("inventory.etcd-even");
    site.sh(1, "! ip -6 route | grep fd85 && ! ip6tables-save | grep KUBE");
}
