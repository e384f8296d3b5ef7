//! The hosts that `remove-node` took out. A wiped host cannot remember that, so the cluster does.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Api;
use super::records::FORMAT;

pub const CONFIG_MAP: &str = "kubeplant-removed";

impl Api {
    /// Their names in the inventory.
    pub fn removed(&self) -> BTreeSet<&str> {
        let names = self.object("ConfigMap", CONFIG_MAP).and_then(|record| record["data"]["hosts"].as_str());
        names.unwrap_or_default().lines().collect()
    }
}

/// The format of the ConfigMap, if a newer kubeplant has written it.
pub fn newer_format(object: &Value) -> Option<u32> {
    object["data"]["version"].as_str()?.parse().ok().filter(|format| *format > FORMAT)
}

pub fn record<'a>(hosts: impl IntoIterator<Item = &'a str>) -> Value {
    let hosts: String = hosts.into_iter().map(|name| format!("{name}\n")).collect();
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": CONFIG_MAP, "namespace": "kube-system"},
        "data": {"version": FORMAT.to_string(), "hosts": hosts},
    })
}
