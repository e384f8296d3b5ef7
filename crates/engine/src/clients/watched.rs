//! A stream that remembers why it broke.
//!
//! In TLS 1.3 a server refuses a client's certificate only after the client has finished its handshake.
//! By the time that refusal has passed through HTTP/2, all that is left of it is "connection closed".

use std::{
    io,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Error, Io, tls};

pub(super) struct Watched {
    stream: Box<dyn Io>,
    failure: Arc<OnceLock<Error>>,
    heard_from_server: bool,
}

impl Watched {
    pub fn new(stream: Box<dyn Io>, failure: Arc<OnceLock<Error>>) -> Self {
        Self { stream, failure, heard_from_server: false }
    }

    fn after_write<T>(&mut self, cx: &mut Context, outcome: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if let Poll::Ready(Err(error)) = &outcome {
            if !self.heard_from_server {
                // Its reason for hanging up may still be on the way.
                let _ = ready!(Pin::new(&mut *self).poll_read(cx, &mut ReadBuf::new(&mut [0])));
            }
            self.failure.get_or_init(|| tls::classify(error));
        }
        outcome
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.heard_from_server |= outcome.is_ready();
        if let Poll::Ready(Err(error)) = &outcome {
            self.failure.get_or_init(|| tls::classify(error));
        }
        outcome
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.after_write(cx, outcome)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_flush(cx);
        self.after_write(cx, outcome)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
