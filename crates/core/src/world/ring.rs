//! The ring in which workers probe each other, for workers that become known in any order.

use std::collections::{BTreeMap, BTreeSet};

/// It yields the links that [`super::paths::needed`] would, each as soon as it is certain.
pub struct Ring {
    /// By position: the workers that may yet be in the ring, each with whether it is known to be.
    line: BTreeMap<usize, bool>,
    /// Those whose link to the next has been given out.
    linked: BTreeSet<usize>,
}

impl Ring {
    pub fn new(workers: usize) -> Ring {
        Ring { line: (0..workers).map(|at| (at, false)).collect(), linked: BTreeSet::new() }
    }

    /// The ring closes over a worker that is not `usable`.
    pub fn settle(&mut self, worker: usize, usable: bool) {
        if usable {
            self.line.insert(worker, true);
        } else {
            self.line.remove(&worker);
        }
    }

    /// The links, from one worker to the next, that have become certain since the last call.
    pub fn new_links(&mut self) -> Vec<(usize, usize)> {
        let certain = self.pairs().filter(|[from, to]| from.1 && to.1).map(|[from, to]| (from.0, to.0));
        let new: Vec<_> = certain.filter(|(from, _)| !self.linked.contains(from)).collect();
        self.linked.extend(new.iter().map(|(from, _)| from));
        new
    }

    /// The known workers beside an unknown one, whose links are still to come.
    pub fn waiting(&self) -> BTreeSet<usize> {
        let open = self.pairs().filter(|[from, to]| from.1 != to.1).flatten();
        open.filter_map(|(worker, is_known)| is_known.then_some(worker)).collect()
    }

    fn pairs(&self) -> impl Iterator<Item = [(usize, bool); 2]> {
        let line = self.line.iter().map(|(worker, is_known)| (*worker, *is_known));
        line.clone().zip(line.cycle().skip(1)).map(Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every order of five workers, with every set of them unusable.
    #[test]
    fn each_link_comes_once_and_only_between_workers_that_were_held() {
        let digits = |code: usize| (0..5).map(|at| code / 5usize.pow(at) % 5).collect::<Vec<_>>();
        let orders = (0..5usize.pow(5)).map(digits).filter(|order| BTreeSet::from_iter(order).len() == 5);
        for (order, unusable) in orders.flat_map(|order| (0..32).map(move |set| (order.clone(), set))) {
            let is_usable = |worker: &usize| unusable >> worker & 1 == 0;
            let (mut ring, mut held, mut links) = (Ring::new(5), BTreeSet::new(), Vec::new());
            for worker in &order {
                ring.settle(*worker, is_usable(worker));
                held.insert(*worker);
                for (from, to) in ring.new_links() {
                    assert!(held.contains(&from) && held.contains(&to), "{order:?} {unusable:b}");
                    links.push((from, to));
                }
                held = &held & &ring.waiting();
            }
            let usable: Vec<usize> = (0..5).filter(is_usable).collect();
            let whole: Vec<_> = usable.iter().copied().zip(usable.iter().copied().cycle().skip(1)).collect();
            links.sort_unstable();
            assert_eq!((links, held.len()), (whole, 0), "{order:?} {unusable:b}");
        }
    }

    #[test]
    fn workers_that_come_in_order_hold_only_the_first_and_the_latest() {
        let mut ring = Ring::new(100);
        (0..60).for_each(|worker| ring.settle(worker, true));
        assert_eq!(ring.waiting(), [0, 59].into());
    }
}
