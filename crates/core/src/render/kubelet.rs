//! The kubelet's configuration, flags and unit.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Map, Value, json};

use super::corefile::is_cluster_dns;
use super::{HEADER, kubeadm, quote, yaml};
use crate::layout::*;
use crate::settings::{NodeSettings, Version};
use crate::spec::{Host, Spec};
use crate::world::HostState;
use crate::world::credentials::Credential;

pub(super) const KUBE_SLICE: &str = "kube.slice";

fn common_config(spec: &Spec, s: &NodeSettings) -> Value {
    let c = &spec.cluster;
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true},
            "x509": {"clientCAFile": Credential::ClusterCa.public_path()},
        },
        "authorization": {"mode": "Webhook"},
        "rotateCertificates": true,
        "staticPodPath": MANIFEST_DIR,
        "cgroupDriver": "systemd",
        "clusterDomain": &*c.dns_domain,
        "clusterDNS": spec.pod_resolvers(),
        "failSwapOn": s.kubelet_fail_swap_on,
        "protectKernelDefaults": s.kubelet_protect_kernel_defaults,
        "maxPods": s.kubelet_max_pods,
        "podPidsLimit": s.kubelet_pod_pids_limit,
        "serializeImagePulls": s.kubelet_max_parallel_image_pulls <= 1,
        "maxParallelImagePulls": s.kubelet_max_parallel_image_pulls,
        "nodeStatusUpdateFrequency": &*s.kubelet_status_update_frequency,
        "containerLogMaxFiles": s.kubelet_logfiles_max_nr,
        "containerLogMaxSize": &*s.kubelet_logfiles_max_size,
        "eventRecordQPS": s.kubelet_event_record_qps,
        "shutdownGracePeriod": &*s.kubelet_shutdown_grace_period,
        "shutdownGracePeriodCriticalPods": &*s.kubelet_shutdown_grace_period_critical_pods,
        "kubeReserved": {
            "cpu": &*s.kube_cpu_reserved,
            "memory": &*s.kube_memory_reserved,
            "ephemeral-storage": &*s.kube_ephemeral_storage_reserved,
            "pid": &*s.kube_pid_reserved,
        },
        "systemReserved": {
            "cpu": &*s.system_cpu_reserved,
            "memory": &*s.system_memory_reserved,
            "ephemeral-storage": &*s.system_ephemeral_storage_reserved,
            "pid": &*s.system_pid_reserved,
        },
        "featureGates": kubeadm::gate_map(c.gates(&s.kubelet_feature_gates)),
    });
    if c.kube_version >= Version(1, 35, 0) {
        config["failCgroupV1"] = s.kubelet_fail_cgroup_v1.into();
    }
    if !s.kubelet_fail_swap_on {
        config["memorySwap"] = json!({"swapBehavior": &*s.kubelet_swap_behavior});
    }
    if !s.eviction_hard.is_empty() {
        config["evictionHard"] = json!(s.eviction_hard);
    }
    let enforced = s.kubelet_enforce_node_allocatable.iter().flat_map(|list| list.split([',', '"', ' ']));
    let optional = json!({
        "serverTLSBootstrap": spec.control.kubelet_rotate_server_certificates.then_some(true),
        "tlsMinVersion": spec.control.tls_min_version,
        "tlsCipherSuites": spec.control.tls_cipher_suites,
        "readOnlyPort": Some(s.kube_read_only_port).filter(|port| *port != 0),
        "kubeReservedCgroup": s.kube_reserved.then(|| format!("/{KUBE_SLICE}")),
        "systemReservedCgroup": s.system_reserved.then_some("/system.slice"),
        "enforceNodeAllocatable": Value::from_iter(enforced.filter(|word| !word.is_empty())),
        "imageGCHighThresholdPercent": s.kubelet_image_gc_high_threshold,
        "imageGCLowThresholdPercent": s.kubelet_image_gc_low_threshold,
        "cpuManagerPolicy": s.kubelet_cpu_manager_policy,
        "cpuManagerPolicyOptions": s.kubelet_cpu_manager_policy_options,
        "topologyManagerPolicy": s.kubelet_topology_manager_policy,
        "topologyManagerScope": s.kubelet_topology_manager_scope,
        "seccompDefault": s.kubelet_seccomp_default,
        "streamingConnectionIdleTimeout": s.kubelet_streaming_connection_idle_timeout,
    });
    for (key, value) in optional.as_object().into_iter().flatten() {
        if ![Value::Null, json!([]), json!({})].contains(value) {
            config[key] = value.clone();
        }
    }
    config
}

/// What kubeadm hands to a node that joins without kubeplant. Host order must not change it.
pub fn shared_config(spec: &Spec) -> Value {
    spec.control_planes()
        .min_by_key(|host| &host.name)
        .map_or(Value::Null, |host| common_config(spec, &host.settings))
}

pub fn shared_file(spec: &Spec) -> String {
    yaml::document(shared_config(spec))
}

/// The part of the configuration that is the same for all hosts that share their `settings`.
pub struct Common {
    text: String,
    /// Those of the user's keys that replace none in `text`.
    extra: Map<String, Value>,
}

impl Common {
    pub fn new(spec: &Spec, settings: &NodeSettings) -> Common {
        let (mut config, mut extra) = (common_config(spec, settings), Map::new());
        for (key, value) in &settings.kubelet_config_extra_args {
            *config.get_mut(key).unwrap_or_else(|| extra.entry(key).or_insert(Value::Null)) = value.clone();
        }
        Common { text: yaml::document(config), extra }
    }

    /// The whole configuration of one of those hosts.
    pub fn config(&self, host: &Host, state: &HostState) -> String {
        let mut own = json!({
            "address": host.settings.kubelet_bind_address.unwrap_or(host.ip),
            "containerRuntimeEndpoint": host.runtime().endpoint,
        });
        if host.sealed {
            own["volumePluginDir"] = VOLUME_PLUGIN_DIR.into();
        }
        own["resolvConf"] = state.pod_resolv_conf(host).into();
        for (key, value) in &self.extra {
            own[key] = value.clone();
        }
        [self.text.as_str(), &yaml::bare(&own)].concat()
    }
}

pub fn config(spec: &Spec, host: &Host, state: &HostState) -> String {
    Common::new(spec, &host.settings).config(host, state)
}

pub fn search_path(host: &Host) -> String {
    format!("{}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", host.settings.bin_dir)
}

pub fn environment(spec: &Spec, host: &Host) -> String {
    let own = format!(
        "--bootstrap-kubeconfig={BOOTSTRAP_CONF} --kubeconfig={KUBELET_CONF} --config={KUBELET_CONFIG}"
    );
    let cloud = spec.addons.cloud_provider.0.then(|| "--cloud-provider=external".to_owned());
    let arguments = [own]
        .into_iter()
        .chain(cloud)
        .chain(host.settings.kubelet_custom_flags.clone())
        .collect::<Vec<_>>()
        .join(" ");
    quote::environment([
        ("KUBE_LOG_LEVEL", &*format!("--v={}", host.settings.kube_log_level)),
        ("KUBELET_ADDRESS", &format!("--node-ip={}", kubeadm::joined(&host.node_addresses()))),
        ("KUBELET_HOSTNAME", &format!("--hostname-override={}", host.node_name)),
        ("KUBELET_ARGS", &arguments),
        ("PATH", &search_path(host)),
        // In case systemd gives every unit a proxy.
        ("NO_PROXY", &format!("{},127.0.0.1,localhost", host.ip)),
    ])
}

/// The line that puts a daemon of the node's where its reservations are counted.
pub fn slice(host: &Host) -> String {
    if host.settings.kube_reserved { format!("Slice={KUBE_SLICE}\n") } else { String::new() }
}

/// A pod that reads metrics arrives with its node's address. A list of the user's stands for the workers.
fn confinement(spec: &Spec, host: &Host, state: &HostState) -> String {
    if !host.settings.kubelet_systemd_hardening {
        return String::new();
    }
    let is_listed = host.settings.kubelet_secure_addresses.is_some();
    let hosts = spec
        .nodes()
        .filter(|node| node.control_plane || !is_listed)
        .chain([host])
        .flat_map(Host::all_addresses);
    let balancer =
        spec.cluster.loadbalancer_apiserver.iter().filter_map(|balancer| balancer.address.parse().ok());
    // It looks up the balancer's name.
    let resolvers = state
        .nameservers(RESOLV_CONF)
        .into_iter()
        .filter(|server| spec.external_balancer().is_some() && !is_cluster_dns(spec, server));
    let addresses: BTreeSet<IpAddr> = hosts.chain(balancer).chain(resolvers).collect();
    let all = ["localhost link-local".to_owned()]
        .into_iter()
        .chain(spec.pod_ranges().into_iter().map(|range| range.to_string()))
        .chain(addresses.iter().map(ToString::to_string))
        .chain(host.settings.kubelet_secure_addresses.as_deref().map(String::from));
    format!("IPAddressDeny=any\nIPAddressAllow={}\n", all.collect::<Vec<_>>().join(" "))
}

pub fn unit(spec: &Spec, host: &Host, state: &HostState) -> String {
    let wants: String =
        host.settings.kubelet_systemd_wants_dependencies.iter().map(|unit| format!(" {unit}")).collect();
    format!(
        "{HEADER}[Unit]
Description=kubelet, the Kubernetes node agent
Wants={runtime} network-online.target{wants}
After={runtime} network-online.target
RequiresMountsFor={KUBELET_DIR}

[Service]
EnvironmentFile={KUBELET_ENV}
ExecStart={program} $KUBE_LOG_LEVEL $KUBELET_ADDRESS $KUBELET_HOSTNAME $KUBELET_ARGS
Restart=always
RestartSec=5
{slice}{confinement}
[Install]
WantedBy=multi-user.target
",
        runtime = host.runtime().unit,
        program = quote::unit(&host.program("kubelet")),
        slice = slice(host),
        confinement = confinement(spec, host, state),
    )
}

/// The files that kubeadm expects on a node that it upgrades.
pub fn kubeadm_files(host: &Host, shared: &str) -> [(&'static str, String); 3] {
    let endpoint = host.runtime().endpoint;
    let instance = json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "containerRuntimeEndpoint": endpoint});
    [
        (KUBEADM_KUBELET_CONFIG, shared.to_owned()),
        (KUBEADM_INSTANCE_CONFIG, yaml::document(instance)),
        (KUBEADM_FLAGS, format!("KUBELET_KUBEADM_ARGS=\"--container-runtime-endpoint={endpoint}\"\n")),
    ]
}
