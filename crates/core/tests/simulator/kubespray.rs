//! A modelled cluster with the layout that Kubespray 2.31 leaves: its own wording of each file, and no records.

use kubeplant_core::layout::*;
use kubeplant_core::render::HEADER;
use kubeplant_core::spec::{self, Spec};
use serde_json::json;

use crate::cluster::Cluster;
use crate::host::{Host, Life};
use crate::support::Roles;

/// What the modelled cluster was built with.
pub const DEFAULTS: &str = "kube_network_plugin: flannel
kube_proxy_mode: ipvs
kube_proxy_strict_arp: true
kube_proxy_scheduler: lc
enable_nodelocaldns: true
enable_dns_autoscaler: true
resolvconf_mode: host_resolvconf
";
pub const CERTIFICATE_KEY: &str = "certificateKey: 0123456789abcdef";
pub const KEYS: &str = "a new key, and an old one that still decrypts";
pub const PLUGIN: &str = "/etc/cni/net.d/10-flannel.conflist";

pub fn built(roles: Roles) -> Cluster {
    built_with(roles, "")
}

pub fn built_with(roles: Roles, variables: &str) -> Cluster {
    let (mut cluster, spec) = (Cluster::blank(roles.hosts().into_iter().chain([5])), roles.spec(variables));
    crate::apply(&mut cluster, &spec, 0, &mut |_| {});
    for wanted in &spec.hosts {
        let host = cluster.host(&wanted.name);
        let is_ours = |path: &str| {
            path.starts_with(STATE_DIR)
                || path.contains("routed")
                || path.contains("super-admin")
                || path.ends_with(ORIGINAL)
        };
        host.files.retain(|path, _| !is_ours(path));
        host.services.remove(ROUTED_UNIT);
        host.system.routes.retain(|route| route.protocol != 107);
        for node in host.files.values_mut() {
            node.text = node.text.as_ref().map(|text| text.replace(HEADER, "").into());
        }
        if wanted.etcd.is_some() {
            member(host, wanted);
        }
        if wanted.is_node() {
            node(host, &spec, wanted);
        }
        if wanted.control_plane {
            control_plane(host, &spec);
        }
        host.reload();
        for unit in [ETCD_UNIT, CONTAINERD_UNIT, KUBELET_UNIT] {
            if host.life(unit) == Life::Running {
                host.start(unit);
                host.service(unit).life = Life::Running;
            }
        }
    }
    for object in cluster.api.objects.values_mut() {
        object["metadata"]["annotations"].take();
    }
    let proxy = "{kind: KubeProxyConfiguration, mode: ipvs, ipvs: {strictARP: true, scheduler: lc, excludeCIDRs: null}}";
    cluster.api.objects.insert("ConfigMap/kube-proxy".into(), json!({"data": {"config.conf": proxy}}));
    cluster.api.foreign = ["nodelocaldns", "dns-autoscaler"].map(String::from).into();
    cluster
}

pub fn append(host: &mut Host, path: &str, more: &str) {
    let text = format!("{}{more}\n", host.text(path).unwrap());
    host.write(path, &text, 0o600, None);
    host.static_pods = host.static_pods.take().and(host.manifests());
}

fn member(host: &mut Host, wanted: &spec::Host) {
    append(
        host,
        ETCD_ENV,
        "ETCD_INITIAL_CLUSTER_STATE=new\nETCD_PROXY=off\nETCD_MAX_WALS=5\nETCD_PEER_CLIENT_CERT_AUTH=True",
    );
    host.readings
        .insert("etcd".into(), format!("etcd Version: {}\nGit SHA: 0", wanted.settings.etcd_version));
}

fn node(host: &mut Host, spec: &Spec, wanted: &spec::Host) {
    let (ip, name, s) = (wanted.ip, &wanted.name, &wanted.settings);
    let environment = format!(
        "KUBELET_ADDRESS=\"--node-ip={ip}\"\nKUBELET_HOSTNAME=\"--hostname-override={name}\"\n\
         KUBELET_ARGS=\"--config={KUBELET_CONFIG} \\\n--runtime-cgroups=/system.slice/containerd.service \\\n \"\n\
         KUBELET_CLOUDPROVIDER=\"\"\n"
    );
    let config = String::from(
        "failSwapOn: True\ncontainerRuntimeEndpoint : unix:///var/run/containerd/containerd.sock\nmaxPods: 110\nreadOnlyPort: 0\n\
         kubeletCgroups: /system.slice/kubelet.service\nclusterDomain: cluster.local\nclusterDNS:\n- 169.254.25.10\n",
    );
    let unit = "[Service]\nExecStart=/usr/local/bin/kubelet \\\n\t\t$KUBELET_ARGS\n";
    host.write(KUBELET_ENV, &environment, 0o600, None);
    host.write(KUBELET_CONFIG, &config, 0o600, None);
    host.write(&unit_file(KUBELET_UNIT), unit, 0o600, None);
    host.write(PLUGIN, "{}", 0o644, None);
    let versions = [
        ("kubelet", format!("Kubernetes v{}", spec.cluster.kube_version)),
        (
            "containerd",
            format!("containerd github.com/containerd/containerd/v2 v{} 0a1b2c", s.containerd_version),
        ),
        ("runc", format!("runc version {}+ds1\nspec: 1.2.1", s.runc_version)),
    ];
    host.readings.extend(versions.map(|(name, text)| (name.to_owned(), text)));
}

fn control_plane(host: &mut Host, spec: &Spec) {
    let servers: Vec<String> = spec.etcd_hosts().map(spec::Host::etcd_client_url).collect();
    let flags = [
        format!(
            "anonymous-auth=True apiserver-count=3 authorization-mode=Node,RBAC profiling=False secure-port=6443 \
             encryption-provider-config={ENCRYPTION_CONFIG} service-cluster-ip-range=10.233.0.0/18 etcd-servers={}",
            servers.join(",")
        ),
        "allocate-node-cidrs=true cluster-cidr=10.233.64.0/18 node-cidr-mask-size-ipv4=24".into(),
        "leader-elect=true profiling=False".into(),
    ];
    for (component, flags) in CONTROL_PLANE.into_iter().zip(flags) {
        let text: String = flags.split(' ').map(|flag| format!("    - --{flag}\n")).collect();
        let image = spec.kube_image(component);
        host.write(&manifest(component), &format!("{text}    image: {image}\n"), 0o600, None);
    }
    host.write(ENCRYPTION_CONFIG, KEYS, 0o640, None);
    append(host, KUBEADM_CONFIG, CERTIFICATE_KEY);
}
