//! Copies a tree so that the copy is either whole or not there.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, RenameFlags, mknodat, renameat_with, statvfs};
use rustix::io::Errno;

use super::remove_tree::remove_tree;
use super::{make_parents, parent, staged, sync_parent};
use crate::error::{Context, Result, if_there, other};
use crate::mounts;
use crate::stream::Stream;

pub fn copy(from: &Path, to: &Path, stream: &Stream) -> Result<()> {
    let source = fs::canonicalize(from).cannot("copy", from.display())?;
    let refuse =
        |why: String| Err(other(format!("cannot copy {} to {}: {why}", from.display(), to.display())));
    if if_there(fs::symlink_metadata(to)).cannot("look at", to.display())?.is_some() {
        return refuse("something is there already".into());
    }
    let landing =
        parent(to).ancestors().find_map(|ancestor| fs::canonicalize(ancestor).ok()).unwrap_or_default();
    if landing.starts_with(&source) {
        return refuse("the copy would be inside the original".into());
    }
    // Copies take turns, so that each sees the space that the others used, and none passes for a leftover.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = crate::stream::locked(&TURN);
    let temporary = staged::temporary(to);
    discard(&temporary)?;
    // A killed agent's copy may have been meant for another name, such as one with the time in it.
    for entry in fs::read_dir(parent(to)).into_iter().flatten().flatten() {
        if staged::is_temporary(&entry.file_name()) && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            discard(&entry.path())?;
        }
    }

    let entries = list(&source)?;
    let space = statvfs(&landing).cannot("measure", landing.display())?;
    let block = space.f_frsize.max(1);
    let needed: u64 = entries.iter().map(|(_, meta)| meta.len().max(1).next_multiple_of(block)).sum();
    let free = space.f_bavail.saturating_mul(block);
    if needed > free && space.f_blocks > 0 {
        return refuse(format!("it needs {} MiB, and {} MiB are free", needed.div_ceil(1 << 20), free >> 20));
    }

    make_parents(to, 0o700)?;
    let result = fill(&source, &temporary, &entries, stream)
        .and_then(|()| publish(&temporary, to).cannot("make", to.display()));
    if result.is_err() {
        let _ = discard(&temporary);
    }
    result
}

fn discard(temporary: &Path) -> Result<()> {
    if temporary.is_symlink() {
        return fs::remove_file(temporary).cannot("remove", temporary.display());
    }
    // Cleaning up goes on when the request has been cancelled.
    remove_tree(temporary, &Stream::new(0, std::sync::mpsc::channel().0))
}

/// All that is to be copied, each directory before its entries. A mount point is listed, but not read.
fn list(source: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let mount = mounts::id_at(source).cannot("read", source.display())?;
    let (mut entries, mut pending) = (Vec::new(), vec![source.to_owned()]);
    while let Some(path) = pending.pop() {
        let mut visit = || {
            let meta = fs::symlink_metadata(&path)?;
            if meta.is_dir() && mounts::id_at(&path)? == mount {
                for entry in fs::read_dir(&path)? {
                    pending.push(entry?.path());
                }
            }
            io::Result::Ok(meta)
        };
        let meta = visit().cannot("read", path.display())?;
        entries.push((path, meta));
    }
    Ok(entries)
}

fn fill(source: &Path, temporary: &Path, entries: &[(PathBuf, Metadata)], stream: &Stream) -> Result<()> {
    let place = |path: &Path| -> PathBuf {
        temporary.components().chain(path.components().skip(source.components().count())).collect()
    };
    for (path, meta) in entries {
        create(path, &place(path), meta, stream).cannot("copy", path.display())?;
    }
    // Directories stay root's alone until all in them is finished.
    for (path, meta) in entries.iter().rev() {
        finish(&place(path), meta).cannot("copy", path.display())?;
    }
    Ok(())
}

fn create(from: &Path, to: &Path, meta: &Metadata, stream: &Stream) -> io::Result<()> {
    stream.proceed()?;
    match FileType::from_raw_mode(meta.mode()) {
        FileType::Directory => DirBuilder::new().mode(0o700).create(to),
        FileType::Symlink => symlink(fs::read_link(from)?, to),
        FileType::RegularFile => {
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
            let original = File::options().read(true).custom_flags(flags).open(from)?;
            let mut copy = File::options().write(true).create_new(true).mode(0o600).open(to)?;
            while io::copy(&mut (&original).take(32 << 20), &mut copy)? > 0 {
                stream.proceed()?;
            }
            Ok(())
        }
        special => Ok(mknodat(CWD, to, special, Mode::empty(), meta.rdev())?),
    }
}

fn finish(path: &Path, meta: &Metadata) -> io::Result<()> {
    lchown(path, Some(meta.uid()), Some(meta.gid()))?;
    if !meta.is_symlink() {
        fs::set_permissions(path, Permissions::from_mode(meta.mode() & 0o7777))?;
    }
    if meta.is_dir() || meta.is_file() {
        let file = File::open(path)?;
        file.set_modified(meta.modified()?)?;
        file.sync_all()?;
    }
    Ok(())
}

fn publish(temporary: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, temporary, CWD, to, RenameFlags::NOREPLACE) {
        // NFS cannot promise not to replace.
        Err(Errno::INVAL) if fs::symlink_metadata(to).is_err() => fs::rename(temporary, to)?,
        result => result?,
    }
    sync_parent(to)
}
