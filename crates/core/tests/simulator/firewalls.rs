//! What a host's firewall may stop, and to whom it is opened.

use kubeplant_core::plan::Limit;
use kubeplant_core::rules;
use kubeplant_core::world::firewall::Direction;
use kubeplant_core::world::{paths, readings};

use crate::cluster::Cluster;
use crate::support::Roles;
use crate::{ONE, STACKED, errors, installed};

#[test]
fn a_network_that_appends_its_rule_gets_past_a_policy_but_not_past_a_last_rule() {
    let (policy, last) = (":FORWARD DROP [0:0]\n", ":FORWARD ACCEPT [0:0]\n-A FORWARD -j REJECT\n");
    for (network, saved, is_refused) in [
        ("calico", policy, false),
        ("calico", last, true),
        ("flannel", last, true),
        ("routed", last, false),
        ("cni", policy, true),
    ] {
        let (spec, mut cluster) = (ONE.spec(&format!("kube_network_plugin: {network}")), Cluster::blank([1]));
        cluster.host("node1").readings.insert(readings::IPTABLES.into(), format!("*filter\n{saved}COMMIT\n"));
        let found = errors(rules::before_apply(&spec, &cluster.observe(&spec), &Limit::default()));
        assert_eq!(found.iter().any(|own| own.id == "cni.forward-drop"), is_refused, "{network}: {saved}");
    }
}

#[test]
fn a_host_that_has_left_the_inventory_but_not_the_cluster_is_not_shut_out() {
    let (cluster, whole) = (installed(STACKED), STACKED.spec(""));
    let fewer = Roles { control_plane: &[1], etcd: &[1], nodes: &[4] }.spec("");
    let mut world = cluster.observe(&whole);
    for host in &whole.hosts {
        let node = world.api.as_mut().unwrap().nodes.get_mut(&host.node_name).unwrap();
        node["status"]["addresses"] = serde_json::json!([{"type": "InternalIP", "address": host.ip}]);
    }
    for direction in [Direction::In, Direction::Out] {
        let [all, left] = [&whole, &fewer].map(|spec| {
            let openings = paths::openings(spec, &world, &spec.hosts[0], direction).into_iter();
            openings.map(|own| (own.port, own.peers)).collect::<Vec<_>>()
        });
        assert!(all.iter().any(|(port, _)| *port == 2380));
        assert_eq!(left, all);
    }
}
