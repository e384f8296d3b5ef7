//! What is left of etcd after a failure, and which way back that allows.

use std::cmp::Reverse;
use std::net::IpAddr;

use super::{World, internal_ip};
use crate::layout::RESTORE_RECORD;
use crate::spec::{Host, Spec, url_is_at};

/// A host that the user says will not come back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gone {
    /// As the user gave it.
    pub name: String,
    pub address: Option<IpAddr>,
    /// Whether the inventory has it in the group etcd.
    pub in_etcd: bool,
    /// Each connection that another host could still make to it.
    pub answers: Vec<String>,
}

impl Gone {
    /// `name` is that of a host or of a Node, or an address.
    pub fn find(spec: &Spec, world: &World, name: &str) -> Option<Gone> {
        let host = spec.host(name);
        let address = match (host, world.api.as_ref().and_then(|api| api.nodes.get(name))) {
            (Some(host), _) if host.has_address() => Some(host.access_ip),
            (Some(host), _) => host.ssh_address.parse().ok(),
            (None, Some(node)) => internal_ip(node),
            (None, None) => Some(name.parse().ok()?),
        };
        let in_etcd = host.is_some_and(|host| host.etcd.is_some());
        Some(Gone { name: name.to_owned(), address, in_etcd, answers: Vec::new() })
    }

    pub fn is_node(&self, name: &str, node: &serde_json::Value) -> bool {
        self.name == name || (self.address.is_some() && self.address == internal_ip(node))
    }

    pub fn serves(&self, url: &str) -> bool {
        self.address.is_some_and(|address| url_is_at(url, address))
    }
}

/// One directory of a member's data, and what etcd made of a copy of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survivor {
    pub host: String,
    pub directory: String,
    /// The revision that it reached, or the log with which it gave up.
    pub revision: Result<i64, Vec<String>>,
    /// The term and the index of its log's last entry, if that can be read and compared with the others'.
    pub log: Option<(u64, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct Remains {
    pub gone: Vec<Gone>,
    /// One for each of [`World::suspect_data`].
    pub survivors: Vec<Survivor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Course<'a> {
    /// There is quorum, and the members that cannot serve are replaced.
    Replace,
    /// Most members are whole and some of those are stopped. Starting them loses nothing.
    Start,
    /// Most members are whole and run, so their data is not what is wrong.
    LookElsewhere,
    Rebuild(&'a Survivor),
    Hopeless,
}

impl World {
    /// Whether all members' logs are of one history. A restore begins a new one.
    pub fn logs_compare(&self) -> bool {
        !self.hosts.values().any(|state| state.has(RESTORE_RECORD))
    }

    /// The directories that a recovery has to try, each with its host.
    pub fn suspect_data<'a>(&'a self, spec: &'a Spec) -> Vec<(&'a Host, String)> {
        let has_quorum = self.members.is_some() && self.unfinished_restore(spec).is_none();
        let mut all = Vec::new();
        for (host, state) in self.reached(spec.etcd_hosts()) {
            if state.has(&host.etcd_log_dir()) && !(has_quorum && state.runs_etcd()) {
                all.push((host, host.etcd_member_dir()));
            }
            // The host that an earlier recovery chose may be lost too, before any other had its data.
            let earlier = state.restore().filter(|record| record.snapshot.is_none() && !has_quorum);
            let there = state.children(&host.settings.etcd_data_dir);
            let exists = |path: &String| there.iter().any(|name| path.ends_with(&format!("/{name}")));
            all.extend(
                earlier.into_iter().flat_map(|record| record.kept).filter(exists).map(|path| (host, path)),
            );
        }
        all
    }
}

impl Remains {
    pub fn is_whole(&self, host: &Host) -> bool {
        let is_own = |data: &&Survivor| data.host == host.name && data.directory == host.etcd_member_dir();
        self.survivors.iter().find(is_own).is_some_and(|data| data.revision.is_ok())
    }

    /// The first of those that raft would elect, or else of those with the highest revision. A revision does not count
    /// the last writes, which a member has acknowledged before it notes them as committed.
    pub fn best(&self) -> Option<&Survivor> {
        let usable = self.survivors.iter().filter_map(|data| Some((*data.revision.as_ref().ok()?, data)));
        let by_log = usable.clone().all(|(_, data)| data.log.is_some());
        usable
            .min_by_key(|(revision, data)| Reverse((data.log.filter(|_| by_log), *revision)))
            .map(|(_, data)| data)
    }

    /// `spec` is without the hosts that are gone. With `insist`, whole members do not spare etcd its rebuilding.
    pub fn course(&self, spec: &Spec, world: &World, insist: bool) -> Course<'_> {
        let rebuild = self.best().map_or(Course::Hopeless, Course::Rebuild);
        if world.unfinished_restore(spec).is_some() {
            return rebuild;
        }
        if world.members.is_some() {
            return Course::Replace;
        }
        let whole: Vec<_> =
            world.reached(spec.etcd_hosts()).filter(|(host, _)| self.is_whole(host)).collect();
        // The lost members may have left the inventory already.
        let listed = whole.iter().filter_map(|(_, state)| state.membership());
        let named = spec.etcd_hosts().count() + self.gone.iter().filter(|gone| gone.in_etcd).count();
        let members = listed.map(|list| list.initial_cluster.split(',').count()).fold(named, usize::max);
        if insist || whole.len() <= members / 2 {
            rebuild
        } else if whole.iter().all(|(_, state)| state.runs_etcd()) {
            Course::LookElsewhere
        } else {
            Course::Start
        }
    }
}
