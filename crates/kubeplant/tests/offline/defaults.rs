//! Kubespray's defaults in templates.

use kubeplant_core::settings::{IMPLIED, defaults};
use serde_json::{Value, json};

use crate::site::{Site, VARS, text};

const HOSTS: &str = "cp1 ip=198.51.100.11
cp2 ip=198.51.100.12 access_ip=203.0.113.12 etcd_member_name=second
worker ip=198.51.100.13
[kube_control_plane]
cp1
cp2
[etcd]
cp2
cp1
[kube_node]
worker
";

/// The variables of each host, where `seen` has what templates get for `names`.
fn rendered(names: &[&str], variables: &str) -> Value {
    let seen: String = names.iter().map(|name| format!("- '{{{{ {name} }}}}'\n")).collect();
    let site = Site::new(&[("hosts.ini", HOSTS), (VARS, &format!("{variables}\nseen:\n{seen}"))]);
    site.run("inventory --list --render -i hosts.ini").json()["_meta"]["hostvars"].take()
}

#[test]
fn derived_defaults_follow_the_host_and_the_inventory() {
    let names = ["kube_apiserver_endpoint", "etcd_member_name", "etcd_peer_addresses", "etcd_image_repo"];
    let hosts = rendered(&names, "loadbalancer_apiserver_port: 8443\nquay_image_repo: mirror.example");
    let (peers, image) =
        ("second=https://203.0.113.12:2380,etcd2=https://198.51.100.11:2380", "mirror.example/coreos/etcd");
    assert_eq!(hosts["cp1"]["seen"], json!(["https://127.0.0.1:6443", "etcd2", peers, image]));
    assert_eq!(hosts["cp2"]["seen"], json!(["https://127.0.0.1:6443", "second", peers, image]));
    assert_eq!(hosts["worker"]["seen"], json!(["https://localhost:8443", "", peers, image]));
}

#[test]
fn the_main_addresses_of_another_host_follow_the_families() {
    let seen = |variables: &str| {
        let names = ["hostvars.cp2.main_ips | join(\",\")", "hostvars.cp2.main_access_ips | join(\",\")"];
        rendered(&names, &format!("ip6: '2001:db8::12'\n{variables}"))["cp1"]["seen"].take()
    };
    assert_eq!(seen(""), json!(["198.51.100.12", "203.0.113.12"]));
    assert_eq!(seen("ipv6_stack: true"), json!(["198.51.100.12,2001:db8::12", "203.0.113.12,2001:db8::12"]));
    assert_eq!(seen("ipv6_stack: true\nipv4_stack: false"), json!(["2001:db8::12", "2001:db8::12"]));
}

#[test]
fn a_fallback_applies_only_where_kubespray_has_no_default() {
    let names =
        ["download_cache_dir", "calico_mtu", "kubelet_cpu_manager_policy", "no_proxy", "hostvars.cp1.ndots"];
    let names = names.map(|name| format!("{name} | default(0)"));
    let hosts = rendered(&names.each_ref().map(String::as_str), "");
    assert_eq!(hosts["cp1"]["seen"], json!(["/tmp/kubespray_cache", "0", "0", "0", "0"]));
}

#[test]
fn every_provided_default_has_a_value() {
    let provided = IMPLIED.iter().filter(|(_, text)| text.is_some()).map(|(name, _)| name.as_str());
    let names: Vec<&str> = provided.collect();
    let hosts = rendered(&names, "http_proxy: http://198.51.100.1:3128");
    let seen = hosts["worker"]["seen"].as_array().unwrap();
    assert!(seen.len() == names.len() && names.contains(&"etcd_peer_addresses"));
    for (name, value) in names.iter().zip(seen) {
        assert!(!value.to_string().contains("{{"), "{name} is {value}");
    }
}

#[test]
fn a_default_that_is_not_provided_is_refused_by_name() {
    let name = "kube_ovn_vlan_name";
    assert!(IMPLIED[name].is_none() && defaults().iter().all(|(other, _)| *other != name));
    for form in ["@", "@ | default('a')", "'a' if @ is defined else 'b'", "lookup('vars', '@', default='a')"]
    {
        let line = format!("cluster_name: \"{{{{ {} }}}}\"\n", form.replace('@', name));
        let run = Site::with(&line).check("--ignore inventory.default-missing");
        assert_eq!(
            (run.status, run.findings()),
            (2, vec!["error inventory.default-missing".into()]),
            "{form}"
        );
        let said = format!("`{name}` has a default in Kubespray that kubeplant does not provide");
        assert!(text(&run.at(VARS, 1)["message"]).ends_with(&said), "{run:#?}");
        assert_eq!(Site::with(&format!("{line}{name}: pool\n")).check("").status, 0, "{form}");
    }
}
