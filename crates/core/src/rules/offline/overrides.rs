//! Directories and free-form options that would move what the plan, the gates and `reset` rely on.

use std::path::Path;

use super::Scope;
use crate::finding::Finding;
use crate::layout::*;
use crate::spec::Host;

/// etcd's variables that kubeplant must decide, each with the setting to use instead.
const ETCD: [(&str, &str); 12] = [
    ("ETCD_DATA_DIR", "etcd_data_dir"),
    ("ETCD_WAL_DIR", "etcd_data_dir"),
    ("ETCD_NAME", "etcd_member_name"),
    ("ETCD_INITIAL_CLUSTER", "the group etcd"),
    ("ETCD_INITIAL_CLUSTER_STATE", "the group etcd"),
    ("ETCD_INITIAL_CLUSTER_TOKEN", "the group etcd"),
    ("ETCD_FORCE_NEW_CLUSTER", "the group etcd"),
    ("ETCD_DISCOVERY", "the group etcd"),
    ("ETCD_DISCOVERY_SRV", "the group etcd"),
    ("ETCD_CONFIG_FILE", "other keys of etcd_extra_vars"),
    ("ETCD_INITIAL_ADVERTISE_PEER_URLS", "access_ip"),
    ("ETCD_LISTEN_PEER_URLS", "ip"),
];

/// The kubelet's keys and flags, each with the value that it must keep, if kubeplant has one.
const KUBELET_KEYS: [(&str, &str); 2] = [("port", "10250"), ("staticPodPath", MANIFEST_DIR)];
const KUBELET_FLAGS: [(&str, &str); 9] = [
    ("--root-dir", KUBELET_DIR),
    ("--cert-dir", "/var/lib/kubelet/pki"),
    ("--port", "10250"),
    ("--pod-manifest-path", MANIFEST_DIR),
    ("--config", KUBELET_CONFIG),
    ("--kubeconfig", KUBELET_CONF),
    ("--bootstrap-kubeconfig", BOOTSTRAP_CONF),
    ("--hostname-override", ""),
    ("--node-ip", ""),
];

/// Directories that hold more than one program's data.
const SHARED: &str = "/home /media /mnt /opt /root /srv /tmp /usr /usr/local /usr/share /var /var/cache /var/lib \
/var/local /var/log /var/opt /var/spool /var/tmp";
/// Trees that belong to the system or to another part of the cluster.
const TAKEN: &str =
    "/bin /boot /dev /etc /lib /lib64 /proc /run /sbin /sys /usr/bin /usr/lib /usr/sbin /var/run";

pub(super) fn check(scope: &mut Scope) {
    for hosts in scope.alike() {
        let host = hosts[0];
        for (name, message, fix) in [etcd(host), kubelet(host), directories(host)].concat() {
            let finding = Finding::error("setting.invalid", format!("{name} {message}"));
            scope.report_for(&hosts, &[name], finding.fix(fix));
        }
    }
}

/// A variable, what is wrong with it, and the fix.
type Fault = (&'static str, String, String);

fn etcd(host: &Host) -> Vec<Fault> {
    let fault = |key: &String| {
        let plain = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let name =
            key.trim_start_matches('-').to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let is_flag = host.etcd_in_pod() && key.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
        if !is_flag && (!plain || !key.starts_with(|c: char| c.is_ascii_uppercase())) {
            let fix = format!("write ETCD_{}", name.trim_start_matches("ETCD_"));
            return Some(("etcd_extra_vars", format!("has the key {key:?}, which etcd would not read"), fix));
        }
        let (_, instead) =
            ETCD.iter().find(|(own, _)| own == key || (is_flag && *own == format!("ETCD_{name}")))?;
        let message =
            format!("sets {key}, which would change etcd's data or members behind kubeplant's back");
        Some(("etcd_extra_vars", message, format!("take it out, and use {instead}")))
    };
    host.settings.etcd_extra_vars.keys().filter(|_| host.etcd.is_some()).filter_map(fault).collect()
}

fn kubelet(host: &Host) -> Vec<Fault> {
    let s = &host.settings;
    let moved = |variable, kept: &[(&str, &str)], key: &str, value: &str| {
        let runtime = ["containerRuntimeEndpoint", "--container-runtime-endpoint"]
            .map(|name| (name, host.runtime().endpoint));
        kept.iter().chain(&runtime).find(|(name, own)| *name == key && (own.is_empty() || *own != value))?;
        let fix = match key {
            "--hostname-override" => "use kube_override_hostname".to_owned(),
            "--node-ip" => "use ip".to_owned(),
            "--root-dir" => format!("take it out, and mount the other disk at {KUBELET_DIR}"),
            _ => "take it out".to_owned(),
        };
        Some((variable, format!("sets {key}, which kubeplant's checks and reset rely on"), fix))
    };
    let keys = s.kubelet_config_extra_args.iter().filter_map(|(key, value)| {
        moved("kubelet_config_extra_args", &KUBELET_KEYS, key, value.to_string().trim_matches('"'))
    });
    let words: Vec<&str> = s.kubelet_custom_flags.iter().flat_map(|flags| flags.split_whitespace()).collect();
    let flags = words.iter().enumerate().filter_map(|(at, word)| {
        let (flag, value) = word.split_once('=').unwrap_or((word, words.get(at + 1).unwrap_or(&"")));
        moved("kubelet_custom_flags", &KUBELET_FLAGS, &flag.replace('_', "-"), value)
    });
    keys.chain(flags).filter(|_| host.is_node()).collect()
}

/// `reset` wipes the data directories, so each must hold nothing else.
fn directories(host: &Host) -> Vec<Fault> {
    let s = &host.settings;
    let (variable, storage) = host.runtime_storage();
    let data =
        [("etcd_data_dir", &*s.etcd_data_dir, host.etcd.is_some()), (variable, storage, host.is_node())];
    let data = || data.iter().filter(|(_, path, used)| *used && !path.is_empty());
    let nested =
        |a: &str, b: &str| !b.is_empty() && (Path::new(a).starts_with(b) || Path::new(b).starts_with(a));
    let is_shared = |path: &str| SHARED.split(' ').any(|shared| shared == path);
    let fault = |(name, path, _): &(&'static str, &str, bool)| {
        // A directory of the system's is refused itself, and what lies in it is not to blame.
        let others =
            data().filter(|(other, path, _)| other != name && !is_shared(path)).map(|(_, path, _)| *path);
        let mut taken = TAKEN
            .split(' ')
            .chain([KUBELET_DIR, STATE_DIR, BACKUP_DIR, CNI_BIN_DIR, &s.bin_dir])
            .chain(host.crio.as_ref().map(|crio| &*crio.crio_libexec_dir))
            .chain(others);
        let why = match is_shared(path) {
            true => "a directory of the system's".to_owned(),
            false => format!("which overlaps {}", taken.find(|other| nested(path, other))?),
        };
        Some((
            *name,
            format!("is {path}, {why}"),
            "choose a directory that holds nothing else: reset wipes it".to_owned(),
        ))
    };
    data().filter_map(fault).collect()
}
