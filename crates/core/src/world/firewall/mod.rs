//! Reads a host's own packet filter: which firewalls it has, and which rule stops a packet.

mod parse;

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{HostState, readings};
use crate::settings::PortRange;
use crate::spec::Spec;

/// What the commands for one family's packets are called.
pub struct Words {
    pub iptables: &'static str,
    pub nft: &'static str,
    pub firewalld: &'static str,
}

pub fn words(ipv4: bool) -> Words {
    match ipv4 {
        true => Words { iptables: "iptables", nft: "ip", firewalld: "ipv4" },
        false => Words { iptables: "ip6tables", nft: "ip6", firewalld: "ipv6" },
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    In,
    Out,
    Forward,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Firewall {
    Firewalld,
    Ufw,
    Iptables,
    /// With the family, table and chain.
    Nftables(String),
    /// A table of iptables other than the usual one, which `manage_firewall` leaves alone: the command that
    /// reaches it, and the chain.
    Aside(String, String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Culprit {
    pub firewall: Firewall,
    pub rule: String,
}

/// A packet as one host's filter sees it.
pub struct Packet<'a> {
    pub direction: Direction,
    pub protocol: &'a str,
    pub port: u16,
    /// The address at the other end.
    pub peer: IpAddr,
    pub link: &'a str,
}

/// A packet filter as `iptables-save` and `nft list ruleset` print it.
pub struct Ruleset(Vec<Rule>);

/// A rule, or a chain's policy.
#[derive(Clone)]
struct Rule {
    culprit: Culprit,
    /// Empty for iptables' filter table.
    table: String,
    chain: String,
    /// `None` in a chain that is only jumped to, which is taken to be for incoming packets.
    direction: Option<Direction>,
    words: Vec<String>,
    policy: bool,
    /// The family of the packets that are judged.
    ipv4: bool,
}

impl Rule {
    fn has(&self, word: &str) -> bool {
        self.words.iter().any(|own| own == word)
    }

    fn stops(&self) -> bool {
        let others = if self.ipv4 { ["ip6", "ipv6", "icmpv6"] } else { ["ip", "ipv4", "icmp"] };
        (self.has("drop") || self.has("reject"))
            && !self.has("invalid")
            && !others.iter().any(|word| self.has(word))
    }

    fn stops_all(&self) -> bool {
        let first = self.words.iter().find(|word| !["-j", "counter"].contains(&word.as_str()));
        self.stops() && (self.policy || first.is_some_and(|word| word == "drop" || word == "reject"))
    }

    /// The values after one of `options`. `None` when the rule has none of them, or negates it.
    fn values<T>(&self, options: &[&str], read: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
        let at = self.words.iter().position(|word| options.contains(&word.as_str()))?;
        let values: Vec<T> =
            self.words[at + 1..].iter().filter(|word| *word != "{").map_while(|word| read(word)).collect();
        (!values.is_empty() && (at == 0 || self.words[at - 1] != "!")).then_some(values)
    }

    /// How well the rule fits, with 0 the best; `None` when it is about other packets.
    fn fit(&self, &Packet { direction, protocol, port, peer, link }: &Packet) -> Option<u8> {
        let links = self.values(&["-i", "-o", "iif", "oif", "iifname", "oifname"], |word| {
            Some(word.trim_matches('"').to_owned())
        });
        let is_link = |name: &String| {
            name == link || name.strip_suffix(['+', '*']).is_some_and(|start| link.starts_with(start))
        };
        let other_link = links.is_some_and(|names| {
            !names.iter().any(|name| is_link(name) || name == "!=" || name.starts_with(['$', '@']))
        });
        let diverts = self.has("dnat") && !self.has("status") || self.has("redirect");
        let other_protocol = !self.has("with")
            && ["tcp", "udp", "icmp"].iter().any(|word| self.has(word))
            && !self.has(protocol);
        let side = if direction == Direction::In { ["-s", "saddr"] } else { ["-d", "daddr"] };
        let network =
            |word: &str| word.parse::<IpNet>().ok().or(word.parse::<IpAddr>().ok().map(IpNet::from));
        let peers = self
            .values(&side, network)
            .map(|networks| networks.iter().any(|network| network.contains(&peer)));
        let ports =
            self.values(&["--dport", "--dports", "dport"], |word| PortRange::read(&word.replace(':', "-")));
        let ports = ports.map(|ranges| ranges.iter().any(|range| (range.0..=range.1).contains(&port)));
        let elsewhere = self.direction.unwrap_or(Direction::In) != direction;
        match (ports, peers) {
            _ if elsewhere || other_protocol || other_link => None,
            (Some(false), _) | (_, Some(false)) => None,
            (Some(true), _) if self.stops() || diverts => Some(0),
            _ if !self.stops() => None,
            (_, Some(true)) => Some(1),
            _ if self.stops_all() => Some(2 + u8::from(self.policy)),
            _ => Some(4),
        }
    }
}

impl Ruleset {
    pub fn new(saved: &str, listed: &str, ipv4: bool) -> Ruleset {
        Ruleset(parse::rules(saved, listed, ipv4))
    }

    /// The rule most likely to have stopped the packets: one that names them, else a general one, else a policy.
    pub fn culprit(&self, packet: &Packet) -> Option<&Culprit> {
        let fitting = self.0.iter().filter_map(|rule| Some((rule.fit(packet)?, &rule.culprit)));
        fitting.min_by_key(|(fit, _)| *fit).map(|(_, culprit)| culprit)
    }

    /// Every firewall that stops anything in this direction. For nftables, these are the base chains.
    pub fn firewalls(&self, direction: Direction) -> BTreeSet<&Firewall> {
        let stopping =
            self.0.iter().filter(|rule| rule.stops() && rule.direction.unwrap_or(Direction::In) == direction);
        let mut firewalls = BTreeSet::new();
        for stopper in stopping {
            let entries = self.0.iter().filter(|rule| {
                rule.policy && rule.table == stopper.table && rule.direction == Some(direction)
            });
            match stopper.culprit.firewall {
                Firewall::Nftables(_) => firewalls.extend(entries.map(|rule| &rule.culprit.firewall)),
                Firewall::Aside(..) => {}
                _ => drop(firewalls.insert(&stopper.culprit.firewall)),
            }
        }
        firewalls
    }

    pub fn stops_all(&self, firewall: &Firewall, direction: Direction) -> bool {
        self.0.iter().any(|rule| {
            rule.culprit.firewall == *firewall && rule.direction == Some(direction) && rule.stops_all()
        })
    }

    /// Whether one of the user's own rules in this firewall has the word.
    pub fn mentions(&self, firewall: &Firewall, direction: Direction, word: &str) -> bool {
        let own = |rule: &&Rule| {
            rule.culprit.firewall == *firewall
                && rule.direction == Some(direction)
                && !rule.has("\"kubeplant\"")
        };
        self.0.iter().filter(own).any(|rule| rule.has(word) || rule.has(&format!("\"{word}\"")))
    }

    /// The rules that stop all forwarded packets, in firewalls that have no rule for `pods`. With each: whether it is
    /// certain that no other rule lets them through.
    pub fn forward_stoppers(&self, pods: IpNet) -> Vec<(&Culprit, bool)> {
        let forwards = |rule: &&Rule| rule.direction == Some(Direction::Forward);
        let judge = |stopper: &Rule| {
            let table = || self.0.iter().filter(|rule| rule.table == stopper.table);
            let passes = |rule: &Rule| !rule.policy && !rule.stops() && !rule.has("established");
            let certain = match stopper.culprit.firewall {
                Firewall::Firewalld => !table().any(|rule| rule.has("filter_fwd_trusted")),
                _ => !table().filter(forwards).any(passes),
            };
            (!table().filter(forwards).any(|rule| rule.has(&pods.to_string()))
                && !table().any(|rule| {
                    rule.direction.is_none() && rule.has("accept") && rule.has(&pods.to_string())
                }))
            .then_some(certain)
        };
        let stoppers = self.0.iter().filter(forwards).filter(|rule| rule.stops_all());
        let mut found: Vec<_> = stoppers.filter_map(|rule| Some((&rule.culprit, judge(rule)?))).collect();
        found.dedup_by_key(|(culprit, _)| &culprit.firewall);
        found
    }
}

impl HostState {
    /// For the cluster's first family.
    pub fn ruleset(&self, spec: &Spec) -> Ruleset {
        let [saved, listed] =
            [readings::IPTABLES, readings::NFTABLES].map(|name| self.reading(name).unwrap_or_default());
        Ruleset::new(saved, listed, spec.has_ipv4())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(saved: &str, listed: &str, direction: Direction, port: u16) -> Option<String> {
        let peer = IpAddr::from([192, 0, 2, 11]);
        Ruleset::new(saved, listed, true)
            .culprit(&Packet { direction, protocol: "tcp", port, peer, link: "eth0" })
            .map(|culprit| culprit.rule.clone())
    }

    #[test]
    fn a_rule_that_names_the_port_beats_a_policy() {
        let named = "-A INPUT -p tcp -m multiport --dports 80,2379:2380 -j REJECT";
        let saved = format!(
            ":INPUT DROP [0:0]\n:FORWARD DROP [0:0]\n-A INPUT -m conntrack --ctstate INVALID -j DROP\n-A INPUT -p udp -j DROP\n\
             -A INPUT -s 203.0.113.0/24 -j DROP\n-A INPUT -i wan0 -p tcp --dport 6443 -j DROP\n{named}\n-A KUBE-FIREWALL -d 127.0.0.0/8 -j DROP\n"
        );
        assert_eq!(find(&saved, "", Direction::In, 2380).unwrap(), named);
        assert_eq!(find(&saved, "", Direction::In, 6443).unwrap(), "-P INPUT DROP");
        assert_eq!(find(&saved, "", Direction::Out, 2380), None);
    }

    #[test]
    fn a_rule_for_the_other_family_is_no_culprit() {
        let listed = "table inet mine {\n chain in {\n type filter hook input priority filter; policy accept;\n\
                      ip saddr 192.0.2.11 drop\n ip6 saddr 2001:db8::/64 drop\n }\n}\n";
        for (peer, rule) in [("192.0.2.11", "ip saddr"), ("2001:db8::1", "ip6 saddr")] {
            let peer: IpAddr = peer.parse().unwrap();
            let packet = Packet { direction: Direction::In, protocol: "tcp", port: 6443, peer, link: "eth0" };
            assert!(Ruleset::new("", listed, peer.is_ipv4()).culprit(&packet).unwrap().rule.contains(rule));
        }
    }

    #[test]
    fn nftables_chains_keep_their_direction() {
        let listed = "table inet mine {\n chain out {\n type filter hook output priority filter; policy accept;\n tcp dport { 25, 2379-2380 } drop\n }\n\
                      chain through {\n type filter hook forward priority filter; policy drop;\n }\n}\n";
        assert_eq!(
            find("", listed, Direction::Out, 2379).unwrap(),
            "inet mine out: tcp dport { 25, 2379-2380 } drop"
        );
        assert_eq!(find("", listed, Direction::In, 2379), None);
        assert_eq!(find("", listed, Direction::Out, 6443), None);
        let ruleset = Ruleset::new("", listed, true);
        let stoppers = ruleset.forward_stoppers("10.233.64.0/18".parse().unwrap());
        assert_eq!((&*stoppers[0].0.rule, stoppers[0].1), ("inet mine through: policy drop", true));
    }
}
