//! Brings etcd back from what is left of it, by the gentlest way that works. `apply` does the rest.

use super::draft::Draft;
use super::graph::{After, Planner};
use super::restore::{move_aside, rebuild};
use super::{Action, Gate, Limit, MemberChange, Plan, etcd_process, events, takeover};
use crate::spec::{Host, Spec};
use crate::world::survivors::{Course, Remains};
use crate::world::{Member, World};

/// The rules must have found no error. After [`Course::Start`], there may be members to replace.
pub fn recover(spec: &Spec, world: &World, limit: &Limit, remains: &Remains, course: Course) -> Plan {
    let planner = &mut Planner::new(spec, world, limit);
    match course {
        Course::Replace => replace(planner, remains),
        Course::Start => start(planner, remains),
        Course::Rebuild(survivor) => return rebuild(spec, world, limit, survivor),
        Course::LookElsewhere | Course::Hopeless => {}
    }
    std::mem::take(&mut planner.plan)
}

fn start(planner: &mut Planner, remains: &Remains) {
    let whole = planner.selected(planner.spec.etcd_hosts().filter(|host| remains.is_whole(host)));
    for (host, state) in whole.into_iter().filter(|(_, state)| !state.runs_etcd()) {
        planner.add(host, "start etcd", &[], etcd_process::revive(state));
    }
    planner.plan.partial = true;
}

/// The members that serve hold every write, so the API stays up and no revision changes.
fn replace(planner: &mut Planner, remains: &Remains) {
    let (spec, world) = (planner.spec, planner.world);
    let members: Vec<&Member> = world.members.iter().flatten().collect();
    let (serving, mut others): (Vec<_>, Vec<_>) =
        world.reached(spec.etcd_hosts()).partition(|(_, state)| state.etcd_healthy);
    let Some(&(via, _)) = serving.first() else { return };

    // `apply` has to follow, and would begin no takeover with a member down.
    let mut last = if others.is_empty() && remains.gone.is_empty() {
        After::default()
    } else {
        takeover::adopt(planner)
    };
    for member in
        members.iter().filter(|member| remains.gone.iter().any(|gone| gone.serves(&member.peer_url)))
    {
        let remove = Action::Member {
            via: via.name.clone(),
            change: MemberChange::Remove,
            peer_url: member.peer_url.clone(),
        };
        last = planner.add(via, "remove a member that is gone", &[&last], [remove]);
    }

    let member_of = |host: &Host| members.iter().find(|member| member.peer_url == world.peer_url(host));
    others.sort_by_key(|(_, state)| state.runs_etcd());
    for (host, state) in others.into_iter().filter(|(host, state)| state.has(&host.etcd_log_dir())) {
        // A learner never serves, and a member that is whole and was stopped only has to be started.
        let is_sound = member_of(host).is_some_and(|member| match state.runs_etcd() {
            true => member.learner,
            false => remains.is_whole(host) && state.etcd_is_stopped(),
        });
        if is_sound {
            continue;
        }
        let stays = |member: &&&Member| !remains.gone.iter().any(|gone| gone.serves(&member.peer_url));
        let majority = members.iter().filter(|member| !member.learner).filter(stays).count() / 2 + 1;
        // One that runs may only have been slow to answer, and may be what gives the others their quorum.
        let may_vote = state.runs_etcd() && member_of(host).is_some();
        let needed = if may_vote { majority } else { serving.len().min(majority) };
        let others = serving.iter().map(|(host, _)| host.name.clone()).collect();
        let mut draft = Draft::new(state);
        draft.push(Action::Wait(Gate::EtcdSpare { others, needed }));
        draft.actions.extend(etcd_process::stop(state));
        move_aside(&mut draft, host, state, world);
        last = planner.add(host, "move the member's data aside", &[&last], draft);
    }
    events::recover(planner);
    planner.plan.partial = !planner.plan.steps.is_empty();
}
