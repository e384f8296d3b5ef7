//! Specs from inventories that are written on the spot.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use kubeplant_core::Finding;
use kubeplant_core::spec::{Pasts, Spec, Variables, derive_groups};
use kubeplant_inventory::{Inventory, Options};
use kubeplant_protocol::{Address, Link, Route, System};

const SUPPORTED: &str = "kube_network_plugin: routed
kube_proxy_mode: iptables
enable_nodelocaldns: false
enable_dns_autoscaler: false
resolvconf_mode: none
";

/// Hosts 1 to 9 share a subnet; those from 10 are on another.
pub fn address(host: u8) -> Ipv4Addr {
    if host < 10 { Ipv4Addr::new(192, 0, 2, 10 + host) } else { Ipv4Addr::new(198, 51, 100, host) }
}

pub fn system(host: u8) -> System {
    let ip = address(host);
    let [a, b, c, _] = ip.octets();
    System {
        hostname: "localhost".into(),
        machine_id: format!("{host:032}"),
        architecture: "x86_64".into(),
        systemd: true,
        cgroup_v2: true,
        cpus: 2,
        memory_bytes: 4 << 30,
        links: vec![Link {
            name: "eth0".into(),
            mtu: 1500,
            up: true,
            mac: String::new(),
            addresses: vec![Address { ip: ip.into(), prefix: 24 }],
        }],
        routes: vec![Route {
            to: Address { ip: Ipv4Addr::UNSPECIFIED.into(), prefix: 0 },
            via: Some(Ipv4Addr::new(a, b, c, 1).into()),
            link: "eth0".into(),
            source: None,
            metric: 0,
            protocol: 3,
        }],
        ..System::default()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Roles {
    pub control_plane: &'static [u8],
    pub etcd: &'static [u8],
    pub nodes: &'static [u8],
}

impl Roles {
    pub fn hosts(&self) -> std::collections::BTreeSet<u8> {
        [self.control_plane, self.etcd, self.nodes].concat().into_iter().collect()
    }

    /// `variables` is YAML that wins over the least that kubeplant needs. If it asks for route reflectors, they are
    /// the etcd hosts.
    pub fn try_spec(&self, variables: &str) -> (Option<Spec>, Vec<Finding>) {
        self.live_spec(variables, &Pasts::new())
    }

    pub fn live_spec(&self, variables: &str, pasts: &Pasts) -> (Option<Spec>, Vec<Finding>) {
        let directory = tempfile::tempdir().unwrap();
        let group = |name: &str, hosts: &[u8]| {
            format!("[{name}]\n{}", hosts.iter().map(|host| format!("node{host}\n")).collect::<String>())
        };
        let ini = [
            group("kube_control_plane", self.control_plane),
            group("etcd", self.etcd),
            group("kube_node", self.nodes),
            group("calico_rr", if variables.contains("peer_with_calico_rr: true") { self.etcd } else { &[] }),
        ]
        .concat();
        let (path, all) = (directory.path().join("hosts.ini"), directory.path().join("group_vars/all"));
        std::fs::create_dir_all(&all).unwrap();
        std::fs::write(&path, ini).unwrap();
        std::fs::write(all.join("a.yml"), SUPPORTED).unwrap();
        std::fs::write(all.join("b.yml"), variables).unwrap();
        let (mut inventory, diagnostics) =
            Inventory::load(&Options { sources: vec![path.to_str().unwrap().into()], ..Options::default() });
        assert_eq!(diagnostics, []);
        assert!(derive_groups(&mut inventory).is_empty());
        let systems: BTreeMap<_, _> =
            self.hosts().into_iter().map(|host| (format!("node{host}"), system(host))).collect();
        let (spec, findings) = Variables::live(&inventory, &systems, pasts).spec();
        (spec, findings.into_iter().collect())
    }

    pub fn spec(&self, variables: &str) -> Spec {
        let (spec, findings) = self.try_spec(variables);
        assert_eq!(findings, []);
        spec.unwrap()
    }
}
