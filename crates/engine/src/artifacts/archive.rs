//! Packs an image's blobs, unchanged, into an OCI archive that Docker can load too.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    path::PathBuf,
};

use serde_json::json;

use super::{
    Result,
    digest::{Algorithm, Digest},
    manifest::{Descriptor, OCI_INDEX},
    store::{Entry, Store, blocking, failed},
};

pub struct Image {
    /// The normalised reference.
    pub name: String,
    /// One platform's, even where the name holds an index's digest: ctr's local import fails on an index
    /// unless every platform that the host can run is there, such as 386 beside amd64.
    pub manifest: Descriptor,
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

/// The image's archive. If it has to be made, `fetch_layers` runs first.
pub async fn entry(
    store: &Store,
    image: &Image,
    fetch_layers: impl Future<Output = Result<()>>,
) -> Result<Entry> {
    let lists = [("index.json", index(image)), ("manifest.json", for_docker(image))];
    let blobs = [&image.manifest, &image.config].into_iter().chain(&image.layers).map(|blob| &blob.digest);
    let blobs: BTreeMap<_, _> =
        blobs.map(|it| (format!("blobs/{}", it.joined('/')), store.blob(it))).collect();
    let name =
        format!("image-{}", Digest::of(Algorithm::Sha256, json!(lists).to_string().as_bytes()).joined('-'));

    let lock = store.lock(&name).await?;
    let note = store.note(&name);
    if let Some(digest) = fs::read_to_string(&note).ok().and_then(|text| text.parse().ok())
        && store.intact(&digest).await?
    {
        return Entry::at(store.blob(&digest));
    }

    fetch_layers.await?;
    // The lock travels with the unfinished file, and outlives it even if the caller gives up.
    let work = (store.part(&name)?, lock);
    let (digest, (part, _lock)) = blocking(move || {
        let digest = write(work.0.as_file(), &lists, &blobs)
            .and_then(|()| Digest::of_reader(Algorithm::Sha256, work.0.reopen()?))
            .map_err(failed("write", work.0.path()))?;
        Ok((digest, work))
    })
    .await?;
    let path = store.blob(&digest);
    part.persist(&path).map_err(|error| failed("write", &path)(error.error))?;
    store.put(&name, &note, digest.to_string().as_bytes())?;
    Entry::at(path)
}

fn index(image: &Image) -> String {
    let target = json!({
        "mediaType": image.manifest.media_type,
        "digest": image.manifest.digest.to_string(),
        "size": image.manifest.size,
        "annotations": {"io.containerd.image.name": image.name},
    });
    json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": [target]}).to_string()
}

fn for_docker(image: &Image) -> String {
    let path = |blob: &Descriptor| format!("blobs/{}", blob.digest.joined('/'));
    let (layers, tags) = (Vec::from_iter(image.layers.iter().map(path)), [&image.name]);
    // It takes no name with a digest.
    let tags = Vec::from_iter(tags.into_iter().filter(|name| !name.contains('@')));
    json!([{"Config": path(&image.config), "RepoTags": tags, "Layers": layers}]).to_string()
}

/// The same image always gives the same bytes.
fn write(file: &File, lists: &[(&str, String)], blobs: &BTreeMap<String, PathBuf>) -> io::Result<()> {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(1 << 20, file));
    let mut append = |name: &str, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(size);
        header.set_mode(0o444);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, name, content)
    };
    for (name, text) in [("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#.to_owned())].iter().chain(lists) {
        append(name, text.len() as u64, &mut text.as_bytes())?;
    }
    for (name, path) in blobs {
        let mut blob = File::open(path)?;
        append(name, blob.metadata()?.len(), &mut blob)?;
    }
    archive.into_inner()?.flush()
}
