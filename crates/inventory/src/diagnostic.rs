//! Faults in an inventory, and where they are.

use std::fmt;
use std::sync::Arc;

pub(crate) const MALFORMED: &str = "inventory.malformed";
pub(crate) const UNREADABLE: &str = "inventory.unreadable";
pub(crate) const LIMIT: &str = "inventory.limit-exceeded";
pub(crate) const VAULT: &str = "inventory.vault";
pub(crate) const PLUGIN: &str = "inventory.plugin-unsupported";
pub(crate) const UNSET: &str = "inventory.unset-variable";
pub(crate) const DEFAULT_MISSING: &str = "inventory.default-missing";
pub(crate) const FACT_MISSING: &str = "inventory.fact-missing";
pub(crate) const TEMPLATE: &str = "inventory.template";
pub(crate) const DUPLICATE: &str = "inventory.duplicate-key";
pub(crate) const PATTERN: &str = "inventory.pattern";

/// A place in the user's input. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin {
    /// The file as the user's path reaches it, or `--extra-vars`.
    pub file: Arc<str>,
    pub line: Option<u32>,
    pub column: Option<u32>,
}

impl Origin {
    pub(crate) fn file(file: &str) -> Origin {
        Origin { file: file.into(), line: None, column: None }
    }

    pub(crate) fn at(file: &Arc<str>, line: usize, column: usize) -> Origin {
        Origin { file: file.clone(), line: line.try_into().ok(), column: column.try_into().ok() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Severity {
    Error,
    Warning,
}

/// One fault, with the way to mend it. No field holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    pub id: &'static str,
    pub severity: Severity,
    pub message: String,
    pub fix: String,
    pub origin: Option<Origin>,
    /// The line that `origin` names, with secrets masked.
    pub snippet: Option<String>,
}

impl Diagnostic {
    pub(crate) fn error(id: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Diagnostic {
        let (message, fix) = (message.into(), fix.into());
        Diagnostic { id, severity: Severity::Error, message, fix, origin: None, snippet: None }
    }

    pub(crate) fn malformed(
        origin: &Origin,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Diagnostic {
        Diagnostic::error(MALFORMED, message, fix).at(origin)
    }

    pub(crate) fn too_deep(origin: &Origin, what: &str) -> Diagnostic {
        let message = format!("{what} are nested more than {} deep", crate::limits::DEPTH);
        Diagnostic::error(LIMIT, message, "use fewer levels").at(origin)
    }

    pub(crate) fn at(self, origin: &Origin) -> Diagnostic {
        Diagnostic { origin: Some(origin.clone()), ..self }
    }

    pub(crate) fn warning(self) -> Diagnostic {
        Diagnostic { severity: Severity::Warning, ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(origin) = &self.origin {
            write!(f, "{origin}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}
