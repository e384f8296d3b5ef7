//! From a login to a running agent: become root, find or upload the agent, and hear its greeting.
//!
//! The scripts report on standard output in lines that start with [`MARK`]. All else is noise from the
//! login shell. With the agent in place and no sudo password, kubeplant sends nothing before the greeting.

use std::collections::BTreeMap;
use std::time::Duration;

use kubeplant_core::spec::Access;
use kubeplant_protocol::wire::{self, GREETING_PREFIX};
use secrecy::ExposeSecret;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};

use super::agents::Agent;
use super::process::Process;

/// The scripts put these two together from parts, so that a shell that echoes its command says neither.
const MARK: &str = "kubeplant-start: ";
pub(super) const PROMPT: &str = "kubeplant-sudo: ";

/// Where the agent is kept: the first that can be written and lets programs run.
pub(super) const DIRECTORIES: [&str; 4] = [
    "/var/lib/kubeplant-agent",
    "/usr/local/lib/kubeplant-agent",
    "/opt/kubeplant-agent",
    "/run/kubeplant-agent",
];

/// Runs as the login user, with the next script in `$1`.
const AS_USER: &str = r#"
    k=kubeplant; echo "$k-start: login";
    PATH=$PATH:/usr/local/bin:/usr/bin:/bin; LC_ALL=C; export PATH LC_ALL;
    [ "$(id -u)" = 0 ] && exec sh -c "$1";
    command -v sudo >/dev/null || { echo "$k-start: no-sudo"; exit 1; };
    exec sudo @SUDO@ -- sh -c "$1"
"#;

const AS_ROOT: &str = r#"
    k=kubeplant; echo "$k-start: root";
    PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH; umask 022; system=$(uname -sm); machine=${system#* };
    case ${system% *}-$machine in @CASES@ *) echo "$k-start: unsupported $system"; exit 1;; esac;
    whole() { [ "$(sha256sum <"$1")" = "$sum  -" ]; };
    for d in @DIRECTORIES@; do
        [ -O $d ] && [ -O $d/$sum ] && [ -x $d/$sum ] && whole $d/$sum && exec $d/$sum;
    done;
    for d in @DIRECTORIES@; do
        new=$d/.new.$$;
        if mkdir -p $d && [ -O $d ] && chmod 700 $d && echo exit >$new && chmod 700 $new && $new; then
            for old in $d/.new.*; do [ -d /proc/${old##*.} ] || rm -f $old; done;
            echo "$k-start: send $machine";
            head -c $size >$new && whole $new && mv -f $new $d/$sum || { rm -f $new; exit 1; };
            for old in $d/*; do [ $old = $d/$sum ] || rm -f $old; done;
            exec $d/$sum;
        fi;
        rm -f $new;
        echo "$k-start: unusable $d $(df -P $d 2>/dev/null | tail -n 1)";
        rmdir $d 2>/dev/null;
    done;
    echo "$k-start: nowhere"; exit 1
"#;

/// The arguments of `sh`. Each is one line without a single quote, a backslash or `!`, so in single
/// quotes it means the same to sh, csh and fish.
pub(super) fn arguments(target: &Access, agents: &BTreeMap<&str, Agent>) -> [String; 4] {
    let one_line =
        |script: &str| script.lines().map(str::trim).collect::<Vec<_>>().join(" ").trim().to_owned();
    let sudo = if target.become_password.is_some() { r#"-S -p "$k-sudo: ""# } else { "-n" };
    let cases: String = agents
        .iter()
        .map(|(machine, agent)| {
            format!("Linux-{machine}) sum={} size={};; ", agent.sha256, agent.bytes.len())
        })
        .collect();
    let as_root =
        one_line(AS_ROOT).replace("@CASES@", &cases).replace("@DIRECTORIES@", &DIRECTORIES.join(" "));
    ["-c".into(), one_line(AS_USER).replace("@SUDO@", sudo), "sh".into(), as_root]
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Login,
    Sudo,
    Agent,
}

/// How far a start got.
#[derive(Default)]
pub(super) struct Progress {
    pub stage: Stage,
    /// Standard output that is not ours.
    pub noise: String,
    /// Directories that cannot hold the agent, each with the mount that it is on.
    pub unusable: Vec<(String, String)>,
}

pub(super) enum Failure {
    Ended,
    TimedOut,
    NoSudo,
    WrongPassword,
    Unsupported(String),
    Nowhere,
    OtherProtocol(String),
}

/// `logged_in` is dropped as soon as sshd has let us in.
pub(super) async fn start<T>(
    process: &mut Process,
    target: &Access,
    agents: &BTreeMap<&str, Agent>,
    progress: &mut Progress,
    logged_in: T,
) -> Result<(), Failure> {
    // Beyond ssh's own limit: PAM and sudo may each wait for a dead DNS server.
    let patience = Duration::from_secs(target.hops().map(Access::timeout).sum::<u64>() + 60);
    let mut deadline = Instant::now() + patience;
    let (mut logged_in, mut line, mut password_sent) = (Some(logged_in), Vec::new(), false);
    loop {
        let mut bounded = (&mut process.stdout).take(64 << 10);
        let next = async {
            tokio::select! {
                read = bounded.read_until(b'\n', &mut line) => Some(read),
                () = process.stderr.more() => None,
            }
        };
        match timeout_at(deadline, next).await.map_err(|_| Failure::TimedOut)? {
            Some(Ok(1..)) => {}
            Some(_) => return Err(Failure::Ended),
            None => {
                let said = process.stderr.text();
                if let Some(password) = target.become_password.as_ref().filter(|_| said.contains(PROMPT)) {
                    if std::mem::replace(&mut password_sent, true) {
                        return Err(Failure::WrongPassword);
                    }
                    process.stderr.bytes = said.replacen(PROMPT, "", 1).into();
                    let password = password.expose_secret().trim_end_matches(['\r', '\n']);
                    let _ = process.stdin.write_all(password.as_bytes()).await;
                    let _ = process.stdin.write_all(b"\n").await;
                }
                continue;
            }
        }

        let text = String::from_utf8_lossy(&std::mem::take(&mut line)).into_owned();
        if let Some(start) = text.find(GREETING_PREFIX) {
            let greeting = text[start..].trim_end();
            return if greeting == wire::greeting() {
                Ok(())
            } else {
                Err(Failure::OtherProtocol(greeting.into()))
            };
        }
        let Some((_, report)) = text.trim_end().split_once(MARK) else {
            if progress.noise.len() < 64 << 10 {
                progress.noise += &text;
            }
            continue;
        };
        match report.split_once(' ').unwrap_or((report, "")) {
            ("login", _) => (progress.stage, _) = (Stage::Sudo, logged_in.take()),
            ("root", _) => progress.stage = Stage::Agent,
            ("no-sudo", _) => return Err(Failure::NoSudo),
            ("unsupported", system) => return Err(Failure::Unsupported(system.into())),
            ("nowhere", _) => return Err(Failure::Nowhere),
            ("unusable", rest) => {
                let mut words = rest.split_whitespace().map(String::from);
                progress
                    .unusable
                    .push((words.next().unwrap_or_default(), words.next_back().unwrap_or_default()));
            }
            ("send", machine) => {
                let agent = agents.get(machine).ok_or_else(|| Failure::Unsupported(machine.into()))?;
                for chunk in agent.bytes.chunks(wire::CHUNK) {
                    let sent = timeout(patience, process.stdin.write_all(chunk)).await;
                    sent.map_err(|_| Failure::TimedOut)?.map_err(|_| Failure::Ended)?;
                }
                // ssh may still hold all of it, and the link may be slow.
                deadline = Instant::now() + 3 * patience;
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scripts_survive_any_shells_single_quotes_and_do_not_spell_their_marks() {
        let agents = BTreeMap::from([("x86_64", Agent { bytes: vec![0].into(), sha256: "ab".into() })]);
        let target = Access { become_password: Some("secret".into()), ..Access::default() };
        for word in arguments(&target, &agents) {
            assert!(!word.contains(['\'', '\\', '!', '\n', '@']), "{word}");
            assert!(![MARK, PROMPT, "secret"].iter().any(|text| word.contains(text)), "{word}");
        }
    }
}
