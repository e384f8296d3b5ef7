//! What can follow `is`.

use std::path::Path;

use super::filters::{network_test, short_name};
use super::render::Render;
use super::{Args, Res, fail, methods, operators, version};
use crate::data::Val;

pub fn apply(render: &mut Render, name: &str, value: &Val, args: &Args) -> Res<bool> {
    run(render, short_name(name), value, args).map_err(|fault| fault.within("test", name))
}

fn run(render: &mut Render, name: &str, value: &Val, args: &Args) -> Res<bool> {
    let other = || args.bind(["other"])?[0].required();
    let mapping = matches!(value, Val::Dict(_) | Val::HostVars | Val::Host(_));
    let operator = match name {
        "defined" => return Ok(!value.is_undefined()),
        "undefined" => return Ok(value.is_undefined()),
        "none" => return Ok(value.is_none()),
        "boolean" => return Ok(matches!(value, Val::Bool(_))),
        "true" | "false" => return Ok(matches!(value, Val::Bool(b) if *b == (name == "true"))),
        "integer" => return Ok(matches!(value, Val::Int(_))),
        "float" => return Ok(matches!(value, Val::Float(_))),
        "number" => return Ok(value.as_float().is_some()),
        "string" => return Ok(value.as_str().is_some()),
        "mapping" => return Ok(mapping),
        "sequence" | "iterable" => {
            return Ok(mapping || value.as_seq().is_some() || value.as_str().is_some());
        }
        "callable" => return Ok(matches!(value, Val::Macro(_))),
        "sameas" => return other().map(|other| other.type_name() == value.type_name() && other == value),
        "contains" => return render.holds("in", other()?, value),
        "eq" | "equalto" => "==",
        "ne" => "!=",
        "lt" | "lessthan" => "<",
        "le" => "<=",
        "gt" | "greaterthan" => ">",
        "ge" => ">=",
        "==" | "!=" | "<" | "<=" | ">" | ">=" | "in" => name,
        _ => {
            let (value, args) = (render.solid(value.clone())?, render.solid_args(args)?);
            return on_data(render, name, &value, &args);
        }
    };
    render.holds(operator, value, other()?)
}

fn on_data(render: &Render, name: &str, value: &Val, args: &Args) -> Res<bool> {
    let other = || args.bind(["other"])?[0].required();
    let remainder = |by: &Val| value.number().and_then(|_| operators::arithmetic("%", value, by));
    let within = |small: &Val, large: &Val| -> Res<bool> {
        let large = large.items()?;
        Ok(small.items()?.iter().all(|item| large.contains(item)))
    };
    let path = || value.string().map(Path::new);
    Ok(match name {
        "odd" | "even" => remainder(&Val::Int(2))? == Val::Bool(name == "odd"),
        "divisibleby" => !remainder(other()?)?.truthy(),
        "lower" | "upper" => {
            methods::string(&value.text(), &format!("is{name}"), args)?.is_some_and(|is| is.truthy())
        }
        "match" | "search" | "regex" => {
            let [pattern, ignore_case, multiline, how] =
                args.bind(["pattern", "ignorecase", "multiline", "match_type"])?;
            let how = how.str_or(if name == "match" { "match" } else { "search" })?;
            render.context.regexes().test(
                &value.text(),
                pattern.str_or("")?,
                how,
                ignore_case.flag(false),
                multiline.flag(false),
            )?
        }
        "version" | "version_compare" => version::test(value, args)?,
        "truthy" | "falsy" => {
            let word = value
                .as_str()
                .filter(|_| args.bind(["convert_bool"]).is_ok_and(|[convert]| convert.flag(false)));
            let no = word.is_some_and(|word| {
                ["n", "no", "off", "0", "false", "f"].contains(&word.to_lowercase().trim())
            });
            (value.truthy() && !no) == (name == "truthy")
        }
        "any" => value.items()?.iter().any(Val::truthy),
        "all" => value.items()?.iter().all(Val::truthy),
        "subset" | "issubset" => within(value, other()?)?,
        "superset" | "issuperset" => within(other()?, value)?,
        "nan" | "isnan" => value.as_float().is_some_and(f64::is_nan),
        "abs" | "is_abs" => path()?.is_absolute(),
        "exists" => path()?.exists(),
        "file" | "is_file" => path()?.is_file(),
        "directory" | "is_dir" => path()?.is_dir(),
        "link" | "is_link" => path()?.is_symlink(),
        "link_exists" => path()?.symlink_metadata().is_ok(),
        "uri" | "url" => {
            let scheme =
                value.string()?.split_once(':').filter(|(_, rest)| name == "uri" || rest.starts_with("//"));
            let schemes = args.bind(["schemes"])?[0].given().map(Val::items).transpose()?;
            scheme.is_some_and(|(scheme, _)| schemes.is_none_or(|schemes| schemes.contains(&scheme.into())))
        }
        _ => {
            return network_test(name, value, args)?
                .map_or_else(|| fail("it is unknown or not supported"), Ok);
        }
    })
}
