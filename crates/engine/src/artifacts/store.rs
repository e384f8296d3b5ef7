//! The cache's directory.
//!
//! `blobs/` holds content under its digest, `images/` notes which blob is an image's archive, and `work/`
//! holds locks and unfinished files. Only the holder of a name's lock writes under that name.

use std::{
    fs::{self, File, Metadata, TryLockError},
    io::{self, Read, Seek},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::Response;
use tempfile::NamedTempFile;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::{
    Error, Result,
    digest::{Digest, Hasher},
    flights::{Flights, Source},
    http,
};

const LOCK_POLL: Duration = Duration::from_millis(25);

pub struct Store {
    directory: PathBuf,
    blobs: Flights<Digest, Entry>,
}

/// A blob as it was when its digest was checked.
#[derive(Clone)]
pub struct Entry {
    pub path: PathBuf,
    stamp: (u64, u64, i64, i64),
}

impl Entry {
    pub fn at(path: PathBuf) -> Result<Self> {
        let metadata = fs::metadata(&path).map_err(failed("read", &path))?;
        Ok(Self { stamp: stamp(&metadata), path })
    }

    pub fn untouched(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|metadata| stamp(&metadata) == self.stamp)
    }
}

fn stamp(metadata: &Metadata) -> (u64, u64, i64, i64) {
    (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec())
}

impl Store {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, blobs: Flights::new() }
    }

    pub fn blob(&self, digest: &Digest) -> PathBuf {
        self.directory.join("blobs").join(digest.joined('-'))
    }

    pub fn note(&self, name: &str) -> PathBuf {
        self.directory.join("images").join(name)
    }

    /// The blob with `digest`. If it is missing or damaged, `fill` runs and must `receive` or `put` it.
    pub async fn entry(
        &self,
        digest: &Digest,
        source: Source,
        fill: impl Future<Output = Result<()>>,
    ) -> Result<Entry> {
        let attempt = async {
            let _lock = self.lock(&digest.joined('-')).await?;
            if !self.intact(digest).await? {
                fill.await?;
            }
            Entry::at(self.blob(digest))
        };
        self.blobs.share(digest.clone(), source, Entry::untouched, Box::pin(attempt)).await
    }

    /// A blob that cannot be read counts as damaged.
    pub async fn intact(&self, digest: &Digest) -> Result<bool> {
        let (path, digest) = (self.blob(digest), digest.clone());
        blocking(move || {
            let found = File::open(path).and_then(|file| Digest::of_reader(digest.algorithm(), file));
            Ok(found.is_ok_and(|found| found == digest))
        })
        .await
    }

    /// Stores a response's body, if it has `digest` and no more than `limit` bytes.
    pub async fn receive(&self, digest: &Digest, mut response: Response, limit: u64) -> Result<()> {
        let (file, part) = self.part(&digest.joined('-'))?.into_parts();
        let mut file = BufWriter::with_capacity(1 << 20, tokio::fs::File::from_std(file));
        let (mut hasher, mut left) = (Hasher::new(digest.algorithm()), limit);
        while let Some(chunk) = http::chunk(&mut response, &mut left).await? {
            hasher.update(&chunk);
            file.write_all(&chunk).await.map_err(failed("write", &part))?;
        }
        digest.check(&hasher.finish())?;
        // There is no fsync: a blob that a crash has cut short fails its check and is fetched again.
        file.flush().await.map_err(failed("write", &part))?;
        let path = self.blob(digest);
        part.persist(&path).map_err(|error| failed("write", &path)(error.error))
    }

    /// Stores a part of a file, if it has `digest`.
    pub async fn extract(&self, digest: &Digest, from: PathBuf, (offset, size): (u64, u64)) -> Result<()> {
        let (mut part, path, digest) = (self.part(&digest.joined('-'))?, self.blob(digest), digest.clone());
        blocking(move || {
            let mut copy = || {
                let mut file = File::open(&from)?;
                file.seek(io::SeekFrom::Start(offset))?;
                io::copy(&mut file.take(size), part.as_file_mut())?;
                Digest::of_reader(digest.algorithm(), part.reopen()?)
            };
            digest.check(&copy().map_err(failed("copy from", &from))?)?;
            part.persist(&path).map(drop).map_err(|error| failed("write", &path)(error.error))
        })
        .await
    }

    /// Writes a small file by way of a rename.
    pub fn put(&self, name: &str, path: &Path, bytes: &[u8]) -> Result<()> {
        let mut part = self.part(name)?;
        io::Write::write_all(&mut part, bytes).map_err(failed("write", path))?;
        part.persist(path).map(drop).map_err(|error| failed("write", path)(error.error))
    }

    /// An empty file that goes away unless it is renamed. It replaces what a killed process left behind.
    pub fn part(&self, name: &str) -> Result<NamedTempFile> {
        let (directory, name) = (self.directory.join("work"), format!("{name}.part"));
        let path = directory.join(&name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in(directory),
        }
        .map_err(failed("create", &path))
    }

    /// Holds `name` against other tasks and processes until the file is dropped.
    pub async fn lock(&self, name: &str) -> Result<File> {
        for folder in ["blobs", "images", "work"] {
            let path = self.directory.join(folder);
            make_private(&path).map_err(failed("use the cache directory", &path))?;
        }
        let path = self.directory.join("work").join(format!("{name}.lock"));
        let file = File::options().append(true).create(true).mode(0o600).open(&path);
        let file = file.map_err(failed("create", &path))?;
        // Polling, unlike a thread that blocks, stops when the caller gives up.
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(error)) => return Err(failed("lock", &path)(error)),
            }
        }
    }
}

fn make_private(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let metadata = fs::symlink_metadata(path)?;
    if !metadata.is_dir() || metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("it is a link, or belongs to another user"));
    }
    if metadata.mode() & 0o077 != 0 {
        fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    }
    Ok(())
}

pub fn failed(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Other(format!("cannot {action} {}: {error}", path.display()))
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Other(error.to_string()))?
}
