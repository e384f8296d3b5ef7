//! File locks. The kernel releases them when their holder dies, so none is ever stale.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, Result};

/// A lock that is held until it is dropped.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct Lock(File);

impl Lock {
    pub(crate) fn wait(path: &Path) -> Result<Self> {
        let file = open(path)?;
        file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(Self(file))
    }

    /// `None` when someone else holds it.
    pub(crate) fn attempt(path: &Path) -> Result<Option<Self>> {
        let file = open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {}", path.display())),
        }
    }

    /// A handle for a child process, which then keeps the lock if we are killed.
    pub(crate) fn share(&self) -> Result<File> {
        self.0.try_clone().context("cannot share a lock")
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread has just forked holds the file too.
        let _ = self.0.unlock();
    }
}

fn open(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.read(true).append(true).create(true);
    options.open(path).with_context(|| format!("cannot open {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_has_one_holder_until_it_is_dropped() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let path = dir.path().join("lock");
        let held = Lock::wait(&path)?;
        let _inherited = held.share()?;
        assert!(Lock::attempt(&path)?.is_none());
        drop(held);
        assert!(Lock::attempt(&path)?.is_some());
        Ok(())
    }
}
