//! `check` on more workers than it holds at once.

use kubeplant_lab::{Action, Fault, Protocol};
use serde_json::Value;

use crate::site::{Site, roles};

const HOSTS: u32 = 64;

/// Each login writes a line when it begins and one when it ends.
const COUNTING_SSH: &str = r#"#!/bin/sh
case " $* " in *" -G "*) exec ssh "$@" ;; esac
echo + >>"$0.log"
trap 'echo - >>"$0.log"' EXIT
trap exit TERM
ssh "$@"
"#;

struct Counted {
    findings: Vec<Value>,
    logins: u32,
    /// The most that were open at once.
    peak: u32,
}

fn check(site: &Site, flags: &str, code: i32) -> Counted {
    let ssh = site.lab.dir().join("counting-ssh");
    std::fs::write(&ssh, COUNTING_SSH).unwrap();
    std::fs::set_permissions(&ssh, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::write(ssh.with_extension("log"), "").unwrap();
    let run = site.expect(&format!("check -T 3 -e ansible_ssh_executable={} {flags}", ssh.display()), code);
    let (mut logins, mut open, mut peak) = (0, 0, 0);
    for line in std::fs::read_to_string(ssh.with_extension("log")).unwrap().lines() {
        (logins, open) = if line == "+" { (logins + 1, open + 1) } else { (logins, open - 1) };
        peak = peak.max(open);
    }
    Counted { findings: run.findings().into_iter().cloned().collect(), logins, peak }
}

#[test]
#[ignore = "slow"]
fn slow_a_check_in_waves_finds_what_one_of_all_hosts_at_once_does() {
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    for _ in 1..HOSTS {
        site.lab.add_light_host().unwrap();
    }
    site.assign(&roles(&[1], &[1], &Vec::from_iter(1..=HOSTS)));
    let sound = check(&site, "", 0);
    assert_eq!(sound.findings, Vec::<Value>::new());
    // A few log in again, to fetch a file for its digest.
    assert!(sound.peak <= 1 + 48 && (HOSTS..HOSTS + 12).contains(&sound.logins), "{}", sound.logins);

    // The ring closes over a silent worker, and from the last worker to the first.
    site.set("routed_always_vxlan: true");
    site.lab.inject(&Fault::Isolate(10)).unwrap();
    let drop = |protocol, port, from, to| {
        let (ports, from, to) = (vec![port], vec![from], vec![to]);
        site.lab.inject(&Fault::Ports { action: Action::Drop, protocol, ports, from, to }).unwrap();
    };
    drop(Protocol::Udp, kubeplant_core::render::routed::TUNNEL_PORT, 9, 11);
    drop(Protocol::Udp, kubeplant_core::render::routed::TUNNEL_PORT, HOSTS, 2);
    drop(Protocol::Tcp, 6443, 60, 1);
    drop(Protocol::Tcp, 10250, 1, 5);
    let (waves, whole) = (check(&site, "", 3), check(&site, "--forks 100", 3));
    assert_eq!(waves.findings, whole.findings);
    assert!(waves.peak <= 1 + 48 && whole.peak >= HOSTS - 1, "{} and {}", waves.peak, whole.peak);
    let said = serde_json::to_string(&waves.findings).unwrap();
    for words in
        ["node64 and node9 cannot reach the pod network on node11 and node2", "node10", "node60", "node5"]
    {
        assert!(said.contains(words), "no {words:?} in {said}");
    }

    // With the last worker's facts, the first ones are asked about another port than their wave could know.
    site.lab.heal().unwrap();
    drop(Protocol::Tcp, 7443, 2, 1);
    site.set("kube_apiserver_port: \"{{ 7443 if hostvars.node64.ansible_hostname is defined else 6443 }}\"");
    let again = check(&site, "", 3);
    assert_eq!(again.findings, check(&site, "--forks 100", 3).findings);
    assert_eq!(again.findings[0]["id"], "net.port-dropped");
    assert!(again.findings[0].to_string().contains("tcp 7443") && again.logins >= 2 * HOSTS - 1);

    // Where a setting cannot do without that worker's facts, no login is spent on a wave.
    site.set("kube_apiserver_port: \"{{ 7437 + hostvars.node64.ansible_hostname | length }}\"");
    let at_once = check(&site, "", 3);
    assert_eq!((at_once.findings, at_once.logins), (again.findings, HOSTS));
}
