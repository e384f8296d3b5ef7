//! Real faults. Each must be named, with its host, and be gone once the printed fix is applied.

mod access;
pub mod doctor;
mod firewalls;
mod hosts;
mod network;
mod sources;

use serde_json::{Value, json};

use crate::site::Site;

/// Every file that an installer could touch, but for the agent and what a login leaves.
fn files(site: &Site) -> Vec<String> {
    let script = "find /etc /opt /root /usr/local /var/cache /var/lib -regex '/var/lib/\\(kubeplant-agent\\|systemd\\|wtmpdb\\|lastlog\\|private\\).*' \
                  -prune -o -type d -print -o -printf '%p %s %T@\\n'";
    let lines = |host: kubeplant_lab::Host| {
        host.sh(script).unwrap().lines().map(|line| format!("{} {line}", host.name())).collect::<Vec<_>>()
    };
    site.lab.hosts().into_iter().flat_map(lines).collect()
}

/// The findings with which `apply` is refused, having changed nothing.
#[track_caller]
fn refusals(site: &Site) -> Vec<Value> {
    let before: std::collections::BTreeSet<String> = files(site).into_iter().collect();
    let run = site.expect("apply --yes", 3);
    let after = files(site).into_iter().collect();
    assert_eq!(before.symmetric_difference(&after).collect::<Vec<_>>(), [""; 0], "{}", run.text);
    run.findings().into_iter().cloned().collect()
}

#[track_caller]
fn only(findings: Vec<Value>, id: &str, hosts: &[&str]) -> Value {
    let told: Vec<_> = findings.iter().map(|finding| (&finding["id"], &finding["hosts"])).collect();
    assert_eq!(told, [(&json!(id), &json!(hosts))], "{findings:#?}");
    findings[0].clone()
}

/// The one finding with which `apply` is refused.
#[track_caller]
fn refusal(site: &Site, id: &str, hosts: &[&str]) -> Value {
    only(refusals(site), id, hosts)
}

#[track_caller]
fn assert_clean(site: &Site) {
    let run = site.expect("plan", 0);
    assert!(run.findings().is_empty(), "{}", run.text);
}

#[track_caller]
fn assert_says(finding: &Value, words: &[&str]) {
    for word in words {
        assert!(finding.to_string().contains(word), "no {word:?} in {finding:#}");
    }
}

/// What follows the first line of the fix: commands, or lines for the inventory.
#[track_caller]
fn remedy(finding: &Value) -> &str {
    finding["fix"]
        .as_str()
        .unwrap()
        .split_once('\n')
        .unwrap_or_else(|| panic!("no commands in {finding:#}"))
        .1
}

/// Runs the commands of the fix on each of the finding's hosts.
#[track_caller]
fn cure(site: &Site, finding: &Value) {
    for host in finding["hosts"].as_array().unwrap() {
        site.sh(host.as_str().unwrap()[4..].parse().unwrap(), &format!("set -e\n{}", remedy(finding)));
    }
}
