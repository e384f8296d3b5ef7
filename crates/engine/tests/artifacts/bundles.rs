//! Reading bundles. `bundle-v1.tar` has text in place of each file and each image's archive.

use std::path::Path;

use kubeplant_engine::artifacts::{Cache, Registries, bundle};

use crate::sha256;

const V1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bundle-v1.tar");
const PAUSE: &str = "registry.k8s.io/pause:3.10";

fn sha512(bytes: &[u8]) -> String {
    format!("sha512:{}", hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA512, bytes)))
}

#[tokio::test]
async fn format_1_opens_whole() {
    let (bundle, directory) = (bundle::open(Path::new(V1)).unwrap(), tempfile::tempdir().unwrap());
    assert_eq!(bundle.blobs.len(), 5);
    let cache = Cache::fed_by(directory.path().into(), Some(bundle.into()));
    for (text, digest) in [("kubelet", sha256(b"kubelet")), ("manifest", sha512(b"manifest"))] {
        let path = cache.file("https://unused.invalid", &digest, true).await.unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), text);
    }
    for (image, architecture, text) in [
        (PAUSE, "amd64", "pause for amd64"),
        (PAUSE, "arm64", "pause for arm64"),
        ("nginx:1.29", "amd64", "nginx"),
    ] {
        let path = cache.image(image, architecture, &Registries::default()).await.unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), text);
    }
}

#[test]
fn one_that_is_damaged_cut_short_or_newer_is_refused() {
    let whole = std::fs::read(V1).unwrap();
    let at = |text: &str| whole.windows(text.len()).rposition(|bytes| bytes == text.as_bytes()).unwrap();
    let with = |place: usize, byte: u8| [&whole[..place], &[byte], &whole[place + 1..]].concat();
    for (bytes, said) in [
        (with(at("pause for arm64"), b'P'), "damaged"),
        (whole[..at("blobs/")].to_vec(), "cut short"),
        (with(at("\"version\": 1") + 11, b'2'), "needs a later kubeplant"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let why = bundle::open(file.path()).unwrap_err();
        assert!(why.contains(said), "{why}");
    }
}
