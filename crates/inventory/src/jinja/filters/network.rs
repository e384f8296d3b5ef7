//! An address with a prefix length, as Python's netaddr has it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Net {
    /// 32 or 128.
    pub bits: u32,
    pub ip: u128,
    pub prefix: u32,
}

const NOT_GLOBAL: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
    192.0.0.0/24 192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 ::/127 \
    ::ffff:0:0/96 64:ff9b:1::/48 100::/64 2001::/23 2001:db8::/32 2002::/16 fc00::/7 fe80::/10";
const GLOBAL_ALL_THE_SAME: &str =
    "192.0.0.9 192.0.0.10 2001:1::1 2001:1::2 2001:3::/32 2001:4:112::/48 2001:20::/28 2001:30::/28";
pub const LOOPBACK: &str = "127.0.0.0/8 ::1";
pub const MULTICAST: &str = "224.0.0.0/4 ff00::/8";
pub const LINK_LOCAL: &str = "169.254.0.0/16 fe80::/10";

impl Net {
    /// An address, with or without a prefix length or a mask.
    pub fn parse(text: &str) -> Option<Net> {
        let (address, suffix) =
            text.split_once('/').map_or((text, None), |(address, suffix)| (address, Some(suffix)));
        let (bits, ip) = match address.parse().ok()? {
            IpAddr::V4(ip) => (32, ip.to_bits().into()),
            IpAddr::V6(ip) => (128, ip.to_bits()),
        };
        let net = Net { bits, ip, prefix: bits };
        let from_mask = |suffix: &str| {
            let mask = Net::parse(suffix).filter(|mask| mask.bits == bits)?.ip;
            let with = |mask_of: fn(Net) -> u128| {
                (0..=bits).find(|prefix| mask_of(net.with_prefix(*prefix)) == mask)
            };
            with(Net::netmask).or_else(|| with(Net::hostmask))
        };
        let Some(suffix) = suffix else { return Some(net) };
        let prefix = suffix.parse().ok().or_else(|| (!suffix.contains('/')).then(|| from_mask(suffix))?);
        prefix.filter(|prefix| *prefix <= bits).map(|prefix| net.with_prefix(prefix))
    }

    pub fn with_prefix(self, prefix: u32) -> Net {
        Net { prefix, ..self }
    }

    pub fn v6(self) -> bool {
        self.bits == 128
    }

    /// The size less one, which always fits.
    pub fn hostmask(self) -> u128 {
        u128::MAX.checked_shr(128 - self.bits + self.prefix).unwrap_or(0)
    }

    pub fn netmask(self) -> u128 {
        self.with_prefix(0).hostmask() ^ self.hostmask()
    }

    pub fn first(self) -> u128 {
        self.ip & self.netmask()
    }

    pub fn last(self) -> u128 {
        self.ip | self.hostmask()
    }

    /// The network itself, without the host's bits.
    pub fn cidr(self) -> Net {
        Net { ip: self.first(), ..self }
    }

    /// Whether this names a network and not one address in it.
    pub fn is_network(self) -> bool {
        self.hostmask() > 0 && self.ip == self.first()
    }

    pub fn usable(self) -> Option<(u128, u128)> {
        match self.hostmask() {
            0 => None,
            1 => Some((self.first(), self.last())),
            _ => Some((self.first() + 1, self.last() - 1)),
        }
    }

    /// A negative index counts from the end.
    pub fn nth(self, index: i128) -> Option<u128> {
        let offset =
            if index < 0 { self.hostmask().checked_sub(index.unsigned_abs() - 1)? } else { index as u128 };
        (offset <= self.hostmask()).then(|| self.first() + offset)
    }

    pub fn contains(self, other: Net) -> bool {
        self.bits == other.bits && self.first() <= other.first() && other.last() <= self.last()
    }

    /// Whether the address lies in one of the networks, which are separated by spaces.
    pub fn among(self, networks: &str) -> bool {
        networks.split(' ').filter_map(Net::parse).any(|net| net.contains(self.with_prefix(self.bits)))
    }

    pub fn is_global(self) -> bool {
        !self.among(NOT_GLOBAL) || self.among(GLOBAL_ALL_THE_SAME)
    }

    /// Prints an address of this one's family.
    pub fn show(self, ip: u128) -> String {
        if self.v6() {
            Ipv6Addr::from_bits(ip).to_string()
        } else {
            Ipv4Addr::from_bits(ip as u32).to_string()
        }
    }
}

impl fmt::Display for Net {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.show(self.ip), self.prefix)
    }
}
