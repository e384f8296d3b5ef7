//! Base64, digests and URLs.

use aws_lc_rs::digest;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};

use crate::data::Val;
use crate::jinja::{Args, Fault, Res, fail};

pub fn apply(name: &str, value: &Val, args: &Args) -> Res<Option<Val>> {
    let text = || value.text();
    let utf8 = || match args.bind(["encoding"])?[0].str_or("utf-8")?.to_lowercase().as_str() {
        "utf-8" | "utf8" | "ascii" => Ok(()),
        _ => fail("only UTF-8 is supported"),
    };
    Ok(Some(match name {
        "b64encode" => utf8().map(|()| BASE64_STANDARD.encode(&*text()))?.into(),
        "b64decode" => {
            let bytes = utf8()
                .map(|()| base64_decode(&text()))?
                .ok_or_else(|| Fault::invalid("the text is not base64"))?;
            String::from_utf8(bytes)
                .map_err(|_| Fault::invalid("what it decodes to is not UTF-8 text"))?
                .into()
        }
        "hash" => hex::encode(hash(args.bind(["hashtype"])?[0].str_or("sha1")?, text().as_bytes())?).into(),
        "md5" | "sha1" | "checksum" => hex::encode(hash(name, text().as_bytes())?).into(),
        "to_uuid" => {
            uuid(&text(), args.bind(["namespace"])?[0].str_or("361E6D51-FAEC-444A-9079-341386DA8E2E")?)?
        }
        "urlencode" => url_encode(value)?.into(),
        "urldecode" => url_decode(value.string()?).into(),
        "urlsplit" => url_split(value.string()?, args.bind(["query"])?[0].str_or("")?)?,
        _ => return Ok(None),
    }))
}

/// Like Python, this passes over line breaks and other stray characters.
pub fn base64_decode(text: &str) -> Option<Vec<u8>> {
    let digits: String = text.chars().filter(|c| c.is_ascii_alphanumeric() || "+/".contains(*c)).collect();
    BASE64_STANDARD_NO_PAD.decode(digits).ok()
}

fn hash(name: &str, bytes: &[u8]) -> Res<Vec<u8>> {
    let algorithm = match name.to_lowercase().as_str() {
        "md5" => return Ok(md5::compute(bytes).to_vec()),
        "sha1" | "checksum" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        "sha224" => &digest::SHA224,
        "sha256" => &digest::SHA256,
        "sha384" => &digest::SHA384,
        "sha512" => &digest::SHA512,
        "sha3_256" => &digest::SHA3_256,
        "sha3_512" => &digest::SHA3_512,
        _ => return fail("the hash type is unknown or not supported"),
    };
    Ok(digest::digest(algorithm, bytes).as_ref().to_vec())
}

/// A UUID of version 5.
fn uuid(name: &str, namespace: &str) -> Res<Val> {
    let namespace = hex::decode(namespace.replace('-', "")).ok().filter(|bytes| bytes.len() == 16);
    let namespace = namespace.ok_or_else(|| Fault::invalid("the namespace is not a UUID"))?;
    let mut bytes = hash("sha1", &[&namespace, name.as_bytes()].concat())?;
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x50, bytes[8] & 0x3f | 0x80);
    Ok([0..4, 4..6, 6..8, 8..10, 10..16].map(|range| hex::encode(&bytes[range])).join("-").into())
}

fn url_encode(value: &Val) -> Res<String> {
    let quote = |value: &Val, in_query: bool| -> String {
        let byte = |byte: u8| match byte {
            b' ' if in_query => "+".into(),
            b'/' if !in_query => "/".into(),
            _ if byte.is_ascii_alphanumeric() || b"_.-~".contains(&byte) => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        value.text().bytes().map(byte).collect()
    };
    let pairs: Vec<Vec<Val>> = match value {
        Val::Dict(dict) => dict.read().iter().map(|(key, value)| vec![key.clone(), value.clone()]).collect(),
        Val::List(list) | Val::Tuple(list) => list.read().iter().map(Val::items).collect::<Res<_>>()?,
        other => return Ok(quote(other, false)),
    };
    let pair = |pair: &Vec<Val>| pair.iter().map(|part| quote(part, true)).collect::<Vec<_>>().join("=");
    Ok(pairs.iter().map(pair).collect::<Vec<_>>().join("&"))
}

fn url_decode(text: &str) -> String {
    let text = text.replace('+', " ");
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or("").as_bytes().to_vec();
    for part in parts {
        match part.get(..2).and_then(|digits| hex::decode(digits).ok()) {
            Some(byte) => bytes.extend(byte.into_iter().chain(part[2..].bytes())),
            None => bytes.extend(b"%".iter().chain(part.as_bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn url_split(url: &str, wanted: &str) -> Res<Val> {
    let (url, fragment) = url.split_once('#').unwrap_or((url, ""));
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let is_scheme = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let (scheme, rest) = url.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", url));
    let (netloc, path) = rest
        .strip_prefix("//")
        .map_or(("", rest), |rest| rest.split_at(rest.find('/').unwrap_or(rest.len())));
    let (user, address) =
        netloc.rsplit_once('@').map_or((None, netloc), |(user, address)| (Some(user), address));
    let (host, port) = match address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, port)) => (host, port.trim_start_matches(':')),
        None => address.split_once(':').unwrap_or((address, "")),
    };
    let port = Some(port).filter(|port| !port.is_empty()).map(str::parse::<u16>).transpose();
    let parts: [(&str, Val); 9] = [
        ("fragment", fragment.into()),
        ("hostname", Some(host.to_lowercase()).filter(|host| !host.is_empty()).into()),
        ("netloc", netloc.into()),
        ("password", user.and_then(|user| Some(user.split_once(':')?.1)).into()),
        ("path", path.into()),
        ("port", port.map_err(|_| Fault::invalid("the URL's port is not a number"))?.map(usize::from).into()),
        ("query", query.into()),
        ("scheme", scheme.to_lowercase().into()),
        ("username", user.and_then(|user| user.split(':').next()).into()),
    ];
    match parts.iter().find(|(name, _)| *name == wanted) {
        Some((_, part)) => Ok(part.clone()),
        None if wanted.is_empty() => Ok(Val::dict(parts.map(|(name, part)| (name.into(), part)))),
        None => fail("a URL has no such part"),
    }
}
