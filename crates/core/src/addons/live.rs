//! What a live object is to an add-on: whether it has drifted, whose it is, and whether it may be deleted.

use serde_json::Value;

use super::record::MARK;

/// Deleting one of these would take the user's data, or running pods' addresses, with it.
const NEVER_PRUNED: [&str; 5] =
    ["CustomResourceDefinition", "IPPool", "Namespace", "PersistentVolume", "PersistentVolumeClaim"];

pub fn is_workload(object: &Value) -> bool {
    object["apiVersion"] == "apps/v1"
        && ["DaemonSet", "Deployment", "StatefulSet"].iter().any(|kind| object["kind"] == *kind)
}

/// A digest of the part of a live object in which a hand edit counts as drift. Replicas and restarts do not.
pub fn fingerprint(object: &Value) -> Option<String> {
    let part = match is_workload(object) {
        true => &object["spec"]["template"]["spec"],
        false if object["kind"] == "ConfigMap" => &object["data"],
        false => &Value::Null,
    };
    (!part.is_null()).then(|| crate::sha256(part.to_string()))
}

/// The field manager of an add-on. Each has its own, so that two can share an object such as a Namespace.
pub fn manager(addon: &str) -> String {
    format!("kubeplant-{addon:.100}")
}

fn managers(object: &Value) -> impl Iterator<Item = &str> {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries.filter_map(|entry| entry["manager"].as_str())
}

/// Whether kubeplant has created a live object for this add-on, and no other uses it.
pub fn belongs_to(addon: &str, object: &Value) -> bool {
    object["metadata"]["annotations"][MARK] == addon
        && !managers(object).any(|other| other.starts_with("kubeplant-") && other != manager(addon))
}

/// Whether deleting an object could take data with it. What a user's custom resource stands for is unknown, and
/// their Secret may be the only key to a volume.
pub fn is_precious(addon: &str, object: &Value) -> bool {
    // Some StatefulSets take their claims with them.
    let owns_volumes = object["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete";
    let group = object["apiVersion"].as_str().and_then(|version| Some(version.split_once('/')?.0));
    let is_custom = group.is_some_and(|group| {
        group.contains('.') && (!group.ends_with(".k8s.io") || group.ends_with("snapshot.storage.k8s.io"))
    });
    let is_foreign = |manager: &str| !manager.starts_with("kubeplant");
    let is_filled_in =
        (object["kind"] == "ConfigMap" || object["kind"] == "Secret") && managers(object).any(is_foreign);
    owns_volumes
        || is_filled_in
        || object["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
        || NEVER_PRUNED.iter().any(|kind| object["kind"] == *kind)
        || (super::is_users(addon) && (is_custom || object["kind"] == "Secret"))
}

/// A live object without what the API server adds, so that applying it puts it back.
pub fn as_applied(live: &Value) -> Value {
    let mut object = live.clone();
    object.as_object_mut().map(|object| object.remove("status"));
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
    }
    object
}
