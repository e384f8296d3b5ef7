//! One question to a DNS server. See RFC 1035, section 4.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use super::{any_like, netlink, time_left};

const A: u8 = 1;
const AAAA: u8 = 28;
const RESEND: Duration = Duration::from_millis(500);

pub fn resolve(server: SocketAddr, name: &str, deadline: Instant) -> io::Result<Vec<IpAddr>> {
    let question = question(name, if server.is_ipv4() { A } else { AAAA })?;
    let mut buffer = [0; 4096];
    // Each try has a port of its own: conntrack would send one port's packets the same dead way again.
    // Earlier sockets stay open, since their answers may only be slow.
    let mut sockets = Vec::new();
    loop {
        let wait = time_left(deadline)?.min(RESEND);
        let socket = UdpSocket::bind(any_like(server))?;
        socket.connect(server)?;
        socket.send(&question)?;
        socket.set_read_timeout(Some(wait))?;
        sockets.push(socket);
        for socket in sockets.iter().rev() {
            match socket.recv(&mut buffer) {
                Ok(length) if length >= 12 && buffer[..2] == question[..2] => {
                    return answer(&buffer[..length]);
                }
                Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => return Err(cause),
                _ => socket.set_nonblocking(true)?,
            }
        }
    }
}

fn question(name: &str, kind: u8) -> io::Result<Vec<u8>> {
    let id = RandomState::new().hash_one(name) as u16;
    let mut message = [&id.to_be_bytes()[..], &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0]].concat();
    for label in name.strip_suffix('.').unwrap_or(name).split('.') {
        if label.is_empty() || label.len() > 63 || name.len() > 254 {
            return Err(io::Error::other("it is not a DNS name"));
        }
        message.push(label.len() as u8);
        message.extend(label.as_bytes());
    }
    message.extend([0, 0, kind, 0, 1]);
    Ok(message)
}

fn answer(message: &[u8]) -> io::Result<Vec<IpAddr>> {
    match message[3] & 0xf {
        0 => addresses(message).ok_or_else(|| io::Error::other("the answer is malformed")),
        2 => Err(io::Error::other("the server answered SERVFAIL")),
        3 => Ok(Vec::new()),
        5 => Err(io::Error::new(io::ErrorKind::ConnectionRefused, "the server answered REFUSED")),
        code => Err(io::Error::other(format!("the server answered with error {code}"))),
    }
}

fn addresses(message: &[u8]) -> Option<Vec<IpAddr>> {
    let number = |at: usize| Some(usize::from(u16::from_be_bytes(*message.get(at..)?.first_chunk()?)));
    let after_name = |mut at: usize| loop {
        match *message.get(at)? {
            0 => return Some(at + 1),
            0xc0.. => return Some(at + 2),
            length => at += 1 + usize::from(length),
        }
    };
    let (mut at, mut found) = (12, Vec::new());
    for _ in 0..number(4)? {
        at = after_name(at)? + 4;
    }
    for _ in 0..number(6)? {
        at = after_name(at)?;
        let data = message.get(at + 10..at + 10 + number(at + 8)?)?;
        if [A, AAAA].map(usize::from).contains(&number(at)?) {
            found.push(netlink::ip(data)?);
        }
        at += 10 + data.len();
    }
    Some(found)
}
