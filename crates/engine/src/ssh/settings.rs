//! What ssh's configuration says for a host. It takes a start of ssh to ask, so hosts that the configuration cannot
//! tell apart share one answer.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use kubeplant_core::spec::Access;
use tokio::process::Command;

use super::class::{Class, Files, NAMES, read};
use super::{AccessError, diagnose};
use crate::local::locked;

pub(super) const FIX_OPTIONS: &str =
    "correct ansible_ssh_common_args, ansible_ssh_extra_args or ~/.ssh/config";

/// By their lower-case names.
pub(super) type Settings = HashMap<String, String>;

/// By ssh's command line, without the host.
#[derive(Default)]
pub(super) struct Answers(Mutex<HashMap<Vec<String>, Arc<Known>>>);

#[derive(Clone, Default)]
struct Known {
    bastions: HashMap<String, Settings>,
    classes: Vec<(Class, Settings)>,
}

impl Answers {
    pub async fn get(
        &self,
        hop: &Access,
        argv: &[String],
        is_bastion: bool,
    ) -> Result<Settings, AccessError> {
        let address = &hop.address;
        let known = locked(&self.0).get(argv).cloned();
        if let Some(settings) = known.and_then(|known| known.get(address)) {
            return Ok(settings);
        }
        let (settings, files) = ask(hop, argv).await?;
        // A stray word among the options is taken for the host, and so is a HostName there.
        let is_named = argv
            .iter()
            .map(|word| word.to_lowercase())
            .any(|word| word.contains("hostname") || word.contains(address));
        let class = files.filter(|_| !is_named).and_then(|files| Class::of(address, &settings, files));
        let mut all = locked(&self.0);
        let known = Arc::make_mut(all.entry(argv.to_vec()).or_default());
        match class {
            Some(class) if known.classes.iter().any(|(other, _)| *other == class) => {}
            Some(class) => known.classes.push((class, settings.clone())),
            None => known.bastions.extend(is_bastion.then(|| (address.clone(), settings.clone()))),
        }
        Ok(settings)
    }
}

impl Known {
    fn get(&self, address: &str) -> Option<Settings> {
        let Some((_, shared)) = self.classes.iter().find(|(class, _)| class.has(address)) else {
            return self.bastions.get(address).cloned();
        };
        let mut settings = shared.clone();
        settings.extend(NAMES.map(|name| (name.to_owned(), address.to_owned())));
        Some(settings)
    }
}

/// Asks ssh what its configuration says, which touches no network. Our options would outrank it.
/// Also returns the files that ssh has read, if they are known for sure.
async fn ask(hop: &Access, argv: &[String]) -> Result<(Settings, Option<Files>), AccessError> {
    let mut ssh = Command::new(&argv[0]);
    // A program in ssh's place may have settings of its own for each host.
    ssh.args(&argv[1..]).args(hop.executable.is_none().then_some("-v")).args(["-G", "--", &hop.address]);
    let output =
        ssh.stdin(Stdio::null()).process_group(0).kill_on_drop(true).output().await.map_err(|cause| {
            let fix = "install OpenSSH's client, or correct ansible_ssh_executable";
            AccessError::new("access.failed", format!("cannot run {}", argv[0]), fix).with([cause])
        })?;
    let (text, said) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    if !output.status.success() {
        let lines = said.lines().filter(|line| !line.starts_with("debug") && !line.starts_with("OpenSSH_"));
        let said = diagnose::last_lines(&lines.collect::<Vec<_>>().join("\n"));
        return Err(AccessError::new("access.failed", "ssh rejects its options", FIX_OPTIONS).with(said));
    }
    let settings =
        text.lines().filter_map(|line| line.split_once(' ')).map(|(key, value)| (key.into(), value.into()));
    let paths = said.lines().filter_map(|line| line.strip_prefix("debug1: Reading configuration data "));
    let files: Option<Files> = paths.map(|path| Some((path.to_owned(), read(path)?))).collect();
    Ok((settings.collect(), files.filter(|files| hop.executable.is_none() && !files.is_empty())))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTS: [&str; 7] =
        ["192.0.2.11", "192.0.2.12", "192.0.2.21", "198.51.100.11", "a.example", "B.example", "192.0.2.012"];
    const USED: [&str; 7] = [
        "host",
        "hostname",
        "port",
        "proxycommand",
        "proxyjump",
        "serveraliveinterval",
        "stricthostkeychecking",
    ];

    #[tokio::test]
    async fn a_shared_answer_is_the_one_that_ssh_would_give() {
        let directory = tempfile::tempdir().unwrap();
        let (config, included) = (directory.path().join("config"), directory.path().join("included"));
        std::fs::write(&included, "Host *.12\nStrictHostKeyChecking yes").unwrap();
        let target = |address: &str| Access { address: address.into(), ..Access::default() };
        // An older ssh does not, and its answers are never shared.
        let names_the_host = ask(&target(HOSTS[0]), &["ssh", "-F", "none"].map(String::from))
            .await
            .unwrap()
            .0
            .contains_key("host");
        let include = format!("Host 192.*\nInclude {}", included.display());
        for (text, classes) in [
            ("Port 2222", 1),
            ("Host *\nProxyCommand nc %h %p\nHost git.example\nHostName elsewhere.example", 1),
            ("Match !exec \"test -d /\"\nPort 1\nMatch final all\nServerAliveInterval 3", 1),
            ("host=192.0.2.12\nStrictHostKeyChecking yes", 1),
            ("Host \"192.0.2.1*\" !192.0.2.11 # the first rack\nProxyJump gate", 2),
            ("Host 192.0.2.1*\nHostName 192.0.2.11", 1),
            (&include, 3),
            ("Host 192.0.2.1?\nPort 1", 0),
            ("Host *.2.*\nPort 1", 0),
            ("Match host 192.0.2.12\nStrictHostKeyChecking yes", 0),
            ("Match exec \"test %h = 192.0.2.12\"\nPort 1", 0),
            ("Host 192.0.2.10\nStrictHostKeyChecking yes\nMatch final all", 1),
            ("Ho\"st\" 192.0.2.12\nStrictHostKeyChecking yes", 0),
            ("=Host 192.0.2.12\nStrictHostKeyChecking yes", 0),
            ("HostName %h.example", 0),
            ("HostName 192.0.2.11", 0),
        ] {
            std::fs::write(&config, text).unwrap();
            let (answers, argv) =
                (Answers::default(), ["ssh", "-F", config.to_str().unwrap()].map(String::from));
            for address in HOSTS {
                let hop = target(address);
                let (got, (own, _)) =
                    (answers.get(&hop, &argv, false).await.unwrap(), ask(&hop, &argv).await.unwrap());
                assert_eq!(
                    USED.map(|name| got.get(name)),
                    USED.map(|name| own.get(name)),
                    "{address} with {text}"
                );
            }
            let classes = if names_the_host { classes } else { 0 };
            assert_eq!(locked(&answers.0)[&argv[..]].classes.len(), classes, "{text}");
        }

        std::fs::write(&config, "Port 2222").unwrap();
        let (answers, stray) =
            (Answers::default(), ["ssh", "-F", config.to_str().unwrap(), HOSTS[0]].map(String::from));
        for address in &HOSTS[..2] {
            assert_eq!(answers.get(&target(address), &stray, false).await.unwrap()["hostname"], HOSTS[0]);
        }
    }
}
