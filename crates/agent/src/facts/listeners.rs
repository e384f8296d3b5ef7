//! Who listens on a TCP port.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use kubeplant_protocol::Listener;
use socket2::{Domain, Socket, Type};

use crate::error::{Context, Result, if_there};
use crate::net::netlink;

pub fn listeners(ports: &BTreeSet<u16>) -> Result<Vec<Listener>> {
    if ports.iter().copied().all(is_surely_free) {
        return Ok(Vec::new());
    }
    let mut sockets = Vec::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let Some(file) = if_there(File::open(table)).cannot("read", table)? else { continue };
        // Listeners come first, and a busy host has many thousands of connections after them.
        for line in BufReader::new(file).lines().skip(1) {
            let Some(socket) = parse(&line.cannot("read", table)?) else { break };
            sockets.extend(Some(socket).filter(|(_, port, _)| ports.contains(port)));
        }
    }
    sockets.sort();
    let owners = owners(sockets.iter().map(|(_, _, link)| link.as_str()).collect());
    let describe = |(ip, port, link): &(IpAddr, u16, String)| {
        let pid = owners.get(link).copied();
        let read = |name| pid.and_then(|pid| fs::read_to_string(format!("/proc/{pid}/{name}")).ok());
        let program = read("comm").unwrap_or_default().trim_end().to_owned();
        Listener { ip: *ip, port: *port, pid, program, unit: unit(&read("cgroup").unwrap_or_default()) }
    };
    Ok(sockets.iter().map(describe).collect())
}

/// To fill its table, the kernel searches a bucket for each connection that the host could have, which takes
/// milliseconds. A socket that reuses addresses and never listens clashes with any listener, and holds up no server
/// that reuses them too.
fn is_surely_free(port: u16) -> bool {
    let bind = || {
        let socket = Socket::new(Domain::IPV6, Type::STREAM, None)?;
        socket.set_only_v6(false)?;
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())
    };
    // Without this, asking for a socket could load the module.
    fs::exists("/proc/net/tcp6").unwrap_or(false) && bind().is_ok()
}

/// A listener's address and port, and what a link to it under /proc reads.
fn parse(line: &str) -> Option<(IpAddr, u16, String)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    fields.get(3).filter(|state| **state == "0A")?;
    let (address, port) = fields[1].split_once(':')?;
    let mut bytes = hex::decode(address).ok()?;
    if cfg!(target_endian = "little") {
        bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    }
    Some((netlink::ip(&bytes)?, u16::from_str_radix(port, 16).ok()?, format!("socket:[{}]", fields.get(9)?)))
}

/// systemd holds the sockets that it hands out, so it is asked last.
fn owners(links: BTreeSet<&str>) -> HashMap<String, u32> {
    let entries = |path: String| fs::read_dir(path).into_iter().flatten().flatten();
    let mut pids: Vec<u32> =
        entries("/proc".into()).filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    pids.sort_by_key(|pid| (*pid == 1, *pid));
    let mut owners = HashMap::new();
    for pid in pids {
        if owners.len() == links.len() {
            break;
        }
        for link in entries(format!("/proc/{pid}/fd")).filter_map(|fd| fs::read_link(fd.path()).ok()) {
            if let Some(link) = link.to_str().filter(|link| links.contains(link)) {
                owners.entry(link.to_owned()).or_insert(pid);
            }
        }
    }
    owners
}

fn unit(cgroups: &str) -> String {
    let paths = cgroups.lines().filter(|line| line.starts_with("0::") || line.contains(":name=systemd:"));
    let mut names = paths.flat_map(|path| path.rsplit('/'));
    names.find(|name| name.ends_with(".service") || name.ends_with(".scope")).unwrap_or_default().into()
}
