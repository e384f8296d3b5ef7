//! Reads certificates.

use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::{certificate::X509Certificate, extensions::GeneralName};

use super::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// The SHA-256 of the certificate's DER form, in lower-case hex.
    pub fingerprint: String,
    pub common_name: String,
    /// DNS names and IP addresses, the latter in their shortest form.
    pub names: Vec<String>,
    pub not_before: i64,
    pub not_after: i64,
}

/// Describes the first certificate in `pem`.
pub fn summarize(pem: &[u8]) -> Result<Summary, Error> {
    let der = &decode(pem)?[0];
    let cert = parse(der)?;
    let names = cert.subject_alternative_name().map_err(|error| Error::Certificate(error.to_string()))?;
    Ok(Summary {
        fingerprint: hex::encode(digest(&SHA256, der)),
        common_name: common_name(&cert),
        names: names.iter().flat_map(|names| &names.value.general_names).filter_map(host_name).collect(),
        not_before: cert.validity().not_before.timestamp(),
        not_after: cert.validity().not_after.timestamp(),
    })
}

/// Whether one of the certificates in `authority_pem` signed the first one in `pem`. Dates play no part.
pub fn signed_by(pem: &[u8], authority_pem: &[u8]) -> bool {
    let (Ok(certs), Ok(authorities)) = (decode(pem), decode(authority_pem)) else { return false };
    let Ok(cert) = parse(&certs[0]) else { return false };
    authorities.iter().filter_map(|der| parse(der).ok()).any(|authority| {
        cert.issuer().as_raw() == authority.subject().as_raw()
            && cert.verify_signature(Some(authority.public_key())).is_ok()
    })
}

/// Every certificate in `pem`: at least one.
pub(super) fn decode(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    // The PEM parser's own errors quote their input, which may hold a key as well.
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certs) if certs.is_empty() => Err(Error::Certificate("there is no CERTIFICATE block".into())),
        Ok(certs) => Ok(certs),
        Err(_) => Err(Error::Certificate("its PEM encoding is damaged".into())),
    }
}

pub(super) fn parse(der: &[u8]) -> Result<X509Certificate<'_>, Error> {
    let parsed = x509_parser::parse_x509_certificate(der);
    parsed.map(|(_, cert)| cert).map_err(|error| Error::Certificate(error.to_string()))
}

pub(super) fn common_name(cert: &X509Certificate) -> String {
    let name = cert.subject().iter_common_name().last();
    name.map(|name| String::from_utf8_lossy(name.as_slice()).into_owned()).unwrap_or_default()
}

fn host_name(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .map(|address| address.to_string())
            .ok(),
        _ => None,
    }
}
