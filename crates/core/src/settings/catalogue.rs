//! What becomes of each variable that a user may set. The rules are in `data/variables.toml`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;

use super::Entry;
use super::implied::UNDEFINED;

#[derive(Clone, Copy, Debug)]
pub enum Class {
    Honoured(&'static Entry),
    /// Any value passes, for this reason.
    Harmless(&'static str),
    /// It tunes a feature that is refused when one of the rule's switches turns it on.
    Dormant(&'static Rule),
    /// Refused, apart from what it accepts.
    Refused(&'static Rule, Accepts),
    Renamed(&'static str),
    /// Kubespray's, with no rule. It is refused.
    Unclassified,
    /// Kubespray had it until this release. It is refused.
    Dropped(&'static str),
    /// Neither Kubespray's nor Ansible's.
    Foreign,
}

/// The value of a refused variable that asks for what kubeplant does anyway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepts {
    Nothing,
    /// False or empty.
    Off,
    /// A YAML value or a template.
    Only(&'static str),
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Harmless,
    Dormant,
    Unsupported,
    Removed,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub class: Kind,
    pub reason: String,
    pub fix: Option<String>,
    switch: Option<String>,
    /// The key of the feature without which the rule refuses nothing.
    pub when: Option<String>,
    #[serde(default)]
    pub names: String,
    #[serde(default)]
    pub off: String,
    #[serde(default)]
    pub only: IndexMap<String, String>,
    #[serde(default)]
    pub tuning: String,
}

impl Rule {
    pub fn feature(&self) -> Option<&'static super::features::Feature> {
        super::features::named(self.when.as_deref()?)
    }

    /// The variables that turn the rule's feature on.
    pub fn switches(&self) -> Vec<&str> {
        self.switch
            .iter()
            .chain(self.only.keys())
            .map(String::as_str)
            .chain(self.off.split_whitespace())
            .collect()
    }

    fn classes(&'static self) -> impl Iterator<Item = (&'static str, Class)> {
        let named = match self.class {
            Kind::Harmless => Class::Harmless(&self.reason),
            Kind::Dormant => Class::Dormant(self),
            Kind::Unsupported | Kind::Removed => Class::Refused(self, Accepts::Nothing),
        };
        let lists = [
            (&self.names, named),
            (&self.off, Class::Refused(self, Accepts::Off)),
            (&self.tuning, Class::Dormant(self)),
        ];
        let only =
            self.only.iter().map(move |(name, value)| (&**name, Class::Refused(self, Accepts::Only(value))));
        lists
            .into_iter()
            .flat_map(|(names, class)| names.split_whitespace().map(move |name| (name, class)))
            .chain(only)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    /// The modern way, by `name=value`.
    pub gone: BTreeMap<String, String>,
    pub renamed: BTreeMap<String, String>,
    defaults: IndexMap<String, String>,
    #[serde(rename = "rule")]
    pub rules: Vec<Rule>,
}

pub static DATA: LazyLock<Data> = LazyLock::new(|| {
    toml::from_str(include_str!("../../data/variables.toml")).expect("the built-in rules are well formed")
});

/// Each of Kubespray's names with the last release that has it, or `main`.
static RELEASES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let lines = include_str!("../../data/kubespray-variables.tsv").lines().skip(1);
    lines.filter_map(|line| line.split_once('\t')).collect()
});

struct Index {
    names: HashMap<&'static str, Class>,
    patterns: Vec<(&'static str, Class)>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let (patterns, ruled): (Vec<_>, Vec<_>) =
        DATA.rules.iter().flat_map(Rule::classes).partition(|(name, _)| name.contains('*'));
    let renamed = DATA.renamed.iter().map(|(old, new)| (&**old, Class::Renamed(new)));
    let honoured =
        super::honoured().chain(super::CONNECTION).map(|entry| (entry.name, Class::Honoured(entry)));
    Index { names: ruled.into_iter().chain(renamed).chain(honoured).collect(), patterns }
});

fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(head)
        .is_some_and(|rest| (0..=rest.len()).any(|at| rest.get(at..).is_some_and(|rest| matches(tail, rest))))
}

pub fn classify(name: &str) -> Class {
    if let Some(class) = INDEX.names.get(name) {
        return *class;
    }
    let Some(release) = RELEASES.get(name).copied().or(name.starts_with("ansible_").then_some("main")) else {
        return Class::Foreign;
    };
    match INDEX.patterns.iter().find(|(pattern, _)| matches(pattern, name)) {
        Some((_, class)) => *class,
        None if release == "main" => Class::Unclassified,
        None => Class::Dropped(release),
    }
}

/// Every variable that is known by name, sorted.
pub fn names() -> BTreeSet<&'static str> {
    RELEASES.keys().chain(INDEX.names.keys()).copied().collect()
}

/// The variables that Kubespray has today.
pub(super) fn current() -> impl Iterator<Item = &'static str> {
    RELEASES.iter().filter(|(_, release)| **release == "main").map(|(name, _)| *name)
}

/// The variable in use today that `name` is most likely a slip for.
pub fn near_miss(name: &str) -> Option<&'static str> {
    // A plain word such as `node` is one slip away from too many others.
    let current = current().filter(|other| other.contains('_'));
    let honoured = super::honoured().chain(super::CONNECTION).map(|entry| entry.name);
    nearest(name, honoured).or_else(|| nearest(name, current))
}

/// The connection variable that a name with Ansible's prefix is a slip for.
pub fn connection_slip(name: &str) -> Option<&'static str> {
    let rest = name.strip_prefix("ansible_")?;
    let distance = |other: &str| strsim::osa_distance(rest, other.trim_start_matches("ansible_"));
    super::CONNECTION.iter().map(|entry| entry.name).find(|other| distance(other) == 1)
}

/// The candidate within a slip of the keyboard from `name`. Short names must be closer.
pub fn nearest<'c>(name: &str, candidates: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    let plain = name.to_lowercase().replace('-', "_");
    let most = match name.len() {
        0..4 => 0,
        4..12 => 1,
        _ => 2,
    };
    let close =
        candidates.into_iter().filter(|other| *other != name && other.len().abs_diff(name.len()) <= most);
    let distances = close.map(|other| (strsim::osa_distance(&plain, &other.replace('-', "_")), other));
    distances.filter(|(distance, _)| *distance <= most).min().map(|(_, other)| other)
}

/// The modern way, if Kubespray has dropped this value.
pub fn gone(name: &str, value: &str) -> Option<&'static str> {
    DATA.gone.get(&format!("{name}={value}")).map(String::as_str)
}

/// The name under which a resolver gives the one value that `name` may have.
pub fn accepted_as(name: &str) -> String {
    format!("_accepted_{name}")
}

/// The defaults of the variables that are not honoured, with the values behind [`accepted_as`].
pub(super) static DEFAULTS: LazyLock<Vec<(String, &str)>> = LazyLock::new(|| {
    let only = || DATA.rules.iter().flat_map(|rule| &rule.only);
    // A template must find Ansible's variables, and those that Kubespray leaves undefined, unset.
    let switches = DATA.rules.iter().flat_map(|rule| rule.off.split_whitespace());
    let switches = switches.filter(|name| name.ends_with("_enabled"));
    let unset = |name: &str| name.starts_with("ansible_") || UNDEFINED.contains(name);
    let seen = only().filter(|(name, _)| !unset(name)).chain(&DATA.defaults);
    let defaults = switches
        .map(|name| (name.to_owned(), "false"))
        .chain(seen.map(|(name, text)| (name.clone(), &**text)));
    defaults.chain(only().map(|(name, text)| (accepted_as(name), &**text))).collect()
});
