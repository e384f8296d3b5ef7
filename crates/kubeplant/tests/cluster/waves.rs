//! `check` on more workers than it holds at once.

use kubeplant_lab::{Action, Fault, Protocol};
use serde_json::Value;

use crate::site::{Site, roles};

const HOSTS: u32 = 64;

/// Each login writes a line when it begins and one when it ends. With the file `.once`, none follows the 64th.
const COUNTING_SSH: &str = r#"#!/bin/sh
case " $* " in *" -G "*) exec ssh "$@" ;; esac
[ -e "$0.once" ] && [ "$(grep -c + "$0.log")" -ge 64 ] && echo 'Permission denied (publickey).' >&2 && exit 255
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
    // The first worker logs in again, to ask for the balancer's image. Should that fail, the check does.
    assert!(sound.peak <= 1 + 48 && sound.logins == HOSTS + 1, "{} and {}", sound.peak, sound.logins);
    let once = site.lab.dir().join("counting-ssh.once");
    std::fs::write(&once, "").unwrap();
    let refused = check(&site, "", 3).findings;
    assert!(
        refused.iter().any(|own| own["id"] == "access.denied" && own["hosts"][0] == "node2"),
        "{refused:?}"
    );
    std::fs::remove_file(once).unwrap();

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

#[test]
#[ignore = "slow"]
fn slow_a_running_cluster_and_its_new_workers_are_checked_in_waves() {
    let site = Site::start(3, &roles(&[1], &[1], &[1, 2, 3]));
    site.set("kubelet_max_pods: 90");
    site.apply();
    for _ in 3..HOSTS {
        site.lab.add_light_host().unwrap();
    }
    site.assign(&roles(&[1], &[1], &Vec::from_iter(1..=HOSTS)));
    // The value is kept from now on, and the facts give the addresses.
    site.set("");
    let text = std::fs::read_to_string(&site.inventory).unwrap();
    let lines = text.lines().map(|line| line.split(" ip=").next().unwrap().to_owned() + "\n");
    std::fs::write(&site.inventory, String::from_iter(lines)).unwrap();
    let same = |flags: &str, code| {
        let (waves, whole) = (check(&site, flags, code), check(&site, &format!("{flags} --forks 100"), code));
        assert_eq!(waves.findings, whole.findings);
        assert!(waves.peak <= 1 + 48 && waves.logins <= HOSTS + 2, "{} and {}", waves.peak, waves.logins);
        Vec::from_iter(waves.findings.iter().map(|finding| finding["id"].as_str().unwrap().to_owned()))
    };
    assert_eq!(same("", 0), ["setting.kept"]);

    site.lab.inject(&Fault::Isolate(40)).unwrap();
    assert_eq!(same("--limit node2,node60", 0).len(), 2);
    let (action, protocol, ports) = (Action::Reject, Protocol::Tcp, vec![10250]);
    site.lab.inject(&Fault::Ports { action, protocol, ports, from: vec![1], to: vec![3, 60] }).unwrap();
    assert!(same("", 3).contains(&"net.port-rejected".to_owned()));
}
