//! The second etcd, for events.

use crate::site::{Site, eventually, roles};

fn etcdctl(site: &Site, host: u32, port: u16, arguments: &str) -> String {
    site.sh(host, &format!("etcdctl.sh --endpoints https://127.0.0.1:{port} {arguments}"))
}

/// Makes an event, and sees which etcd has it.
fn holders(site: &Site, name: &str) -> Vec<u16> {
    let event = format!(
        "{{apiVersion: v1, kind: Event, metadata: {{name: {name}}}, involvedObject: {{namespace: default}}}}"
    );
    let create =
        format!("kubectl --kubeconfig /etc/kubernetes/admin.conf create -f - <<'END'\n---\n{event}\nEND");
    eventually("the API takes the event", || site.lab.host(1).sh(&create));
    let ask = |port: &u16| {
        let get = format!(
            "etcdctl.sh --endpoints https://127.0.0.1:{port} get --keys-only /registry/events/default/{name}"
        );
        site.lab.host(1).sh(&get).is_ok_and(|keys| keys.contains(name))
    };
    [2379, 2383].into_iter().filter(ask).collect()
}

#[test]
#[ignore = "slow"]
fn slow_events_have_an_etcd_that_follows_the_first() {
    let site = Site::start(3, &roles(&[1], &[1], &[1]));
    let members = || etcdctl(&site, 1, 2383, "member list").matches("started").count();
    site.set("etcd_events_cluster_enabled: true");
    assert!(site.apply().has_proved());
    assert_eq!(holders(&site, "first"), [2383]);
    site.expect("plan -e etcd_events_data_dir=/var/lib/other", 3).finding("setting.fixed");

    site.assign(&roles(&[1], &[1, 2, 3], &[1]));
    site.apply();
    assert!(
        members() == 3
            && etcdctl(&site, 3, 2383, "get --prefix --keys-only /registry/events").contains("first")
    );

    // One member loses its data, and then two do.
    let lose = |host: u32| site.sh(host, "systemctl stop etcd-events && rm -r /var/lib/etcd-events/member");
    lose(2);
    assert_eq!(site.expect("doctor", 4).finding("etcd.events-down")["hosts"], serde_json::json!(["node2"]));
    site.expect("reset --yes --limit node3", 3).finding("reset.quorum-at-risk");
    site.expect("certs rotate-ca --yes", 3).finding("cert.rotation-incomplete");
    site.apply();
    for host in [2, 3] {
        lose(host);
    }
    site.expect("etcd recover --yes", 0);
    assert!(members() == 3 && holders(&site, "second") == [2383]);
    site.sh(1, "ls /var/lib/etcd-events/member.replaced-*/wal");

    site.expect("certs rotate-ca --yes", 0);
    assert_eq!(holders(&site, "third"), [2383]);
    site.expect("remove-node node3 --yes", 0);
    assert!(members() == 2 && site.fails(3, "ls /var/lib/etcd-events || pgrep -x etcd"));

    site.assign(&roles(&[1], &[1, 2], &[1]));
    site.set("etcd_events_cluster_enabled: false");
    site.expect("apply --yes", 0);
    assert!(holders(&site, "fourth") == [2379] && site.fails(2, "systemctl cat etcd-events"));
}
