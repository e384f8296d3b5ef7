//! Asks systemd about all units at once.

use std::collections::{BTreeMap, BTreeSet};

use kubeplant_protocol::{Fact, Unit};

use crate::error::{Result, other};
use crate::process;

const PROPERTIES: &str =
    "--property=LoadState,ActiveState,SubState,UnitFileState,NRestarts,InvocationID,NeedDaemonReload";

pub fn units(names: &BTreeSet<String>) -> BTreeMap<String, Fact<Unit>> {
    let (valid, invalid): (Vec<&str>, Vec<&str>) =
        names.iter().map(String::as_str).partition(|name| is_unit(name));
    let facts = show(&valid).unwrap_or_else(|cause| vec![Fact::Unknown(cause.message); valid.len()]);
    let invalid =
        invalid.into_iter().map(|name| (name, Fact::Unknown(format!("{name:?} is not a unit's name"))));
    valid.into_iter().zip(facts).chain(invalid).map(|(name, fact)| (name.to_owned(), fact)).collect()
}

/// A pattern or a template would put the answers out of step with the names.
fn is_unit(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c))
        && name.len() < 256
        && name.rsplit_once('.').is_some_and(|(stem, _)| !stem.is_empty() && !stem.ends_with('@'))
}

fn show(names: &[&str]) -> Result<Vec<Fact<Unit>>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let output = process::ask(["systemctl", "show", PROPERTIES, "--"].iter().chain(names).copied())?;
    let text = String::from_utf8_lossy(&output.stdout);
    let facts: Option<Vec<_>> = text.trim().split("\n\n").map(parse).collect();
    facts.filter(|facts| output.code == Some(0) && facts.len() == names.len()).ok_or_else(|| {
        let said = String::from_utf8_lossy(&output.stderr);
        other(format!("systemctl show failed: {}", said.lines().next().unwrap_or("no answer")))
    })
}

fn parse(block: &str) -> Option<Fact<Unit>> {
    let properties: BTreeMap<_, _> = block.lines().filter_map(|line| line.split_once('=')).collect();
    let get = |key| properties.get(key).copied().unwrap_or_default();
    // A unit whose file is gone may still be running.
    if *properties.get("LoadState")? == "not-found" && matches!(get("ActiveState"), "inactive" | "failed") {
        return Some(Fact::Absent);
    }
    Some(Fact::Present(Unit {
        active: get("ActiveState").into(),
        sub: get("SubState").into(),
        file_state: get("UnitFileState").into(),
        restarts: get("NRestarts").parse().unwrap_or(0),
        invocation: get("InvocationID").into(),
        needs_reload: get("NeedDaemonReload") == "yes",
    }))
}
