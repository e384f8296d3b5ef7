//! The `password` lookup, which makes up a password once and keeps it in a file.

use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::lock;
use super::lookups::{failed, with_term};
use super::session::Session;
use crate::config::expand_path;
use crate::data::Val;
use crate::jinja::{Args, Random, Res, fail};
use crate::load::{absolute, read_bytes};

impl Session<'_, '_> {
    pub(super) fn password(&mut self, term: &str, keywords: &Args) -> Res<Val> {
        let (file, options) = with_term(term, keywords)?;
        let [length, chars, seed, encrypt, _] =
            options.bind(["length", "chars", "seed", "encrypt", "ident"])?;
        if encrypt.given().is_some() {
            return fail("`encrypt` is not supported");
        }
        let Ok(length @ ..=4096) = length.or(20).text().parse::<usize>() else {
            return fail("the length is not a number up to 4096");
        };
        let alphabet = alphabet(&chars.or(Val::strings(["ascii_letters", "digits", ".,:-_"])))?;
        let invent = || -> Res<String> {
            let mut random = Random::new(seed.given().map(|seed| Val::from(&*seed.text())).as_ref())?;
            (0..length).map(|_| random.choice(&alphabet)).collect()
        };
        let path = absolute(&self.resolver.inventory.playbook_dir.join(expand_path(&file)));
        let password = if path == Path::new("/dev/null") { invent()? } else { self.kept(&path, invent)? };
        self.note_secret(&password);
        Ok(password.into())
    }

    fn kept(&self, path: &Path, invent: impl Fn() -> Res<String>) -> Res<String> {
        let fault =
            |what: &str, error: io::Error| failed(format!("cannot {what} `{}`: {error}", path.display()));
        let mut invented = lock(&self.resolver.passwords);
        if let Some(password) = read(path).map_err(|error| fault("read", error))? {
            return Ok(password);
        }
        let password = invented.get(path).cloned().map_or_else(invent, Ok)?;
        invented.insert(path.into(), password.clone());
        if !self.resolver.writes {
            return Ok(password);
        }
        match store(path, &password) {
            Ok(()) => Ok(password),
            // Another run was quicker, and its password counts.
            Err(error) => read(path).ok().flatten().ok_or_else(|| fault("write", error)),
        }
    }
}

fn read(path: &Path) -> io::Result<Option<String>> {
    let text = match read_bytes(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => String::from_utf8(bytes?).map_err(|_| io::Error::other("it is not UTF-8 text"))?,
    };
    let text = text.trim_end();
    Ok(Some(text.rsplit_once(" salt=").map_or(text, |(password, _)| password).into()))
}

/// The file appears whole or not at all, readable by its owner only, and never replaces another.
fn store(path: &Path, password: &str) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(file, "{password}")?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path).map(drop).map_err(|error| error.error)
}

/// The characters that `chars` stands for: names from Python's `string` module, or themselves.
fn alphabet(chars: &Val) -> Res<Vec<char>> {
    let sets: Vec<Val> = match chars.as_str() {
        Some(text) => {
            text.contains(",,").then_some(",").into_iter().chain(text.split(',')).map(Val::from).collect()
        }
        None => chars.items()?,
    };
    let set = |set: &Val| -> Vec<char> {
        let (lower, upper, digits) = ('a'..='z', 'A'..='Z', '0'..='9');
        match &*set.text() {
            "ascii_letters" => lower.chain(upper).collect(),
            "ascii_lowercase" => lower.collect(),
            "ascii_uppercase" => upper.collect(),
            "digits" => digits.collect(),
            "octdigits" => ('0'..='7').collect(),
            "hexdigits" => digits.chain('a'..='f').chain('A'..='F').collect(),
            "punctuation" => ('!'..='~').filter(char::is_ascii_punctuation).collect(),
            text => text.chars().collect(),
        }
    };
    Ok(sets.iter().flat_map(set).filter(|c| !matches!(c, '"' | '\'')).collect())
}
