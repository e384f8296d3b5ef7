//! The settings that secure and extend the control plane.

use base64::Engine;
use indexmap::IndexMap;
use kubeplant_inventory::Value;

use super::declare::{choice, record};
use super::{Duration, Fields, HostPath, Pasted, Setting, Shape, Url, Word, scalar, settings};

choice!(AnyAddress { All = "::", AllV4 = "0.0.0.0" });
choice!(BindAddress { All = "::", AllV4 = "0.0.0.0", Loopback = "127.0.0.1" });
choice!(AuditMode { Batch = "batch", Blocking = "blocking", Strict = "blocking-strict" });
choice!(PodStandard { Privileged = "privileged", Baseline = "baseline", Restricted = "restricted" });
choice!(PatchTarget {
    ApiServer = "kube-apiserver", Controllers = "kube-controller-manager", Scheduler = "kube-scheduler"
});
choice!(PatchKind { Strategic = "strategic", Merge = "merge", Json = "json" });
record!(Patch { target: PatchTarget, kind: Option<PatchKind> as "type", patch: serde_json::Value });
record!(RateLimit { kind: Word as "type", qps: u32, burst: u32, cache_size: Option<u32> });
record!(Volume {
    name: Word,
    host_path: HostPath as "hostPath",
    mount_path: HostPath as "mountPath",
    read_only: Option<bool> as "readOnly",
    writable: Option<bool>
});

#[derive(Clone)]
pub struct Patches(pub Vec<Patch>);

impl Setting for Patches {
    const SHAPE: Shape = Vec::<Patch>::SHAPE;
    const OPTIONAL: bool = true;

    fn parse(value: &Value) -> Result<Patches, String> {
        match value {
            // Kubespray's sample once had `kubeadm_patches: {enabled: false, ...}`.
            Value::Map(keys) if keys.get("enabled").map(bool::parse) == Some(Ok(false)) => {
                Ok(Patches::unset())
            }
            _ => Vec::parse(value).map(Patches),
        }
    }

    fn unset() -> Patches {
        Patches(Vec::new())
    }
}

/// Certificates in PEM, which the inventory holds in base64.
#[derive(Clone)]
pub struct EncodedPem(pub String);

impl Setting for EncodedPem {
    const SHAPE: Shape = Shape::Text("a certificate in PEM, encoded in base64");

    fn parse(value: &Value) -> Result<EncodedPem, String> {
        let packed: String = scalar(value).unwrap_or_default().split_whitespace().collect();
        let bytes = base64::prelude::BASE64_STANDARD.decode(packed).map_err(|_| String::new())?;
        let text = String::from_utf8(bytes).ok().filter(|text| text.contains("-----BEGIN CERTIFICATE-----"));
        text.map(EncodedPem).ok_or_else(String::new)
    }

    fn unset() -> EncodedPem {
        EncodedPem(String::new())
    }
}

settings! {
    pub struct ControlSettings {
        /// The oldest TLS that the control plane and the kubelets speak, such as VersionTLS12.
        tls_min_version: Option<Word>;
        /// Their cipher suites.
        tls_cipher_suites: Vec<Word>;
        /// The addresses on which the API server listens.
        kube_apiserver_bind_address: AnyAddress = "'::'";
        /// The same for the controller manager.
        kube_controller_manager_bind_address: BindAddress = "'::'";
        /// The same for the scheduler.
        kube_scheduler_bind_address: BindAddress = "'::'";
        /// Whether the ConfigMap cluster-info is closed to anonymous clients. Stock `kubeadm join` then needs a file.
        remove_anonymous_access: bool = "false";
        /// Whether the cluster signs the kubelets' serving certificates, and the API server checks them.
        kubelet_rotate_server_certificates: bool = "false";

        /// Whether the API server writes an audit log.
        kubernetes_audit: bool = "false";
        /// That log's path in its pod, or - for its standard output.
        audit_log_path: String = "/var/log/audit/kube-apiserver-audit.log";
        /// The host's directory for that log.
        audit_log_hostpath: HostPath = "/var/log/kubernetes/audit";
        /// For how many days old logs are kept.
        audit_log_maxage: u32 = "30";
        /// How many old logs are kept.
        audit_log_maxbackups: u32 = "10";
        /// How many megabytes a log grows to.
        audit_log_maxsize: u32 = "100";
        /// The rules of the audit policy, in place of the default ones.
        audit_policy_custom_rules: Pasted<Vec<Fields>>;
        /// Whether the API server sends its audit events to a server.
        kubernetes_audit_webhook: bool = "false";
        /// That server.
        audit_webhook_server_url: Option<Url>;
        /// More keys for that server's entry in its kubeconfig.
        audit_webhook_server_extra_args: Fields = "{}";
        /// How the events are sent.
        audit_webhook_mode: AuditMode = "batch";
        /// The most events in a batch.
        audit_webhook_batch_max_size: u32 = "100";
        /// How long a batch may wait to fill.
        audit_webhook_batch_max_wait: Duration = "1s";

        /// Whether the API server accepts the tokens of an OpenID Connect provider.
        kube_oidc_auth: bool = "false";
        /// That provider's URL.
        kube_oidc_url: Option<String>;
        /// The cluster's client id there.
        kube_oidc_client_id: Option<String>;
        /// The file on the control planes with the provider's authority.
        kube_oidc_ca_file: Option<HostPath>;
        /// What kubeplant writes to that file.
        kube_oidc_ca_cert: Option<EncodedPem>;
        /// The claim that names the user.
        kube_oidc_username_claim: Option<String>;
        /// What is put before that name.
        kube_oidc_username_prefix: Option<String>;
        /// The claim that names the user's groups.
        kube_oidc_groups_claim: Option<String>;
        /// What is put before each of those.
        kube_oidc_groups_prefix: Option<String>;
        /// Whether a server judges the tokens that the API server does not know.
        kube_webhook_token_auth: bool = "false";
        /// That server.
        kube_webhook_token_auth_url: Option<Url>;
        /// Its authority, in base64.
        kube_webhook_token_auth_ca_data: Option<EncodedPem>;
        /// Whether its certificate goes unchecked.
        kube_webhook_token_auth_url_skip_tls_verify: bool = "false";
        /// Whether the API server gets a structured configuration for authentication, in place of the OIDC flags.
        kube_apiserver_use_authentication_config_file: bool = "false";
        /// That configuration's issuers of tokens.
        kube_apiserver_authentication_config_jwt: Vec<Fields> = "[]";
        /// What it allows anonymous clients.
        kube_apiserver_authentication_config_anonymous: Fields = "{{ dict(enabled=kube_api_anonymous_auth, conditions=[]) }}";
        /// Whether the token of a service account that was deleted is refused.
        kube_apiserver_service_account_lookup: bool = "true";

        /// The ways of authorisation, in order. Node and RBAC must be among them.
        authorization_modes: Vec<Word> = "[Node, RBAC]";
        /// Whether the mode Webhook has a server to ask.
        kube_webhook_authorization: bool = "false";
        /// That server.
        kube_webhook_authorization_url: Option<Url>;
        /// Whether its certificate goes unchecked.
        kube_webhook_authorization_url_skip_tls_verify: bool = "false";
        /// Whether the API server gets a structured configuration for authorisation, in place of the modes.
        kube_apiserver_use_authorization_config_file: bool = "false";
        /// That configuration's authorisers.
        kube_apiserver_authorization_config_authorizers: Vec<Fields> = "[{type: Node, name: node}, {type: RBAC, name: rbac}]";

        /// Whether the plugins in `kube_apiserver_enable_admission_plugins` get the configuration below.
        kube_apiserver_admission_control_config_file: bool = "false";
        /// The limits of EventRateLimit, each under a name of your choice.
        kube_apiserver_admission_event_rate_limits: IndexMap<String, RateLimit> = "{}";
        /// PodNodeSelector's selector for namespaces that have none.
        kube_apiserver_admission_plugins_podnodeselector_default_node_selector: Option<String> = "";
        /// The resources that ResourceQuota allows only with a quota.
        kube_resource_quota_limited_resources: Vec<Fields> = "[]";
        /// Whether PodSecurity holds namespaces without labels to the standards below.
        kube_pod_security_use_default: bool = "false";
        /// The standard that pods must meet.
        kube_pod_security_default_enforce: PodStandard = "baseline";
        /// That standard's version.
        kube_pod_security_default_enforce_version: Word = "v{{ kube_major_version }}";
        /// The standard whose breach is noted in the audit log.
        kube_pod_security_default_audit: PodStandard = "restricted";
        /// That standard's version.
        kube_pod_security_default_audit_version: Word = "v{{ kube_major_version }}";
        /// The standard whose breach the client is warned of.
        kube_pod_security_default_warn: PodStandard = "restricted";
        /// That standard's version.
        kube_pod_security_default_warn_version: Word = "v{{ kube_major_version }}";
        /// The users who are exempt.
        kube_pod_security_exemptions_usernames: Vec<String> = "[]";
        /// The runtime classes that are exempt.
        kube_pod_security_exemptions_runtime_class_names: Vec<Word> = "[]";
        /// The namespaces that are exempt.
        kube_pod_security_exemptions_namespaces: Vec<Word> = "[kube-system]";

        /// More of the host's paths for the API server's pod.
        apiserver_extra_volumes: Vec<Volume> = "{}";
        /// The same for the controller manager's.
        controller_manager_extra_volumes: Vec<Volume> = "{}";
        /// The same for the scheduler's.
        scheduler_extra_volumes: Vec<Volume> = "{}";
        /// Patches that kubeadm applies to those three pods.
        kubeadm_patches: Patches = "[]";
        /// How long the controller manager's lease lasts.
        kube_controller_manager_leader_elect_lease_duration: Duration = "15s";
        /// How long its leader tries to renew it.
        kube_controller_manager_leader_elect_renew_deadline: Duration = "10s";
        /// How long the scheduler's lease lasts.
        kube_scheduler_leader_elect_lease_duration: Duration = "15s";
        /// How long its leader tries to renew it.
        kube_scheduler_leader_elect_renew_deadline: Duration = "10s";
        /// More keys for `leaderElection` in the scheduler's configuration.
        kube_scheduler_leader_elect_extra_opts: Fields = "{}";
        /// More keys for its `clientConnection`.
        kube_scheduler_client_conn_extra_opts: Fields = "{}";
        /// The scheduler's profiles.
        kube_scheduler_profiles: Vec<Fields> = "[]";
        /// The scheduler's extenders.
        kube_scheduler_extenders: Vec<Fields> = "[]";
        /// More keys for the scheduler's configuration.
        kube_scheduler_config_extra_opts: Fields = "{}";
    }
}
