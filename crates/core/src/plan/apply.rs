//! The order in which a cluster is brought to match its inventory.

use std::collections::BTreeMap;

use super::graph::{After, Planner};
use super::{
    Action, Limit, Plan, Proof, addons, control_plane, downloads, etcd, firewall, kubelet, network, pki,
    runtime, system,
};
use crate::spec::{Host, Spec};
use crate::world::credentials::Credential;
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
    let planner = &mut Planner::new(spec, world, limit);
    let ready = world.reached(spec.control_planes()).find(|(_, state)| state.api_ready);
    let anchor = ready.or(planner.selected(spec.control_planes()).first().copied()).map(|(host, _)| host);
    planner.plan.anchor = anchor.map(|host| host.name.clone());
    // While a cluster's API is down, what it holds is unknown. This round only brings it back.
    let empty = Api::default();
    let api = world.api.as_ref().or(world.api_is_empty(spec).then_some(&empty));
    planner.plan.partial = api.is_none();

    let prepared = system::prepare(planner);
    let prepared = firewall::open(planner, &prepared);
    let programs = downloads::programs(planner, &prepared);
    let keys = pki::distribute(planner, &prepared);
    let etcd = etcd::run(planner, &programs, &keys);
    let subnets = api.map(|api| network::subnets(planner, api)).unwrap_or_default();
    let network = network::connect(planner, api, &subnets, &prepared);
    let runtime = runtime::run(planner, &programs, &network);
    let images = downloads::images(planner, &runtime);
    let control_planes = control_plane::run(planner, &programs, &keys, &etcd, &images.static_pods);
    if let (Some(api), Some(anchor)) = (api, anchor) {
        let api_up = at(&control_planes, anchor);
        let joinable = addons::kubeadm_objects(planner, api, anchor, &api_up);
        let kubelets =
            kubelet::workers(planner, &programs, &keys, &images.static_pods, &joinable, &control_planes);
        let nodes = kubelet::settle(planner, api, &subnets, &kubelets, &api_up);
        addons::services(planner, api, anchor, &api_up, &nodes, &images.addons);
        prove(planner);
        local_kubeconfig(planner, anchor);
    } else if planner.plan.changes() > 0 {
        owe_proof(planner);
    }
    std::mem::take(&mut planner.plan)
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
    let proof = Proof { hosts, dns: spec.cluster.skydns_server, domain: spec.cluster.dns_domain.to_string() };
    let name = "prove that pods reach each other, a Service and DNS";
    let proven = planner.add(
        first,
        name,
        &[&planner.everything()],
        [Action::Prove(proof), Action::ClearPending(PROOF.into())],
    );
    for host in &debtors[1..] {
        planner.add(host, "note the proof", &[&proven], [Action::ClearPending(PROOF.into())]);
    }
}

fn local_kubeconfig(planner: &mut Planner, anchor: &Host) {
    let (spec, world) = (planner.spec, planner.world);
    let Some(path) = spec.local_kubeconfig_path() else { return };
    let first = &spec.hosts[0];
    let address = if spec.cluster.kubeconfig_localhost_ansible_host {
        first.ssh_address.clone()
    } else {
        first.access_ip.to_string()
    };
    let server = spec.api_url(&address);
    let authority = world.hosts.get(&anchor.name).and_then(|state| Credential::ClusterCa.identity(state));
    let current = world.local_kubeconfig.as_ref().is_some_and(|local| {
        local.server == server && Some(local.authority.as_str()) == authority && local.not_after > world.now
    });
    if !current {
        planner.add(
            anchor,
            "write the admin kubeconfig",
            &[&planner.everything()],
            [Action::LocalKubeconfig { path, server }],
        );
    }
}
