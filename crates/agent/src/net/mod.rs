//! Tunnels and probes.

mod datagram;
mod dns;
mod echo;
pub mod netlink;
mod packets;
mod tunnel;

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use kubeplant_protocol::{ErrorKind, Place, Probe, Response};
use rustix::net::{Shutdown, shutdown};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
pub use tunnel::tunnel;

use crate::error::{Context, Result, error, if_there};
use crate::stream::Stream;

const NAMESPACES: [&str; 2] = ["/run/netns", "/run/docker/netns"];

/// Moves the calling thread, which must serve no other request, to `place`.
pub fn probe(place: &Place, probe: Probe, stream: &Stream) -> Result<Response> {
    if let Place::Pod(ip) = place {
        enter_pod(*ip)?;
    }
    let deadline = |ms: u32| Instant::now() + Duration::from_millis(ms.into());
    let done = |result: Result<()>| result.map(|()| Response::Done);
    match probe {
        Probe::Serve { at } => done(echo::serve(at, stream).cannot("listen on", at)),
        Probe::Echo { to, bytes, timeout_ms } => {
            echo::echo(to, bytes, deadline(timeout_ms)).map(|seen_as| Response::Echoed { seen_as })
        }
        Probe::Connect { to, timeout_ms } => done(
            TcpStream::connect_timeout(&to, Duration::from_millis(timeout_ms.into()))
                .map(drop)
                .cannot("connect to", to),
        ),
        Probe::ServeUdp { at } => done(datagram::serve(at, stream).cannot("listen on", at)),
        Probe::EchoUdp { to, timeout_ms } => {
            done(datagram::echo(to, deadline(timeout_ms)).cannot("reach", to))
        }
        Probe::Watch { ports, ipv4 } => {
            done(packets::watch(&ports, ipv4, stream).cannot("watch", "the network"))
        }
        Probe::SendAs { source, to, via } => done(packets::send_as(source, to, via).cannot("send to", via)),
        Probe::Resolve { server, name, timeout_ms } => dns::resolve(server, &name, deadline(timeout_ms))
            .cannot("resolve", format!("{name} at {server}"))
            .map(Response::Resolved),
    }
}

/// Answers once it listens, and gives each connection a thread until the stream is dropped.
pub fn listen(
    at: SocketAddr,
    stream: &Stream,
    serve: impl Fn(&TcpStream, SocketAddr) -> io::Result<()> + Clone + Send + 'static,
) -> io::Result<()> {
    let listener = TcpListener::bind(at)?;
    // Every host of a large cluster may connect at once.
    rustix::net::listen(&listener, 4096)?;
    let handle = listener.try_clone()?;
    stream.on_cancel(move || {
        let _ = shutdown(handle, Shutdown::Both);
    });
    stream.answer(Ok(Response::Done));
    while !stream.is_cancelled() {
        let serve = serve.clone();
        match listener.accept() {
            Ok((socket, peer)) => drop(thread::Builder::new().spawn(move || serve(&socket, peer))?),
            Err(_) => thread::sleep(Duration::from_millis(10)),
        }
    }
    Ok(())
}

fn enter_pod(ip: IpAddr) -> Result<()> {
    let mut entries = Vec::new();
    for directory in NAMESPACES {
        entries.extend(if_there(fs::read_dir(directory)).cannot("read", directory)?.into_iter().flatten());
    }
    for entry in entries {
        let path = entry.cannot("list", "the network namespaces")?.path();
        let Some(file) = if_there(File::open(&path)).cannot("open", path.display())? else { continue };
        match move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network)) {
            // A pod that is starting or stopping has a plain file here.
            Err(rustix::io::Errno::INVAL) => continue,
            result => result.cannot("enter", path.display())?,
        }
        let links = netlink::links().cannot("list the links of", path.display())?;
        if links.values().flat_map(|link| &link.addresses).any(|address| address.ip == ip) {
            return Ok(());
        }
    }
    Err(error(ErrorKind::NotFound, format!("no pod's network namespace has the address {ip}")))
}

/// Any address and port of the peer's family.
fn any_like(peer: SocketAddr) -> SocketAddr {
    if peer.is_ipv4() { (Ipv4Addr::UNSPECIFIED, 0).into() } else { (Ipv6Addr::UNSPECIFIED, 0).into() }
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(io::Error::new(io::ErrorKind::TimedOut, "no answer")) } else { Ok(left) }
}
