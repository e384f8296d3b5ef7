//! The operator's content-addressed cache of files and images, for hosts that cannot fetch for themselves.

mod archive;
pub mod bundle;
mod digest;
mod flights;
mod http;
mod manifest;
mod pull;
mod reference;
mod registries;
mod store;
mod token;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use digest::Digest;
pub use registries::{Login, Mirror, Registries};

use digest::Algorithm;
use flights::Flights;
use http::Http;
use kubeplant_core::spec::Bundle;
use pull::Pull;
use reference::Reference;
use store::{Entry, Store};

type Result<T, E = Error> = std::result::Result<T, E>;

/// No error quotes a URL, which may hold credentials: the caller says what it was fetching.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// `found` is spelled like the digest that was asked for, as in `sha256:HEX`.
    #[error("the download does not have the expected digest: it has {found}")]
    DigestMismatch { found: String },
    #[error("the server answered with HTTP status {0}")]
    Http(u16),
    #[error("{0}")]
    Other(String),
}

/// Any number of tasks and processes may share a directory. Clones also share what tags resolved to.
#[derive(Clone)]
pub struct Cache(Arc<Shared>);

struct Shared {
    store: Store,
    http: Http,
    tags: Flights<Reference, Digest>,
    archives: Flights<(Reference, String), Entry>,
    digests: Flights<PathBuf, Digest>,
    bundle: Option<Arc<Bundle>>,
}

impl Cache {
    /// Touches nothing until it is asked for something.
    pub fn new(directory: PathBuf) -> Self {
        Self::fed_by(directory, None)
    }

    /// With a bundle, it asks no server.
    pub fn fed_by(directory: PathBuf, bundle: Option<Arc<Bundle>>) -> Self {
        let store = Store::new(directory);
        Self(Arc::new(Shared {
            store,
            http: Http::default(),
            tags: Flights::new(),
            archives: Flights::new(),
            digests: Flights::new(),
            bundle,
        }))
    }

    /// `kubeplant` in `$XDG_CACHE_HOME` or `~/.cache`, or for a user with no home a temporary directory.
    pub fn default_directory() -> PathBuf {
        let absolute = |path: &PathBuf| path.is_absolute();
        let xdg = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(absolute);
        match xdg.or_else(|| Some(std::env::home_dir().filter(absolute)?.join(".cache"))) {
            Some(cache) => cache.join("kubeplant"),
            None => std::env::temp_dir().join(format!("kubeplant-{}", rustix::process::geteuid().as_raw())),
        }
    }

    /// The path of a file with `digest` (`sha256:HEX` or `sha512:HEX`), downloaded if need be.
    pub async fn file(&self, url: &str, digest: &str, verify_tls: bool) -> Result<PathBuf> {
        let Shared { store, http, .. } = &*self.0;
        if let Some(bundle) = &self.0.bundle {
            return self.unpack(bundle, Some(digest)).await;
        }
        let digest: Digest = digest.parse()?;
        let download = async {
            let (url, credentials) = http::split_credentials(url)?;
            let response = http.get(url, "*/*", &credentials, verify_tls).await?;
            store.receive(&digest, http::success(response)?, u64::MAX).await
        };
        Ok(store.entry(&digest, flights::source((url, verify_tls)), download).await?.path)
    }

    async fn unpack(&self, bundle: &Bundle, digest: Option<&str>) -> Result<PathBuf> {
        let found = digest.and_then(|digest| bundle.blobs.get_key_value(digest));
        let (digest, place) = found.ok_or_else(|| Error::Other("the bundle does not have it".into()))?;
        let (store, digest): (_, Digest) = (&self.0.store, digest.parse()?);
        let extract = store.extract(&digest, bundle.file.clone(), *place);
        Ok(store.entry(&digest, flights::source(&bundle.file), extract).await?.path)
    }

    /// The digest of an archive from [`Cache::image`]. Each is read only once.
    pub async fn digest(&self, archive: &Path) -> Result<String> {
        let path = archive.to_owned();
        let hash = async {
            let read = move || Digest::of_reader(Algorithm::Sha256, std::fs::File::open(path)?);
            let digest = tokio::task::spawn_blocking(read).await.map_err(std::io::Error::other).flatten();
            digest.map_err(|error| Error::Other(format!("cannot read {}: {error}", archive.display())))
        };
        Ok(self
            .0
            .digests
            .share(archive.to_owned(), flights::source(archive), |_| true, hash)
            .await?
            .to_string())
    }

    /// Whether the file is in the cache or its server has it.
    pub async fn reach_file(&self, url: &str, digest: Option<&str>, verify_tls: bool) -> Result<()> {
        let Shared { store, http, .. } = &*self.0;
        if digest.and_then(|digest| digest.parse().ok()).is_some_and(|digest| store.blob(&digest).is_file()) {
            return Ok(());
        }
        let (url, credentials) = http::split_credentials(url)?;
        http::success(http.get(url, "*/*", &credentials, verify_tls).await?).map(drop)
    }

    /// Whether a registry has the image.
    pub async fn reach_image(&self, reference: &str, registries: &Registries) -> Result<()> {
        let Shared { store, http, .. } = &*self.0;
        let reference: Reference = reference.parse()?;
        Pull::new(store, http, &reference, registries)?.resolve().await.map(drop)
    }

    /// The path of an OCI archive that `ctr images import` files under the normalised `reference`.
    pub async fn image(
        &self,
        reference: &str,
        architecture: &str,
        registries: &Registries,
    ) -> Result<PathBuf> {
        let Shared { store, http, tags, archives, bundle, .. } = &*self.0;
        if let Some(bundle) = bundle {
            return self.unpack(bundle, bundle.image(reference, architecture)).await;
        }
        let reference: Reference = reference.parse()?;
        let source = registries.source();
        let assemble = async {
            let mut pull = Pull::new(store, http, &reference, registries)?;
            let root = tags.share(reference.clone(), source, |_| true, pull.resolve()).await?;
            let image = pull.image(&root, architecture).await?;
            archive::entry(store, &image, pull.layers(&image)).await
        };
        let key = (reference.clone(), architecture.to_owned());
        Ok(archives.share(key, source, Entry::untouched, Box::pin(assemble)).await?.path)
    }
}
