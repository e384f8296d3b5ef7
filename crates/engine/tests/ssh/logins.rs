//! Each way of getting in.

use std::process::Stdio;
use std::sync::Arc;

use kubeplant_core::spec::Access;
use kubeplant_engine::ssh::{Agents, Connector, EMBEDDED};
use tokio::process::Command;

use crate::site::{Site, run, until};

pub async fn keys_agents_and_aliases(site: &Site<'_>) {
    let root = site.target(1, "root");
    assert_eq!(site.who(&root).await, "0 node1");
    assert!(std::fs::read_to_string(site.file("known")).unwrap().contains("192.0.2.11 "));

    let socket = site.file("agent");
    let mut agent = Command::new("ssh-agent");
    let _agent = agent.args(["-D", "-a", &socket]).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    until("ssh-agent listens", || std::os::unix::net::UnixStream::connect(&socket).is_ok()).await;
    let added = Command::new("ssh-add").arg("-q").arg(site.lab.key()).env("SSH_AUTH_SOCK", &socket).status();
    assert!(added.await.unwrap().success());
    let mut by_agent = Access { key_file: None, ..root.clone() };
    by_agent.ssh_args.insert(0, format!("-oIdentityAgent={socket}"));
    assert_eq!(site.who(&by_agent).await, "0 node1");

    // As Ansible sets it up. The master outlives each connection, and the agent must not.
    let (mut shared, master) = (root.clone(), format!("-S{}", site.file("master")));
    shared
        .ssh_args
        .extend(["-C", "-tt", "-oControlMaster=auto", "-oControlPersist=60", &master].map(String::from));
    for _ in 0..2 {
        assert_eq!(site.who(&shared).await, "0 node1");
        until("the agent has ended", || site.lab.host(1).sh("pgrep -f '^/var/lib/kubeplant-agent'").is_err())
            .await;
    }
    let stopped = Command::new("ssh").args(["-Fnone", &master, "-Oexit", &root.address]).output();
    assert!(stopped.await.unwrap().status.success());

    site.configure_sshd(1, "Port 2222");
    let config = format!(
        "Host first\nHostName 192.0.2.11\nPort 2222\nUser root\nIdentityFile {}\nRequestTTY force\nRemoteCommand top\n",
        site.lab.key().display()
    );
    std::fs::write(site.file("config"), config).unwrap();
    let alias = Access { address: "first".into(), user: None, key_file: None, ..root.clone() };
    assert_eq!(site.who(&alias).await, "0 node1");
    assert_eq!(site.who(&Access { port: Some(2222), ..root }).await, "0 node1");
}

pub async fn passwords_and_sudo(site: &Site<'_>) {
    site.add_user(1, "ada", "ada ALL=(ALL) NOPASSWD: ALL");
    site.add_user(1, "bob", "bob ALL=(ALL) ALL\nDefaults:bob lecture=always, log_output");
    assert_eq!(site.who(&site.target(1, "ada")).await, "0 node1");
    let needless = Access { become_password: Some("never asked for".into()), ..site.by_password(1, "ada") };
    assert_eq!(site.who(&needless).await, "0 node1");

    site.sh(1, "rm -r /var/lib/kubeplant-agent");
    let bob = Access { become_password: Some("bob's secret".into()), ..site.by_password(1, "bob") };
    assert_eq!(site.who(&bob).await, "0 node1");
    site.configure_sshd(1, "PasswordAuthentication no\nKbdInteractiveAuthentication yes");
    assert_eq!(site.who(&bob).await, "0 node1");
}

pub async fn odd_and_noisy_shells(site: &Site<'_>) {
    site.add_user(1, "ada", "ada ALL=(ALL) ALL");
    let ada = Access { become_password: Some("ada's secret".into()), ..site.target(1, "ada") };
    let noise = r#"echo Welcome; printf '\377no line feed'; echo oops >&2; PATH=/usr/bin; umask 777; set -x"#;
    site.sh(1, &format!("usermod -s /bin/bash ada; cat >/home/ada/.bashrc <<'END'\n{noise}\nEND"));
    assert_eq!(site.who(&ada).await, "0 node1");

    // It knows words and single quotes, and nothing else of sh.
    let shell = "#!/usr/bin/perl\nexec map { s/^'|'$//gr } $ARGV[1] =~ /('[^']*'|\\S+)/g";
    site.sh(1, &format!("cat >/bin/odd <<'END'\n{shell}\nEND\nchmod 755 /bin/odd; usermod -s /bin/odd ada"));
    assert_eq!(site.who(&ada).await, "0 node1");
}

pub async fn bastions(site: &Site<'_>) {
    site.add_user(1, "gate", "");
    site.add_user(2, "ada", "ada ALL=(ALL) NOPASSWD: ALL");
    site.configure_sshd(1, "Port 2222\nMaxStartups 9");
    site.configure_sshd(2, "AllowTcpForwarding no\nAllowUsers *@192.0.2.11\nMaxStartups 100");
    let behind = |bastion, target| Access {
        bastion: Some(Box::new(Access { port: Some(2222), ..bastion })),
        ..target
    };
    assert_eq!(site.who(&behind(site.by_password(1, "gate"), site.by_password(2, "ada"))).await, "0 node2");
    assert_eq!(site.who(&behind(site.target(1, "gate"), site.by_password(2, "ada"))).await, "0 node2");
    assert_eq!(site.who(&behind(site.by_password(1, "gate"), site.target(2, "root"))).await, "0 node2");

    let connector = Arc::new(Connector::new(Agents::new(None, EMBEDDED), 100));
    let mut crowd = tokio::task::JoinSet::new();
    for _ in 0..24 {
        let (connector, target) = (connector.clone(), behind(site.target(1, "gate"), site.target(2, "root")));
        crowd.spawn(async move { connector.connect(&target).await });
    }
    let connections: Vec<_> = crowd.join_all().await.into_iter().map(Result::unwrap).collect();
    let logins = site.lab.host(1).sh("ss -Htn state established sport = :2222 | wc -l").unwrap();
    assert_eq!((connections.len(), logins.trim()), (24, "9"));
    let closed = behind(site.target(1, "gate"), Access { port: Some(2), ..site.target(2, "root") });
    let alone = Connector::new(Agents::new(None, EMBEDDED), 100).connect(&closed).await.err().unwrap();
    assert_eq!(connector.connect(&closed).await.err().unwrap(), alone);

    let (key, known) = (site.lab.key(), site.file("known"));
    let config = format!(
        "Host jump\nHostName 192.0.2.11\nPort 2222\nUser gate\nIdentityFile {}\nUserKnownHostsFile {known}\n\
         Host 192.0.2.12\nProxyJump jump\n",
        key.display()
    );
    std::fs::write(site.file("config"), config).unwrap();
    assert_eq!(site.who(&site.by_password(2, "ada")).await, "0 node2");
}

/// The agent's cache must not land on the machine that runs the tests, so the operator sits on a host.
pub async fn this_machine(site: &Site<'_>) {
    site.add_user(1, "ada", "ada ALL=(ALL) NOPASSWD: ALL");
    let mut copy = site.lab.host(1).command("install");
    copy.args(["/dev/stdin", "/usr/local/bin/operator"]).stdin(Stdio::piped());
    let mut copy = copy.spawn().unwrap();
    let mut program = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
    std::io::copy(&mut program, &mut copy.stdin.take().unwrap()).unwrap();
    assert!(copy.wait().unwrap().success());
    for user in ["root", "ada"] {
        let operator = format!("runuser -u {user} env OPERATOR=local /usr/local/bin/operator");
        assert_eq!(site.sh(1, &operator), "0\n");
        assert_eq!(site.sh(1, &format!("script -qec '{operator}' /dev/null")).trim(), "0", "in a terminal");
    }
}

pub async fn the_cached_agent(site: &Site<'_>) {
    let root = site.target(1, "root");
    let cache = "/var/lib/kubeplant-agent";
    let list = || site.sh(1, &format!("stat -c '%U %a' {cache}; ls -Ai {cache}"));
    site.sh(1, &format!("mkdir {cache}; touch {cache}/older {cache}/.new.999999"));
    site.who(&root).await;
    let first = list();
    assert!(first.starts_with("root 700\n") && first.lines().count() == 2, "{first}");
    site.who(&root).await;
    assert_eq!(list(), first, "the agent was sent again");

    let gone = || site.sh(1, "ls -l /proc/*/exe 2>/dev/null | grep -c kubeplant-agent || true") == "0\n";
    drop(site.connector.connect(&root).await.unwrap());
    until("nothing stays resident", gone).await;
    site.sh(1, &format!("truncate -s 1000 {cache}/*"));
    assert_eq!(site.who(&root).await, "0 node1");

    site.sh(1, &format!("mount --bind {cache} {cache}; mount -o remount,bind,noexec {cache}"));
    let connection = site.connector.connect(&root).await.unwrap();
    assert!(
        run(&connection, "readlink /proc/$PPID/exe").await.starts_with("/usr/local/lib/kubeplant-agent/")
    );
}
