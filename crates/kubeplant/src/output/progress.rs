//! A run as it goes: a line for each finished step, and in a terminal the steps that are under way.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use console::style;
use kubeplant_core::plan::{Action, Plan};
use kubeplant_core::{Findings, Severity};
use kubeplant_engine::Event;
use serde_json::json;

use super::crowds::{Crowds, common_name};
use super::timeline::Span;
use super::{Output, seconds};

/// How many running steps a terminal shows: those that have run longest.
const SHOWN: usize = 6;
/// How often a long wait says, in a pipe, what it sees.
const REMINDER: Duration = Duration::from_secs(20);
const REDRAW: Duration = Duration::from_millis(100);

pub struct Progress<'a> {
    output: &'a Output,
    plan: &'a Plan,
    crowds: RefCell<Crowds<'a>>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    running: BTreeMap<usize, Running>,
    done: usize,
    spans: BTreeMap<usize, Span>,
    /// When each crowd last said what it waits for.
    reminded: HashMap<String, Instant>,
    drawn: Option<Instant>,
    /// Warnings are kept to the end, so that one finding speaks for all its hosts.
    findings: Findings,
}

struct Running {
    began: Instant,
    reminded: Instant,
    detail: String,
}

impl Output {
    pub fn progress<'a>(&'a self, plan: &'a Plan) -> Progress<'a> {
        self.idle();
        Progress { output: self, plan, crowds: Crowds::of(plan).into(), state: RefCell::default() }
    }
}

/// A run that is interrupted leaves its steps in the timeline too.
impl Drop for Progress<'_> {
    fn drop(&mut self) {
        let mut state = self.state.take();
        Vec::from_iter(state.running.keys().copied()).into_iter().for_each(|step| self.end(&mut state, step));
        self.output.timeline.borrow_mut().add_run(self.plan, state.spans);
    }
}

impl Progress<'_> {
    pub fn show(&self, event: Event) {
        let (output, state) = (self.output, &mut *self.state.borrow_mut());
        match event {
            Event::Began { step, action } => {
                output.touched.set(output.touched.get() || action.changes());
                let now = Instant::now();
                state
                    .running
                    .entry(step)
                    .or_insert(Running { began: now, reminded: now, detail: String::new() })
                    .detail
                    .clear();
                self.note(self.span(state, step), action);
                if let Some(text) = action.describe().filter(|_| output.verbose) {
                    self.aside(&self.plan.steps[step].host, &text);
                }
            }
            Event::Waiting { step, condition, saw } => {
                let Some(running) = state.running.get_mut(&step) else { return };
                running.detail =
                    format!("waiting until {condition}: {}", saw.lines().next().unwrap_or_default());
                if !output.is_live() && running.reminded.elapsed() > REMINDER {
                    running.reminded = Instant::now();
                    let name = common_name(&self.plan.steps[step]);
                    let is_said = state.reminded.get(name).is_some_and(|when| when.elapsed() < REMINDER);
                    if !is_said || !self.crowds.borrow().has(&self.plan.steps[step]) {
                        state.reminded.insert(name.into(), running.reminded);
                        self.aside(&self.plan.steps[step].host, &running.detail);
                    }
                }
            }
            Event::Done { step, changed, seconds } => {
                self.end(state, step);
                state.done += 1;
                output.changed.set(output.changed.get() + usize::from(changed));
                self.done(step, changed, seconds);
            }
            Event::Abandoned { step } => self.end(state, step),
            Event::GaveUp { host, why } => self.aside(host, &format!("going on without it: {why}")),
            Event::Question { question, answer } => return output.ask(question, answer),
            Event::Finding(finding) if finding.severity == Severity::Note => output.finding(finding),
            Event::Finding(finding) => state.findings.push(finding),
        }
        // With few steps under way, the next event may be long in coming.
        let is_due = state.running.len() <= SHOWN || state.drawn.is_none_or(|when| when.elapsed() > REDRAW);
        if is_due && output.is_live() {
            state.drawn = Some(Instant::now());
            output.show_live(&self.under_way(state));
        }
    }

    /// It begins when it is first asked for.
    fn span<'s>(&self, state: &'s mut State, position: usize) -> &'s mut Span {
        let (output, step) = (self.output, &self.plan.steps[position]);
        state.spans.entry(position).or_insert_with(|| Span {
            name: output.safe(&step.name),
            host: Some(step.host.clone()),
            began: output.now(),
            ..Span::default()
        })
    }

    fn note(&self, span: &mut Span, action: &Action) {
        let (output, now) = (self.output, self.output.now());
        if output.timeline.borrow().file.is_some() {
            span.actions
                .push((action.describe().map_or("keep a note".into(), |text| output.safe(&text)), now));
        }
    }

    fn end(&self, state: &mut State, step: usize) {
        state.running.remove(&step);
        let span = self.span(state, step);
        span.ended = self.output.now();
    }

    pub fn finish(self) {
        self.output.idle();
        let findings = std::mem::take(&mut self.state.borrow_mut().findings);
        findings.into_iter().for_each(|finding| self.output.finding(finding));
    }

    fn aside(&self, host: &str, text: &str) {
        let line = format!("{:>7.1} s  {:8}{host}: {}\n", self.output.now(), "", self.output.safe(text));
        if self.output.json {
            self.output.write(std::io::stderr(), &line)
        } else {
            self.output.write(std::io::stdout(), &line)
        }
    }

    fn done(&self, step: usize, changed: bool, took: f64) {
        let (output, step) = (self.output, &self.plan.steps[step]);
        if step.actions.iter().map(Action::describe).all(|text| text.is_none()) {
            return;
        }
        let name = output.safe(&step.name);
        if output.json {
            return output.line(json!({"type": "step", "host": step.host, "name": name, "changed": changed, "seconds": seconds(took)}));
        }
        let mark = if changed { style("changed").yellow() } else { style("ok     ").green() };
        let text = if output.verbose {
            Some(format!("{}: {name}", step.host))
        } else {
            self.crowds.borrow_mut().done(step)
        };
        if let Some(text) = text {
            output.line(format!("{:>7.1} s  {mark} {}", output.now(), output.safe(&text)));
        }
    }

    fn under_way(&self, state: &State) -> String {
        let width = usize::from(console::Term::stderr().size().1).saturating_sub(1);
        let mut running: Vec<_> = state.running.iter().collect();
        running.sort_by_key(|(_, running)| running.began);
        let mut text =
            format!("{} of {} steps done, {} under way", state.done, self.plan.steps.len(), running.len());
        for (step, running) in running.into_iter().take(SHOWN) {
            let step = &self.plan.steps[*step];
            let line = format!(
                "       {}: {}",
                step.host,
                if running.detail.is_empty() { &step.name } else { &running.detail }
            );
            text += &format!(
                "\n{}",
                style(console::truncate_str(&self.output.safe(&line), width, "...")).for_stderr().dim()
            );
        }
        text
    }
}
