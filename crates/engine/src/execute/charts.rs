//! Has a control plane's Helm make a chart's objects.

use futures_util::future::try_join_all;
use kubeplant_core::Finding;
use kubeplant_core::addons::{Addon, Chart, read_objects};
use kubeplant_core::layout::{ADMIN_CONF, STAGING_DIR};
use kubeplant_core::plan::public_url;
use kubeplant_core::world::proxy::Proxy;
use kubeplant_protocol::Command;
use serde_json::{Value, json};

use super::Job;
use super::addons::title;
use crate::clients::{Error, Kube};
use crate::failure::{Failure, Result};
use crate::remote::command;
use crate::sources::manifests;

const TOO_MANY_REQUESTS: u16 = 429;

impl Job<'_> {
    /// Each `GROUP/VERSION` and `GROUP/VERSION/KIND`. Charts test for them, and `helm template` asks no server.
    async fn served_kinds(&self) -> Result<Vec<String>> {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let groups = self.request(async |kube| kube.get("/apis").await).await?.unwrap_or_default();
        let versions: Vec<Value> =
            list(&groups["groups"]).iter().flat_map(|group| list(&group["versions"])).collect();
        let kinds =
            versions.iter().filter_map(|version| version["groupVersion"].as_str()).map(async |version| {
                let ask = async |kube: &Kube| match kube.get(&format!("/apis/{version}")).await {
                    // An aggregated server may be down. A kind that is only missed would have its objects pruned.
                    Err(Error::Status { code, .. }) if code != TOO_MANY_REQUESTS => Ok(None),
                    answer => answer,
                };
                let served = self.request(ask).await?.unwrap_or_default();
                let resources = list(&served["resources"]);
                let kinds = resources
                    .iter()
                    .filter_map(|resource| Some(format!("{version}/{}", resource["kind"].as_str()?)));
                Ok::<_, Failure>(kinds.chain([version.to_owned()]).collect::<Vec<_>>())
            });
        Ok(try_join_all(kinds).await?.concat())
    }

    /// The values may hold secrets, and so go through standard input.
    pub(super) async fn render(&self, addon: &Addon, chart: &Chart) -> Result<Vec<Value>> {
        let copy = format!("{STAGING_DIR}/{}.tgz", addon.name);
        if let Some(archive) = &chart.archive {
            let file = manifests::fetch(&self.run.cache, self.run.spec, addon, archive).await?;
            let content = tokio::fs::read(file).await.map_err(|error| Failure::new(error.to_string()))?;
            self.remote.write(&copy, content, 0o600).await?;
        }
        let place = if chart.archive.is_some() { &copy } else { &chart.chart };
        let helm = self.host.program("helm");
        let mut argv = vec![&*helm, "template", &chart.release, place, "--namespace", &chart.namespace];
        argv.extend([
            "--values",
            "-",
            "--include-crds",
            "--skip-tests",
            "--dry-run=server",
            "--kubeconfig",
            ADMIN_CONF,
        ]);
        let version = self.run.spec.cluster.kube_version.to_string();
        argv.extend(["--kube-version", &version]);
        let served = self.served_kinds().await?;
        argv.extend(served.iter().flat_map(|kind| ["--api-versions", kind]));
        argv.extend(chart.repository.iter().flat_map(|url| ["--repo", url]));
        argv.extend(chart.version.iter().flat_map(|version| ["--version", version]));
        let mut env: Vec<(String, String)> =
            Proxy::of(self.run.spec, self.host).iter().flat_map(Proxy::variables).collect();
        let home = format!("{STAGING_DIR}/helm");
        env.extend(["CACHE", "CONFIG", "DATA"].map(|part| (format!("HELM_{part}_HOME"), home.clone())));
        let printed =
            self.remote.run(Command { stdin: chart.values.to_string().into(), env, ..command(argv) }).await?;

        let name = public_url(&chart.chart);
        let invalid = |why: String| {
            Finding::error("addon.manifest-invalid", format!("the chart {name} cannot be used"))
                .with("saw", why)
        };
        let mut objects = read_objects(&printed, "what helm printed").map_err(invalid)?;
        if let Some(hook) =
            objects.iter().find(|object| !object["metadata"]["annotations"]["helm.sh/hook"].is_null())
        {
            let why = format!("{} is a hook, and kubeplant runs none", title(hook));
            return Err(invalid(why)
                .fix("turn the hook off in the chart's values, or install the chart with helm")
                .into());
        }
        if objects
            .iter()
            .all(|object| object["kind"] != "Namespace" || object["metadata"]["name"] != chart.namespace)
        {
            objects.push(
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": chart.namespace}}),
            );
        }
        Ok(objects)
    }
}
