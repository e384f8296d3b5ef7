//! Runs that must stop, and say why.

use kubeplant_lab::Fault;
use serde_json::json;

use crate::site::{Site, roles};

#[test]
fn a_failed_step_gives_the_host_the_command_and_the_log() {
    let site = Site::start(2, &roles(&[1], &[1], &[2]));
    site.sh(2, "systemd-run --unit=squatter -p Type=notify -p NotifyAccess=all /usr/sbin/sshd -D -p 10250");
    let run = site.expect("apply --yes", 3);
    let finding = run.finding("host.port-in-use");
    assert!(
        finding["hosts"] == json!(["node2"])
            && finding["message"].as_str().unwrap().contains("squatter.service"),
        "{finding}"
    );
    assert!(site.fails(1, "ls /var/lib/kubeplant"));
    site.sh(2, "systemctl stop squatter");

    site.sh(2, "printf '#!/bin/sh\\necho the directory is down >&2; exit 7' > /usr/local/sbin/useradd && chmod +x /usr/local/sbin/useradd");
    let run = site.expect("apply --yes", 1);
    let finding = run.finding("step.failed");
    let evidence = finding["evidence"].to_string();
    assert!(
        finding["hosts"] == json!(["node2"])
            && evidence.contains("ran: useradd --system")
            && evidence.contains("log: the directory is down"),
        "{finding}"
    );
    site.sh(2, "rm /usr/local/sbin/useradd");

    let run = site.expect(&format!("apply --yes -e runc_binary_checksum=sha256:{}", "0".repeat(64)), 1);
    run.finding("image.checksum-mismatch");
    assert!(site.fails(1, "ls /usr/local/bin/runc"));

    let run = site.expect(r#"apply --yes -e '{"etcd_extra_vars": {"ETCD_MAX_WALS": "many"}}'"#, 1);
    let finding = run.finding("unit.failed");
    assert!(
        finding["hosts"] == json!(["node1"]) && finding["evidence"].to_string().contains("ETCD_MAX_WALS"),
        "{finding}"
    );

    site.expect("apply --yes -e pod_infra_image_tag=absent", 1).finding("image.missing");

    site.lab.inject(&Fault::SourceCheck).unwrap();
    site.expect("apply --yes -e coredns_replicas=1 --ignore cni.source-filtered", 1)
        .finding("cni.pods-unreachable");
    site.set("routed_always_vxlan: true");
    assert!(site.apply().has_proved());
}
