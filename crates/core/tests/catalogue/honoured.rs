//! Every honoured variable changes the plan. The new value follows from the setting's shape, so a setting
//! that is added is tested at once.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use kubeplant_core::settings::*;
use serde_json::{Value, json};

use crate::{later_plans, plan};

/// Settings that need a certain value.
#[rustfmt::skip]
const VALUES: &[(&str, &str)] = &[
    ("kube_version", "1.34.3"),
    ("kube_major_version", "'1.35'"),
    ("serial", "2"),
    ("drain_pod_selector", "app=changed"),
    ("etcd_version", "3.5.33"),
    ("containerd_version", "2.2.3"),
    ("runc_version", "1.3.4"),
    ("cni_version", "1.8.0"),
    ("crictl_version", "1.35.0"),
    ("nerdctl_version", "2.2.2"),
    ("etcd_supported_versions", "{'1.36': 3.5.33}"),
    ("coredns_supported_versions", "{'1.36': 1.12.0}"),
    ("pod_infra_supported_versions", "{'1.36': '3.9'}"),
    ("image_arch", "arm64"),
    ("host_architecture", "arm64"),
    ("skydns_server", "10.233.0.10"),
    ("kube_proxy_mode", "nftables"),
    ("kube_encrypt_token", "abcdefghijklmnopqrstuvwxyz012345"),
    ("kube_override_hostname", "'{{ inventory_hostname }}-changed'"),
    ("etcd_extra_vars", "{ETCD_CHANGED: changed}"),
    ("additional_sysctl", "[{name: vm.swappiness, value: 7}]"),
    ("containerd_registries_mirrors", "[{prefix: quay.io, mirrors: [{host: 'https://mirror.example.com'}]}]"),
    ("containerd_registry_auth", "[{registry: quay.io, username: user, password: dummy}]"),
];

/// Settings that matter only together with others.
#[rustfmt::skip]
const CONTEXTS: &[(&str, &str)] = &[
    ("etcd_backup_dir", "etcd_backup_calendar: daily"),
    ("etcd_backup_keep", "etcd_backup_calendar: daily"),
    ("auto_renew_certificates_systemd_calendar", "auto_renew_certificates: true"),
    ("artifacts_dir", "kubeconfig_localhost: true"),
    ("kubeconfig_localhost_ansible_host", "kubeconfig_localhost: true\nartifacts_dir: /artifacts"),
    ("no_proxy", "http_proxy: http://proxy.example.com:3128"),
    ("additional_no_proxy", "http_proxy: http://proxy.example.com:3128"),
    ("no_proxy_exclude_workers", "http_proxy: http://proxy.example.com:3128"),
    ("skip_http_proxy_on_os_packages", "http_proxy: http://proxy.example.com:3128"),
    ("system_upgrade_reboot", "system_upgrade: true"),
    ("drain_fallback_grace_period", "drain_fallback_enabled: true"),
    ("drain_fallback_timeout", "drain_fallback_enabled: true"),
    ("drain_fallback_retries", "drain_fallback_enabled: true"),
    ("drain_fallback_retry_delay_seconds", "drain_fallback_enabled: true\ndrain_fallback_retries: 1"),
    ("kube_encrypt_token", "kube_encrypt_secret_data: true"),
    ("kube_encryption_algorithm", "kube_encrypt_secret_data: true"),
    ("kube_encryption_resources", "kube_encrypt_secret_data: true"),
    ("kubelet_swap_behavior", "kubelet_fail_swap_on: false"),
];

fn listed(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    table.iter().find(|(key, _)| *key == name).map(|(_, text)| *text)
}

fn digest() -> String {
    format!("sha256:{}", "ab".repeat(32))
}

/// A value of this shape that is no default.
fn sample(shape: &Shape) -> Value {
    // Each host gets an address of its own.
    let address = "203.0.113.{{ inventory_hostname[4:] }}";
    let texts = [
        (Url::SHAPE, "https://changed.example.com"),
        (HostPath::SHAPE, "/changed"),
        (Digest::SHAPE, &digest()),
        (Duration::SHAPE, "37s"),
        (Ipv4Addr::SHAPE, address),
        (IpAddr::SHAPE, "203.0.113.1"),
        (Ipv4Net::SHAPE, "10.7.0.0/16"),
        (PortRange::SHAPE, "31000-31999"),
        (FeatureGate::SHAPE, "Changed=true"),
        (Taint::SHAPE, "changed=true:NoSchedule"),
        (Toml::SHAPE, "changed = true"),
    ];
    match shape {
        Shape::Boolean => true.into(),
        Shape::Integer => 7001.into(),
        Shape::Choice(words) => words[words.len() - 1].into(),
        Shape::List(item) => json!([sample(item)]),
        Shape::Map(item) => json!({"changed": sample(item)}),
        Shape::Record(keys) => keys.iter().map(|key| (*key, "changed")).collect(),
        Shape::Text(_) | Shape::Any => {
            texts.iter().find(|(other, _)| other == shape).map_or("changed", |(_, text)| text).into()
        }
    }
}

/// The setting's pinned table, with another digest for every version.
fn other_digests(name: &str) -> Option<Value> {
    let (_, pinned) =
        defaults().into_iter().find(|(other, _)| *other == name && name.ends_with("_checksums"))?;
    let mut table: Value = serde_json::from_str(pinned).unwrap();
    table["amd64"].as_object_mut().unwrap().values_mut().for_each(|pinned| *pinned = digest().into());
    Some(table)
}

fn changed(entry: &Entry) -> String {
    let default = entry.default.unwrap_or_default();
    match (listed(VALUES, entry.name), entry.shape, default.parse::<i64>()) {
        (Some(value), ..) => value.to_owned(),
        (_, Shape::Boolean, _) => (default != "true").to_string(),
        (_, Shape::Integer, Ok(number)) => (number + 1).to_string(),
        _ => other_digests(entry.name).unwrap_or_else(|| sample(&entry.shape)).to_string(),
    }
}

/// The settings of which only one value is supported. Each other choice must be refused by name.
const SOLE: [&str; 1] = ["kube_network_plugin"];

#[test]
fn every_honoured_variable_changes_the_plan() {
    let usual = plan("").unwrap();
    assert!(usual == plan("").unwrap(), "plans differ by chance");
    let mut faults = Vec::new();
    for entry in honoured().filter(|entry| !SOLE.contains(&entry.name)) {
        let (context, line) = (listed(CONTEXTS, entry.name), format!("{}: {}", entry.name, changed(entry)));
        let before = context.map(|context| plan(context).unwrap());
        let variables = format!("{}\n{line}\n", context.unwrap_or_default());
        match plan(&variables) {
            Ok(after) if after != *before.as_ref().unwrap_or(&usual) => {}
            Ok(_) if later_plans(&variables) != later_plans(context.unwrap_or_default()) => {}
            Ok(_) => faults.push(format!("{line} changes nothing")),
            Err(findings) => faults.push(format!("{line} is refused: {}", findings[0].message)),
        }
    }
    assert!(faults.is_empty(), "give these an effect, or an entry in VALUES or CONTEXTS: {faults:#?}");
}

#[test]
fn each_choice_has_a_plan_of_its_own_or_is_refused_by_name() {
    for entry in honoured() {
        let Shape::Choice(words) = entry.shape else { continue };
        let mut plans = Vec::new();
        for word in words {
            let variables =
                format!("{}\n{}: {word}", listed(CONTEXTS, entry.name).unwrap_or_default(), entry.name);
            match plan(&variables) {
                Ok(plan) => {
                    let plan = (plan, later_plans(&variables));
                    assert!(!plans.contains(&plan), "{}: {word} does what another choice does", entry.name);
                    plans.push(plan);
                }
                Err(findings) => assert!(findings[0].message.starts_with(entry.name), "{findings:?}"),
            }
        }
        assert_eq!(plans.len() == 1, SOLE.contains(&entry.name), "{}", entry.name);
    }
}

#[test]
fn the_tables_name_only_settings() {
    for (name, _) in VALUES.iter().chain(CONTEXTS) {
        assert!(honoured().any(|entry| entry.name == *name), "{name}");
    }
}
