//! Lists and mappings that are cheap to share, know their size, and can be changed by a template.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use indexmap::{Equivalent, IndexMap};

use super::Val;
use crate::limits;

pub type Entries = IndexMap<Val, Val>;
pub type List = Shared<Vec<Val>>;
pub type Dict = Shared<Entries>;

/// What is known of a value without walking it, which makes every limit a constant-time check.
#[derive(Clone, Copy, Default)]
pub struct Meta {
    /// Roughly the bytes that a full copy would take.
    pub weight: usize,
    pub depth: usize,
    /// Holds a template, or unsafe or encrypted text.
    pub raw: bool,
    /// Holds something undefined, or a view of a host's variables.
    pub lazy: bool,
    /// Is a mapping of facts, in which a missing key is a missing fact.
    pub facts: bool,
}

impl Meta {
    const EMPTY: Meta = Meta { weight: 32, depth: 1, raw: false, lazy: false, facts: false };

    fn with(mut self, item: &Val) -> Meta {
        let item = item.meta();
        self.weight = self.weight.saturating_add(item.weight);
        self.depth = self.depth.max(item.depth + 1);
        self.raw |= item.raw;
        self.lazy |= item.lazy;
        self
    }
}

/// The contents of a list or mapping at one moment.
#[derive(Clone)]
pub struct Snapshot<T> {
    items: T,
    meta: Meta,
    positions: OnceLock<Arc<HashMap<Box<str>, usize>>>,
}

impl<T> Deref for Snapshot<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.items
    }
}

struct Cell<T> {
    now: Arc<Snapshot<T>>,
    /// How far down a template has put this inside other values.
    buried: usize,
}

/// Clones are one object, as in Python. [`Val::detached`] makes a separate one.
#[derive(Clone)]
pub struct Shared<T>(Arc<Mutex<Cell<T>>>);

impl<T: Clone> Shared<T> {
    fn of(now: Arc<Snapshot<T>>) -> Self {
        Shared(Arc::new(Mutex::new(Cell { now, buried: 0 })))
    }

    fn with_meta(items: T, meta: Meta) -> Self {
        Self::of(Arc::new(Snapshot { items, meta, positions: OnceLock::new() }))
    }

    fn cell(&self) -> MutexGuard<'_, Cell<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read(&self) -> Arc<Snapshot<T>> {
        self.cell().now.clone()
    }

    pub fn meta(&self) -> Meta {
        self.cell().now.meta
    }

    /// Takes over the contents of `other`.
    pub fn assign(&self, other: &Self) {
        let now = other.read();
        self.cell().now = now;
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Whether `item` can go in here without making a loop or too many levels.
    pub fn admits(&self, item: &Val) -> bool {
        let buried = self.cell().buried;
        bury(item, self.address(), buried + 1)
    }

    fn sink(&self, into: usize, level: usize) -> bool {
        let mut cell = self.cell();
        cell.buried = cell.buried.max(level);
        self.address() != into && level <= limits::DEPTH
    }
}

fn bury(item: &Val, into: usize, level: usize) -> bool {
    match item {
        Val::List(list) | Val::Tuple(list) | Val::Loop(list, _) => {
            list.sink(into, level) && list.read().iter().all(|item| bury(item, into, level + 1))
        }
        Val::Dict(dict) => dict.sink(into, level) && dict.read().values().all(|v| bury(v, into, level + 1)),
        _ => true,
    }
}

impl List {
    pub fn new(items: Vec<Val>) -> List {
        let meta = items.iter().fold(Meta::EMPTY, Meta::with);
        List::with_meta(items, meta)
    }

    pub fn push(&self, item: Val) {
        let meta = self.meta().with(&item);
        let mut cell = self.cell();
        let now = Arc::make_mut(&mut cell.now);
        now.items.push(item);
        (now.meta, now.positions) = (meta, OnceLock::new());
    }

    /// Long lists get an index, so that `inventory_hostname in groups.x` stays linear over all hosts.
    pub fn position(&self, item: &Val) -> Option<usize> {
        let now = self.read();
        let Some(text) = item.as_str().filter(|_| now.len() > 64) else {
            return now.iter().position(|other| other == item);
        };
        let index = || {
            let texts = now.iter().enumerate().rev().filter_map(|(i, item)| Some((item.as_str()?.into(), i)));
            Arc::new(texts.collect())
        };
        now.positions.get_or_init(index).get(text).copied()
    }
}

/// Looks up a string key without building a [`Val`].
#[derive(Hash)]
pub struct Key<'a>(pub &'a str);

impl Equivalent<Val> for Key<'_> {
    fn equivalent(&self, key: &Val) -> bool {
        key.as_str() == Some(self.0)
    }
}

impl Dict {
    pub fn new(entries: Entries) -> Dict {
        Dict::tagged(entries, false)
    }

    pub fn tagged(entries: Entries, facts: bool) -> Dict {
        let meta = entries.iter().fold(Meta::EMPTY, |meta, (key, value)| meta.with(key).with(value));
        Dict::with_meta(entries, Meta { facts, ..meta })
    }

    pub fn get(&self, key: &str) -> Option<Val> {
        self.read().get(&Key(key)).cloned()
    }

    pub fn insert(&self, key: Val, value: Val) {
        let mut meta = self.meta().with(&key).with(&value);
        if let Some(old) = self.read().get(&key) {
            meta.weight = meta.weight.saturating_sub(old.meta().weight + key.meta().weight);
        }
        let mut cell = self.cell();
        let now = Arc::make_mut(&mut cell.now);
        now.items.insert(key, value);
        now.meta = meta;
    }
}

impl Val {
    pub fn meta(&self) -> Meta {
        let scalar = Meta { weight: 32 + self.as_str().map_or(0, str::len), ..Meta::default() };
        match self {
            Val::List(list) | Val::Tuple(list) => list.meta(),
            Val::Loop(list, _) => Meta { lazy: true, ..list.meta() },
            Val::Dict(dict) => dict.meta(),
            Val::Template(_) | Val::Unsafe(_) | Val::Sealed(_) => Meta { raw: true, ..scalar },
            Val::Undefined(_) | Val::HostVars | Val::Host(_) | Val::Macro(_) => Meta { lazy: true, ..scalar },
            _ => scalar,
        }
    }

    /// A copy that can be changed without touching the original. Flat contents are copied on write.
    pub fn detached(&self) -> Val {
        let flat = self.meta().depth <= 1;
        match self {
            Val::List(list) if flat => Val::List(List::of(list.read())),
            Val::Dict(dict) if flat => Val::Dict(Dict::of(dict.read())),
            Val::List(list) => Val::list(list.read().iter().map(Val::detached)),
            Val::Tuple(list) => Val::tuple(list.read().iter().map(Val::detached)),
            Val::Dict(dict) => {
                let entries = dict.read().iter().map(|(k, v)| (k.clone(), v.detached())).collect();
                Val::Dict(Dict::tagged(entries, dict.meta().facts))
            }
            other => other.clone(),
        }
    }

    /// Whether Python takes this as a key.
    pub fn hashable(&self) -> bool {
        match self {
            Val::Tuple(items) => items.read().iter().all(Val::hashable),
            Val::List(_) | Val::Dict(_) | Val::Sealed(_) => false,
            other => !other.meta().lazy,
        }
    }
}

#[derive(Clone, Copy)]
pub enum ListMerge {
    Replace,
    Keep,
    Append { remove_present: bool },
    Prepend { remove_present: bool },
}

/// Ansible's `merge_hash`: `high` over `low`.
pub fn merge(low: &Dict, high: &Dict, recursive: bool, lists: ListMerge) -> Dict {
    let (low, high) = (low.read(), high.read());
    let mut merged = Entries::clone(&low);
    if **low == **high {
        return Dict::new(Entries::clone(&high));
    }
    for (key, new) in high.iter() {
        let value = match (low.get(key), new) {
            (Some(Val::Dict(old)), Val::Dict(new)) if recursive => Val::Dict(merge(old, new, true, lists)),
            (Some(Val::List(old)), Val::List(new)) => {
                let kept = |remove: bool| -> Vec<Val> {
                    old.read()
                        .iter()
                        .filter(|item| !remove || new.position(item).is_none())
                        .cloned()
                        .collect()
                };
                match lists {
                    ListMerge::Replace => Val::List(new.clone()),
                    ListMerge::Keep => Val::List(old.clone()),
                    ListMerge::Append { remove_present: r } => {
                        Val::list([kept(r), new.read().to_vec()].concat())
                    }
                    ListMerge::Prepend { remove_present: r } => {
                        Val::list([new.read().to_vec(), kept(r)].concat())
                    }
                }
            }
            _ => new.clone(),
        };
        merged.insert(key.clone(), value);
    }
    Dict::new(merged)
}
