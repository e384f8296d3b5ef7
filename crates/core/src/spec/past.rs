//! What a host was last brought to: by its records, or by the programs of another installer.

use std::collections::BTreeMap;

use kubeplant_protocol::{Depth, Query, Survey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kept::{following, minor};
use crate::layout::{
    BIN_DIRS, CNI_BIN_DIR, ETCD_ENV, KUBELET_CONF, MANIFEST_DIR, SETTINGS_RECORD, installed,
};
use crate::render::quote;
use crate::settings::Version;
use crate::world::records::decode;

/// Each version, with the artifact whose stamp has it.
const VERSIONS: [(&str, &str); 6] = [
    ("kube_version", "kubelet"),
    ("etcd_version", "etcd"),
    ("containerd_version", "containerd"),
    ("crio_version", "crio"),
    ("runc_version", "runc"),
    ("cni_version", "cni-plugins"),
];

/// A host with one of these holds a cluster.
const SIGNS: [&str; 2] = [KUBELET_CONF, ETCD_ENV];

/// The values that a host was last brought to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Past {
    pub(super) settings: BTreeMap<String, Value>,
}

/// By host. It has only those that hold a cluster.
pub type Pasts = BTreeMap<String, Past>;

impl Past {
    pub fn query() -> Query {
        let records =
            VERSIONS.iter().map(|(_, artifact)| installed(artifact)).chain([SETTINGS_RECORD.into()]);
        let signs = SIGNS.map(|path| (path.to_owned(), Depth::Stat));
        Query { paths: records.map(|path| (path, Depth::Content)).chain(signs).collect(), ..Query::default() }
    }

    /// From the answer to [`Past::query`], if kubeplant has left a record. A damaged one is for the rules
    /// to refuse.
    pub fn recorded(survey: &Survey) -> Option<Past> {
        let text =
            |path: &str| std::str::from_utf8(survey.paths.get(path)?.present()?.content.as_deref()?).ok();
        let record = text(SETTINGS_RECORD)?;
        // By its line, which outlasts damage to the rest of the stamp.
        let version = |(name, artifact): &(&str, &str)| {
            version(name, text(&installed(artifact))?.lines().find(|line| line.contains("\"release\""))?)
        };
        let live: BTreeMap<String, Value> = VERSIONS.iter().filter_map(version).collect();
        let mut past: Past = decode(record).unwrap_or_default();
        // A run that did not get to its end has left the record behind what is installed.
        let kube = |settings: &BTreeMap<String, Value>| minor(settings.get("kube_version")?);
        if kube(&live).is_some_and(|live| Some(live) != kube(&past.settings)) {
            following().for_each(|name| drop(past.settings.remove(name)));
        }
        past.settings.extend(live);
        Some(past)
    }

    /// For a host without a record that holds a cluster all the same: a script that asks its programs.
    pub fn script(survey: &Survey, bin_dir: &str) -> Option<String> {
        let may_have = |path: &&str| survey.paths.get(*path).is_some_and(|fact| !fact.is_absent());
        SIGNS.iter().any(may_have).then(|| {
            format!(
                r#"bin={}; [ -e "$bin/kubelet" ] || [ -e "$bin/etcd" ] || bin={}
for pair in kube:kubelet etcd:etcd containerd:containerd runc:runc; do
  echo "${{pair%:*}}_version $("$bin"/"${{pair#*:}}" --version | head -n 1)"
done
sed -n 's/^ *image: .*:v\?\([0-9.]*\).*/etcd_version \1/p' {MANIFEST_DIR}/etcd.yaml
echo "cni_version $({CNI_BIN_DIR}/loopback --version 2>&1 | head -n 1)""#,
                quote::shell(bin_dir),
                BIN_DIRS[1]
            )
        })
    }

    /// From what [`Past::script`] printed.
    pub fn printed(output: &str) -> Past {
        let lines = output.lines().filter_map(|line| line.split_once(' '));
        Past { settings: lines.filter_map(|(name, text)| version(name, text)).collect() }
    }
}

fn version(name: &str, text: &str) -> Option<(String, Value)> {
    Some((name.to_owned(), Version::find(text)?.to_string().into()))
}
