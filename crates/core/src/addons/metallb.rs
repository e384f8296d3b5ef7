//! MetalLB, with the pools and announcements of `metallb_config`.

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{Addon, DEFINITIONS, Edit, image, manifest, pruned};
use crate::settings::addons::{Balancing, Bgp, Placing};
use crate::spec::Spec;

const WELL_KNOWN: [(&str, &str); 4] = [
    ("no-export", "65535:65281"),
    ("no-advertise", "65535:65282"),
    ("local-as", "65535:65283"),
    ("nopeer", "65535:65284"),
];

pub(super) fn metallb(spec: &Spec) -> Option<Addon> {
    let m = spec.features.metallb.as_ref()?;
    let part = |kind, name, of, repository, placing: Option<&Placing>, more: Option<&str>| {
        let class = m.metallb_loadbalancer_class.as_ref().map(|class| format!("--lb-class={class}"));
        let flags = ["--port=7472".to_owned(), format!("--log-level={}", m.metallb_log_level)];
        let flags = flags.into_iter().chain(class).chain(more.map(String::from));
        let mut pod = json!({"containers": [{"name": name, "args": Value::from_iter(flags)}]});
        if let Some(placing) = placing {
            pod["nodeSelector"] = json!(placing.nodeselector);
        }
        if let Some(placing) = placing.filter(|placing| !placing.tolerations.is_empty()) {
            pod["tolerations"] = json!(placing.tolerations);
        }
        let to = image(repository, &m.metallb_image_tag);
        [Edit::pod(kind, name, pod), Edit::new_image(of, to, spec.cluster.k8s_image_pull_policy)]
    };
    let config = m.metallb_config.as_ref();
    let (placing, tls) =
        (config.and_then(|config| config.controller.as_ref()), Some("--tls-min-version=VersionTLS12"));
    let mut edits = Vec::from(part(
        "Deployment",
        "controller",
        "metallb/controller",
        &m.metallb_controller_image_repo,
        placing,
        tls,
    ));
    if m.metallb_speaker_enabled {
        // A speaker keeps silent on a control plane, where some clusters have all their pods.
        let everywhere = spec.nodes().all(|host| host.control_plane).then_some("--ignore-exclude-lb");
        let placing = config.and_then(|config| config.speaker.as_ref());
        edits.extend(part(
            "DaemonSet",
            "speaker",
            "metallb/speaker",
            &m.metallb_speaker_image_repo,
            placing,
            everywhere,
        ));
    } else {
        edits.push(Edit::Drop("DaemonSet", "speaker"));
    }
    Some(Addon {
        name: "metallb".into(),
        title: format!("MetalLB {}", m.metallb_version),
        source: manifest(
            &m.metallb_manifest_url,
            &m.metallb_manifest_checksum,
            ["metallb_version", "metallb_manifest_checksum"],
        ),
        edits,
        later: config.map(resources).unwrap_or_default(),
        sign: Some((DEFINITIONS, "ipaddresspools.metallb.io")),
        ..Addon::default()
    })
}

fn resource(kind: &str, name: &str, spec: Value) -> Value {
    let version = if kind == "BGPPeer" { "metallb.io/v1beta2" } else { "metallb.io/v1beta1" };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "metallb-system"}, "spec": pruned(spec)})
}

fn resources(config: &Balancing) -> Vec<Value> {
    let pools = config.address_pools.iter().map(|(name, pool)| {
        let fields = json!({"addresses": pool.ip_range, "autoAssign": pool.auto_assign, "avoidBuggyIPs": pool.avoid_buggy_ips});
        resource("IPAddressPool", name, fields)
    });
    let local =
        config.layer2.iter().map(|pool| resource("L2Advertisement", pool, json!({"ipAddressPools": [pool]})));
    pools.chain(local).chain(config.layer3.iter().flat_map(bgp)).collect()
}

fn bgp(bgp: &Bgp) -> Vec<Value> {
    let community = |name: &str, value: &str| json!({"name": name, "value": value});
    let known = WELL_KNOWN.map(|(name, value)| community(name, value));
    let mut objects = vec![resource("Community", "well-known", json!({"communities": known}))];
    for (name, value) in &bgp.communities {
        objects.push(resource("Community", name, json!({"communities": [community(name, value)]})));
    }
    let defaults = bgp.defaults.as_ref();
    for (name, peer) in &bgp.metallb_peers {
        let aggregate = peer.aggregation_length.filter(|length| *length <= 30);
        // The router itself still needs each address, to pick the node.
        objects.extend(aggregate.map(|_| {
            let fields = json!({
                "aggregationLength": 32, "communities": ["no-advertise"], "localPref": peer.localpref.unwrap_or(100),
                "ipAddressPools": peer.address_pool,
            });
            resource("BGPAdvertisement", &format!("{name}-local"), fields)
        }));
        let fields = json!({"aggregationLength": aggregate, "ipAddressPools": peer.address_pool, "communities": peer.communities});
        objects.push(resource("BGPAdvertisement", &format!("{name}-external"), fields));
        let fields = json!({
            "myASN": peer.my_asn,
            "peerASN": peer.peer_asn,
            "peerAddress": peer.peer_address,
            "peerPort": peer.peer_port.or(defaults.and_then(|defaults| defaults.peer_port)),
            "holdTime": peer.hold_time.as_ref().or(defaults.and_then(|defaults| defaults.hold_time.as_ref())),
            "routerID": peer.router_id,
            "password": peer.password.as_ref().map(ExposeSecret::expose_secret),
            "ebgpMultiHop": peer.multihop,
        });
        objects.push(resource("BGPPeer", name, fields));
    }
    objects
}
