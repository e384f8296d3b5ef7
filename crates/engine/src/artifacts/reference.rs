//! Image references, normalised as CRI does it.

use std::{fmt, str::FromStr};

use super::{Error, Result, digest::Digest};

pub const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    Tag(String),
    /// A tag beside a digest is dropped.
    Pinned(Digest),
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |why: &str| {
            // What comes before an @ in a mistaken reference is likely to be a login.
            let shown = text.rsplit_once('@').map_or(text.to_owned(), |(_, rest)| format!("...@{rest}"));
            Error::Other(format!("`{shown}` is not an image reference: {why}"))
        };
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => {
                (name, Some(digest.parse().map_err(|_| invalid("its digest is malformed"))?))
            }
            None => (text, None),
        };
        let (name, tag) =
            name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_host = |first: &str| {
            first == "localhost" || first.contains(|c: char| matches!(c, '.' | ':') || c.is_ascii_uppercase())
        };
        let (registry, repository) = match name.split_once('/') {
            Some(("index.docker.io", rest)) => (DOCKER_HUB, rest),
            Some((first, rest)) if is_host(first) => (first, rest),
            _ => (DOCKER_HUB, name),
        };

        if registry.ends_with(':') || !made_of(registry, ".-:[]") {
            return Err(invalid("it must start with a host name, with no scheme"));
        }
        if !repository.split('/').all(is_component) {
            return Err(invalid(
                "a repository is lower-case letters and digits, joined by `.`, `_`, `-` or `/`",
            ));
        }
        if tag.len() > 128 || tag.starts_with(['.', '-']) || !made_of(tag, "._-") {
            return Err(invalid("its tag is malformed"));
        }
        let official = registry == DOCKER_HUB && !repository.contains('/');
        Ok(Self {
            registry: registry.to_owned(),
            repository: if official { format!("library/{repository}") } else { repository.to_owned() },
            version: digest.map_or_else(|| Version::Tag(tag.to_owned()), Version::Pinned),
        })
    }
}

fn made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_component(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let joins = |run: &str| matches!(run, "." | "_" | "__") || run.chars().all(|c| c == '-');
    text.starts_with(plain) && text.ends_with(plain) && text.split(plain).all(joins)
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.version {
            Version::Tag(tag) => write!(f, "{}/{}:{tag}", self.registry, self.repository),
            Version::Pinned(digest) => write!(f, "{}/{}@{digest}", self.registry, self.repository),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalises_as_cri_does() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (given, wanted) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("nginx:1.30.1-alpine", "docker.io/library/nginx:1.30.1-alpine"),
            ("flannel/flannel:v1", "docker.io/flannel/flannel:v1"),
            ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
            ("registry.k8s.io/pause:3.10", "registry.k8s.io/pause:3.10"),
            ("localhost/a__b/c--d", "localhost/a__b/c--d:latest"),
            ("192.0.2.1:5000/pause", "192.0.2.1:5000/pause:latest"),
            ("[2001:db8::1]:5000/pause:3", "[2001:db8::1]:5000/pause:3"),
            (&format!("quay.io/a/b:v1@{digest}"), &format!("quay.io/a/b@{digest}")),
        ] {
            assert_eq!(given.parse::<Reference>().unwrap().to_string(), wanted);
        }
    }

    #[test]
    fn refuses_what_is_no_reference() {
        for given in
            ["", "a:", "Nginx", "a.io/", "a.io/../b", "https://a.io/b", "a.io/b?c", "a@sha256:12", "a b"]
        {
            assert!(given.parse::<Reference>().is_err(), "{given}");
        }
        let error = "me:hunter2@a.io/b".parse::<Reference>().unwrap_err();
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}
