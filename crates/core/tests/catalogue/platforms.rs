//! Hosts of one group that differ in their facts.

use std::collections::BTreeMap;
use std::sync::Arc;

use kubeplant_core::Finding;
use kubeplant_core::spec::{Host, Variables, derive_groups};
use kubeplant_inventory::{Inventory, Options};
use kubeplant_protocol::System;

use crate::support::system;

/// The workers node2 to node4, of which only node3 is an ARM machine.
fn workers(variables: &str) -> (Vec<Host>, Vec<Finding>) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("hosts.ini");
    let groups = "[kube_control_plane]\nnode1\n[etcd]\nnode1\n[kube_node]\nnode[2:4]\n";
    std::fs::write(&path, format!("{groups}[kube_node:vars]\n{variables}\n")).unwrap();
    let (mut inventory, _) =
        Inventory::load(&Options { sources: vec![path.display().to_string()], ..Options::default() });
    derive_groups(&mut inventory);
    let facts =
        |host| System { architecture: if host == 3 { "aarch64" } else { "x86_64" }.into(), ..system(host) };
    let systems: BTreeMap<_, _> = (1..=4).map(|host| (format!("node{host}"), facts(host))).collect();
    let (spec, findings) = Variables::new(&inventory, &systems).spec();
    (spec.unwrap().hosts.split_off(1), findings.into_iter().collect())
}

#[test]
fn only_hosts_of_one_platform_share_their_settings() {
    let (hosts, _) = workers("");
    assert!(Arc::ptr_eq(&hosts[0].settings, &hosts[2].settings));
    assert!(hosts[0].settings.kubelet_download_url.contains("/amd64/"));
    assert!(hosts[1].settings.kubelet_download_url.contains("/arm64/"));
}

#[test]
fn any_other_fact_makes_the_settings_the_hosts_own() {
    let (hosts, _) = workers("kubelet_bind_address={{ ansible_default_ipv4.address }}");
    assert!(hosts.iter().all(|host| host.settings.kubelet_bind_address == Some(host.ip)));
}

#[test]
fn an_invalid_setting_is_reported_on_each_host() {
    let (_, findings) = workers("kubelet_max_pods=many");
    let invalid = findings.iter().filter(|finding| finding.id == "setting.invalid");
    assert_eq!(invalid.flat_map(|finding| &finding.hosts).count(), 3);
}
