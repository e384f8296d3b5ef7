//! The lookups. All of them work on the operator's machine.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::lock;
use super::session::Session;
use crate::config::expand_path;
use crate::data::Val;
use crate::jinja::{self, Args, Context, Fault, Kind, Res, Template, View, fail};
use crate::load::read_bytes;
use crate::parse::{kv, text::decode};
use crate::secret::is_secret_name;
use crate::{pattern, vault};

pub fn failed(message: impl Into<String>) -> Fault {
    Fault::new(Kind::Lookup, message)
}

impl Session<'_, '_> {
    pub(super) fn run_lookup(&mut self, view: View, name: &str, args: &Args) -> Res<Vec<Val>> {
        let (terms, options) = (&args.positional, &args.after(usize::MAX));
        let flat = || jinja::flatten(terms, 1, false);
        match name {
            "list" => Ok(terms.clone()),
            "items" => Ok(flat()),
            "flattened" => Ok(jinja::flatten(terms, i128::MAX, true)),
            "indexed_items" => {
                Ok(flat().into_iter().enumerate().map(|(i, item)| Val::tuple([i.into(), item])).collect())
            }
            "random_choice" => jinja::Random::System.choice(terms).map(|item| vec![item]),
            "first_found" => self.first_found(&flat(), options),
            "sequence" if terms.is_empty() => sequence("", options),
            _ => Ok(terms
                .iter()
                .map(|term| self.one(view, name, term, options))
                .collect::<Res<Vec<_>>>()?
                .concat()),
        }
    }

    fn one(&mut self, view: View, name: &str, term: &Val, options: &Args) -> Res<Vec<Val>> {
        let value = match name {
            "env" => self.env(term.string()?, options)?,
            "file" | "unvault" => {
                let [rstrip, lstrip] = options.bind(["rstrip", "lstrip"])?;
                let text = self.file(term.string()?, "files")?;
                let text = if rstrip.flag(name == "file") { text.trim_end() } else { &text };
                if lstrip.flag(false) { text.trim_start() } else { text }.into()
            }
            "password" => self.password(term.string()?, options)?,
            "pipe" => self.command(term.string()?)?.trim_end().into(),
            "lines" => return Ok(self.command(term.string()?)?.lines().map(Val::from).collect()),
            "vars" => match (self.variable(view, term.string()?)?, options.bind(["default"])?[0].given()) {
                (Val::Undefined(fault), default) => default.cloned().ok_or(fault)?,
                (value, _) => value,
            },
            "varnames" => {
                let names = self.names(view);
                let fits =
                    |name: &Val| self.regexes().test(&name.text(), term.string()?, "search", false, false);
                return names
                    .into_iter()
                    .filter_map(|name| fits(&name).map(|fits| fits.then_some(name)).transpose())
                    .collect();
            }
            "template" => {
                let given = options.bind(["template_vars", "convert_data"])?[0]
                    .given()
                    .map(Val::mapping)
                    .transpose()?;
                let locals: Vec<_> =
                    given.iter().flat_map(|vars| crate::data::Entries::clone(&vars.read())).collect();
                let (text, mode) = (self.file(term.string()?, "templates")?, self.mode());
                let value = Template::from_file(&text).render(self, view, mode, &locals)?;
                if options.keyword("convert_data").flag(true) {
                    value
                } else {
                    Val::Verbatim(value.text().into())
                }
            }
            "fileglob" => {
                let found = self
                    .places(term.string()?, "files")
                    .into_iter()
                    .map(|pattern| jinja::files_matching(&pattern));
                return Ok(found.into_iter().find(|files| !files.is_empty()).unwrap_or_default());
            }
            "ini" => self.ini(term.string()?, options)?,
            "dict" => {
                let item = |(key, value): (&Val, &Val)| {
                    Val::dict([("key".into(), key.clone()), ("value".into(), value.clone())])
                };
                return Ok(term.mapping()?.read().iter().map(item).collect());
            }
            "sequence" => return sequence(&term.text(), options),
            "inventory_hostnames" => {
                let inventory = self.resolver.inventory;
                let hosts = inventory
                    .matching(&pattern::split(term.string()?), false)
                    .map_err(|fault| failed(fault.message))?;
                return Ok(hosts
                    .into_iter()
                    .map(|host| Val::Str(inventory.graph.host_name(host).clone()))
                    .collect());
            }
            _ => {
                return fail(
                    "it is unknown or not supported; pass its result in with -e or an environment variable",
                );
            }
        };
        Ok(vec![value])
    }

    fn env(&mut self, term: &str, options: &Args) -> Res<Val> {
        let name = term.split_whitespace().next().unwrap_or("");
        let Ok(value) = std::env::var(name) else {
            let default = options.bind(["default"])?[0].or("");
            return if default.is_undefined() { Err(default.unexpected("a value")) } else { Ok(default) };
        };
        if is_secret_name(name) {
            self.note_secret(&value);
        }
        Ok(value.into())
    }

    /// Where a relative path may be: in `folder` beside the playbook, or beside the playbook.
    fn places(&self, path: &str, folder: &str) -> [PathBuf; 2] {
        let (base, path) = (&self.resolver.inventory.playbook_dir, expand_path(path));
        [base.join(folder).join(&path), base.join(&path)]
    }

    fn file(&mut self, path: &str, folder: &str) -> Res<String> {
        let [first, second] = self.places(path, folder);
        let bytes = read_bytes(if first.exists() { &first } else { &second });
        let bytes = bytes.map_err(|error| failed(format!("cannot read `{path}`: {error}")))?;
        let text = String::from_utf8(bytes).or_else(|error| decode(error.into_bytes(), &path.into()));
        let text = text.map_err(|fault| failed(fault.message))?;
        if !vault::is_encrypted(text.as_bytes()) {
            let named =
                path.rsplit('/').next().and_then(|name| name.split('.').next()).is_some_and(is_secret_name);
            if named || path.contains("credentials/") || text.contains("PRIVATE KEY-----") {
                self.note_secret(&text);
            }
            return Ok(text);
        }
        let plain = self
            .resolver
            .inventory
            .keyring
            .decrypt(&text, path)
            .map_err(|f| f.at(&crate::Origin::file(path)))?;
        let text = String::from_utf8_lossy(&plain).into_owned();
        self.note_secret(&text);
        Ok(text)
    }

    /// Each command runs once, however many hosts and resolvers ask.
    fn command(&mut self, command: &str) -> Res<String> {
        let mut outputs = lock(&self.resolver.inventory.commands);
        if let Some(output) = outputs.get(command) {
            return Ok(output.clone());
        }
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", command]).current_dir(&self.resolver.inventory.playbook_dir);
        let output = shell
            .stdin(Stdio::null())
            .stderr(Stdio::inherit())
            .output()
            .map_err(|e| failed(e.to_string()))?;
        if !output.status.success() {
            return Err(failed(format!("the command ended with {}", output.status)));
        }
        Ok(outputs
            .entry(command.into())
            .or_insert(String::from_utf8_lossy(&output.stdout).into_owned())
            .clone())
    }

    fn first_found(&mut self, terms: &[Val], options: &Args) -> Res<Vec<Val>> {
        let texts = |value: Option<Val>| -> Res<Vec<String>> {
            let items = jinja::flatten(value.as_slice(), i128::MAX, true);
            let texts = items.iter().map(Val::string).collect::<Res<Vec<_>>>()?;
            Ok(texts.iter().flat_map(|text| text.split([',', ';'])).map(String::from).collect())
        };
        let [files, paths, skip] = options.bind(["files", "paths", "skip"])?;
        let mut skip = skip.flag(false);
        for term in terms.iter().chain(files.0) {
            let (files, mut paths) = match term {
                Val::Dict(term) => {
                    skip |= term.get("skip").is_some_and(|skip| skip.truthy());
                    (texts(term.get("files"))?, texts(term.get("paths"))?)
                }
                file => (texts(Some(file.clone()))?, texts(paths.0.cloned())?),
            };
            paths.extend(paths.is_empty().then(String::new));
            let candidates = paths
                .iter()
                .flat_map(|path| files.iter().map(|file| PathBuf::from(path.as_str()).join(file)));
            if let Some(found) =
                candidates.flat_map(|path| self.places(&path.to_string_lossy(), "files")).find(|p| p.exists())
            {
                return Ok(vec![Val::from(&*found.to_string_lossy())]);
            }
        }
        if skip { Ok(Vec::new()) } else { Err(failed("none of the files exists")) }
    }

    fn ini(&mut self, term: &str, options: &Args) -> Res<Val> {
        let (key, options) = with_term(term, options)?;
        let [file, section, kind, default] = options.bind(["file", "section", "type", "default"])?;
        let text = self.file(file.str_or("ansible.ini")?, "files")?;
        let (wanted, mut inside) =
            (format!("[{}]", section.str_or("global")?), kind.str_or("ini")? == "properties");
        for line in text.lines().map(str::trim) {
            inside = if line.starts_with('[') { line == wanted } else { inside };
            if let Some((_, value)) =
                line.split_once(['=', ':']).filter(|(k, _)| inside && k.trim().eq_ignore_ascii_case(&key))
            {
                return Ok(value.trim().into());
            }
        }
        Ok(default.or(""))
    }
}

/// Splits `subject name=value …` into its subject and options, which override the keywords.
pub fn with_term(term: &str, keywords: &Args) -> Res<(String, Args)> {
    let (first, rest) = term.split_once(' ').unwrap_or((term, ""));
    let kv::Pairs { pairs, loose } =
        kv::parse(rest).ok_or_else(|| Fault::invalid("a quote in its term is not closed"))?;
    let named = pairs
        .into_iter()
        .map(|(name, value)| (name.into(), value.into()))
        .chain(keywords.named.iter().cloned());
    Ok((
        [vec![first.to_string()], loose].concat().join(" "),
        Args { positional: Vec::new(), named: named.collect() },
    ))
}

/// `start=1 end=3 stride=1 format=%d`, or `1-3/1:%d` for short.
fn sequence(term: &str, keywords: &Args) -> Res<Vec<Val>> {
    let long = match term.split_once(':').unwrap_or((term, "%d")) {
        _ if term.is_empty() || term.contains('=') => term.to_string(),
        (range, format) => {
            let (range, stride) = range.split_once('/').unwrap_or((range, "1"));
            let (start, end) = range.split_once('-').unwrap_or(("1", range));
            format!("start={start} end={end} stride={stride} format={format}")
        }
    };
    let (_, options) = with_term(&format!(" {long}"), keywords)?;
    let [start, end, count, stride, format] = options.bind(["start", "end", "count", "stride", "format"])?;
    let number = |value: Val| {
        value.text().parse::<i64>().map(i128::from).map_err(|_| value.unexpected("a whole number"))
    };
    let (start, stride) = (number(start.or(1))?, number(stride.or(1))?);
    let stop = match (end.given(), count.given()) {
        (Some(end), None) => number(end.clone())? + stride.signum(),
        (None, Some(count)) => start + number(count.clone())? * stride,
        _ => return fail("it needs either `end` or `count`"),
    };
    let numbers =
        jinja::range(&Args { positional: [start, stop, stride].map(Val::Int).into(), named: Vec::new() })?;
    numbers.iter().map(|n| jinja::percent(format.str_or("%d")?, n).map(Val::from)).collect()
}
