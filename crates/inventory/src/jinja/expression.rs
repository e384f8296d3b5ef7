//! Tokens to expressions, with Jinja's precedence.

use super::ast::{Call, Expr, Name, Passing};
use super::lexer::Token;
use super::parser::Parser;
use super::{Fault, Kind, Res, fail, methods};
use crate::data::Val;

/// The binary operators, loosest first.
const LEVELS: [&[&str]; 7] = [
    &["or"],
    &["and"],
    &["==", "!=", "<", "<=", ">", ">=", "in", "not in"],
    &["+", "-"],
    &["~"],
    &["*", "/", "//", "%"],
    &["**"],
];
const COMPARISON: usize = 2;

impl Parser<'_> {
    /// One expression, or several between commas. After `for … in`, an `if` is not part of it.
    pub fn tuple(&mut self, conditional: bool) -> Res<Expr> {
        let item = |parser: &mut Self| if conditional { parser.expression() } else { parser.binary(0) };
        let first = item(self)?;
        if !self.sees(",") {
            return Ok(first);
        }
        let mut items = vec![first];
        while self.eat(",") && ![")", "}}", "%}"].iter().any(|end| self.sees(end)) {
            items.push(item(self)?);
        }
        Ok(Expr::Tuple(items))
    }

    pub fn expression(&mut self) -> Res<Expr> {
        let depth = self.depth;
        self.descend()?;
        let mut value = self.binary(0)?;
        while self.eat("if") {
            self.descend()?;
            let condition = self.binary(0)?;
            let blank = || {
                Expr::Constant(Val::Undefined(Fault::new(Kind::Blank, "an `if` is false and has no `else`")))
            };
            let otherwise = if self.eat("else") { self.expression()? } else { blank() };
            value = Expr::Choice(Box::new([condition, value, otherwise]));
        }
        self.depth = depth;
        Ok(value)
    }

    /// The operator that comes next, with its level.
    fn operator(&self) -> Option<(usize, &'static str)> {
        let text = match (self.peek(0), self.peek(1)) {
            (Token::Name("not"), Token::Name("in")) => "not in",
            (Token::Name(text) | Token::Symbol(text), _) => text,
            _ => return None,
        };
        LEVELS
            .iter()
            .enumerate()
            .find_map(|(level, all)| Some((level, *all.iter().find(|known| **known == text)?)))
    }

    /// An expression whose operators are all of level `loosest` or above.
    fn binary(&mut self, loosest: usize) -> Res<Expr> {
        let depth = self.depth;
        let mut left = if loosest <= COMPARISON && self.eat("not") {
            self.descend()?;
            Expr::Not(Box::new(self.binary(COMPARISON)?))
        } else {
            self.unary(true)?
        };
        while let Some((level, _)) = self.operator().filter(|(level, _)| *level >= loosest) {
            self.descend()?;
            let mut rest = Vec::new();
            while let Some((_, operator)) = self.operator().filter(|(next, _)| *next == level) {
                operator.split(' ').for_each(|_| self.advance());
                rest.push((operator, self.binary(level + 1)?));
            }
            left = if level == COMPARISON {
                Expr::Compare(Box::new(left), rest)
            } else {
                Expr::Chain(Box::new(left), rest)
            };
        }
        self.depth = depth;
        Ok(left)
    }

    fn unary(&mut self, filters: bool) -> Res<Expr> {
        let depth = self.depth;
        let mut value = match [("-", "neg"), ("+", "pos")].into_iter().find(|(sign, _)| self.eat(sign)) {
            Some((_, operator)) => {
                self.descend()?;
                Expr::Chain(Box::new(self.unary(false)?), vec![(operator, Expr::Constant(Val::None))])
            }
            None => self.primary()?,
        };
        loop {
            value = if self.sees(".") || self.sees("[") || self.sees("(") {
                self.descend()?;
                self.postfix(value)?
            } else if filters && self.eat("|") {
                self.descend()?;
                Expr::Filter(Box::new(value), self.filter()?)
            } else if filters && self.eat("is") {
                self.descend()?;
                self.test(value)?
            } else {
                self.depth = depth;
                return Ok(value);
            };
        }
    }

    fn primary(&mut self) -> Res<Expr> {
        let token = self.peek(0).clone();
        if !matches!(token, Token::Name(_) | Token::Constant(_) | Token::Symbol("(" | "[" | "{")) {
            return Err(self.unexpected("a value"));
        }
        self.advance();
        Ok(match token {
            Token::Name("true" | "True") => Expr::Constant(Val::Bool(true)),
            Token::Name("false" | "False") => Expr::Constant(Val::Bool(false)),
            Token::Name("none" | "None") => Expr::Constant(Val::None),
            Token::Name(name) => Expr::Name(name.into()),
            Token::Constant(Val::Str(first)) => {
                let mut text = first.to_string();
                while let Token::Constant(Val::Str(next)) = self.peek(0) {
                    text.push_str(next);
                    self.advance();
                }
                Expr::Constant(text.into())
            }
            Token::Constant(value) => Expr::Constant(value),
            Token::Symbol("[") => Expr::List(self.separated("]", Self::expression)?),
            Token::Symbol("{") => Expr::Dict(self.separated("}", |parser| {
                let key = parser.expression()?;
                parser.expect(":")?;
                Ok((key, parser.expression()?))
            })?),
            _ if self.eat(")") => Expr::Tuple(Vec::new()),
            _ => {
                let inner = self.tuple(true)?;
                self.expect(")")?;
                inner
            }
        })
    }

    fn postfix(&mut self, value: Expr) -> Res<Expr> {
        if self.eat("[") {
            return self.subscript(value);
        }
        if self.sees("(") {
            let Expr::Name(name) = value else { return fail("only a function or a method can be called") };
            return Ok(Expr::Function(self.call(name)?));
        }
        self.advance();
        if let Token::Constant(index @ Val::Int(_)) = self.peek(0).clone() {
            self.advance();
            return Ok(Expr::Item(Box::new(value), Box::new(Expr::Constant(index))));
        }
        let name = self.name()?;
        if !self.sees("(") {
            return Ok(Expr::Item(Box::new(value), Box::new(Expr::Constant(Val::Str(name)))));
        }
        self.mutates |= methods::MUTATING.contains(&&*name);
        Ok(Expr::Method(Box::new(value), self.call(name)?))
    }

    fn subscript(&mut self, value: Expr) -> Res<Expr> {
        let bound = |parser: &mut Self| match parser.sees(":") || parser.sees("]") {
            true => Ok(Expr::Constant(Val::None)),
            false => parser.expression(),
        };
        let start = if self.sees(":") { bound(self)? } else { self.expression()? };
        let subscript = if self.eat(":") {
            let stop = bound(self)?;
            self.eat(":");
            Expr::Slice(Box::new(value), Box::new([start, stop, bound(self)?]))
        } else {
            Expr::Item(Box::new(value), Box::new(start))
        };
        self.expect("]").map(|()| subscript)
    }

    /// The arguments, if a `(` is next.
    fn call(&mut self, name: Name) -> Res<Call> {
        let argument = |parser: &mut Self| {
            let passing = match (parser.peek(0), parser.peek(1)) {
                (Token::Symbol("*"), _) => Passing::Spread,
                (Token::Symbol("**"), _) => Passing::SpreadKeywords,
                (Token::Name(_), Token::Symbol("=")) => Passing::Keyword(parser.name()?),
                _ => return Ok((Passing::Position, parser.expression()?)),
            };
            parser.advance();
            Ok((passing, parser.expression()?))
        };
        Ok(Call { name, arguments: if self.eat("(") { self.separated(")", argument)? } else { Vec::new() } })
    }

    pub fn filter(&mut self) -> Res<Call> {
        let mut name = self.name()?.to_string();
        while self.eat(".") {
            name = format!("{name}.{}", self.name()?);
        }
        self.call(name.into())
    }

    fn test(&mut self, value: Expr) -> Res<Expr> {
        let negated = self.eat("not");
        let mut call = self.filter()?;
        let bare_argument = match self.peek(0) {
            Token::Name(word) => !["else", "or", "and", "if", "is", "in", "not"].contains(word),
            next => matches!(next, Token::Constant(_) | Token::Symbol("[" | "{")),
        };
        if bare_argument && call.arguments.is_empty() {
            call.arguments.push((Passing::Position, self.unary(false)?));
        }
        let test = Expr::Test(Box::new(value), call);
        Ok(if negated { Expr::Not(Box::new(test)) } else { test })
    }
}
