//! The arguments of a call. Messages name types and never values, which may be secret.

use std::sync::Arc;

use super::{Fault, Res, fail};
use crate::data::{Dict, Val};

#[derive(Clone, Default)]
pub struct Args {
    pub positional: Vec<Val>,
    pub named: Vec<(Arc<str>, Val)>,
}

impl Args {
    /// Matches the arguments to parameters, as Python does.
    pub fn bind<const N: usize>(&self, names: [&str; N]) -> Res<[Arg<'_>; N]> {
        if self.positional.len() > N {
            return fail(format!("it takes at most {N} arguments"));
        }
        if let Some((unknown, _)) = self.named.iter().find(|(name, _)| !names.contains(&&**name)) {
            return fail(format!("it has no argument `{unknown}`"));
        }
        Ok(std::array::from_fn(|i| Arg(self.positional.get(i).or(self.keyword(names[i]).0))))
    }

    pub fn keyword(&self, name: &str) -> Arg<'_> {
        Arg(self.named.iter().find(|(given, _)| &**given == name).map(|(_, value)| value))
    }

    /// Removes a keyword argument and returns it.
    pub fn take(&mut self, name: &str) -> Option<Val> {
        self.named.iter().position(|(given, _)| &**given == name).map(|at| self.named.remove(at).1)
    }

    /// The same, without the first `count` positional arguments.
    pub fn after(&self, count: usize) -> Args {
        Args { positional: self.positional.iter().skip(count).cloned().collect(), named: self.named.clone() }
    }
}

/// An argument that may have been left out.
#[derive(Clone, Copy)]
pub struct Arg<'a>(pub Option<&'a Val>);

impl<'a> Arg<'a> {
    pub fn required(self) -> Res<&'a Val> {
        self.0.ok_or_else(|| Fault::invalid("an argument is missing"))
    }

    /// The value, unless it was left out or is `None`.
    pub fn given(self) -> Option<&'a Val> {
        self.0.filter(|value| !value.is_none())
    }

    pub fn or(self, default: impl Into<Val>) -> Val {
        self.0.cloned().unwrap_or_else(|| default.into())
    }

    pub fn flag(self, default: bool) -> bool {
        self.0.map_or(default, Val::truthy)
    }

    pub fn str(self) -> Res<&'a str> {
        self.required()?.string()
    }

    pub fn str_or(self, default: &'a str) -> Res<&'a str> {
        self.given().map_or(Ok(default), Val::string)
    }

    pub fn int(self) -> Res<i128> {
        self.required()?.integer()
    }

    pub fn int_or(self, default: i128) -> Res<i128> {
        self.given().map_or(Ok(default), Val::integer)
    }

    /// A width or a count, which is at least 0 and within what a value may hold.
    pub fn size_or(self, default: usize) -> Res<usize> {
        room(self.int_or(default as i128)?.max(0), 1)
    }
}

/// `count` as a size, if so many things of `weight` bytes fit in a value.
pub fn room(count: impl TryInto<usize>, weight: usize) -> Res<usize> {
    let fits = |count: &usize| count.saturating_mul(weight) <= crate::limits::VALUE_BYTES;
    count.try_into().ok().filter(fits).ok_or_else(Fault::too_large)
}

impl Val {
    pub fn unexpected(&self, wanted: &str) -> Fault {
        match self {
            Val::Undefined(fault) => fault.clone(),
            other => Fault::invalid(format!("{} was given where {wanted} is needed", other.kind())),
        }
    }

    pub fn string(&self) -> Res<&str> {
        self.as_str().ok_or_else(|| self.unexpected("a string"))
    }

    pub fn integer(&self) -> Res<i128> {
        self.as_int().ok_or_else(|| self.unexpected("a whole number"))
    }

    pub fn number(&self) -> Res<f64> {
        self.as_float().ok_or_else(|| self.unexpected("a number"))
    }

    pub fn mapping(&self) -> Res<&Dict> {
        if let Val::Dict(dict) = self { Ok(dict) } else { Err(self.unexpected("a mapping")) }
    }

    pub fn key(&self) -> Res<Val> {
        if self.hashable() { Ok(self.clone()) } else { Err(self.unexpected("a key")) }
    }

    /// What a `for` loop would visit in plain data.
    pub fn items(&self) -> Res<Vec<Val>> {
        match (self, self.as_str()) {
            (Val::List(list) | Val::Tuple(list), _) => Ok(list.read().to_vec()),
            (Val::Dict(dict), _) => Ok(dict.read().keys().cloned().collect()),
            (_, Some(text)) => {
                room(text.len(), 33).map(|_| text.chars().map(|c| c.to_string().into()).collect())
            }
            _ => Err(self.unexpected("a list")),
        }
    }
}
