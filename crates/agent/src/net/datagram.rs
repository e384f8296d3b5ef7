//! Proves that UDP gets from one place to another and back.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use kubeplant_protocol::Response;

use super::{any_like, time_left};
use crate::stream::Stream;

const ASK: &[u8] = b"kubeplant-probe?";
/// Differs from the question, so that two listeners cannot be made to answer each other for ever.
const ANSWER: &[u8] = b"kubeplant-probe!";
const RETRY: Duration = Duration::from_millis(250);

pub fn serve(at: SocketAddr, stream: &Stream) -> io::Result<()> {
    let socket = UdpSocket::bind(at)?;
    socket.set_read_timeout(Some(Duration::from_millis(20)))?;
    stream.answer(Ok(Response::Done));
    let mut buffer = [0; 64];
    while !stream.is_cancelled() {
        if let Ok((count, peer)) = socket.recv_from(&mut buffer)
            && buffer[..count] == *ASK
        {
            socket.send_to(ANSWER, peer).ok();
        }
    }
    Ok(())
}

pub fn echo(to: SocketAddr, deadline: Instant) -> io::Result<()> {
    let socket = UdpSocket::bind(any_like(to))?;
    socket.connect(to)?;
    let mut buffer = [0; 64];
    loop {
        socket.set_read_timeout(Some(time_left(deadline)?.min(RETRY)))?;
        socket.send(ASK)?;
        match socket.recv(&mut buffer) {
            Ok(count) if buffer[..count] == *ANSWER => return Ok(()),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
    }
}
