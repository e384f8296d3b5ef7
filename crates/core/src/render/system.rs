//! What Kubernetes needs of the operating system.

use indexmap::IndexMap;

use super::HEADER;
use crate::settings::{PortRange, ProxyMode};
use crate::spec::{Host, Spec};
use crate::world::HostState;

pub const BRIDGE_NETFILTER: &str = "net.bridge.bridge-nf-call-iptables";
const RESERVED_PORTS: &str = "net.ipv4.ip_local_reserved_ports";
const INOTIFY_INSTANCES: &str = "fs.inotify.max_user_instances";
pub const FORWARDING: &str = "net.ipv4.ip_forward";
/// The end of the name of a file that follows, and so overrules, one of the host's.
pub const OVERRULE: &str = ".kubeplant.conf";
pub const NETWORK: [(&str, &str); 2] = [(FORWARDING, "1"), (BRIDGE_NETFILTER, "1")];
const NETWORK_IPV6: [(&str, &str); 2] =
    [("net.ipv6.conf.all.forwarding", "1"), ("net.bridge.bridge-nf-call-ip6tables", "1")];
/// The kernel's mark on a route that a router has advertised.
const ADVERTISED: u8 = 9;
/// What a kubelet that protects the kernel's defaults refuses to start without.
const KUBELET: [(&str, &str); 6] = [
    ("kernel.keys.root_maxbytes", "25000000"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
];

const BLOCK_START: &str = "# BEGIN kubeplant";
const BLOCK_END: &str = "# END kubeplant";
const SWAP_MARK: &str = "# turned off by kubeplant: ";

pub const PACKAGE_MANAGERS: [&str; 4] = ["apt-get", "dnf", "yum", "zypper"];

/// The programs that a node needs from its distribution, each with its package.
pub fn programs(spec: &Spec, host: &Host) -> Vec<(&'static str, &'static str)> {
    let nft = (spec.proxy.kube_proxy_mode == ProxyMode::Nftables).then_some(("nft", "nftables"));
    [("ip", "iproute2"), ("iptables", "iptables")]
        .into_iter()
        .chain(nft)
        .chain(host.docker.as_ref().map(|_| ("dockerd", "docker")))
        .collect()
}

pub fn missing_packages(spec: &Spec, host: &Host, state: &HostState) -> Vec<&'static str> {
    programs(spec, host)
        .into_iter()
        .filter(|_| host.is_node())
        .filter(|(program, _)| !state.has_program(program))
        .map(|(_, package)| package)
        .chain(super::time::missing_packages(&host.settings, state))
        .collect()
}

pub fn package_manager(state: &HostState) -> Option<&'static str> {
    PACKAGE_MANAGERS.into_iter().find(|manager| state.has_program(manager))
}

pub fn sysctl_names(host: &Host) -> impl Iterator<Item = String> {
    let own = NETWORK
        .iter()
        .chain(&NETWORK_IPV6)
        .chain(&KUBELET)
        .map(|(name, _)| *name)
        .chain([RESERVED_PORTS, INOTIFY_INSTANCES]);
    own.chain(host.settings.additional_sysctl.iter().map(|sysctl| &*sysctl.name)).map(String::from)
}

/// The setting `accept_ra` of each link that has an IPv6 route from a router's advertisement.
pub fn advertisements(state: &HostState) -> impl Iterator<Item = String> {
    let routes = state.system.routes.iter();
    let advertised = routes
        .filter(|route| route.protocol == ADVERTISED && route.to.ip.is_ipv6() && !route.link.is_empty());
    advertised.map(|route| format!("net.ipv6.conf.{}.accept_ra", route.link.replace('.', "/")))
}

/// The kernel settings that the host is to have. What the host reserves or allows beyond them stays.
pub fn sysctls(spec: &Spec, host: &Host, state: &HostState) -> IndexMap<String, String> {
    let mut wanted: Vec<(&str, String)> = Vec::new();
    // Forwarding would make the kernel drop its advertised routes, unless this is 2 first. With 0 a daemon keeps them.
    let heeded: Vec<String> =
        advertisements(state).filter(|name| matches!(state.sysctl(name), Some("1" | "2"))).collect();
    if host.is_node() && spec.cluster.ipv6_stack {
        wanted.extend(heeded.iter().map(|name| (name.as_str(), "2".to_owned())));
        wanted.extend(NETWORK_IPV6.map(|(name, value)| (name, value.to_owned())));
    }
    if host.is_node() {
        let protected = KUBELET.iter().filter(|_| host.settings.kubelet_protect_kernel_defaults);
        wanted.extend(NETWORK.iter().chain(protected).map(|(name, value)| (*name, (*value).to_owned())));
        let reserved = state.sysctl(RESERVED_PORTS).unwrap_or_default();
        wanted.push((RESERVED_PORTS, with_range(reserved, spec.cluster.kube_apiserver_node_port_range)));
        let instances = state.sysctl(INOTIFY_INSTANCES).and_then(|value| value.parse().ok()).unwrap_or(0u64);
        wanted.push((INOTIFY_INSTANCES, instances.max(8192).to_string()));
    }
    let spaced = |value: &str| value.split_whitespace().collect::<Vec<_>>().join(" ");
    wanted
        .extend(host.settings.additional_sysctl.iter().map(|sysctl| (&*sysctl.name, spaced(&sysctl.value))));
    wanted.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// A list of ports with one more range, as the kernel would print it.
fn with_range(list: &str, range: PortRange) -> String {
    let mut ranges: Vec<PortRange> = list.split(',').filter_map(PortRange::read).chain([range]).collect();
    ranges.sort();
    ranges.dedup_by(|next, kept| {
        let touches = next.0 <= kept.1.saturating_add(1);
        kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
        touches
    });
    let print = |range: &PortRange| if range.0 == range.1 { range.0.to_string() } else { range.to_string() };
    ranges.iter().map(print).collect::<Vec<_>>().join(",")
}

/// A sysctl file with `settings` in a block at its end, where they win. With none, the block is taken out.
pub fn sysctl_file(existing: &str, settings: &IndexMap<String, String>) -> String {
    let block = existing
        .split_once(BLOCK_START)
        .and_then(|(before, rest)| Some((before, rest.split_once(BLOCK_END)?.1)));
    let mut text = block.map_or(existing.to_owned(), |(before, after)| {
        before.to_owned() + after.strip_prefix('\n').unwrap_or(after)
    });
    if !settings.is_empty() {
        let lines: String = settings.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        text += &format!("{gap}{BLOCK_START}\n{lines}{BLOCK_END}\n");
    }
    text
}

pub fn fstab_without_swap(fstab: &str) -> String {
    let is_swap =
        |line: &str| !line.trim_start().starts_with('#') && line.split_whitespace().nth(2) == Some("swap");
    fstab
        .split_inclusive('\n')
        .map(|line| if is_swap(line) { format!("{SWAP_MARK}{line}") } else { line.to_owned() })
        .collect()
}

/// NetworkManager would otherwise take the addresses and routes off these links.
pub fn unmanaged_links() -> String {
    let links = [
        "cali*",
        "tunl*",
        "vxlan.calico",
        "vxlan-v6.calico",
        "wireguard.cali",
        "flannel*",
        "cilium_*",
        "kube-bridge",
        "kube-dummy-if",
        "cni0",
        "kubeplant0",
        "kube-ipvs0",
        "nodelocaldns",
    ];
    format!(
        "{HEADER}[keyfile]\nunmanaged-devices+={}\n",
        links.map(|link| format!("interface-name:{link}")).join(";")
    )
}

pub fn timer(description: &str, calendar: &str) -> String {
    format!(
        "{HEADER}[Unit]
Description={description}

[Timer]
OnCalendar={calendar}
AccuracySec=1s
Persistent=true

[Install]
WantedBy=timers.target
"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_ports_keep_the_hosts_own() {
        assert_eq!(with_range("", PortRange(30000, 32767)), "30000-32767");
        assert_eq!(
            with_range("8080,29000-29999,31000,40000-40010", PortRange(30000, 32767)),
            "8080,29000-32767,40000-40010"
        );
    }

    #[test]
    fn the_sysctl_block_leaves_other_lines_alone() {
        let settings = IndexMap::from([("a.b".to_owned(), "1".to_owned())]);
        let once = sysctl_file("x=1\n", &settings);
        assert_eq!(sysctl_file(&once, &settings), once);
        assert_eq!(
            sysctl_file(&(once.clone() + "a.b=0\n"), &settings),
            "x=1\na.b=0\n# BEGIN kubeplant\na.b=1\n# END kubeplant\n"
        );
        assert_eq!(sysctl_file(&once, &IndexMap::new()), "x=1\n");
    }

    #[test]
    fn only_swap_lines_are_commented() {
        let fstab = "/dev/a /swap ext4 rw 0 0\n#/dev/b none swap sw 0 0\n/swapfile\tnone\tswap\tsw 0 0\n";
        let after = fstab_without_swap(fstab);
        assert_eq!(after, fstab.replace("/swapfile", "# turned off by kubeplant: /swapfile"));
        assert_eq!(fstab_without_swap(&after), after);
    }
}
