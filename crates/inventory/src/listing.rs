//! What `ansible-inventory --list` prints.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use indexmap::IndexSet;
use serde::{Serialize, Serializer};
use serde_json::{Value as Json, json};

use crate::data::Val;
use crate::diagnostic::Diagnostic;
use crate::graph::ALL;
use crate::inventory::Inventory;
use crate::resolve::{INTERNAL, Resolver};
use crate::secret::{MASK, can_be_secret, is_secret_entry, mask_embedded};
use crate::value::float_to_json;
use crate::vars::{Var, Vars, winner};

/// As in Ansible, a host without variables is left out of `hostvars`, and an empty group appears only as
/// another's child.
pub struct Listing<'a> {
    hosts: BTreeMap<&'a str, Variables<'a>>,
    groups: BTreeMap<&'a str, Group<'a>>,
}

/// Sorted by name. Hosts share the values that their groups give.
struct Variables<'a>(Vec<(&'a str, Rc<Json>)>);

#[derive(Serialize)]
struct Group<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<&'a str>,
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

impl Inventory {
    /// [`Inventory::listing`] as plain JSON.
    pub fn list(&self, render: Option<&Resolver>, show_secrets: bool) -> (Json, Vec<Diagnostic>) {
        let (listing, faults) = self.listing(render, show_secrets);
        (json!(listing), faults)
    }

    /// The groups, and each host's variables, with keys sorted. With a resolver the variables are
    /// rendered; one that fails is reported and listed as it is written.
    pub fn listing(&self, render: Option<&Resolver>, show_secrets: bool) -> (Listing<'_>, Vec<Diagnostic>) {
        let mut lister = Lister { inventory: self, show_secrets, faults: IndexSet::new() };
        let (mut hosts, mut inherited) = (BTreeMap::new(), HashMap::new());
        let merging = self.config.merge_hashes;
        for (index, (name, host)) in self.graph.hosts.iter().enumerate() {
            // What the groups give is turned into JSON once for all hosts of the same groups.
            let (layers, shared) = inherited.entry(host.lineage).or_insert_with(|| {
                let layers = self.group_layers(&self.graph.lineages[host.lineage]);
                let listed = |name| Some((name, winner(layers.iter().copied(), name, merging)?));
                let vars = names(layers.iter().copied()).filter_map(listed);
                // A template that is to be rendered has no value in common.
                let common = |var: Var| (render.is_none() || !var.value.meta().raw).then_some(var);
                let shared: Vec<_> = vars
                    .map(|(name, var)| (name, common(var).map(|var| Rc::new(lister.written(&var)))))
                    .collect();
                (layers, shared)
            });
            let own: BTreeSet<&str> = names([&host.vars, &self.extra].into_iter()).collect();
            let mut sorted: Vec<(&str, Option<&Rc<Json>>)> = Vec::with_capacity(shared.len() + own.len());
            sorted.extend(
                shared
                    .iter()
                    .filter(|(name, _)| !own.contains(name))
                    .map(|(name, json)| (*name, json.as_ref())),
            );
            sorted.extend(own.iter().map(|name| (*name, None)));
            sorted.sort_by_key(|(name, _)| *name);

            let mut vars = Vec::with_capacity(sorted.len());
            for (name, json) in sorted {
                let json = json.cloned().or_else(|| {
                    let var = winner(layers.iter().copied().chain([&host.vars, &self.extra]), name, merging)?;
                    match render.filter(|_| var.value.meta().raw) {
                        Some(resolver) => lister.rendered(resolver, index, name, &var).map(Rc::new),
                        None => Some(Rc::new(lister.written(&var))),
                    }
                });
                vars.extend(json.map(|json| (name, json)));
            }
            hosts.insert(&**name, Variables(vars));
        }
        let groups = self.graph.groups.iter().enumerate().map(|(index, (name, group))| {
            let hosts =
                group.hosts.iter().filter(|_| index != ALL).map(|host| &**self.graph.host_name(*host));
            (&**name, Group { children: self.children(name), hosts: hosts.collect() })
        });
        (Listing { hosts, groups: groups.collect() }, lister.faults.into_iter().collect())
    }
}

/// Sorted, and each once.
fn names<'a>(layers: impl Iterator<Item = &'a Vars>) -> impl Iterator<Item = &'a str> {
    let names: BTreeSet<&str> = layers.flat_map(|layer| layer.keys()).map(|name| &**name).collect();
    names.into_iter().filter(|name| !INTERNAL.contains(name))
}

fn object<K: Into<String>>(sorted: BTreeMap<K, Json>) -> Json {
    Json::Object(sorted.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

struct Lister<'a> {
    inventory: &'a Inventory,
    show_secrets: bool,
    faults: IndexSet<Diagnostic>,
}

impl Lister<'_> {
    fn written(&mut self, var: &Var) -> Json {
        if var.vaulted && !self.show_secrets { MASK.into() } else { self.json(&var.value, var.named_secret) }
    }

    fn rendered(&mut self, resolver: &Resolver, host: usize, name: &str, var: &Var) -> Option<Json> {
        let outcome = resolver.outcome(host, name);
        match resolver.value(&outcome) {
            Ok(value) if outcome.taint.secret && !self.show_secrets => value.map(|_| MASK.into()),
            Ok(value) => value.map(|value| self.json(value, false)),
            Err(fault) => {
                self.faults.insert(fault);
                Some(self.written(var))
            }
        }
    }

    /// `secret` says that a name above the value marks it.
    fn json(&mut self, value: &Val, secret: bool) -> Json {
        let hide = secret && !self.show_secrets && can_be_secret(value);
        match value {
            Val::List(list) | Val::Tuple(list) => {
                list.read().iter().map(|item| self.json(item, secret)).collect()
            }
            Val::Dict(dict) => {
                let entries = dict.read();
                let entries = entries.iter().filter(|(_, value)| !value.is_omit()).map(|(key, value)| {
                    let key = key.json_key();
                    let value = self.json(value, secret || is_secret_entry(&key, value));
                    (key, value)
                });
                object(entries.collect())
            }
            Val::Sealed(sealed) => {
                let opened = self.show_secrets.then(|| sealed.open(&self.inventory.keyring));
                let opened = opened.and_then(|opened| opened.map_err(|fault| self.report(fault)).ok());
                opened
                    .map_or_else(|| json!({"__ansible_vault": &*sealed.envelope}), |text| Json::from(&*text))
            }
            Val::Template(template) if template.lone_name().is_some() => Json::from(&*template.text),
            _ if hide => MASK.into(),
            Val::None => Json::Null,
            Val::Bool(b) => Json::Bool(*b),
            Val::Int(i) => {
                serde_json::Number::from_i128(*i).map_or_else(|| i.to_string().into(), Json::Number)
            }
            Val::Float(f) => float_to_json(*f),
            text => {
                let shown =
                    if self.show_secrets { text.text().into_owned() } else { mask_embedded(&text.text()) };
                if matches!(text, Val::Unsafe(_)) { json!({"__ansible_unsafe": shown}) } else { shown.into() }
            }
        }
    }

    fn report(&mut self, fault: Diagnostic) {
        let snippet = fault.origin.as_ref().and_then(|origin| self.inventory.snippet(origin));
        self.faults.insert(Diagnostic { snippet, ..fault });
    }
}
