//! Flannel.

use serde_json::json;

use super::{Addon, DAEMONS, Edit, NETWORK, Stage, image, manifest, node_address};
use crate::settings::networks::FlannelBackend;
use crate::spec::Spec;

pub(super) fn flannel(spec: &Spec) -> Option<Addon> {
    let (f, cluster) = (spec.features.flannel.as_ref()?, &spec.cluster);
    let backend = match f.flannel_backend_type {
        FlannelBackend::Vxlan => json!({
            "Type": "vxlan", "VNI": f.flannel_vxlan_vni, "Port": f.flannel_vxlan_port, "DirectRouting": f.flannel_vxlan_direct_routing,
        }),
        other => json!({"Type": other.word()}),
    };
    let named = f.flannel_interface.iter().map(|link| format!("--iface={link}"));
    let mut links: Vec<String> = named
        .chain(f.flannel_interface_regexp.iter().map(|pattern| format!("--iface-regex={pattern}")))
        .collect();
    // By itself it would take the link of the default route, which on a host with two networks is the wrong one.
    links.extend(links.is_empty().then(|| "--iface=$(NODE_IP)".to_owned()));
    let container = json!({
        "args": ([vec!["--ip-masq".to_owned(), "--kube-subnet-mgr".to_owned()], links].concat()),
        "env": [node_address("NODE_IP")],
        "resources": {
            "requests": {"cpu": f.flannel_cpu_requests, "memory": f.flannel_memory_requests},
            "limits": {"cpu": f.flannel_cpu_limit, "memory": f.flannel_memory_limit},
        },
    });
    let (mut network, policy) =
        (json!({"Network": cluster.kube_pods_subnet, "Backend": backend}), cluster.k8s_image_pull_policy);
    if let Some(ipv6) = &spec.features.ipv6 {
        if !spec.has_ipv4() {
            (network["EnableIPv4"], network["Network"]) = (false.into(), serde_json::Value::Null);
        }
        network["EnableIPv6"] = true.into();
        network["IPv6Network"] = json!(ipv6.kube_pods_subnet_ipv6);
    }
    Some(Addon {
        name: NETWORK.into(),
        title: format!("Flannel {}", f.flannel_version),
        stage: Stage::Network,
        source: manifest(
            &f.flannel_manifest_url,
            &f.flannel_manifest_checksum,
            ["flannel_version", "flannel_manifest_checksum"],
        ),
        edits: vec![
            Edit::new_image("/flannel", image(&f.flannel_image_repo, &f.flannel_image_tag), policy),
            Edit::new_image(
                "/flannel-cni-plugin",
                image(&f.flannel_init_image_repo, &f.flannel_init_image_tag),
                policy,
            ),
            Edit::Embedded { name: "kube-flannel-cfg", key: "net-conf.json", patch: network },
            Edit::container("DaemonSet", "kube-flannel-ds", "kube-flannel", container),
            // It has no probe, so a pod that is about to crash counts as ready.
            Edit::Merge("DaemonSet", "kube-flannel-ds", json!({"spec": {"minReadySeconds": 5}})),
            Edit::pod("DaemonSet", "kube-flannel-ds", json!({"tolerations": [{"operator": "Exists"}]})),
        ],
        sign: Some((DAEMONS, "kube-flannel")),
        ..Addon::default()
    })
}
