//! Private keys and tokens.

use aws_lc_rs::rand;
use kubeplant_core::settings::KeyKind;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256, RsaKeySize};
use secrecy::{ExposeSecret, SecretString};
use tokio_rustls::rustls::pki_types::{PrivateKeyDer, pem::PemObject};

use super::Error;

pub(super) fn generate(kind: KeyKind) -> Result<KeyPair, Error> {
    let rsa = |size: RsaKeySize| KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, size);
    let key = match kind {
        KeyKind::Rsa2048 => rsa(RsaKeySize::_2048),
        KeyKind::Rsa3072 => rsa(RsaKeySize::_3072),
        KeyKind::Rsa4096 => rsa(RsaKeySize::_4096),
        KeyKind::Ecdsa => KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256),
    };
    key.map_err(Error::generate)
}

pub(super) fn load(key: &SecretString) -> Result<KeyPair, Error> {
    // The PEM parser's own errors quote their input.
    let der = PrivateKeyDer::from_pem_slice(key.expose_secret().as_bytes())
        .map_err(|_| Error::Key("it is not an unencrypted PKCS#1, PKCS#8 or EC key in PEM".into()))?;
    KeyPair::try_from(&der).map_err(|error| Error::Key(error.to_string()))
}

/// A new `sa.key`, which signs service account tokens.
pub fn service_account_key(kind: KeyKind) -> Result<SecretString, Error> {
    Ok(generate(kind)?.serialize_pem().into())
}

/// The public half of a private key in PEM, as in `sa.pub`.
pub fn public_key(key: &SecretString) -> Result<String, Error> {
    Ok(load(key)?.public_key_pem())
}

/// The id and the secret of a new bootstrap token. kubeadm takes them as `ID.SECRET`.
pub fn bootstrap_token() -> (String, SecretString) {
    (random_word(6), random_word(16).into())
}

/// A key for encryption at rest. It is text, since Kubespray reads no other kind.
pub fn encryption_key() -> SecretString {
    random_word(32).into()
}

pub(crate) fn random<const LENGTH: usize>() -> [u8; LENGTH] {
    let mut bytes = [0; LENGTH];
    rand::fill(&mut bytes).expect("AWS-LC aborts rather than return without randomness");
    bytes
}

fn random_word(length: usize) -> String {
    std::iter::repeat_with(|| char::from(random::<1>()[0]))
        .filter(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
        .take(length)
        .collect()
}
