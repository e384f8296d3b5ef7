//! What is known about each kind of finding. The entries are in `data/findings.toml`, causes before symptoms.

use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;

use crate::{Finding, Findings};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Page {
    pub cause: String,
    pub fix: String,
    /// How kubeplant keeps it from happening.
    pub prevented: Option<String>,
    #[serde(default)]
    pub blocks: Blocks,
    /// The ids of the symptoms that it leads to directly.
    #[serde(default)]
    pub explains: Vec<String>,
    /// Words, one of which is in the name of a step that repairs it.
    #[serde(default)]
    pub repair: Vec<String>,
    /// How it shows in a log: all the parts of one sign, in one line.
    #[serde(default)]
    pub signs: Vec<Vec<String>>,
    /// The units and containers in whose logs the signs count; any when empty.
    #[serde(default)]
    pub of: Vec<String>,
}

/// What an error stops on a running cluster. Before there is one, each stops the whole run.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Blocks {
    #[default]
    Run,
    /// All work on its hosts.
    Host,
    /// Only the installation of new hosts.
    New,
}

#[allow(clippy::expect_used, reason = "the file is part of the program, and a test reads it")]
static BOOK: LazyLock<IndexMap<String, Page>> = LazyLock::new(|| {
    toml::from_str(include_str!("../../data/findings.toml")).expect("findings.toml is valid")
});

pub fn pages() -> impl Iterator<Item = (&'static str, &'static Page)> {
    BOOK.iter().map(|(id, page)| (id.as_str(), page))
}

/// The page, with the book's own copy of the id.
pub fn page(id: &str) -> Option<(&'static str, &'static Page)> {
    BOOK.get_key_value(id).map(|(id, page)| (id.as_str(), page))
}

pub(super) fn blocks(id: &str) -> Blocks {
    BOOK.get(id).map(|page| page.blocks).unwrap_or_default()
}

/// Whether `cause` can lead to `symptom`, directly or through others. A page explains only later ones.
pub fn explains(cause: &str, symptom: &str) -> bool {
    BOOK.get(cause)
        .is_some_and(|page| page.explains.iter().any(|next| next == symptom || explains(next, symptom)))
}

/// Errors first, and causes before their symptoms.
pub(super) fn in_order(findings: impl IntoIterator<Item = Finding>) -> Findings {
    let mut findings: Vec<Finding> = findings.into_iter().collect();
    findings.sort_by_key(|finding| (finding.severity, BOOK.get_index_of(finding.id)));
    findings.into_iter().collect()
}
