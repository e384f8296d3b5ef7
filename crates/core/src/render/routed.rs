//! The `routed` pod network: a bridge on each node, and a route to every other node's share of the pod range.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::HEADER;
use crate::layout::{KUBELET_UNIT, ROUTED_SCRIPT};

/// Marks the routes as ours, and is the tunnel's VXLAN id.
pub const PROTOCOL: u8 = 107;
pub const BRIDGE: &str = "cni0";
pub const TUNNEL: &str = "kubeplant0";
pub const TUNNEL_PORT: u16 = 4789;
const TUNNEL_OVERHEAD: u32 = 50;

/// One node's view of the network.
pub struct Routes {
    pub pods: Ipv4Net,
    pub own: Ipv4Net,
    pub ip: Ipv4Addr,
    /// The MTU of the link that holds `ip`.
    pub link_mtu: u32,
    pub peers: Vec<Peer>,
}

pub struct Peer {
    pub subnet: Ipv4Net,
    pub address: Ipv4Addr,
    /// Whether the two nodes share a subnet. Otherwise the tunnel carries their pods' traffic.
    pub direct: bool,
}

impl Peer {
    pub fn gateway(&self) -> Ipv4Addr {
        if self.direct { self.address } else { self.subnet.network() }
    }
}

/// A tunnel's address follows from its node's subnet, so nothing has to be learnt.
fn mac(subnet: Ipv4Net) -> String {
    let [a, b, c, d] = subnet.network().octets();
    format!("02:6b:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}

/// The node's share, from its CNI configuration.
pub fn subnet_in(conflist: &str) -> Option<Ipv4Net> {
    serde_json::from_str::<Value>(conflist).ok()?["plugins"][0]["ipam"]["subnet"].as_str()?.parse().ok()
}

/// A shell command that succeeds while the packet filter has the network's rules.
pub fn check(pods: Ipv4Net) -> String {
    format!(
        "iptables -w -t nat -C POSTROUTING -j KUBEPLANT-POSTROUTING && iptables -w -C KUBEPLANT-FORWARD -s {pods} -j ACCEPT && \
         iptables -w -S FORWARD | grep -Em 1 '^-A FORWARD -j (KUBEPLANT-|DROP|REJECT)' | grep -q KUBEPLANT"
    )
}

/// Whether a pod network, ours or another, makes links of this name.
pub fn is_pod_link(name: &str) -> bool {
    const STARTS: [&str; 11] = [
        TUNNEL,
        "cni",
        "flannel",
        "tunl0",
        "vxlan.calico",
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
        self.link_mtu.saturating_sub(self.tunnelled().next().map_or(0, |_| TUNNEL_OVERHEAD))
    }

    pub fn conflist(&self) -> String {
        let config = json!({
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
                    "ipam": {"type": "host-local", "subnet": self.own, "dataDir": "/run/cni/networks"},
                },
                {"type": "portmap", "capabilities": {"portMappings": true}},
            ],
        });
        format!("{config:#}\n")
    }

    /// It may run again at any time without interrupting traffic.
    pub fn script(&self) -> String {
        let pods = self.pods;
        let route = |peer: &Peer| {
            let device = if peer.direct { String::new() } else { format!(" dev {TUNNEL} onlink") };
            format!("route replace {} via {}{device} proto {PROTOCOL}\n", peer.subnet, peer.gateway())
        };
        let routes: String = self.peers.iter().map(route).collect();
        let kept: String = self.peers.iter().map(|peer| format!(" {}", peer.subnet)).collect();
        format!(
            r#"#!/bin/sh
{HEADER}set -eu
in_force() {{ {check}; }} 2>/dev/null

# A link that goes down or loses its address takes the routes with it, and the kernel does not say so.
if [ "${{1:-}}" = watch ]; then
  # Nor does a firewall that flushes the rules as it reloads.
  while sleep 30; do in_force || sh "$0" || true; done &
  ip -4 monitor route | while read -r event; do
    case $event in
    Deleted*"proto {PROTOCOL}"* | [0-9]*"proto kernel"*) sh "$0" || true ;;
    esac
  done
  exit 1
fi

iptables-restore -w --noflush <<END
*nat
:KUBEPLANT-POSTROUTING - [0:0]
-A KUBEPLANT-POSTROUTING -d {pods} -j RETURN
-A KUBEPLANT-POSTROUTING -s {pods} ! -d 224.0.0.0/4 -j MASQUERADE --random-fully
COMMIT
*filter
:KUBEPLANT-FORWARD - [0:0]
-A KUBEPLANT-FORWARD -s {pods} -j ACCEPT
-A KUBEPLANT-FORWARD -d {pods} -j ACCEPT
COMMIT
END
iptables -w -t nat -C POSTROUTING -j KUBEPLANT-POSTROUTING 2>/dev/null ||
  iptables -w -t nat -A POSTROUTING -j KUBEPLANT-POSTROUTING
# After the rules of kube-proxy and of the user, but before one that stops everything.
if ! in_force; then
  iptables -w -D FORWARD -j KUBEPLANT-FORWARD 2>/dev/null || true
  rules=$(iptables -w -S FORWARD)
  before=$(echo "$rules" | sed -E '/^-A FORWARD -j (DROP|REJECT)/,$d' | wc -l)
  iptables -w -I FORWARD "$before" -j KUBEPLANT-FORWARD
fi
{tunnel}
ip -batch - <<END
route replace unreachable {pods} metric 4000 proto {PROTOCOL}
{routes}END
kept='{kept} '
ip -4 route show proto {PROTOCOL} type unicast | while read -r subnet _; do
  case $kept in *" $subnet "*) ;; *) ip route del "$subnet" proto {PROTOCOL} ;; esac
done
"#,
            tunnel = self.tunnel(),
            check = check(pods),
        )
    }

    fn tunnel(&self) -> String {
        if self.tunnelled().next().is_none() {
            return format!("[ ! -e /sys/class/net/{TUNNEL} ] || ip link del {TUNNEL}\n");
        }
        let neighbour = |peer: &Peer| {
            format!(
                "neigh replace {} lladdr {} dev {TUNNEL} nud permanent\n",
                peer.gateway(),
                mac(peer.subnet)
            )
        };
        let forwarding = |peer: &Peer| {
            format!("fdb replace {} dev {TUNNEL} dst {} self permanent\n", mac(peer.subnet), peer.address)
        };
        format!(
            "[ -e /sys/class/net/{TUNNEL} ] ||
  ip link add {TUNNEL} address {mac} type vxlan id {PROTOCOL} dstport {TUNNEL_PORT} local {ip} nolearning
ip -batch - <<END
link set {TUNNEL} mtu {mtu} up
addr replace {own}/32 dev {TUNNEL}
{neighbours}END
bridge -batch - <<END
{forwarding}END
",
            mac = mac(self.own),
            ip = self.ip,
            mtu = self.mtu(),
            own = self.own.network(),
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
# These drop foreign routes or rules when they restart.
PartOf=systemd-networkd.service NetworkManager.service nftables.service firewalld.service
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
