//! The clients' handling of connections, paths and answers, against a scripted server in memory.

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Request, Response,
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use kubeplant_core::settings::KeyKind;
use kubeplant_engine::{
    clients::{Cri, Dial, Error, Etcd, Io, Kube, Tls, kube::path_of},
    pki::{self, Leaf, Pair},
};
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
};

const NAME: &str = "2001:db8::1";
const PATIENT: Duration = Duration::from_secs(300);

static AUTHORITY: LazyLock<Pair> = LazyLock::new(authority);

fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

fn authority() -> Pair {
    pki::authority("ca", KeyKind::Rsa2048, now(), 3600).unwrap()
}

fn identity(authority: &Pair) -> Pair {
    let leaf = Leaf {
        common_name: "test".into(),
        organization: None,
        names: vec![NAME.into()],
        server: true,
        client: true,
        valid_seconds: 3600,
        key: KeyKind::Ecdsa,
    };
    pki::issue(authority, &leaf, now()).unwrap()
}

fn tls() -> Tls {
    Tls { authority: AUTHORITY.cert.clone(), identity: Some(identity(&AUTHORITY)), server_name: NAME.into() }
}

/// From a path and its query to a status and a body. `None` never answers.
type Script = fn(&str) -> Option<(u16, &'static str)>;

struct Server {
    dial: Dial,
    connections: Arc<Mutex<Vec<JoinHandle<()>>>>,
}

impl Server {
    fn start(protocol: &'static str, script: Script) -> Self {
        let cert = |pair: &Pair| CertificateDer::from_pem_slice(pair.cert.as_bytes()).unwrap();
        let (mut roots, own) = (RootCertStore::empty(), identity(&AUTHORITY));
        roots.add(cert(&AUTHORITY)).unwrap();
        let key = PrivateKeyDer::from_pem_slice(own.key.expose_secret().as_bytes()).unwrap();
        let provider = Arc::new(default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_single_cert(vec![cert(&own)], key)
            .unwrap();
        config.alpn_protocols = vec![protocol.into(), "http/1.1".into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let service = service_fn(move |request: Request<Incoming>| async move {
            let Some((status, body)) = script(request.uri().path_and_query().unwrap().as_str()) else {
                return std::future::pending::<Result<_, Infallible>>().await;
            };
            Ok(Response::builder().status(status).body(Full::new(Bytes::from(body))).unwrap())
        });
        let connections = Arc::<Mutex<Vec<_>>>::default();
        let tasks = connections.clone();
        let dial: Dial = Arc::new(move || {
            let (near, far) = tokio::io::duplex(1 << 16);
            let accept = acceptor.accept(far);
            tasks.lock().unwrap().push(tokio::spawn(async move {
                let Ok(stream) = accept.await.map(TokioIo::new) else { return };
                let _ = match protocol {
                    "h2" => http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await,
                    _ => http1::Builder::new().serve_connection(stream, service).await,
                };
            }));
            Box::pin(async { Ok(Box::new(near) as Box<dyn Io>) })
        });
        Self { dial, connections }
    }

    fn kube(&self, tls: &Tls) -> Kube {
        Kube::new(self.dial.clone(), tls).unwrap().with_timeout(PATIENT)
    }

    fn dialled(&self) -> usize {
        self.connections.lock().unwrap().len()
    }
}

#[tokio::test]
async fn shares_one_connection_until_it_breaks_or_falls_silent() {
    let server = Server::start("h2", |path| (path == "/readyz").then_some((200, "ok")));
    let kube = server.kube(&tls());
    assert_eq!(server.dialled(), 0);
    let requests =
        std::iter::repeat_n(kube.clone(), 20).map(|kube| async move { kube.text("/readyz").await });
    assert_eq!(JoinSet::from_iter(requests).join_all().await, vec![Ok("ok".into()); 20]);
    assert_eq!(server.dialled(), 1);

    server.connections.lock().unwrap()[0].abort();
    assert_eq!(kube.text("/readyz").await, Ok("ok".into()));
    assert_eq!(server.dialled(), 2);

    assert_eq!(kube.with_timeout(Duration::from_millis(20)).text("/silent").await, Err(Error::TimedOut));
    assert_eq!(kube.text("/readyz").await, Ok("ok".into()));
    assert_eq!(server.dialled(), 3);
}

#[tokio::test]
async fn names_tls_as_the_cause_whichever_side_refuses() {
    let (server, stranger) = (Server::start("h2", |_| Some((200, "ok"))), authority());
    for tls in [
        Tls { identity: None, ..tls() },
        Tls { identity: Some(identity(&stranger)), ..tls() },
        Tls { authority: stranger.cert.clone(), ..tls() },
        Tls { server_name: "other.example".into(), ..tls() },
    ] {
        let outcome = server.kube(&tls).text("/").await;
        assert!(matches!(outcome, Err(Error::Tls(_))), "{outcome:?}");
    }
}

#[tokio::test]
async fn reports_why_the_dial_failed() {
    let dial: Dial = Arc::new(|| Box::pin(async { Err(std::io::Error::other("no such socket")) }));
    assert_eq!(Cri::new(dial).images().await, Err(Error::Connect("no such socket".into())));
}

#[tokio::test]
async fn follows_pages_and_reads_refusals() {
    for protocol in ["h2", "http/1.1"] {
        let server = Server::start(protocol, |path| {
            Some(match path {
                "/pods?a=b&limit=500" => (
                    200,
                    r#"{"apiVersion":"v1","kind":"PodList","metadata":{"continue":"x+="},"items":[{"n":1}]}"#,
                ),
                "/pods?a=b&limit=500&continue=x%2B%3D" => {
                    (200, r#"{"apiVersion":"v1","kind":"PodList","items":[{"n":2}]}"#)
                }
                "/readyz" => (500, "[-]etcd failed\n"),
                _ if path.contains("/secrets/") => {
                    (422, r#"{"message":"invalid: hunter2","details":{"causes":[{"field":"data"}]}}"#)
                }
                _ => (404, r#"{"message":"no such thing"}"#),
            })
        });
        let kube = server.kube(&tls());
        let pods = [1, 2].map(|n| json!({"n": n, "apiVersion": "v1", "kind": "Pod"}));
        assert_eq!(kube.list("/pods?a=b").await.unwrap(), pods);
        assert_eq!(
            kube.text("/readyz").await,
            Err(Error::Status { code: 500, message: "[-]etcd failed".into() })
        );
        assert_eq!(kube.list("/x").await, Err(Error::Status { code: 404, message: "no such thing".into() }));
        assert_eq!((kube.get("/x").await, kube.delete("/x", None).await), (Ok(None), Ok(false)));
        let message = kube.merge_patch("/secrets/a", &json!({})).await.unwrap_err().to_string();
        assert!(message.contains("at data") && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn reads_etcds_large_numbers_and_absent_fields() {
    let server = Server::start("h2", |path| {
        Some(match path {
            "/v3/maintenance/status" => (
                200,
                r#"{"header":{"cluster_id":"18446744073709551615","member_id":"2"},"version":"3.5.30"}"#,
            ),
            "/v3/cluster/member/list" => {
                (200, r#"{"members":[{"ID":"7","peerURLs":["u"],"isLearner":true}]}"#)
            }
            _ => (200, "{}"),
        })
    });
    let etcd = Etcd::new(server.dial, &tls()).unwrap().with_timeout(PATIENT);
    let status = etcd.status().await.unwrap();
    assert_eq!((status.cluster_id, status.member_id, status.leader), (u64::MAX, 2, 0));
    let member = &etcd.members().await.unwrap()[0];
    assert_eq!((member.id, &*member.name, &*member.peer_urls[0], member.learner), (7, "", "u", true));
    assert!(matches!(etcd.read().await, Err(Error::Other(_))), "any 200 must not pass for quorum");
}

#[test]
fn finds_an_objects_path() {
    let path = |version, kind, namespace: Option<&str>, name| {
        path_of(
            &json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": namespace, "name": name}}),
        )
    };
    for (found, wanted) in [
        (path("v1", "Namespace", None, "a"), "/api/v1/namespaces/a"),
        (path("v1", "Endpoints", Some("n"), "a"), "/api/v1/namespaces/n/endpoints/a"),
        (path("g/v1", "NetworkPolicy", Some("n"), "a"), "/apis/g/v1/namespaces/n/networkpolicies/a"),
        (path("g/v1", "Gateway", Some(""), "a"), "/apis/g/v1/gateways/a"),
        (path("g/v1", "StorageClass", None, "a"), "/apis/g/v1/storageclasses/a"),
        (path("g/v1", "ClusterRole", None, "system:a b?"), "/apis/g/v1/clusterroles/system:a%20b%3F"),
    ] {
        assert_eq!(found.unwrap(), wanted);
    }
    for name in ["", "..", "a/b"] {
        assert!(path("v1", "Pod", Some("n"), name).is_err(), "{name}");
    }
    assert!(path_of(&json!([])).is_err());
}
