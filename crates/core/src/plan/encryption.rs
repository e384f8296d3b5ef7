//! Hands the keys for encryption at rest to each control plane that has none. No such file is ever overwritten.

use super::apply::{PerHost, at};
use super::draft::Draft;
use super::graph::{After, Planner};
use super::{Action, Content, File};
use crate::layout::{DECRYPTION_CONFIG, ENCRYPTION_CONFIG};
use crate::world::encryption::holders;

/// Returns `keys`, with the point at which each control plane has these too.
pub(super) fn distribute<'a>(planner: &mut Planner<'a>, mut keys: PerHost<'a>) -> PerHost<'a> {
    let (spec, world) = (planner.spec, planner.world);
    let hosts = planner.selected(spec.control_planes());
    let (Some(config), Some(&(first, _))) = (spec.encryption_config(), hosts.first()) else { return keys };
    planner.plan.partial |= config == DECRYPTION_CONFIG;
    let write = |path: &str, content| Action::Write(File::new(path, content, 0o600));

    // A new key is whole on one host before any other sees it, so that an interrupted run cannot split them.
    let (holder, stored) = match holders(spec, world).first() {
        Some(&(holder, _)) => (holder, After::default()),
        None => {
            let new = Content::NewEncryption {
                cipher: spec.cluster.kube_encryption_algorithm,
                resources: spec.cluster.kube_encryption_resources.clone(),
                key: spec.cluster.kube_encrypt_token.clone(),
            };
            let name = "make the key for encryption at rest";
            (first, planner.add(first, name, &[&at(&keys, first)], [write(ENCRYPTION_CONFIG, new)]))
        }
    };
    for (host, state) in hosts {
        let held = |reading| Content::HeldEncryption { host: holder.name.clone(), reading };
        let mut actions = Vec::new();
        if !state.has(ENCRYPTION_CONFIG) && host.name != holder.name {
            actions.push(write(ENCRYPTION_CONFIG, held(false)));
        }
        if config == DECRYPTION_CONFIG && !state.has(DECRYPTION_CONFIG) {
            actions.push(write(DECRYPTION_CONFIG, held(true)));
        }
        let name = "hand out the keys for encryption at rest";
        let done = planner.add(host, name, &[&at(&keys, host), &stored], actions);
        keys.insert(&host.name, done);
    }
    keys
}

/// Removes the copy for reading from each control plane that has begun to encrypt.
pub(super) fn tidy(planner: &mut Planner) {
    let spec = planner.spec;
    if spec.encryption_config() != Some(ENCRYPTION_CONFIG) {
        return;
    }
    let restarted = planner.everything();
    for (host, state) in planner.selected(spec.control_planes()) {
        let mut draft = Draft::new(state);
        draft.remove(DECRYPTION_CONFIG);
        planner.add(host, "remove the spare copy of the keys", &[&restarted], draft);
    }
}
