//! Proves that bytes get from one place to another and back.
//!
//! The server says [`HELLO`] and the client's address on one line, then returns all that it receives.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use super::time_left;
use crate::error::{Context, Result};
use crate::stream::Stream;

const HELLO: &str = "kubeplant-echo ";

/// Several packets of any MTU, yet few enough bytes for the sockets' buffers.
const BLOCK: usize = 32 << 10;

pub fn serve(at: SocketAddr, stream: &Stream) -> io::Result<()> {
    super::listen(at, stream, |socket, peer| reflect(socket, peer).map(drop))
}

fn reflect(mut socket: &TcpStream, peer: SocketAddr) -> io::Result<u64> {
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(Duration::from_secs(60)))?;
    socket.set_write_timeout(Some(Duration::from_secs(60)))?;
    socket.write_all(format!("{HELLO}{}\n", peer.ip().to_canonical()).as_bytes())?;
    io::copy(&mut { socket }, &mut socket)
}

pub fn echo(to: SocketAddr, bytes: u32, deadline: Instant) -> Result<IpAddr> {
    let socket = time_left(deadline)
        .and_then(|left| TcpStream::connect_timeout(&to, left))
        .cannot("connect to", to)?;
    let mut socket = Timed { socket, deadline };
    let seen_as = hello(&mut socket).cannot("get a greeting from", to)?;
    exchange(&mut socket, bytes as usize).cannot("exchange", format!("{bytes} bytes with {to}"))?;
    Ok(seen_as)
}

fn hello(socket: &mut Timed) -> io::Result<IpAddr> {
    let (mut line, mut byte) = (String::new(), [0]);
    while line.len() < 80 && !line.ends_with('\n') {
        socket.read_exact(&mut byte)?;
        line.push(byte[0].into());
    }
    let address = line.strip_prefix(HELLO).and_then(|address| address.trim_end().parse().ok());
    address.ok_or_else(|| io::Error::other("another program answered"))
}

fn exchange(socket: &mut Timed, bytes: usize) -> io::Result<()> {
    socket.socket.set_nodelay(true)?;
    let sent: Vec<_> = (0..BLOCK).map(|index| (index % 251) as u8).collect();
    let mut received = vec![0; BLOCK];
    for offset in (0..bytes).step_by(BLOCK) {
        let count = BLOCK.min(bytes - offset);
        socket.socket.set_write_timeout(Some(time_left(socket.deadline)?))?;
        socket.socket.write_all(&sent[..count]).map_err(timed_out)?;
        socket.read_exact(&mut received[..count])?;
        if received[..count] != sent[..count] {
            return Err(io::Error::other("other bytes came back"));
        }
    }
    Ok(())
}

struct Timed {
    socket: TcpStream,
    deadline: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(Some(time_left(self.deadline)?))?;
        match self.socket.read(buffer).map_err(timed_out)? {
            0 => Err(io::Error::new(io::ErrorKind::ConnectionReset, "the other end closed the connection")),
            count => Ok(count),
        }
    }
}

fn timed_out(cause: io::Error) -> io::Error {
    match cause.kind() {
        io::ErrorKind::WouldBlock => io::Error::new(io::ErrorKind::TimedOut, "no answer"),
        _ => cause,
    }
}
