//! The lab's two subnets, each a bridge in its namespace, and the cables to the hosts.

use std::net::Ipv4Addr;

use anyhow::Result;

use crate::host::Host;
use crate::site::Site;

/// The address of the operator and the mirror, and the gateway of the first subnet.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const REMOTE_GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);

/// Host I has the address 10 + I in a /24. The last nine go on at 2.
pub const MAX_HOSTS: u32 = 253;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subnet {
    Local,
    Remote,
}

impl Subnet {
    pub fn gateway(self) -> Ipv4Addr {
        match self {
            Self::Local => GATEWAY,
            Self::Remote => REMOTE_GATEWAY,
        }
    }

    pub fn address(self, host: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.gateway().to_bits() + 1 + host.wrapping_add(8) % MAX_HOSTS)
    }

    pub fn bridge(self) -> &'static str {
        match self {
            Self::Local => "br0",
            Self::Remote => "br1",
        }
    }
}

/// Fixed by the address, so that neighbours' caches stay right across a reboot.
pub fn mac(address: Ipv4Addr) -> String {
    let [a, b, c, d] = address.octets();
    format!("02:00:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}

pub fn create(site: &Site) -> Result<()> {
    let mut script = String::from("echo 1 >/proc/sys/net/ipv4/ip_forward\n");
    for subnet in [Subnet::Local, Subnet::Remote] {
        let (bridge, gateway) = (subnet.bridge(), subnet.gateway());
        // The rule comes after the main table: packets for the world vanish, as they do behind a firewall.
        script += &format!(
            "ip link add {bridge} address {} up type bridge
             ip address add {gateway}/24 dev {bridge}
             ip rule add priority 40000 iif {bridge} blackhole\n",
            mac(gateway)
        );
    }
    site.namespace().create()?;
    site.namespace().sh("set up the lab's network", &script).map(drop)
}

/// Gives a host a fresh network namespace and a cable. The filter puts its other end on a bridge.
pub fn plug(site: &Site, host: &Host) -> Result<()> {
    let (name, address, gateway) = (host.name(), host.address(), host.subnet().gateway());
    // A new namespace copies some settings from the machine's, so they are put back to the kernel's defaults.
    let script = format!(
        "cd /proc/sys/net/ipv4
         for setting in ip_forward conf/all/rp_filter conf/default/rp_filter; do echo 0 >$setting; done
         ip link add eth0 address {} up type veth peer name {name} netns {}
         ip address add {address}/24 dev eth0
         ip route add default via {gateway}",
        mac(address),
        site.namespace().path().display()
    );
    host.namespace().create()?;
    host.namespace().sh(&format!("connect {name}"), &script).map(drop)
}

pub fn unplug(site: &Site, host: &Host) -> Result<()> {
    if site.namespace().exists() {
        let name = host.name();
        let script = format!("if ip link show {name} 2>/dev/null; then ip link delete {name}; fi");
        site.namespace().sh(&format!("disconnect {name}"), &script)?;
    }
    host.namespace().remove()
}

/// Those of `hosts` that have a cable.
pub fn plugged(site: &Site, hosts: &[Host]) -> Result<Vec<Host>> {
    let links = site.namespace().sh("list the lab's links", "ip -brief link show type veth")?;
    let names: Vec<&str> = links.lines().filter_map(|line| line.split(['@', ' ']).next()).collect();
    Ok(hosts.iter().filter(|host| names.contains(&host.name().as_str())).cloned().collect())
}
