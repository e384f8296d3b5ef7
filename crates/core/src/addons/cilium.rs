//! Cilium, from its chart.

use serde_json::{Value, json};

use super::{Addon, Chart, DAEMONS, NETWORK, Source, Stage, image, pinned};
use crate::settings::Word;
use crate::settings::cilium::{CiliumSettings, Tunnel};
use crate::spec::Spec;

pub(super) fn cilium(spec: &Spec) -> Option<Addon> {
    let c = spec.features.cilium.as_ref()?;
    let mut values = values(spec, c);
    overlay(&mut values, &json!(c.cilium_extra_values));
    let hubble = [
        (c.cilium_enable_hubble, &c.cilium_hubble_relay_image_repo, &c.cilium_hubble_relay_image_tag),
        (c.cilium_enable_hubble_ui, &c.cilium_hubble_ui_image_repo, &c.cilium_hubble_ui_image_tag),
        (
            c.cilium_enable_hubble_ui,
            &c.cilium_hubble_ui_backend_image_repo,
            &c.cilium_hubble_ui_backend_image_tag,
        ),
    ];
    let mut images = vec![
        image(&c.cilium_image_repo, &c.cilium_image_tag),
        format!("{}-generic:{}", c.cilium_operator_image_repo, c.cilium_operator_image_tag),
    ];
    images.extend(
        c.cilium_hubble_envoy_image_tag.iter().map(|tag| image(&c.cilium_hubble_envoy_image_repo, tag)),
    );
    images
        .extend(hubble.iter().filter(|(runs, ..)| *runs).map(|(_, repository, tag)| image(repository, tag)));
    // These values could name any other.
    let is_open = json!(c.cilium_extra_values).to_string().contains("\"image\"");
    let archive =
        pinned(&c.cilium_chart_url, &c.cilium_chart_checksum, ["cilium_version", "cilium_chart_checksum"]);
    Some(Addon {
        name: NETWORK.into(),
        title: format!("Cilium {}", c.cilium_version),
        stage: Stage::Network,
        source: Some(Source::Chart(Chart::packed("cilium", archive, values))),
        images: if is_open { Vec::new() } else { images },
        pulls: is_open || c.cilium_hubble_envoy_image_tag.is_none(),
        sign: Some((DAEMONS, "cilium")),
        ..Addon::default()
    })
}

fn values(spec: &Spec, c: &CiliumSettings) -> Value {
    let (cluster, (server, port)) = (&spec.cluster, spec.common_server());
    let is_native = c.cilium_tunnel_mode == Tunnel::Disabled;
    // A digest would be that of the chart's own tag, and a mirror need not keep it.
    let image = |repository: &Word, tag: Option<&Word>| {
        let mut own = json!({"repository": repository, "useDigest": false, "pullPolicy": cluster.k8s_image_pull_policy.word()});
        tag.into_iter().for_each(|tag| own["tag"] = json!(tag));
        own
    };
    #[rustfmt::skip]
    let all = [
        ("image", image(&c.cilium_image_repo, Some(&c.cilium_image_tag))),
        ("operator/image", image(&c.cilium_operator_image_repo, Some(&c.cilium_operator_image_tag))),
        ("envoy/image", image(&c.cilium_hubble_envoy_image_repo, c.cilium_hubble_envoy_image_tag.as_ref())),
        ("hubble/relay/image", image(&c.cilium_hubble_relay_image_repo, Some(&c.cilium_hubble_relay_image_tag))),
        ("hubble/ui/frontend/image", image(&c.cilium_hubble_ui_image_repo, Some(&c.cilium_hubble_ui_image_tag))),
        ("hubble/ui/backend/image", image(&c.cilium_hubble_ui_backend_image_repo, Some(&c.cilium_hubble_ui_backend_image_tag))),
        ("k8sServiceHost", json!(server)),
        ("k8sServicePort", json!(port)),
        ("rollOutCiliumPods", json!(true)),
        ("operator/rollOutPods", json!(true)),
        ("envoy/rollOutPods", json!(true)),
        ("routingMode", json!(if is_native { "native" } else { "tunnel" })),
        ("tunnelProtocol", json!((!is_native).then(|| c.cilium_tunnel_mode.word()))),
        ("ipam/mode", json!(c.cilium_ipam_mode.word())),
        ("ipam/operator/clusterPoolIPv4PodCIDRList", json!([c.cilium_pool_cidr.unwrap_or(cluster.kube_pods_subnet)])),
        ("ipam/operator/clusterPoolIPv4MaskSize", json!(c.cilium_pool_mask_size.unwrap_or(cluster.kube_network_node_prefix))),
        ("cni/chainingMode", json!(c.cilium_enable_portmap.then_some("portmap"))),
        ("operator/replicas", json!(spec.nodes().take(c.cilium_operator_replicas as usize).count())),
        ("hubble/relay/enabled", json!(c.cilium_enable_hubble)),
        ("hubble/peerService/clusterDomain", json!(cluster.dns_domain)),
        ("debug/enabled", json!(c.cilium_debug)),
        ("MTU", json!(c.cilium_mtu)),
        ("healthPort", json!(c.cilium_agent_health_port)),
        ("kubeProxyReplacement", json!(c.cilium_kube_proxy_replacement)),
        ("loadBalancer/mode", json!(c.cilium_loadbalancer_mode)),
        ("l2announcements/enabled", json!(c.cilium_l2announcements)),
        ("bgpControlPlane/enabled", json!(c.cilium_enable_bgp_control_plane)),
        ("autoDirectNodeRoutes", json!(c.cilium_auto_direct_node_routes)),
        ("ipv4NativeRoutingCIDR", json!(c.cilium_native_routing_cidr)),
        ("enableIPv4Masquerade", json!(c.cilium_enable_ipv4_masquerade)),
        ("bpf/masquerade", json!(c.cilium_enable_bpf_masquerade)),
        ("bpf/hostLegacyRouting", json!(c.cilium_enable_host_legacy_routing)),
        ("bpf/monitorAggregation", json!(c.cilium_monitor_aggregation)),
        ("bpf/preallocateMaps", json!(c.cilium_preallocate_bpf_maps)),
        ("cni/exclusive", json!(c.cilium_cni_exclusive)),
        ("cni/logFile", json!(c.cilium_cni_log_file)),
        ("encryption/enabled", json!(c.cilium_encryption_enabled)),
        ("encryption/type", json!(c.cilium_encryption_type)),
        ("encryption/nodeEncryption", json!(c.cilium_encryption_node_encryption)),
        ("bandwidthManager/enabled", json!(c.cilium_enable_bandwidth_manager)),
        ("bandwidthManager/bbr", json!(c.cilium_enable_bandwidth_manager_bbr)),
        ("hostFirewall/enabled", json!(c.cilium_enable_host_firewall)),
        ("policyAuditMode", json!(c.cilium_policy_audit_mode)),
        ("prometheus/enabled", json!(c.cilium_enable_prometheus)),
        ("gatewayAPI/enabled", json!(c.cilium_gateway_api_enabled)),
        ("hubble/enabled", json!(c.cilium_enable_hubble)),
        ("hubble/ui/enabled", json!(c.cilium_enable_hubble_ui)),
        ("hubble/metrics/enabled", json!(c.cilium_hubble_metrics)),
        ("cluster/id", json!(c.cilium_cluster_id)),
        ("cluster/name", json!(c.cilium_cluster_name)),
        ("cgroup/autoMount/enabled", json!(c.cilium_cgroup_auto_mount)),
        ("cgroup/hostRoot", json!(c.cilium_cgroup_host_root)),
        ("resources/requests/cpu", json!(c.cilium_cpu_requests)),
        ("resources/requests/memory", json!(c.cilium_memory_requests)),
        ("resources/limits/cpu", json!(c.cilium_cpu_limit)),
        ("resources/limits/memory", json!(c.cilium_memory_limit)),
        ("extraArgs", json!(c.cilium_agent_extra_args)),
        ("extraVolumes", json!(c.cilium_agent_extra_volumes)),
        ("extraVolumeMounts", json!(c.cilium_agent_extra_volume_mounts)),
        ("operator/extraArgs", json!(c.cilium_operator_extra_args)),
        ("operator/tolerations", json!(c.cilium_operator_tolerations)),
        ("extraConfig", json!(c.cilium_config_extra_vars)),
    ];
    #[rustfmt::skip]
    let ipv6 = spec.features.ipv6.iter().zip(&spec.features.cilium_ipv6).flat_map(|(ranges, own)| [
        ("ipv6/enabled", json!(true)),
        ("ipv4/enabled", json!((!spec.has_ipv4()).then_some(false))),
        ("underlayProtocol", json!((!spec.has_ipv4() && !is_native).then_some("ipv6"))),
        ("ipam/operator/clusterPoolIPv6PodCIDRList", json!([own.cilium_pool_cidr_ipv6.unwrap_or(ranges.kube_pods_subnet_ipv6)])),
        ("ipam/operator/clusterPoolIPv6MaskSize", json!(own.cilium_pool_mask_size_ipv6.unwrap_or(ranges.kube_network_node_prefix_ipv6))),
        ("ipv6NativeRoutingCIDR", json!(own.cilium_native_routing_cidr_ipv6)),
        ("enableIPv6Masquerade", json!(own.cilium_enable_ipv6_masquerade)),
    ]);
    let mut values = json!({});
    for (path, value) in all.into_iter().chain(ipv6).filter(|(_, value)| !value.is_null()) {
        *path.split('/').fold(&mut values, |map, key| &mut map[key]) = value;
    }
    values
}

/// Merges as Helm does. A null stays, since it takes out a default of the chart's.
fn overlay(base: &mut Value, own: &Value) {
    match own.as_object().filter(|_| base.is_object()) {
        Some(entries) => entries.iter().for_each(|(key, value)| overlay(&mut base[key], value)),
        None => *base = own.clone(),
    }
}
