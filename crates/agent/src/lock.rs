//! The lock that keeps two runs off one host.
//!
//! The file holds its owner's text. An agent whose connection has ended, but whose commands have not,
//! adds [`ENDING`], which tells the next run to wait instead of giving up.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use kubeplant_protocol::ErrorKind;
use rustix::fs::OFlags;

use crate::error::{Context, Result, error};
use crate::files::{absolute, is_at, make_parents};
use crate::stream::{Stream, locked};

const ENDING: &str = "\n(disconnected; waiting for its last command)\n";

/// How long a holder gets to notice that its connection has ended.
const NOTICE: Duration = Duration::from_millis(700);

#[derive(Default)]
pub struct Locks(Mutex<Held>);

#[derive(Default)]
struct Held {
    files: Vec<File>,
    ending: bool,
}

impl Locks {
    pub fn take(&self, path: &str, owner: &str, stream: &Stream) -> Result<()> {
        let file = absolute(path)?;
        make_parents(&file, 0o755)?;
        let mut since = Instant::now();
        while let Some(holder) = self.attempt(&file, owner).cannot("lock", path)? {
            if holder.ends_with(ENDING) {
                since = Instant::now();
            } else if since.elapsed() > NOTICE {
                let owner = if holder.is_empty() { "another program".into() } else { holder };
                let message = format!("{path} is held by {owner}");
                return Err(error(ErrorKind::Locked { owner }, message));
            }
            stream.proceed().cannot("lock", path)?;
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Takes the lock, or gives what its holder wrote.
    fn attempt(&self, path: &Path, owner: &str) -> io::Result<Option<String>> {
        let mut held = locked(&self.0);
        if held.ending {
            return Err(io::Error::other("the connection has ended"));
        }
        if held.files.iter().any(|file| is_at(file, path)) {
            return Ok(None);
        }
        loop {
            let no_follow = OFlags::NOFOLLOW.bits() as i32;
            let mut file = File::options()
                .read(true)
                .append(true)
                .create(true)
                .mode(0o600)
                .custom_flags(no_follow)
                .open(path)?;
            match file.try_lock() {
                Ok(()) if !is_at(&file, path) => continue,
                Ok(()) => {
                    file.set_len(0)?;
                    file.write_all(owner.as_bytes())?;
                    held.files.push(file);
                    return Ok(None);
                }
                Err(TryLockError::WouldBlock) => {
                    let mut text = vec![0; 64 << 10];
                    let length = file.read_at(&mut text, 0)?;
                    return Ok(Some(String::from_utf8_lossy(&text[..length]).into_owned()));
                }
                Err(TryLockError::Error(cause)) => return Err(cause),
            }
        }
    }

    pub fn announce_end(&self) {
        let mut held = locked(&self.0);
        held.ending = true;
        for file in &mut held.files {
            let _ = file.write_all(ENDING.as_bytes());
        }
    }

    pub fn release(&self) {
        for file in locked(&self.0).files.drain(..) {
            let _ = file.set_len(0);
        }
    }
}
