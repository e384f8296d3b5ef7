//! Takes hosts out of a cluster that goes on. All but the wiping is done from the hosts that stay.

use super::graph::Planner;
use super::{Action, Limit, MemberChange, Plan, drain, events, reset, vip};
use crate::Finding;
use crate::settings::NodeSettings;
use crate::spec::{Host, Spec, url_is_at};
use crate::world::{Api, Member, World, internal_ip, removed};

/// A host to take out, with what the cluster knows of it.
pub struct Leaver<'a> {
    pub name: &'a str,
    /// `None` for one that has left the inventory already.
    pub host: Option<&'a Host>,
    pub settings: &'a NodeSettings,
    pub node: Option<&'a str>,
    pub member: Option<&'a Member>,
}

impl<'a> Leaver<'a> {
    /// `name` is a host's in the inventory, or else that of a Node or a member which no host there has.
    pub fn find(spec: &'a Spec, world: &'a World, name: &'a str) -> Option<Leaver<'a>> {
        let node = |name: &str| world.api.as_ref()?.nodes.get_key_value(name);
        let mut members = world.members.iter().flatten();
        if let Some(host) = spec.host(name) {
            let member = members.find(|member| member.peer_url == world.peer_url(host));
            let node = node(&host.node_name).map(|(name, _)| name.as_str());
            return Some(Leaver { name, host: Some(host), settings: &host.settings, node, member });
        }
        let node = node(name).filter(|_| spec.hosts.iter().all(|host| host.node_name != name));
        let address = node.and_then(|(_, node)| internal_ip(node)).or(name.parse().ok());
        let member = members.find(|member| {
            let is_listed = spec.hosts.iter().any(|host| world.peer_url(host) == member.peer_url);
            !is_listed && (member.name == name || address.is_some_and(|ip| url_is_at(&member.peer_url, ip)))
        });
        let node = node.map(|(name, _)| name.as_str());
        let settings = &spec.hosts.first()?.settings;
        (node.is_some() || member.is_some()).then_some(Leaver { name, host: None, settings, node, member })
    }

    fn is_healthy_member(&self, world: &World) -> bool {
        world.reached(self.host).any(|(_, state)| state.etcd_healthy)
    }
}

/// `stamp` names the directory of the copies, as for a reset. The rules must have found no error.
pub fn remove(spec: &Spec, world: &World, leavers: &[Leaver], stamp: &str) -> Plan {
    let limit = Limit::to(leavers.iter().map(|leaver| leaver.name));
    let planner = &mut Planner::new(spec, world, &limit);
    let via = reset::work_from_survivors(planner);
    let anchor = planner.plan.anchor.as_ref().and_then(|name| spec.host(name));
    let via = via.or(anchor.filter(|_| spec.etcd_is_external()));
    let (Some(api), Some(anchor), Some(via)) = (&world.api, anchor, via) else { return Plan::default() };

    // All are cordoned before any is drained, so that no pod moves twice.
    let drains = leavers.iter().filter_map(|leaver| {
        let name = leaver.node?;
        Some((leaver, drain::for_removal(leaver.settings, name, &api.nodes[name])))
    });
    let (mut cordons, mut evictions) = (Vec::new(), Vec::new());
    for (leaver, actions) in drains {
        let (cordon, evict): (Vec<_>, Vec<_>) =
            actions.into_iter().partition(|action| matches!(action, Action::Cordon(_)));
        cordons.extend(cordon);
        evictions.push((leaver, evict));
    }
    let cordoned = planner.add(anchor, "keep new pods off what leaves", &[], cordons);
    for (leaver, actions) in evictions {
        planner.add(anchor, format!("drain {}", leaver.name), &[&cordoned], actions);
    }
    let mut names = api.removed();
    let is_news = leavers.iter().filter(|leaver| names.insert(leaver.name)).count() > 0;
    let note = is_news.then(|| Action::Apply(removed::record(names)));
    let mut left =
        planner.add(anchor, "note what is removed", &[&planner.everything()], Vec::from_iter(note));

    // A member that is down counts against quorum for as long as it is one, so those go first.
    let mut members: Vec<_> = leavers.iter().filter_map(|leaver| Some((leaver, leaver.member?))).collect();
    members.sort_by_key(|(leaver, _)| leaver.is_healthy_member(world));
    for (leaver, member) in members {
        let (change, peer_url) = (MemberChange::Remove, member.peer_url.clone());
        let remove = Action::Member { via: via.name.clone(), change, peer_url };
        let actions: Vec<Action> =
            events::leave(planner, &member.peer_url).into_iter().chain([remove]).collect();
        left = planner.add(via, format!("take {} out of etcd", leaver.name), &[&left], actions);
    }
    let spared =
        leavers.iter().filter(|leaver| !leaver.settings.reset_nodes).filter_map(|leaver| leaver.host);
    for (host, state) in planner.selected(spared) {
        planner.add(host, "stop kube-vip", &[&left], vip::retire(world, host, state));
    }
    let wiped = leavers.iter().filter(|leaver| leaver.settings.reset_nodes).filter_map(|leaver| leaver.host);
    planner.only(wiped, |planner| reset::keep_and_wipe(planner, stamp, &left));
    let deletions = leavers.iter().filter_map(|leaver| Some(Action::DeleteNode(leaver.node?.to_owned())));
    planner.add(anchor, "delete what left", &[&planner.everything()], deletions.collect::<Vec<_>>());

    let unwiped = leavers.iter().filter(|leaver| !leaver.settings.reset_nodes).map(|leaver| leaver.name);
    let note =
        Finding::note("scale.not-wiped", "the host is out of the cluster, but still holds its keys and data");
    let note =
        note.on_all(unwiped).fix("keep it switched off, or wipe it with `kubeplant reset --limit HOST`");
    let tell = (!note.hosts.is_empty() && !planner.plan.steps.is_empty()).then_some(Action::Tell(note));
    planner.add(anchor, "tell the user", &[&planner.everything()], Vec::from_iter(tell));
    std::mem::take(&mut planner.plan)
}

/// Strikes the hosts that have joined again off the list of those that were removed.
pub(super) fn welcome_back(planner: &mut Planner, api: &Api, anchor: &Host) {
    let mut names = api.removed();
    let back =
        planner.selected(&planner.spec.hosts).iter().filter(|(host, _)| names.remove(&*host.name)).count();
    let note = (back > 0).then(|| Action::Apply(removed::record(names)));
    planner.add(anchor, "note that a removed host is back", &[&planner.everything()], Vec::from_iter(note));
}
