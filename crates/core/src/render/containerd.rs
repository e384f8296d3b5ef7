//! containerd's configuration and unit.

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{HEADER, quote, yaml};
use crate::layout::{CONTAINERD_BASE_SPEC, CONTAINERD_HOSTS_DIR};
use crate::settings::{NodeSettings, Registry};
use crate::spec::Host;
use crate::world::proxy::Proxy;

/// Merges maps key by key; anything else in `over` replaces what was there.
fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over,
    }
}

/// TOML has no null, so a key without a value is left out.
fn to_toml(value: Value) -> Option<toml::Value> {
    match value {
        Value::Array(items) => Some(toml::Value::Array(items.into_iter().filter_map(to_toml).collect())),
        Value::Object(entries) => Some(toml::Value::Table(
            entries.into_iter().filter_map(|(key, value)| Some((key, to_toml(value)?))).collect(),
        )),
        scalar => toml::Value::try_from(scalar).ok(),
    }
}

pub(super) fn toml_file(value: Value) -> String {
    let table = to_toml(value).and_then(|value| value.as_table().map(ToString::to_string));
    format!("{HEADER}{}", table.unwrap_or_default())
}

pub fn config(s: &NodeSettings) -> String {
    let mut runtime = json!({
        "max_container_log_line_size": s.containerd_max_container_log_line_size,
        "enable_unprivileged_ports": s.containerd_enable_unprivileged_ports,
        "enable_unprivileged_icmp": s.containerd_enable_unprivileged_icmp,
        "disable_apparmor": s.containerd_disable_apparmor,
        "enable_selinux": s.containerd_enable_selinux,
        "containerd": {
            "default_runtime_name": s.containerd_default_runtime,
            "runtimes": {"runc": {
                "runtime_type": "io.containerd.runc.v2",
                "base_runtime_spec": CONTAINERD_BASE_SPEC,
                "options": {"SystemdCgroup": true, "BinaryName": s.program("runc")},
            }},
        },
    });
    for own in &s.containerd_additional_runtimes {
        // Kubespray pastes these into TOML, where the two words are no text.
        let typed = |value: &Value| {
            value.as_str().and_then(|text| text.parse::<bool>().ok()).map_or(value.clone(), Value::from)
        };
        let options: Value = own.options.iter().map(|(key, value)| (key.clone(), typed(value))).collect();
        let base_spec = own.base_runtime_spec.as_ref().map(|name| format!("/etc/containerd/{name}"));
        runtime["containerd"]["runtimes"][&*own.name] =
            json!({"runtime_type": own.kind, "base_runtime_spec": base_spec, "options": options});
    }
    merge(&mut runtime, json!(s.containerd_extra_runtime_args));
    let mut registry = json!({"config_path": CONTAINERD_HOSTS_DIR});
    for login in &s.containerd_registry_auth {
        let auth = json!({"username": login.username, "password": login.password.expose_secret()});
        registry["configs"][&login.registry.0]["auth"] = auth;
    }
    let mut config = json!({
        "version": 3,
        "root": &*s.containerd_storage_dir,
        "state": "/run/containerd",
        "oom_score": s.containerd_oom_score,
        "debug": {"level": &*s.containerd_debug_level},
        "metrics": {"address": s.containerd_metrics_address.as_deref().unwrap_or_default()},
        "plugins": {
            "io.containerd.cri.v1.runtime": runtime,
            "io.containerd.cri.v1.images": {
                "snapshotter": &*s.containerd_snapshotter,
                "image_pull_progress_timeout": &*s.containerd_image_pull_progress_timeout,
                "pinned_images": {"sandbox": s.pause_image()},
                "registry": registry,
            },
            "io.containerd.nri.v1.nri": {"disable": !s.nri_enabled},
        },
    });
    merge(&mut config, json!(s.containerd_extra_args.0));
    toml_file(config)
}

/// A registry's hosts.toml. containerd tries the mirrors in the file's order.
pub fn registry_hosts(registry: &Registry) -> String {
    let server =
        registry.server.as_ref().map_or(format!("https://{}", registry.prefix.0), ToString::to_string);
    let mut file =
        json!({"server": (registry.prefix.0 != "_default" || registry.server.is_some()).then_some(server)});
    for mirror in &registry.mirrors {
        let some = |value: Value| (value != json!([]) && value != json!({})).then_some(value);
        let headers: serde_json::Map<_, _> =
            mirror.header.iter().map(|(name, values)| (name.clone(), json!(values.0))).collect();
        file["host"][&*mirror.host] = json!({
            "capabilities": some(mirror.capabilities.0.iter().map(|word| &**word).collect()),
            // Even `false` makes containerd try TLS first on an http mirror, and so pass by http_proxy.
            "skip_verify": mirror.skip_verify.filter(|skips| *skips && !mirror.host.starts_with("http://")),
            "override_path": mirror.override_path.unwrap_or(false),
            "ca": some(mirror.ca.0.iter().map(|path| &**path).collect()),
            "client": some(json!(mirror.client)),
            "header": some(headers.into()),
        });
    }
    toml_file(file)
}

/// Whether a file from this module holds a login.
pub fn holds_login(text: &str) -> bool {
    text.contains(".auth]") || text.contains(".header]")
}

pub fn unit(host: &Host) -> String {
    format!(
        "{HEADER}[Unit]
Description=containerd, the container runtime
After=network.target local-fs.target dbus.service
RequiresMountsFor={storage}

[Service]
Type=notify
Environment={path}
ExecStartPre=-/bin/sh -c 'grep -qw overlay /proc/filesystems || modprobe overlay'
ExecStart={program}
Restart=always
RestartSec=5
# Containers outlive a restart of the runtime.
Delegate=yes
KillMode=process
LimitCORE=infinity
LimitMEMLOCK=infinity
LimitNOFILE={files}
LimitNPROC=infinity
TasksMax=infinity
OOMScoreAdjust=-999
{slice}
[Install]
WantedBy=multi-user.target
",
        storage = quote::unit(&host.settings.containerd_storage_dir),
        path = quote::unit(&format!("PATH={}", super::kubelet::search_path(host))),
        program = quote::unit(&host.program("containerd")),
        slice = super::kubelet::slice(host),
        files = host.settings.containerd_limit_open_file_num,
    )
}

pub fn proxy_drop_in(proxy: &Proxy) -> String {
    let line = |(name, value): &(String, String)| {
        format!("Environment={}\n", quote::unit(&format!("{name}={value}")))
    };
    format!("{HEADER}[Service]\n{}", proxy.variables().iter().map(line).collect::<String>())
}

pub fn crictl_config(host: &Host) -> String {
    let endpoint = host.runtime().endpoint;
    yaml::document(json!({"runtime-endpoint": endpoint, "image-endpoint": endpoint, "timeout": 30}))
}

fn open_files_limit(open_files: u64) -> Value {
    json!([{"type": "RLIMIT_NOFILE", "hard": open_files, "soft": open_files}])
}

/// containerd's own default spec for a container, with the limit on open files.
pub fn base_spec(mut default: Value, open_files: u64) -> String {
    merge(&mut default, json!({"process": {"rlimits": open_files_limit(open_files)}}));
    format!("{default:#}\n")
}

pub fn base_spec_is_current(text: &str, open_files: u64) -> bool {
    serde_json::from_str::<Value>(text)
        .is_ok_and(|spec| spec["process"]["rlimits"] == open_files_limit(open_files))
}
