//! Founds etcd on provably empty hosts, grows it by one learner at a time, and restarts one member at a time.

use super::apply::{PerHost, at};
use super::downloads::Programs;
use super::draft::Draft;
use super::etcd_process::{self, Since};
use super::graph::{After, Planner};
use super::{Action, Content, File, Gate, MemberChange, Verb, control_plane, downloads};
use crate::layout::{ETCD_POD, ETCD_RECORD, ETCD_UNIT, parked};
use crate::render::etcd::{self, Membership};
use crate::spec::{Host, Spec};
use crate::world::records::{Fixed, encode};
use crate::world::{HostState, Member};

/// Returns the point at which every selected member is healthy. `cleared` is when each may install its programs, and
/// `keys` when it has all else that it needs. `node` are the programs of the kubelets, which members in pods start.
pub(super) fn run<'a>(
    planner: &mut Planner<'a>,
    cleared: &PerHost,
    keys: &PerHost,
    node: &Programs<'a>,
) -> After {
    let (spec, world) = (planner.spec, planner.world);
    if spec.etcd_is_external() {
        return After::default();
    }
    let hosts = planner.selected(spec.etcd_hosts());
    let idle = hosts.iter().filter(|(_, state)| !state.etcd_healthy).map(|(host, _)| *host);
    let programs = install(planner, idle, cleared);
    let ready = |host: &'a Host| After::all([&programs.at(host, "etcd"), &at(keys, host)]);
    if world.etcd_is_empty(spec) {
        return found(planner, &hosts, &ready, node);
    }

    let member_of =
        |host: &Host| world.members.iter().flatten().find(|member| member.peer_url == host.etcd_peer_url());
    let (mut members, mut joiners) = (Vec::new(), Vec::new());
    for (host, state) in hosts {
        let written = state.membership();
        let unstarted_founder = written.as_ref().is_some_and(|written| written.founding)
            && member_of(host).is_none_or(|member| !member.learner);
        let votes = match member_of(host) {
            Some(member) => !member.learner,
            None => world.members.is_none(),
        };
        if votes && (state.has(&host.etcd_log_dir()) || unstarted_founder) {
            members.push((host, state, written.unwrap_or_else(|| existing(host, String::new()))));
        } else {
            joiners.push((host, state));
        }
    }

    // Members that are down start together, since each may be needed for quorum. Then the others take turns.
    let (healthy, down): (Vec<_>, Vec<_>) = members.into_iter().partition(|(_, state, _)| state.etcd_healthy);
    let (mut started, mut turn) = (Vec::new(), After::default());
    for (host, state, membership) in &down {
        let boot = control_plane::boot(planner, host, node);
        let (draft, interrupts) =
            member(spec, host, state, membership, programs.at(host, "etcd").acted, boot);
        // While there is quorum, one that runs may only have been slow to answer, and may be part of it.
        let takes_turn = interrupts && !healthy.is_empty();
        let before = if takes_turn { turn.clone() } else { After::default() };
        let running = planner.add(host, "start etcd", &[&ready(host), &before], draft);
        turn = if takes_turn { running.clone() } else { turn };
        started.push(running);
    }
    let mut last = After::all(&started);
    if let (Some(mut roster), Some(via)) = (world.members.clone(), world.healthy_member(spec)) {
        // etcd takes one learner at a time, so one that is there already goes first.
        joiners.sort_by_key(|(host, _)| member_of(host).is_none_or(|member| !member.learner));
        for (host, _) in joiners {
            let boot = control_plane::boot(planner, host, node);
            let draft = join(planner, host, via, &mut roster, boot);
            last = planner.add(host, "join etcd", &[&ready(host), &last], draft);
        }
    } else {
        planner.plan.partial |= !joiners.is_empty();
    }

    // Only with a lost member replaced can another be spared.
    for (host, state, membership) in &healthy {
        // A version that does not start must not wait on the others' disks for their next reboot.
        let turn = PerHost::from([(host.name.as_str(), After::all([&at(cleared, host), &last]))]);
        let installed = install(planner, [*host], &turn).at(host, "etcd");
        let boot = control_plane::boot(planner, host, node);
        let (mut draft, interrupts) = member(spec, host, state, membership, installed.acted, boot);
        draft.actions.splice(0..0, planner.etcd_spare(host).filter(|_| interrupts));
        last = planner.add(host, "update etcd", &[&installed, &at(keys, host)], draft);
    }
    last
}

fn install<'a>(
    planner: &mut Planner<'a>,
    hosts: impl IntoIterator<Item = &'a Host>,
    after: &PerHost,
) -> Programs<'a> {
    planner.only(hosts, |planner| downloads::programs(planner, after, |_, artifact| artifact.name == "etcd"))
}

/// A member has a new version only once it has served with it. Until then the old one can come back.
fn is_upgraded(host: &Host, state: &HostState) -> bool {
    state.etcd_version(host).is_some_and(|live| live != host.settings.etcd_version)
}

fn name(host: &Host) -> String {
    host.etcd.clone().unwrap_or_default()
}

fn existing(host: &Host, initial_cluster: String) -> Membership {
    Membership { name: name(host), initial_cluster, founding: false }
}

fn found<'a>(
    planner: &mut Planner<'a>,
    hosts: &[(&'a Host, &'a HostState)],
    ready: &dyn Fn(&'a Host) -> After,
    node: &Programs<'a>,
) -> After {
    let list: Vec<String> =
        planner.spec.etcd_hosts().map(|host| format!("{}={}", name(host), host.etcd_peer_url())).collect();
    let founder =
        |host: &Host| Membership { name: name(host), initial_cluster: list.join(","), founding: true };
    // Every founder knows that it is one before any has data. A later run could not tell it from a wiped host.
    let mut starts = Vec::new();
    let mut told = Vec::new();
    for (host, state) in hosts {
        let boot = control_plane::boot(planner, host, node);
        let mut actions = member(planner.spec, host, state, &founder(host), true, boot).0.actions;
        if host.etcd_in_pod() {
            let waiting =
                File { path: parked(ETCD_POD), ..etcd_process::options(planner.spec, host, &founder(host)) };
            actions.retain(|action| *action != Action::Remove(parked(ETCD_POD)));
            actions.push(Action::Remove(parked(ETCD_POD)));
            starts.push(std::mem::replace(&mut actions, vec![Action::Write(waiting)]));
        } else {
            let start = actions
                .iter()
                .position(|action| matches!(action, Action::Systemctl(Verb::Start | Verb::Restart, _)));
            starts.push(actions.split_off(start.unwrap_or_default()));
        }
        told.push(planner.add(host, "configure etcd", &[&ready(host)], actions));
    }
    let told = After::all(&told);
    let started: Vec<After> = hosts
        .iter()
        .zip(starts)
        .map(|((host, _), start)| planner.add(host, "start etcd", &[&told], start))
        .collect();
    After::all(&started)
}

/// Drafts the member's files and its start. Returns whether a running member is interrupted.
fn start(draft: &mut Draft, spec: &Spec, host: &Host, membership: &Membership, since: Since) -> bool {
    let (state, interrupts) = (draft.state, etcd_process::start(draft, spec, host, membership, since));
    let mut first = Draft::new(state);
    if !is_upgraded(host, state) {
        first.file(ETCD_RECORD, encode(Fixed::etcd(host)), 0o600);
    }
    first.file(&host.program("etcdctl.sh"), etcd::client_wrapper(host), 0o755);
    if !state.has(&host.etcd_member_dir()) {
        first.directory(&host.settings.etcd_data_dir, 0o700, host.etcd_data_owner());
    }
    draft.actions.splice(0..0, first.actions);
    interrupts
}

/// `boot` starts the kubelet that is to run the member's pod.
fn member<'s>(
    spec: &Spec,
    host: &Host,
    state: &'s HostState,
    membership: &Membership,
    new_program: bool,
    boot: Vec<Action>,
) -> (Draft<'s>, bool) {
    let mut draft = Draft::new(state);
    let mut interrupts = start(&mut draft, spec, host, membership, Since { new_program, ..Since::default() });
    draft.actions.extend(boot);
    if interrupts || !state.etcd_healthy {
        draft.push(Action::Wait(Gate::Etcd));
    }
    if is_upgraded(host, state) {
        draft.file(ETCD_RECORD, encode(Fixed::etcd(host)), 0o600);
    }
    draft.settled(ETCD_UNIT);
    if membership.founding {
        let before = match etcd_process::options(spec, host, membership).content {
            Content::Text(text) => Some(text),
            _ => None,
        };
        let settled =
            etcd_process::options(spec, host, &Membership { founding: false, ..membership.clone() });
        draft.push(Action::Write(File { before, ..settled }));
        // A kubelet restarts the pod for any change.
        draft.actions.extend(host.etcd_in_pod().then_some(Action::Wait(Gate::Etcd)));
        interrupts |= host.etcd_in_pod() && state.runs_etcd();
    }
    (draft, interrupts)
}

/// Adds a member to `roster`, under a name that is free. Returns what it has to start with.
pub(super) fn enrol(roster: &mut Vec<Member>, host: &Host, mut name: String, peer_url: &str) -> Membership {
    while roster.iter().any(|member| member.name == name) {
        name = format!("{name}-{}", host.name);
    }
    roster.push(Member { name: name.clone(), peer_url: peer_url.into(), ..Member::default() });
    let entry = |(index, member): (usize, &Member)| match member.name.is_empty() {
        true => format!("unstarted{index}={}", member.peer_url),
        false => format!("{}={}", member.name, member.peer_url),
    };
    let list: Vec<String> = roster.iter().enumerate().map(entry).collect();
    Membership { name, initial_cluster: list.join(","), founding: false }
}

fn join<'s>(
    planner: &Planner<'s>,
    host: &Host,
    via: &Host,
    roster: &mut Vec<Member>,
    boot: Vec<Action>,
) -> Draft<'s> {
    let (state, now) = (&planner.world.hosts[&host.name], planner.world.now);
    let peer_url = host.etcd_peer_url();
    let change = |change| Action::Member { via: via.name.clone(), change, peer_url: peer_url.clone() };
    let mut first = Vec::new();
    let remains = state.has(&host.etcd_member_dir()) && !state.has(&host.etcd_log_dir());
    if remains {
        let aside =
            Action::Rename { from: host.etcd_member_dir(), to: format!("{}.{now}", host.etcd_member_dir()) };
        first.push(aside);
    }
    let listed =
        roster.iter().position(|member| member.peer_url == peer_url).map(|index| roster.remove(index));
    // A member that has run and lost its data cannot come back as itself. It is down, so quorum loses nothing.
    let has_run = |member: &Member| !member.learner || !member.name.is_empty();
    let lost = listed.as_ref().is_some_and(has_run) && !state.has(&host.etcd_log_dir());
    // A pod that keeps exiting would start again at any moment, with its old list of members.
    let was_stopped = remains || (lost && state.has_etcd_pod());
    first.splice(0..0, was_stopped.then(|| etcd_process::stop(state)).into_iter().flatten());
    if lost {
        first.push(change(MemberChange::Remove));
    }
    if lost || listed.is_none() {
        first.push(change(MemberChange::AddLearner));
    }
    let membership = enrol(roster, host, name(host), &peer_url);

    let mut draft = Draft::new(state);
    start(&mut draft, planner.spec, host, &membership, Since { was_stopped, new_program: lost });
    draft.actions.extend(boot);
    draft.actions.splice(0..0, first);
    draft.push(change(MemberChange::Promote));
    draft.push(Action::Wait(Gate::Etcd));
    if is_upgraded(host, state) {
        draft.file(ETCD_RECORD, encode(Fixed::etcd(host)), 0o600);
    }
    draft.settled(ETCD_UNIT);
    draft
}
