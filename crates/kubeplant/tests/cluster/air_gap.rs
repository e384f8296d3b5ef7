//! A cluster that is installed, grown and upgraded with the lab's servers off.

use kubeplant_lab::Fault;

use crate::networks::BRIDGES;
use crate::site::{Site, roles};

#[test]
#[ignore = "slow"]
fn slow_a_bundle_installs_and_upgrades_with_no_server() {
    let site = Site::start(2, &roles(&[1], &[1], &[1, 2]));
    let path = |name: &str| site.lab.dir().join(name).display().to_string();
    std::fs::write(path("bridges.yml"), BRIDGES).unwrap();
    site.set(&format!(
        "{{kube_network_plugin: custom_cni, custom_cni_manifests: [{}]}}",
        path("bridges.yml")
    ));
    let [old, new] = ["1.33.4", "1.34.3"].map(|version| {
        site.expect(&format!("bundle {} -e kube_version={version}", path(version)), 0);
        format!("--bundle {} -e kube_version={version}", path(version))
    });
    site.expect(&format!("bundle {}", path("1.33.4")), 2).finding("bundle.unwritable");
    site.lab.inject(&Fault::StopMirror).unwrap();
    std::fs::remove_dir_all(path("cache")).unwrap();

    let whole = std::fs::read(path("1.33.4")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&flipped[..], &whole[..whole.len() / 2], b"text"] {
        std::fs::write(path("damaged"), damaged).unwrap();
        site.expect(&format!("apply --yes --bundle {}", path("damaged")), 2).finding("bundle.damaged");
    }
    let run = site.expect(&format!("apply --yes --bundle {}", path("1.33.4")), 3);
    assert!(run.finding("bundle.incomplete").to_string().contains("kubelet 1.34.3"));
    assert!(site.fails(1, "ls /var/lib/kubeplant"));

    site.assign(&roles(&[1], &[1], &[1]));
    assert!(site.expect(&format!("apply --yes {old}"), 0).has_proved());
    site.assign(&roles(&[1], &[1], &[1, 2]));
    assert!(site.expect(&format!("apply --yes {old}"), 0).has_proved());
    assert!(site.expect(&format!("apply --yes {new}"), 0).has_proved());
    assert_eq!(
        site.kubectl(1, "get nodes -o jsonpath={.items[*].status.nodeInfo.kubeletVersion}"),
        "v1.34.3 v1.34.3"
    );
    site.expect("plan --exit-code", 0);

    // With these limits the kubelet removes every image that it may.
    let eager = r#"-e '{"kubelet_config_extra_args": {"imageMinimumGCAge": "1s", "imageGCHighThresholdPercent": 1, "imageGCLowThresholdPercent": 0}}'"#;
    site.expect(&format!("apply --yes {new} {eager}"), 0);
    crate::site::eventually("the kubelet has tried to collect images", || {
        site.lab.host(2).sh("journalctl -u kubelet | grep -i 'garbage collect.*required amount'")
    });
    site.sh(2, "ctr -n k8s.io images ls -q | grep kube-proxy:v1.33.4");
}
