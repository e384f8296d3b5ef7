//! A plan, with diffs. Hosts with the same step share its lines.

use std::collections::HashMap;

use console::style;
use kubeplant_core::layout::{FIREWALL_SCRIPT, STATE_DIR};
use kubeplant_core::plan::{Action, Content, Plan, Step};
use kubeplant_core::render::HEADER;
use serde_json::json;
use similar::TextDiff;

use super::Output;
use super::crowds::{self, Crowds};

impl Output {
    /// The result of `plan`.
    pub fn plan(&self, plan: &Plan) {
        self.changed.set(plan.changes());
        if !self.json {
            return self
                .plan_text(plan, true)
                .into_iter()
                .for_each(|text| self.write(std::io::stdout(), &text));
        }
        for step in &plan.steps {
            let diffs: String = step.actions.iter().filter_map(|action| self.diff(action, true)).collect();
            let actions: Vec<String> =
                step.actions.iter().filter_map(Action::describe).map(|text| self.safe(&text)).collect();
            let name = self.safe(&step.name);
            self.line(json!({"type": "step", "host": step.host, "name": name, "changed": step.changes(), "seconds": 0.0, "actions": actions, "diff": diffs}));
        }
    }

    /// What a command shows before it asks. New files are only named.
    pub fn preview(&self, plan: &Plan) {
        self.idle();
        for text in self.plan_text(plan, self.verbose) {
            if self.json {
                self.write(std::io::stderr(), &text)
            } else {
                self.write(std::io::stdout(), &text)
            }
        }
    }

    fn plan_text(&self, plan: &Plan, new_files: bool) -> Vec<String> {
        let mut groups: Vec<(&str, String, Vec<&str>)> = Vec::new();
        let mut positions = HashMap::new();
        let crowds = Crowds::of(plan);
        // For a step that differs on each of a crowd of hosts: where the first is, and how many follow.
        let mut unlike: HashMap<&str, (usize, usize)> = HashMap::new();
        for step in &plan.steps {
            if !self.verbose && crowds.has(step) && step.name != crowds::common_name(step) {
                let (_, more) = unlike
                    .entry(crowds::common_name(step))
                    .and_modify(|(_, more)| *more += 1)
                    .or_insert((groups.len(), 0));
                if *more > 0 {
                    continue;
                }
            }
            let body = self.step_text(step, new_files);
            if !body.is_empty() {
                let position = *positions.entry((&step.name, body.clone())).or_insert(groups.len());
                if position == groups.len() {
                    groups.push((&step.name, body, Vec::new()));
                }
                groups[position].2.push(&step.host);
            }
        }
        for (position, more) in unlike.into_values() {
            if let Some((_, body, _)) = groups.get_mut(position) {
                *body += &format!("  {more} more hosts have such a step; -v shows each\n");
            }
        }
        let group = |(name, body, hosts): (&str, String, Vec<&str>)| {
            let hosts = if self.verbose { hosts.join(", ") } else { crowds::hosts(&hosts) };
            format!("{}: {}\n{body}", style(hosts).bold(), self.safe(name))
        };
        let more = plan.partial.then(|| {
            "More may follow: it can be planned only once these steps are done and the API server answers.\n".to_owned()
        });
        groups.into_iter().map(group).chain(more).collect()
    }

    fn step_text(&self, step: &Step, new_files: bool) -> String {
        let mut text = String::new();
        for action in &step.actions {
            text.extend(action.describe().map(|line| format!("  {}\n", self.safe(&line))));
            for line in self.diff(action, new_files).iter().flat_map(|diff| diff.lines().skip(2)) {
                let line = match line.chars().next() {
                    Some('+') => style(line).green(),
                    Some('-') => style(line).red(),
                    _ => style(line).dim(),
                };
                text += &format!("    {line}\n");
            }
        }
        text
    }

    fn diff(&self, action: &Action, new_files: bool) -> Option<String> {
        let Action::Write(file) = action else { return None };
        let is_shown = file.before.is_some() || if file.replaces { self.verbose } else { new_files };
        let is_record = file.path.starts_with(STATE_DIR) && file.path != FIREWALL_SCRIPT;
        if !matches!(file.content, Content::Text(_)) || !is_shown || (is_record && !self.verbose) {
            return None;
        }
        let Some((before, after)) = file.texts() else {
            return Some(format!("--- {0}\n+++ {0}\n(not shown: it holds a login)\n", file.path));
        };
        // The lines around ours in a file of the host's may hold its secrets, as fstab's do.
        let context = if after.contains(HEADER) { 2 } else { 0 };
        let diff = TextDiff::from_lines(before, after)
            .unified_diff()
            .context_radius(context)
            .header(&file.path, &file.path)
            .to_string();
        Some(self.safe(&diff))
    }
}
