//! kube-vip's static pod.

use std::net::{IpAddr, Ipv4Addr};

use kubeplant_inventory::read_yaml;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::yaml;
use crate::layout::{ADMIN_CONF, KUBE_VIP};
use crate::settings::vip::{Forwarding, HostVipSettings, VipSettings};
use crate::spec::{Host, Spec};

const ADDRESS: &str = "address";
const PASSWORD: &str = "bgp_peerpass";
const PEERS: &str = "bgp_peers";

type Variables = Vec<(&'static str, String)>;

fn text(value: &Option<impl ToString>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

fn bgp(host: &Host, own: &HostVipSettings) -> Variables {
    let peers: Vec<&str> = own.kube_vip_bgppeers.iter().map(|peer| peer.0.expose_secret()).collect();
    vec![
        ("bgp_routerid", own.kube_vip_bgp_routerid.map_or(host.ip, Into::into).to_string()),
        ("bgp_as", own.kube_vip_local_as.to_string()),
        ("bgp_peeraddress", text(&own.kube_vip_bgp_peeraddress)),
        ("bgp_peeras", own.kube_vip_bgp_peeras.to_string()),
        (PASSWORD, text(&own.kube_vip_bgp_peerpass.as_ref().map(ExposeSecret::expose_secret))),
        (PEERS, peers.join(",")),
        ("bgp_sourceip", text(&own.kube_vip_bgp_sourceip)),
        ("bgp_sourceif", text(&own.kube_vip_bgp_sourceif)),
    ]
}

fn variables(spec: &Spec, host: &Host, v: &VipSettings, own: &HostVipSettings) -> Variables {
    let port = spec.cluster.kube_apiserver_port.to_string();
    let ipv6 = if spec.cluster.ipv6_stack { ",128" } else { "" };
    let mut all = vec![
        // Whatever admin.conf names, only the host's own API server tells whether the host should lead.
        ("kubernetes_addr", spec.api_url("127.0.0.1")),
        ("vip_nodename", host.node_name.clone()),
        ("vip_interface", text(&own.kube_vip_interface)),
        ("vip_servicesinterface", text(&own.kube_vip_services_interface)),
        ("vip_subnet", format!("{}{ipv6}", v.kube_vip_cidr)),
        ("dns_mode", v.kube_vip_dns_mode.word().into()),
        ("cp_enable", v.kube_vip_controlplane_enabled.to_string()),
        ("cp_namespace", "kube-system".into()),
        (ADDRESS, text(&spec.virtual_address())),
        ("port", port.clone()),
        ("svc_enable", v.kube_vip_services_enabled.to_string()),
        ("svc_election", v.kube_vip_enableServicesElection.to_string()),
        ("svc_leasename", v.kube_vip_svc_leasename.to_string()),
        ("vip_leaderelection", v.kube_vip_leader_election_enabled.to_string()),
        ("vip_leasename", v.kube_vip_leasename.to_string()),
        ("vip_leaseduration", v.kube_vip_leaseduration.to_string()),
        ("vip_renewdeadline", v.kube_vip_renewdeadline.to_string()),
        ("vip_retryperiod", v.kube_vip_retryperiod.to_string()),
        ("enable_node_labeling", v.kube_vip_enable_node_labeling.to_string()),
        ("lb_enable", v.kube_vip_lb_enable.to_string()),
        ("lb_port", port),
        ("lb_fwdmethod", v.kube_vip_lb_fwdmethod.word().into()),
        ("vip_arp", v.kube_vip_arp_enabled.to_string()),
        ("bgp_enable", v.kube_vip_bgp_enabled.to_string()),
    ];
    all.extend(v.kube_vip_bgp_enabled.then(|| bgp(host, own)).into_iter().flatten());
    all.retain(|(_, value)| !value.is_empty());
    all
}

/// `None` for a host that is not to run it.
pub fn manifest(spec: &Spec, host: &Host) -> Option<String> {
    let (v, own) = (spec.features.kube_vip.as_ref()?, host.vip.as_ref()?);
    // The kubelet expands $(NAME) in a value, and reads $$ as one $.
    let variable = |(name, value): (&str, String)| json!({"name": name, "value": value.replace('$', "$$")});
    let rights = match v.kube_vip_lb_fwdmethod {
        // It then sets sysctls.
        Forwarding::Masquerade => json!({"privileged": true}),
        _ => json!({"capabilities": {"add": ["NET_ADMIN", "NET_RAW"], "drop": ["ALL"]}}),
    };
    Some(yaml::document(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": KUBE_VIP, "namespace": "kube-system", "labels": {"k8s-app": KUBE_VIP}},
        "spec": {
            "hostNetwork": true,
            // With BGP it may hang once it is told to end, and its successor waits for that.
            "terminationGracePeriodSeconds": 5,
            "priorityClassName": "system-node-critical",
            "containers": [{
                "name": KUBE_VIP,
                "image": spec.vip_image()?,
                "imagePullPolicy": spec.cluster.k8s_image_pull_policy.word(),
                "args": ["manager"],
                "env": Value::from_iter(variables(spec, host, v, own).into_iter().map(variable)),
                "securityContext": rights,
                "volumeMounts": [{"name": "kubeconfig", "mountPath": ADMIN_CONF, "readOnly": true}],
            }],
            "volumes": [{"name": "kubeconfig", "hostPath": {"path": ADMIN_CONF, "type": "File"}}],
        },
    })))
}

/// The API's address in a manifest, whoever wrote that.
pub fn address_in(manifest: &str) -> Option<Ipv4Addr> {
    let pod = read_yaml(manifest).pop()?;
    let variables = pod["spec"]["containers"][0]["env"].as_array()?;
    let value = |name: &str| variables.iter().find(|variable| variable["name"] == name)?["value"].as_str();
    value(ADDRESS).filter(|_| value("cp_enable") == Some("true"))?.parse().ok()
}

/// The addresses that kube-vip may hold for a Service.
pub fn addresses_of(service: &Value) -> impl Iterator<Item = IpAddr> {
    let given = service["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
    let asked = [
        &service["metadata"]["annotations"]["kube-vip.io/loadbalancerIPs"],
        &service["spec"]["loadBalancerIP"],
    ];
    let texts = given.map(|ingress| &ingress["ip"]).chain(asked).filter_map(Value::as_str);
    texts.flat_map(|text| text.split(',')).filter_map(|address| address.trim().parse().ok())
}

pub fn holds_login(text: &str) -> bool {
    [PASSWORD, PEERS].iter().any(|name| text.contains(&format!("name: {name}\n")))
}
