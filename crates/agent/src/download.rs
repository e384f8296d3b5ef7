//! Brings a file to the host, hashing it on the way, or sends one from it.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use kubeplant_protocol::wire::CHUNK;
use kubeplant_protocol::{Command, Download, Error, ErrorKind, Output, Response};
use sha2::digest::DynDigest;
use sha2::{Sha256, Sha512};

use crate::error::{Context, Result, error, other};
use crate::files::{Staged, absolute};
use crate::process;
use crate::stream::Stream;

/// `--disable` keeps ~/.curlrc out, and only works in first place.
const CURL: &str = "curl --disable --silent --show-error --fail --location --globoff \
    --connect-timeout 5 --speed-limit 1024 --speed-time 15 --config -";

/// A registry serves a manifest only to those who accept its kind.
const ACCEPT: &str = "Accept: application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";
/// curl's status for a file over `--max-filesize`.
const TOO_LARGE: i32 = 63;

fn curl(download: &Download, more: &[&str], to: &mut dyn Write, stream: &Stream) -> Result<()> {
    if download.url.chars().any(char::is_control) {
        return Err(other(format!("the URL for {} holds a control character", download.path)));
    }
    let insecure = (!download.verify_tls).then_some("--insecure");
    let argv = CURL.split_whitespace().chain(insecure).chain(more.iter().copied()).map(String::from);
    let stdin = format!("url = \"{}\"\n", download.url.replace('\\', "\\\\").replace('"', "\\\"")).into();
    let command = Command { argv: argv.collect(), env: download.env.clone(), stdin, ..Command::default() };
    let output = process::execute(command, None, to, &|| stream.is_cancelled())?;
    match output.code {
        Some(0 | TOO_LARGE) => Ok(()),
        _ => Err(explain(&output, server(&download.url))),
    }
}

pub fn download(download: &Download, stream: &Stream) -> Result<()> {
    receive(&download.path, &download.digest, |file| curl(download, &[], file, stream))
}

pub fn verify(download: &Download, stream: &Stream) -> Result<()> {
    pass(&download.path, &download.digest, io::sink(), |file| curl(download, &[], file, stream))
}

pub fn reach(download: &Download, stream: &Stream) -> Result<()> {
    let more = ["--range", "0-0", "--max-filesize", "1000", "--connect-timeout", "3", "--header", ACCEPT];
    curl(download, &more, &mut io::sink(), stream)
}

pub fn upload(path: &str, digest: &str, stream: &Stream) -> Result<()> {
    receive(path, digest, |file| pour(stream, file).cannot("write", path))
}

pub fn send(path: &str, mut stream: &Stream) -> Result<()> {
    let file = File::open(absolute(path)?).cannot("read", path)?;
    stream.answer(Ok(Response::Done));
    pour(file, &mut stream).map(|()| stream.end()).cannot("read", path)
}

/// The digest's algorithm and hex digits, with a hasher for it.
fn hasher(path: &str, digest: &str) -> Result<(String, String, Box<dyn DynDigest>)> {
    let digest = digest.to_ascii_lowercase();
    let (algorithm, sum) = digest.split_once(':').unwrap_or_default();
    let hasher: Box<dyn DynDigest> = match (algorithm, hex::decode(sum).map(|sum| sum.len())) {
        ("sha256", Ok(32)) => Box::new(Sha256::default()),
        ("sha512", Ok(64)) => Box::new(Sha512::default()),
        _ => return Err(other(format!("the digest for {path} is neither sha256:HEX nor sha512:HEX"))),
    };
    Ok((algorithm.to_owned(), sum.to_owned(), hasher))
}

pub fn receive(path: &str, digest: &str, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let (target, (_, wanted, hasher)) = (absolute(path)?, hasher(path, digest)?);
    if target.is_file() && hash_file(&target, hasher).is_ok_and(|sum| sum == wanted) {
        return Ok(());
    }
    let staged = Staged::new(&target)?;
    pass(path, digest, &staged.file, fill)?;
    staged.commit_without_sync()
}

/// Passes what `fill` writes on to `file`, and fails unless it has the digest.
fn pass(
    path: &str,
    digest: &str,
    file: impl Write,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let (algorithm, wanted, hasher) = hasher(path, digest)?;
    let mut sink = Hashing { hasher, file, failure: None };
    let filled = fill(&mut sink);
    sink.failure.map_or(Ok(()), Err).cannot("write", path)?;
    filled?;
    let found = hex::encode(sink.hasher.finalize());
    if found == wanted {
        return Ok(());
    }
    let found = format!("{algorithm}:{found}");
    let message = format!("the digest of what arrived for {path} is {found}, not {algorithm}:{wanted}");
    Err(error(ErrorKind::DigestMismatch { found }, message))
}

pub fn hash_file(path: &Path, hasher: Box<dyn DynDigest>) -> io::Result<String> {
    let mut sink = Hashing { hasher, file: io::sink(), failure: None };
    pour(File::open(path)?, &mut sink)?;
    Ok(hex::encode(sink.hasher.finalize()))
}

fn pour(from: impl Read, to: &mut dyn Write) -> io::Result<()> {
    io::copy(&mut BufReader::with_capacity(CHUNK, from), to).map(drop)
}

struct Hashing<W> {
    hasher: Box<dyn DynDigest>,
    file: W,
    /// Kept so that a full disk is not blamed on the source.
    failure: Option<io::Error>,
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.file.write_all(bytes).map_err(|cause| self.failure.insert(cause).kind())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The URL's host and port, when they can be told from its credentials for sure.
fn server(url: &str) -> &str {
    let rest = url.split_once("://").map_or("", |(_, rest)| rest);
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    authority
        .rsplit('@')
        .next()
        .filter(|host| !host.is_empty() && !tail.contains('@'))
        .unwrap_or("the server")
}

/// curl's own words may quote the URL or a proxy's password, so they are used only for TLS faults.
fn explain(output: &Output, server: &str) -> Error {
    let said = String::from_utf8_lossy(&output.stderr);
    let said = said.lines().find_map(|line| Some(line.strip_prefix("curl: (")?.split_once(") ")?.1));
    let said = said.unwrap_or_default();
    let status = said.split_once("returned error: ").and_then(|(_, rest)| rest.get(..3)?.parse().ok());
    let (kind, why) = match (output.code, status) {
        (Some(22), Some(status)) => {
            (ErrorKind::Http(status), format!("it answered with HTTP status {status}"))
        }
        (Some(1 | 3), _) => (ErrorKind::Other, "curl does not understand the URL".into()),
        (Some(5), _) => (ErrorKind::Unreachable, "the proxy's name does not resolve".into()),
        (Some(6), _) => (ErrorKind::Unreachable, "the name does not resolve".into()),
        (Some(7), _) => (ErrorKind::Unreachable, "the connection was refused, or there is no route".into()),
        (Some(18 | 52 | 55 | 56 | 92), _) => (ErrorKind::Unreachable, "the connection was cut".into()),
        (Some(28), _) if said.contains("too slow") => (ErrorKind::TimedOut, "the transfer stalled".into()),
        (Some(28), _) if said.contains("Resolving") => (ErrorKind::TimedOut, "DNS did not answer".into()),
        (Some(28), _) => (ErrorKind::TimedOut, "it did not answer".into()),
        (Some(35 | 51 | 60 | 77), _) => (ErrorKind::Other, format!("TLS failed: {said}")),
        (Some(37 | 78), _) => (ErrorKind::Other, "the file is not there".into()),
        (Some(47), _) => (ErrorKind::Other, "it redirects without end".into()),
        (Some(code), _) => (ErrorKind::Other, format!("curl exited with status {code}")),
        (None, _) => (ErrorKind::Other, "curl was killed".into()),
    };
    error(kind, format!("cannot download from {server}: {why}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_credential_passes_for_a_server() {
        for (url, server) in [
            ("https://files.example:8443/a?token=secret", "files.example:8443"),
            ("https://ada:se@cret@files.example/a", "files.example"),
            ("https://ada:se/cret@files.example/a", "the server"),
            ("ada:secret", "the server"),
        ] {
            assert_eq!(super::server(url), server);
        }
    }
}
