//! What lives in the API: kubeadm's objects, kube-proxy and CoreDNS.

use serde_json::Value;

use super::apply::{PerHost, at};
use super::control_plane::phase;
use super::graph::{After, Planner};
use super::{Action, File, Gate, Part, Phase, Undo, addons};
use crate::addons::Stage;
use crate::layout::{KUBEADM_CONFIG, STAGING_DIR};
use crate::render::{DATA_ANNOTATION, DIGEST_ANNOTATION, coredns, data_digest, kubeadm, kubelet};
use crate::spec::{Host, Spec};
use crate::world::{Api, is_uninitialised};

/// CoreDNS waits for kube-proxy on this many nodes, so that one slow worker of many holds up nothing.
const DNS_QUORUM: usize = 8;
/// A new CoreDNS has nothing to roll back to, so the proof's pods may start meanwhile.
pub(super) const FIRST_DNS_WAIT: &str = "wait for CoreDNS";
pub(super) const PROXY_WAIT: &str = "wait for kube-proxy";
const FIRST_DNS_START: &str = "start CoreDNS";
/// The steps that a pod which only holds its network does not need.
pub(super) const FIRST_STARTS: [&str; 3] = [PROXY_WAIT, FIRST_DNS_START, FIRST_DNS_WAIT];
const ANONYMOUS_ACCESS: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public/rolebindings/kubeadm:bootstrap-signer-clusterinfo";
const DNS_BUDGET: &str = "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets/coredns";

fn digest(parts: &[&Value]) -> String {
    crate::sha256(Value::from_iter(parts.iter().copied().cloned()).to_string())
}

fn is_witnessed(object: Option<&Value>, digest: &str) -> bool {
    object.is_some_and(|own| own["metadata"]["annotations"][DIGEST_ANNOTATION] == digest)
        && !is_edited(object)
}

fn is_edited(config_map: Option<&Value>) -> bool {
    let noted = |own: &Value| own["metadata"]["annotations"][DATA_ANNOTATION].as_str().map(String::from);
    config_map.is_some_and(|own| noted(own).is_some_and(|digest| digest != data_digest(own)))
}

/// The rules by which nodes join, and `cluster-info`. kubeadm opens that to everyone each time.
pub(super) fn publish(spec: &Spec, host: &Host) -> Vec<Action> {
    let close = spec.control.remove_anonymous_access.then(|| Action::Delete(ANONYMOUS_ACCESS.into()));
    [phase(host, Phase::BootstrapToken, KUBEADM_CONFIG)].into_iter().chain(close).collect()
}

/// Uploads what stock kubeadm needs, and the rules by which nodes join. Returns the point at which they can.
pub(super) fn kubeadm_objects(planner: &mut Planner, api: &Api, anchor: &Host, api_up: &After) -> After {
    let spec = planner.spec;
    let is_closed = spec.control.remove_anonymous_access;
    let digest = digest(&[&kubeadm::cluster(spec), &kubelet::shared_config(spec), &is_closed.into()]);
    if is_witnessed(api.object("ConfigMap", "kubeadm-config"), &digest) || !planner.limit.has(anchor) {
        return api_up.clone();
    }
    let run = |which| phase(anchor, which, KUBEADM_CONFIG);
    let joinable = planner.add(anchor, "let nodes join", &[api_up], publish(spec, anchor));
    // Before 1.34, the kubelet's phase also annotates this Node.
    let upload = [
        run(Phase::UploadConfig),
        Action::Wait(Gate::Registered),
        run(Phase::UploadKubeletConfig),
        Action::Witness { config_map: "kubeadm-config", digest },
    ];
    planner.add(anchor, "upload kubeadm's configuration", &[&joinable], upload);
    joinable
}

/// Brings up kube-proxy, the pod network, the cloud's controller and CoreDNS.
pub(super) fn run(
    planner: &mut Planner,
    api: &Api,
    anchor: &Host,
    api_up: &After,
    nodes: &PerHost,
    images: &PerHost,
) {
    let spec = planner.spec;
    let selected = planner.selected(spec.nodes());
    let early_images =
        After::all(&selected.iter().take(DNS_QUORUM).map(|(host, _)| at(images, host)).collect::<Vec<_>>());
    let proxy = proxy(planner, api, anchor, &After::all([api_up, &early_images]));
    // A new node has the network's images before it joins, and holds up no other.
    let joined = selected.iter().filter(|(_, state)| state.has_joined());
    let pulled = After::all(joined.filter_map(|(host, _)| images.get(&*host.name)).chain([&proxy]));
    let network =
        planner.of(Part::Network, |planner| addons::install(planner, anchor, Stage::Network, &pulled));

    // A CoreDNS that starts before kube-proxy has written its rules loses 30 s on one dead connection.
    let mut proxied = Vec::new();
    for (host, _) in selected {
        let ready = at(nodes, host);
        let wait = (spec.has_proxy() && (proxy.acted || ready.acted)).then_some(Action::Wait(Gate::Proxy));
        proxied.push(planner.add(
            host,
            PROXY_WAIT,
            &[&proxy, &ready, &at(images, host)],
            Vec::from_iter(wait),
        ));
    }
    proxied.truncate(DNS_QUORUM);
    let served = After::all(proxied.iter().chain([api_up, &network]));
    let initialised = cloud(planner, api, anchor, nodes, &served);
    if !spec.inherited.dns {
        dns(planner, api, anchor, api_up, &initialised);
    }
}

/// Installs the cloud's controller. Returns the point at which the first nodes take ordinary pods.
fn cloud(planner: &mut Planner, api: &Api, anchor: &Host, nodes: &PerHost, after: &After) -> After {
    let spec = planner.spec;
    if !spec.addons.cloud_provider.0 {
        return after.clone();
    }
    // It runs on the Nodes that have the control planes' label.
    let labelled = After::all(&spec.control_planes().map(|host| at(nodes, host)).collect::<Vec<_>>());
    let controller = addons::install(planner, anchor, Stage::Cloud, &After::all([after, &labelled]));
    let mut done = vec![after.clone(), controller.clone()];
    for (host, _) in planner.selected(spec.nodes().filter(|_| spec.inherited.runs_pods())) {
        let wait = api
            .nodes
            .get(&host.node_name)
            .is_none_or(is_uninitialised)
            .then_some(Action::Wait(Gate::Initialised));
        let needs = [after, &controller, &at(nodes, host)];
        done.push(planner.add(host, "wait for the cloud's controller", &needs, Vec::from_iter(wait)));
    }
    After::all(done.iter().take(2 + DNS_QUORUM))
}

fn dns(planner: &mut Planner, api: &Api, anchor: &Host, api_up: &After, after: &After) {
    let (spec, world) = (planner.spec, planner.world);
    let (mut actions, mut revive) = (Vec::new(), Vec::new());
    for mut object in coredns::objects(spec, world).into_iter().filter(|_| planner.limit.has(anchor)) {
        let digest = digest(&[&object]);
        object["metadata"]["annotations"][DIGEST_ANNOTATION] = digest.into();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let live = api.object(&text(&object["kind"]), &text(&object["metadata"]["name"]));
        if object["kind"] == "Deployment" && object["spec"]["replicas"].is_null() {
            // The number is the autoscaler's. Left out, it would fall to one.
            let least = || coredns::least_replicas(spec).into();
            object["spec"]["replicas"] = live.map_or_else(least, |live| live["spec"]["replicas"].clone());
        }
        if !live.is_some_and(|live| holds(live, &object)) {
            revive.extend(
                live.filter(|live| live["kind"] == "ConfigMap" || live["kind"] == "Deployment").map(as_it_is),
            );
            actions.push(Action::Apply(object));
        }
    }
    actions.splice(0..0, guard(revive));
    // Only the pods of a new CoreDNS have to wait.
    let is_new = api.object("Deployment", "coredns").is_none();
    let is_early = |action: &mut Action| {
        is_new && matches!(action, Action::Apply(object) if object["kind"] != "Deployment")
    };
    let early: Vec<Action> = actions.extract_if(.., is_early).collect();
    let prepared = planner.add(anchor, "prepare for CoreDNS", &[api_up], early);
    let is_down =
        api.object("Deployment", "coredns").is_some_and(|live| live["status"]["availableReplicas"].is_null());
    let waits = (!actions.is_empty() || is_down) && spec.inherited.runs_pods();
    let mut wait = waits.then_some(Action::Wait(Gate::Dns));
    actions.extend(wait.take_if(|_| !is_new));
    let budget = api.object("PodDisruptionBudget", "coredns");
    let is_ours =
        budget.is_some_and(|budget| !budget["metadata"]["annotations"][DIGEST_ANNOTATION].is_null());
    if is_ours && !spec.dns.coredns_pod_disruption_budget && planner.limit.has(anchor) {
        actions.push(Action::Delete(DNS_BUDGET.into()));
    }
    let started = planner.add(
        anchor,
        if is_new { FIRST_DNS_START } else { "update CoreDNS" },
        &[after, &prepared],
        actions,
    );
    planner.add(anchor, FIRST_DNS_WAIT, &[&started], Vec::from_iter(wait));
}

fn proxy(planner: &mut Planner, api: &Api, anchor: &Host, after: &After) -> After {
    let spec = planner.spec;
    let digest = digest(&[
        &kubeadm::proxy(spec),
        &spec.kube_image("kube-proxy").into(),
        &spec.common_endpoint().into(),
    ]);
    let deployed = api.object("DaemonSet", "kube-proxy").is_some();
    let mut actions = Vec::new();
    // It runs everywhere, and may be newer than no API server. So it waits for the last part of an upgrade.
    let (world, limit) = (planner.world, planner.limit);
    let lags = |host: &Host| {
        let is_reached = world.hosts.contains_key(&host.name);
        let is_left = if is_reached { !limit.has(host) && !limit.holds(host) } else { host.control_plane };
        is_left && world.is_outdated(spec, host)
    };
    let upgrades = spec.nodes().any(|host| limit.has(host) && world.is_outdated(spec, host));
    if spec.has_proxy()
        && (limit.has(anchor) || (upgrades && !limit.holds(anchor)))
        && !(deployed && spec.nodes().any(lags))
        && !(deployed && is_witnessed(api.object("ConfigMap", "kube-proxy"), &digest))
    {
        let live = ["ConfigMap", "DaemonSet"].map(|kind| api.object(kind, "kube-proxy").filter(|_| deployed));
        actions.extend(guard(live.into_iter().flatten().map(as_it_is).collect()));
        let config = format!("{STAGING_DIR}/kube-proxy.yaml");
        actions.push(Action::Write(File::text(
            &config,
            kubeadm::config_for(spec, anchor, &spec.common_endpoint()),
            0o600,
        )));
        actions.extend([phase(anchor, Phase::KubeProxy, &config), Action::Remove(config)]);
        actions.extend(deployed.then(|| Action::RollProxy { digest: digest.clone() }));
        actions.push(Action::Witness { config_map: "kube-proxy", digest });
    }
    let was_edited = is_edited(api.object("ConfigMap", "kube-proxy"));
    let name = if was_edited { "undo the edits to kube-proxy's ConfigMap" } else { "start kube-proxy" };
    planner.add(anchor, name, &[after], actions)
}

/// The action that puts an object back as it is now.
fn as_it_is(live: &Value) -> Action {
    Action::Apply(crate::addons::live::as_applied(live))
}

fn guard(revive: Vec<Action>) -> Option<Action> {
    (!revive.is_empty()).then(|| Action::Guard(Undo { subject: None, files: Vec::new(), revive }))
}

/// Whether `live` has all that `wanted` says. The API server respells quantities, so those are left to the digest.
fn holds(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(entries)) => entries
            .iter()
            .all(|(key, value)| matches!(key.as_str(), "limits" | "requests") || holds(&live[key], value)),
        (Value::Array(live), Value::Array(wanted)) => {
            wanted.iter().all(|item| live.iter().any(|held| holds(held, item)))
        }
        _ => live == wanted,
    }
}
