//! Settings that have one value for the whole cluster.

use std::net::IpAddr;

use indexmap::IndexMap;
use ipnet::Ipv4Net;

use super::{
    BalancerKind, Batches, Calendar, Cipher, Domain, Duration, EncryptionKey, EtcdDeployment,
    ExternalBalancer, FeatureGate, KeyKind, NetworkPlugin, PortRange, PullPolicy, Resources, ServerName,
    Size, Version, Word, settings,
};

settings! {
    /// Each is read on the first control plane, or else on a host that sets it.
    pub struct ClusterSettings {
        /// The version of Kubernetes, from 1.33 to 1.36.
        kube_version: Version = "1.36.4";
        /// The cluster's name in kubeconfigs.
        cluster_name: Word = "cluster.local";
        /// The DNS domain of Services and pods.
        dns_domain: Domain = "{{ cluster_name }}";
        /// The repository of the control plane's and kube-proxy's images.
        kubeadm_image_repo: Word = "{{ kube_image_repo }}";
        /// The pull policy of the local balancer, the pod network, DNS and the add-ons.
        k8s_image_pull_policy: PullPolicy = "IfNotPresent";

        /// The pod network. `routed` is kubeplant's own and needs no images.
        kube_network_plugin: NetworkPlugin = "calico";
        /// Whether `routed` uses VXLAN within a subnet too, for networks that drop pods' addresses.
        routed_always_vxlan: bool = "false";
        /// The range of Service addresses.
        kube_service_addresses: Ipv4Net = "10.233.0.0/18";
        /// The range of pod addresses.
        kube_pods_subnet: Ipv4Net = "10.233.64.0/18";
        /// The prefix length of each node's share of the pod range.
        kube_network_node_prefix: u8 = "24";
        /// Whether hosts, pods and Services have IPv4 addresses. Without them, the IPv4 ranges have no effect.
        ipv4_stack: bool = "true";
        /// Whether nodes, pods and Services have IPv6 addresses.
        ipv6_stack: bool = "{{ enable_dual_stack_networks | default(false) }}";
        /// The address of the Service `coredns`.
        skydns_server: IpAddr = "{{ kube_service_subnets.split(',') | first | ansible.utils.ipaddr('net') | ansible.utils.ipaddr(3) | ansible.utils.ipaddr('address') }}";

        /// The port of the API servers.
        kube_apiserver_port: u16 = "6443";
        /// The port of the balancer on each worker's loopback address.
        loadbalancer_apiserver_port: u16 = "{{ kube_apiserver_port }}";
        /// A balancer of your own in front of the API servers. Kubeconfigs lead to it.
        loadbalancer_apiserver: Option<ExternalBalancer>;
        /// The name by which that balancer is reached. By default, its address.
        apiserver_loadbalancer_domain_name: Option<ServerName> = "{{ 'localhost' if loadbalancer_apiserver_localhost | bool else loadbalancer_apiserver.address | default('') }}";
        /// Whether each node balances for itself. Otherwise the workers and kube-proxy use `loadbalancer_apiserver`.
        loadbalancer_apiserver_localhost: bool = "{{ not loadbalancer_apiserver | default(false) }}";
        /// The program of the local balancer.
        loadbalancer_apiserver_type: BalancerKind = "nginx";
        /// The ports that NodePort Services may use. The hosts reserve them.
        kube_apiserver_node_port_range: PortRange = "'30000-32767'";
        /// More names and addresses for the API servers' certificates.
        supplementary_addresses_in_ssl_keys: Vec<ServerName> = "[]";
        /// The kind of the keys that are made for the cluster.
        kube_asymmetric_encryption_algorithm: KeyKind = "RSA-2048";
        /// How long the control plane's certificates last.
        kube_cert_validity_period: Duration = "8760h";
        /// How long the cluster's certificate authorities last, when they are made.
        kube_ca_cert_validity_period: Duration = "87600h";
        /// Whether each control plane renews its certificates on a timer, when they would run out before the next time.
        auto_renew_certificates: bool = "false";
        /// When that timer fires. The control planes take turns, ten minutes apart.
        auto_renew_certificates_systemd_calendar: Calendar = "Mon *-*-1,2,3,4,5,6,7 03:00:00";
        /// How etcd runs: `host` as a unit on the hosts of the group etcd, `kubeadm` as a static pod on each control plane, `external` as you run it.
        etcd_deployment_type: EtcdDeployment = "host";
        /// Whether events go to a second etcd, on the same hosts. It needs `etcd_deployment_type: host`.
        etcd_events_cluster_enabled: bool = "false";
        /// How many days the certificates of etcd's units last, when they are made. Static pods' last as long as the control plane's.
        certificates_duration: u16 = "36500";
        /// More names for etcd's certificates.
        etcd_cert_alt_names: Vec<String> = "{{ ['etcd.kube-system.svc.' ~ dns_domain, 'etcd.kube-system.svc', 'etcd.kube-system', 'etcd'] }}";
        /// More addresses for etcd's certificates.
        etcd_cert_alt_ips: Vec<IpAddr> = "[]";

        /// Whether the API servers encrypt what they store. A cluster that does so never stops.
        kube_encrypt_secret_data: bool = "false";
        /// The cipher, when the key is made.
        kube_encryption_algorithm: Cipher = "secretbox";
        /// The resources to encrypt, when the key is made.
        kube_encryption_resources: Resources = "[secrets]";
        /// The key, when the control planes have none yet. By default, a random one.
        kube_encrypt_token: Option<EncryptionKey>;

        /// How long the API server keeps events.
        event_ttl_duration: Duration = "1h0m0s";
        /// The API server's timeout for a request.
        kube_apiserver_request_timeout: Duration = "1m0s";
        /// How often the API server compacts etcd.
        kube_apiserver_etcd_compaction_interval: Duration = "5m0s";
        /// How many seconds a pod stays on a node that is not ready.
        kube_apiserver_pod_eviction_not_ready_timeout_seconds: u64 = "300";
        /// How many seconds a pod stays on a node that is unreachable.
        kube_apiserver_pod_eviction_unreachable_timeout_seconds: u64 = "300";
        /// Whether the API server reaches aggregated APIs at their endpoints instead of their Service.
        kube_api_aggregator_routing: bool = "false";
        /// The API groups and versions to turn on or off.
        kube_api_runtime_config: Vec<String> = "[]";
        /// Admission plugins to turn on.
        kube_apiserver_enable_admission_plugins: Vec<Word> = "[]";
        /// Admission plugins to turn off.
        kube_apiserver_disable_admission_plugins: Vec<Word> = "[]";
        /// The order in which the API server tries a node's addresses.
        kubelet_preferred_address_types: String = "InternalDNS,InternalIP,Hostname,ExternalDNS,ExternalIP";
        /// Whether the control plane serves profiles.
        kube_profiling: bool = "false";
        /// How long a node may be silent before it counts as unhealthy.
        kube_controller_node_monitor_grace_period: Duration = "40s";
        /// How often the controller manager looks at the nodes' health.
        kube_controller_node_monitor_period: Duration = "5s";
        /// How many ended pods are kept.
        kube_controller_terminated_pod_gc_threshold: u64 = "12500";
        /// More flags for the API server, without their dashes.
        kube_kubeadm_apiserver_extra_args: IndexMap<String, String> = "{}";
        /// More flags for the controller manager, without their dashes.
        kube_kubeadm_controller_extra_args: IndexMap<String, String> = "{}";
        /// More flags for the scheduler, without their dashes.
        kube_kubeadm_scheduler_extra_args: IndexMap<String, String> = "{}";
        /// Feature gates for each component that has no list of its own.
        kube_feature_gates: Vec<FeatureGate> = "[]";
        /// The API server's feature gates.
        kube_apiserver_feature_gates: Vec<FeatureGate> = "[]";
        /// The controller manager's feature gates.
        kube_controller_feature_gates: Vec<FeatureGate> = "[]";
        /// The scheduler's feature gates.
        kube_scheduler_feature_gates: Vec<FeatureGate> = "[]";
        /// kube-proxy's feature gates.
        kube_proxy_feature_gates: Vec<FeatureGate> = "[]";

        /// How many workers are drained at once.
        serial: Batches = "20%";
        /// How many workers may fail during `apply` before it stops. It goes on without them, and ends with status 1.
        worker_failure_budget: Size = "10%";
        /// Whether an upgrade renews the control plane's certificates.
        kubeadm_upgrade_auto_cert_renewal: bool = "true";

        /// Whether `apply` writes admin.conf into `artifacts_dir` on the operator's machine.
        kubeconfig_localhost: bool = "false";
        /// Whether that admin.conf names the first control plane by its `ansible_host`.
        kubeconfig_localhost_ansible_host: bool = "false";
        /// Whether `apply` copies kubectl there too, with a kubectl.sh that uses that admin.conf.
        kubectl_localhost: bool = "false";
        /// The folder for those files.
        artifacts_dir: String = "{{ inventory_dir | default('.', true) }}/artifacts";
        /// Where the operator's machine keeps what it fetches for the hosts. By default, the user's cache folder.
        download_cache_dir: Option<String>;
    }
}

impl ClusterSettings {
    /// A component's own gates replace the common ones.
    pub fn gates<'s>(&'s self, own: &'s [FeatureGate]) -> &'s [FeatureGate] {
        if own.is_empty() { &self.kube_feature_gates } else { own }
    }
}
