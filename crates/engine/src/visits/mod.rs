//! Looks at many workers a wave at a time, for a run that changes nothing and so needs no locks.
//!
//! What a host is asked follows from the spec, and the spec from the facts of all hosts. A wave makes do with the
//! spec that its own facts and those of the core give. `asked` tells in the end whether that was enough.

mod asked;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use indexmap::IndexSet;
use kubeplant_core::Finding;
use kubeplant_core::plan::{Limit, fetch};
use kubeplant_core::spec::{Host, Inherited, Spec};
use kubeplant_core::world::paths::{self, Path};
use kubeplant_core::world::proxy::Proxy;
use kubeplant_core::world::ring::Ring;
use kubeplant_core::world::{HostState, World};

use self::asked::Asked;
use crate::examine::Closer;
use crate::fleet::{Facts, Fleet, Wave};
use crate::observe::{observe, survey_all};
use crate::sources;

pub struct Tour<'a> {
    /// The spec without any facts.
    pub outline: &'a Spec,
    pub limit: &'a Limit,
    /// How many workers may be connected.
    pub at_once: usize,
    /// How long the API server has for each answer.
    pub listing: Duration,
    /// The spec that some hosts' facts give; `None` if it is known to need those of others.
    pub foresee: &'a dyn Fn(&Facts) -> Option<Spec>,
    /// Is told how many workers are done.
    pub progress: &'a dyn Fn(usize),
}

/// What the workers showed.
#[derive(Default)]
pub struct Visits {
    /// With the findings of those that were not reached or were lost.
    pub facts: Facts,
    /// Their states, and the paths to and from them.
    pub world: World,
    pub asked: Asked,
}

/// A tour between two waves.
struct UnderWay<'a> {
    tour: &'a Tour<'a>,
    core: Facts,
    inherited: Inherited,
    workers: IndexSet<&'a str>,
    ring: Ring,
    done: usize,
    visits: Visits,
}

/// A proxy's exceptions name every host's address, and facts may have to supply it.
fn downloads_need_all_facts(outline: &Spec) -> bool {
    let names_workers = |host: &Host| {
        let s = &host.settings;
        s.no_proxy.is_none()
            && !s.no_proxy_exclude_workers
            && !fetch(outline, host, &HostState::default(), "").by_operator
            && Proxy::of(outline, host).is_some()
    };
    !outline.hosts.iter().all(Host::has_address) && outline.hosts.iter().any(names_workers)
}

impl Tour<'_> {
    /// Visits the hosts that `fleet` expects: the outline's workers. `None` when they must be seen all together.
    pub async fn visit(&self, fleet: &Fleet) -> Option<Visits> {
        if downloads_need_all_facts(self.outline) {
            return None;
        }
        (self.progress)(0);
        let core = fleet.facts(self.outline).await;
        let spec = (self.foresee)(&core)?;
        let (seen, _) = observe(fleet, &spec, &core.systems, self.listing, World::default()).await;
        let workers: IndexSet<&str> =
            self.outline.hosts.iter().filter(|host| !host.is_core()).map(|host| &*host.name).collect();
        let mut state = UnderWay {
            tour: self,
            core,
            inherited: spec.inheriting(&seen).inherited,
            ring: Ring::new(workers.len()),
            workers,
            done: 0,
            visits: Visits { world: World { hosts: seen.hosts, ..World::default() }, ..Visits::default() },
        };
        fleet.in_waves(self.at_once, async |wave| state.visit(wave).await).await?;

        let UnderWay { mut visits, workers, .. } = state;
        visits.world.hosts.retain(|name, _| workers.contains(&**name));
        visits.facts.lost.sort_by_key(|finding| workers.get_index_of(&**finding.hosts.first()?));
        Some(visits)
    }
}

impl UnderWay<'_> {
    /// Returns the workers that have to stay connected, for a neighbour in the ring that is yet to come.
    async fn visit(&mut self, Wave { new, all, unreached }: Wave) -> Option<BTreeSet<String>> {
        let (mut names, findings): (HashSet<String>, Vec<Finding>) = unreached.into_iter().unzip();
        names.extend(new.names().cloned());
        let Visits { facts, world, .. } = &mut self.visits;
        facts.lost.extend(findings);
        facts.extend(new.facts(self.tour.outline).await);
        let mut present = facts.of(all.names());
        present.extend(self.core.clone());
        let spec = Spec { inherited: self.inherited.clone(), ..(self.tour.foresee)(&present)? };
        let (states, lost) = survey_all(&new, &spec, &present.systems).await;
        world.hosts.extend(states);
        facts.lost.extend(lost);

        let paths = self.due(&spec, &names)?;
        self.done += names.len();
        self.examine(&new, &all, &spec, names, paths).await;
        (self.tour.progress)(self.done);
        Some(self.ring.waiting().into_iter().map(|at| self.workers[at].to_owned()).collect())
    }

    /// The paths that can be tried now that the workers with these `names` have come, or are known not to.
    fn due(&mut self, spec: &Spec, names: &HashSet<String>) -> Option<Vec<Path>> {
        let (world, position) = (&self.visits.world, |name: &str| self.workers.get_index_of(name));
        for host in spec.hosts.iter().filter(|host| names.contains(&host.name)) {
            let is_usable = world.hosts.get(&host.name).is_some_and(|state| paths::is_usable(host, state));
            self.ring.settle(position(&host.name)?, is_usable);
        }
        let links = self.ring.new_links();
        let mut paths = paths::needed(spec, world);
        paths.retain(|Path { from, to, .. }| match position(from).zip(position(to)) {
            Some(link) if from != to => links.contains(&link),
            _ => names.contains(from) || names.contains(to),
        });
        Some(paths)
    }

    /// Takes the closer look at the `new` hosts, and tries the `paths` among `all`.
    async fn examine(
        &mut self,
        new: &Fleet,
        all: &Fleet,
        spec: &Spec,
        names: HashSet<String>,
        paths: Vec<Path>,
    ) {
        let Visits { world, asked, .. } = &mut self.visits;
        let fetching =
            spec.hosts.iter().filter(|host| names.contains(&host.name) && self.tour.limit.has(host));
        let fetching = Limit::to(fetching.map(|host| &host.name));
        asked.note(spec, world, names, &paths);
        let (closer, ()) = tokio::join!(
            Closer::look(new, all, spec, world, paths),
            sources::try_ways(new, spec, world, &fetching)
        );
        closer.add_to(world);
    }
}
