//! Inventories that were written for older releases of Kubespray.

use crate::site::{Site, VARS, text};

const DASHED: &str = "node1 ansible_ssh_host=198.51.100.11
node2 ansible_ssh_host=198.51.100.12
[kube-master]
node1
[etcd]
node1
[kube-node]
node2
";

#[test]
fn dashed_groups_give_roles_and_their_variables_apply() {
    let site = Site::new(&[("hosts.ini", DASHED), ("group_vars/k8s-cluster.yml", "kube_version: v1.34.3\n")]);
    let run = site.check("");
    assert_eq!((run.status, run.findings()), (0, vec![]));

    for (group, hosts) in [
        ("kube-master", vec!["node1"]),
        ("kube-node", vec!["node2"]),
        ("k8s-cluster", vec!["node1", "node2"]),
    ] {
        let (site, file) = (Site::new(&[("hosts.ini", DASHED)]), format!("group_vars/{group}.yml"));
        site.write(&file, "kubelet_max_pods: many\n");
        assert_eq!(site.check("").at(&file, 1)["hosts"], serde_json::json!(hosts));
    }
}

#[test]
fn ansible_ssh_host_is_the_address() {
    let run = Site::new(&[("hosts.ini", &DASHED.replace(".12", ".11"))]).check("");
    assert_eq!(run.at("hosts.ini", 2)["message"], "node1 and node2 are the same machine, 198.51.100.11");
}

#[test]
fn masters_and_minions_are_read_with_a_warning() {
    let hosts = DASHED.replace("kube-master", "masters").replace("kube-node", "minions");
    let run = Site::new(&[("hosts.ini", &hosts)]).check("");
    assert_eq!((run.status, run.findings()), (0, vec!["warning inventory.group-old".to_owned(); 2]));
    assert!(text(&run.at("hosts.ini", 3)["fix"]).contains("kube_control_plane"));
    assert!(text(&run.at("hosts.ini", 7)["fix"]).contains("kube_node"));
}

#[test]
fn groups_that_are_gone_are_named_unless_empty() {
    let empty =
        Site::new(&[("hosts.ini", &format!("{DASHED}[vault]\n[kube-ingress]\n[calico-rr]\n"))]).check("");
    assert_eq!((empty.status, empty.findings()), (0, vec![]));

    let hosts = format!("{DASHED}[vault]\nnode1\n[kube-ingress]\nnode2\n[calico-rr]\nnode2\n");
    let run = Site::new(&[("hosts.ini", &hosts)]).check("-e kube_network_plugin=flannel");
    assert_eq!(run.at("hosts.ini", 9)["id"], "inventory.group-gone");
    assert!(text(&run.at("hosts.ini", 11)["fix"]).contains("node_labels"));
    assert_eq!(run.at("hosts.ini", 13)["id"], "inventory.group-unsupported");
}

#[test]
fn what_is_gone_gets_the_modern_way_in_one_pass() {
    let cases = [
        ("kube_network_plugin: weave", "kube_network_plugin: calico"),
        ("cert_management: vault", "kubeplant makes the certificates"),
        ("dns_mode: dnsmasq_kubedns", "dns_mode: coredns"),
        ("cloud_provider: openstack", "the cloud's own controller"),
        ("kube_version: v1.9.5", "one release after the other"),
        ("kube_api_pwd: changeme", "kubeplant kubeconfig"),
        ("kubelet_node_custom_flags: [--v=4]", "kubelet_custom_flags"),
        ("dashboard_enabled: true", "its own manifests"),
        ("etcd_deployment_type: rkt", "etcd_deployment_type: host"),
    ];
    let variables: String = cases.iter().map(|(line, _)| format!("{line}\n")).collect();
    let run = Site::new(&[("hosts.ini", DASHED), (VARS, &variables)]).check("");
    assert_eq!((run.status, run.findings().len()), (2, cases.len()), "{}", run.stdout);
    for ((_, way), line) in cases.iter().zip(1..) {
        let finding = run.at(VARS, line);
        assert!(finding["severity"] == "error" && text(&finding["fix"]).contains(way), "{finding}");
    }
}
