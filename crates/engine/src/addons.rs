//! Sees which add-ons a cluster has, and whose they are.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use kubeplant_core::addons::live::fingerprint;
use kubeplant_core::addons::record::{MARK, RECORDS, Record};
use kubeplant_core::addons::{Addon, wanted};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::{Api, World};
use serde_json::Value;

use crate::clients::kube::{escape, text};
use crate::clients::{Kube, Result};

/// The part of what the API holds that is about add-ons.
pub(crate) async fn observe(kube: &Kube, spec: &Spec) -> Result<Api> {
    let own = async {
        let records = kube.list(&format!("{RECORDS}?labelSelector={}", escape(MARK))).await?;
        Ok((try_join_all(records.iter().map(|record| state(kube, record))).await?, records))
    };
    let signs = wanted(spec, &World::default()).into_iter().map(async |Addon { name, sign, .. }| {
        let Some((collection, object)) = sign else { return Ok(None) };
        let found = kube.list(&format!("{collection}?fieldSelector=metadata.name%3D{object}")).await?;
        Ok(found.iter().any(|object| object["metadata"]["annotations"][MARK].is_null()).then_some(name))
    });
    let ((own, records), signs) = tokio::try_join!(own, try_join_all(signs))?;
    let addons = BTreeMap::from_iter(own);
    let foreign = signs.into_iter().flatten().filter(|name| !addons.contains_key(name)).collect();
    let newer =
        |object: &Value| Some((text(&object["metadata"]["name"]).to_owned(), Record::newer_format(object)?));
    Ok(Api { addons, foreign, newer_records: records.iter().filter_map(newer).collect(), ..Api::default() })
}

async fn state(kube: &Kube, object: &Value) -> Result<(String, String)> {
    let record = Record::read(object);
    let watched = record.objects.iter().filter(|held| held.fingerprint.is_some());
    let intact = watched
        .map(async |held| Ok(kube.get(&held.path).await?.as_ref().and_then(fingerprint) == held.fingerprint));
    let digest = if try_join_all(intact).await?.contains(&false) { String::new() } else { record.digest };
    Ok((object["metadata"]["labels"][MARK].as_str().unwrap_or_default().to_owned(), digest))
}
