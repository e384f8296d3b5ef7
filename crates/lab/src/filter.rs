//! Makes the lab's network show its faults.
//!
//! Rules sit where a host's cable enters the lab's namespace, so they treat bridged and routed
//! packets alike, and never touch what the operator sends.

use anyhow::Result;

use crate::fault::{self, Action, Fault, Protocol};
use crate::host::Host;
use crate::mirror::{FILES_PORT, REGISTRY_PORT};
use crate::network::{self, GATEWAY, REMOTE_GATEWAY, mac};
use crate::site::Site;
use crate::system;

/// Replaces the faults in effect.
pub fn apply(site: &Site, faults: &[Fault]) -> Result<()> {
    let hosts = Host::all(site);
    let plugged = network::plugged(site, &hosts)?;
    load_rules(site, faults, &hosts, &plugged)?;
    plugged.iter().try_for_each(|host| set_cable(site, faults, host))
}

/// Lets a new cable carry packets, under the faults in effect from the first packet on.
pub fn connect(site: &Site, host: &Host) -> Result<()> {
    let faults = fault::load(site)?;
    if faults.is_empty() { set_cable(site, &faults, host) } else { apply(site, &faults) }
}

fn set_cable(site: &Site, faults: &[Fault], host: &Host) -> Result<()> {
    let (name, address) = (host.name(), host.address());
    let what = format!("connect {name}");
    let bridge = if faults.contains(&Fault::Isolate(host.index())) {
        "nomaster".into()
    } else {
        format!("master {}", host.subnet().bridge())
    };
    // Neighbours are flushed because a lookup that began during a fault would still fail after it.
    site.namespace()
        .sh(&what, &format!("ip link set {name} {bridge} up; ip neighbour flush to {address}"))?;
    // Offloading hands a burst over as one huge packet, which a black hole would drop at any MTU.
    let black_hole = faults.iter().any(|fault| matches!(fault, Fault::MtuBlackHole { .. }));
    let segments = if black_hole { 1 } else { 65535 };
    let script = format!("ip link set eth0 gso_max_segs {segments}; ip neighbour flush dev eth0");
    host.namespace().sh(&what, &script).map(drop)
}

fn load_rules(site: &Site, faults: &[Fault], hosts: &[Host], plugged: &[Host]) -> Result<()> {
    let mut text = String::from("table netdev faults\ndelete table netdev faults\ntable netdev faults {\n");
    for sender in plugged {
        let rules: Vec<String> = faults.iter().flat_map(|fault| rules(fault, sender, hosts)).collect();
        if !rules.is_empty() {
            let (name, rules) = (sender.name(), rules.join("\n"));
            text +=
                &format!("chain {name} {{\ntype filter hook ingress device {name} priority 0\n{rules}\n}}\n");
        }
    }
    let path = site.path("faults.nft");
    system::write(&path, &(text + "}\n"))?;
    site.namespace().sh("load the faults' rules", &format!("nft -f {}", path.display())).map(drop)
}

/// The rules for what `sender` sends.
fn rules(fault: &Fault, sender: &Host, hosts: &[Host]) -> Vec<String> {
    let covers = |list: &[u32], host: &Host| list.is_empty() || list.contains(&host.index());
    let gateways = format!("{{ {GATEWAY}, {REMOTE_GATEWAY} }}");
    // Packets between the listed hosts and the rest. Those for a host's pods carry only its MAC address.
    let crossing = |list: &[u32], then: &str| {
        if covers(list, sender) {
            return vec![format!("ip daddr != {gateways} {then}")];
        }
        let addresses = hosts.iter().filter(|host| covers(list, host)).map(Host::address);
        addresses
            .flat_map(|to| {
                [format!("ip daddr {to} {then}"), format!("ether daddr {} ip version 4 {then}", mac(to))]
            })
            .collect()
    };
    match fault {
        Fault::Ports { action, protocol, ports, from, to } if covers(from, sender) => {
            let to = set(hosts.iter().filter(|host| covers(to, host)).map(Host::address));
            vec![format!("ip daddr {to} {}", stop(*action, *protocol, ports))]
        }
        Fault::Partition(host) => crossing(&[*host], "drop"),
        Fault::MtuBlackHole { mtu, hosts } => crossing(hosts, &format!("ip length > {mtu} drop")),
        Fault::SourceCheck => vec![format!("ip saddr != {} drop", sender.address())],
        Fault::CutMirror(action) => {
            vec![format!("ip daddr {GATEWAY} {}", stop(*action, Protocol::Tcp, &[FILES_PORT, REGISTRY_PORT]))]
        }
        Fault::Ports { .. } | Fault::Isolate(_) | Fault::StopMirror => Vec::new(),
    }
}

fn stop(action: Action, protocol: Protocol, ports: &[u16]) -> String {
    let (protocol, reject) = match protocol {
        Protocol::Tcp => ("tcp", "reject with tcp reset"),
        Protocol::Udp => ("udp", "reject with icmp type port-unreachable"),
    };
    format!("{protocol} dport {} {}", set(ports), if action == Action::Drop { "drop" } else { reject })
}

fn set(items: impl IntoIterator<Item: ToString>) -> String {
    format!("{{ {} }}", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}
