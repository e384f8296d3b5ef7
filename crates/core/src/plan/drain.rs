//! Takes the pods off a node.

use serde_json::Value;

use super::Action;
use crate::settings::{Duration, NodeSettings};
use crate::spec::Host;
use crate::world::is_ready;

/// The annotation of a Node that kubeplant has cordoned. It never uncordons any other.
pub const CORDONED: &str = "kubeplant.io/cordoned";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drain {
    pub node: String,
    pub selector: Option<String>,
    pub evict: Patience,
    /// Whether, and how, the pods that are left are then deleted.
    pub delete: Option<Patience>,
    /// Whether pods that stay end the run.
    pub must_finish: bool,
    pub uncordon_on_failure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    /// What each pod gets to stop; `None` for its own setting.
    pub grace_seconds: Option<u32>,
    pub seconds: u64,
}

impl Patience {
    /// Kubespray's tries and the pauses between them are one wait here.
    fn new(grace: i64, timeout: &Duration, retries: u16, delay: u16) -> Patience {
        let once = if timeout.seconds() > 0 { timeout.seconds() as u64 } else { u64::from(u32::MAX) };
        let seconds =
            once.saturating_add(u64::from(retries).saturating_mul(once.saturating_add(delay.into())));
        Patience { grace_seconds: grace.try_into().ok(), seconds }
    }

    fn to_evict(s: &NodeSettings) -> Patience {
        Patience::new(s.drain_grace_period, &s.drain_timeout, s.drain_retries, s.drain_retry_delay_seconds)
    }
}

pub fn is_cordoned_by_us(node: &Value) -> bool {
    !node["metadata"]["annotations"][CORDONED].is_null()
}

fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

/// What takes a node out of service for its upgrade. One that is not ready, or that someone else has cordoned, is
/// left as it is.
pub(super) fn for_upgrade(host: &Host, node: &Value) -> Vec<Action> {
    let s = &host.settings;
    let is_theirs = is_cordoned(node) && !is_cordoned_by_us(node);
    if (is_theirs || !is_ready(node)) && !s.upgrade_node_always_cordon {
        return Vec::new();
    }
    let delete = Patience::new(
        s.drain_fallback_grace_period,
        &s.drain_fallback_timeout,
        s.drain_fallback_retries,
        s.drain_fallback_retry_delay_seconds,
    );
    let drain = Drain {
        node: host.node_name.clone(),
        selector: s.drain_pod_selector.clone(),
        evict: Patience::to_evict(s),
        delete: s.drain_fallback_enabled.then_some(delete),
        must_finish: s.upgrade_node_fail_if_drain_fails,
        uncordon_on_failure: s.upgrade_node_uncordon_after_drain_failure && !is_theirs,
    };
    let cordon = (!is_cordoned(node)).then(|| Action::Cordon(host.node_name.clone()));
    cordon.into_iter().chain(s.drain_nodes.then_some(Action::Drain(drain))).collect()
}

/// What takes a node out of service for good. The pods of one that is not ready would never be seen to stop.
pub(super) fn for_removal(settings: &NodeSettings, name: &str, node: &Value) -> Vec<Action> {
    let (graceful, mut evict) = (!settings.allow_ungraceful_removal, Patience::to_evict(settings));
    if !graceful {
        evict = Patience::new(settings.drain_grace_period, &settings.drain_timeout, 0, 0);
    }
    let drain = Drain {
        node: name.to_owned(),
        selector: None,
        evict,
        delete: None,
        must_finish: graceful,
        uncordon_on_failure: graceful && (!is_cordoned(node) || is_cordoned_by_us(node)),
    };
    let detached = Action::Wait(super::Gate::Detached { node: name.to_owned(), seconds: evict.seconds });
    let evicts = [Some(Action::Drain(drain)), graceful.then_some(detached)].into_iter().flatten();
    let cordon = (!is_cordoned(node)).then(|| Action::Cordon(name.to_owned()));
    cordon.into_iter().chain(evicts.filter(|_| is_ready(node))).collect()
}
