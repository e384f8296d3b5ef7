//! Where things are on a host. The cluster's files are at Kubespray's paths.

pub const KUBE_DIR: &str = "/etc/kubernetes";
pub const KUBE_CERT_DIR: &str = "/etc/kubernetes/ssl";
pub const KUBE_PKI_LINK: &str = "/etc/kubernetes/pki";
pub const ENCRYPTION_CONFIG: &str = "/etc/kubernetes/ssl/secrets_encryption.yaml";
pub const MANIFEST_DIR: &str = "/etc/kubernetes/manifests";
pub const KUBEADM_CONFIG: &str = "/etc/kubernetes/kubeadm-config.yaml";
pub const SCHEDULER_CONFIG: &str = "/etc/kubernetes/kubescheduler-config.yaml";
pub const PATCH_DIR: &str = "/etc/kubernetes/patches";
pub const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";
/// The same keys for reading only, while a live cluster begins to encrypt.
pub const DECRYPTION_CONFIG: &str = "/etc/kubernetes/ssl/secrets_decryption.yaml";
pub const ROOT_KUBECONFIG: &str = "/root/.kube/config";

pub const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
pub const BOOTSTRAP_CONF: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
pub const KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet-config.yaml";
pub const KUBELET_ENV: &str = "/etc/kubernetes/kubelet.env";
pub const KUBELET_DIR: &str = "/var/lib/kubelet";
pub const KUBELET_CLIENT_CERT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/// Only where the cluster signs it.
pub const KUBELET_SERVER_CERT: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";

/// A program that can be the local balancer.
pub struct Balancer {
    pub program: &'static str,
    /// The name of its pod and its container.
    pub container: &'static str,
    pub config: &'static str,
    pub manifest: &'static str,
    /// The signal at which it reads its configuration again.
    pub reload: &'static str,
}

pub const NGINX: Balancer = Balancer {
    program: "nginx",
    container: "nginx-proxy",
    config: "/etc/nginx/nginx.conf",
    manifest: "/etc/kubernetes/manifests/nginx-proxy.yml",
    reload: "SIGHUP",
};
pub const HAPROXY: Balancer = Balancer {
    program: "haproxy",
    container: "haproxy",
    config: "/etc/haproxy/haproxy.cfg",
    manifest: "/etc/kubernetes/manifests/haproxy.yml",
    reload: "SIGUSR2",
};
pub const BALANCERS: [Balancer; 2] = [NGINX, HAPROXY];

/// The name of its pod and its container.
pub const KUBE_VIP: &str = "kube-vip";
pub const VIP_MANIFEST: &str = "/etc/kubernetes/manifests/kube-vip.yml";
/// Where that manifest waits until the host has given up its address.
pub const VIP_PARKED: &str = "/etc/kubernetes/kube-vip.yml.stopped";

pub const ETCD_ENV: &str = "/etc/etcd.env";
pub const ETCD_CONFIG_DIR: &str = "/etc/ssl/etcd";
pub const ETCD_CERT_DIR: &str = "/etc/ssl/etcd/ssl";
/// Where the certificates are with `etcd_deployment_type: kubeadm`.
pub const KUBEADM_ETCD_CERT_DIR: &str = "/etc/kubernetes/ssl/etcd";
/// The name of etcd's static pod, and of its container.
pub const ETCD_POD: &str = "etcd";
/// Where that pod serves its metrics and health on loopback, unless the inventory says otherwise.
pub const ETCD_POD_METRICS_PORT: u16 = 2381;
pub const ETCD_CLIENT_PORT: u16 = 2379;
pub const ETCD_PEER_PORT: u16 = 2380;

/// The second etcd, which holds only events.
pub const EVENTS_ENV: &str = "/etc/etcd-events.env";
pub const EVENTS_UNIT: &str = "etcd-events.service";
pub const EVENTS_CLIENT_PORT: u16 = 2383;
pub const EVENTS_PEER_PORT: u16 = 2382;

/// A program that can be a node's container runtime.
pub struct Manager {
    /// As in `container_manager`.
    pub name: &'static str,
    /// The name of the program that serves the kubelet, and of its artifact.
    pub program: &'static str,
    pub title: &'static str,
    pub unit: &'static str,
    pub socket: &'static str,
    /// The socket, as the kubelet and kubeadm are given it.
    pub endpoint: &'static str,
    /// The drop-in that gives it a proxy.
    pub proxy: &'static str,
}

pub const CONTAINERD: Manager = Manager {
    name: "containerd",
    program: "containerd",
    title: "containerd",
    unit: CONTAINERD_UNIT,
    socket: "/run/containerd/containerd.sock",
    endpoint: "unix:///var/run/containerd/containerd.sock",
    proxy: CONTAINERD_PROXY,
};
pub const CRIO: Manager = Manager {
    name: "crio",
    program: "crio",
    title: "CRI-O",
    unit: CRIO_UNIT,
    socket: "/run/crio/crio.sock",
    endpoint: "unix:///var/run/crio/crio.sock",
    proxy: "/etc/systemd/system/crio.service.d/http-proxy.conf",
};
pub const DOCKER: Manager = Manager {
    name: "docker",
    program: "cri-dockerd",
    title: "Docker",
    unit: CRI_DOCKERD_UNIT,
    socket: "/run/cri-dockerd.sock",
    endpoint: "unix:///var/run/cri-dockerd.sock",
    proxy: "/etc/systemd/system/docker.service.d/http-proxy.conf",
};
pub const MANAGERS: [&Manager; 3] = [&CONTAINERD, &CRIO, &DOCKER];

pub const DOCKER_DROP_IN: &str = "/etc/systemd/system/docker.service.d/kubeplant.conf";
/// The user's, for what the inventory does not set.
pub const DOCKER_CONFIG: &str = "/etc/docker/daemon.json";
pub const DOCKER_CERT_DIR: &str = "/etc/docker/certs.d";
pub const DOCKER_STORE: &str = "/var/lib/docker";
pub const CRI_DOCKERD_DIR: &str = "/var/lib/cri-dockerd";

pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
pub const CONTAINERD_BASE_SPEC: &str = "/etc/containerd/cri-base.json";
pub const CONTAINERD_HOSTS_DIR: &str = "/etc/containerd/certs.d";
pub const CONTAINERD_PROXY: &str = "/etc/systemd/system/containerd.service.d/http-proxy.conf";
pub const CRICTL_CONFIG: &str = "/etc/crictl.yaml";

pub const CRIO_CONFIG: &str = "/etc/crio/crio.conf";
pub const CRIO_STORAGE: &str = "/etc/crio/storage.conf";
pub const CRIO_LOGINS: &str = "/etc/crio/config.json";
pub const CRIO_MOUNTS: &str = "/etc/crio/mounts.conf";
/// Only on a host that has no signature policy of its own.
pub const CRIO_POLICY: &str = "/etc/crio/policy.json";
pub const CRIO_PINS: &str = "/etc/crio/crio.conf.d/10-kubeplant-pins.conf";
pub const CRIO_REGISTRIES: &str = "/etc/containers/registries.conf.d/90-kubeplant.conf";
pub const CRIO_FILES: [&str; 7] =
    [CRIO_CONFIG, CRIO_STORAGE, CRIO_LOGINS, CRIO_MOUNTS, CRIO_POLICY, CRIO_PINS, CRIO_REGISTRIES];
pub const CRIO_RUN_DIR: &str = "/run/crio";
/// What CRI-O shares with Podman, Buildah and skopeo.
pub const CONTAINERS_STORE: &str = "/var/lib/containers/storage";
pub const CONTAINERS_POLICY: &str = "/etc/containers/policy.json";
pub const CONTAINERS_REGISTRIES: &str = "/etc/containers/registries.conf";
pub const CONTAINERS_REGISTRIES_DIR: &str = "/etc/containers/registries.conf.d";
pub const CONTAINERS_CERT_DIR: &str = "/etc/containers/certs.d";
pub const SUBORDINATE_IDS: [&str; 2] = ["/etc/subuid", "/etc/subgid"];

/// The default of `bin_dir`, and what takes its place on a host where that is read-only.
pub const BIN_DIRS: [&str; 2] = ["/usr/local/bin", "/opt/bin"];
/// The kubelet and the controller manager make a directory for volume plugins here, unless they are given another.
pub const LIBEXEC_DIR: &str = "/usr/libexec";
pub const VOLUME_PLUGIN_DIR: &str = "/var/lib/kubelet/volumeplugins";

pub const CNI_BIN_DIR: &str = "/opt/cni/bin";
pub const CNI_CONFIG_DIR: &str = "/etc/cni/net.d";
pub const CNI_CONFIG: &str = "/etc/cni/net.d/10-routed.conflist";
pub const ROUTED_SCRIPT: &str = "/etc/kubernetes/routed.sh";

pub const MODULES_FILE: &str = "/etc/modules-load.d/kubespray-br_netfilter.conf";
pub const IPVS_MODULES_FILE: &str = "/etc/modules-load.d/kube_proxy-ipvs.conf";
pub const SELINUX_CONFIG: &str = "/etc/selinux/config";
pub const FSTAB: &str = "/etc/fstab";
pub const ENVIRONMENT: &str = "/etc/environment";
pub const SYSCTL_CONF: &str = "/etc/sysctl.conf";
/// A file in an earlier one hides those of its name in the later ones.
pub const SYSCTL_DIRS: [&str; 4] =
    ["/etc/sysctl.d", "/run/sysctl.d", "/usr/local/lib/sysctl.d", "/usr/lib/sysctl.d"];
pub const UNIT_DIRS: [&str; 3] = ["/etc/systemd/system", "/run/systemd/system", "/usr/lib/systemd/system"];
pub const RESOLV_CONF: &str = "/etc/resolv.conf";
pub const RESOLVED_RESOLV_CONF: &str = "/run/systemd/resolve/resolv.conf";
pub const RESOLVED_DROP_IN: &str = "/etc/systemd/resolved.conf.d/kubespray.conf";
pub const NETWORK_MANAGER_DIR: &str = "/etc/NetworkManager/conf.d";
pub const NETWORK_MANAGER_CONFIG: &str = "/etc/NetworkManager/conf.d/kubeplant.conf";

pub const CONTAINERD_UNIT: &str = "containerd.service";
pub const CRIO_UNIT: &str = "crio.service";
pub const CRI_DOCKERD_UNIT: &str = "cri-dockerd.service";
pub const DOCKER_UNIT: &str = "docker.service";
pub const ETCD_UNIT: &str = "etcd.service";
pub const KUBELET_UNIT: &str = "kubelet.service";
pub const ROUTED_UNIT: &str = "kubeplant-routed.service";

pub const FIREWALL_UNIT: &str = "kubeplant-firewall.service";

pub const KUBELET_PORT: u16 = 10250;
pub const KUBELET_HEALTH_PORT: u16 = 10248;
pub const KUBE_PROXY_HEALTH_PORT: u16 = 10256;
pub const CONTROLLER_MANAGER_PORT: u16 = 10257;
pub const SCHEDULER_PORT: u16 = 10259;
/// Where hosts pass downloads on to each other during a run.
pub const RELAY_PORT: u16 = 10271;

/// kubeplant's own records: intent and history that cannot be observed.
pub const STATE_DIR: &str = "/var/lib/kubeplant";
pub const PENDING_DIR: &str = "/var/lib/kubeplant/pending";
pub const INSTALLED_DIR: &str = "/var/lib/kubeplant/installed";
pub const STAGING_DIR: &str = "/var/lib/kubeplant/staging";
pub const MANIFESTS_RECORD: &str = "/var/lib/kubeplant/manifests.json";
pub const ETCD_RECORD: &str = "/var/lib/kubeplant/etcd.json";
pub const NODE_RECORD: &str = "/var/lib/kubeplant/node.json";
/// Says that the pod network, which is not `routed`, was never another installer's.
pub const NETWORK_RECORD: &str = "/var/lib/kubeplant/network.json";
pub const SETTINGS_RECORD: &str = "/var/lib/kubeplant/settings.json";
pub const RESET_RECORD: &str = "/var/lib/kubeplant/reset.json";
pub const RESTORE_RECORD: &str = "/var/lib/kubeplant/restore.json";
/// Says that the host had a containerd before kubeplant came.
pub const FOUND_RUNTIME: &str = "/var/lib/kubeplant/found-containerd.json";
/// Says that CRI-O's store held something before kubeplant came.
pub const FOUND_STORE: &str = "/var/lib/kubeplant/found-store.json";
pub const FIREWALL_SCRIPT: &str = "/var/lib/kubeplant/firewall.sh";
/// Outside `STATE_DIR`, since the checks fetch into it before a host is changed.
pub const DOWNLOAD_DIR: &str = "/var/cache/kubeplant";
/// Outside `STATE_DIR`, since a cluster that kubeplant has not taken over can rotate its authorities too.
pub const ROTATION_DIR: &str = "/var/lib/kubeplant-rotation";
pub const ROTATION_RECORD: &str = "/var/lib/kubeplant-rotation/rotation.json";
/// The cluster's authority, signed by the one before it. The API server shows it to clients that know only that one.
pub const CROSS_CERTIFICATE: &str = "/etc/kubernetes/ssl/ca-cross.crt";
/// The controller manager signs with this while ca.crt holds two authorities, which it cannot read.
pub const SIGNER_CERTIFICATE: &str = "/etc/kubernetes/ssl/ca-signer.crt";
/// Says that the host has yet to reboot. The reboot takes it away.
pub const REBOOT_DUE: &str = "/run/kubeplant-reboot-due";
pub const LOCK: &str = "/run/kubeplant.lock";
pub const BACKUP_DIR: &str = "/var/backups";

pub const BACKUP_UNIT: &str = "kubeplant-etcd-backup.service";
pub const BACKUP_TIMER: &str = "kubeplant-etcd-backup.timer";
pub const BACKUP_SCRIPT: &str = "/var/lib/kubeplant/backup.sh";
pub const SNAPSHOT_SCRIPT: &str = "/var/lib/kubeplant/snapshot.sh";

pub const RENEWAL_UNIT: &str = "k8s-certs-renew.service";
pub const RENEWAL_TIMER: &str = "k8s-certs-renew.timer";
/// In `bin_dir`.
pub const RENEWAL_SCRIPT: &str = "k8s-certs-renew.sh";

/// The static pods of a control plane, by container name.
pub const CONTROL_PLANE: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// The kubeconfigs that kubeadm makes for a control plane, apart from the kubelet's.
pub const KUBECONFIGS: [&str; 4] = [
    ADMIN_CONF,
    "/etc/kubernetes/super-admin.conf",
    "/etc/kubernetes/controller-manager.conf",
    "/etc/kubernetes/scheduler.conf",
];

/// What kubeadm reads on a node when it upgrades it. The running kubelet uses none of them.
pub const KUBEADM_KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const KUBEADM_INSTANCE_CONFIG: &str = "/var/lib/kubelet/instance-config.yaml";
pub const KUBEADM_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";

/// Files that other software may own before kubeplant comes. The original is kept, and `reset` puts it back.
pub const SHARED_FILES: [&str; 9] = [
    NGINX.config,
    HAPROXY.config,
    CONTAINERD_CONFIG,
    CONTAINERD_PROXY,
    CRIO_CONFIG,
    CRIO.proxy,
    DOCKER.proxy,
    CRICTL_CONFIG,
    "/etc/systemd/system/containerd.service",
];

pub fn is_shared(path: &str) -> bool {
    SHARED_FILES.contains(&path) || path.starts_with(CONTAINERD_HOSTS_DIR)
}

/// Whether the runtime reads a file of this name in [`CNI_CONFIG_DIR`].
pub fn is_cni_config(name: &str) -> bool {
    [".conf", ".conflist", ".json"].iter().any(|suffix| name.ends_with(suffix))
}

pub const ORIGINAL: &str = ".before-kubeplant";

pub fn original(path: &str) -> String {
    format!("{path}{ORIGINAL}")
}

pub fn unit_file(unit: &str) -> String {
    format!("/etc/systemd/system/{unit}")
}

pub fn manifest(component: &str) -> String {
    format!("{MANIFEST_DIR}/{component}.yaml")
}

/// Where a manifest waits while its pod must not run, even after a reboot.
pub fn parked(component: &str) -> String {
    format!("{KUBE_DIR}/{component}.yaml.stopped")
}

pub fn pending(subject: &str) -> String {
    format!("{PENDING_DIR}/{subject}")
}

pub fn installed(artifact: &str) -> String {
    format!("{INSTALLED_DIR}/{artifact}.json")
}

pub fn registry_hosts(prefix: &str) -> String {
    format!("{CONTAINERD_HOSTS_DIR}/{prefix}/hosts.toml")
}
