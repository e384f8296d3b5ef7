//! What the API says about the cluster's own pods and controllers, and what cluster DNS answers.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;
use kubeplant_core::layout::CONTROL_PLANE;
use kubeplant_core::spec::{Host, Spec};
use kubeplant_core::world::vitals::{ClusterVitals, DnsQuery, Pod};
use kubeplant_core::world::{World, is_ready};
use kubeplant_protocol::{ErrorKind, Place, Probe, Request, Response};
use serde_json::Value;

use crate::Fleet;
use crate::clients::Kube;
use crate::clients::kube::text;
use crate::control::Control;
use crate::gates::signs::excerpt;
use crate::pods::full_name;

const PATIENCE: Duration = Duration::from_secs(4);
/// How many ailing pods have their logs and events read.
const EXAMINED: usize = 20;
/// How many CoreDNS pods each node asks.
const SERVERS: usize = 3;
/// A pod that is younger may simply be starting.
const STARTING_SECONDS: i64 = 20;

fn seconds(time: &Value) -> Option<i64> {
    Some(humantime::parse_rfc3339(time.as_str()?).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs() as i64)
}

pub(super) async fn vitals(
    fleet: &Fleet,
    spec: &Spec,
    world: &World,
    control: &Control<'_>,
) -> ClusterVitals {
    let Some((host, state)) = world.reached(spec.control_planes()).find(|(_, state)| state.api_ready) else {
        return ClusterVitals::default();
    };
    let Ok(kube) = control.kube(&host.name).await.map(|kube| kube.with_timeout(PATIENCE)) else {
        return ClusterVitals::default();
    };
    let now = crate::now() + state.clock.ahead_ms / 1000;
    let pods_and_queries = async {
        let listed = kube.list("/api/v1/namespaces/kube-system/pods").await.unwrap_or_default();
        let listed: Vec<&Value> = listed.iter().filter(|pod| counts(pod, now)).collect();
        let mut pods: Vec<Pod> = listed.iter().map(|pod| summary(pod)).collect();
        let ailing = listed.iter().enumerate().filter(|(_, pod)| !is_ready(pod)).take(EXAMINED);
        let troubles = join_all(ailing.map(async |(index, pod)| (index, trouble(&kube, pod).await)));
        let (troubles, queries) = tokio::join!(troubles, queries(fleet, spec, world, &pods));
        troubles.into_iter().for_each(|(index, trouble)| pods[index].trouble = trouble);
        (pods, queries)
    };
    let ((pods, queries), leases, node_ports) =
        tokio::join!(pods_and_queries, leases(&kube, now), node_ports(&kube));
    ClusterVitals { pods, leases, node_ports, queries, drift: Vec::new() }
}

/// Static pods are seen through the runtime, and one that has ended or is ending is no fault.
fn counts(pod: &Value, now: i64) -> bool {
    let metadata = &pod["metadata"];
    let restarted = pod["status"]["containerStatuses"][0]["restartCount"].as_i64() > Some(0);
    let is_starting = !is_ready(pod)
        && !restarted
        && seconds(&metadata["creationTimestamp"]).is_some_and(|made| now - made < STARTING_SECONDS);
    metadata["ownerReferences"][0]["kind"] != "Node"
        && metadata["deletionTimestamp"].is_null()
        && !["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
        && !is_starting
}

fn summary(pod: &Value) -> Pod {
    Pod {
        name: text(&pod["metadata"]["name"]).into(),
        app: text(&pod["metadata"]["labels"]["k8s-app"]).into(),
        node: text(&pod["spec"]["nodeName"]).into(),
        ip: text(&pod["status"]["podIP"]).parse().ok().filter(|_| pod["spec"]["hostNetwork"] != true),
        ready: is_ready(pod),
        daemon: pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet",
        trouble: Vec::new(),
    }
}

async fn trouble(kube: &Kube, pod: &Value) -> Vec<String> {
    let name = text(&pod["metadata"]["name"]);
    let mut statuses = ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .filter_map(|key| pod["status"][key].as_array())
        .flatten();
    let ailing = statuses.find(|status| status["ready"] != true).unwrap_or(&Value::Null);
    let events = format!(
        "/api/v1/namespaces/kube-system/events?fieldSelector=type%3DWarning,involvedObject.name%3D{name}"
    );
    let log = format!(
        "/api/v1/namespaces/kube-system/pods/{name}/log?tailLines=400&container={}",
        text(&ailing["name"])
    );
    let quick = kube.with_timeout(super::PATIENCE);
    let (events, log) = tokio::join!(quick.list(&events), quick.text(&log));
    let (waiting, events) = (&ailing["state"]["waiting"], events.unwrap_or_default());
    let said = [waiting, events.last().unwrap_or(&Value::Null)]
        .into_iter()
        .filter(|said| said["message"].is_string());
    said.map(|said| format!("{}: {}", text(&said["reason"]), text(&said["message"])))
        .chain(excerpt(&log.unwrap_or_default()))
        .collect()
}

async fn leases(kube: &Kube, now: i64) -> BTreeMap<String, i64> {
    let age = async |name: &&str| {
        let lease = kube
            .get(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{name}"))
            .await
            .ok()??;
        Some(((*name).to_owned(), now - seconds(&lease["spec"]["renewTime"])?))
    };
    join_all(CONTROL_PLANE[1..].iter().map(age)).await.into_iter().flatten().collect()
}

async fn node_ports(kube: &Kube) -> BTreeMap<u16, String> {
    let mut owners = BTreeMap::new();
    for service in kube.list("/api/v1/services").await.unwrap_or_default() {
        let name = full_name(&service);
        let ports = service["spec"]["ports"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|port| port["protocol"] == "TCP");
        owners.extend(
            ports.filter_map(|port| Some((u16::try_from(port["nodePort"].as_u64()?).ok()?, name.clone()))),
        );
    }
    owners
}

/// Each ready node asks a few of CoreDNS's pods directly, and their Service.
async fn queries(fleet: &Fleet, spec: &Spec, world: &World, pods: &[Pod]) -> Vec<DnsQuery> {
    let servers = pods
        .iter()
        .filter(|pod| pod.ready && pod.app == "kube-dns")
        .filter_map(|pod| Some((Some(&pod.node), pod.ip?)));
    let mut servers: Vec<(Option<&String>, IpAddr)> = servers.take(SERVERS).collect();
    servers.extend((!servers.is_empty()).then_some((None, spec.cluster.skydns_server)));
    let name = format!("kubernetes.default.svc.{}", spec.cluster.dns_domain);
    let ask = async |host: &Host, node: Option<&String>, server: IpAddr| {
        let own = pods.iter().filter(|pod| pod.ready && pod.node == host.node_name).find_map(|pod| pod.ip);
        let probe = Probe::Resolve { server: (server, 53).into(), name: name.clone(), timeout_ms: 1500 };
        let request = Request::Probe { place: own.map_or(Place::Host, Place::Pod), probe };
        let connection = &fleet.remote(&host.name).ok()?.connection;
        let mut answer = connection.call(request.clone()).await;
        if answer.is_err() {
            answer = connection.call(request).await;
        }
        let addresses = match answer {
            Ok(Response::Resolved(addresses)) => Some(addresses),
            Err(error) if matches!(error.kind, ErrorKind::TimedOut | ErrorKind::Unreachable) => None,
            _ => return None,
        };
        Some(DnsQuery { from: host.name.clone(), node: node.cloned(), server: server.to_string(), addresses })
    };
    let is_up = |host: &&Host| {
        world.api.as_ref().and_then(|api| api.nodes.get(&host.node_name)).is_some_and(is_ready)
    };
    let all = spec
        .nodes()
        .filter(is_up)
        .flat_map(|host| servers.iter().map(move |(node, server)| (host, *node, *server)));
    join_all(all.map(|(host, node, server)| ask(host, node, server))).await.into_iter().flatten().collect()
}
