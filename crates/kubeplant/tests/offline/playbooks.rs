//! What `playbook` refuses before it reaches for a host.

use crate::site::Site;

fn findings(site: &Site, line: &str, status: i32) -> Vec<String> {
    let run = site.run(&format!("playbook --output json -i hosts.ini {line}"));
    assert_eq!(run.status, status, "{line}: {}{}", run.stdout, run.stderr);
    run.findings()
}

#[test]
fn a_command_line_that_would_not_do_what_it_says_is_refused() {
    let site = Site::with("");
    site.write("own/cluster.yml", "- import_playbook: kubespray/cluster.yml\n- hosts: all\n  tasks: []\n");
    site.write("own/reset.yml", "- import_playbook: app/empty-cache.yml\n");
    site.write(
        "own/remove-node.yml",
        "- import_playbook: ks/remove-node.yml\n  vars: {reset_nodes: false}\n",
    );
    for (line, id) in [
        ("own/reset.yml -e reset_confirmation=yes", "playbook.unknown"),
        ("own/remove-node.yml -e node=node2", "playbook.unknown"),
        ("reset.yml -e 'reset_confirmation={{inventory_hostname==\"node1\"}}'", "playbook.input"),
        ("site.yml", "playbook.unknown"),
        ("own/cluster.yml", "playbook.unknown"),
        ("cluster.yml --tags node,kube-ovn", "playbook.tag-unsupported"),
        ("cluster.yml --skip-tags facts", "playbook.tag-unsupported"),
        ("reset.yml --tags iptables -e reset_confirmation=yes", "playbook.tag-unsupported"),
        ("reset.yml -e node=node2 -e reset_confirmation=yes", "playbook.input"),
        ("reset.yml -e reset_confirmation=perhaps", "playbook.input"),
        ("remove-node.yml -e skip_confirmation=true", "playbook.input"),
        ("remove-node.yml -e node=", "playbook.input"),
        ("remove-node.yml -e node=node2 --limit node1", "inventory.pattern"),
        ("scale.yml --limit node1", "playbook.input"),
    ] {
        assert_eq!(findings(&site, line, 2), [format!("error {id}")], "{line}");
    }
    assert_eq!(
        findings(&site, "reset.yml -e reset_confirmation=no -e skip_confirmation=true", 3),
        ["error run.unconfirmed"]
    );
    site.write("ansible.cfg", "[tags]\nrun = iptables\n");
    assert_eq!(findings(&site, "reset.yml -e reset_confirmation=yes", 2), ["error playbook.tag-unsupported"]);
}

#[test]
fn each_playbook_is_known_by_all_its_names() {
    let site = Site::with("");
    site.write(
        "cluster.yml",
        "- name: Install Kubernetes\n  ansible.builtin.import_playbook: playbooks/cluster.yml\n",
    );
    for name in [
        "cluster.yml",
        "playbooks/upgrade_cluster.yml",
        "remove-node.yaml",
        "kubernetes_sigs.kubespray.scale",
    ] {
        assert_eq!(findings(&site, &format!("{name} --syntax-check -b -b -u a --user=b -vvv"), 0), [""; 0]);
    }
}
