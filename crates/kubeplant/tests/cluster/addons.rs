//! The add-ons' mechanism, and the options of cluster DNS.

use std::process::Command;

use crate::networks::stand_ins;
use crate::servers;
use crate::site::{Site, eventually, roles};

const OBJECTS: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: mine, namespace: apps}
data: {text: '{{ not a template }}'}
---
apiVersion: v1
kind: Namespace
metadata: {name: apps}
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}, data: {a: b}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
- {apiVersion: example.com/v1, kind: Mouse, metadata: {name: first}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: mice.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Mouse, plural: mice}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

fn own_objects_are_applied_watched_and_pruned(site: &Site) {
    let file = site.lab.dir().join("objects.yml");
    site.kubectl(1, "create configmap theirs");
    site.set(&format!("addon_manifests: [{}]", file.display()));
    site.expect("plan", 2).finding("addon.manifest-invalid");
    std::fs::write(&file, "kind: [\n").unwrap();
    assert!(site.expect("plan", 2).finding("addon.manifest-invalid").to_string().contains("objects.yml:"));
    std::fs::write(
        &file,
        "{apiVersion: v1, kind: Secret, metadata: {name: own}, stringData: {key: hunter2}, odd: hunter2}",
    )
    .unwrap();
    let run = site.expect("apply --yes", 1);
    assert!(
        run.finding("addon.rejected").to_string().contains("the Secret own") && !run.text.contains("hunter2")
    );

    std::fs::write(&file, OBJECTS).unwrap();
    site.apply();
    let text = || site.kubectl(1, "-n apps get configmap mine -o jsonpath={.data.text}");
    assert_eq!(text(), "{{ not a template }}");
    site.kubectl(1, r#"-n apps patch configmap mine -p '{"data": {"text": "edited"}}'"#);
    site.expect("plan --exit-code", 4);
    site.apply();
    assert_eq!(text(), "{{ not a template }}");

    site.set("addon_manifests: []");
    assert!(site.apply().finding("addon.kept").to_string().contains("the Mouse first"));
    site.kubectl(1, "get namespace/apps configmap/theirs pvc/data crd/mice.example.com mice/first");
    assert!(site.fails(1, "kubectl -n apps get configmap mine"));
}

/// A repository with one chart, whose Deployment runs pause.
fn repository(site: &Site) -> Vec<(String, Vec<u8>)> {
    let chart = site.lab.dir().join("web");
    std::fs::create_dir_all(chart.join("templates")).unwrap();
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.2.3}").unwrap();
    let deployment = "apiVersion: apps/v1
kind: Deployment
metadata: {name: '{{ .Release.Name }}'}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: '{{ .Values.image }}'}]}
";
    std::fs::write(chart.join("templates/web.yaml"), deployment).unwrap();
    let archive = Command::new("tar").arg("-czC").arg(site.lab.dir()).arg("web").output().unwrap().stdout;
    let index = "apiVersion: v1\nentries: {web: [{apiVersion: v2, name: web, version: 1.2.3, urls: [web-1.2.3.tgz]}]}\n";
    vec![("/index.yaml".into(), index.into()), ("/web-1.2.3.tgz".into(), archive)]
}

fn a_chart_is_installed_and_a_bad_change_rolled_back(site: &Site, server: &str) {
    let chart = |image: &str| {
        format!(
            "addon_charts: [{{name: shop, namespace: shop, chart: web, repository: '{server}', version: 1.2.3, values: {{image: '{image}'}}}}]"
        )
    };
    let image = || {
        site.kubectl(1, "-n shop get deployment shop -o jsonpath={.spec.template.spec.containers[0].image}")
    };
    site.set(&chart(&site.pause_image(1)));
    site.apply();
    assert_eq!(site.kubectl(1, "-n shop get deployment shop -o jsonpath={.status.readyReplicas}"), "1");
    site.set(&chart("192.0.2.1:5000/absent:1"));
    assert!(site.expect("apply --yes", 1).finding("image.missing").to_string().contains("rolled back"));
    assert_eq!(image(), site.pause_image(1));
    site.set("");
    site.apply();
    assert_eq!(
        site.kubectl(1, "-n shop get deployments -o name; kubectl get namespace shop -o name"),
        "namespace/shop"
    );
}

/// Their pods get no node, so that the run goes on to its end without their images.
fn released_add_ons_are_accepted(site: &Site, server: &str) {
    let metallb = format!(
        "metallb_enabled: true
metallb_manifest_url: {server}/metallb-native-v0.15.3.yaml
metallb_controller_image_repo: 192.0.2.1:5000/library/busybox
metallb_speaker_image_repo: 192.0.2.1:5000/library/busybox
metallb_image_tag: '1.37'
metallb_config:
  controller: {{nodeselector: {{place: none}}}}
  speaker: {{nodeselector: {{place: none}}}}
  address_pools: {{near: {{ip_range: [203.0.113.0/28], auto_assign: false}}, far: {{ip_range: [203.0.113.16-203.0.113.31]}}}}
  layer2: [near]
  layer3:
    defaults: {{peer_port: 179, hold_time: 120s}}
    communities: {{vpn: '1234:1'}}
    metallb_peers:
      router: {{peer_address: 203.0.113.254, peer_asn: 64512, my_asn: 4200000000, address_pool: [far], communities: [vpn], aggregation_length: 28, password: hunter2}}
"
    );
    site.set(&metallb);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the webhook is gone", || {
                site.lab
                    .host(1)
                    .sh("kubectl delete validatingwebhookconfiguration metallb-webhook-configuration")
            })
        });
        assert!(!site.expect("apply --yes", 0).text.contains("hunter2"));
    });
    let made = site.kubectl(1, "-n metallb-system get ipaddresspools,l2advertisements,bgpadvertisements,bgppeers -o jsonpath={.items[*].metadata.name}");
    assert_eq!(made, "far near near router-external router-local router");

    let url = format!("{server}/local-path-storage-v0.0.32.yaml");
    let images = stand_ins(&["local_path_provisioner", "local_path_provisioner_helper"]);
    site.set(&format!("{images}metallb_enabled: false\nlocal_path_provisioner_enabled: true\nlocal_path_provisioner_namespace: storage\nlocal_path_provisioner_manifest_url: {url}"));
    assert!(
        site.expect("apply --yes", 1)
            .finding("addon.not-starting")
            .to_string()
            .contains("storage/local-path-provisioner")
    );
    assert!(site.kubectl(1, "get storageclass").contains("local-path (default)"));
    site.set("{metallb_enabled: false, local_path_provisioner_enabled: false}");
    site.apply();
    assert_eq!(site.kubectl(1, "get storageclasses,ipaddresspools -A -o name"), "");
}

/// Without a pod network no pod is waited for.
#[test]
#[ignore = "slow"]
fn slow_the_larger_add_ons_are_accepted_and_removed() {
    let Some(mut files) = servers::released() else { return };
    let chart = files.iter().find(|(name, _)| name.contains("metrics-server")).unwrap();
    let digest = kubeplant_core::sha256(&chart.1);
    let index = "apiVersion: v1\nentries: {cert-manager: [{apiVersion: v1, name: cert-manager, version: v1.15.3, urls: [cert-manager-v1.15.3.tgz]}]}\n";
    files.push(("/index.yaml".into(), index.into()));
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    let server = servers::files(&site, files);
    site.set(&format!(
        "{}kube_network_plugin: cni
kube_network_plugin_multus: true
multus_manifest_url: {server}/multus-v4.2.2.yml
metrics_server_enabled: true
metrics_server_chart_url: {server}/metrics-server-3.13.1.tgz
metrics_server_chart_checksum: sha256:{digest}
metrics_server_metric_resolution: 30s
cert_manager_enabled: true
cert_manager_repository_url: {server}
cert_manager_namespace: certificates
argocd_enabled: true
argocd_install_url: {server}/argocd-v2.14.21.yaml
argocd_namespace: delivery
",
        stand_ins(&["multus", "metrics_server"])
    ));
    site.apply();
    let get = |what: &str| site.kubectl(1, &format!("get {what} -o yaml 2>/dev/null"));
    assert!(get("-n kube-system deployment metrics-server").contains("--metric-resolution=30s"));
    assert!(get("-n certificates deployment cert-manager-webhook").contains("cert-manager-webhook:v1.15.3"));
    assert!(get("clusterrolebinding argocd-server").contains("namespace: delivery"));
    assert!(get("-n kube-system daemonset kube-multus-ds").contains("--namespace-isolation=false"));

    site.kubectl(1, r#"-n delivery patch configmap argocd-cm -p '{"data": {"url": "mine"}}'"#);
    site.set("{kube_network_plugin: cni, kube_network_plugin_multus: false, metrics_server_enabled: false, cert_manager_enabled: false, argocd_enabled: false}");
    site.apply();
    assert_eq!(site.kubectl(1, "get deployments,statefulsets -A -o name"), "deployment.apps/coredns");
    get("-n delivery configmap/argocd-cm crd/applications.argoproj.io crd/certificates.cert-manager.io");
    get("-n kube-system daemonset kube-multus-ds");
}

fn dns_takes_its_options(site: &Site) {
    site.set(
        "dns_mode: coredns_dual
resolvconf_mode: host_resolvconf
searchdomains: [corp.example]
dns_etchosts: |
  203.0.113.7 printer.corp.example
old_dns_domains: [old.example]
coredns_external_zones: [{zones: [alias.example], nameservers: [10.233.0.4], rewrite: ['name exact api.alias.example kubernetes.default.svc.cluster.local']}]
coredns_pod_disruption_budget: true
",
    );
    let own = site.sh(1, "cat /etc/resolv.conf");
    site.apply();
    let resolves = |name: &str, address: &str| {
        eventually(name, || site.lab.host(1).sh(&format!("getent ahostsv4 {name} | grep '^{address} '")))
    };
    resolves("kubernetes", "10.233.0.1");
    resolves("printer", "203.0.113.7");
    resolves("coredns-secondary.kube-system.svc.old.example", "10.233.0.4");
    resolves("api.alias.example", "10.233.0.1");
    site.kubectl(1, "-n kube-system get pdb coredns");
    assert!(site.sh(1, "cat /etc/resolv.conf").contains(&own));

    site.set("{dns_mode: coredns, coredns_pod_disruption_budget: false}");
    site.apply();
    assert_eq!(site.sh(1, "cat /etc/resolv.conf"), own);
    assert_eq!(site.kubectl(1, "-n kube-system get deployments,pdb -o name"), "deployment.apps/coredns");
}

#[test]
#[ignore = "slow"]
fn slow_add_ons_come_change_and_go() {
    let (site, released) = (Site::start(1, &roles(&[1], &[1], &[1])), servers::released());
    let server = servers::files(&site, [repository(&site), released.clone().unwrap_or_default()].concat());
    site.apply();
    own_objects_are_applied_watched_and_pruned(&site);
    a_chart_is_installed_and_a_bad_change_rolled_back(&site, server);
    if released.is_some() {
        released_add_ons_are_accepted(&site, server);
    }
    dns_takes_its_options(&site);
}
