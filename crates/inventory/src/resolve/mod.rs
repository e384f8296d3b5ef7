//! What a variable is on a host.

mod lookups;
mod magic;
mod password;
mod session;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use indexmap::IndexMap;

pub(crate) use magic::INTERNAL;
pub(crate) use session::Outcome;
use session::Session;

use crate::data::{Dict, Val};
use crate::diagnostic::{Diagnostic, Origin, PATTERN};
use crate::inventory::Inventory;
use crate::jinja::{Regexes, View};
use crate::parse::{Node, yaml};
use crate::secret::{MASK, Secrets, is_secret_name};
use crate::value::Value;
use crate::vars::{Var, Vars, winner};
use crate::written::Written;

/// A variable's value on one host.
#[derive(Clone, PartialEq)]
pub struct Resolved {
    pub value: Value,
    /// How the value or its parts were typed. It carries through a lone `{{ other }}`.
    pub written: Option<Written>,
    /// `None` for a default, a fact or one of Ansible's own variables.
    pub origin: Option<Origin>,
    /// The value is a secret, holds one, or was made from one.
    pub secret: bool,
    /// When false, every host of the same class has this result.
    pub per_host: bool,
    /// When false, every host of the same class and [platform](Resolver::platform) has this result.
    pub beyond_platform: bool,
    /// A fact went into the value, or the lack of one did.
    pub uses_facts: bool,
}

impl std::fmt::Debug for Resolved {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Resolved");
        match self.secret {
            true => fields.field("value", &MASK),
            false => fields.field("value", &self.value).field("written", &self.written),
        };
        fields.field("origin", &self.origin).field("per_host", &self.per_host).finish_non_exhaustive()
    }
}

/// Defaults that only templates see, by name. `None` stands for one whose value is not known.
pub type Implied = IndexMap<String, Option<String>>;

/// Outcomes by name: those seen through `hostvars`, those seen by a task, and those of implied defaults.
type Memo = Mutex<[HashMap<Arc<str>, Arc<Outcome>>; 3]>;

struct Class<'a> {
    lineage: &'a [usize],
    layers: Vec<&'a Vars>,
    memo: Memo,
}

/// A host's facts. Most hosts' are never asked for, so they become a template's values only then.
#[derive(Default)]
struct Facts {
    given: IndexMap<String, Value>,
    dict: OnceLock<Dict>,
}

impl Facts {
    fn new(given: IndexMap<String, Value>) -> Facts {
        Facts { given, dict: OnceLock::new() }
    }

    /// As `ansible_facts` has them, without the prefix.
    fn entries(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.given.iter().map(|(name, value)| (name.strip_prefix("ansible_").unwrap_or(name), value))
    }

    fn dict(&self) -> &Dict {
        let entries = self.entries().map(|(name, value)| (name.into(), Val::import(value, true)));
        self.dict.get_or_init(|| Dict::tagged(entries.collect(), true))
    }
}

/// Evaluates variables when they are asked for, once for each class of hosts where that is enough.
pub struct Resolver<'a> {
    inventory: &'a Inventory,
    defaults: Vars,
    implied: Option<&'a LazyLock<Implied>>,
    classes: Vec<Class<'a>>,
    /// Each host's class and own memo. The last entry is the implicit localhost.
    hosts: Vec<(usize, Memo)>,
    facts: HashMap<usize, Facts>,
    fallback_facts: Facts,
    /// Every fact that some host has.
    fact_names: HashSet<String>,
    writes: bool,
    groups: OnceLock<Val>,
    /// Whether all hosts have the same `inventory_dir`.
    one_directory: OnceLock<bool>,
    regexes: Regexes,
    secrets: Mutex<Secrets>,
    /// The passwords that were made up, by their file.
    passwords: Mutex<HashMap<PathBuf, String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Resolver<'a> {
    /// `defaults` are role defaults: weaker than anything in the inventory and, as in Ansible, not
    /// visible through `hostvars`. A text with `{{` or `{%` is a template; any other is YAML.
    pub fn new(inventory: &'a Inventory, defaults: &[(&str, &str)]) -> Resolver<'a> {
        let class = |lineage: &'a [usize]| Class {
            lineage,
            layers: inventory.group_layers(lineage),
            memo: Memo::default(),
        };
        let (mut classes, mut known, mut hosts) = (Vec::new(), HashMap::new(), Vec::new());
        for host in inventory.graph.hosts.values() {
            let mut names: Vec<&str> = host.vars.keys().map(|name| &**name).collect();
            names.sort_unstable();
            let index = *known.entry((host.lineage, names)).or_insert_with(|| {
                classes.push(class(&inventory.graph.lineages[host.lineage]));
                classes.len() - 1
            });
            hosts.push((index, Memo::default()));
        }
        hosts.push((classes.len(), Memo::default()));
        classes.push(class(&[]));
        Resolver {
            inventory,
            defaults: defaults.iter().map(|(name, text)| ((*name).into(), default(name, text))).collect(),
            implied: None,
            classes,
            hosts,
            facts: HashMap::new(),
            fallback_facts: Facts::default(),
            fact_names: HashSet::new(),
            writes: true,
            groups: OnceLock::new(),
            one_directory: OnceLock::new(),
            regexes: Regexes::default(),
            secrets: Mutex::new(inventory.secrets.clone()),
            passwords: Mutex::default(),
        }
    }

    /// Adds defaults below all others, written as those of [`Resolver::new`]. To [`Resolver::get`] they are not
    /// set. A template that refers to one without a value fails, even with `default` or `is defined`.
    pub fn with_implied(mut self, implied: &'a LazyLock<Implied>) -> Self {
        self.implied = Some(implied);
        self.forget()
    }

    /// Facts by host, named as variables: `ansible_hostname`, `ansible_default_ipv4` and so on.
    pub fn with_facts(mut self, facts: HashMap<String, IndexMap<String, Value>>) -> Self {
        let by_index = |(host, given): (String, _)| Some((self.index(&host)?, Facts::new(given)));
        self.facts = facts.into_iter().filter_map(by_index).collect();
        self.forget()
    }

    /// The facts of every host that has none of its own.
    pub fn with_fallback_facts(mut self, facts: IndexMap<String, Value>) -> Self {
        self.fallback_facts = Facts::new(facts);
        self.forget()
    }

    /// Whether the `password` lookup stores a password that it has made up, as it does by default.
    /// If not, the password lasts as long as this resolver.
    pub fn with_writes(mut self, allowed: bool) -> Self {
        self.writes = allowed;
        self.forget()
    }

    fn forget(mut self) -> Self {
        let facts = self.facts.values().chain([&self.fallback_facts]).flat_map(Facts::entries);
        let names: HashSet<&str> = facts.map(|(name, _)| name).collect();
        self.fact_names = names.into_iter().map(String::from).collect();
        let classes = self.classes.iter_mut().map(|class| &mut class.memo);
        classes.chain(self.hosts.iter_mut().map(|(_, memo)| memo)).for_each(|memo| *memo = Memo::default());
        self
    }

    /// The variable's value, or `None` when it is not set or is `omit`.
    pub fn get(&self, host: &str, name: &str) -> Result<Option<Arc<Resolved>>, Diagnostic> {
        let unknown =
            || Diagnostic::error(PATTERN, format!("the inventory has no host `{host}`"), "check the name");
        let outcome = self.outcome(self.index(host).ok_or_else(unknown)?, name);
        let Some(value) = self.value(&outcome)? else { return Ok(None) };
        let resolved = || Resolved {
            value: value.export(),
            written: outcome.written.clone(),
            origin: outcome.origin.clone(),
            secret: outcome.taint.secret || outcome.holds_secret,
            per_host: outcome.taint.varies(),
            beyond_platform: outcome.taint.per_host,
            uses_facts: outcome.taint.facts,
        };
        Ok(Some(outcome.resolved.get_or_init(|| Arc::new(resolved())).clone()))
    }

    pub(crate) fn outcome(&self, host: usize, name: &str) -> Arc<Outcome> {
        Session::new(self).top(View { host, in_task: true }, name)
    }

    pub(crate) fn value<'o>(&self, outcome: &'o Outcome) -> Result<Option<&'o Val>, Diagnostic> {
        let fault = match &outcome.result {
            Ok(value) => return Ok(value.as_ref().filter(|value| !value.is_omit())),
            Err(fault) => fault,
        };
        let report = || {
            let (mut diagnostic, secrets) = (fault.diagnostic(), lock(&self.secrets));
            if outcome.taint.secret {
                diagnostic.message = secrets.redact(&diagnostic.message);
            }
            let snippet = diagnostic.origin.as_ref().and_then(|origin| self.inventory.snippet(origin));
            Box::new(Diagnostic { snippet: snippet.map(|line| secrets.redact(&line)), ..diagnostic })
        };
        Err(Diagnostic::clone(outcome.reported.get_or_init(report)))
    }

    /// Where the user's winning definition is. Nothing is evaluated; a default has no origin.
    pub fn origin(&self, host: &str, name: &str) -> Option<Origin> {
        self.definition(View { host: self.index(host)?, in_task: false }, name)?.origin
    }

    /// Equal for hosts with the same groups and the same names of host-level variables.
    pub fn class(&self, host: &str) -> usize {
        self.hosts[self.index(host).unwrap_or(self.localhost())].0
    }

    /// Equal for hosts with the same architecture, distribution and release.
    pub fn platform(&self, host: &str) -> Vec<String> {
        let facts = self.facts_of(self.index(host).unwrap_or(self.localhost())).entries();
        let platform = facts.filter(|(name, _)| magic::PLATFORM.contains(name));
        platform.map(|(name, value)| format!("{name}={value:?}")).collect()
    }

    /// Every secret text met so far that has at least four bytes, longest first.
    pub fn secrets(&self) -> Vec<String> {
        lock(&self.secrets).texts()
    }

    fn localhost(&self) -> usize {
        self.inventory.graph.hosts.len()
    }

    fn index(&self, host: &str) -> Option<usize> {
        let implicit = || ["localhost", "127.0.0.1", "::1"].contains(&host).then(|| self.localhost());
        self.inventory.graph.hosts.get_index_of(host).or_else(implicit)
    }

    fn class_of(&self, host: usize) -> &Class<'a> {
        &self.classes[self.hosts[host].0]
    }

    fn facts_of(&self, host: usize) -> &Facts {
        self.facts.get(&host).unwrap_or(&self.fallback_facts)
    }

    fn host_vars(&self, host: usize) -> Option<&'a Vars> {
        self.inventory.graph.hosts.get_index(host).map(|(_, host)| &host.vars)
    }

    /// Weakest first.
    fn layers(&self, view: View) -> impl DoubleEndedIterator<Item = &Vars> {
        let groups = self.class_of(view.host).layers.iter().copied();
        let defaults = view.in_task.then_some(&self.defaults).into_iter();
        defaults.chain(groups).chain(self.host_vars(view.host)).chain([&self.inventory.extra])
    }

    fn implied(&self, view: View) -> Option<&'a Implied> {
        self.implied.filter(|_| view.in_task).map(|implied| &**implied)
    }

    fn definition(&self, view: View, name: &str) -> Option<Var> {
        winner(self.layers(view), name, self.inventory.config.merge_hashes)
    }
}

fn default(name: &str, text: &str) -> Var {
    let literal = text.is_empty() || text.contains("{{") || text.contains("{%");
    let parsed = (!literal).then(|| yaml::parse(text, &"a default".into(), &mut Vec::new()).ok()).flatten();
    let Node { value, written, .. } = parsed.unwrap_or_else(|| Val::source(text, None).into());
    Var { value, written, origin: None, vaulted: false, named_secret: is_secret_name(name) }
}
