//! Makes certificates, with the extensions that kubeadm gives its own.

use kubeplant_core::settings::KeyKind;
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyIdMethod, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SigningKey,
};
use time::OffsetDateTime;
use x509_parser::{certificate::X509Certificate, extensions::ParsedExtension};

use super::{Error, Pair, keys, read};

/// Certificates start this long ago, so that a host with a slow clock accepts them.
const BACKDATE_SECONDS: i64 = 3600;

/// What a certificate for a server or a client holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    pub common_name: String,
    /// Kubernetes reads this as the client's group.
    pub organization: Option<String>,
    /// DNS names and IP addresses.
    pub names: Vec<String>,
    pub server: bool,
    /// An etcd member needs this too: it shows its certificate to its peers and to its own JSON gateway.
    pub client: bool,
    pub valid_seconds: i64,
    pub key: KeyKind,
}

/// What a certificate must hold to take the place of the first one in `pem`.
pub fn like(pem: &[u8], valid_seconds: i64, key: KeyKind) -> Result<Leaf, Error> {
    let (der, summary) = (&read::decode(pem)?[0], read::summarize(pem)?);
    let old = read::parse(der)?;
    let uses = old.extended_key_usage().map_err(|error| Error::Certificate(error.to_string()))?;
    let mut groups = old.subject().iter_organization().filter_map(|group| group.as_str().ok());
    let organization = groups.next().map(String::from);
    if groups.next().is_some() {
        return Err(Error::Certificate("it names more than one group".into()));
    }
    Ok(Leaf {
        common_name: summary.common_name,
        organization,
        names: summary.names,
        server: uses.as_ref().is_none_or(|uses| uses.value.server_auth),
        client: uses.as_ref().is_none_or(|uses| uses.value.client_auth),
        valid_seconds,
        key,
    })
}

fn authority_params(common_name: &str, now: i64, valid_seconds: i64) -> Result<CertificateParams, Error> {
    let mut params = params(common_name, None, now, valid_seconds)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.extend([KeyUsagePurpose::KeyEncipherment, KeyUsagePurpose::KeyCertSign]);
    // As in kubeadm, the common name is repeated as a DNS name if it can be one.
    params.subject_alt_names.extend(alternative_name(common_name).ok());
    Ok(params)
}

/// A second certificate for the authority `new`, by which those who trust only `old` come to trust it too.
pub fn cross_sign(old: &Pair, new: &Pair, now: i64) -> Result<String, Error> {
    let summary = read::summarize(new.cert.as_bytes())?;
    sign(old, authority_params(&summary.common_name, now, summary.not_after - now)?, &keys::load(&new.key)?)
}

/// A new self-signed authority. `now` is in Unix seconds.
pub fn authority(common_name: &str, kind: KeyKind, now: i64, valid_seconds: i64) -> Result<Pair, Error> {
    let params = authority_params(common_name, now, valid_seconds)?;
    let key = keys::generate(kind)?;
    let cert = params.self_signed(&key).map_err(Error::generate)?;
    Ok(Pair { cert: cert.pem(), key: key.serialize_pem().into() })
}

/// A new key, and a certificate for it that is valid from an hour before `now`.
pub fn issue(authority: &Pair, leaf: &Leaf, now: i64) -> Result<Pair, Error> {
    let mut params = params(&leaf.common_name, leaf.organization.as_deref(), now, leaf.valid_seconds)?;
    params.is_ca = IsCa::ExplicitNoCa;
    for name in &leaf.names {
        let name = alternative_name(name)?;
        if !params.subject_alt_names.contains(&name) {
            params.subject_alt_names.push(name);
        }
    }
    if !leaf.server && !leaf.client {
        // A certificate that lists no use is good for every use.
        return Err(Error::Generate(format!("`{}` is for neither a server nor a client", leaf.common_name)));
    }
    params.extended_key_usages.extend(leaf.server.then_some(ExtendedKeyUsagePurpose::ServerAuth));
    params.extended_key_usages.extend(leaf.client.then_some(ExtendedKeyUsagePurpose::ClientAuth));
    params.key_usages.extend((leaf.key != KeyKind::Ecdsa).then_some(KeyUsagePurpose::KeyEncipherment));
    let key = keys::generate(leaf.key)?;
    Ok(Pair { cert: sign(authority, params, &key)?, key: key.serialize_pem().into() })
}

fn sign(authority: &Pair, mut params: CertificateParams, key: &KeyPair) -> Result<String, Error> {
    let signing_key = keys::load(&authority.key)?;
    let bundle = read::decode(authority.cert.as_bytes())?;
    let signer = signer(bundle.iter().map(|der| read::parse(der)), &signing_key)?;
    let mut issuer = CertificateParams::default();
    for extension in signer.extensions() {
        if let ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
            issuer.key_identifier_method = KeyIdMethod::PreSpecified(id.0.to_vec());
            params.use_authority_key_identifier_extension = true;
        }
    }
    let draft = params.signed_by(key, &Issuer::new(issuer, &signing_key)).map_err(Error::generate)?;
    let der = with_issuer(draft.der(), signer.subject().as_raw(), &signing_key)?;
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    Ok(pem::encode_config(&Pem::new("CERTIFICATE", der), config))
}

/// Picks the certificate that belongs to `key`: an authority's file may hold a chain, or an old and a new root.
fn signer<'a>(
    bundle: impl Iterator<Item = Result<X509Certificate<'a>, Error>>,
    key: &KeyPair,
) -> Result<X509Certificate<'a>, Error> {
    for cert in bundle {
        let cert = cert?;
        if *cert.public_key().subject_public_key.data == *key.der_bytes() {
            // Version 1 certificates have no extensions to mark an authority with.
            let may_sign = cert.is_ca() || cert.version().0 == 0;
            return if may_sign { Ok(cert) } else { Err(Error::NotAnAuthority(read::common_name(&cert))) };
        }
    }
    Err(Error::KeyMismatch)
}

/// Puts the authority's name into a certificate byte for byte, and signs it again. Verifiers compare
/// these bytes, and rcgen cannot write a name that repeats an attribute, such as `DC=com, DC=example`.
fn with_issuer(cert: &[u8], issuer: &[u8], key: &KeyPair) -> Result<Vec<u8>, Error> {
    const ISSUER_FIELD: usize = 3;
    let fields = |der: &[u8]| {
        yasna::parse_der(der, |reader| reader.collect_sequence_of(|field| field.read_der()))
            .map_err(Error::generate)
    };
    let outer = fields(cert)?;
    let [body, algorithm, _signature] = &outer[..] else {
        return Err(Error::Generate("the draft certificate is malformed".into()));
    };
    let body = fields(body)?;
    let body = yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            for (index, field) in body.iter().enumerate() {
                writer.next().write_der(if index == ISSUER_FIELD { issuer } else { field });
            }
        })
    });
    let signature = key.sign(&body).map_err(Error::generate)?;
    Ok(yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            writer.next().write_der(&body);
            writer.next().write_der(algorithm);
            writer.next().write_bitvec_bytes(&signature, signature.len() * 8);
        })
    }))
}

fn params(
    common_name: &str,
    organization: Option<&str>,
    now: i64,
    valid_seconds: i64,
) -> Result<CertificateParams, Error> {
    let moment = |offset: i64| {
        now.checked_add(offset)
            .filter(|seconds| *seconds >= 0 && valid_seconds > 0)
            .and_then(|seconds| OffsetDateTime::from_unix_timestamp(seconds).ok())
            .ok_or(Error::Validity { now, valid_seconds })
    };
    let mut params = CertificateParams::default();
    params.not_before = moment(-BACKDATE_SECONDS)?;
    params.not_after = moment(valid_seconds)?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.distinguished_name = DistinguishedName::new();
    if let Some(organization) = organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}

/// Kubespray puts inventory names into etcd's certificates, so this is looser than DNS.
fn alternative_name(name: &str) -> Result<SanType, Error> {
    if let Ok(address) = name.parse() {
        return Ok(SanType::IpAddress(address));
    }
    let plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
    name.try_into().ok().filter(|_| plain).map(SanType::DnsName).ok_or_else(|| Error::Name(name.to_owned()))
}
