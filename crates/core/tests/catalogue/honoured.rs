//! Every honoured variable changes the plan. The new value follows from the setting's shape, so a setting
//! that is added is tested at once.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use kubeplant_core::settings::*;
use serde_json::{Value, json};

use crate::{later_plans, plan};

/// Settings that need a certain value.
#[rustfmt::skip]
const VALUES: &[(&str, &str)] = &[
    ("kube_version", "1.34.3"),
    ("kube_major_version", "'1.35'"),
    ("serial", "2"),
    ("worker_failure_budget", "2"),
    ("kubelet_image_gc_high_threshold", "90"),
    ("kubelet_image_gc_low_threshold", "70"),
    ("drain_pod_selector", "app=changed"),
    ("etcd_deployment_type", "kubeadm"),
    ("etcd_external_endpoints", "['https://203.0.113.2:2379']"),
    ("etcd_version", "3.5.33"),
    ("containerd_version", "2.2.3"),
    ("container_manager", "crio"),
    ("crio_version", "1.36.2"),
    ("cri_dockerd_version", "0.3.25"),
    ("skopeo_version", "1.16.0"),
    ("crio_runtimes", "[{name: crun, path: /usr/bin/crun, type: oci, root: /run/crun}]"),
    ("crio_default_runtime", "runc"),
    ("crio_default_capabilities", "[DAC_OVERRIDE]"),
    ("crio_additional_mounts", "['/own:/run/own']"),
    ("crio_registries", "[{location: quay.io, mirrors: [{location: mirror.example.com}]}]"),
    ("crio_registry_auth", "[{registry: quay.io, username: user, password: dummy}]"),
    ("runc_version", "1.3.4"),
    ("cni_version", "1.8.0"),
    ("crictl_version", "1.35.0"),
    ("nerdctl_version", "2.2.2"),
    ("etcd_supported_versions", "{'1.36': 3.5.33}"),
    ("coredns_supported_versions", "{'1.36': 1.12.0}"),
    ("pod_infra_supported_versions", "{'1.36': '3.9'}"),
    ("image_arch", "arm64"),
    ("host_architecture", "arm64"),
    ("skydns_server", "10.233.0.10"),
    ("kube_proxy_mode", "nftables"),
    ("kube_encrypt_token", "abcdefghijklmnopqrstuvwxyz012345"),
    ("kube_override_hostname", "'{{ inventory_hostname }}-changed'"),
    ("etcd_extra_vars", "{ETCD_CHANGED: changed}"),
    ("additional_sysctl", "[{name: vm.swappiness, value: 7}]"),
    ("containerd_registries_mirrors", "[{prefix: quay.io, mirrors: [{host: 'https://mirror.example.com'}]}]"),
    ("containerd_registry_auth", "[{registry: quay.io, username: user, password: dummy}]"),
    ("containerd_additional_runtimes", "[{name: crun, type: io.containerd.runc.v2, engine: '', options: {SystemdCgroup: 'true'}}]"),
    ("containerd_default_runtime", "crun"),
    ("loadbalancer_apiserver", "{address: 203.0.113.1, port: 8443}"),
    ("kube_network_plugin", "flannel"),
    ("resolvconf_mode", "host_resolvconf"),
    ("skydns_server_secondary", "10.233.0.10"),
    ("enable_nodelocaldns", "true"),
    ("enable_dns_autoscaler", "true"),
    ("nodelocaldns_ip", "169.254.20.10"),
    ("upstream_dns_servers", "[203.0.113.1]"),
    ("coredns_external_zones", "[{zones: [example.com], nameservers: [203.0.113.1]}]"),
    ("nodelocaldns_external_zones", "[{zones: [example.com], nameservers: [203.0.113.1]}]"),
    ("loadbalancer_apiserver_localhost", "false"),
    ("audit_log_path", "/var/log/changed/audit.log"),
    ("audit_webhook_mode", "blocking"),
    ("kube_oidc_ca_cert", "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0t"),
    ("kube_webhook_token_auth_ca_data", "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0t"),
    ("kube_apiserver_authentication_config_anonymous", "{enabled: true, conditions: [{path: /livez}, {path: /readyz}]}"),
    ("kube_apiserver_authorization_config_authorizers", "[{type: RBAC, name: rbac}, {type: Node, name: node}]"),
    ("authorization_modes", "[RBAC, Node]"),
    ("kube_apiserver_admission_event_rate_limits", "{other: {type: User, qps: 2, burst: 2}}"),
    ("kube_pod_security_default_audit", "baseline"),
    ("kube_pod_security_default_warn", "baseline"),
    ("kube_pod_security_exemptions_namespaces", "[kube-system, changed]"),
    ("apiserver_extra_volumes", "[{name: own, hostPath: /own, mountPath: /own}]"),
    ("controller_manager_extra_volumes", "[{name: own, hostPath: /own, mountPath: /own}]"),
    ("scheduler_extra_volumes", "[{name: own, hostPath: /own, mountPath: /own}]"),
    ("kubeadm_patches", "[{target: kube-scheduler, patch: {metadata: {labels: {a: b}}}}]"),
    ("calico_version", "3.31.6"),
    ("flannel_version", "0.28.3"),
    ("metallb_version", "0.15.2"),
    ("local_path_provisioner_version", "0.0.31"),
    ("prometheus_operator_crds_version", "0.88.0"),
    ("gateway_api_version", "1.4.1"),
    ("cilium_version", "1.19.2"),
    ("kube_router_version", "2.1.0"),
    ("multus_version", "4.2.1"),
    ("argocd_version", "2.14.20"),
    ("cert_manager_version", "1.16.0"),
    ("metrics_server_version", "0.8.0"),
    ("cilium_pool_cidr", "10.233.64.0/19"),
    ("cilium_pool_mask_size", "25"),
    ("cilium_tunnel_mode", "geneve"),
    ("cilium_enable_hubble_ui", "false"),
    ("helm_version", "3.18.3"),
    ("cloud_provider", "external"),
    ("external_cloud_provider", "openstack"),
    ("external_openstack_lbaas_enabled", "false"),
    ("kube_vip_version", "1.0.2"),
    ("kube_vip_address", "192.0.2.101"),
    ("kube_vip_cidr", "24"),
    ("kube_vip_arp_enabled", "false"),
    ("kube_vip_bgp_enabled", "false"),
    ("kube_vip_controlplane_enabled", "false"),
    ("kube_vip_services_enabled", "false"),
    ("kube_vip_leader_election_enabled", "false"),
    ("kube_vip_bgppeers", "['203.0.113.2:65001::false']"),
    ("calico_network_backend", "bird"),
    ("calico_pool_cidr", "10.233.64.0/19"),
    ("ipv6_stack", "true"),
    ("ntp_package", "chrony"),
    ("peer_with_calico_rr", "true"),
    ("kube_service_addresses_ipv6", "'fd00:1::/112'"),
    ("kube_pods_subnet_ipv6", "'fd00:2::/112'"),
    ("calico_pool_cidr_ipv6", "'fd85:ee78:d8a6:8607::1:0/113'"),
    ("cilium_pool_cidr_ipv6", "'fd85:ee78:d8a6:8607::1:0/113'"),
    ("cilium_pool_mask_size_ipv6", "121"),
    ("cilium_native_routing_cidr_ipv6", "'fd00::/8'"),
    ("ip6", "'2001:db8:1::{{ inventory_hostname[4:] }}'"),
    ("access_ip6", "'2001:db8:2::{{ inventory_hostname[4:] }}'"),
    ("peers", "[{router_id: 203.0.113.2, as: 65000}]"),
    ("metallb_config", "{address_pools: {a: {ip_range: [203.0.113.0/28]}}, layer2: [a]}"),
    ("metallb_speaker_enabled", "false"),
    ("dns_prevent_single_point_failure", "false"),
    ("addon_charts", "[{name: own, chart: 'oci://registry.example.com/own'}]"),
    ("addon_manifests", concat!("[", env!("CARGO_MANIFEST_DIR"), "/tests/catalogue/object.yml]")),
    ("custom_cni_manifests", concat!("[", env!("CARGO_MANIFEST_DIR"), "/tests/catalogue/object.yml]")),
];

/// Settings that matter only together with others, by name or by the start of it. The first that fits counts.
/// The switch of a setting's feature comes on top.
#[rustfmt::skip]
const CONTEXTS: &[(&str, &str)] = &[
    ("etcd_external_*", "etcd_external_endpoints: ['https://203.0.113.1:2379']"),
    ("etcd_backup_dir", "etcd_backup_calendar: daily"),
    ("etcd_backup_keep", "etcd_backup_calendar: daily"),
    ("auto_renew_certificates_systemd_calendar", "auto_renew_certificates: true"),
    ("artifacts_dir", "kubeconfig_localhost: true"),
    ("kubeconfig_localhost_ansible_host", "kubeconfig_localhost: true\nartifacts_dir: /artifacts"),
    ("no_proxy", "http_proxy: http://proxy.example.com:3128"),
    ("additional_no_proxy", "http_proxy: http://proxy.example.com:3128"),
    ("additional_no_proxy_list", "http_proxy: http://proxy.example.com:3128"),
    ("no_proxy_exclude_workers", "http_proxy: http://proxy.example.com:3128"),
    ("skip_http_proxy_on_os_packages", "http_proxy: http://proxy.example.com:3128"),
    ("system_upgrade_reboot", "system_upgrade: true"),
    ("drain_fallback_grace_period", "drain_fallback_enabled: true"),
    ("drain_fallback_timeout", "drain_fallback_enabled: true"),
    ("drain_fallback_retries", "drain_fallback_enabled: true"),
    ("drain_fallback_retry_delay_seconds", "drain_fallback_enabled: true\ndrain_fallback_retries: 1"),
    ("kube_encrypt_token", "kube_encrypt_secret_data: true"),
    ("kube_encryption_algorithm", "kube_encrypt_secret_data: true"),
    ("kube_encryption_resources", "kube_encrypt_secret_data: true"),
    ("kubelet_swap_behavior", "kubelet_fail_swap_on: false"),
    ("haproxy_*", "loadbalancer_apiserver_type: haproxy"),
    ("apiserver_loadbalancer_domain_name", "loadbalancer_apiserver: {address: 203.0.113.1}"),
    ("containerd_default_runtime", "containerd_additional_runtimes: [{name: crun, type: io.containerd.runc.v2}]"),
    ("containerd_static_archive_checksums", "containerd_static_binary: true"),
    ("storage_googleapis_url", "container_manager: crio"),
    ("cri_dockerd_archive_checksums", "container_manager: docker"),
    ("ipv4_stack", "ipv6_stack: true\nenable_nodelocaldns: false\nip6: 2001:db8::{{ inventory_hostname[4:] }}"),
    ("crio_archive_checksums", "container_manager: crio"),
    ("skopeo_binary_checksums", "container_manager: crio"),
    ("crio_default_runtime", "runc_enabled: true"),
    ("crio_remap_user", "crio_remap_enable: true"),
    ("crio_sub*", "crio_remap_enable: true"),
    ("kubelet_secure_addresses", "kubelet_systemd_hardening: true"),
    ("quay_image_repo", "kube_network_plugin: calico"),
    ("get_helm_url", "helm_enabled: true"),
    ("helm_archive_checksums", "helm_enabled: true"),
    ("kube_proxy_remove", "kube_network_plugin: cni"),
    ("skydns_server_secondary", "dns_mode: coredns_dual"),
    ("coredns_pod_disruption_budget_max_unavailable", "coredns_pod_disruption_budget: true"),
    ("coredns_k8s_external_zone", "enable_coredns_k8s_external: true"),
    ("dns_upstream_forward_extra_opts", "upstream_dns_servers: [203.0.113.1]"),
    ("remove_default_searchdomains", "searchdomains: [example.com]"),
    ("kubernetes_audit_webhook", "audit_webhook_server_url: https://audit.example.com"),
    ("audit_webhook_*", "kubernetes_audit_webhook: true\naudit_webhook_server_url: https://audit.example.com"),
    ("audit_*", "kubernetes_audit: true"),
    ("kube_oidc_auth", "kube_oidc_url: https://id.example.com\nkube_oidc_client_id: own"),
    ("kube_oidc_*", "kube_oidc_auth: true\nkube_oidc_url: https://id.example.com\nkube_oidc_client_id: own\nkube_oidc_ca_file: /etc/id.pem"),
    ("kube_webhook_token_auth", "kube_webhook_token_auth_url: https://id.example.com"),
    ("kube_webhook_token_auth_*", "kube_webhook_token_auth: true\nkube_webhook_token_auth_url: https://id.example.com"),
    ("kube_webhook_authorization", "kube_apiserver_use_authorization_config_file: true\nkube_webhook_authorization_url: https://id.example.com"),
    ("kube_webhook_authorization_*", "kube_webhook_authorization: true\nauthorization_modes: [Node, RBAC, Webhook]\nkube_webhook_authorization_url: https://id.example.com"),
    ("kube_apiserver_authentication_config_*", "kube_apiserver_use_authentication_config_file: true"),
    ("kube_apiserver_authorization_config_*", "kube_apiserver_use_authorization_config_file: true"),
    ("kube_apiserver_admission_control_config_file", ""),
    ("kube_pod_security_use_default", "kube_apiserver_admission_control_config_file: true\nkube_apiserver_enable_admission_plugins: [PodSecurity]"),
    ("kube_apiserver_admission_*", ADMISSION),
    ("kube_pod_security_*", ADMISSION),
    ("kube_resource_quota_*", ADMISSION),
    ("calico_version", "calico_manifest_checksum: sha256:abababababababababababababababababababababababababababababababab"),
    ("flannel_version", "flannel_manifest_checksum: sha256:abababababababababababababababababababababababababababababababab"),
    ("metallb_version", "metallb_manifest_checksum: sha256:abababababababababababababababababababababababababababababababab"),
    ("local_path_provisioner_version", "local_path_provisioner_manifest_checksum: sha256:abababababababababababababababababababababababababababababababab"),
    ("cilium_version", "cilium_chart_checksum: sha256:abababababababababababababababababababababababababababababababab"),
    ("kube_router_version", "kube_router_manifest_checksum: sha256:abababababababababababababababababababababababababababababababab"),
    ("multus_version", "multus_manifest_checksum: sha256:abababababababababababababababababababababababababababababababab"),
    ("cilium_tunnel_mode", "cilium_native_routing_cidr: 10.233.64.0/18"),
    ("cilium_encryption_enabled", "cilium_encryption_type: wireguard"),
    ("cilium_enable_hubble_ui", "cilium_enable_hubble: true"),
    ("cilium_gateway_api_enabled", "cilium_kube_proxy_replacement: true"),
    ("kube_router_metrics_*", "kube_router_enable_metrics: true"),
    ("metrics_server_host_network", "metrics_server_container_port: 4443"),
    ("github_image_repo", "kube_network_plugin_multus: true"),
    ("calico_ipip_mode", "calico_network_backend: bird\ncalico_vxlan_mode: Never"),
    ("calico_vxlan_mode", "calico_network_backend: bird"),
    ("peer_with_router", "calico_network_backend: bird\npeers: [{router_id: 203.0.113.1, as: 65000}]"),
    ("peers", BGP),
    ("local_as", BGP),
    ("peer_with_calico_rr", "calico_network_backend: bird\ncluster_id: 1.0.0.1"),
    ("cluster_id", REFLECTORS),
    ("calico_rr_id", REFLECTORS),
    ("calico_group_id", REFLECTORS),
    ("ntp_enabled", ""),
    ("ntp_manage_config", "ntp_enabled: true"),
    ("ntp_interfaces", "ntp_enabled: true\nntp_manage_config: true\nntp_filter_interface: true"),
    ("ntp_*", "ntp_enabled: true\nntp_manage_config: true\nntp_interfaces: [listen eth0]"),
    ("ip6", "ipv6_stack: true"),
    ("access_ip6", "ipv6_stack: true\nip6: '2001:db8:1::{{ inventory_hostname[4:] }}'"),
    ("calico_vxlan_mode_ipv6", "calico_network_backend: bird"),
    ("cloud_provider", "external_cloud_provider: manual"),
    ("external_openstack_username", LOGIN),
    ("external_openstack_password", LOGIN),
    ("external_openstack_domain_id", LOGIN),
    ("external_*", CREDENTIAL),
    ("kube_vip_*", VIP),
    ("typha_enabled", ""),
    ("typha_*", "typha_enabled: true"),
    ("calico_typha_*", "typha_enabled: true"),
    ("kube_network_plugin", "custom_cni_chart_ref: 'oci://registry.example.com/own'"),
    ("custom_cni_*", "custom_cni_chart_ref: 'oci://registry.example.com/own'"),
];
const ADMISSION: &str = "kube_apiserver_admission_control_config_file: true
kube_apiserver_enable_admission_plugins: [PodSecurity, ResourceQuota, PodNodeSelector, EventRateLimit]
kube_apiserver_admission_event_rate_limits: {one: {type: User, qps: 1, burst: 1}}
kube_pod_security_use_default: true";
const CREDENTIAL: &str = "external_openstack_auth_url: https://keystone.example.com
external_openstack_region: one
external_openstack_application_credential_id: id
external_openstack_application_credential_secret: dummy";
const LOGIN: &str = "external_openstack_auth_url: https://keystone.example.com
external_openstack_region: one
external_openstack_username: user
external_openstack_password: dummy
external_openstack_tenant_id: id
external_openstack_domain_id: id";
const VIP: &str = "kube_vip_controlplane_enabled: true
kube_vip_services_enabled: true
kube_vip_address: 192.0.2.100
kube_vip_arp_enabled: true
kube_vip_bgp_enabled: true
kube_vip_bgp_peeraddress: 192.0.2.1";
const REFLECTORS: &str = "kube_network_plugin: calico
calico_network_backend: bird
peer_with_calico_rr: true
cluster_id: 1.0.0.1";
const BGP: &str = "kube_network_plugin: calico
calico_network_backend: bird
peer_with_router: true
peers: [{router_id: 203.0.113.1, as: 65000}]";

/// The lines without which the setting has no effect. Its own comes after them, and wins.
fn context(name: &str) -> String {
    let fits = |key: &str| key.strip_suffix('*').map_or(key == name, |start| name.starts_with(start));
    let has_it = |entries: &[Entry]| entries.iter().any(|entry| entry.name == name);
    let feature = features::FEATURES
        .iter()
        .chain([&features::CRIO, &features::DOCKER])
        .find(|feature| has_it(feature.entries));
    let feature = feature.or(features::named("kube_vip").filter(|_| has_it(vip::HostVipSettings::ENTRIES)));
    let own = CONTEXTS.iter().find(|(key, _)| fits(key)).map(|(_, text)| *text);
    feature
        .map(|feature| feature.switch)
        .into_iter()
        .chain(own)
        .flat_map(str::lines)
        .map(|line| format!("{line}\n"))
        .collect()
}

fn with_line(context: &str, name: &str, value: &str) -> String {
    let others = context.lines().filter(|line| line.split(':').next() != Some(name));
    others.map(String::from).chain([format!("{name}: {value}\n")]).collect::<Vec<_>>().join("\n")
}

fn listed(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    table.iter().find(|(key, _)| *key == name).map(|(_, text)| *text)
}

fn digest() -> String {
    format!("sha256:{}", "ab".repeat(32))
}

/// A value of this shape that is no default.
fn sample(shape: &Shape) -> Value {
    // Each host gets an address of its own.
    let address = "203.0.113.{{ inventory_hostname[4:] }}";
    let texts = [
        (Url::SHAPE, "https://changed.example.com"),
        (HostPath::SHAPE, "/changed"),
        (Digest::SHAPE, &digest()),
        (Duration::SHAPE, "37s"),
        (Ipv4Addr::SHAPE, address),
        (IpAddr::SHAPE, "203.0.113.1"),
        (Ipv4Net::SHAPE, "10.7.0.0/16"),
        (Peers::SHAPE, "203.0.113.0/28"),
        (PortRange::SHAPE, "31000-31999"),
        (FeatureGate::SHAPE, "Changed=true"),
        (Taint::SHAPE, "changed=true:NoSchedule"),
        (Toml::SHAPE, "changed = true"),
    ];
    match shape {
        Shape::Boolean => true.into(),
        Shape::Integer => 7001.into(),
        Shape::Choice(words) => words[words.len() - 1].into(),
        Shape::List(item) => json!([sample(item)]),
        Shape::Map(item) => json!({"changed": sample(item)}),
        Shape::Record(keys) => keys.iter().map(|key| (*key, "changed")).collect(),
        Shape::Text(_) | Shape::Any => {
            texts.iter().find(|(other, _)| other == shape).map_or("changed", |(_, text)| text).into()
        }
    }
}

/// The setting's pinned table, with another digest for every version.
fn other_digests(name: &str) -> Option<Value> {
    let (_, pinned) =
        defaults().into_iter().find(|(other, _)| *other == name && name.ends_with("_checksums"))?;
    let mut table: Value = serde_json::from_str(pinned).unwrap();
    table["amd64"].as_object_mut().unwrap().values_mut().for_each(|pinned| *pinned = digest().into());
    Some(table)
}

fn changed(entry: &Entry) -> String {
    let default = entry.default.unwrap_or_default();
    match (listed(VALUES, entry.name), entry.shape, default.parse::<i64>()) {
        (Some(value), ..) => value.to_owned(),
        (_, Shape::Boolean, _) => (default != "true").to_string(),
        (_, Shape::Integer, Ok(number)) => (number + 1).to_string(),
        _ => other_digests(entry.name).unwrap_or_else(|| sample(&entry.shape)).to_string(),
    }
}

#[test]
fn every_honoured_variable_changes_the_plan() {
    std::thread::scope(|scope| {
        [0, 1].map(|half| scope.spawn(move || half_changes_the_plan(half))).map(|half| half.join().unwrap())
    });
}

fn half_changes_the_plan(half: usize) {
    let usual = plan("").unwrap();
    assert!(usual == plan("").unwrap(), "plans differ by chance");
    let mut faults = Vec::new();
    let mut plans = std::collections::HashMap::from([(String::new(), usual)]);
    for entry in honoured().skip(half).step_by(2) {
        let (context, line) = (context(entry.name), format!("{}: {}", entry.name, changed(entry)));
        let before = plans.entry(context.clone()).or_insert_with(|| plan(&context).unwrap());
        let variables = with_line(&context, entry.name, &changed(entry));
        match plan(&variables) {
            Ok(after) if after != *before => {}
            Ok(_) if later_plans(&variables) != later_plans(&context) => {}
            Ok(_) => faults.push(format!("{line} changes nothing")),
            Err(findings) => faults.push(format!("{line} is refused: {}", findings[0].message)),
        }
    }
    assert!(faults.is_empty(), "give these an effect, or an entry in VALUES or CONTEXTS: {faults:#?}");
}

#[test]
fn each_choice_has_a_plan_of_its_own_or_is_refused_by_name() {
    for entry in honoured() {
        let Shape::Choice(words) = entry.shape else { continue };
        let mut plans = Vec::new();
        for word in words {
            let variables = with_line(&context(entry.name), entry.name, &format!("'{word}'"));
            match plan(&variables) {
                Ok(plan) => {
                    let plan = (plan, later_plans(&variables));
                    assert!(!plans.contains(&plan), "{}: {word} does what another choice does", entry.name);
                    plans.push(plan);
                }
                Err(findings) => assert!(findings[0].message.starts_with(entry.name), "{findings:?}"),
            }
        }
        assert!(plans.len() > 1, "{}", entry.name);
    }
}

#[test]
fn the_tables_name_only_settings() {
    for (name, _) in VALUES.iter().chain(CONTEXTS) {
        assert!(honoured().any(|entry| entry.name.starts_with(name.trim_end_matches('*'))), "{name}");
    }
}
