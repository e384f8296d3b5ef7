//! CRI-O's configuration and unit.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::containerd::toml_file;
use super::{HEADER, kubelet, quote};
use crate::layout::*;
use crate::settings::crio::{CrioSettings, HandlerKind};
use crate::spec::{Host, Place};
use crate::world::HostState;

/// The variable by which CRI-O and skopeo find the store, whatever the host's storage.conf says.
pub const STORE_VARIABLE: &str = "CONTAINERS_STORAGE_CONF";

pub const TRUST_ALL: &str = "{\"default\": [{\"type\": \"insecureAcceptAnything\"}]}\n";

/// The signature policy in force. CRI-O pulls nothing without one.
pub fn policy_path<'c>(crio: &'c CrioSettings, state: &HostState) -> &'c str {
    // CRI-O's own packages have theirs in CRI-O's directory.
    let is_theirs = state.text(CRIO_POLICY).is_some_and(|text| text != TRUST_ALL);
    let usual = if state.has(CONTAINERS_POLICY) && !is_theirs { CONTAINERS_POLICY } else { CRIO_POLICY };
    crio.crio_signature_policy.as_deref().unwrap_or(usual)
}

/// Where the store's mounts and locks are. All who use a store must agree on it, and no two stores may share it.
pub fn run_root(crio: &CrioSettings) -> String {
    match &*crio.crio_root == CONTAINERS_STORE {
        true => "/run/containers/storage".into(),
        false => format!("{CRIO_RUN_DIR}/storage"),
    }
}

pub fn config(host: &Host, crio: &CrioSettings, state: &HostState) -> String {
    let slice = if host.settings.kube_reserved { kubelet::KUBE_SLICE } else { "system.slice" };
    let handlers = crio.handlers().into_iter().map(|own| {
        let table = json!({
            "runtime_path": own.path,
            "runtime_type": own.kind.word(),
            "runtime_root": own.root,
            "privileged_without_host_devices": own.privileged_without_host_devices,
            "allowed_annotations": own.allowed_annotations,
            "monitor_path": crio.helper(if own.kind == HandlerKind::Pod { "conmonrs" } else { "conmon" }),
            "monitor_cgroup": slice,
            "monitor_env": [format!("PATH={}", kubelet::search_path(host))],
        });
        (own.name.to_string(), table)
    });
    toml_file(json!({"crio": {
        "root": crio.crio_root,
        "runroot": run_root(crio),
        "storage_driver": crio.storage_driver(),
        "api": {"listen": CRIO.socket, "stream_address": "127.0.0.1", "stream_port": crio.crio_stream_port.to_string()},
        "runtime": {
            "cgroup_manager": "systemd",
            "default_runtime": crio.crio_default_runtime,
            "default_capabilities": crio.crio_default_capabilities,
            "default_mounts_file": (!crio.crio_additional_mounts.is_empty()).then_some(CRIO_MOUNTS),
            "enable_criu_support": crio.crio_criu_support_enabled,
            "log_level": crio.crio_log_level.word(),
            "pinns_path": host.program("pinns"),
            "seccomp_profile": crio.crio_seccomp_profile,
            "selinux": crio.crio_selinux,
            "runtimes": handlers.collect::<Value>(),
        },
        "image": {
            "global_auth_file": CRIO_LOGINS,
            "pause_image": crio.crio_pause_image,
            "pull_progress_timeout": crio.crio_pull_progress_timeout,
            "signature_policy": policy_path(crio, state),
        },
        "network": {"network_dir": CNI_CONFIG_DIR, "plugin_dirs": [CNI_BIN_DIR]},
        "metrics": {"enable_metrics": crio.crio_enable_metrics, "metrics_port": crio.crio_metrics_port},
        "nri": {"enable_nri": host.settings.nri_enabled},
    }}))
}

pub fn storage(crio: &CrioSettings) -> String {
    toml_file(json!({"storage": {
        "driver": crio.storage_driver(),
        "graphroot": crio.crio_root,
        "runroot": run_root(crio),
        "options": {
            "root-auto-userns-user": crio.crio_remap_enable.then_some(&crio.crio_remap_user),
            "overlay": {"mountopt": "nodev,metacopy=on"},
        },
    }}))
}

pub fn registries(crio: &CrioSettings) -> String {
    let place = |own: &Place| json!({"location": own.location, "insecure": own.insecure});
    let tables = crio.redirects().into_iter().map(|own| {
        json!({
            "prefix": own.prefix,
            "location": own.registry.location,
            "insecure": own.registry.insecure,
            "blocked": own.blocked,
            "mirror": own.mirrors.iter().map(place).collect::<Value>(),
        })
    });
    let searched = crio.crio_registries.iter().filter(|own| own.unqualified == Some(true));
    let searched: Vec<&String> =
        searched.map(|own| &own.prefix.as_ref().unwrap_or(&own.location).0).collect();
    toml_file(json!({"unqualified-search-registries": searched, "registry": tables.collect::<Value>()}))
}

/// `None` when there are none.
pub fn logins(crio: &CrioSettings) -> Option<String> {
    let auths = crio.crio_registry_auth.iter().map(|login| {
        let pair = format!("{}:{}", login.username, login.password.expose_secret());
        (login.registry.0.clone(), json!({"auth": STANDARD.encode(pair)}))
    });
    (!crio.crio_registry_auth.is_empty())
        .then(|| format!("{:#}\n", json!({"auths": auths.collect::<Value>()})))
}

pub fn holds_login(text: &str) -> bool {
    text.contains("\"auths\"")
}

/// `None` when there are none.
pub fn mounts(crio: &CrioSettings) -> Option<String> {
    let lines: String = crio.crio_additional_mounts.iter().map(|mount| format!("{}\n", mount.0)).collect();
    (!lines.is_empty()).then(|| format!("{HEADER}{lines}"))
}

/// The file that keeps images from the kubelet's collection, with `more` added to those in it `before`.
pub fn pins(before: Option<&str>, more: BTreeSet<String>) -> String {
    let before = json!(before.and_then(|text| text.parse::<toml::Table>().ok()));
    let held = before["crio"]["image"]["pinned_images"].as_array().into_iter().flatten();
    let all: BTreeSet<String> = held.filter_map(Value::as_str).map(String::from).chain(more).collect();
    toml_file(json!({"crio": {"image": {"pinned_images": all}}}))
}

/// /etc/subuid or /etc/subgid with `range`, a name with its first id and their number, as kubeplant's only line.
/// A comment repeats that line, since other tools sort the file.
pub fn subordinate_ids(text: &str, range: Option<(&str, u32, u32)>) -> String {
    const MARK: &str = "# kubeplant added ";
    let added: Vec<String> =
        text.lines().filter_map(|line| Some(line.strip_prefix(MARK)?.replace(' ', ":"))).collect();
    let wanted = range.map(|(name, first, count)| format!("{name}:{first}:{count}"));
    let is_whole = wanted.iter().all(|wanted| text.lines().any(|line| line == wanted));
    if is_whole && added.iter().all(|line| Some(line) == wanted.as_ref()) {
        return text.to_owned();
    }
    let others = text.lines().filter(|line| !line.starts_with(MARK) && !added.iter().any(|own| own == line));
    let own = wanted.into_iter().flat_map(|line| [format!("{MARK}{}", line.replace(':', " ")), line]);
    others.map(String::from).chain(own).map(|line| line + "\n").collect()
}

pub fn unit(host: &Host, crio: &CrioSettings) -> String {
    format!(
        "{HEADER}[Unit]
Description=CRI-O, the container runtime
After=network.target local-fs.target dbus.service
RequiresMountsFor={storage}

[Service]
Type=notify
Environment={path}
Environment={STORE_VARIABLE}={CRIO_STORAGE}
ExecStartPre=-/bin/sh -c 'grep -qw overlay /proc/filesystems || modprobe overlay'
ExecStart={program}
ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
Restart=always
RestartSec=5
# After a power cut it checks its store before it answers.
TimeoutStartSec=infinity
LimitCORE=infinity
LimitNPROC=infinity
TasksMax=infinity
OOMScoreAdjust=-999
{slice}
[Install]
WantedBy=multi-user.target
",
        storage = quote::unit(&crio.crio_root),
        path = quote::unit(&format!("PATH={}", kubelet::search_path(host))),
        program = quote::unit(&host.program("crio")),
        slice = kubelet::slice(host),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_range_that_kubeplant_added_is_replaced_or_taken_out() {
        let theirs = "containers:100000:65536\nann:165536:65536\n";
        let added = subordinate_ids(theirs, Some(("containers", 7, 8)));
        assert_eq!(added, format!("{theirs}# kubeplant added containers 7 8\ncontainers:7:8\n"));
        let sorted: String = added.lines().rev().map(|line| format!("{line}\n")).collect();
        assert_eq!(subordinate_ids(&sorted, Some(("containers", 7, 8))), sorted);
        assert_eq!(subordinate_ids(&sorted, None), "ann:165536:65536\ncontainers:100000:65536\n");
        let moved = subordinate_ids(&added, Some(("pods", 9, 8)));
        assert_eq!(moved, format!("{theirs}# kubeplant added pods 9 8\npods:9:8\n"));
        assert_eq!(subordinate_ids(theirs, Some(("ann", 165536, 65536))), theirs);
    }

    #[test]
    fn a_pin_stays() {
        let first = pins(None, ["a.example/one:1".into()].into());
        let both = pins(Some(&first), ["a.example/one:2".into()].into());
        assert!(both.contains("one:1") && both.contains("one:2"), "{both}");
        assert_eq!(pins(Some(&both), ["a.example/one:1".into()].into()), both);
    }
}
