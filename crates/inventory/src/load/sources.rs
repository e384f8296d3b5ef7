//! Telling what kind of source each `-i` is.

use std::io::Read;
use std::path::Path;

use fancy_regex::Regex;

use super::files::{File, absolute, is_executable, read_bytes};
use super::{Loader, ini};
use crate::config::expand_path;
use crate::diagnostic::{Diagnostic, MALFORMED, Origin, PLUGIN, UNREADABLE};
use crate::graph::UNGROUPED;
use crate::limits;
use crate::parse::{self, Node, address};

const ANSIBLE_SKIPS: [&str; 13] =
    [".pyc", ".pyo", ".swp", ".bak", "~", ".rpm", ".md", ".txt", ".rst", ".orig", ".ini", ".cfg", ".retry"];

/// Kubespray's additions, and what is never an inventory whatever the configuration says.
const ALWAYS_SKIPPED: [&str; 5] = [".creds", ".gpg", ".md", ".rst", ".swp"];
/// The most faults reported for the lines of one INI file.
const MOST_FAULTS: usize = 50;

/// The names that are passed over in an inventory directory.
struct Skipped {
    endings: Vec<String>,
    patterns: Vec<Regex>,
}

impl Skipped {
    fn contains(&self, name: &str) -> bool {
        let kubespray = name.contains("artifacts") || name.contains("credentials");
        kubespray
            || name.starts_with('.')
            || ["host_vars", "group_vars", "vars_plugins"].contains(&name)
            || self.endings.iter().map(String::as_str).chain(ALWAYS_SKIPPED).any(|end| name.ends_with(end))
            || self.patterns.iter().any(|pattern| pattern.is_match(name).unwrap_or(false))
    }
}

impl Loader<'_> {
    pub(super) fn source(&mut self, source: &str) {
        if source.contains(',') && !Path::new(source).exists() {
            return self.host_list(source);
        }
        let path = expand_path(source);
        let path = Path::new(&path);
        let directory = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        self.inventory.directory.get_or_insert_with(|| absolute(directory));
        self.in_directory = path.is_dir();
        if self.in_directory {
            self.whole_directory(path)
        } else {
            self.file(path)
        }
        if path.exists() {
            self.vars_directory(directory);
        }
    }

    fn host_list(&mut self, list: &str) {
        (self.source, self.vaulted) = (None, false);
        let origin = Origin::file("--inventory");
        for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (name, port) =
                address::parse(item).filter(|(name, _)| !name.contains('[')).unwrap_or((item, None));
            let added = self.host(name, UNGROUPED, port, &origin);
            self.report(added);
        }
    }

    fn whole_directory(&mut self, path: &Path) {
        let config = &self.inventory.config;
        let endings =
            config.ignore_extensions.clone().unwrap_or_else(|| ANSIBLE_SKIPS.map(String::from).into());
        let compile = |pattern: &String| {
            let message = format!("`{pattern}` in ignore_patterns is not a regular expression");
            Regex::new(pattern)
                .map_err(|_| Diagnostic::error(MALFORMED, message, "correct it in ansible.cfg"))
        };
        let patterns = config.ignore_patterns.iter().map(compile).collect();
        let skipped = Skipped { endings, patterns: self.report(patterns).unwrap_or_default() };
        let (mut passed_over, hosts) = (Vec::new(), self.inventory.graph.hosts.len());
        let read = self.directory(path, &skipped, &mut passed_over, 0);
        let barren = self.inventory.graph.hosts.len() == hosts && hosts == 0;
        for file in &passed_over {
            let message = format!("{file} is not read: Ansible skips .ini files in an inventory directory");
            let fault = Diagnostic::error(UNREADABLE, message, format!("name the file itself: -i {file}"));
            self.diagnostics.push(if barren { fault } else { fault.warning() }.at(&Origin::file(file)));
        }
        if read == 0 && passed_over.is_empty() {
            let name = path.to_string_lossy();
            let fault =
                Diagnostic::error(UNREADABLE, format!("{name} holds no inventory file"), "name one with -i");
            self.diagnostics.push(if barren { fault } else { fault.warning() }.at(&Origin::file(&name)));
        }
    }

    /// Returns the number of files read.
    fn directory(
        &mut self,
        path: &Path,
        skipped: &Skipped,
        passed_over: &mut Vec<String>,
        depth: usize,
    ) -> usize {
        if depth > limits::DEPTH || self.is_loop(path) {
            self.diagnostics
                .push(Diagnostic::too_deep(&Origin::file(&path.to_string_lossy()), "directories"));
            return 0;
        }
        let mut read = 0;
        for name in self.list(path) {
            let entry = path.join(&name);
            if skipped.contains(&name) {
                let given = |source: &String| absolute(Path::new(source)) == absolute(&entry);
                if name.ends_with(".ini")
                    && !name.starts_with('.')
                    && !self.inventory.sources.iter().any(given)
                {
                    passed_over.push(entry.to_string_lossy().into_owned());
                }
            } else if entry.is_dir() {
                read += self.directory(&entry, skipped, passed_over, depth + 1);
            } else if entry.is_file() || !entry.exists() {
                self.file(&entry);
                read += 1;
            }
        }
        read
    }

    /// Whether `path` is a link to a directory above itself.
    pub(super) fn is_loop(&self, path: &Path) -> bool {
        let real = |path: &Path| path.canonicalize().ok();
        let above = path.parent().into_iter().flat_map(Path::ancestors);
        path.is_symlink()
            && real(path).is_some_and(|to| above.filter_map(real).any(|above| above.starts_with(&to)))
    }

    fn file(&mut self, path: &Path) {
        self.source = Some(absolute(path).to_string_lossy().into());
        if is_executable(path) && is_program(path) {
            return self.script(path);
        }
        let file = match self.read(path) {
            Ok(file) => file,
            Err(fault)
                if self.in_directory
                    && fault.id == MALFORMED
                    && !read_bytes(path).is_ok_and(|bytes| {
                        has_inventory_marks(&String::from_utf8_lossy(&bytes).replace('\0', ""))
                    }) =>
            {
                return self.foreign(&path.to_string_lossy());
            }
            Err(fault) => return self.diagnostics.push(fault),
        };
        self.text(&file, path.extension().and_then(|extension| extension.to_str()).unwrap_or(""));
        self.keep(file);
    }

    /// Ansible passes over what it cannot parse. That is safe only for a file that is plainly something else.
    fn foreign(&mut self, file: &str) {
        let fault = Diagnostic::malformed(
            &Origin::file(file),
            format!("{file} is skipped: it is not an inventory"),
            "move it out of the inventory directory, or name the inventory file itself with -i",
        );
        self.diagnostics.push(fault.warning());
    }

    /// Tries the formats in Ansible's order, and reports the faults of the one that was meant.
    fn text(&mut self, file: &File, extension: &str) {
        let named_yaml = matches!(extension, "yml" | "yaml" | "json");
        let mut warnings = Vec::new();
        let mut as_yaml = || parse::document(&file.text, &file.name, &mut warnings);
        let early = (named_yaml || extension.is_empty()).then(&mut as_yaml);
        if let Some(Ok(node)) = &early
            && (node.entries.is_some() || node.value.is_none())
        {
            self.diagnostics.append(&mut warnings);
            return self.document(node, file);
        }
        let (lines, faults) = ini::parse(&file.text, &file.name);
        let first = file.first_line();
        let start = file.text.lines().nth(first.line.unwrap_or(1) as usize - 1).unwrap_or("").trim();
        let looks_like_yaml =
            start.starts_with('{') || start.split(' ').next().is_some_and(|w| w.ends_with(':'));
        if faults.is_empty() && !looks_like_yaml {
            return self.ini(lines);
        }
        let playbook = matches!(&early, Some(Ok(node)) if named_yaml && node.value.as_seq().is_some());
        if self.in_directory && (playbook || !has_inventory_marks(&file.text)) {
            return self.foreign(&file.name);
        }
        if file.text.starts_with("#!") {
            let message = format!("{} is a script, but is not executable", file.name);
            let fault = Diagnostic::error(UNREADABLE, message, format!("chmod +x {}", file.name));
            return self.diagnostics.push(fault.at(&Origin::file(&file.name)));
        }
        if extension == "toml" {
            let node = parse::toml::parse(&file.text, &file.name);
            return self.report(node).iter().for_each(|node| self.document(node, file));
        }
        let looks_like_ini = start.starts_with('[') || start.contains('=');
        if !looks_like_yaml && (!named_yaml || looks_like_ini) {
            let more = faults.len().saturating_sub(MOST_FAULTS);
            self.diagnostics.extend(faults.into_iter().take(MOST_FAULTS));
            if more > 0 {
                let message = format!("{more} more lines of {} cannot be read", file.name);
                self.diagnostics.push(Diagnostic::malformed(
                    &Origin::file(&file.name),
                    message,
                    "check that it is an inventory",
                ));
            }
            return self.ini(lines);
        }
        match early.unwrap_or_else(as_yaml) {
            Ok(node) if node.entries.is_some() => {
                let start =
                    if start.starts_with('{') { "{" } else { start.split(' ').next().unwrap_or(start) };
                let message = format!(
                    "{} is YAML (it starts with `{start}`), which Ansible would not read under this name",
                    file.name
                );
                self.diagnostics
                    .push(Diagnostic::malformed(&first, message, "rename it to end in .yml").warning());
                self.diagnostics.append(&mut warnings);
                self.document(&node, file);
            }
            Ok(node) => {
                let message = format!("{} holds {}, not a mapping of groups", file.name, node.value.kind());
                self.diagnostics.push(Diagnostic::malformed(
                    &first,
                    message,
                    "start with `all:`, and `hosts:` below it",
                ));
            }
            Err(fault) => self.diagnostics.push(fault),
        }
    }

    fn document(&mut self, node: &Node, file: &File) {
        if let Some(plugin) = node.get("plugin").filter(|entry| entry.node.value.truthy()) {
            let (name, plugin_name) = (&file.name, plugin.node.value.as_str().unwrap_or("plugin"));
            let message =
                format!("{name} needs the inventory plugin `{plugin_name}`, which only Ansible can run");
            let fix =
                format!("run `ansible-inventory -i {name} --list > hosts.json` and give that file to -i");
            self.diagnostics.push(Diagnostic::error(PLUGIN, message, fix).at(&plugin.origin));
        } else if node.get("_meta").is_some() {
            self.listing(node, None);
        } else {
            let toml = file.name.ends_with(".toml");
            node.entries
                .iter()
                .flat_map(|entries| entries.iter())
                .for_each(|entry| _ = self.tree(entry, toml, true));
        }
    }
}

/// Whether a text that does not parse may still be meant as an inventory.
fn has_inventory_marks(text: &str) -> bool {
    let marks =
        ["ansible_", "ip=", "hosts:", "children:", "vars:", "plugin:", "\"hosts\"", "\"children\"", "\n["];
    text.starts_with("#!")
        || text.trim_start_matches(|c: char| !c.is_ascii_graphic()).starts_with('[')
        || marks.iter().any(|mark| text.contains(mark))
}

/// Shared folders mark every file as executable, so the first bytes decide.
fn is_program(path: &Path) -> bool {
    let mut start = [0; 4];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && matches!(
            start,
            [b'#', b'!', ..] | [0x7f, b'E', b'L', b'F'] | [0xcf, 0xfa, 0xed, 0xfe] | [0xca, 0xfe, 0xba, 0xbe]
        )
}
