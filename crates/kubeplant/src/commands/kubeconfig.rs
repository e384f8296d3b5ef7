//! `kubeconfig`: an admin kubeconfig, on standard output.

use kubeplant_core::world::credentials::Credential;
use kubeplant_core::{Finding, Severity};
use kubeplant_engine::kubeconfig::for_operator;
use serde_json::json;

use crate::project::{Needs, Project};
use crate::session::with_hosts;
use crate::{Exit, Outcome};

pub async fn kubeconfig(project: &Project<'_>) -> Outcome {
    let output = project.output;
    with_hosts(project, Needs::Layout, None, async |session| {
        let view = session.look().await?;
        if Credential::ClusterCa.holder(&view.spec, &view.world).is_none() {
            project.judge(view.findings, Exit::Refused)?;
            let finding = Finding::error("cluster.not-installed", "no control plane holds a cluster's certificate authority");
            return Err(output.stop(finding.fix("run `kubeplant apply`")));
        }
        view.findings.into_iter().for_each(|finding| output.finding(Finding { severity: Severity::Warning, ..finding }));
        let (text, answers) = for_operator(&session.fleet, &view.spec, &view.world).await.map_err(|failure| output.stop(*failure.0))?;
        if !answers {
            let (first, port) = (&view.spec.hosts[0].ssh_address, view.spec.cluster.kube_apiserver_port);
            let fix = format!("open tcp {port} to this machine, or run `ssh -L {port}:127.0.0.1:{port} {first}` and pass kubectl `--server https://127.0.0.1:{port}`");
            output.finding(Finding::warning("kubeconfig.unreachable", "no API server answers from this machine").fix(fix));
        }
        output.document(&text, || json!({"type": "kubeconfig", "content": text}));
        Ok(())
    })
    .await
}
