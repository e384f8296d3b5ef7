//! Tells Kubespray's playbooks by their names.

use std::io::Read;

use kubeplant_core::Finding;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Playbook {
    Cluster,
    Scale,
    Upgrade,
    RemoveNode,
    Reset,
    Recover,
    Facts,
}

impl Playbook {
    /// `given` is a path, or a name in Kubespray's collection.
    pub fn named(given: &str) -> Result<Playbook, Box<Finding>> {
        let name = given.rsplit('/').next().unwrap_or(given).trim_start_matches("kubernetes_sigs.kubespray.");
        let playbook = match &*name.trim_end_matches(".yml").trim_end_matches(".yaml").replace('_', "-") {
            "cluster" => Playbook::Cluster,
            "scale" => Playbook::Scale,
            "upgrade-cluster" => Playbook::Upgrade,
            "remove-node" => Playbook::RemoveNode,
            "reset" => Playbook::Reset,
            "recover-control-plane" => Playbook::Recover,
            "facts" => Playbook::Facts,
            _ => {
                let fix = "name cluster.yml, scale.yml, upgrade-cluster.yml, remove-node.yml, reset.yml or \
                           recover-control-plane.yml";
                let finding = Finding::error(
                    "playbook.unknown",
                    format!("{given} is not one of Kubespray's playbooks"),
                );
                return Err(finding.fix(fix).into());
            }
        };
        if playbook != Playbook::Facts && has_own_plays(given) {
            let finding =
                Finding::error("playbook.unknown", format!("{given} has plays that are not Kubespray's"));
            let fix = "run those with Ansible, and give kubeplant the playbook's name without a file, as in \
                       kubernetes_sigs.kubespray.cluster";
            return Err(finding.fix(fix).into());
        }
        Ok(playbook)
    }
}

/// Each of Kubespray's playbooks either only imports another, or has plays with its role of defaults.
fn has_own_plays(path: &str) -> bool {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(1 << 20).read_to_string(&mut text));
    read.is_ok()
        && text.lines().any(|line| line.trim_start_matches([' ', '-']).starts_with("hosts:"))
        && !text.replace('-', "_").contains("kubespray_defaults")
}
