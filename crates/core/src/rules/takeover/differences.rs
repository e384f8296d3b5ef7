//! What a host runs with under Kubespray and would lose, such as a flag that was added by hand. Only names are
//! told, since a value may be a secret.

use std::collections::BTreeMap;

use kubeplant_inventory::read_yaml;
use serde_json::Value;

use crate::Finding;
use crate::layout::*;
use crate::render::{HEADER, containerd, control, etcd, etcd_pod, kubeadm, kubelet};
use crate::spec::{Host, Spec};
use crate::world::{HostState, World};

type Options = BTreeMap<String, String>;
type Reader = fn(&str) -> Options;

/// Each list has what may go or change unnoticed: `NAME` with any value, and `NAME=VALUE` with the one that
/// applies anyway. Those without a value are kubeadm's own, are compared as fixed settings, or have no effect.
const API_SERVER: &str = "advertise-address allow-privileged=true anonymous-auth=true apiserver-count
authorization-mode=node,rbac bind-address=0.0.0.0 client-ca-file enable-bootstrap-token-auth=true
encryption-provider-config endpoint-reconciler-type=lease etcd-cafile etcd-certfile etcd-keyfile etcd-servers
kubelet-client-certificate kubelet-client-key proxy-client-cert-file proxy-client-key-file
requestheader-allowed-names=front-proxy-client requestheader-client-ca-file requestheader-extra-headers-prefix
requestheader-group-headers requestheader-username-headers secure-port service-account-key-file
service-account-lookup=true service-account-signing-key-file service-cluster-ip-range storage-backend=etcd3
tls-cert-file tls-private-key-file";
const CONTROLLER_MANAGER: &str = "authentication-kubeconfig authorization-kubeconfig bind-address=0.0.0.0
client-ca-file cluster-cidr cluster-name cluster-signing-cert-file cluster-signing-key-file
controllers=*,bootstrapsigner,tokencleaner flex-volume-plugin-dir kubeconfig leader-elect=true
leader-elect-lease-duration=15s leader-elect-renew-deadline=10s node-cidr-mask-size node-cidr-mask-size-ipv4
requestheader-client-ca-file root-ca-file service-account-private-key-file service-cluster-ip-range
use-service-account-credentials=true";
const SCHEDULER: &str =
    "authentication-kubeconfig authorization-kubeconfig bind-address=0.0.0.0 kubeconfig leader-elect=true";
const KUBELET: &str = "clusterDomain cpuManagerPolicy=none healthzBindAddress=127.0.0.1 healthzPort=10248
imageGCHighThresholdPercent=85 imageGCLowThresholdPercent=80 kubeletCgroups makeIPTablesUtilChains=true
readOnlyPort=0 resolvConf seccompDefault=false streamingConnectionIdleTimeout=4h topologyManagerPolicy=none
topologyManagerScope=container";
const KUBELET_FLAGS: &str = "hostname-override node-ip runtime-cgroups volume-plugin-dir";
const ETCD: &str =
    "ETCD_ADVERTISE_CLIENT_URLS ETCD_DATA_DIR ETCD_INITIAL_ADVERTISE_PEER_URLS ETCD_INITIAL_CLUSTER
ETCD_INITIAL_CLUSTER_STATE ETCD_MAX_SNAPSHOTS=5 ETCD_MAX_WALS=5 ETCD_NAME ETCD_PROXY=off";
const ETCD_FLAGS: &str = "advertise-client-urls data-dir feature-gates=initialcorruptcheck=true
initial-advertise-peer-urls initial-cluster initial-cluster-state name watch-progress-notify-interval=5s";

pub(super) fn check(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    let mut lines = Vec::new();
    let mut compare = |path: &str, live: Options, ours: Options, harmless: &str| {
        let names = lost(&live, &ours, harmless);
        lines.extend((!names.is_empty()).then(|| format!("{} in {path}", names.join(", "))));
    };
    if state.kubespray.node && host.control_plane {
        let cluster = kubeadm::cluster(spec);
        let issuer =
            format!("service-account-issuer=https://kubernetes.default.svc.{}", spec.cluster.dns_domain);
        let sections = [
            ("apiServer", &*format!("{API_SERVER} {issuer}")),
            ("controllerManager", CONTROLLER_MANAGER),
            ("scheduler", SCHEDULER),
        ];
        for (component, (section, harmless)) in CONTROL_PLANE.into_iter().zip(sections) {
            let ours = cluster[section]["extraArgs"].as_array().into_iter().flatten();
            let ours = ours.filter_map(|flag| Some((flag["name"].as_str()?, flag["value"].as_str()?)));
            let mut ours = options(ours);
            let patches = control::patches(spec).into_iter().filter(|(path, _)| path.contains(component));
            ours.extend(patches.flat_map(|(_, text)| flags(&text)));
            compare(&manifest(component), options(state.flags(component)), ours, harmless);
        }
    }
    let mut files: Vec<(&str, String, Reader, &str)> = Vec::new();
    if state.kubespray.node {
        files.push((KUBELET_CONFIG, kubelet::config(spec, host, state), keys, KUBELET));
        files.push((KUBELET_ENV, kubelet::environment(spec, host), flags, KUBELET_FLAGS));
        files.push((CONTAINERD_CONFIG, containerd::config(&host.settings), runtimes, ""));
    }
    if state.kubespray.node && host.control_plane {
        let own = control::scheduler(spec).files.into_iter();
        files.extend(own.map(|(_, text)| (SCHEDULER_CONFIG, text, keys as Reader, "")));
    }
    match state.membership().filter(|_| state.kubespray.etcd) {
        Some(membership) if host.etcd_in_pod() => {
            let ours = etcd_pod::flags(host, &membership);
            let ours = options(ours.iter().map(|(name, value)| (name.as_str(), value.as_str())));
            compare(&manifest(ETCD_POD), options(state.flags(ETCD_POD)), ours, ETCD_FLAGS);
        }
        Some(membership) => files.push((ETCD_ENV, etcd::environment(host, &membership), variables, ETCD)),
        None => {}
    }
    for (path, ours, read, harmless) in files {
        if let Some(live) = state.text(path).filter(|live| !live.contains(HEADER)) {
            compare(path, read(live), read(&ours), harmless);
        }
    }
    let finding = Finding::error(
        "takeover.settings-differ",
        "the host runs with options that the inventory does not give, and they would be lost or changed",
    );
    let fix = "put them in the inventory, as in kube_kubeadm_apiserver_extra_args, kubelet_config_extra_args, containerd_extra_args or etcd_extra_vars; or let them go with --ignore takeover.settings-differ";
    (!lines.is_empty()).then(|| finding.with_all("saw", lines).fix(fix))
}

/// Kubespray's own policies are worded otherwise than kubeplant's, so one that differs may or may not be an edit.
pub(super) fn of_files(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    const USUAL: [&str; 7] = [
        "/etc/ca-certificates",
        "/etc/kubernetes",
        "/etc/pki",
        "/etc/ssl",
        "/usr/libexec/kubernetes",
        "/usr/local/share/ca-certificates",
        "/usr/share/ca-certificates",
    ];
    if !host.control_plane || state.kubespray.unwritten.is_empty() {
        return None;
    }
    let own = [control::api_server(spec), control::controller_manager(spec), control::scheduler(spec)];
    let replaced = own[0].files.iter().filter(|(path, ours)| {
        state.text(path).is_some_and(|live| !live.contains(HEADER) && read_yaml(live) != read_yaml(ours))
    });
    let mut lines: Vec<String> = replaced.map(|(path, _)| format!("{path} will be written anew")).collect();
    for (component, own) in CONTROL_PLANE.into_iter().zip(&own) {
        let pod = read_yaml(state.text(&manifest(component)).unwrap_or_default()).pop().unwrap_or_default();
        let volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
        let lost = volumes.filter_map(|volume| volume["hostPath"]["path"].as_str()).filter(|path| {
            !USUAL.iter().any(|usual| path.starts_with(usual))
                && own.volumes.iter().all(|volume| volume["hostPath"] != *path)
        });
        lines.extend(lost.map(|path| format!("{component} will no longer mount {path}")));
    }
    let finding = Finding::warning("takeover.files-replaced", "edits by hand to these would be lost");
    let fix = "compare them with what `kubeplant plan` shows, and put what you need in the inventory";
    (!lines.is_empty()).then(|| finding.with_all("saw", lines).fix(fix))
}

/// MetalLB's manual has users edit this part of kube-proxy's configuration by hand.
pub(super) fn of_proxy(spec: &Spec, world: &World) -> Option<Finding> {
    spec.features.ipvs.as_ref()?;
    let section = |config: Value| keys(&config["ipvs"].to_string());
    let live = section(world.proxy_config()?);
    let names = lost(&live, &section(kubeadm::proxy(spec)), "syncPeriod minSyncPeriod").join(", ");
    let finding = Finding::error(
        "takeover.settings-differ",
        "kube-proxy runs with options that the inventory does not give, and they would be lost or changed",
    );
    let fix = "put them in the inventory, as in kube_proxy_strict_arp or kube_proxy_scheduler; or let them go with --ignore takeover.settings-differ";
    (!names.is_empty()).then(|| finding.with("saw", format!("{names} under ipvs")).fix(fix))
}

/// A list may grow.
fn lost<'a>(live: &'a Options, ours: &Options, harmless: &str) -> Vec<&'a str> {
    let is_kept = |name: &str, value: &str| {
        let holds = |own: &String| value.split(',').all(|item| own.split(',').any(|held| held == item));
        let is_harmless = |entry: &str| entry == name || entry.split_once('=') == Some((name, value));
        value.is_empty() || ours.get(name).is_some_and(holds) || harmless.split_whitespace().any(is_harmless)
    };
    live.iter().filter(|(name, value)| !is_kept(name, value)).map(|(name, _)| name.as_str()).collect()
}

/// Kubespray writes Python's `True`.
fn options<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Options {
    pairs.map(|(name, value)| (name.to_owned(), value.trim_matches('"').to_lowercase())).collect()
}

fn variables(text: &str) -> Options {
    options(text.lines().filter(|line| line.starts_with("ETCD_")).filter_map(|line| line.split_once('=')))
}

fn flags(text: &str) -> Options {
    let flags = text.split([' ', '"', '\n']).filter_map(|word| Some(word.split_once("--")?.1));
    options(flags.map(|flag| flag.split_once('=').unwrap_or((flag, "true"))))
}

/// A YAML document's values, by their dotted paths.
fn keys(text: &str) -> Options {
    fn walk(path: &str, value: &Value, found: &mut Options) {
        let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from).to_lowercase();
        match value {
            Value::Null => {}
            Value::Object(entries) => {
                entries.iter().for_each(|(key, value)| walk(&format!("{path}.{key}"), value, found))
            }
            Value::Array(items) => {
                found.insert(
                    path.trim_start_matches('.').into(),
                    items.iter().map(text).collect::<Vec<_>>().join(","),
                );
            }
            scalar => drop(found.insert(path.trim_start_matches('.').into(), text(scalar))),
        }
    }
    let mut found = Options::new();
    read_yaml(text).iter().for_each(|document| walk("", document, &mut found));
    found
}

/// The runtimes that pods can ask for, and the registries that containerd logs in to.
fn runtimes(text: &str) -> Options {
    fn walk(table: &toml::Table, found: &mut Options) {
        for (key, value) in table {
            match (key.as_str(), value) {
                ("runtimes" | "configs", toml::Value::Table(named)) => {
                    found.extend(named.keys().map(|name| (format!("{key}.{name}"), "set".into())))
                }
                ("default_runtime_name", toml::Value::String(name)) => {
                    drop(found.insert(key.clone(), name.clone()))
                }
                (_, toml::Value::Table(inner)) => walk(inner, found),
                _ => {}
            }
        }
    }
    let mut found = Options::new();
    walk(&text.parse().unwrap_or_default(), &mut found);
    found
}
