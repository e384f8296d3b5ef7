//! The inventory as a command has it, and what of its faults stops that command.

mod access;

use std::collections::BTreeMap;
use std::sync::Arc;

use kubeplant_core::plan::Limit;
use kubeplant_core::spec::{self, AccessDefaults, Bundle, Pasts, Spec, Variables};
use kubeplant_core::{Finding, Findings, Severity, rules, settings};
use kubeplant_engine::Facts;
use kubeplant_inventory::{Config, Inventory, Options};
use kubeplant_protocol::System;

use crate::cli::{Changing, Common};
use crate::course::Course;
use crate::output::Output;
use crate::{Exit, Outcome};

/// How much of the inventory a command depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    /// It would build the cluster, so every setting must be one that can be honoured.
    Everything,
    /// The same, with no host to tell what the cluster runs already.
    Offline,
    /// It only finds the hosts and their files.
    Layout,
}

/// What is known of the hosts.
#[derive(Clone, Copy)]
pub enum Seen<'a> {
    /// They will not be asked.
    Nothing,
    NothingYet,
    Hosts(&'a BTreeMap<String, System>, &'a Pasts),
}

pub struct Project<'a> {
    pub inventory: Inventory,
    pub limit: Limit,
    pub course: Course,
    pub bundle: Option<Arc<Bundle>>,
    pub config: Config,
    pub args: &'a Common,
    pub output: &'a Output,
}

fn ask(prompt: &str) -> std::io::Result<String> {
    rpassword::prompt_password(prompt)
}

impl<'a> Project<'a> {
    /// Reads the inventory as Ansible does, with none of Kubespray's groups. `in_play` adds the facts that
    /// Kubespray sets. The faults are left to the caller.
    pub fn read(args: &'a Common, output: &'a Output, in_play: bool) -> Outcome<(Project<'a>, Findings)> {
        let config = Config::discover().map_err(|diagnostic| output.reject(diagnostic.into()))?;
        let options = Options {
            config: config.clone(),
            sources: args.inventory.clone(),
            extra_vars: in_play
                .then(settings::play_facts)
                .into_iter()
                .chain(args.extra_vars.clone())
                .collect(),
            vault_password_files: args.vault_password_file.clone(),
            vault_ids: args.vault_id.clone(),
            ask_vault_pass: args.ask_vault_pass,
            prompt: Some(ask),
            ..Options::default()
        };
        let (inventory, diagnostics) = Inventory::load(&options);
        let project = Project {
            inventory,
            limit: Limit::default(),
            course: Course::default(),
            bundle: None,
            config,
            args,
            output,
        };
        Ok((project, diagnostics.into_iter().collect()))
    }

    pub fn load(args: &'a Common, output: &'a Output) -> Outcome<Project<'a>> {
        let (mut project, mut findings) = Project::read(args, output, true)?;
        findings.extend(spec::derive_groups(&mut project.inventory));
        if findings.has_errors() {
            findings.extend(project.faults_of_the_rest());
        }
        project.judge(findings, Exit::Usage)?;
        if let Some(pattern) = &args.limit {
            let selected =
                project.inventory.select(pattern).map_err(|diagnostic| output.reject(diagnostic.into()))?;
            let members = spec::members(&project.inventory);
            if !selected.iter().any(|host| members.contains(host)) {
                let finding = Finding::error(
                    "inventory.pattern",
                    format!("--limit {pattern} leaves no host of the cluster"),
                );
                return Err(output.reject(finding.fix("name hosts in kube_control_plane, etcd or kube_node")));
            }
            project.limit = Limit::to(selected);
        }
        if let Some(file) = &args.bundle {
            output.busy("checking the bundle");
            let bundle = kubeplant_engine::artifacts::bundle::open(file).map_err(|why| {
                let finding = Finding::error("bundle.damaged", format!("{} cannot be used", file.display()));
                output.reject(
                    finding
                        .with("saw", why)
                        .fix("copy it again, or make it again with `bundle` of this version of kubeplant"),
                )
            })?;
            project.bundle = Some(bundle.into());
        }
        Ok(project)
    }

    pub fn to_change(args: &'a Changing, output: &'a Output) -> Outcome<Project<'a>> {
        let course = Course { dry: args.check, ..Course::default() };
        Ok(Project { course, ..Project::load(&args.common, output)? })
    }

    /// What is wrong in the files that did load, whatever the others would have said.
    fn faults_of_the_rest(&self) -> Findings {
        const CERTAIN: [&str; 5] = [
            "inventory.address-placeholder",
            "inventory.address-unusable",
            "setting.invalid",
            "setting.removed",
            "setting.unsupported",
        ];
        let systems = BTreeMap::new();
        let variables = Variables::new(&self.inventory, &systems);
        let (_, mut findings) = variables.spec();
        self.output.hide(variables.resolver.secrets());
        findings.retain(|finding| finding.source.is_some() && CERTAIN.contains(&finding.id));
        findings
    }

    /// Warns of each `--ignore` that is no id, or is for a setting and names none of `findings`. Other ids may yet
    /// come from the hosts.
    fn idle_waivers(&self, findings: &Findings) -> Vec<Finding> {
        let used = |waiver: &String| {
            let (id, name) = waiver.split_once(':').unwrap_or((waiver, ""));
            let names = |finding: &Finding| finding.message.split([' ', ',', ':']).any(|word| word == name);
            findings
                .clone()
                .into_iter()
                .any(|finding| finding.id == id && (name.is_empty() || names(&finding)))
        };
        let is_unknown =
            |waiver: &str| rules::book::page(waiver.split(':').next().unwrap_or_default()).is_none();
        let idle = self
            .args
            .ignore
            .iter()
            .filter(|waiver| is_unknown(waiver) || (waiver.starts_with("setting.") && !used(waiver)));
        let warn =
            |waiver| Finding::warning("usage.ignore-unused", format!("--ignore {waiver} matches no finding"));
        idle.map(|waiver| warn(waiver).fix("leave it out, or check its spelling")).collect()
    }

    /// Prints the findings, and fails with `exit` if an error is left once `--ignore` has had its say.
    pub fn judge(&self, findings: Findings, exit: Exit) -> Outcome {
        let findings: Findings =
            findings.into_iter().map(|finding| rules::waive(finding, &self.args.ignore)).collect();
        let failed = findings.has_errors();
        findings.into_iter().for_each(|finding| self.output.finding(finding));
        if failed { Err(exit) } else { Ok(()) }
    }

    pub fn spec(&self, seen: Seen, needs: Needs) -> Outcome<Spec> {
        let (no_systems, no_pasts) = Default::default();
        let (systems, pasts) =
            if let Seen::Hosts(systems, pasts) = seen { (systems, pasts) } else { (&no_systems, &no_pasts) };
        let variables = Variables::live(&self.inventory, systems, pasts);
        let (spec, mut findings) = variables.spec();
        // A live cluster passes through an even number of members as it grows and shrinks.
        let is_even = |finding: &Finding| finding.id == "inventory.etcd-even";
        let may_pass = |finding: Finding| {
            is_even(&finding)
                || rules::may_be_running(&finding)
                || !rules::waive(finding, &self.args.ignore).is_error()
        };
        let is_sound = findings.clone().into_iter().all(may_pass);
        if matches!(seen, Seen::NothingYet) && is_sound {
            findings.retain(|finding| !is_even(finding));
        } else if !pasts.is_empty() {
            let soften = |finding: Finding| {
                if is_even(&finding) { finding.at_most(Severity::Warning) } else { finding }
            };
            findings = findings.into_iter().map(soften).collect();
        }
        if systems.is_empty() {
            findings.extend(variables.access(&AccessDefaults::default()).1);
            findings.extend(self.unsupported_escalation());
            findings.extend(self.idle_waivers(&findings));
        }
        self.output.hide(variables.resolver.secrets());
        if needs == Needs::Layout {
            findings.retain(rules::unsettles_layout);
        }
        // Only the hosts can tell whether these stand, so they are shown early only beside other errors.
        let stands = |finding: Finding| {
            !rules::may_be_running(&finding) && rules::waive(finding, &self.args.ignore).is_error()
        };
        if needs != Needs::Offline && !findings.clone().into_iter().any(stands) {
            findings.retain(|finding| !rules::may_be_running(finding));
        }
        let explain = |finding: Finding| match rules::may_be_running(&finding) {
            true => finding.with("note", "`check` and `apply` accept this on a cluster that runs it already"),
            false => finding,
        };
        let findings = findings.into_iter().map(explain).collect();
        self.judge(findings, Exit::Usage)?;
        let spec = self.for_this_run(spec.ok_or(Exit::Usage)?);
        if spec.bundle.is_some() && needs != Needs::Layout {
            self.judge(spec.unfit_for_bundle().into_iter().collect(), Exit::Usage)?;
        }
        Ok(spec)
    }

    /// The spec that the facts of some hosts give, unless it needs those of others. Its faults are left to `spec`.
    pub fn foresee(&self, facts: &Facts) -> Option<Spec> {
        let (spec, findings) = Variables::live(&self.inventory, &facts.systems, &facts.pasts).spec();
        let is_whole = findings.into_iter().all(|finding| finding.id != "inventory.fact-missing");
        spec.filter(|_| is_whole).map(|spec| self.for_this_run(spec))
    }

    fn for_this_run(&self, mut spec: Spec) -> Spec {
        if let Some(overrule) = self.course.overrule {
            spec.hosts.iter_mut().for_each(|host| overrule(Arc::make_mut(&mut host.settings)));
        }
        Spec { bundle: self.bundle.clone(), ..spec }
    }
}
