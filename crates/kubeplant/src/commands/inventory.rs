//! `inventory --list`: the inventory as Ansible reads it.

use std::collections::{BTreeMap, HashSet};

use kubeplant_core::settings::PLAY_FACTS;
use kubeplant_core::spec::Variables;
use serde_json::{Value, json};

use crate::cli::Common;
use crate::output::Output;
use crate::project::Project;
use crate::{Exit, Outcome};

pub fn list(args: &Common, output: &Output, render: bool, show_secrets: bool) -> Outcome {
    let (project, findings) = Project::read(args, output, render)?;
    project.judge(findings, Exit::Usage)?;
    let systems = BTreeMap::new();
    let variables = render.then(|| Variables::new(&project.inventory, &systems));
    let resolver = variables.as_ref().map(|variables| &variables.resolver);
    let (mut list, mut diagnostics) = project.inventory.list(resolver, show_secrets);
    output.hide(resolver.iter().flat_map(|resolver| resolver.secrets()));
    if render {
        hostvars(&mut list, |_, variables| {
            variables.retain(|name, _| !PLAY_FACTS.contains(&name.as_str()));
            !variables.is_empty()
        });
    }
    // No host is asked, so a template that needs a fact is listed as it is written.
    diagnostics.retain(|fault| {
        fault.id != "inventory.fact-missing" || fault.origin.as_ref().is_some_and(|at| at.line.is_some())
    });
    for fault in diagnostics.iter_mut().filter(|fault| fault.id == "inventory.fact-missing") {
        fault.severity = kubeplant_inventory::Severity::Warning;
    }
    project.judge(diagnostics.into_iter().collect(), Exit::Usage)?;
    if let Some(pattern) = &args.limit {
        let selected = project.inventory.select(pattern).map_err(|fault| output.reject(fault.into()))?;
        limit(&mut list, &selected.into_iter().collect());
    }
    output.document(&format!("{list:#}\n"), || json!({"type": "inventory", "inventory": list}));
    // Freeing a large list takes as long as printing it, and the process is about to end.
    std::mem::forget(list);
    Ok(())
}

/// Keeps the hosts' entries that `keep` accepts.
fn hostvars(list: &mut Value, keep: impl Fn(&str, &mut serde_json::Map<String, Value>) -> bool) {
    if let Some(hosts) = list["_meta"]["hostvars"].as_object_mut() {
        hosts.retain(|host, variables| {
            variables.as_object_mut().is_some_and(|variables| keep(host, variables))
        });
    }
}

/// As in Ansible, a group that is left with nothing appears only as another's child.
fn limit(list: &mut Value, selected: &HashSet<&str>) {
    hostvars(list, |host, _| selected.contains(host));
    let Some(groups) = list.as_object_mut() else { return };
    groups.retain(|_, group| {
        let Some(group) = group.as_object_mut() else { return true };
        if let Some(hosts) = group.get_mut("hosts").and_then(Value::as_array_mut) {
            hosts.retain(|host| host.as_str().is_some_and(|host| selected.contains(host)));
        }
        group.retain(|_, part| part.as_array().is_none_or(|names| !names.is_empty()));
        !group.is_empty()
    });
}
