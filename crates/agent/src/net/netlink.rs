//! Links, addresses and routes of the calling thread's network namespace. See rtnetlink(7).

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use kubeplant_protocol::{Address, Link, Route};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};

const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST_DUMP: u16 = 0x301;
const NLM_F_DUMP_INTR: u16 = 0x10;
const RTM_GETLINK: u16 = 18;
const RTM_GETADDR: u16 = 22;
const RTM_GETROUTE: u16 = 26;
const IFF_UP: u32 = 1;
const IFLA_ADDRESS: u16 = 1;
const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;
const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_F_SECONDARY: u8 = 1;
const RTA_DST: u16 = 1;
const RTA_OIF: u16 = 4;
const RTA_GATEWAY: u16 = 5;
const RTA_PRIORITY: u16 = 6;
const RTA_PREFSRC: u16 = 7;
const RTA_MULTIPATH: u16 = 9;
const RTA_VIA: u16 = 18;
const RT_TABLE_MAIN: u8 = 254;
const RTN_UNICAST: u8 = 1;
const RTM_F_CLONED: u32 = 0x200;

/// The links, by index.
pub fn links() -> io::Result<BTreeMap<u32, Link>> {
    let mut links: BTreeMap<_, _> =
        dump(RTM_GETLINK, 16)?.iter().filter_map(|message| link(message)).collect();
    let mut addresses: Vec<_> = dump(RTM_GETADDR, 8)?.iter().filter_map(|message| address(message)).collect();
    addresses.sort_by_key(|(_, secondary, _)| *secondary);
    for (index, _, address) in addresses {
        links.entry(index).and_modify(|link| link.addresses.push(address));
    }
    Ok(links)
}

/// A route with several next hops is listed once for each.
pub fn routes(links: &BTreeMap<u32, Link>) -> io::Result<Vec<Route>> {
    Ok(dump(RTM_GETROUTE, 12)?.iter().filter_map(|message| route(message, links)).flatten().collect())
}

pub fn ip(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

fn link(message: &[u8]) -> Option<(u32, Link)> {
    let get = |kind| attribute(message.get(16..)?, kind);
    let mac: Vec<_> =
        get(IFLA_ADDRESS).unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect();
    let link = Link {
        name: String::from_utf8_lossy(get(IFLA_IFNAME)?).trim_end_matches('\0').into(),
        mtu: u32_at(get(IFLA_MTU)?, 0)?,
        up: u32_at(message, 8)? & IFF_UP != 0,
        mac: mac.join(":"),
        addresses: Vec::new(),
    };
    Some((u32_at(message, 4)?, link))
}

fn address(message: &[u8]) -> Option<(u32, bool, Address)> {
    let get = |kind| attribute(message.get(8..)?, kind);
    let ip = ip(get(IFA_LOCAL).or(get(IFA_ADDRESS))?)?;
    Some((u32_at(message, 4)?, message[2] & IFA_F_SECONDARY != 0, Address { ip, prefix: message[1] }))
}

fn route(message: &[u8], links: &BTreeMap<u32, Link>) -> Option<Vec<Route>> {
    let (&[family, prefix, _, _, table, protocol, _, kind, ..], attributes) =
        message.split_first_chunk::<12>()?;
    let anywhere = match AddressFamily::from_raw(family.into()) {
        AddressFamily::INET => Ipv4Addr::UNSPECIFIED.into(),
        AddressFamily::INET6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    if table != RT_TABLE_MAIN || u32_at(message, 8)? & RTM_F_CLONED != 0 {
        return None;
    }
    let get = |kind| attribute(attributes, kind);
    let hop = |index: Option<u32>, own: &[u8]| Route {
        to: Address { ip: get(RTA_DST).and_then(ip).unwrap_or(anywhere), prefix },
        via: attribute(own, RTA_GATEWAY).or_else(|| attribute(own, RTA_VIA)?.get(2..)).and_then(ip),
        // The kernel puts IPv6 blackholes on the loopback device.
        link: index
            .filter(|_| kind == RTN_UNICAST)
            .and_then(|index| Some(links.get(&index)?.name.clone()))
            .unwrap_or_default(),
        source: get(RTA_PREFSRC).and_then(ip),
        metric: get(RTA_PRIORITY).and_then(|value| u32_at(value, 0)).unwrap_or(0),
        protocol,
    };
    Some(match get(RTA_MULTIPATH) {
        Some(hops) => {
            records(hops, short).map(|next| hop(u32_at(next, 4), next.get(8..).unwrap_or(&[]))).collect()
        }
        None => vec![hop(get(RTA_OIF).and_then(|value| u32_at(value, 0)), attributes)],
    })
}

/// The bodies of a dump's messages. A dump that a change interrupted is asked for again.
fn dump(kind: u16, header: usize) -> io::Result<Vec<Vec<u8>>> {
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let mut request = vec![0; 16 + header];
    request[..4].copy_from_slice(&(16 + header as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&kind.to_ne_bytes());
    request[6..8].copy_from_slice(&NLM_F_REQUEST_DUMP.to_ne_bytes());
    let mut buffer = vec![0; 64 << 10];
    'attempts: for _ in 0..20 {
        send(&socket, &request, SendFlags::empty())?;
        let (mut bodies, mut interrupted) = (Vec::new(), false);
        loop {
            let (length, _) = retry_on_intr(|| recv(&socket, &mut buffer[..], RecvFlags::empty()))?;
            for message in records(&buffer[..length], |bytes| Some(u32_at(bytes, 0)? as usize)) {
                interrupted |= u16_at(message, 6).unwrap_or(0) & NLM_F_DUMP_INTR != 0;
                let errno = (u32_at(message, 16).unwrap_or(0) as i32).wrapping_neg();
                match u16_at(message, 4) {
                    Some(NLMSG_ERROR | NLMSG_DONE) if errno > 0 => {
                        return Err(io::Error::from_raw_os_error(errno));
                    }
                    Some(NLMSG_DONE) if interrupted => continue 'attempts,
                    Some(NLMSG_DONE) => return Ok(bodies),
                    _ => bodies.extend(message.get(16..).map(<[u8]>::to_vec)),
                }
            }
        }
    }
    Err(io::Error::other("they keep changing"))
}

/// Splits records that start with their own length and are aligned to four bytes.
fn records(mut bytes: &[u8], length: fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = bytes.get(..length(bytes).filter(|length| *length >= 4)?)?;
        bytes = bytes.get(record.len().next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}

fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    records(attributes, short)
        .find(|record| u16_at(record, 2).map(|found| found & 0x3fff) == Some(kind))?
        .get(4..)
}

fn short(bytes: &[u8]) -> Option<usize> {
    u16_at(bytes, 0).map(usize::from)
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
