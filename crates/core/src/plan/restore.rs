//! Replaces etcd's data. One host, the seed, gets the new data as a cluster of one, and every other member's is
//! moved aside. `apply` then starts the seed, and joins the others as it joins any member without data.

use super::downloads::fetch;
use super::draft::{Draft, restart_of};
use super::graph::{After, Planner};
use super::{
    Action, Content, File, Gate, Limit, MemberChange, Plan, Supply, Verb, etcd_process, events, pki, system,
    takeover,
};
use crate::layout::*;
use crate::spec::{Host, Spec};
use crate::world::backup::{Backup, Snapshot};
use crate::world::records::{Fixed, Restore, encode};
use crate::world::survivors::Survivor;
use crate::world::{HostState, World};
use crate::{Finding, sha256};

/// Work in the host's [`Host::etcd_staging_dir`], which holds nothing that cannot be made again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Sends the snapshot from the operator's machine.
    Upload(Snapshot),
    /// Makes the snapshot from a copy of the stopped member's data in this directory, with all that its log holds.
    Replay(String),
    /// Turns the snapshot into `member`: the data of a cluster of one, with its revision raised to `revision`, or
    /// further if it is there already, and marked as compacted.
    Unpack { name: String, peer_url: String, revision: i64 },
}

impl Stage {
    pub(super) fn describe(&self) -> String {
        match self {
            Stage::Upload(snapshot) => {
                format!("send the snapshot in {} ({} MB)", snapshot.file, snapshot.size.div_ceil(1 << 20))
            }
            Stage::Replay(directory) => format!("make a snapshot from a copy of {directory}"),
            Stage::Unpack { name, .. } => {
                format!("unpack it for the member {name}, with its revision raised and marked as compacted")
            }
        }
    }
}

/// The steps after which `apply` can rebuild the cluster from `backup`. The rules must have found no error.
pub fn restore(spec: &Spec, world: &World, limit: &Limit, backup: &Backup) -> Plan {
    let core = Limit::to(spec.hosts.iter().filter(|host| host.is_core()).map(|host| &host.name));
    let planner = &mut Planner::new(spec, world, &core);
    let members = planner.selected(spec.etcd_hosts());
    let equipped = members.iter().find(|(host, state)| state.has(&host.program("etcdutl")));
    let Some(&(seed, state)) = equipped.or(members.first()) else { return Plan::default() };
    if world.is_restoring(spec, &backup.snapshot) {
        drop_gone_members(planner);
        return std::mem::take(&mut planner.plan);
    }
    let snapshot = Some(&backup.snapshot);

    let adopted = takeover::adopt(planner);
    let prepared = system::prepare(planner, &adopted);
    pki::distribute(planner, &prepared);
    for (credential, root) in backup.roots_for(spec).filter(|(root, _)| root.holder(spec, world).is_none()) {
        planner.plan.supplies.insert(credential, Supply::Given(root.clone()));
    }
    // A cluster that runs is not touched until etcd's own tool has accepted the snapshot.
    let mut actions = Vec::new();
    let etcd = seed.artifacts(spec).into_iter().find(|artifact| artifact.name == "etcd");
    if let Some(etcd) = etcd.filter(|_| equipped.is_none()) {
        let fetch = fetch(spec, seed, state, &etcd.url);
        actions.push(Action::Install(etcd, fetch));
    }
    actions.extend(stage(seed, state, world, Stage::Upload(backup.snapshot.clone())));
    let staged = planner.add(seed, "prepare the new data", &[&planner.everything()], actions);

    let stopped = stop(planner, snapshot, &staged);
    for (host, state) in planner.selected(spec.control_planes()) {
        planner.add(host, "restore the encryption keys", &[&stopped], encryption(state, backup, world.now));
    }
    place(planner, limit, seed, snapshot);

    // `apply` would found an empty cluster on hosts without data, so there the record comes before all else.
    if !members.iter().any(|(host, state)| state.has(&host.etcd_log_dir())) {
        let mut draft = Draft::new(state);
        system::note_runtime(&mut draft, seed, state);
        draft.push(note(seed, state, world, snapshot, false));
        planner.prepend(seed, "note the restore", draft.actions);
    }
    std::mem::take(&mut planner.plan)
}

/// A host that has died since it joined the restored etcd would keep the others from joining.
fn drop_gone_members(planner: &mut Planner) {
    let (spec, world) = (planner.spec, planner.world);
    let Some(via) = world.healthy_member(spec) else { return };
    let gone = world.unlisted_members(spec).map(|member| member.peer_url.clone());
    let remove = |peer_url| Action::Member { via: via.name.clone(), change: MemberChange::Remove, peer_url };
    planner.add(via, "remove the members that are gone", &[], gone.map(remove).collect::<Vec<_>>());
}

/// The same from a survivor's data, which must be at rest before it is read.
pub(super) fn rebuild(spec: &Spec, world: &World, limit: &Limit, survivor: &Survivor) -> Plan {
    let all = Limit::default();
    let planner = &mut Planner::new(spec, world, &all);
    if let Some((seed, state)) = world.reached(spec.host(&survivor.host)).next() {
        let adopted = takeover::adopt(planner);
        let stopped = stop(planner, None, &adopted);
        let actions = stage(seed, state, world, Stage::Replay(survivor.directory.clone()));
        planner.add(seed, "prepare the new data", &[&stopped], actions);
        place(planner, limit, seed, None);
    }
    std::mem::take(&mut planner.plan)
}

fn stage(seed: &Host, state: &HostState, world: &World, source: Stage) -> Vec<Action> {
    let mut draft = Draft::new(state);
    if state.lacks(&seed.settings.etcd_data_dir) {
        draft.directory(&seed.settings.etcd_data_dir, 0o700, seed.etcd_data_owner());
    }
    let written = state.membership().map(|membership| membership.name);
    // No cluster makes a million revisions a second. So the time in microseconds is above any revision that a
    // client has seen, even in a cluster that is lost, or that was itself restored.
    let unpack = Stage::Unpack {
        name: written.or(seed.etcd.clone()).unwrap_or_default(),
        peer_url: seed.etcd_peer_url(),
        revision: world.now * 1_000_000,
    };
    draft.actions.extend([
        Action::RemoveTree(seed.etcd_staging_dir()),
        Action::Directory { path: seed.etcd_staging_dir(), mode: 0o700, owner: None },
        Action::Stage(source),
        Action::Stage(unpack),
    ]);
    draft.actions
}

/// A name beside `path`, which lies in `directory`, that nothing has yet.
pub(super) fn unused(state: &HostState, directory: &str, path: &str, now: i64) -> String {
    let is_free = |name: &String| {
        !state.children(directory).iter().any(|child| *name == format!("{directory}/{child}"))
    };
    (now..).map(|time| format!("{path}.replaced-{time}")).find(is_free).unwrap_or_default()
}

/// Where the member's data goes, if the host has any or is about to.
pub(super) fn aside(host: &Host, state: &HostState, world: &World) -> Option<String> {
    let data = host.etcd_member_dir();
    (host.etcd.is_some() && (state.has(&data) || state.runs_etcd()))
        .then(|| unused(state, &host.settings.etcd_data_dir, &data, world.now))
}

/// Moves a stopped member's data aside, and says where to.
pub(super) fn move_aside(draft: &mut Draft, host: &Host, state: &HostState, world: &World) {
    etcd_process::disown_founding(draft);
    if let Some(to) = aside(host, state, world) {
        // A member that was just starting may or may not have made it by the time that it stopped.
        if !state.has(&host.etcd_member_dir()) {
            draft.directory(&host.etcd_member_dir(), 0o700, None);
        }
        let note = Finding::note("restore.data-kept", format!("the member's earlier data is in {to}"))
            .fix("delete it once you are sure that you do not need it; it holds the cluster's secrets");
        draft
            .actions
            .extend([Action::Rename { from: host.etcd_member_dir(), to }, Action::Tell(note.on(&host.name))]);
    }
}

fn note(host: &Host, state: &HostState, world: &World, snapshot: Option<&Snapshot>, placed: bool) -> Action {
    let snapshot = snapshot.map(|snapshot| snapshot.sha256.clone());
    let earlier = state.restore().filter(|earlier| earlier.snapshot == snapshot);
    let mut kept = earlier.map(|earlier| earlier.kept).unwrap_or_default();
    kept.extend(aside(host, state, world).filter(|path| !kept.contains(path)));
    Action::Write(File::text(RESTORE_RECORD, encode(Restore { snapshot, kept, placed }), 0o600))
}

fn core<'a>(planner: &Planner<'a>) -> Vec<(&'a Host, &'a HostState)> {
    planner.world.reached(planner.spec.hosts.iter().filter(|host| host.is_core())).collect()
}

/// Notes the restore everywhere, then stops every API server, then etcd.
fn stop(planner: &mut Planner, snapshot: Option<&Snapshot>, after: &After) -> After {
    let (spec, world) = (planner.spec, planner.world);
    let mut noted = Vec::new();
    for (host, state) in core(planner) {
        noted.push(planner.add(
            host,
            "note the restore",
            &[after],
            [note(host, state, world, snapshot, false)],
        ));
    }
    let noted = After::all(&noted);

    let mut silent = vec![noted.clone()];
    for (host, state) in world.reached(spec.control_planes()) {
        let mut actions =
            Vec::from_iter(state.unit(KUBELET_UNIT).map(|_| Action::Systemctl(Verb::Stop, KUBELET_UNIT)));
        let present = CONTROL_PLANE.into_iter().filter(|name| state.has(&manifest(name)));
        actions.extend(present.map(|name| Action::Rename { from: manifest(name), to: parked(name) }));
        if state.is_running(host.runtime().unit) {
            actions.push(Action::Restart(CONTROL_PLANE.into()));
        }
        actions.push(Action::Wait(Gate::ApiStopped));
        silent.push(planner.add(host, "stop the control plane", &[&noted], actions));
    }
    let silent = After::all(&silent);

    let mut stopped = vec![silent.clone()];
    for (host, state) in world.reached(spec.etcd_hosts()) {
        stopped.push(planner.add(
            host,
            "stop etcd",
            &[&silent],
            [etcd_process::halt(state), events::discard(state, world)].concat(),
        ));
    }
    After::all(&stopped)
}

/// The restored secrets open only with the keys of their time. Other keys stay beside those, for the data that
/// is moved aside.
fn encryption(state: &HostState, backup: &Backup, now: i64) -> Vec<Action> {
    let differs = |keys: &&crate::world::backup::Secret| {
        state.digest(ENCRYPTION_CONFIG) != Some(&sha256(keys.expose()))
    };
    let Some(keys) = backup.encryption.as_ref().filter(differs) else { return Vec::new() };
    let keep = state.has(ENCRYPTION_CONFIG).then(|| Action::Copy {
        from: ENCRYPTION_CONFIG.into(),
        to: unused(state, KUBE_CERT_DIR, ENCRYPTION_CONFIG, now),
    });
    let write = Action::Write(File::new(ENCRYPTION_CONFIG, Content::Secret(keys.clone()), 0o600));
    keep.into_iter().chain([write]).collect()
}

/// The seed has the new data before any other member loses the old.
fn place(planner: &mut Planner, limit: &Limit, seed: &Host, snapshot: Option<&Snapshot>) {
    let (spec, world) = (planner.spec, planner.world);
    let Some(state) = world.hosts.get(&seed.name) else { return };
    let mut draft = Draft::new(state);
    move_aside(&mut draft, seed, state, world);
    if state.lacks(&state.etcd_file()) && state.lacks(ETCD_RECORD) {
        draft.file(ETCD_RECORD, encode(Fixed::etcd(seed)), 0o600);
    }
    draft.actions.extend([
        Action::Rename { from: format!("{}/member", seed.etcd_staging_dir()), to: seed.etcd_member_dir() },
        Action::RemoveTree(seed.etcd_staging_dir()),
    ]);
    let seeded = planner.add(seed, "put the new data in place", &[&planner.everything()], draft);

    for (host, state) in world.reached(spec.etcd_hosts()).filter(|(host, _)| host.name != seed.name) {
        let mut draft = Draft::new(state);
        move_aside(&mut draft, host, state, world);
        planner.add(host, "move the old data aside", &[&seeded], draft);
    }
    let cleared = planner.everything();

    for (host, state) in world.reached(spec.nodes()).filter(|(host, _)| limit.has(host)) {
        let stopped =
            |name: &&str| host.control_plane && (state.has(&manifest(name)) || state.has(&parked(name)));
        let back = CONTROL_PLANE
            .into_iter()
            .filter(stopped)
            .map(|name| Action::Rename { from: parked(name), to: manifest(name) });
        planner.add(host, "put the manifests back", &[&cleared], Vec::from_iter(back));
        // A kubelet remembers the pods that it has ended, and would not start one that the restore brings back.
        if !host.control_plane && state.is_running(KUBELET_UNIT) {
            planner.add(
                host,
                "note the restore",
                &[&cleared],
                [Action::MarkPending(restart_of(KUBELET_UNIT))],
            );
        }
    }
    let mut last = planner.everything();
    let mut hosts = core(planner);
    hosts.sort_by_key(|(host, _)| host.name != seed.name);
    for (host, state) in hosts {
        let noted = planner.add(
            host,
            "note that the data is in place",
            &[&last],
            [note(host, state, world, snapshot, true)],
        );
        last = if host.name == seed.name { noted } else { last };
    }
    planner.plan.partial = true;
}

/// For `apply`. A restored Node says what was true at the backup, so only a pod that runs shows that its host is back.
pub(super) fn await_nodes(planner: &mut Planner, anchor: &Host) {
    if planner.selected(&planner.spec.hosts).iter().any(|(_, state)| state.has(RESTORE_RECORD)) {
        let started = planner.barrier();
        for (host, _) in planner.selected(planner.spec.nodes()) {
            planner.add(
                host,
                "wait for the node",
                &[&started],
                [Gate::Proxy, Gate::NodeReady].map(Action::Wait),
            );
        }
        // Kubernetes would leave the pods of a node that is gone there for five minutes.
        let (spec, world) = (planner.spec, planner.world);
        let nodes = world.api.iter().flat_map(|api| api.nodes.keys());
        let absent =
            nodes.filter(|name| !world.reached(spec.nodes()).any(|(host, _)| host.node_name == **name));
        let absent: Vec<String> = absent.cloned().collect();
        let wait = (!absent.is_empty()).then_some(Action::Wait(Gate::DnsLeft(absent)));
        planner.add(
            anchor,
            "move CoreDNS off the nodes that are gone",
            &[&planner.everything()],
            Vec::from_iter(wait),
        );
    }
}

/// For `apply`, as its last steps: removes the records, and whatever a restore that was cut short has left.
pub(super) fn close(planner: &mut Planner) {
    let done = planner.everything();
    for (host, state) in planner.selected(&planner.spec.hosts) {
        let mut draft = Draft::new(state);
        if state.has(RESTORE_RECORD) {
            CONTROL_PLANE.iter().for_each(|name| draft.remove(&parked(name)));
        }
        draft
            .actions
            .extend(state.has(&host.etcd_staging_dir()).then(|| Action::RemoveTree(host.etcd_staging_dir())));
        draft.remove(RESTORE_RECORD);
        planner.add(host, "finish the restore", &[&done], draft);
    }
}
