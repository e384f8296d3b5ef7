//! Reads typed settings from an inventory, and collects a finding for each that cannot be read.

use std::collections::BTreeSet;
use std::sync::Arc;

use kubeplant_inventory::{Inventory, Origin, Resolved, Resolver};

use super::meant::meant;
use super::types::{Setting, scalar};
use super::{VERSION_UNSUPPORTED, catalogue};
use crate::finding::{Finding, Findings, Source};
use crate::rules;

pub struct Reader<'a> {
    pub inventory: &'a Inventory,
    pub resolver: &'a Resolver<'a>,
    /// The hosts whose facts are known. On the others, a template that needs a fact is put off.
    observed: &'a BTreeSet<String>,
    findings: Findings,
    /// Faults in defaults. They follow from a fault of the user's, if there is one.
    knock_on: Findings,
    /// Whether there is such a fault, and one that no `--ignore` can waive.
    explained: bool,
    failed: BTreeSet<String>,
    per_host: bool,
    /// Whether something was read that is one host's own, or that has a fault to report on each host.
    beyond_platform: bool,
}

impl<'a> Reader<'a> {
    pub fn new(
        inventory: &'a Inventory,
        resolver: &'a Resolver<'a>,
        observed: &'a BTreeSet<String>,
    ) -> Reader<'a> {
        let (findings, knock_on, failed) = Default::default();
        Reader {
            inventory,
            resolver,
            observed,
            findings,
            knock_on,
            failed,
            explained: false,
            per_host: false,
            beyond_platform: false,
        }
    }

    /// The rendered value; `None` when it is unset or has a fault.
    pub fn resolve(&mut self, host: &str, name: &str) -> Option<Arc<Resolved>> {
        match self.resolver.get(host, name) {
            Ok(resolved) => resolved.inspect(|resolved| {
                self.per_host |= resolved.per_host;
                self.beyond_platform |= resolved.beyond_platform;
            }),
            Err(diagnostic) => {
                (self.per_host, self.beyond_platform) = (true, true);
                self.failed.insert(name.to_owned());
                if diagnostic.id != "inventory.fact-missing" || self.observed.contains(host) {
                    let by_user = diagnostic.origin.is_some();
                    self.report_if(by_user, diagnostic.into());
                }
                None
            }
        }
    }

    pub fn read<T: Setting>(&mut self, host: &str, name: &str) -> T {
        let Some(resolved) = self.resolve(host, name) else { return T::unset() };
        let written = resolved.written.as_ref().map(|written| meant(&T::SHAPE, &resolved.value, written));
        let value = written.as_ref().unwrap_or(&resolved.value);
        T::parse(value).unwrap_or_else(|why| {
            let shown =
                scalar(value).filter(|text| !resolved.secret && text.len() < 100 && !text.contains('@'));
            let gone = shown.as_ref().and_then(|text| catalogue::gone(name, text));
            let subject = shown.map_or(name.to_owned(), |text| format!("{name} is {text:?}, but it"));
            let reason = if why.is_empty() { why } else { format!(": {why}") };
            let fix =
                gone.map_or(format!("correct it; `kubeplant explain {name}` describes it"), String::from);
            let finding =
                Finding::error("setting.invalid", format!("{subject} must be {}{reason}", T::SHAPE))
                    .fix(fix)
                    .at(resolved.origin.clone().map(|origin| self.source(origin)));
            self.beyond_platform = true;
            self.failed.insert(name.to_owned());
            self.report_if(resolved.origin.is_some(), finding.on(host));
            T::unset()
        })
    }

    /// Runs `read`, and tells whether all that it read holds for the host's whole class.
    pub fn shared<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> (T, bool) {
        self.per_host = false;
        let value = read(self);
        (value, !self.per_host)
    }

    /// Like [`Reader::shared`], for those of the class that have the host's platform.
    pub fn shared_on_platform<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> (T, bool) {
        self.beyond_platform = false;
        let (value, shared) = self.shared(read);
        (value, shared || !self.beyond_platform)
    }

    /// Tells `shared` if the variable is the host's own. A fault in its template is not reported.
    pub fn mark_if_own(&mut self, host: &str, name: &str) {
        self.per_host |=
            self.resolver.get(host, name).map_or(true, |set| set.is_some_and(|set| set.per_host));
    }

    /// Whether a setting could not be read, so that what stands in for it must not be judged.
    pub fn failed(&self, name: &str) -> bool {
        self.failed.contains(name)
    }

    /// Whether any setting has a stand-in for the user's value.
    pub fn has_invalid(&self) -> bool {
        self.findings.clone().into_iter().any(|finding| finding.id == "setting.invalid")
    }

    pub fn source(&self, origin: Origin) -> Source {
        Source { snippet: self.inventory.snippet(&origin), origin }
    }

    /// Where the user set a variable for a host.
    pub fn source_of(&self, host: &str, name: &str) -> Option<Source> {
        self.resolver.origin(host, name).map(|origin| self.source(origin))
    }

    pub fn report(&mut self, finding: Finding) {
        self.explained |= rules::unsettles_layout(&finding) || finding.id == VERSION_UNSUPPORTED;
        self.findings.push(finding);
    }

    fn report_if(&mut self, by_user: bool, finding: Finding) {
        if by_user { self.report(finding) } else { self.knock_on.push(finding) }
    }

    pub fn finish(mut self) -> Findings {
        if !self.explained {
            self.findings.extend(self.knock_on);
        }
        self.findings
    }
}
