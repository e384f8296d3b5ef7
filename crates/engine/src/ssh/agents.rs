//! The agent programs that can be sent to hosts.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};

use super::AccessError;

type Program = Cow<'static, [u8]>;

pub struct Agents(Result<BTreeMap<&'static str, Agent>, AccessError>);

pub(super) struct Agent {
    pub bytes: Program,
    pub sha256: String,
}

impl Agents {
    /// `kubeplant-agent-x86_64` and `kubeplant-agent-aarch64` in `directory` take the place of the
    /// `embedded` ones. A directory that has neither fails every connection.
    pub fn new(directory: Option<PathBuf>, embedded: &'static [(&'static str, &'static [u8])]) -> Agents {
        let embedded = embedded.iter().map(|(machine, bytes)| (*machine, Cow::Borrowed(*bytes)));
        let agent = |bytes: Program| Agent { sha256: hex::encode(digest(&SHA256, &bytes)), bytes };
        let own = directory.map_or(Ok(Vec::new()), |directory| read(&directory));
        Agents(own.map(|own| embedded.chain(own).map(|(machine, bytes)| (machine, agent(bytes))).collect()))
    }

    /// By `uname -m`.
    pub(super) fn all(&self) -> Result<&BTreeMap<&'static str, Agent>, AccessError> {
        self.0.as_ref().map_err(Clone::clone)
    }
}

fn read(directory: &Path) -> Result<Vec<(&'static str, Program)>, AccessError> {
    let fix = "point --agent-dir at a directory with kubeplant-agent-x86_64 or kubeplant-agent-aarch64";
    let failed = |message: String| AccessError::new("access.failed", message, fix);
    let mut found = Vec::new();
    for machine in ["x86_64", "aarch64"] {
        let path = directory.join(format!("kubeplant-agent-{machine}"));
        match std::fs::read(&path) {
            Ok(bytes) if bytes.starts_with(b"\x7fELF") => found.push((machine, Cow::Owned(bytes))),
            Ok(_) => return Err(failed(format!("{} is not a Linux program", path.display()))),
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {}
            Err(cause) => return Err(failed(format!("cannot read {}: {cause}", path.display()))),
        }
    }
    if found.is_empty() {
        return Err(failed(format!("there is no agent in {}", directory.display())));
    }
    Ok(found)
}
