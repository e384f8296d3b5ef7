//! A step in the making. It takes what is wanted, and keeps only what the host lacks.

use kubeplant_protocol::{Entry, Kind};

use super::{Action, Content, File, Gate, Undo, Verb};
use crate::layout;
use crate::render::HEADER;
use crate::world::HostState;

pub(super) struct Draft<'a> {
    pub state: &'a HostState,
    pub actions: Vec<Action>,
}

/// The name under which a unit's pending restart is noted.
pub(super) fn restart_of(unit: &str) -> String {
    format!("restart-{unit}")
}

impl<'a> Draft<'a> {
    pub fn new(state: &'a HostState) -> Draft<'a> {
        Draft { state, actions: Vec::new() }
    }

    pub fn push(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn is_empty(&self) -> bool {
        self.actions.is_empty()
    }

    fn is_kept(&self, entry: &Entry, mode: u32, owner: Option<&str>) -> bool {
        entry.mode == mode && Some(entry.uid) == self.state.uid(owner.unwrap_or("root"))
    }

    /// A file that is kubeplant's alone.
    pub fn file(&mut self, path: &str, text: String, mode: u32) {
        let (entry, before) = (self.state.entry(path), self.state.text(path));
        if before == Some(&text) && entry.is_some_and(|entry| self.is_kept(entry, mode, None)) {
            return;
        }
        let foreign = entry.is_some_and(|entry| entry.kind == Kind::File) && !self.is_ours(path);
        if foreign
            && layout::is_shared(path)
            && !self.state.kubespray.node
            && self.state.lacks(&layout::original(path))
        {
            self.push(Action::Rename { from: path.into(), to: layout::original(path) });
        }
        // A write would go through the link: into a package's file, or for a masked unit into /dev/null.
        if entry.is_some_and(|entry| entry.link.is_some()) {
            self.push(Action::Remove(path.into()));
        }
        // Another program's file is not shown in a plan: it may hold anything.
        let replaces = foreign && text.contains(HEADER);
        let before = before.filter(|_| !replaces).map(String::from);
        self.push(Action::Write(File { before, replaces, ..File::text(path, text, mode) }));
    }

    /// A file of the host's in which kubeplant has some lines.
    pub fn edit(&mut self, path: &str, edit: impl Fn(&str) -> String) {
        let entry = self.state.entry(path).filter(|entry| entry.kind == Kind::File);
        // A rule refuses a file that is not text, so none is mistaken for an empty one here.
        let before = self.state.text(path).unwrap_or_default();
        let after = edit(before);
        if after != before {
            let file = File::new(path, Content::Text(after), entry.map_or(0o644, |entry| entry.mode));
            self.push(Action::Write(File { before: Some(before.to_owned()), ..file }));
        }
    }

    pub fn is_ours(&self, path: &str) -> bool {
        self.state.text(path).is_some_and(|text| text.contains(HEADER))
    }

    pub fn directory(&mut self, path: &str, mode: u32, owner: Option<&str>) {
        if !self
            .state
            .entry(path)
            .is_some_and(|entry| entry.kind == Kind::Directory && self.is_kept(entry, mode, owner))
        {
            self.push(Action::Directory { path: path.into(), mode, owner: owner.map(String::from) });
        }
    }

    pub fn link(&mut self, path: &str, target: &str) {
        if self.state.entry(path).and_then(|entry| entry.link.as_deref()) != Some(target) {
            self.push(Action::Link { path: path.into(), target: target.into() });
        }
    }

    pub fn remove(&mut self, path: &str) {
        if self.state.has(path) {
            self.push(Action::Remove(path.into()));
        }
    }

    /// Removes our version of a file that other software may own, and puts theirs back.
    pub fn give_back(&mut self, path: &str) {
        let (ours, original) = (self.is_ours(path), layout::original(path));
        if self.state.has(&original) && (ours || self.state.lacks(path)) {
            self.push(Action::Rename { from: original, to: path.into() });
        } else if ours {
            self.remove(path);
        }
    }

    pub fn give_back_registry(&mut self, prefix: &str) {
        let drafted = self.actions.len();
        self.give_back(&layout::registry_hosts(prefix));
        if self.actions.len() > drafted {
            self.push(Action::Remove(format!("{}/{prefix}", layout::CONTAINERD_HOSTS_DIR)));
        }
    }

    /// Makes `unit` run with the files drafted so far, which it reads only when it starts. `stale` asks for a
    /// restart in any case. Returns whether a running unit is interrupted.
    ///
    /// The restart is noted before the first file changes, so that a run which ends in between loses nothing.
    /// The caller adds a gate and then calls [`Draft::settled`].
    pub fn service(&mut self, unit: &'static str, definition: String, stale: bool, start: Verb) -> bool {
        let drafted = self.actions.len();
        self.file(&layout::unit_file(unit), definition, 0o644);
        let redefined = self.actions.len() > drafted;
        let (live, running) = (self.state.unit(unit), self.state.is_running(unit));
        let restart = running && (stale || !self.is_empty() || self.state.is_pending(&restart_of(unit)));
        if restart || self.state.is_pending(&restart_of(unit)) {
            self.actions.splice(0..0, self.guard(unit));
        }
        if restart {
            self.actions.insert(0, Action::MarkPending(restart_of(unit)));
        }
        if live.is_none_or(|live| live.file_state != "enabled") {
            self.push(Action::Systemctl(Verb::Enable, unit));
        } else if redefined || live.is_some_and(|live| live.needs_reload) {
            self.push(Action::Systemctl(Verb::Reload, unit));
        }
        if restart || !running {
            // A unit that keeps crashing is between two starts, and would otherwise wait out its delay.
            let crashing = live.is_some_and(|live| live.sub == "auto-restart");
            self.push(Action::Systemctl(
                if start == Verb::Start && (restart || crashing) { Verb::Restart } else { start },
                unit,
            ));
        }
        restart
    }

    /// Has the files drafted so far put back, should the unit fail with them.
    fn guard(&self, unit: &'static str) -> Option<Action> {
        let gate = match unit {
            layout::CONTAINERD_UNIT | layout::CRIO_UNIT | layout::CRI_DOCKERD_UNIT => Gate::Runtime,
            layout::ETCD_UNIT => Gate::Etcd,
            layout::EVENTS_UNIT => Gate::Events,
            layout::KUBELET_UNIT => Gate::Kubelet,
            _ => return None,
        };
        let path = |action: &Action| match action {
            Action::Write(File { path, .. }) | Action::Remove(path) => Some(path.clone()),
            Action::BaseSpec { .. } => Some(layout::CONTAINERD_BASE_SPEC.to_owned()),
            _ => None,
        };
        let revive = vec![
            Action::Systemctl(Verb::Reload, unit),
            Action::Systemctl(Verb::Restart, unit),
            Action::Wait(gate),
        ];
        let files = self.actions.iter().filter_map(path).collect();
        Some(Action::Guard(Undo { subject: Some(restart_of(unit)), files, revive }))
    }

    pub fn retire(&mut self, unit: &'static str) {
        if self.state.unit(unit).is_some() {
            self.actions
                .extend([Action::Systemctl(Verb::Stop, unit), Action::Systemctl(Verb::Disable, unit)]);
        }
        self.remove(&layout::unit_file(unit));
    }

    pub fn settled(&mut self, unit: &str) {
        let subject = restart_of(unit);
        if self.state.is_pending(&subject) || self.actions.contains(&Action::MarkPending(subject.clone())) {
            self.push(Action::ClearPending(subject));
        }
    }
}
