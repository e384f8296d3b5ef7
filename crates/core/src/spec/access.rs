//! How each host is reached: Ansible's connection variables, over the command line's choices.

use secrecy::SecretString;

use crate::finding::Finding;
use crate::settings::{Reader, Setting};

/// A host of this name is the hop to all the others.
pub const BASTION: &str = "bastion";

/// What the command line and ansible.cfg say. As in Ansible, a host's variables win over it.
#[derive(Clone, Default)]
pub struct AccessDefaults {
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key_file: Option<String>,
    pub password: Option<SecretString>,
    pub become_password: Option<SecretString>,
    pub ssh_args: Option<String>,
    pub common_args: Option<String>,
    pub extra_args: Option<String>,
    pub executable: Option<String>,
    pub timeout_seconds: u16,
    pub local: bool,
}

/// How to log in to a host.
#[derive(Clone, Default)]
pub struct Access {
    /// The name in the inventory.
    pub name: String,
    /// `ansible_host`, or the name. It may be an alias from ssh's configuration.
    pub address: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub key_file: Option<String>,
    pub password: Option<SecretString>,
    pub become_password: Option<SecretString>,
    /// Already split. These win over kubeplant's own options.
    pub ssh_args: Vec<String>,
    /// The program to run in place of `ssh`.
    pub executable: Option<String>,
    /// For the TCP connection and the server's first line. 0 stands for 10.
    pub timeout_seconds: u16,
    pub bastion: Option<Box<Access>>,
    /// `ansible_connection=local`: this machine, without ssh.
    pub local: bool,
}

/// The last of `names` that is set, which is how Ansible chooses among a variable's spellings.
fn any<T: Setting>(reader: &mut Reader, host: &str, names: &[&str]) -> Option<T> {
    names.iter().rev().find_map(|name| reader.read::<Option<T>>(host, name))
}

pub(super) fn address(reader: &mut Reader, host: &str) -> String {
    any(reader, host, &["ansible_host", "ansible_ssh_host"]).unwrap_or_else(|| host.to_owned())
}

fn words(reader: &mut Reader, host: &str, name: &str, default: &Option<String>) -> Vec<String> {
    let text = reader.read::<Option<String>>(host, name).or(default.clone()).unwrap_or_default();
    shlex::split(&text).unwrap_or_else(|| {
        let finding = Finding::error("setting.invalid", format!("{name} has a quote that is never closed"));
        reader.report(finding.at(reader.source_of(host, name)).on(host).fix("close the quote"));
        Vec::new()
    })
}

/// The value of `name`, which is refused unless it is one of `allowed`.
fn only(reader: &mut Reader, host: &str, name: &str, allowed: &[&str]) -> Option<String> {
    let value = reader.read::<Option<String>>(host, name)?;
    let value = value.strip_prefix("ansible.builtin.").unwrap_or(&value);
    if !allowed.contains(&value) {
        let finding = Finding::error("access.unsupported", format!("{name}: {value} is not supported"))
            .fix(format!("use {}; kubeplant logs in with ssh and becomes root with sudo", allowed[0]));
        reader.report(finding.at(reader.source_of(host, name)).on(host));
    }
    Some(value.to_owned())
}

impl Access {
    pub fn timeout(&self) -> u64 {
        if self.timeout_seconds == 0 { 10 } else { self.timeout_seconds.into() }
    }

    /// The host itself, then each bastion on the way back to this machine.
    pub fn hops(&self) -> impl Iterator<Item = &Access> {
        std::iter::successors(Some(self), |hop| hop.bastion.as_deref())
    }

    pub(super) fn read(
        reader: &mut Reader,
        host: &str,
        defaults: &AccessDefaults,
        bastion: Option<&Access>,
    ) -> Access {
        only(reader, host, "ansible_become_method", &["sudo"]);
        only(reader, host, "ansible_become_user", &["root"]);
        let connection =
            only(reader, host, "ansible_connection", &["ssh", "smart", "paramiko", "paramiko_ssh", "local"]);
        let ssh_args = [
            words(reader, host, "ansible_ssh_args", &defaults.ssh_args),
            words(reader, host, "ansible_ssh_common_args", &defaults.common_args),
            words(reader, host, "ansible_ssh_extra_args", &defaults.extra_args),
        ]
        .concat();
        // Kubespray's hop is the default of ansible_ssh_common_args, so a proxy of the user's replaces it.
        let own_proxy = |word: &String| {
            word.starts_with("-J")
                || word.to_lowercase().contains("proxycommand")
                || word.to_lowercase().contains("proxyjump")
        };
        let passwords = ["ansible_password", "ansible_ssh_pass", "ansible_ssh_password"];
        let become_passwords = ["ansible_become_password", "ansible_become_pass", "ansible_sudo_pass"];
        let key_files = ["ansible_private_key_file", "ansible_ssh_private_key_file"];
        Access {
            name: host.to_owned(),
            address: address(reader, host),
            port: any(reader, host, &["ansible_port", "ansible_ssh_port"]).or(defaults.port),
            user: any(reader, host, &["ansible_user", "ansible_ssh_user"]).or(defaults.user.clone()),
            key_file: any(reader, host, &key_files).or(defaults.key_file.clone()),
            password: any(reader, host, &passwords).or(defaults.password.clone()),
            become_password: any(reader, host, &become_passwords).or(defaults.become_password.clone()),
            executable: any(reader, host, &["ansible_ssh_executable"]).or(defaults.executable.clone()),
            timeout_seconds: any(reader, host, &["ansible_timeout", "ansible_ssh_timeout"])
                .unwrap_or(defaults.timeout_seconds),
            local: connection.map_or(defaults.local, |connection| connection == "local"),
            bastion: bastion
                .filter(|_| host != BASTION && !ssh_args.iter().any(own_proxy))
                .cloned()
                .map(Box::new),
            ssh_args,
        }
    }
}
