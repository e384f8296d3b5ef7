//! `inventory --list`: the inventory as Ansible reads it.

use std::collections::BTreeMap;

use kubeplant_core::Finding;
use kubeplant_core::settings::PLAY_FACTS;
use kubeplant_core::spec::Variables;
use serde_json::json;

use crate::cli::Common;
use crate::output::Output;
use crate::project::Project;
use crate::{Exit, Outcome};

pub fn list(args: &Common, output: &Output, render: bool, show_secrets: bool) -> Outcome {
    let (project, findings) = Project::read(args, output, render)?;
    project.judge(findings, Exit::Usage)?;
    let systems = BTreeMap::new();
    // A new password is worth keeping only if somebody gets to see it.
    let resolver =
        render.then(|| Variables::new(&project.inventory, &systems).resolver.with_writes(show_secrets));
    let resolver = resolver.as_ref();
    let (mut list, mut diagnostics) = project.inventory.listing(resolver, show_secrets);
    output.hide(resolver.iter().flat_map(|resolver| resolver.secrets()));
    if render {
        list.omit(&PLAY_FACTS);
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
        list.limit(&selected.into_iter().collect());
    }
    let text = serde_json::to_string_pretty(&list).map_err(|error| {
        output.reject(Finding::error("run.failed", format!("cannot list the inventory: {error}")))
    })?;
    output.document(&(text + "\n"), || json!({"type": "inventory", "inventory": list}));
    Ok(())
}
