//! The keys and certificates that kubeplant makes itself, and where each belongs.

use std::net::IpAddr;

use indexmap::IndexSet;

use super::records::Rotation;
use super::{Certificate, HostState, World};
use crate::layout::{ETCD_CERT_DIR, KUBE_CERT_DIR, KUBEADM_ETCD_CERT_DIR, ROTATION_DIR, ROTATION_RECORD};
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
    /// The same two where kubeadm keeps them, for members in static pods.
    KubeadmEtcdCa,
    KubeadmEtcd(EtcdUse, String),
    /// The authority that a rotation puts in place of this one.
    Next(Box<Credential>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EtcdUse {
    Member,
    /// A member's towards the others.
    Peer,
    Admin,
    /// The API server's.
    Node,
}

impl EtcdUse {
    pub fn word(self) -> &'static str {
        match self {
            EtcdUse::Member | EtcdUse::Peer => "member",
            EtcdUse::Admin => "admin",
            EtcdUse::Node => "node",
        }
    }

    pub fn of(self, host: &Host) -> Credential {
        match self {
            _ if host.etcd_in_pod() => Credential::KubeadmEtcd(self, host.name.clone()),
            EtcdUse::Peer => EtcdUse::Member.of(host),
            _ => Credential::Etcd(self, host.name.clone()),
        }
    }

    fn kubeadm_name(self) -> &'static str {
        match self {
            EtcdUse::Member => "etcd/server",
            EtcdUse::Peer => "etcd/peer",
            EtcdUse::Admin => "etcd/healthcheck-client",
            EtcdUse::Node => "apiserver-etcd-client",
        }
    }
}

/// The credentials that a cluster has one of, for its whole life. [`Spec::roots`] has them as one cluster keeps them.
pub const ROOTS: [Credential; 4] =
    [Credential::EtcdCa, Credential::ClusterCa, Credential::FrontProxyCa, Credential::ServiceAccount];

impl Host {
    pub fn etcd_ca(&self) -> Credential {
        if self.etcd_in_pod() { Credential::KubeadmEtcdCa } else { Credential::EtcdCa }
    }
}

impl Spec {
    pub fn etcd_ca(&self) -> Credential {
        if self.etcd_in_pods() { Credential::KubeadmEtcdCa } else { Credential::EtcdCa }
    }

    /// Without etcd's authority where that is the user's.
    pub fn roots(&self) -> Vec<Credential> {
        let own = ROOTS.into_iter().filter(|root| !root.is_etcd() || !self.etcd_is_external());
        own.map(|root| if root.is_etcd() { self.etcd_ca() } else { root }).collect()
    }

    pub fn authorities(&self) -> Vec<Credential> {
        self.roots().into_iter().filter(|root| *root != Credential::ServiceAccount).collect()
    }
}

impl Credential {
    pub fn next(&self) -> Credential {
        Credential::Next(Box::new(self.clone()))
    }

    /// Where a rotation keeps the `age` version, old or new, of this authority's certificate.
    pub fn rotation_path(&self, age: &str) -> String {
        let path = self.public_path();
        let name = path.strip_prefix(KUBE_CERT_DIR).or(path.strip_prefix(ETCD_CERT_DIR)).unwrap_or(&path);
        format!("{ROTATION_DIR}/{age}{}", name.replace('/', "-"))
    }

    pub fn title(&self) -> &'static str {
        match self {
            Credential::ClusterCa => "the cluster's certificate authority",
            Credential::FrontProxyCa => "the front proxy's certificate authority",
            Credential::ServiceAccount => "the service account key",
            Credential::EtcdCa | Credential::KubeadmEtcdCa => "etcd's certificate authority",
            Credential::Etcd(..) | Credential::KubeadmEtcd(..) => "a certificate for etcd",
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
            Credential::KubeadmEtcdCa => format!("{KUBEADM_ETCD_CERT_DIR}/ca.crt"),
            Credential::KubeadmEtcd(purpose, _) => format!("{KUBE_CERT_DIR}/{}.crt", purpose.kubeadm_name()),
            Credential::Next(authority) => authority.rotation_path("new"),
        }
    }

    pub fn key_path(&self) -> String {
        let public = self.public_path();
        let stem = public.rsplit_once('.').map_or(public.as_str(), |(stem, _)| stem);
        if public.ends_with(".pem") { format!("{stem}-key.pem") } else { format!("{stem}.key") }
    }

    pub fn is_etcd(&self) -> bool {
        match self {
            Credential::Next(authority) => authority.is_etcd(),
            Credential::ClusterCa | Credential::FrontProxyCa | Credential::ServiceAccount => false,
            _ => true,
        }
    }

    /// Whether the host holds the key. Every host with etcd's unit has all of etcd's, as Kubespray expects.
    pub fn key_belongs_on(&self, host: &Host) -> bool {
        match self {
            Credential::Etcd(EtcdUse::Node, owner) if *owner == host.name => true,
            Credential::KubeadmEtcd(_, owner) => *owner == host.name,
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
    let members = spec.etcd_hosts().flat_map(|host| {
        let uses =
            [EtcdUse::Member, EtcdUse::Admin].into_iter().chain(host.etcd_in_pod().then_some(EtcdUse::Peer));
        uses.map(move |purpose| (purpose.of(host), host))
    });
    members
        .chain(
            spec.control_planes()
                .filter(|_| !spec.etcd_is_external())
                .map(|host| (EtcdUse::Node.of(host), host)),
        )
        .collect()
}

/// A host's certificates name only that host, so that adding another reissues none.
pub fn etcd_names(spec: &Spec, host: &Host, leaf: &Credential) -> Vec<String> {
    let name = match leaf {
        Credential::KubeadmEtcd(EtcdUse::Admin | EtcdUse::Node, _) => return Vec::new(),
        Credential::KubeadmEtcd(..) => &host.node_name,
        _ => &host.name,
    };
    let own = [name.clone(), host.ip.to_string(), host.access_ip.to_string()];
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
    let mut paths: Vec<_> =
        spec.authorities().iter().map(|ca| (ca.public_path(), ca.public_path())).collect();
    if host.is_core() {
        let leaves = etcd_leaves(spec).into_iter().filter(|(leaf, _)| leaf.public_belongs_on(host));
        paths.extend(leaves.map(|(leaf, _)| (leaf.public_path(), spec.etcd_ca().public_path())));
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
                || spec
                    .authorities()
                    .iter()
                    .any(|authority| state.is_expired(&authority.public_path(), self.now))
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
