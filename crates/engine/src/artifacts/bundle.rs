//! The format of a bundle: a plain tar with `contents.json`, and then each blob under its digest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use kubeplant_core::spec::Bundle;
use serde::{Deserialize, Serialize};

use super::Digest;

const FORMAT: u32 = 1;
const INDEX: &str = "contents.json";
const INDEX_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Index {
    version: u32,
    blobs: BTreeSet<String>,
    images: BTreeMap<String, BTreeMap<String, String>>,
}

/// What goes into a bundle, as files of the cache.
#[derive(Default)]
pub struct Contents {
    blobs: BTreeMap<String, PathBuf>,
    images: BTreeMap<String, BTreeMap<String, String>>,
}

impl Contents {
    /// Returns its digest, by which the cache names it.
    pub fn add(&mut self, blob: PathBuf) -> String {
        let digest = blob.file_name().unwrap_or_default().to_string_lossy().replace('-', ":");
        self.blobs.insert(digest.clone(), blob);
        digest
    }

    pub fn add_image(&mut self, reference: String, architecture: &str, archive: PathBuf) {
        let digest = self.add(archive);
        self.images.entry(architecture.into()).or_default().insert(reference, digest);
    }

    /// How many files and images it has.
    pub fn counts(&self) -> (usize, usize) {
        let archives: BTreeSet<&String> = self.images.values().flat_map(BTreeMap::values).collect();
        (self.blobs.len() - archives.len(), archives.len())
    }

    pub fn write(&self, file: &File) -> io::Result<()> {
        let index = Index {
            version: FORMAT,
            blobs: self.blobs.keys().cloned().collect(),
            images: self.images.clone(),
        };
        let (index, mut tar) = (serde_json::to_vec_pretty(&index)?, tar::Builder::new(BufWriter::new(file)));
        let mut append = |name: &str, size: u64, content: &mut dyn Read| {
            let mut header = tar::Header::new_gnu();
            header.set_size(size);
            header.set_mode(0o644);
            tar.append_data(&mut header, name, content)
        };
        append(INDEX, index.len() as u64, &mut &index[..])?;
        for (digest, path) in &self.blobs {
            let mut blob = File::open(path)?;
            append(&format!("blobs/{}", digest.replace(':', "-")), blob.metadata()?.len(), &mut blob)?;
        }
        tar.into_inner()?.flush()?;
        file.sync_all()
    }
}

/// Reads all of it, and checks each blob. The error says what is wrong.
pub fn open(path: &Path) -> Result<Bundle, String> {
    let unreadable = |error: io::Error| error.to_string();
    let mut archive = tar::Archive::new(File::open(path).map_err(unreadable)?);
    let mut entries = archive.entries().map_err(unreadable)?;
    let first = entries.next().and_then(Result::ok).filter(|entry| *entry.path_bytes() == *INDEX.as_bytes());
    let index: serde_json::Value =
        serde_json::from_reader(io::BufReader::new(first.ok_or("it is no bundle")?.take(INDEX_BYTES)))
            .map_err(|_| format!("its {INDEX} is malformed"))?;
    if let Some(version) = index["version"].as_u64().filter(|version| *version > FORMAT.into()) {
        return Err(format!("it has format {version}, which needs a later kubeplant"));
    }
    let index: Index = serde_json::from_value(index).map_err(|_| format!("its {INDEX} is malformed"))?;

    let mut blobs = BTreeMap::new();
    for entry in entries {
        let entry = entry.map_err(|_| "it is cut short or damaged")?;
        let (name, place) = (
            String::from_utf8_lossy(&entry.path_bytes()).into_owned(),
            (entry.raw_file_position(), entry.size()),
        );
        let digest: Digest = name
            .trim_start_matches("blobs/")
            .replace('-', ":")
            .parse()
            .map_err(|_| "it has a file that is no blob")?;
        if Digest::of_reader(digest.algorithm(), entry).map_err(unreadable)? != digest {
            return Err(format!("its {name} is cut short or damaged"));
        }
        blobs.insert(digest.to_string(), place);
    }
    let mut listed = index.blobs.iter().chain(index.images.values().flat_map(BTreeMap::values));
    match listed.find(|digest| !blobs.contains_key(*digest)) {
        Some(digest) => Err(format!("it is cut short, and lacks {digest}")),
        None => Ok(Bundle { file: path.into(), blobs, images: index.images }),
    }
}
