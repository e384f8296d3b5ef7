//! Filters on text.

use crate::data::Val;
use crate::jinja::args::room;
use crate::jinja::{Args, Res, fail, format, methods};

pub fn apply(name: &str, value: &Val, args: &Args) -> Res<Option<Val>> {
    let text = || value.text();
    Ok(Some(match name {
        "string" => Val::Verbatim(text().into()),
        "safe" => text().into_owned().into(),
        "lower" | "upper" | "capitalize" => return methods::string(&text(), name, args),
        "trim" => {
            return methods::string(&text(), "strip", &positional([args.bind(["chars"])?[0].or(Val::None)]));
        }
        "center" => return methods::string(&text(), name, &positional([args.bind(["width"])?[0].or(80)])),
        "split" => return methods::string(value.string()?, name, args),
        "title" => methods::recased(&text(), |previous, _| {
            previous.is_none_or(|c| c.is_whitespace() || "-({[<".contains(c))
        }),
        "replace" => {
            let [old, new, count] = args.bind(["old", "new", "count"])?;
            methods::replace(&text(), &old.required()?.text(), &new.required()?.text(), count.int_or(-1)?)?
        }
        "format" if args.named.is_empty() => {
            format::percent(&text(), &Val::tuple(args.positional.clone()))?.into()
        }
        "format" => {
            let named = args.named.iter().map(|(name, value)| (Val::Str(name.clone()), value.clone()));
            format::percent(&text(), &Val::dict(named))?.into()
        }
        "indent" => indent(value.string()?, args)?,
        "truncate" => truncate(value.string()?, args)?,
        "comment" => comment(value.string()?, args)?,
        "wordcount" => {
            text().split(|c: char| !c.is_alphanumeric() && c != '_').filter(|w| !w.is_empty()).count().into()
        }
        "quote" => quote(&if value.is_none() { "".into() } else { text() }).into(),
        "escape" | "e" | "forceescape" => {
            let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&#34;"), ('\'', "&#39;")];
            entities.iter().fold(text().into_owned(), |text, (c, entity)| text.replace(*c, entity)).into()
        }
        "bool" => match value {
            Val::None | Val::Bool(_) => value.clone(),
            _ => value
                .as_str()
                .map_or(*value == Val::Int(1), |t| ["yes", "on", "1", "true"].contains(&&*t.to_lowercase()))
                .into(),
        },
        _ => return Ok(None),
    }))
}

fn positional<const N: usize>(values: [Val; N]) -> Args {
    Args { positional: values.into(), named: Vec::new() }
}

/// Python's `shlex.quote`.
fn quote(text: &str) -> String {
    let plain =
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c));
    if plain { text.into() } else { format!("'{}'", text.replace('\'', "'\"'\"'")) }
}

fn indent(text: &str, args: &Args) -> Res<Val> {
    let [width, first, blank] = args.bind(["width", "first", "blank"])?;
    let margin = match width.given().and_then(Val::as_str) {
        Some(margin) => margin.to_string(),
        None => " ".repeat(width.size_or(4)?),
    };
    room(text.split('\n').count(), margin.len())?;
    let line = |(i, line): (usize, &str)| {
        let indented = if i == 0 { first.flag(false) } else { blank.flag(false) || !line.is_empty() };
        format!("{}{line}", if indented { &margin } else { "" })
    };
    Ok(text.split('\n').enumerate().map(line).collect::<Vec<_>>().join("\n").into())
}

fn truncate(text: &str, args: &Args) -> Res<Val> {
    let [length, mid_word, end, leeway] = args.bind(["length", "killwords", "end", "leeway"])?;
    let (length, end) = (length.size_or(255)?, end.str_or("...")?);
    let Some(keep) = length.checked_sub(end.chars().count()) else {
        return fail("the length is shorter than the end");
    };
    if text.chars().count() <= length + leeway.size_or(5)? {
        return Ok(text.into());
    }
    let kept: String = text.chars().take(keep).collect();
    let kept = kept.rsplit_once(' ').filter(|_| !mid_word.flag(false)).map_or(&*kept, |(words, _)| words);
    Ok(format!("{kept}{end}").into())
}

fn comment(text: &str, args: &Args) -> Res<Val> {
    let [style, decoration, beginning, end, prefix, postfix] =
        args.bind(["style", "decoration", "beginning", "end", "prefix", "postfix"])?;
    let (open, mark, close) = match style.str_or("plain")? {
        "plain" => ("", "# ", ""),
        "erlang" => ("", "% ", ""),
        "c" => ("", "// ", ""),
        "cblock" => ("/*", " * ", " */"),
        "xml" => ("<!--", " - ", "-->"),
        _ => return fail("the style is unknown"),
    };
    let mark = decoration.str_or(mark)?;
    room(text.split('\n').count(), mark.len())?;
    let body = format!("{mark}{}", text.replace('\n', &format!("\n{mark}")));
    let body = body.replace(&format!("{mark}\n"), &format!("{}\n", mark.trim_end()));
    let body = format!("{body}\n{}", postfix.str_or(mark.trim_end())?);
    let parts = [beginning.str_or(open)?, prefix.str_or(mark.trim_end())?, &body, end.str_or(close)?];
    Ok(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n").into())
}
