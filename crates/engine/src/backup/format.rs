//! The backup's format: a tar that ends with the checksums of all in it. The scheduled backup's script writes it too.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Write};

use aws_lc_rs::digest::{Context, SHA256, digest};
use kubeplant_core::world::backup::{About, Secret};
use serde_json::{Value, json};

const VERSION: u64 = 1;
const ABOUT: &str = "kubeplant-backup.json";
const SNAPSHOT: &str = "snapshot.db";
const SUMS: &str = "SHA256SUMS";

/// All but the snapshot is held in memory.
const SMALL: u64 = 4 << 20;
const BUFFER: usize = 256 << 10;
/// etcd appends the database's SHA-256 to a snapshot.
const TRAILER: usize = 32;
/// In the first page of a bbolt database, after its header.
const BOLT_MAGIC: u32 = 0xED0C_DAED;

pub(super) struct Contents {
    /// `None` for a plain snapshot.
    pub about: Option<About>,
    /// By their path on a host.
    pub files: BTreeMap<String, Secret>,
    /// The snapshot's.
    pub sha256: String,
    pub size: u64,
}

fn fault(text: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, text.into())
}

/// Passes a snapshot on, and hashes it one trailer behind.
struct Checked<R> {
    input: R,
    body: Context,
    tail: Vec<u8>,
    size: u64,
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.tail.extend_from_slice(&buffer[..count]);
        let settled = self.tail.len().saturating_sub(TRAILER);
        self.body.update(&self.tail[..settled]);
        self.tail.drain(..settled);
        self.size += count as u64;
        Ok(count)
    }
}

impl<R> Checked<R> {
    fn new(input: R) -> Checked<R> {
        Checked { input, body: Context::new(&SHA256), tail: Vec::new(), size: 0 }
    }

    /// The digest and the size of all that was read.
    fn finish(mut self) -> io::Result<(String, u64)> {
        if self.size % 512 != TRAILER as u64 {
            return Err(fault(
                "the snapshot has no checksum: it is cut short, or did not come from `etcdctl snapshot save`",
            ));
        }
        if self.body.clone().finish().as_ref() != self.tail {
            return Err(fault("the snapshot does not match its own checksum"));
        }
        self.body.update(&self.tail);
        Ok((hex::encode(self.body.finish()), self.size))
    }
}

/// Returns the snapshot's digest.
pub(super) fn write(
    output: impl Write,
    about: &About,
    files: &BTreeMap<String, Secret>,
    snapshot: impl Read,
    size: u64,
) -> io::Result<String> {
    let mut tar = tar::Builder::new(output);
    let mut append = |name: &str, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(crate::now() as u64);
        tar.append_data(&mut header, name, content)
    };
    let mut description = json!(about);
    description["version"] = VERSION.into();
    let description = format!("{description:#}\n");
    let small = files.iter().map(|(path, text)| (path.trim_start_matches('/'), text.expose()));
    let mut sums = String::new();
    for (name, text) in [(ABOUT, description.as_str())].into_iter().chain(small) {
        append(name, text.len() as u64, &mut text.as_bytes())?;
        sums += &format!("{}  {name}\n", hex::encode(digest(&SHA256, text.as_bytes())));
    }
    let mut snapshot = Checked::new(BufReader::with_capacity(BUFFER, snapshot));
    append(SNAPSHOT, size, &mut snapshot)?;
    let (sum, _) = snapshot.finish()?;
    sums += &format!("{sum}  {SNAPSHOT}\n");
    append(SUMS, sums.len() as u64, &mut sums.as_bytes())?;
    tar.into_inner()?.flush()?;
    Ok(sum)
}

/// Reads a backup or a plain snapshot to its end. What `sink` got is sound only if this succeeds.
pub(super) fn read(mut input: impl Read, sink: &mut dyn Write) -> io::Result<Contents> {
    let mut head = Vec::new();
    input.by_ref().take(512).read_to_end(&mut head)?;
    let mut input = head.as_slice().chain(input);
    if head.get(16..20) == Some(&BOLT_MAGIC.to_le_bytes()) {
        let (sha256, size) = pour(input, sink)?;
        return Ok(Contents { about: None, files: BTreeMap::new(), sha256, size });
    }
    if head.get(257..262) != Some(b"ustar") {
        return Err(fault("it is neither a backup of kubeplant's nor a snapshot of etcd"));
    }
    let contents = unpack(&mut input, sink)?;
    // An encrypted file proves to be whole only at its very end.
    io::copy(&mut input, &mut io::sink())?;
    Ok(contents)
}

fn pour(snapshot: impl Read, sink: &mut dyn Write) -> io::Result<(String, u64)> {
    let mut snapshot = Checked::new(snapshot);
    io::copy(&mut BufReader::with_capacity(BUFFER, &mut snapshot), sink)?;
    snapshot.finish()
}

fn unpack(input: impl Read, sink: &mut dyn Write) -> io::Result<Contents> {
    // The tar reader's own words quote the bytes that it stumbled on, which may be a key's.
    let broken = |error: io::Error| {
        if error.kind() == io::ErrorKind::Other { fault("it is damaged or cut short") } else { error }
    };
    let (mut texts, mut snapshot) = (BTreeMap::new(), None);
    for entry in tar::Archive::new(input).entries()? {
        let mut entry = entry.map_err(broken)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if name == SNAPSHOT && snapshot.is_none() {
            snapshot = Some(pour(entry, sink)?);
        } else if !entry.header().entry_type().is_dir() {
            let mut text = String::new();
            if entry.size() > SMALL || texts.len() > 64 || texts.contains_key(&name) {
                return Err(fault("it holds files that no backup has"));
            }
            entry.read_to_string(&mut text)?;
            if name == ABOUT {
                is_known(&text)?;
            }
            texts.insert(name, text);
        }
    }
    if !texts.contains_key(ABOUT) {
        return Err(fault(format!("it is a tar without {ABOUT}, so no backup of kubeplant's")));
    }
    let (Some(sums), Some((sha256, size))) = (texts.remove(SUMS), snapshot) else {
        return Err(fault("it is cut short"));
    };
    let listed: BTreeMap<&str, String> = sums
        .lines()
        .filter_map(|line| line.split_once("  "))
        .map(|(sum, name)| (name, sum.to_owned()))
        .collect();
    let found = texts.iter().map(|(name, text)| (name.as_str(), kubeplant_core::sha256(text)));
    if listed != found.chain([(SNAPSHOT, sha256.clone())]).collect() {
        return Err(fault("its files do not match their checksums"));
    }
    let about = serde_json::from_str(&texts.remove(ABOUT).unwrap_or_default())
        .map_err(|error| fault(format!("{ABOUT} is not as it should be: {error}")))?;
    let files = texts.into_iter().map(|(name, text)| (format!("/{name}"), text.into())).collect();
    Ok(Contents { about: Some(about), files, sha256, size })
}

/// A later format may differ in anything that follows.
fn is_known(about: &str) -> io::Result<()> {
    match serde_json::from_str::<Value>(about).unwrap_or_default()["version"].as_u64() {
        Some(VERSION) => Ok(()),
        Some(version) => Err(fault(format!("it has format {version}, which needs a newer kubeplant"))),
        None => Err(fault(format!("{ABOUT} is damaged"))),
    }
}
