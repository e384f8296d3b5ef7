//! What `ansible-inventory --list` prints.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde_json::{Map, Value as Json, json};

use crate::data::Val;
use crate::diagnostic::Diagnostic;
use crate::graph::ALL;
use crate::inventory::Inventory;
use crate::resolve::{INTERNAL, Resolver};
use crate::secret::{MASK, can_be_secret, is_secret_name, mask_embedded};
use crate::value::float_to_json;
use crate::vars::{Var, Vars, winner};

impl Inventory {
    /// The groups, and each host's variables, with keys sorted. With a resolver the variables are
    /// rendered; one that fails is reported and listed as it is written.
    pub fn list(&self, render: Option<&Resolver>, show_secrets: bool) -> (Json, Vec<Diagnostic>) {
        let mut lister = Lister { inventory: self, show_secrets, faults: IndexSet::new() };
        let mut hosts = BTreeMap::new();
        let mut shared: Vec<Option<BTreeMap<&str, Json>>> = vec![None; self.graph.lineages.len()];
        for (index, (name, host)) in self.graph.hosts.iter().enumerate() {
            let layers = self.group_layers(&self.graph.lineages[host.lineage]);
            let all = || layers.iter().copied().chain([&host.vars, &self.extra]);
            let written = |name: &str| winner(all(), name, self.config.merge_hashes);
            let vars: BTreeMap<&str, Json> = if let Some(resolver) = render {
                names(all())
                    .filter_map(|name| Some((name, lister.rendered(resolver, index, name, &written(name)?)?)))
                    .collect()
            } else {
                let inherited = |name| {
                    Some((
                        name,
                        lister
                            .written(name, &winner(layers.iter().copied(), name, self.config.merge_hashes)?),
                    ))
                };
                let mut vars = shared[host.lineage]
                    .get_or_insert_with(|| names(layers.iter().copied()).filter_map(inherited).collect())
                    .clone();
                vars.extend(
                    names([&host.vars, &self.extra].into_iter())
                        .filter_map(|name| Some((name, lister.written(name, &written(name)?)))),
                );
                vars
            };
            if !vars.is_empty() {
                hosts.insert(&**name, object(vars));
            }
        }
        let mut top =
            BTreeMap::from([("_meta", Json::Object(Map::from_iter([("hostvars".into(), object(hosts))])))]);
        for (index, (name, group)) in self.graph.groups.iter().enumerate() {
            let children: Vec<&str> = self.children(name);
            let hosts: Vec<&str> = group
                .hosts
                .iter()
                .filter(|_| index != ALL)
                .map(|host| &**self.graph.host_name(*host))
                .collect();
            let parts =
                [("children", children), ("hosts", hosts)].into_iter().filter(|(_, names)| !names.is_empty());
            let parts: BTreeMap<&str, Json> = parts.map(|(key, names)| (key, json!(names))).collect();
            if !parts.is_empty() {
                top.insert(name, object(parts));
            }
        }
        (object(top), lister.faults.into_iter().collect())
    }
}

fn names<'a>(layers: impl Iterator<Item = &'a Vars>) -> impl Iterator<Item = &'a str> {
    let names: IndexSet<&str> = layers.flat_map(|layer| layer.keys()).map(|name| &**name).collect();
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
    fn written(&mut self, name: &str, var: &Var) -> Json {
        if var.vaulted && !self.show_secrets {
            MASK.into()
        } else {
            self.json(&var.value, is_secret_name(name))
        }
    }

    fn rendered(&mut self, resolver: &Resolver, host: usize, name: &str, var: &Var) -> Option<Json> {
        if !var.value.meta().raw {
            return Some(self.written(name, var));
        }
        let outcome = resolver.outcome(host, name);
        match resolver.value(&outcome) {
            Ok(value) if outcome.taint.secret && !self.show_secrets => value.map(|_| MASK.into()),
            Ok(value) => value.map(|value| self.json(value, false)),
            Err(fault) => {
                self.faults.insert(fault);
                Some(self.written(name, var))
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
                    let value = self.json(value, secret || is_secret_name(&key));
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
