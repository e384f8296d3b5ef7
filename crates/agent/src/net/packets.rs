//! Sees packets before the host's firewall does, and sends them under other addresses than the host's.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use kubeplant_protocol::Response;
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

use crate::stream::Stream;

const ETHERTYPE_IPV4: u16 = 0x0800;
const ETHERTYPE_IPV6: u16 = 0x86dd;
/// Without extension headers, which no probe has.
const IPV6_HEADER: u8 = 40;
const TCP: u8 = 6;
const UDP: u8 = 17;
const RAW: i32 = 255;
/// Enough for the longest IP header and the ports after it.
const SNAP: usize = 64;
/// A host under a flood must not fill the connection with it.
const MOST_ARRIVALS: usize = 20_000;

/// A classic BPF program that passes UDP, and the first packet of a TCP connection, to one of `ports`.
fn filter(ports: &[u16], ipv4: bool) -> Vec<SockFilter> {
    const LOAD_HEADER_LENGTH: u16 = 0xb1;
    const SET_HEADER_LENGTH: u16 = 0x01;
    const LOAD_BYTE: u16 = 0x30;
    const LOAD_BYTE_AFTER_HEADER: u16 = 0x50;
    const LOAD_SHORT_AFTER_HEADER: u16 = 0x48;
    const AND: u16 = 0x54;
    const IF_EQUAL: u16 = 0x15;
    const RETURN: u16 = 0x06;
    const SYN: u32 = 0x02;
    const SYN_ACK: u32 = 0x12;
    let (length, protocol_at) = match ipv4 {
        true => (SockFilter::new(LOAD_HEADER_LENGTH, 0, 0, 0), 9),
        false => (SockFilter::new(SET_HEADER_LENGTH, 0, 0, IPV6_HEADER.into()), 6),
    };
    let mut program = vec![
        length,
        SockFilter::new(LOAD_BYTE, 0, 0, protocol_at),
        SockFilter::new(IF_EQUAL, 5, 0, UDP.into()),
        SockFilter::new(IF_EQUAL, 0, 3, TCP.into()),
        SockFilter::new(LOAD_BYTE_AFTER_HEADER, 0, 0, 13),
        SockFilter::new(AND, 0, 0, SYN_ACK),
        SockFilter::new(IF_EQUAL, 1, 0, SYN),
        SockFilter::new(RETURN, 0, 0, 0),
        SockFilter::new(LOAD_SHORT_AFTER_HEADER, 0, 0, 2),
    ];
    for port in ports {
        program.extend([
            SockFilter::new(IF_EQUAL, 0, 1, (*port).into()),
            SockFilter::new(RETURN, 0, 0, SNAP as u32),
        ]);
    }
    program.push(SockFilter::new(RETURN, 0, 0, 0));
    program
}

/// A packet's source, and the port that it is for.
fn arrival(packet: &[u8], ipv4: bool) -> Option<SocketAddr> {
    let (header, source) = match ipv4 {
        true => ((packet.first()? & 0xf) * 4, packet.get(12..16)?),
        false => (IPV6_HEADER, packet.get(8..24)?),
    };
    let header = usize::from(header);
    let port = u16::from_be_bytes(packet.get(header + 2..header + 4)?.try_into().ok()?);
    Some(SocketAddr::new(super::netlink::ip(source)?, port))
}

pub fn watch(ports: &[u16], ipv4: bool, mut stream: &Stream) -> io::Result<()> {
    let ethertype = if ipv4 { ETHERTYPE_IPV4 } else { ETHERTYPE_IPV6 };
    let socket =
        Socket::new(Domain::PACKET, Type::DGRAM, Some(Protocol::from(i32::from(ethertype.to_be()))))?;
    socket.attach_filter(&filter(ports, ipv4))?;
    socket.set_read_timeout(Some(Duration::from_millis(250)))?;
    stream.answer(Ok(Response::Done));
    let (mut packet, mut seen) = ([0; SNAP], HashSet::new());
    while !stream.is_cancelled() && seen.len() < MOST_ARRIVALS {
        let Ok(count) = (&socket).read(&mut packet) else { continue };
        // Packets from before the filter was attached are still queued.
        if let Some(arrival) = arrival(&packet[..count], ipv4)
            .filter(|arrival| ports.contains(&arrival.port()) && seen.insert(*arrival))
        {
            stream.write_all(format!("{arrival}\n").as_bytes())?;
        }
    }
    Ok(())
}

/// With a header of our own, the kernel takes the address that is sent to as the next hop.
pub fn send_as(source: IpAddr, to: SocketAddr, via: IpAddr) -> io::Result<()> {
    let udp = |checksum: u16| [to.port(), to.port(), 8, checksum].map(u16::to_be_bytes).concat();
    // One hop to live keeps `via` from passing it on.
    let packet = match (source, to.ip()) {
        // The kernel fills in the length, the id and the checksum.
        (IpAddr::V4(source), IpAddr::V4(to)) => {
            [[[0x45, 0, 0, 0], [0; 4], [1, UDP, 0, 0], source.octets(), to.octets()].concat(), udp(0)]
                .concat()
        }
        (IpAddr::V6(source), IpAddr::V6(to)) => {
            let ends = [source.octets(), to.octets()].concat();
            let sum = checksum(&[&ends[..], &[0, 8, 0, UDP], &udp(0)].concat());
            [&[0x60, 0, 0, 0, 0, 8, UDP, 1][..], &ends, &udp(sum)].concat()
        }
        _ => return Err(io::Error::other("the addresses are of two families")),
    };
    let via = SocketAddr::new(via, 0);
    let socket = Socket::new(Domain::for_address(via), Type::RAW, Some(Protocol::from(RAW)))?;
    socket.send_to(&packet, &via.into()).map(drop)
}

/// UDP's, as in RFC 768. It is never 0.
fn checksum(bytes: &[u8]) -> u16 {
    let sum: u32 = bytes.chunks_exact(2).map(|pair| u32::from(u16::from_be_bytes([pair[0], pair[1]]))).sum();
    0xffff - (sum % 0xffff) as u16
}
