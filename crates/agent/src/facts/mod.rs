//! Observes the host.

mod disks;
mod listeners;
mod paths;
mod system;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::thread;

pub use disks::time_sync;
use kubeplant_protocol::{Depth, Fact, Query, Survey};
pub use paths::modified_ns;
pub use system::system;

use crate::error::{Context, Result, if_there};
use crate::files::sysctl_path;
use crate::stream::locked;
use crate::{process, users};

/// Files above this size are hashed side by side, by up to `HELPERS` more threads.
const LARGE: u64 = 1 << 20;
const HELPERS: usize = 3;

pub fn survey(query: &Query) -> Result<Survey> {
    let (mut survey, found) = (Survey::default(), Mutex::new(BTreeMap::new()));
    let pending = Mutex::new(query.paths.iter());
    let next = || locked(&pending).next();
    let read_paths = || {
        while let Some((path, depth)) = next() {
            let entry = fact(paths::entry(path, *depth));
            locked(&found).insert(path.clone(), entry);
        }
    };
    let is_large = |(path, depth): &(&String, &Depth)| {
        **depth == Depth::Digest && std::fs::metadata(path).is_ok_and(|meta| meta.len() > LARGE)
    };
    thread::scope(|scope| -> Result<()> {
        if !query.units.is_empty() {
            let ask_systemd = || survey.units = units::units(&query.units);
            thread::Builder::new().spawn_scoped(scope, ask_systemd).cannot("start", "a thread")?;
        }
        for _ in query.paths.iter().filter(is_large).take(HELPERS) {
            thread::Builder::new().spawn_scoped(scope, read_paths).cannot("start", "a thread")?;
        }
        read_paths();
        survey.sysctls = each(&query.sysctls, sysctl);
        survey.programs = each(&query.programs, |name| Ok(process::find(name)));
        survey.users = each(&query.users, users::id_of);
        survey.disks = each(&query.disks, disks::disk);
        survey.listeners = listeners::listeners(&query.ports)?;
        Ok(())
    })?;
    survey.paths = std::mem::take(&mut locked(&found));
    Ok(survey)
}

fn fact<T>(observed: Result<Option<T>>) -> Fact<T> {
    match observed {
        Ok(Some(value)) => Fact::Present(value),
        Ok(None) => Fact::Absent,
        Err(cause) => Fact::Unknown(cause.message),
    }
}

fn each<T>(
    names: &BTreeSet<String>,
    observe: impl Fn(&str) -> Result<Option<T>>,
) -> BTreeMap<String, Fact<T>> {
    names.iter().map(|name| (name.clone(), fact(observe(name)))).collect()
}

fn sysctl(name: &str) -> Result<Option<String>> {
    let value = if_there(std::fs::read_to_string(sysctl_path(name)?)).cannot("read", name)?;
    Ok(value.map(|value| value.split_whitespace().collect::<Vec<_>>().join(" ")))
}
