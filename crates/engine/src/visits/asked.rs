//! What the workers were asked in their waves, to be held against what the whole spec would ask.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use kubeplant_core::spec::Spec;
use kubeplant_core::world::paths::{self, Path};
use kubeplant_core::world::{World, query, readings};

/// Downloads are not among it: the fleet logs in again for one that it has no answer to.
#[derive(Default)]
pub struct Asked {
    workers: HashSet<String>,
    questions: HashSet<u64>,
    hasher: RandomState,
}

impl Asked {
    pub(super) fn note(&mut self, spec: &Spec, world: &World, workers: HashSet<String>, paths: &[Path]) {
        self.questions.extend(self.hashes(spec, world, &workers, paths));
        self.workers.extend(workers);
    }

    /// Whether the whole spec has no question for a worker but those that it has answered.
    pub fn covers(&self, spec: &Spec, world: &World) -> bool {
        let mut paths = paths::needed(spec, world);
        paths.retain(|path| self.workers.contains(&path.from) || self.workers.contains(&path.to));
        self.hashes(spec, world, &self.workers, &paths).iter().all(|hash| self.questions.contains(hash))
    }

    fn hashes(&self, spec: &Spec, world: &World, workers: &HashSet<String>, paths: &[Path]) -> Vec<u64> {
        let hosts = world.reached(&spec.hosts).filter(|(host, _)| workers.contains(&host.name));
        let of_hosts = hosts.map(|(host, state)| {
            let scripts = [readings::always(spec, host, state), readings::closer(spec, host, state)];
            self.hasher.hash_one((&host.name, query::first(spec, host), scripts))
        });
        let addresses: BTreeMap<&String, _> =
            spec.hosts.iter().map(|host| (&host.name, [host.ip, host.access_ip])).collect();
        let of_path = |path: &Path| {
            self.hasher.hash_one((path, addresses[&path.from], addresses[&path.to], spec.pods()))
        };
        of_hosts.chain(paths.iter().map(of_path)).collect()
    }
}
