//! A lab for one test, and short ways to use it.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use kubeplant_core::spec::Access;
use kubeplant_engine::ssh::{AccessError, Agents, Connection, Connector, EMBEDDED};
use kubeplant_lab::Lab;
use kubeplant_protocol::{Command, Request, Response};

pub struct Site<'a> {
    pub lab: &'a Lab,
    pub connector: Connector,
}

impl Site<'_> {
    /// Runs `test` in the lab's network.
    pub fn run(hosts: u32, test: impl AsyncFnOnce(&Site) + Send) {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("ssh{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let lab = Lab::start(&name, hosts).unwrap();
        let site = Site { lab: &lab, connector: Connector::new(Agents::new(None, EMBEDDED), 32) };
        std::fs::write(site.file("config"), "").unwrap();
        for host in 1..=hosts {
            site.configure_sshd(host, "PerSourcePenalties no");
        }
        lab.within(|| runtime().block_on(test(&site))).unwrap();
    }

    pub fn file(&self, name: &str) -> String {
        self.lab.dir().join(format!("test-{name}")).display().to_string()
    }

    pub fn sh(&self, host: u32, script: &str) -> String {
        self.lab.host(host).sh(script).unwrap()
    }

    pub fn configure_sshd(&self, host: u32, lines: &str) {
        let file = "/etc/ssh/sshd_config.d/00-test.conf";
        self.sh(host, &format!("echo '{lines}' >>{file}; systemctl reset-failed ssh; systemctl restart ssh"));
    }

    /// An account that takes the lab's key, with the password `NAME's secret`.
    pub fn add_user(&self, host: u32, name: &str, sudoers: &str) {
        let script = format!(
            "useradd -m {name}; echo \"{name}:{name}'s secret\" | chpasswd
             cp -r /root/.ssh /home/{name}; chown -R {name} /home/{name}
             echo '{sudoers}' >/etc/sudoers.d/{name}"
        );
        self.sh(host, &script);
    }

    /// Logs in with the lab's key.
    pub fn target(&self, host: u32, user: &str) -> Access {
        Access { user: Some(user.into()), ..root(&self.lab.dir(), host) }
    }

    /// Logs in with the account's password alone.
    pub fn by_password(&self, host: u32, user: &str) -> Access {
        Access {
            key_file: None,
            password: Some(format!("{user}'s secret").into()),
            ..self.target(host, user)
        }
    }

    /// The user id and host name that commands run with.
    pub async fn who(&self, target: &Access) -> String {
        let connection = self.connector.connect(target).await.unwrap();
        let who = run(&connection, "echo $(id -u) $(uname -n)").await;
        connection.close().await;
        who.trim().into()
    }

    pub async fn refused(&self, target: &Access, id: &str, message: &str) -> AccessError {
        let error = self.connector.connect(target).await.err().expect("the login must fail");
        assert!(error.id == id && error.message.contains(message), "{error:#?}");
        assert!(
            !error.message.contains(&target.address) && !format!("{error:?}").contains("secret"),
            "{error:#?}"
        );
        error
    }
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Nothing of this machine's own ssh set-up takes part, and no host key is known at first.
pub fn root(lab: &Path, host: u32) -> Access {
    let lab = lab.display();
    let options = [format!("-F{lab}/test-config"), format!("-oUserKnownHostsFile={lab}/test-known")];
    Access {
        name: format!("node{host}"),
        address: format!("192.0.2.{}", 10 + host),
        user: Some("root".into()),
        key_file: Some(format!("{lab}/key")),
        ssh_args: options.into_iter().chain(["-oIdentityAgent=none".into()]).collect(),
        timeout_seconds: 30,
        ..Access::default()
    }
}

pub fn shell(script: &str, interruptible: bool) -> Command {
    let argv = ["sh", "-c", script].map(String::from).into();
    Command { argv, timeout_seconds: 300, interruptible, ..Command::default() }
}

pub async fn run(connection: &Connection, script: &str) -> String {
    match connection.call(Request::Run(shell(script, true))).await.unwrap() {
        Response::Output(output) if output.code == Some(0) => String::from_utf8(output.stdout).unwrap(),
        other => panic!("{script}: {other:?}"),
    }
}

pub async fn until(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..2400 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("it never came true that {what}");
}
