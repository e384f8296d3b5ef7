//! The keys and certificates that kubeplant makes itself, and where each belongs.

use std::net::IpAddr;

use indexmap::IndexSet;

use super::records::Rotation;
use super::{Certificate, HostState, World};
use crate::layout::{ETCD_CERT_DIR, KUBE_CERT_DIR, ROTATION_DIR, ROTATION_RECORD};
use crate::spec::{Host, Spec};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Credential {
    ClusterCa,
    FrontProxyCa,
    /// The key that signs service account tokens. Its public part is no certificate.
    ServiceAccount,
    EtcdCa,
    /// One of a host's certificates from etcd's authority.
    Etcd(EtcdUse, String),
    /// The authority that a rotation puts in place of this one.
    Next(Box<Credential>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EtcdUse {
    Member,
    Admin,
    /// The API server's.
    Node,
}

impl EtcdUse {
    pub fn word(self) -> &'static str {
        match self {
            EtcdUse::Member => "member",
            EtcdUse::Admin => "admin",
            EtcdUse::Node => "node",
        }
    }

    pub fn of(self, host: &Host) -> Credential {
        Credential::Etcd(self, host.name.clone())
    }
}

/// The credentials that a cluster has one of, for its whole life.
pub const ROOTS: [Credential; 4] =
    [Credential::EtcdCa, Credential::ClusterCa, Credential::FrontProxyCa, Credential::ServiceAccount];

pub const AUTHORITIES: [Credential; 3] =
    [Credential::EtcdCa, Credential::ClusterCa, Credential::FrontProxyCa];

impl Credential {
    pub fn next(&self) -> Credential {
        Credential::Next(Box::new(self.clone()))
    }

    /// Where a rotation keeps the `age` version, old or new, of this authority's certificate.
    pub fn rotation_path(&self, age: &str) -> String {
        format!("{ROTATION_DIR}/{age}-{}", self.public_path().rsplit('/').next().unwrap_or_default())
    }

    pub fn title(&self) -> &'static str {
        match self {
            Credential::ClusterCa => "the cluster's certificate authority",
            Credential::FrontProxyCa => "the front proxy's certificate authority",
            Credential::ServiceAccount => "the service account key",
            Credential::EtcdCa => "etcd's certificate authority",
            Credential::Etcd(..) => "a certificate for etcd",
            Credential::Next(_) => "a new certificate authority",
        }
    }

    pub fn public_path(&self) -> String {
        match self {
            Credential::ClusterCa => format!("{KUBE_CERT_DIR}/ca.crt"),
            Credential::FrontProxyCa => format!("{KUBE_CERT_DIR}/front-proxy-ca.crt"),
            Credential::ServiceAccount => format!("{KUBE_CERT_DIR}/sa.pub"),
            Credential::EtcdCa => format!("{ETCD_CERT_DIR}/ca.pem"),
            Credential::Etcd(purpose, host) => format!("{ETCD_CERT_DIR}/{}-{host}.pem", purpose.word()),
            Credential::Next(authority) => authority.rotation_path("new"),
        }
    }

    pub fn key_path(&self) -> String {
        let public = self.public_path();
        let stem = public.rsplit_once('.').map_or(public.as_str(), |(stem, _)| stem);
        if self.is_etcd() { format!("{stem}-key.pem") } else { format!("{stem}.key") }
    }

    pub fn is_etcd(&self) -> bool {
        match self {
            Credential::Next(authority) => authority.is_etcd(),
            _ => matches!(self, Credential::EtcdCa | Credential::Etcd(..)),
        }
    }

    /// Whether the host holds the key. Every etcd host has all of etcd's, as Kubespray expects.
    pub fn key_belongs_on(&self, host: &Host) -> bool {
        match self {
            Credential::Etcd(EtcdUse::Node, owner) if *owner == host.name => true,
            _ if self.is_etcd() => host.etcd.is_some(),
            _ => host.control_plane,
        }
    }

    pub fn public_belongs_on(&self, host: &Host) -> bool {
        match self {
            Credential::ClusterCa => host.is_node(),
            Credential::EtcdCa => host.is_core(),
            Credential::Next(authority) => authority.public_belongs_on(host),
            _ => self.key_belongs_on(host),
        }
    }

    /// What tells one cluster's credential from another's.
    pub fn identity<'s>(&self, state: &'s HostState) -> Option<&'s str> {
        let path = self.public_path();
        state
            .certificates
            .get(&path)
            .map(|certificate| certificate.fingerprint.as_str())
            .or(state.digest(&path))
    }

    pub fn is_whole_on(&self, state: &HostState) -> bool {
        state.has(&self.public_path()) && state.has(&self.key_path())
    }

    /// A host from which both parts can be read.
    pub fn holder<'a>(&self, spec: &'a Spec, world: &'a World) -> Option<&'a Host> {
        let mut keepers = world.reached(spec.hosts.iter().take_while(|host| host.is_core()));
        keepers
            .find(|(host, state)| self.key_belongs_on(host) && self.is_whole_on(state))
            .map(|(host, _)| host)
    }
}

/// etcd's certificates, each with the host that it names.
pub fn etcd_leaves(spec: &Spec) -> Vec<(Credential, &Host)> {
    let members = spec
        .etcd_hosts()
        .flat_map(|host| [(EtcdUse::Member.of(host), host), (EtcdUse::Admin.of(host), host)]);
    members.chain(spec.control_planes().map(|host| (EtcdUse::Node.of(host), host))).collect()
}

/// A host's certificates name only that host, so that adding another reissues none.
pub fn etcd_names(spec: &Spec, host: &Host) -> Vec<String> {
    let own = [host.name.clone(), host.ip.to_string(), host.access_ip.to_string()];
    let loopback = ["localhost", "127.0.0.1", "::1"].map(String::from);
    let more = spec
        .cluster
        .etcd_cert_alt_ips
        .iter()
        .map(ToString::to_string)
        .chain(spec.cluster.etcd_cert_alt_names.clone());
    own.into_iter().chain(loopback).chain(more).collect::<IndexSet<_>>().into_iter().collect()
}

/// The certificates that kubeadm issues on a control plane, each with its authority.
pub const KUBEADM_LEAVES: [(&str, Credential); 3] = [
    ("apiserver", Credential::ClusterCa),
    ("apiserver-kubelet-client", Credential::ClusterCa),
    ("front-proxy-client", Credential::FrontProxyCa),
];

pub fn kubeadm_leaf_paths(name: &str) -> [String; 2] {
    ["crt", "key"].map(|suffix| format!("{KUBE_CERT_DIR}/{name}.{suffix}"))
}

/// The path of each certificate that the host may hold, with that of its issuer's.
pub fn certificate_paths(spec: &Spec, host: &Host) -> Vec<(String, String)> {
    let mut paths: Vec<_> = AUTHORITIES.iter().map(|ca| (ca.public_path(), ca.public_path())).collect();
    if host.is_core() {
        let leaves = etcd_leaves(spec).into_iter().filter(|(leaf, _)| leaf.public_belongs_on(host));
        paths.extend(leaves.map(|(leaf, _)| (leaf.public_path(), Credential::EtcdCa.public_path())));
        for (name, authority) in KUBEADM_LEAVES {
            let [certificate, _] = kubeadm_leaf_paths(name);
            paths.push((certificate, authority.public_path()));
        }
    }
    paths
}

impl World {
    /// Whether an authority has run out, or had when the rotation began that is under way.
    pub fn has_lapsed_authority(&self, spec: &Spec) -> bool {
        self.reached(&spec.hosts).any(|(_, state)| {
            state.record(ROTATION_RECORD) == Some(Rotation::Replacing)
                || AUTHORITIES.iter().any(|authority| state.is_expired(&authority.public_path(), self.now))
        })
    }
}

impl Certificate {
    pub fn covers(&self, name: &str) -> bool {
        self.names.iter().any(|held| match (held.parse::<IpAddr>(), name.parse::<IpAddr>()) {
            (Ok(held), Ok(name)) => held == name,
            _ => held.eq_ignore_ascii_case(name),
        })
    }
}

impl HostState {
    /// Whether the certificate at `path` can go on serving for `names`.
    pub fn is_valid(&self, path: &str, names: &[String], now: i64) -> bool {
        self.certificates.get(path).is_some_and(|certificate| {
            certificate.trusted
                && certificate.not_after > now
                && names.iter().all(|name| certificate.covers(name))
        })
    }

    /// Whether the certificate at or in `path` was seen to have run out.
    pub fn is_expired(&self, path: &str, now: i64) -> bool {
        self.certificates.get(path).is_some_and(|certificate| certificate.not_after <= now)
    }
}
