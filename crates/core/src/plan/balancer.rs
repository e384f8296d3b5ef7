//! The local balancers. One that runs takes new servers by a reload, so that its node never loses the API.

use super::alike::BySettings;
use super::apply::{PerHost, at};
use super::draft::Draft;
use super::graph::{After, Planner};
use super::{Action, Gate, Part, Undo};
use crate::layout::KUBELET_UNIT;
use crate::render::balancer;
use crate::spec::{Host, Spec};
use crate::world::HostState;

const PENDING: &str = "balancer";

/// The configurations and manifests that have been rendered.
pub(super) type Texts = BySettings<(String, String)>;

pub(super) fn files<'s>(spec: &Spec, texts: &mut Texts, host: &Host, state: &'s HostState) -> Draft<'s> {
    let mut draft = Draft::new(state);
    if spec.has_balancer(host) {
        let (config, manifest) =
            texts.get(host, |own| (balancer::config(spec, own), balancer::manifest(spec, own)));
        draft.file(spec.balancer().config, config.clone(), 0o644);
        draft.file(spec.balancer().manifest, manifest.clone(), 0o600);
    }
    draft
}

/// Updates those that are there already: one first, so that a bad change stops at it, and then the rest.
pub(super) fn update<'a>(planner: &mut Planner<'a>, images: &PerHost, after: &After) -> PerHost<'a> {
    let (spec, limit) = (planner.spec, planner.limit);
    // Those of hosts that have a turn cannot wait for it, so this is done once for all, before any turn.
    let is_due = |host: &&Host| spec.has_balancer(host) && limit.has(host) && !planner.in_turn;
    let mut hosts: Vec<_> = planner.world.reached(spec.nodes().filter(is_due)).collect();
    hosts.sort_by_key(|(_, state)| !state.is_pending(PENDING));
    let (mut done, mut first, mut texts) = (PerHost::new(), None, Texts::new());
    for (host, state) in hosts.into_iter().filter(|(_, state)| state.has(spec.balancer().manifest)) {
        let mut draft = files(spec, &mut texts, host, state);
        if draft.is_empty() && !state.is_pending(PENDING) {
            continue;
        }
        let runs = state.is_running(KUBELET_UNIT) && state.has_joined();
        let take_up = [Some(Action::ReloadBalancer), runs.then_some(Action::Wait(Gate::Balancer))];
        let revive: Vec<Action> = take_up.into_iter().flatten().collect();
        let files = [spec.balancer().config, spec.balancer().manifest].map(String::from).into();
        let guard = Undo { subject: Some(PENDING.into()), files, revive: revive.clone() };
        draft.actions.splice(0..0, [Action::MarkPending(PENDING.into()), Action::Guard(guard)]);
        draft.actions.extend(revive.into_iter().chain([Action::ClearPending(PENDING.into())]));
        let needs = [first.as_ref().unwrap_or(after), &at(images, host)];
        let updated =
            planner.of(Part::Node, |planner| planner.add(host, "update the local balancer", &needs, draft));
        first.get_or_insert_with(|| updated.clone());
        done.insert(&host.name, updated);
    }
    done
}
