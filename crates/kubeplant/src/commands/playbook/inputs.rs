//! The variables that steer Kubespray's playbooks.

use std::collections::BTreeMap;

use kubeplant_core::Finding;
use kubeplant_core::settings::Setting;
use kubeplant_core::spec::{Variables, members};

use crate::Outcome;
use crate::project::Project;

#[derive(Default)]
pub struct Inputs {
    /// Patterns of hosts.
    pub node: Vec<String>,
    pub skip_confirmation: bool,
    pub reset_confirmation: Option<bool>,
    pub upgrade_cluster_setup: bool,
    pub system_upgrade: bool,
    pub etcd_snapshot: Option<String>,
}

/// A variable as `host` sees it.
pub fn read<T: Setting>(
    project: &Project,
    variables: &Variables,
    host: &str,
    name: &str,
) -> Outcome<Option<T>> {
    let resolved = variables.resolver.get(host, name);
    let resolved = resolved.map_err(|diagnostic| project.output.reject(diagnostic.into()))?;
    resolved.map(|resolved| T::parse(&resolved.value)).transpose().map_err(|_| {
        let finding = Finding::error("playbook.input", format!("{name} is not {}", T::SHAPE));
        project.output.reject(finding.fix("correct it"))
    })
}

impl Inputs {
    pub fn read(project: &Project) -> Outcome<Inputs> {
        let systems = BTreeMap::new();
        let variables = &Variables::new(&project.inventory, &systems);
        let Some(&host) = members(&project.inventory).first() else { return Ok(Inputs::default()) };
        let flag = |name: &str| read::<bool>(project, variables, host, name);
        let node = match read::<Option<String>>(project, variables, host, "node")? {
            Some(pattern) => pattern.iter().flat_map(|pattern| terms(pattern)).collect(),
            None => Vec::new(),
        };
        Ok(Inputs {
            node,
            skip_confirmation: flag("skip_confirmation")? == Some(true),
            reset_confirmation: flag("reset_confirmation")?,
            upgrade_cluster_setup: flag("upgrade_cluster_setup")? == Some(true),
            system_upgrade: flag("system_upgrade").unwrap_or_default() == Some(true),
            etcd_snapshot: read::<Option<String>>(project, variables, host, "etcd_snapshot")?.flatten(),
        })
    }
}

/// A plain list is taken apart, since some of its hosts may have left the inventory.
fn terms(pattern: &str) -> Vec<String> {
    if pattern.contains(['!', '&', '~', '[']) {
        return vec![pattern.to_owned()];
    }
    pattern.split(',').map(str::trim).filter(|term| !term.is_empty()).map(String::from).collect()
}
