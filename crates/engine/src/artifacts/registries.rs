//! Where to ask for an image, and as whom, by containerd's rules or by CRI-O's.

use kubeplant_core::spec::Redirect;
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

use super::{
    Error, Result,
    flights::{self, Source},
    http::{self, Credentials},
    reference::{DOCKER_HUB, Reference, Version},
};

const DOCKER_HUB_SERVER: &str = "registry-1.docker.io";

#[derive(Clone, Default)]
pub struct Registries {
    /// Tried in order, then the registry itself.
    pub mirrors: Vec<Mirror>,
    /// CRI-O's, in place of the mirrors.
    pub redirects: Vec<Redirect>,
    pub logins: Vec<Login>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Mirror {
    /// A registry's host, or `_default` for every registry that has no mirror of its own.
    pub prefix: String,
    /// A URL. With no scheme it means HTTPS.
    pub host: String,
    pub skip_verify: bool,
    /// Take the path of `host` as the root of the API, without adding `/v2`.
    pub override_path: bool,
}

#[derive(Clone, Debug)]
pub struct Login {
    /// The host of a registry or a mirror.
    pub registry: String,
    pub username: String,
    pub password: SecretString,
}

/// One server that may have a repository.
pub(super) struct Endpoint {
    repository: Url,
    pub verify_tls: bool,
    pub credentials: Credentials,
}

impl Endpoint {
    fn new(mirror: &Mirror, reference: &Reference) -> Result<Self> {
        let scheme = if mirror.host.contains("://") { "" } else { "https://" };
        let (mut url, credentials) = http::split_credentials(&format!("{scheme}{}", mirror.host))
            .map_err(|error| Error::Other(format!("cannot use a server for {}: {error}", mirror.prefix)))?;
        let root = url.path().trim_end_matches('/');
        let version = if mirror.override_path || root.ends_with("/v2") { "" } else { "/v2" };
        url.set_path(&format!("{root}{version}/{}", reference.repository));
        if !is_server(&reference.registry, &url) {
            // A mirror of several registries learns from this which one is meant.
            url.query_pairs_mut().append_pair("ns", &reference.registry);
        }
        Ok(Self { repository: url, verify_tls: !mirror.skip_verify, credentials })
    }

    pub fn url(&self, resource: &str) -> Url {
        let mut url = self.repository.clone();
        url.set_path(&format!("{}/{resource}", self.repository.path()));
        url
    }
}

impl Registries {
    pub(super) fn endpoints(&self, reference: &Reference) -> Result<Vec<Endpoint>> {
        let name = reference.to_string();
        let Some(redirect) = Redirect::find(&self.redirects, &name) else {
            return self.servers(reference, false);
        };
        if redirect.blocked {
            return Err(Error::Other(format!("crio_registries blocks {}", redirect.prefix)));
        }
        let mut endpoints = Vec::new();
        for place in redirect.places() {
            let there = format!("{}{}", place.location, &name[redirect.prefix.len()..]).parse()?;
            endpoints.extend(self.servers(&there, place.insecure)?);
        }
        Ok(endpoints)
    }

    fn servers(&self, reference: &Reference, insecure: bool) -> Result<Vec<Endpoint>> {
        let registry = reference.registry.as_str();
        let listed = self.mirrors.iter().any(|mirror| mirror.prefix == registry);
        let prefix = if listed { registry } else { "_default" };
        let mut servers: Vec<_> =
            self.mirrors.iter().filter(|mirror| mirror.prefix == prefix).cloned().collect();

        let host = if registry == DOCKER_HUB { DOCKER_HUB_SERVER } else { registry };
        let lax = insecure || Url::parse(&format!("https://{host}")).is_ok_and(|url| http::is_loopback(&url));
        let schemes = if lax { &["https", "http"][..] } else { &["https"] };
        servers.extend(schemes.iter().map(|scheme| Mirror {
            prefix: registry.to_owned(),
            host: format!("{scheme}://{host}"),
            skip_verify: lax,
            override_path: false,
        }));

        let mut endpoints = Vec::<Endpoint>::new();
        for server in &servers {
            let endpoint = Endpoint::new(server, reference)?;
            if endpoints.iter().all(|earlier| earlier.repository != endpoint.repository) {
                endpoints.push(endpoint);
            }
        }
        Ok(endpoints)
    }

    /// Where a runtime would ask for the image's manifest, in order. With each: whether TLS is verified.
    pub fn manifest_urls(&self, image: &str) -> Result<Vec<(String, bool)>> {
        let reference: Reference = image.parse()?;
        let resource = match &reference.version {
            Version::Tag(tag) => format!("manifests/{tag}"),
            Version::Pinned(digest) => format!("manifests/{digest}"),
        };
        Ok(self
            .endpoints(&reference)?
            .iter()
            .map(|endpoint| (endpoint.url(&resource).into(), endpoint.verify_tls))
            .collect())
    }

    pub(super) fn login(&self, url: &Url) -> Option<&Login> {
        self.logins.iter().find(|login| is_server(&login.registry, url))
    }

    pub(super) fn source(&self) -> Source {
        let logins = self.logins.iter().map(|it| (&it.registry, &it.username, it.password.expose_secret()));
        flights::source((&self.mirrors, &self.redirects, logins.collect::<Vec<_>>()))
    }
}

/// Whether `url` is on the server that `registry`, a host or a URL, names.
fn is_server(registry: &str, url: &Url) -> bool {
    let host = registry.split_once("://").map_or(registry, |(_, rest)| rest);
    let host = match host.split('/').next().unwrap_or_default() {
        DOCKER_HUB | "index.docker.io" => DOCKER_HUB_SERVER,
        host => host,
    };
    Url::parse(&format!("{}://{host}", url.scheme())).is_ok_and(|named| named.origin() == url.origin())
}

#[cfg(test)]
mod tests {
    use kubeplant_core::spec::Place;

    use super::*;

    fn urls(reference: &str, mirrors: &[(&str, &str, bool)]) -> Vec<String> {
        let mirrors = mirrors.iter().map(|&(prefix, host, override_path)| Mirror {
            prefix: prefix.into(),
            host: host.into(),
            skip_verify: false,
            override_path,
        });
        let registries = Registries { mirrors: mirrors.collect(), ..Registries::default() };
        let endpoints = registries.endpoints(&reference.parse().unwrap()).unwrap();
        endpoints.iter().map(|endpoint| endpoint.url("x").into()).collect()
    }

    #[test]
    fn mirrors_come_first_and_the_default_ones_only_for_want_of_others() {
        let mirrors = [
            ("_default", "any.example", false),
            ("quay.io", "http://192.0.2.1:5000/cache/", false),
            ("quay.io", "https://harbor.example/v2/quay", true),
            ("docker.io", "https://registry-1.docker.io", false),
        ];
        assert_eq!(
            urls("quay.io/a/b", &mirrors),
            [
                "http://192.0.2.1:5000/cache/v2/a/b/x?ns=quay.io",
                "https://harbor.example/v2/quay/a/b/x?ns=quay.io",
                "https://quay.io/v2/a/b/x"
            ]
        );
        assert_eq!(
            urls("ghcr.io/a", &mirrors),
            ["https://any.example/v2/a/x?ns=ghcr.io", "https://ghcr.io/v2/a/x"]
        );
        assert_eq!(urls("nginx", &mirrors), ["https://registry-1.docker.io/v2/library/nginx/x"]);
    }

    #[test]
    fn the_longest_prefix_redirects_an_image_and_a_blocked_one_is_not_fetched() {
        let place = |location: &str, insecure| Place { location: location.into(), insecure };
        let redirect = |prefix: &str, blocked, mirrors, registry| Redirect {
            prefix: prefix.into(),
            blocked,
            mirrors,
            registry,
        };
        let redirects = vec![
            redirect(
                "a.example",
                false,
                vec![place("m.example:5000/cache", true)],
                place("b.example", false),
            ),
            redirect("a.example/team", true, vec![], place("a.example/team", false)),
        ];
        let registries = Registries { redirects, ..Registries::default() };
        let urls = |image| registries.manifest_urls(image).map_err(|error| error.to_string());
        let url = |text: &str, verified| (format!("{text}/manifests/1"), verified);
        assert_eq!(
            urls("a.example/teams/x:1").unwrap(),
            [
                url("https://m.example:5000/v2/cache/teams/x", false),
                url("http://m.example:5000/v2/cache/teams/x", false),
                url("https://b.example/v2/teams/x", true)
            ]
        );
        assert_eq!(urls("a.example:5000/x:1").unwrap(), [url("https://a.example:5000/v2/x", true)]);
        assert_eq!(urls("a.example/team/x:1").unwrap_err(), "crio_registries blocks a.example/team");
    }

    #[test]
    fn a_login_is_for_one_server() {
        for (registry, url, wanted) in [
            ("docker.io", "https://registry-1.docker.io/v2/", true),
            ("https://index.docker.io/v1/", "https://registry-1.docker.io/v2/", true),
            ("a.example:443", "https://a.example/v2/", true),
            ("a.example", "https://a.example:5000/v2/", false),
            ("docker.io", "https://mirror.example/v2/?ns=docker.io", false),
        ] {
            assert_eq!(is_server(registry, &url.parse().unwrap()), wanted, "{registry} {url}");
        }
    }
}
