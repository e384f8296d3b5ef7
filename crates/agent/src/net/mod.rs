//! Tunnels and probes.

mod dns;
mod echo;
pub mod netlink;
mod tunnel;

use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use kubeplant_protocol::{ErrorKind, Place, Probe, Response};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
pub use tunnel::tunnel;

use crate::error::{Context, Result, error, if_there};
use crate::stream::Stream;

const NAMESPACES: &str = "/run/netns";

/// Moves the calling thread, which must serve no other request, to `place`.
pub fn probe(place: &Place, probe: Probe, stream: &Stream) -> Result<Response> {
    if let Place::Pod(ip) = place {
        enter_pod(*ip)?;
    }
    let deadline = |ms: u32| Instant::now() + Duration::from_millis(ms.into());
    match probe {
        Probe::Serve { at } => echo::serve(at, stream).cannot("listen on", at).map(|()| Response::Done),
        Probe::Echo { to, bytes, timeout_ms } => {
            echo::echo(to, bytes, deadline(timeout_ms)).map(|seen_as| Response::Echoed { seen_as })
        }
        Probe::Resolve { server, name, timeout_ms } => dns::resolve(server, &name, deadline(timeout_ms))
            .cannot("resolve", format!("{name} at {server}"))
            .map(Response::Resolved),
    }
}

fn enter_pod(ip: IpAddr) -> Result<()> {
    for entry in if_there(fs::read_dir(NAMESPACES)).cannot("read", NAMESPACES)?.into_iter().flatten() {
        let path = entry.cannot("read", NAMESPACES)?.path();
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
    Err(error(ErrorKind::NotFound, format!("no network namespace under {NAMESPACES} has the address {ip}")))
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(io::Error::new(io::ErrorKind::TimedOut, "no answer")) } else { Ok(left) }
}
