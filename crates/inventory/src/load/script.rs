//! Executable inventories, and the JSON that they and `ansible-inventory --list` print.

use std::collections::HashMap;
use std::io::{self, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use indexmap::IndexSet;

use super::files::{absolute, read_limited, unreadable};
use super::{Loader, Target};
use crate::data::Val;
use crate::diagnostic::{Diagnostic, Origin, UNREADABLE};
use crate::parse::{self, Entry, Node, text::decode, yaml::placed};
use crate::snippet::mask_line;

impl Loader<'_> {
    pub(super) fn script(&mut self, path: &Path) {
        self.vaulted = false;
        let listing = self.ask(path, &["--list"]);
        if let Some(listing) = self.report(listing) {
            self.listing(&listing, Some(path));
        }
    }

    /// Runs the script and reads the mapping that it prints. Lines of its output are no lines of
    /// the script, so every place in the result is the script as a whole.
    fn ask(&mut self, path: &Path, args: &[&str]) -> Result<Node, Diagnostic> {
        let name: Arc<str> = path.to_string_lossy().into();
        let (origin, command) = (Origin::file(&name), format!("{name} {}", args.join(" ")));
        let fix = format!("run `{command}` yourself; it must print one JSON object and succeed");
        let output = run(path, args).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => unreadable(&format!("the output of {name}"), &error).at(&origin),
            _ => Diagnostic::error(UNREADABLE, format!("`{command}` failed: {error}"), &fix).at(&origin),
        })?;
        let label = format!("the output of `{command}`").into();
        let node = decode(output, &label).and_then(|text| match args {
            ["--list"] => parse::json::parse(&text, &label, &mut Vec::new()),
            _ => parse::document(&text, &label, &mut Vec::new()),
        });
        let node = node.map_err(|fault| Diagnostic { fix: fix.clone(), ..fault.at(&origin) })?;
        if node.entries.is_none() && !node.value.is_none() {
            return Err(Diagnostic::malformed(
                &origin,
                format!("{label} is {}, not a mapping", node.value.kind()),
                fix,
            ));
        }
        Ok(moved(&node, &origin))
    }

    /// Without `_meta.hostvars`, a script is asked about each host in turn.
    pub(super) fn listing(&mut self, listing: &Node, script: Option<&Path>) {
        let mut hosts = IndexSet::new();
        for entry in
            listing.entries.iter().flat_map(|entries| entries.iter()).filter(|e| &*e.name() != "_meta")
        {
            let added = self.listed_group(entry, &mut hosts);
            self.report(added);
        }
        let meta = listing
            .get("_meta")
            .and_then(|meta| meta.node.get("hostvars"))
            .filter(|e| !e.node.value.is_none());
        let known = meta.and_then(|meta| self.report(mapping(meta))).unwrap_or_default();
        let known: HashMap<Arc<str>, &Entry> = known.iter().map(|entry| (entry.name(), entry)).collect();
        for host in hosts {
            let name = self.inventory.graph.host_name(host).clone();
            let target = if script.is_some() { self.host_target(host) } else { Target::Host(host) };
            if let Some(entry) = known.get(&name) {
                self.report(mapping(entry)).into_iter().for_each(|entries| self.set_all(target, entries));
            } else if let (None, Some(path)) = (meta, script) {
                let node = self.ask(path, &["--host", &name]);
                let Some(node) = self.report(node) else { return };
                self.set_all(target, node.entries.as_deref().unwrap_or_default());
            }
        }
    }

    fn listed_group(&mut self, entry: &Entry, hosts: &mut IndexSet<usize>) -> Result<(), Diagnostic> {
        let group = self.group(&entry.name(), &entry.origin, true);
        let [listed, vars, children] = ["hosts", "vars", "children"].map(|key| entry.node.get(key));
        let (names, vars) = match (&entry.node.entries, listed.or(vars).or(children)) {
            (None, _) => (names(entry)?, None),
            // A mapping with none of the three keys is a host and its variables.
            (Some(_), None) => (vec![entry.name().to_string()], Some(entry)),
            (Some(_), Some(_)) => (listed.map(names).transpose()?.unwrap_or_default(), vars),
        };
        for name in names {
            hosts.insert(self.host(&name, group, None, &entry.origin)?);
        }
        self.set_all(Target::Group(group), vars.map(mapping).transpose()?.unwrap_or_default());
        for name in children.map(self::names).transpose()?.unwrap_or_default() {
            let child = self.group(&name, &entry.origin, false);
            self.child(group, child, &entry.origin);
        }
        Ok(())
    }
}

fn names(entry: &Entry) -> Result<Vec<String>, Diagnostic> {
    let names = match (&entry.node.value, &entry.node.entries) {
        (Val::List(items), _) => items.read().iter().map(|item| item.as_str().map(String::from)).collect(),
        (_, Some(entries)) if &*entry.name() == "children" => {
            Some(entries.iter().map(|e| e.name().to_string()).collect())
        }
        _ => None,
    };
    let message = || format!("`{}` is not a list of names", entry.name());
    names.ok_or_else(|| Diagnostic::malformed(&entry.origin, message(), "write it as [\"name\", \"name\"]"))
}

fn mapping(entry: &Entry) -> Result<&[Entry], Diagnostic> {
    let message = || format!("`{}` is {}, not a mapping", entry.name(), entry.node.value.kind());
    let wrong = || Diagnostic::malformed(&entry.origin, message(), "write it as {\"name\": value}");
    entry.node.entries.as_deref().ok_or_else(wrong)
}

/// The node with `origin` as the place of everything in it.
pub fn moved(node: &Node, origin: &Origin) -> Node {
    fn value(old: &Val, origin: &Origin) -> Val {
        match old {
            _ if !old.meta().raw => old.clone(),
            Val::Template(template) => Val::source(&template.text, Some(origin)),
            Val::Sealed(sealed) => crate::vault::Sealed::value(&sealed.envelope, origin),
            Val::List(list) => Val::list(list.read().iter().map(|item| value(item, origin))),
            Val::Dict(dict) => Val::dict(dict.read().iter().map(|(k, v)| (k.clone(), value(v, origin)))),
            other => other.clone(),
        }
    }
    let Some(entries) = &node.entries else {
        return Node { written: node.written.clone(), ..placed(&value(&node.value, origin), origin) };
    };
    let entry =
        |e: &Entry| Entry { key: e.key.clone(), origin: origin.clone(), node: moved(&e.node, origin) };
    Node::mapping(Vec::new(), entries.iter().map(entry).collect(), &mut Vec::new())
}

fn run(path: &Path, args: &[&str]) -> io::Result<Vec<u8>> {
    let mut errors = tempfile::tempfile()?;
    let mut command = Command::new(absolute(path));
    let mut child =
        command.args(args).stdout(Stdio::piped()).stderr(errors.try_clone()?).spawn().map_err(|error| {
            let hint = "its #! line names a missing program, or ends in a Windows line end";
            if error.kind() == io::ErrorKind::NotFound { io::Error::other(hint) } else { error }
        })?;
    let output = child.stdout.take().map_or(Ok(Vec::new()), read_limited);
    if output.is_err() {
        child.kill()?;
    }
    let (status, output) = (child.wait()?, output?);
    if status.success() {
        return Ok(output);
    }
    errors.rewind()?;
    let errors = read_limited(errors)?;
    let last = String::from_utf8_lossy(&errors).lines().rfind(|line| !line.trim().is_empty()).map(mask_line);
    Err(io::Error::other(last.map_or(status.to_string(), |line| format!("{status}: {line:.240}"))))
}
