//! Encryption with age.

#![allow(deprecated, reason = "X25519 is the kind of key that most users of age have")]

use std::io::{self, BufRead, Read, Write};

use age::secrecy::ExposeSecret;
use age::{DecryptError, pq, x25519};
use kubeplant_core::Finding;
use kubeplant_core::world::backup::Secret;

use crate::failure::{Failure, Result};

/// Those who may open a backup. With none, it is not encrypted.
#[derive(Default)]
pub struct Recipients {
    classic: Vec<x25519::Recipient>,
    post_quantum: Vec<pq::Recipient>,
}

pub(super) enum Error {
    Locked,
    Damaged(io::Error),
}

/// Never quotes the key: a secret one may have been given by mistake.
fn bad_key(message: String) -> Failure {
    let fix = "give recipients that start with age1, and an identity file as age-keygen writes it";
    Finding::error("backup.bad-key", message).fix(fix).into()
}

fn text(file: &str) -> Result<String> {
    std::fs::read_to_string(file).map_err(|error| bad_key(format!("cannot read {file}: {error}")))
}

impl Recipients {
    /// Each of `files` has a recipient a line.
    pub fn read(keys: &[String], files: &[String]) -> Result<Recipients> {
        let mut all = Recipients::default();
        for (index, key) in keys.iter().enumerate() {
            all.add(key, format!("--recipient number {}", index + 1))?;
        }
        for file in files {
            let text = text(file)?;
            let lines = (1..).zip(text.lines().map(str::trim));
            let lines: Vec<_> =
                lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).collect();
            if lines.is_empty() {
                return Err(bad_key(format!("{file} names no recipient")));
            }
            for (number, line) in lines {
                all.add(line, format!("line {number} of {file}"))?;
            }
        }
        if !all.classic.is_empty() && !all.post_quantum.is_empty() {
            return Err(bad_key("age does not mix post-quantum recipients with others".into()));
        }
        Ok(all)
    }

    fn add(&mut self, key: &str, place: String) -> Result {
        match (key.parse(), key.parse()) {
            (Ok(key), _) => self.classic.push(key),
            (_, Ok(key)) => self.post_quantum.push(key),
            _ => return Err(bad_key(format!("{place} is not an age recipient"))),
        }
        Ok(())
    }

    /// Passes what `fill` writes on to `output`. Also returns identities that open it: one more recipient is made
    /// for this run alone, so that the file can be read back without anyone's secret key.
    pub(super) fn seal<T>(
        mut self,
        mut output: impl Write,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
    ) -> io::Result<(T, Vec<Secret>)> {
        let own = if !self.classic.is_empty() {
            let own = x25519::Identity::generate();
            self.classic.push(own.to_public());
            own.to_string()
        } else if !self.post_quantum.is_empty() {
            let own = pq::Identity::generate();
            self.post_quantum.push(own.to_public());
            own.to_string()
        } else {
            return Ok((fill(&mut output)?, Vec::new()));
        };
        let classic = self.classic.iter().map(|key| key as &dyn age::Recipient);
        let all = classic.chain(self.post_quantum.iter().map(|key| key as &dyn age::Recipient));
        let mut sealed =
            age::Encryptor::with_recipients(all).map_err(io::Error::other)?.wrap_output(output)?;
        let filled = fill(&mut sealed)?;
        sealed.finish()?.flush()?;
        Ok((filled, vec![own.expose_secret().to_owned().into()]))
    }
}

fn parse(identity: &Secret) -> Option<Vec<Box<dyn age::Identity + Send + Sync>>> {
    let keys = age::IdentityFile::from_buffer(identity.expose().as_bytes()).ok()?.into_identities().ok()?;
    (!keys.is_empty()).then_some(keys)
}

/// Reads each file once, so that it may be a pipe.
pub fn identities(files: &[String]) -> Result<Vec<Secret>> {
    let read = |file: &String| {
        let identity = Secret::from(text(file)?);
        parse(&identity)
            .map(|_| identity)
            .ok_or_else(|| bad_key(format!("{file} is not an age identity file")))
    };
    files.iter().map(read).collect()
}

/// What `input` holds, decrypted if need be.
pub(super) fn open(mut input: impl BufRead + 'static, identities: &[Secret]) -> Result<Box<dyn Read>, Error> {
    let head = input.fill_buf().map_err(Error::Damaged)?;
    if !head.starts_with(b"age-encryption.org/") && !head.starts_with(b"-----BEGIN AGE") {
        return Ok(Box::new(input));
    }
    let keys: Vec<_> = identities.iter().filter_map(parse).flatten().collect();
    let plain = age::Decryptor::new_buffered(age::armor::ArmoredReader::new(input))
        .and_then(|file| file.decrypt(keys.iter().map(|key| &**key as &dyn age::Identity)));
    match plain {
        Ok(plain) => Ok(Box::new(plain)),
        Err(DecryptError::NoMatchingKeys) => Err(Error::Locked),
        Err(_) => Err(Error::Damaged(io::Error::other("its encryption header is damaged"))),
    }
}
