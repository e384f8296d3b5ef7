//! HTTP over a dialled stream: one shared HTTP/2 connection, or HTTP/1.1 where the server offers no more.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    HeaderMap, Method, Request, StatusCode,
    client::conn::{http1, http2},
    header::{HOST, USER_AGENT},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::Mutex;

use super::{Dial, Error, Io, Result, Tls, tls::Connector, watched::Watched};
use crate::causes;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPTS: u32 = 3;

#[derive(Clone)]
pub(super) struct Transport {
    server: Arc<Server>,
    pub timeout: Duration,
}

struct Server {
    dial: Dial,
    tls: Option<Connector>,
    shared: Mutex<Option<(http2::SendRequest<Full<Bytes>>, Health)>>,
}

#[derive(Clone, Default)]
struct Health {
    failure: Arc<OnceLock<Error>>,
    suspect: Arc<AtomicBool>,
}

enum Sender {
    Single(http1::SendRequest<Full<Bytes>>),
    Shared(http2::SendRequest<Full<Bytes>>),
}

/// Retires a connection unless its request ends in an answer: a dead tunnel shows only as silence.
struct Unanswered<'a>(Option<&'a AtomicBool>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(suspect) = self.0 {
            suspect.store(true, Relaxed);
        }
    }
}

pub(super) struct Call<'a> {
    pub method: Method,
    pub path: &'a str,
    pub headers: &'a [(&'static str, &'static str)],
    pub body: Bytes,
    /// Whether it does no harm if the server carries this out twice.
    pub repeatable: bool,
}

pub(super) struct Answer {
    pub status: StatusCode,
    /// Headers and trailers.
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn refusal(&self, message: &str) -> Error {
        let message = match message.trim() {
            "" => self.status.canonical_reason().unwrap_or("no reason given"),
            message => message,
        };
        Error::Status { code: self.status.as_u16(), message: message.to_owned() }
    }
}

impl Transport {
    /// The server must speak HTTP/2 from the first byte.
    pub fn plain(dial: Dial) -> Self {
        Self::new(dial, None)
    }

    pub fn secure(dial: Dial, tls: &Tls) -> Result<Self> {
        Ok(Self::new(dial, Some(Connector::new(tls)?)))
    }

    fn new(dial: Dial, tls: Option<Connector>) -> Self {
        Self { server: Arc::new(Server { dial, tls, shared: Mutex::default() }), timeout: DEFAULT_TIMEOUT }
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { server: self.server.clone(), timeout }
    }

    /// The timeout covers dialling, the request and the whole answer.
    pub async fn send(&self, call: &Call<'_>) -> Result<Answer> {
        tokio::time::timeout(self.timeout, self.server.send(call)).await.unwrap_or(Err(Error::TimedOut))
    }
}

impl Server {
    async fn send(&self, call: &Call<'_>) -> Result<Answer> {
        let mut attempt = 1;
        loop {
            let (sender, health, reused) = self.connection().await?;
            let request = self.request(call, &sender)?;
            let mut unanswered = Unanswered(Some(&health.suspect));
            let (error, unsent) = match exchange(sender, request).await {
                Ok(answer) => {
                    unanswered.0 = None;
                    return Ok(answer);
                }
                Err(failure) => failure,
            };
            let again = unsent || turned_away(&error) || (reused && call.repeatable);
            match health.failure.get() {
                Some(failure @ Error::Tls(_)) => return Err(failure.clone()),
                _ if again && attempt < ATTEMPTS => attempt += 1,
                Some(failure) => return Err(failure.clone()),
                None => return Err(Error::Connect(causes::describe(&error))),
            }
        }
    }

    /// Also says whether the connection was there already.
    async fn connection(&self) -> Result<(Sender, Health, bool)> {
        let mut shared = self.shared.lock().await;
        shared.take_if(|(sender, health)| sender.is_closed() || health.suspect.load(Relaxed));
        if let Some((sender, health)) = shared.clone() {
            return Ok((Sender::Shared(sender), health, true));
        }

        let stream = (self.dial)().await.map_err(|error| Error::Connect(causes::describe(&error)))?;
        let (stream, multiplexed): (Box<dyn Io>, bool) = match &self.tls {
            None => (stream, true),
            Some(tls) => {
                let stream = tls.connect(stream).await?;
                let multiplexed = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                (Box::new(stream), multiplexed)
            }
        };
        let health = Health::default();
        let io = TokioIo::new(Watched::new(stream, health.failure.clone()));
        let failed = |error: hyper::Error| {
            health.failure.get().cloned().unwrap_or_else(|| Error::Connect(causes::describe(&error)))
        };
        // A connection's errors reach the requests that use it, so its task is left to run alone.
        let sender = if multiplexed {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await.map_err(failed)?;
            tokio::spawn(connection);
            *shared = Some((sender.clone(), health.clone()));
            Sender::Shared(sender)
        } else {
            let (sender, connection) = http1::handshake(io).await.map_err(failed)?;
            tokio::spawn(connection);
            Sender::Single(sender)
        };
        Ok((sender, health, false))
    }

    fn request(&self, call: &Call, sender: &Sender) -> Result<Request<Full<Bytes>>> {
        let invalid = |why: &str| Error::Other(format!("cannot request `{}`: {why}", call.path));
        if !call.path.starts_with('/') {
            return Err(invalid("a path starts with a slash"));
        }
        let (scheme, host) =
            self.tls.as_ref().map_or(("http", "localhost".into()), |tls| ("https", tls.host()));
        let mut request = match sender {
            Sender::Single(_) => Request::builder().uri(call.path).header(HOST, host),
            Sender::Shared(_) => Request::builder().uri(format!("{scheme}://{host}{}", call.path)),
        };
        for (name, value) in call.headers {
            request = request.header(*name, *value);
        }
        request
            .method(&call.method)
            .header(USER_AGENT, concat!("kubeplant/", env!("CARGO_PKG_VERSION")))
            .body(Full::new(call.body.clone()))
            .map_err(|error| invalid(&error.to_string()))
    }
}

/// A failure comes with whether the request is known never to have left.
async fn exchange(sender: Sender, request: Request<Full<Bytes>>) -> Result<Answer, (hyper::Error, bool)> {
    let response = match sender {
        Sender::Single(mut sender) => sender.try_send_request(request).await,
        Sender::Shared(mut sender) => sender.try_send_request(request).await,
    };
    let response = response.map_err(|mut error| {
        let unsent = error.take_message().is_some();
        (error.into_error(), unsent)
    })?;
    let (mut head, body) = response.into_parts();
    let body = body.collect().await.map_err(|error| (error, false))?;
    head.headers.extend(body.trailers().cloned().unwrap_or_default());
    Ok(Answer { status: head.status, headers: head.headers, body: body.to_bytes() })
}

/// Whether the server promised that it did not start on the request, as it does when it shuts down.
fn turned_away(error: &hyper::Error) -> bool {
    causes::chain(error).filter_map(|cause| cause.downcast_ref::<h2::Error>()).any(|error| {
        error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}
