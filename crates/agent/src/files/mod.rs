//! Changes to the file system.

mod copy;
mod remove_tree;
mod staged;
mod unmount;

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown, fchown, symlink};
use std::path::{Component, Path, PathBuf};

use kubeplant_protocol::{ErrorKind, FileOp};
pub use staged::Staged;

use crate::error::{Context, Result, error, if_there, other};
use crate::stream::Stream;
use crate::users;

pub fn apply(operation: FileOp, stream: &Stream) -> Result<()> {
    match operation {
        FileOp::Write { path, content, mode, owner } => {
            write(&absolute(&path)?, &content, mode, user(owner)?)
        }
        FileOp::Directory { path, mode, owner } => directory(&absolute(&path)?, mode, user(owner)?),
        FileOp::Link { path, target } => link(&absolute(&path)?, &target),
        FileOp::Sysctl { name, value } => File::options()
            .write(true)
            .truncate(true)
            .open(sysctl_path(&name)?)
            .and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()))
            .cannot("set", name),
        FileOp::Rename { from, to } => {
            let to = absolute(&to)?;
            fs::rename(absolute(&from)?, &to).and_then(|()| sync_parent(&to)).cannot("rename", from)
        }
        FileOp::Remove { path } => remove(&absolute(&path)?).cannot("remove", path),
        FileOp::RemoveTree { path } => remove_tree::remove_tree(&absolute(&path)?, stream),
        FileOp::UnmountBelow { path } => unmount::unmount_below(&absolute(&path)?),
        FileOp::Copy { from, to } => copy::copy(&absolute(&from)?, &absolute(&to)?, stream),
    }
}

/// Drops a trailing slash, which would make the kernel follow a link. An empty or relative path is a
/// mistake that must not end up meaning the root directory.
pub fn absolute(path: &str) -> Result<PathBuf> {
    let parts = Path::new(path).components();
    if !path.starts_with('/') || parts.clone().any(|part| part == Component::ParentDir) {
        return Err(other(format!("{path:?} is not an absolute path without \"..\"")));
    }
    Ok(parts.collect())
}

/// As for sysctl(8), a slash in a dotted name stands for a dot, as in a VLAN's name.
pub fn sysctl_path(name: &str) -> Result<PathBuf> {
    let parts: Vec<_> = name.split('.').map(|part| part.replace('/', ".")).collect();
    if parts.iter().any(|part| matches!(part.as_str(), "" | "." | "..")) {
        return Err(other(format!("{name:?} is not the name of a sysctl")));
    }
    Ok(Path::new("/proc/sys").join(parts.join("/")))
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub fn make_parents(path: &Path, mode: u32) -> Result<()> {
    let directory = parent(path);
    let missing: Vec<_> = directory.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    DirBuilder::new().recursive(true).mode(mode).create(directory).cannot("make", directory.display())?;
    missing.into_iter().try_for_each(sync_parent).cannot("sync", directory.display())
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}

/// Whether `path` still names this open file.
pub fn is_at(file: &File, path: &Path) -> bool {
    match (file.metadata(), fs::symlink_metadata(path)) {
        (Ok(open), Ok(named)) => (open.dev(), open.ino()) == (named.dev(), named.ino()),
        _ => false,
    }
}

fn user(owner: Option<String>) -> Result<u32> {
    let Some(name) = owner else { return Ok(0) };
    users::id_of(&name)?.ok_or_else(|| error(ErrorKind::NotFound, format!("there is no user {name}")))
}

fn write(path: &Path, content: &[u8], mode: u32, uid: u32) -> Result<()> {
    let mut staged = Staged::new(&follow(path).cannot("write", path.display())?)?;
    staged.file.write_all(content).cannot("write", path.display())?;
    fchown(&staged.file, Some(uid), None).cannot("set the owner of", path.display())?;
    staged.commit(mode)
}

/// Where a chain of links ends, whether or not something is there.
fn follow(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        if !path.is_symlink() {
            return Ok(path);
        }
        path = parent(&path).join(fs::read_link(&path)?);
    }
    Err(rustix::io::Errno::LOOP.into())
}

fn directory(path: &Path, mode: u32, uid: u32) -> Result<()> {
    make_parents(path, 0o755)?;
    DirBuilder::new().recursive(true).mode(mode).create(path).cannot("make", path.display())?;
    chown(path, Some(uid), None).cannot("set the owner of", path.display())?;
    fs::set_permissions(path, Permissions::from_mode(mode)).cannot("set the mode of", path.display())?;
    sync_parent(path).cannot("sync", path.display())
}

fn link(path: &Path, target: &str) -> Result<()> {
    make_parents(path, 0o755)?;
    let replace = || {
        match if_there(fs::symlink_metadata(path))? {
            Some(meta) if meta.is_dir() => fs::remove_dir(path)?,
            Some(meta) if !meta.is_symlink() => return Err(io::Error::other("a file is there")),
            _ => {}
        }
        let temporary = staged::temporary(path);
        if_there(fs::remove_file(&temporary))?;
        symlink(target, &temporary)?;
        fs::rename(&temporary, path)?;
        sync_parent(path)
    };
    replace().cannot("make a link at", path.display())
}

fn remove(path: &Path) -> io::Result<()> {
    use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, ResourceBusy};
    staged::discard_leftover(path);
    let Some(meta) = if_there(fs::symlink_metadata(path))? else { return Ok(()) };
    match if_there(if meta.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) }) {
        Ok(_) => sync_parent(path),
        Err(cause) if matches!(cause.kind(), AlreadyExists | DirectoryNotEmpty | ResourceBusy) => Ok(()),
        Err(cause) => Err(cause),
    }
}
