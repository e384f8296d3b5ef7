//! The settings of cluster DNS, of the cache and the autoscaler that go with it, and of the hosts' resolvers.

use std::net::IpAddr;

use indexmap::IndexMap;

use super::declare::{choice, record};
use super::{Domain, Fields, Lines, Pasted, Word, settings};

choice!(DnsMode { Single = "coredns", Dual = "coredns_dual" });
choice!(ResolverMode { Untouched = "none", Host = "host_resolvconf", Docker = "docker_dns" });
record!(Zone { zones: Vec<Word>, nameservers: Vec<Word>, cache: Option<u32>, rewrite: Vec<String> });

settings! {
    pub struct DnsSettings {
        /// Whether there is one CoreDNS, or a second with a Service of its own.
        dns_mode: DnsMode = "coredns";
        /// The address of that second Service.
        skydns_server_secondary: IpAddr = "{{ kube_service_subnets.split(',') | first | ansible.utils.ipaddr('net') | ansible.utils.ipaddr(4) | ansible.utils.ipaddr('address') }}";
        /// Whether each node runs a DNS cache, which its pods ask.
        enable_nodelocaldns: bool = "true";
        /// Whether the number of CoreDNS's pods follows the size of the cluster.
        enable_dns_autoscaler: bool = "true";
        /// With `host_resolvconf`, the nodes themselves resolve the cluster's names. Their own resolvers stay.
        resolvconf_mode: ResolverMode = "host_resolvconf";

        /// CoreDNS's image.
        coredns_image_repo: Word = "{{ kube_image_repo }}/coredns/coredns";
        /// The tag of CoreDNS's image.
        coredns_image_tag: Word = "v{{ coredns_version | string | regex_replace('^v', '') }}";
        /// How many CoreDNS pods run, without the autoscaler.
        coredns_replicas: u16 = "{{ 2 if groups['k8s_cluster'] | length > 1 else 1 }}";
        /// Where CoreDNS sends names outside the cluster. When empty, it uses its node's resolvers.
        upstream_dns_servers: Vec<Word> = "[]";
        /// CoreDNS's memory limit.
        dns_memory_limit: Word = "300Mi";
        /// CoreDNS's memory request.
        dns_memory_requests: Word = "70Mi";
        /// CoreDNS's CPU request.
        dns_cpu_requests: Word = "100m";
        /// CoreDNS's CPU limit.
        dns_cpu_limit: Option<Word>;
        /// More tolerations for CoreDNS.
        dns_extra_tolerations: Vec<Fields>;
        /// The labels of the nodes on which CoreDNS may run.
        coredns_deployment_nodeselector: Pasted<IndexMap<String, String>> = "'kubernetes.io/os: linux'";
        /// Whether CoreDNS has a disruption budget.
        coredns_pod_disruption_budget: bool = "false";
        /// How many of its pods that budget lets go, as a number or a percentage.
        coredns_pod_disruption_budget_max_unavailable: String = "30%";

        /// Zones that CoreDNS sends to resolvers of their own.
        coredns_external_zones: Vec<Zone>;
        /// Names and addresses that CoreDNS and the cache answer themselves, as in /etc/hosts.
        dns_etchosts: Lines;
        /// More options for forwarding to the upstream resolvers.
        dns_upstream_forward_extra_opts: IndexMap<String, Option<String>>;
        /// Earlier domains of the cluster, whose names still resolve.
        old_dns_domains: Vec<Domain> = "[]";
        /// More lines for the Corefile's main block.
        coredns_additional_configs: Lines;
        /// Lines for the Corefile's `errors` blocks.
        coredns_additional_error_config: Lines;
        /// The Corefile's `rewrite` rules.
        coredns_rewrite_block: Lines;
        /// The Corefile's `cache` block.
        coredns_default_zone_cache_block: Lines = "cache 30";
        /// More domains in which CoreDNS answers for Services, separated by spaces.
        coredns_kubernetes_extra_domains: Option<String>;
        /// More lines for the Corefile's `kubernetes` block.
        coredns_kubernetes_extra_opts: Vec<String>;
        /// Whether CoreDNS finds the names of addresses.
        enable_coredns_reverse_dns_lookups: bool = "true";
        /// Whether endpoints are named after their pods.
        enable_coredns_k8s_endpoint_pod_names: bool = "false";
        /// Whether CoreDNS answers for Services' external addresses.
        enable_coredns_k8s_external: bool = "false";
        /// The zone in which it does.
        coredns_k8s_external_zone: Word = "k8s_external.local";
    }
}

settings! {
    pub struct CacheSettings {
        /// The address at which each node's cache listens.
        nodelocaldns_ip: IpAddr = "169.254.25.10";
        /// The cache's version.
        nodelocaldns_version: Word = "1.25.0";
        /// The cache's image.
        nodelocaldns_image_repo: Word = "{{ kube_image_repo }}/dns/k8s-dns-node-cache";
        /// That image's tag.
        nodelocaldns_image_tag: Word = "{{ nodelocaldns_version }}";
        /// The port of the cache's health page.
        nodelocaldns_health_port: u16 = "9254";
        /// The port of its metrics.
        nodelocaldns_prometheus_port: u16 = "9253";
        /// Whether it serves those only at the node's address.
        nodelocaldns_bind_metrics_host_ip: bool = "false";
        /// Zones that the cache sends to resolvers of their own.
        nodelocaldns_external_zones: Vec<Zone>;
        /// More lines for the block of its Corefile that serves all other names.
        nodelocaldns_additional_configs: Lines;
        /// The cache's CPU request.
        nodelocaldns_cpu_requests: Word = "100m";
        /// Its memory request.
        nodelocaldns_memory_requests: Word = "70Mi";
        /// Its memory limit.
        nodelocaldns_memory_limit: Word = "200Mi";
        /// Whether a second cache on each node answers while the first restarts.
        enable_nodelocaldns_secondary: bool = "false";
    }
}

settings! {
    pub struct SecondCacheSettings {
        /// The port of the second cache's health page.
        nodelocaldns_second_health_port: u16 = "9256";
        /// The port of its metrics.
        nodelocaldns_secondary_prometheus_port: u16 = "9255";
        /// How many seconds it outlasts the first when both are replaced.
        nodelocaldns_secondary_skew_seconds: u16 = "5";
    }
}

settings! {
    pub struct AutoscalerSettings {
        /// The autoscaler's version.
        dnsautoscaler_version: Word = "1.8.8";
        /// The autoscaler's image.
        dnsautoscaler_image_repo: Word = "{{ kube_image_repo }}/cpa/cluster-proportional-autoscaler";
        /// That image's tag.
        dnsautoscaler_image_tag: Word = "v{{ dnsautoscaler_version }}";
        /// The least number of CoreDNS's pods.
        dns_min_replicas: u16 = "{{ 2 if groups['k8s_cluster'] | length > 1 else 1 }}";
        /// How many nodes one pod serves.
        dns_nodes_per_replica: u16 = "16";
        /// How many cores one pod serves.
        dns_cores_per_replica: u16 = "256";
        /// Whether a cluster of several nodes always has two pods.
        dns_prevent_single_point_failure: bool = "{{ (dns_min_replicas | int > 1) | string | lower }}";
        /// The autoscaler's CPU request.
        dns_autoscaler_cpu_requests: Word = "20m";
        /// Its memory request.
        dns_autoscaler_memory_requests: Word = "10Mi";
        /// More tolerations for it.
        dns_autoscaler_extra_tolerations: Vec<Fields>;
        /// Its affinity.
        dns_autoscaler_affinity: Fields = "{}";
    }
}

settings! {
    pub struct ResolverSettings {
        /// More search domains for the nodes.
        searchdomains: Vec<Word> = "[]";
        /// Whether those take the place of the cluster's.
        remove_default_searchdomains: bool = "false";
        /// More resolvers for the nodes, after the cluster's.
        nameservers: Vec<IpAddr> = "[]";
        /// How many dots make a name be tried as it is first. systemd-resolved has no such option.
        ndots: u8 = "2";
        /// How many seconds a resolver has to answer. systemd-resolved has no such option.
        dns_timeout: u8 = "2";
        /// How often the resolvers are tried. systemd-resolved has no such option.
        dns_attempts: u8 = "2";
    }
}
