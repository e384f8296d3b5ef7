//! Rolls a change back on the host where it made a component fail.
//!
//! The files from before are kept in the note of the pending restart, so they outlast a run that is killed.

use kubeplant_core::Finding;
use kubeplant_core::layout::pending;
use kubeplant_core::plan::{Action, Undo};
use kubeplant_core::world::records::{Pending, decode, encode, newer_format, newer_record};
use kubeplant_protocol::{Depth, FileOp};

use super::Job;
use crate::failure::{Failure, Result};

impl Job<'_> {
    async fn file_now(&self, path: &str) -> Result<Option<(String, u32)>> {
        let Some(entry) = self.remote.entry(path, Depth::Content).await? else { return Ok(None) };
        let text = entry.content.and_then(|content| String::from_utf8(content).ok());
        Ok(Some((text.ok_or_else(|| Failure::new(format!("{path} is not a file of text")))?, entry.mode)))
    }

    async fn note(&self, subject: &str) -> Result<Option<Pending>> {
        let path = pending(subject);
        let Some((text, _)) = self.file_now(&path).await? else { return Ok(None) };
        // The rules never see a note's text, since the files in it may hold secrets.
        match newer_format(&text) {
            Some(format) => Err(newer_record(&path, format).into()),
            None => Ok(Some(decode(&text).unwrap_or_default())),
        }
    }

    pub(super) async fn mark_pending(&self, subject: &str) -> Result {
        match self.note(subject).await? {
            Some(_) => Ok(()),
            None => self.remote.write(&pending(subject), encode(Pending::default()), 0o600).await,
        }
    }

    /// A file that an earlier try has kept stays as it was then, when the component last worked.
    pub(super) async fn guard(&self, undo: &Undo) -> Result {
        let Some(subject) = &undo.subject else { return Ok(()) };
        let mut note = self.note(subject).await?.unwrap_or_default();
        for path in &undo.files {
            if !note.before.contains_key(path) {
                note.before.insert(path.clone(), self.file_now(path).await?);
            }
        }
        self.remote.write(&pending(subject), encode(note), 0o600).await
    }

    /// Adds to the failure what came of rolling back.
    pub(super) async fn roll_back(&self, undo: &Undo, finding: Finding) -> Finding {
        match self.undo(undo).await {
            Ok(false) => finding,
            Ok(true) => {
                finding.with("undone", "the change was rolled back, and what it had stopped runs as before")
            }
            Err(failure) => {
                finding.with("undone", format!("rolling the change back failed: {}", failure.summary()))
            }
        }
    }

    /// Returns whether there was anything to put back.
    async fn undo(&self, undo: &Undo) -> Result<bool> {
        let mut differs = undo.subject.is_none();
        if let Some(subject) = &undo.subject {
            for (path, before) in self.note(subject).await?.unwrap_or_default().before {
                if self.file_now(&path).await? != before {
                    differs = true;
                    match before {
                        Some((text, mode)) => self.remote.write(&path, text, mode).await?,
                        None => self.remote.file(FileOp::Remove { path }).await?,
                    }
                }
            }
        }
        let clear = undo.subject.clone().map(Action::ClearPending);
        for action in undo.revive.iter().chain(&clear).filter(|_| differs) {
            match action {
                Action::Wait(gate) => self.pass_after_failure(gate).await?,
                other => drop(self.perform(other).await?),
            }
        }
        Ok(differs)
    }
}
