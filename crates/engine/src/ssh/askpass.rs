//! Gives ssh a password without a terminal, a file, a command line or the environment.
//!
//! ssh runs this program as its `SSH_ASKPASS`, and that process fetches the password from a socket in a
//! private directory. Each hop has its own socket, which answers once.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::LazyLock;

use secrecy::{ExposeSecret, SecretString};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;
use tokio::task::JoinSet;

pub(super) const SOCKET: &str = "KUBEPLANT_ASKPASS_SOCKET";

/// When set, the id of the only process that may ask. An ssh that the user's `ProxyJump` or `Match exec` starts
/// inherits our environment, and must not be given this host's password.
pub(super) const ASKER: &str = "KUBEPLANT_ASKPASS_ASKER";

/// `Some` when ssh started this process to ask for a password. `main` must call this first.
pub fn askpass() -> Option<ExitCode> {
    let socket = env::var_os(SOCKET)?;
    let prompt = env::args_os().nth(1).unwrap_or_default();
    let parent = std::os::unix::process::parent_id().to_string();
    let allowed = env::var_os(ASKER).is_none_or(|asker| asker == *parent)
        && env::var_os("SSH_ASKPASS_PROMPT").is_none()
        && wants_password(&prompt.to_string_lossy());
    let relay = || {
        let count = io::copy(&mut std::os::unix::net::UnixStream::connect(socket)?, &mut io::stdout())?;
        io::stdout().flush().map(|()| count > 0)
    };
    Some(if allowed && relay().unwrap_or(false) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// ssh also asks for passphrases, PINs and confirmations. It starts the server's own prompts, which may
/// be in any language, with "(user@host)". Those for a second factor may lead to a third party.
fn wants_password(prompt: &str) -> bool {
    const SECOND_FACTORS: [&str; 6] =
        ["verification code", "one-time", "passcode", "otp", "token", "yubikey"];
    let prompt = prompt.trim_end().to_lowercase();
    match prompt.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
        Some((_, question)) => !SECOND_FACTORS.iter().any(|word| question.contains(word)),
        None => prompt.ends_with("password:"),
    }
}

/// This program, by the path that it had at first. Linux forgets that when an upgrade replaces the file.
pub(super) fn program() -> Result<&'static PathBuf, &'static io::Error> {
    static PROGRAM: LazyLock<io::Result<PathBuf>> = LazyLock::new(env::current_exe);
    PROGRAM.as_ref()
}

pub(super) fn offer(socket: &Path, password: SecretString, tasks: &mut JoinSet<()>) -> io::Result<()> {
    let listener = UnixListener::bind(socket)?;
    tasks.spawn(async move {
        if let Ok((mut asker, _)) = listener.accept().await {
            let _ = asker.write_all(password.expose_secret().as_bytes()).await;
            let _ = asker.write_all(b"\n").await;
        }
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::wants_password;

    #[test]
    fn only_password_prompts_are_answered() {
        assert!(wants_password("ada@192.0.2.11's password: "));
        assert!(wants_password("(ada@192.0.2.11) Passwort: "));
        assert!(wants_password("(otp@192.0.2.11) Password: "));
        assert!(!wants_password("(ada@192.0.2.11) Verification code: "));
        assert!(!wants_password("Enter passphrase for key '/home/ada/password': "));
        assert!(!wants_password("Are you sure you want to continue connecting (yes/no/[fingerprint])? "));
    }
}
