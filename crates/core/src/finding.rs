//! What kubeplant has to tell the user about an inventory, a host or a cluster.

use indexmap::{IndexMap, IndexSet};
use kubeplant_inventory::{Diagnostic, Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    Error,
    Warning,
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Note => "note",
        }
    }
}

/// One cause. The message leaves out the hosts, so that many hosts with the same cause share a finding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Finding {
    pub id: &'static str,
    pub severity: Severity,
    /// Where the cause lies.
    pub hosts: Vec<String>,
    pub message: String,
    /// Lines with a short label, such as `tried`, `saw` or `log`.
    pub evidence: Vec<(&'static str, String)>,
    pub fix: String,
    pub source: Option<Box<Source>>,
    /// The hosts that cannot be worked on because of it, where those are not `hosts`.
    pub endangers: Vec<String>,
}

/// The place in the inventory that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub origin: Origin,
    /// The line's text, with secrets masked.
    pub snippet: Option<String>,
}

impl Finding {
    pub fn new(severity: Severity, id: &'static str, message: impl Into<String>) -> Finding {
        let message = message.into();
        Finding {
            id,
            severity,
            hosts: Vec::new(),
            message,
            evidence: Vec::new(),
            fix: String::new(),
            source: None,
            endangers: Vec::new(),
        }
    }

    pub fn error(id: &'static str, message: impl Into<String>) -> Finding {
        Finding::new(Severity::Error, id, message)
    }

    pub fn warning(id: &'static str, message: impl Into<String>) -> Finding {
        Finding::new(Severity::Warning, id, message)
    }

    pub fn note(id: &'static str, message: impl Into<String>) -> Finding {
        Finding::new(Severity::Note, id, message)
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn at_most(self, severity: Severity) -> Finding {
        Finding { severity: self.severity.max(severity), ..self }
    }

    pub fn on(mut self, host: impl Into<String>) -> Finding {
        self.hosts.push(host.into());
        self
    }

    pub fn on_all(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Finding {
        self.hosts.extend(hosts.into_iter().map(Into::into));
        self
    }

    /// `None` when no host is to blame, and so there is nothing to tell.
    pub(crate) fn if_on_any(self) -> Option<Finding> {
        (!self.hosts.is_empty()).then_some(self)
    }

    pub fn with(mut self, label: &'static str, text: impl Into<String>) -> Finding {
        self.evidence.push((label, text.into()));
        self
    }

    pub fn with_all(
        mut self,
        label: &'static str,
        lines: impl IntoIterator<Item = impl Into<String>>,
    ) -> Finding {
        self.evidence.extend(lines.into_iter().map(|line| (label, line.into())));
        self
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Finding {
        self.fix = fix.into();
        self
    }

    pub fn at(mut self, source: Option<Source>) -> Finding {
        self.source = source.map(Box::new);
        self
    }
}

impl From<Diagnostic> for Finding {
    fn from(diagnostic: Diagnostic) -> Finding {
        let severity = match diagnostic.severity {
            kubeplant_inventory::Severity::Error => Severity::Error,
            kubeplant_inventory::Severity::Warning => Severity::Warning,
        };
        let source = diagnostic.origin.map(|origin| Source { origin, snippet: diagnostic.snippet });
        Finding::new(severity, diagnostic.id, diagnostic.message).fix(diagnostic.fix).at(source)
    }
}

/// Findings in the order of their discovery. Those that differ only in their hosts become one.
#[derive(Clone, Debug, Default)]
pub struct Findings(IndexMap<Finding, IndexSet<String>>);

impl Findings {
    pub fn push(&mut self, mut finding: Finding) {
        let hosts = std::mem::take(&mut finding.hosts);
        self.0.entry(finding).or_default().extend(hosts);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_errors(&self) -> bool {
        self.0.keys().any(Finding::is_error)
    }

    /// Keeps the findings that `keep` accepts. It sees them without their hosts.
    pub fn retain(&mut self, keep: impl Fn(&Finding) -> bool) {
        self.0.retain(|finding, _| keep(finding));
    }
}

impl<T: Into<Finding>> Extend<T> for Findings {
    fn extend<I: IntoIterator<Item = T>>(&mut self, findings: I) {
        findings.into_iter().for_each(|finding| self.push(finding.into()));
    }
}

impl<T: Into<Finding>> FromIterator<T> for Findings {
    fn from_iter<I: IntoIterator<Item = T>>(findings: I) -> Findings {
        let mut all = Findings::default();
        all.extend(findings);
        all
    }
}

impl IntoIterator for Findings {
    type Item = Finding;
    type IntoIter = std::vec::IntoIter<Finding>;

    fn into_iter(self) -> Self::IntoIter {
        let join = |(finding, hosts): (Finding, IndexSet<String>)| finding.on_all(hosts);
        self.0.into_iter().map(join).collect::<Vec<_>>().into_iter()
    }
}

/// How many hosts or lines a finding spells out.
pub(crate) const SHOWN: usize = 6;

/// "a", "a and b", "a, b and c": sorted, each once, and cut when long.
pub(crate) fn list<T: ToString + Ord>(items: impl IntoIterator<Item = T>) -> String {
    let sorted: std::collections::BTreeSet<T> = items.into_iter().collect();
    let mut items: Vec<String> = sorted.iter().map(ToString::to_string).collect();
    let last = match items.len() > SHOWN {
        true => format!("{} more", items.split_off(SHOWN - 1).len()),
        false => items.pop().unwrap_or_default(),
    };
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}
