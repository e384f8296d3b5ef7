//! Fetches the parts of one image into the store.

use reqwest::{Response, StatusCode};

use super::{
    Error, Registries, Result,
    archive::Image,
    digest::{Algorithm, Digest},
    flights::{self, Source},
    http::{self, Http},
    manifest::{self, Content, Descriptor},
    reference::{Reference, Version},
    registries::Endpoint,
    store::{self, Entry, Store},
    token,
};

const INDEX_DEPTH: usize = 4;
/// A mirror, and a server that it redirects to, may each ask once.
const LOGINS: usize = 2;

pub struct Pull<'a> {
    store: &'a Store,
    http: &'a Http,
    reference: &'a Reference,
    registries: &'a Registries,
    endpoints: Vec<Endpoint>,
}

#[derive(Clone, Copy)]
enum Part<'a> {
    Tag(&'a str),
    Manifest(&'a Digest),
    Blob(&'a Descriptor),
}

impl<'a> Pull<'a> {
    pub fn new(
        store: &'a Store,
        http: &'a Http,
        reference: &'a Reference,
        registries: &'a Registries,
    ) -> Result<Self> {
        Ok(Self { store, http, reference, registries, endpoints: registries.endpoints(reference)? })
    }

    /// The digest of the manifest or index that the reference names.
    pub async fn resolve(&mut self) -> Result<Digest> {
        match &self.reference.version {
            Version::Tag(tag) => self.download(Part::Tag(tag)).await,
            Version::Pinned(digest) => Ok(digest.clone()),
        }
    }

    /// Follows `root` to the image for `architecture`, and stores all of it but the layers.
    pub async fn image(&mut self, root: &Digest, architecture: &str) -> Result<Image> {
        let mut digest = root.clone();
        for _ in 0..INDEX_DEPTH {
            let bytes = read(self.entry(&digest, Part::Manifest(&digest)).await?).await?;
            let (media_type, content) = manifest::parse(&bytes)?;
            match content {
                Content::Index(entries) => digest = manifest::choose(&entries, architecture)?.digest.clone(),
                Content::Image { config, layers } => {
                    let manifest =
                        Descriptor { media_type, digest, size: bytes.len() as u64, platform: None };
                    let bytes = read(self.entry(&config.digest, Part::Blob(&config)).await?).await?;
                    manifest::check_platform(&bytes, architecture)?;
                    return Ok(Image { name: self.reference.to_string(), manifest, config, layers });
                }
            }
        }
        Err(Error::Other(format!("the image's indexes are nested more than {INDEX_DEPTH} deep")))
    }

    pub async fn layers(&mut self, image: &Image) -> Result<()> {
        for layer in &image.layers {
            self.entry(&layer.digest, Part::Blob(layer)).await?;
        }
        Ok(())
    }

    async fn entry(&mut self, digest: &Digest, part: Part<'_>) -> Result<Entry> {
        let (store, source) = (self.store, self.source());
        store.entry(digest, source, async { self.download(part).await.map(drop) }).await
    }

    fn source(&self) -> Source {
        flights::source((self.reference, self.registries.source()))
    }

    /// Tries each endpoint in turn. The one that answers is asked first for the next part.
    async fn download(&mut self, part: Part<'_>) -> Result<Digest> {
        let mut failures = Vec::new();
        for index in 0..self.endpoints.len() {
            match self.download_from(index, part).await {
                Ok(digest) => {
                    self.endpoints[..=index].rotate_right(1);
                    return Ok(digest);
                }
                Err(error) => failures.push((http::origin(&self.endpoints[index].url("")), error)),
            }
        }
        let mismatch = failures.iter().find(|(_, error)| matches!(error, Error::DigestMismatch { .. }));
        let unanimous = failures.first().filter(|(_, first)| {
            matches!(first, Error::Http(_)) && failures.iter().all(|(_, error)| error == first)
        });
        Err(mismatch.or(unanimous).map(|(_, error)| error.clone()).unwrap_or_else(|| {
            let lines: Vec<_> = failures.iter().map(|(server, error)| format!("{server}: {error}")).collect();
            Error::Other(lines.join("; "))
        }))
    }

    async fn download_from(&mut self, index: usize, part: Part<'_>) -> Result<Digest> {
        let (resource, accept, digest, limit) = match part {
            Part::Tag(tag) => {
                let response = self.get(index, &format!("manifests/{tag}"), manifest::ACCEPTED).await?;
                return self.keep_manifest(response).await;
            }
            Part::Manifest(digest) => ("manifests", manifest::ACCEPTED, digest, manifest::SIZE_LIMIT),
            Part::Blob(blob) => ("blobs", "*/*", &blob.digest, blob.size),
        };
        let response = self.get(index, &format!("{resource}/{digest}"), accept).await?;
        self.store.receive(digest, response, limit).await?;
        Ok(digest.clone())
    }

    async fn keep_manifest(&self, response: Response) -> Result<Digest> {
        let claimed = response.headers().get("docker-content-digest");
        let claimed: Option<Digest> = claimed.and_then(|header| header.to_str().ok()?.parse().ok());
        let bytes = http::body(response, manifest::SIZE_LIMIT).await?;
        manifest::parse(&bytes)?;
        let digest = Digest::of(claimed.as_ref().map_or(Algorithm::Sha256, Digest::algorithm), &bytes);
        if let Some(claimed) = claimed {
            claimed.check(&digest)?;
        }
        let put = async { self.store.put(&digest.joined('-'), &self.store.blob(&digest), &bytes) };
        self.store.entry(&digest, self.source(), put).await?;
        Ok(digest)
    }

    async fn get(&mut self, index: usize, resource: &str, accept: &str) -> Result<Response> {
        let endpoint = &mut self.endpoints[index];
        let mut answered = Vec::new();
        loop {
            let url = endpoint.url(resource);
            let response = self.http.get(url, accept, &endpoint.credentials, endpoint.verify_tls).await?;
            let server = http::origin(response.url());
            if response.status() != StatusCode::UNAUTHORIZED
                || answered.contains(&server)
                || answered.len() == LOGINS
            {
                return http::success(response);
            }
            answered.push(server);
            let login = self.registries.login(response.url());
            token::authorize(self.http, endpoint, &response, &self.reference.repository, login).await?;
        }
    }
}

async fn read(entry: Entry) -> Result<Vec<u8>> {
    tokio::fs::read(&entry.path).await.map_err(store::failed("read", &entry.path))
}
