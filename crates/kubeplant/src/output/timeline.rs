//! When each phase, step and action of a command ran: for `--trace`, and to name the critical path.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use kubeplant_core::plan::Plan;
use serde_json::{Value, json};

/// How every trace begins.
const OPENING: &str = r#"{"traceEvents":["#;
/// The process that stands for this machine.
const OPERATOR: &str = "kubeplant";
/// How many parts of the critical path the closing line names.
const NAMED: usize = 4;

/// Times are seconds since the command began.
#[derive(Clone, Default)]
pub struct Span {
    pub name: String,
    /// `None` for a phase on this machine.
    pub host: Option<String>,
    pub began: f64,
    pub ended: f64,
    pub is_critical: bool,
    /// Its actions, each with its start. One ends as the next begins.
    pub actions: Vec<(String, f64)>,
}

#[derive(Default)]
pub struct Timeline {
    spans: Vec<Span>,
    phase: Option<Span>,
    pub file: Option<File>,
}

/// Opens a file for a trace. It replaces only an earlier trace.
pub fn create(path: &Path) -> io::Result<File> {
    let mut head = Vec::new();
    if path.is_file() {
        File::open(path)?.take(OPENING.len() as u64).read_to_end(&mut head)?;
    }
    if !head.is_empty() && head != OPENING.as_bytes() {
        return Err(io::Error::new(io::ErrorKind::AlreadyExists, "it holds something other than a trace"));
    }
    File::create(path)
}

impl Timeline {
    /// Ends the phase that is under way, and begins the next, if any.
    pub fn turn(&mut self, next: Option<&str>, now: f64) {
        self.spans.extend(self.phase.take().map(|phase| Span { ended: now, ..phase }));
        self.phase =
            next.map(|name| Span { name: name.into(), began: now, is_critical: true, ..Span::default() });
    }

    /// Takes in the steps of one run, by their positions. The critical path leads back from the one that ended last,
    /// each time to the need that ended last.
    pub fn add_run(&mut self, plan: &Plan, mut steps: BTreeMap<usize, Span>) {
        let mut candidates: Vec<usize> = steps.keys().copied().collect();
        loop {
            let ends = candidates.iter().filter_map(|step| Some((*step, steps.get(step)?.ended)));
            let Some((last, _)) = ends.max_by(|a, b| a.1.total_cmp(&b.1)) else { break };
            steps.entry(last).and_modify(|span| span.is_critical = true);
            candidates.clone_from(&plan.steps[last].needs);
        }
        self.spans.extend(steps.into_values());
        self.spans.sort_by(|a, b| a.began.total_cmp(&b.began));
    }

    /// Empty unless a step has run.
    pub fn critical_path(&self) -> Vec<&Span> {
        let has_steps = self.spans.iter().any(|span| span.host.is_some());
        self.spans.iter().filter(|span| span.is_critical && has_steps).collect()
    }

    /// The longest parts of the critical path, in their order.
    pub fn closing_line(&self) -> Option<String> {
        let mut path = self.critical_path();
        path.sort_by(|a, b| b.seconds().total_cmp(&a.seconds()));
        let rest = path.split_off(path.len().min(NAMED));
        path.sort_by(|a, b| a.began.total_cmp(&b.began));
        let part = |span: &&Span| {
            let place = span.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
            format!("{}{place} ({:.1} s)", span.name, span.seconds())
        };
        let rest_seconds: f64 = rest.iter().map(|span| span.seconds()).sum();
        let rest = (!rest.is_empty()).then(|| format!("{} more ({rest_seconds:.1} s)", rest.len()));
        let parts: Vec<String> = path.iter().map(part).chain(rest).collect();
        (!parts.is_empty()).then(|| format!("Critical path: {}.", parts.join("; ")))
    }

    /// Writes Chrome's trace event format, with a process for each host and a thread for each step that runs at once.
    pub fn write(&self, to: impl Write) -> io::Result<()> {
        let mut to = BufWriter::new(to);
        let hosts: BTreeSet<&str> = self.spans.iter().filter_map(|span| span.host.as_deref()).collect();
        let hosts: BTreeMap<&str, usize> = hosts.into_iter().zip(2..).collect();
        let name = |name: &str, pid: usize| json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}});
        write!(to, "{OPENING}{}", name(OPERATOR, 1))?;
        hosts.iter().try_for_each(|(host, pid)| write!(to, ",\n{}", name(host, *pid)))?;
        let mut lanes: BTreeMap<usize, Vec<f64>> = BTreeMap::new();
        for span in &self.spans {
            let pid = span.host.as_deref().map_or(1, |host| hosts[host]);
            let free_from = lanes.entry(pid).or_default();
            let lane = free_from.iter().position(|from| *from <= span.began).unwrap_or(free_from.len());
            free_from.resize(free_from.len().max(lane + 1), 0.0);
            free_from[lane] = span.ended;
            span.events(pid, pid * 1000 + lane).try_for_each(|event| write!(to, ",\n{event}"))?;
        }
        writeln!(to, r#"],"otherData":{{"version":1}}}}"#)?;
        to.flush()
    }
}

impl Span {
    pub fn seconds(&self) -> f64 {
        self.ended - self.began
    }

    fn events(&self, pid: usize, tid: usize) -> impl Iterator<Item = Value> {
        let event = move |name: &str, kind: &str, began: f64, ended: f64| {
            let [began, ended] = [began, ended].map(|seconds| (seconds * 1e6) as u64);
            json!({"ph": "X", "name": name, "cat": kind, "pid": pid, "tid": tid, "ts": began, "dur": ended - began,
                   "args": {"critical": self.is_critical}})
        };
        let ends = self.actions.iter().skip(1).map(|(_, began)| *began).chain([self.ended]);
        let actions = self
            .actions
            .iter()
            .zip(ends)
            .map(move |((name, began), ended)| event(name, "action", *began, ended));
        let kind = if self.host.is_some() { "step" } else { "phase" };
        [event(&self.name, kind, self.began, self.ended)].into_iter().chain(actions)
    }
}

#[cfg(test)]
mod tests {
    use kubeplant_core::plan::Step;

    use super::*;

    /// `c` waits for `a` and `b`, which overlap on one host. `d` is long, and holds nothing up.
    fn timeline() -> Timeline {
        let runs = [
            ("a", vec![], 1.0, 2.0),
            ("b", vec![], 1.0, 4.0),
            ("c", vec![0, 1], 4.0, 9.0),
            ("d", vec![], 1.0, 8.0),
        ];
        let (mut timeline, mut plan, mut spans) = (Timeline::default(), Plan::default(), BTreeMap::new());
        timeline.turn(Some("looking"), 0.0);
        timeline.turn(None, 1.0);
        assert_eq!(timeline.closing_line(), None);
        for (name, needs, began, ended) in runs {
            let span = Span { name: name.into(), host: Some("h".into()), began, ended, ..Span::default() };
            spans.insert(plan.steps.len(), span);
            plan.steps.push(Step {
                host: "h".into(),
                name: name.into(),
                part: Default::default(),
                needs,
                actions: vec![],
            });
        }
        timeline.add_run(&plan, spans);
        timeline
    }

    #[test]
    fn the_critical_path_follows_the_needs_that_ended_last() {
        let line = "Critical path: looking (1.0 s); b on h (3.0 s); c on h (5.0 s).";
        assert_eq!(timeline().closing_line().unwrap(), line);
    }

    #[test]
    fn steps_that_overlap_get_threads_of_their_own() {
        let mut bytes = Vec::new();
        timeline().write(&mut bytes).unwrap();
        let trace: Value = serde_json::from_slice(&bytes).unwrap();
        let steps = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == "step");
        let lanes: Vec<_> =
            steps.map(|event| format!("{}{}", event["name"].as_str().unwrap(), event["tid"])).collect();
        assert_eq!(lanes, ["a2000", "b2001", "d2002", "c2000"]);
    }
}
