//! Unmounts what is below a directory, and nothing else.
//!
//! An unmount is repeated on every peer of the parent mount, and a bind mount is a peer of its source.
//! So a mount is made private before anything inside it goes.

use std::path::Path;

use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use crate::error::{Context, Result, if_there, other};
use crate::mounts::{self, Mount};

/// Each round takes one layer off every stack of mounts.
const ROUNDS: usize = 1000;

pub fn unmount_below(path: &Path) -> Result<()> {
    let shown = path.display();
    let Some(real) = if_there(std::fs::canonicalize(path)).cannot("look at", &shown)? else { return Ok(()) };
    if real.parent().is_none() {
        return Err(other(format!("will not unmount below {shown}: it is the root directory")));
    }
    let base = mounts::id_at(&real).cannot("look at", &shown)?;
    let mut failure = None;
    for _ in 0..ROUNDS {
        let table = mounts::table()?;
        let outermost = mounts::below(&table, base, &real);
        if outermost.is_empty() {
            return Ok(());
        }
        let results: Vec<_> = outermost.iter().map(|mount| detach_top(&table, mount, &real)).collect();
        // A mount may have gone by itself since the table was read, so one bad round proves nothing.
        if results.iter().any(Result::is_ok) {
            failure = None;
        } else if let Some(cause) = failure {
            return Err(cause);
        } else {
            failure = results.into_iter().find_map(Result::err);
        }
    }
    Err(other(format!("cannot unmount below {shown}: something keeps mounting there")))
}

/// Detaches the topmost mount at `bottom`'s path with all that is inside it. The kernel releases the
/// innermost first, at once when they are idle, and no path inside a dead mount is looked up.
fn detach_top(table: &[Mount], bottom: &Mount, directory: &Path) -> Result<()> {
    let shown = bottom.path.display();
    let mut top = bottom;
    while let Some(cover) = table.iter().find(|mount| mount.parent == top.id && mount.path == top.path) {
        if let Some(twin) = twin_elsewhere(table, top, cover, directory) {
            let twin = twin.path.display();
            return Err(other(format!("will not unmount {shown}: that would also unmount {twin}")));
        }
        top = cover;
    }
    if table.iter().any(|mount| mount.parent == top.id) {
        mount_change(&top.path, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .cannot("isolate", &shown)?;
    }
    unmount(&top.path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).cannot("unmount", &shown)
}

/// No path leads to a mount that another covers exactly, so it cannot be made private. This finds the
/// mount outside `directory` that would go along with `cover`: a disk mounted on the source of a bind
/// mount after it was bound. A directory that is bound twice only has a copy of itself there.
fn twin_elsewhere<'a>(
    table: &'a [Mount],
    covered: &Mount,
    cover: &Mount,
    directory: &Path,
) -> Option<&'a Mount> {
    let group = covered.shared.filter(|_| cover.origin != covered.origin)?;
    let peers = table.iter().filter(|peer| [peer.shared, peer.master].contains(&Some(group)));
    peers.filter(|peer| !peer.path.starts_with(directory)).find_map(|peer| {
        let place = peer.path.join(covered.origin.1.strip_prefix(&peer.origin.1).ok()?);
        let is_alias = |twin: &Mount| is_alias(table, peer, covered) && twin.path == peer.path;
        table.iter().find(|twin| twin.parent == peer.id && twin.path == place && !is_alias(twin))
    })
}

/// Whether two mounts sit on the same directory, seen through different mounts.
fn is_alias(table: &[Mount], a: &Mount, b: &Mount) -> bool {
    let seat = |mount: &Mount| {
        let parent = table.iter().find(|parent| parent.id == mount.parent)?;
        Some((&parent.origin.0, parent.origin.1.join(mount.path.strip_prefix(&parent.path).ok()?)))
    };
    seat(a).is_some() && seat(a) == seat(b)
}
