//! How the hosts are logged in to, from the inventory, the flags and ansible.cfg.

use std::collections::BTreeMap;

use kubeplant_core::Finding;
use kubeplant_core::spec::{Access, AccessDefaults, Variables};
use kubeplant_inventory::read_password;
use secrecy::{ExposeSecret, SecretString};

use super::{Project, ask};
use crate::cli::Connection;
use crate::{Exit, Outcome};

impl Project<'_> {
    /// Refuses what Ansible's configuration says about becoming root, unless a flag overrides it.
    pub(super) fn unsupported_escalation(&self) -> Vec<Finding> {
        let (config, flags) = (&self.config, &self.args.connection);
        let choices = [
            ("method", &config.become_method, &flags.become_method, "sudo"),
            ("user", &config.become_user, &flags.become_user, "root"),
        ];
        let refuse = |(what, set, flag, only): (&str, &Option<String>, &Option<String>, &str)| {
            let set = set
                .as_ref()
                .filter(|set| flag.is_none() && set.trim_start_matches("ansible.builtin.") != only)?;
            let message =
                format!("become_{what} is {set} in ansible.cfg or the environment, which is not supported");
            let fix = format!("pass --become-{what} {only}; kubeplant becomes root with sudo");
            Some(Finding::error("access.unsupported", message).fix(fix))
        };
        choices.into_iter().filter_map(refuse).collect()
    }

    /// How to reach the hosts, and the bastion if there is one. It may ask for passwords.
    pub fn access(&self) -> Outcome<Vec<Access>> {
        let systems = BTreeMap::new();
        let (hosts, findings) =
            Variables::new(&self.inventory, &systems).access(&self.defaults(&self.args.connection)?);
        let hops = hosts.iter().flat_map(Access::hops);
        let passwords = hops.flat_map(|hop| hop.password.iter().chain(&hop.become_password));
        self.output.hide(passwords.map(|password| password.expose_secret().to_owned()));
        self.judge(findings, Exit::Usage)?;
        Ok(hosts)
    }

    pub fn forks(&self) -> Option<usize> {
        self.args.connection.forks.or(self.config.forks).map(|forks| forks as usize)
    }

    fn defaults(&self, flags: &Connection) -> Outcome<AccessDefaults> {
        let config = &self.config;
        let secret = |wanted: bool, prompt: &str| -> Outcome<Option<String>> {
            let failed =
                |error| Finding::error("usage.no-terminal", format!("cannot ask for a password: {error}"));
            let fix = "run kubeplant in a terminal, or keep ansible_password and ansible_become_password in a vault";
            wanted
                .then(|| ask(prompt))
                .transpose()
                .map_err(|error| self.output.reject(failed(error).fix(fix)))
        };
        let stored = |asked: Option<String>, file: &Option<String>| match (asked, file) {
            (None, Some(file)) => read_password(file).map(Some).map_err(|why| {
                let finding =
                    Finding::error("inventory.unreadable", format!("no password came from {file}: {why}"));
                self.output.reject(
                    finding.fix("name a file that holds it, or a script that prints it, in ansible.cfg"),
                )
            }),
            (asked, _) => Ok(asked),
        };
        let password = secret(flags.ask_pass || config.ask_pass, "SSH password: ")?;
        let password = stored(password, &config.connection_password_file)?;
        let prompt = if password.is_some() {
            "BECOME password[defaults to SSH password]: "
        } else {
            "BECOME password: "
        };
        let become_password = secret(flags.ask_become_pass || config.become_ask_pass, prompt)?;
        let become_password =
            become_password.and_then(|given| if given.is_empty() { password.clone() } else { Some(given) });
        let become_password = stored(become_password, &config.become_password_file)?;
        Ok(AccessDefaults {
            user: flags.user.clone().or(config.remote_user.clone()),
            port: config.remote_port,
            key_file: flags.private_key.clone().or(config.private_key_file.clone()),
            password: password.map(SecretString::from),
            become_password: become_password.map(SecretString::from),
            ssh_args: config.ssh_args.clone(),
            common_args: flags.ssh_common_args.clone().or(config.ssh_common_args.clone()),
            extra_args: flags.ssh_extra_args.clone().or(config.ssh_extra_args.clone()),
            executable: config.ssh_executable.clone(),
            timeout_seconds: flags
                .timeout
                .or(config.timeout.and_then(|seconds| seconds.try_into().ok()))
                .unwrap_or(10),
            local: flags.kind.as_deref() == Some("local"),
        })
    }
}
