//! Clients for each host's API server and etcd member. They run through that host's agent, to its loopback
//! address, so they need no open port, no proxy and no balancer.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use kubeplant_core::layout::{ETCD_CLIENT_PORT, EVENTS_CLIENT_PORT};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::World;
use kubeplant_core::world::credentials::Credential;
use tokio::sync::OnceCell;

use crate::Fleet;
use crate::clients::{Etcd, Kube, Tls};
use crate::failure::{Failure, Result};
use crate::keyring::Keyring;

/// The run's own certificates never leave its memory.
const VALID_SECONDS: i64 = 24 * 3600;

pub(crate) struct Control<'a> {
    fleet: &'a Fleet,
    pub keyring: Keyring<'a>,
    api_port: u16,
    kube: BTreeMap<&'a str, OnceCell<Kube>>,
    /// By host and port.
    etcd: BTreeMap<(&'a str, u16), OnceCell<Etcd>>,
}

impl<'a> Control<'a> {
    pub fn new(fleet: &'a Fleet, spec: &'a Spec, keyring: Keyring<'a>) -> Control<'a> {
        Control {
            fleet,
            keyring,
            api_port: spec.cluster.kube_apiserver_port,
            kube: spec.control_planes().map(|host| (host.name.as_str(), OnceCell::new())).collect(),
            etcd: spec
                .etcd_hosts()
                .flat_map(|host| {
                    [ETCD_CLIENT_PORT, EVENTS_CLIENT_PORT]
                        .map(|port| ((host.name.as_str(), port), OnceCell::new()))
                })
                .collect(),
        }
    }

    /// For a look at the cluster, with no keys but those that the hosts hold.
    pub fn looking(fleet: &'a Fleet, spec: &'a Spec, world: &World) -> Control<'a> {
        Control::new(fleet, spec, Keyring::new(fleet, spec, world, &BTreeMap::new()))
    }

    async fn tls(&self, authority: Credential, group: Option<&str>, server_name: &str) -> Result<Tls> {
        let (authority, identity) =
            self.keyring.client(&authority, "kubeplant", group, VALID_SECONDS).await?;
        Ok(Tls { authority, identity: Some(identity), server_name: server_name.into() })
    }

    pub async fn kube(&self, host: &str) -> Result<&Kube> {
        let cell =
            self.kube.get(host).ok_or_else(|| Failure::new(format!("{host} is not a control plane")))?;
        cell.get_or_try_init(async || {
            let tls = self.tls(Credential::ClusterCa, Some("system:masters"), "kubernetes").await?;
            Ok(Kube::new(self.fleet.remote(host)?.dial(self.api_port), &tls)?)
        })
        .await
    }

    /// The API as any host reaches it at an address.
    pub async fn kube_at(&self, host: &str, address: Ipv4Addr) -> Result<Kube> {
        let tls = self.tls(Credential::ClusterCa, None, &address.to_string()).await?;
        Ok(Kube::new(self.fleet.remote(host)?.dial_at((address, self.api_port).into()), &tls)?)
    }

    pub async fn etcd(&self, host: &str) -> Result<&Etcd> {
        self.etcd_at(host, ETCD_CLIENT_PORT).await
    }

    /// The host's member that serves clients at this port.
    pub async fn etcd_at(&self, host: &str, port: u16) -> Result<&Etcd> {
        let cell = self.etcd.iter().find(|(key, _)| **key == (host, port)).map(|(_, cell)| cell);
        let cell = cell.ok_or_else(|| Failure::new(format!("{host} is not an etcd host")))?;
        cell.get_or_try_init(async || {
            let tls = self.tls(self.keyring.etcd_ca.clone(), None, "127.0.0.1").await?;
            Ok(Etcd::new(self.fleet.remote(host)?.dial(port), &tls)?)
        })
        .await
    }
}
