//! Runs that must stop, and say why.

use kubeplant_lab::Fault;
use serde_json::json;

use crate::site::{Site, roles};

#[test]
fn a_failed_step_gives_the_host_the_command_and_the_log() {
    let site = Site::start(2, &roles(&[1], &[1], &[2]));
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

    let run = site.expect(r#"apply --yes -e '{"etcd_extra_vars": {"ETCD_MAX_WALS": "many"}}'"#, 1);
    let finding = run.finding("etcd.config-rejected");
    assert!(
        finding["hosts"] == json!(["node1"]) && finding["evidence"].to_string().contains("ETCD_MAX_WALS"),
        "{finding}"
    );

    site.lab.inject(&Fault::SourceCheck).unwrap();
    let run = site.expect("apply --yes -e coredns_replicas=1 --ignore cni.source-filtered", 1);
    let finding = *run.findings().last().unwrap();
    assert!(
        finding["id"] == "cni.source-filtered"
            && finding["evidence"].to_string().contains("so: cni.pods-unreachable"),
        "{finding}"
    );
    site.set("routed_always_vxlan: true");
    assert!(site.apply().has_proved());
}
