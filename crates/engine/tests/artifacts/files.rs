use std::{fs, os::unix::fs::PermissionsExt};

use aws_lc_rs::digest::{SHA512, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use kubeplant_engine::artifacts::{Cache, Error};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::{
    registry::{Guard, Registry},
    server::{Server, redirect, response},
    sha256,
};

#[tokio::test]
async fn one_download_serves_all_and_damage_is_repaired() {
    let (directory, server) = (TempDir::new().unwrap(), Server::start(|_| response(200, "kubelet")).await);
    // Caches that are not clones share only the directory, as processes do.
    let caches = [(); 3].map(|()| Cache::new(directory.path().join("cache")));
    let fetch = |cache: &Cache| {
        let (cache, url) = (cache.clone(), server.url("/kubelet"));
        async move { cache.file(&url, &sha256(b"kubelet"), true).await.unwrap() }
    };
    let paths = JoinSet::from_iter(caches.iter().cycle().take(30).map(fetch)).join_all().await;
    assert!(paths.iter().all(|path| fs::read(path).unwrap() == b"kubelet"));
    assert_eq!(server.requests(), 1);
    for path in paths[0].ancestors().take(3) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }

    fs::write(&paths[0], "kube").unwrap();
    assert_eq!(fs::read(fetch(&caches[0]).await).unwrap(), b"kubelet");
    fs::write(&paths[0], "KUBELET").unwrap();
    assert_eq!(fs::read(fetch(&Cache::new(directory.path().join("cache"))).await).unwrap(), b"kubelet");
    assert_eq!(server.requests(), 3);
}

#[tokio::test]
async fn a_failure_is_shared_by_those_who_waited_but_not_remembered() {
    let (directory, server) = (TempDir::new().unwrap(), Server::start(|_| response(503, "")).await);
    let (cache, url, digest) = (Cache::new(directory.path().into()), server.url("/"), sha256(b""));
    let fetch = || cache.file(&url, &digest, true);
    assert_eq!(tokio::join!(fetch(), fetch()), (Err(Error::Http(503)), Err(Error::Http(503))));
    assert_eq!(server.requests(), 1);
    assert_eq!(fetch().await, Err(Error::Http(503)));
    assert_eq!(server.requests(), 2);
}

#[tokio::test]
async fn keeps_only_what_has_the_digest() {
    let server = Server::start(|request| match &*request.target {
        "/cut" => response(200, "runc").replace("runc", "ru"),
        "/loop" => redirect("/loop"),
        "/runc" => response(200, "runc"),
        _ => response(404, ""),
    });
    let (directory, server) = (TempDir::new().unwrap(), server.await);
    let cache = Cache::new(directory.path().into());
    let fetch = async |path, digest: &str| cache.file(&server.url(path), digest, true).await;
    assert_eq!(
        fetch("/runc", &sha256(b"other")).await,
        Err(Error::DigestMismatch { found: sha256(b"runc") })
    );
    assert_eq!(fetch("/absent", &sha256(b"runc")).await, Err(Error::Http(404)));
    for (path, digest) in [("/cut", &*sha256(b"runc")), ("/loop", &sha256(b"runc")), ("/runc", "sha256:../x")]
    {
        assert!(matches!(fetch(path, digest).await, Err(Error::Other(_))), "{path}");
    }
    assert_eq!(fs::read_dir(directory.path().join("blobs")).unwrap().count(), 0);

    let sha512 = format!("sha512:{}", hex::encode_upper(digest(&SHA512, b"runc")));
    assert_eq!(fs::read(fetch("/runc", &sha512).await.unwrap()).unwrap(), b"runc");
}

#[tokio::test]
async fn credentials_reach_their_server_and_nothing_else() {
    let storage =
        Server::start(|request| response(if request.authorization.is_some() { 400 } else { 200 }, "etcd"));
    let elsewhere = storage.await.url("/");
    let login = format!("Basic {}", BASE64_STANDARD.encode("me:hunter2/@"));
    let server = Server::start(move |request| match &*request.target {
        _ if request.authorization.as_ref() != Some(&login) => response(401, ""),
        "/first" => redirect("/second"),
        "/second" => redirect(&elsewhere),
        _ => "not HTTP".into(),
    });
    let (directory, address) = (TempDir::new().unwrap(), server.await.address);
    let cache = Cache::new(directory.path().into());
    for url in [
        format!("http://me:hunter2%2F%40@{address}/?token=hunter2"),
        format!("ftp://me:hunter2@{address}/"),
        "http://me:hunter2@".into(),
    ] {
        let error = cache.file(&url, &sha256(b"etcd"), true).await.unwrap_err();
        assert!(matches!(&error, Error::Other(message) if !message.contains("hunter2")), "{error}");
    }
    let path = cache.file(&format!("http://me:hunter2%2F%40@{address}/first"), &sha256(b"etcd"), true).await;
    assert_eq!(fs::read(path.unwrap()).unwrap(), b"etcd");
}

#[tokio::test]
async fn checks_certificates_unless_told_not_to() {
    let directory = TempDir::new().unwrap();
    let registry = Registry::start(directory.path(), Guard::Tls).await;
    let (cache, url) =
        (Cache::new(directory.path().join("cache")), format!("https://{}/v2/", registry.address));
    let error = cache.file(&url, &sha256(b"{}"), true).await.unwrap_err();
    assert!(error.to_string().contains("invalid peer certificate"), "{error}");
    assert_eq!(fs::read(cache.file(&url, &sha256(b"{}"), false).await.unwrap()).unwrap(), b"{}");
}
