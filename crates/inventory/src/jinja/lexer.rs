//! Template text to tokens, with `trim_blocks` on as Ansible has it.

use super::{Fault, Res, fail};
use crate::data::{Val, literal, unescape};

#[derive(Clone, PartialEq)]
pub enum Token<'a> {
    Text(&'a str),
    Name(&'a str),
    Constant(Val),
    /// An operator, a bracket, or one of `{{`, `}}`, `{%` and `%}`.
    Symbol(&'static str),
    End,
}

const SYMBOLS: [&str; 25] = [
    "//", "**", "==", "!=", ">=", "<=", "+", "-", "/", "*", "%", "~", "[", "]", "(", ")", "{", "}", ">", "<",
    "=", ".", ":", "|", ",",
];

pub fn tokens(text: &str, in_file: bool) -> Res<Vec<Token<'_>>> {
    if text.starts_with("#jinja2:") {
        return fail("a `#jinja2:` line that changes the syntax is not supported");
    }
    let (mut tokens, mut rest) = (Vec::new(), text.strip_suffix('\n').unwrap_or(text));
    while let Some((at, _)) =
        rest.match_indices('{').find(|(at, _)| rest[at + 1..].starts_with(['{', '%', '#']))
    {
        let (opener, inside) = rest[at..].split_at(2);
        push_text(&mut tokens, &rest[..at], inside);
        let inside = inside.strip_prefix(['-', '+']).unwrap_or(inside);
        rest = match (opener, keyword_tag(inside, "raw")) {
            ("{#", _) => {
                let end = inside.find("#}").ok_or_else(|| Fault::invalid("a `{#` is not closed"))?;
                after_block(&inside[end + 2..], inside[..end].chars().last())
            }
            ("{%", Some((sign, body))) => {
                raw(if sign == Some('-') { body.trim_start() } else { body }, &mut tokens)?
            }
            ("{%", None) => tag(inside, ["{%", "%}"], true, &mut tokens)?,
            _ => tag(inside, ["{{", "}}"], in_file, &mut tokens)?,
        };
    }
    push_text(&mut tokens, rest, "");
    Ok(tokens)
}

/// `next` is what follows the opener after the text.
fn push_text<'a>(tokens: &mut Vec<Token<'a>>, text: &'a str, next: &str) {
    let text = if next.starts_with('-') { text.trim_end() } else { text };
    tokens.extend((!text.is_empty()).then_some(Token::Text(text)));
}

fn after_block(rest: &str, sign: Option<char>) -> &str {
    match sign {
        Some('-') => rest.trim_start(),
        Some('+') => rest,
        _ => rest.strip_prefix('\n').unwrap_or(rest),
    }
}

/// The sign before `closer` and what follows it, if `text` starts with the end of a tag.
fn closing<'a>(text: &'a str, closer: &str) -> Option<(Option<char>, &'a str)> {
    let sign = text.chars().next().filter(|c| *c == '-' || (*c == '+' && closer == "%}"));
    Some((sign, text[usize::from(sign.is_some())..].strip_prefix(closer)?))
}

fn keyword_tag<'a>(inside: &'a str, keyword: &str) -> Option<(Option<char>, &'a str)> {
    closing(inside.trim_start().strip_prefix(keyword)?.trim_start(), "%}")
}

fn raw<'a>(body: &'a str, tokens: &mut Vec<Token<'a>>) -> Res<&'a str> {
    for (at, _) in body.match_indices("{%") {
        let inside = &body[at + 2..];
        if let Some((sign, rest)) = keyword_tag(inside.strip_prefix(['-', '+']).unwrap_or(inside), "endraw") {
            push_text(tokens, &body[..at], inside);
            return Ok(after_block(rest, sign));
        }
    }
    fail("a `{% raw %}` is not closed")
}

fn tag<'a>(
    mut rest: &'a str,
    [opener, closer]: [&'static str; 2],
    escapes: bool,
    tokens: &mut Vec<Token<'a>>,
) -> Res<&'a str> {
    tokens.push(Token::Symbol(opener));
    let mut brackets = 0usize;
    loop {
        rest = rest.trim_start();
        if let Some((sign, rest)) = closing(rest, closer).filter(|_| brackets == 0) {
            tokens.push(Token::Symbol(closer));
            return Ok(if closer == "}}" && sign.is_none() { rest } else { after_block(rest, sign) });
        }
        let (token, length) = match rest.chars().next() {
            None => return fail(format!("a `{opener}` is not closed")),
            Some('\'' | '"') => string(rest, escapes)?,
            Some('0'..='9') => number(rest, tokens.last() == Some(&Token::Symbol(".")))?,
            Some(c) if c.is_alphabetic() || c == '_' => {
                let length = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
                (Token::Name(&rest[..length]), length)
            }
            Some(c) => {
                let unknown =
                    || Fault::invalid(format!("the character {c:?} has no meaning in an expression"));
                let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)).ok_or_else(unknown)?;
                brackets = (brackets + usize::from("([{".contains(c)))
                    .saturating_sub(usize::from(")]}".contains(c)));
                (Token::Symbol(symbol), symbol.len())
            }
        };
        tokens.push(token);
        rest = &rest[length..];
    }
}

fn string(text: &str, escapes: bool) -> Res<(Token<'_>, usize)> {
    let (bytes, mut end) = (text.as_bytes(), 1);
    while *bytes.get(end).ok_or_else(|| Fault::invalid("a quote is not closed"))? != bytes[0] {
        end += if bytes[end] == b'\\' { 2 } else { 1 };
    }
    let body = &text[1..end];
    let value = if escapes { unescape(body).map(Val::from) } else { Some(body.into()) };
    Ok((Token::Constant(value.ok_or_else(|| Fault::invalid("a string has a broken escape"))?), end + 1))
}

/// After a dot, `0.1` is two indexes and not a fraction.
fn number(text: &str, after_dot: bool) -> Res<(Token<'_>, usize)> {
    let bytes = text.as_bytes();
    let digits =
        |from: usize| from + bytes[from..].iter().take_while(|b| b.is_ascii_digit() || **b == b'_').count();
    let mut end = digits(0);
    if let [b'0', b'x' | b'X' | b'o' | b'O' | b'b' | b'B', ..] = bytes {
        end = bytes.iter().take_while(|b| b.is_ascii_alphanumeric() || **b == b'_').count();
    } else if !after_dot {
        if let [b'.', b'0'..=b'9', ..] = bytes[end..] {
            end = digits(end + 1);
        }
        if let [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] = bytes[end..] {
            end = digits(end + 2);
        }
    }
    let value = literal(&text[..end], false, &|text| text.into());
    Ok((Token::Constant(value.ok_or_else(|| Fault::invalid("a number is malformed"))?), end))
}
