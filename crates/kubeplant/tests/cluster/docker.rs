//! Clusters whose nodes run Docker.

use kubeplant_core::sha256;

use crate::servers;
use crate::site::{Site, eventually, roles};

/// The lab's hosts lack some capabilities, and Docker asks for them all the same.
const LAB_RUNC: &str = r#"#!/bin/sh
for word; do
  [ ! -f "$word/config.json" ] || sed -i -E 's/("oomScoreAdj": *)-[0-9]+/\10/' "$word/config.json"
done
exec runc "$@"
"#;

/// node1 pulls for itself, and node2 is handed its images.
#[test]
#[ignore = "slow"]
fn slow_docker_runs_the_pods_outlives_changes_and_stays_after_a_reset() {
    let Some(archive) = servers::released_file("cri-dockerd.tgz") else { return };
    let (archive, site) =
        (std::fs::read(archive).unwrap(), Site::with_docker(2, &roles(&[1], &[1], &[1, 2])));
    let digest = sha256(&archive);
    let url = servers::files(&site, vec![("/cri-dockerd.tgz".into(), archive)]);
    let variables = format!(
        "container_manager: docker
cri_dockerd_download_url: {url}/cri-dockerd.tgz
cri_dockerd_archive_checksum: sha256:{digest}
containerd_registries_mirrors: []
docker_insecure_registries: ['192.0.2.1:5000']
docker_options: --add-runtime lab=/opt/lab-runc --default-runtime lab
download_run_once: \"{{{{ inventory_hostname == 'node2' }}}}\"
auto_renew_certificates: true
auto_renew_certificates_systemd_calendar: '2100-01-01'
"
    );
    site.set(&variables);
    for host in [1, 2] {
        site.sh(host, &format!("cat >/opt/lab-runc <<'END'\n{LAB_RUNC}END\nchmod +x /opt/lab-runc"));
    }
    eventually("Docker runs", || site.lab.host(2).sh("docker volume create mine"));
    site.sh(1, r#"mkdir -p /etc/docker; echo '{"data-root": "/srv"}' >/etc/docker/daemon.json"#);
    let refused = site.expect("check", 3);
    assert!(refused.finding("runtime.store-shared").to_string().contains("volumes"));
    assert!(refused.finding("runtime.foreign").to_string().contains("data-root"));
    site.sh(1, "rm /etc/docker/daemon.json");

    // A flag that Docker does not take leaves the host's Docker as it was.
    let failed =
        site.expect("apply --yes --ignore runtime.store-shared -e docker_storage_options=--bogus", 1);
    assert!(failed.text.contains("was rolled back"), "{}", failed.text);
    eventually("Docker runs", || site.lab.host(2).sh("docker volume inspect mine"));

    assert!(site.expect("apply --yes --ignore runtime.store-shared", 0).has_proved());
    site.expect("plan --exit-code", 0);
    let runtime = site.kubectl(1, "get node node2 -o jsonpath={.status.nodeInfo.containerRuntimeVersion}");
    assert!(runtime.starts_with("docker://"), "{runtime}");
    assert_eq!(site.expect("doctor", 0).findings(), [&serde_json::Value::Null; 0]);

    // Containers outlive a restart of Docker, be it for a change that works or for one that is rolled back.
    let processes = || [site.sh(1, "pgrep -x kube-apiserver"), site.sh(2, "pgrep -xo nginx")];
    let before = processes();
    let failed = site.expect("apply --yes -e docker_storage_options=--bogus", 1);
    assert!(
        failed.text.contains("was rolled back") && failed.text.contains("unknown flag"),
        "{}",
        failed.text
    );
    site.set(&format!(
        "{variables}docker_log_opts: --log-opt max-size=7m\nloadbalancer_apiserver_type: nginx"
    ));
    site.apply();
    site.sh(2, "pgrep -af 'dockerd .*max-size=7m'");
    assert_eq!(processes(), before);

    let failed = site.expect(r#"apply --yes -e '{"kube_kubeadm_scheduler_extra_args": {"bogus": "1"}}'"#, 1);
    assert!(failed.finding("cp.bad-flag").to_string().contains("unknown flag: --bogus"));
    site.apply();
    let before = site.sh(1, "pgrep -x kube-apiserver");
    site.sh(1, "systemctl start k8s-certs-renew");
    assert_ne!(site.sh(1, "pgrep -x kube-apiserver"), before);

    site.lab.host(2).reboot().unwrap();
    site.wait_until_healthy();
    site.sh(2, "systemctl stop cri-dockerd");
    site.expect("reset --yes", 0).finding("reset.runtime-kept");
    for host in [1, 2] {
        assert_eq!(eventually("Docker runs", || site.lab.host(host).sh("docker ps -aq")), "");
        assert!(site.fails(host, "pgrep -f '[l]ive-restore' || ls /usr/local/bin/cri-dockerd"));
    }
    site.sh(2, "docker volume inspect mine");
}
