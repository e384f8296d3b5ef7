//! Knows a host that Kubespray set up, and infers from its files the records that kubeplant would have kept.
//! Every rule and plan then treats it as it treats a host of kubeplant's own.

use std::collections::BTreeMap;

use ipnet::IpNet;
use kubeplant_inventory::read_yaml;
use kubeplant_protocol::{Entry, Fact, Kind};
use serde::{Deserialize, Serialize};

use super::credentials::Credential;
use super::records::{Fixed, encode, format_of};
use super::{HostState, World};
use crate::layout::*;
use crate::render::HEADER;
use crate::render::quote::{environment_value, shell};
use crate::settings::{NetworkPlugin, Setting, Version};
use crate::spec::{Host, Spec, url_address};

/// Which of a host's roles run with Kubespray's files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traces {
    pub node: bool,
    pub etcd: bool,
    /// The records that are in the survey as they were inferred, and are not so on the host.
    pub unwritten: Vec<String>,
}

/// Each program with the unit that runs it or lies beside it. The name of its reading is its own.
const PROGRAMS: [(&str, &str); 4] = [
    ("etcd", ETCD_UNIT),
    ("kubelet", KUBELET_UNIT),
    ("containerd", CONTAINERD_UNIT),
    ("runc", CONTAINERD_UNIT),
];

/// The part of a CNI configuration's name that gives each plugin away.
const PLUGINS: [(&str, NetworkPlugin); 8] = [
    ("routed", NetworkPlugin::Routed),
    ("calico", NetworkPlugin::Calico),
    ("canal", NetworkPlugin::Canal),
    ("cilium", NetworkPlugin::Cilium),
    ("flannel", NetworkPlugin::Flannel),
    ("kube-ovn", NetworkPlugin::KubeOvn),
    ("kuberouter", NetworkPlugin::KubeRouter),
    ("macvlan", NetworkPlugin::Macvlan),
];

type Settings = Vec<(&'static str, Option<String>)>;

fn is_theirs(state: &HostState, path: &str, sign: &str) -> bool {
    state.text(path).is_some_and(|text| text.contains(sign) && !text.contains(HEADER))
}

fn is_node(host: &Host, state: &HostState) -> bool {
    let runs_containerd = [KUBELET_CONFIG, KUBELET_ENV]
        .iter()
        .any(|path| state.text(path).is_some_and(|text| text.contains("containerd.sock")));
    host.is_node()
        && is_theirs(state, KUBELET_ENV, "KUBELET_CLOUDPROVIDER=")
        && runs_containerd
        && state.has(KUBELET_CONF)
}

fn is_member(host: &Host, state: &HostState) -> bool {
    if host.etcd_in_pod() {
        return is_theirs(state, &state.etcd_file(), "--initial-cluster=")
            && (is_node(host, state) || state.has(ETCD_RECORD));
    }
    is_theirs(state, ETCD_ENV, "ETCD_INITIAL_CLUSTER_TOKEN=k8s_etcd") && state.unit(ETCD_UNIT).is_some()
}

fn bin_dir<'s>(state: &'s HostState, unit: &str) -> Option<&'s str> {
    let command = environment_value(state.text(&unit_file(unit))?, "ExecStart")?;
    Some(command.split_whitespace().next()?.rsplit_once('/')?.0)
}

/// The readings that tell which versions Kubespray installed.
pub(super) fn version_scripts(host: &Host, state: &HostState) -> Vec<(&'static str, String)> {
    let script = |(name, unit): (&'static str, &str)| {
        let is_wanted = if unit == ETCD_UNIT { is_member(host, state) } else { is_node(host, state) };
        let program = format!("{}/{name}", bin_dir(state, unit).filter(|_| is_wanted)?);
        Some((name, format!("{} --version", shell(&program))))
    };
    PROGRAMS.into_iter().filter_map(script).collect()
}

/// The version that one of Kubespray's programs gives, without what a distribution adds to it.
pub fn version(state: &HostState, program: &str) -> Option<Version> {
    if program == ETCD_POD && state.kubespray.etcd && state.has_etcd_pod() {
        let image =
            state.text(&state.etcd_file())?.lines().find_map(|line| line.trim().strip_prefix("image:"))?;
        return Version::find(image.split('@').next()?.rsplit(':').next()?);
    }
    let words = state.reading(program)?.lines().next()?.split([' ', '+', '~', '-']);
    words.into_iter().find_map(|word| Version::parse(&kubeplant_inventory::Value::String(word.into())).ok())
}

/// The text from the end of `marker` up to the first character that is in no name, address or number.
fn after<'s>(state: &'s HostState, path: &str, marker: &str) -> Option<&'s str> {
    let rest = state.text(path)?.split_once(marker)?.1;
    rest.split(|c: char| !c.is_ascii_alphanumeric() && !".-_".contains(c)).next()
}

fn known(version: Option<Version>) -> Option<String> {
    Some(version.map_or("unknown".to_owned(), |version| version.to_string()))
}

fn of_member(state: &HostState) -> Settings {
    let data = state.etcd_option("data-dir");
    let url = state.etcd_option("initial-advertise-peer-urls").and_then(url_address);
    let family = |ipv4: bool| url.filter(|ip| ip.is_ipv4() == ipv4).map(|ip| ip.to_string());
    vec![
        ("access_ip", family(true)),
        ("access_ip6", family(false)),
        ("bin_dir", bin_dir(state, ETCD_UNIT).map(String::from)),
        ("etcd_data_dir", data.map(|path| path.trim_end_matches('/').to_owned())),
        ("etcd_version", known(version(state, "etcd"))),
    ]
}

fn of_node(spec: &Spec, state: &HostState) -> Settings {
    let runtime = |name: &str| {
        let lines = state.text(CONTAINERD_CONFIG)?.lines().filter_map(|line| line.split_once('='));
        let (_, value) = lines.into_iter().find(|(key, _)| key.trim() == name)?;
        Some(value.trim().trim_matches(['"', '\'']).trim_end_matches('/').to_owned())
    };
    let kubelet = state.text(KUBELET_CONFIG).and_then(|text| read_yaml(text).pop()).unwrap_or_default();
    let balancer = BALANCERS.iter().find(|balancer| state.has(balancer.manifest));
    let port = balancer.and_then(|balancer| {
        let lines = state.text(balancer.config)?.lines().map(str::trim);
        let mut addresses =
            lines.filter_map(|line| line.strip_prefix("listen").or(line.strip_prefix("bind")));
        addresses.find_map(|address| address.trim().strip_prefix("127.0.0.1:"))
    });
    let family =
        |ipv4: bool| state.kubelet_addresses().find(|ip| ip.is_ipv4() == ipv4).map(|ip| ip.to_string());
    let name = after(state, KUBELET_ENV, "--hostname-override=").unwrap_or(&state.system.hostname);
    vec![
        ("bin_dir", bin_dir(state, KUBELET_UNIT).map(String::from)),
        ("containerd_snapshotter", runtime("snapshotter")),
        ("containerd_storage_dir", runtime("root")),
        ("dns_domain", kubelet["clusterDomain"].as_str().map(String::from)),
        ("ip", family(true)),
        ("ip6", family(false)),
        ("kube_control_plane", Some((state.has_api_server() || state.has(ADMIN_CONF)).to_string())),
        ("kube_network_plugin", plugin(spec, state).map(String::from)),
        ("kube_override_hostname", Some(name.to_lowercase())),
        ("kube_version", known(version(state, "kubelet"))),
        (
            "loadbalancer_apiserver_localhost",
            (!state.has_api_server() && !state.has(ADMIN_CONF)).then(|| balancer.is_some().to_string()),
        ),
        ("loadbalancer_apiserver_type", balancer.map(|balancer| balancer.program.to_owned())),
        ("loadbalancer_apiserver_port", port.map(|port| port.trim_end_matches(';').to_owned())),
    ]
}

/// An inventory that names no plugin leaves the choice to its user, and so fits any but kubeplant's own.
fn plugin(spec: &Spec, state: &HostState) -> Option<&'static str> {
    let wanted = spec.cluster.kube_network_plugin;
    let configs = state
        .children(CNI_CONFIG_DIR)
        .iter()
        .filter(|name| name.ends_with(".conflist") || name.ends_with(".conf"));
    let configs: Vec<&String> = configs.collect();
    let has = |part: &str| configs.iter().any(|name| name.contains(part));
    let found: Vec<NetworkPlugin> =
        PLUGINS.iter().filter(|(part, _)| has(part)).map(|(_, plugin)| *plugin).collect();
    let is_open = !PLUGINS.iter().any(|(_, plugin)| *plugin == wanted);
    let plugin = match found.first() {
        Some(NetworkPlugin::Routed) => NetworkPlugin::Routed,
        _ if is_open || found.contains(&wanted) => wanted,
        Some(other) => *other,
        None if configs.is_empty() && wanted != NetworkPlugin::Routed => return None,
        None => NetworkPlugin::Cni,
    };
    Some(plugin.word())
}

/// What holds for the whole cluster, as one control plane and the API have it.
fn of_cluster(world: &World, state: &HostState) -> Settings {
    let flag = |component: usize, name: &str| state.flag(CONTROL_PLANE[component], name).map(String::from);
    let dns = world.api.as_ref().and_then(|api| api.object("Service", "coredns"));
    let mode = world.proxy_config().and_then(|config| config["mode"].as_str().map(String::from));
    let (pods, services) = (flag(1, "cluster-cidr"), flag(0, "service-cluster-ip-range"));
    let range = |list: &Option<String>, ipv6: bool| {
        let mut ranges = list.as_ref()?.split(',').filter_map(|range| range.trim().parse::<IpNet>().ok());
        ranges.find(|range| range.addr().is_ipv6() == ipv6).map(|range| range.trunc().to_string())
    };
    vec![
        ("ipv4_stack", services.as_ref().map(|list| list.contains('.').to_string())),
        ("ipv6_stack", services.as_ref().map(|list| list.contains(':').to_string())),
        ("kube_network_node_prefix_ipv6", flag(1, "node-cidr-mask-size-ipv6")),
        ("kube_pods_subnet_ipv6", range(&pods, true)),
        ("kube_service_addresses_ipv6", range(&services, true)),
        ("kube_apiserver_port", flag(0, "secure-port")),
        ("kube_network_node_prefix", flag(1, "node-cidr-mask-size-ipv4").or(flag(1, "node-cidr-mask-size"))),
        ("kube_pods_subnet", range(&pods, false)),
        ("kube_proxy_mode", mode.filter(|mode| !mode.is_empty())),
        ("kube_service_addresses", range(&services, false)),
        ("skydns_server", dns.and_then(|dns| dns["spec"]["clusterIP"].as_str()).map(String::from)),
    ]
}

/// Lays `found` over the record at `path`. What neither tells is taken from the inventory.
fn infer(state: &mut HostState, path: &str, wanted: Fixed, found: Settings) {
    if state.text(path).and_then(format_of).is_some() && state.record::<Fixed>(path).is_none() {
        return;
    }
    let mut settings: BTreeMap<String, String> = state.record(path).unwrap_or(wanted).settings;
    settings.extend(found.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    let text = encode(Fixed { settings });
    if state.text(path) != Some(&text) {
        let entry = Entry {
            kind: Kind::File,
            link: None,
            real_path: path.into(),
            mode: 0o600,
            uid: 0,
            size: text.len() as u64,
            modified_ns: 0,
            sha256: None,
            content: Some(text.into()),
            children: Vec::new(),
        };
        state.survey.paths.insert(path.into(), Fact::Present(entry));
        state.kubespray.unwritten.push(path.into());
    }
}

/// A host counts only if it has the authorities of the inventory's control planes. Any other is a stranger's.
pub fn recognise(spec: &Spec, world: &mut World) {
    let serves = |(host, state): &(&Host, &HostState)| {
        state.has(ADMIN_CONF) && (is_node(host, state) || state.has(NODE_RECORD))
    };
    let Some((_, reference)) = world.reached(spec.control_planes()).find(serves) else { return };
    let shares = |root: Credential, state: &HostState| {
        root.identity(state).is_some_and(|own| Some(own) == root.identity(reference))
    };
    let cluster = of_cluster(world, reference);
    let roles = world.reached(&spec.hosts).map(|(host, state)| {
        let node = is_node(host, state) && shares(Credential::ClusterCa, state);
        (host, node, is_member(host, state) && host.etcd.is_some() && shares(spec.etcd_ca(), state))
    });
    let roles: Vec<(String, bool, bool)> =
        roles.map(|(host, node, etcd)| (host.name.clone(), node, etcd)).collect();
    for (name, node, etcd) in roles.into_iter().filter(|(_, node, etcd)| *node || *etcd) {
        let (Some(host), Some(state)) = (spec.host(&name), world.hosts.get_mut(&name)) else { continue };
        (state.kubespray.node, state.kubespray.etcd) = (node, etcd);
        if node {
            infer(
                state,
                NODE_RECORD,
                Fixed::node(spec, host),
                [of_node(spec, state), cluster.clone()].concat(),
            );
        }
        if etcd {
            infer(state, ETCD_RECORD, Fixed::etcd(host), of_member(state));
        }
    }
}
