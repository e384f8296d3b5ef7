//! Findings, laid out like a compiler's diagnostics.

use console::style;
use kubeplant_core::{Finding, Severity};
use serde_json::{Value, json};

use super::Output;

/// How many hosts the text names. JSON names all.
const HOSTS: usize = 12;

impl Output {
    pub fn finding(&self, finding: Finding) {
        if !self.said.borrow_mut().insert(finding.clone()) {
            return;
        }
        if self.json {
            self.line(self.finding_json(&finding))
        } else {
            self.write(std::io::stderr(), &self.finding_text(&finding))
        }
    }

    fn finding_json(&self, finding: &Finding) -> Value {
        let source = finding.source.as_deref();
        json!({
            "type": "finding",
            "id": finding.id,
            "severity": finding.severity.name(),
            "hosts": finding.hosts,
            "message": self.safe(&finding.message),
            "evidence": finding.evidence.iter().map(|(label, text)| format!("{label}: {}", self.safe(text))).collect::<Vec<_>>(),
            "fix": self.safe(&finding.fix),
            "file": source.map(|source| &*source.origin.file),
            "line": source.and_then(|source| source.origin.line),
            "snippet": source.and_then(|source| source.snippet.as_deref()).map(|snippet| self.safe(snippet)),
        })
    }

    fn finding_text(&self, finding: &Finding) -> String {
        let title = style(format!("{}[{}]", finding.severity.name(), finding.id)).for_stderr().bold();
        let title = match finding.severity {
            Severity::Error => title.red(),
            Severity::Warning => title.yellow(),
            Severity::Note => title.cyan(),
        };
        let mut rows: Vec<(&str, String)> = Vec::new();
        if let Some(source) = &finding.source {
            let line = source.origin.line.map(|line| format!(":{line}")).unwrap_or_default();
            rows.push(("at", format!("{}{line}", source.origin.file)));
            rows.extend(source.snippet.as_deref().map(|snippet| ("", format!("| {}", self.safe(snippet)))));
        }
        if !finding.hosts.is_empty() {
            let more = finding.hosts.len().saturating_sub(HOSTS);
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            rows.push(("on", finding.hosts[..finding.hosts.len().min(HOSTS)].join(", ") + &more));
        }
        rows.extend(finding.evidence.iter().map(|(label, text)| (*label, self.safe(text))));
        rows.extend((!finding.fix.is_empty()).then(|| ("fix", self.safe(&finding.fix))));

        let mut text = format!("{title}: {}\n", self.safe(&finding.message));
        let mut previous = "";
        for (label, row) in &rows {
            for line in row.lines() {
                text += &format!(
                    "  {:6} {line}\n",
                    style(if *label == previous { "" } else { label }).for_stderr().dim()
                );
                previous = label;
            }
        }
        text
    }
}
