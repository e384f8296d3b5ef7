//! Settings that may differ from host to host, and mostly come from a group.

use std::net::IpAddr;

use indexmap::IndexMap;
use serde_json::Value;

use super::{
    Calendar, ContainerManager, Digest, Duration, FeatureGate, HostPath, Login, Peers, RebootPolicy,
    Registry, Runtime, SelinuxState, Sysctl, Toml, Url, Version, Word, settings,
};

super::declare::choice!(TimePackage { Ntp = "ntp", Ntpsec = "ntpsec", Chrony = "chrony" });

settings! {
    pub struct NodeSettings {
        /// Where programs are installed. On a host where /usr/local/bin is read-only, the default is /opt/bin.
        bin_dir: HostPath = "/usr/local/bin";
        /// Whether the host is given the name that it has in the inventory.
        override_system_hostname: bool = "true";
        /// The account that owns /etc/kubernetes. It is made when missing.
        kube_owner: Word = "kube";
        /// The group of that account.
        kube_cert_group: Word = "kube-cert";
        /// The account that owns etcd's certificates, or a static pod's new `etcd_data_dir`. It is made when missing.
        etcd_owner: Word = "etcd";
        /// The file that keeps the kernel settings across reboots. Other lines in it stay.
        sysctl_file_path: HostPath = "/etc/sysctl.d/99-sysctl.conf";
        /// More kernel settings.
        additional_sysctl: Vec<Sysctl> = "[]";

        /// Whether the host runs a time daemon, in place of systemd-timesyncd. The other `ntp_` settings need it.
        ntp_enabled: bool = "false";
        /// That daemon. On a host that lacks ntp, ntpsec stands in for it.
        ntp_package: TimePackage = "{{ {'RedHat': 'chrony'}.get(ansible_os_family, 'ntp') }}";
        /// Whether its configuration is written from the settings below. The host's own is kept beside it.
        ntp_manage_config: bool = "false";
        /// The time servers, each with its options.
        ntp_servers: Vec<String> = "['0.pool.ntp.org iburst', '1.pool.ntp.org iburst', '2.pool.ntp.org iburst', '3.pool.ntp.org iburst']";
        /// Whether the daemon always steps a clock that is far off, as after a virtual machine's pause.
        ntp_tinker_panic: bool = "false";
        /// Who may query and steer ntpd. chrony has no such option.
        ntp_restrict: Vec<String> = "['127.0.0.1', '::1']";
        /// Whether ntpd listens only as `ntp_interfaces` says. chrony does not listen at all.
        ntp_filter_interface: bool = "false";
        /// ntpd's `interface` rules, such as `listen eth0`.
        ntp_interfaces: Vec<String>;
        /// Where ntpd keeps the clock's drift. By default, in its package's directory.
        ntp_driftfile: Option<HostPath>;
        /// Whether the clock is set at once whenever `apply` starts the daemon.
        ntp_force_sync_immediately: bool = "false";
        /// The host's time zone, such as Etc/UTC.
        ntp_timezone: Option<Word>;

        /// Whether kubeplant opens the cluster's ports in the host's firewall, to the cluster's hosts only.
        manage_firewall: bool = "false";
        /// The proxy for the host's downloads, packages and image pulls over HTTP.
        http_proxy: Option<Url>;
        /// The same over HTTPS.
        https_proxy: Option<Url>;
        /// What is reached without the proxy, separated by commas. By default, the cluster's hosts and ranges.
        no_proxy: Option<String>;
        /// More for the default of `no_proxy`.
        additional_no_proxy_list: Vec<String> = "{{ ([additional_no_proxy | default('', true)] | flatten | join(',')).split(',') | select | list }}";
        /// Whether that default leaves out the workers, so that adding one restarts no runtime.
        no_proxy_exclude_workers: bool = "false";
        /// Whether packages are installed without the proxy.
        skip_http_proxy_on_os_packages: bool = "false";

        /// Whether the operator's machine fetches files and images, once, and hands them to the hosts.
        download_run_once: bool = "false";
        /// The same as `download_run_once`.
        download_localhost: bool = "false";
        /// Whether downloads check the server's certificate. Digests are always checked.
        download_validate_certs: bool = "true";
        /// Where kubeadm comes from.
        kubeadm_download_url: Url = "{{ dl_k8s_io_url }}/release/v{{ _versions.kube }}/bin/linux/{{ image_arch }}/kubeadm";
        /// kubeadm's digest.
        kubeadm_binary_checksum: Option<Digest> = "{{ kubeadm_checksums[image_arch][_versions.kube] | default('') }}";
        /// Where the kubelet comes from.
        kubelet_download_url: Url = "{{ dl_k8s_io_url }}/release/v{{ _versions.kube }}/bin/linux/{{ image_arch }}/kubelet";
        /// The kubelet's digest.
        kubelet_binary_checksum: Option<Digest> = "{{ kubelet_checksums[image_arch][_versions.kube] | default('') }}";
        /// Where kubectl comes from.
        kubectl_download_url: Url = "{{ dl_k8s_io_url }}/release/v{{ _versions.kube }}/bin/linux/{{ image_arch }}/kubectl";
        /// kubectl's digest.
        kubectl_binary_checksum: Option<Digest> = "{{ kubectl_checksums[image_arch][_versions.kube] | default('') }}";
        /// The version of etcd. By default it follows `kube_version`.
        etcd_version: Version = "{{ etcd_supported_versions[kube_major_version] }}";
        /// Where etcd's archive comes from.
        etcd_download_url: Url = "{{ github_url }}/etcd-io/etcd/releases/download/v{{ _versions.etcd }}/etcd-v{{ _versions.etcd }}-linux-{{ image_arch }}.tar.gz";
        /// The digest of etcd's archive.
        etcd_binary_checksum: Option<Digest> = "{{ etcd_binary_checksums[image_arch][_versions.etcd] | default('') }}";
        /// The version of containerd, 2.0 or later.
        containerd_version: Version = "2.3.4";
        /// Where containerd's archive comes from.
        containerd_download_url: Url = "{{ github_url }}/containerd/containerd/releases/download/v{{ _versions.containerd }}/containerd-{{ 'static-' if containerd_static_binary | bool }}{{ _versions.containerd }}-linux-{{ image_arch }}.tar.gz";
        /// The digest of containerd's archive.
        containerd_archive_checksum: Option<Digest> = "{{ (containerd_static_archive_checksums if containerd_static_binary | bool else containerd_archive_checksums)[image_arch][_versions.containerd] | default('') }}";
        /// The version of runc.
        runc_version: Version = "1.4.3";
        /// Where runc comes from.
        runc_download_url: Url = "{{ github_url }}/opencontainers/runc/releases/download/v{{ _versions.runc }}/runc.{{ image_arch }}";
        /// runc's digest.
        runc_binary_checksum: Option<Digest> = "{{ runc_checksums[image_arch][_versions.runc] | default('') }}";
        /// The version of the reference CNI plugins.
        cni_version: Version = "1.9.1";
        /// Where the CNI plugins' archive comes from.
        cni_download_url: Url = "{{ github_url }}/containernetworking/plugins/releases/download/v{{ _versions.cni }}/cni-plugins-linux-{{ image_arch }}-v{{ _versions.cni }}.tgz";
        /// The digest of the CNI plugins' archive.
        cni_binary_checksum: Option<Digest> = "{{ cni_binary_checksums[image_arch][_versions.cni] | default('') }}";
        /// The version of crictl. By default it follows `kube_version`.
        crictl_version: Version = "{{ kube_major_version }}.0";
        /// Where crictl's archive comes from.
        crictl_download_url: Url = "{{ github_url }}/kubernetes-sigs/cri-tools/releases/download/v{{ _versions.crictl }}/crictl-v{{ _versions.crictl }}-linux-{{ image_arch }}.tar.gz";
        /// The digest of crictl's archive.
        crictl_binary_checksum: Option<Digest> = "{{ crictl_checksums[image_arch][_versions.crictl] | default('') }}";
        /// The version of nerdctl.
        nerdctl_version: Version = "2.3.0";
        /// Where nerdctl's archive comes from.
        nerdctl_download_url: Url = "{{ github_url }}/containerd/nerdctl/releases/download/v{{ _versions.nerdctl }}/nerdctl-{{ _versions.nerdctl }}-linux-{{ image_arch }}.tar.gz";
        /// The digest of nerdctl's archive.
        nerdctl_archive_checksum: Option<Digest> = "{{ nerdctl_archive_checksums[image_arch][_versions.nerdctl] | default('') }}";

        /// The node's container runtime. It cannot change while the node is installed.
        container_manager: ContainerManager = "containerd";
        /// Where containerd keeps images and containers.
        containerd_storage_dir: HostPath = "/var/lib/containerd";
        /// containerd's snapshotter.
        containerd_snapshotter: Word = "overlayfs";
        /// containerd's own out-of-memory score.
        containerd_oom_score: i64 = "0";
        /// containerd's log level.
        containerd_debug_level: Word = "info";
        /// Where containerd serves its metrics.
        containerd_metrics_address: Option<Word> = "";
        /// The longest line in a container's log, in bytes.
        containerd_max_container_log_line_size: i64 = "16384";
        /// Whether containers may bind ports below 1024 without a capability.
        containerd_enable_unprivileged_ports: bool = "false";
        /// Whether containers may ping without a capability.
        containerd_enable_unprivileged_icmp: bool = "false";
        /// Whether containers run without AppArmor.
        containerd_disable_apparmor: bool = "false";
        /// How long a pull may make no progress.
        containerd_image_pull_progress_timeout: Duration = "5m";
        /// Whether the runtime accepts NRI plugins.
        nri_enabled: bool = "true";
        /// Whether containerd labels containers for SELinux.
        containerd_enable_selinux: bool = "false";
        /// More runtimes that pods can ask for. Their programs must be on the host.
        containerd_additional_runtimes: Vec<Runtime> = "[]";
        /// The runtime of pods that ask for none.
        containerd_default_runtime: Word = "runc";
        /// More keys for the runtime section of containerd's CRI plugin.
        containerd_extra_runtime_args: IndexMap<String, Value> = "{}";
        /// TOML that is merged into containerd's configuration.
        containerd_extra_args: Toml = "";
        /// How many files a container may open.
        containerd_base_runtime_spec_rlimit_nofile: u64 = "65535";
        /// How many files containerd may open.
        containerd_limit_open_file_num: Word = "1048576";
        /// Mirrors, by registry.
        containerd_registries_mirrors: Vec<Registry> = "[{prefix: docker.io, mirrors: [{host: 'https://registry-1.docker.io', capabilities: [pull, resolve], skip_verify: false}]}]";
        /// Logins, by registry.
        containerd_registry_auth: Vec<Login> = "[]";
        /// The image that holds each pod's namespaces.
        pod_infra_image_repo: Word = "{{ kube_image_repo }}/pause";
        /// That image's tag.
        pod_infra_image_tag: Word = "{{ pod_infra_version }}";

        /// Where etcd keeps its data.
        etcd_data_dir: HostPath = "/var/lib/etcd";
        /// The time between etcd's heartbeats, in milliseconds.
        etcd_heartbeat_interval: u64 = "250";
        /// How many milliseconds without a heartbeat start an election.
        etcd_election_timeout: u64 = "5000";
        /// The size at which etcd stops taking writes.
        etcd_quota_backend_bytes: u64 = "2147483648";
        /// The largest request that etcd takes.
        etcd_max_request_bytes: u64 = "1572864";
        /// How many hours of history etcd keeps.
        etcd_compaction_retention: Word = "8";
        /// How many writes lie between two of etcd's snapshots.
        etcd_snapshot_count: u64 = "100000";
        /// etcd's log level.
        etcd_log_level: Word = "info";
        /// How detailed etcd's metrics are: basic or extensive.
        etcd_metrics: Word = "basic";
        /// A port on which etcd serves its metrics without TLS.
        etcd_metrics_port: Option<u16>;
        /// The URLs at which it does so, in place of that port.
        etcd_listen_metrics_urls: Option<String>;
        /// etcd's cipher suites.
        etcd_tls_cipher_suites: Vec<Word>;
        /// When each etcd host backs up by itself, such as `daily` or `*-*-* 0/6:00`. Unset, it does not.
        etcd_backup_calendar: Option<Calendar>;
        /// Where on the host those backups go. `reset` leaves them.
        etcd_backup_dir: HostPath = "/var/backups/kubeplant-etcd";
        /// How many of those backups each host keeps. 0 keeps all.
        etcd_backup_keep: u16 = "7";
        /// More of etcd's variables. For a static pod, a name in lower case is a flag.
        etcd_extra_vars: IndexMap<String, String> = "{}";

        /// The kubelet's log level.
        kube_log_level: u8 = "2";
        /// The address on which the kubelet listens. By default, `ip`.
        kubelet_bind_address: Option<IpAddr>;
        /// The file whose resolvers pods inherit. By default /etc/resolv.conf, or systemd-resolved's upstreams.
        kube_resolv_conf: Option<HostPath>;
        /// The most pods on the node.
        kubelet_max_pods: u16 = "110";
        /// The most processes in a pod, or -1.
        kubelet_pod_pids_limit: i64 = "-1";
        /// How many images the kubelet pulls at once.
        kubelet_max_parallel_image_pulls: u16 = "1";
        /// Whether swap is turned off. Otherwise the kubelet runs with it.
        kubelet_fail_swap_on: bool = "true";
        /// How pods use swap, where it stays on.
        kubelet_swap_behavior: Word = "LimitedSwap";
        /// Whether Kubernetes 1.35 and later refuse cgroup v1.
        kubelet_fail_cgroup_v1: bool = "true";
        /// Whether the kubelet leaves kernel settings alone. kubeplant then sets those that it needs.
        kubelet_protect_kernel_defaults: bool = "true";
        /// How often the kubelet works out the node's status.
        kubelet_status_update_frequency: Duration = "10s";
        /// How many log files a container keeps.
        kubelet_logfiles_max_nr: u16 = "5";
        /// How large a container's log file grows.
        kubelet_logfiles_max_size: Word = "10Mi";
        /// How many events a second the kubelet sends.
        kubelet_event_record_qps: u16 = "50";
        /// How long pods get to stop when the host shuts down.
        kubelet_shutdown_grace_period: Duration = "60s";
        /// The part of that time which is kept for critical pods.
        kubelet_shutdown_grace_period_critical_pods: Duration = "20s";
        /// CPU kept for Kubernetes' daemons.
        kube_cpu_reserved: Word = "100m";
        /// Memory kept for Kubernetes' daemons.
        kube_memory_reserved: Word = "256Mi";
        /// Disk kept for Kubernetes' daemons.
        kube_ephemeral_storage_reserved: Word = "500Mi";
        /// Process ids kept for Kubernetes' daemons.
        kube_pid_reserved: Word = "1000";
        /// CPU kept for the system.
        system_cpu_reserved: Word = "500m";
        /// Memory kept for the system.
        system_memory_reserved: Word = "512Mi";
        /// Disk kept for the system.
        system_ephemeral_storage_reserved: Word = "500Mi";
        /// Process ids kept for the system.
        system_pid_reserved: Word = "1000";
        /// Whether the runtime and the kubelet run in a slice of their own, to which those reservations belong.
        kube_reserved: bool = "false";
        /// Whether the system's reservations belong to system.slice.
        system_reserved: bool = "false";
        /// Whose limits the kubelet enforces, separated by commas: pods, kube-reserved, system-reserved.
        kubelet_enforce_node_allocatable: Option<String>;
        /// How full the images' disk may get, in percent, before unused ones are removed.
        kubelet_image_gc_high_threshold: Option<u8>;
        /// How empty that leaves it.
        kubelet_image_gc_low_threshold: Option<u8>;
        /// Whether some pods get cores of their own: none or static.
        kubelet_cpu_manager_policy: Option<Word>;
        /// That policy's options.
        kubelet_cpu_manager_policy_options: IndexMap<String, String>;
        /// How a pod's cores and devices are kept on one NUMA node.
        kubelet_topology_manager_policy: Option<Word>;
        /// Whether that holds for each container or for the whole pod.
        kubelet_topology_manager_scope: Option<Word>;
        /// Whether containers get the runtime's seccomp profile unless they ask for another.
        kubelet_seccomp_default: Option<bool>;
        /// How long an idle exec or port-forward stays open.
        kubelet_streaming_connection_idle_timeout: Option<Duration>;
        /// A port on which the kubelet answers without authentication, or 0.
        kube_read_only_port: u16 = "0";
        /// Whether systemd lets the kubelet talk only to the addresses below.
        kubelet_systemd_hardening: bool = "false";
        /// Those addresses. The host's own, the pods' and the API's are always among them.
        kubelet_secure_addresses: Option<Peers>;
        /// The mode of SELinux, on a host that has it. By default it is left alone.
        preinstall_selinux_state: Option<SelinuxState> = "";
        /// More units that are started with the kubelet.
        kubelet_systemd_wants_dependencies: Vec<Word> = "[]";
        /// The thresholds at which the kubelet evicts pods at once.
        eviction_hard: IndexMap<String, String> = "{}";
        /// The kubelet's feature gates.
        kubelet_feature_gates: Vec<FeatureGate> = "[]";
        /// More keys for the kubelet's configuration. They replace kubeplant's.
        kubelet_config_extra_args: IndexMap<String, Value> = "{}";
        /// More flags for the kubelet.
        kubelet_custom_flags: Vec<String> = "[]";

        /// The local balancer's image, with HAProxy.
        haproxy_image_repo: Word = "{{ docker_image_repo }}/library/haproxy";
        /// That image's tag.
        haproxy_image_tag: Word = "3.2.19-alpine";
        /// The local balancer's image, with nginx.
        nginx_image_repo: Word = "{{ docker_image_repo }}/library/nginx";
        /// That image's tag.
        nginx_image_tag: Word = "1.30.1-alpine";
        /// A port on which the local balancer answers /healthz.
        loadbalancer_apiserver_healthcheck_port: Option<u16>;
        /// The local balancer's CPU request.
        loadbalancer_apiserver_cpu_requests: Word = "25m";
        /// The local balancer's memory request.
        loadbalancer_apiserver_memory_requests: Word = "32M";

        /// Whether a node's pods are evicted before it is upgraded. It is cordoned either way.
        drain_nodes: bool = "true";
        /// How many seconds an evicted pod has to stop. With -1, the pod's own setting holds.
        drain_grace_period: i64 = "300";
        /// How long one try at draining may take. With 0, there is no limit.
        drain_timeout: Duration = "360s";
        /// How many more tries follow the first.
        drain_retries: u16 = "3";
        /// How many seconds are added for each of those.
        drain_retry_delay_seconds: u16 = "10";
        /// A label selector for the pods that an upgrade evicts. By default, all.
        drain_pod_selector: Option<String>;
        /// Whether an upgrade deletes the pods that it could not evict, in spite of their disruption budgets.
        drain_fallback_enabled: bool = "false";
        /// How many seconds such a pod has to stop.
        drain_fallback_grace_period: i64 = "300";
        /// How long one try at deleting them may take.
        drain_fallback_timeout: Duration = "360s";
        /// How many more tries follow the first.
        drain_fallback_retries: u16 = "0";
        /// How many seconds are added for each of those.
        drain_fallback_retry_delay_seconds: u16 = "10";
        /// Whether an upgrade also drains a node that is not ready, or that someone else has cordoned.
        upgrade_node_always_cordon: bool = "false";
        /// Whether a node takes pods again after its drain has failed.
        upgrade_node_uncordon_after_drain_failure: bool = "true";
        /// Whether a drain that fails ends the upgrade.
        upgrade_node_fail_if_drain_fails: bool = "true";
        /// Whether an upgrade asks before it begins on the host.
        upgrade_node_confirm: bool = "false";
        /// How many seconds it waits there, when it does not ask.
        upgrade_node_pause_seconds: u64 = "0";
        /// Whether an upgrade asks before the host takes pods again.
        upgrade_node_post_upgrade_confirm: bool = "false";
        /// How many seconds it waits there, when it does not ask.
        upgrade_node_post_upgrade_pause_seconds: u64 = "0";
        /// Whether `apply` drains the host and upgrades all its packages. It does so each time, so pass it with `-e`.
        system_upgrade: bool = "false";
        /// When the host then reboots.
        system_upgrade_reboot: RebootPolicy = "on-upgrade";
        /// Whether `remove-node` wipes the host. Turn it off for one that is dead.
        reset_nodes: bool = "true";
        /// Whether `remove-node` goes on when the node cannot be drained.
        allow_ungraceful_removal: bool = "false";
    }
}

impl NodeSettings {
    pub(crate) fn program(&self, name: &str) -> String {
        format!("{}/{name}", self.bin_dir)
    }

    /// CRI-O has a setting of its own.
    pub(crate) fn pause_image(&self) -> String {
        format!("{}:{}", self.pod_infra_image_repo, self.pod_infra_image_tag)
    }
}
