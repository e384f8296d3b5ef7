//! Changes that go wrong, budgets, reboots, defragmentation and a dead host.

use serde_json::json;

use crate::client;
use crate::site::{Site, eventually, roles};

#[test]
#[ignore = "slow"]
fn slow_a_cluster_is_maintained() {
    let site = Site::start(4, &roles(&[1], &[1, 2, 3], &[2, 4]));
    site.set("kubelet_max_pods: 77");
    site.apply();
    client::deploy(&site, 1);
    an_unset_variable_keeps_its_value(&site);
    what_fails_is_rolled_back(&site);
    etcd_is_defragmented(&site);
    hosts_are_drained_and_rebooted(&site);
    a_dead_worker_blocks_nothing_and_is_removed(&site);
}

fn an_unset_variable_keeps_its_value(site: &Site) {
    site.set("");
    let run = site.expect("apply", 0);
    assert!(run.changed() == 0 && run.finding("setting.kept").to_string().contains("kubelet_max_pods: 77"));
    site.set("kubelet_max_pods: 77");
}

fn what_fails_is_rolled_back(site: &Site) {
    let (untouched, files) = (site.processes([3, 4]), "cat /etc/etcd.env /etc/kubernetes/kubelet.env");
    let before = site.sh(1, files);
    for bad in
        [json!({"etcd_extra_vars": {"ETCD_MAX_WALS": "many"}}), json!({"kubelet_custom_flags": ["--bogus"]})]
    {
        let run = site.expect(&format!("apply --yes -e '{bad}'"), 1);
        assert!(run.text.contains("the change was rolled back"), "{}", run.text);
        assert_eq!((site.sh(1, files), site.processes([3, 4])), (before.clone(), untouched.clone()));
        site.wait_until_healthy();
    }
    site.expect("apply --yes -e '{\"supplementary_addresses_in_ssl_keys\": [\"https://api.example\"]}'", 2)
        .finding("setting.invalid");
    site.apply();
}

fn etcd_is_defragmented(site: &Site) {
    site.sh(1, "for i in $(seq 20); do head -c 700000 /dev/urandom | base64 | etcdctl.sh put ballast; done; etcdctl.sh del ballast");
    let answer: serde_json::Value =
        serde_json::from_str(&site.sh(1, "etcdctl.sh get health -w json")).unwrap();
    site.sh(1, &format!("etcdctl.sh compact --physical {}", answer["header"]["revision"]));
    let megabytes =
        |host| site.sh(host, "stat -c %s /var/lib/etcd/member/snap/db").parse::<u64>().unwrap() >> 20;
    assert_eq!(site.expect("etcd defrag --check", 0).changed(), 3);
    assert!((1..=3).all(|host| megabytes(host) > 15));
    site.expect("etcd defrag --yes", 0);
    assert!((1..=3).all(|host| megabytes(host) < 8));
}

fn hosts_are_drained_and_rebooted(site: &Site) {
    let line = "apply --yes --limit node2,node4 -e system_upgrade=true -e system_upgrade_reboot=always";
    site.kubectl(1, r#"patch pdb web --type merge -p '{"spec": {"minAvailable": 2}}'"#);
    eventually("the budget is spent", || {
        site.lab.host(1).sh("kubectl wait pdb/web --for=jsonpath={.status.desiredHealthy}=2")
    });
    site.expect(line, 3).finding("upgrade.drain-blocked");
    site.kubectl(1, r#"patch pdb web --type merge -p '{"spec": {"minAvailable": 1}}'"#);

    site.kubectl(1, "create pdb twin --selector app=web --min-available 1");
    assert!(site.expect(line, 3).finding("upgrade.drain-blocked").to_string().contains("more than one"));
    site.kubectl(1, "delete pdb twin");

    let boots = || [2, 4].map(|host| site.sh(host, "cat /proc/sys/kernel/random/boot_id"));
    let before = boots();
    std::thread::scope(|scope| {
        let run = scope.spawn(|| site.expect(line, 0));
        // A test host has no firmware to start it again.
        while !run.is_finished() {
            let off: Vec<_> = site.lab.hosts().into_iter().filter(|host| !host.is_running()).collect();
            assert!(off.len() <= 1);
            for host in off {
                let pods = format!("get pods --field-selector spec.nodeName={} -o name", host.name());
                assert_eq!(site.kubectl(1, &pods), "");
                host.start().unwrap();
            }
            std::thread::sleep(std::time::Duration::from_millis(300));
        }
    });
    assert!(boots().iter().zip(&before).all(|(now, before)| now != before));
    assert_eq!(site.kubectl(1, "get nodes -o jsonpath={.items[*].spec.unschedulable}"), "");
}

fn a_dead_worker_blocks_nothing_and_is_removed(site: &Site) {
    site.lab.host(4).stop().unwrap();
    site.kubectl(1, "wait --for=condition=Ready=Unknown node/node4 --timeout=120s");
    site.set("{kubelet_max_pods: 78, kube_proxy_sync_period: 20s}");
    let run = site.expect("apply --yes -T 2", 1);
    assert!(
        run.has_proved() && run.finding("access.unreachable")["hosts"] == json!(["node4"]),
        "{}",
        run.text
    );
    assert_eq!(site.kubectl(1, "get node node2 -o jsonpath={.status.capacity.pods}"), "78");

    site.expect("remove-node --yes -T 2 node4", 3).finding("scale.remove-dead-node");
    site.expect("remove-node --yes -T 2 node4 -e reset_nodes=false -e allow_ungraceful_removal=true", 0);
    site.assign(&roles(&[1], &[1, 2, 3], &[2]));
    site.apply();
    assert!(site.fails(2, "ip route | grep 192.0.2.14"));
}
