//! What goes wrong on a host after its installation. `apply` mends most of it, so none of it stops a run.

use std::collections::BTreeMap;

use super::health::everywhere;
use crate::finding::list;
use crate::layout::*;
use crate::plan::{Limit, stale_routes};
use crate::render::{kubeadm, routed, system};
use crate::rules::ground;
use crate::settings::NetworkPlugin;
use crate::spec::{Host, Spec};
use crate::world::credentials::kubeadm_leaf_paths;
use crate::world::firewall::Firewall;
use crate::world::{HostState, World, readings};
use crate::{Finding, Severity};

const DAY: i64 = 86400;
const EXPIRING_DAYS: i64 = 30;

pub(super) fn check(spec: &Spec, world: &World, limit: &Limit) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (host, state) in
        world.reached(&spec.hosts).filter(|(host, state)| limit.has(host) && state.is_installed(host))
    {
        let proxy =
            ground::proxy(spec, host, state).map(|note| Finding { severity: Severity::Warning, ..note });
        let mut own = vec![proxy, expiry(world, state), quota(spec, host, state)];
        if host.is_node() {
            own.extend([
                swap(host, state),
                api_names(spec, host, state),
                runtime(host, state),
                lent_proxy(world, host, state),
            ]);
            own.extend([sysctl(
                state,
                system::FORWARDING,
                "net.forwarding-off",
                "the host forwards no packets for its pods",
            )]);
            own.extend(pod_network(spec, host, state).into_iter().map(Some));
        }
        findings.extend(
            own.into_iter().flatten().map(|finding| Finding { hosts: vec![host.name.clone()], ..finding }),
        );
    }
    findings.extend(other_cluster(spec, world));
    findings
}

fn expiry(world: &World, state: &HostState) -> Option<Finding> {
    let ending =
        |by: i64| state.certificates.iter().filter(move |(_, certificate)| certificate.not_after <= by);
    let days = |not_after: i64| not_after.saturating_sub(world.now).saturating_abs() / DAY;
    if ending(world.now).next().is_some() {
        let lines = ending(world.now)
            .map(|(path, certificate)| format!("{path}, {} days ago", days(certificate.not_after)));
        return Some(Finding::error("cert.expired", "certificates have run out").with_all("ended", lines));
    }
    let lines: Vec<String> = ending(world.now.saturating_add(EXPIRING_DAYS * DAY))
        .map(|(path, certificate)| format!("{path}, in {} days", days(certificate.not_after)))
        .collect();
    (!lines.is_empty())
        .then(|| Finding::warning("cert.expiring", "certificates run out soon").with_all("ends", lines))
}

fn api_names(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    let [path, _] = kubeadm_leaf_paths("apiserver");
    let certificate = state.certificates.get(&path).filter(|_| host.control_plane)?;
    let asked = spec
        .cluster
        .supplementary_addresses_in_ssl_keys
        .iter()
        .map(ToString::to_string)
        .chain([host.access_ip.to_string()]);
    let wanted = if state.has(STATE_DIR) { kubeadm::api_names(spec) } else { asked.collect() };
    let missing = list(wanted.iter().filter(|name| !certificate.covers(name)));
    let finding = Finding::error(
        "cert.san-missing",
        format!(
            "the API server's certificate does not name {missing}, so clients that use that are turned away"
        ),
    );
    (!missing.is_empty()).then_some(finding)
}

fn quota(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    state
        .vitals
        .etcd
        .as_ref()
        .filter(|status| status.errors.iter().any(|error| error.contains("NOSPACE")))?;
    let etcdctl = host.program("etcdctl.sh");
    let fix = format!(
        "raise etcd_quota_backend_bytes, or delete what fills it; then run this on each etcd host, one after the other:\n\
         {etcdctl} compact --physical \"$({etcdctl} endpoint status -w fields | sed -n 's/^\"Revision\" : //p')\" || echo 'compacted already'\n\
         {etcdctl} --command-timeout=5m defrag && {etcdctl} alarm disarm"
    );
    Some(everywhere(
        spec,
        Finding::error(
            "etcd.quota-exceeded",
            "etcd's database has reached its quota, and takes no more writes",
        )
        .fix(fix),
    ))
}

/// The members whose data belongs to another cluster than that of most.
fn other_cluster(spec: &Spec, world: &World) -> Option<Finding> {
    let mut clusters: BTreeMap<u64, Vec<&String>> = BTreeMap::new();
    for (host, state) in world.reached(spec.etcd_hosts()) {
        state
            .vitals
            .etcd
            .iter()
            .for_each(|status| clusters.entry(status.cluster_id).or_default().push(&host.name));
    }
    let mut clusters: Vec<_> = clusters.into_iter().collect();
    clusters.sort_by_key(|(_, hosts)| std::cmp::Reverse(hosts.len()));
    let lines = clusters.iter().map(|(id, hosts)| format!("cluster id {id:x} on {}", list(hosts)));
    let finding = Finding::error("etcd.stale-data", "the members hold the data of different clusters")
        .with_all("saw", lines);
    (clusters.len() > 1).then(|| finding.on_all(clusters[1..].iter().flat_map(|(_, hosts)| hosts).copied()))
}

fn swap(host: &Host, state: &HostState) -> Option<Finding> {
    let finding = Finding::error("host.swap-on", "swap is on, and the kubelet will not start with it")
        .with_all("saw", &state.system.swaps);
    (host.settings.kubelet_fail_swap_on && !state.system.swaps.is_empty()).then_some(finding)
}

fn runtime(host: &Host, state: &HostState) -> Option<Finding> {
    let setting = |path: &str, name: &str| {
        state.text(path)?.lines().map(str::trim).find(|line| line.to_lowercase().starts_with(name))
    };
    let disabled = setting(CONTAINERD_CONFIG, "disabled_plugins").filter(|_| host.has_containerd());
    if let Some(line) = disabled.filter(|line| line.contains("cri")) {
        let finding = Finding::error(
            "runtime.cri-disabled",
            "containerd's CRI plugin, which the kubelet needs, is turned off",
        );
        return Some(finding.with("saw", format!("{line} in {CONTAINERD_CONFIG}")));
    }
    let (config, key, on) = match host.crio {
        Some(_) => (CRIO_CONFIG, "cgroup_manager", "systemd"),
        None if host.docker.is_some() => return None,
        None => (CONTAINERD_CONFIG, "systemdcgroup", "true"),
    };
    let (runtime, kubelet) = (setting(config, key)?, setting(KUBELET_CONFIG, "cgroupdriver")?);
    let finding = Finding::error(
        "runtime.cgroup-mismatch",
        format!("{} and the kubelet are set to different cgroup drivers", host.runtime().title),
    )
    .with_all("saw", [format!("{runtime} in {config}"), format!("{kubelet} in {KUBELET_CONFIG}")]);
    (runtime.contains(on) != kubelet.contains("systemd")).then_some(finding)
}

fn lent_proxy(world: &World, host: &Host, state: &HostState) -> Option<Finding> {
    let Manager { title, proxy, .. } = host.runtime();
    state.login_proxy().filter(|_| state.runtime_proxy(host).is_none() && !state.has(proxy))?;
    let mut trouble =
        world.vitals.pods.iter().filter(|pod| pod.node == host.node_name).flat_map(|pod| &pod.trouble);
    let pull = trouble.find(|line| line.contains("ImagePull") && !line.contains("not found"))?;
    let message =
        format!("images cannot be pulled, and {title} lacks the proxy that {ENVIRONMENT} gives to logins");
    Some(Finding::error("proxy.runtime-unset", message).with("saw", pull))
}

/// A sysctl that is off, or that one of the host's files would turn off at the next reload.
fn sysctl(state: &HostState, name: &str, id: &'static str, effect: &str) -> Option<Finding> {
    let winner = state.sysctl_winner(name, &state.sysctl_files()).filter(|(_, value)| *value == "0");
    let finding = match state.sysctl(name) {
        Some("1") if winner.is_none() => return None,
        Some("1") => Finding::warning(
            id,
            format!("{name} will be 0 after the next reload or reboot, and then {effect}"),
        ),
        Some(value) => Finding::error(id, format!("{name} is {value}, so {effect}")),
        None => Finding::error(id, format!("the kernel has no {name}, so {effect}")),
    };
    Some(finding.with_all("cause", winner.map(|(path, _)| format!("{path} has the last word on it"))))
}

fn pod_network(spec: &Spec, host: &Host, state: &HostState) -> Vec<Finding> {
    let mut findings = ground::forwarding(spec, host, state, |culprit| {
        matches!(culprit.firewall, Firewall::Iptables | Firewall::Ufw)
    });
    if state.system.links.iter().any(|link| link.name == routed::BRIDGE) {
        let effect = "pods get no answers from a Service's pods on the same node";
        findings.extend(sysctl(state, system::BRIDGE_NETFILTER, "cni.bridge-netfilter-off", effect));
    }
    let own = state
        .text(CNI_CONFIG)
        .and_then(routed::subnet_in)
        .filter(|_| spec.cluster.kube_network_plugin == NetworkPlugin::Routed);
    let Some(own) = own else { return findings };
    let bridge =
        state.addresses(spec.has_ipv4()).filter(|(ip, link)| *link == routed::BRIDGE && !own.contains(ip));
    let bridge = bridge.map(|(ip, link)| format!("{link} has {ip}, outside {own}"));
    let routes = stale_routes(state, spec.pods())
        .map(|route| format!("a route to {}/{}", route.to.ip, route.to.prefix));
    let remains: Vec<String> = bridge.chain(routes).collect();
    if !remains.is_empty() {
        findings.push(
            Finding::error("cni.stale-state", "an earlier pod network has left its state")
                .with_all("saw", remains),
        );
    }
    let routeless = spec.nodes().nth(1).is_some()
        && !state.system.routes.iter().any(|route| route.protocol == routed::PROTOCOL);
    if findings.is_empty() && (routeless || state.reading(readings::ROUTED_RULES) == Some("missing")) {
        let what = if routeless { "routes to the other nodes" } else { "packet filter rules" };
        findings.push(Finding::error("cni.routes-missing", format!("the pod network's {what} are gone")));
    }
    findings
}
