//! The settings of a pod network that are each valid, and do not work together.

use super::Fault;
use crate::settings::NetworkPlugin;
use crate::settings::cilium::Tunnel;
use crate::settings::networks::{CalicoBackend, Encapsulation, FlannelBackend};
use crate::spec::Spec;

pub(super) fn faults(spec: &Spec) -> Vec<Fault> {
    use NetworkPlugin::{Calico, Canal, Cilium, Flannel, KubeRouter, Routed};
    let needs_proxy =
        [Calico, Canal, Cilium, Flannel, KubeRouter, Routed].contains(&spec.cluster.kube_network_plugin);
    let mut faults = vec![(
        spec.proxy.kube_proxy_remove && needs_proxy && !spec.network_has_services(),
        "kube_proxy_remove",
        "is true, but the pod network does not implement Services",
        "take it out",
    )];
    if let Some(c) = &spec.features.calico {
        let (ipip, is_bird) =
            (c.calico_ipip_mode != Encapsulation::Never, c.calico_network_backend == CalicoBackend::Bird);
        let pool = c.calico_pool_cidr.unwrap_or(spec.cluster.kube_pods_subnet);
        let has_firewall = spec.nodes().any(|host| host.settings.manage_firewall);
        let peers = spec.nodes().flat_map(|host| &host.bgp).any(|bgp| !bgp.peers.is_empty());
        faults.extend([
            (
                ipip && c.calico_vxlan_mode != Encapsulation::Never,
                "calico_ipip_mode",
                "and calico_vxlan_mode are both on",
                "set one of them to Never",
            ),
            (ipip && !is_bird, "calico_ipip_mode", "needs BGP", "set calico_network_backend: bird"),
            (
                ipip && has_firewall,
                "calico_ipip_mode",
                "needs IP protocol 4, which manage_firewall cannot open",
                "use VXLAN, or open the firewalls yourself",
            ),
            (
                c.calico_network_backend == CalicoBackend::Vxlan
                    && c.calico_vxlan_mode == Encapsulation::Never
                    && !ipip,
                "calico_vxlan_mode",
                "is Never, so with the backend vxlan nothing would route pods",
                "set it to Always or CrossSubnet, or set calico_network_backend: bird",
            ),
            (
                c.peer_with_router && !is_bird,
                "peer_with_router",
                "needs BGP",
                "set calico_network_backend: bird",
            ),
            (
                c.peer_with_router && !peers,
                "peer_with_router",
                "is true, and no node has peers",
                "list the routers in peers",
            ),
            (
                !(pool.prefix_len().max(20)..=32).contains(&c.calico_pool_blocksize),
                "calico_pool_blocksize",
                "must be from 20 to 32, and no wider than the pool",
                "take it out, and it is 26",
            ),
            (
                !spec.cluster.kube_pods_subnet.contains(&pool),
                "calico_pool_cidr",
                "lies outside kube_pods_subnet",
                "take it out, or widen kube_pods_subnet",
            ),
        ]);
    }
    if let Some(c) = &spec.features.cilium {
        let pool = c.cilium_pool_cidr.unwrap_or(spec.cluster.kube_pods_subnet);
        faults.extend([
            (
                !spec.cluster.kube_pods_subnet.contains(&pool),
                "cilium_pool_cidr",
                "lies outside kube_pods_subnet",
                "take it out, or widen kube_pods_subnet",
            ),
            (
                c.cilium_pool_mask_size.is_some_and(|prefix| !(pool.prefix_len()..=30).contains(&prefix)),
                "cilium_pool_mask_size",
                "must be at most 30, and no wider than the pool",
                "take it out",
            ),
            (
                c.cilium_gateway_api_enabled && !spec.network_has_services(),
                "cilium_gateway_api_enabled",
                "needs Cilium to implement Services",
                "set cilium_kube_proxy_replacement: true",
            ),
            (
                c.cilium_cni_exclusive && spec.addons.kube_network_plugin_multus,
                "kube_network_plugin_multus",
                "is true, and Cilium would move its configuration aside",
                "set cilium_cni_exclusive: false",
            ),
            (
                c.cilium_tunnel_mode == Tunnel::Disabled
                    && c.cilium_enable_ipv4_masquerade
                    && c.cilium_native_routing_cidr.is_none(),
                "cilium_tunnel_mode",
                "is disabled, and Cilium does not know what not to masquerade",
                "set cilium_native_routing_cidr",
            ),
            (
                c.cilium_enable_hubble_ui && !c.cilium_enable_hubble,
                "cilium_enable_hubble_ui",
                "needs Hubble",
                "set cilium_enable_hubble: true",
            ),
        ]);
    }
    if let Some(flannel) = &spec.features.flannel {
        let is_idle =
            flannel.flannel_vxlan_direct_routing && flannel.flannel_backend_type != FlannelBackend::Vxlan;
        faults.push((is_idle, "flannel_vxlan_direct_routing", "needs the backend vxlan", "take it out"));
    }
    if let Some(own) = &spec.features.custom_cni {
        faults.push((
            own.custom_cni_manifests.is_empty() && own.custom_cni_chart_ref.is_none(),
            "kube_network_plugin",
            "is custom_cni, and there is nothing to install",
            "set custom_cni_manifests or custom_cni_chart_ref; with cni, you install the network yourself",
        ));
    }
    faults
}
