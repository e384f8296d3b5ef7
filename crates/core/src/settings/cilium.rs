//! Cilium's settings.

use ipnet::Ipv4Net;

use super::declare::choice;
use super::{Digest, Domain, Fields, HostPath, Url, Version, Word, settings};

choice!(Tunnel { Vxlan = "vxlan", Geneve = "geneve", Disabled = "disabled" });
choice!(Allocator { ClusterPool = "cluster-pool", Kubernetes = "kubernetes" });

settings! {
    pub struct CiliumSettings {
        /// Cilium's version.
        cilium_version: Version = "1.19.3";
        /// Where its chart comes from.
        cilium_chart_url: Url = "https://helm.cilium.io/cilium-{{ _cilium }}.tgz";
        /// That chart's digest.
        cilium_chart_checksum: Option<Digest> = "{{ cilium_chart_checksums.no_arch[_cilium] | default('') }}";
        /// The image of the agent.
        cilium_image_repo: Word = "{{ quay_image_repo }}/cilium/cilium";
        /// That image's tag.
        cilium_image_tag: Word = "v{{ _cilium }}";
        /// The image of the operator, without the `-generic` at its end.
        cilium_operator_image_repo: Word = "{{ quay_image_repo }}/cilium/operator";
        /// That image's tag.
        cilium_operator_image_tag: Word = "v{{ _cilium }}";
        /// The image of Envoy.
        cilium_hubble_envoy_image_repo: Word = "{{ quay_image_repo }}/cilium/cilium-envoy";
        /// That image's tag. Without one, the chart's.
        cilium_hubble_envoy_image_tag: Option<Word> = "{{ 'v1.36.6-1776000132-2437d2edeaf4d9b56ef279bd0d71127440c067aa' if _cilium == '1.19.3' else '' }}";
        /// The image of Hubble's relay.
        cilium_hubble_relay_image_repo: Word = "{{ quay_image_repo }}/cilium/hubble-relay";
        /// That image's tag.
        cilium_hubble_relay_image_tag: Word = "v{{ _cilium }}";
        /// The image of Hubble's web pages.
        cilium_hubble_ui_image_repo: Word = "{{ quay_image_repo }}/cilium/hubble-ui";
        /// That image's tag.
        cilium_hubble_ui_image_tag: Word = "v0.13.3";
        /// The image of their server.
        cilium_hubble_ui_backend_image_repo: Word = "{{ quay_image_repo }}/cilium/hubble-ui-backend";
        /// That image's tag.
        cilium_hubble_ui_backend_image_tag: Word = "v0.13.3";
        /// What carries pods' packets between nodes.
        cilium_tunnel_mode: Tunnel = "vxlan";
        /// What gives each node its pod range.
        cilium_ipam_mode: Allocator = "cluster-pool";
        /// The pool for those. By default, kube_pods_subnet.
        cilium_pool_cidr: Option<Ipv4Net> = "";
        /// Their prefix. By default, kube_network_node_prefix.
        cilium_pool_mask_size: Option<u8> = "";
        /// Whether the plugin portmap implements host ports.
        cilium_enable_portmap: bool = "false";
        /// The operator's replicas, at most one for each node.
        cilium_operator_replicas: u32 = "2";
        /// Whether it logs in detail.
        cilium_debug: bool = "false";
        /// The MTU. With 0, Cilium works it out.
        cilium_mtu: u32 = "0";
        /// The port of the agent's probes.
        cilium_agent_health_port: u16 = "9879";
        /// Whether it implements Services, with no kube-proxy.
        cilium_kube_proxy_replacement: bool = "false";
        /// How it forwards to the pods of a Service.
        cilium_loadbalancer_mode: Word = "snat";
        /// Whether it announces Services' addresses on layer 2.
        cilium_l2announcements: bool = "false";
        /// Whether it speaks BGP.
        cilium_enable_bgp_control_plane: bool = "false";
        /// Whether nodes on one subnet get routes to each other.
        cilium_auto_direct_node_routes: bool = "false";
        /// The range that pods reach without masquerading.
        cilium_native_routing_cidr: Option<Ipv4Net> = "";
        /// Whether what leaves the cluster is masqueraded.
        cilium_enable_ipv4_masquerade: bool = "true";
        /// Whether eBPF does that.
        cilium_enable_bpf_masquerade: bool = "false";
        /// Whether packets go through the host's own stack.
        cilium_enable_host_legacy_routing: bool = "false";
        /// How far events are merged.
        cilium_monitor_aggregation: Word = "medium";
        /// Whether eBPF maps get their memory ahead.
        cilium_preallocate_bpf_maps: bool = "false";
        /// Whether it moves other CNI configurations aside.
        cilium_cni_exclusive: bool = "true";
        /// Its CNI plugin's log.
        cilium_cni_log_file: HostPath = "/var/run/cilium/cilium-cni.log";
        /// Whether pods' packets between nodes are encrypted.
        cilium_encryption_enabled: bool = "false";
        /// With what. Only wireguard is supported.
        cilium_encryption_type: Word = "ipsec";
        /// Whether the nodes' own packets are too.
        cilium_encryption_node_encryption: bool = "false";
        /// Whether it limits pods' bandwidth.
        cilium_enable_bandwidth_manager: bool = "false";
        /// Whether pods then use BBR.
        cilium_enable_bandwidth_manager_bbr: bool = "false";
        /// Whether policies apply to the nodes.
        cilium_enable_host_firewall: bool = "false";
        /// Whether policies only log.
        cilium_policy_audit_mode: bool = "false";
        /// Whether the agent serves metrics.
        cilium_enable_prometheus: bool = "false";
        /// Whether it implements the Gateway API.
        cilium_gateway_api_enabled: bool = "false";
        /// Whether Hubble and its relay run.
        cilium_enable_hubble: bool = "false";
        /// Whether Hubble's web pages do.
        cilium_enable_hubble_ui: bool = "{{ cilium_enable_hubble }}";
        /// Hubble's metrics.
        cilium_hubble_metrics: Vec<String> = "[]";
        /// The cluster's number in a mesh.
        cilium_cluster_id: u8 = "0";
        /// Its name there.
        cilium_cluster_name: Domain = "default";
        /// Whether it mounts cgroup v2 for itself.
        cilium_cgroup_auto_mount: bool = "true";
        /// Where that is mounted.
        cilium_cgroup_host_root: HostPath = "/run/cilium/cgroupv2";
        /// The agent's request for CPU.
        cilium_cpu_requests: Word = "100m";
        /// Its request for memory.
        cilium_memory_requests: Word = "64M";
        /// Its limit on CPU.
        cilium_cpu_limit: Word = "500m";
        /// Its limit on memory.
        cilium_memory_limit: Word = "500M";
        /// More flags for the agent.
        cilium_agent_extra_args: Vec<String> = "[]";
        /// More volumes for it.
        cilium_agent_extra_volumes: Vec<Fields> = "[]";
        /// Their mounts.
        cilium_agent_extra_volume_mounts: Vec<Fields> = "[]";
        /// More flags for the operator.
        cilium_operator_extra_args: Vec<String> = "[]";
        /// Its tolerations.
        cilium_operator_tolerations: Vec<Fields> = "[{operator: Exists}]";
        /// More keys for the agent's ConfigMap.
        cilium_config_extra_vars: Fields = "{}";
        /// More values for the chart, which win over all the others.
        cilium_extra_values: Fields = "{}";
    }
}
