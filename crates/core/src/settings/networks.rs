//! The settings of the pod networks that come from their projects' manifests.

use std::net::IpAddr;

use indexmap::IndexMap;
use ipnet::Ipv4Net;

use super::declare::{choice, record};
use super::{Digest, Domain, Fields, Url, Version, Word, settings};

choice!(CalicoBackend { Vxlan = "vxlan", Bird = "bird", Absent = "none" });
choice!(Encapsulation { Never = "Never", Always = "Always", CrossSubnet = "CrossSubnet" });
choice!(FlannelBackend { Vxlan = "vxlan", HostGateway = "host-gw", Wireguard = "wireguard" });
choice!(PeerScope { Node = "node", Global = "global" });
record!(BgpPeer {
    router_id: IpAddr,
    number: u32 as "as",
    name: Option<Word>,
    scope: Option<PeerScope>,
    filters: Vec<Word>,
    numallowedlocalasnumbers: Option<u32>,
    sourceaddress: Option<Word>
});

settings! {
    pub struct CalicoRelease {
        /// Calico's version.
        calico_version: Version = "3.31.7";
        /// Where its manifest comes from.
        calico_manifest_url: Url = "{{ github_url }}/projectcalico/calico/raw/v{{ _calico.version }}/manifests/{{ _calico.flavour }}.yaml";
        /// That manifest's digest.
        calico_manifest_checksum: Option<Digest> = "{{ calico_manifest_checksums[_calico.flavour][_calico.version] | default('') }}";
        /// The image of calico-node.
        calico_node_image_repo: Word = "{{ quay_image_repo }}/calico/node";
        /// That image's tag.
        calico_node_image_tag: Word = "v{{ _calico.version }}";
        /// The image with Calico's CNI plugin.
        calico_cni_image_repo: Word = "{{ quay_image_repo }}/calico/cni";
        /// That image's tag.
        calico_cni_image_tag: Word = "v{{ _calico.version }}";
        /// The image of Calico's controllers.
        calico_policy_image_repo: Word = "{{ quay_image_repo }}/calico/kube-controllers";
        /// That image's tag.
        calico_policy_image_tag: Word = "v{{ _calico.version }}";
        /// Their CPU request.
        calico_policy_controller_cpu_requests: Word = "30m";
        /// Their CPU limit.
        calico_policy_controller_cpu_limit: Word = "1000m";
        /// Their memory request.
        calico_policy_controller_memory_requests: Word = "64M";
        /// Their memory limit.
        calico_policy_controller_memory_limit: Word = "256M";
    }
}

settings! {
    pub struct CalicoSettings {
        /// What spreads the routes: VXLAN alone, or BGP with BIRD.
        calico_network_backend: CalicoBackend = "vxlan";
        /// When pods' packets go through VXLAN.
        calico_vxlan_mode: Encapsulation = "Always";
        /// When they go through IP in IP, which needs the backend bird.
        calico_ipip_mode: Encapsulation = "Never";
        /// VXLAN's UDP port.
        calico_vxlan_port: u16 = "4789";
        /// VXLAN's network id.
        calico_vxlan_vni: u32 = "4096";
        /// The MTU of the pods' links and the tunnels. By default Calico works it out.
        calico_mtu: Option<u16>;
        /// Another MTU for the tunnels.
        calico_veth_mtu: Option<u16>;
        /// The links from which Calico works the MTU out.
        calico_felix_mtu_iface_pattern: Option<String>;
        /// How Calico finds each node's address. By default it takes `ip`.
        calico_ip_auto_method: Option<String>;
        /// Whether WireGuard encrypts the traffic between nodes.
        calico_wireguard_enabled: bool = "false";
        /// Whether Calico's eBPF data plane takes the place of iptables and of kube-proxy.
        calico_bpf_enabled: bool = "false";
        /// How that data plane answers from another node: Tunnel or DSR.
        calico_bpf_service_mode: Word = "Tunnel";

        /// The name of the network in the CNI configuration.
        calico_cni_name: Word = "k8s-pod-network";
        /// The name of the pool of pod addresses.
        calico_pool_name: Word = "default-pool";
        /// That pool's range. By default, `kube_pods_subnet`.
        calico_pool_cidr: Option<Ipv4Net>;
        /// The prefix length of the blocks in which nodes draw from it.
        calico_pool_blocksize: u8 = "26";
        /// Whether pods' packets leave the cluster with their node's address.
        nat_outgoing: bool = "true";
        /// Whether pods get their addresses from their Node's range instead.
        calico_ipam_host_local: bool = "false";
        /// Whether pods may forward packets.
        calico_allow_ip_forwarding: bool = "false";

        /// The cluster's AS number.
        global_as_num: u32 = "64512";
        /// The port on which BIRD listens.
        calico_bgp_listen_port: u16 = "179";
        /// Whether the nodes peer with the routers in `peers`, and not with each other.
        peer_with_router: bool = "false";
        /// Whether the nodes peer with the route reflectors in the group `calico_rr`, and not with each other.
        peer_with_calico_rr: bool = "{{ groups.get('calico_rr', []) != [] }}";
        /// Whether BGP announces the range of Service addresses.
        calico_advertise_cluster_ips: bool = "false";
        /// The ranges of external addresses that it announces.
        calico_advertise_service_external_ips: Vec<Word> = "[]";
        /// The ranges of balancers' addresses that it announces.
        calico_advertise_service_loadbalancer_ips: Vec<Word> = "[]";

        /// Whether Typha stands between the nodes and the API.
        typha_enabled: bool = "false";
        /// How many Typha pods run.
        typha_replicas: u16 = "1";
        /// How many connections each may always have.
        typha_max_connections_lower_limit: u32 = "300";
        /// Typha's image.
        calico_typha_image_repo: Word = "{{ quay_image_repo }}/calico/typha";
        /// That image's tag.
        calico_typha_image_tag: Word = "v{{ _calico.version }}";

        /// What becomes of a pod's packets to its own host, once policy has allowed them.
        calico_endpoint_to_host_action: Word = "RETURN";
        /// Which iptables Calico uses: Auto, Legacy or NFT.
        calico_iptables_backend: Word = "Auto";
        /// Whether it uses nftables instead: Enabled or Disabled.
        calico_nftable_mode: Word = "Disabled";
        /// Whether its rules go before the host's or after them: Insert or Append.
        calico_felix_chaininsertmode: Word = "Insert";
        /// Whether calico-node serves metrics.
        calico_felix_prometheusmetricsenabled: bool = "false";
        /// Their port.
        calico_felix_prometheusmetricsport: u16 = "9091";
        /// calico-node's log level.
        calico_loglevel: Word = "info";
        /// Whether Calico reports its use to its makers.
        calico_usage_reporting: bool = "false";
        /// More environment variables for calico-node.
        calico_node_extra_envs: IndexMap<String, String>;
        /// calico-node's CPU request.
        calico_node_cpu_requests: Word = "150m";
        /// Its CPU limit, or 0 for none.
        calico_node_cpu_limit: Word = "'0'";
        /// Its memory request.
        calico_node_memory_requests: Word = "64M";
        /// Its memory limit.
        calico_node_memory_limit: Word = "500M";
    }
}

settings! {
    /// Read for each node, when Calico peers with routers.
    pub struct BgpSettings {
        /// The routers. One with `scope: global` is every node's peer.
        peers: Vec<BgpPeer>;
        /// The node's own AS number.
        local_as: Option<u32>;
    }
}

settings! {
    pub struct ReflectionSettings {
        /// A route reflector's cluster id. Reflectors with the same one stand in for each other.
        cluster_id: Option<std::net::Ipv4Addr>;
        /// A reflector's label. With `calico_group_id`, it serves only the nodes of that group.
        calico_rr_id: Option<Domain>;
        /// The group of nodes that the host belongs to, or serves.
        calico_group_id: Option<Domain>;
    }
}

settings! {
    pub struct CanalSettings {
        /// The link that carries the tunnel. By default, the one with `ip`.
        canal_iface: Option<Word>;
        /// Whether pods' packets leave the cluster with their node's address.
        canal_masquerade: bool = "true";
        /// The image of Flannel that goes with Canal.
        canal_flannel_image: Word = "{{ docker_image_repo }}/flannel/flannel:v0.24.4";
    }
}

settings! {
    pub struct FlannelSettings {
        /// Flannel's version.
        flannel_version: Version = "0.28.4";
        /// Where its manifest comes from.
        flannel_manifest_url: Url = "{{ github_url }}/flannel-io/flannel/raw/v{{ _flannel }}/Documentation/kube-flannel.yml";
        /// That manifest's digest.
        flannel_manifest_checksum: Option<Digest> = "{{ flannel_manifest_checksums.no_arch[_flannel] | default('') }}";
        /// Flannel's image.
        flannel_image_repo: Word = "{{ docker_image_repo }}/flannel/flannel";
        /// That image's tag.
        flannel_image_tag: Word = "v{{ _flannel }}";
        /// The version of Flannel's CNI plugin.
        flannel_cni_version: Word = "1.7.1-flannel1";
        /// That plugin's image.
        flannel_init_image_repo: Word = "{{ docker_image_repo }}/flannel/flannel-cni-plugin";
        /// That image's tag.
        flannel_init_image_tag: Word = "v{{ flannel_cni_version | regex_replace('^v', '') }}";
        /// What carries pods' packets between nodes.
        flannel_backend_type: FlannelBackend = "vxlan";
        /// VXLAN's UDP port.
        flannel_vxlan_port: u16 = "8472";
        /// VXLAN's network id.
        flannel_vxlan_vni: u32 = "1";
        /// Whether nodes on one subnet do without VXLAN.
        flannel_vxlan_direct_routing: bool = "false";
        /// The link between the nodes. By default, the one with `ip`.
        flannel_interface: Option<Word>;
        /// A pattern for that link's name or address.
        flannel_interface_regexp: Option<String>;
        /// Flannel's CPU request.
        flannel_cpu_requests: Word = "150m";
        /// Its CPU limit.
        flannel_cpu_limit: Word = "300m";
        /// Its memory request.
        flannel_memory_requests: Word = "64M";
        /// Its memory limit.
        flannel_memory_limit: Word = "500M";
    }
}

settings! {
    pub struct CustomCniSettings {
        /// The files on the operator's machine with the pod network's objects. They are templates.
        custom_cni_manifests: Vec<String> = "[]";
        /// Its chart instead, as REPOSITORY/NAME or a URL.
        custom_cni_chart_ref: Option<Word> = "";
        /// That chart's repository.
        custom_cni_chart_repository_url: Option<Url> = "";
        /// That chart's version.
        custom_cni_chart_version: Option<Word> = "";
        /// The name of its release.
        custom_cni_chart_release_name: Option<Word> = "";
        /// Its namespace.
        custom_cni_chart_namespace: Word = "kube-system";
        /// Its values.
        custom_cni_chart_values: Fields = "{}";
    }
}

settings! {
    pub struct KubeRouterSettings {
        /// kube-router's version.
        kube_router_version: Version = "2.1.1";
        /// Where its manifest comes from.
        kube_router_manifest_url: Url = "{{ github_url }}/cloudnativelabs/kube-router/raw/v{{ _kube_router }}/daemonset/kubeadm-kuberouter.yaml";
        /// That manifest's digest.
        kube_router_manifest_checksum: Option<Digest> = "{{ kube_router_manifest_checksums.no_arch[_kube_router] | default('') }}";
        /// The image of kube-router.
        kube_router_image_repo: Word = "{{ docker_image_repo }}/cloudnativelabs/kube-router";
        /// That image's tag.
        kube_router_image_tag: Word = "v{{ _kube_router }}";
        /// Whether it implements network policies.
        kube_router_run_firewall: bool = "true";
        /// Whether it implements Services, with no kube-proxy.
        kube_router_run_service_proxy: bool = "false";
        /// Whether it advertises the Services' cluster addresses.
        kube_router_advertise_cluster_ip: bool = "false";
        /// Whether it advertises their external addresses.
        kube_router_advertise_external_ip: bool = "false";
        /// Whether it advertises their balancers' addresses.
        kube_router_advertise_loadbalancer_ip: bool = "false";
        /// Whether peers keep its routes while it restarts.
        kube_router_bgp_graceful_restart: bool = "true";
        /// The cluster's AS number.
        kube_router_cluster_asn: Option<u32> = "";
        /// The routers' addresses, separated by commas.
        kube_router_peer_router_ips: Option<String> = "";
        /// Their AS numbers.
        kube_router_peer_router_asns: Option<String> = "";
        /// Their ports.
        kube_router_peer_router_ports: Option<String> = "";
        /// Whether a pod reaches itself through a Service. A node takes this up only as it joins.
        kube_router_support_hairpin_mode: bool = "false";
        /// Its pods' DNS policy. Behind a balancer with a name, it is always Default.
        kube_router_dns_policy: Word = "ClusterFirstWithHostNet";
        /// Whether it serves metrics.
        kube_router_enable_metrics: bool = "false";
        /// Their port.
        kube_router_metrics_port: u16 = "9255";
        /// Their path.
        kube_router_metrics_path: Word = "/metrics";
        /// More flags for it.
        kube_router_extra_args: Vec<String> = "[]";
    }
}

settings! {
    pub struct MultusSettings {
        /// Multus's version.
        multus_version: Version = "4.2.2";
        /// Where its manifest comes from.
        multus_manifest_url: Url = "{{ github_url }}/k8snetworkplumbingwg/multus-cni/raw/v{{ _multus }}/deployments/multus-daemonset.yml";
        /// That manifest's digest.
        multus_manifest_checksum: Option<Digest> = "{{ multus_manifest_checksums.no_arch[_multus] | default('') }}";
        /// The image of Multus.
        multus_image_repo: Word = "{{ github_image_repo }}/k8snetworkplumbingwg/multus-cni";
        /// That image's tag.
        multus_image_tag: Word = "v{{ _multus }}";
        /// Whether a pod may use only its own namespace's networks.
        multus_namespace_isolation: bool = "false";
    }
}
