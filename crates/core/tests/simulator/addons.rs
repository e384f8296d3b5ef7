//! Kubespray's defaults, and the add-ons that come and go.

use kubeplant_core::layout::*;
use kubeplant_core::plan::{self, Action, Limit};

use crate::cluster::Cluster;
use crate::support::Roles;
use crate::{apply, installed, interrupting_often};

const PAIR: Roles = Roles { control_plane: &[1], etcd: &[1], nodes: &[2] };
const STOCK: &str = "kube_network_plugin: calico
kube_proxy_mode: ipvs
enable_nodelocaldns: true
enable_dns_autoscaler: true
resolvconf_mode: host_resolvconf
kubelet_rotate_server_certificates: true
kubernetes_audit: true
metallb_enabled: true
";

fn names(cluster: &Cluster) -> Vec<&str> {
    cluster.api.addons.keys().map(String::as_str).collect()
}

#[test]
fn an_install_with_calico_goes_on_from_any_point_and_never_takes_its_own_network_for_anothers() {
    let spec = PAIR.spec(STOCK);
    interrupting_often(
        &Cluster::blank(PAIR.hosts()),
        |_| {},
        |cluster, seed, watch| {
            apply(cluster, &spec, seed, watch);
            assert_eq!(
                names(cluster),
                ["csr-approver", "dns-autoscaler", "metallb", "network", "nodelocaldns"]
            );
            let worker = &cluster.hosts["node2"];
            assert!(
                worker.text(KUBELET_CONFIG).unwrap().contains("169.254.25.10")
                    && worker.has(KUBELET_SERVER_CERT)
            );
            assert!(
                !worker.has(ROUTED_SCRIPT) && worker.images.iter().any(|image| image.contains("calico/node"))
            );
        },
    );
}

#[test]
fn pods_are_sent_to_a_new_cache_only_once_it_runs_and_it_outlives_its_switch() {
    let mut cluster = installed(PAIR);
    let asks_cache =
        |cluster: &Cluster| cluster.hosts["node2"].text(KUBELET_CONFIG).unwrap().contains("169.254.25.10");
    let spec = PAIR.spec("enable_nodelocaldns: true\nlocal_path_provisioner_enabled: true");
    apply(&mut cluster, &spec, 0, &mut |cluster| {
        assert!(!asks_cache(cluster) || names(cluster).contains(&"nodelocaldns"))
    });
    assert!(asks_cache(&cluster));

    let spec = PAIR.spec("");
    let plan = plan::apply(&spec, &cluster.observe(&spec), &Limit::default());
    let removals = plan.actions().filter_map(|action| match action {
        Action::RemoveAddon { name, prune } => Some((name.as_str(), *prune)),
        _ => None,
    });
    assert_eq!(Vec::from_iter(removals), [("local-path", true), ("nodelocaldns", false)]);
    apply(&mut cluster, &spec, 1, &mut |_| {});
    assert!(!asks_cache(&cluster) && names(&cluster).is_empty());
}

#[test]
fn an_add_on_that_another_installer_put_there_is_left_alone() {
    let (mut cluster, spec) = (installed(PAIR), PAIR.spec("metallb_enabled: true"));
    cluster.api.foreign.insert("metallb".into());
    assert_eq!(plan::apply(&spec, &cluster.observe(&spec), &Limit::default()).changes(), 0);
}

#[test]
fn one_apply_brings_coredns_in_line_with_resolvers_that_go() {
    let mut cluster = installed(PAIR);
    for variables in [
        "resolvconf_mode: host_resolvconf\nnameservers: [203.0.113.53]",
        "resolvconf_mode: host_resolvconf\nnameservers: []",
        "resolvconf_mode: none",
    ] {
        apply(&mut cluster, &PAIR.spec(variables), 0, &mut |_| {});
        let resolvers = cluster.hosts["node2"].text(RESOLV_CONF).unwrap();
        assert_eq!(resolvers.contains("203.0.113.53"), variables.contains("203.0.113.53"));
    }
    assert_eq!(cluster.hosts["node2"].text(RESOLV_CONF).unwrap(), "nameserver 192.0.2.1\n");
}
