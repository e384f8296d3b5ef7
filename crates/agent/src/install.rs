//! Puts programs in place.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use kubeplant_protocol::{ErrorKind, Install, Installed};

use crate::error::{Context, Result, error};
use crate::facts::modified_ns;
use crate::files::{Staged, absolute};
use crate::stream::Stream;

const BUFFER: usize = 256 << 10;

pub fn install(what: &Install, stream: &Stream) -> Result<Vec<Installed>> {
    let (Install::Program { from, .. } | Install::Archive { from, .. }) = what;
    let mut source = File::open(absolute(from)?).cannot("read", from)?;
    let installed = match what {
        Install::Program { to, .. } => {
            let path = absolute(to)?;
            let existed = path.exists();
            if !is_same(&source, &path) {
                let mut staged = Staged::new(&path)?;
                io::copy(&mut source, &mut staged.file).cannot("write", to)?;
                staged.commit(0o755)?;
            }
            vec![describe(&path, existed)?]
        }
        Install::Archive { directory, only, .. } => {
            unpack(&source, from, &absolute(directory)?, only, stream)?
        }
    };
    let is_installed =
        |program: &Installed| fs::canonicalize(&program.path).ok() == fs::canonicalize(from).ok();
    if !installed.iter().any(is_installed) {
        fs::remove_file(from).cannot("remove", from)?;
    }
    Ok(installed)
}

/// Replaces nothing until the whole archive has been read and found complete.
fn unpack(
    source: &File,
    from: &str,
    directory: &Path,
    only: &[String],
    stream: &Stream,
) -> Result<Vec<Installed>> {
    let mut archive = tar::Archive::new(MultiGzDecoder::new(BufReader::with_capacity(BUFFER, source)));
    let mut programs = BTreeMap::new();
    for member in archive.entries().cannot("unpack", from)? {
        stream.proceed().cannot("unpack", from)?;
        let mut member = member.cannot("unpack", from)?;
        let header = member.header();
        if !header.entry_type().is_file() || header.mode().cannot("unpack", from)? & 0o111 == 0 {
            continue;
        }
        let path = member.path().cannot("unpack", from)?;
        let Some(name) = path.file_name().map(|name| name.to_string_lossy().into_owned()) else { continue };
        if only.is_empty() || only.contains(&name) {
            programs.remove(&name);
            let staged = Staged::new(&directory.join(&name))?;
            extract(&mut member, &staged.file).cannot("unpack", format!("{name} from {from}"))?;
            programs.insert(name, staged);
        }
    }
    if let Some(name) = only.iter().find(|name| !programs.contains_key(*name)) {
        return Err(error(ErrorKind::NotFound, format!("{from} holds no program named {name}")));
    }
    if programs.is_empty() {
        return Err(error(ErrorKind::NotFound, format!("{from} holds no program")));
    }
    let place = |(name, staged): (String, Staged)| {
        let path = directory.join(name);
        let existed = path.exists();
        if !is_same(&staged.file, &path) {
            staged.commit(0o755)?;
        }
        describe(&path, existed)
    };
    programs.into_iter().map(place).collect()
}

fn extract(member: &mut tar::Entry<impl Read>, file: &File) -> io::Result<()> {
    let mut file = BufWriter::with_capacity(BUFFER, file);
    if io::copy(member, &mut file)? != member.size() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    file.flush()
}

fn is_same(new: &File, path: &Path) -> bool {
    let compare = || {
        let (length, meta) = (new.metadata()?.len(), fs::metadata(path)?);
        if !meta.is_file() || meta.len() != length {
            return Ok(false);
        }
        let (old, mut ours, mut theirs) = (File::open(path)?, vec![0; BUFFER], vec![0; BUFFER]);
        for offset in (0..length).step_by(BUFFER) {
            let count = (length - offset).min(BUFFER as u64) as usize;
            new.read_exact_at(&mut ours[..count], offset)?;
            old.read_exact_at(&mut theirs[..count], offset)?;
            if ours != theirs {
                return Ok(false);
            }
        }
        io::Result::Ok(true)
    };
    compare().unwrap_or(false)
}

/// Also mends the mode of a program that was left alone.
fn describe(path: &Path, existed: bool) -> Result<Installed> {
    let meta = fs::metadata(path).cannot("look at", path.display())?;
    if meta.mode() & 0o7777 != 0o755 {
        fs::set_permissions(path, Permissions::from_mode(0o755)).cannot("set the mode of", path.display())?;
    }
    Ok(Installed {
        path: path.display().to_string(),
        existed,
        size: meta.len(),
        modified_ns: modified_ns(&meta),
    })
}
