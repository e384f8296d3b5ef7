//! The variables that steer Kubespray's playbooks.

use std::collections::BTreeMap;

use kubeplant_core::Finding;
use kubeplant_core::settings::Setting;
use kubeplant_core::spec::{Variables, members};

use crate::Outcome;
use crate::project::Project;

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

/// A variable that steers the whole run, and so must be the same for all of its hosts.
fn agreed<T: Setting + PartialEq>(
    project: &Project,
    variables: &Variables,
    name: &str,
) -> Outcome<Option<T>> {
    let mut values =
        members(&project.inventory).into_iter().map(|host| read::<T>(project, variables, host, name));
    let first = values.next().transpose()?.flatten();
    for value in values {
        if value? != first {
            let finding = Finding::error("playbook.input", format!("{name} is not the same for all hosts"));
            return Err(project.output.reject(finding.fix("give it with -e, and choose hosts with --limit")));
        }
    }
    Ok(first)
}

impl Inputs {
    pub fn read(project: &Project) -> Outcome<Inputs> {
        let systems = BTreeMap::new();
        let variables = &Variables::new(&project.inventory, &systems);
        let flag = |name: &str| agreed::<bool>(project, variables, name);
        let text = |name: &str| agreed::<Option<String>>(project, variables, name).map(Option::flatten);
        let upgrades_system = |host: &&str| {
            let set = variables.resolver.get(host, "system_upgrade").ok().flatten();
            set.is_some_and(|set| bool::parse(&set.value) == Ok(true))
        };
        Ok(Inputs {
            node: text("node")?.as_deref().map(terms).unwrap_or_default(),
            skip_confirmation: flag("skip_confirmation")? == Some(true),
            reset_confirmation: flag("reset_confirmation")?,
            upgrade_cluster_setup: flag("upgrade_cluster_setup")? == Some(true),
            system_upgrade: members(&project.inventory).iter().any(upgrades_system),
            etcd_snapshot: text("etcd_snapshot")?,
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
