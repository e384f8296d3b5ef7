use std::{collections::HashMap, fs, io, path::PathBuf};

use kubeplant_engine::artifacts::{Cache, Error, Login, Mirror, Registries};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    registry::{DOCKER, Guard, OCI, PASSWORD, REPOSITORY, Registry},
    server::{Server, redirect, response},
    sha256,
};

#[derive(Debug)]
struct Archive {
    name: String,
    digest: String,
    layer: String,
}

/// Reads an archive of one layer, and checks that each blob has the digest that it is filed under.
fn open(path: Result<PathBuf, Error>) -> Archive {
    let mut files = HashMap::new();
    for entry in tar::Archive::new(fs::File::open(path.unwrap()).unwrap()).entries().unwrap() {
        let entry = entry.unwrap();
        let name = entry.path().unwrap().to_str().unwrap().replace("blobs/sha256/", "sha256:");
        let text = io::read_to_string(entry).unwrap();
        assert!(
            matches!(&*name, "oci-layout" | "index.json" | "manifest.json")
                || name == sha256(text.as_bytes())
        );
        files.insert(name, text);
    }
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let document = |name: &str| serde_json::from_str::<Value>(&files[name]).unwrap();
    let target = &document("index.json")["manifests"][0];
    let manifest = document(&text(&target["digest"]));
    assert_eq!(target["mediaType"], manifest["mediaType"]);
    assert_eq!(target["size"], files[&text(&target["digest"])].len());
    assert!(files.contains_key(&text(&manifest["config"]["digest"])));
    let for_docker = &document("manifest.json")[0];
    let digest = |path: &Value| text(path).replace("blobs/sha256/", "sha256:");
    assert_eq!(manifest["config"]["digest"], digest(&for_docker["Config"]));
    assert_eq!(manifest["layers"][0]["digest"], digest(&for_docker["Layers"][0]));
    Archive {
        name: text(&target["annotations"]["io.containerd.image.name"]),
        digest: text(&target["digest"]),
        layer: files[&text(&manifest["layers"][0]["digest"])].clone(),
    }
}

fn mirror(prefix: &str, host: String) -> Mirror {
    Mirror { prefix: prefix.into(), host, skip_verify: false, override_path: false }
}

#[tokio::test]
async fn picks_the_architecture_from_either_kind_of_index() {
    let directory = TempDir::new().unwrap();
    let registry = Registry::start(directory.path(), Guard::None).await;
    let (name, none) = (format!("{}/{REPOSITORY}", registry.address), Registries::default());
    for format in [OCI, DOCKER] {
        let amd = registry.push(format, "amd", "amd64", "for amd").await;
        let arm = registry.push(format, "arm", "arm64", "for arm").await;
        let index = json!({"schemaVersion": 2, "mediaType": format[3], "manifests": [amd, arm]});
        let index = registry.push_manifest("latest", index).await["digest"].as_str().unwrap().to_owned();

        let cache = Cache::new(directory.path().join("cache"));
        let archive = open(cache.image(&name, "arm64", &none).await);
        assert_eq!((archive.name, &*archive.layer), (format!("{name}:latest"), "for arm"));
        assert_eq!(archive.digest, arm["digest"]);
        let archive = open(cache.image(&format!("{name}:v1@{index}"), "amd64", &none).await);
        assert_eq!((archive.name, &*archive.layer), (format!("{name}@{index}"), "for amd"));
        assert_eq!(archive.digest, amd["digest"]);

        for tag in ["latest", "arm"] {
            let error = cache.image(&format!("{name}:{tag}"), "s390x", &none).await.unwrap_err().to_string();
            assert!(error.contains("no build for linux/s390x") && error.contains("linux/arm64"), "{error}");
        }
    }
}

#[tokio::test]
async fn resolves_a_tag_once_and_repairs_damage() {
    let directory = TempDir::new().unwrap();
    let registry = Registry::start(directory.path(), Guard::None).await;
    let fetch = async |cache: &Cache| {
        let (cache, name) = (cache.clone(), format!("{}/{REPOSITORY}:v1", registry.address));
        tokio::spawn(async move { cache.image(&name, "amd64", &Registries::default()).await }).await.unwrap()
    };
    let [first, second, third] = [(); 3].map(|()| Cache::new(directory.path().join("cache")));
    registry.push(OCI, "v1", "amd64", "old").await;
    let paths = tokio::join!(fetch(&first), fetch(&first), fetch(&second));
    assert!(paths.0 == paths.1 && paths.1 == paths.2, "{paths:?}");

    registry.push(OCI, "v1", "amd64", "new").await;
    for blob in fs::read_dir(directory.path().join("cache/blobs")).unwrap() {
        fs::write(blob.unwrap().path(), "damaged").unwrap();
    }
    assert_eq!(open(fetch(&first).await).layer, "old");
    assert_eq!(open(fetch(&third).await).layer, "new");
}

#[tokio::test]
async fn logs_in_with_a_password_or_a_token() {
    let directory = TempDir::new().unwrap();
    Registry::start(directory.path(), Guard::None).await.push(DOCKER, "v1", "amd64", "private").await;
    for guard in [Guard::Password, Guard::Token { anonymous: false }] {
        let registry = Registry::start(directory.path(), guard).await;
        let (name, own) = (format!("{}/{REPOSITORY}:v1", registry.address), TempDir::new().unwrap());
        let cache = Cache::new(own.path().into());
        let fetch = async |registry: &str, password: &str| {
            let login = Login { registry: registry.into(), username: "me".into(), password: password.into() };
            cache.image(&name, "amd64", &Registries { logins: vec![login], ..Registries::default() }).await
        };
        for (registry, password) in [("other.example", PASSWORD), (&registry.address, "mistaken")] {
            let error = fetch(registry, password).await.unwrap_err().to_string();
            assert!(error.contains("status 401") && !error.contains(password), "{error}");
        }
        assert_eq!(open(fetch(&registry.address, PASSWORD).await).layer, "private");
    }
}

#[tokio::test]
async fn goes_through_mirrors_and_redirects_in_order() {
    let directory = TempDir::new().unwrap();
    Registry::start(directory.path(), Guard::None).await.push(OCI, "v1", "amd64", "public").await;
    let registry = Registry::start(directory.path(), Guard::Token { anonymous: true }).await;
    let empty = Server::start(|_| response(404, "")).await;
    let portal = Server::start(|_| response(200, "<html>")).await;
    let behind = registry.address.clone();
    let front = Server::start(move |request| match request.target.strip_prefix("/front") {
        Some(rest) => redirect(&format!("http://{behind}/v2{rest}")),
        None => response(404, ""),
    })
    .await;
    let origin = Server::start(|_| response(500, "")).await;
    let mirrors = vec![
        mirror(&origin.address, empty.url("")),
        mirror(&origin.address, portal.url("")),
        Mirror { override_path: true, ..mirror(&origin.address, front.url("/front")) },
    ];
    let name = format!("{}/{REPOSITORY}:v1", origin.address);
    let cache = Cache::new(directory.path().join("cache"));
    let archive = open(cache.image(&name, "amd64", &Registries { mirrors, ..Registries::default() }).await);
    assert_eq!((archive.name, &*archive.layer), (name, "public"));
    assert_eq!([empty, portal, origin].map(|server| server.requests()), [1, 1, 0]);
}

#[tokio::test]
async fn refuses_a_layer_that_the_registry_has_spoilt() {
    let directory = TempDir::new().unwrap();
    let registry = Registry::start(directory.path(), Guard::None).await;
    registry.push(OCI, "v1", "amd64", "good").await;
    let hex = &sha256(b"good")["sha256:".len()..];
    let stored = format!("storage/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]);
    fs::write(directory.path().join(stored), "evil").unwrap();
    let (cache, name) =
        (Cache::new(directory.path().join("cache")), format!("{}/{REPOSITORY}:v1", registry.address));
    let outcome = cache.image(&name, "amd64", &Registries::default()).await;
    assert_eq!(outcome, Err(Error::DigestMismatch { found: sha256(b"evil") }));
}
