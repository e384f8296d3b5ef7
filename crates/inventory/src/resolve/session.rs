//! One question to the resolver, with the variables that it leads through.

use std::sync::{Arc, OnceLock};

use super::{Resolved, Resolver, default, lock, magic};
use crate::data::Val;
use crate::diagnostic::{Diagnostic, Origin, TEMPLATE};
use crate::jinja::{Args, Budget, Context, Fault, Kind, Mode, Regexes, Res, Template, View};
use crate::limits;
use crate::secret::{Secrets, can_be_secret};
use crate::vars::Var;
use crate::written::Written;

/// What went into a value.
#[derive(Clone, Copy, Default)]
pub struct Taint {
    /// Anything of the host's own but its platform.
    pub per_host: bool,
    pub platform: bool,
    pub facts: bool,
    pub secret: bool,
    /// Text from a host, a lookup or `!unsafe`, which must never run as a template.
    pub untrusted: bool,
}

impl Taint {
    /// Whether the value may differ within a class.
    pub fn varies(self) -> bool {
        self.per_host || self.platform
    }
}

pub struct Outcome {
    /// `None` when the variable is not set.
    pub result: Res<Option<Val>>,
    pub taint: Taint,
    /// Some part of the value is secret by its key or its form.
    pub holds_secret: bool,
    /// The value was written out, and is no template's result.
    pub literal: bool,
    pub written: Option<Written>,
    pub origin: Option<Origin>,
    pub(super) resolved: OnceLock<Arc<Resolved>>,
    pub(super) reported: OnceLock<Box<Diagnostic>>,
}

impl Outcome {
    pub(super) fn new(result: Res<Option<Val>>, taint: Taint) -> Outcome {
        let (resolved, reported) = (OnceLock::new(), OnceLock::new());
        Outcome {
            result,
            taint,
            holds_secret: false,
            literal: true,
            written: None,
            origin: None,
            resolved,
            reported,
        }
    }
}

struct Frame {
    view: View,
    name: Arc<str>,
    origin: Option<Origin>,
}

pub struct Session<'r, 'a> {
    pub resolver: &'r Resolver<'a>,
    /// The variables under evaluation, outermost first.
    stack: Vec<Frame>,
    /// That of the innermost of them.
    pub taint: Taint,
    budget: Budget,
}

impl<'r, 'a> Session<'r, 'a> {
    pub fn new(resolver: &'r Resolver<'a>) -> Self {
        Session { resolver, stack: Vec::new(), taint: Taint::default(), budget: Budget::default() }
    }

    pub fn top(mut self, view: View, name: &str) -> Arc<Outcome> {
        let outcome = self.outcome(view, name);
        if outcome.result.as_ref().is_ok_and(|value| value.as_ref().is_some_and(|value| value.meta().lazy)) {
            // `hostvars` and `vars` exist only inside templates.
            return Arc::new(Outcome::new(Ok(None), outcome.taint));
        }
        outcome
    }

    pub fn outcome(&mut self, view: View, name: &str) -> Arc<Outcome> {
        self.remembered(view, usize::from(view.in_task), name, Self::compute)
    }

    /// A variable as a template sees it, which is with the implied defaults.
    fn seen(&mut self, view: View, name: &str) -> Arc<Outcome> {
        let outcome = self.outcome(view, name);
        let implied = || self.resolver.implied(view).is_some_and(|implied| implied.contains_key(name));
        match outcome.result {
            Ok(None) if implied() => self.remembered(view, 2, name, Self::imply),
            _ => outcome,
        }
    }

    fn imply(&mut self, view: View, name: &Arc<str>) -> Outcome {
        match self.resolver.implied(view).and_then(|implied| implied.get(&**name)?.as_ref()) {
            Some(text) => self.evaluate(
                view,
                name,
                Var { named_secret: false, ..default(name, text) },
                Taint::default(),
            ),
            None => {
                let message = format!("`{name}` has a default in Kubespray that kubeplant does not provide");
                Outcome::new(Err(Fault::new(Kind::Withheld, message)), Taint::default())
            }
        }
    }

    /// `side` is the part of a [`Memo`](super::Memo) that keeps the outcome.
    fn remembered(
        &mut self,
        view: View,
        side: usize,
        name: &str,
        compute: fn(&mut Self, View, &Arc<str>) -> Outcome,
    ) -> Arc<Outcome> {
        let resolver = self.resolver;
        let memos = [&resolver.class_of(view.host).memo, &resolver.hosts[view.host].1];
        if let Some(known) = memos.iter().find_map(|memo| lock(memo)[side].get(name).cloned()) {
            return known;
        }
        if let Some(start) = self.stack.iter().position(|frame| frame.view == view && &*frame.name == name) {
            // The loop may run through a variable that only this host has in this form.
            let taint = Taint { per_host: true, ..Taint::default() };
            return Arc::new(Outcome::new(Err(cycle(&self.stack[start..]).into()), taint));
        }
        let name = Arc::from(name);
        let outcome = Arc::new(compute(self, view, &name));
        // A limit may have been reached only because of what led here.
        if !self.stack.is_empty() && outcome.result.as_ref().is_err_and(|fault| fault.kind() == Kind::Limit) {
            return outcome;
        }
        lock(memos[usize::from(outcome.taint.varies())])[side].entry(name).or_insert(outcome).clone()
    }

    fn compute(&mut self, view: View, name: &Arc<str>) -> Outcome {
        let resolver = self.resolver;
        let mut taint = Taint::default();
        if let Some(value) = magic::own(resolver, view, name, &mut taint) {
            return Outcome::new(Ok(Some(value)), taint);
        }
        if !resolver.inventory.extra.contains_key(name) {
            if let Some(fact) = magic::fact(resolver, view, name, &mut taint) {
                return Outcome::new(Ok(Some(fact)), taint);
            }
            taint.per_host |= resolver.host_vars(view.host).is_some_and(|vars| vars.contains_key(name));
        } else if resolver.inventory.config.merge_hashes {
            taint.per_host = true;
        }
        match resolver.definition(view, name) {
            Some(var) => self.evaluate(view, name, var, taint),
            None => Outcome::new(Ok(None), Taint { facts: magic::is_fact(name), ..taint }),
        }
    }

    fn evaluate(&mut self, view: View, name: &Arc<str>, var: Var, taint: Taint) -> Outcome {
        if self.stack.len() == limits::CHAIN {
            let fault = Fault::limit(format!("leads through more than {} variables", limits::CHAIN));
            return Outcome::new(Err(fault), taint);
        }
        self.stack.push(Frame { view, name: name.clone(), origin: var.origin.clone() });
        let outer = std::mem::replace(&mut self.taint, Taint { secret: var.vaulted, ..taint });
        let result = self.render(view, &var.value);
        let written = match &var.value {
            Val::Template(template) if result.is_ok() => {
                template.lone_name().and_then(|other| self.seen(view, other).written.clone())
            }
            _ => var.written,
        };
        let mut taint = std::mem::replace(&mut self.taint, outer);
        self.stack.pop();

        let mut found = Secrets::default();
        taint.secret |= var.named_secret && result.as_ref().map_or(true, can_be_secret);
        let whole = var.vaulted || var.named_secret;
        let holds_secret = result.as_ref().is_ok_and(|value| found.gather(value, whole));
        if holds_secret {
            lock(&self.resolver.secrets).absorb(found);
        }
        let result = result.map(Some).map_err(|fault| fault.through(name, var.origin.as_ref()));
        Outcome {
            holds_secret,
            literal: !var.value.meta().raw,
            written,
            origin: var.origin,
            ..Outcome::new(result, taint)
        }
    }

    /// Replaces the templates and the encrypted text in a value. Keys stay as they are.
    pub fn render(&mut self, view: View, value: &Val) -> Res<Val> {
        if !value.meta().raw {
            return Ok(value.clone());
        }
        self.budget.enter()?;
        let result = match value {
            Val::Template(template) => self.template(view, template),
            Val::Sealed(sealed) => {
                sealed.open(&self.resolver.inventory.keyring).map_err(Fault::from).map(|text| {
                    self.note_secret(&text);
                    Val::Str(text)
                })
            }
            Val::List(list) | Val::Tuple(list) => {
                list.read().iter().map(|item| self.render(view, item)).collect::<Res<Vec<_>>>().map(Val::list)
            }
            Val::Dict(dict) => {
                let entry = |(key, value): (&Val, &Val)| Ok((key.clone(), self.render(view, value)?));
                dict.read().iter().map(entry).collect::<Res<Vec<_>>>().map(Val::dict)
            }
            untrusted => {
                self.taint.untrusted = true;
                Ok(untrusted.text().into_owned().into())
            }
        };
        self.budget.leave();
        match result.as_ref().map(Val::meta) {
            Ok(meta) if meta.weight > limits::VALUE_BYTES => Err(Fault::too_large()),
            Ok(meta) if meta.depth > limits::DEPTH => Err(Fault::too_deep()),
            _ => result,
        }
    }

    pub fn note_secret(&mut self, text: &str) {
        self.taint.secret = true;
        lock(&self.resolver.secrets).add(text);
    }

    pub fn mode(&self) -> Mode {
        if self.resolver.inventory.config.jinja2_native { Mode::Native } else { Mode::Classic }
    }

    /// Renders one template. Text that is made from a secret is a secret too.
    fn template(&mut self, view: View, template: &Template) -> Res<Val> {
        let secret_before = std::mem::take(&mut self.taint.secret);
        let mode = self.mode();
        let result = self.lone(view, template).unwrap_or_else(|| template.render(self, view, mode, &[]));
        if let Some(text) = result.as_ref().ok().and_then(Val::as_str).filter(|_| self.taint.secret) {
            self.note_secret(text);
        }
        let result =
            result.map_err(|fault| if self.taint.secret { fault.discreet(&template.text) } else { fault });
        self.taint.secret |= secret_before;
        result.map_err(|fault| match (self.stack.last(), &template.origin) {
            (Some(frame), Some(origin)) if frame.origin.is_some() => fault.through(&frame.name, Some(origin)),
            _ => fault,
        })
    }

    /// `{{ name }}` keeps a number or a null that was written out. Anything else goes through text.
    fn lone(&mut self, view: View, template: &Template) -> Option<Res<Val>> {
        let other = self.seen(view, template.lone_name()?);
        self.absorb(&other, true);
        match &other.result {
            Ok(Some(value @ (Val::None | Val::Int(_) | Val::Float(_)))) if other.literal => {
                Some(Ok(value.clone()))
            }
            Ok(_) => None,
            Err(fault) => Some(Err(fault.clone())),
        }
    }

    /// Another host's variable is the same whichever host asks for it.
    fn absorb(&mut self, outcome: &Outcome, own_host: bool) {
        self.taint.per_host |= own_host && outcome.taint.per_host;
        self.taint.platform |= own_host && outcome.taint.platform;
        self.taint.facts |= outcome.taint.facts;
        self.taint.secret |= outcome.taint.secret || outcome.holds_secret;
        self.taint.untrusted |= outcome.taint.untrusted;
    }

    /// `None` when the variable is not set. A variable that needs an undefined one is undefined.
    fn read(&mut self, view: View, name: &str, own_host: bool) -> Res<Option<Val>> {
        let outcome = self.seen(view, name);
        self.absorb(&outcome, own_host);
        match &outcome.result {
            Err(fault) if fault.is_undefined() => Ok(Some(Val::Undefined(fault.clone()))),
            result => result.clone(),
        }
    }

    /// A task has the connection variables under their old and new names, set or not.
    fn connection(&mut self, view: View, name: &str) -> Res<Option<Val>> {
        let Some((other, fallback)) = magic::connection(self.resolver, view, name).filter(|_| view.in_task)
        else {
            return Ok(None);
        };
        self.taint.per_host |= name.ends_with("_host");
        let busy = self.stack.iter().any(|frame| &*frame.name == other);
        Ok(if busy { None } else { self.read(view, other, true)?.or(fallback) })
    }
}

fn unset(name: &str, message: String) -> Val {
    Val::Undefined(match magic::is_fact(name) {
        true => Fault::new(Kind::Fact, format!("the fact `{name}` is not known")),
        false => Fault::new(Kind::Undefined, message),
    })
}

impl Context for Session<'_, '_> {
    fn variable(&mut self, view: View, name: &str) -> Res<Val> {
        let value = match self.read(view, name, true)? {
            None => self.connection(view, name)?,
            set => set,
        };
        Ok(value.unwrap_or_else(|| unset(name, format!("`{name}` is not set"))))
    }

    fn host_variable(&mut self, view: View, name: &str) -> Res<Val> {
        Ok(match self.read(view, name, view.in_task)? {
            None => unset(
                name,
                format!("the host `{}` has no `{name}`", magic::host_name(self.resolver, view.host)),
            ),
            // Through `hostvars`, Ansible hands over the template itself when it cannot fill it in.
            Some(Val::Undefined(fault)) if fault.kind() != Kind::Fact && !view.in_task => {
                let raw = self.resolver.definition(view, name).map(|var| var.value);
                raw.map_or(Ok(Val::Undefined(fault)), |raw| self.partly(view, &raw))?
            }
            Some(value) => value,
        })
    }

    fn names(&mut self, view: View) -> Vec<Val> {
        magic::names(self.resolver, view, &mut self.taint)
    }

    fn host(&self, name: &str) -> Option<View> {
        self.resolver.index(name).map(|host| View { host, in_task: false })
    }

    fn hosts(&self) -> Vec<Val> {
        self.resolver.inventory.graph.hosts.keys().cloned().map(Val::Str).collect()
    }

    fn lookup(&mut self, view: View, name: &str, args: &Args, literal: &[bool]) -> Res<Vec<Val>> {
        let mut args = args.clone();
        for (i, term) in args.positional.iter_mut().enumerate() {
            if let Some(text) =
                term.as_str().filter(|_| literal.get(i) == Some(&true) || !self.taint.untrusted)
            {
                *term = self.render(view, &Val::source(text, None))?;
            }
        }
        let found = self.run_lookup(view, name, &args);
        self.taint.untrusted = true;
        found
    }

    fn regexes(&self) -> &Regexes {
        &self.resolver.regexes
    }

    fn budget(&mut self) -> &mut Budget {
        &mut self.budget
    }
}

impl Session<'_, '_> {
    /// Renders what can be rendered, and leaves the other templates as text.
    fn partly(&mut self, view: View, raw: &Val) -> Res<Val> {
        let Taint { per_host, platform, .. } = self.taint;
        let value = match raw {
            Val::List(list) | Val::Tuple(list) => {
                Val::list(list.read().iter().map(|item| self.partly(view, item)).collect::<Res<Vec<_>>>()?)
            }
            Val::Dict(dict) => {
                let entry = |(key, value): (&Val, &Val)| Ok((key.clone(), self.partly(view, value)?));
                Val::dict(dict.read().iter().map(entry).collect::<Res<Vec<_>>>()?)
            }
            _ => match self.render(view, raw) {
                Err(fault) if fault.is_undefined() => raw.text().into_owned().into(),
                result => result?,
            },
        };
        self.taint = Taint { per_host, platform, ..self.taint };
        Ok(value)
    }
}

/// The same diagnostic whichever of the variables was asked for.
fn cycle(frames: &[Frame]) -> Diagnostic {
    let first =
        (0..frames.len()).min_by_key(|i| (frames[*i].origin.is_none(), &frames[*i].origin)).unwrap_or(0);
    let names: Vec<String> =
        frames.iter().cycle().skip(first).take(frames.len() + 1).map(|f| format!("`{}`", f.name)).collect();
    let message = format!("a variable is defined through itself: {}", names.join(" -> "));
    let fix = "give one of them a value of its own; a variable cannot extend a weaker one of the same name";
    Diagnostic {
        origin: frames.get(first).and_then(|frame| frame.origin.clone()),
        ..Diagnostic::error(TEMPLATE, message, fix)
    }
}
