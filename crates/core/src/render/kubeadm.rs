//! kubeadm's configuration, from which it makes the control plane and kube-proxy.

use std::net::IpAddr;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::control::{self, Additions};
use super::{kubelet, yaml};
use crate::layout::{KUBE_CERT_DIR, PATCH_DIR, VOLUME_PLUGIN_DIR};
use crate::settings::{FeatureGate, ProxyMode, is_dns_name};
use crate::spec::{Host, Spec};
use crate::world::credentials::{Credential, EtcdUse};
use crate::world::encryption;

const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";

/// A control plane's kubeadm-config.yaml. Its endpoint is its own API server, so that no control plane
/// depends on another.
pub fn config(spec: &Spec, host: &Host) -> String {
    config_for(spec, host, &host.bound_at(spec.cluster.kube_apiserver_port).to_string())
}

/// A digest of the part of that file from which kubeadm makes the manifests.
pub fn manifest_inputs(spec: &Spec, host: &Host) -> String {
    let [init, mut cluster] = own_documents(spec, host, "");
    cluster["apiServer"]["certSANs"].take();
    cluster["etcd"].as_object_mut().map(|etcd| etcd.remove("local"));
    crate::sha256(json!([init["localAPIEndpoint"], cluster, control::patches(spec)]).to_string())
}

/// The same file, with the endpoint that kubeadm is to write into kube-proxy's kubeconfig.
pub fn config_for(spec: &Spec, host: &Host, endpoint: &str) -> String {
    let [init, cluster] = own_documents(spec, host, endpoint);
    yaml::documents(&[init, cluster, proxy(spec), kubelet::shared_config(spec)])
}

fn own_documents(spec: &Spec, host: &Host, endpoint: &str) -> [Value; 2] {
    let mut init = json!({
        "apiVersion": API_VERSION,
        "kind": "InitConfiguration",
        // kubeadm makes a token along with the rules for joining. Each join gets a fresh one instead.
        "bootstrapTokens": [{"ttl": "1s"}],
        "localAPIEndpoint": {"advertiseAddress": host.ip, "bindPort": spec.cluster.kube_apiserver_port},
        "nodeRegistration": {"name": host.node_name, "criSocket": host.runtime().endpoint, "taints": super::node::role_taints(host)},
    });
    if !spec.control.kubeadm_patches.0.is_empty() {
        init["patches"] = json!({"directory": PATCH_DIR});
    }
    let mut cluster = cluster(spec);
    cluster["controlPlaneEndpoint"] = endpoint.into();
    if let Some(flags) = cluster["controllerManager"]["extraArgs"].as_array_mut().filter(|_| host.sealed) {
        const NAME: &str = "flex-volume-plugin-dir";
        let is_set = flags.iter().any(|flag| flag["name"] == NAME);
        flags.extend((!is_set).then(|| json!({"name": NAME, "value": VOLUME_PLUGIN_DIR})));
    }
    if host.has_etcd_cert_dir() {
        let client = EtcdUse::Node.of(host);
        cluster["etcd"]["external"]["certFile"] = client.public_path().into();
        cluster["etcd"]["external"]["keyFile"] = client.key_path().into();
    }
    [init, cluster]
}

/// The names in each API server's certificate, beyond those that kubeadm adds.
pub fn api_names(spec: &Spec) -> Vec<String> {
    let hosts = spec.control_planes().flat_map(|host| {
        let names = [&host.name, &host.node_name, &host.ssh_address].map(|name| name.to_lowercase());
        names.into_iter().chain(host.all_addresses().map(|ip| ip.to_string()))
    });
    let hosts = hosts.filter(|name| is_dns_name(name) || name.parse::<IpAddr>().is_ok());
    let loopback = ["localhost", "127.0.0.1", "::1"].map(String::from);
    let mut names: IndexSet<String> = loopback.into_iter().chain(hosts).collect();
    names.extend(spec.cluster.supplementary_addresses_in_ssl_keys.iter().map(ToString::to_string));
    names.extend(spec.cluster.loadbalancer_apiserver.iter().map(|balancer| balancer.address.to_string()));
    names.extend(spec.cluster.apiserver_loadbalancer_domain_name.iter().map(ToString::to_string));
    names.extend(spec.virtual_address().map(|address| address.to_string()));
    names.sort();
    names.into_iter().collect()
}

/// A component's section. A flag of the user's replaces kubeplant's of the same name; an empty one of ours is left out.
fn component<const N: usize>(
    own: [(&str, String); N],
    more: Additions,
    gates: &[FeatureGate],
    extra: &IndexMap<String, String>,
) -> Value {
    let gates =
        gates.iter().map(|gate| format!("{}={}", gate.name, gate.enabled)).collect::<Vec<_>>().join(",");
    let own = own
        .into_iter()
        .chain(more.flags)
        .chain([("feature-gates", gates)])
        .filter(|(_, value)| !value.is_empty());
    let all: IndexMap<&str, String> =
        own.chain(extra.iter().map(|(name, value)| (name.trim_start_matches('-'), value.clone()))).collect();
    let flags: Value = all.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    let mut section = json!({"extraArgs": flags, "extraVolumes": more.volumes});
    if !more.files.is_empty() {
        // It reads its files as it starts, and so has to start again when they change.
        section["extraEnvs"] =
            json!([{"name": "KUBEPLANT_FILES", "value": crate::sha256(json!(more.files).to_string())}]);
    }
    section
}

pub(super) fn joined(items: &[impl ToString]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

/// The ClusterConfiguration, without what is particular to one host.
pub fn cluster(spec: &Spec) -> Value {
    let c = &spec.cluster;
    let endpoints = spec.etcd_endpoints();
    let mut events: Vec<String> = spec.events_hosts().map(Host::events_client_url).collect();
    events.sort();
    let api_server = [
        ("bind-address", spec.control.kube_apiserver_bind_address.word().to_owned()),
        (
            "default-not-ready-toleration-seconds",
            c.kube_apiserver_pod_eviction_not_ready_timeout_seconds.to_string(),
        ),
        (
            "default-unreachable-toleration-seconds",
            c.kube_apiserver_pod_eviction_unreachable_timeout_seconds.to_string(),
        ),
        ("disable-admission-plugins", joined(&c.kube_apiserver_disable_admission_plugins)),
        ("enable-admission-plugins", admission_plugins(spec)),
        ("enable-aggregator-routing", c.kube_api_aggregator_routing.to_string()),
        (encryption::FLAG, spec.encryption_config().unwrap_or_default().to_owned()),
        ("etcd-compaction-interval", c.kube_apiserver_etcd_compaction_interval.to_string()),
        // kubeadm would name only the host's own member, and the API server would fail whenever that restarts.
        ("etcd-servers", if spec.etcd_in_pods() { endpoints.join(",") } else { String::new() }),
        (
            "etcd-servers-overrides",
            if events.is_empty() { String::new() } else { format!("/events#{}", events.join(";")) },
        ),
        ("event-ttl", c.event_ttl_duration.to_string()),
        ("kubelet-preferred-address-types", c.kubelet_preferred_address_types.clone()),
        ("profiling", c.kube_profiling.to_string()),
        ("request-timeout", c.kube_apiserver_request_timeout.to_string()),
        ("runtime-config", joined(&c.kube_api_runtime_config)),
        ("service-node-port-range", c.kube_apiserver_node_port_range.to_string()),
        // Otherwise its watches keep a stopping API server alive until the kubelet kills it, 30 s later.
        ("shutdown-watch-termination-grace-period", "3s".to_owned()),
    ];
    let node_prefix =
        (spec.inherited.allocates_ranges && spec.has_ipv4()).then(|| c.kube_network_node_prefix.to_string());
    // kubeadm checks the range against it, whoever shares that out.
    let node_prefix_ipv6 =
        spec.features.ipv6.as_ref().map(|own| own.kube_network_node_prefix_ipv6.to_string());
    let controller_manager = [
        // With `routed`, kubeplant gives each node its share, so that its network is ready before its kubelet starts.
        ("allocate-node-cidrs", spec.inherited.allocates_ranges.to_string()),
        ("bind-address", spec.control.kube_controller_manager_bind_address.word().to_owned()),
        ("configure-cloud-routes", "false".to_owned()),
        // At the usual 20 requests a second, its controllers wait for seconds for their tokens.
        ("kube-api-burst", "200".to_owned()),
        ("kube-api-qps", "100".to_owned()),
        ("node-cidr-mask-size-ipv4", node_prefix.unwrap_or_default()),
        ("node-cidr-mask-size-ipv6", node_prefix_ipv6.unwrap_or_default()),
        ("node-monitor-grace-period", c.kube_controller_node_monitor_grace_period.to_string()),
        ("node-monitor-period", c.kube_controller_node_monitor_period.to_string()),
        ("profiling", c.kube_profiling.to_string()),
        ("terminated-pod-gc-threshold", c.kube_controller_terminated_pod_gc_threshold.to_string()),
    ];
    let scheduler = [
        ("bind-address", spec.control.kube_scheduler_bind_address.word().to_owned()),
        ("profiling", c.kube_profiling.to_string()),
    ];
    let (gates, extra) = (c.gates(&c.kube_apiserver_feature_gates), &c.kube_kubeadm_apiserver_extra_args);
    let mut api_server = component(api_server, control::api_server(spec), gates, extra);
    api_server["certSANs"] = api_names(spec).into();
    let (gates, extra) = (c.gates(&c.kube_controller_feature_gates), &c.kube_kubeadm_controller_extra_args);
    let controller_manager = component(controller_manager, control::controller_manager(spec), gates, extra);
    let (gates, extra) = (c.gates(&c.kube_scheduler_feature_gates), &c.kube_kubeadm_scheduler_extra_args);
    let scheduler = component(scheduler, control::scheduler(spec), gates, extra);
    json!({
        "apiVersion": API_VERSION,
        "kind": "ClusterConfiguration",
        "clusterName": &*c.cluster_name,
        "kubernetesVersion": format!("v{}", c.kube_version),
        "imageRepository": &*c.kubeadm_image_repo,
        "certificatesDir": KUBE_CERT_DIR,
        "encryptionAlgorithm": c.kube_asymmetric_encryption_algorithm.word(),
        "certificateValidityPeriod": &*c.kube_cert_validity_period,
        "caCertificateValidityPeriod": &*c.kube_ca_cert_validity_period,
        "networking": {
            "dnsDomain": &*c.dns_domain, "serviceSubnet": joined(&spec.service_ranges()), "podSubnet": joined(&spec.pod_ranges()),
        },
        "dns": {"disabled": true},
        "etcd": etcd(spec, &endpoints),
        "proxy": {"disabled": !spec.has_proxy()},
        "apiServer": api_server,
        "controllerManager": controller_manager,
        "scheduler": scheduler,
    })
}

/// kubeplant makes etcd's pods and their certificates itself. `local` tells stock kubeadm what they are.
fn etcd(spec: &Spec, endpoints: &[String]) -> Value {
    if let Some(own) = &spec.features.external_etcd {
        return json!({"external": {
            "endpoints": endpoints, "caFile": &*own.etcd_external_ca_file,
            "certFile": &*own.etcd_external_cert_file, "keyFile": &*own.etcd_external_key_file,
        }});
    }
    let (Some(pod), Some(first)) = (&spec.features.etcd_pod, spec.etcd_hosts().next()) else {
        return json!({"external": {"endpoints": endpoints, "caFile": Credential::EtcdCa.public_path()}});
    };
    let repository = pod.etcd_image_repo.strip_suffix("/etcd").unwrap_or(&pod.etcd_image_repo);
    json!({"local": {
        "dataDir": &*first.settings.etcd_data_dir, "imageRepository": repository, "imageTag": &*pod.etcd_image_tag,
    }})
}

/// The flag replaces kubeadm's, so kubeadm's NodeRestriction is named too, unless the user turns it off.
fn admission_plugins(spec: &Spec) -> String {
    let (on, off) = (
        &spec.cluster.kube_apiserver_enable_admission_plugins,
        &spec.cluster.kube_apiserver_disable_admission_plugins,
    );
    let own =
        ["NodeRestriction"].into_iter().filter(|own| !on.iter().chain(off).any(|plugin| &**plugin == *own));
    own.chain(on.iter().map(|plugin| &**plugin)).collect::<Vec<_>>().join(",")
}

pub fn gate_map(gates: &[FeatureGate]) -> Value {
    gates.iter().map(|gate| (gate.name.clone(), Value::from(gate.enabled))).collect()
}

pub fn proxy(spec: &Spec) -> Value {
    let (c, p) = (&spec.cluster, &spec.proxy);
    let mut config = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "mode": p.kube_proxy_mode.word(),
        "clusterCIDR": joined(&spec.pod_ranges()),
        "clientConnection": {"qps": p.kube_proxy_client_qps, "burst": p.kube_proxy_client_burst},
        "configSyncPeriod": p.kube_proxy_config_sync_period,
        "conntrack": {
            "maxPerCore": p.kube_proxy_conntrack_max_per_core,
            "min": p.kube_proxy_conntrack_min,
            "tcpCloseWaitTimeout": p.kube_proxy_conntrack_tcp_close_wait_timeout,
            "tcpEstablishedTimeout": p.kube_proxy_conntrack_tcp_established_timeout,
        },
        "enableProfiling": p.kube_proxy_enable_profiling,
        "oomScoreAdj": p.kube_proxy_oom_score_adj,
        "metricsBindAddress": p.kube_proxy_metrics_bind_address,
        "nodePortAddresses": p.kube_proxy_nodeport_addresses,
        "featureGates": gate_map(c.gates(&c.kube_proxy_feature_gates)),
    });
    // IPVS masquerades with iptables, and reads that section for it.
    let section = if p.kube_proxy_mode == ProxyMode::Nftables { "nftables" } else { "iptables" };
    config[section] = json!({
        "masqueradeAll": p.kube_proxy_masquerade_all,
        "masqueradeBit": p.kube_proxy_masquerade_bit,
        "syncPeriod": p.kube_proxy_sync_period,
        "minSyncPeriod": p.kube_proxy_min_sync_period,
    });
    if let Some(ipvs) = &spec.features.ipvs {
        config["ipvs"] = json!({
            "syncPeriod": p.kube_proxy_sync_period,
            "minSyncPeriod": p.kube_proxy_min_sync_period,
            "scheduler": ipvs.kube_proxy_scheduler,
            "strictARP": ipvs.kube_proxy_strict_arp,
            "excludeCIDRs": ipvs.kube_proxy_exclude_cidrs,
            "tcpTimeout": ipvs.kube_proxy_tcp_timeout,
            "tcpFinTimeout": ipvs.kube_proxy_tcp_fin_timeout,
            "udpTimeout": ipvs.kube_proxy_udp_timeout,
        });
    }
    config
}
