//! Settings that a host spreads over many files: sysctls, and the drop-ins of units.

use std::collections::BTreeMap;

use super::HostState;
use crate::layout::{SYSCTL_CONF, SYSCTL_DIRS, UNIT_DIRS};

/// The `key=value` lines of a file, without its comments.
pub(super) fn assignments(text: &str) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    lines.filter_map(|line| line.split_once('=')).map(|(key, value)| (key.trim(), value.trim()))
}

impl HostState {
    /// The .conf files in `directories`, in the order in which they are read.
    fn in_order(&self, directories: impl DoubleEndedIterator<Item = String>) -> Vec<String> {
        let mut files = BTreeMap::new();
        for directory in directories.rev() {
            let names = self.children(&directory).iter().filter(|name| name.ends_with(".conf"));
            files.extend(names.map(|name| (name, format!("{directory}/{name}"))));
        }
        files.into_values().collect()
    }

    pub fn sysctl_files(&self) -> Vec<String> {
        [self.in_order(SYSCTL_DIRS.into_iter().map(String::from)), vec![SYSCTL_CONF.to_owned()]].concat()
    }

    /// The file that has the last word on a sysctl, with its value.
    pub fn sysctl_winner(&self, name: &str, files: &[String]) -> Option<(String, &str)> {
        files.iter().rev().find_map(|path| {
            let is_named = |key: &str| key.trim_start_matches('-').replace('/', ".") == name;
            let (_, value) = assignments(self.text(path)?).rfind(|(key, _)| is_named(key))?;
            Some((path.clone(), value))
        })
    }

    pub fn drop_in_dirs(unit: &str) -> impl DoubleEndedIterator<Item = String> {
        UNIT_DIRS.into_iter().map(move |directory| format!("{directory}/{unit}.d"))
    }

    pub fn drop_ins(&self, unit: &str) -> Vec<String> {
        self.in_order(HostState::drop_in_dirs(unit))
    }

    /// The drop-in that has the last word on one of a unit's options, with its value.
    pub fn drop_in_value(&self, unit: &str, option: &str) -> Option<(String, &str)> {
        self.drop_ins(unit).into_iter().rev().find_map(|path| {
            let (_, value) = assignments(self.text(&path)?).rfind(|(key, _)| *key == option)?;
            Some((path, value))
        })
    }
}
