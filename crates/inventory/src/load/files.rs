//! Files to text, within the size limit and through the vault.

use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::Loader;
use crate::diagnostic::{Diagnostic, LIMIT, Origin, UNREADABLE};
use crate::parse::{self, Node, text::decode};
use crate::snippet::Source;
use crate::{limits, vault};

pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let file = std::fs::File::open(path)?;
    if file.metadata()?.len() > limits::FILE_BYTES { Err(too_large()) } else { read_limited(file) }
}

pub fn read_limited(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limits::FILE_BYTES { Err(too_large()) } else { Ok(bytes) }
}

fn too_large() -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {} MiB", limits::FILE_BYTES >> 20))
}

pub fn unreadable(file: &str, error: &io::Error) -> Diagnostic {
    let (id, fix) = match error.kind() {
        io::ErrorKind::FileTooLarge => (LIMIT, "split it, or move it out of the inventory"),
        io::ErrorKind::NotFound => (UNREADABLE, "check the path, and where it leads if it is a link"),
        _ => (UNREADABLE, "make it readable for this user"),
    };
    Diagnostic::error(id, format!("cannot read {file}: {error}"), fix).at(&Origin::file(file))
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}

/// Python's `abspath`: no `.` or `..` is left, and links are not followed.
pub fn absolute(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    let mut clean = PathBuf::new();
    for component in std::path::absolute(&path).unwrap_or(path).components() {
        match component {
            Component::ParentDir => _ = clean.pop(),
            other => clean.push(other),
        }
    }
    clean
}

/// A file that has been read and decrypted.
pub struct File {
    pub name: Arc<str>,
    pub text: String,
}

impl Loader<'_> {
    /// The names in a directory, sorted.
    pub(super) fn list(&mut self, directory: &Path) -> Vec<String> {
        let names = Path::new(".").join(directory).read_dir().and_then(|entries| {
            entries
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect::<io::Result<Vec<_>>>()
        });
        let names = names.map_err(|error| unreadable(&directory.to_string_lossy(), &error));
        let mut names = self.report(names).unwrap_or_default();
        names.sort_unstable();
        names
    }

    pub(super) fn read(&mut self, path: &Path) -> Result<File, Diagnostic> {
        let name: Arc<str> = path.to_string_lossy().into();
        let mut text = decode(read_bytes(path).map_err(|error| unreadable(&name, &error))?, &name)?;
        self.vaulted = vault::is_encrypted(text.trim_start().as_bytes());
        if self.vaulted {
            let plain =
                self.inventory.keyring.decrypt(&text, &name).map_err(|f| f.at(&Origin::file(&name)))?;
            text = decode(plain.to_vec(), &name)?;
        }
        Ok(File { name, text })
    }

    /// Keeps a file for its snippets.
    pub(super) fn keep(&mut self, file: File) {
        self.inventory.files.insert(file.name, Source::new(file.text, self.vaulted));
    }

    /// Reads a YAML or JSON file of variables.
    pub(super) fn variables(&mut self, path: &Path) -> Result<Node, Diagnostic> {
        let file = self.read(path)?;
        let node = parse::document(&file.text, &file.name, &mut self.diagnostics).and_then(|node| {
            if node.entries.is_some() || !node.value.truthy() {
                return Ok(node);
            }
            let message = format!("{} holds {}, not a mapping of variables", file.name, node.value.kind());
            let fix = "write one `name: value` on each line, with a space after the colon";
            Err(Diagnostic::malformed(&file.first_line(), message, fix))
        });
        self.keep(file);
        node
    }
}

impl File {
    /// The first line that says something.
    pub fn first_line(&self) -> Origin {
        let says =
            |line: &str| !matches!(line.trim(), "" | "---") && !line.trim_start().starts_with(['#', ';']);
        Origin::at(&self.name, self.text.lines().position(says).unwrap_or(0) + 1, 1)
    }
}
