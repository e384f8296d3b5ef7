//! Has a control plane's Helm make a chart's objects.

use kubeplant_core::Finding;
use kubeplant_core::addons::{Addon, Chart, read_objects};
use kubeplant_core::layout::{ADMIN_CONF, STAGING_DIR};
use kubeplant_core::plan::public_url;
use kubeplant_core::world::proxy::Proxy;
use kubeplant_protocol::Command;
use serde_json::{Value, json};

use super::Job;
use super::addons::title;
use crate::failure::{Failure, Result};
use crate::remote::command;
use crate::sources::manifests;

impl Job<'_> {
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
