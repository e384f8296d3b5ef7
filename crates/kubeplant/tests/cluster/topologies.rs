//! Roles spread over hosts and subnets.

use std::net::TcpListener;

use kubeplant_lab::Fault;

use crate::site::{Site, eventually, roles};

/// node1 is the control plane, node2 to node4 run etcd, node5 is a worker on another subnet, and node6 is the
/// bastion. The login is a user with a password, for sudo too.
#[test]
#[ignore = "slow"]
fn slow_etcd_on_its_own_hosts_and_a_worker_on_another_subnet_behind_a_bastion() {
    let site = Site::start(4, &roles(&[1], &[2, 3, 4], &[]));
    let (worker, bastion) = (site.lab.add_remote_host().unwrap(), site.lab.add_host().unwrap());
    site.assign(&roles(&[1], &[2, 3, 4], &[5]));
    for host in 1..=6 {
        site.sh(host, "useradd -m -G sudo ops && echo 'ops:s3cret word' | chpasswd && echo \"127.0.1.1 $(hostname)\" >> /etc/hosts");
    }
    let hosts = std::fs::read_to_string(&site.inventory).unwrap();
    std::fs::write(
        &site.inventory,
        format!("{hosts}\n[bastion]\nbastion ansible_host={}\n", bastion.address()),
    )
    .unwrap();
    site.set("{ansible_user: ops, ansible_password: s3cret word, ansible_become_password: s3cret word}");
    site.sh(5, "hostnamectl set-hostname fresh-image");

    let run = site.apply();
    site.assert_no_alarm(&["check", "doctor"]);
    assert!(run.has_proved() && !run.text.contains("s3cret"));
    site.sh(
        6,
        "journalctl -u ssh | grep -q 'Accepted password for ops' && test ! -e /var/lib/kubeplant-agent",
    );
    site.sh(2, &format!("journalctl -u ssh | grep -q 'for ops from {}'", bastion.address()));
    assert_eq!(site.sh(2, "ls /usr/local/bin | xargs"), "etcd etcdctl etcdctl.sh etcdutl");
    assert_eq!(site.sh(1, "ls /etc/ssl/etcd/ssl | xargs"), "ca.pem node-node1-key.pem node-node1.pem");
    assert_eq!(site.sh(5, "cat /etc/hostname"), "node5");

    worker.reboot().unwrap();
    assert!(
        eventually("the routes are back", || worker.sh("ip route show 10.233.64.0/24 | grep ."))
            .contains("dev kubeplant0")
    );
    site.sh(5, "ip route flush proto 107");
    eventually("the routes are put back", || worker.sh("ip route show 10.233.64.0/24 | grep ."));
    let pod = site.pod(1, "far", 5, "ports: [{containerPort: 80, hostPort: 8080}]", "");
    let dns = site.kubectl(1, "-n kube-system get pods -l k8s-app=kube-dns --field-selector spec.nodeName=node1 -o jsonpath={.items[0].status.podIP}");
    site.sh(5, &Site::in_pod(&pod, &format!("curl -sSf -m 20 http://{dns}:9153/metrics")));
    site.sh(5, &format!("iptables-save -t nat | grep -q 'dport 8080 -j DNAT --to-destination {pod}:80'"));

    let outside = site.lab.within(|| TcpListener::bind("192.0.2.1:0")).unwrap().unwrap();
    site.sh(
        5,
        &Site::in_pod(
            &pod,
            &format!("timeout 20 bash -c ': </dev/tcp/192.0.2.1/{}'", outside.local_addr().unwrap().port()),
        ),
    );
    assert_eq!(outside.accept().unwrap().1.ip(), worker.address());
}

#[test]
#[ignore = "slow"]
fn slow_one_host_grows_to_three_control_planes_and_a_worker() {
    let site = Site::start(4, &roles(&[1], &[1], &[1]));
    site.apply();
    site.kubectl(1, "create configmap kept");
    site.assign(&roles(&[3, 2, 1], &[3, 2, 1], &[1]));
    site.apply();
    assert_eq!(site.sh(3, "etcdctl.sh member list | grep -c 'started.*false$'"), "3");
    site.kubectl(3, "get configmap kept");

    eventually("the CoreDNS pod that was replaced has ended", || {
        let pods = site.kubectl(1, "get pods -n kube-system -l k8s-app=kube-dns --no-headers");
        if pods.lines().all(|pod| pod.contains(" Running ")) { Ok(()) } else { Err(pods) }
    });
    let before = site.processes(1..=3);
    site.assign(&roles(&[3, 2, 1], &[3, 2, 1], &[4, 1]));
    assert!(site.expect("apply --yes --limit node4", 0).has_proved());
    assert_eq!(site.processes(1..=3), before);
    assert_eq!(site.expect("plan --exit-code", 0).changed(), 0);
}

/// SSH comes over the first network, on which the hosts cannot reach each other. On the second, node2 is reached at a
/// floating address.
#[test]
#[ignore = "slow"]
fn slow_a_second_network_and_a_floating_address_carry_the_cluster() {
    let site = Site::start(2, &roles(&[1], &[2], &[1, 2]));
    let [one, two] = [1, 2].map(|host| site.lab.dir().join(format!("node{host}/net")).display().to_string());
    let cable = ["link", "add", "eth1", "netns", &one, "type", "veth", "peer", "name", "eth1", "netns", &two];
    assert!(site.lab.outside("ip").args(cable).status().unwrap().success());
    for host in [1, 2] {
        site.sh(host, &format!("ip addr add 203.0.113.{host}/24 dev eth1 && ip link set eth1 up"));
        site.sh(host, "iptables -t nat -A OUTPUT -d 203.0.113.102 -j DNAT --to 203.0.113.2");
    }
    site.lab.inject(&Fault::Partition(1)).unwrap();
    assert!(site.expect("check", 3).text.contains("203.0.113.2"));

    site.set(
        "ip: 203.0.113.{{ inventory_hostname[-1] }}
access_ip: \"{{ '203.0.113.102' if inventory_hostname == 'node2' else ip }}\"",
    );
    assert!(site.apply().has_proved());
    site.assert_no_alarm(&["check", "doctor"]);
    assert_eq!(site.kubectl(1, "get nodes -o jsonpath={..addresses[0].address}"), "203.0.113.1 203.0.113.2");
    assert!(site.sh(2, "etcdctl.sh member list").contains("https://203.0.113.102:2379"));
}
