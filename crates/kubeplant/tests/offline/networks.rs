//! Dual stacks and route reflectors that could not work.

use crate::site::{HOSTS, Site, VARS, text};

#[test]
fn a_dual_stack_passes_under_either_name() {
    for variables in ["ipv6_stack: true", "enable_dual_stack_networks: true", "ip6: unused"] {
        let run = Site::with(variables).check("");
        assert_eq!((run.status, run.findings()), (0, vec![]), "{variables}");
    }
}

#[test]
fn a_faulty_dual_stack_is_refused_at_its_line() {
    let cases = [
        ("ipv4_stack: false", "setting.incompatible"),
        ("ip6: 192.0.2.1", "setting.invalid"),
        ("kube_pods_subnet_ipv6: 10.0.0.0/16", "setting.invalid"),
        ("kube_pods_subnet_ipv6: fd00::/64", "setting.invalid"),
        ("kube_service_addresses_ipv6: fd00::/64", "setting.invalid"),
        ("ip6: fe80::1", "setting.invalid"),
        ("ip6: 2001:db8::1", "setting.invalid"),
        ("cilium_pool_mask_size_ipv6: 64\nkube_network_plugin: cilium", "setting.incompatible"),
        ("kube_network_node_prefix_ipv6: 255", "setting.invalid"),
        ("kube_network_node_prefix_ipv6: 112", "inventory.pod-range-small"),
        ("kube_network_node_prefix_ipv6: 124", "inventory.node-range-small"),
        ("kube_service_addresses_ipv6: fd85:ee78:d8a6:8607::1:1000/116", "inventory.cidr-overlap"),
        (
            "kube_pods_subnet_ipv6: 2001:db8::/112\nip6: 2001:db8::{{ inventory_hostname[4:] }}",
            "inventory.cidr-overlap",
        ),
        ("kube_pods_subnet_ipv6: fd00::/116\nkube_network_plugin: routed", "inventory.pod-range-small"),
        ("calico_pool_cidr_ipv6: fd00::/112", "setting.incompatible"),
        ("calico_pool_blocksize_ipv6: 112", "setting.incompatible"),
        ("calico_vxlan_mode_ipv6: Never", "setting.incompatible"),
    ];
    for (lines, id) in cases {
        let run = Site::with(&format!("ipv6_stack: true\n{lines}\n")).check("");
        assert_eq!((run.status, text(&run.at(VARS, 2)["id"])), (2, id), "{lines}");
    }
    for line in ["manage_firewall: true", "kube_network_plugin: canal", "kube_network_plugin: kube-router"] {
        let run = Site::with(&format!("ipv6_stack: true\n{line}\n")).check("");
        assert_eq!(run.at(VARS, 1)["id"], "setting.incompatible", "{line}");
    }
}

#[test]
fn route_reflectors_need_bgp_an_id_and_to_serve_every_node() {
    let check = |own: &str, variables: &str| {
        Site::new(&[("hosts.ini", &format!("{HOSTS}[calico_rr]\nnode3 {own}\n")), (VARS, variables)])
            .check("")
    };
    let (id, bird) = ("cluster_id=1.0.0.1", "calico_network_backend: bird\n");
    let run = check(id, bird);
    assert_eq!((run.status, run.findings()), (0, vec![]));
    for (run, said) in [
        (check(id, ""), "must be bird"),
        (check("", bird), "is not set for the route reflector node3"),
        (check(&format!("{id} calico_rr_id=one calico_group_id=a"), bird), "leaves node1 without"),
        (
            check(
                "calico_group_id=a\nnode4 calico_group_id=b",
                &format!("{bird}cluster_id: 1.0.0.1\ncalico_rr_id: one"),
            ),
            "of two groups",
        ),
        (check(id, "kube_network_plugin: flannel"), "no node would peer"),
        (Site::with("peer_with_calico_rr: true").check(""), "has no hosts"),
    ] {
        assert!(run.status == 2 && run.stdout.contains(said), "{run:?}");
    }
}
