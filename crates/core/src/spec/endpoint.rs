//! The ways to the API servers.

use std::net::{IpAddr, Ipv4Addr};

use super::{Host, Spec};
use crate::layout::{Balancer, HAPROXY, NGINX};
use crate::settings::BalancerKind;

fn with_port(address: &str, port: u16) -> String {
    if address.contains(':') { format!("[{address}]:{port}") } else { format!("{address}:{port}") }
}

impl Spec {
    /// Whether the host runs the local balancer. A control plane needs none when its API server has that port.
    pub fn has_balancer(&self, host: &Host) -> bool {
        let same_port = self.cluster.loadbalancer_apiserver_port == self.cluster.kube_apiserver_port;
        self.cluster.loadbalancer_apiserver_localhost && host.is_node() && !(host.control_plane && same_port)
    }

    pub fn balancer(&self) -> &'static Balancer {
        match self.cluster.loadbalancer_apiserver_type {
            BalancerKind::Nginx => &NGINX,
            BalancerKind::Haproxy => &HAPROXY,
        }
    }

    /// The name and the port of the user's own balancer.
    pub fn external_balancer(&self) -> Option<(&str, u16)> {
        let balancer = self.cluster.loadbalancer_apiserver.as_ref()?;
        let name =
            self.cluster.apiserver_loadbalancer_domain_name.as_deref().filter(|name| *name != "localhost");
        Some((name.unwrap_or(&balancer.address), balancer.port.unwrap_or(self.cluster.kube_apiserver_port)))
    }

    /// The address that kube-vip holds for the API.
    pub fn virtual_address(&self) -> Option<Ipv4Addr> {
        self.features.kube_vip.as_ref().filter(|own| own.kube_vip_controlplane_enabled)?.kube_vip_address
    }

    /// Whether `loadbalancer_apiserver` has this address.
    pub fn balancer_is_at(&self, address: Ipv4Addr) -> bool {
        self.cluster.loadbalancer_apiserver.as_ref().is_some_and(|own| own.address.parse() == Ok(address))
    }

    /// Whether the workers and kube-proxy reach the API at kube-vip's address. A name is taken to lead there.
    pub fn nodes_use_vip(&self) -> bool {
        let both = self.virtual_address().zip(self.cluster.loadbalancer_apiserver.as_ref());
        !self.cluster.loadbalancer_apiserver_localhost
            && both.is_some_and(|(address, own)| {
                own.address.parse::<IpAddr>().ok().is_none_or(|ip| ip == address)
            })
    }

    pub fn external_url(&self) -> Option<String> {
        self.external_balancer().map(|(name, port)| format!("https://{}", with_port(name, port)))
    }

    /// The name and the port at which every node finds an API server.
    pub fn common_server(&self) -> (String, u16) {
        let cluster = &self.cluster;
        match self.external_balancer() {
            _ if cluster.loadbalancer_apiserver_localhost => {
                ("127.0.0.1".into(), cluster.loadbalancer_apiserver_port)
            }
            Some((name, port)) => (name.into(), port),
            None => (self.hosts[0].access_ip.to_string(), cluster.kube_apiserver_port),
        }
    }

    /// The same as one text.
    pub fn common_endpoint(&self) -> String {
        let (name, port) = self.common_server();
        with_port(&name, port)
    }

    /// Whether the host's kube-proxy knows no other API server than the host's own.
    pub fn proxy_is_tied(&self, host: &Host) -> bool {
        let is_balanced = match self.cluster.loadbalancer_apiserver_localhost {
            true => self.has_balancer(host),
            false => self.external_balancer().is_some(),
        };
        self.has_proxy() && !is_balanced
    }

    /// The URL of an API server at a name or address.
    pub fn api_url(&self, address: &str) -> String {
        format!("https://{}", with_port(address, self.cluster.kube_apiserver_port))
    }

    /// The server in the host's kubelet.conf. A control plane's is its own, since some balancers lead none of their
    /// servers back to itself.
    pub fn kubelet_server(&self, host: &Host) -> String {
        match host.control_plane {
            true => self.api_url(&host.ip.to_string()),
            false => format!("https://{}", self.common_endpoint()),
        }
    }
}
