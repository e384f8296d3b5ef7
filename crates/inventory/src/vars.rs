//! Variables as the user set them.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::data::{ListMerge, Val, merge};
use crate::diagnostic::Origin;
use crate::written::Written;

/// One place where the user sets a variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub name: Arc<str>,
    pub origin: Origin,
    pub owner: Owner,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Group(String),
    Host(String),
    Extra,
}

#[derive(Clone)]
pub struct Var {
    pub value: Val,
    pub written: Option<Written>,
    /// `None` for a default.
    pub origin: Option<Origin>,
    /// Comes from an encrypted file.
    pub vaulted: bool,
    /// Its name says that it is a secret.
    pub named_secret: bool,
}

pub type Vars = IndexMap<Arc<str>, Var>;

impl Var {
    /// This definition on top of a weaker one, under `hash_behaviour = merge`.
    pub fn merged_over(&self, weaker: &Var) -> Var {
        match (&weaker.value, &self.value) {
            (Val::Dict(low), Val::Dict(high)) => Var {
                value: Val::Dict(merge(low, high, true, ListMerge::Replace)),
                vaulted: self.vaulted || weaker.vaulted,
                ..self.clone()
            },
            _ => self.clone(),
        }
    }
}

/// The definition that wins among `layers`, which come weakest first.
pub fn winner<'a>(
    layers: impl DoubleEndedIterator<Item = &'a Vars>,
    name: &str,
    merging: bool,
) -> Option<Var> {
    let mut found = layers.filter_map(|layer| layer.get(name));
    if merging {
        let weakest = found.next()?.clone();
        Some(found.fold(weakest, |weaker, var| var.merged_over(&weaker)))
    } else {
        found.next_back().cloned()
    }
}
