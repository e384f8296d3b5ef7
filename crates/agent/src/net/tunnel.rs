//! Relays a stream to a socket.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use kubeplant_protocol::wire::CHUNK;
use kubeplant_protocol::{Endpoint, Response};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{Shutdown, shutdown};

use crate::error::{Context, Result};
use crate::stream::Stream;

const CONNECT: Duration = Duration::from_secs(10);

pub fn tunnel(endpoint: &Endpoint, stream: &Stream) -> Result<()> {
    let socket: OwnedFd = match endpoint {
        Endpoint::Tcp(address) => TcpStream::connect_timeout(address, CONNECT)
            .and_then(|socket| socket.set_nodelay(true).map(|()| socket.into()))
            .cannot("connect to", address)?,
        Endpoint::Unix(path) => UnixStream::connect(path).cannot("connect to", path)?.into(),
    };
    relay(&socket.into(), stream).cannot("open", "a tunnel")
}

fn relay(socket: &File, mut stream: &Stream) -> io::Result<()> {
    set_socket_timeout(socket, Timeout::Send, Some(Duration::from_millis(500)))?;
    let handle = socket.try_clone()?;
    stream.on_cancel(move || {
        let _ = shutdown(handle, Shutdown::Read);
    });
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            let _ = forward(stream, socket);
            let _ = shutdown(socket, Shutdown::Write);
        })?;
        stream.answer(Ok(Response::Done));
        match io::copy(&mut BufReader::with_capacity(CHUNK, socket), &mut stream) {
            Ok(_) => stream.end(),
            Err(_) => stream.cancel(),
        }
        Ok(())
    })
}

/// What was written before the stream was dropped is still delivered, unless the peer has stopped reading.
fn forward(mut stream: &Stream, mut socket: &File) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        let count = stream.read(&mut buffer)?;
        let mut rest = &buffer[..count];
        while !rest.is_empty() {
            match socket.write(rest) {
                Ok(written) => rest = &rest[written..],
                Err(cause)
                    if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                {
                    stream.proceed()?;
                }
                Err(cause) => return Err(cause),
            }
        }
        if count == 0 {
            return Ok(());
        }
    }
}
