//! Evaluates expressions.

use super::args::room;
use super::ast::{Call, Expr, Name, Passing};
use super::render::{Render, truth};
use super::{Args, Fault, Kind, Res, fail, filters, methods, operators, tests};
use crate::data::{Entries, List, Val};
use crate::limits;

pub fn undefined(message: impl Into<String>) -> Val {
    Val::Undefined(Fault::new(Kind::Undefined, message))
}

impl Render<'_> {
    pub fn eval(&mut self, expr: &Expr) -> Res<Val> {
        self.context.budget().enter()?;
        let result = match expr {
            Expr::Constant(value) => Ok(value.clone()),
            Expr::Name(name) => self.name(name),
            Expr::Item(base, key) => self.subscript(expr, base, key),
            Expr::Choice(parts) => self.choose(parts),
            built => self.build(built).and_then(|value| self.bounded(value)),
        };
        self.context.budget().leave();
        result
    }

    /// Checks what the template has built against the limits.
    fn bounded(&mut self, value: Val) -> Res<Val> {
        let meta = value.meta();
        if meta.depth > limits::DEPTH {
            return Err(Fault::too_deep());
        }
        self.context.budget().spend(room(meta.weight, 1)? / 1024).map(|()| value)
    }

    fn build(&mut self, expr: &Expr) -> Res<Val> {
        match expr {
            Expr::List(items) => self.all(items).map(Val::list),
            Expr::Tuple(items) => self.all(items).map(Val::tuple),
            Expr::Dict(entries) => self.dict(entries),
            Expr::Slice(base, bounds) => self.slice(base, bounds),
            Expr::Function(call) => self.function(call),
            Expr::Method(input, call) => self.apply(input, call, methods::call),
            Expr::Filter(input, call) => self.apply(input, call, filters::apply),
            Expr::Test(input, call) => {
                self.apply(input, call, |r, name, v, args| tests::apply(r, name, &v, args).map(Val::Bool))
            }
            Expr::Not(operand) => {
                self.eval(operand).and_then(|value| truth(&value)).map(|holds| Val::Bool(!holds))
            }
            Expr::Chain(first, rest) => self.chain(first, rest),
            Expr::Compare(first, rest) => self.compare(first, rest),
            Expr::Block(body) => self.capture(body),
            Expr::Constant(_) | Expr::Name(_) | Expr::Item(..) | Expr::Choice(_) => self.eval(expr),
        }
    }

    fn all(&mut self, items: &[Expr]) -> Res<Vec<Val>> {
        items.iter().map(|item| self.eval(item)).collect()
    }

    fn dict(&mut self, entries: &[(Expr, Expr)]) -> Res<Val> {
        let entry = |(key, value): &(Expr, Expr)| Ok((self.eval(key)?.key()?, self.eval(value)?));
        entries.iter().map(entry).collect::<Res<Vec<_>>>().map(Val::dict)
    }

    fn choose(&mut self, [condition, then, otherwise]: &[Expr; 3]) -> Res<Val> {
        let holds = truth(&self.eval(condition)?)?;
        self.eval(if holds { then } else { otherwise })
    }

    fn slice(&mut self, base: &Expr, bounds: &[Expr; 3]) -> Res<Val> {
        let (base, bounds) = (self.eval(base)?, self.all(bounds)?);
        operators::slice(&base, &bounds)
    }

    fn name(&mut self, name: &Name) -> Res<Val> {
        if let Some(value) = self.local(name) {
            return Ok(value);
        }
        let value = self.context.variable(self.view, name)?;
        let value = self.own(value);
        self.copies.iter_mut().for_each(|copies| copies.push((name.clone(), value.clone())));
        Ok(value)
    }

    /// Makes a value from outside safe to change.
    fn own(&self, value: Val) -> Val {
        if self.copies.is_some() { value.detached() } else { value }
    }

    fn subscript(&mut self, whole: &Expr, base: &Expr, key: &Expr) -> Res<Val> {
        let (base, key) = (self.eval(base)?, self.eval(key)?);
        let describe = || format!("`{}` is not set", whole.path());
        Ok(self.find(&base, &key)?.unwrap_or_else(|| missing(&base, describe())))
    }

    /// `base[key]`, or an undefined value.
    pub fn item(&mut self, base: &Val, key: &Val) -> Res<Val> {
        Ok(self
            .find(base, key)?
            .unwrap_or_else(|| missing(base, format!("{} has no `{}`", base.kind(), key.text()))))
    }

    fn find(&mut self, base: &Val, key: &Val) -> Res<Option<Val>> {
        Ok(match (base, key) {
            (Val::Undefined(_), _) => Some(base.clone()),
            (Val::Dict(_) | Val::HostVars | Val::Host(_), Val::Undefined(fault)) => return Err(fault.clone()),
            (_, Val::Undefined(_)) => Some(key.clone()),
            (Val::Dict(dict), _) => dict.read().get(key).cloned(),
            (Val::HostVars, _) => {
                let host = self.context.host(&key.text()).map(Val::Host);
                Some(host.unwrap_or_else(|| undefined(format!("there is no host `{}`", key.text()))))
            }
            (Val::Host(view), _) => {
                Some(self.context.host_variable(*view, &key.text()).map(|value| self.own(value))?)
            }
            (Val::Time(time), _) => time.attribute(&key.text()).map(Val::Int),
            (Val::Loop(items, index), _) => loop_field(items, *index as usize, &key.text()),
            _ => key.as_int().and_then(|index| operators::index(base, index)),
        })
    }

    /// What a `for` loop visits.
    pub fn items(&mut self, value: &Val) -> Res<Vec<Val>> {
        let items = match value {
            Val::HostVars => self.context.hosts(),
            Val::Host(view) => self.context.names(*view),
            Val::Undefined(fault) if fault.kind() == Kind::Blank => Vec::new(),
            other => other.items()?,
        };
        self.context.budget().spend(items.len())?;
        Ok(items)
    }

    /// The keys and values of any mapping, without reading further down.
    pub fn entries(&mut self, value: &Val) -> Res<Entries> {
        if !matches!(value, Val::HostVars | Val::Host(_)) {
            return Ok(Entries::clone(&value.mapping()?.read()));
        }
        self.items(value)?.into_iter().map(|key| self.item(value, &key).map(|value| (key, value))).collect()
    }

    /// The value as plain data: views are read out, and anything undefined in it is a fault.
    pub fn solid(&mut self, value: Val) -> Res<Val> {
        if !value.meta().lazy {
            return Ok(value);
        }
        self.context.budget().enter()?;
        let result = match &value {
            Val::Undefined(fault) if fault.kind() == Kind::Blank => Ok("".into()),
            Val::List(list) => self.solid_all(&list.read()).map(Val::list),
            Val::Tuple(list) => self.solid_all(&list.read()).map(Val::tuple),
            Val::Dict(_) | Val::HostVars | Val::Host(_) => self.entries(&value).and_then(|entries| {
                entries
                    .into_iter()
                    .map(|(key, value)| Ok((key, self.solid(value)?)))
                    .collect::<Res<Vec<_>>>()
                    .map(Val::dict)
            }),
            other => Err(other.unexpected("a value")),
        };
        self.context.budget().leave();
        result
    }

    fn solid_all(&mut self, values: &[Val]) -> Res<Vec<Val>> {
        values.iter().map(|value| self.solid(value.clone())).collect()
    }

    pub fn solid_args(&mut self, args: &Args) -> Res<Args> {
        let named = args.named.iter().map(|(name, value)| Ok((name.clone(), self.solid(value.clone())?)));
        Ok(Args { named: named.collect::<Res<_>>()?, positional: self.solid_all(&args.positional)? })
    }

    fn chain(&mut self, first: &Expr, rest: &[(&str, Expr)]) -> Res<Val> {
        let mut left = self.eval(first)?;
        for (operator, right) in rest {
            left = match *operator {
                "and" | "or" if truth(&left)? == (*operator == "or") => return Ok(left),
                "and" | "or" => self.eval(right)?,
                _ => {
                    let right = self.eval(right)?;
                    let lists = matches!((&left, &right), (Val::List(_), Val::List(_)));
                    let (left, right) =
                        if lists { (left, right) } else { (self.solid(left)?, self.solid(right)?) };
                    self.bounded(operators::arithmetic(operator, &left, &right)?)?
                }
            };
        }
        Ok(left)
    }

    fn compare(&mut self, first: &Expr, rest: &[(&str, Expr)]) -> Res<Val> {
        let mut left = self.eval(first)?;
        for (operator, right) in rest {
            let right = self.eval(right)?;
            if !self.holds(operator, &left, &right)? {
                return Ok(Val::Bool(false));
            }
            left = right;
        }
        Ok(Val::Bool(true))
    }

    pub fn holds(&mut self, operator: &str, left: &Val, right: &Val) -> Res<bool> {
        let contained = match (operator, right) {
            ("in" | "not in", Val::HostVars) => self.context.host(&left.key()?.text()).is_some(),
            ("in" | "not in", Val::Host(view)) => self.context.names(*view).contains(left),
            ("in" | "not in", Val::Dict(dict)) => dict.read().contains_key(&left.key()?),
            _ => {
                return operators::compare(operator, &self.solid(left.clone())?, &self.solid(right.clone())?);
            }
        };
        Ok(contained == (operator == "in"))
    }

    fn arguments(&mut self, call: &Call) -> Res<Args> {
        let mut args = Args::default();
        for (passing, expr) in &call.arguments {
            let value = self.eval(expr)?;
            match passing {
                Passing::Position => args.positional.push(value),
                Passing::Keyword(name) => args.named.push((name.clone(), value)),
                Passing::Spread => args.positional.extend(self.items(&value)?),
                Passing::SpreadKeywords => {
                    args.named.extend(
                        self.entries(&value)?.into_iter().map(|(key, value)| (key.text().into(), value)),
                    );
                }
            }
        }
        Ok(args)
    }

    fn apply(
        &mut self,
        input: &Expr,
        call: &Call,
        run: fn(&mut Render, &str, Val, &Args) -> Res<Val>,
    ) -> Res<Val> {
        let (input, args) = (self.eval(input)?, self.arguments(call)?);
        run(self, &call.name, input, &args)
    }

    fn function(&mut self, call: &Call) -> Res<Val> {
        let args = self.arguments(call)?;
        if let Some(Val::Macro(definition)) = self.local(&call.name) {
            return self.invoke(&definition, &args);
        }
        let result = match &*call.name {
            "lookup" | "query" | "q" => return self.lookup(call, args),
            "range" => filters::range(&args)
                .and_then(|items| self.context.budget().spend(items.len()).map(|()| Val::list(items))),
            "dict" | "namespace" => self.gathered(&args).map(Val::dict),
            "undef" => {
                Ok(undefined(args.bind(["hint"])?[0].str_or("a mandatory variable has not been set")?))
            }
            "now" => filters::now(&args),
            _ => fail("it is unknown or not supported"),
        };
        result.map_err(|fault| fault.within("function", &call.name))
    }

    /// The entries that `dict(…)` and `update(…)` take: a mapping or pairs, and keywords.
    pub fn gathered(&mut self, args: &Args) -> Res<Entries> {
        let mut entries = Entries::new();
        for source in &args.positional {
            let Some(pairs) = source.as_seq() else {
                entries.extend(self.entries(source)?);
                continue;
            };
            for pair in pairs.read().iter() {
                let [key, value] = &pair.items()?[..] else { return fail("an item is not a pair") };
                entries.insert(key.key()?, value.clone());
            }
        }
        entries.extend(args.named.iter().map(|(name, value)| (Val::Str(name.clone()), value.clone())));
        Ok(entries)
    }

    fn lookup(&mut self, call: &Call, mut args: Args) -> Res<Val> {
        let list = args.take("wantlist").is_some_and(|wanted| wanted.truthy()) || &*call.name != "lookup";
        let forgiving =
            args.take("errors").is_some_and(|errors| matches!(errors.as_str(), Some("ignore" | "warn")));
        args.take("allow_unsafe");
        let name = args.positional.first().ok_or_else(|| Fault::invalid("a lookup has no name"))?.string()?;
        let literal: Vec<bool> =
            call.arguments.iter().skip(1).map(|(_, e)| matches!(e, Expr::Constant(_))).collect();
        let terms = Args { positional: self.solid_all(&args.positional[1..])?, named: args.named.clone() };
        let mut found = match self.context.lookup(self.view, filters::short_name(name), &terms, &literal) {
            Err(fault) if forgiving && fault.kind() == Kind::Lookup => {
                return Ok(if list { Val::list([]) } else { Val::None });
            }
            found => found.map_err(|fault| fault.within("lookup", name))?,
        };
        let texts: Option<Vec<&str>> = found.iter().map(Val::as_str).collect();
        let value = match (texts, found.len()) {
            _ if list => Val::list(found),
            (_, 1) => found.remove(0),
            (Some(texts), 2..) => texts.join(",").into(),
            _ => Val::list(found),
        };
        Ok(self.own(value))
    }
}

fn missing(base: &Val, message: String) -> Val {
    Val::Undefined(Fault::new(if base.meta().facts { Kind::Fact } else { Kind::Undefined }, message))
}

fn loop_field(items: &List, index: usize, field: &str) -> Option<Val> {
    let items = items.read();
    Some(match field {
        "index" => (index + 1).into(),
        "index0" => index.into(),
        "revindex" => (items.len() - index).into(),
        "revindex0" => (items.len() - index - 1).into(),
        "first" => (index == 0).into(),
        "last" => (index + 1 == items.len()).into(),
        "length" => items.len().into(),
        "previtem" => items.get(index.checked_sub(1)?)?.clone(),
        "nextitem" => items.get(index + 1)?.clone(),
        _ => return None,
    })
}
