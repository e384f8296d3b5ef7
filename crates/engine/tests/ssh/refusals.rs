//! Each way of not getting in.

use std::process::Command;

use kubeplant_core::spec::Access;
use kubeplant_engine::ssh::{Agents, Connector, EMBEDDED};

use crate::site::Site;

fn new_key(site: &Site, name: &str, passphrase: &str) -> String {
    let file = site.file(name);
    assert!(
        Command::new("ssh-keygen")
            .args(["-qted25519", "-N", passphrase, "-f", &file])
            .status()
            .unwrap()
            .success()
    );
    file
}

pub async fn unreachable_and_denied(site: &Site<'_>) {
    let root = site.target(1, "root");
    site.refused(&Access { port: Some(2), ..root.clone() }, "access.unreachable", "refuses").await;
    site.refused(&Access { address: "203.0.113.9".into(), ..root.clone() }, "access.unreachable", "no route")
        .await;
    let silent = site.lab.host(1).within(|| std::net::TcpListener::bind("0.0.0.0:3").unwrap()).unwrap();
    let stalled = Access { port: Some(3), timeout_seconds: 1, ..root.clone() };
    site.refused(&stalled, "access.unreachable", "does not answer").await;
    drop(silent);

    site.add_user(1, "ada", "");
    let stranger = Access { key_file: Some(new_key(site, "stranger", "")), ..root.clone() };
    site.refused(&stranger, "access.denied", "no key").await;
    let wrong = Access { password: Some("wrong secret".into()), ..site.by_password(1, "ada") };
    site.refused(&wrong, "access.denied", "rejects the password").await;

    // Nobody is asked for a passphrase, and the login password is not tried as one.
    let locked = new_key(site, "locked", "the secret");
    let public = std::fs::read_to_string(format!("{locked}.pub")).unwrap();
    site.sh(1, &format!("echo '{public}' >/home/ada/.ssh/authorized_keys"));
    let locked = Access { key_file: Some(locked), ..site.target(1, "ada") };
    site.refused(&locked, "access.denied", "no key").await;
    site.refused(&Access { password: Some("the secret".into()), ..locked }, "access.denied", "password")
        .await;

    site.sh(1, "usermod -s /usr/sbin/nologin ada");
    let error = site.refused(&site.by_password(1, "ada"), "access.failed", "ended before it ran").await;
    assert!(error.evidence.concat().contains("not available"), "{error:?}");
    let mut stray = root.clone();
    stray.ssh_args.push("StrictHostKeyChecking=no".into());
    site.refused(&stray, "access.failed", "is no option").await;
    let old = site.file("old-ssh");
    let write = "echo '#!/bin/sh\necho OpenSSH_8.2p1 >&2' >$0; chmod 755 $0";
    assert!(Command::new("sh").args(["-c", write, &old]).status().unwrap().success());
    site.refused(&Access { executable: Some(old), ..site.by_password(1, "ada") }, "access.failed", "too old")
        .await;
    let bad_option = Access { ssh_args: vec!["-oNoSuchOption=1".into()], ..root.clone() };
    site.refused(&bad_option, "access.failed", "rejects its options").await;
    site.refused(&Access { executable: Some("/no/ssh".into()), ..root }, "access.failed", "cannot run").await;
}

pub async fn host_keys(site: &Site<'_>) {
    let root = site.target(1, "root");
    let mut strict = root.clone();
    strict.ssh_args.push("-oStrictHostKeyChecking=yes".into());
    site.refused(&strict, "access.failed", "host key is unknown").await;
    std::fs::write(site.file("config"), "StrictHostKeyChecking yes").unwrap();
    site.refused(&root, "access.failed", "host key is unknown").await;
    std::fs::write(site.file("config"), "").unwrap();
    site.who(&root).await;

    let key = "/etc/ssh/ssh_host_ed25519_key";
    let fingerprint = || site.sh(1, &format!("ssh-keygen -lf {key} | cut -d' ' -f2")).trim().to_owned();
    let old = fingerprint();
    site.sh(1, &format!("rm {key}*; ssh-keygen -q -t ed25519 -N '' -f {key}; systemctl restart ssh"));
    let error = site.refused(&root, "access.host-key-changed", "not the stored one").await;
    let known = site.file("known");
    assert_eq!(error.evidence, [format!("offered {}", fingerprint()), format!("stored {old} at {known}:1")]);

    let forget = error.fix.split_once(": ").unwrap().1;
    assert!(Command::new("sh").args(["-c", forget]).output().unwrap().status.success());
    assert_eq!(site.who(&root).await, "0 node1");
}

pub async fn sudo(site: &Site<'_>) {
    let with =
        |user, password: &str| Access { become_password: Some(password.into()), ..site.target(1, user) };
    site.add_user(1, "ada", "ada ALL=(ALL) ALL");
    site.add_user(1, "bob", "");
    site.add_user(1, "eve", "eve ALL=(ALL) NOPASSWD: ALL\nDefaults:eve requiretty");
    site.add_user(1, "ian", "ian ALL=(ALL) /usr/bin/true");
    let error = site.refused(&site.target(1, "ada"), "access.sudo-password", "wants a password").await;
    assert_eq!(error.evidence, ["sudo: a password is required"]);
    site.refused(&with("ada", "wrong secret"), "access.sudo-password", "rejects the password").await;
    site.refused(&with("ada", "two\nsecrets"), "access.failed", "more than one line").await;
    site.refused(&with("bob", "bob's secret"), "access.sudo-denied", "does not let").await;
    site.refused(&with("ian", "ian's secret"), "access.sudo-denied", "does not let").await;
    site.refused(&site.target(1, "eve"), "access.sudo-denied", "requiretty").await;
    site.sh(1, "rm /usr/bin/sudo");
    site.refused(&site.target(1, "ada"), "access.sudo-denied", "not installed").await;
}

pub async fn bastions(site: &Site<'_>) {
    let behind = |bastion, target| Access { bastion: Some(Box::new(bastion)), ..target };
    let (gate, root) = (site.target(1, "root"), site.target(2, "root"));
    let closed = |target: &Access| Access { port: Some(2), ..target.clone() };
    site.refused(&behind(closed(&gate), root.clone()), "access.bastion", "refuses").await;
    site.refused(&behind(site.target(1, "nobody"), root.clone()), "access.bastion", "no key").await;
    site.refused(&behind(gate.clone(), closed(&root)), "access.unreachable", "refuses").await;
    site.refused(&behind(gate.clone(), site.target(2, "nobody")), "access.denied", "no key").await;

    let _silent = site.lab.host(2).within(|| std::net::TcpListener::bind("0.0.0.0:3").unwrap()).unwrap();
    let stalled = Access { port: Some(3), timeout_seconds: 1, ..root.clone() };
    site.refused(&behind(stalled, gate.clone()), "access.bastion", "does not answer").await;

    // Both take one password, so the login would succeed if the bastion were given the target's.
    site.add_user(1, "ada", "");
    site.add_user(2, "ada", "ada ALL=(ALL) NOPASSWD: ALL");
    let keyless = Access { key_file: None, ..site.target(1, "ada") };
    site.refused(&behind(keyless, site.by_password(2, "ada")), "access.bastion", "no key").await;
    let known = site.file("known");
    let config = format!(
        "UserKnownHostsFile {known}\nIdentityAgent none\nHost 192.0.2.12\nProxyJump ada@192.0.2.11\n"
    );
    std::fs::write(site.file("config"), config).unwrap();
    site.refused(&site.by_password(2, "ada"), "access.bastion", "jump host").await;
    assert!(!site.sh(1, "journalctl -u ssh").contains("Accepted password"));
    // Nor is it given to an ssh that the configuration starts.
    let config = format!(
        "Match exec \"ssh -F none -oUserKnownHostsFile={known} -oPubkeyAuthentication=no ada@192.0.2.11 true\"\n"
    );
    std::fs::write(site.file("config"), config).unwrap();
    assert_eq!(site.who(&site.by_password(2, "ada")).await, "0 node2");
    assert!(!site.sh(1, "journalctl -u ssh").contains("Accepted password"));
    std::fs::write(site.file("config"), "").unwrap();

    site.add_user(1, "eve", "");
    let mistyped =
        behind(Access { password: Some("wrong".into()), ..site.by_password(1, "eve") }, root.clone());
    let connector = Connector::new(Agents::new(None, EMBEDDED), 100);
    for outcome in futures_util::future::join_all((0..12).map(|_| connector.connect(&mistyped))).await {
        assert_eq!(outcome.err().unwrap().message, "the bastion 192.0.2.11: sshd rejects the password");
    }
    assert_eq!(site.sh(1, "journalctl -u ssh").matches("Failed password for eve").count(), 1);

    site.configure_sshd(1, "AllowTcpForwarding no");
    site.refused(&behind(gate, root), "access.forwarding-disabled", "does not forward").await;
}

pub async fn unusable_agents(site: &Site<'_>) {
    let root = site.target(1, "root");
    let failure = async |agents| Connector::new(agents, 1).connect(&root).await.err().unwrap();
    assert_eq!(failure(Agents::new(None, &[("riscv64", b"")])).await.id, "host.arch-unsupported");
    let directory = std::path::PathBuf::from(site.file("agents"));
    std::fs::create_dir(&directory).unwrap();
    assert!(failure(Agents::new(Some(directory.clone()), EMBEDDED)).await.message.contains("no agent in"));

    let (machine, program) = EMBEDDED.iter().find(|(machine, _)| *machine == std::env::consts::ARCH).unwrap();
    std::fs::write(directory.join(format!("kubeplant-agent-{machine}")), program).unwrap();
    Connector::new(Agents::new(Some(directory), &[]), 1).connect(&root).await.unwrap().close().await;
    const STALE: &[(&str, &[u8])] =
        &[(std::env::consts::ARCH, b"#!/bin/sh\necho kubeplant-agent protocol 0\n")];
    assert!(failure(Agents::new(None, STALE)).await.message.contains("another version"));

    let mount = |options| {
        let places = "/var/lib /usr/local/lib /opt /run";
        let one = format!("mkdir -p $d/kubeplant-agent; mount -t tmpfs -o {options} none $d/kubeplant-agent");
        site.sh(1, &format!("for d in {places}; do {one}; done"))
    };
    mount("noexec");
    let error = site.refused(&root, "host.noexec", "lets programs run").await;
    assert_eq!(error.evidence[0], "/var/lib/kubeplant-agent is on the mount /var/lib/kubeplant-agent");
    mount("ro");
    site.refused(&root, "access.failed", "can be written").await;
    mount("size=16k");
    let error = site.refused(&root, "access.failed", "did not start").await;
    assert!(error.evidence.concat().contains("No space left"), "{error:?}");
}

pub async fn names_stay_text(site: &Site<'_>) {
    let (root, mark) = (site.target(1, "root"), site.file("mark"));
    let touch = format!("touch {mark}");
    for name in
        [format!("-oProxyCommand={touch}"), format!("a;{touch}"), format!("$({touch})"), format!("`{touch}`")]
    {
        let address = Access { address: name.clone(), ..root.clone() };
        site.refused(&address, "access.failed", "address").await;
        site.refused(&Access { user: Some(name), ..root.clone() }, "access.failed", "user name").await;
        site.refused(
            &Access { bastion: Some(Box::new(address)), ..root.clone() },
            "access.failed",
            "address",
        )
        .await;
    }

    let key = site.file("it's a \"key\"; $HOME `id`");
    std::fs::copy(site.lab.key(), &key).unwrap();
    let odd = Access { key_file: Some(key), ..root };
    assert_eq!(site.who(&Access { bastion: Some(Box::new(odd.clone())), ..odd }).await, "0 node1");
    assert!(!std::path::Path::new(&mark).exists());
}
