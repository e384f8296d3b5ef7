//! The second etcd, which holds only events. Its members follow those of the first.
//!
//! Events expire within hours, so no backup has them. Where this etcd cannot go on, its data is moved aside and it is
//! founded anew.

use super::draft::Draft;
use super::etcd::enrol;
use super::graph::{After, Planner};
use super::{Action, File, Gate, MemberChange, Verb, restore};
use crate::layout::{EVENTS_ENV, EVENTS_UNIT};
use crate::render::etcd::{self, Membership};
use crate::spec::{Host, url_address};
use crate::world::{HostState, Member, World};

type Hosts<'a> = Vec<(&'a Host, &'a HostState)>;

/// Returns the point at which every selected member serves. `ready` is when the first etcd does.
pub(super) fn run(planner: &mut Planner, ready: &After) -> After {
    let (spec, world) = (planner.spec, planner.world);
    let Some(own) = &spec.features.events else { return ready.clone() };
    let (hosts, directory) = (planner.selected(spec.events_hosts()), &*own.etcd_events_data_dir);
    if world.events_are_unfounded(spec) {
        return found(planner, &hosts, directory, ready);
    }
    let is_member = |(host, state): &(&Host, &HostState)| {
        let listed = world.events.member_of(host);
        let is_unstarted = state.events_membership().is_some_and(|own| own.founding)
            && listed.is_none_or(|member| member.name.is_empty());
        listed.map_or(world.events.members.is_none(), |member| !member.learner)
            && (state.has_events_data() || is_unstarted)
    };
    let (members, mut joiners): (Hosts, Hosts) = hosts.into_iter().partition(is_member);
    let (serving, down): (Hosts, Hosts) =
        members.into_iter().partition(|(host, _)| world.events.serving.contains(&host.name));

    // Without quorum, those that are down start together. With it, one that runs may be part of it.
    let (mut last, mut started) = (ready.clone(), vec![ready.clone()]);
    for (host, state) in down {
        let done = update(planner, host, state, directory, &last);
        last = if serving.is_empty() { last } else { done.clone() };
        started.push(done);
    }
    last = After::all(&started);
    match world.events.members.clone().zip(via(planner, |_| true)) {
        Some((mut roster, via)) => {
            for gone in roster.extract_if(.., |member| has_left(planner, member)).collect::<Vec<_>>() {
                let remove = change(via, MemberChange::Remove, &gone.peer_url);
                last = planner.add(via, "remove a member that is gone", &[&last], [remove]);
            }
            // etcd takes one learner at a time, so one that is there already goes first.
            joiners
                .sort_by_key(|(host, _)| world.events.member_of(host).is_none_or(|member| !member.learner));
            for (host, state) in joiners {
                let actions = join(world, host, state, directory, via, &mut roster);
                last = planner.add(host, "join the etcd for events", &[&last], actions);
            }
        }
        None => planner.plan.partial |= !joiners.is_empty(),
    }
    for (host, state) in serving {
        last = update(planner, host, state, directory, &last);
    }
    last
}

fn via<'a>(planner: &Planner<'a>, may: impl Fn(&Host) -> bool) -> Option<&'a Host> {
    planner.spec.events_hosts().find(|host| planner.world.events.serving.contains(&host.name) && may(host))
}

fn change(via: &Host, change: MemberChange, peer_url: &str) -> Action {
    Action::EventsMember { via: via.name.clone(), change, peer_url: peer_url.into() }
}

/// Whether the member's host is neither in the inventory nor in the first etcd.
fn has_left(planner: &Planner, member: &Member) -> bool {
    let is_beside = |first: &Member| url_address(&first.peer_url) == url_address(&member.peer_url);
    planner.spec.events_hosts().all(|host| host.events_peer_url() != member.peer_url)
        && planner.world.members.as_ref().is_some_and(|members| !members.iter().any(is_beside))
}

fn name(host: &Host) -> String {
    format!("{}-events", host.etcd.as_deref().unwrap_or_default())
}

/// Returns whether a running member is interrupted.
fn start(draft: &mut Draft, host: &Host, directory: &str, membership: &Membership, anew: bool) -> bool {
    draft.file(EVENTS_ENV, etcd::events_environment(host, directory, membership), 0o640);
    let interrupts = draft.service(EVENTS_UNIT, etcd::events_unit(host, directory), anew, Verb::Start);
    if draft.state.lacks(directory) {
        draft.actions.insert(0, Action::Directory { path: directory.into(), mode: 0o700, owner: None });
    }
    interrupts
}

/// Waits for the member. From then on it founds nothing, should it lose its data.
fn settle(draft: &mut Draft, host: &Host, directory: &str, membership: Membership) {
    draft.push(Action::Wait(Gate::Events));
    draft.settled(EVENTS_UNIT);
    if membership.founding {
        let before = Some(etcd::events_environment(host, directory, &membership));
        let text = etcd::events_environment(host, directory, &Membership { founding: false, ..membership });
        draft.push(Action::Write(File { before, ..File::text(EVENTS_ENV, text, 0o640) }));
    }
}

/// Every founder knows that it is one before any has data.
fn found(planner: &mut Planner, hosts: &Hosts, directory: &str, ready: &After) -> After {
    let entry = |host: &Host| format!("{}={}", name(host), host.events_peer_url());
    let list = planner.spec.events_hosts().map(entry).collect::<Vec<_>>().join(",");
    let (mut told, mut starts) = (vec![ready.clone()], Vec::new());
    for (host, state) in hosts {
        let (mut draft, founder) = (
            Draft::new(state),
            Membership { name: name(host), initial_cluster: list.clone(), founding: true },
        );
        start(&mut draft, host, directory, &founder, true);
        let last = draft.actions.len() - 1;
        settle(&mut draft, host, directory, founder);
        starts.push(draft.actions.split_off(last));
        draft.actions.splice(0..0, set_aside(state, directory, planner.world));
        told.push(planner.add(host, "configure the etcd for events", &[ready], draft));
    }
    let told = After::all(&told);
    let start = |((host, _), actions): (&(&Host, _), Vec<Action>)| {
        planner.add(host, "start the etcd for events", &[&told], actions)
    };
    After::all(hosts.iter().zip(starts).map(start).collect::<Vec<_>>().iter().chain([&told]))
}

fn update(planner: &mut Planner, host: &Host, state: &HostState, directory: &str, after: &After) -> After {
    let (mut draft, serves) = (Draft::new(state), planner.world.events.serving.contains(&host.name));
    let Some(membership) = state.events_membership() else { return after.clone() };
    let interrupts = start(&mut draft, host, directory, &membership, false);
    if !draft.is_empty() || !serves || membership.founding {
        settle(&mut draft, host, directory, membership);
    }
    draft.actions.splice(0..0, spare(planner, host).filter(|_| interrupts && serves));
    planner.add(
        host,
        if serves { "update the etcd for events" } else { "start the etcd for events" },
        &[after],
        draft,
    )
}

fn join(
    world: &World,
    host: &Host,
    state: &HostState,
    directory: &str,
    via: &Host,
    roster: &mut Vec<Member>,
) -> Vec<Action> {
    let url = host.events_peer_url();
    let listed = roster.extract_if(.., |member| member.peer_url == url).next();
    // Only a learner goes on as it is. Any other has lost its data, or has data that is of no member.
    let is_sound = |member: &Member| member.learner && (member.name.is_empty() || state.has_events_data());
    let mut first = Vec::new();
    if !listed.as_ref().is_some_and(is_sound) {
        first = set_aside(state, directory, world);
        first.extend(listed.map(|_| change(via, MemberChange::Remove, &url)));
        first.push(change(via, MemberChange::AddLearner, &url));
    }
    let (mut draft, membership) = (Draft::new(state), enrol(roster, host, name(host), &url));
    start(&mut draft, host, directory, &membership, !first.is_empty());
    draft.push(change(via, MemberChange::Promote, &url));
    settle(&mut draft, host, directory, membership);
    [first, draft.actions].concat()
}

/// Stops the member, and moves aside whatever data is in `directory`.
fn set_aside(state: &HostState, directory: &str, world: &World) -> Vec<Action> {
    let (from, stop) = (format!("{directory}/member"), Action::Systemctl(Verb::Stop, EVENTS_UNIT));
    let to = restore::unused(state, directory, &from, world.now);
    let aside = state.has(&from).then_some(Action::Rename { from, to });
    state.unit(EVENTS_UNIT).map(|_| stop).into_iter().chain(aside).collect()
}

/// Ends the host's member for good, and moves its data aside.
pub(super) fn discard(state: &HostState, world: &World) -> Vec<Action> {
    let (mut draft, Some(directory)) = (Draft::new(state), state.events_dir()) else { return Vec::new() };
    draft.retire(EVENTS_UNIT);
    draft.actions.extend(
        set_aside(state, directory, world)
            .into_iter()
            .filter(|action| matches!(action, Action::Rename { .. })),
    );
    draft.push(Action::Systemctl(Verb::Reload, EVENTS_UNIT));
    draft.remove(EVENTS_ENV);
    draft.actions
}

/// For `apply`, once the API servers have done without it.
pub(super) fn remove(planner: &mut Planner) {
    let (spec, world) = (planner.spec, planner.world);
    let follows = |host: &Host| planner.limit.has(host) && world.hosts.contains_key(&host.name);
    if spec.features.events.is_none() && spec.control_planes().all(follows) {
        let done = planner.everything();
        for (host, state) in planner.selected(spec.etcd_hosts()) {
            planner.add(host, "end the etcd for events", &[&done], discard(state, world));
        }
    }
}

/// For `recover`. `apply` then founds it anew, or joins the members that are discarded.
pub(super) fn recover(planner: &mut Planner) {
    let (world, mut last) = (planner.world, planner.everything());
    let hosts = planner.selected(planner.spec.events_hosts());
    let is_stopped = |state: &HostState| {
        state.has_events_data() && state.unit(EVENTS_UNIT).is_none_or(|unit| unit.active == "inactive")
    };
    // Starting those may be all that it takes.
    if world.events.members.is_none() && hosts.iter().any(|(_, state)| is_stopped(state)) {
        return;
    }
    for (host, state) in hosts {
        let is_learner = world.events.member_of(host).is_some_and(|member| member.learner);
        if !world.events.serving.contains(&host.name) && !is_stopped(state) && !is_learner {
            let actions = spare(planner, host).into_iter().chain(discard(state, world));
            let actions: Vec<Action> = actions.filter(|_| state.events_dir().is_some()).collect();
            last = planner.add(host, "move the events aside", &[&last], actions);
        }
    }
}

/// Takes out the member whose host has this member of the first etcd, through a host outside the limit.
pub(super) fn leave(planner: &Planner, first: &str) -> Option<Action> {
    let mut members = planner.world.events.members.iter().flatten();
    let member = members.find(|member| url_address(&member.peer_url) == url_address(first))?;
    Some(change(via(planner, |host| !planner.limit.has(host))?, MemberChange::Remove, &member.peer_url))
}

/// The wait without which the host's member may not go down. With fewer than three there is no quorum to keep.
pub(super) fn spare(planner: &Planner, host: &Host) -> Option<Action> {
    let events = &planner.world.events;
    let voters = events.members.iter().flatten().filter(|member| !member.learner).count();
    let votes = |host: &Host| events.member_of(host).is_some_and(|member| !member.learner);
    let others = planner.world.reached(planner.spec.events_hosts()).map(|(other, _)| other);
    let others =
        others.filter(|other| other.name != host.name && votes(other)).map(|other| other.name.clone());
    let gate = Gate::EventsSpare { others: others.collect(), needed: voters / 2 + 1 };
    (voters > 2 && votes(host)).then_some(Action::Wait(gate))
}

/// Has the host's member, if it has one, read its authorities again.
pub(super) fn restart(state: &HostState) -> Vec<Action> {
    let restart = [Action::Systemctl(Verb::Restart, EVENTS_UNIT), Action::Wait(Gate::Events)];
    restart.into_iter().filter(|_| state.has_events_data() && state.unit(EVENTS_UNIT).is_some()).collect()
}
