//! Tokens to statements.

use std::sync::Arc;

use super::ast::{Expr, Loop, Macro, Name, Parsed, Statement, Target};
use super::lexer::Token;
use super::{Fault, Res, fail};
use crate::data::Val;
use crate::limits;

pub struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    at: usize,
    /// The levels of the tree above what is being parsed.
    pub depth: usize,
    pub mutates: bool,
}

pub fn parse(tokens: Vec<Token>) -> Res<Parsed> {
    let mut parser = Parser { tokens, at: 0, depth: 0, mutates: false };
    let (body, _) = parser.body(&[])?;
    Ok(Parsed { body, mutates: parser.mutates })
}

impl<'a> Parser<'a> {
    pub fn peek(&self, ahead: usize) -> &Token<'a> {
        self.tokens.get(self.at + ahead).unwrap_or(&Token::End)
    }

    pub fn advance(&mut self) {
        self.at += 1;
    }

    /// Whether a symbol or a word is next.
    pub fn sees(&self, text: &str) -> bool {
        matches!(self.peek(0), Token::Symbol(next) | Token::Name(next) if *next == text)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.sees(text);
        self.at += usize::from(found);
        found
    }

    pub fn expect(&mut self, text: &str) -> Res<()> {
        if self.eat(text) { Ok(()) } else { Err(self.unexpected(&format!("`{text}`"))) }
    }

    pub fn unexpected(&self, wanted: &str) -> Fault {
        let found = match self.peek(0) {
            Token::Symbol(text) => format!("`{text}`"),
            Token::Name(_) => "a name".into(),
            Token::Constant(value) => value.kind().into(),
            Token::Text(_) | Token::End => "the end".into(),
        };
        Fault::invalid(format!("the template has {found} where {wanted} belongs"))
    }

    pub fn name(&mut self) -> Res<Name> {
        let Token::Name(name) = *self.peek(0) else { return Err(self.unexpected("a name")) };
        self.advance();
        Ok(name.into())
    }

    pub fn descend(&mut self) -> Res<()> {
        self.depth += 1;
        if self.depth > limits::DEPTH { Err(Fault::too_deep()) } else { Ok(()) }
    }

    /// Statements up to one of the tags in `ends`, whose name is read and returned.
    fn body(&mut self, ends: &[&'static str]) -> Res<(Vec<Statement>, &'static str)> {
        self.descend()?;
        let mut body = Vec::new();
        let end = loop {
            let token = self.peek(0).clone();
            self.advance();
            match (token, ends.last()) {
                (Token::Text(text), _) => body.push(Statement::Text(text.into())),
                (Token::Symbol("{{"), _) => {
                    body.push(Statement::Print(self.tuple(true)?));
                    self.expect("}}")?;
                }
                (Token::End, None) => break "",
                (Token::End, Some(end)) => return fail(format!("`{{% {end} %}}` is missing")),
                _ => match ends.iter().find(|end| self.eat(end)) {
                    Some(end) => break *end,
                    None => {
                        body.push(self.statement()?);
                        self.expect("%}")?;
                    }
                },
            }
        };
        self.depth -= 1;
        Ok((body, end))
    }

    /// Closes the opening tag, and reads the body.
    fn block(&mut self, ends: &[&'static str]) -> Res<(Vec<Statement>, &'static str)> {
        self.eat(":");
        self.expect("%}")?;
        self.body(ends)
    }

    fn statement(&mut self) -> Res<Statement> {
        match &*self.name()? {
            "if" => self.conditional(),
            "for" => self.repetition(),
            "set" => {
                let target = self.targets()?;
                let value =
                    if self.eat("=") { self.tuple(true)? } else { self.filtered_block(false, "endset")? };
                Ok(Statement::Set(target, value))
            }
            "filter" => Ok(Statement::Print(self.filtered_block(true, "endfilter")?)),
            "with" => {
                let mut bindings = Vec::new();
                while !self.sees("%}") && (bindings.is_empty() || self.eat(",")) {
                    let target = self.target()?;
                    self.expect("=")?;
                    bindings.push((target, self.expression()?));
                }
                Ok(Statement::With(bindings, self.block(&["endwith"])?.0))
            }
            "macro" => {
                let name = self.name()?;
                self.expect("(")?;
                let parameters = self.separated(")", |parser| {
                    Ok((parser.name()?, if parser.eat("=") { Some(parser.expression()?) } else { None }))
                })?;
                Ok(Statement::Macro(Arc::new(Macro { name, parameters, body: self.block(&["endmacro"])?.0 })))
            }
            other => fail(format!("the tag `{other}` is unknown, out of place or not supported")),
        }
    }

    fn conditional(&mut self) -> Res<Statement> {
        let (mut branches, mut tag) = (Vec::new(), "if");
        while tag != "endif" {
            let condition = if tag == "else" { Expr::Constant(Val::Bool(true)) } else { self.tuple(true)? };
            let (body, end) =
                self.block(if tag == "else" { &["endif"] } else { &["elif", "else", "endif"] })?;
            branches.push((condition, body));
            tag = end;
        }
        Ok(Statement::If(branches))
    }

    fn repetition(&mut self) -> Res<Statement> {
        let target = self.targets()?;
        self.expect("in")?;
        let items = self.tuple(false)?;
        let condition = if self.eat("if") { Some(self.expression()?) } else { None };
        let (body, end) = self.block(&["else", "endfor"])?;
        let otherwise = if end == "else" { self.block(&["endfor"])?.0 } else { Vec::new() };
        Ok(Statement::For(Box::new(Loop { target, items, condition, body, otherwise })))
    }

    /// With `bare`, the first filter has no `|` before it.
    fn filtered_block(&mut self, bare: bool, end: &'static str) -> Res<Expr> {
        let (depth, mut filters) = (self.depth, Vec::new());
        while (bare && filters.is_empty()) || self.eat("|") {
            self.descend()?;
            filters.push(self.filter()?);
        }
        let block = Expr::Block(self.block(&[end])?.0);
        self.depth = depth;
        Ok(filters.into_iter().fold(block, |input, call| Expr::Filter(Box::new(input), call)))
    }

    fn targets(&mut self) -> Res<Target> {
        let first = self.target()?;
        if !self.sees(",") {
            return Ok(first);
        }
        let mut targets = vec![first];
        while self.eat(",") && !self.sees("in") && !self.sees(")") {
            targets.push(self.target()?);
        }
        Ok(Target::Several(targets))
    }

    fn target(&mut self) -> Res<Target> {
        if self.eat("(") {
            self.descend()?;
            let targets = self.targets()?;
            self.depth -= 1;
            return self.expect(")").map(|()| targets);
        }
        let name = self.name()?;
        if !self.eat(".") {
            return Ok(Target::Name(name));
        }
        self.mutates = true;
        Ok(Target::Attribute(name, self.name()?))
    }

    /// Items between commas, up to and including `close`.
    pub fn separated<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Res<T>) -> Res<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.sees(close) {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }
}
