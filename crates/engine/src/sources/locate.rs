//! Asks each server from each host, and for each file and image once.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use kubeplant_core::layout::*;
use kubeplant_core::plan::{Fetch, Limit, fetch, lacking, public_url};
use kubeplant_core::spec::{Artifact, Host, Spec};
use kubeplant_core::world::proxy::{Proxy, Route, server_of};
use kubeplant_core::world::{HostState, World};
use kubeplant_core::{Finding, Findings};
use kubeplant_protocol::{Download, ErrorKind};

use super::{bundled, cache, manifests, registries};
use crate::Fleet;
use crate::artifacts::Cache;

pub struct Located {
    /// By host and server.
    pub routes: BTreeMap<String, BTreeMap<String, Route>>,
    pub findings: Findings,
}

enum Source {
    File(Artifact),
    Image(String),
}

#[derive(Clone)]
enum Answer {
    Served,
    /// The server is there, and says that this is not.
    Missing(String),
    Failed(String),
}

/// One host's way to one server.
struct Way<'a> {
    host: &'a Host,
    fleet: &'a Fleet,
    sources: Vec<Source>,
    fetch: Fetch,
    /// The proxy variables.
    env: Vec<(String, String)>,
    route: Route,
    /// Why the host does not get there by itself.
    failed: Option<String>,
}

pub async fn locate(fleet: &Fleet, spec: &Spec, world: &World, limit: &Limit) -> Located {
    let (cache, applies) = (cache(spec), spec.control_planes().any(|host| limit.has(host)));
    let manifests = async {
        let faults = if applies { manifests::check(&cache, spec).await } else { Vec::new() };
        faults.into_iter().map(|finding| finding.on_all(spec.control_planes().map(|host| &host.name)))
    };
    let programs = async {
        match &spec.bundle {
            Some(bundle) => Located {
                routes: BTreeMap::new(),
                findings: bundled::incomplete(bundle, spec, world, limit).into_iter().collect(),
            },
            None => ask_servers(fleet, &cache, spec, world, limit).await,
        }
    };
    let (mut located, faults) = tokio::join!(programs, manifests);
    located.findings.extend(faults);
    located
}

/// Has hosts that will be away ask their servers now, so that [`locate`] finds the answers with the fleet.
pub(crate) async fn try_ways(fleet: &Fleet, spec: &Spec, world: &World, limit: &Limit) {
    if spec.bundle.is_none() {
        ways(fleet, spec, world, limit).await;
    }
}

async fn ways<'a>(fleet: &'a Fleet, spec: &'a Spec, world: &'a World, limit: &Limit) -> Vec<Way<'a>> {
    let hosts = world.reached(&spec.hosts).filter(|(host, _)| limit.has(host));
    let wanted = hosts.flat_map(|(host, state)| {
        by_server(spec, host, state)
            .into_values()
            .map(move |sources| Way::find(spec, host, state, fleet, sources))
    });
    join_all(wanted).await
}

async fn ask_servers(fleet: &Fleet, cache: &Cache, spec: &Spec, world: &World, limit: &Limit) -> Located {
    let ways = ways(fleet, spec, world, limit).await;
    let mut routes: BTreeMap<String, BTreeMap<String, Route>> = BTreeMap::new();
    let mut askers: BTreeMap<(&str, bool), (&Source, Vec<&Way>)> = BTreeMap::new();
    for way in &ways {
        for source in &way.sources {
            routes.entry(way.host.name.clone()).or_default().insert(source.server().into(), way.route);
            askers
                .entry((source.address(), way.route == Route::Operator))
                .or_insert((source, Vec::new()))
                .1
                .push(way);
        }
    }
    let faults = askers.values().map(async |(source, ways)| {
        let finding = ways[0].fault(cache, source).await?;
        Some((finding.on_all(ways.iter().map(|way| &way.host.name)), public_url(source.address())))
    });
    let mut merged: Vec<(Finding, Vec<String>)> = Vec::new();
    for (finding, address) in join_all(faults).await.into_iter().flatten() {
        let is_same =
            |known: &Finding| (&known.message, &known.evidence) == (&finding.message, &finding.evidence);
        match merged.iter_mut().find(|(known, _)| is_same(known)) {
            Some((known, addresses)) => {
                known.hosts.extend(finding.hosts);
                addresses.push(address);
            }
            None => merged.push((finding, vec![address])),
        }
    }
    Located {
        routes,
        findings: merged
            .into_iter()
            .map(|(finding, addresses)| finding.with_all("wanted", addresses))
            .collect(),
    }
}

fn by_server(spec: &Spec, host: &Host, state: &HostState) -> BTreeMap<(bool, String), Vec<Source>> {
    let (files, images) = lacking(spec, host, state);
    let files = files.into_iter().filter(|file| !file.optional).map(Source::File);
    let images = images.into_iter().filter(|_| can_stand_in(host, state)).map(Source::Image);
    let mut servers: BTreeMap<_, Vec<Source>> = BTreeMap::new();
    for source in files.chain(images) {
        servers
            .entry((matches!(source, Source::Image(_)), source.server().to_owned()))
            .or_default()
            .push(source);
    }
    servers
}

/// Whether curl gets the answers that the runtime would. It lacks the runtime's certificates and headers.
fn can_stand_in(host: &Host, state: &HostState) -> bool {
    if let Some(docker) = &host.docker {
        let has_ranges = docker.docker_insecure_registries.iter().any(|own| own.contains('/'));
        let is_plain = state.children(DOCKER_CERT_DIR).is_empty() && !state.has(DOCKER_CONFIG) && !has_ranges;
        return state.has_program("curl") && is_plain;
    }
    if host.crio.is_some() {
        let redirects = |text: &str| text.lines().any(|line| line.trim_start().starts_with("[[registry"));
        // containers-common brings a file of short names, which redirects nothing.
        let is_known =
            |name: &String| name.contains("shortnames") || CRIO_REGISTRIES.ends_with(&format!("/{name}"));
        return state.has_program("curl")
            && state.children(CONTAINERS_CERT_DIR).is_empty()
            && state.children(CONTAINERS_REGISTRIES_DIR).iter().all(is_known)
            && !state.text(CONTAINERS_REGISTRIES).is_some_and(redirects);
    }
    let listed = &host.settings.containerd_registries_mirrors;
    let mut mirrors = listed.iter().flat_map(|registry| &registry.mirrors);
    state.has_program("curl")
        && mirrors
            .all(|mirror| mirror.ca.0.is_empty() && mirror.client.is_empty() && mirror.header.is_empty())
        && state
            .children(CONTAINERD_HOSTS_DIR)
            .iter()
            .all(|prefix| listed.iter().any(|registry| registry.prefix.0 == *prefix))
}

impl Source {
    fn address(&self) -> &str {
        match self {
            Source::File(artifact) => &artifact.url,
            Source::Image(image) => image,
        }
    }

    fn server(&self) -> &str {
        server_of(self.address())
    }
}

impl<'a> Way<'a> {
    /// Tries the inventory's way, then the proxy of the host's logins. What is left is the operator's machine.
    async fn find(
        spec: &Spec,
        host: &'a Host,
        state: &HostState,
        fleet: &'a Fleet,
        sources: Vec<Source>,
    ) -> Way<'a> {
        let fetch = fetch(spec, host, state, sources[0].address());
        let mut env = fetch.environment(spec, host, state);
        if let (Source::Image(_), Some(proxy)) =
            (&sources[0], state.runtime_proxy(host).filter(|_| env.is_empty()))
        {
            env = proxy.variables();
        }
        let mut way =
            Way { host, fleet, sources, route: Route::Operator, failed: None, fetch, env: Vec::new() };
        let lent = state.borrowed_proxy(spec).filter(|_| Proxy::of(spec, host).is_none());
        let tries = [(Route::Direct, Some(env)), (Route::Proxy, lent.map(|proxy| proxy.variables()))];
        for (route, env) in tries {
            let Some(env) = env.filter(|_| !way.fetch.by_operator) else { continue };
            way.env = env;
            match way.ask(&way.sources[0], "https://").await {
                Answer::Failed(why) => way.failed = way.failed.or(Some(why)),
                _ => return Way { route, failed: None, ..way },
            }
        }
        way
    }

    /// Asks from the host, with `scheme` in place of HTTPS for a registry.
    async fn ask(&self, source: &Source, scheme: &str) -> Answer {
        let urls = match source {
            Source::File(artifact) => vec![(artifact.url.clone(), self.fetch.verify_tls)],
            Source::Image(image) => registries(self.host).manifest_urls(image).unwrap_or_default(),
        };
        let mut worst = None;
        for (url, verify_tls) in urls {
            let url =
                if matches!(source, Source::Image(_)) { url.replacen("https://", scheme, 1) } else { url };
            let download = Download {
                path: source.server().into(),
                url,
                env: self.env.clone(),
                verify_tls,
                ..Download::default()
            };
            let Err(error) = self.fleet.reach(&self.host.name, download).await else {
                return Answer::Served;
            };
            match (error.kind, source) {
                // A registry tells more only to those who have fetched a token.
                (ErrorKind::Http(401), Source::Image(_)) | (ErrorKind::Http(416), _) => {
                    return Answer::Served;
                }
                (ErrorKind::Http(404), _) => worst = Some(Answer::Missing(error.message)),
                _ => worst = worst.or(Some(Answer::Failed(error.message))),
            }
        }
        worst.unwrap_or(Answer::Served)
    }

    async fn fault(&self, cache: &Cache, source: &Source) -> Option<Finding> {
        let own = match self.route {
            Route::Operator => self.failed.clone().map(Answer::Failed),
            _ => Some(self.ask(source, "https://").await),
        };
        let here = match (&own, source) {
            (Some(Answer::Served), _) => return None,
            (Some(Answer::Missing(_)), Source::File(_)) => None,
            (_, Source::File(file)) => {
                Some(cache.reach_file(&file.url, file.digest.as_deref(), self.fetch.verify_tls).await.err()?)
            }
            (_, Source::Image(image)) => Some(cache.reach_image(image, &registries(self.host)).await.err()?),
        };
        let is_missing =
            matches!(own, Some(Answer::Missing(_))) || here == Some(crate::artifacts::Error::Http(404));
        let said = own.and_then(|answer| match answer {
            Answer::Missing(why) | Answer::Failed(why) => Some(format!("on the host: {why}")),
            Answer::Served => None,
        });
        let saw: Vec<String> = said
            .into_iter()
            .chain(here.filter(|_| !is_missing).map(|error| format!("on this machine: {error}")))
            .collect();
        let server = source.server();
        let (plain, authority) = match self.host.crio {
            Some(_) => (
                format!("crio_insecure_registries: [\"{server}\"]"),
                format!("put it in {CONTAINERS_CERT_DIR}/{server}/ca.crt"),
            ),
            None if self.host.docker.is_some() => (
                format!("docker_insecure_registries: [\"{server}\"]"),
                format!("put it in {DOCKER_CERT_DIR}/{server}/ca.crt"),
            ),
            None => (
                format!(
                    "containerd_registries_mirrors:\n  - prefix: \"{server}\"\n    \
                     mirrors: [{{host: \"http://{server}\", capabilities: [pull, resolve]}}]"
                ),
                "name it as `ca` in containerd_registries_mirrors".to_owned(),
            ),
        };
        let finding = match source {
            Source::File(_) if is_missing => Finding::error("download.failed", format!("{server} lacks files that the cluster needs"))
                .fix("put them there, or correct the versions and the *_download_url variables"),
            Source::Image(_) if is_missing => Finding::error("image.missing", format!("{server} lacks images that the cluster needs"))
                .fix("push them, or correct the *_image_repo and *_image_tag variables"),
            Source::Image(_) if self.speaks_plain_http(source, &saw).await => {
                Finding::error("image.registry-plain-http", format!("the registry {server} answers only without TLS"))
                    .fix(format!("give it a certificate, or add this to the inventory:\n{plain}"))
            }
            Source::Image(_) if saw.iter().any(|line| line.contains("certificate")) => {
                Finding::error("image.registry-untrusted", format!("the certificate of the registry {server} is not trusted"))
                    .fix(format!("add its authority to the hosts' trust store, or {authority}"))
            }
            _ => Finding::error(if matches!(source, Source::File(_)) { "download.failed" } else { "image.missing" }, format!("{server} does not serve the hosts or this machine"))
                .fix("let the hosts or this machine reach it, set http_proxy and https_proxy, or point the inventory at a mirror"),
        };
        Some(finding.with_all("saw", saw))
    }

    async fn speaks_plain_http(&self, source: &Source, saw: &[String]) -> bool {
        let handshake_failed =
            saw.iter().any(|line| ["SSL", "TLS", "corrupt message"].iter().any(|word| line.contains(word)));
        handshake_failed && !matches!(self.ask(source, "http://").await, Answer::Failed(_))
    }
}
