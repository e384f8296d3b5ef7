//! Starts kubelets, joins workers, and brings each Node to readiness.

use std::collections::HashMap;

use super::alike::BySettings;
use super::apply::{PerHost, at};
use super::downloads::Programs;
use super::draft::Draft;
use super::graph::{After, Planner, Rollout};
use super::network::Subnets;
use super::{Action, Content, File, Gate, Part, Verb, balancer};
use crate::layout::*;
use crate::render::node::NodeWish;
use crate::render::{kubeconfig, kubelet};
use crate::spec::{Host, Spec};
use crate::world::records::{Fixed, encode};
use crate::world::{Api, HostState, World, is_ready};

/// What must be in place before a kubelet starts.
pub(super) fn needs<'a>(host: &'a Host, programs: &Programs<'a>, images: &PerHost) -> After {
    After::all(&[
        programs.at(host, "kubelet"),
        programs.at(host, "runc"),
        programs.at(host, "cni-plugins"),
        at(images, host),
    ])
}

/// A kubelet registers only as it starts, so one whose Node is missing has to start again.
pub(super) fn is_unregistered(world: &World, host: &Host) -> bool {
    world.api.as_ref().is_some_and(|api| !api.nodes.contains_key(&host.node_name))
}

/// A kubelet that was off while its certificate ran out cannot renew it.
fn has_to_join(world: &World, state: &HostState) -> bool {
    !state.has_joined() || state.is_expired(KUBELET_CLIENT_CERT, world.now)
}

/// The files that many nodes have in common, as far as they have been rendered.
pub(super) struct Texts {
    for_kubeadm: String,
    configs: BySettings<kubelet::Common>,
    balancers: balancer::Texts,
    confs: Confs,
}

/// kubelet.conf, by its server.
type Confs = HashMap<String, String>;

impl Texts {
    pub fn new(spec: &Spec) -> Texts {
        Texts {
            for_kubeadm: kubelet::shared_file(spec),
            configs: BySettings::new(),
            balancers: BySettings::new(),
            confs: Confs::new(),
        }
    }
}

/// Writes the kubelet.conf that leads to the right server with the certificate that the kubelet renews.
fn own_conf(spec: &Spec, confs: &mut Confs, host: &Host, state: &HostState, joins: bool) -> Option<Action> {
    let conf =
        confs.entry(spec.kubelet_server(host)).or_insert_with_key(|server| kubeconfig::kubelet(server));
    let current = !joins && state.digest(KUBELET_CONF) == Some(&crate::sha256(&conf));
    (!current).then(|| Action::Write(File::text(KUBELET_CONF, conf.clone(), 0o600)))
}

fn cpu_policy(config: &str) -> &str {
    let value = config.lines().find_map(|line| line.strip_prefix("cpuManagerPolicy:"));
    value.map_or("none", |value| value.trim_matches([' ', '"']))
}

/// The kubelet's files and its start. Returns whether a running kubelet is interrupted.
pub(super) fn draft<'a, 's>(
    spec: &Spec,
    texts: &mut Texts,
    host: &'a Host,
    state: &'s HostState,
    programs: &Programs<'a>,
    stale: bool,
) -> (Draft<'s>, bool) {
    let mut draft = Draft::new(state);
    let config = texts.configs.get(host, |own| kubelet::Common::new(spec, own)).config(host, state);
    if state.text(KUBELET_CONFIG).is_some_and(|live| cpu_policy(live) != cpu_policy(&config)) {
        // The kubelet does not start on the assignments of another policy.
        draft.push(Action::Remove(format!("{KUBELET_DIR}/cpu_manager_state")));
    }
    draft.file(KUBELET_CONFIG, config, 0o600);
    draft.file(KUBELET_ENV, kubelet::environment(spec, host), 0o600);
    if !host.control_plane && state.has_joined() {
        draft.actions.extend(own_conf(spec, &mut texts.confs, host, state, false));
    }
    let restarts = draft.service(
        KUBELET_UNIT,
        kubelet::unit(spec, host, state),
        stale || programs.at(host, "kubelet").acted,
        Verb::Start,
    );
    if restarts || !state.is_running(KUBELET_UNIT) {
        draft.push(Action::Wait(Gate::Kubelet));
    }
    draft.actions.extend(restarts.then_some(Action::Wait(Gate::KubeletStays)));
    draft.settled(KUBELET_UNIT);

    let mut first = if state.has(spec.balancer().manifest) {
        Draft::new(state)
    } else {
        balancer::files(spec, &mut texts.balancers, host, state)
    };
    first.file(NODE_RECORD, encode(Fixed::node(spec, host)), 0o600);
    let for_kubeadm = kubelet::kubeadm_files(host, &texts.for_kubeadm);
    for (path, text) in for_kubeadm.into_iter().filter(|(path, _)| state.lacks(path)) {
        first.file(path, text, 0o644);
    }
    draft.actions.splice(0..0, first.actions);
    (draft, restarts)
}

/// Adds the workers to `control_planes`, and so returns the point at which each node's kubelet runs.
pub(super) fn workers<'a>(
    planner: &mut Planner<'a>,
    programs: &Programs<'a>,
    keys: &PerHost,
    images: &PerHost,
    joinable: &After,
    control_planes: &PerHost<'a>,
) -> PerHost<'a> {
    let spec = planner.spec;
    let mut rollout = Rollout::of(KUBELET_UNIT);
    let (mut done, texts) = (control_planes.clone(), &mut Texts::new(spec));
    let all_control_planes = After::all(control_planes.values());
    for (host, state) in rollout.order(planner.selected(spec.nodes().filter(|host| !host.control_plane))) {
        let joins = has_to_join(planner.world, state);
        let (mut draft, interrupts) =
            draft(spec, texts, host, state, programs, joins || is_unregistered(planner.world, host));
        let needs = After::all([&needs(host, programs, images), &at(keys, host), joinable]);
        let running = if joins {
            let mut first = Draft::new(state);
            first.remove(KUBELET_CONF);
            first.remove(KUBELET_CLIENT_CERT);
            first.push(Action::Write(File::new(
                BOOTSTRAP_CONF,
                Content::Bootstrap { server: spec.kubelet_server(host) },
                0o600,
            )));
            draft.actions.splice(0..0, first.actions);
            draft.actions.extend([
                Action::Wait(Gate::KubeletCertificate),
                Action::Wait(Gate::Registered),
                Action::RevokeToken,
                Action::Remove(BOOTSTRAP_CONF.into()),
            ]);
            draft.actions.extend(own_conf(spec, &mut texts.confs, host, state, true));
            planner.add(host, "join the cluster", &[&needs], draft)
        } else {
            draft.remove(BOOTSTRAP_CONF);
            let name =
                if state.is_running(KUBELET_UNIT) { "update the kubelet" } else { "start the kubelet" };
            rollout.add(planner, host, name, &[&needs, &all_control_planes], draft, interrupts)
        };
        done.insert(&host.name, running);
    }
    done
}

/// Returns the point at which each node is ready.
pub(super) fn settle<'a>(
    planner: &mut Planner<'a>,
    api: &Api,
    subnets: &Subnets,
    kubelets: &PerHost,
    api_up: &After,
) -> PerHost<'a> {
    let spec = planner.spec;
    let (mut done, confs) = (PerHost::new(), &mut Confs::new());
    for (host, state) in planner.selected(spec.nodes()) {
        let node = api.nodes.get(&host.node_name);
        let mut actions = Vec::new();
        let wish = NodeWish::new(spec, host, subnets.get(&host.node_name).copied());
        if node.is_none_or(|node| wish.patch(node).is_some()) {
            actions.extend([Action::Wait(Gate::Registered), Action::ShapeNode(wish)]);
        }
        // A control plane's kubelet reports only through its own API server.
        let is_heard = !host.control_plane || state.api_ready;
        let waits = (!is_heard || !node.is_some_and(is_ready)) && !spec.inherited.lacks_network;
        actions.extend(waits.then_some(Action::Wait(Gate::NodeReady)));
        let ready = planner.of(if node.is_some() { Part::Labels } else { Part::Node }, |planner| {
            planner.add(host, "make the node ready", &[&at(kubelets, host), api_up], actions)
        });

        // kubeadm's kubelet.conf holds a certificate that runs out. The kubelet reads the file only as it starts,
        // and by then has taken up the one that it renews, so no restart is needed.
        if host.control_plane
            && let Some(write) = own_conf(spec, confs, host, state, has_to_join(planner.world, state))
        {
            let actions = [Action::Wait(Gate::KubeletCertificate), write];
            planner.add(host, "let the kubelet renew its certificate", &[&ready], actions);
        }
        if spec.control.kubelet_rotate_server_certificates && !state.has(KUBELET_SERVER_CERT) {
            // It does not wait for readiness, so that the log of a pod network that fails can be read.
            planner.add(
                host,
                "give the kubelet a serving certificate",
                &[&at(kubelets, host), api_up],
                [Action::ApproveKubelet],
            );
        }
        done.insert(&host.name, ready);
    }
    done
}
