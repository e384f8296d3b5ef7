//! How full and how quick a file system is.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use kubeplant_protocol::Disk;
use rustix::fs::{Mode, OFlags};

use crate::error::{Context, Result, other};
use crate::files::absolute;

/// About what etcd appends to its log for one write.
const ENTRY: [u8; 2300] = [0; 2300];
const WRITES: usize = 40;
const PATIENCE: Duration = Duration::from_millis(400);

fn nearest(path: &str) -> Result<PathBuf> {
    let found = absolute(path)?.ancestors().find_map(|path| path.canonicalize().ok());
    found.ok_or_else(|| other(format!("no parent of {path} exists")))
}

pub fn disk(path: &str) -> Result<Option<Disk>> {
    let real = nearest(path)?;
    let space = rustix::fs::statvfs(&real).cannot("measure", path)?;
    Ok(Some(Disk {
        real_path: real.display().to_string(),
        bytes: space.f_blocks.saturating_mul(space.f_frsize),
        free_bytes: space.f_bavail.saturating_mul(space.f_frsize),
        inodes: space.f_files,
        free_inodes: space.f_ffree,
    }))
}

pub fn time_sync(directory: &str) -> Result<Vec<u32>> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(nearest(directory)?, flags, Mode::RUSR).cannot("write in", directory)?;
    let (mut file, began, mut timings) = (File::from(file), Instant::now(), Vec::new());
    while timings.len() < 3 || (timings.len() < WRITES && began.elapsed() < PATIENCE) {
        file.write_all(&ENTRY).cannot("write in", directory)?;
        let written = Instant::now();
        file.sync_data().cannot("write in", directory)?;
        timings.push(written.elapsed().as_micros().try_into().unwrap_or(u32::MAX));
    }
    Ok(timings)
}
