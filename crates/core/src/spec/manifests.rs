//! The user's own objects, from files on the operator's machine.

use serde_json::Value;

use crate::Finding;
use crate::addons::read_objects;
use crate::settings::{Reader, scalar};

#[derive(Default)]
pub struct Manifests {
    /// Those of `custom_cni_manifests`.
    pub network: Vec<Value>,
    /// Those of `addon_manifests`.
    pub own: Vec<Value>,
}

/// The objects in the files `paths`, which the variable `name` lists for `host`.
pub(super) fn read(reader: &mut Reader, host: &str, name: &str, paths: &[String]) -> Vec<Value> {
    if paths.is_empty() {
        return Vec::new();
    }
    let objects = || -> Result<Vec<Value>, String> {
        let texts = reader.resolver.get(host, &format!("_{name}")).map_err(|fault| fault.message)?;
        let Some(kubeplant_inventory::Value::List(texts)) = texts.as_ref().map(|texts| &texts.value) else {
            return Err("it is not a list of files".into());
        };
        let files =
            paths.iter().zip(texts).map(|(path, text)| read_objects(&scalar(text).unwrap_or_default(), path));
        Ok(files.collect::<Result<Vec<_>, _>>()?.concat())
    };
    objects().unwrap_or_else(|why| {
        let finding = Finding::error("addon.manifest-invalid", format!("a file in {name} cannot be used"));
        let finding = finding.with("saw", why).fix("correct the file, or its path");
        reader.report(finding.at(reader.source_of(host, name)));
        Vec::new()
    })
}
