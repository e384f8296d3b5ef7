//! What the etcd for events does by itself.

use kubeplant_core::layout::*;
use kubeplant_core::plan::MemberChange;
use kubeplant_core::render::quote::environment_value;
use kubeplant_core::world::Member;

use crate::cluster::Cluster;
use crate::host::{Host, Life};

pub const LOG: &str = "/var/lib/etcd-events/member/wal";

fn option<'h>(host: &'h Host, name: &str) -> Option<&'h str> {
    environment_value(host.text(EVENTS_ENV)?, &format!("ETCD_{name}"))
}

impl Cluster {
    fn runs_events(&self, member: &Member) -> Option<&String> {
        let is_its = |host: &Host| option(host, "INITIAL_ADVERTISE_PEER_URLS") == Some(&member.peer_url);
        self.hosts
            .iter()
            .find(|(_, host)| host.life(EVENTS_UNIT) == Life::Running && is_its(host))
            .map(|(name, _)| name)
    }

    /// The hosts whose member serves.
    pub fn events_serving(&self) -> Vec<&String> {
        let voters = || self.events.iter().filter(|member| !member.learner);
        let up: Vec<&String> = voters().filter_map(|member| self.runs_events(member)).collect();
        if up.len() > voters().count() / 2 { up } else { Vec::new() }
    }

    /// Panics wherever real etcd would refuse to start.
    pub fn start_events(&mut self, name: &str) {
        let host = &self.hosts[name];
        if host.has(LOG) {
            return;
        }
        let [own, url, list, state] =
            ["NAME", "INITIAL_ADVERTISE_PEER_URLS", "INITIAL_CLUSTER", "INITIAL_CLUSTER_STATE"]
                .map(|name| option(host, name).unwrap().to_owned());
        let mut listed: Vec<&str> = list.split(',').map(|entry| entry.split_once('=').unwrap().1).collect();
        if state == "new" && !self.hosts.values().any(|host| host.reachable && host.has(LOG)) {
            self.events =
                listed.iter().map(|url| Member { peer_url: (*url).into(), ..Member::default() }).collect();
        }
        let mut actual: Vec<&str> = self.events.iter().map(|member| &*member.peer_url).collect();
        actual.sort();
        listed.sort();
        assert_eq!(listed, actual, "{name} starts with another member list than the cluster has");
        let member = self.events.iter_mut().find(|member| member.peer_url == url).unwrap();
        assert_eq!(std::mem::replace(&mut member.name, own), "", "{name} has been bootstrapped before");
        self.host(name).write(LOG, "events", 0o600, None);
    }

    /// Returns false when the change has to wait.
    pub fn change_events(&mut self, via: &String, change: MemberChange, url: &str) -> bool {
        let position = self.events.iter().position(|member| member.peer_url == url);
        match (change, position) {
            _ if !self.events_serving().contains(&via) => return false,
            (MemberChange::AddLearner, None) => {
                assert!(!self.events.iter().any(|member| member.learner), "etcd takes one learner at a time");
                self.events.push(Member { peer_url: url.into(), learner: true, ..Member::default() });
            }
            (MemberChange::Promote, Some(at)) if self.runs_events(&self.events[at]).is_some() => {
                self.events[at].learner = false
            }
            (MemberChange::Promote, _) => return false,
            (MemberChange::Remove, Some(at)) => drop(self.events.remove(at)),
            (MemberChange::AddLearner, Some(_)) | (MemberChange::Remove, None) => {}
        }
        true
    }
}
