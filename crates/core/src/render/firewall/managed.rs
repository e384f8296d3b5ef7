//! The script behind `manage_firewall`. It may run at any time, and interrupts no traffic.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::{chain, firewalld, peer};
use crate::layout::{ETCD_UNIT, FIREWALL_SCRIPT, KUBELET_UNIT};
use crate::render::HEADER;
use crate::spec::{Host, Spec};
use crate::world::firewall::{Direction, Firewall, Ruleset};
use crate::world::paths::{Opening, openings, served_to_pods};
use crate::world::{HostState, World};

/// Takes out whatever any version of the script has put in.
pub const CLOSE: &str = include_str!("close.sh");

/// One firewall's commands, and a test of whether their effect is in force.
pub(super) type Part = (String, String);

/// `None` for a host whose firewall stops nothing.
pub fn script(spec: &Spec, world: &World, host: &Host, state: &HostState) -> Option<String> {
    let (ruleset, pods) = (state.ruleset(spec), spec.pods());
    let mut firewalls: BTreeMap<&Firewall, Vec<Direction>> = BTreeMap::new();
    for direction in
        [Direction::In, Direction::Out].into_iter().chain(host.is_node().then_some(Direction::Forward))
    {
        // The pod network looks after forwarding in iptables, and so in ufw.
        let ours = |firewall: &&Firewall| {
            direction != Direction::Forward || !matches!(firewall, Firewall::Iptables | Firewall::Ufw)
        };
        for firewall in ruleset.firewalls(direction).into_iter().filter(ours) {
            firewalls.entry(firewall).or_default().push(direction);
        }
    }
    let wanted = |direction: Direction| match direction {
        Direction::Forward => Vec::new(),
        _ => openings(spec, world, host, direction),
    };
    let served: Vec<String> = served_to_pods(spec, host).iter().map(peer).collect();
    // The kubelet probes its pods, and the host's programs ask Services.
    let called: Vec<IpNet> = [pods, spec.services()].into_iter().filter(|_| host.is_node()).collect();
    let mut parts: Vec<Part> = Vec::new();
    for (firewall, directions) in firewalls {
        let plain = |direction: Direction| Plain {
            ruleset: &ruleset,
            firewall,
            direction,
            openings: wanted(direction),
            pods,
            served: if direction == Direction::In { &served } else { &[] },
            called: if direction == Direction::Out { &called } else { &[] },
        };
        match firewall {
            Firewall::Firewalld => {
                parts.push(firewalld::part(&wanted(Direction::In), host.is_node().then_some(pods), &served))
            }
            Firewall::Aside(..) => {}
            Firewall::Ufw => {
                let called = if directions.contains(&Direction::Out) { &called[..] } else { &[] };
                parts.push(ufw(
                    &directions.into_iter().flat_map(wanted).collect::<Vec<_>>(),
                    pods,
                    &served,
                    called,
                ))
            }
            Firewall::Iptables => parts.extend(directions.into_iter().map(|way| plain(way).iptables())),
            Firewall::Nftables(place) => {
                parts.extend(directions.into_iter().map(|way| plain(way).nftables(place)))
            }
        }
    }
    let (open, checks): (String, Vec<String>) = parts.into_iter().unzip();
    let check = checks.join(" &&\n    ");
    (!open.is_empty()).then(|| {
        format!(
            "#!/bin/sh\n{HEADER}set -eu\nif [ \"${{1:-}}\" = check ]; then\n  {check}\n  exit\nfi\n{open}"
        )
    })
}

/// A rule that the user has already is left as theirs.
fn ufw(openings: &[Opening], pods: IpNet, served: &[String], called: &[IpNet]) -> Part {
    let rules = openings.iter().flat_map(|opening| opening.peers.iter().map(|from| opening.ufw(&peer(from))));
    let rules = rules.chain(called.iter().map(|to| format!("allow out to {to}")));
    let rules: Vec<String> =
        rules.chain(served.iter().map(|to| format!("allow from {pods} to {to}"))).collect();
    let open = format!(
        r#"wanted='{}'
added=$(ufw show added)
echo "$wanted" | while read -r rule; do
  echo "$added" | grep -Eq "^ufw $rule( comment .*)?$" || ufw prepend $rule comment kubeplant </dev/null
done
echo "$added" | sed -n "s/^ufw \(.*\) comment 'kubeplant'$/\1/p" | while read -r rule; do
  echo "$wanted" | grep -qxF "$rule" || ufw delete $rule </dev/null
done
"#,
        rules.join("\n")
    );
    (open, format!("[ \"$(iptables -w -S | grep -c '^-A ufw-user-.*put .*ACCEPT')\" -ge {} ]", rules.len()))
}

/// One direction of a firewall that the user has written by hand.
struct Plain<'a> {
    ruleset: &'a Ruleset,
    firewall: &'a Firewall,
    direction: Direction,
    openings: Vec<Opening>,
    pods: IpNet,
    served: &'a [String],
    called: &'a [IpNet],
}

impl Plain<'_> {
    /// Whether it stops everything by default, and has no rule with this word. The cluster needs loopback, and the
    /// answers to what it sends.
    fn lacks(&self, word: &str) -> bool {
        let mentions = |word: &str| self.ruleset.mentions(self.firewall, self.direction, word);
        self.ruleset.stops_all(self.firewall, self.direction) && !mentions(word)
    }

    fn iptables(&self) -> Part {
        let (chain, side) = (chain(self.direction), if self.direction == Direction::In { 'i' } else { 'o' });
        let ports = self
            .openings
            .iter()
            .flat_map(|opening| opening.peers.iter().map(|from| opening.iptables(&peer(from))));
        let ports = ports.chain(self.served.iter().map(|to| format!("-s {} -d {to} -j ACCEPT", self.pods)));
        let ports = ports.chain(self.called.iter().map(|to| format!("-d {to} -j ACCEPT")));
        let rules = ports.chain(self.lacks("lo").then(|| format!("-{side} lo -j ACCEPT"))).chain(
            self.lacks("established").then(|| "-m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT".into()),
        );
        let rules: String = rules.map(|rule| format!("-A KUBEPLANT-{chain} {rule}\n")).collect();
        let check = format!(
            "iptables -w -S {chain} | grep -Em 1 -e '-j (KUBEPLANT-|DROP|REJECT)' | grep -q KUBEPLANT"
        );
        let open = format!(
            "iptables-restore -w --noflush <<'END'\n*filter\n:KUBEPLANT-{chain} - [0:0]\n{rules}COMMIT\nEND\n\
             {check} || iptables -w -I {chain} -j KUBEPLANT-{chain}\n"
        );
        (open, check)
    }

    fn nftables(&self, place: &str) -> Part {
        let pods = self.pods;
        let rules: Vec<String> = match self.direction {
            Direction::Forward => ["saddr", "daddr"].map(|side| format!("ip {side} {pods} accept")).into(),
            way => (self.openings.iter().map(Opening::nft))
                .chain(self.served.iter().map(|to| format!("ip saddr {pods} ip daddr {to} accept")))
                .chain(self.called.iter().map(|to| format!("ip daddr {to} accept")))
                .chain(
                    self.lacks("lo")
                        .then(|| format!("{} lo accept", if way == Direction::In { "iif" } else { "oif" })),
                )
                .chain(self.lacks("established").then(|| "ct state established,related accept".into()))
                .collect(),
        };
        let rules: String =
            rules.iter().map(|rule| format!("insert rule {place} {rule} comment \"kubeplant\"\n")).collect();
        let open = format!(
            "if live=$(nft -a list chain {place}); then\n  {{\n    \
             echo \"$live\" | sed -n 's/.* comment \"kubeplant\" # handle /delete rule {place} handle /p'\n    \
             cat <<'END'\n{rules}END\n  }} | nft -f -\nfi\n"
        );
        (open, format!("nft list chain {place} | grep -q '\"kubeplant\"'"))
    }
}

pub fn unit() -> String {
    let loaders = "nftables.service iptables.service netfilter-persistent.service";
    format!(
        "{HEADER}[Unit]
Description=Openings for the cluster in this host's firewall
After=firewalld.service ufw.service {loaders}
Before={ETCD_UNIT} {KUBELET_UNIT}
# These drop foreign rules when they load their own.
PartOf={loaders}
ReloadPropagatedFrom={loaders}
StartLimitIntervalSec=0

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh {FIREWALL_SCRIPT}
ExecReload=/bin/sh {FIREWALL_SCRIPT}

[Install]
WantedBy=multi-user.target {loaders}
"
    )
}
