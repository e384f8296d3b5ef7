//! Works on one member's data, with the programs that came with its etcd.

use std::io::BufReader;

use base64::{Engine, prelude::BASE64_STANDARD};
use kubeplant_core::render::backup::{
    DAMAGED, REPLAY_SCRIPT, SNAPSHOT_SCRIPT, UNPACK_SCRIPT, client_arguments,
};
use kubeplant_core::spec::Host;
use kubeplant_core::world::backup::Snapshot;
use kubeplant_protocol::wire::CHUNK;
use kubeplant_protocol::{Command, Depth, FileOp, Request, Response};

use super::read;
use super::wal::End;
use crate::failure::{Failure, Result};
use crate::local::{Blocking, blocking};
use crate::remote::{Remote, checked, command, tail};

/// A database of several gigabytes on a slow disk takes its time.
const PATIENCE_SECONDS: u32 = 3600;

fn script(text: &str, arguments: &[&str]) -> Command {
    Command {
        stdin: text.into(),
        timeout_seconds: PATIENCE_SECONDS,
        ..command([&["sh", "-s", "--"], arguments].concat())
    }
}

/// The revision in what `snapshot status` printed.
fn revision(status: &str) -> Result<i64> {
    let status: serde_json::Value = serde_json::from_str(status).unwrap_or_default();
    status["revision"].as_i64().ok_or_else(|| Failure::new("`snapshot status` printed no revision"))
}

/// Where the scripts expect the snapshot in their working directory.
pub(super) fn snapshot_in(work: &str) -> String {
    format!("{work}/snapshot.db")
}

impl Remote {
    /// Makes an empty working directory.
    pub(super) async fn clear(&self, work: &str) -> Result {
        self.file(FileOp::RemoveTree { path: work.into() }).await?;
        self.file(FileOp::Directory { path: work.into(), mode: 0o700, owner: None }).await
    }

    /// Makes the snapshot in `work` from a member's files. Returns its revision, or the log that shows them to be damaged.
    pub async fn replay(&self, host: &Host, member: &str, work: &str) -> Result<Result<i64, Vec<String>>> {
        self.replay_with(&[&host.settings.bin_dir, member, work]).await
    }

    /// The same for a member that is stopped, with the entries that it had not yet noted as committed.
    pub async fn replay_all(
        &self,
        host: &Host,
        member: &str,
        work: &str,
    ) -> Result<Result<i64, Vec<String>>> {
        if let Some([file, offset, frame]) = &self.last_commit(member).await?
            && let Ok(revision) =
                self.replay_with(&[&host.settings.bin_dir, member, work, file, offset, frame]).await?
        {
            return Ok(Ok(revision));
        }
        self.replay(host, member, work).await
    }

    /// The last arguments of [`REPLAY_SCRIPT`], if the log needs them.
    async fn last_commit(&self, member: &str) -> Result<Option<[String; 3]>> {
        let Some((file, end)) = self.log_end(member).await? else { return Ok(None) };
        Ok(end.commit().map(|frame| [file, end.offset.to_string(), BASE64_STANDARD.encode(frame)]))
    }

    /// The term and the index of the last entry in the member's log.
    pub(super) async fn last_entry(&self, member: &str) -> Option<(u64, u64)> {
        self.log_end(member).await.ok()??.1.last_entry()
    }

    /// The log's last file, and how it ends.
    async fn log_end(&self, member: &str) -> Result<Option<(String, End)>> {
        let mut files = self
            .entry(&format!("{member}/wal"), Depth::Stat)
            .await?
            .map(|log| log.children)
            .unwrap_or_default();
        files.retain(|name| name.ends_with(".wal"));
        files.sort();
        // The last file may have been begun after the last entry.
        let mut end = End::default();
        for name in &files[files.len().saturating_sub(2)..] {
            let stream = self.connection.open(Request::Read { path: format!("{member}/wal/{name}") }).await?;
            let Some(later) =
                blocking(move || Ok(end.after(BufReader::with_capacity(CHUNK, Blocking(stream))))).await?
            else {
                return Ok(None);
            };
            end = later;
        }
        Ok(files.pop().map(|file| (file, end)))
    }

    async fn replay_with(&self, arguments: &[&str]) -> Result<Result<i64, Vec<String>>> {
        let replay = Command { interruptible: true, ..script(REPLAY_SCRIPT, arguments) };

        let argv = replay.argv.clone();
        match self.connection.call(Request::Run(replay)).await? {
            Response::Output(output) if output.code == Some(DAMAGED) => {
                Ok(Err(tail(&String::from_utf8_lossy(&output.stderr))))
            }
            response => revision(&checked(&argv, response)?).map(Ok),
        }
    }

    /// Streams the snapshot out of its file into `work`. It is never on this machine's disk in the clear.
    pub async fn upload(&self, snapshot: Snapshot, work: &str) -> Result {
        let request =
            Request::Upload { path: snapshot_in(work), digest: format!("sha256:{}", snapshot.sha256) };
        let (near, far) = tokio::io::duplex(CHUNK);
        let pour = blocking(move || read(&snapshot.file, &snapshot.identities, &mut Blocking(near)));
        let (_, sent) = tokio::join!(pour, self.connection.send(request, far));
        // The agent checks the digest, and so also fails when the file could not be read again.
        Ok(sent.map(drop)?)
    }

    pub async fn unpack(&self, host: &Host, work: &str, name: &str, peer_url: &str, revision: i64) -> Result {
        let arguments = [&host.settings.bin_dir, work, name, peer_url, &revision.to_string()];
        self.run(Command { interruptible: true, ..script(UNPACK_SCRIPT, &arguments) }).await.map(drop)
    }

    /// Has the running member save a snapshot. Returns its revision.
    pub async fn snapshot(&self, host: &Host, path: &str) -> Result<i64> {
        let client = client_arguments(host);
        let arguments: Vec<&str> = client.iter().map(String::as_str).chain([path]).collect();
        revision(&self.run(script(SNAPSHOT_SCRIPT, &arguments)).await?)
    }
}
