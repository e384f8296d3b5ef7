//! Tells Kubespray's playbooks by their names.

use std::io::Read;

use kubeplant_core::Finding;
use kubeplant_inventory::read_yaml;
use serde_json::Value;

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
        let Some(playbook) = Playbook::of(given) else {
            let fix = "name cluster.yml, scale.yml, upgrade-cluster.yml, remove-node.yml, reset.yml or \
                       recover-control-plane.yml";
            let finding =
                Finding::error("playbook.unknown", format!("{given} is not one of Kubespray's playbooks"));
            return Err(finding.fix(fix).into());
        };
        let mut text = String::new();
        let read = std::fs::File::open(given).map(|file| file.take(1 << 20).read_to_string(&mut text));
        if read.is_ok() && playbook != Playbook::Facts && !playbook.is(&text) {
            let finding =
                Finding::error("playbook.unknown", format!("{given} has plays that are not Kubespray's"));
            let fix = "run those with Ansible, and give kubeplant the playbook's name without a file, as in \
                       kubernetes_sigs.kubespray.cluster";
            return Err(finding.fix(fix).into());
        }
        Ok(playbook)
    }

    fn of(path: &str) -> Option<Playbook> {
        Some(match &*stem(path) {
            "cluster" => Playbook::Cluster,
            "scale" => Playbook::Scale,
            "upgrade-cluster" => Playbook::Upgrade,
            "remove-node" => Playbook::RemoveNode,
            "reset" => Playbook::Reset,
            "recover-control-plane" => Playbook::Recover,
            "facts" => Playbook::Facts,
            _ => return None,
        })
    }

    /// Each of Kubespray's files either does nothing but import its namesake, or imports what they all begin with.
    fn is(self, text: &str) -> bool {
        let document = read_yaml(text).pop().unwrap_or_default();
        let plays = document.as_array().map_or(&[][..], Vec::as_slice);
        let is_plain = |play: &Value| {
            play.as_object().is_some_and(|keys| keys.keys().all(|key| key == "name" || key.ends_with(IMPORT)))
        };
        let is_common = |path: &str| ["boilerplate", "ansible-version"].contains(&&*stem(path));
        match plays {
            [play] => is_plain(play) && import(play).and_then(Playbook::of) == Some(self),
            _ => plays.iter().filter_map(import).any(is_common),
        }
    }
}

const IMPORT: &str = "import_playbook";

fn import(play: &Value) -> Option<&str> {
    play.as_object()?.iter().find(|(key, _)| key.ends_with(IMPORT))?.1.as_str()
}

fn stem(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or(path).trim_start_matches("kubernetes_sigs.kubespray.");
    name.trim_end_matches(".yml").trim_end_matches(".yaml").replace('_', "-")
}
