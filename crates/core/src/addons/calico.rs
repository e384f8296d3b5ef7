//! Calico, and Canal, which is Calico's policy over Flannel's tunnel.

use serde_json::{Value, json};

use super::{
    Addon, DAEMONS, Edit, NETWORK, Stage, image, in_system, manifest, node_address, pruned, reflectors,
};
use crate::settings::ProxyMode;
use crate::settings::networks::{
    BgpPeer, CalicoBackend, CalicoRelease, CalicoSettings, Encapsulation, PeerScope,
};
use crate::spec::Spec;
use crate::world::World;

const NODE: &str = "calico-node";
const CONTROLLERS: &str = "calico-kube-controllers";

fn release(spec: &Spec, name: &str, release: &CalicoRelease, daemon: &'static str) -> Addon {
    let images = [
        ("calico/node", image(&release.calico_node_image_repo, &release.calico_node_image_tag)),
        ("calico/cni", image(&release.calico_cni_image_repo, &release.calico_cni_image_tag)),
        (
            "calico/kube-controllers",
            image(&release.calico_policy_image_repo, &release.calico_policy_image_tag),
        ),
    ];
    let resources = json!({"resources": {
        "requests": {"cpu": release.calico_policy_controller_cpu_requests, "memory": release.calico_policy_controller_memory_requests},
        "limits": {"cpu": release.calico_policy_controller_cpu_limit, "memory": release.calico_policy_controller_memory_limit},
    }});
    let images = images.map(|(of, to)| Edit::new_image(of, to, spec.cluster.k8s_image_pull_policy));
    let variables = ["calico_version", "calico_manifest_checksum"];
    Addon {
        name: NETWORK.into(),
        title: format!("{name} {}", release.calico_version),
        stage: Stage::Network,
        source: manifest(&release.calico_manifest_url, &release.calico_manifest_checksum, variables),
        edits: images
            .into_iter()
            .chain([Edit::container("Deployment", CONTROLLERS, CONTROLLERS, resources)])
            .collect(),
        sign: Some((DAEMONS, daemon)),
        ..Addon::default()
    }
}

pub(super) fn canal(spec: &Spec) -> Option<Addon> {
    let (canal, cluster) = (spec.features.canal.as_ref()?, &spec.cluster);
    let mut addon = release(spec, "Canal", spec.features.calico_release.as_ref()?, "canal");
    let data = json!({"canal_iface": canal.canal_iface, "masquerade": canal.canal_masquerade.to_string()});
    let link = match &canal.canal_iface {
        Some(link) => json!({"name": "FLANNELD_IFACE", "value": link}),
        None => node_address("FLANNELD_IFACE"),
    };
    // The manifest's flag would win over its own ConfigMap.
    let flannel = json!({"command": ["/opt/bin/flanneld", "--kube-subnet-mgr"], "env": [link]});
    addon.edits.extend([
        Edit::new_image(
            "flannel/flannel",
            canal.canal_flannel_image.to_string(),
            cluster.k8s_image_pull_policy,
        ),
        Edit::Merge("ConfigMap", "canal-config", json!({"data": data})),
        Edit::Embedded {
            name: "canal-config",
            key: "net-conf.json",
            patch: json!({"Network": cluster.kube_pods_subnet}),
        },
        Edit::container("DaemonSet", "canal", "kube-flannel", flannel),
    ]);
    Some(addon)
}

pub(super) fn calico(spec: &Spec, world: &World) -> Option<Addon> {
    let c = spec.features.calico.as_ref()?;
    let mut addon = release(spec, "Calico", spec.features.calico_release.as_ref()?, NODE);
    let mtu = c.calico_veth_mtu.or(c.calico_mtu).unwrap_or(0).to_string();
    let data = json!({"calico_backend": c.calico_network_backend.word(), "veth_mtu": mtu});
    addon.edits.extend([
        Edit::Merge("ConfigMap", "calico-config", json!({"data": data})),
        Edit::Embedded { name: "calico-config", key: "cni_network_config", patch: cni_config(spec, c) },
        Edit::container("DaemonSet", NODE, NODE, node(spec, c)),
        // It would move a node off host-local at its next start, whatever the inventory says.
        Edit::DropInit(NODE, "upgrade-ipam"),
    ]);
    if c.calico_felix_prometheusmetricsenabled {
        addon.edits.push(Edit::scraped(NODE, c.calico_felix_prometheusmetricsport, "/metrics"));
    }
    if c.typha_enabled {
        let (to, policy) = (
            image(&c.calico_typha_image_repo, &c.calico_typha_image_tag),
            spec.cluster.k8s_image_pull_policy,
        );
        let least = c.typha_max_connections_lower_limit.to_string();
        let mut env = vec![json!({"name": "TYPHA_MAXCONNECTIONSLOWERLIMIT", "value": least})];
        env.extend(c.calico_ipam_host_local.then(|| json!({"name": "USE_POD_CIDR", "value": "true"})));
        addon.edits.extend([
            Edit::new_image("calico/typha", to, policy),
            Edit::Merge("Deployment", "calico-typha", json!({"spec": {"replicas": c.typha_replicas}})),
            Edit::container("Deployment", "calico-typha", "calico-typha", json!({"env": env})),
        ]);
    }
    addon.objects = spec
        .has_ipv4()
        .then(|| pool(spec, c))
        .into_iter()
        .chain([felix(spec, c), bgp(spec, c, world)])
        .chain(pool_ipv6(spec, c))
        .chain(peers(spec))
        .chain(reflectors::peerings(spec))
        .collect();
    if !spec.has_proxy() {
        // Without kube-proxy nothing leads to the Service `kubernetes` until Calico itself runs.
        let (server, port) = spec.common_server();
        addon.objects.push(json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": in_system("kubernetes-services-endpoint"),
            "data": {"KUBERNETES_SERVICE_HOST": server, "KUBERNETES_SERVICE_PORT": port.to_string()},
        }));
        let own_network = json!({"hostNetwork": true});
        let is_local = spec.cluster.loadbalancer_apiserver_localhost;
        // In a pod's own network the local balancer's address is the pod.
        addon.edits.extend(is_local.then(|| Edit::pod("Deployment", CONTROLLERS, own_network)));
        let from = json!({"envFrom": [{"configMapRef": {"name": "kubernetes-services-endpoint"}}]});
        addon.edits.push(Edit::container("Deployment", CONTROLLERS, CONTROLLERS, from));
    }
    Some(addon)
}

fn cni_config(spec: &Spec, c: &CalicoSettings) -> Value {
    let mut plugin = json!({"type": "calico"});
    if let Some(mtu) = c.calico_mtu {
        plugin["mtu"] = mtu.into();
    }
    match (c.calico_ipam_host_local, spec.cluster.ipv6_stack) {
        (false, false) => {}
        (false, true) => {
            let ipv4 = spec.has_ipv4().to_string();
            plugin["ipam"] = json!({"type": "calico-ipam", "assign_ipv4": ipv4, "assign_ipv6": "true"})
        }
        (true, false) => plugin["ipam"] = json!({"type": "host-local", "subnet": "usePodCidr"}),
        (true, true) if !spec.has_ipv4() => {
            plugin["ipam"] = json!({"type": "host-local", "subnet": "usePodCidrIPv6"})
        }
        (true, true) => {
            let ranges = json!([[{"subnet": "usePodCidr"}], [{"subnet": "usePodCidrIPv6"}]]);
            plugin["ipam"] = json!({"type": "host-local", "ranges": ranges});
        }
    }
    if c.calico_allow_ip_forwarding {
        plugin["container_settings"] = json!({"allow_ip_forwarding": true});
    }
    json!({"name": c.calico_cni_name, "plugins": [plugin, {"type": "bandwidth", "capabilities": {"bandwidth": true}}]})
}

fn node(spec: &Spec, c: &CalicoSettings) -> Value {
    let ports = spec.cluster.kube_apiserver_node_port_range;
    let is_ipvs = spec.proxy.kube_proxy_mode == ProxyMode::Ipvs;
    let (ipv4, ipv6) = (spec.has_ipv4(), spec.features.calico_ipv6.as_ref());
    let variables = [
        // The pool is an object of its own, so that it has the inventory's name and can change.
        ("NO_DEFAULT_POOLS", Some("true".into())),
        (
            "IP_AUTODETECTION_METHOD",
            ipv4.then(|| c.calico_ip_auto_method.clone().unwrap_or("can-reach=$(NODEIP)".into())),
        ),
        ("IP", (!ipv4).then(|| "none".into())),
        // BGP takes its id from the IPv4 address, where there is one.
        ("CALICO_ROUTER_ID", (!ipv4).then(|| "hash".into())),
        ("IP6", ipv6.map(|_| "autodetect".into())),
        (
            "IP6_AUTODETECTION_METHOD",
            ipv6.map(|own| own.calico_ip6_auto_method.clone().unwrap_or("kubernetes-internal-ip".into())),
        ),
        ("FELIX_IPV6SUPPORT", ipv6.map(|_| "true".into())),
        ("USE_POD_CIDR", c.calico_ipam_host_local.then(|| "true".into())),
        ("FELIX_VXLANVNI", Some(c.calico_vxlan_vni.to_string())),
        ("FELIX_VXLANPORT", Some(c.calico_vxlan_port.to_string())),
        ("FELIX_DEFAULTENDPOINTTOHOSTACTION", Some(c.calico_endpoint_to_host_action.to_string())),
        ("FELIX_KUBENODEPORTRANGES", is_ipvs.then(|| format!("{}:{}", ports.0, ports.1))),
        ("FELIX_IPTABLESBACKEND", Some(c.calico_iptables_backend.to_string())),
        ("FELIX_NFTABLESMODE", Some(c.calico_nftable_mode.to_string())),
        ("FELIX_CHAININSERTMODE", Some(c.calico_felix_chaininsertmode.to_string())),
        ("FELIX_LOGSEVERITYSCREEN", Some(c.calico_loglevel.to_string())),
        ("FELIX_USAGEREPORTINGENABLED", Some(c.calico_usage_reporting.to_string())),
        ("FELIX_PROMETHEUSMETRICSENABLED", Some(c.calico_felix_prometheusmetricsenabled.to_string())),
        ("FELIX_PROMETHEUSMETRICSPORT", Some(c.calico_felix_prometheusmetricsport.to_string())),
        ("FELIX_MTUIFACEPATTERN", c.calico_felix_mtu_iface_pattern.clone()),
    ];
    let own = variables.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let all = own.chain(c.calico_node_extra_envs.iter().map(|(name, value)| (name.as_str(), value.clone())));
    let env = [node_address("NODEIP")]
        .into_iter()
        .chain(all.map(|(name, value)| json!({"name": name, "value": value})));
    let probe = |what: &str| {
        let bird = (c.calico_network_backend == CalicoBackend::Bird).then(|| format!("-bird-{what}"));
        let command = ["/bin/calico-node".to_owned(), format!("-felix-{what}")].into_iter().chain(bird);
        json!({"exec": {"command": Value::from_iter(command)}, "failureThreshold": 6})
    };
    json!({
        "env": Value::from_iter(env),
        "livenessProbe": probe("live"),
        "readinessProbe": probe("ready"),
        "resources": {
            "requests": {"cpu": c.calico_node_cpu_requests, "memory": c.calico_node_memory_requests},
            "limits": {"cpu": Some(&c.calico_node_cpu_limit).filter(|limit| &***limit != "0"), "memory": c.calico_node_memory_limit},
        },
    })
}

/// As Calico stores it, which is what calicoctl would write.
pub(super) fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "crd.projectcalico.org/v1", "kind": kind, "metadata": {"name": name}, "spec": pruned(spec)})
}

fn pool(spec: &Spec, c: &CalicoSettings) -> Value {
    let fields = json!({
        "cidr": c.calico_pool_cidr.unwrap_or(spec.cluster.kube_pods_subnet),
        "blockSize": c.calico_pool_blocksize,
        "ipipMode": c.calico_ipip_mode.word(),
        "vxlanMode": c.calico_vxlan_mode.word(),
        "natOutgoing": c.nat_outgoing,
        "nodeSelector": "all()",
        "allowedUses": ["Workload", "Tunnel"],
    });
    resource("IPPool", &c.calico_pool_name, fields)
}

fn pool_ipv6(spec: &Spec, c: &CalicoSettings) -> Option<Value> {
    let (ranges, own) = (spec.features.ipv6.as_ref()?, spec.features.calico_ipv6.as_ref()?);
    let fields = json!({
        "cidr": own.calico_pool_cidr_ipv6.unwrap_or(ranges.kube_pods_subnet_ipv6),
        "blockSize": own.calico_pool_blocksize_ipv6,
        "ipipMode": "Never",
        "vxlanMode": own.calico_vxlan_mode_ipv6.word(),
        "natOutgoing": own.nat_outgoing_ipv6,
        "nodeSelector": "all()",
        "allowedUses": ["Workload", "Tunnel"],
    });
    Some(resource("IPPool", &format!("{}-ipv6", c.calico_pool_name), fields))
}

fn felix(spec: &Spec, c: &CalicoSettings) -> Value {
    let ipv6 = spec.features.calico_ipv6.as_ref().map(|own| own.calico_vxlan_mode_ipv6);
    let mut vxlan = spec.has_ipv4().then_some(c.calico_vxlan_mode).into_iter().chain(ipv6);
    let fields = json!({
        "ipipEnabled": spec.has_ipv4() && c.calico_ipip_mode != Encapsulation::Never,
        "vxlanEnabled": vxlan.any(|mode| mode != Encapsulation::Never),
        "wireguardEnabled": spec.has_ipv4() && c.calico_wireguard_enabled,
        "wireguardEnabledV6": spec.cluster.ipv6_stack.then_some(c.calico_wireguard_enabled),
        "bpfEnabled": c.calico_bpf_enabled,
        "bpfExternalServiceMode": c.calico_bpf_service_mode,
        "reportingInterval": "0s",
    });
    resource("FelixConfiguration", "default", fields)
}

fn bgp(spec: &Spec, c: &CalicoSettings, world: &World) -> Value {
    let ranges =
        |ranges: &[crate::settings::Word]| Value::from_iter(ranges.iter().map(|cidr| json!({"cidr": cidr})));
    let services = spec.service_ranges().into_iter().map(|cidr| json!({"cidr": cidr}));
    let fields = json!({
        "asNumber": c.global_as_num,
        "listenPort": c.calico_bgp_listen_port,
        "nodeToNodeMeshEnabled": !c.peer_with_router && (!c.peer_with_calico_rr || reflectors::need_mesh(spec, world)),
        "serviceClusterIPs": c.calico_advertise_cluster_ips.then(|| Value::from_iter(services)),
        "serviceExternalIPs": ranges(&c.calico_advertise_service_external_ips),
        "serviceLoadBalancerIPs": ranges(&c.calico_advertise_service_loadbalancer_ips),
    });
    resource("BGPConfiguration", "default", fields)
}

fn peers(spec: &Spec) -> Vec<Value> {
    let object = |node: &str, peer: &BgpPeer| {
        let node = (peer.scope != Some(PeerScope::Global)).then_some(node);
        let name =
            peer.name.as_ref().map_or(peer.router_id.to_string().replace(':', "-"), ToString::to_string);
        let fields = json!({
            "asNumber": peer.number,
            "peerIP": peer.router_id,
            "node": node,
            "filters": peer.filters,
            "numAllowedLocalASNumbers": peer.numallowedlocalasnumbers.filter(|number| *number > 0),
            "sourceAddress": peer.sourceaddress.as_deref().unwrap_or("UseNodeIP"),
        });
        let name = format!("{}-{name}", node.unwrap_or("global"));
        (name.clone(), resource("BGPPeer", &name, fields))
    };
    let each = spec.nodes().flat_map(|host| {
        host.bgp.iter().flat_map(|bgp| &bgp.peers).map(|peer| object(&host.node_name, peer))
    });
    each.collect::<std::collections::BTreeMap<_, _>>().into_values().collect()
}
