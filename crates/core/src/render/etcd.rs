//! etcd's environment file, unit and client wrapper.

use indexmap::IndexMap;

use super::{HEADER, quote};
use crate::layout::{
    ETCD_CLIENT_PORT, ETCD_ENV, ETCD_PEER_PORT, ETCD_POD_METRICS_PORT, EVENTS_CLIENT_PORT, EVENTS_ENV,
    EVENTS_PEER_PORT,
};
use crate::spec::Host;
use crate::world::credentials::EtcdUse;

/// What etcd reads only when it starts without data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub name: String,
    /// `name=peer URL` for each member.
    pub initial_cluster: String,
    /// Whether this member helps to found the cluster. That ends once the cluster has had quorum, so
    /// that a member which has lost its data can never found an empty one.
    pub founding: bool,
}

/// etcd's options, by the names of their variables. The user's come last.
pub(super) fn variables<'h>(host: &'h Host, membership: &Membership) -> IndexMap<&'h str, String> {
    let s = &host.settings;
    let (member, peer, authority) =
        (EtcdUse::Member.of(host), EtcdUse::Peer.of(host), host.etcd_ca().public_path());
    let mut variables = IndexMap::from([
        ("ETCD_NAME", membership.name.clone()),
        ("ETCD_DATA_DIR", s.etcd_data_dir.to_string()),
        ("ETCD_INITIAL_CLUSTER", membership.initial_cluster.clone()),
        ("ETCD_INITIAL_CLUSTER_STATE", if membership.founding { "new" } else { "existing" }.to_owned()),
        ("ETCD_INITIAL_CLUSTER_TOKEN", "k8s_etcd".to_owned()),
        ("ETCD_INITIAL_ADVERTISE_PEER_URLS", host.etcd_peer_url()),
        ("ETCD_ADVERTISE_CLIENT_URLS", host.etcd_client_url()),
        ("ETCD_LISTEN_PEER_URLS", format!("https://{}", host.bound_at(ETCD_PEER_PORT))),
        (
            "ETCD_LISTEN_CLIENT_URLS",
            format!("https://{},https://127.0.0.1:{ETCD_CLIENT_PORT}", host.bound_at(ETCD_CLIENT_PORT)),
        ),
        ("ETCD_CLIENT_CERT_AUTH", "true".to_owned()),
        ("ETCD_TRUSTED_CA_FILE", authority.clone()),
        ("ETCD_CERT_FILE", member.public_path()),
        ("ETCD_KEY_FILE", member.key_path()),
        ("ETCD_PEER_CLIENT_CERT_AUTH", "true".to_owned()),
        ("ETCD_PEER_TRUSTED_CA_FILE", authority),
        ("ETCD_PEER_CERT_FILE", peer.public_path()),
        ("ETCD_PEER_KEY_FILE", peer.key_path()),
        ("ETCD_ELECTION_TIMEOUT", s.etcd_election_timeout.to_string()),
        ("ETCD_HEARTBEAT_INTERVAL", s.etcd_heartbeat_interval.to_string()),
        ("ETCD_AUTO_COMPACTION_RETENTION", s.etcd_compaction_retention.to_string()),
        ("ETCD_SNAPSHOT_COUNT", s.etcd_snapshot_count.to_string()),
        ("ETCD_QUOTA_BACKEND_BYTES", s.etcd_quota_backend_bytes.to_string()),
        ("ETCD_MAX_REQUEST_BYTES", s.etcd_max_request_bytes.to_string()),
        ("ETCD_LOG_LEVEL", s.etcd_log_level.to_string()),
        ("ETCD_METRICS", s.etcd_metrics.to_string()),
        ("ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK", "true".to_owned()),
        ("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "5s".to_owned()),
    ]);
    if host.etcd_in_pod() {
        variables.insert("ETCD_LISTEN_METRICS_URLS", format!("http://127.0.0.1:{ETCD_POD_METRICS_PORT}"));
    }
    if let Some(port) = s.etcd_metrics_port {
        variables.insert(
            "ETCD_LISTEN_METRICS_URLS",
            format!("http://{},http://127.0.0.1:{port}", host.bound_at(port)),
        );
    }
    variables.extend(s.etcd_listen_metrics_urls.clone().map(|urls| ("ETCD_LISTEN_METRICS_URLS", urls)));
    if !s.etcd_tls_cipher_suites.is_empty() {
        variables.insert(
            "ETCD_CIPHER_SUITES",
            s.etcd_tls_cipher_suites.iter().map(|suite| &**suite).collect::<Vec<_>>().join(","),
        );
    }
    variables.extend(s.etcd_extra_vars.iter().map(|(name, value)| (name.as_str(), value.clone())));
    variables
}

pub fn environment(host: &Host, membership: &Membership) -> String {
    let (mut variables, admin) = (variables(host, membership), EtcdUse::Admin.of(host));
    for (name, value) in [
        ("ETCDCTL_ENDPOINTS", format!("https://127.0.0.1:{ETCD_CLIENT_PORT}")),
        ("ETCDCTL_CACERT", host.etcd_ca().public_path()),
        ("ETCDCTL_CERT", admin.public_path()),
        ("ETCDCTL_KEY", admin.key_path()),
    ] {
        variables.entry(name).or_insert(value);
    }
    quote::environment(variables.iter().map(|(name, value)| (*name, value.as_str())))
}

/// That of the etcd for events, which is tuned like the first.
pub fn events_environment(host: &Host, directory: &str, membership: &Membership) -> String {
    let mut variables = variables(host, membership);
    let [clients, peers] = [EVENTS_CLIENT_PORT, EVENTS_PEER_PORT].map(|port| host.bound_at(port));
    variables.extend([
        ("ETCD_DATA_DIR", directory.to_owned()),
        ("ETCD_INITIAL_CLUSTER_TOKEN", "k8s_events_etcd".to_owned()),
        ("ETCD_INITIAL_ADVERTISE_PEER_URLS", host.events_peer_url()),
        ("ETCD_ADVERTISE_CLIENT_URLS", host.events_client_url()),
        ("ETCD_LISTEN_PEER_URLS", format!("https://{peers}")),
        ("ETCD_LISTEN_CLIENT_URLS", format!("https://{clients},https://127.0.0.1:{EVENTS_CLIENT_PORT}")),
    ]);
    // The two cannot share these.
    variables.retain(|name, _| !["ETCD_LISTEN_METRICS_URLS", "ETCD_LISTEN_CLIENT_HTTP_URLS"].contains(name));
    quote::environment(variables.iter().map(|(name, value)| (*name, value.as_str())))
}

pub fn unit(host: &Host) -> String {
    unit_of(host, "etcd, the cluster's store", ETCD_ENV, &host.settings.etcd_data_dir)
}

/// It names the version, so that the member restarts after an upgrade.
pub fn events_unit(host: &Host, directory: &str) -> String {
    unit_of(
        host,
        &format!("etcd {}, the store for events", host.settings.etcd_version),
        EVENTS_ENV,
        directory,
    )
}

fn unit_of(host: &Host, description: &str, environment: &str, data: &str) -> String {
    format!(
        "{HEADER}[Unit]
Description={description}
Wants=network-online.target
After=network-online.target
RequiresMountsFor={data}

[Service]
Type=notify
NotifyAccess=all
EnvironmentFile={environment}
UnsetEnvironment=http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
ExecStart={program}
# A member is ready only with quorum, which may be long in coming after a power cut.
TimeoutStartSec=infinity
Restart=always
RestartSec=5
LimitNOFILE=40000

[Install]
WantedBy=multi-user.target
",
        data = quote::unit(data),
        program = quote::unit(&host.program("etcd")),
    )
}

/// etcdctl.sh: etcdctl with this host's credentials.
pub fn client_wrapper(host: &Host) -> String {
    let admin = EtcdUse::Admin.of(host);
    let [program, authority, certificate, key] =
        [host.program("etcdctl"), host.etcd_ca().public_path(), admin.public_path(), admin.key_path()]
            .map(|path| quote::shell(&path));
    format!(
        "#!/bin/sh\n{HEADER}unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY\nexec {program} --cacert {authority} --cert {certificate} --key {key} \"$@\"\n"
    )
}
