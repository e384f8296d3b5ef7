//! Each operation with a second etcd for events.

use kubeplant_core::layout::*;
use kubeplant_core::spec::Spec;

use crate::cluster::Cluster;
use crate::disasters::{backup_of, recover, restore};
use crate::events_model::LOG;
use crate::host::Life;
use crate::removal::remove;
use crate::support::Roles;
use crate::{ONE, STACKED, apply, installed, interrupting_often, stays_available};

fn with_events(roles: Roles, more: &str) -> Spec {
    roles.spec(&format!("etcd_events_cluster_enabled: true\n{more}"))
}

fn live(spec: &Spec) -> Cluster {
    let mut cluster = Cluster::blank(1..=4);
    apply(&mut cluster, spec, 0, &mut |_| {});
    cluster
}

/// No API server sends events to an etcd that does not serve.
fn takes_events(cluster: &Cluster) {
    let mut pods = cluster.hosts.values().filter_map(|host| host.static_pods.as_ref());
    assert!(!cluster.events_serving().is_empty() || !pods.any(|pods| pods.contains("/events#https://")));
}

fn lose_data(cluster: &mut Cluster, name: &str) {
    cluster.host(name).service(EVENTS_UNIT).life = Life::Stopped;
    cluster.host(name).files.retain(|path, _| !path.starts_with("/var/lib/etcd-events/"));
}

#[test]
fn it_is_turned_on_and_off_on_a_live_cluster() {
    let spec = with_events(STACKED, "");
    let promise = |cluster: &Cluster| {
        takes_events(cluster);
        stays_available(cluster)
    };
    interrupting_often(&installed(STACKED), promise, |cluster, seed, watch| {
        apply(cluster, &spec, seed, watch);
        assert_eq!(cluster.events_serving().len(), 3);
    });
    let mut cluster = live(&spec);
    apply(&mut cluster, &STACKED.spec("etcd_events_cluster_enabled: false"), 0, &mut |cluster| {
        promise(cluster)
    });
    let host = &cluster.hosts["node2"];
    assert!(!host.has(EVENTS_ENV) && !host.has(LOG));
    assert!(host.tree("/var/lib/etcd-events").iter().any(|path| host.text(path) == Some("events")));
}

#[test]
fn slow_it_grows_changes_and_shrinks_with_quorum() {
    let spec = with_events(STACKED, "");
    interrupting_often(&live(&with_events(ONE, "")), takes_events, |cluster, seed, watch| {
        apply(cluster, &spec, seed, watch);
        assert_eq!(cluster.events_serving().len(), 3);
    });
    let (mut start, tuned) = (live(&spec), with_events(STACKED, "etcd_snapshot_count: 9"));
    interrupting_often(&start, takes_events, |cluster, seed, watch| {
        remove(cluster, &spec, &["node1"], seed, watch);
        assert!(cluster.events.len() == 2 && !cluster.hosts["node1"].has(LOG));
    });
    lose_data(&mut start, "node2");
    interrupting_often(&start, takes_events, |cluster, seed, watch| {
        apply(cluster, &tuned, seed, watch);
        assert_eq!(cluster.events_serving().len(), 3);
    });
}

#[test]
fn slow_it_is_founded_anew_after_a_restore_or_a_lost_quorum() {
    let spec = with_events(STACKED, "");
    let mut start = live(&spec);
    let backup = backup_of(&start, &spec);
    interrupting_often(
        &start,
        |_| {},
        |cluster, seed, watch| {
            restore(cluster, &spec, &backup, seed, watch);
            assert_eq!(cluster.events_serving().len(), 3);
        },
    );
    ["node1", "node2"].iter().for_each(|name| lose_data(&mut start, name));
    recover(&mut start, &spec, 0, &mut |_| {});
    assert_eq!(start.events_serving().len(), 3);
}
