//! Cuts what was observed down to what the rules read, so that a report can leave its owner's hands.

use serde_json::{Value, json};

use super::World;
use super::proxy::Proxy;
use super::records::format_of;
use super::settings_files::assignments;
use crate::layout::*;

/// The beginnings of the lines that the rules read. Any other line may hold a secret.
const LINES: [&str; 18] = [
    "- --encryption-provider-config=",
    "ETCD_NAME=",
    "ETCD_INITIAL_ADVERTISE_PEER_URLS=",
    "ETCD_INITIAL_CLUSTER=",
    "ETCD_LISTEN_",
    "KUBELET_ADDRESS=",
    "nameserver",
    "net.ipv4.ip_forward",
    "net/ipv4/ip_forward",
    "net.bridge.",
    "SystemdCgroup",
    "systemdCgroup",
    "cgroup_manager",
    "disabled_plugins",
    "cgroupDriver:",
    "User=",
    "# Managed by",
    "\"subnet\"",
];

/// That there is a proxy, and what bypasses it. Its address may hold a login in any form.
fn proxy_outline(text: &str) -> String {
    let line = |(name, value): (String, String)| match name.to_lowercase() == "no_proxy" {
        true => format!("{name}={}\n", value.replace(", ", ",").split(' ').next().unwrap_or_default()),
        false => format!("{name}=http://proxy.invalid\n"),
    };
    Proxy::from_variables(assignments(text)).iter().flat_map(Proxy::variables).map(line).collect()
}

fn kept(path: &str, text: &str) -> String {
    if path == SETTINGS_RECORD {
        let emptied = |version: u32| json!({"version": version, "settings": {}}).to_string();
        return format_of(text).map(emptied).unwrap_or_default();
    }
    if path.starts_with(STATE_DIR) || path == CNI_CONFIG || path == ROUTED_SCRIPT {
        return text.to_owned();
    }
    if path == ENVIRONMENT {
        return proxy_outline(text);
    }
    let keep = |line: &str| {
        let line = line.trim().trim_start_matches("export ");
        if let (FSTAB, [device, at, kind, options, ..]) =
            (path, &line.split_whitespace().collect::<Vec<_>>()[..])
        {
            let options = if options.contains("noauto") { "noauto" } else { "defaults" };
            return (!device.starts_with('#')).then(|| format!("- {at} {kind} {options}\n"));
        }
        match line.starts_with("ExecStart=") {
            true => Some("ExecStart=(left out)\n".to_owned()),
            false => LINES.iter().any(|start| line.starts_with(start)).then(|| format!("{line}\n")),
        }
    };
    text.lines().filter_map(keep).collect()
}

impl World {
    pub fn redacted(mut self) -> World {
        for state in self.hosts.values_mut() {
            // A network file system's source and options may hold a login.
            for mount in &mut state.system.mounts {
                mount.source.clear();
                mount.options.retain(|option| !option.contains('='));
            }
            state.system.mounts.retain(|mount| !mount.path.starts_with("/var/lib/kubelet/pods/"));
            for (path, fact) in &mut state.survey.paths {
                let kubeplant_protocol::Fact::Present(entry) = fact else { continue };
                entry.content =
                    entry.content.take().map(|bytes| kept(path, &String::from_utf8_lossy(&bytes)).into());
                // The digest of a short file gives away a weak password in it.
                entry.sha256 = entry.sha256.take().filter(|_| path.ends_with(".pub"));
            }
        }
        for object in
            self.api.iter_mut().flat_map(|api| api.nodes.values_mut().chain(api.objects.values_mut()))
        {
            let pick = |part: &str, keys: &[&str]| -> Value {
                keys.iter().filter_map(|key| Some((*key, object[part].get(key)?.clone()))).collect()
            };
            let mut status = object["status"].clone();
            status.as_object_mut().map(|status| status.remove("images"));
            *object = json!({
                "metadata": pick("metadata", &["name", "generation"]),
                "spec": pick("spec", &["replicas", "podCIDR", "unschedulable", "taints", "clusterIP"]),
                "status": status,
            });
        }
        self
    }
}
