//! Opens the cluster's ports in a host's firewall: as commands for the user, or as kubeplant's own script.

mod firewalld;
mod managed;

use ipnet::IpNet;
pub use managed::{CLOSE, script, unit};

use super::quote;
use crate::world::firewall::{Direction, Firewall, Words, words};
use crate::world::paths::Opening;

/// A single address has no prefix, as the firewalls print it.
fn peer(network: &IpNet) -> String {
    if network.prefix_len() == network.max_prefix_len() {
        network.addr().to_string()
    } else {
        network.to_string()
    }
}

impl Opening {
    pub fn peers(&self, separator: &str) -> String {
        self.peers.iter().map(peer).collect::<Vec<_>>().join(separator)
    }

    fn words(&self) -> Words {
        words(self.peers.iter().all(|peer| peer.addr().is_ipv4()))
    }

    fn nft(&self) -> String {
        let side = if self.direction == Direction::In { "saddr" } else { "daddr" };
        format!(
            "{} {side} {{ {} }} {} dport {} accept",
            self.words().nft,
            self.peers(", "),
            self.protocol,
            self.port
        )
    }

    fn iptables(&self, peers: &str) -> String {
        let side = if self.direction == Direction::In { "-s" } else { "-d" };
        format!("{side} {peers} -p {} --dport {} -j ACCEPT", self.protocol, self.port)
    }

    /// In the words of `ufw show added`.
    fn ufw(&self, peer: &str) -> String {
        let ends = if self.direction == Direction::In {
            format!("from {peer} to any")
        } else {
            format!("out to {peer}")
        };
        format!("allow {ends} port {} proto {}", self.port, self.protocol)
    }
}

fn chain(direction: Direction) -> &'static str {
    match direction {
        Direction::In => "INPUT",
        Direction::Out => "OUTPUT",
        Direction::Forward => "FORWARD",
    }
}

impl Firewall {
    pub fn name(&self) -> &str {
        match self {
            Firewall::Firewalld => "firewalld",
            Firewall::Ufw => "ufw",
            Firewall::Iptables => "iptables",
            Firewall::Nftables(_) => "nftables",
            Firewall::Aside(command, _) => command,
        }
    }

    /// Whether what the commands do outlasts a reboot.
    pub fn persists(&self) -> bool {
        matches!(self, Firewall::Firewalld | Firewall::Ufw)
    }

    /// A shell command that opens exactly this port to exactly these peers.
    pub fn allow(&self, opening: &Opening) -> String {
        let (Opening { protocol, port, .. }, Words { iptables, firewalld, .. }) = (opening, opening.words());
        let each = |command: String| format!("for a in {}; do {command}; done", opening.peers(" "));
        match self {
            Firewall::Firewalld => each(format!(
                "for p in '' --permanent; do firewall-cmd $p --add-rich-rule=\"rule priority=-1 family={firewalld} \
                 source address=$a port port={port} protocol={protocol} accept\"; done"
            )),
            Firewall::Ufw => each(format!("ufw prepend {}", opening.ufw("$a"))),
            Firewall::Iptables => {
                format!(
                    "{iptables} -I {} {}",
                    chain(opening.direction),
                    opening.iptables(&opening.peers(","))
                )
            }
            Firewall::Nftables(chain) => format!("nft 'insert rule {chain} {}'", opening.nft()),
            Firewall::Aside(command, chain) => {
                format!("{command} -I {} {}", quote::shell(chain), opening.iptables(&opening.peers(",")))
            }
        }
    }

    pub fn allow_loopback(&self, direction: Direction) -> String {
        let side = if direction == Direction::In { 'i' } else { 'o' };
        match self {
            Firewall::Nftables(chain) => format!("nft insert rule {chain} {side}if lo accept"),
            Firewall::Aside(command, chain) => {
                format!("{command} -I {} -{side} lo -j ACCEPT", quote::shell(chain))
            }
            _ => format!("iptables -I {} -{side} lo -j ACCEPT", chain(direction)),
        }
    }

    /// Shell commands that have the host forward its pods' packets.
    pub fn allow_pods(&self, pods: IpNet) -> String {
        let Words { iptables, nft, firewalld } = words(pods.addr().is_ipv4());
        match self {
            Firewall::Firewalld => format!(
                "firewall-cmd --permanent --zone=trusted --add-source={pods}\n\
                 firewall-cmd --permanent --new-policy=pods\n\
                 for o in ingress egress; do firewall-cmd --permanent --policy=pods --add-$o-zone=ANY; done\n\
                 for o in source destination; do firewall-cmd --permanent --policy=pods \
                 --add-rich-rule=\"rule family={firewalld} $o address={pods} accept\"; done\nfirewall-cmd --reload"
            ),
            Firewall::Aside(command, chain) => {
                format!("for o in -s -d; do {command} -I {} $o {pods} -j ACCEPT; done", quote::shell(chain))
            }
            Firewall::Ufw => format!("for o in from to; do ufw route allow $o {pods}; done"),
            Firewall::Iptables => {
                format!("for o in -s -d; do {iptables} -I FORWARD $o {pods} -j ACCEPT; done")
            }
            Firewall::Nftables(chain) => {
                format!("for o in saddr daddr; do nft insert rule {chain} {nft} $o {pods} accept; done")
            }
        }
    }
}
