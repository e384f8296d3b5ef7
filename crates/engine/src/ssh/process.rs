//! The local process that carries a connection.

use std::io;
use std::process::Stdio;

use tokio::io::{AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

/// It has a process group of its own, so that Ctrl-C reaches kubeplant alone.
pub(super) struct Process {
    pub stdin: ChildStdin,
    pub stdout: BufReader<ChildStdout>,
    pub stderr: Stderr,
    /// Leads the group, and ends it when its standard input closes: when this is dropped, or when
    /// kubeplant dies in any way.
    pub guard: Option<Child>,
}

impl Process {
    /// ssh is `guarded`. A local agent is not: it sees the end of its input, and may have commands to finish.
    pub fn spawn(mut command: Command, guarded: bool) -> io::Result<Process> {
        let mut guard = Command::new("sh");
        guard.args(["-c", "trap '' TTIN TTOU; read -r line; trap '' TERM; kill 0; kill -s CONT 0"]);
        guard.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let guard = guarded.then(|| guard.spawn()).transpose()?;
        command.process_group(guard.as_ref().and_then(Child::id).map_or(0, |id| id as i32));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(stdin), Some(stdout), pipe) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("the process has no pipes"));
        };
        let stdout = BufReader::with_capacity(kubeplant_protocol::wire::CHUNK, stdout);
        Ok(Process { stdin, stdout, stderr: Stderr { pipe, bytes: Vec::new() }, guard })
    }
}

/// The latest of what ssh, sudo and the agent have complained of.
pub(super) struct Stderr {
    pipe: Option<ChildStderr>,
    pub bytes: Vec<u8>,
}

impl Stderr {
    const KEPT: usize = 32 << 10;

    /// Waits for more. After the end it waits for ever. Cancelling it loses nothing.
    pub async fn more(&mut self) {
        let Some(pipe) = &mut self.pipe else { return std::future::pending().await };
        self.bytes.drain(..self.bytes.len().saturating_sub(Self::KEPT));
        self.bytes.reserve(4096);
        if !matches!(pipe.read_buf(&mut self.bytes).await, Ok(1..)) {
            self.pipe = None;
        }
    }

    pub async fn until_closed(&mut self) {
        while self.pipe.is_some() {
            self.more().await;
        }
    }

    /// Reads the rest. A proxy or a control master may keep the pipe open, so the wait is short.
    pub async fn finish(&mut self) -> String {
        let _ = tokio::time::timeout(std::time::Duration::from_secs(1), self.until_closed()).await;
        self.text()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}
