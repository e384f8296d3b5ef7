//! The real `docker-registry`, and the images that the tests put into it.

use std::{fs, path::Path, process::Stdio};

use aws_lc_rs::{rand::SystemRandom, signature};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use kubeplant_core::settings::KeyKind;
use kubeplant_engine::pki::{self, Leaf, Pair};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{
    now,
    server::{Server, response},
    sha256,
};

pub const REPOSITORY: &str = "team/app";
pub const PASSWORD: &str = "hunter2";
const HTPASSWD: &str = "me:$2b$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm";

pub enum Guard {
    None,
    /// HTTPS, with a certificate that nobody trusts.
    Tls,
    Password,
    /// Tokens for everyone, as public registries give them, or only for our login.
    Token {
        anonymous: bool,
    },
}

pub struct Registry {
    pub address: String,
    _process: Child,
}

/// The media types of a manifest, a configuration, a layer and an index.
pub type Format = [&'static str; 4];
pub const OCI: Format = [
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.oci.image.layer.v1.tar+gzip",
    "application/vnd.oci.image.index.v1+json",
];
pub const DOCKER: Format = [
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.container.image.v1+json",
    "application/vnd.docker.image.rootfs.diff.tar.gzip",
    "application/vnd.docker.distribution.manifest.list.v2+json",
];

impl Registry {
    /// Registries in one directory serve the same images.
    pub async fn start(directory: &Path, guard: Guard) -> Self {
        let save = |name: &str, text: &str| {
            fs::write(directory.join(name), text).unwrap();
            directory.join(name)
        };
        let mut config = json!({
            "version": "0.1",
            "log": {"accesslog": {"disabled": true}, "formatter": "json"},
            "storage": {"filesystem": {"rootdirectory": directory.join("storage")}},
            "http": {"addr": "127.0.0.1:0"},
        });
        match guard {
            Guard::None => {}
            Guard::Tls => {
                let pair =
                    pki::issue(&pki::authority("ca", KeyKind::Rsa2048, now(), 3600).unwrap(), &leaf(), now())
                        .unwrap();
                let (cert, key) = (save("tls.crt", &pair.cert), save("tls.key", pair.key.expose_secret()));
                config["http"]["tls"] = json!({"certificate": cert, "key": key});
            }
            Guard::Password => {
                config["auth"] = json!({"htpasswd": {"realm": "r", "path": save("users", HTPASSWD)}})
            }
            Guard::Token { anonymous } => {
                let signer = pki::authority("tokens", KeyKind::Rsa2048, now(), 3600).unwrap();
                let (roots, realm) =
                    (save("tokens.crt", &signer.cert), token_server(&signer, anonymous).await);
                config["auth"] = json!({"token": {"realm": realm, "service": "s", "issuer": "i", "rootcertbundle": roots}});
            }
        }
        let mut process = Command::new("docker-registry")
            .arg("serve")
            .arg(save("registry.yml", &config.to_string()))
            .env("OTEL_TRACES_EXPORTER", "none")
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("these tests need the docker-registry program");
        let (mut log, mut seen) = (BufReader::new(process.stderr.take().unwrap()), String::new());
        while !seen.contains("listening on ") {
            assert_ne!(log.read_line(&mut seen).await.unwrap(), 0, "the registry ended: {seen}");
        }
        tokio::spawn(async move { tokio::io::copy(&mut log, &mut tokio::io::sink()).await });
        let address = seen.split("listening on ").nth(1).unwrap().split([',', '"']).next().unwrap().into();
        Self { address, _process: process }
    }

    /// Returns the manifest's descriptor. The layer is `layer` as it stands: nothing here unpacks it.
    pub async fn push(&self, format: Format, tag: &str, architecture: &str, layer: &str) -> Value {
        let platform = json!({"os": "linux", "architecture": architecture});
        let config = self.push_blob(format[1], platform.to_string()).await;
        let layers = [self.push_blob(format[2], layer.into()).await];
        let manifest =
            json!({"schemaVersion": 2, "mediaType": format[0], "config": config, "layers": layers});
        let mut descriptor = self.push_manifest(tag, manifest).await;
        descriptor["platform"] = platform;
        descriptor
    }

    pub async fn push_manifest(&self, tag: &str, manifest: Value) -> Value {
        let url = format!("http://{}/v2/{REPOSITORY}/manifests/{tag}", self.address);
        put(url, manifest["mediaType"].as_str().unwrap(), manifest.to_string()).await
    }

    async fn push_blob(&self, media_type: &str, content: String) -> Value {
        let started =
            client().post(format!("http://{}/v2/{REPOSITORY}/blobs/uploads/", self.address)).send().await;
        let location = started.unwrap().headers()["location"].to_str().unwrap().to_owned();
        put(format!("{location}&digest={}", sha256(content.as_bytes())), media_type, content).await
    }
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

async fn put(url: String, media_type: &str, body: String) -> Value {
    let descriptor = json!({"mediaType": media_type, "digest": sha256(body.as_bytes()), "size": body.len()});
    let answer = client().put(url).header("content-type", media_type).body(body).send().await.unwrap();
    assert!(answer.status().is_success(), "{:?}", answer.text().await);
    descriptor
}

fn leaf() -> Leaf {
    Leaf {
        common_name: "registry".into(),
        organization: None,
        names: vec!["127.0.0.1".into()],
        server: true,
        client: false,
        valid_seconds: 3600,
        key: KeyKind::Ecdsa,
    }
}

/// Returns its URL.
async fn token_server(signer: &Pair, anonymous: bool) -> String {
    let der = |text: &str| pem::parse(text).unwrap().into_contents();
    let header = json!({"alg": "RS256", "typ": "JWT", "x5c": [BASE64_STANDARD.encode(der(&signer.cert))]});
    let access = [json!({"type": "repository", "name": REPOSITORY, "actions": ["pull"]})];
    let claims = json!({"iss": "i", "aud": "s", "nbf": now() - 60, "exp": now() + 3600, "access": access});
    let message = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let key = signature::RsaKeyPair::from_pkcs8(&der(signer.key.expose_secret())).unwrap();
    let mut signed = vec![0; key.public_modulus_len()];
    key.sign(&signature::RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signed).unwrap();
    let answer = json!({"token": format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signed))}).to_string();

    let login = (!anonymous).then(|| format!("Basic {}", BASE64_STANDARD.encode(format!("me:{PASSWORD}"))));
    let server = Server::start(move |request| match &*request.target {
        _ if request.authorization != login => response(401, ""),
        "/token?service=s&scope=repository%3Ateam%2Fapp%3Apull" => response(200, &answer),
        _ => response(400, ""),
    });
    server.await.url("/token")
}
