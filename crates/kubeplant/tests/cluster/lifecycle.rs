//! One cluster through years of changes, with a client that must not notice.

use crate::client::{Client, SERVICE, assert_none_lost};
use crate::site::{Site, eventually, roles};

const SETTINGS: &str = "
event_ttl_duration: 2h
etcd_log_level: warn
kubelet_max_pods: 99
containerd_oom_score: 5
supplementary_addresses_in_ssl_keys: [api.example]
node_labels: {example.com/rack: a1}
";

#[test]
#[ignore = "slow"]
fn slow_a_cluster_grows_changes_upgrades_shrinks_and_is_restored() {
    let site = Site::start(4, &roles(&[1], &[1], &[1, 4]));
    site.set("kube_version: 1.33.4");
    site.apply();
    let client = Client::start(&site, 1, 4);

    let worker = site.processes([4]);
    site.assign(&roles(&[1, 2, 3], &[1, 2, 3], &[1, 2, 4]));
    site.apply();
    assert_eq!(site.sh(3, "etcdctl.sh member list | grep -c ', started.*false$'"), "3");
    assert!(site.processes([4])[0].lines().take(5).eq(worker[0].lines().take(5)));
    client.assert_served("growing");

    site.set(&format!("{SETTINGS}kube_version: 1.33.4"));
    site.apply();
    assert_eq!(
        site.kubectl(1, "get nodes -l example.com/rack=a1 -o jsonpath={.items[*].status.capacity.pods}"),
        "99 99 99 99"
    );
    client.assert_served("reconfiguring");

    site.sh(1, "kubectl -n kube-system get cm kube-proxy -o yaml | sed 's/strictARP: false/strictARP: true/' | kubectl replace -f -");
    assert!(site.expect("plan", 0).text.contains("undo the edits to kube-proxy's ConfigMap"));

    upgrades(&site);
    client.assert_served("upgrading");

    let served = || site.sh(2, "curl -skw '%{certs}' https://127.0.0.1:6443/readyz | grep Serial");
    let before = served();
    site.expect("certs renew --yes", 0);
    assert_ne!(served(), before);
    client.assert_served("renewing");

    site.expect("remove-node --yes node1,node2,node3", 3).finding("scale.quorum-at-risk");
    site.expect("remove-node node1", 3).finding("inventory.etcd-even");
    site.kill_after("remove-node --yes node1", "take node1 out of etcd");
    site.expect("remove-node --yes node1", 0);
    site.expect("plan", 0).finding("scale.removed-rejoins");
    site.assign(&roles(&[2, 3], &[2, 3], &[2, 4]));
    site.expect("apply --yes", 0);
    assert_eq!(site.kubectl(2, "get nodes -o jsonpath={.items[*].metadata.name}"), "node2 node3 node4");
    assert!(
        site.fails(1, "ls /etc/kubernetes || pgrep etcd")
            && site.fails(4, "grep 192.0.2.11 /etc/nginx/nginx.conf")
    );
    client.assert_served("removing the first control plane");

    let (written, backup) = (client.written(), site.lab.dir().join("backup.tar"));
    site.expect(&format!("etcd backup {}", backup.display()), 0);
    client.assert_served("backing up");
    site.lab.hosts().iter().for_each(|host| host.stop().unwrap());
    for _ in 5..=7 {
        site.lab.add_host().unwrap();
    }
    site.assign(&roles(&[5], &[5, 6, 7], &[5, 6]));
    let restore = format!("etcd restore --yes {}", backup.display());
    site.expect(&format!("{restore} -e kube_service_addresses=10.96.0.0/18"), 3).finding("setting.fixed");
    assert!(site.expect(&restore, 0).has_proved());
    assert_none_lost(&site, 5, &written);
    site.expect(
        "remove-node --yes node2 node3 node4 -e reset_nodes=false -e allow_ungraceful_removal=true",
        0,
    );
    eventually("the workload serves again", || {
        site.lab.host(6).sh(&format!("curl -fs -m 2 http://{SERVICE}/passwd"))
    });
    site.wait_until_healthy();
}

fn upgrades(site: &Site) {
    site.set(&format!("{SETTINGS}kube_version: 1.34.3"));
    let plan = site.expect("plan", 0);
    assert!(plan.text.contains("evict the pods on node4") && plan.text.contains("save a snapshot"));
    site.kill_after("apply --yes", "drain the node");
    site.apply();
    let versions = site.kubectl(
        1,
        "get nodes -o 'jsonpath={.items[*].status.nodeInfo.kubeletVersion}{.items[*].spec.unschedulable}'",
    );
    assert_eq!(versions, "v1.34.3 v1.34.3 v1.34.3 v1.34.3");
    let images = site.kubectl(1, "-n kube-system get pods -o jsonpath={.items[*].spec.containers[*].image}");
    assert!(!images.contains("1.33") && images.matches("v1.34.3").count() == 13, "{images}");
    site.sh(1, "etcdutl snapshot status $(ls /var/backups/kubeplant-upgrade-*/snapshot.db | head -n 1)");
    site.expect("apply --yes -e kube_version=1.33.4", 3).finding("upgrade.downgrade");
}
