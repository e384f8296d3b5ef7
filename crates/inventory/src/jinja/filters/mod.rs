//! What can follow `|`.

mod collections;
mod crypt;
mod encode;
mod hwaddr;
mod ipaddr;
mod lazy;
mod network;
mod numbers;
mod paths;
mod serialize;
mod strings;
mod strptime;
mod time;

pub use collections::flatten;
pub use encode::base64_decode;
pub use ipaddr::test as network_test;
pub use numbers::range;
pub use paths::files_matching;
pub use time::{method as time_method, now};

use super::render::Render;
use super::{Args, Res, fail, regex};
use crate::data::Val;

/// A set of filters on plain data. It gives `None` for a name that is not its own.
type Family = fn(&str, &Val, &Args) -> Res<Option<Val>>;

const FAMILIES: [Family; 9] = [
    strings::apply,
    numbers::apply,
    collections::apply,
    ipaddr::apply,
    hwaddr::apply,
    serialize::apply,
    encode::apply,
    paths::apply,
    time::apply,
];

/// A filter's, test's or lookup's name without its collection.
pub fn short_name(name: &str) -> &str {
    let collections =
        ["ansible.builtin.", "ansible.legacy.", "ansible.utils.", "ansible.netcommon.", "community.general."];
    collections.iter().find_map(|collection| name.strip_prefix(collection)).unwrap_or(name)
}

pub fn apply(render: &mut Render, name: &str, value: Val, args: &Args) -> Res<Val> {
    run(render, short_name(name), value, args).map_err(|fault| fault.within("filter", name))
}

fn run(render: &mut Render, name: &str, value: Val, args: &Args) -> Res<Val> {
    if let Some(result) = lazy::apply(render, name, &value, args)? {
        return Ok(result);
    }
    let (value, args) = (render.solid(value)?, &render.solid_args(args)?);
    render.context.budget().spend(value.meta().weight / 1024)?;
    let regexes = render.context.regexes();
    match name {
        "regex_replace" => regexes.replace(&value.text(), args),
        "regex_findall" => regexes.find_all(&value.text(), args),
        "regex_search" => regexes.search(&value.text(), args),
        "regex_escape" => regex::escape(&value.text(), args),
        "password_hash" => crypt::password_hash(&value, args, render.context.budget()),
        _ => {
            let result = FAMILIES.iter().find_map(|family| family(name, &value, args).transpose());
            result.unwrap_or_else(|| fail("it is unknown or not supported"))
        }
    }
}
