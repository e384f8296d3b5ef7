//! Names the cause of a failed start, from how far it got and what ssh and sudo said.

use kubeplant_core::spec::Access;

use super::AccessError;
use super::bootstrap::{DIRECTORIES, Failure, PROMPT, Progress, Stage};
use super::command::{Hop, Login};

const SUDOERS: &str = "add `USER ALL=(ALL) NOPASSWD: ALL` to sudoers";

/// What ssh says when it gets no connection, and our words for it.
const NO_CONNECTION: [(&str, &str); 13] = [
    ("Could not resolve hostname", "the name does not resolve"),
    ("Name or service not known", "the name does not resolve"),
    ("Temporary failure in name resolution", "the name does not resolve"),
    ("Connection refused", "the SSH port refuses connections"),
    ("No route to host", "there is no route, or the machine is off"),
    ("Network is unreachable", "there is no route, or the machine is off"),
    ("timed out", "the SSH port does not answer"),
    ("not responding", "the SSH port does not answer"),
    ("open failed: connect failed", "the SSH port does not answer"),
    ("kex_exchange_identification", "the connection is closed before SSH begins"),
    ("banner exchange", "something other than sshd answers"),
    ("Connection closed by", "the connection is closed before the login"),
    ("Connection reset by", "the connection is closed before the login"),
];

pub(super) async fn explain(
    target: &Access,
    login: &Login,
    failure: Failure,
    progress: &Progress,
    said: &str,
) -> AccessError {
    let all = || last_lines(&format!("{}\n{said}", progress.noise));
    match (failure, progress.stage) {
        (Failure::NoSudo, _) => AccessError::new(
            "access.sudo-denied",
            "the login is not root, and sudo is not installed",
            "install sudo, or log in as root",
        ),
        (Failure::WrongPassword, _) => wrong_password(),
        (Failure::Unsupported(system), _) => AccessError::new(
            "host.arch-unsupported",
            format!("this kubeplant has no agent for {system}"),
            "hosts must run Linux on x86_64 or aarch64; give --agent-dir a directory with the agent for them",
        ),
        (Failure::Nowhere, _) => nowhere(progress, said),
        (Failure::OtherProtocol(greeting), _) => AccessError::new(
            "access.failed",
            "the agent is from another version of kubeplant",
            "give --agent-dir the agents that were built with this kubeplant",
        )
        .with([format!("it says {greeting:?}, not {:?}", kubeplant_protocol::wire::greeting())]),
        (Failure::TimedOut, stage) => {
            let (what, fix) = match stage {
                Stage::Login => {
                    ("the login", "see what `ssh -v` to the host waits for; it must need no answers")
                }
                Stage::Sudo => ("sudo", "see what `sudo true` on the host waits for"),
                Stage::Agent => ("starting the agent", "check the host's load, disks and network"),
            };
            AccessError::new("access.failed", format!("{what} does not finish"), fix).with(all())
        }
        (Failure::Ended, Stage::Login) => match refused_login(target, login, said).await {
            Some(error) => error,
            None => AccessError::new(
                "access.failed",
                "the session ended before it ran a command",
                "make `ssh HOST sh -c true` work for this user",
            )
            .with(all()),
        },
        (Failure::Ended, Stage::Sudo) => sudo(said),
        (Failure::Ended, Stage::Agent) => AccessError::new(
            "access.failed",
            "the agent did not start",
            format!("check that {} has free space, and that programs may run from it", DIRECTORIES[0]),
        )
        .with(last_lines(said)),
    }
}

/// The end of some output, fit to be shown.
pub(super) fn last_lines(text: &str) -> Vec<String> {
    let is_noise = |line: &str| {
        line.is_empty() || line.contains("unable to resolve host") || line.contains("Permanently added")
    };
    let text = text.replace(PROMPT, "");
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !is_noise(line)).collect();
    let tidy = |line: &&str| line.chars().filter(|c| !c.is_control()).take(200).collect();
    lines[lines.len().saturating_sub(5)..].iter().map(tidy).collect()
}

fn wrong_password() -> AccessError {
    AccessError::new(
        "access.sudo-password",
        "sudo rejects the password",
        "correct ansible_become_password, or use -K",
    )
}

fn sudo(said: &str) -> AccessError {
    let said = &last_lines(said).join("\n");
    let has = |texts: &[&str]| texts.iter().any(|text| said.contains(text));
    let error = if has(&["must have a tty"]) {
        let fix = "add `Defaults:USER !requiretty` to sudoers";
        AccessError::new("access.sudo-denied", "sudo requires a terminal (requiretty)", fix)
    } else if has(&["password is required", "authentication is required"]) {
        let fix = format!("use -K or set ansible_become_password, or {SUDOERS}");
        AccessError::new("access.sudo-password", "sudo wants a password", fix)
    } else if has(&["incorrect password", "Authentication failed"]) {
        wrong_password()
    } else if has(&["sudo", "not allowed to", "may not run"]) {
        let fix = format!("{SUDOERS}, or log in as root");
        AccessError::new("access.sudo-denied", "sudo does not let the user run a shell as root", fix)
    } else {
        AccessError::new(
            "access.failed",
            "the session ended before it became root",
            "make `sudo sh -c true` work",
        )
    };
    error.with(last_lines(said))
}

fn nowhere(progress: &Progress, said: &str) -> AccessError {
    let places = progress.unusable.iter().map(|(directory, mount)| match mount.as_str() {
        "" => format!("{directory} cannot be made"),
        mount => format!("{directory} is on the mount {mount}"),
    });
    let error = if said.contains("Permission denied") {
        let fix = format!("mount {} without noexec", DIRECTORIES[0]);
        AccessError::new("host.noexec", "no directory for the agent lets programs run", fix)
    } else {
        let fix = format!("make {} root's, writable and not full", DIRECTORIES[0]);
        AccessError::new("access.failed", "no directory for the agent can be written", fix)
    };
    error.with(places).with(last_lines(said).pop())
}

/// Goes from the bastion nearest to this machine towards the target. The first that complains is the cause.
async fn refused_login(target: &Access, login: &Login, said: &str) -> Option<AccessError> {
    let hops: Vec<_> = target.hops().zip(&login.hops).collect();
    // What the hop before said about its connection to this one.
    let mut onward = String::new();
    // What bastions said that names no cause.
    let mut unexplained = Vec::new();
    for (hop, known) in hops.into_iter().rev() {
        let own = match &known.log {
            Some(log) => String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).into_owned(),
            None => said.to_owned(),
        };
        // With -v, ssh names the steps that succeed in the words that it has for their failure.
        let own = own.lines().filter(|line| !line.starts_with("debug")).collect::<Vec<_>>().join("\n");
        if let Some(line) = own.lines().find(|line| line.contains("administratively prohibited")) {
            let fix = "set `AllowTcpForwarding yes` in the bastion's sshd_config, and check its PermitOpen";
            let message = "the bastion does not forward connections";
            return Some(AccessError::new("access.forwarding-disabled", message, fix).with([line.trim()]));
        }
        let is_bastion = known.log.is_some();
        if is_bastion && onward.is_empty() && own.contains("open failed") {
            onward = own;
            continue;
        }
        let text = if onward.is_empty() { &own } else { &onward };
        let Some(mut error) = refusal(hop, known, text).await else {
            unexplained.extend(last_lines(&own));
            continue;
        };
        if error.id == "access.unreachable" {
            error.evidence.extend(unexplained.iter().map(|line| format!("bastion: {line}")));
        }
        // A jump host from the user's configuration shares the target's standard error.
        let in_proxy = known.has_own_proxy()
            && !text.contains("open failed")
            && ["kex_exchange_identification", "by UNKNOWN port"].iter().any(|sign| text.contains(sign));
        if is_bastion || in_proxy {
            let name = if in_proxy { "the jump host".into() } else { format!("the bastion {}", hop.address) };
            error.message = format!("{name}: {}", error.message);
            if error.id != "access.host-key-changed" {
                error.id = "access.bastion";
                error.fix = format!("for {name}, {}", error.fix);
            }
        }
        return Some(error);
    }
    None
}

pub(super) const WRONG_PASSWORD: &str = "sshd rejects the password";

async fn refusal(hop: &Access, known: &Hop, said: &str) -> Option<AccessError> {
    let has = |text| said.contains(text);
    let error = if has("REMOTE HOST IDENTIFICATION HAS CHANGED") && has("Host key verification failed") {
        return Some(changed_key(said).await);
    } else if has("Host key verification failed") {
        let fix = "add the host's key to known_hosts, or set StrictHostKeyChecking to accept-new";
        AccessError::new(
            "access.failed",
            "the host key is unknown, and ssh is set not to accept new ones",
            fix,
        )
    } else if has("Too many authentication failures") {
        let fix =
            "set ansible_ssh_private_key_file, and add `-o IdentitiesOnly=yes` to ansible_ssh_common_args";
        AccessError::new("access.denied", "sshd gave up before ssh had tried all keys", fix)
    } else if has("Permission denied (") {
        let (message, fix) = match hop.password {
            Some(_) if has("password") || has("keyboard-interactive") => (
                WRONG_PASSWORD,
                "correct ansible_user or ansible_password; a script in ssh's place must start it with `exec`",
            ),
            Some(_) => ("sshd takes no passwords, and accepts no key", "set ansible_ssh_private_key_file"),
            None => (
                "sshd accepts no key",
                "check ansible_user and ansible_ssh_private_key_file; load a key that has a passphrase with \
                 ssh-add; for a password, use -k or set ansible_password",
            ),
        };
        AccessError::new("access.denied", message, fix)
    } else {
        let (_, why) = NO_CONNECTION.iter().find(|(sign, _)| has(sign))?;
        let fix = "check ansible_host and ansible_port, and that the machine is up and runs sshd";
        let tried = format!("tried {} port {}", known.setting("hostname"), known.setting("port"));
        AccessError::new("access.unreachable", *why, fix).with([tried])
    };
    Some(error.with(last_lines(said)))
}

async fn changed_key(said: &str) -> AccessError {
    let after = |start: &str| said.lines().find_map(|line| Some(line.trim().split_once(start)?.1));
    let offered =
        said.lines().map(str::trim).find(|line| line.starts_with("SHA256:") || line.starts_with("MD5:"));
    let place = after("Offending ").and_then(|rest| rest.split_once(" key in ")?.1.rsplit_once(':'));
    let name = after("Host key for ").and_then(|rest| rest.split(' ').next()).unwrap_or("HOST");
    let mut evidence = Vec::from_iter(offered.map(|key| format!("offered {}", key.trim_end_matches('.'))));
    let mut file_option = String::new();
    if let Some((file, line)) = place {
        let stored = stored_fingerprint(file, line).await.unwrap_or("another key".into());
        evidence.push(format!("stored {stored} at {file}:{line}"));
        file_option = format!(" -f '{file}'");
    }
    let fix = format!("if the machine was rebuilt, forget its old key: ssh-keygen{file_option} -R '{name}'");
    AccessError::new("access.host-key-changed", "the host key is not the stored one", fix).with(evidence)
}

async fn stored_fingerprint(file: &str, line: &str) -> Option<String> {
    use base64::Engine;
    use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
    let text = tokio::fs::read(file).await.ok()?;
    let text = String::from_utf8_lossy(&text);
    let entry = text.lines().nth(line.parse::<usize>().ok()?.checked_sub(1)?)?;
    let key = STANDARD.decode(entry.split_whitespace().find(|word| word.starts_with("AAAA"))?).ok()?;
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &key);
    Some(format!("SHA256:{}", STANDARD_NO_PAD.encode(digest)))
}
