//! The file with which the API servers encrypt what they store. Its text is never shown.

use base64::prelude::{BASE64_STANDARD, Engine};
use kubeplant_inventory::read_yaml;
use serde_json::json;

use super::yaml;
use crate::settings::{Cipher, Resources};
use crate::spec::Spec;

/// Each stored value names its key. Kubespray rewrites the file with the name `key`, so that is ours too.
pub fn config(cipher: Cipher, resources: &Resources, key: &str) -> String {
    let keys = json!({"keys": [{"name": "key", "secret": BASE64_STANDARD.encode(key)}]});
    yaml::bare(&json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": resources.0, "providers": [{cipher.word(): keys}, {"identity": {}}]}],
    }))
}

/// `config` for a server that is to read with all its keys, and write with none.
pub fn for_reading(config: &str) -> Option<String> {
    let mut config = read_yaml(config).pop()?;
    for entry in config.get_mut("resources")?.as_array_mut()? {
        let providers = entry.get_mut("providers")?.as_array_mut()?;
        providers.retain(|provider| provider.get("identity").is_none());
        providers.insert(0, json!({"identity": {}}));
    }
    Some(yaml::bare(&config))
}

/// The settings that say something else than the live `config` does.
pub fn overruled(spec: &Spec, config: &str) -> Vec<&'static str> {
    let (c, config) = (&spec.cluster, read_yaml(config).pop().unwrap_or_default());
    let entries = config["resources"].as_array().map_or(&[][..], Vec::as_slice);
    let covers = |name: &String| {
        entries.iter().filter_map(|entry| entry["resources"].as_array()).flatten().any(|held| held == name)
    };
    let writer = config["resources"][0]["providers"][0].as_object().and_then(|writer| writer.iter().next());
    let (cipher, key) =
        writer.map_or(("", None), |(cipher, writer)| (cipher, writer["keys"][0]["secret"].as_str()));
    let token = c.kube_encrypt_token.as_ref().map(|token| BASE64_STANDARD.encode(token.expose()));
    let differences = [
        ("kube_encryption_algorithm", cipher != c.kube_encryption_algorithm.word()),
        ("kube_encryption_resources", !c.kube_encryption_resources.0.iter().all(covers)),
        ("kube_encrypt_token", token.is_some() && token.as_deref() != key),
    ];
    differences.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
}
