//! What is at a path.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use kubeplant_protocol::{Depth, Entry, Kind, MAX_CONTENT};
use sha2::{Digest, Sha256};

use crate::download::hash_file;
use crate::error::{Context, Result, if_there};
use crate::files::absolute;

pub fn entry(path: &str, depth: Depth) -> Result<Option<Entry>> {
    if_there(read(&absolute(path)?, depth)).cannot("read", path)
}

pub fn modified_ns(meta: &Metadata) -> i64 {
    meta.mtime().saturating_mul(1_000_000_000).saturating_add(meta.mtime_nsec())
}

fn read(path: &Path, depth: Depth) -> io::Result<Entry> {
    let (mut entry, mut meta) = (Entry::default(), fs::symlink_metadata(path)?);
    if meta.is_symlink() {
        entry.link = Some(fs::read_link(path)?.display().to_string());
        meta = if_there(fs::metadata(path))?.unwrap_or(meta);
    }
    entry.real_path = match &entry.link {
        Some(target) if meta.is_symlink() => fs::canonicalize(path.parent().unwrap_or(path))?.join(target),
        _ => fs::canonicalize(path)?,
    }
    .display()
    .to_string();
    (entry.mode, entry.uid, entry.size) = (meta.mode() & 0o7777, meta.uid(), meta.len());
    entry.modified_ns = modified_ns(&meta);

    if meta.is_dir() {
        entry.kind = Kind::Directory;
        for child in fs::read_dir(path)? {
            entry.children.push(child?.file_name().to_string_lossy().into_owned());
        }
        entry.children.sort();
    } else if !meta.is_file() {
        entry.kind = Kind::Other;
    } else if depth == Depth::Digest {
        entry.sha256 = Some(hash_file(path, Box::new(Sha256::new()))?);
    } else if depth == Depth::Content {
        let mut content = Vec::new();
        if File::open(path)?.take(MAX_CONTENT + 1).read_to_end(&mut content)? as u64 > MAX_CONTENT {
            return Err(io::Error::other(format!("it is larger than {} MiB", MAX_CONTENT >> 20)));
        }
        entry.sha256 = Some(hex::encode(Sha256::digest(&content)));
        entry.content = Some(content);
    }
    Ok(entry)
}
