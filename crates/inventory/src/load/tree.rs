//! The nested format of YAML, JSON and TOML inventories.

use super::{Loader, Target};
use crate::data::Val;
use crate::diagnostic::Diagnostic;
use crate::parse::Entry;

impl Loader<'_> {
    /// Reads one group, and returns it unless its entry is not a group. TOML lists its children.
    pub(super) fn tree(&mut self, entry: &Entry, toml: bool, top: bool) -> Option<usize> {
        let name = self.name(entry, "group")?;
        if entry.node.entries.is_none() && !entry.node.value.is_none() {
            let message =
                format!("`{name}` stands where a group belongs, but is {}", entry.node.value.kind());
            let fix = "give a group `hosts:`, `children:` or `vars:`; variables go under `vars:`";
            let (fault, known) = (
                Diagnostic::malformed(&entry.origin, message, fix),
                self.inventory.graph.groups.get_index_of(name.as_str()),
            );
            // Ansible gives up on the file when a child is no group at all.
            self.diagnostics.push(if top || known.is_some() { fault.warning() } else { fault });
            return known;
        }
        let group = self.group(&name, &entry.origin, entry.node.entries.is_some());
        for section in entry.node.entries.iter().flat_map(|entries| entries.iter()) {
            match &*section.name() {
                "vars" => self.section(section, &name, false).iter().for_each(|entry| {
                    self.set(Target::Group(group), &entry.name(), &entry.node, &entry.origin);
                }),
                "hosts" => {
                    self.section(section, &name, false).iter().for_each(|host| self.tree_host(host, group))
                }
                "children" => {
                    for entry in self.section(section, &name, toml) {
                        if let Some(child) = self.tree(&entry, toml, false) {
                            self.child(group, child, &entry.origin);
                        }
                    }
                }
                key => {
                    let message = format!(
                        "`{key}` in the group `{name}` is skipped: only hosts, children and vars count"
                    );
                    let fix = "move it under `hosts:`, `children:` or `vars:`";
                    self.diagnostics.push(Diagnostic::malformed(&section.origin, message, fix).warning());
                }
            }
        }
        Some(group)
    }

    /// A name must be a string: `010` would otherwise be 8.
    fn name(&mut self, entry: &Entry, what: &str) -> Option<String> {
        let name = entry.key.value.as_str().filter(|name| !name.is_empty()).map(String::from);
        self.report(name.ok_or_else(|| {
            let message = format!("the {what} name `{}` is read as {}", entry.name(), entry.key.value.kind());
            Diagnostic::malformed(&entry.origin, message, "put a name in quotes")
        }))
    }

    /// The entries of `hosts`, `children` or `vars`. A string stands for one name.
    fn section(&mut self, section: &Entry, group: &str, may_be_list: bool) -> Vec<Entry> {
        let bare = |name: &Val| Entry {
            key: name.clone().into(),
            origin: section.origin.clone(),
            node: Val::None.into(),
        };
        match (&section.node.entries, &section.node.value) {
            (Some(entries), _) => entries.to_vec(),
            (None, Val::None) => Vec::new(),
            (None, Val::List(names)) if may_be_list => names.read().iter().map(bare).collect(),
            (None, name) if name.as_str().is_some() => vec![bare(name)],
            (None, other) => {
                let message =
                    format!("`{}` of the group `{group}` is {}, not a mapping", section.name(), other.kind());
                let fix = "write each entry as `name:` on a line of its own, with no dash before it";
                self.diagnostics.push(Diagnostic::malformed(&section.origin, message, fix));
                Vec::new()
            }
        }
    }

    fn tree_host(&mut self, host: &Entry, group: usize) {
        let Some(pattern) = self.name(host, "host") else { return };
        if host.node.entries.is_none() && host.node.value.truthy() {
            let message =
                format!("the host `{pattern}` has {} where its variables belong", host.node.value.kind());
            let fix = "put `name: value` lines below the host, indented further than it";
            self.diagnostics.push(Diagnostic::malformed(&host.origin, message, fix));
        }
        for target in self.hosts(&pattern, group, &host.origin) {
            self.set_all(target, host.node.entries.as_deref().unwrap_or_default());
        }
    }
}
