//! The container runtime, through CRI v1 on its socket.

mod grpc;
mod wire;

use std::time::Duration;

pub use wire::ContainerStatus;

use super::{Dial, Result, transport::Transport};
use grpc::call;
use wire::Id;

const PULL_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(Clone)]
pub struct Cri {
    transport: Transport,
    pull_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub id: String,
    pub name: String,
    /// This, `pod_uid` and `namespace` are empty unless a kubelet made the container.
    pub pod: String,
    pub pod_uid: String,
    pub namespace: String,
    pub running: bool,
    pub exited: bool,
    pub attempt: u32,
    pub created_ns: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sandbox {
    pub id: String,
    pub name: String,
    pub namespace: String,
}

impl Cri {
    pub fn new(dial: Dial) -> Self {
        Self { transport: Transport::plain(dial), pull_timeout: PULL_TIMEOUT }
    }

    /// A client on the same connection, with another limit for each request, pulls included.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { transport: self.transport.with_timeout(timeout), pull_timeout: timeout }
    }

    /// Every `name:tag` and `name@digest` that is present, with its registry.
    pub async fn images(&self) -> Result<Vec<String>> {
        let answer: wire::ListImagesResponse = call(&self.transport, "ImageService/ListImages", ()).await?;
        Ok(answer
            .images
            .into_iter()
            .flat_map(|image| [image.repo_tags, image.repo_digests])
            .flatten()
            .map(|name| kubeplant_core::world::canonical_image(&name))
            .collect())
    }

    /// May take 15 minutes.
    pub async fn pull(&self, image: &str) -> Result<()> {
        let request = wire::PullImageRequest { image: Id { id: image.into() } };
        call(&self.transport.with_timeout(self.pull_timeout), "ImageService/PullImage", request).await
    }

    pub async fn containers(&self) -> Result<Vec<Container>> {
        let answer: wire::ListContainersResponse =
            call(&self.transport, "RuntimeService/ListContainers", ()).await?;
        let containers = answer.containers.into_iter().map(|mut container| Container {
            id: container.id,
            name: container.metadata.name,
            pod: container.labels.remove("io.kubernetes.pod.name").unwrap_or_default(),
            pod_uid: container.labels.remove("io.kubernetes.pod.uid").unwrap_or_default(),
            namespace: container.labels.remove("io.kubernetes.pod.namespace").unwrap_or_default(),
            running: container.state == wire::CONTAINER_RUNNING,
            exited: container.state == wire::CONTAINER_EXITED,
            attempt: container.metadata.attempt,
            created_ns: container.created_at,
        });
        Ok(containers.collect())
    }

    pub async fn container_status(&self, id: &str) -> Result<ContainerStatus> {
        let answer: wire::ContainerStatusResponse =
            call(&self.transport, "RuntimeService/ContainerStatus", Id { id: id.into() }).await?;
        Ok(answer.status)
    }

    /// Kills the container if it outlasts `grace_seconds`, which are added to the timeout.
    pub async fn stop_container(&self, id: &str, grace_seconds: i64) -> Result<()> {
        let grace = Duration::from_secs(grace_seconds.try_into().unwrap_or(0));
        let transport = self.transport.with_timeout(self.transport.timeout.saturating_add(grace));
        let request = wire::StopContainerRequest { container_id: id.into(), timeout: grace_seconds };
        call(&transport, "RuntimeService/StopContainer", request).await
    }

    pub async fn remove_container(&self, id: &str) -> Result<()> {
        call(&self.transport, "RuntimeService/RemoveContainer", Id { id: id.into() }).await
    }

    pub async fn sandboxes(&self) -> Result<Vec<Sandbox>> {
        let answer: wire::ListPodSandboxResponse =
            call(&self.transport, "RuntimeService/ListPodSandbox", ()).await?;
        let sandbox = |item: wire::PodSandbox| Sandbox {
            id: item.id,
            name: item.metadata.name,
            namespace: item.metadata.namespace,
        };
        Ok(answer.items.into_iter().map(sandbox).collect())
    }

    /// Stops and removes it, as far as the runtime can.
    pub async fn discard_sandbox(&self, id: &str) {
        for method in ["RuntimeService/StopPodSandbox", "RuntimeService/RemovePodSandbox"] {
            call::<()>(&self.transport, method, Id { id: id.into() }).await.ok();
        }
    }
}
