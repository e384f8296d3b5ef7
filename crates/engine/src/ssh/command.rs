//! Builds the command line of ssh for a host and each bastion before it.

use std::path::PathBuf;
use std::process::Stdio;

use kubeplant_core::spec::Access;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::task::JoinSet;

use super::AccessError;
use super::askpass::{self, ASKER, SOCKET};
use super::settings::{Answers, FIX_OPTIONS, Settings};

/// What a login needs until it has succeeded or failed.
#[derive(Default)]
pub(super) struct Login {
    /// The target, then its bastions.
    pub hops: Vec<Hop>,
    directory: Option<TempDir>,
    passwords: JoinSet<()>,
}

pub(super) struct Hop {
    pub settings: Settings,
    /// Where a bastion's ssh writes its errors.
    pub log: Option<PathBuf>,
}

impl Hop {
    pub fn setting(&self, name: &str) -> &str {
        self.settings.get(name).map_or("", String::as_str)
    }

    /// Whether the user's own configuration puts something between us and the hop.
    pub fn has_own_proxy(&self) -> bool {
        ["proxyjump", "proxycommand"].iter().any(|name| !matches!(self.setting(name), "" | "none"))
    }
}

impl Login {
    /// The command that runs `remote` on the target.
    ///
    /// Each hop is a line of `sh` in an environment variable. So nothing of the user's passes through
    /// ssh's `%` expansion or their login shell, and the hop knows its process id before ssh starts.
    pub async fn prepare(
        target: &Access,
        remote: &str,
        answers: &Answers,
    ) -> Result<(Login, Command), AccessError> {
        let (mut login, mut command) = (Login::default(), Command::new("sh"));
        for (index, hop) in target.hops().enumerate() {
            check_names(hop)?;
            let mut argv = users_arguments(hop);
            let log = (index > 0).then(|| login.file(&format!("log{index}"))).transpose()?;
            let known = Hop { settings: answers.get(hop, &argv, index > 0).await?, log };
            check_destination(hop, &known)?;
            if hop.password.is_some() {
                check_askpass(&argv[0]).await?;
            }
            argv.extend(our_options(hop, &known, index).into_iter().flat_map(|option| ["-o".into(), option]));

            let mut line = login.environment(hop, &known, index)?;
            line += &format!("exec {} -T", argv.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "));
            line += &match &known.log {
                None => format!(" -- {} {}", quote(&hop.address), quote(remote)),
                Some(log) => {
                    format!(" -W \"$1\" -- {} 2>{}", quote(&hop.address), quote(&log.to_string_lossy()))
                }
            };
            command.env(format!("KUBEPLANT_HOP{index}"), line);
            login.hops.push(known);
        }
        command.args(["-c", "eval \"$KUBEPLANT_HOP0\""]).env("SSH_ASKPASS_REQUIRE", "force");
        Ok((login, command))
    }

    fn environment(&mut self, hop: &Access, known: &Hop, index: usize) -> Result<String, AccessError> {
        let mut line = format!("unset {SOCKET} {ASKER}; export SSH_ASKPASS=false; ");
        if let Some(password) = &hop.password {
            let socket = self.file(&index.to_string())?;
            askpass::offer(&socket, password.clone(), &mut self.passwords).map_err(no_scratch)?;
            let program = askpass::program().map_err(no_scratch)?;
            let (program, socket) = (quote(&program.to_string_lossy()), quote(&socket.to_string_lossy()));
            line += &format!("export SSH_ASKPASS={program} {SOCKET}={socket}; ");
            // A program in ssh's place may run it as a child.
            if hop.executable.is_none() || known.has_own_proxy() {
                line += &format!("export {ASKER}=$$; ");
            }
        }
        Ok(line)
    }

    pub fn file(&mut self, name: &str) -> Result<PathBuf, AccessError> {
        use std::os::unix::fs::PermissionsExt;
        let directory = match self.directory.take() {
            Some(directory) => directory,
            None => {
                // A socket's path has room for about 100 bytes.
                let base = Some(std::env::temp_dir()).filter(|base| base.as_os_str().len() < 75);
                let mut builder = tempfile::Builder::new();
                builder.prefix("kubeplant-").permissions(std::fs::Permissions::from_mode(0o700));
                builder.tempdir_in(base.unwrap_or("/tmp".into())).map_err(no_scratch)?
            }
        };
        Ok(self.directory.insert(directory).path().join(name))
    }
}

fn no_scratch(cause: impl ToString) -> AccessError {
    AccessError::new("access.failed", "cannot prepare the login", "set TMPDIR to a writable directory")
        .with([cause])
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// ssh pastes both names into proxy commands, which a shell runs. Versions before 9.6 do not check them.
fn check_names(hop: &Access) -> Result<(), AccessError> {
    let is_bad = |name: &str, also: &str| {
        name.is_empty()
            || name.starts_with('-')
            || name.chars().any(|c| c.is_control() || "'`\";&<>|(){}".contains(c) || also.contains(c))
    };
    let refuse = |what: &str, variable: &str, name: &str| {
        let message = format!("the {what} is not one that ssh can be given");
        Err(AccessError::new("access.failed", message, format!("correct {variable}"))
            .with([format!("{name:?}")]))
    };
    match &hop.user {
        _ if is_bad(&hop.address, " $\\,*?") => refuse("address", "ansible_host", &hop.address),
        Some(user) if is_bad(user, "") || user.ends_with('\\') => refuse("user name", "ansible_user", user),
        _ => Ok(()),
    }
}

/// ssh would take a stray word among the options for the host to log in to.
fn check_destination(hop: &Access, known: &Hop) -> Result<(), AccessError> {
    let host = known.setting("host");
    if hop.address.to_lowercase().contains(&host.to_lowercase()) {
        return Ok(());
    }
    let error = AccessError::new("access.failed", "ssh's options hold a word that is no option", FIX_OPTIONS);
    Err(error.with([format!("{host:?}")]))
}

/// Before 8.4, ssh asks on the terminal whenever there is one.
async fn check_askpass(program: &str) -> Result<(), AccessError> {
    let output = Command::new(program).arg("-V").stdin(Stdio::null()).kill_on_drop(true).output().await;
    let said = output.map(|output| String::from_utf8_lossy(&output.stderr).into_owned()).unwrap_or_default();
    let version = || {
        let mut numbers = said.strip_prefix("OpenSSH_")?.split(|c: char| !c.is_ascii_digit());
        Some((numbers.next()?.parse::<u32>().ok()?, numbers.next()?.parse::<u32>().ok()?))
    };
    if version().is_some_and(|version| version < (8, 4)) {
        let (message, fix) =
            ("this machine's ssh is too old to be given a password", "use a key, or OpenSSH 8.4 or later");
        return Err(AccessError::new("access.failed", message, fix).with([said.trim()]));
    }
    Ok(())
}

/// ssh keeps the first value that it gets for an option, so these come before ours.
fn users_arguments(hop: &Access) -> Vec<String> {
    let mut argv = vec![hop.executable.clone().unwrap_or("ssh".into())];
    argv.extend(hop.ssh_args.iter().cloned());
    let port = hop.port.map(|port| port.to_string());
    for (flag, value) in [("-p", &port), ("-l", &hop.user), ("-i", &hop.key_file)] {
        argv.extend(value.iter().flat_map(|value| [flag.to_owned(), value.clone()]));
    }
    argv
}

fn our_options(hop: &Access, known: &Hop, index: usize) -> Vec<String> {
    // The time includes the logins to the bastions, whose own limits must run out first.
    let timeout = hop.hops().map(|hop| hop.timeout() + 1).sum::<u64>() - 1;
    let mut options = vec![
        format!("ConnectTimeout={timeout}"),
        format!("BatchMode={}", if hop.password.is_some() { "no" } else { "yes" }),
    ];
    options.extend(["NumberOfPasswordPrompts=1", "LogLevel=INFO", "RemoteCommand=none"].map(String::from));
    if known.setting("stricthostkeychecking") == "ask" {
        options.push("StrictHostKeyChecking=accept-new".into());
    }
    if known.setting("serveraliveinterval") == "0" {
        options.extend(["ServerAliveInterval=10", "ServerAliveCountMax=4"].map(String::from));
    }
    if hop.bastion.is_some() {
        options.push(format!("ProxyCommand=sh -c 'eval \"$KUBEPLANT_HOP{}\"' sh '[%h]:%p'", index + 1));
    }
    options
}
