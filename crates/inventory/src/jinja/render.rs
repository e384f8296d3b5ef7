//! Runs statements, and turns their output into a value.

use super::args::room;
use super::ast::{Loop, Macro, Name, Parsed, Statement, Target};
use super::{Args, Context, Fault, Kind, Mode, Res, View, fail};
use crate::data::{List, Val, literal};

pub struct Render<'a> {
    pub context: &'a mut dyn Context,
    pub view: View,
    mode: Mode,
    /// The names that the template has set. The innermost scope starts at `scope`.
    locals: Vec<(Name, Val)>,
    scope: usize,
    /// In a template that changes values, its own copies of the variables that it has read.
    pub copies: Option<Vec<(Name, Val)>>,
}

pub fn run(
    parsed: &Parsed,
    context: &mut dyn Context,
    view: View,
    mode: Mode,
    locals: &[(Val, Val)],
) -> Res<Val> {
    let locals = locals.iter().map(|(name, value)| (name.text().into(), value.detached())).collect();
    Render { context, view, mode, locals, scope: 0, copies: parsed.mutates.then(Vec::new) }
        .capture(&parsed.body)
}

/// A lone piece is kept as it is, as it often needs no trip through text.
enum Output {
    Nothing,
    One(Val),
    Many(String),
}

impl Output {
    fn push(&mut self, piece: Val) -> Res<()> {
        match self {
            Output::Nothing => *self = Output::One(piece),
            Output::One(first) => *self = Output::Many(format!("{}{}", first.text(), piece.text())),
            Output::Many(text) => {
                text.push_str(&piece.text());
                room(text.len(), 1)?;
            }
        }
        Ok(())
    }

    fn finish(self, mode: Mode) -> Val {
        let native = mode == Mode::Native;
        let value = match self {
            Output::Nothing if native => return Val::None,
            Output::Nothing => return "".into(),
            Output::One(value @ (Val::Verbatim(_) | Val::List(_) | Val::Dict(_) | Val::Bool(_))) => {
                return value;
            }
            Output::One(value @ Val::Str(_)) => value,
            Output::One(value) if native => return value,
            Output::One(value) => value.repr().into(),
            Output::Many(text) => text.into(),
        };
        let text = value.as_str().unwrap_or("");
        let candidate = if native {
            !text.starts_with(' ')
        } else {
            text.starts_with(['{', '[']) || text == "True" || text == "False"
        };
        let typed = candidate.then(|| literal(text, !native, &|text| text.into())).flatten();
        typed.filter(|typed| typed.as_str().is_none()).unwrap_or(value)
    }
}

impl Render<'_> {
    /// Runs a body in a scope of its own, and returns its output.
    pub fn capture(&mut self, body: &[Statement]) -> Res<Val> {
        let mut output = Output::Nothing;
        self.scoped(|render| render.body(body, &mut output))?;
        Ok(output.finish(self.mode))
    }

    fn scoped<T>(&mut self, run: impl FnOnce(&mut Self) -> Res<T>) -> Res<T> {
        let outer = std::mem::replace(&mut self.scope, self.locals.len());
        let result = run(self);
        self.locals.truncate(std::mem::replace(&mut self.scope, outer));
        result
    }

    pub fn local(&self, name: &str) -> Option<Val> {
        let copies = self.copies.iter().flatten();
        self.locals
            .iter()
            .rev()
            .chain(copies)
            .find(|(known, _)| &**known == name)
            .map(|(_, value)| value.clone())
    }

    fn bind(&mut self, name: &Name, value: Val) {
        match self.locals[self.scope..].iter_mut().find(|(known, _)| known == name) {
            Some((_, slot)) => *slot = value,
            None => self.locals.push((name.clone(), value)),
        }
    }

    fn body(&mut self, body: &[Statement], output: &mut Output) -> Res<()> {
        self.context.budget().enter()?;
        let result = body.iter().try_for_each(|statement| self.statement(statement, output));
        self.context.budget().leave();
        result
    }

    fn statement(&mut self, statement: &Statement, output: &mut Output) -> Res<()> {
        match statement {
            Statement::Text(text) => output.push(text.clone()),
            Statement::Print(expr) => match self.eval(expr).and_then(|value| self.solid(value))? {
                Val::None if self.mode == Mode::Classic => output.push("".into()),
                value if self.copies.is_some() => output.push(value.detached()),
                value => output.push(value),
            },
            Statement::If(branches) => {
                for (condition, body) in branches {
                    if truth(&self.eval(condition)?)? {
                        return self.body(body, output);
                    }
                }
                Ok(())
            }
            Statement::For(repetition) => self.repeat(repetition, output),
            Statement::Set(target, expr) => self.eval(expr).and_then(|value| self.assign(target, value)),
            Statement::With(bindings, body) => {
                let values = bindings.iter().map(|(_, expr)| self.eval(expr)).collect::<Res<Vec<_>>>()?;
                self.scoped(|render| {
                    bindings
                        .iter()
                        .zip(values)
                        .try_for_each(|((target, _), value)| render.assign(target, value))?;
                    render.body(body, output)
                })
            }
            Statement::Macro(definition) => {
                self.bind(&definition.name, Val::Macro(definition.clone()));
                Ok(())
            }
        }
    }

    fn repeat(&mut self, repetition: &Loop, output: &mut Output) -> Res<()> {
        let Loop { target, items, condition, body, otherwise } = repetition;
        let items = self.eval(items)?;
        let mut kept = Vec::new();
        for item in self.items(&items)? {
            let holds = |render: &mut Self, condition| {
                render.assign(target, item.clone())?;
                truth(&render.eval(condition)?)
            };
            if condition
                .as_ref()
                .map_or(Ok(true), |condition| self.scoped(|render| holds(render, condition)))?
            {
                kept.push(item);
            }
        }
        if kept.is_empty() {
            return self.scoped(|render| render.body(otherwise, output));
        }
        let (list, name) = (List::new(kept), Name::from("loop"));
        list.read().iter().zip(0..).try_for_each(|(item, index)| {
            self.scoped(|render| {
                render.bind(&name, Val::Loop(list.clone(), index));
                render.assign(target, item.clone())?;
                render.body(body, output)
            })
        })
    }

    fn assign(&mut self, target: &Target, value: Val) -> Res<()> {
        match target {
            Target::Name(name) => self.bind(name, value),
            Target::Attribute(name, attribute) => match self.local(name) {
                Some(Val::Dict(space)) if space.admits(&value) => {
                    space.insert(Val::Str(attribute.clone()), value)
                }
                Some(Val::Dict(_)) => return Err(Fault::too_deep()),
                _ => {
                    return fail(format!(
                        "`{name}` is not a namespace, so `{attribute}` cannot be set on it"
                    ));
                }
            },
            Target::Several(targets) => {
                let items = self.items(&value)?;
                if items.len() != targets.len() {
                    return fail(format!(
                        "{} values cannot be unpacked into {} names",
                        items.len(),
                        targets.len()
                    ));
                }
                targets.iter().zip(items).try_for_each(|(target, item)| self.assign(target, item))?;
            }
        }
        Ok(())
    }

    pub fn invoke(&mut self, definition: &Macro, args: &Args) -> Res<Val> {
        let known = |name: &Name| definition.parameters.iter().any(|(parameter, _)| parameter == name);
        if args.positional.len() > definition.parameters.len()
            || !args.named.iter().all(|(name, _)| known(name))
        {
            return fail(format!("the macro `{}` does not take these arguments", definition.name));
        }
        self.scoped(|render| {
            for (i, (name, default)) in definition.parameters.iter().enumerate() {
                let value = match (args.positional.get(i).or(args.keyword(name).0), default) {
                    (Some(value), _) => value.clone(),
                    (None, Some(default)) => render.eval(default)?,
                    (None, None) => {
                        Val::Undefined(Fault::new(Kind::Undefined, format!("`{name}` is not given")))
                    }
                };
                render.bind(name, value);
            }
            render.capture(&definition.body)
        })
    }
}

/// Whether a condition holds. An undefined one is a fault.
pub fn truth(value: &Val) -> Res<bool> {
    match value {
        Val::Undefined(fault) if fault.kind() != Kind::Blank => Err(fault.clone()),
        value => Ok(value.truthy()),
    }
}
