//! CRI-O's settings that are each valid, and that it would not start with or would pass over.

use super::{Scope, incompatible};
use crate::finding::Finding;
use crate::settings::crio::{CrioSettings, HandlerKind};
use crate::spec::{Host, Redirect};

/// A variable, what is wrong with it, and the fix.
type Fault = (&'static str, String, &'static str);

pub(super) fn check(scope: &mut Scope) {
    for hosts in scope.alike() {
        let Some(crio) = hosts[0].crio.as_ref().filter(|_| !scope.reader.has_invalid()) else { continue };
        for (name, wrong, fix) in
            [handlers(crio), capabilities(hosts[0], crio), registries(crio), ranges(crio)].concat()
        {
            if scope.sound(&[name, "crio_runtimes"]) {
                scope.report_for(&hosts, &[name, "crio_runtimes"], incompatible(name, &wrong, fix));
            }
        }
    }
    idle(scope);
}

fn handlers(crio: &CrioSettings) -> Vec<Fault> {
    let all = &crio.crio_runtimes;
    let twice =
        all.iter().enumerate().find(|(at, own)| all[..*at].iter().any(|other| other.name == own.name));
    let twice = twice.map(|(_, own)| ("crio_runtimes", format!("names {} twice", own.name), "take one out"));
    let default = match crio.default_handler().map(|own| own.kind) {
        None => Some(("names no runtime", "name one of crio_runtimes; runc_enabled: true adds runc")),
        Some(HandlerKind::Vm) => Some((
            "names a runtime of the type vm, in which the cluster's own pods cannot run",
            "name another, and have pods ask for this one with a RuntimeClass",
        )),
        Some(_) => None,
    };
    twice.into_iter().chain(default.map(|(wrong, fix)| ("crio_default_runtime", wrong.into(), fix))).collect()
}

fn capabilities(host: &Host, crio: &CrioSettings) -> Vec<Fault> {
    let names = crio.crio_default_capabilities.iter().map(|name| name.to_uppercase());
    let has_it = names.into_iter().any(|name| name.trim_start_matches("CAP_") == "DAC_OVERRIDE");
    let wrong = "lacks DAC_OVERRIDE, without which the control plane and etcd cannot read their keys";
    let is_needed = host.control_plane || (host.etcd.is_some() && host.etcd_in_pod());
    Vec::from_iter(
        (is_needed && !has_it).then(|| ("crio_default_capabilities", wrong.into(), "add it for these hosts")),
    )
}

fn registries(crio: &CrioSettings) -> Vec<Fault> {
    let (all, name) = (crio.redirects(), "crio_registries");
    let mut faults = Vec::new();
    for (at, own) in all.iter().enumerate() {
        let contradicts = |other: &Redirect| {
            other.registry.location == own.registry.location
                && (other.registry.insecure, other.blocked) != (own.registry.insecure, own.blocked)
        };
        if all[..at].iter().any(|other| other.prefix == own.prefix) {
            faults.push((name, format!("has the prefix {} twice", own.prefix), "take one out"));
        } else if all[..at].iter().any(contradicts) {
            let wrong = format!("differs on whether {} is insecure or blocked", own.registry.location);
            faults.push((name, wrong, "say the same in each entry with that location"));
        }
    }
    let searched = crio.crio_registries.iter().filter(|own| own.unqualified == Some(true));
    for prefix in searched.map(|own| &own.prefix.as_ref().unwrap_or(&own.location).0) {
        let wrong = format!("has {prefix} as unqualified, which only a whole registry can be");
        faults.extend(prefix.contains('/').then_some((
            name,
            wrong,
            "give the entry a prefix without a path",
        )));
    }
    faults
}

fn ranges(crio: &CrioSettings) -> Vec<Fault> {
    let both = [
        ("crio_subuid_length", crio.crio_subuid_start, crio.crio_subuid_length),
        ("crio_subgid_length", crio.crio_subgid_start, crio.crio_subgid_length),
    ];
    let unfit =
        both.into_iter().filter(|(_, first, count)| *count == 0 || first.checked_add(*count).is_none());
    let wrong = "must be 1 or more, and end the range below 4294967295";
    let name =
        crio.crio_remap_user.contains(':').then(|| ("crio_remap_user", "holds a colon".into(), "correct it"));
    let faults = unfit.map(|(name, ..)| (name, wrong.into(), "correct it")).chain(name);
    faults.filter(|_| crio.crio_remap_enable).collect()
}

/// Mirrors, logins and runtimes that were left behind when the inventory went over to CRI-O or Docker.
fn idle(scope: &mut Scope) {
    let Some(first) = scope.spec.nodes().next() else { return };
    if scope.spec.nodes().any(Host::has_containerd) {
        return;
    }
    let s = &first.settings;
    let [mirrors, logins, runtimes] = match first.crio {
        Some(_) => ["crio_registries", "crio_registry_auth", "crio_runtimes"],
        None => ["docker_registry_mirrors", "imagePullSecrets", "--add-runtime in docker_options"],
    };
    for (name, is_empty, instead) in [
        ("containerd_registries_mirrors", s.containerd_registries_mirrors.is_empty(), mirrors),
        ("containerd_registry_auth", s.containerd_registry_auth.is_empty(), logins),
        ("containerd_additional_runtimes", s.containerd_additional_runtimes.is_empty(), runtimes),
    ] {
        if !is_empty && scope.setter(name).is_some() {
            let finding = Finding::warning(
                "setting.idle",
                format!("{name} has no effect, since no node runs containerd"),
            );
            scope.report(&[name], finding.fix(format!("use {instead}, and take it out")));
        }
    }
}
