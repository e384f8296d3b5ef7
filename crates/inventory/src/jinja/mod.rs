//! Jinja as ansible-core 2.18 runs it.
//!
//! Inventories lean on Python showing through: `'%s' % x`, `list.append`, `None` and `True` in text,
//! and text that turns back into a list. So this is an interpreter over Python-like values.

mod args;
mod ast;
mod eval;
mod expression;
mod fault;
mod filters;
mod format;
mod lexer;
mod methods;
mod operators;
mod parser;
mod random;
mod regex;
mod render;
mod tests;
mod version;

use std::sync::{Arc, OnceLock};

pub use args::Args;
pub use ast::Macro;
pub use fault::{Fault, Kind, Res, fail};
pub use filters::{base64_decode, files_matching, flatten, range};
pub use format::percent;
pub use random::Random;
pub use regex::Regexes;

use crate::data::Val;
use crate::diagnostic::Origin;
use crate::limits;

/// Whose variables a template sees.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct View {
    pub host: usize,
    /// A task sees role defaults and `hostvars`; a variable read through `hostvars` sees neither.
    pub in_task: bool,
}

/// The world outside a template.
pub trait Context {
    /// A variable's value, which is [`Val::Undefined`] if it is not set.
    fn variable(&mut self, view: View, name: &str) -> Res<Val>;
    /// As `hostvars[host][name]`.
    fn host_variable(&mut self, view: View, name: &str) -> Res<Val>;
    fn names(&mut self, view: View) -> Vec<Val>;
    fn host(&self, name: &str) -> Option<View>;
    fn hosts(&self) -> Vec<Val>;
    /// Runs a lookup. Terms that the user wrote as literals are marked, as they may be templates.
    fn lookup(&mut self, view: View, name: &str, args: &Args, literal: &[bool]) -> Res<Vec<Val>>;
    fn regexes(&self) -> &Regexes;
    fn budget(&mut self) -> &mut Budget;
}

/// What is left of the limits while one variable is evaluated.
#[derive(Default)]
pub struct Budget {
    steps: usize,
    depth: usize,
}

impl Budget {
    pub fn spend(&mut self, steps: usize) -> Res<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > limits::STEPS {
            Err(Fault::limit(format!("takes more than {} steps", limits::STEPS)))
        } else {
            Ok(())
        }
    }

    pub fn enter(&mut self) -> Res<()> {
        if self.depth == limits::EVALUATION_DEPTH {
            return Err(Fault::limit(format!("nests more than {} expressions", limits::EVALUATION_DEPTH)));
        }
        self.spend(1)?;
        self.depth += 1;
        Ok(())
    }

    pub fn leave(&mut self) {
        self.depth -= 1;
    }
}

/// How a template's output becomes a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// It is text, unless it reads as a list, a mapping, `True` or `False`.
    Classic,
    /// `jinja2_native`: any Python literal counts.
    Native,
}

/// A template's text, parsed on first use.
pub struct Template {
    pub text: Arc<str>,
    pub origin: Option<Origin>,
    /// In a variable, a backslash inside `{{ }}` is just a backslash. In a file it escapes.
    in_file: bool,
    parsed: OnceLock<Res<ast::Parsed>>,
}

impl Template {
    pub fn detect(text: &str) -> bool {
        text.match_indices('{').any(|(at, _)| text[at + 1..].starts_with(['{', '%', '#']))
    }

    pub fn new(text: &str, origin: Option<&Origin>) -> Template {
        Template { text: text.into(), origin: origin.cloned(), in_file: false, parsed: OnceLock::new() }
    }

    pub fn from_file(text: &str) -> Template {
        Template { in_file: true, ..Template::new(text, None) }
    }

    /// The name, if the template is `{{ name }}` and nothing else.
    pub fn lone_name(&self) -> Option<&str> {
        let text = self.text.strip_suffix('\n').unwrap_or(&self.text);
        let name = text.strip_prefix("{{")?.strip_suffix("}}")?.trim();
        name.chars().all(|c| c.is_alphanumeric() || c == '_').then_some(name)
    }

    pub fn render(
        &self,
        context: &mut dyn Context,
        view: View,
        mode: Mode,
        locals: &[(Val, Val)],
    ) -> Res<Val> {
        let parsed = self.parsed.get_or_init(|| parser::parse(lexer::tokens(&self.text, self.in_file)?));
        let value = render::run(parsed.as_ref().map_err(Fault::clone)?, context, view, mode, locals)?;
        // Jinja drops a final line break, and Ansible puts it back.
        let breaks = |text: &str| text.len() - text.trim_end_matches('\n').len();
        Ok(match value.as_str() {
            Some(text) if breaks(text) < breaks(&self.text) => {
                format!("{text}{}", "\n".repeat(breaks(&self.text) - breaks(text))).into()
            }
            _ => value,
        })
    }
}
