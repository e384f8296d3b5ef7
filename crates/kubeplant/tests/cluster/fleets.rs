//! What large fleets need, on a small one: the relay of downloads, and the budget for failed workers.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use kubeplant_lab::{Action, Fault, Protocol};
use serde_json::Value;

use crate::site::{Site, roles};

/// The bytes that the host has got over SSH.
fn uploaded(site: &Site, host: u32) -> u64 {
    let rule = site.sh(host, "iptables -nvxL INPUT | grep dpt:22");
    rule.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
#[ignore = "slow"]
fn slow_downloads_are_relayed_and_failed_workers_hold_up_no_other() {
    let site = Site::start(6, &roles(&[1], &[1], &[1, 2, 3, 4, 5, 6]));
    site.set("download_run_once: true\nworker_failure_budget: 2");
    for host in 1..=6 {
        site.sh(host, "iptables -I INPUT -p tcp --dport 22");
    }
    // node4 can take nothing from the others, node5 loses its power, and node6's runtime cannot start.
    let (action, protocol) = (Action::Drop, Protocol::Tcp);
    site.lab
        .inject(&Fault::Ports { action, protocol, ports: vec![10271], from: vec![4], to: vec![] })
        .unwrap();
    site.sh(6, "mkdir /etc/systemd/system/containerd.service.d && printf '[Service]\\nExecStartPre=/bin/false\\n' >/etc/systemd/system/containerd.service.d/broken.conf");
    let trace = site.lab.dir().join("trace.json");
    let line = format!("apply --yes --output json --trace {}", trace.display());
    let mut child = site.command(&line).stdout(Stdio::piped()).spawn().unwrap();
    let mut events = Vec::<Value>::new();
    for line in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap) {
        if line.contains("node5") && line.contains("start containerd") {
            site.lab.host(5).stop().unwrap();
        }
        events.push(serde_json::from_str(&line).unwrap());
    }
    let text = serde_json::to_string_pretty(&events).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1), "{text}");
    let errors = events.iter().filter(|event| event["severity"] == "error");
    let mut failed: Vec<_> =
        errors.flat_map(|event| event["hosts"].as_array().unwrap()).map(Value::to_string).collect();
    failed.sort();
    failed.dedup();
    assert_eq!(failed, ["\"node5\"", "\"node6\""], "{text}");
    assert!(text.contains("prove that pods") && text.contains("critical_path"), "{text}");
    assert_eq!(site.kubectl(1, "get nodes --no-headers").matches(" Ready").count(), 4);
    assert!(std::fs::read_to_string(trace).unwrap().contains("join the cluster"));

    // node4 got one copy. The others share another, with what only a control plane needs.
    let (own, shared) = (uploaded(&site, 4), [1, 2, 3, 6].map(|host| uploaded(&site, host)));
    eprintln!("uploaded: {own} bytes to node4, and {shared:?} to the others");
    assert!(own > 50 << 20 && shared[1..].iter().sum::<u64>() < own * 3 / 2);

    site.lab.host(5).start().unwrap();
    site.sh(6, "rm -r /etc/systemd/system/containerd.service.d && systemctl daemon-reload");
    assert!(site.apply().has_proved());
    site.sh(2, "! ss -ltn | grep 10271 && [ -z \"$(ls /var/cache/kubeplant 2>/dev/null)\" ]");
}

#[test]
#[ignore = "slow"]
fn slow_a_relay_that_dies_while_it_serves_costs_no_other_host() {
    let site = Site::start(4, &roles(&[1], &[1], &[1, 2, 3, 4]));
    site.set("download_run_once: true\nworker_failure_budget: 1");
    // Only the workers serve, and their transfers get stuck until one of them has died.
    site.sh(1, "iptables -I INPUT -p tcp --dport 10271 -j REJECT");
    let stuck = "OUTPUT -p tcp --sport 10271 -m length --length 1000: -j DROP";
    (2..=4).for_each(|host| drop(site.sh(host, &format!("iptables -I {stuck}"))));
    let (run, victim) = std::thread::scope(|scope| {
        let run = scope.spawn(|| site.run("apply --yes"));
        let serves =
            |host: &u32| !site.fails(*host, "ss -Htn state established sport = :10271 | grep -q '^0 *[1-9]'");
        let victim = (2..=4).cycle().take_while(|_| !run.is_finished()).find(serves).unwrap();
        site.lab.host(victim).stop().unwrap();
        (2..=4)
            .filter(|host| *host != victim)
            .for_each(|host| drop(site.sh(host, &format!("iptables -D {stuck}"))));
        (run.join().unwrap(), victim)
    });
    assert_eq!(run.code, Some(1), "{}", run.text);
    let errors = run.findings().into_iter().filter(|finding| finding["severity"] == "error");
    let failed: BTreeSet<String> = errors.map(|finding| finding["hosts"].to_string()).collect();
    assert_eq!(failed, [format!("[\"node{victim}\"]")].into(), "{}", run.text);
    assert_eq!(site.kubectl(1, "get nodes --no-headers").matches(" Ready").count(), 3);
}
