//! The syntax tree of a template.

use std::sync::Arc;

use crate::data::Val;

pub type Name = Arc<str>;

pub struct Parsed {
    pub body: Vec<Statement>,
    /// Calls a method such as `append`, so it must work on copies of the variables it reads.
    pub mutates: bool,
}

pub enum Statement {
    Text(Val),
    Print(Expr),
    /// Conditions with their bodies. `else` has the condition `true`.
    If(Vec<(Expr, Vec<Statement>)>),
    For(Box<Loop>),
    Set(Target, Expr),
    With(Vec<(Target, Expr)>, Vec<Statement>),
    Macro(Arc<Macro>),
}

pub struct Loop {
    pub target: Target,
    pub items: Expr,
    pub condition: Option<Expr>,
    pub body: Vec<Statement>,
    pub otherwise: Vec<Statement>,
}

pub struct Macro {
    pub name: Name,
    pub parameters: Vec<(Name, Option<Expr>)>,
    pub body: Vec<Statement>,
}

pub enum Target {
    Name(Name),
    /// `namespace.attribute`
    Attribute(Name, Name),
    Several(Vec<Target>),
}

pub enum Expr {
    Constant(Val),
    Name(Name),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    Dict(Vec<(Expr, Expr)>),
    /// Both `a.b` and `a[b]`.
    Item(Box<Expr>, Box<Expr>),
    Slice(Box<Expr>, Box<[Expr; 3]>),
    Function(Call),
    Method(Box<Expr>, Call),
    Filter(Box<Expr>, Call),
    Test(Box<Expr>, Call),
    Not(Box<Expr>),
    /// The first operand, and each further one with its operator, all of one precedence.
    Chain(Box<Expr>, Vec<(&'static str, Expr)>),
    Compare(Box<Expr>, Vec<(&'static str, Expr)>),
    /// The condition, the value if it holds, and the value if not.
    Choice(Box<[Expr; 3]>),
    /// The output of a `set` or `filter` block.
    Block(Vec<Statement>),
}

pub struct Call {
    pub name: Name,
    pub arguments: Vec<(Passing, Expr)>,
}

pub enum Passing {
    Position,
    Keyword(Name),
    /// `*list`
    Spread,
    /// `**mapping`
    SpreadKeywords,
}

impl Expr {
    /// The expression as a path such as `site.net[…]`, for messages.
    pub fn path(&self) -> String {
        match self {
            Expr::Name(name) => name.to_string(),
            Expr::Item(base, key) => match &**key {
                Expr::Constant(Val::Str(key)) => format!("{}.{key}", base.path()),
                Expr::Constant(key) => format!("{}[{}]", base.path(), key.repr()),
                key => format!("{}[{}]", base.path(), key.path()),
            },
            _ => "…".into(),
        }
    }
}
