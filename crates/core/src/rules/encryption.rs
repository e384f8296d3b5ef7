//! What a cluster has encrypted stays readable: its keys are never replaced, and never taken out of use.

use crate::finding::list;
use crate::layout::{DECRYPTION_CONFIG, ENCRYPTION_CONFIG};
use crate::plan::Limit;
use crate::spec::{Host, Spec};
use crate::world::encryption::{self, FLAG, OVERRULED, has_begun, holders};
use crate::world::{HostState, World};
use crate::{Finding, Severity};

fn is_own(path: &str) -> bool {
    [ENCRYPTION_CONFIG, DECRYPTION_CONFIG].contains(&path)
}

fn servers<'a>(spec: &'a Spec, world: &'a World) -> impl Iterator<Item = (&'a Host, &'a HostState)> {
    world.reached(spec.control_planes()).filter(|(_, state)| state.has_api_server())
}

pub(super) fn check(spec: &Spec, world: &World, limit: &Limit) -> Vec<Finding> {
    let config = encryption::config(spec, world);
    let mut findings = abandoned(spec, world, config);
    if config.is_some() && findings.is_empty() {
        findings.extend(keys(spec, world));
        findings.extend(beginning(spec, world, limit));
        findings.extend(overruled(spec, world));
    }
    findings
}

/// The API servers that would stop using the file that they use now.
fn abandoned(spec: &Spec, world: &World, config: Option<&str>) -> Vec<Finding> {
    let mut extra = spec.cluster.kube_kubeadm_apiserver_extra_args.iter();
    let extra = extra.find(|(name, _)| name.trim_start_matches('-') == FLAG).map(|(_, path)| path.as_str());
    let wanted = extra.or(config);
    let finding = |(host, state): (&Host, &HostState)| {
        let live = state.encryption_config()?;
        let is_kept = wanted.is_some_and(|wanted| wanted == live || (is_own(wanted) && is_own(live)));
        let message =
            format!("the API server has its keys in {live}, and could not read its data without them");
        let fix = format!("set {FLAG}: {live} in kube_kubeadm_apiserver_extra_args");
        (!is_kept).then(|| Finding::error("encryption.keys-dropped", message).on(&host.name).fix(fix))
    };
    servers(spec, world).filter_map(finding).collect()
}

pub(super) fn keys(spec: &Spec, world: &World) -> Option<Finding> {
    let holders = holders(spec, world);
    let Some((_, first)) = holders.first() else {
        let users = servers(spec, world).filter(|(_, state)| state.encryption_config().is_some_and(is_own));
        let finding = Finding::error(
            "encryption.keys-lost",
            format!(
                "the cluster encrypts its data, but no control plane that was reached has {ENCRYPTION_CONFIG}"
            ),
        );
        let finding = finding.on_all(users.map(|(host, _)| &host.name));
        return finding
            .fix("restore the file from a backup, and restart no API server until then")
            .if_on_any();
    };
    if holders.iter().all(|(_, state)| state.digest(ENCRYPTION_CONFIG) == first.digest(ENCRYPTION_CONFIG)) {
        return None;
    }
    // The files may differ in form alone. That is harmless until one has to be chosen, or taken into use.
    let in_use = |(_, state): (&Host, &HostState)| {
        state.has(ENCRYPTION_CONFIG) && state.encryption_config() == Some(ENCRYPTION_CONFIG)
    };
    let severity =
        if world.reached(spec.control_planes()).all(in_use) { Severity::Warning } else { Severity::Error };
    let message = format!("{ENCRYPTION_CONFIG} is not the same on all control planes");
    let finding = Finding::new(severity, "encryption.keys-differ", message);
    Some(
        finding
            .on_all(holders.iter().map(|(host, _)| &host.name))
            .fix("give them all one file that holds every key of theirs"),
    )
}

fn beginning(spec: &Spec, world: &World, limit: &Limit) -> Option<Finding> {
    servers(spec, world).next().filter(|_| !has_begun(spec, world))?;
    let absent =
        spec.control_planes().filter(|host| !limit.has(host) || !world.hosts.contains_key(&host.name));
    let finding = Finding::error(
        "encryption.control-plane-absent",
        "the cluster is to begin encrypting, and a control plane outside the run could not read what it stores then",
    )
    .on_all(absent.map(|host| &host.name));
    if !finding.hosts.is_empty() {
        return Some(finding.fix("make every control plane reachable, and leave none out with --limit"));
    }
    let note = Finding::note(
        "encryption.beginning",
        "the API servers first learn to decrypt and then begin to encrypt; what is stored already stays plain until it is written again",
    );
    Some(note.fix("afterwards, run:\nkubectl get secrets --all-namespaces -o json | kubectl replace -f -"))
}

fn overruled(spec: &Spec, world: &World) -> Option<Finding> {
    let (_, holder) = *holders(spec, world).first()?;
    let names = match spec.cluster.kube_encrypt_secret_data {
        true => list(holder.reading(OVERRULED)?.split_whitespace()),
        false => "kube_encrypt_secret_data".to_owned(),
    };
    let finding = Finding::warning(
        "encryption.setting-overruled",
        format!(
            "{names}: the cluster goes on encrypting as {ENCRYPTION_CONFIG} says, and not as the inventory does"
        ),
    );
    (!names.is_empty()).then(|| finding.fix("make the inventory say what that file says"))
}
