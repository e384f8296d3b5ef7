//! The pod networks that come from manifests. Their images cannot be had here, so busybox stands in for each: the
//! real API server judges the objects, and the pods never start.

use serde_json::Value;

use crate::servers;
use crate::site::{Site, roles};

/// Lines that point each of these images at the lab's busybox.
pub fn stand_ins(images: &[&str]) -> String {
    images
        .iter()
        .map(|name| format!("{name}_image_repo: 192.0.2.1:5000/library/busybox\n{name}_image_tag: '1.37'\n"))
        .collect()
}

fn live(site: &Site, what: &str) -> Value {
    serde_json::from_str(&site.kubectl(1, &format!("get {what} -o json"))).unwrap()
}

/// The whole manifest is accepted, and then the pod that cannot start is named.
#[track_caller]
fn never_starts(site: &Site, variables: &str) {
    let images =
        stand_ins(&["calico_node", "calico_cni", "calico_policy", "calico_typha", "flannel", "flannel_init"]);
    site.set(&format!("{images}{variables}"));
    let run = site.expect("apply --yes", 1);
    let finding = run.finding("cni.not-starting");
    assert!(
        finding["hosts"][0] == "node1"
            && finding.to_string().contains("No such file") | finding.to_string().contains("no such file"),
        "{finding}"
    );
}

#[test]
#[ignore = "slow"]
fn slow_the_api_server_accepts_each_pod_network_and_one_that_never_starts_is_named() {
    let Some(manifests) = servers::released() else { return };
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    let server = servers::files(&site, manifests);
    let calico = |file: &str| format!("calico_manifest_url: {server}/{file}-v3.31.7.yaml\n");

    site.set(&format!("kube_network_plugin: calico\n{}", calico("canal")));
    let run = site.expect("apply --yes", 3);
    assert!(
        run.finding("image.checksum-mismatch").is_object()
            && run.finding("image.missing").to_string().contains("calico/node")
    );

    never_starts(&site, &format!("kube_network_plugin: calico\ncalico_mtu: 1400\n{}", calico("calico")));
    let pool = &live(&site, "ippools.crd.projectcalico.org default-pool")["spec"];
    assert!(
        pool["cidr"] == "10.233.64.0/18" && pool["vxlanMode"] == "Always" && pool["blockSize"] == 26,
        "{pool}"
    );
    let config = &live(&site, "-n kube-system configmap calico-config")["data"];
    assert!(
        config["calico_backend"] == "vxlan"
            && config["cni_network_config"].as_str().unwrap().contains("\"mtu\": 1400")
    );
    assert!(!live(&site, "-n kube-system daemonset calico-node").to_string().contains("-bird-ready"));
    site.expect("plan -e calico_pool_blocksize=24", 3).finding("setting.fixed");

    site.expect("reset --yes", 0);
    let bgp = "kube_network_plugin: calico\ncalico_network_backend: bird\ncalico_vxlan_mode: Never\ncalico_ipip_mode: CrossSubnet
typha_enabled: true\ncalico_wireguard_enabled: true\ncalico_bpf_enabled: true\ncalico_advertise_cluster_ips: true\npeer_with_router: true
local_as: 64600\npeers: [{router_id: 203.0.113.1, as: 65000}, {router_id: 203.0.113.2, as: '65001', scope: global}]\n";
    never_starts(&site, &format!("{bgp}{}", calico("calico-typha")));
    assert_eq!(
        site.kubectl(1, "get bgppeers.crd.projectcalico.org -o jsonpath={.items[*].metadata.name}"),
        "global-203.0.113.2 node1-203.0.113.1"
    );
    assert_eq!(site.kubectl(1, "-n kube-system get daemonsets -o name"), "daemonset.apps/calico-node");
    assert_eq!(live(&site, "node node1")["metadata"]["annotations"]["projectcalico.org/ASNumber"], "64600");

    site.expect("reset --yes", 0);
    never_starts(
        &site,
        &format!(
            "kube_network_plugin: canal\ncanal_flannel_image: 192.0.2.1:5000/library/busybox:1.37\n{}",
            calico("canal")
        ),
    );
    assert!(
        live(&site, "-n kube-system configmap canal-config")["data"]["net-conf.json"]
            .to_string()
            .contains("10.233.64.0/18")
    );

    site.expect("reset --yes", 0);
    let url = format!("{server}/kube-flannel-v0.28.4.yml");
    never_starts(
        &site,
        &format!("kube_network_plugin: flannel\nflannel_vxlan_port: 8473\nflannel_manifest_url: {url}"),
    );
    assert!(
        live(&site, "-n kube-flannel configmap kube-flannel-cfg")["data"]["net-conf.json"]
            .to_string()
            .contains("8473")
    );
    assert_eq!(live(&site, "node node1")["spec"]["podCIDR"], "10.233.64.0/24");
}

#[test]
#[ignore = "slow"]
fn slow_cilium_and_kube_router_are_accepted_and_named_when_they_never_start() {
    let Some(manifests) = servers::released() else { return };
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    let server = servers::files(&site, manifests);
    let images = stand_ins(&[
        "cilium",
        "cilium_operator",
        "cilium_hubble_envoy",
        "cilium_hubble_relay",
        "cilium_hubble_ui",
        "cilium_hubble_ui_backend",
    ]);
    let cilium = "kube_network_plugin: cilium\ncilium_kube_proxy_replacement: true\ncilium_enable_hubble: true\ncilium_mtu: 1400
cilium_encryption_enabled: true\ncilium_encryption_type: wireguard\ncilium_config_extra_vars: {own: value}
cilium_extra_values: {operator: {image: {override: '192.0.2.1:5000/library/busybox:1.37'}}, cluster: {name: own}}";
    site.set(&format!("{images}{cilium}\ncilium_chart_url: {server}/cilium-1.19.3.tgz"));
    site.expect("apply --yes", 1).finding("cni.not-starting");
    let config = &live(&site, "-n kube-system configmap cilium-config")["data"];
    let keys = [
        "mtu",
        "kube-proxy-replacement",
        "enable-wireguard",
        "cluster-pool-ipv4-cidr",
        "tunnel-protocol",
        "own",
        "cluster-name",
    ];
    assert_eq!(
        keys.map(|key| &config[key]),
        ["1400", "true", "true", "10.233.64.0/18", "vxlan", "value", "own"]
    );
    assert!(site.fails(1, "kubectl -n kube-system get daemonset kube-proxy"));

    site.expect("reset --yes", 0);
    let router = "kube_network_plugin: kube-router\nkube_router_cluster_asn: 64600";
    site.set(&format!(
        "{}{router}\nkube_router_manifest_url: {server}/kube-router-v2.1.1.yaml",
        stand_ins(&["kube_router"])
    ));
    site.expect("apply --yes", 1).finding("cni.not-starting");
    assert!(live(&site, "-n kube-system daemonset kube-router").to_string().contains("--cluster-asn=64600"));
    assert!(site.sh(1, "cat /etc/cni/net.d/10-kuberouter.conflist").contains("portmap"));
    site.expect("reset --yes", 0);
    assert!(site.fails(1, "ls /etc/cni/net.d/10-kuberouter.conflist"));
}

/// A pod network in one DaemonSet: nodeN takes the Nth /24, and routes the others' to their hosts.
pub const BRIDGES: &str = r#"
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: bridges, namespace: kube-system}
spec:
  selector: {matchLabels: {app: bridges}}
  template:
    metadata: {labels: {app: bridges}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 0
      volumes: [{name: cni, hostPath: {path: /etc/cni/net.d}}]
      containers:
      - name: bridges
        image: {{ docker_image_repo }}/library/busybox:1.37
        securityContext: {privileged: true}
        volumeMounts: [{name: cni, mountPath: /cni}]
        command:
        - sh
        - -ec
        - |
          own=$(hostname | tr -d a-z)
          for n in 1 2; do [ $n = $own ] || ip route replace 10.233.$((64 + n)).0/24 via 192.0.2.1$n; done
          echo '{"cniVersion": "1.0.0", "name": "bridges", "type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
            "ipam": {"type": "host-local", "subnet": "10.233.'$((64 + own))'.0/24"} }' >/cni/new
          mv /cni/new /cni/10-bridges.conf
          exec sleep 100000
"#;

#[test]
#[ignore = "slow"]
fn slow_a_network_of_the_users_own_is_installed_and_a_later_worker_gets_it() {
    let site = Site::start(2, &roles(&[1], &[1], &[1]));
    let file = site.lab.dir().join("bridges.yml");
    std::fs::write(&file, BRIDGES).unwrap();
    site.set(&format!("{{kube_network_plugin: custom_cni, custom_cni_manifests: [{}]}}", file.display()));
    assert!(site.apply().has_proved());
    site.assign(&roles(&[1], &[1], &[1, 2]));
    assert!(site.apply().has_proved());
    site.assert_no_alarm(&["check", "doctor"]);

    std::fs::write(&file, BRIDGES.replace("own=", "echo 'error: no licence'; exit 3; own=")).unwrap();
    let run = site.expect("apply --yes", 1);
    assert!(
        ["no licence", "rolled back"]
            .iter()
            .all(|word| run.finding("cni.not-starting").to_string().contains(word)),
        "{}",
        run.text
    );
    site.kubectl(1, "-n kube-system rollout status daemonset/bridges --timeout=120s");
}

#[test]
#[ignore = "slow"]
fn slow_without_a_network_the_run_ends_with_all_applied_and_the_proof_follows_later() {
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    let dns = "enable_nodelocaldns: true\nenable_nodelocaldns_secondary: true\nenable_dns_autoscaler: true\nnodelocaldns_external_zones: [{zones: [example.com], nameservers: [203.0.113.1]}]";
    site.set(&format!("kube_network_plugin: cni\n{dns}\n{}", stand_ins(&["nodelocaldns", "dnsautoscaler"])));
    // The cache's own program would make a dummy link, which this kernel may lack.
    let apply = "apply --yes --ignore host.kernel-feature";
    let run = site.expect(apply, 0);
    assert!(!run.has_proved() && run.finding("cni.left-to-user")["severity"] == "note");
    assert_eq!(site.expect("plan --exit-code", 0).changed(), 0);
    site.kubectl(
        1,
        "-n kube-system get daemonset/nodelocaldns daemonset/nodelocaldns-second deployment/dns-autoscaler",
    );

    // The cache is CoreDNS, with a link for its address. So CoreDNS can run its configuration.
    site.sh(1, "ip address add 169.254.25.10/32 dev lo");
    let pod = r#"{"spec": {"hostNetwork": true, "tolerations": [{"operator": "Exists"}], "volumes": [{"name": "c", "configMap": {"name": "nodelocaldns"}}],
        "containers": [{"name": "c", "image": "192.0.2.1:5000/coredns/coredns:v1.8.4", "args": ["-conf", "/c/Corefile"], "volumeMounts": [{"name": "c", "mountPath": "/c"}]}]}}"#;
    site.kubectl(1, &format!("-n kube-system run cache --image any --overrides '{pod}'"));
    site.kubectl(
        1,
        &format!("apply -f - <<'END'\n{}\nEND", BRIDGES.replace("{{ docker_image_repo }}", "192.0.2.1:5000")),
    );
    site.kubectl(1, "wait --for=condition=Ready node/node1 --timeout=120s");
    assert!(site.expect(apply, 0).has_proved());
}

#[test]
#[ignore = "slow"]
fn slow_the_api_server_takes_route_reflectors_and_both_families() {
    let Some(manifests) = servers::released() else { return };
    let site = Site::start(2, &roles(&[1], &[1], &[1]));
    let server = servers::files(&site, manifests);
    let hosts = std::fs::read_to_string(&site.inventory).unwrap();
    let address = site.lab.host(2).address();
    std::fs::write(
        &site.inventory,
        format!("{hosts}\n[calico_rr]\nnode2 ansible_host={address} cluster_id=1.0.0.1\n"),
    )
    .unwrap();
    for host in [1, 2] {
        site.sh(host, &format!("ip addr add 2001:db8::{host}/64 dev eth0 nodad"));
    }
    let both = "ipv6_stack: true\nip6: 2001:db8::{{ inventory_hostname[4:] }}\n";
    let calico =
        "kube_network_plugin: calico\ncalico_network_backend: bird\ncalico_advertise_cluster_ips: true";
    let images = stand_ins(&["calico_node", "calico_cni", "calico_policy"]);
    site.set(&format!("{images}{both}{calico}\ncalico_manifest_url: {server}/calico-v3.31.7.yaml"));
    site.expect("apply --yes", 1).finding("cni.not-starting");

    let names = |kind: &str| {
        site.kubectl(1, &format!("get {kind}.crd.projectcalico.org -o jsonpath={{.items[*].metadata.name}}"))
    };
    assert_eq!(
        [names("bgppeers"), names("ippools")],
        ["peer-to-rrs rr-mesh", "default-pool default-pool-ipv6"]
    );
    let bgp = &live(&site, "bgpconfigurations.crd.projectcalico.org default")["spec"];
    assert!(bgp["nodeToNodeMeshEnabled"] == false && bgp["serviceClusterIPs"][1].is_object(), "{bgp}");
    assert!(live(&site, "-n kube-system configmap calico-config").to_string().contains("assign_ipv6"));
    let node = live(&site, "node node2");
    assert_eq!(node["metadata"]["labels"]["i-am-a-route-reflector"], "true");
    assert_eq!(node["metadata"]["annotations"]["projectcalico.org/RouteReflectorClusterID"], "1.0.0.1");
    assert!(node["spec"]["taints"].to_string().contains("node-role.kubernetes.io/calico-rr"));
    assert!(node["status"]["addresses"].to_string().contains("2001:db8::2"));
    for command in ["remove-node node2 --yes", "reset --limit node2 --yes"] {
        assert_eq!(site.expect(command, 3).finding("scale.no-reflector")["hosts"][0], "node1");
    }
}
