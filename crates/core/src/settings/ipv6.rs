//! The settings of IPv6. In a dual stack IPv4 stays the first family: etcd, the API servers and DNS are reached over it.

use std::net::Ipv6Addr;

use ipnet::Ipv6Net;

use super::networks::Encapsulation;
use super::settings;

settings! {
    pub struct Ipv6Settings {
        /// The IPv6 range of the Services.
        kube_service_addresses_ipv6: Ipv6Net = "fd85:ee78:d8a6:8607::1000/116";
        /// The IPv6 range of the pods.
        kube_pods_subnet_ipv6: Ipv6Net = "fd85:ee78:d8a6:8607::1:0000/112";
        /// The prefix of each node's share of that range.
        kube_network_node_prefix_ipv6: u8 = "120";
    }
}

settings! {
    /// Read for each node of a dual stack, and for every host of a cluster without IPv4.
    pub struct HostIpv6Settings {
        /// With `ipv6_stack`, the host's IPv6 address. By default, that of its IPv6 default route.
        ip6: Option<Ipv6Addr>;
        /// The IPv6 address at which the other hosts reach this one. By default, `ip6`.
        access_ip6: Option<Ipv6Addr>;
    }
}

settings! {
    pub struct CalicoIpv6Settings {
        /// The range of the IPv6 pool. By default, `kube_pods_subnet_ipv6`.
        calico_pool_cidr_ipv6: Option<Ipv6Net>;
        /// The prefix of that pool's blocks.
        calico_pool_blocksize_ipv6: u8 = "122";
        /// When VXLAN carries that pool's packets.
        calico_vxlan_mode_ipv6: Encapsulation = "Always";
        /// Whether they leave the cluster with their node's address.
        nat_outgoing_ipv6: bool = "false";
        /// How Calico finds a node's IPv6 address. By default it takes the Node's.
        calico_ip6_auto_method: Option<String>;
    }
}

settings! {
    pub struct CiliumIpv6Settings {
        /// The pool for the nodes' IPv6 ranges. By default, `kube_pods_subnet_ipv6`.
        cilium_pool_cidr_ipv6: Option<Ipv6Net>;
        /// Their prefix. By default, `kube_network_node_prefix_ipv6`.
        cilium_pool_mask_size_ipv6: Option<u8>;
        /// The IPv6 range that is routed without masquerading.
        cilium_native_routing_cidr_ipv6: Option<Ipv6Net>;
        /// Whether pods' IPv6 packets leave the cluster with their node's address.
        cilium_enable_ipv6_masquerade: bool = "true";
    }
}
