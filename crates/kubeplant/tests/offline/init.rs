//! `init`.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::site::{Run, Site};

const MIXED: &str = "init 198.51.100.11 ubuntu@198.51.100.12:2222 no=root@Big_One.example.com [2001:db8::4]:22 db.example.com";

#[test]
fn what_it_writes_passes_the_check_with_an_odd_control_plane() {
    for (hosts, control_planes) in [(1, 1), (2, 1), (3, 3), (4, 3)] {
        let site = Site::new(&[]);
        let addresses: String = (1..=hosts).map(|host| format!(" 198.51.100.{host}")).collect();
        assert_eq!(site.run(&format!("init{addresses}")).status, 0);
        for source in ["inventory", "inventory/hosts.yaml"] {
            let run = site.run(&format!("check --offline --output json -i {source}"));
            assert_eq!((run.status, run.findings()), (0, vec![]));
        }
        let listed = site.run("inventory --list -i inventory").json();
        let size = |group: &str| listed[group]["hosts"].as_array().unwrap().len();
        assert_eq!((size("kube_control_plane"), size("kube_node")), (control_planes, hosts));
    }
}

#[test]
fn a_host_may_have_a_name_a_user_and_a_port() {
    let site = Site::new(&[]);
    assert_eq!(site.run(&format!("{MIXED} -i site")).status, 0);
    let listed = site.run("inventory --list -i site").json();
    let login = |host: &str| {
        json!(
            ["ansible_host", "ansible_user", "ansible_port"]
                .map(|name| &listed["_meta"]["hostvars"][host][name])
        )
    };
    assert_eq!(login("node1"), json!(["198.51.100.11", null, null]));
    assert_eq!(login("node2"), json!(["198.51.100.12", "ubuntu", 2222]));
    assert_eq!(login("no"), json!(["Big_One.example.com", "root", null]));
    assert_eq!(login("node4"), json!(["2001:db8::4", null, 22]));
    assert_eq!(login("db.example.com"), json!(["db.example.com", null, null]));
    assert_eq!(site.run("check --offline -i site").status, 0);
}

#[test]
fn the_settings_that_it_offers_pass_once_uncommented() {
    let (site, file) = (Site::new(&[]), "inventory/group_vars/all/cluster.yml");
    site.run("init 198.51.100.11");
    site.write(file, site.read(file).replace("# kube_", "kube_").replace("# cluster_", "cluster_"));
    let listed = site.run("inventory --list -i inventory").json();
    assert_eq!(listed["_meta"]["hostvars"]["node1"]["kube_pods_subnet"], "10.233.64.0/18");
    let run = site.run("check --offline --output json -i inventory");
    assert_eq!((run.status, run.findings()), (0, vec![]));
}

#[test]
fn it_leaves_alone_what_is_there() {
    let site = Site::new(&[("inventory/group_vars/all.yml", "mine: 1\n"), ("file", "mine\n")]);
    for place in ["inventory", "file"] {
        let run = site.run(&format!("init 198.51.100.11 --output json -i {place}"));
        assert_eq!((run.status, run.findings()), (2, vec!["error usage.exists".to_owned()]));
    }
    assert_eq!(site.read("file"), "mine\n");
    assert!(!site.path().join("inventory/hosts.yaml").exists());
}

#[test]
fn bad_hosts_are_refused_before_anything_is_written() {
    let site = Site::new(&[]);
    for hosts in [
        "198.51.100.256",
        "198.51.100.0/24",
        "198.51.100.1:0",
        "198.51.100.1 198.51.100.1:22",
        "node2=198.51.100.1 198.51.100.2",
        "Node_1=198.51.100.1",
        "bastion",
        "root:s3cret@198.51.100.1",
        ",",
    ] {
        let run = site.run(&format!("init {hosts} --output json"));
        assert_eq!((run.status, run.findings()), (2, vec!["error usage.host".to_owned()]), "{hosts}");
        assert!(!run.stdout.contains("s3cret") && !site.path().join("inventory").exists());
    }
}

#[test]
#[ignore = "needs Ansible in KUBEPLANT_TEST_ANSIBLE, which scripts/test provides"]
fn ansible_reads_it_in_the_same_way() {
    let site = Site::new(&[("ansible.cfg", "")]);
    site.run(MIXED);
    let bin = std::env::var("KUBEPLANT_TEST_ANSIBLE").unwrap();
    let mut ansible = Command::new(Path::new(&bin).join("ansible-inventory"));
    ansible.env_clear().env("LC_ALL", "C.UTF-8").env("HOME", site.path()).current_dir(site.path());
    let theirs = Run::of(ansible.args(["--list", "-i", "inventory"]).stdin(Stdio::null()));
    assert_eq!(theirs.stderr, "");
    assert_eq!(theirs.json(), site.run("inventory --list -i inventory").json());
}
