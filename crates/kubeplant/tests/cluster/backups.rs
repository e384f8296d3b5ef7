//! Backups, restores and recoveries.

use std::os::unix::fs::PermissionsExt;

use age::secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::site::{Site, eventually, roles};

const KEYS: &str =
    "cat /etc/kubernetes/ssl/{ca.key,front-proxy-ca.key,sa.key} /etc/ssl/etcd/ssl/ca-key.pem | sha256sum";

pub fn file(site: &Site, name: &str) -> String {
    site.lab.dir().join(name).to_str().unwrap().to_owned()
}

fn fetch(site: &Site, host: u32, path: &str, name: &str) -> String {
    let read = site.lab.host(host).command("cat").arg(path).output().unwrap();
    assert!(read.status.success());
    std::fs::write(file(site, name), read.stdout).unwrap();
    file(site, name)
}

pub fn mark(site: &Site, host: u32, name: &str) {
    site.kubectl(host, &format!("create configmap {name}"));
    site.kubectl(host, &format!("label configmap {name} mark=true"));
}

pub fn marks(site: &Site, host: u32) -> String {
    site.kubectl(host, "get configmaps -l mark -o jsonpath={.items[*].metadata.name}")
}

pub fn revision(site: &Site, host: u32) -> i64 {
    let answer: Value = serde_json::from_str(&site.sh(host, "etcdctl.sh get health -w json")).unwrap();
    answer["header"]["revision"].as_i64().unwrap()
}

/// A client that asks for what it saw before is told to start over.
pub fn assert_no_stale_watch(site: &Site, host: u32, seen: i64) {
    assert!(revision(site, host) > seen);
    assert!(
        site.sh(host, &format!("etcdctl.sh get health --rev {seen} 2>&1 || true"))
            .contains("has been compacted")
    );
}

pub fn assert_whole(site: &Site, host: u32, members: &str) {
    assert_eq!(site.sh(host, "etcdctl.sh member list | grep -c ', started.*false$'"), members);
    assert_eq!(site.expect("plan --exit-code", 0).changed(), 0);
}

#[test]
#[ignore = "slow"]
fn slow_a_backup_is_restored_on_the_same_hosts() {
    let site = Site::start(3, &roles(&[1, 2], &[1, 2, 3], &[3]));
    site.apply();
    mark(&site, 1, "early");
    let backup = file(&site, "backup.tar");
    site.expect(&format!("etcd backup {backup}"), 0);
    assert_eq!(std::fs::metadata(&backup).unwrap().permissions().mode() & 0o777, 0o600);
    let whole = std::fs::read(&backup).unwrap();
    site.expect(&format!("etcd backup {backup}"), 2).finding("backup.exists");
    mark(&site, 1, "late");

    let (before, damaged) = (site.processes(1..=3), file(&site, "damaged.tar"));
    let mut bytes = whole.clone();
    bytes[whole.len() / 2] ^= 1;
    std::fs::write(&damaged, bytes).unwrap();
    site.expect(&format!("etcd restore --yes {damaged}"), 3).finding("backup.unreadable");
    site.expect(&format!("etcd restore {backup}"), 3).finding("run.unconfirmed");
    assert_eq!((site.processes(1..=3), marks(&site, 2)), (before, "early late".into()));

    let (seen, restore) = (revision(&site, 1), format!("etcd restore --yes {backup}"));
    site.kill_after(&restore, "stop etcd");
    site.expect("apply --yes", 3).finding("restore.unfinished");
    site.kill_after(&restore, "start the control plane");
    let run = site.expect(&restore, 0);
    assert!(run.has_proved() && run.finding("restore.resumed")["severity"] == "note");
    assert_eq!(marks(&site, 2), "early");
    assert_no_stale_watch(&site, 3, seen);
    assert_whole(&site, 1, "3");
    for host in 1..=3 {
        site.sh(host, "grep -q configmaps/default/late /var/lib/etcd/member.replaced-*/wal/*.wal");
    }
}

#[test]
#[ignore = "slow"]
fn slow_an_encrypted_backup_is_restored_on_blank_hosts() {
    let site = Site::start(4, &roles(&[1], &[1], &[2]));
    site.apply();
    mark(&site, 1, "early");
    let (keys, token) = (site.sh(1, KEYS), site.kubectl(1, "create token default"));
    let (identity, backup) = (age::pq::Identity::generate(), file(&site, "backup.age"));
    std::fs::write(file(&site, "identity"), identity.to_string().expose_secret()).unwrap();

    // As on a cluster that is too old for anything else, has no records and has no API.
    site.lab.host(2).stop().unwrap();
    site.sh(
        1,
        "systemctl stop kubelet containerd; systemctl kill -s KILL kubepods.slice; rm -r /var/lib/kubeplant",
    );
    let old =
        "kube_version=v1.26.5 kubeadm_binary_checksum= kubelet_binary_checksum= kubectl_binary_checksum=";
    site.expect(&format!("etcd backup {backup} -r {} -T 2 -e '{old}'", identity.to_public()), 0);
    assert!(std::fs::read(&backup).unwrap().starts_with(b"age-encryption.org/v1"));
    assert!(site.fails(1, "ls /var/lib/kubeplant || ls /var/backups/.kubeplant-staging"));
    site.lab.host(1).stop().unwrap();

    site.assign(&roles(&[3], &[3], &[4]));
    site.expect(&format!("etcd restore --yes {backup}"), 3).finding("backup.locked");
    let run = site.expect(&format!("etcd restore --yes {backup} --identity {}", file(&site, "identity")), 0);
    assert!(run.has_proved() && !run.text.contains("PRIVATE KEY"));
    assert_eq!((marks(&site, 3), site.sh(3, KEYS)), ("early".into(), keys));
    site.kubectl(3, "wait --for=condition=Ready node/node3 node/node4 --timeout=1s");
    site.sh(3, &format!("curl -sSfk -H 'Authorization: Bearer {token}' https://127.0.0.1:6443/api"));
    assert_whole(&site, 3, "1");
}

#[test]
#[ignore = "slow"]
fn slow_the_timer_keeps_its_newest_backups_which_restore_as_a_plain_snapshot_does() {
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    let directory = "/srv/100% $HOME's backups";
    let schedule = |calendar: &str| {
        site.set(
            &json!({"etcd_backup_calendar": calendar, "etcd_backup_keep": 2, "etcd_backup_dir": directory})
                .to_string(),
        )
    };
    let within = |script: &str| format!("cd {} && {script}", shlex::try_quote(directory).unwrap());
    schedule("yearly");
    site.apply();
    schedule("now and then");
    assert!(site.expect("apply --yes", 1).text.contains("etcd_backup_calendar"));

    mark(&site, 1, "early");
    site.sh(1, "etcdctl.sh snapshot save /root/plain.db");
    let plain = fetch(&site, 1, "/root/plain.db", "plain.db");
    mark(&site, 1, "late");
    site.sh(1, "systemctl start kubeplant-etcd-backup");
    let first = site.sh(1, &within("ls; touch node1-00000000-20200101T000000Z.tar"));
    schedule("*:*:0/5");
    site.apply();
    eventually("the first backup has been removed", || {
        site.lab.host(1).sh(&within(&format!("test ! -e {first}")))
    });
    schedule("yearly");
    site.apply();
    site.sh(1, "systemctl start kubeplant-etcd-backup");
    let kept = site.sh(1, &within("ls -A"));
    assert!(kept.lines().count() == 3 && kept.starts_with("node1-00000000"), "{kept}");
    let newest = kept.lines().last().unwrap();
    assert_eq!(site.sh(1, &within(&format!("stat -c %a . {newest}"))), "700\n600");
    let scheduled = fetch(&site, 1, &format!("{directory}/{newest}"), "scheduled.tar");

    site.expect(&format!("etcd restore --yes {plain}"), 0);
    assert_eq!(marks(&site, 1), "early");
    let (keys, seen) = (site.sh(1, KEYS), revision(&site, 1));

    site.expect("reset --yes", 0);
    assert_eq!(site.sh(1, &within("ls -A")), kept);
    assert!(site.fails(
        1,
        "systemctl cat kubeplant-etcd-backup.timer || systemctl is-active kubeplant-etcd-backup.timer"
    ));
    site.expect(&format!("etcd restore --yes {plain}"), 3).finding("restore.no-keys");
    site.expect(&format!("etcd restore --yes {plain} --keys-from {scheduled}"), 0);
    assert_eq!((marks(&site, 1), site.sh(1, KEYS)), ("early".into(), keys.clone()));
    site.expect("reset --yes", 0);
    site.expect(&format!("etcd restore --yes {scheduled}"), 0);
    assert_eq!((marks(&site, 1), site.sh(1, KEYS)), ("early late".into(), keys));
    assert_no_stale_watch(&site, 1, seen);
    assert_whole(&site, 1, "1");
}

#[test]
#[ignore = "slow"]
fn slow_a_lost_member_and_then_a_lost_quorum_are_recovered() {
    let site = Site::start(3, &roles(&[1, 2], &[1, 2, 3], &[]));
    site.apply();
    mark(&site, 1, "early");
    let damage = "systemctl stop etcd; head -c 1M /dev/urandom >/var/lib/etcd/member/snap/db; systemctl start --no-block etcd";
    assert_eq!(site.expect("etcd recover --yes", 0).changed(), 0);

    let before = site.processes(1..=2);
    site.sh(3, damage);
    assert_eq!(site.expect("etcd recover --yes", 0).finding("restore.data-kept")["hosts"], json!(["node3"]));
    assert_eq!(site.processes(1..=2), before);
    assert_whole(&site, 3, "3");

    // node3 is the only survivor, node1 has lost its data, and node2 is first out of reach and then off.
    eventually("the API takes a write", || site.lab.host(1).sh("kubectl create configmap late -o name"));
    site.kubectl(1, "label configmap late mark=true");
    let seen = revision(&site, 3);
    site.sh(1, damage);
    site.sh(2, "systemctl stop etcd; systemctl stop ssh.socket ssh.service || systemctl stop ssh.service");
    site.expect("etcd recover --yes", 3).finding("restore.host-unreached");
    site.expect("etcd recover --yes --gone node2", 3).finding("restore.host-alive");
    site.lab.host(2).stop().unwrap();
    let taken = site.expect(&format!("etcd backup -T 2 {}", file(&site, "backup.tar")), 0);
    assert!(taken.of_type("backup")[0]["revision"].as_i64().unwrap() >= seen);
    taken.finding("backup.no-quorum");

    let recover = "etcd recover --yes -T 2 --gone node2";
    site.kill_after(recover, "stop etcd");
    assert_eq!(site.expect(recover, 0).finding("recover.survivor")["hosts"], json!(["node3"]));
    assert_eq!(marks(&site, 1), "early late");
    assert_no_stale_watch(&site, 1, seen);

    site.lab.host(2).start().unwrap();
    site.expect("apply --yes", 3).finding("etcd.stale-data");
    site.expect("etcd recover --yes", 0);
    assert_eq!(marks(&site, 2), "early late");
    assert_whole(&site, 2, "3");
}
