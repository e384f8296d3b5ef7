//! TLS that trusts one authority and nothing else.

use std::{io, sync::Arc};

use secrecy::ExposeSecret;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        self, ClientConfig, RootCertStore,
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    },
};

use super::{Error, Io, Result};
use crate::{causes, pki};

#[derive(Clone, Debug)]
pub struct Tls {
    /// The certificates to trust, in PEM.
    pub authority: String,
    pub identity: Option<pki::Pair>,
    /// The DNS name or IP address that the server's certificate must hold.
    pub server_name: String,
}

pub(super) struct Connector {
    inner: TlsConnector,
    name: ServerName<'static>,
}

impl Connector {
    pub fn new(tls: &Tls) -> Result<Self> {
        let unusable = |what: &str, error: rustls::Error| Error::Tls(format!("cannot use {what}: {error}"));
        let mut roots = RootCertStore::empty();
        for cert in certificates(&tls.authority, "the authority")? {
            roots.add(cert).map_err(|error| unusable("the authority", error))?;
        }
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .map_err(|error| unusable("the default TLS versions", error))?
                .with_root_certificates(roots);
        let mut config = match &tls.identity {
            None => builder.with_no_client_auth(),
            Some(pair) => {
                // The PEM parser's own errors quote their input.
                let key = PrivateKeyDer::from_pem_slice(pair.key.expose_secret().as_bytes())
                    .map_err(|_| Error::Tls("the client's key is not an unencrypted key in PEM".into()))?;
                builder
                    .with_client_auth_cert(certificates(&pair.cert, "the client's certificate")?, key)
                    .map_err(|error| unusable("the client's certificate and key", error))?
            }
        };
        // The API server ends an anonymous HTTP/2 connection after one request, so it cannot be shared.
        config.alpn_protocols.extend(tls.identity.is_some().then(|| b"h2".to_vec()));
        config.alpn_protocols.push(b"http/1.1".to_vec());
        let name = ServerName::try_from(tls.server_name.clone()).map_err(|_| {
            Error::Tls(format!("`{}` is neither a DNS name nor an IP address", tls.server_name))
        })?;
        Ok(Self { inner: Arc::new(config).into(), name })
    }

    /// The server's name as a URL spells it.
    pub fn host(&self) -> String {
        let name = self.name.to_str();
        if name.contains(':') { format!("[{name}]") } else { name.into_owned() }
    }

    pub async fn connect(&self, stream: Box<dyn Io>) -> Result<TlsStream<Box<dyn Io>>> {
        self.inner.connect(self.name.clone(), stream).await.map_err(|error| classify(&error))
    }
}

/// Tells a failure of TLS from a failure of the stream below it.
pub(super) fn classify(error: &io::Error) -> Error {
    let text = causes::describe(error);
    let from_tls = error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>());
    if from_tls { Error::Tls(text) } else { Error::Connect(text) }
}

fn certificates(pem: &str, what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let certs = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    certs
        .ok()
        .filter(|certs| !certs.is_empty())
        .ok_or_else(|| Error::Tls(format!("{what} is not a certificate in PEM")))
}
