//! A file that takes its name only once it is whole.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, XattrFlags, fsetxattr, getxattr};

use super::{is_at, make_parents, sync_parent};
use crate::error::{Context, Result, if_there, other};

const SUFFIX: &[u8] = b".kubeplant-new";

/// Removed when it is dropped without a commit.
pub struct Staged {
    pub file: File,
    temporary: PathBuf,
    path: PathBuf,
}

/// A path has one temporary name, so leftovers cannot pile up. It is a dot file, because kubelet reads
/// every other file in its manifests directory.
pub fn temporary(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_bytes();
    path.with_file_name(OsStr::from_bytes(&[b".", &name[..name.len().min(230)], SUFFIX].concat()))
}

pub fn is_temporary(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") && name.as_bytes().ends_with(SUFFIX)
}

/// Removes what a killed agent left of a write to `path`.
pub fn discard_leftover(path: &Path) {
    let temporary = temporary(path);
    if open_leftover(&temporary).is_ok_and(|file| file.try_lock().is_ok() && is_at(&file, &temporary)) {
        let _ = fs::remove_file(temporary);
    }
}

fn open_leftover(temporary: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32)
        .open(temporary)
}

/// A writer holds the `flock` of its temporary file: one that is not locked is a leftover.
fn claim(temporary: &Path) -> io::Result<File> {
    loop {
        match File::options().read(true).write(true).create_new(true).mode(0o600).open(temporary) {
            Ok(file) => {
                file.lock()?;
                if is_at(&file, temporary) {
                    return Ok(file);
                }
            }
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => return Err(cause),
            Err(_) if temporary.is_symlink() => drop(if_there(fs::remove_file(temporary))?),
            Err(_) => {
                let Some(file) = if_there(open_leftover(temporary))? else { continue };
                file.lock()?;
                if is_at(&file, temporary) {
                    fs::remove_file(temporary)?;
                }
            }
        }
    }
}

impl Staged {
    pub fn new(path: &Path) -> Result<Staged> {
        // A masked unit is a link to /dev/null, which a rename would replace.
        if fs::symlink_metadata(path).is_ok_and(|meta| !meta.is_file() && !meta.is_symlink()) {
            return Err(other(format!("cannot write {}: it is not a regular file", path.display())));
        }
        make_parents(path, 0o755)?;
        let temporary = temporary(path);
        let file = claim(&temporary).cannot("write", path.display())?;
        Ok(Staged { file, temporary, path: path.to_owned() })
    }

    pub fn commit(self, mode: u32) -> Result<()> {
        self.keep_label();
        let commit = || {
            self.file.set_permissions(Permissions::from_mode(mode))?;
            self.file.sync_all()?;
            fs::rename(&self.temporary, &self.path)?;
            sync_parent(&self.path)
        };
        commit().cannot("write", self.path.display())
    }

    /// For a file whose digest is checked again before each use.
    pub fn commit_without_sync(self) -> Result<()> {
        fs::rename(&self.temporary, &self.path).cannot("write", self.path.display())
    }

    /// Under SELinux a new file would get its directory's label instead of the one that it replaces.
    fn keep_label(&self) {
        const NAME: &str = "security.selinux";
        let mut label = [0; 256];
        if let Ok(length) = getxattr(&self.path, NAME, &mut label) {
            let _ = fsetxattr(&self.file, NAME, &label[..length], XattrFlags::empty());
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if is_at(&self.file, &self.temporary) {
            let _ = fs::remove_file(&self.temporary);
        }
    }
}
