//! Changes objects in the API.

use std::cell::Cell;
use std::collections::HashSet;

use kubeplant_core::plan::Gate;
use kubeplant_core::render::node::NodeWish;
use kubeplant_core::render::{DATA_ANNOTATION, DIGEST_ANNOTATION, data_digest, kubeconfig};
use kubeplant_core::world::is_ready;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::Job;
use crate::clients::{self, Kube};
use crate::failure::Result;
use crate::gates::{Seen, Watch};
use crate::local::locked;
use crate::{now, pki, timestamp};

const PROXY: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
const DNS: &str = "/apis/apps/v1/namespaces/kube-system/deployments/coredns";
/// A token outlives its join only when the run is killed, and then not for long.
const TOKEN_SECONDS: i64 = 15 * 60;

impl Job<'_> {
    /// Makes a request that may be repeated, for as long as the API server only stumbles.
    pub(crate) async fn request<T>(&self, request: impl AsyncFn(&Kube) -> clients::Result<T>) -> Result<T> {
        let kube = self.kube().await?;
        let attempt = async || match request(kube).await {
            Err(error @ clients::Error::Status { code: 400..=408 | 410..=428, .. }) => {
                Err(Seen::Fatal(error.into()))
            }
            result => Ok(result?),
        };
        self.until("the API server takes the request", Watch::nothing().for_seconds(60), attempt).await
    }

    pub(super) async fn apply(&self, object: &Value) -> Result {
        self.request(async |kube| kube.apply(object).await.map(drop)).await
    }

    pub(super) async fn delete(&self, path: &str) -> Result {
        self.request(async |kube| kube.delete(path, None).await.map(drop)).await
    }

    pub(super) async fn patch(&self, path: &str, patch: Value) -> Result {
        self.request(async |kube| kube.merge_patch(path, &patch).await.map(drop)).await
    }

    pub(super) async fn witness(&self, config_map: &str, digest: &str) -> Result {
        let path = format!("/api/v1/namespaces/kube-system/configmaps/{config_map}");
        let data = data_digest(&self.request(async |kube| kube.get(&path).await).await?.unwrap_or_default());
        self.patch(
            &path,
            json!({"metadata": {"annotations": {DIGEST_ANNOTATION: digest, DATA_ANNOTATION: data}}}),
        )
        .await
    }

    /// The names of the Linux nodes that are ready, and how many others there are.
    async fn ready_nodes(kube: &Kube) -> clients::Result<(Vec<Value>, usize)> {
        let nodes = kube.list("/api/v1/nodes?labelSelector=kubernetes.io%2Fos%3Dlinux").await?;
        let ready: Vec<Value> =
            nodes.iter().filter(|node| is_ready(node)).map(|node| node["metadata"]["name"].clone()).collect();
        let others = nodes.len() - ready.len();
        Ok((ready, others))
    }

    /// A node that is down keeps its old pod, which must neither use up the rollout's allowance nor be waited for.
    pub(super) async fn roll_proxy(&self, digest: &str) -> Result {
        let template = json!({"metadata": {"annotations": {DIGEST_ANNOTATION: digest}}});
        self.patch(PROXY, json!({"spec": {"template": template}})).await?;
        let allowed = Cell::new(0);
        let kube = self.kube().await?;
        let rolled = async || {
            let is_new = |pod: &Value| pod["metadata"]["annotations"][DIGEST_ANNOTATION] == digest;
            let pods = self.no_pod_fails("k8s-app=kube-proxy", is_new).await?;
            let served: HashSet<&Value> =
                pods.iter().filter(|pod| is_ready(pod)).map(|pod| &pod["spec"]["nodeName"]).collect();
            let (ready, down) = Self::ready_nodes(kube).await?;
            if allowed.get() != down + 1 {
                let strategy = json!({"rollingUpdate": {"maxUnavailable": down + 1}});
                kube.merge_patch(PROXY, &json!({"spec": {"updateStrategy": strategy}})).await?;
                allowed.set(down + 1);
            }
            let updated = ready.iter().filter(|name| served.contains(name)).count();
            Seen::when(updated == ready.len(), format!("{updated} of {} are new", ready.len()))
        };
        let nodes = self.run.spec.nodes().count() as u64;
        self.until("kube-proxy's pods are replaced", Watch::nothing().for_seconds(300 + 20 * nodes), rolled)
            .await
    }

    pub(super) async fn roll_dns(&self, stamp: &str) -> Result {
        if self.request(async |kube| kube.get(DNS).await).await?.is_none() {
            return Ok(());
        }
        let annotations = json!({"kubeplant.io/restarted": stamp});
        self.patch(DNS, json!({"spec": {"template": {"metadata": {"annotations": annotations}}}})).await?;
        self.pass(&Gate::Dns).await
    }

    /// The patch names the version that it was made from, so a taint that another adds meanwhile is not lost.
    pub(super) async fn shape_node(&self, wish: &NodeWish) -> Result {
        let path = format!("/api/v1/nodes/{}", wish.name);
        self.request(async |kube| {
            let node = kube.get(&path).await?.unwrap_or_default();
            let Some(mut patch) = wish.patch(&node) else { return Ok(()) };
            patch["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"].clone();
            kube.merge_patch(&path, &patch).await.map(drop)
        })
        .await
    }

    pub(super) async fn issue_token(&self) -> Result<SecretString> {
        let (id, secret) = pki::bootstrap_token();
        // The API server judges the expiry, by its own clock.
        let anchor = self.run.plan.anchor.as_ref().and_then(|anchor| self.run.world.hosts.get(anchor));
        let skew = anchor.map_or(0, |state| state.system.clock_ms / 1000 - self.run.world.now).max(0);
        let expiry = timestamp(now() + skew + TOKEN_SECONDS);
        self.apply(&kubeconfig::token_secret(&id, secret.expose_secret(), &self.host.node_name, &expiry))
            .await?;
        let token = format!("{id}.{}", secret.expose_secret());
        locked(&self.run.tokens).insert(self.host.name.clone(), id);
        Ok(token.into())
    }

    pub(super) async fn revoke_token(&self) -> Result {
        let Some(id) = locked(&self.run.tokens).remove(&self.host.name) else { return Ok(()) };
        self.delete(&format!("/api/v1/namespaces/kube-system/secrets/bootstrap-token-{id}")).await
    }
}
