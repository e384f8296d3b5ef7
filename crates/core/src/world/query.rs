//! What must be looked at for the rules and the planner to do their work.

use kubeplant_protocol::{Depth, Query};

use super::HostState;
use super::credentials::{KUBEADM_LEAVES, certificate_paths, etcd_leaves, kubeadm_leaf_paths};
use super::records::{COPY_NAMES, Reset, Stamp};
use super::runtime::{STORE_USERS, docker_contents};
use crate::addons::openstack::TRUST_STORES;
use crate::layout::*;
use crate::render::{control, system, time};
use crate::spec::{Host, Spec};

/// The API objects that the planner reads, by API version, kind, namespace and name.
pub const OBJECTS: [(&str, &str, &str, &str); 11] = [
    ("v1", "ConfigMap", "kube-system", super::removed::CONFIG_MAP),
    ("v1", "ConfigMap", "kube-system", "kubeadm-config"),
    ("v1", "ConfigMap", "kube-system", "kube-proxy"),
    ("apps/v1", "DaemonSet", "kube-system", "kube-proxy"),
    ("v1", "ServiceAccount", "kube-system", "coredns"),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", "", "system:coredns"),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", "system:coredns"),
    ("v1", "ConfigMap", "kube-system", "coredns"),
    ("v1", "Service", "kube-system", "coredns"),
    ("apps/v1", "Deployment", "kube-system", "coredns"),
    ("policy/v1", "PodDisruptionBudget", "kube-system", "coredns"),
];

pub const UNITS: [&str; 8] = [
    CONTAINERD_UNIT,
    CRIO_UNIT,
    CRI_DOCKERD_UNIT,
    ETCD_UNIT,
    EVENTS_UNIT,
    KUBELET_UNIT,
    ROUTED_UNIT,
    FIREWALL_UNIT,
];

/// The units that run the host's roles.
pub fn units(spec: &Spec, host: &Host) -> impl Iterator<Item = &'static str> + use<> {
    let all = [
        (host.runtime().unit, host.is_node()),
        (ETCD_UNIT, host.etcd.is_some() && !host.etcd_in_pod()),
        (EVENTS_UNIT, host.etcd.is_some() && spec.features.events.is_some()),
        (KUBELET_UNIT, host.is_node()),
    ];
    all.into_iter().filter_map(|(unit, runs)| runs.then_some(unit))
}

/// The directories that the host's roles write in.
pub fn directories(host: &Host) -> Vec<&str> {
    let s = &host.settings;
    let node = [KUBE_DIR, CNI_BIN_DIR, KUBELET_DIR, host.runtime_storage().1]
        .into_iter()
        .chain(host.crio.as_ref().map(|crio| &*crio.crio_libexec_dir))
        .filter(|_| host.is_node());
    let etcd = host.etcd.as_ref().map(|_| &*s.etcd_data_dir);
    [STATE_DIR, UNIT_DIRS[0], &s.bin_dir].into_iter().chain(node).chain(etcd).collect()
}

/// The TCP ports that the host's components bind, each with the program that may hold it.
pub fn ports(spec: &Spec, host: &Host) -> Vec<(u16, &'static str)> {
    let mut ports = Vec::new();
    if host.etcd.is_some() {
        let is_usual = host.etcd_in_pod() && host.settings.etcd_listen_metrics_urls.is_none();
        let usual = is_usual.then_some(ETCD_POD_METRICS_PORT);
        ports.extend(
            [ETCD_CLIENT_PORT, ETCD_PEER_PORT]
                .into_iter()
                .chain(host.settings.etcd_metrics_port.or(usual))
                .chain(spec.features.events.iter().flat_map(|_| [EVENTS_CLIENT_PORT, EVENTS_PEER_PORT]))
                .map(|port| (port, "etcd")),
        );
    }
    if host.control_plane {
        ports.extend(
            [spec.cluster.kube_apiserver_port, CONTROLLER_MANAGER_PORT, SCHEDULER_PORT]
                .into_iter()
                .zip(CONTROL_PLANE),
        );
    }
    if spec.has_balancer(host) {
        let health = host.settings.loadbalancer_apiserver_healthcheck_port;
        ports.extend(
            [spec.cluster.loadbalancer_apiserver_port]
                .into_iter()
                .chain(health)
                .map(|port| (port, spec.balancer().program)),
        );
    }
    if host.is_node() {
        let metrics =
            spec.proxy.kube_proxy_metrics_bind_address.rsplit(':').next().and_then(|port| port.parse().ok());
        ports.extend([KUBELET_PORT, KUBELET_HEALTH_PORT].map(|port| (port, "kubelet")));
        ports.extend(
            [KUBE_PROXY_HEALTH_PORT]
                .into_iter()
                .chain(metrics)
                .filter(|_| spec.has_proxy())
                .map(|port| (port, "kube-proxy")),
        );
    }
    if let Some(crio) = &host.crio {
        let own = [crio.crio_stream_port]
            .into_iter()
            .chain(crio.crio_enable_metrics.then_some(crio.crio_metrics_port));
        ports.extend(own.filter(|port| *port != 0).map(|port| (port, CRIO.name)));
    }
    ports
}

/// Where containerd notes each namespace that has run a container.
pub fn containerd_namespaces(host: &Host) -> String {
    format!("{}/io.containerd.runtime.v2.task", host.settings.containerd_storage_dir)
}

fn registry_paths(prefix: &str) -> [(String, Depth); 2] {
    [(registry_hosts(prefix), Depth::Content), (original(&registry_hosts(prefix)), Depth::Stat)]
}

/// The first look at a host. It covers every role's files, since a host may have had another role before.
/// No key's content is asked for.
pub fn first(spec: &Spec, host: &Host) -> Query {
    let mut query = Query::default();
    let mut ask = |depth: Depth, path: &str| {
        let asked = query.paths.entry(path.to_owned()).or_insert(depth);
        *asked = depth.max(*asked);
    };
    let settings = &host.settings;
    #[rustfmt::skip]
    let listed = [
        STATE_DIR, PENDING_DIR, INSTALLED_DIR, KUBE_DIR, KUBE_CERT_DIR, KUBE_PKI_LINK, MANIFEST_DIR, KUBELET_DIR,
        KUBELET_CLIENT_CERT, BOOTSTRAP_CONF, KUBEADM_KUBELET_CONFIG, KUBEADM_INSTANCE_CONFIG, KUBEADM_FLAGS, ETCD_CONFIG_DIR,
        ETCD_CERT_DIR, CONTAINERD_HOSTS_DIR, &settings.etcd_data_dir, &host.etcd_member_dir(), &host.etcd_log_dir(),
        &settings.containerd_storage_dir, &containerd_namespaces(host), CNI_CONFIG_DIR, DOWNLOAD_DIR, KUBEADM_ETCD_CERT_DIR,
        DECRYPTION_CONFIG, &host.program("helm"), KUBELET_SERVER_CERT, PATCH_DIR, NETWORK_RECORD, NETWORK_MANAGER_DIR,
    ];
    listed.iter().for_each(|path| ask(Depth::Stat, path));
    super::backup::paths(host).iter().for_each(|(path, depth)| ask(*depth, path));
    SYSCTL_DIRS.iter().for_each(|path| ask(Depth::Stat, path));
    units(spec, host).flat_map(HostState::drop_in_dirs).for_each(|path| ask(Depth::Stat, &path));
    #[rustfmt::skip]
    let read = [
        ENVIRONMENT, SELINUX_CONFIG, SYSCTL_CONF, CONTAINERD_PROXY, FIREWALL_SCRIPT,
        KUBEADM_CONFIG, KUBELET_CONFIG, KUBELET_ENV, ETCD_ENV, EVENTS_ENV, IPVS_MODULES_FILE, RESOLVED_DROP_IN, NETWORK_MANAGER_CONFIG,
        CONTAINERD_CONFIG, CONTAINERD_BASE_SPEC, CRICTL_CONFIG, CNI_CONFIG, ROUTED_SCRIPT, MODULES_FILE, FSTAB, RESOLV_CONF,
        RESOLVED_RESOLV_CONF, MANIFESTS_RECORD, ETCD_RECORD, NODE_RECORD, RESET_RECORD, FOUND_RUNTIME, &settings.sysctl_file_path, &host.program("etcdctl.sh"),
    ];
    read.into_iter().chain(settings.kube_resolv_conf.as_deref()).for_each(|path| ask(Depth::Content, path));
    BALANCERS.iter().flat_map(|own| [own.config, own.manifest]).for_each(|path| ask(Depth::Content, path));
    [VIP_MANIFEST, VIP_PARKED].iter().for_each(|path| ask(Depth::Content, path));
    if let Some(own) = spec.features.openstack.as_ref().filter(|_| host.control_plane) {
        own.external_openstack_cacert.iter().for_each(|path| ask(Depth::Content, path));
        TRUST_STORES.iter().for_each(|path| ask(Depth::Stat, path));
    }
    if let Some(own) = spec.features.events.as_ref().filter(|_| host.etcd.is_some()) {
        super::events::paths(&own.etcd_events_data_dir).iter().for_each(|path| ask(Depth::Stat, path));
    }
    if host.control_plane {
        control::files(spec).iter().for_each(|(path, _)| ask(Depth::Content, path));
    }
    UNITS.iter().chain(&[RENEWAL_UNIT, RENEWAL_TIMER]).for_each(|unit| ask(Depth::Content, &unit_file(unit)));
    ask(Depth::Content, &host.program(RENEWAL_SCRIPT));
    SHARED_FILES.iter().for_each(|path| ask(Depth::Stat, &original(path)));
    KUBECONFIGS
        .iter()
        .chain(&[KUBELET_CONF, ROOT_KUBECONFIG, ENCRYPTION_CONFIG])
        .for_each(|path| ask(Depth::Digest, path));
    CONTROL_PLANE.iter().for_each(|name| ask(Depth::Content, &manifest(name)));
    [manifest(ETCD_POD), parked(ETCD_POD)].iter().for_each(|path| ask(Depth::Content, path));
    [SETTINGS_RECORD, ROTATION_RECORD, CROSS_CERTIFICATE].iter().for_each(|path| ask(Depth::Content, path));
    ask(Depth::Stat, ROTATION_DIR);
    settings
        .containerd_registries_mirrors
        .iter()
        .flat_map(|registry| registry_paths(&registry.prefix.0))
        .for_each(|(path, depth)| ask(depth, &path));
    certificate_paths(spec, host).iter().for_each(|(path, _)| ask(Depth::Content, path));
    KUBEADM_LEAVES
        .iter()
        .flat_map(|(name, _)| kubeadm_leaf_paths(name))
        .for_each(|path| ask(Depth::Stat, &path));
    let leaves = if host.is_core() { etcd_leaves(spec) } else { Vec::new() };
    for credential in
        leaves.iter().map(|(leaf, _)| leaf).filter(|leaf| leaf.key_belongs_on(host)).chain(&spec.roots())
    {
        ask(Depth::Digest, &credential.public_path());
        ask(Depth::Stat, &credential.key_path());
    }
    host.artifacts(spec).iter().for_each(|artifact| ask(Depth::Content, &installed(artifact.name)));
    if let Some(crio) = &host.crio {
        let read = CRIO_FILES.into_iter().chain(SUBORDINATE_IDS).chain([CRIO.proxy, CONTAINERS_REGISTRIES]);
        read.for_each(|path| ask(Depth::Content, path));
        let listed =
            [&crio.crio_root, FOUND_STORE, CONTAINERS_POLICY, CONTAINERS_REGISTRIES_DIR, CONTAINERS_CERT_DIR];
        listed.into_iter().for_each(|path| ask(Depth::Stat, path));
        crio.users_files().iter().for_each(|(_, path)| ask(Depth::Stat, path));
    }
    if let Some(docker) = &host.docker {
        [DOCKER_DROP_IN, DOCKER_CONFIG, DOCKER.proxy].iter().for_each(|path| ask(Depth::Content, path));
        HostState::drop_in_dirs(DOCKER_UNIT).for_each(|path| ask(Depth::Stat, &path));
        docker_contents(docker).iter().for_each(|(_, path)| ask(Depth::Stat, path));
        ask(Depth::Stat, DOCKER_CERT_DIR);
    }
    if settings.ntp_enabled {
        ask(Depth::Stat, time::LOCALTIME);
        time::zone_file(settings).iter().for_each(|path| ask(Depth::Stat, path));
        for daemon in time::DAEMONS {
            ask(Depth::Content, daemon.config);
            ask(Depth::Stat, &original(daemon.config));
        }
    }

    query.units = UNITS.into_iter().chain([BACKUP_TIMER, RENEWAL_TIMER]).map(String::from).collect();
    query.sysctls = system::sysctl_names(host).collect();
    query.programs = system::programs(spec, host)
        .into_iter()
        .map(|(program, _)| program)
        .chain(system::PACKAGE_MANAGERS)
        .chain(["curl"])
        .chain(STORE_USERS.into_iter().filter(|_| host.crio.is_some()))
        .map(String::from)
        .collect();
    if settings.ntp_enabled {
        query.units.extend(
            time::DAEMONS.iter().map(|daemon| daemon.unit).chain([time::TIMESYNCD]).map(String::from),
        );
        query.programs.extend(time::DAEMONS.map(|daemon| daemon.program.to_owned()));
    }
    query.users = [settings.kube_owner.to_string(), settings.etcd_owner.to_string()].into();
    query.ports = ports(spec, host).into_iter().map(|(port, _)| port).collect();
    query.disks = directories(host).into_iter().map(String::from).collect();
    query
}

/// What the things seen so far lead to, until there is no more.
pub fn next(state: &HostState) -> Option<Query> {
    let spread =
        UNITS.iter().chain(&[DOCKER_UNIT]).flat_map(|unit| state.drop_ins(unit)).chain(state.sysctl_files());
    let mut paths: Vec<(String, Depth)> = spread.map(|path| (path, Depth::Content)).collect();
    paths.extend(state.children(CONTAINERD_HOSTS_DIR).iter().flat_map(|prefix| registry_paths(prefix)));
    for stamp in state.stamp_paths() {
        let files = state.record::<Stamp>(&stamp).into_iter().flat_map(|stamp| stamp.files);
        paths.extend(files.map(|file| (file.path, Depth::Stat)).chain([(stamp, Depth::Content)]));
    }
    if let Some(copy) = state.record::<Reset>(RESET_RECORD).and_then(|reset| reset.copy) {
        paths.extend(COPY_NAMES.map(|name| (format!("{copy}/{name}"), Depth::Stat)));
    }
    paths.extend(
        state.children(ROTATION_DIR).iter().map(|name| (format!("{ROTATION_DIR}/{name}"), Depth::Stat)),
    );
    paths.extend(
        state.events_dir().into_iter().flat_map(super::events::paths).map(|path| (path, Depth::Stat)),
    );
    paths.retain(|(path, _)| !state.survey.paths.contains_key(path));
    let users =
        UNITS.iter().filter_map(|unit| state.drop_in_value(unit, "User")).map(|(_, user)| user.to_owned());
    let users = users.filter(|user| !state.survey.users.contains_key(user)).collect();
    let sysctls =
        system::advertisements(state).filter(|name| !state.survey.sysctls.contains_key(name)).collect();
    Some(Query { paths: paths.into_iter().collect(), users, sysctls, ..Query::default() })
        .filter(|next| *next != Query::default())
}

impl HostState {
    pub fn stamp_paths(&self) -> impl Iterator<Item = String> {
        self.children(INSTALLED_DIR).iter().filter_map(|name| name.strip_suffix(".json")).map(installed)
    }
}
