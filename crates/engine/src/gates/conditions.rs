//! How each gate's condition is seen.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use kubeplant_core::Finding;
use kubeplant_core::addons::openstack::CONTROLLER;
use kubeplant_core::layout::*;
use kubeplant_core::plan::Gate;
use kubeplant_core::settings::Version;
use kubeplant_core::world::{is_ready, is_uninitialised, ready_condition};
use kubeplant_protocol::{Depth, Query, Request};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::signs::latest;
use super::{Seen, Watch};
use crate::clients;
use crate::clients::cri::Container;
use crate::execute::Job;
use crate::failure::Result;
use crate::remote::{command, loopback};

/// The kubelet reads its manifests at least this often. One that has not replaced a pod by then sees no change in it.
const MANIFEST_CHECK: Duration = Duration::from_secs(25);

const SETTLING: Duration = Duration::from_millis(1500);

impl Job<'_> {
    pub(crate) async fn pass(&self, gate: &Gate) -> Result {
        let watch = match gate {
            Gate::Runtime if self.host.docker.is_some() => Watch::units(&[DOCKER_UNIT, CRI_DOCKERD_UNIT]),
            Gate::Runtime => Watch::units(&[self.host.runtime().unit]),
            Gate::Etcd => Watch::etcd(self.host).for_seconds(120),
            Gate::Events => Watch::units(&[EVENTS_UNIT]).for_seconds(120),
            Gate::Detached { seconds, .. } => Watch::nothing().for_seconds(*seconds),
            Gate::Kubelet | Gate::KubeletStays => Watch::units(&[KUBELET_UNIT]),
            Gate::Balancer => Watch::units(&[KUBELET_UNIT]).and(self.run.spec.balancer().container),
            Gate::Room(_)
            | Gate::EtcdSpare { .. }
            | Gate::EventsSpare { .. }
            | Gate::ApiStopped
            | Gate::EtcdStopped => Watch::nothing().for_seconds(30),
            Gate::Vip => Watch::units(&[KUBELET_UNIT]),
            Gate::VipStopped | Gate::ApiAt(_) => Watch::nothing().for_seconds(120),
            Gate::DnsLeft(_) => Watch::node(self.host),
            Gate::Proxy => Watch::node(self.host).and("kube-proxy"),
            Gate::ControlPlane
            | Gate::Registered
            | Gate::KubeletCertificate
            | Gate::NodeReady
            | Gate::Initialised
            | Gate::NodeRuns(_)
            | Gate::Dns => Watch::node(self.host),
        };
        let began = Instant::now();
        self.until(gate.condition(), watch, async || self.holds(gate, began).await).await
    }

    /// The signs of the failure are still there, and must not end this wait too.
    pub(crate) async fn pass_after_failure(&self, gate: &Gate) -> Result {
        let began = Instant::now();
        self.until(gate.condition(), Watch::nothing().for_seconds(120), async || {
            self.holds(gate, began).await
        })
        .await
    }

    async fn holds(&self, gate: &Gate, began: Instant) -> Result<(), Seen> {
        let (remote, control) = (self.remote, &self.run.control);
        match gate {
            Gate::Room(paths) => self.has_room(paths).await,
            // The image service is the last part of the runtime to come up.
            Gate::Runtime => Ok(remote.cri(self.host).images().await.map(drop)?),
            Gate::Etcd => {
                if self.host.etcd_in_pod() {
                    self.static_pod_runs(
                        &remote.cri(self.host).containers().await?,
                        ETCD_POD,
                        &manifest(ETCD_POD),
                        began,
                    )
                    .await?;
                }
                Ok(control.etcd(&self.host.name).await?.with_timeout(Duration::from_secs(2)).read().await?)
            }
            Gate::EtcdSpare { others, needed } => self.etcd_spare(ETCD_CLIENT_PORT, others, *needed).await,
            Gate::Events => {
                let etcd = control.etcd_at(&self.host.name, EVENTS_CLIENT_PORT).await?;
                Ok(etcd.with_timeout(Duration::from_secs(2)).read().await?)
            }
            Gate::EventsSpare { others, needed } => {
                self.etcd_spare(EVENTS_CLIENT_PORT, others, *needed).await
            }
            Gate::ControlPlane => self.control_plane_runs(began).await,
            Gate::ApiStopped => self.is_closed(self.run.spec.cluster.kube_apiserver_port).await,
            Gate::EtcdStopped => self.is_closed(ETCD_PEER_PORT).await,
            Gate::Kubelet => {
                let survey =
                    remote.survey(Query { ports: [KUBELET_PORT].into(), ..Query::default() }).await?;
                Seen::when(!survey.listeners.is_empty(), format!("nothing listens on tcp {KUBELET_PORT}"))
            }
            // It listens before it has judged its reservations and cgroups. The watch sees it exit.
            Gate::KubeletStays => Seen::when(began.elapsed() > SETTLING, "it has only just started"),
            Gate::Balancer => {
                let (containers, balancer) =
                    (remote.cri(self.host).containers().await?, self.run.spec.balancer());
                self.static_pod_runs(&containers, balancer.container, balancer.manifest, began).await?;
                let port = self.run.spec.cluster.loadbalancer_apiserver_port;
                Ok(remote.connection.open(Request::Tunnel(loopback(port))).await.map(drop)?)
            }
            Gate::Vip => self.vip_runs(began).await,
            Gate::VipStopped => self.vip_has_stopped().await,
            Gate::ApiAt(address) => self.api_answers_at(*address).await,
            Gate::NodeRuns(version) => {
                let node = self.node().await?;
                let reported = node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap_or_default();
                Seen::when(Version::find(reported) == Some(*version), format!("it reports {reported}"))?;
                Seen::when(is_ready(&node), "it is not ready")
            }
            Gate::Detached { node, .. } => {
                let all = self.kube().await?.list("/apis/storage.k8s.io/v1/volumeattachments").await?;
                let attached = all.iter().find(|attachment| attachment["spec"]["nodeName"] == **node);
                let volume = attached.map(|attachment| &attachment["spec"]["source"]["persistentVolumeName"]);
                volume.map_or(Ok(()), |volume| Err(Seen::NotYet(format!("the volume {volume} is attached"))))
            }
            Gate::Registered => self.node().await.map(drop),
            Gate::KubeletCertificate => Seen::when(
                remote.entry(KUBELET_CLIENT_CERT, Depth::Stat).await?.is_some(),
                "the controller manager has not signed one",
            ),
            Gate::NodeReady => {
                let node = self.node().await?;
                if !is_ready(&node) && !self.run.spec.is_routed() {
                    self.network_can_start().await?;
                }
                Seen::when(
                    is_ready(&node),
                    ready_condition(&node)
                        .and_then(|ready| ready["message"].as_str())
                        .unwrap_or("it has no status"),
                )
            }
            Gate::Initialised => {
                let is_done = !is_uninitialised(&self.node().await?);
                if !is_done && self.run.spec.features.openstack.is_some() {
                    self.no_pod_fails(&format!("k8s-app={CONTROLLER}"), |_| true).await?;
                }
                Seen::when(
                    is_done,
                    "its Node is still uninitialised; the controller must find a server of its name and address",
                )
            }
            Gate::Proxy => self.proxy_has_rules().await,
            Gate::DnsLeft(nodes) => self.dns_has_left(nodes).await,
            Gate::Dns => self.dns_is_available(began).await,
        }
    }

    async fn is_closed(&self, port: u16) -> Result<(), Seen> {
        let survey = self.remote.survey(Query { ports: [port].into(), ..Query::default() }).await?;
        Seen::when(survey.listeners.is_empty(), format!("something still listens on tcp {port}"))
    }

    async fn has_room(&self, paths: &[String]) -> Result<(), Seen> {
        let script = r#"d=$1; shift; [ -d "$d" ] || d=${d%/*}; du -skHxc -- "$@" | tail -n 1; df -Pk "$d" | tail -n 1"#;
        let argv = ["sh", "-c", script, "du", BACKUP_DIR].into_iter().chain(paths.iter().map(String::as_str));
        let output = self.remote.run(command(argv)).await?;
        let kilobytes = |line: usize, column: usize| {
            output.lines().nth(line)?.split_whitespace().nth(column)?.parse::<u64>().ok()
        };
        match kilobytes(0, 0).zip(kilobytes(1, 3)) {
            Some((needed, free)) if needed > free => {
                let message = format!(
                    "the copy needs {} MB, and {BACKUP_DIR} has {} MB free",
                    needed.div_ceil(1024),
                    free / 1024
                );
                Err(Seen::Fatal(
                    Finding::error("reset.no-room", message)
                        .fix(format!("free some space, or mount a disk at {BACKUP_DIR}"))
                        .into(),
                ))
            }
            // The copy itself measures again.
            _ => Ok(()),
        }
    }

    async fn node(&self) -> Result<Value, Seen> {
        let node = self.kube().await?.get(&format!("/api/v1/nodes/{}", self.host.node_name)).await?;
        node.ok_or_else(|| Seen::NotYet(format!("there is no Node {}", self.host.node_name)))
    }

    pub(super) async fn static_pod_runs(
        &self,
        containers: &[Container],
        name: &str,
        manifest: &str,
        began: Instant,
    ) -> Result<(), Seen> {
        let container = latest(containers, name).filter(|container| container.running);
        let container = container.ok_or_else(|| Seen::NotYet(format!("{name} is not running")))?;
        if began.elapsed() > MANIFEST_CHECK {
            return Ok(());
        }
        let written = self.remote.entry(manifest, Depth::Stat).await?.map_or(0, |entry| entry.modified_ns);
        Seen::when(container.created_ns >= written, format!("{name} still runs with its old manifest"))
    }

    async fn control_plane_runs(&self, began: Instant) -> Result<(), Seen> {
        let kube = self.run.control.kube(&self.host.name).await?.with_timeout(Duration::from_secs(5));
        let containers = self.remote.cri(self.host).containers().await?;
        let runs = async |name: &str| self.static_pod_runs(&containers, name, &manifest(name), began).await;
        try_join_all(CONTROL_PLANE.map(runs)).await?;
        let listens = |port| self.remote.connection.open(Request::Tunnel(loopback(port)));
        let (ready, listening) = tokio::join!(
            kube.text("/readyz"),
            try_join_all([CONTROLLER_MANAGER_PORT, SCHEDULER_PORT].map(listens))
        );
        ready.map_err(clients::Error::about_readiness)?;
        Ok(listening.map(drop)?)
    }

    /// Its health page is fine from the start, but gives the year 1 as its last update until there has been one.
    async fn proxy_has_rules(&self) -> Result<(), Seen> {
        let not_running = |_| Seen::NotYet("kube-proxy is not running".into());
        let mut stream = self
            .remote
            .connection
            .open(Request::Tunnel(loopback(KUBE_PROXY_HEALTH_PORT)))
            .await
            .map_err(not_running)?;
        let mut page = String::new();
        let exchange = async {
            stream.write_all(b"GET /livez HTTP/1.0\r\n\r\n").await?;
            stream.take(1 << 16).read_to_string(&mut page).await
        };
        let answered =
            tokio::time::timeout(Duration::from_secs(5), exchange).await.is_ok_and(|read| read.is_ok());
        Seen::when(
            answered && page.contains("lastUpdated") && !page.contains("0001-01-01"),
            "kube-proxy has written no rules yet",
        )
    }
}
