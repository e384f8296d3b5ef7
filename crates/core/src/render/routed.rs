//! The `routed` pod network: a bridge on each node, and a route to every other node's share of the pod range.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};
use serde_json::{Value, json};

use super::HEADER;
use crate::layout::{KUBELET_UNIT, ROUTED_SCRIPT};
use crate::spec::Spec;

/// Marks the routes as ours, and is the tunnel's VXLAN id.
pub const PROTOCOL: u8 = 107;
/// Exists on a host while the watcher's last try has failed.
const UNFINISHED: &str = "/run/kubeplant-routed.unfinished";
pub const BRIDGE: &str = "cni0";
const TUNNEL: &str = "kubeplant0";
pub const TUNNEL_PORT: u16 = 4789;
const TUNNEL_OVERHEAD: u32 = 50;
const TUNNEL_OVERHEAD_IPV6: u32 = 70;

/// One node's view of the network.
pub struct Routes {
    pub pods: Vec<IpNet>,
    pub own: Share,
    pub ip: IpAddr,
    /// The MTU of the link that holds `ip`.
    pub link_mtu: u32,
    pub peers: Vec<Peer>,
}

/// A node's part of the pod ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub first: IpNet,
    /// Only in a dual stack.
    pub ipv6: Option<Ipv6Net>,
}

impl Share {
    /// The second part has the same place in its range as the first, so it needs no record.
    pub fn of(spec: &Spec, first: IpNet) -> Share {
        let ipv6 = spec.second_family().and_then(|own| {
            let offset = tag(first).checked_sub(tag(spec.pods()))?;
            let place = offset.unbounded_shr(32u32.checked_sub(first.prefix_len().into())?);
            let prefix = own.kube_network_node_prefix_ipv6;
            let offset = u128::from(place).unbounded_shl(128u32.checked_sub(prefix.into())?);
            Ipv6Net::new(Ipv6Addr::from_bits(own.kube_pods_subnet_ipv6.network().to_bits() | offset), prefix)
                .ok()
        });
        Share { first, ipv6 }
    }

    pub fn ranges(self) -> Vec<IpNet> {
        [self.first].into_iter().chain(self.ipv6.map(IpNet::from)).collect()
    }
}

pub struct Peer {
    pub share: Share,
    pub address: IpAddr,
    pub address_ipv6: Option<Ipv6Addr>,
    /// Whether the two nodes share a subnet. Otherwise the tunnel carries their pods' traffic.
    pub direct: bool,
}

impl Peer {
    /// Each of its ranges, with the gateway to it.
    pub fn hops(&self) -> impl Iterator<Item = (IpNet, IpAddr)> {
        let in_tunnel = Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(tag(self.share.first)));
        let direct = [Some(self.address), self.address_ipv6.map(IpAddr::from)];
        self.share.ranges().into_iter().zip(direct).filter_map(move |(range, address)| match range {
            _ if self.direct => Some((range, address?)),
            IpNet::V4(_) => Some((range, range.network())),
            IpNet::V6(_) => Some((range, in_tunnel.into())),
        })
    }
}

/// A number that tells a share from the others: an IPv4 network's address, or the end of an IPv6 network's prefix.
fn tag(share: IpNet) -> u32 {
    match share.network() {
        IpAddr::V4(ip) => ip.to_bits(),
        IpAddr::V6(ip) => ip.to_bits().unbounded_shr((128 - share.prefix_len()).into()) as u32 | 1 << 31,
    }
}

/// A tunnel's address follows from its node's share, so nothing has to be learnt.
fn mac(share: IpNet) -> String {
    let [a, b, c, d] = tag(share).to_be_bytes();
    format!("02:6b:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}

/// The node's share, from its CNI configuration.
pub fn subnet_in(conflist: &str) -> Option<IpNet> {
    serde_json::from_str::<Value>(conflist).ok()?["plugins"][0]["ipam"]["subnet"].as_str()?.parse().ok()
}

/// A shell command that succeeds while the packet filter has the network's rules.
pub fn check(ranges: &[IpNet]) -> String {
    let one = |pods: &IpNet| {
        let (tool, ..) = family(pods);
        format!(
            "{tool} -w -t nat -C POSTROUTING -j KUBEPLANT-POSTROUTING && {tool} -w -C KUBEPLANT-FORWARD -s {pods} -j ACCEPT && \
             {tool} -w -S FORWARD | grep -Em 1 '^-A FORWARD -j (KUBEPLANT-|DROP|REJECT)' | grep -q KUBEPLANT"
        )
    };
    ranges.iter().map(one).collect::<Vec<_>>().join(" && ")
}

/// A range's packet filter, its option of `ip`, and its multicast addresses.
fn family(range: &IpNet) -> (&'static str, &'static str, &'static str) {
    match range {
        IpNet::V4(_) => ("iptables", "-4", "224.0.0.0/4"),
        IpNet::V6(_) => ("ip6tables", "-6", "ff00::/8"),
    }
}

fn rules(pods: &IpNet) -> String {
    let ((tool, _, multicast), check) = (family(pods), check(&[*pods]));
    format!(
        r#"{tool}-restore -w --noflush <<END
*nat
:KUBEPLANT-POSTROUTING - [0:0]
-A KUBEPLANT-POSTROUTING -d {pods} -j RETURN
-A KUBEPLANT-POSTROUTING -s {pods} ! -d {multicast} -j MASQUERADE --random-fully
COMMIT
*filter
:KUBEPLANT-FORWARD - [0:0]
-A KUBEPLANT-FORWARD -s {pods} -j ACCEPT
-A KUBEPLANT-FORWARD -d {pods} -j ACCEPT
COMMIT
END
{tool} -w -t nat -C POSTROUTING -j KUBEPLANT-POSTROUTING 2>/dev/null ||
  {tool} -w -t nat -A POSTROUTING -j KUBEPLANT-POSTROUTING
# After the rules of kube-proxy and of the user, but before one that stops everything.
if ! {{ {check}; }} 2>/dev/null; then
  {tool} -w -D FORWARD -j KUBEPLANT-FORWARD 2>/dev/null || true
  rules=$({tool} -w -S FORWARD)
  before=$(echo "$rules" | sed -E '/^-A FORWARD -j (DROP|REJECT)/,$d' | wc -l)
  {tool} -w -I FORWARD "$before" -j KUBEPLANT-FORWARD
fi
"#
    )
}

/// Whether a pod network, ours or another, makes links of this name.
pub fn is_pod_link(name: &str) -> bool {
    const STARTS: [&str; 12] = [
        TUNNEL,
        "cni",
        "flannel",
        "tunl0",
        "vxlan.calico",
        "vxlan-v6.calico",
        "cali",
        "cilium",
        "lxc_health",
        "kube-",
        "weave",
        "nodelocaldns",
    ];
    STARTS.iter().any(|start| name.starts_with(start))
}

impl Routes {
    fn tunnelled(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().filter(|peer| !peer.direct)
    }

    fn mtu(&self) -> u32 {
        let overhead = if self.ip.is_ipv4() { TUNNEL_OVERHEAD } else { TUNNEL_OVERHEAD_IPV6 };
        self.link_mtu.saturating_sub(self.tunnelled().next().map_or(0, |_| overhead))
    }

    pub fn conflist(&self) -> String {
        let mut config = json!({
            "cniVersion": "1.0.0",
            "name": "routed",
            "plugins": [
                {
                    "type": "bridge",
                    "bridge": BRIDGE,
                    "isDefaultGateway": true,
                    "forceAddress": true,
                    "hairpinMode": true,
                    "mtu": self.mtu(),
                    // Leases live in /run, because no pod outlives a reboot.
                    "ipam": {"type": "host-local", "subnet": self.own.first, "dataDir": "/run/cni/networks"},
                },
                {"type": "portmap", "capabilities": {"portMappings": true}},
            ],
        });
        if let Some(own) = self.own.ipv6 {
            config["plugins"][0]["ipam"]["ranges"] = json!([[{"subnet": own}]]);
        }
        format!("{config:#}\n")
    }

    /// It may run again at any time without interrupting traffic.
    pub fn script(&self) -> String {
        format!(
            r#"#!/bin/sh
{HEADER}set -eu
in_force() {{ {check}; }} 2>/dev/null

# A link that goes down or loses its address takes the routes with it, and the kernel does not say so.
if [ "${{1:-}}" = watch ]; then
  again() {{ if sh "$0"; then rm -f {UNFINISHED}; else echo >{UNFINISHED}; fi; }}
  # Nor does a firewall that flushes the rules. And a gateway may come within reach later than its link.
  while sleep 10; do [ ! -e {UNFINISHED} ] && in_force || again; done &
  ip {watched}monitor route | while read -r event; do
    case $event in
    Deleted*"proto {PROTOCOL}"*) again ;;
    # Each new pod's link brings one.
    fe80:*) ;;
    [0-9f]*"proto kernel"*) again ;;
    esac
  done
  exit 1
fi

{rules}{tunnel}{routes}"#,
            check = check(&self.pods),
            watched = if self.pods.iter().all(|pods| pods.addr().is_ipv4()) { "-4 " } else { "" },
            rules = self.pods.iter().map(rules).collect::<String>(),
            tunnel = self.tunnel(),
            routes = self.pods.iter().map(|pods| self.routes(pods)).collect::<String>(),
        )
    }

    fn routes(&self, pods: &IpNet) -> String {
        let (mut routes, mut kept, (_, option, _)) = (String::new(), String::new(), family(pods));
        for peer in &self.peers {
            for (range, gateway) in peer.hops().filter(|(range, _)| family(range) == family(pods)) {
                let device = match (peer.direct, range) {
                    (true, _) => String::new(),
                    (false, IpNet::V4(_)) => format!(" dev {TUNNEL} onlink"),
                    (false, IpNet::V6(_)) => format!(" dev {TUNNEL}"),
                };
                routes += &format!("route replace {range} via {gateway}{device} proto {PROTOCOL}\n");
                kept += &format!(" {range}");
            }
        }
        format!(
            r#"ip -force -batch - <<END
route replace unreachable {pods} metric 4000 proto {PROTOCOL}
{routes}END
kept='{kept} '
ip {option} route show proto {PROTOCOL} type unicast | while read -r subnet _; do
  case $kept in *" $subnet "*) ;; *) ip route del "$subnet" proto {PROTOCOL} ;; esac
done
"#
        )
    }

    fn tunnel(&self) -> String {
        if self.tunnelled().next().is_none() {
            return format!("[ ! -e /sys/class/net/{TUNNEL} ] || ip link del {TUNNEL}\n");
        }
        let neighbour = |peer: &Peer| -> String {
            let mac = mac(peer.share.first);
            peer.hops()
                .map(|(_, gateway)| {
                    format!("neigh replace {gateway} lladdr {mac} dev {TUNNEL} nud permanent\n")
                })
                .collect()
        };
        let address = |own: IpNet| match own.network() {
            IpAddr::V4(ip) => format!("addr replace {ip}/32 dev {TUNNEL}\n"),
            IpAddr::V6(ip) => format!("addr replace {ip}/128 dev {TUNNEL} nodad noprefixroute\n"),
        };
        let forwarding = |peer: &Peer| {
            format!(
                "fdb replace {} dev {TUNNEL} dst {} self permanent\n",
                mac(peer.share.first),
                peer.address
            )
        };
        format!(
            "[ -e /sys/class/net/{TUNNEL} ] ||
  ip link add {TUNNEL} address {mac} type vxlan id {PROTOCOL} dstport {TUNNEL_PORT} local {ip} nolearning
ip -batch - <<END
link set {TUNNEL} mtu {mtu} up
{addresses}{neighbours}END
bridge -batch - <<END
{forwarding}END
",
            mac = mac(self.own.first),
            ip = self.ip,
            mtu = self.mtu(),
            addresses = self.own.ranges().into_iter().map(address).collect::<String>(),
            neighbours = self.tunnelled().map(neighbour).collect::<String>(),
            forwarding = self.tunnelled().map(forwarding).collect::<String>(),
        )
    }
}

pub fn unit() -> String {
    format!(
        "{HEADER}[Unit]
Description=Routes between the pods of this node and the others
Wants=network-online.target
After=network-online.target systemd-networkd.service NetworkManager.service nftables.service firewalld.service
Before={KUBELET_UNIT}
StartLimitIntervalSec=0

[Service]
ExecStartPre=/bin/sh {ROUTED_SCRIPT}
ExecStart=/bin/sh {ROUTED_SCRIPT} watch
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
"
    )
}
