//! A stream that remembers why it broke.
//!
//! In TLS 1.3 a server refuses a client's certificate only after the client has finished its handshake.
//! By the time that refusal has passed through HTTP/2, all that is left of it is "connection closed".

use std::{
    io,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Error, Io, tls};

pub(super) struct Watched {
    pub stream: Box<dyn Io>,
    pub failure: Arc<OnceLock<Error>>,
}

impl Watched {
    fn after_write<T>(&mut self, cx: &mut Context, outcome: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if let Poll::Ready(Err(error)) = &outcome {
            // The server may have said why before it hung up.
            let _ = Pin::new(&mut *self).poll_read(cx, &mut ReadBuf::new(&mut [0]));
            self.failure.get_or_init(|| tls::classify(error));
        }
        outcome
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_read(cx, buffer);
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
