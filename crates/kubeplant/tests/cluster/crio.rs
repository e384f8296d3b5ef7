//! Clusters whose nodes run CRI-O.

use kubeplant_core::sha256;
use kubeplant_lab::Fault;

use crate::servers;
use crate::site::{Site, eventually, roles};

/// The lab's hosts lack some capabilities, and unlike containerd, CRI-O asks for them all the same.
const LAB_CRUN: &str = r#"#!/bin/sh
for word; do
  [ ! -f "$word/config.json" ] || sed -i -E 's/("oomScoreAdj": *)-[0-9]+/\10/; s/"CAP_SYS_(RESOURCE|TIME|MODULE|RAWIO|BOOT)"/"CAP_CHOWN"/g; s/"hugepageLimits"/"unused"/' "$word/config.json"
done
exec /usr/libexec/crio/crun "$@"
"#;

/// skopeo and CRI-O's archives, from the folder in KUBEPLANT_TEST_CRIO. docs/lab.md lists them.
fn released() -> Option<Vec<(String, Vec<u8>)>> {
    servers::folder("KUBEPLANT_TEST_CRIO")
}

/// Serves the files, and returns the variables that make the hosts run them.
fn prepare(site: &Site, hosts: u32, files: Vec<(String, Vec<u8>)>) -> String {
    for host in 1..=hosts {
        site.sh(host, &format!("cat >/opt/lab-crun <<'END'\n{LAB_CRUN}END\nchmod +x /opt/lab-crun"));
    }
    let digest = |end: &str| sha256(&files.iter().find(|(name, _)| name.ends_with(end)).expect(end).1);
    let [old, new, skopeo] = ["v1.33.9.tar.gz", "v1.34.11.tar.gz", "skopeo-linux-amd64"].map(digest);
    let url = servers::files(site, files);
    format!(
        "container_manager: crio
containerd_registries_mirrors: []
storage_googleapis_url: {url}
crio_archive_checksums: {{amd64: {{1.33.9: 'sha256:{old}', 1.34.11: 'sha256:{new}'}}}}
skopeo_download_url: {url}/skopeo-linux-amd64
skopeo_binary_checksum: sha256:{skopeo}
crio_runtimes: [{{name: crun, path: /opt/lab-crun, type: oci, root: /run/crun}}]
"
    )
}

#[test]
#[ignore = "slow"]
fn slow_crio_is_installed_changed_mended_and_reset() {
    let Some(files) = released() else { return };
    let site = Site::equipped(2, &roles(&[1], &[1], &[1, 2]));
    let common = prepare(&site, 2, files);
    servers::login_to_registry(&site, 5001, "b3BzOmh1bnRlcjI=");
    site.sh(2, "printf 'Port 3128\\nLogFile \"/tmp/proxy.log\"\\n' >/etc/tinyproxy/lab.conf && systemd-run tinyproxy -d -c /etc/tinyproxy/lab.conf");
    site.sh(1, "echo containers:100000:65536 >/etc/subuid");
    site.sh(
        1,
        "echo packaged >/usr/bin/conmon; mkdir -p /usr/libexec/crio; ln -s /usr/bin/conmon /usr/libexec/crio",
    );
    // node1 pulls by itself, through the proxy. node2 is handed its images.
    site.set(&format!(
        "{common}kube_image_repo: images.invalid/k8s
crio_registries: [{{prefix: images.invalid/k8s, location: '192.0.2.1:5000/none', mirrors: [{{location: '192.0.2.1:5001', insecure: true}}]}}]
crio_insecure_registries: ['192.0.2.1:5000']
crio_registry_auth: [{{registry: '192.0.2.1:5001', username: ops, password: hunter2}}]
http_proxy: \"{{{{ 'http://192.0.2.12:3128' if inventory_hostname == 'node1' else '' }}}}\"
download_run_once: \"{{{{ inventory_hostname == 'node2' }}}}\"
crio_root: \"{{{{ '/var/lib/images' if inventory_hostname == 'node2' else '/var/lib/containers/storage' }}}}\"
crio_remap_enable: true
crio_enable_metrics: true
crio_additional_mounts: ['/etc/tinyproxy:/run/given']
crio_default_capabilities: [NET_BIND_SERVICE, CHOWN, DAC_OVERRIDE, SETUID, SETGID]
auto_renew_certificates: true
auto_renew_certificates_systemd_calendar: '2100-01-01'
"
    ));
    let shown = site.expect("plan", 0).text;
    assert!(
        shown.contains("cgroup_manager") && !shown.contains("hunter2") && !shown.contains("b3BzOmh1bnRlcjI")
    );
    assert!(site.apply().has_proved());
    let runtimes =
        site.kubectl(1, "get nodes -o jsonpath={.items[*].status.nodeInfo.containerRuntimeVersion}");
    assert_eq!(runtimes, "cri-o://1.34.11 cri-o://1.34.11");
    assert!(site.sh(2, "cat /tmp/proxy.log").contains(":5001/v2/kube-apiserver/blobs/"));
    assert_eq!(site.sh(1, "stat -c %a /etc/crio/config.json"), "600");
    assert!(
        site.fails(1, "grep -r hunter2 /var/lib/kubeplant")
            && site.sh(1, "cat /usr/bin/conmon") == "packaged"
    );
    site.sh(1, "curl -s 127.0.0.1:9090/metrics | grep -q crio_operations");
    site.kubectl(1, r#"run probe --image=192.0.2.1:5000/library/busybox:1.37 --overrides='{"spec": {"nodeName": "node2"}}' -- sleep 999"#);
    site.kubectl(1, "wait --for=condition=Ready pod/probe --timeout=120s");
    let seen = site.kubectl(1, "exec probe -- sh -c 'grep CapBnd /proc/1/status; ls /run/given'");
    assert!(seen.contains("00000000000004c3") && seen.contains("lab.conf"), "{seen}");
    assert_eq!(site.expect("doctor", 0).findings(), [&serde_json::Value::Null; 0]);

    // Containers outlive a restart of CRI-O, be it for a change that works or for one that is rolled back.
    let processes = || [site.sh(1, "pgrep -x kube-apiserver"), site.sh(2, "pgrep -xo nginx")];
    let (before, workers) = (processes(), site.sh(2, "pgrep -x nginx"));
    (1..=2).for_each(|host| drop(site.sh(host, "echo '{' >/etc/broken.json")));
    let failed = site.expect("apply --yes -e crio_seccomp_profile=/etc/broken.json", 1);
    assert!(failed.text.contains("was rolled back") && failed.text.contains("seccomp"), "{}", failed.text);
    assert!(site.fails(2, "grep broken /etc/crio/crio.conf"));
    site.sh(2, "echo '# edited' >>/etc/nginx/nginx.conf");
    site.expect("apply --yes -e crio_log_level=warn", 0);
    site.sh(2, "crio status config | grep 'log_level = \"warn\"'");
    assert!(processes() == before && site.sh(2, "pgrep -x nginx") != workers);
    site.sh(1, "systemctl start k8s-certs-renew");
    assert_ne!(processes()[0], before[0]);

    for command in ["apply --yes", "reset --yes"] {
        let run = site.expect(&format!("{command} -e container_manager=containerd"), 3);
        assert!(run.finding("setting.fixed").to_string().contains("the host runs crio"));
    }
    site.sh(2, "systemctl stop crio");
    assert!(site.expect("doctor", 4).finding("runtime.down").to_string().contains("CRI-O"));
    assert!(site.apply().has_proved());

    // The pods are left to stopped runtimes, and node2's store has come to hold a volume of Podman's.
    site.sh(1, "systemctl stop crio");
    site.sh(2, "systemctl stop crio; mkdir /var/lib/images/volumes; echo mine >/var/lib/images/volumes/file");
    assert!(
        site.expect("reset --yes", 0).finding("reset.runtime-kept")["hosts"] == serde_json::json!(["node2"])
    );
    site.sh(2, "grep mine /var/lib/images/volumes/file; ls /var/lib/images/overlay-images/images.json");
    assert_eq!(
        site.sh(1, "cat /etc/subuid; ls -A /var/lib/containers/storage 2>/dev/null || true"),
        "containers:100000:65536"
    );
    let left = "set +e; find /etc/crio /etc/containers /usr/libexec/crio /usr/local/bin /run/netns /etc/systemd/system/crio* -type f 2>/dev/null; \
                pgrep -l 'crio|conmon|nginx|kube|pause'; grep -E 'crio|containers/storage|/merged' /proc/mounts; true";
    for host in [1, 2] {
        eventually("nothing is left", || {
            Some(site.sh(host, left)).filter(|left| !left.is_empty()).map_or(Ok(()), Err)
        });
    }
    site.expect("check", 3).finding("runtime.store-shared");
}

#[test]
#[ignore = "slow"]
fn slow_crio_is_installed_and_upgraded_from_bundles() {
    let Some(files) = released() else { return };
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    site.set(&(prepare(&site, 1, files) + "crio_insecure_registries: ['192.0.2.1:5000']"));
    let [old, new] = ["1.33.4", "1.34.3"].map(|version| {
        let path = site.lab.dir().join(version).display().to_string();
        site.expect(&format!("bundle {path} -e kube_version={version}"), 0);
        format!("--bundle {path} -e kube_version={version}")
    });
    site.lab.inject(&Fault::StopMirror).unwrap();
    std::fs::remove_dir_all(site.lab.dir().join("cache")).unwrap();
    let runtime = || site.kubectl(1, "get node node1 -o jsonpath={.status.nodeInfo.containerRuntimeVersion}");

    assert!(site.expect(&format!("apply --yes {old}"), 0).has_proved());
    assert_eq!(runtime(), "cri-o://1.33.9");
    assert!(site.expect(&format!("apply --yes {new}"), 0).has_proved());
    assert_eq!(runtime(), "cri-o://1.34.11");
    site.expect("plan --exit-code", 0);
    site.lab.host(1).reboot().unwrap();
    site.wait_until_healthy();

    // With these limits the kubelet removes every image that it may.
    let eager = r#"-e '{"kubelet_config_extra_args": {"imageMinimumGCAge": "1s", "imageGCHighThresholdPercent": 1, "imageGCLowThresholdPercent": 0}}'"#;
    site.expect(&format!("apply --yes {new} {eager}"), 0);
    eventually("the kubelet has tried to collect images", || {
        site.lab.host(1).sh("journalctl -u kubelet | grep -i 'garbage collect.*required amount'")
    });
    site.sh(1, "grep kube-proxy:v1.33.4 /var/lib/containers/storage/overlay-images/images.json");
}
