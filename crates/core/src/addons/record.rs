//! What the cluster remembers of an add-on: a ConfigMap in kube-system, which outlives any host.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::world::records::{decode, encode, newer_format};

/// The label of a record, and the annotation of an object that kubeplant created. Each holds the add-on's name.
pub const MARK: &str = "kubeplant.io/addon";
pub const RECORDS: &str = "/api/v1/namespaces/kube-system/configmaps";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// Of the add-on as it was last seen to run. Empty while it is being changed.
    pub digest: String,
    pub objects: Vec<Held>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    /// Where the API serves it.
    pub path: String,
    /// Its [`fingerprint`](super::live::fingerprint) as it was applied.
    pub fingerprint: Option<String>,
}

pub fn name_of(addon: &str) -> String {
    format!("kubeplant-addon-{addon}")
}

impl Record {
    pub fn object(&self, addon: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name_of(addon), "namespace": "kube-system", "labels": {MARK: addon}},
            "data": {"record.json": encode(self)},
        })
    }

    /// One that is damaged says only that the add-on is kubeplant's.
    pub fn read(object: &Value) -> Record {
        text(object).and_then(decode).unwrap_or_default()
    }

    /// The format of one that a newer kubeplant has written.
    pub fn newer_format(object: &Value) -> Option<u32> {
        newer_format(text(object)?)
    }
}

fn text(object: &Value) -> Option<&str> {
    object["data"]["record.json"].as_str()
}
