//! `-e` in its three forms: `@file`, JSON or YAML, and `name=value`.

use std::path::Path;

use super::script::moved;
use super::{Loader, Target};
use crate::config::expand_path;
use crate::data::Val;
use crate::diagnostic::{Diagnostic, Origin};
use crate::parse::{self, kv};

impl Loader<'_> {
    pub(super) fn extra(&mut self, text: &str) {
        let read = self.try_extra(text, &Origin::file("--extra-vars"));
        self.report(read);
    }

    /// Messages do not repeat the text, which may hold a password.
    fn try_extra(&mut self, text: &str, origin: &Origin) -> Result<(), Diagnostic> {
        self.vaulted = false;
        let node = if let Some(path) = text.strip_prefix('@') {
            self.variables(Path::new(&expand_path(path)))?
        } else if text.starts_with(['/', '.']) {
            return Err(Diagnostic::malformed(origin, "-e was given a path without `@`", "write -e @FILE"));
        } else if text.starts_with(['{', '[']) {
            let mut warnings = Vec::new();
            let node =
                parse::document(text, &origin.file, &mut warnings).map_err(|fault| fault.at(origin))?;
            self.diagnostics.extend(warnings.into_iter().map(|warning| warning.at(origin)));
            if node.entries.is_none() {
                return Err(Diagnostic::malformed(
                    origin,
                    "-e was given a list",
                    "write -e '{\"name\": [...]}'",
                ));
            }
            moved(&node, origin)
        } else {
            let unclosed =
                || Diagnostic::malformed(origin, "a quote or a `{{` in -e is not closed", "close it");
            let kv::Pairs { pairs, loose } = kv::parse(text).ok_or_else(unclosed)?;
            for (name, value) in &pairs {
                self.set(Target::Extra, name, &Val::source(value, Some(origin)).into(), origin);
            }
            if loose.is_empty() {
                return Ok(());
            }
            let fix = "write -e name=value, -e 'name=\"two words\"' or -e @FILE";
            return Err(Diagnostic::malformed(origin, "-e holds a word that is not name=value", fix));
        };
        self.set_all(Target::Extra, node.entries.as_deref().unwrap_or_default());
        Ok(())
    }
}
