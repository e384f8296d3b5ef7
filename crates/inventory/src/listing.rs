//! An inventory in the form that `ansible-inventory --list` prints.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use serde::{Serialize, Serializer};
use serde_json::Value as Json;

/// As in Ansible, a host without variables is left out of `hostvars`, and an empty group appears only as
/// another's child.
pub struct Listing<'a> {
    pub(crate) hosts: BTreeMap<&'a str, Variables<'a>>,
    pub(crate) groups: BTreeMap<&'a str, Group<'a>>,
}

/// Sorted by name. Hosts share the values that their groups give.
pub(crate) struct Variables<'a>(pub Vec<(&'a str, Rc<Json>)>);

#[derive(Serialize)]
pub(crate) struct Group<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<&'a str>,
}

impl Listing<'_> {
    /// Leaves out all other hosts.
    pub fn limit(&mut self, hosts: &HashSet<&str>) {
        self.hosts.retain(|host, _| hosts.contains(host));
        self.groups.values_mut().for_each(|group| group.hosts.retain(|host| hosts.contains(host)));
    }

    pub fn omit(&mut self, variables: &[&str]) {
        self.hosts.values_mut().for_each(|own| own.0.retain(|(name, _)| !variables.contains(name)));
    }
}

impl Serialize for Variables<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl Serialize for Listing<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Entry<'a> {
            Meta { hostvars: BTreeMap<&'a str, &'a Variables<'a>> },
            Group(&'a Group<'a>),
        }
        let hosts = self.hosts.iter().filter(|(_, own)| !own.0.is_empty());
        let meta = Entry::Meta { hostvars: hosts.map(|(name, own)| (*name, own)).collect() };
        let groups =
            self.groups.iter().filter(|(_, group)| !group.children.is_empty() || !group.hosts.is_empty());
        let entries = groups.map(|(name, group)| (*name, Entry::Group(group))).chain([("_meta", meta)]);
        entries.collect::<BTreeMap<_, _>>().serialize(serializer)
    }
}
