//! Erases the CRI-O that kubeplant installed.

use super::wipe::is_disposable;
use crate::layout::*;
use crate::plan::Action;
use crate::plan::draft::Draft;
use crate::render::crio;
use crate::settings::crio::CrioSettings;
use crate::world::HostState;

pub(super) fn wipe(draft: &mut Draft, own: &CrioSettings, state: &HostState) {
    draft.retire(CRIO_UNIT);
    if !state.shares_store(own) {
        wipe_store(draft, own, state);
    }
    [CRIO_RUN_DIR, "/var/lib/crio", "/var/log/crio"].into_iter().for_each(|path| tree(draft, path.into()));
    for path in CRIO_FILES {
        match path {
            CRIO_LOGINS => draft.remove(path),
            CRIO_POLICY if state.text(path) == Some(crio::TRUST_ALL) => draft.remove(path),
            _ => draft.give_back(path),
        }
    }
    SUBORDINATE_IDS.iter().for_each(|path| draft.edit(path, |text| crio::subordinate_ids(text, None)));
    draft.give_back(CRICTL_CONFIG);
}

fn tree(draft: &mut Draft, path: String) {
    draft.actions.extend([Action::UnmountBelow(path.clone()), Action::RemoveTree(path)]);
}

fn wipe_store(draft: &mut Draft, own: &CrioSettings, state: &HostState) {
    const LOCKS: [&str; 2] = ["storage.lock", "userns.lock"];
    let root = &own.crio_root;
    let is_stored = |name: &&str| {
        let part = name.strip_prefix(own.storage_driver());
        matches!(part, Some("" | "-containers" | "-images" | "-layers"))
            || *name == "artifacts"
            || LOCKS.contains(name)
    };
    let stored: Vec<&str> = state.children(root).iter().map(String::as_str).filter(is_stored).collect();
    tree(draft, crio::run_root(own));
    // The driver's directory is mounted on itself.
    draft.actions.extend((!stored.is_empty()).then(|| Action::UnmountBelow(root.to_string())));
    for name in &stored {
        let remove = if LOCKS.contains(name) { Action::Remove } else { Action::RemoveTree };
        draft.push(remove(format!("{root}/{name}")));
    }
    if state.entry(root).is_some_and(|entry| is_disposable(state, entry, &stored)) {
        draft.remove(root);
    }
}
