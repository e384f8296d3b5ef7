//! The order in which a cluster is brought to match its inventory.

use std::collections::BTreeMap;

use super::graph::{After, Planner};
use super::turns::Turns;
use super::{
    Action, Limit, Part, Plan, Proof, addons, backup_timer, client, control_plane, downloads, encryption,
    etcd, events, firewall, kubelet, network, pki, remove, renewal_timer, resolver, restore, runtime,
    services, system, takeover, vip,
};
use crate::Finding;
use crate::layout::SETTINGS_RECORD;
use crate::spec::{Host, Spec};
use crate::world::{Api, World, is_ready};

const PROOF: &str = "proof";
/// The most nodes that the proof starts a pod on.
const PROOF_NODES: usize = 12;

/// How far each host has got, by its name.
pub(super) type PerHost<'a> = BTreeMap<&'a str, After>;

/// The point that `host` has in `points`; the start of the plan for a host that has none.
pub(super) fn at(points: &PerHost, host: &Host) -> After {
    points.get(host.name.as_str()).cloned().unwrap_or_default()
}

/// The steps that make the cluster match `spec`. The rules must have found no error.
pub fn apply(spec: &Spec, world: &World, limit: &Limit) -> Plan {
    converge(&spec.clone().inheriting(world), world, limit)
}

fn converge<'a>(spec: &'a Spec, world: &'a World, limit: &'a Limit) -> Plan {
    let planner = &mut Planner::new(spec, world, limit);
    let ready = world.reached(spec.control_planes()).find(|(_, state)| state.api_ready);
    let anchor = ready.or(planner.selected(spec.control_planes()).first().copied()).map(|(host, _)| host);
    planner.plan.anchor = anchor.map(|host| host.name.clone());
    // While a cluster's API is down, what it holds is unknown. This round only brings it back.
    let empty = Api::default();
    let api = world.api.as_ref().or(world.api_is_empty(spec).then_some(&empty));
    planner.plan.partial = api.is_none();

    // The spec lacks the held hosts that the cluster does not know yet.
    let held = limit.held.iter().filter(|name| spec.host(name).is_none_or(|host| !host.is_core()));
    let budget = spec.failure_budget();
    planner.plan.spare_workers = budget.saturating_sub(held.count());

    let turns = Turns::new(planner);
    planner.plan.partial |= turns.leaves_one_out;
    let adopted = takeover::adopt(planner);
    let prepared = planner.of(Part::System, |planner| {
        let prepared = system::prepare(planner, &adopted);
        firewall::open(planner, &prepared)
    });
    let ready = turns.prepare(planner, &prepared);
    let programs =
        downloads::programs(planner, &ready, |host, artifact| artifact.name != "etcd" && !turns.has(host));
    let keys = planner.of(Part::Keys, |planner| {
        let keys = pki::distribute(planner, &prepared);
        encryption::distribute(planner, keys)
    });
    let run_etcd = |planner: &mut Planner<'a>, needs: &PerHost| {
        planner.of(Part::Etcd, |planner| {
            let first = etcd::run(planner, &ready, needs, &programs);
            events::run(planner, &first)
        })
    };
    let units = (!spec.etcd_in_pods()).then(|| run_etcd(planner, &keys));
    let subnets = api.map(|api| network::subnets(planner, api)).unwrap_or_default();
    let network = planner.of(Part::Network, |planner| network::connect(planner, api, &subnets, &prepared));
    let others = || spec.hosts.iter().filter(|host| !turns.has(host));
    let images = planner.only(others(), |planner| {
        let runtime = planner.of(Part::Runtime, |planner| runtime::run(planner, &programs, &network));
        let mut images = planner.of(Part::Download, |planner| downloads::images(planner, &runtime));
        let waiting = spec.nodes().filter(|host| turns.has(host));
        images.static_pods.extend(waiting.map(|host| (host.name.as_str(), at(&ready, host))));
        images
    });
    let etcd = units.unwrap_or_else(|| {
        let needs = |host: &'a Host| {
            let kubelet = kubelet::needs(host, &programs, &images.static_pods);
            (host.name.as_str(), After::all([&kubelet, &programs.at(host, "kubeadm"), &at(&keys, host)]))
        };
        run_etcd(planner, &spec.etcd_hosts().map(needs).collect())
    });
    let control_planes = planner.only(others(), |planner| {
        planner.of(Part::ControlPlane, |planner| {
            control_plane::run(planner, &programs, &keys, &etcd, &images.static_pods)
        })
    });
    let api_up = turns.take(planner, Host::is_core, &subnets);
    planner.of(Part::ControlPlane, encryption::tidy);
    if let (Some(api), Some(anchor)) = (api, anchor) {
        let api_up = api_up.unwrap_or_else(|| at(&control_planes, anchor));
        let joinable = planner
            .of(Part::ControlPlane, |planner| services::kubeadm_objects(planner, api, anchor, &api_up));
        let joinable = planner
            .of(Part::Node, |planner| vip::run(planner, &control_planes, &images.static_pods, &joinable));
        let nodes = planner.only(others(), |planner| {
            planner.of(Part::Node, |planner| {
                let kubelets = kubelet::workers(
                    planner,
                    &programs,
                    &keys,
                    &images.static_pods,
                    &joinable,
                    &control_planes,
                );
                kubelet::settle(planner, api, &subnets, &kubelets, &api_up)
            })
        });
        let api_up = turns.take(planner, |host| !host.is_core(), &subnets).unwrap_or(api_up);
        let api_up = if spec.nodes_use_vip() { After::all([&api_up, &joinable]) } else { api_up };
        planner.of(Part::Apps, |planner| {
            services::run(planner, api, anchor, &api_up, &nodes, &images.addons);
            addons::rest(planner, api, anchor);
        });
        planner.of(Part::Node, vip::remove);
        planner.of(Part::ControlPlane, events::remove);
        planner.of(Part::System, resolver::run);
        planner.of(Part::Etcd, |planner| backup_timer::run(planner, &etcd));
        planner.of(Part::ControlPlane, |planner| renewal_timer::run(planner, &api_up));
        planner.of(Part::Closing, |planner| {
            remove::welcome_back(planner, api, anchor);
            restore::await_nodes(planner, anchor);
            prove(planner);
            restore::close(planner);
            planner.of(Part::Client, |planner| client::run(planner, anchor));
            remember(planner);
        });
    } else if planner.plan.changes() > 0 {
        owe_proof(planner);
    }
    std::mem::take(&mut planner.plan)
}

/// Records the settings only once they have worked.
fn remember(planner: &mut Planner) {
    let done = planner.everything();
    for (host, state) in planner.selected(&planner.spec.hosts) {
        if state.digest(SETTINGS_RECORD).is_none_or(|digest| digest != crate::sha256(&*host.record)) {
            planner.add(host, "note the settings", &[&done], [Action::Remember(host.record.clone())]);
        }
    }
}

/// Notes that the proof is due, before anything changes. Returns the host that keeps the note.
fn owe_proof<'a>(planner: &mut Planner<'a>) -> Option<&'a Host> {
    let (keeper, state) = *planner.selected(&planner.spec.hosts).first()?;
    if !state.is_pending(PROOF) {
        planner.prepend(keeper, "note the run", vec![Action::MarkPending(PROOF.into())]);
    }
    Some(keeper)
}

fn prove(planner: &mut Planner) {
    let (spec, world) = (planner.spec, planner.world);
    let mut debtors: Vec<&Host> = planner
        .selected(&spec.hosts)
        .into_iter()
        .filter(|(_, state)| state.is_pending(PROOF))
        .map(|(host, _)| host)
        .collect();
    if planner.plan.changes() > 0 && debtors.is_empty() {
        debtors.extend(owe_proof(planner));
    }
    if !spec.inherited.runs_pods() {
        let (note, what) = match spec.inherited.lacks_network {
            true => (
                Finding::note("cni.left-to-user", "the nodes are not ready until you install a pod network"),
                "pod network",
            ),
            false => (
                Finding::note(
                    "cloud.left-to-user",
                    "the nodes take no ordinary pods until a cloud's controller runs",
                ),
                "cloud's controller",
            ),
        };
        let tell = Action::Tell(note.fix("install one, and run `kubeplant apply` again to have it proved"));
        if let Some(first) = debtors.first().filter(|_| planner.plan.changes() > 0) {
            planner.add(first, format!("leave the {what} to you"), &[&planner.everything()], [tell]);
        }
        return;
    }
    let Some(first) = debtors.first() else { return };
    let changed: std::collections::BTreeSet<&String> =
        planner.plan.steps.iter().map(|step| &step.host).collect();
    let serves =
        |host: &Host| world.api.as_ref().and_then(|api| api.nodes.get(&host.node_name)).is_some_and(is_ready);
    let usable = world
        .reached(spec.nodes())
        .filter(|(host, _)| planner.limit.has(host) || (serves(host) && !planner.limit.holds(host)));
    let mut nodes: Vec<&Host> = usable.map(|(host, _)| host).collect();
    // The first node serves the others. Those that changed come next.
    nodes.get_mut(1..).unwrap_or_default().sort_by_key(|host| !changed.contains(&host.name));
    let hosts = nodes.iter().take(PROOF_NODES).map(|host| host.name.clone()).collect();
    let proof = Proof {
        hosts,
        dns: spec.pod_resolvers()[0],
        domain: spec.cluster.dns_domain.to_string(),
        dual_stack: spec.second_family().is_some(),
    };
    if planner.plan.steps.iter().any(|step| step.name == services::PROXY_WAIT) {
        let before = planner.everything_but(|step| services::FIRST_STARTS.contains(&&*step.name));
        planner.add(first, "start the proof's pods", &[&before], [Action::PrepareProof(proof.clone())]);
    }
    let name = "prove that pods reach each other, a Service and DNS";
    let proven = planner.add(
        first,
        name,
        &[&planner.everything_but(|step| step.name == services::FIRST_DNS_WAIT)],
        [Action::Prove(proof), Action::ClearPending(PROOF.into())],
    );
    for host in &debtors[1..] {
        planner.add(host, "note the proof", &[&proven], [Action::ClearPending(PROOF.into())]);
    }
}
