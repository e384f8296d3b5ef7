//! A running cluster's faults: each cause first, with its symptoms under it.
//!
//! The symptoms come from `health`, which is also what `status` shows, and from `pods`. The causes come from the
//! rules that `apply` asks too, from `decay`, and from what `logs` recognises in a symptom's evidence.

mod decay;
mod health;
mod logs;
mod pods;

use std::collections::BTreeSet;

pub use health::health;
pub use logs::name_cause;

use self::health::{STOPPED, symptoms};
use super::{book, ground, keys, quorum, verdict};
use crate::finding::list;
use crate::layout::STATE_DIR;
use crate::plan::{self, Action, Limit};
use crate::spec::Spec;
use crate::world::World;
use crate::world::vitals::Drift;
use crate::{Finding, Findings, Severity};

/// What `apply` would change now. Nothing, for a cluster that it would refuse.
pub fn drift(spec: &Spec, world: &World, limit: &Limit, outside: &[Finding]) -> Vec<Drift> {
    let verdict = verdict(spec, world, limit, outside, &[]);
    if verdict.refused || !world.hosts.values().any(|state| state.has(STATE_DIR)) {
        return Vec::new();
    }
    let steps =
        plan::apply(&verdict.spec, world, &verdict.limit).steps.into_iter().filter(plan::Step::changes);
    let rewrites = |action: &Action| action.changes() && !matches!(action, Action::Systemctl(..));
    steps
        .map(|step| Drift { rewrites: step.actions.iter().any(rewrites), host: step.host, step: step.name })
        .collect()
}

fn causes(spec: &Spec, world: &World, limit: &Limit) -> Findings {
    let mut findings = ground::check(spec, world, limit);
    keys::agree(spec, world, &mut findings);
    findings.extend(super::encryption::keys(spec, world));
    quorum::strangers(spec, world, &mut findings);
    findings.extend(decay::check(spec, world, limit));
    findings
}

/// `outside` are the findings about the hosts that were not reached.
pub fn diagnose(spec: &Spec, world: &World, limit: &Limit, outside: &[Finding]) -> Findings {
    let mut roots: Vec<Root> =
        outside.iter().cloned().chain(causes(spec, world, limit)).map(Root::new).collect();
    let mut symptoms = [symptoms(spec, world, limit), pods::check(spec, world, limit)].concat();
    symptoms.sort_by_key(|symptom| book::pages().position(|(id, _)| id == symptom.id));
    for symptom in symptoms {
        let named = name_cause(symptom.clone());
        let is_stopped = symptom.evidence.iter().any(|(label, _)| *label == STOPPED);
        // A log that names a cause which no rule saw is better evidence than a fault that could be one.
        let is_cause = |root: &&mut Root| match named.id == symptom.id {
            true => root.explains(&symptom) && (!is_stopped || root.finding.id == "host.unit-masked"),
            false => {
                root.touches(&symptom)
                    && (root.finding.id == named.id || book::explains(root.finding.id, named.id))
            }
        };
        match roots.iter_mut().find(is_cause) {
            Some(root) => root.take(symptom),
            None => roots.push(Root { shows_as: symptom.id, ..Root::new(named) }),
        }
    }
    let mut findings = merged(roots).into_iter().map(|root| root.finish(world)).collect::<Vec<_>>();
    if findings.iter().all(|finding| !finding.is_error()) && !world.vitals.drift.is_empty() {
        let steps = world.vitals.drift.iter();
        let finding = Finding::note("cluster.drifted", "the cluster differs from the inventory")
            .on_all(steps.clone().map(|drift| &drift.host));
        findings.push(
            finding
                .with("apply", list(steps.map(|drift| &drift.step)))
                .fix("`kubeplant plan` shows the differences"),
        );
    }
    book::in_order(findings)
}

/// The ids of failures for which no log named a cause.
const UNNAMED: [&str; 4] = ["gate.timed-out", "unit.failed", "container.exited", "pod.cannot-start"];

/// Whether a fresh look at the hosts may find a better explanation than the failure's own.
pub fn may_have_cause(failure: &Finding) -> bool {
    let is_symptom = book::explains("cni.overlay-blocked", failure.id) || failure.id.starts_with("net.port-");
    is_symptom || UNNAMED.contains(&failure.id) || failure.id == "host.port-in-use"
}

/// Puts a failed step under the fault that a fresh look shows to be its cause, if there is one.
pub fn explain_failure(spec: &Spec, world: &World, failure: Finding) -> Finding {
    let causes = book::in_order(causes(spec, world, &Limit::default()));
    let mut roots = causes.into_iter().map(Root::new);
    let Some(mut root) =
        roots.find(|root| root.finding.is_error() && root.touches(&failure) && root.can_fail(failure.id))
    else {
        return failure;
    };
    let evidence = failure.evidence.clone();
    root.take(failure);
    let mut finding = root.with_symptoms();
    finding.evidence.extend(evidence);
    finding
}

struct Root {
    finding: Finding,
    /// The id under which it was first seen.
    shows_as: &'static str,
    /// The hosts that it or its symptoms touch.
    reach: BTreeSet<String>,
    symptoms: Findings,
}

/// Roots that differ only in their hosts become one.
fn merged(roots: Vec<Root>) -> Vec<Root> {
    let mut merged: Vec<Root> = Vec::new();
    for root in roots {
        let (own, hostless) =
            (&root.finding, |finding: &Finding| Finding { hosts: Vec::new(), ..finding.clone() });
        match merged
            .iter_mut()
            .find(|known| known.finding.id == own.id && hostless(&known.finding) == hostless(own))
        {
            Some(known) => {
                known.finding.hosts.extend(root.finding.hosts);
                known.symptoms.extend(root.symptoms);
            }
            None => merged.push(root),
        }
    }
    merged
}

impl Root {
    fn new(finding: Finding) -> Root {
        let reach = finding.hosts.iter().chain(&finding.endangers).cloned().collect();
        Root { shows_as: finding.id, reach, symptoms: Findings::default(), finding }
    }

    fn touches(&self, symptom: &Finding) -> bool {
        symptom.hosts.is_empty() || symptom.hosts.iter().any(|host| self.reach.contains(host))
    }

    fn explains(&self, symptom: &Finding) -> bool {
        let leads = [self.finding.id, self.shows_as].iter().any(|id| book::explains(id, symptom.id));
        leads && self.touches(symptom) && self.finding.severity <= symptom.severity.max(Severity::Warning)
    }

    /// Whether it can make a step end with this id.
    fn can_fail(&self, id: &str) -> bool {
        let breaks = match id {
            "unit.failed" | "container.exited" => self.finding.id.starts_with("host."),
            _ => true,
        } && book::page(self.finding.id).is_some_and(|(_, page)| !page.explains.is_empty());
        (UNNAMED.contains(&id) && breaks) || self.finding.id == id || book::explains(self.finding.id, id)
    }

    fn take(&mut self, symptom: Finding) {
        self.reach.extend(symptom.hosts.iter().chain(&symptom.endangers).cloned());
        self.finding.severity = self.finding.severity.min(symptom.severity);
        self.symptoms.push(Finding::error(symptom.id, symptom.message).on_all(symptom.hosts));
    }

    fn with_symptoms(self) -> Finding {
        let line = |symptom: Finding| match symptom.hosts.is_empty() {
            true => format!("{}: {}", symptom.id, symptom.message),
            false => format!("{} on {}: {}", symptom.id, list(&symptom.hosts), symptom.message),
        };
        self.finding.with_all("so", self.symptoms.into_iter().map(line))
    }

    fn finish(self, world: &World) -> Finding {
        let mut finding = self.with_symptoms();
        let Some((_, page)) = book::page(finding.id) else { return finding };
        // Starting it again mends only what was stopped.
        let is_stopped = finding.evidence.iter().any(|(label, _)| *label == STOPPED);
        let needs_rewrite = !is_stopped && finding.evidence.iter().any(|(label, _)| *label == "log");
        let repairs = |drift: &&Drift| {
            let is_here = finding.hosts.is_empty()
                || finding.hosts.contains(&drift.host)
                || finding.id.starts_with("dns.");
            is_here
                && (drift.rewrites || !needs_rewrite)
                && page.repair.iter().any(|word| drift.step.contains(word))
        };
        let steps = list(world.vitals.drift.iter().filter(repairs).map(|drift| &drift.step));
        if !steps.is_empty() {
            finding.fix = format!("run `kubeplant apply`, which repairs this: it will {steps}");
        } else if finding.fix.is_empty() {
            finding.fix.clone_from(&page.fix);
        }
        finding
    }
}
