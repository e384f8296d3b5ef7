//! Why a template has no value.

use std::sync::Arc;

use crate::diagnostic::{self, Diagnostic, Origin};

pub type Res<T> = Result<T, Fault>;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Undefined,
    /// Undefined, because a fact has not been gathered.
    Fact,
    /// The value of `a if b` when `b` is false: undefined, but it prints as nothing.
    Blank,
    /// A default whose value is not known. It is not undefined, so no fallback replaces it.
    Withheld,
    Invalid,
    /// A lookup failed, which `errors='ignore'` forgives.
    Lookup,
    Limit,
    /// Already a full diagnostic.
    Final,
}

#[derive(Clone)]
pub struct Fault(Arc<Detail>);

#[derive(Clone)]
struct Detail {
    kind: Kind,
    message: String,
    /// The innermost variable whose template failed.
    variable: Option<Arc<str>>,
    /// The innermost of the user's variables that led there.
    place: Option<(Arc<str>, Origin)>,
    diagnostic: Option<Diagnostic>,
}

pub fn fail<T>(message: impl Into<String>) -> Res<T> {
    Err(Fault::new(Kind::Invalid, message))
}

impl Fault {
    pub fn new(kind: Kind, message: impl Into<String>) -> Fault {
        Fault(Arc::new(Detail {
            kind,
            message: message.into(),
            variable: None,
            place: None,
            diagnostic: None,
        }))
    }

    pub fn invalid(message: impl Into<String>) -> Fault {
        Fault::new(Kind::Invalid, message)
    }

    pub fn limit(what: String) -> Fault {
        Fault::new(Kind::Limit, format!("the template {what}"))
    }

    pub fn too_large() -> Fault {
        Fault::limit(format!("builds a value of more than {} MiB", crate::limits::VALUE_BYTES >> 20))
    }

    pub fn too_deep() -> Fault {
        Fault::limit(format!("nests more than {} levels", crate::limits::DEPTH))
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn is_undefined(&self) -> bool {
        matches!(self.0.kind, Kind::Undefined | Kind::Fact | Kind::Blank)
    }

    /// Names the filter, test or lookup that failed, unless the fault came from further in.
    pub fn within(mut self, what: &str, name: &str) -> Fault {
        if matches!(self.0.kind, Kind::Invalid | Kind::Lookup) && self.0.variable.is_none() {
            Arc::make_mut(&mut self.0).message.insert_str(0, &format!("the {what} `{name}`: "));
        }
        self
    }

    /// For a template that has read a secret: masks each quoted word that is not in its source.
    pub fn discreet(mut self, source: &str) -> Fault {
        if self.0.variable.is_none() {
            let shown = |quoted: &str| {
                quoted.split(|c: char| !c.is_alphanumeric() && c != '_').all(|word| source.contains(word))
            };
            let parts = self
                .0
                .message
                .split('`')
                .enumerate()
                .map(|(i, part)| if i % 2 == 0 || shown(part) { part } else { crate::MASK });
            let message = parts.collect::<Vec<_>>().join("`");
            Arc::make_mut(&mut self.0).message = message;
        }
        self
    }

    /// Notes that the fault passed through a variable, which has no origin if it is a default.
    pub fn through(mut self, variable: &str, origin: Option<&Origin>) -> Fault {
        if self.0.place.is_none() {
            let detail = Arc::make_mut(&mut self.0);
            detail.variable.get_or_insert_with(|| variable.into());
            detail.place = origin.map(|origin| (variable.into(), origin.clone()));
        }
        self
    }

    pub fn diagnostic(&self) -> Diagnostic {
        let Detail { kind, message, variable, place, diagnostic } = &*self.0;
        if let Some(diagnostic) = diagnostic {
            return diagnostic.clone();
        }
        let (id, fix) = match kind {
            Kind::Fact => {
                (diagnostic::FACT_MISSING, "set the value yourself, or use a fact that the host has")
            }
            Kind::Undefined | Kind::Blank => {
                (diagnostic::UNSET, "set it, correct its name, or give it a fallback with `| default(...)`")
            }
            Kind::Withheld => {
                (diagnostic::DEFAULT_MISSING, "set that variable yourself, or write its value here")
            }
            Kind::Limit => (diagnostic::LIMIT, "simplify the template"),
            Kind::Invalid | Kind::Lookup | Kind::Final => (
                diagnostic::TEMPLATE,
                "correct the template; if the braces are meant as text, tag the value !unsafe",
            ),
        };
        let message = match (place, variable) {
            (Some((outer, _)), Some(inner)) if outer != inner => {
                format!("`{outer}` has no value: in the default of `{inner}`, {message}")
            }
            (_, Some(name)) => format!("`{name}` has no value: {message}"),
            (_, None) => message.clone(),
        };
        Diagnostic {
            origin: place.as_ref().map(|(_, origin)| origin.clone()),
            ..Diagnostic::error(id, message, fix)
        }
    }
}

impl From<Diagnostic> for Fault {
    fn from(diagnostic: Diagnostic) -> Fault {
        let mut fault = Fault::new(Kind::Final, "");
        Arc::make_mut(&mut fault.0).diagnostic = Some(diagnostic);
        fault
    }
}
