//! Whether kube-vip runs, and whether its address leads to the cluster.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use kubeplant_core::Finding;
use kubeplant_core::layout::{KUBE_VIP, VIP_MANIFEST};
use kubeplant_protocol::Depth;

use super::Seen;
use super::signs::{excerpt, latest};
use crate::clients::cri::Container;
use crate::execute::Job;

/// With a configuration that it cannot use, it is gone again by then.
const SETTLING: Duration = Duration::from_millis(1500);
/// For this long, a pod that has been told to end may still look as if it ran.
const GRACE: Duration = Duration::from_secs(35);
/// It also exits whenever it loses its Lease, so the first exits tell nothing.
const RETRIES: u32 = 2;

impl Job<'_> {
    /// The static pod's container, and not that of a DaemonSet of the same name.
    async fn vip(&self) -> Result<Option<Container>, Seen> {
        let mut containers = self.remote.cri(self.host).containers().await?;
        containers.retain(|container| container.pod == format!("{KUBE_VIP}-{}", self.host.node_name));
        Ok(latest(&containers, KUBE_VIP).cloned())
    }

    pub(super) async fn vip_runs(&self, began: Instant) -> Result<(), Seen> {
        let container = self.vip().await?.ok_or_else(|| Seen::NotYet("it has not started".into()))?;
        let written =
            self.remote.entry(VIP_MANIFEST, Depth::Stat).await?.map_or(0, |entry| entry.modified_ns);
        // It exits with status 0 on most errors, so no watch sees that.
        if container.exited
            && container.attempt >= RETRIES
            && container.created_ns >= written.max(self.began_ns())
        {
            let status = self.remote.cri(self.host).container_status(&container.id).await?;
            let log = excerpt(&self.remote.container_log(&status).await);
            let finding = Finding::error("vip.not-running", "kube-vip keeps exiting");
            return Err(Seen::Fatal(finding.with_all("log", log).into()));
        }
        self.static_pod_runs(std::slice::from_ref(&container), KUBE_VIP, VIP_MANIFEST, began + GRACE).await?;
        tokio::time::sleep(SETTLING).await;
        Seen::when(
            self.vip().await?.is_some_and(|now| now.running && now.id == container.id),
            "it has exited",
        )
    }

    pub(super) async fn vip_has_stopped(&self) -> Result<(), Seen> {
        Seen::when(self.vip().await?.is_none_or(|container| !container.running), "it still runs")
    }

    /// Only a server with a certificate of this cluster's passes.
    pub(super) async fn api_answers_at(&self, address: Ipv4Addr) -> Result<(), Seen> {
        let kube = self.run.control.kube_at(&self.host.name, address).await?;
        Ok(kube.with_timeout(Duration::from_secs(3)).text("/version").await.map(drop)?)
    }
}
