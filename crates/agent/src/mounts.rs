//! The kernel's table of mounts.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::error::{Context, Result, other};

pub struct Mount {
    pub id: u64,
    pub parent: u64,
    /// The device, and the directory of its file system that is mounted.
    pub origin: (String, PathBuf),
    pub path: PathBuf,
    /// The peer group that it sends mount events to.
    pub shared: Option<u64>,
    /// The peer group that it only receives them from.
    pub master: Option<u64>,
    pub options: Vec<String>,
    pub fs_type: String,
    pub source: String,
}

pub fn table() -> Result<Vec<Mount>> {
    const FILE: &str = "/proc/self/mountinfo";
    let text = std::fs::read(FILE).cannot("read", FILE)?;
    let lines = text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    lines
        .map(|line| parse(line).ok_or_else(|| other(format!("{FILE} has a line in an unknown format"))))
        .collect()
}

fn parse(line: &[u8]) -> Option<Mount> {
    let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
    let text = |index: usize| Some(String::from_utf8_lossy(&unescape(fields.get(index)?)).into_owned());
    let path = |index: usize| Some(PathBuf::from(OsString::from_vec(unescape(fields.get(index)?))));
    let dash = (6..fields.len()).find(|index| fields[*index] == b"-")?;
    let group = |tag| (6..dash).find_map(|index| text(index)?.strip_prefix(tag)?.parse().ok());
    let mut options: Vec<_> = text(5)?.split(',').map(String::from).collect();
    for option in text(dash + 3)?.split(',') {
        if option != "rw" && !options.iter().any(|known| known == option) {
            options.push(option.into());
        }
    }
    Some(Mount {
        id: text(0)?.parse().ok()?,
        parent: text(1)?.parse().ok()?,
        origin: (text(2)?, path(3)?),
        path: path(4)?,
        shared: group("shared:"),
        master: group("master:"),
        options,
        fs_type: text(dash + 1)?,
        source: text(dash + 2)?,
    })
}

/// Undoes the octal escapes of mountinfo and /proc/swaps.
pub fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return bytes,
        };
        bytes.push(byte);
        field = rest;
    }
}

/// The mount that an open file is on. Unlike the device number, this tells a bind mount from its source.
pub fn id_of(file: impl AsFd) -> io::Result<u64> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_fd().as_raw_fd()))?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.ok_or_else(|| io::Error::other("the kernel does not say which mount it is on"))
}

pub fn id_at(path: &Path) -> io::Result<u64> {
    id_of(rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

/// The outermost mounts below `directory`, which is on the mount `base`. Mounts that `base` hides
/// cannot be reached through `directory`, and are not among them.
pub fn below<'a>(table: &'a [Mount], base: u64, directory: &Path) -> Vec<&'a Mount> {
    let mut found: Vec<_> = table
        .iter()
        .filter(|mount| mount.parent == base && mount.path != directory && mount.path.starts_with(directory))
        .collect();
    found.sort_by(|a, b| a.path.cmp(&b.path));
    found.dedup_by(|inner, outer| inner.path.starts_with(&outer.path));
    found
}
