//! On a live cluster an unset variable keeps its live value, so that no default ever changes a cluster.
//!
//! Each host has a record of the values that it was last brought to. They take the place of the defaults.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, LazyLock};

use kubeplant_inventory::Resolver;
use serde_json::{Value, json};

use super::{Past, Pasts, Spec};
use crate::Finding;
use crate::settings::crio::CrioSettings;
use crate::settings::docker::DockerSettings;
use crate::settings::features::FEATURES;
use crate::settings::vip::HostVipSettings;
use crate::settings::{self, ContainerManager, Entry, HostSettings, NodeSettings, Version, meant};
use crate::world::records::encode;

/// The settings whose names begin so steer one run, and are no part of the cluster.
const PASSING: [&str; 11] = [
    "allow_ungraceful_removal",
    "download_",
    "drain_",
    "kubeadm_upgrade_",
    "kubeconfig_localhost",
    "kubectl_localhost",
    "reset_nodes",
    "serial",
    "system_upgrade",
    "upgrade_",
    "worker_failure_budget",
];

/// The settings with a default of their own, and the versions. Any other default follows from these.
static KEPT: LazyLock<Vec<&Entry>> = LazyLock::new(|| {
    let is_kept = |entry: &&Entry| {
        let stands_alone = entry.default.is_some_and(|default| !is_template(default));
        let is_table = entry.name.ends_with("_versions");
        // A chart's values may hold passwords that nothing marks as such.
        let is_private = entry.name.ends_with("_values")
            || ["addon_charts", "audit_webhook_server_extra_args"].contains(&entry.name);
        (stands_alone || is_version(entry.name))
            && !is_table
            && !is_private
            && !PASSING.iter().any(|start| entry.name.starts_with(start))
    };
    settings::honoured().filter(is_kept).collect()
});

fn is_version(name: &str) -> bool {
    name.ends_with("_version") && name != "kube_major_version"
}

pub(super) fn minor(value: &Value) -> Option<Version> {
    Version::find(value.as_str()?).map(Version::minor)
}

/// The kept settings whose defaults follow from Kubernetes' minor version.
pub(super) fn following() -> impl Iterator<Item = &'static str> {
    KEPT.iter().filter(|entry| entry.default.is_some_and(is_template)).map(|entry| entry.name)
}

fn is_template(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|start| text.contains(start))
}

/// The value as the spec takes it, and whether it is the host's own. A secret is never recorded.
fn value(resolver: &Resolver, host: &str, entry: &Entry) -> Option<(Value, bool)> {
    let resolved = resolver.get(host, entry.name).ok()?.filter(|resolved| !resolved.secret)?;
    let written = resolved.written.as_ref().map(|written| meant(&entry.shape, &resolved.value, written));
    Some((written.as_ref().unwrap_or(&resolved.value).to_json(), resolved.per_host))
}

/// The host's record, and whether it holds for the host's whole class. A feature that is off has no live values.
pub(super) fn record(
    resolver: &Resolver,
    spec: &Spec,
    host: &str,
    runtime: Option<ContainerManager>,
) -> (Arc<str>, bool) {
    let off = FEATURES.iter().filter(|feature| !(feature.is_on)(spec)).flat_map(|feature| feature.entries);
    let off = off.chain(CrioSettings::ENTRIES.iter().filter(|_| runtime != Some(ContainerManager::Crio)));
    let off = off.chain(DockerSettings::ENTRIES.iter().filter(|_| runtime != Some(ContainerManager::Docker)));
    let off: HashSet<&str> = off.map(|entry| entry.name).collect();
    let (mut past, mut shared) = (Past::default(), true);
    for entry in KEPT.iter().filter(|entry| !off.contains(entry.name)) {
        if let Some((value, own)) = value(resolver, host, entry) {
            past.settings.insert(entry.name.to_owned(), value);
            shared &= !own;
        }
    }
    (encode(past).into(), shared)
}

/// The defaults that the live values replace, and a note on them.
#[derive(Default)]
pub(super) struct Kept {
    pub defaults: Vec<(String, String)>,
    pub note: Option<Finding>,
}

impl Kept {
    /// `resolver` has the usual defaults. `hosts` begins with the `core` hosts that hold the cluster's keys: only
    /// their records speak for other hosts.
    pub fn new(resolver: &Resolver, hosts: &[&str], core: usize, pasts: &Pasts) -> Kept {
        let (mut kept, mut lines) = (Kept::default(), Vec::new());
        let Some(first) = hosts.first().filter(|_| !pasts.is_empty()) else { return kept };
        // A record comes from a host, and must not make this machine evaluate anything.
        let recorded = |host: &str, name: &str| {
            pasts.get(host)?.settings.get(name).filter(|value| !is_template(&value.to_string()))
        };
        let running = hosts[..core].iter().find_map(|host| minor(recorded(host, "kube_version")?));
        let asked = resolver.get(first, "kube_version").ok().flatten().filter(|set| set.origin.is_some());
        let wanted = asked.map_or(running, |asked| minor(&asked.value.to_json()));
        let keeps_minor = |host: &str| recorded(host, "kube_version").and_then(minor).or(running) == wanted;

        for entry in KEPT.iter() {
            // The versions that follow from Kubernetes' do so again on a host whose minor version changes.
            let follows = entry.default.is_some_and(is_template);
            let live =
                |host: &str, name: &str| recorded(host, name).filter(|_| !follows || keeps_minor(host));
            let common = |name: &str| hosts[..core].iter().find_map(|host| live(host, name));
            let name = entry.name;
            let by_host = [
                NodeSettings::ENTRIES,
                CrioSettings::ENTRIES,
                DockerSettings::ENTRIES,
                HostSettings::ENTRIES,
                HostVipSettings::ENTRIES,
            ]
            .concat()
            .iter()
            .any(|own| own.name == name);
            let for_new_hosts = common(name).filter(|_| !by_host || is_version(name));
            let unset = || hosts.iter().copied().filter(|host| resolver.origin(host, name).is_none());
            let keeps = |host: &str| live(host, name).filter(|_| by_host).or(for_new_hosts);
            let Some((first, is_own)) = unset().next().and_then(|host| value(resolver, host, entry)) else {
                continue;
            };
            let default = |host: &str| match is_own {
                true => {
                    value(resolver, host, entry).map_or(Cow::Borrowed(&first), |(own, _)| Cow::Owned(own))
                }
                false => Cow::Borrowed(&first),
            };
            let differs = |host: &str| {
                Some((keeps(host)?, default(host))).filter(|(live, default)| *live != &**default)
            };
            let Some((other, usual)) = unset().find_map(differs) else { continue };
            // The default of a version may itself follow from a value that is kept.
            if !follows {
                lines.push(format!("{name}: {}, where the default is {}", brief(other), brief(&usual)));
            }
            let table: BTreeMap<&str, Cow<Value>> = unset()
                .map(|host| (host, keeps(host).map_or_else(|| default(host), Cow::Borrowed)))
                .collect();
            if table.values().all(|value| **value == *other) {
                kept.defaults.push((name.to_owned(), other.to_string()));
            } else {
                kept.defaults.push((name.to_owned(), format!("{{{{ _kept_{name}[inventory_hostname] }}}}")));
                kept.defaults.push((format!("_kept_{name}"), json!(table).to_string()));
            }
        }
        let note = Finding::note(
            "setting.kept",
            "the cluster keeps the values of these variables, which are not set",
        );
        let note = note.fix("to change one, set it; to go back to its default, set that");
        kept.note = (!lines.is_empty()).then(|| note.with_all("keeps", lines));
        kept
    }
}

/// What a list, a map or a piece of a file holds may be private.
fn brief(value: &Value) -> String {
    match value {
        Value::Array(items) if !items.is_empty() => format!("a list of {}", items.len()),
        Value::Object(entries) if !entries.is_empty() => format!("a map of {}", entries.len()),
        Value::String(text) if text.contains(['\n', '"', '\'']) => "a text".into(),
        Value::String(text) => crate::plan::public_url(text),
        other => other.to_string(),
    }
}
