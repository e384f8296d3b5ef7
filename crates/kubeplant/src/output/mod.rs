//! Everything that is printed: for a terminal, for a pipe, or as JSON. Results and progress go to standard
//! output; findings in text go to standard error, as a compiler's do.

mod crowds;
mod finding;
mod plan;
mod progress;
mod secrets;
mod timeline;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use kubeplant_core::Finding;
use serde_json::{Value, json};

use self::secrets::Secrets;
use self::timeline::{Span, Timeline};
use crate::Exit;
use crate::cli::Format;

pub struct Output {
    json: bool,
    verbose: bool,
    began: Instant,
    /// The lines at the foot of a terminal that say what is going on.
    live: RefCell<Option<ProgressBar>>,
    secrets: RefCell<Secrets>,
    /// The inventory is read more than once, and each finding is said only once.
    said: RefCell<HashSet<Finding>>,
    changed: Cell<usize>,
    /// Whether an action that changes a host has begun.
    touched: Cell<bool>,
    conclusion: RefCell<Option<String>>,
    timeline: RefCell<Timeline>,
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn seconds(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}

impl Output {
    pub fn new(format: Format, verbose: bool) -> Output {
        let (live, secrets, said, changed, touched, conclusion, timeline) = Default::default();
        Output {
            json: format == Format::Json,
            verbose,
            began: Instant::now(),
            live,
            secrets,
            said,
            changed,
            touched,
            conclusion,
            timeline,
        }
    }

    /// A reader that has gone away must not stop a run halfway, so a failed write is dropped.
    fn write(&self, mut stream: impl Write, text: &str) {
        let mut write = || stream.write_all(text.as_bytes()).and_then(|()| stream.flush()).ok();
        match &*self.live.borrow() {
            Some(bar) => bar.suspend(write),
            None => write(),
        };
    }

    fn line(&self, line: impl std::fmt::Display) {
        self.write(std::io::stdout(), &format!("{line}\n"));
    }

    /// From now on, these texts are masked wherever they would show.
    pub fn hide(&self, secrets: impl IntoIterator<Item = String>) {
        self.secrets.borrow_mut().add(secrets);
    }

    pub fn safe(&self, text: &str) -> String {
        self.secrets.borrow().mask(text)
    }

    fn is_live(&self) -> bool {
        !self.json && std::io::stdout().is_terminal() && std::io::stderr().is_terminal()
    }

    fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    pub fn trace_to(&self, path: &Path) -> crate::Outcome {
        let file = timeline::create(path).map_err(|error| {
            let message = format!("cannot write the trace to {}: {error}", path.display());
            self.reject(Finding::error("usage.unwritable", message).fix("name another file"))
        })?;
        self.timeline.borrow_mut().file = Some(file);
        Ok(())
    }

    /// Begins a phase of the command.
    pub fn busy(&self, text: &str) {
        self.timeline.borrow_mut().turn(Some(&self.safe(text)), self.now());
        self.show_live(text);
    }

    /// Says, in a terminal, what is being waited for.
    fn show_live(&self, text: &str) {
        if !self.is_live() {
            return;
        }
        let mut live = self.live.borrow_mut();
        let bar = live.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {elapsed:>3}  {msg}")
                .unwrap_or_else(|_| ProgressStyle::default_spinner());
            let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr_with_hz(10))
                .with_style(style)
                .with_elapsed(self.began.elapsed());
            bar.enable_steady_tick(Duration::from_millis(200));
            bar
        });
        bar.set_message(text.to_owned());
    }

    pub fn idle(&self) {
        self.timeline.borrow_mut().turn(None, self.now());
        if let Some(bar) = self.live.take() {
            bar.finish_and_clear();
        }
    }

    /// Sends whether the user said yes.
    pub fn ask(&self, question: &str, answer: tokio::sync::oneshot::Sender<bool>) {
        self.idle();
        self.write(std::io::stderr(), &format!("{question} Type yes to go on: "));
        tokio::task::spawn_blocking(|| {
            let line = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
            answer.send(["yes", "y"].contains(&line.trim().to_lowercase().as_str()))
        });
    }

    /// A command's result, as it is: it may be the very secret that was asked for.
    pub fn document(&self, text: &str, json: impl FnOnce() -> Value) {
        self.idle();
        if self.json { self.line(json()) } else { self.write(std::io::stdout(), text) }
    }

    pub fn table(&self, columns: &[&str], rows: &[Value]) {
        if self.json {
            return rows.iter().for_each(|row| self.line(row));
        }
        let cell = |value: &Value| match value {
            Value::Array(items) => items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(","),
            other => other.as_str().unwrap_or("-").to_owned(),
        };
        let header: Vec<String> = columns.iter().map(|column| column.to_uppercase()).collect();
        let lines: Vec<Vec<String>> = [header]
            .into_iter()
            .chain(rows.iter().map(|row| columns.iter().map(|column| cell(&row[column])).collect()))
            .collect();
        let widths: Vec<usize> = (0..columns.len())
            .map(|column| lines.iter().map(|line| line[column].len()).max().unwrap_or(0))
            .collect();
        for line in &lines {
            self.line(
                line.iter()
                    .zip(&widths)
                    .map(|(text, width)| format!("{text:width$}  "))
                    .collect::<String>()
                    .trim_end(),
            );
        }
    }

    /// The status of a run that cannot go on.
    pub fn failure(&self) -> Exit {
        if self.touched.get() { Exit::Failed } else { Exit::Refused }
    }

    pub fn stop(&self, finding: Finding) -> Exit {
        self.finding(finding);
        self.failure()
    }

    pub fn reject(&self, finding: Finding) -> Exit {
        self.finding(finding);
        Exit::Usage
    }

    pub fn changed(&self) -> usize {
        self.changed.get()
    }

    /// Sets the closing line.
    pub fn conclude(&self, text: impl Into<String>) {
        self.conclusion.replace(Some(text.into()));
    }

    pub fn summary(&self, exit: Exit) {
        self.idle();
        let (elapsed, timeline) = (self.now(), self.timeline.take());
        if let Some(Err(error)) = timeline.file.as_ref().map(|file| timeline.write(file)) {
            self.finding(Finding::warning("usage.unwritable", format!("cannot write the trace: {error}")));
        }
        if let Some(line) = timeline.closing_line().filter(|_| !self.json && exit == Exit::Done) {
            self.line(console::style(line).dim());
        }
        match (exit, self.conclusion.take()) {
            _ if self.json => {
                let mut summary = json!({"type": "summary", "ok": exit == Exit::Done, "changed": self.changed(), "seconds": seconds(elapsed)});
                let part = |span: &Span| json!({"host": span.host, "name": span.name, "seconds": seconds(span.seconds())});
                let path: Vec<Value> = timeline.critical_path().into_iter().map(part).collect();
                if !path.is_empty() {
                    summary["critical_path"] = path.into();
                }
                self.line(summary);
            }
            (Exit::Refused | Exit::Failed, Some(conclusion)) => {
                self.write(std::io::stderr(), &format!("{conclusion} ({elapsed:.1} s)\n"))
            }
            (Exit::Refused, _) => self.write(std::io::stderr(), "No host was changed.\n"),
            (Exit::Failed, _) => {
                self.write(
                    std::io::stderr(),
                    &format!(
                        "Stopped after changes in {}. ({elapsed:.1} s)\n",
                        count(self.changed(), "step")
                    ),
                );
            }
            (_, Some(conclusion)) => self.line(format!("{conclusion} ({elapsed:.1} s)")),
            (_, None) => {}
        }
    }
}
