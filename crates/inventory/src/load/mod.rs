//! Reading sources, variable files and `-e` into an [`Inventory`].

mod extra;
mod files;
mod ini;
mod script;
mod sources;
mod tree;
mod vars_files;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

pub use files::{absolute, is_executable, read_bytes, read_limited, unreadable};
pub use vars_files::VarsDirectory;

use crate::config::Config;
use crate::data::Val;
use crate::diagnostic::{Diagnostic, LIMIT, Origin, UNREADABLE};
use crate::graph::{Graph, Host};
use crate::inventory::Inventory;
use crate::limits;
use crate::parse::{Entry, Node, text::visible};
use crate::secret::{Secrets, is_secret_name};
use crate::vars::{Var, Vars};
use crate::vault::Keyring;

/// What the command line and the configuration say about the inventory.
#[derive(Clone, Default)]
pub struct Options {
    pub config: Config,
    /// Each `-i`. With none, those of the configuration are read.
    pub sources: Vec<String>,
    /// Each `-e`.
    pub extra_vars: Vec<String>,
    pub vault_password_files: Vec<String>,
    pub vault_ids: Vec<String>,
    pub ask_vault_pass: bool,
    /// Shows a question and reads a password from the terminal.
    pub prompt: Option<fn(&str) -> std::io::Result<String>>,
    /// The directory of the playbook, if there is one. Its `group_vars` and `host_vars` are read
    /// last, and relative paths in lookups start there instead of at the working directory.
    pub playbook_dir: Option<String>,
}

/// What a variable is set on.
#[derive(Clone, Copy)]
pub enum Target {
    Group(usize),
    /// A group, from the `group_vars` of one of the directories.
    GroupFile(usize, usize),
    Host(usize),
    Extra,
}

pub fn load(options: &Options) -> (Inventory, Vec<Diagnostic>) {
    let mut diagnostics = Vec::new();
    let keyring = Keyring::gather(options, &mut diagnostics);
    let mut secrets = Secrets::default();
    keyring.texts().for_each(|password| secrets.add(password));
    let mut sources =
        if options.sources.is_empty() { &options.config.inventory } else { &options.sources }.clone();
    sources.retain(|source| !source.is_empty());
    if sources.is_empty() && Path::new("/etc/ansible/hosts").exists() {
        sources.push("/etc/ansible/hosts".into());
    }
    if sources.is_empty() {
        let fix = "name one with -i, or set `inventory` in ansible.cfg";
        diagnostics.push(Diagnostic::error(UNREADABLE, "no inventory was given", fix));
    }
    let mut inventory = Inventory {
        config: options.config.clone(),
        sources: sources.clone(),
        directory: None,
        playbook_dir: absolute(Path::new(options.playbook_dir.as_deref().unwrap_or("."))),
        graph: Graph::new(),
        extra: Vars::new(),
        vars_directories: Vec::new(),
        definitions: Vec::new(),
        commands: Default::default(),
        files: HashMap::new(),
        keyring,
        secrets,
    };
    let mut loader = Loader { diagnostics, ..Loader::new(&mut inventory) };
    sources.iter().for_each(|source| loader.source(source));
    let faults = loader.inventory.graph.settle();
    loader.diagnostics.extend(faults);
    match &options.playbook_dir {
        Some(directory) => loader.vars_directory(Path::new(directory)),
        None => loader.unread_working_directory(),
    }
    loader.vars_files();
    options.extra_vars.iter().for_each(|text| loader.extra(text));
    let diagnostics = loader.finish();
    (inventory, diagnostics)
}

pub struct Loader<'a> {
    pub inventory: &'a mut Inventory,
    diagnostics: Vec<Diagnostic>,
    /// The absolute path of the source being read.
    source: Option<Arc<str>>,
    /// Whether the file being read was encrypted.
    vaulted: bool,
    /// Whether the file being read was found in a directory, and not named by the user.
    in_directory: bool,
    /// Each variable name met, so that hosts share them, and whether it is a secret's.
    names: HashMap<Arc<str>, bool>,
}

impl<'a> Loader<'a> {
    pub fn new(inventory: &'a mut Inventory) -> Loader<'a> {
        Loader {
            inventory,
            diagnostics: Vec::new(),
            source: None,
            vaulted: false,
            in_directory: false,
            names: HashMap::new(),
        }
    }

    /// The faults, each once and with its snippet.
    pub fn finish(mut self) -> Vec<Diagnostic> {
        let mut seen = HashSet::new();
        self.diagnostics.retain(|fault| seen.insert(fault.clone()));
        for fault in &mut self.diagnostics {
            fault.snippet = fault.origin.as_ref().and_then(|origin| self.inventory.snippet(origin));
        }
        self.diagnostics
    }

    fn report<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|fault| self.diagnostics.push(fault)).ok()
    }

    fn group_name(&self, name: &str) -> String {
        let valid =
            |(at, c): (usize, char)| if c.is_alphabetic() || (at > 0 && c.is_numeric()) { c } else { '_' };
        if self.inventory.config.rename_groups {
            name.char_indices().map(valid).collect()
        } else {
            name.into()
        }
    }

    /// `declared` says that this is the group's own header.
    fn group(&mut self, name: &str, origin: &Origin, declared: bool) -> usize {
        self.report(visible(name, "this group name", origin));
        let name = self.group_name(name);
        let index = self.inventory.graph.group(&name);
        let group = &mut self.inventory.graph.groups[index];
        if group.origin.is_none() || (declared && !group.declared) {
            (group.origin, group.declared) = (Some(origin.clone()), declared);
        }
        index
    }

    fn child(&mut self, parent: usize, child: usize, origin: &Origin) {
        self.inventory.graph.groups[parent].children.entry(child).or_insert(Some(origin.clone()));
    }

    /// Adds a host to a group. Only the port of its first mention counts.
    fn host(
        &mut self,
        name: &str,
        group: usize,
        port: Option<i128>,
        origin: &Origin,
    ) -> Result<usize, Diagnostic> {
        let hosts = &mut self.inventory.graph.hosts;
        let index = match hosts.get_index_of(name) {
            Some(index) => index,
            None if name.is_empty() => {
                return Err(Diagnostic::malformed(origin, "a host's name is empty", "name the host"));
            }
            None if hosts.len() == limits::HOSTS => {
                let message = format!("the inventory has more than {} hosts", limits::HOSTS);
                return Err(Diagnostic::error(LIMIT, message, "split it").at(&Origin::file(&origin.file)));
            }
            None => {
                visible(name, "this host name", origin)?;
                let host = Host {
                    origin: origin.clone(),
                    source: self.source.clone(),
                    vars: Vars::new(),
                    lineage: 0,
                };
                let index = hosts.insert_full(name.into(), host).0;
                if let Some(port) = port.filter(|port| *port != 0) {
                    self.set(Target::Host(index), "ansible_port", &Val::Int(port).into(), origin);
                }
                index
            }
        };
        self.inventory.graph.groups[group].hosts.insert(index);
        Ok(index)
    }

    /// Where a source's variables for a host go. Ansible gives them to a group of the same name.
    fn host_target(&self, host: usize) -> Target {
        let graph = &self.inventory.graph;
        graph.groups.get_index_of(graph.host_name(host)).map_or(Target::Host(host), Target::Group)
    }

    fn set_all(&mut self, target: Target, entries: &[Entry]) {
        entries.iter().for_each(|entry| self.set(target, &entry.name(), &entry.node, &entry.origin));
    }

    fn set(&mut self, target: Target, name: &str, node: &Node, origin: &Origin) {
        let (name, secret) = match self.names.get_key_value(name) {
            Some((name, secret)) => (name.clone(), *secret),
            None => {
                self.report(visible(name, "this variable name", origin));
                let (name, secret) = (Arc::<str>::from(name), is_secret_name(name));
                self.names.insert(name.clone(), secret);
                (name, secret)
            }
        };
        if node.value.as_str().is_some_and(|text| text.starts_with(['“', '‘', '„'])) {
            let message =
                format!("`{name}` starts with a typographic quote, which becomes part of its value");
            self.diagnostics.push(Diagnostic::malformed(origin, message, "use plain quotes").warning());
        }
        let inventory = &mut *self.inventory;
        inventory.definitions.push((name.clone(), origin.clone(), target));
        if inventory.secrets.gather(&node.value, secret || self.vaulted) {
            node.written
                .iter()
                .for_each(|text| inventory.secrets.gather_written(text, secret || self.vaulted));
        }
        let vars = match target {
            Target::Group(group) if &*name == "ansible_group_priority" => {
                return self.priority(group, node, origin);
            }
            Target::Group(group) => &mut inventory.graph.groups[group].vars,
            Target::GroupFile(group, directory) => &mut inventory.graph.groups[group].files[directory],
            Target::Host(host) => &mut inventory.graph.hosts[host].vars,
            Target::Extra => &mut inventory.extra,
        };
        let var = Var {
            value: node.value.clone(),
            written: node.written.clone(),
            origin: Some(origin.clone()),
            vaulted: self.vaulted,
            named_secret: secret,
        };
        let weaker = if inventory.config.merge_hashes { vars.get(&name) } else { None };
        let merged = weaker.map(|weaker| var.merged_over(weaker));
        vars.insert(name, merged.unwrap_or(var));
    }

    fn priority(&mut self, group: usize, node: &Node, origin: &Origin) {
        let number =
            node.value.as_float().map(|n| n as i128).or_else(|| node.value.as_str()?.trim().parse().ok());
        let wrong = || {
            Diagnostic::malformed(origin, "ansible_group_priority is not a number", "write a whole number")
        };
        if let Some(priority) = self.report(number.ok_or_else(wrong)) {
            self.inventory.graph.groups[group].priority = priority;
        }
    }
}
