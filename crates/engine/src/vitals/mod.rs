//! Gathers a running cluster's signs of life, for a diagnosis. It only reads, and needs no API.

mod cluster;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use kubeplant_core::layout::{
    CONTAINERD_UNIT, CONTROL_PLANE, CRI_DOCKERD_UNIT, CRIO_UNIT, ETCD_CLIENT_PORT, ETCD_POD, ETCD_UNIT,
    EVENTS_UNIT,
};
use kubeplant_core::spec::{Host, Spec};
use kubeplant_core::world::vitals::{ClusterVitals, Container, EtcdStatus, HostVitals};
use kubeplant_core::world::{HostState, World, is_ready, query};

use crate::control::Control;
use crate::failure::Result;
use crate::gates::signs::{excerpt, latest};
use crate::remote::Remote;
use crate::{Fleet, clients};

/// What was silent at the first look gets no second long wait.
const PATIENCE: Duration = Duration::from_secs(2);

/// Each host's by its name, and the cluster's.
pub async fn vitals(
    fleet: &Fleet,
    spec: &Spec,
    world: &World,
) -> (BTreeMap<String, HostVitals>, ClusterVitals) {
    let control = Control::looking(fleet, spec, world);
    let hosts = world.reached(&spec.hosts).map(async |(host, state)| {
        let patient = Patient { remote: fleet.remote(&host.name).ok()?, control: &control, host, state };
        Some((host.name.clone(), patient.vitals(spec, world).await))
    });
    let (hosts, cluster) = tokio::join!(join_all(hosts), cluster::vitals(fleet, spec, world, &control));
    (hosts.into_iter().flatten().collect(), cluster)
}

struct Patient<'a> {
    remote: &'a Remote,
    control: &'a Control<'a>,
    host: &'a Host,
    state: &'a HostState,
}

impl Patient<'_> {
    async fn vitals(&self, spec: &Spec, world: &World) -> HostVitals {
        let node = world.api.as_ref().map(|api| api.nodes.get(&self.host.node_name));
        let ails = |unit: &&str| match *unit {
            ETCD_UNIT => !self.state.etcd_healthy,
            EVENTS_UNIT => !world.events.serving.contains(&self.host.name),
            CONTAINERD_UNIT | CRIO_UNIT | CRI_DOCKERD_UNIT => self.state.images.is_none(),
            _ => !self.state.is_running(unit) || node.is_some_and(|node| !node.is_some_and(is_ready)),
        };
        let journals = query::units(spec, self.host)
            .filter(ails)
            .map(async |unit| (unit.to_owned(), excerpt(&self.remote.journal(unit).await)));
        let (journals, mut vitals, etcd, api) =
            tokio::join!(join_all(journals), self.containers(), self.etcd(), self.api());
        vitals.logs.extend(journals);
        vitals.answers.extend(api.err().map(|failure| (CONTROL_PLANE[0].to_owned(), failure.summary())));
        let member = if self.host.etcd_in_pod() { ETCD_POD } else { ETCD_UNIT };
        match etcd {
            Ok(status) => {
                let errors =
                    status.iter().map(|status| status.errors.join("; ")).filter(|errors| !errors.is_empty());
                vitals.answers.extend(errors.map(|errors| (member.to_owned(), errors)));
                vitals.etcd = status;
            }
            Err(failure) => drop(vitals.answers.insert(member.into(), failure.summary())),
        }
        vitals
    }

    async fn containers(&self) -> HostVitals {
        let (mut vitals, cri) = (HostVitals::default(), self.remote.cri(self.host).with_timeout(PATIENCE));
        let unit = self.host.runtime().unit;
        let all = match self.host.is_node() && self.state.is_running(unit) {
            true => cri.containers().await,
            false => return vitals,
        };
        let all = all
            .inspect_err(|error| drop(vitals.answers.insert(unit.into(), error.to_string())))
            .unwrap_or_default();
        for container in CONTROL_PLANE
            .into_iter()
            .chain(kubeplant_core::layout::BALANCERS.map(|balancer| balancer.container))
            .chain([ETCD_POD, "kube-proxy", kubeplant_core::layout::KUBE_VIP])
            .filter_map(|name| latest(&all, name))
        {
            let is_quiet = container.running
                && (container.name != CONTROL_PLANE[0] || self.state.api_ready)
                && (container.name != ETCD_POD || self.state.etcd_healthy);
            let status = if is_quiet { None } else { cri.container_status(&container.id).await.ok() };
            if let Some(status) = &status {
                vitals.logs.insert(container.name.clone(), excerpt(&self.remote.container_log(status).await));
            }
            let exit_code = status.map_or(0, |status| status.exit_code);
            vitals
                .containers
                .insert(container.name.clone(), Container { running: container.running, exit_code });
        }
        vitals
    }

    async fn etcd(&self) -> Result<Option<EtcdStatus>> {
        if self.host.etcd.is_none() || !self.state.listens(ETCD_CLIENT_PORT) {
            return Ok(None);
        }
        let status = self.control.etcd(&self.host.name).await?.with_timeout(PATIENCE).status().await?;
        Ok(Some(EtcdStatus {
            cluster_id: status.cluster_id,
            db_bytes: status.db_size,
            errors: status.errors,
        }))
    }

    /// Why an API server that is not ready is not.
    async fn api(&self) -> Result {
        if !self.host.control_plane || self.state.api_ready {
            return Ok(());
        }
        let answer = self.control.kube(&self.host.name).await?.with_timeout(PATIENCE).text("/readyz").await;
        Ok(answer.map(drop).map_err(clients::Error::about_readiness)?)
    }
}
