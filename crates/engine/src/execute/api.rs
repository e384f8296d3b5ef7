//! Changes objects in the API.

use kubeplant_core::render::node::NodeWish;
use kubeplant_core::render::{DIGEST_ANNOTATION, kubeconfig};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::Job;
use crate::clients::{self, Kube};
use crate::failure::Result;
use crate::gates::{Seen, Watch};
use crate::{now, pki, timestamp};

const PROXY: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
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

    async fn patch(&self, path: &str, patch: Value) -> Result {
        self.request(async |kube| kube.merge_patch(path, &patch).await.map(drop)).await
    }

    pub(super) async fn witness(&self, config_map: &str, digest: &str) -> Result {
        let path = format!("/api/v1/namespaces/kube-system/configmaps/{config_map}");
        self.patch(&path, json!({"metadata": {"annotations": {DIGEST_ANNOTATION: digest}}})).await
    }

    pub(super) async fn roll_proxy(&self, digest: &str) -> Result {
        self.patch(
            PROXY,
            json!({"spec": {"template": {"metadata": {"annotations": {DIGEST_ANNOTATION: digest}}}}}),
        )
        .await?;
        let kube = self.kube().await?;
        let rolled = async || {
            let set = kube.get(PROXY).await?.unwrap_or_default();
            let count = |name: &str| set["status"][name].as_i64().unwrap_or(0);
            let (wanted, updated) = (count("desiredNumberScheduled"), count("updatedNumberScheduled"));
            self.no_pod_fails("k8s-app=kube-proxy", |pod| {
                pod["metadata"]["annotations"][DIGEST_ANNOTATION] == digest
            })
            .await?;
            let seen = Some(count("observedGeneration")) >= set["metadata"]["generation"].as_i64();
            Seen::when(
                seen && updated == wanted && count("numberUnavailable") == 0,
                format!("{updated} of {wanted} are new"),
            )
        };
        let nodes = self.run.spec.nodes().count() as u64;
        self.until("kube-proxy's pods are replaced", Watch::nothing().for_seconds(300 + 20 * nodes), rolled)
            .await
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
        self.tokens().insert(self.host.name.clone(), id);
        Ok(token.into())
    }

    pub(super) async fn revoke_token(&self) -> Result {
        let Some(id) = self.tokens().remove(&self.host.name) else { return Ok(()) };
        self.delete(&format!("/api/v1/namespaces/kube-system/secrets/bootstrap-token-{id}")).await
    }

    fn tokens(&self) -> std::sync::MutexGuard<'_, std::collections::HashMap<String, String>> {
        self.run.tokens.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
