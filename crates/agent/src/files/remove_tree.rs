//! Removes a tree without ever leaving its mount.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, openat, unlinkat};
use rustix::io::Errno;

use crate::error::{Context, Result, if_there, other};
use crate::mounts;
use crate::stream::Stream;

pub fn remove_tree(path: &Path, stream: &Stream) -> Result<()> {
    let shown = path.display();
    let Some(real) = if_there(fs::canonicalize(path)).cannot("remove", &shown)? else { return Ok(()) };
    let Some(parent) = real.parent() else {
        return Err(other(format!("will not remove {shown}: it is the root directory")));
    };
    let is_link = path.is_symlink();
    if !real.is_dir() {
        return if is_link { Ok(()) } else { super::remove(path).cannot("remove", &shown) };
    }
    let top = open(CWD, real.as_os_str()).cannot("remove", &shown)?;
    let mount = mounts::id_of(&top).cannot("remove", &shown)?;
    if let Some(inner) = mounts::below(&mounts::table()?, mount, &real).first() {
        return Err(other(format!("will not remove {shown}: {} is mounted", inner.path.display())));
    }
    let stays = is_link || mounts::id_at(parent).cannot("remove", &shown)? != mount;
    let mut at = real.clone();
    empty(top, mount, stays, &mut at, stream).cannot("remove", at.display())?;
    if !stays {
        if_there(fs::remove_dir(&real)).cannot("remove", &shown)?;
    }
    Ok(())
}

fn open(directory: impl AsFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(directory, name, flags, Mode::empty())?.into())
}

/// A directory on the way down, and what is left to remove in it.
struct Level {
    inode: u64,
    names: Vec<OsString>,
}

impl Level {
    fn read(directory: &File) -> io::Result<Level> {
        let mut names = Vec::new();
        for entry in Dir::read_from(directory)? {
            names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(Level { inode: directory.metadata()?.ino(), names })
    }
}

/// Works relative to an open directory that is known to be on `mount`, so neither a link nor a mount
/// that appears meanwhile can redirect it. One directory is open at a time, so depth is no limit.
/// `at` follows along, for the error.
fn empty(mut directory: File, mount: u64, stays: bool, at: &mut PathBuf, stream: &Stream) -> io::Result<()> {
    let mut level = Level::read(&directory)?;
    level.names.retain(|name| !(stays && name == "lost+found"));
    let mut above: Vec<(Level, OsString)> = Vec::new();
    loop {
        stream.proceed()?;
        if let Some(name) = level.names.pop() {
            at.push(&name);
            match unlinkat(&directory, &name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => drop(at.pop()),
                Err(Errno::ISDIR) => {
                    directory = open(&directory, &name)?;
                    if mounts::id_of(&directory)? != mount {
                        return Err(io::Error::other("something was mounted there"));
                    }
                    above.push((std::mem::replace(&mut level, Level::read(&directory)?), name));
                }
                Err(cause) => return Err(cause.into()),
            }
        } else if let Some((outer, name)) = above.pop() {
            directory = open(&directory, "..".as_ref())?;
            if directory.metadata()?.ino() != outer.inode || mounts::id_of(&directory)? != mount {
                return Err(io::Error::other("it was moved, or something was mounted above it"));
            }
            if_there(unlinkat(&directory, &name, AtFlags::REMOVEDIR).map_err(Into::into))?;
            level = outer;
            at.pop();
        } else {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The check before the walk cannot see a later mount, so the walk is given a foreign one directly.
    #[test]
    fn the_walk_enters_no_directory_on_another_mount() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join("volume")).unwrap();
        fs::write(top.path().join("volume/data"), "precious").unwrap();
        let another = mounts::id_at(Path::new("/proc")).unwrap();
        let stream = Stream::new(0, std::sync::mpsc::channel().0);
        let mut at = top.path().to_owned();
        let failure = empty(File::open(top.path()).unwrap(), another, false, &mut at, &stream).unwrap_err();
        assert_eq!(failure.to_string(), "something was mounted there");
        assert!(at.ends_with("volume") && at.join("data").exists());
    }
}
