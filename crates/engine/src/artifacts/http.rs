//! GET requests, through the operator's proxy and with the system's authorities.

use std::{collections::HashMap, net::IpAddr, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::percent_decode_str;
use reqwest::{
    Client, Response, Url,
    header::{ACCEPT, AUTHORIZATION, HeaderValue, LOCATION},
    redirect::Policy,
};
use tokio::sync::Mutex;

use super::{Error, Result};
use crate::causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const REDIRECTS: usize = 10;

/// `Authorization` headers by origin, so that none follows a redirect to another server.
#[derive(Default)]
pub struct Credentials(HashMap<String, HeaderValue>);

impl Credentials {
    pub fn basic(&mut self, url: &Url, username: &[u8], password: &[u8]) -> Result<()> {
        self.set(url, format!("Basic {}", BASE64_STANDARD.encode([username, password].join(&b':'))))
    }

    pub fn set(&mut self, url: &Url, header: String) -> Result<()> {
        let mut header = HeaderValue::try_from(header)
            .map_err(|_| Error::Other("the credential has characters that HTTP does not allow".into()))?;
        header.set_sensitive(true);
        self.0.insert(origin(url), header);
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route {
    verify_tls: bool,
    /// A proxy's loopback is not ours.
    direct: bool,
}

#[derive(Default)]
pub struct Http(Mutex<HashMap<Route, Client>>);

impl Http {
    /// Follows redirects, and returns the last response whatever its status.
    pub async fn get(
        &self,
        url: Url,
        accept: &str,
        credentials: &Credentials,
        verify_tls: bool,
    ) -> Result<Response> {
        let (first, mut url) = (origin(&url), url);
        for _ in 0..=REDIRECTS {
            let client = self.client(Route { verify_tls, direct: is_loopback(&url) }).await?;
            let mut request = client.get(url.clone()).header(ACCEPT, accept);
            if let Some(header) = credentials.0.get(&origin(&url)) {
                request = request.header(AUTHORIZATION, header);
            }
            let response = request.send().await.map_err(|error| {
                let here = origin(&url);
                let redirect = if here == first { String::new() } else { format!("redirected to {here}: ") };
                let proxy =
                    proxy(&url).map(|proxy| format!("through the proxy {proxy}: ")).unwrap_or_default();
                Error::Other(format!("{redirect}{proxy}{}", failure(error)))
            })?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok(response) };
            url = url
                .join(&String::from_utf8_lossy(location.as_bytes()))
                .map_err(|error| Error::Other(format!("cannot follow a redirect: {error}")))?;
        }
        Err(Error::Other(format!("more than {REDIRECTS} redirects")))
    }

    async fn client(&self, route: Route) -> Result<Client> {
        let mut clients = self.0.lock().await;
        if let Some(client) = clients.get(&route) {
            return Ok(client.clone());
        }
        let builder = || {
            let builder = Client::builder()
                .user_agent(concat!("kubeplant/", env!("CARGO_PKG_VERSION")))
                .redirect(Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(STALL_TIMEOUT)
                .tls_danger_accept_invalid_certs(!route.verify_tls);
            if route.direct { builder.no_proxy() } else { builder }
        };
        // A system with no authorities can still use plain HTTP. HTTPS then fails with an unknown issuer.
        let client = builder().build().or_else(|_| builder().tls_certs_only([]).build()).map_err(failure)?;
        clients.insert(route, client.clone());
        Ok(client)
    }
}

/// Takes `user:password@` out of a URL.
pub fn split_credentials(url: &str) -> Result<(Url, Credentials)> {
    let mut url = Url::parse(url).map_err(|error| Error::Other(format!("the URL is not valid: {error}")))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(Error::Other("the URL starts with neither http:// nor https://".into()));
    }
    let mut credentials = Credentials::default();
    if !url.username().is_empty() || url.password().is_some() {
        let decoded = |text| percent_decode_str(text).collect::<Vec<_>>();
        credentials.basic(&url, &decoded(url.username()), &decoded(url.password().unwrap_or_default()))?;
        // These fail only for URLs with no host.
        let _ = (url.set_username(""), url.set_password(None));
    }
    Ok((url, credentials))
}

/// The scheme, host and port: the part of a URL that is safe to show.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// The host of the proxy that the environment names for `url`.
fn proxy(url: &Url) -> Option<String> {
    let proxy = Matcher::from_env().intercept(&origin(url).parse().ok()?).filter(|_| !is_loopback(url))?;
    proxy.uri().host().map(str::to_owned)
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub fn success(response: Response) -> Result<Response> {
    if response.status().is_success() { Ok(response) } else { Err(Error::Http(response.status().as_u16())) }
}

/// The next piece of a body of which `left` more bytes are allowed.
pub async fn chunk(response: &mut Response, left: &mut u64) -> Result<Option<Bytes>> {
    let Some(chunk) = response.chunk().await.map_err(failure)? else { return Ok(None) };
    let too_long = || Error::Other("the server sent more bytes than expected".into());
    *left = left.checked_sub(chunk.len() as u64).ok_or_else(too_long)?;
    Ok(Some(chunk))
}

pub async fn body(mut response: Response, mut limit: u64) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = chunk(&mut response, &mut limit).await? {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn failure(error: reqwest::Error) -> Error {
    Error::Other(match (error.is_timeout(), error.is_connect()) {
        (true, true) => format!("timed out while connecting (the limit is {} s)", CONNECT_TIMEOUT.as_secs()),
        (true, false) => format!("timed out waiting for data (the limit is {} s)", STALL_TIMEOUT.as_secs()),
        _ => causes::describe(&error.without_url()),
    })
}
