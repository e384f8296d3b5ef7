//! Python's `os.path`.

use std::path::{Path, PathBuf};

use fancy_regex::Regex;

use crate::config::{expand_home, expand_variables};
use crate::data::Val;
use crate::jinja::{Args, Res};
use crate::load::absolute;
use crate::pattern::glob;

pub fn apply(name: &str, value: &Val, args: &Args) -> Res<Option<Val>> {
    let env = |name: &str| std::env::var(name).ok();
    let text = |path: PathBuf| Val::from(path.to_string_lossy().into_owned());
    Ok(Some(match name {
        "basename" => split(value.string()?).1.into(),
        "dirname" => match split(value.string()?).0 {
            root if root.bytes().all(|b| b == b'/') => root.into(),
            head => head.trim_end_matches('/').into(),
        },
        "splitext" => {
            let path = value.string()?;
            let name = split(path).1.trim_start_matches('.');
            let (root, ending) = path.split_at(path.len() - name.rfind('.').map_or(0, |at| name.len() - at));
            Val::tuple([root.into(), ending.into()])
        }
        "expanduser" => expand_home(value.string()?, &env).into(),
        "expandvars" => expand_variables(value.string()?, &env).into(),
        "normpath" => normal(value.string()?).into(),
        "realpath" => {
            let path = absolute(Path::new(value.string()?));
            let real = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
            text(path.ancestors().find_map(real).unwrap_or(path.clone()).components().collect())
        }
        "relpath" => {
            let [to, from] =
                [value.string()?, args.bind(["start"])?[0].str_or(".")?].map(|p| absolute(Path::new(p)));
            let shared = to.iter().zip(&from).take_while(|(a, b)| a == b).count();
            let path: PathBuf =
                from.iter().skip(shared).map(|_| "..".as_ref()).chain(to.iter().skip(shared)).collect();
            normal(&path.to_string_lossy()).into()
        }
        "path_join" if value.as_str().is_some() => value.clone(),
        "path_join" => text(value.items()?.iter().map(Val::string).collect::<Res<PathBuf>>()?),
        "fileglob" => Val::list(files_matching(Path::new(value.string()?))),
        _ => return Ok(None),
    }))
}

fn split(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |at| at + 1))
}

fn normal(path: &str) -> String {
    let (root, mut parts) = (if path.starts_with('/') { "/" } else { "" }, Vec::new());
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || (root.is_empty() && parts.last().is_none_or(|last| *last == "..")) {
            parts.push(part);
        } else {
            parts.pop();
        }
    }
    if root.is_empty() && parts.is_empty() { ".".into() } else { format!("{root}{}", parts.join("/")) }
}

/// The files that a shell pattern matches, sorted.
pub fn files_matching(pattern: &Path) -> Vec<Val> {
    let mut paths = vec![PathBuf::new()];
    for part in pattern.iter().map(|part| part.to_string_lossy()) {
        let regex = part.contains(['*', '?', '[']).then(|| Regex::new(&glob(&part)).ok()).flatten();
        let expand = |path: &PathBuf| -> Vec<PathBuf> {
            let Some(regex) = &regex else { return vec![path.join(&*part)] };
            let entries = Path::new(".").join(path).read_dir().into_iter().flatten().flatten();
            let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
            let fits = |name: &String| {
                (!name.starts_with('.') || part.starts_with('.')) && regex.is_match(name).unwrap_or(false)
            };
            names.filter(fits).map(|name| path.join(name)).collect()
        };
        paths = paths.iter().flat_map(expand).collect();
    }
    paths.sort();
    paths.iter().filter(|path| path.is_file()).map(|path| Val::from(&*path.to_string_lossy())).collect()
}
