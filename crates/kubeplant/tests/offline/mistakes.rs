//! The rules of `check --offline`.

use crate::site::{HOSTS, Site, VARS, text};

#[test]
fn each_mistake_has_its_line_a_snippet_and_a_fix() {
    for (line, finding, words) in [
        ("kube_version: 1.30", "error setting.invalid", "\"1.30\""),
        ("kube_version: 1.37.0", "error setting.version-unsupported", "1.37.0"),
        ("containerd_version: 1.7.27", "error setting.version-unsupported", "2.0 and later"),
        ("runc_version: 1.99.0", "error setting.digest-missing", "runc_binary_checksum"),
        ("kube_network_plugin: kube-ovn", "error setting.unsupported", "calico"),
        ("kube_pods_subnet: 10.233.0.0/16", "error inventory.cidr-overlap", "kube_service_addresses"),
        ("kube_service_addresses: 198.51.100.0/24", "error inventory.cidr-overlap", "198.51.100.11"),
        ("kube_pods_subnet: 10.1.0.0/24", "error inventory.pod-range-small", "/23"),
        ("kubelet_max_pods: 300", "error inventory.node-range-small", "254"),
        ("kube_network_node_prefix: 16", "error setting.invalid", "from 18 to 30"),
        ("skydns_server: 10.0.0.3", "error setting.invalid", "10.233.0.0/18"),
        ("upstream_dns_servers: [127.0.0.53]", "error setting.invalid", "back to itself"),
        (
            "upstream_dns_servers: ['tls://[2001:db8::1]:853', ns.example]",
            "error setting.invalid",
            "ns.example, which",
        ),
        (
            "nodelocaldns_external_zones: [{zones: [a.example]}]",
            "error setting.invalid",
            "without nameservers",
        ),
        (
            "coredns_external_zones: [{zones: [a.example], nameservers: [192.0.2.1]}]",
            "warning setting.idle",
            "nodelocaldns_external_zones",
        ),
        ("kube_apiserver_port: 2379", "error setting.invalid", "etcd"),
        ("kube_apiserver_node_port_range: 1-65535", "error net.nodeport-shadow", "6443"),
        ("etcd_data_dir: /var/lib", "error setting.invalid", "reset wipes it"),
        ("etcd_extra_vars: {ETCD_NAME: one}", "error setting.invalid", "etcd_member_name"),
        ("kubelet_custom_flags: [--root-dir=/data]", "error setting.invalid", "/var/lib/kubelet"),
        ("node_taints: [gpu=true:Never]", "error setting.invalid", "NoSchedule"),
        ("kube_override_hostname: same", "error inventory.name-duplicate", "node1 and node2"),
        ("ip: 198.51.100.11", "error inventory.address-duplicate", "node1 and node2"),
        ("ansible_connection: winrm", "error access.unsupported", "winrm"),
        ("ansible_usr: ops", "error setting.unsupported", "did you mean ansible_user?"),
        ("kubeadm_patches: {enabled: true}", "error setting.invalid", "target, type, patch"),
        ("kubelet_max_pod: 50", "warning setting.unknown", "did you mean kubelet_max_pods?"),
    ] {
        let run = Site::with(&format!("---\n{line}\n")).check("");
        assert_eq!(run.findings(), [finding], "{line}: {}", run.stdout);
        assert_eq!(run.status, if finding.starts_with("error") { 2 } else { 0 });
        let found = run.at(VARS, 2);
        assert!(
            found["snippet"] == line
                && found["fix"] != ""
                && run.stdout.contains(&words.replace('"', "\\\"")),
            "{found}"
        );
    }
}

#[test]
fn all_mistakes_come_in_one_pass() {
    let hosts = HOSTS.replace(".12", ".12 ip=127.0.0.1").replace("[etcd]\n", "[etcd]\nnode2\n");
    let run =
        Site::new(&[("hosts.ini", &hosts), (VARS, "ingress_alb_enabled: true\nkube_log_level: loud\n")])
            .check("");
    let places = [("hosts.ini", 2), ("hosts.ini", 5), (VARS, 1), (VARS, 2)];
    assert_eq!(
        places.map(|(file, line)| run.at(file, line)["id"].take()),
        ["inventory.address-unusable", "inventory.etcd-even", "setting.unsupported", "setting.invalid"]
    );
}

#[test]
fn a_broken_file_does_not_hide_the_faults_of_another() {
    let site = Site::with("kube_log_level: loud\n");
    site.write("group_vars/etcd.yml", "a: 1\n\tb: 2\n");
    let run = site.check("");
    assert_eq!(run.at("etcd.yml", 2)["id"], "inventory.malformed");
    assert_eq!(run.at(VARS, 1)["id"], "setting.invalid");
}

#[test]
fn helpers_harmless_variables_and_features_that_are_off_pass_quietly() {
    let variables = "site_name: basel
namespace: web
mode: ha
note: spare
kube_versions: {basel: 1.34.3}
kube_version: '{{ kube_versions[site_name] }}'
ansible_python_interpreter: /usr/bin/python3
metallb_enabled: false
metallb_namespace: elsewhere
kubeadm_patches: {enabled: false, source_dir: patches}
kube_config_dir: /etc/kubernetes/
";
    let run = Site::with(variables).check("");
    assert_eq!((run.status, run.findings()), (0, vec![]));
}

#[test]
fn the_list_has_what_ansible_reads_and_the_spec_what_the_user_wrote() {
    let site = Site::with("kube_version: 1.30\n");
    let listed = site.run("inventory --list -i hosts.ini -e ingress_alb_enabled=false").json();
    let node = &listed["_meta"]["hostvars"]["node1"];
    assert_eq!((&node["kube_version"], &node["ingress_alb_enabled"]), (&1.3.into(), &"false".into()));
    let run = site.check("-e ingress_alb_enabled=false");
    assert_eq!(run.findings(), ["error setting.invalid"]);
    assert!(text(&run.at(VARS, 1)["message"]).contains("1.30"));
}

#[test]
fn settings_that_are_misplaced_or_at_odds_are_named() {
    let site = Site::with("cluster_name: one\n");
    site.write("group_vars/kube_node.yml", "cluster_name: two\netcd_log_level: debug\n");
    site.write("host_vars/node22.yml", "ip: 198.51.100.22\n");
    let run = site.check("");
    assert_eq!(run.at("kube_node.yml", 1)["id"], "setting.conflict");
    assert_eq!(run.at("kube_node.yml", 2)["fix"], "move it to group_vars/etcd");
    assert!(run.findings().contains(&"warning inventory.vars-unused".to_owned()));
}

#[test]
fn settings_that_do_not_work_together_are_named() {
    let cases = [
        ("calico_ipip_mode: Always", "calico_vxlan_mode"),
        ("kube_proxy_remove: true", "does not implement Services"),
        ("kube_oidc_auth: true", "kube_oidc_url"),
        ("authorization_modes: [RBAC]", "Node"),
        ("kube_apiserver_enable_admission_plugins: [EventRateLimit]", "without limits"),
        (
            "metallb_config: {address_pools: {a: {ip_range: [203.0.113.0/28]}}, layer2: [a]}\nmetallb_enabled: true",
            "strict_arp",
        ),
        (
            "kube_oidc_ca_file: /etc/kubernetes/pki/ca.crt\nkube_oidc_auth: true\nkube_oidc_ca_cert: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0t",
            "overwrite",
        ),
    ];
    for (lines, word) in cases {
        let run = Site::with(lines).check("");
        let said = |finding: &serde_json::Value| {
            finding["id"] == "setting.incompatible" && finding.to_string().contains(word)
        };
        assert!(run.status == 2 && run.objects("finding").iter().any(said), "{run:#?}");
        assert_eq!(run.at(VARS, 1)["id"], "setting.incompatible");
    }
}

#[test]
fn a_feature_that_is_off_takes_any_value() {
    let lines = "calico_mtu: jumbo\ncalico_datastore: etcd\n";
    assert_eq!(
        Site::with(lines).check("").findings(),
        ["error setting.invalid", "error setting.unsupported"]
    );
    assert_eq!(Site::with(&format!("{lines}kube_network_plugin: flannel")).check("").findings(), [""; 0]);
}

#[test]
fn the_labs_variables_pass() {
    let read =
        |name| std::fs::read_to_string(format!("{}/../lab/vars/{name}.yml", env!("CARGO_MANIFEST_DIR")));
    for source in ["mirror", "upstream"] {
        let site = Site::with(&read("hosts").unwrap());
        site.write("group_vars/all/source.yml", read(source).unwrap());
        let run = site.run("check --offline --output json -i hosts.ini");
        assert_eq!((run.status, run.findings()), (0, vec![]), "{source}");
    }
}

#[test]
fn an_address_holds_nothing_else() {
    let check =
        |address: &str| Site::new(&[("hosts.ini", &HOSTS.replace("198.51.100.12", address))]).check("");
    for (address, fix) in [
        ("198.51.100.12,ip=198.51.100.12", "with spaces"),
        ("198.51.100.12:2222", "ansible_port"),
        ("198.51.100.12/24", "prefix length"),
        ("ssh://node2.example.com", "scheme"),
    ] {
        let finding = check(address).at("hosts.ini", 2);
        assert!(
            finding["id"] == "inventory.address-malformed" && text(&finding["fix"]).contains(fix),
            "{finding}"
        );
    }
    for address in ["2001:db8::12", "::12", "fe80::12%eth0", "ops@node2.example.com", "rack_1/node2"] {
        assert_eq!(check(address).findings(), [""; 0], "{address}");
    }
}

#[test]
fn a_comment_that_becomes_part_of_a_value_is_named() {
    let lines = "[all:vars]
ansible_user=ops  # the login
ansible_port=22  # a number ends at a comment
quoted='a # b'  # so does text in quotes
colour=#fff
command=sh -c 'a ; b'
";
    let run = Site::new(&[("hosts.ini", &format!("{lines}[ungrouped]\n{HOSTS}"))]).check("");
    assert_eq!(run.findings(), ["warning inventory.malformed"]);
    assert!(text(&run.at("hosts.ini", 2)["message"]).contains("comment after `ansible_user`"));
}

#[test]
fn a_hop_under_another_name_than_bastion_is_named() {
    let check = |name: &str| {
        Site::new(&[("hosts.ini", &format!("{HOSTS}[bastion]\n{name} ansible_host=198.51.100.9\n"))])
            .check("")
    };
    assert_eq!(check("jump").at("hosts.ini", 9)["id"], "inventory.host-unused");
    assert_eq!(check("bastion").findings(), [""; 0]);
}

#[test]
fn time_settings_that_would_do_nothing_or_harm_are_named() {
    let cases = [
        ("ntp_timezone: Etc/UTC", "warning setting.idle"),
        ("ntp_servers: [192.0.2.1]\nntp_enabled: true", "warning setting.idle"),
        ("ntp_servers: []\nntp_enabled: true\nntp_manage_config: true", "error setting.incompatible"),
    ];
    for (variables, finding) in cases {
        assert_eq!(Site::with(variables).check("").findings(), [finding], "{variables}");
    }
}
