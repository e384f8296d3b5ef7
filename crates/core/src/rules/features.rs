//! An inventory may ask for what kubeplant cannot install, as long as the cluster runs it already.

use super::subjects;
use crate::layout::CNI_CONFIG_DIR;
use crate::settings::features::addon_of;
use crate::spec::Spec;
use crate::world::{World, features};
use crate::{Finding, Findings};

/// Whether the finding refuses only what a running cluster may have.
pub fn may_be_running(finding: &Finding) -> bool {
    let may_run = |name: &&str| features::named(name).is_some() || addon_of(name).is_some();
    let names = subjects(finding);
    match finding.id {
        "setting.unsupported" | "setting.removed" | "setting.digest-missing" => names.iter().all(may_run),
        "setting.incompatible" => !names.is_empty() && names.iter().all(|name| addon_of(name).is_some()),
        _ => false,
    }
}

/// The refusals that stand now that the hosts are known, and a note on what is left as it runs.
pub fn unless_running(spec: &Spec, world: &World) -> Findings {
    let spec = &spec.clone().inheriting(world);
    let (mut findings, mut kept) = (Findings::default(), Vec::new());
    // While the API is down no add-on is planned.
    let is_unknown = world.api.is_none() && !world.api_is_empty(spec);
    for refusal in &spec.unless_running {
        let names = subjects(refusal);
        let runs = |name: &&str| features::named(name).is_some_and(|feature| feature.is_running(spec, world));
        let is_left = |name: &&str| {
            addon_of(name).is_some_and(|addon| is_unknown || spec.inherited.left.contains(addon))
        };
        if names.iter().all(runs) {
            kept.extend(names.into_iter().filter(|name| *name != "kube_network_plugin"));
        } else if !names.iter().all(is_left) {
            findings.push(refusal.clone());
        }
    }
    findings.extend(unprepared(spec, world));
    let dns = spec.inherited.dns.then_some("CoreDNS");
    let left = spec
        .inherited
        .left
        .iter()
        .map(|name| if name == crate::addons::NETWORK { "the pod network" } else { name });
    let names: Vec<&str> = dns.into_iter().chain(left).chain(kept).collect();
    if !names.is_empty() {
        let message =
            "kubeplant leaves these as they run: it does not upgrade them, and their settings have no effect";
        findings.push(Finding::note("takeover.left-running", message).with("kept", names.join(", ")));
    }
    findings
}

/// Kubespray's kube-router reads two files that its playbook writes, and no pod does.
fn unprepared(spec: &Spec, world: &World) -> Option<Finding> {
    const CONFIG: &str = "10-kuberouter.conflist";
    spec.features.kube_router.as_ref().filter(|_| spec.inherited.network)?;
    let bare = world
        .reached(spec.nodes())
        .filter(|(_, state)| !state.children(CNI_CONFIG_DIR).iter().any(|name| name == CONFIG));
    let finding =
        Finding::error("takeover.unsupported", "Kubespray's kube-router would not start on the host");
    let fix = format!(
        "copy /var/lib/kube-router/kubeconfig and {CNI_CONFIG_DIR}/{CONFIG} from another node, and take the subnet out of the second"
    );
    finding.on_all(bare.map(|(host, _)| &host.name)).fix(fix).if_on_any()
}
