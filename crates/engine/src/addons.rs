//! Sees which add-ons a cluster has, and whose they are.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use kubeplant_core::addons::record::{MARK, RECORDS, Record, fingerprint};
use kubeplant_core::addons::{Addon, wanted};
use kubeplant_core::spec::Spec;
use kubeplant_core::world::World;
use serde_json::Value;

use crate::clients::kube::escape;
use crate::clients::{Kube, Result};

/// The digests of kubeplant's, by name, and the names of the wanted ones that another installer has put there.
pub(crate) async fn observe(
    kube: &Kube,
    spec: &Spec,
) -> Result<(BTreeMap<String, String>, BTreeSet<String>)> {
    let own = async {
        let records = kube.list(&format!("{RECORDS}?labelSelector={}", escape(MARK))).await?;
        try_join_all(records.iter().map(|record| state(kube, record))).await
    };
    let signs = wanted(spec, &World::default()).into_iter().map(async |Addon { name, sign, .. }| {
        let Some((collection, object)) = sign else { return Ok(None) };
        let found = kube.list(&format!("{collection}?fieldSelector=metadata.name%3D{object}")).await?;
        Ok(found.iter().any(|object| object["metadata"]["annotations"][MARK].is_null()).then_some(name))
    });
    let (own, signs) = tokio::try_join!(own, try_join_all(signs))?;
    let own = BTreeMap::from_iter(own);
    let foreign = signs.into_iter().flatten().filter(|name| !own.contains_key(name)).collect();
    Ok((own, foreign))
}

async fn state(kube: &Kube, object: &Value) -> Result<(String, String)> {
    let record = Record::read(object);
    let watched = record.objects.iter().filter(|held| held.fingerprint.is_some());
    let intact = watched
        .map(async |held| Ok(kube.get(&held.path).await?.as_ref().and_then(fingerprint) == held.fingerprint));
    let digest = if try_join_all(intact).await?.contains(&false) { String::new() } else { record.digest };
    Ok((object["metadata"]["labels"][MARK].as_str().unwrap_or_default().to_owned(), digest))
}
