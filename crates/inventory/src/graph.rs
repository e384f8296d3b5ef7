//! Hosts, groups, and which belongs to which.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use indexmap::{IndexMap, IndexSet};

use crate::diagnostic::{Diagnostic, Origin};
use crate::limits;
use crate::vars::Vars;

pub const ALL: usize = 0;
pub const UNGROUPED: usize = 1;

pub struct Host {
    pub origin: Origin,
    /// The absolute path of the source that first named it.
    pub source: Option<Arc<str>>,
    pub vars: Vars,
    /// An index into [`Graph::lineages`].
    pub lineage: usize,
}

#[derive(Default)]
pub struct Group {
    pub origin: Option<Origin>,
    /// Whether `origin` is the group's own header.
    pub declared: bool,
    pub hosts: IndexSet<usize>,
    /// Each with the place that made it a child.
    pub children: IndexMap<usize, Option<Origin>>,
    pub priority: i128,
    /// Variables from the inventory sources.
    pub vars: Vars,
    /// Variables from `group_vars`, for each directory that can have one.
    pub files: Vec<Vars>,
    members: OnceLock<Vec<usize>>,
}

pub struct Graph {
    pub hosts: IndexMap<Arc<str>, Host>,
    pub groups: IndexMap<Arc<str>, Group>,
    /// Each set of groups that some host is in, ancestors included, weakest first, without `all`.
    pub lineages: IndexSet<Vec<usize>>,
}

impl Graph {
    pub fn new() -> Graph {
        let mut graph = Graph { hosts: IndexMap::new(), groups: IndexMap::new(), lineages: IndexSet::new() };
        graph.group("all");
        graph.group("ungrouped");
        graph.groups[ALL].children.insert(UNGROUPED, None);
        graph
    }

    /// Finds the group, or makes it.
    pub fn group(&mut self, name: &str) -> usize {
        let known = self.groups.get_index_of(name);
        known.unwrap_or_else(|| {
            self.groups.insert_full(name.into(), Group { priority: 1, ..Group::default() }).0
        })
    }

    pub fn host_name(&self, host: usize) -> &Arc<str> {
        self.hosts.get_index(host).expect("hosts are never removed").0
    }

    pub fn group_name(&self, group: usize) -> &Arc<str> {
        self.groups.get_index(group).expect("groups are never removed").0
    }

    /// The group's own hosts, then those of its children, level by level.
    pub fn members(&self, group: usize) -> &[usize] {
        self.groups[group].members.get_or_init(|| {
            let groups = reach([group], |group| self.groups[group].children.keys());
            let hosts: IndexSet<usize> =
                groups.into_iter().flat_map(|g| &self.groups[g].hosts).copied().collect();
            hosts.into_iter().collect()
        })
    }

    /// Puts loose groups under `all` and loose hosts under `ungrouped`, and orders each host's groups.
    pub fn settle(&mut self) -> Vec<Diagnostic> {
        let mut faults = self.cut_loops();
        let children: HashSet<usize> =
            self.groups.values().flat_map(|g| g.children.keys()).copied().collect();
        for group in (UNGROUPED..self.groups.len()).filter(|group| !children.contains(group)) {
            self.groups[ALL].children.insert(group, None);
        }
        let mut parents = vec![Vec::new(); self.groups.len()];
        let mut direct = vec![Vec::new(); self.hosts.len()];
        for (index, group) in self.groups.values_mut().enumerate() {
            group.members = OnceLock::new();
            group.children.keys().for_each(|child| parents[*child].push(index));
            group.hosts.iter().filter(|_| index > UNGROUPED).for_each(|host| direct[*host].push(index));
        }
        let ungrouped = &mut self.groups[UNGROUPED].hosts;
        ungrouped.retain(|host| direct[*host].is_empty());
        ungrouped.extend((0..direct.len()).filter(|host| direct[*host].is_empty()));

        let depths = self.depths(&parents);
        if let Some(deep) = depths.iter().position(|depth| *depth > limits::DEPTH) {
            faults
                .extend(self.groups[deep].origin.iter().map(|origin| Diagnostic::too_deep(origin, "groups")));
            parents.iter_mut().for_each(Vec::clear);
        }
        self.lineages.clear();
        let mut known = HashMap::new();
        for (host, groups) in direct.into_iter().enumerate() {
            let groups = if groups.is_empty() { vec![UNGROUPED] } else { groups };
            self.hosts[host].lineage = *known.entry(groups).or_insert_with_key(|groups| {
                let reached = reach(groups.iter().copied(), |group| parents[group].iter());
                let mut lineage: Vec<usize> = reached.into_iter().filter(|group| *group != ALL).collect();
                lineage.sort_by_key(|&group| {
                    (depths[group], self.groups[group].priority, self.group_name(group))
                });
                self.lineages.insert_full(lineage).0
            });
        }
        faults
    }

    /// The longest way down from `all` to each group.
    fn depths(&self, parents: &[Vec<usize>]) -> Vec<usize> {
        let mut waiting: Vec<usize> = parents.iter().map(Vec::len).collect();
        let (mut depths, mut ready) = (vec![0; parents.len()], vec![ALL]);
        while let Some(group) = ready.pop() {
            for &child in self.groups[group].children.keys() {
                depths[child] = depths[child].max(depths[group] + 1);
                waiting[child] -= 1;
                ready.extend((waiting[child] == 0).then_some(child));
            }
        }
        depths
    }

    /// Removes and reports each link that makes a group its own ancestor.
    fn cut_loops(&mut self) -> Vec<Diagnostic> {
        let (mut faults, mut done) = (Vec::new(), vec![false; self.groups.len()]);
        for root in 0..self.groups.len() {
            // The groups on the way down, each with the next child to visit.
            let mut path = IndexMap::from([(root, 0)]);
            while let Some((&group, &next)) = path.last() {
                let child = self.groups[group].children.get_index(next).map(|(child, _)| *child);
                let Some(child) = child.filter(|_| !done[group]) else {
                    done[group] = true;
                    path.pop();
                    continue;
                };
                if child == ALL || path.contains_key(&child) {
                    let origin = self.groups[group].children.shift_remove(&child).flatten();
                    let above =
                        path.keys().skip(path.get_index_of(&child).unwrap_or(0)).filter(|g| **g != child);
                    let circle = [&child].into_iter().chain(above).chain([&child]);
                    let names: Vec<&str> = circle.map(|group| &**self.group_name(*group)).collect();
                    let message = format!("groups contain each other: {}", names.join(" -> "));
                    let fault = Diagnostic::error(crate::diagnostic::MALFORMED, message, "remove this child");
                    faults.push(Diagnostic { origin, ..fault });
                } else {
                    path[&group] += 1;
                    path.insert(child, 0);
                }
            }
        }
        faults
    }
}

/// Everything that `next` leads to from `start`, breadth first.
fn reach<'a, I: Iterator<Item = &'a usize>>(
    start: impl IntoIterator<Item = usize>,
    next: impl Fn(usize) -> I,
) -> IndexSet<usize> {
    let (mut seen, mut at) = (IndexSet::from_iter(start), 0);
    while let Some(&group) = seen.get_index(at) {
        seen.extend(next(group));
        at += 1;
    }
    seen
}
