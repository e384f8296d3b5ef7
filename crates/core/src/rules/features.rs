//! An inventory may ask for what kubeplant cannot install, as long as the cluster runs it already.

use super::subjects;
use crate::finding::list;
use crate::spec::Spec;
use crate::world::{World, features};
use crate::{Finding, Findings};

/// Whether the finding refuses only what a running cluster may have.
pub fn may_be_running(finding: &Finding) -> bool {
    ["setting.unsupported", "setting.removed"].contains(&finding.id)
        && subjects(finding).into_iter().all(|name| features::named(name).is_some())
}

/// The refusals that stand now that the hosts are known, and a note on what is left as it runs.
pub fn unless_running(spec: &Spec, world: &World) -> Findings {
    let spec = &spec.clone().inheriting(world);
    let (mut findings, mut kept) = (Findings::default(), Vec::new());
    for refusal in &spec.unless_running {
        let (running, lacking): (Vec<&str>, Vec<&str>) = subjects(refusal)
            .into_iter()
            .partition(|name| features::named(name).is_some_and(|feature| feature.is_running(spec, world)));
        if running.is_empty() {
            findings.push(refusal.clone());
        } else if !lacking.is_empty() {
            let message = format!(
                "{}: Kubespray's default asks for what the cluster does not run, and kubeplant cannot install yet",
                lacking.join(", ")
            );
            let required =
                crate::settings::REQUIRED.iter().filter(|required| lacking.contains(&required.name));
            let lines = required.map(|required| format!("{}: {}", required.name, required.value));
            findings.push(Finding::error(refusal.id, message).fix(format!("set {}", list(lines))));
        }
        kept.extend(running);
    }
    let dns = spec.inherited.dns.then_some("CoreDNS");
    if dns.is_some() || !kept.is_empty() {
        let message =
            "kubeplant leaves these as they run: it does not upgrade them, and their settings have no effect";
        let names: Vec<&str> = dns.into_iter().chain(kept).collect();
        findings.push(Finding::note("takeover.left-running", message).with("kept", names.join(", ")));
    }
    findings
}
