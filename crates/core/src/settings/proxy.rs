//! kube-proxy's settings.

use super::{Duration, ProxyMode, Word, settings};

settings! {
    pub struct ProxySettings {
        /// Whether the cluster runs without kube-proxy, because its pod network implements Services.
        kube_proxy_remove: bool = "false";
        /// How kube-proxy implements Services.
        kube_proxy_mode: ProxyMode = "ipvs";
        /// Tracked connections for each core. With 0, kube-proxy leaves the kernel's limit alone.
        kube_proxy_conntrack_max_per_core: u64 = "32768";
        /// The least number of tracked connections.
        kube_proxy_conntrack_min: u64 = "131072";
        /// Whether all traffic to Services is masqueraded.
        kube_proxy_masquerade_all: bool = "false";
        /// Where kube-proxy serves its metrics.
        kube_proxy_metrics_bind_address: Word = "'127.0.0.1:10249'";
        /// The ranges of the host addresses that answer on NodePorts.
        kube_proxy_nodeport_addresses: Vec<Word> = "{{ ('[' ~ kube_proxy_nodeport_addresses_cidr ~ ']') if kube_proxy_nodeport_addresses_cidr is defined else [] }}";
        /// The longest time between two refreshes of kube-proxy's rules.
        kube_proxy_sync_period: Duration = "30s";
        /// The shortest time between two refreshes of kube-proxy's rules.
        kube_proxy_min_sync_period: Duration = "0s";
        /// How long a half-closed TCP connection is tracked.
        kube_proxy_conntrack_tcp_close_wait_timeout: Duration = "1h0m0s";
        /// How long an idle TCP connection is tracked.
        kube_proxy_conntrack_tcp_established_timeout: Duration = "24h0m0s";
        /// The bit that marks packets for masquerading.
        kube_proxy_masquerade_bit: u8 = "14";
        /// How many requests a second kube-proxy sends to the API.
        kube_proxy_client_qps: u16 = "5";
        /// How many it may send at once.
        kube_proxy_client_burst: u16 = "10";
        /// How often it reads all Services again.
        kube_proxy_config_sync_period: Duration = "15m0s";
        /// Whether it serves profiles.
        kube_proxy_enable_profiling: bool = "false";
        /// Its own out-of-memory score.
        kube_proxy_oom_score_adj: i64 = "-999";
    }
}

settings! {
    pub struct IpvsSettings {
        /// How IPVS picks a Service's pod.
        kube_proxy_scheduler: Word = "rr";
        /// Whether a node keeps from answering ARP for Services' addresses, as MetalLB needs.
        kube_proxy_strict_arp: bool = "false";
        /// The ranges whose IPVS rules kube-proxy leaves alone.
        kube_proxy_exclude_cidrs: Vec<Word> = "[]";
        /// The timeout of an idle TCP connection. With 0, the kernel's stays.
        kube_proxy_tcp_timeout: Duration = "0s";
        /// The same after a FIN.
        kube_proxy_tcp_fin_timeout: Duration = "0s";
        /// The same for UDP.
        kube_proxy_udp_timeout: Duration = "0s";
        /// The kernel modules that each node loads.
        kube_proxy_ipvs_modules: Vec<Word> = "[ip_vs, ip_vs_rr, ip_vs_wrr, ip_vs_sh, ip_vs_wlc, ip_vs_lc]";
    }
}
