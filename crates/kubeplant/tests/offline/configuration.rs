//! ansible.cfg, the `ANSIBLE_*` variables and `--limit`.

use serde_json::json;

use crate::site::{Run, Site, kubeplant};

#[test]
fn the_inventory_may_come_from_ansible_cfg_or_the_environment() {
    let site = Site::with("");
    site.write("ansible.cfg", "[defaults]\ninventory = hosts.ini\n");
    assert_eq!(site.run("inventory --list").json()["etcd"]["hosts"], json!(["node1"]));
    // Here a comma separates sources, so there are no lists of hosts.
    site.write("one.ini", "first\n");
    site.write("two.ini", "second\n");
    let run = Run::of(
        kubeplant(site.path()).args(["inventory", "--list"]).env("ANSIBLE_INVENTORY", "one.ini,two.ini"),
    );
    let listed = run.json();
    assert_eq!((&listed["ungrouped"]["hosts"], listed.get("etcd")), (&json!(["first", "second"]), None));
}

#[test]
fn a_limit_leaves_other_hosts_and_their_groups_out_of_the_list() {
    let listed = Site::with("").run("inventory --list -i hosts.ini --limit 'all:!etcd'").json();
    let expected = json!({
        "_meta": {"hostvars": {"node2": {"ansible_host": "198.51.100.12"}}},
        "all": {"children": ["ungrouped", "kube_control_plane", "etcd", "kube_node"]},
        "kube_node": {"hosts": ["node2"]},
    });
    assert_eq!(listed, expected);
}

#[test]
fn another_way_to_become_root_is_refused_unless_a_flag_overrides_it() {
    let site = Site::with("");
    site.write("ansible.cfg", "[privilege_escalation]\nbecome_method = doas\nbecome_user = root\n");
    assert_eq!(site.check("").findings(), ["error access.unsupported"]);
    assert_eq!(site.check("--become-method sudo").status, 0);
}

#[test]
fn the_ssh_program_and_password_files_are_those_of_ansible_cfg() {
    let site = Site::with("");
    site.write(
        "ansible.cfg",
        "[defaults]\nbecome_password_file = sudo.txt\n[ssh_connection]\nssh_executable = /absent/ssh\n",
    );
    // With nothing on the PATH, no real ssh can start.
    let check = || Run::of(kubeplant(site.path()).env("PATH", "/absent").args(["check", "-i", "hosts.ini"]));
    let run = check();
    assert!(run.status == 2 && run.stderr.contains("sudo.txt"), "{run:#?}");
    site.write("sudo.txt", "s3cret\n");
    let run = check();
    assert!(run.status == 3 && run.stderr.contains("/absent/ssh"), "{run:#?}");
}

#[test]
fn variables_that_are_beside_no_inventory_are_named_and_not_read() {
    let site = Site::with("site_name: basel\n");
    site.write("other/hosts.ini", "node9\n");
    let run = site.run("inventory --list --output json -i other/hosts.ini");
    assert_eq!(run.findings(), ["warning inventory.unreadable"]);
    assert_eq!(run.objects("inventory")[0]["inventory"]["_meta"]["hostvars"], json!({}));
    assert_eq!(
        site.run("inventory --list --output json -i other/hosts.ini -i hosts.ini").findings(),
        [""; 0]
    );
}
