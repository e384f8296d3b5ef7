//! Works on one member's data, with the programs that came with its etcd.

use kubeplant_core::render::backup::{SNAPSHOT_SCRIPT, client_arguments};
use kubeplant_core::spec::Host;
use kubeplant_protocol::Command;

use crate::failure::{Failure, Result};
use crate::remote::{Remote, command};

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

impl Remote {
    /// Has the running member save a snapshot. Returns its revision.
    pub async fn snapshot(&self, host: &Host, path: &str) -> Result<i64> {
        let client = client_arguments(host);
        let arguments: Vec<&str> = client.iter().map(String::as_str).chain([path]).collect();
        revision(&self.run(script(SNAPSHOT_SCRIPT, &arguments)).await?)
    }
}
