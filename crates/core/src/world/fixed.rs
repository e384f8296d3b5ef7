//! Which settings a component cannot change once it has started.

use super::records::Fixed;
use crate::spec::{Host, Spec};

impl Fixed {
    fn of<const N: usize>(settings: [(&str, String); N]) -> Fixed {
        Fixed { settings: settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect() }
    }

    pub fn etcd(host: &Host) -> Fixed {
        Fixed::of([
            (host.address_variables()[1], host.access_ip.to_string()),
            ("bin_dir", host.settings.bin_dir.to_string()),
            ("etcd_data_dir", host.settings.etcd_data_dir.to_string()),
            ("etcd_version", host.settings.etcd_version.to_string()),
        ])
    }

    pub fn node(spec: &Spec, host: &Host) -> Fixed {
        let cluster = &spec.cluster;
        let mut fixed = Fixed::of([
            ("bin_dir", host.settings.bin_dir.to_string()),
            ("cloud_provider", spec.addons.cloud_provider.word().to_owned()),
            ("dns_domain", cluster.dns_domain.to_string()),
            (host.address_variables()[0], host.ip.to_string()),
            ("ipv4_stack", cluster.ipv4_stack.to_string()),
            ("ipv6_stack", cluster.ipv6_stack.to_string()),
            ("kube_apiserver_port", cluster.kube_apiserver_port.to_string()),
            (
                "kube_asymmetric_encryption_algorithm",
                cluster.kube_asymmetric_encryption_algorithm.word().to_owned(),
            ),
            ("kube_control_plane", host.control_plane.to_string()),
            ("kube_network_plugin", cluster.kube_network_plugin.word().to_owned()),
            ("kube_override_hostname", host.node_name.clone()),
            ("kube_proxy_mode", spec.proxy.kube_proxy_mode.word().to_owned()),
            ("kube_proxy_remove", (!spec.has_proxy()).to_string()),
            ("kube_version", cluster.kube_version.to_string()),
            ("loadbalancer_apiserver_localhost", cluster.loadbalancer_apiserver_localhost.to_string()),
            ("loadbalancer_apiserver_type", cluster.loadbalancer_apiserver_type.word().to_owned()),
            ("loadbalancer_apiserver_port", cluster.loadbalancer_apiserver_port.to_string()),
            ("skydns_server", cluster.skydns_server.to_string()),
        ]);
        let runtime = match (&host.crio, &host.docker) {
            (_, Some(docker)) => Fixed::of([("docker_daemon_graph", docker.docker_daemon_graph.to_string())]),
            (Some(crio), _) => Fixed::of([
                ("crio_default_runtime", crio.crio_default_runtime.to_string()),
                // CRI-O would lose the containers that are noted there.
                (
                    "the default runtime's root in crio_runtimes",
                    crio.default_handler().map(|own| own.root.to_string()).unwrap_or_default(),
                ),
                ("crio_libexec_dir", crio.crio_libexec_dir.to_string()),
                ("crio_root", crio.crio_root.to_string()),
                ("crio_storage_driver", crio.storage_driver().to_owned()),
            ]),
            _ => Fixed::of([
                ("containerd_storage_dir", host.settings.containerd_storage_dir.to_string()),
                ("containerd_snapshotter", host.settings.containerd_snapshotter.to_string()),
            ]),
        };
        fixed.settings.extend(runtime.settings);
        if spec.has_ipv4() {
            let ranges = Fixed::of([
                ("kube_network_node_prefix", cluster.kube_network_node_prefix.to_string()),
                ("kube_pods_subnet", cluster.kube_pods_subnet.to_string()),
                ("kube_service_addresses", cluster.kube_service_addresses.to_string()),
            ]);
            fixed.settings.extend(ranges.settings);
        }
        if let Some(ipv6) = &spec.features.ipv6 {
            let ranges = Fixed::of([
                ("kube_network_node_prefix_ipv6", ipv6.kube_network_node_prefix_ipv6.to_string()),
                ("kube_pods_subnet_ipv6", ipv6.kube_pods_subnet_ipv6.to_string()),
                ("kube_service_addresses_ipv6", ipv6.kube_service_addresses_ipv6.to_string()),
            ]);
            fixed.settings.extend(ranges.settings);
            fixed.settings.extend(host.ipv6.map(|own| ("ip6".into(), own.ip.to_string())));
            if let Some(calico) = spec.features.calico_ipv6.as_ref().filter(|_| !spec.inherited.network) {
                let pool = Fixed::of([
                    ("calico_pool_blocksize_ipv6", calico.calico_pool_blocksize_ipv6.to_string()),
                    (
                        "calico_pool_cidr_ipv6",
                        calico.calico_pool_cidr_ipv6.unwrap_or(ipv6.kube_pods_subnet_ipv6).to_string(),
                    ),
                ]);
                fixed.settings.extend(pool.settings);
            }
            if let Some(cilium) = spec.features.cilium_ipv6.as_ref().filter(|_| !spec.inherited.network) {
                let prefix = cilium.cilium_pool_mask_size_ipv6.unwrap_or(ipv6.kube_network_node_prefix_ipv6);
                let pool = Fixed::of([
                    (
                        "cilium_pool_cidr_ipv6",
                        cilium.cilium_pool_cidr_ipv6.unwrap_or(ipv6.kube_pods_subnet_ipv6).to_string(),
                    ),
                    ("cilium_pool_mask_size_ipv6", prefix.to_string()),
                ]);
                fixed.settings.extend(pool.settings);
            }
        }
        // Another installer's Calico is left as it is, whatever the inventory says of it.
        if let Some(calico) = spec.features.calico.as_ref().filter(|_| !spec.inherited.network) {
            let pool = Fixed::of([
                ("calico_ipam_host_local", calico.calico_ipam_host_local.to_string()),
                ("calico_pool_blocksize", calico.calico_pool_blocksize.to_string()),
                ("calico_pool_cidr", calico.calico_pool_cidr.unwrap_or(cluster.kube_pods_subnet).to_string()),
                ("calico_pool_name", calico.calico_pool_name.to_string()),
            ]);
            fixed.settings.extend(pool.settings);
        }
        if let Some(flannel) = spec.features.flannel.as_ref().filter(|_| !spec.inherited.network) {
            let tunnel = Fixed::of([
                ("flannel_backend_type", flannel.flannel_backend_type.word().to_owned()),
                ("flannel_vxlan_port", flannel.flannel_vxlan_port.to_string()),
                ("flannel_vxlan_vni", flannel.flannel_vxlan_vni.to_string()),
            ]);
            fixed.settings.extend(tunnel.settings);
        }
        if let Some(cilium) = spec.features.cilium.as_ref().filter(|_| !spec.inherited.network) {
            let prefix = cilium.cilium_pool_mask_size.unwrap_or(cluster.kube_network_node_prefix);
            let pool = Fixed::of([
                ("cilium_ipam_mode", cilium.cilium_ipam_mode.word().to_owned()),
                ("cilium_pool_cidr", cilium.cilium_pool_cidr.unwrap_or(cluster.kube_pods_subnet).to_string()),
                ("cilium_pool_mask_size", prefix.to_string()),
            ]);
            fixed.settings.extend(pool.settings);
        }
        let cache = spec.features.nodelocaldns.iter();
        fixed.settings.extend(cache.map(|own| ("nodelocaldns_ip".into(), own.nodelocaldns_ip.to_string())));
        fixed
    }
}
