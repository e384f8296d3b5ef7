//! Finds the rule in a host's own firewall that stops a port, and words the commands that let it through.

use std::net::Ipv4Addr;

use crate::settings::PortRange;
use crate::world::paths::Ruleset;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Firewall {
    Firewalld,
    Ufw,
    Iptables,
    /// With the family, table and chain.
    Nftables(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Culprit {
    pub firewall: Firewall,
    pub rule: String,
}

/// A rule that stops some packets, with what is known of which.
struct Stopper {
    culprit: Culprit,
    /// `None` in a chain that is only jumped to.
    direction: Option<Direction>,
    words: Vec<String>,
    policy: bool,
}

fn words(rule: &str) -> Vec<String> {
    rule.split([' ', ',', ';']).filter(|word| !word.is_empty()).map(String::from).collect()
}

fn iptables(saved: &str) -> Vec<Stopper> {
    let firewall = if saved.contains(":ufw-before-input") { Firewall::Ufw } else { Firewall::Iptables };
    let stopper = |line: &str| {
        let (chain, policy) = match words(line).as_slice() {
            [chain, verdict, ..] if verdict == "DROP" => (chain.strip_prefix(':')?.to_owned(), true),
            [append, chain, ..]
                if append == "-A" && (line.contains("-j DROP") || line.contains("-j REJECT")) =>
            {
                (chain.clone(), false)
            }
            _ => return None,
        };
        let lower = chain.to_lowercase();
        // ufw jumps to its last two only for broadcasts and for rules that limit a rate.
        if ["kube-", "docker", "forward", "ufw-not-local", "ufw-skip-to-policy", "ufw-user-limit"]
            .iter()
            .any(|part| lower.contains(part))
        {
            return None;
        }
        let direction = [("input", Direction::In), ("prerouting", Direction::In), ("output", Direction::Out)]
            .into_iter()
            .find(|(part, _)| lower.contains(part));
        let rule = if policy { format!("-P {chain} DROP") } else { line.to_owned() };
        Some(Stopper {
            words: words(&rule),
            culprit: Culprit { firewall: firewall.clone(), rule },
            direction: direction.map(|(_, way)| way),
            policy,
        })
    };
    saved.lines().filter_map(stopper).collect()
}

fn nftables(listed: &str) -> Vec<Stopper> {
    let (mut table, mut chain, mut hook) = ("", "", None);
    let mut stoppers = Vec::new();
    for line in listed.lines().map(str::trim) {
        let block = |kind: &str| line.strip_prefix(kind)?.strip_suffix(" {");
        if let Some(name) = block("table ") {
            table = name;
        } else if let Some(name) = block("chain ") {
            (chain, hook) = (name, None);
        } else if line.starts_with("type ") {
            hook = line.split(' ').skip_while(|word| *word != "hook").nth(1);
        }
        let all = words(line);
        let through_iptables = listed.contains(&format!("table {table} is managed by iptables-nft"));
        let forwards =
            hook == Some("forward") || chain.to_lowercase().contains("forward") || chain.contains("FWD");
        if through_iptables
            || forwards
            || table.ends_with("kube-proxy")
            || table.starts_with("ip6 ")
            || !all.iter().any(|word| word == "drop" || word == "reject")
        {
            continue;
        }
        let firewall = if table.ends_with("firewalld") {
            Firewall::Firewalld
        } else {
            Firewall::Nftables(format!("{table} {chain}"))
        };
        let policy = line.starts_with("type ");
        let rule = format!("{table} {chain}: {}", if policy { "policy drop" } else { line });
        let direction =
            hook.map(
                |hook| if matches!(hook, "output" | "postrouting") { Direction::Out } else { Direction::In },
            );
        stoppers.push(Stopper { culprit: Culprit { firewall, rule }, direction, words: all, policy });
    }
    stoppers
}

impl Stopper {
    /// How well the rule fits, with 0 the best; `None` when it is about other packets.
    fn fit(&self, direction: Direction, protocol: &str, port: u16) -> Option<u8> {
        let has = |word: &str| self.words.iter().any(|own| own.eq_ignore_ascii_case(word));
        let other_protocol =
            ["tcp", "udp", "icmp", "icmpv6", "ip6", "ipv6"].into_iter().any(has) && !has(protocol);
        if self.direction.unwrap_or(Direction::In) != direction || other_protocol || has("invalid") {
            return None;
        }
        let Some(position) =
            self.words.iter().position(|word| word.trim_start_matches('-').starts_with("dport"))
        else {
            return Some(1 + u8::from(self.policy));
        };
        let listed = self.words[position + 1..]
            .iter()
            .filter(|word| *word != "{")
            .map_while(|word| PortRange::read(&word.replace(':', "-")));
        listed.into_iter().any(|range| (range.0..=range.1).contains(&port)).then_some(0)
    }
}

/// The rule most likely to have stopped the packets: one that names the port, else a general one, else a policy.
pub fn culprit(ruleset: &Ruleset, direction: Direction, protocol: &str, port: u16) -> Option<Culprit> {
    let stoppers = iptables(&ruleset.iptables).into_iter().chain(nftables(&ruleset.nftables));
    let fitting =
        stoppers.filter_map(|stopper| Some((stopper.fit(direction, protocol, port)?, stopper.culprit)));
    fitting.min_by_key(|(fit, _)| *fit).map(|(_, culprit)| culprit)
}

impl Firewall {
    pub fn name(&self) -> &'static str {
        match self {
            Firewall::Firewalld => "firewalld",
            Firewall::Ufw => "ufw",
            Firewall::Iptables => "iptables",
            Firewall::Nftables(_) => "nftables",
        }
    }

    /// Whether [`Firewall::allow`] outlasts a reboot.
    pub fn persists(&self) -> bool {
        matches!(self, Firewall::Firewalld | Firewall::Ufw)
    }

    /// A shell command that opens exactly this port to exactly these peers.
    pub fn allow(&self, direction: Direction, protocol: &str, port: u16, peers: &[Ipv4Addr]) -> String {
        let list =
            |separator: &str| peers.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator);
        let inward = direction == Direction::In;
        match self {
            Firewall::Firewalld => {
                let rule = format!(
                    "rule priority=-1 family=ipv4 source address=$a port port={port} protocol={protocol} accept"
                );
                format!(
                    "for a in {}; do for p in '' --permanent; do firewall-cmd $p --add-rich-rule=\"{rule}\"; done; done",
                    list(" ")
                )
            }
            Firewall::Ufw => {
                let ends = if inward { "proto PROTOCOL from $a to any" } else { "out proto PROTOCOL to $a" }
                    .replace("PROTOCOL", protocol);
                format!("for a in {}; do ufw prepend allow {ends} port {port}; done", list(" "))
            }
            Firewall::Iptables => {
                format!(
                    "iptables -I {} {} -p {protocol} --dport {port} -j ACCEPT",
                    if inward { "INPUT -s" } else { "OUTPUT -d" },
                    list(",")
                )
            }
            Firewall::Nftables(chain) => {
                format!(
                    "nft insert rule {chain} ip {} '{{ {} }}' {protocol} dport {port} accept",
                    if inward { "saddr" } else { "daddr" },
                    list(", ")
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(iptables: &str, nftables: &str, direction: Direction, port: u16) -> Option<String> {
        culprit(&Ruleset { iptables: iptables.into(), nftables: nftables.into() }, direction, "tcp", port)
            .map(|culprit| culprit.rule)
    }

    #[test]
    fn a_rule_that_names_the_port_beats_a_policy() {
        let saved = ":INPUT DROP [0:0]\n:FORWARD DROP [0:0]\n-A INPUT -m conntrack --ctstate INVALID -j DROP\n-A INPUT -p udp -j DROP\n\
                     -A INPUT -p tcp -m multiport --dports 80,2379:2380 -j REJECT\n-A KUBE-FIREWALL -d 127.0.0.0/8 -j DROP\n";
        assert_eq!(
            find(saved, "", Direction::In, 2380).unwrap(),
            "-A INPUT -p tcp -m multiport --dports 80,2379:2380 -j REJECT"
        );
        assert_eq!(find(saved, "", Direction::In, 6443).unwrap(), "-P INPUT DROP");
        assert_eq!(find(saved, "", Direction::Out, 2380), None);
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
    }
}
