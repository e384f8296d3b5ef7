//! Decides where a host gets a file from. Each host that has it serves a few others, so it spreads as a tree.

use std::collections::{BTreeMap, BTreeSet};

/// How many hosts one serves with one file at a time.
const FAN_OUT: usize = 3;
/// A host is not tried again in a role in which it has failed with this many others, and not worked since.
const STRIKES: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Operator,
    Host(String),
}

/// How far one file has spread.
#[derive(Default)]
pub struct Spread {
    /// With how many each is serving.
    pub holders: BTreeMap<String, usize>,
    /// The uploads from the operator's machine that make headway.
    pub uploads: usize,
}

/// What the transfers of all files have shown about the network.
#[derive(Default)]
pub struct Links {
    /// Holder and taker.
    failed: BTreeSet<(String, String)>,
    served: BTreeSet<String>,
    taken: BTreeSet<String>,
    has_worked: bool,
}

impl Links {
    pub fn note(&mut self, holder: &str, taker: &str, worked: bool) {
        if worked {
            self.has_worked = true;
            self.served.insert(holder.into());
            self.taken.insert(taker.into());
        } else {
            self.failed.insert((holder.into(), taker.into()));
            self.served.remove(holder);
            self.taken.remove(taker);
        }
    }

    fn cannot_take(&self, taker: &str) -> bool {
        let is_closed = !self.has_worked && self.failed.len() >= STRIKES * FAN_OUT;
        let strikes = || self.failed.iter().filter(|(_, own)| own == taker).count();
        is_closed || (!self.taken.contains(taker) && strikes() >= STRIKES)
    }

    fn may_serve(&self, holder: &str, taker: &str) -> bool {
        let own = self.failed.range((holder.to_owned(), String::new())..);
        let takers: Vec<&String> = own.take_while(|(own, _)| own == holder).map(|(_, taker)| taker).collect();
        takers.iter().all(|own| *own != taker) && (takers.len() < STRIKES || self.served.contains(holder))
    }
}

impl Spread {
    /// Books a source for `taker`. `None` when it should ask again after another transfer has ended.
    pub fn book(&mut self, links: &Links, taker: &str) -> Option<Source> {
        if !links.cannot_take(taker) {
            let is_spreading = self.uploads > 0 || self.holders.values().any(|load| *load > 0);
            let free = self.holders.iter_mut().filter(|(_, load)| **load < FAN_OUT);
            let usable = free.filter(|(holder, _)| links.may_serve(holder, taker));
            if let Some((holder, load)) = usable.min_by_key(|(_, load)| **load) {
                *load += 1;
                return Some(Source::Host(holder.clone()));
            }
            if is_spreading {
                return None;
            }
        }
        self.uploads += 1;
        Some(Source::Operator)
    }

    pub fn release(&mut self, source: &Source) {
        let load = match source {
            Source::Operator => Some(&mut self.uploads),
            Source::Host(holder) => self.holders.get_mut(holder),
        };
        load.into_iter().for_each(|load| *load -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Spreads a file in rounds of equally long transfers. Returns the uploads and the rounds.
    fn spread(hosts: usize, works: impl Fn(&str, &str) -> bool) -> (usize, usize) {
        let (mut spread, mut links) = (Spread::default(), Links::default());
        let mut waiting: Vec<String> = (0..hosts).map(|host| format!("h{host}")).collect();
        let (mut uploads, mut rounds) = (0, 0);
        while !waiting.is_empty() {
            let booked: Vec<_> = waiting.iter().map(|host| spread.book(&links, host)).collect();
            assert!(booked.iter().any(Option::is_some), "all wait for each other");
            let mut booked = booked.into_iter();
            waiting.retain(|host| {
                let Some(source) = booked.next().unwrap() else { return true };
                spread.release(&source);
                match &source {
                    Source::Operator => uploads += 1,
                    Source::Host(holder) => links.note(holder, host, works(holder, host)),
                }
                let failed = matches!(&source, Source::Host(holder) if !works(holder, host));
                spread.holders.extend((!failed).then(|| (host.clone(), 0)));
                failed
            });
            rounds += 1;
        }
        (uploads, rounds)
    }

    #[test]
    fn one_upload_reaches_a_thousand_hosts_in_six_rounds() {
        assert_eq!(spread(1000, |_, _| true), (1, 6));
    }

    #[test]
    fn a_dead_relay_costs_at_most_one_more_upload() {
        assert_eq!(spread(100, |holder, _| holder != "h0").0, 2);
        assert_eq!(spread(100, |holder, _| holder != "h2").0, 1);
    }

    #[test]
    fn only_the_hosts_behind_a_closed_port_get_uploads_of_their_own() {
        assert_eq!(spread(100, |_, taker| taker != "h7").0, 2);
        assert_eq!(spread(100, |_, _| false), (100, 5));
    }
}
