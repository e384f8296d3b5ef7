//! Digests, spelled `algorithm:hex`.

use std::{fmt, io, str::FromStr};

use aws_lc_rs::digest::{Context, SHA256, SHA512};
use serde::{Deserialize, Deserializer};

use super::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    Sha256,
    Sha512,
}

/// Holds only lower-case hex, so it is safe in a path or a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Digest {
    algorithm: Algorithm,
    hex: String,
}

pub struct Hasher(Algorithm, Context);

impl Hasher {
    pub fn new(algorithm: Algorithm) -> Self {
        Self(algorithm, Context::new(if algorithm == Algorithm::Sha256 { &SHA256 } else { &SHA512 }))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.1.update(bytes);
    }

    pub fn finish(self) -> Digest {
        Digest { algorithm: self.0, hex: hex::encode(self.1.finish()) }
    }
}

impl Digest {
    pub fn of(algorithm: Algorithm, bytes: &[u8]) -> Self {
        let mut hasher = Hasher::new(algorithm);
        hasher.update(bytes);
        hasher.finish()
    }

    pub fn of_reader(algorithm: Algorithm, mut reader: impl io::Read) -> io::Result<Self> {
        let (mut hasher, mut buffer) = (Hasher::new(algorithm), vec![0; 1 << 18]);
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(hasher.finish()),
                length => hasher.update(&buffer[..length]),
            }
        }
    }

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// The digest with another character in place of its colon.
    pub fn joined(&self, separator: char) -> String {
        let name = if self.algorithm == Algorithm::Sha256 { "sha256" } else { "sha512" };
        format!("{name}{separator}{}", self.hex)
    }

    pub fn check(&self, found: &Self) -> Result<()> {
        if self == found { Ok(()) } else { Err(Error::DigestMismatch { found: found.to_string() }) }
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid =
            || Error::Other(format!("`{text}` is not a digest of the form sha256:HEX or sha512:HEX"));
        let (algorithm, hex) = match text.split_once(':') {
            Some(("sha256", hex)) if hex.len() == 64 => (Algorithm::Sha256, hex),
            Some(("sha512", hex)) if hex.len() == 128 => (Algorithm::Sha512, hex),
            _ => return Err(invalid()),
        };
        let valid = hex.bytes().all(|byte| byte.is_ascii_hexdigit());
        valid.then(|| Self { algorithm, hex: hex.to_ascii_lowercase() }).ok_or_else(invalid)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.joined(':'))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
