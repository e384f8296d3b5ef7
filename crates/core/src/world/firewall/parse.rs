//! Turns what `iptables-save` and `nft list` print into rules.

use std::collections::BTreeSet;

use super::{Culprit, Direction, Firewall, Rule};
use crate::world::readings;

fn words(rule: &str) -> Vec<String> {
    rule.split([' ', ',', ';']).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

fn direction_of(name: &str) -> Option<Direction> {
    use Direction::*;
    let parts = [
        ("forward", Forward),
        ("fwd", Forward),
        ("input", In),
        ("prerouting", In),
        ("output", Out),
        ("postrouting", Out),
    ];
    parts.into_iter().find(|(part, _)| name.to_lowercase().contains(part)).map(|(_, direction)| direction)
}

fn iptables(saved: &str, ipv4: bool) -> impl Iterator<Item = Rule> {
    // ufw jumps to the last three only for broadcasts and for rules that limit a rate.
    const NOT_A_FIREWALL: [&str; 8] = [
        "KUBE",
        "DOCKER",
        "CNI-",
        "CILIUM",
        "cali-",
        "ufw-not-local",
        "ufw-skip-to-policy",
        "ufw-user-limit",
    ];
    let is_ufw = saved.contains("-A ufw-before-input") || saved.contains("-A ufw6-before-input");
    let firewall = if is_ufw { Firewall::Ufw } else { Firewall::Iptables };
    let (program, mut legacy, mut table) = (super::words(ipv4).iptables, "", "filter");
    saved.lines().filter_map(move |line| {
        legacy = if line == readings::LEGACY { "-legacy" } else { legacy };
        table =
            line.strip_prefix('*').filter(|name| name.chars().all(char::is_alphanumeric)).unwrap_or(table);
        let (chain, rule) = match line.split(' ').collect::<Vec<_>>()[..] {
            ["-A", chain, ..] => (chain, line.to_owned()),
            [chain, "DROP", ..] => (chain.strip_prefix(':')?, format!("-P {} DROP", &chain[1..])),
            _ => return None,
        };
        let aside = ((legacy, table) != ("", "filter")).then(|| format!("{program}{legacy} -t {table}"));
        (!NOT_A_FIREWALL.iter().any(|start| chain.replace("ufw6-", "ufw-").starts_with(start))).then(|| {
            Rule {
                table: aside.clone().unwrap_or_default(),
                chain: chain.to_lowercase(),
                direction: direction_of(chain),
                words: words(&rule).split_off(2),
                policy: rule.starts_with("-P"),
                ipv4,
                culprit: Culprit {
                    firewall: aside
                        .map_or(firewall.clone(), |command| Firewall::Aside(command, chain.into())),
                    rule,
                },
            }
        })
    })
}

/// The chains, each with its table, that packets in this direction can be sent on to.
fn reached(rules: &[Rule], direction: Direction) -> BTreeSet<(&str, &str)> {
    let mut reached = BTreeSet::new();
    loop {
        let passed = rules.iter().filter(|rule| {
            rule.direction == Some(direction) || reached.contains(&(&*rule.table, &*rule.chain))
        });
        let targets = passed.filter_map(|rule| {
            let at =
                rule.words.iter().position(|word| ["jump", "goto", "-j", "-g"].contains(&word.as_str()))?;
            Some((&*rule.table, &**rule.words.get(at + 1)?))
        });
        let targets: BTreeSet<_> = targets.collect();
        if targets.len() == reached.len() {
            return reached;
        }
        reached = targets;
    }
}

pub(super) fn rules(saved: &str, listed: &str, ipv4: bool) -> Vec<Rule> {
    let rules: Vec<Rule> = iptables(saved, ipv4).chain(nftables(listed, ipv4)).collect();
    let [inward, outward] = [Direction::In, Direction::Out].map(|direction| reached(&rules, direction));
    let directed = rules.iter().flat_map(|rule| {
        let place = (&*rule.table, &*rule.chain);
        let is_outward = rule.direction.is_none() && outward.contains(&place);
        let own = (!is_outward || inward.contains(&place)).then(|| rule.clone());
        own.into_iter().chain(is_outward.then(|| Rule { direction: Some(Direction::Out), ..rule.clone() }))
    });
    directed.collect()
}

fn nftables(listed: &str, ipv4: bool) -> Vec<Rule> {
    let (mut table, mut chain, mut direction, mut rules) = ("", "", None, Vec::new());
    for line in listed.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let block = |kind: &str| line.strip_prefix(kind)?.split(" {").next();
        let policy = line.starts_with("type filter hook ");
        if let Some(name) = block("table ") {
            table = name;
        } else if let Some(name) = block("chain ") {
            (chain, direction) = (name, direction_of(name).filter(|way| *way == Direction::Forward));
        } else if line == "}" {
            chain = "";
        } else {
            direction = if policy { line.split(' ').nth(3).and_then(direction_of) } else { direction };
            let (family, name) = table.split_once(' ').unwrap_or_default();
            // What iptables keeps in nftables has been read in its own words.
            let through_iptables = family != "inet"
                && ["filter", "mangle", "raw"].contains(&name)
                && (listed.contains(&format!("table {table} is managed by iptables-nft"))
                    || chain.contains(char::is_uppercase));
            let plain =
                format!("{table}{chain}").chars().all(|c| c.is_ascii_alphanumeric() || " _-.".contains(c));
            let applies = [super::words(ipv4).nft, "inet"].contains(&family);
            if chain.is_empty() || through_iptables || !plain || !applies {
                continue;
            }
            let place = format!("{table} {chain}");
            let rule = format!("{place}: {}", if policy { "policy drop" } else { line });
            let firewall =
                if table.ends_with(" firewalld") { Firewall::Firewalld } else { Firewall::Nftables(place) };
            rules.push(Rule {
                culprit: Culprit { firewall, rule },
                table: table.into(),
                chain: chain.to_lowercase(),
                direction,
                words: words(line),
                policy,
                ipv4,
            });
        }
    }
    rules
}
