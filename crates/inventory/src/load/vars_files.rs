//! `group_vars` and `host_vars`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Loader, Target};
use crate::diagnostic::{Diagnostic, Origin, UNREADABLE};
use crate::graph::Graph;
use crate::limits;
use crate::vars::Vars;

/// Of the entries that these make from a name, only the first is read.
const ENDINGS: [&str; 4] = ["", ".yml", ".yaml", ".json"];

/// A directory that may hold `group_vars` and `host_vars`. Each is listed once, not probed per host.
pub struct VarsDirectory {
    real: PathBuf,
    groups: Listing,
    hosts: Listing,
}

struct Listing {
    path: PathBuf,
    names: BTreeSet<String>,
}

impl Listing {
    fn entries(&self, name: &str) -> Vec<PathBuf> {
        let names = ENDINGS.iter().filter(|_| !self.names.is_empty()).map(|ending| format!("{name}{ending}"));
        names.filter(|name| self.names.contains(name)).map(|name| self.path.join(name)).collect()
    }

    fn unused(&self, known: impl Fn(&str) -> bool) -> Vec<(String, Origin)> {
        let unused = self.names.iter().filter(|entry| !is_hidden(entry)).filter_map(|entry| {
            let stem = ENDINGS[1..].iter().find_map(|ending| entry.strip_suffix(ending)).unwrap_or(entry);
            let aside = [".md", ".txt", ".bak", ".orig", ".swp"].iter().any(|ending| entry.ends_with(ending));
            let origin = || Origin::file(&self.path.join(entry).to_string_lossy());
            (!known(stem) && !known(entry) && !aside).then(|| (stem.to_string(), origin()))
        });
        unused.collect()
    }
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.ends_with('~')
}

impl VarsDirectory {
    pub fn unused(&self, graph: &Graph) -> Vec<(String, Origin)> {
        let hosts = self.hosts.unused(|name| graph.hosts.contains_key(name) || name == "localhost");
        [self.groups.unused(|name| graph.groups.contains_key(name)), hosts].concat()
    }
}

impl Loader<'_> {
    /// A directory that is named again moves to the end, where it wins.
    pub(super) fn vars_directory(&mut self, path: &Path) {
        let real = Path::new(".").join(path).canonicalize().unwrap_or(path.into());
        let [groups, hosts] = ["group_vars", "host_vars"].map(|name| {
            let path = path.join(name);
            let names = if path.exists() { self.list(&path) } else { Vec::new() };
            Listing { path, names: names.into_iter().collect() }
        });
        self.inventory.vars_directories.retain(|directory| directory.real != real);
        self.inventory.vars_directories.push(VarsDirectory { real, groups, hosts });
    }

    /// Ansible reads the variables beside a playbook too. Those here may as well be another cluster's.
    pub(super) fn unread_working_directory(&mut self) {
        let Ok(here) = Path::new(".").canonicalize() else { return };
        if self.inventory.vars_directories.iter().any(|directory| directory.real == here) {
            return;
        }
        for name in ["group_vars", "host_vars"].into_iter().filter(|name| Path::new(name).is_dir()) {
            let message =
                format!("{name} in the working directory is not read, as it is beside no inventory");
            let fix = "if it belongs to this cluster, move it beside the inventory";
            self.diagnostics
                .push(Diagnostic::error(UNREADABLE, message, fix).at(&Origin::file(name)).warning());
        }
    }

    pub(super) fn vars_files(&mut self) {
        (0..self.inventory.graph.groups.len()).for_each(|group| self.group_files(group));
        for directory in 0..self.inventory.vars_directories.len() {
            for host in 0..self.inventory.graph.hosts.len() {
                let entries = self.inventory.vars_directories[directory]
                    .hosts
                    .entries(self.inventory.graph.host_name(host));
                self.first_entry(&entries, Target::Host(host));
            }
        }
    }

    pub fn group_files(&mut self, group: usize) {
        for directory in 0..self.inventory.vars_directories.len() {
            self.inventory.graph.groups[group].files.push(Vars::new());
            let entries = self.inventory.vars_directories[directory]
                .groups
                .entries(self.inventory.graph.group_name(group));
            self.first_entry(&entries, Target::GroupFile(group, directory));
        }
    }

    fn first_entry(&mut self, entries: &[PathBuf], target: Target) {
        let Some((first, others)) = entries.split_first() else { return };
        self.entry(first, target, 0);
        for other in others {
            let (first, other) = (first.display(), other.to_string_lossy());
            let message = format!("{other} is not read: Ansible takes {first} and looks no further");
            let fault = Diagnostic::error(UNREADABLE, message, format!("move its variables into {first}"));
            self.diagnostics.push(fault.at(&Origin::file(&other)).warning());
        }
    }

    fn entry(&mut self, path: &Path, target: Target, depth: usize) {
        if !path.is_dir() {
            let node = self.variables(path);
            return self
                .report(node)
                .and_then(|node| node.entries)
                .iter()
                .for_each(|vars| self.set_all(target, vars));
        }
        if depth > limits::DEPTH || self.is_loop(path) {
            return self
                .diagnostics
                .push(Diagnostic::too_deep(&Origin::file(&path.to_string_lossy()), "directories"));
        }
        for name in self.list(path).iter().filter(|name| !is_hidden(name)) {
            let (path, ending) = (path.join(name), name.rfind('.').map_or("", |at| &name[at..]));
            if if path.is_dir() { ending.is_empty() } else { ENDINGS.contains(&ending) } {
                self.entry(&path, target, depth + 1);
            }
        }
    }
}
