//! What the inventory adds to the control plane's pods: flags, the files that those name, and volumes for them.

use serde_json::{Value, json};

use super::yaml;
use crate::layout::{KUBE_CERT_DIR, PATCH_DIR, SCHEDULER_CONFIG};
use crate::settings::control::{AuditMode, ControlSettings, PatchKind, Volume};
use crate::settings::{Fields, Version};
use crate::spec::Spec;
use crate::world::credentials::Credential;

const AUDIT_POLICY: &str = "/etc/kubernetes/audit-policy/apiserver-audit-policy.yaml";
const AUDIT_WEBHOOK: &str = "/etc/kubernetes/audit-policy/apiserver-audit-webhook-config.yaml";
const ADMISSION: &str = "/etc/kubernetes/admission-controls/admission-controls.yaml";
const API_CONFIG: &str = "apiserver.config.k8s.io";

/// The built-in groups, whose objects the default policy logs in full. Another's may hold secrets.
const AUDITED: [&str; 15] = [
    "",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "apps",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "autoscaling",
    "batch",
    "certificates.k8s.io",
    "metrics.k8s.io",
    "networking.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "storage.k8s.io",
];

#[derive(Default)]
pub struct Additions {
    pub flags: Vec<(&'static str, String)>,
    /// Each path with its text.
    pub files: Vec<(String, String)>,
    pub volumes: Vec<Value>,
}

impl Additions {
    fn flag(&mut self, name: &'static str, value: Option<impl ToString>) {
        self.flags.extend(value.map(|value| (name, value.to_string())));
    }

    fn mount(&mut self, name: &str, host_path: &str, mount_path: &str, read_only: bool) {
        self.volumes.push(
            json!({"name": name, "hostPath": host_path, "mountPath": mount_path, "readOnly": read_only}),
        );
    }

    /// A file that the flag names, which the pod finds at `inside`.
    fn file(&mut self, flag: &'static str, path: &str, inside: &str, content: Value) {
        self.files.push((path.into(), yaml::document(content)));
        self.mount(flag, path, inside, true);
        self.flag(flag, Some(inside));
    }

    fn common(spec: &Spec, volumes: &[Volume]) -> Additions {
        let (mut own, c) = (Additions::default(), &spec.control);
        let suites = c.tls_cipher_suites.iter().map(|suite| &**suite).collect::<Vec<_>>().join(",");
        own.flag("tls-min-version", c.tls_min_version.as_ref());
        own.flag("tls-cipher-suites", Some(suites));
        for volume in volumes {
            let read_only = volume.read_only.unwrap_or(volume.writable != Some(true));
            own.mount(&volume.name, &volume.host_path, &volume.mount_path, read_only);
        }
        own
    }
}

pub fn api_server(spec: &Spec) -> Additions {
    let c = &spec.control;
    let mut own = Additions::common(spec, &c.apiserver_extra_volumes);
    own.flag("service-account-lookup", (!c.kube_apiserver_service_account_lookup).then_some(false));
    own.flag(
        "kubelet-certificate-authority",
        c.kubelet_rotate_server_certificates.then(|| Credential::ClusterCa.public_path()),
    );
    audit(c, &mut own);
    authentication(spec, &mut own);
    authorisation(c, &mut own);
    if c.kube_apiserver_admission_control_config_file {
        own.file(
            "admission-control-config-file",
            ADMISSION,
            "/etc/kubernetes/admission-controls.yaml",
            admission(spec),
        );
    }
    own
}

pub fn controller_manager(spec: &Spec) -> Additions {
    let c = &spec.control;
    let mut own = Additions::common(spec, &c.controller_manager_extra_volumes);
    own.flag("leader-elect-lease-duration", Some(&c.kube_controller_manager_leader_elect_lease_duration));
    own.flag("leader-elect-renew-deadline", Some(&c.kube_controller_manager_leader_elect_renew_deadline));
    own
}

fn with(mut map: Value, more: &Fields) -> Value {
    more.iter().for_each(|(key, value)| map[key] = value.clone());
    map
}

pub fn scheduler(spec: &Spec) -> Additions {
    let c = &spec.control;
    let election = json!({
        "leaseDuration": c.kube_scheduler_leader_elect_lease_duration,
        "renewDeadline": c.kube_scheduler_leader_elect_renew_deadline,
    });
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": with(json!({"kubeconfig": "/etc/kubernetes/scheduler.conf"}), &c.kube_scheduler_client_conn_extra_opts),
        "leaderElection": with(election, &c.kube_scheduler_leader_elect_extra_opts),
        "profiles": c.kube_scheduler_profiles,
        "extenders": c.kube_scheduler_extenders,
    });
    let mut own = Additions::common(spec, &c.scheduler_extra_volumes);
    own.file("config", SCHEDULER_CONFIG, SCHEDULER_CONFIG, with(config, &c.kube_scheduler_config_extra_opts));
    own
}

/// kubeadm takes the target and the type from a file's name, and applies the files in the order of their names.
pub fn patches(spec: &Spec) -> Vec<(String, String)> {
    let file = |(index, own): (usize, &crate::settings::control::Patch)| {
        let kind = own.kind.unwrap_or(PatchKind::Strategic).word();
        (
            format!("{PATCH_DIR}/{}{index:03}+{kind}.yaml", own.target.word()),
            yaml::document(own.patch.clone()),
        )
    };
    spec.control.kubeadm_patches.0.iter().enumerate().map(file).collect()
}

/// All the files that the pods are made from or read.
pub fn files(spec: &Spec) -> Vec<(String, String)> {
    [api_server(spec).files, scheduler(spec).files, patches(spec)].concat()
}

/// Whether a file from this module names a server, whose URL may hold a key.
pub fn holds_login(text: &str) -> bool {
    text.contains("current-context: webhook")
}

fn webhook(server: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "webhook", "cluster": server}],
        "users": [{"name": "webhook", "user": {}}],
        "contexts": [{"name": "webhook", "context": {"cluster": "webhook", "user": "webhook"}}],
        "current-context": "webhook",
    })
}

fn default_audit_rules() -> Value {
    let core = |resources: &[&str]| json!([{"group": "", "resources": resources}]);
    let groups = AUDITED.map(|group| json!({"group": group}));
    let secret = [
        json!({"group": "", "resources": ["secrets", "configmaps", "serviceaccounts/token"]}),
        json!({"group": "authentication.k8s.io", "resources": ["tokenreviews"]}),
    ];
    json!([
        {"level": "None", "users": ["system:kube-proxy"], "verbs": ["watch"], "resources": core(&["endpoints", "services", "services/status"])},
        {"level": "None", "userGroups": ["system:nodes"], "verbs": ["get"], "resources": core(&["nodes", "nodes/status"])},
        {"level": "None", "users": ["system:apiserver"], "verbs": ["get"], "resources": core(&["namespaces", "namespaces/status", "namespaces/finalize"])},
        {"level": "None", "users": ["system:kube-controller-manager"], "verbs": ["get", "list"], "resources": [{"group": "metrics.k8s.io"}]},
        {"level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*", "/version"]},
        {"level": "None", "resources": core(&["events"])},
        {"level": "Metadata", "resources": secret},
        {"level": "Request", "verbs": ["get", "list", "watch"], "resources": groups},
        {"level": "RequestResponse", "resources": groups},
        {"level": "Metadata"},
    ])
}

fn audit(c: &ControlSettings, own: &mut Additions) {
    if c.kubernetes_audit || c.kubernetes_audit_webhook {
        let policy = match &c.audit_policy_custom_rules.0[..] {
            [] => json!({"omitStages": ["RequestReceived"], "rules": default_audit_rules()}),
            rules => json!({"rules": rules}),
        };
        let head =
            Fields::from([("apiVersion".into(), "audit.k8s.io/v1".into()), ("kind".into(), "Policy".into())]);
        own.file("audit-policy-file", AUDIT_POLICY, AUDIT_POLICY, with(policy, &head));
    }
    if c.kubernetes_audit {
        own.flag("audit-log-path", Some(&c.audit_log_path));
        own.flag("audit-log-maxage", Some(c.audit_log_maxage));
        own.flag("audit-log-maxbackup", Some(c.audit_log_maxbackups));
        own.flag("audit-log-maxsize", Some(c.audit_log_maxsize));
        if let Some((directory, _)) = c.audit_log_path.rsplit_once('/') {
            own.volumes.push(json!({"name": "audit-logs", "hostPath": c.audit_log_hostpath, "mountPath": directory, "pathType": "DirectoryOrCreate"}));
        }
    }
    if c.kubernetes_audit_webhook {
        let server = with(json!({"server": c.audit_webhook_server_url}), &c.audit_webhook_server_extra_args);
        own.file("audit-webhook-config-file", AUDIT_WEBHOOK, AUDIT_WEBHOOK, webhook(server));
        own.flag("audit-webhook-mode", Some(c.audit_webhook_mode.word()));
        if c.audit_webhook_mode == AuditMode::Batch {
            own.flag("audit-webhook-batch-max-size", Some(c.audit_webhook_batch_max_size));
            own.flag("audit-webhook-batch-max-wait", Some(&c.audit_webhook_batch_max_wait));
        }
    }
}

fn authentication(spec: &Spec, own: &mut Additions) {
    let c = &spec.control;
    if c.kube_apiserver_use_authentication_config_file {
        let version = if spec.cluster.kube_version < Version(1, 34, 0) { "v1beta1" } else { "v1" };
        let config = json!({
            "apiVersion": format!("{API_CONFIG}/{version}"),
            "kind": "AuthenticationConfiguration",
            "jwt": c.kube_apiserver_authentication_config_jwt,
            "anonymous": c.kube_apiserver_authentication_config_anonymous,
        });
        let path = format!("/etc/kubernetes/apiserver-authentication-config-{version}.yaml");
        own.file("authentication-config", &path, &path, config);
    } else if c.kube_oidc_auth {
        own.flag("oidc-issuer-url", c.kube_oidc_url.as_ref());
        own.flag("oidc-client-id", c.kube_oidc_client_id.as_ref());
        own.flag("oidc-ca-file", c.kube_oidc_ca_file.as_ref());
        own.flag("oidc-username-claim", c.kube_oidc_username_claim.as_ref());
        own.flag("oidc-username-prefix", c.kube_oidc_username_prefix.as_ref());
        own.flag("oidc-groups-claim", c.kube_oidc_groups_claim.as_ref());
        own.flag("oidc-groups-prefix", c.kube_oidc_groups_prefix.as_ref());
        if let Some(path) = &c.kube_oidc_ca_file {
            own.files.extend(c.kube_oidc_ca_cert.as_ref().map(|pem| (path.to_string(), pem.0.clone())));
            // kubeadm mounts the first two.
            let users = c.apiserver_extra_volumes.iter().map(|volume| &*volume.mount_path);
            let mut mounts = [KUBE_CERT_DIR, "/etc/ssl/certs"].into_iter().chain(users);
            if !mounts.any(|mounted| std::path::Path::new(&**path).starts_with(mounted)) {
                own.mount("oidc-ca-file", path, path, true);
            }
        }
    }
    if c.kube_webhook_token_auth {
        let mut server = json!({"server": c.kube_webhook_token_auth_url, "insecure-skip-tls-verify": c.kube_webhook_token_auth_url_skip_tls_verify});
        if let Some(pem) = &c.kube_webhook_token_auth_ca_data {
            server["certificate-authority-data"] =
                base64::Engine::encode(&base64::prelude::BASE64_STANDARD, &pem.0).into();
        }
        let path = "/etc/kubernetes/webhook-token-auth-config.yaml";
        own.file("authentication-token-webhook-config-file", path, path, webhook(server));
    }
}

fn authorisation(c: &ControlSettings, own: &mut Additions) {
    let structured = c.kube_apiserver_use_authorization_config_file;
    if structured {
        let authorisers = &c.kube_apiserver_authorization_config_authorizers;
        let config = json!({"apiVersion": format!("{API_CONFIG}/v1"), "kind": "AuthorizationConfiguration", "authorizers": authorisers});
        let path = "/etc/kubernetes/apiserver-authorization-config-v1.yaml";
        own.file("authorization-config", path, path, config);
    } else {
        own.flag(
            "authorization-mode",
            Some(c.authorization_modes.iter().map(|mode| &**mode).collect::<Vec<_>>().join(",")),
        );
    }
    if c.kube_webhook_authorization {
        let server = json!({"server": c.kube_webhook_authorization_url, "insecure-skip-tls-verify": c.kube_webhook_authorization_url_skip_tls_verify});
        let path = "/etc/kubernetes/webhook-authorization-config.yaml";
        own.file("authorization-webhook-config-file", path, path, webhook(server));
        // The structured configuration names the file itself, and the API server refuses both at once.
        own.flags.retain(|(name, _)| !structured || *name != "authorization-webhook-config-file");
    }
}

fn admission(spec: &Spec) -> Value {
    let c = &spec.control;
    let limit = |limit: &crate::settings::control::RateLimit| json!({"type": limit.kind, "qps": limit.qps, "burst": limit.burst, "cacheSize": limit.cache_size.unwrap_or(0)});
    let configuration = |plugin: &str| match plugin {
        "EventRateLimit" => Some(json!({
            "apiVersion": "eventratelimit.admission.k8s.io/v1alpha1",
            "kind": "Configuration",
            "limits": Value::from_iter(c.kube_apiserver_admission_event_rate_limits.values().map(limit)),
        })),
        "PodNodeSelector" => {
            let selector =
                c.kube_apiserver_admission_plugins_podnodeselector_default_node_selector.as_ref()?;
            Some(json!({"podNodeSelectorPluginConfig": {"clusterDefaultNodeSelector": selector}}))
        }
        "ResourceQuota" => Some(json!({
            "apiVersion": format!("{API_CONFIG}/v1"),
            "kind": "ResourceQuotaConfiguration",
            "limitedResources": c.kube_resource_quota_limited_resources,
        })),
        "PodSecurity" if c.kube_pod_security_use_default => Some(json!({
            "apiVersion": "pod-security.admission.config.k8s.io/v1",
            "kind": "PodSecurityConfiguration",
            "defaults": {
                "enforce": c.kube_pod_security_default_enforce.word(),
                "enforce-version": c.kube_pod_security_default_enforce_version,
                "audit": c.kube_pod_security_default_audit.word(),
                "audit-version": c.kube_pod_security_default_audit_version,
                "warn": c.kube_pod_security_default_warn.word(),
                "warn-version": c.kube_pod_security_default_warn_version,
            },
            "exemptions": {
                "usernames": c.kube_pod_security_exemptions_usernames,
                "runtimeClasses": c.kube_pod_security_exemptions_runtime_class_names,
                "namespaces": c.kube_pod_security_exemptions_namespaces,
            },
        })),
        _ => None,
    };
    let plugins = spec.cluster.kube_apiserver_enable_admission_plugins.iter();
    let plugins =
        plugins.filter_map(|name| Some(json!({"name": name, "configuration": configuration(name)?})));
    json!({"apiVersion": format!("{API_CONFIG}/v1"), "kind": "AdmissionConfiguration", "plugins": Value::from_iter(plugins)})
}
