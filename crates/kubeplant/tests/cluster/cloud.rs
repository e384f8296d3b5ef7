//! `cloud_provider: external`. There is no cloud here: busybox stands in for the controller's image, and the test
//! takes the taint off itself.

use crate::networks::stand_ins;
use crate::servers;
use crate::site::{Site, roles};

const TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const MANUAL: &str = "cloud_provider: external\nexternal_cloud_provider: manual\n";

#[test]
#[ignore = "slow"]
fn slow_a_node_waits_for_its_clouds_controller_and_the_api_server_accepts_openstacks() {
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    site.set(MANUAL);
    let run = site.expect("apply --yes", 0);
    assert!(run.finding("cloud.left-to-user").is_object() && !run.has_proved());
    assert!(site.kubectl(1, "get node node1 -o jsonpath={.spec.taints}").contains(TAINT));
    assert_eq!(site.run("doctor").findings()[0]["id"], "cloud.node-uninitialised");
    site.expect("plan -e cloud_provider=false", 3).finding("setting.fixed");

    if servers::released_file("openstack-cloud-controller-manager-ds.yaml").is_some() {
        openstack(&site);
    }
    site.set(MANUAL);
    site.kubectl(1, &format!("taint node node1 {TAINT}-"));
    assert!(site.apply().has_proved());
    assert!(!site.kubectl(1, "-n kube-system get daemonsets,secrets").contains("openstack"));
}

fn openstack(site: &Site) {
    let server = servers::files(site, servers::released().unwrap());
    let login = r#"{auth_url: 'https://keystone.invalid', region: one, username: u, password: 'p"s3cret\', tenant_id: t, domain_name: d, cacert: /root/cloud.pem}"#;
    let login = login.trim_matches(['{', '}']).split(", ").map(|line| format!("external_openstack_{line}\n"));
    site.set(&format!(
        "cloud_provider: external\nexternal_cloud_provider: openstack\nexternal_openstack_manifests_url: {server}\n{}{}",
        login.collect::<String>(),
        stand_ins(&["external_openstack_cloud_controller"]),
    ));
    site.expect("plan", 3).finding("cloud.authority-missing");
    site.sh(1, "cp /etc/kubernetes/ssl/front-proxy-ca.crt /root/cloud.pem");
    let run = site.expect("apply --yes", 1);
    let said = run.finding("addon.not-starting").to_string();
    assert!(
        said.contains("/bin/openstack-cloud-controller-manager") && !run.text.contains("s3cret"),
        "{said}"
    );

    let held = |key: &str| {
        site.kubectl(1, &format!("-n kube-system get secret external-openstack-cloud-config -o 'jsonpath={{.data.{key}}}' | base64 -d"))
    };
    assert!(held(r"cloud\.conf").contains(r#"password = "p\"s3cret\\""#));
    assert_eq!(held(r"ca\.cert"), site.sh(1, "cat /root/cloud.pem"));
    let account = "system:serviceaccount:kube-system:cloud-controller-manager";
    assert_eq!(site.kubectl(1, &format!("auth can-i patch nodes --as {account}")), "yes");
}
