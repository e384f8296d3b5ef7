//! `inventory --list`: the inventory as Ansible reads it.

use std::collections::BTreeMap;

use kubeplant_core::spec::Variables;
use serde_json::json;

use crate::project::Project;
use crate::{Exit, Outcome};

pub fn list(project: &mut Project, render: bool, show_secrets: bool) -> Outcome {
    let systems = BTreeMap::new();
    let variables = render.then(|| Variables::new(&project.inventory, &systems));
    let (list, diagnostics) =
        project.inventory.list(variables.as_ref().map(|variables| &variables.resolver), show_secrets);
    project.judge(diagnostics.into_iter().collect(), Exit::Usage)?;
    project.output.document(&format!("{list:#}\n"), || json!({"type": "inventory", "inventory": list}));
    Ok(())
}
