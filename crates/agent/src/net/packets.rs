//! Sees IPv4 packets before the host's firewall does, and sends them under other addresses than the host's.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use kubeplant_protocol::Response;
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

use crate::stream::Stream;

const ETHERTYPE_IPV4: u16 = 0x0800;
const TCP: u8 = 6;
const UDP: u8 = 17;
const RAW: i32 = 255;
/// Enough for the longest IP header and the ports after it.
const SNAP: usize = 64;
/// A host under a flood must not fill the connection with it.
const MOST_ARRIVALS: usize = 20_000;

/// A classic BPF program that passes UDP, and the first packet of a TCP connection, to one of `ports`.
fn filter(ports: &[u16]) -> Vec<SockFilter> {
    const LOAD_HEADER_LENGTH: u16 = 0xb1;
    const LOAD_BYTE: u16 = 0x30;
    const LOAD_BYTE_AFTER_HEADER: u16 = 0x50;
    const LOAD_SHORT_AFTER_HEADER: u16 = 0x48;
    const AND: u16 = 0x54;
    const IF_EQUAL: u16 = 0x15;
    const RETURN: u16 = 0x06;
    const SYN: u32 = 0x02;
    const SYN_ACK: u32 = 0x12;
    let mut program = vec![
        SockFilter::new(LOAD_HEADER_LENGTH, 0, 0, 0),
        SockFilter::new(LOAD_BYTE, 0, 0, 9),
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
fn arrival(packet: &[u8]) -> Option<SocketAddrV4> {
    let header = usize::from(packet.first()? & 0xf) * 4;
    let source: [u8; 4] = packet.get(12..16)?.try_into().ok()?;
    let port = u16::from_be_bytes(packet.get(header + 2..header + 4)?.try_into().ok()?);
    Some(SocketAddrV4::new(source.into(), port))
}

pub fn watch(ports: &[u16], mut stream: &Stream) -> io::Result<()> {
    let socket =
        Socket::new(Domain::PACKET, Type::DGRAM, Some(Protocol::from(i32::from(ETHERTYPE_IPV4.to_be()))))?;
    socket.attach_filter(&filter(ports))?;
    socket.set_read_timeout(Some(Duration::from_millis(20)))?;
    stream.answer(Ok(Response::Done));
    let (mut packet, mut seen) = ([0; SNAP], HashSet::new());
    while !stream.is_cancelled() && seen.len() < MOST_ARRIVALS {
        let Ok(count) = (&socket).read(&mut packet) else { continue };
        // Packets from before the filter was attached are still queued.
        if let Some(arrival) = arrival(&packet[..count])
            .filter(|arrival| ports.contains(&arrival.port()) && seen.insert(*arrival))
        {
            stream.write_all(format!("{arrival}\n").as_bytes())?;
        }
    }
    Ok(())
}

/// With a header of our own, the kernel takes the address that is sent to as the next hop.
pub fn send_as(source: Ipv4Addr, to: SocketAddrV4, via: Ipv4Addr) -> io::Result<()> {
    // The kernel fills in the length, the id and the checksum. One hop to live keeps `via` from passing it on.
    let ip = [[0x45, 0, 0, 0], [0; 4], [1, UDP, 0, 0], source.octets(), to.ip().octets()].concat();
    let udp = [to.port(), to.port(), 8, 0].map(u16::to_be_bytes).concat();
    let socket = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::from(RAW)))?;
    socket.send_to(&[ip, udp].concat(), &SocketAddrV4::new(via, 0).into()).map(drop)
}
