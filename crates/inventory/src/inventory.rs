//! A loaded inventory, and the questions that need no template.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::config::Config;
use crate::diagnostic::{Diagnostic, Origin};
use crate::graph::{ALL, Graph};
use crate::load::{Loader, Options, Target, VarsDirectory};
use crate::secret::Secrets;
use crate::snippet::Source;
use crate::vars::{Definition, Owner, Vars};
use crate::vault::Keyring;

pub struct Inventory {
    pub(crate) config: Config,
    pub(crate) sources: Vec<String>,
    pub(crate) directory: Option<PathBuf>,
    pub(crate) playbook_dir: PathBuf,
    pub(crate) graph: Graph,
    pub(crate) extra: Vars,
    /// Weakest first.
    pub(crate) vars_directories: Vec<VarsDirectory>,
    pub(crate) definitions: Vec<(Arc<str>, Origin, Target)>,
    pub(crate) files: HashMap<Arc<str>, Source>,
    pub(crate) keyring: Keyring,
    pub(crate) secrets: Secrets,
    /// What the commands of lookups have printed.
    pub(crate) commands: Mutex<HashMap<String, String>>,
}

impl std::fmt::Debug for Inventory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inventory").field("sources", &self.sources).finish_non_exhaustive()
    }
}

impl Inventory {
    /// Reads everything and reports all faults. If any is an error, the inventory is partial.
    pub fn load(options: &Options) -> (Inventory, Vec<Diagnostic>) {
        crate::load::load(options)
    }

    /// In the order of their first mention. `members("all")` has the order of `groups['all']`.
    pub fn hosts(&self) -> Vec<&str> {
        self.graph.hosts.keys().map(|name| &**name).collect()
    }

    pub fn groups(&self) -> Vec<&str> {
        self.graph.groups.keys().map(|name| &**name).collect()
    }

    /// As `groups[group]` in a template; empty when there is no such group.
    pub fn members(&self, group: &str) -> Vec<&str> {
        let members =
            self.graph.groups.get_index_of(group).map_or(&[][..], |group| self.graph.members(group));
        members.iter().map(|host| &**self.graph.host_name(*host)).collect()
    }

    /// The groups directly below `group`.
    pub fn children(&self, group: &str) -> Vec<&str> {
        let children = self.graph.groups.get(group).into_iter().flat_map(|group| group.children.keys());
        children.map(|child| &**self.graph.group_name(*child)).collect()
    }

    /// The host's first mention.
    pub fn host_origin(&self, host: &str) -> Option<Origin> {
        self.graph.hosts.get(host).map(|host| host.origin.clone())
    }

    /// The group's own header, or else its first mention.
    pub fn group_origin(&self, group: &str) -> Option<Origin> {
        self.graph.groups.get(group)?.origin.clone()
    }

    /// The absolute `inventory_dir` of the first source that is a file or a directory.
    pub fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    /// Does what a `group_by` task does: puts the hosts of `child` into `parent`, which is made
    /// directly under `all` if it does not exist, and reads its `group_vars`. Does nothing when
    /// `child` has no hosts.
    pub fn adopt(&mut self, parent: &str, child: &str) -> Vec<Diagnostic> {
        let Some(child) =
            self.graph.groups.get_index_of(child).filter(|g| !self.graph.members(*g).is_empty())
        else {
            return Vec::new();
        };
        let mut joining: HashSet<usize> = self.graph.members(child).iter().copied().collect();
        let known = self.graph.groups.get_index_of(parent);
        known.iter().flat_map(|parent| self.graph.members(*parent)).for_each(|host| _ = joining.remove(host));
        if joining.is_empty() {
            return Vec::new();
        }
        let hosts: Vec<usize> =
            self.graph.members(ALL).iter().copied().filter(|h| joining.contains(h)).collect();
        let parent = self.graph.group(parent);
        let origin = self.graph.groups[child].origin.clone();
        let group = &mut self.graph.groups[parent];
        group.hosts.extend(hosts);
        group.origin = group.origin.take().or(origin);

        let mut loader = Loader::new(self);
        if known.is_none() {
            loader.group_files(parent);
        }
        // The faults of the graph were reported when it was loaded.
        loader.inventory.graph.settle();
        loader.finish()
    }

    /// Every place where the user sets a variable, whether it wins or not, in the order of reading.
    pub fn definitions(&self) -> Vec<Definition> {
        let owner = |target: &Target| match *target {
            Target::Group(group) | Target::GroupFile(group, _) => {
                Owner::Group(self.graph.group_name(group).to_string())
            }
            Target::Host(host) => Owner::Host(self.graph.host_name(host).to_string()),
            Target::Extra => Owner::Extra,
        };
        let definition = |(name, origin, target): &(Arc<str>, Origin, Target)| Definition {
            name: name.clone(),
            origin: origin.clone(),
            owner: owner(target),
        };
        self.definitions.iter().map(definition).collect()
    }

    /// The entries of `group_vars` and `host_vars` that name no group or host, with that name.
    pub fn unused_vars_files(&self) -> Vec<(String, Origin)> {
        self.vars_directories.iter().flat_map(|directory| directory.unused(&self.graph)).collect()
    }

    /// The source line, with secrets masked. A line of an encrypted file is masked whole.
    pub fn snippet(&self, origin: &Origin) -> Option<String> {
        self.files.get(&origin.file)?.snippet(origin, &self.secrets)
    }

    /// The variables that a lineage's groups give, weakest first.
    pub(crate) fn group_layers(&self, lineage: &[usize]) -> Vec<&Vars> {
        let (all, directories) = (&self.graph.groups[ALL], 0..self.vars_directories.len());
        let groups = || lineage.iter().map(|group| &self.graph.groups[*group]);
        let inline = [all].into_iter().chain(groups()).map(|group| &group.vars);
        let files =
            directories.flat_map(|directory| groups().filter_map(move |group| group.files.get(directory)));
        inline.chain(&all.files).chain(files).filter(|layer| !layer.is_empty()).collect()
    }
}
