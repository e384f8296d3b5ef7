//! The pod networks get the settings that Kubespray gives them. For each inventory in `networks.toml`, the values
//! are those that Kubespray 2.31 rendered under Ansible.

use std::collections::BTreeMap;

use kubeplant_core::addons::{self, Addon, Edit, NETWORK, Source};
use kubeplant_core::world::World;
use serde::Deserialize;
use serde_json::Value;

use crate::support::Roles;

const ROLES: Roles = Roles { control_plane: &[1], etcd: &[1], nodes: &[2] };

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    variables: String,
    /// By the object or container, and then by the path in it.
    #[serde(rename = "in")]
    settings: BTreeMap<String, BTreeMap<String, String>>,
}

type Settings = BTreeMap<(String, String), String>;

/// Flags go by their names, and the items of other lists by their type or name, or else by their place.
fn flatten(owner: &str, path: &str, value: &Value, found: &mut Settings) {
    let below = |key: &str| format!("{path}/{key}").trim_start_matches('/').to_owned();
    match value {
        Value::Null => {}
        Value::Object(entries) => {
            entries.iter().for_each(|(key, value)| flatten(owner, &below(key), value, found))
        }
        Value::Array(items) => {
            for (item, place) in items.iter().zip(0..) {
                let name = item["type"].as_str().or(item["name"].as_str());
                match (item.as_str().filter(|text| text.starts_with('-')), name) {
                    (Some(flag), _) => {
                        let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
                        flatten(owner, name, &value.into(), found)
                    }
                    (_, Some(name)) if path.ends_with("containers") => flatten(name, "", item, found),
                    (_, Some(name)) if path == "env" => {
                        flatten(owner, name, item.get("value").unwrap_or(&item["valueFrom"]), found)
                    }
                    (_, name) => {
                        flatten(owner, &below(&name.map_or(place.to_string(), String::from)), item, found)
                    }
                }
            }
        }
        other => drop(
            found.insert((owner.into(), path.into()), other.as_str().map_or(other.to_string(), String::from)),
        ),
    }
}

/// All that kubeplant sets over the released manifest or chart.
fn settings(addon: &Addon) -> Settings {
    let mut found = Settings::new();
    if let Some(Source::Chart(chart)) = &addon.source {
        flatten("values", "", &chart.values, &mut found);
    }
    for edit in &addon.edits {
        match edit {
            Edit::Merge(kind, name, patch) => flatten(&format!("{kind} {name}"), "", patch, &mut found),
            Edit::Embedded { key, patch, .. } => flatten(key, "", patch, &mut found),
            _ => {}
        }
    }
    for object in &addon.objects {
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap());
        flatten(&format!("{kind} {name}"), "", &object["spec"], &mut found);
    }
    found
}

fn network(variables: &str) -> Addon {
    let all = addons::wanted(&ROLES.spec(variables), &World::default());
    all.into_iter().find(|addon| addon.name == NETWORK).unwrap()
}

#[test]
fn each_pod_network_gets_what_kubespray_gives_it() {
    let cases: BTreeMap<String, Case> = toml::from_str(include_str!("networks.toml")).unwrap();
    let mut faults = Vec::new();
    for (name, case) in &cases {
        let ours = settings(&network(&case.variables));
        assert!(!case.settings.is_empty(), "{name}");
        for (owner, values) in &case.settings {
            for (path, theirs) in values {
                let own = ours.get(&(owner.clone(), path.clone()));
                faults.extend(
                    (own != Some(theirs))
                        .then(|| format!("{name}: {path} in {owner} is {own:?}, not {theirs}")),
                );
            }
        }
    }
    assert!(faults.is_empty() && !cases.is_empty(), "{faults:#?}");
}

#[test]
fn haproxy_runs_as_root_only_for_a_low_port() {
    for (port, is_root) in [(443, true), (8443, false)] {
        let spec =
            ROLES.spec(&format!("loadbalancer_apiserver_type: haproxy\nloadbalancer_apiserver_port: {port}"));
        let manifest = kubeplant_core::render::balancer::manifest(&spec, &spec.hosts[1].settings);
        assert_eq!(manifest.contains("runAsUser"), is_root, "{manifest}");
    }
}
