//! `certs`: lists and renews certificates, and rotates the authorities.

use kubeplant_core::plan::{self, Plan};
use kubeplant_core::{Finding, rules};
use kubeplant_engine::timestamp;
use serde_json::json;

use super::unseen_as_warnings;
use crate::output::count;
use crate::project::{Needs, Project};
use crate::session::with_hosts;
use crate::{Exit, Outcome};

pub async fn list(project: &Project<'_>) -> Outcome {
    with_hosts(project, Needs::Layout, None, async |session| {
        let view = session.look().await?;
        let (now, mut rows) = (view.world.now, Vec::new());
        for (host, state) in view.world.reached(&view.spec.hosts).filter(|(host, _)| project.limit.has(host)) {
            rows.extend(state.certificates.iter().map(|(path, certificate)| {
                let days = (certificate.not_after - now).div_euclid(86400);
                json!({
                    "type": "certificate",
                    "host": host.name,
                    "path": path,
                    "authority": view.spec.authorities().iter().any(|authority| authority.public_path() == *path),
                    "names": certificate.names,
                    "fingerprint": certificate.fingerprint,
                    "expires": timestamp(certificate.not_after),
                    "days": days,
                    "left": if certificate.not_after > now { count(days as usize, "day") } else { "none".into() },
                })
            }));
        }
        project.output.table(&["host", "path", "expires", "left"], &rows);
        project.judge(view.findings, Exit::Found)
    })
    .await
}

pub async fn renew(project: &Project<'_>, yes: bool) -> Outcome {
    with_hosts(project, Needs::Layout, Some("certs renew"), async |session| {
        let view = session.look().await?;
        let missed = view.findings.has_errors();
        let mut findings = unseen_as_warnings(&view);
        findings.extend(rules::before_renewal(&view.spec, &view.world, &project.limit));
        project.judge(findings, Exit::Refused)?;
        let plan = plan::renew(&view.spec, &view.world, &project.limit);
        session.confirm(&plan, yes, "Renew these certificates?").await?;
        session.run(&view, &plan).await?;
        if missed {
            project
                .output
                .conclude("The certificates are renewed, but for those of the hosts that were not reached.");
            return Err(project.output.failure());
        }
        project.output.conclude("The certificates are renewed.");
        Ok(())
    })
    .await
}

pub async fn rotate(project: &Project<'_>, yes: bool) -> Outcome {
    if project.args.limit.is_some() {
        let finding = Finding::error("limit.too-narrow", "every host takes part in a rotation");
        return Err(project.output.reject(finding.fix("drop --limit")));
    }
    with_hosts(project, Needs::Layout, Some("certs rotate-ca"), async |session| {
        let view = session.look().await?;
        let mut findings = view.findings.clone();
        findings.extend(rules::before_rotation(&view.spec, &view.world));
        project.judge(findings, Exit::Refused)?;
        let stages = plan::rotate(&view.spec, &view.world, &view.stamp());
        let whole =
            Plan { steps: stages.iter().flat_map(|stage| stage.steps.clone()).collect(), ..Plan::default() };
        session
            .confirm(&whole, yes, "Replace the authorities? Every kubeconfig from the old one stops working.")
            .await?;
        for stage in &stages {
            session.run(&view, stage).await?;
        }
        project.output.conclude("The cluster has new certificate authorities.");
        Ok(())
    })
    .await
}
