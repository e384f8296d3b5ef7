//! Prepares the operating system. Only what is wrong is touched.

use std::collections::BTreeSet;

use super::apply::PerHost;
use super::draft::Draft;
use super::graph::{After, Planner};
use super::{Action, Run, Verb};
use crate::layout::*;
use crate::render::{HEADER, system};
use crate::settings::SelinuxState;
use crate::spec::{Host, Spec};
use crate::world::proxy::{Proxy, Route};
use crate::world::records::{Mark, encode};
use crate::world::{HostState, readings};

pub(super) fn prepare<'a>(planner: &mut Planner<'a>, after: &After) -> PerHost<'a> {
    let spec = planner.spec;
    let mut prepared = PerHost::new();
    for (host, state) in planner.selected(&spec.hosts) {
        let mut draft = Draft::new(state);
        note_runtime(&mut draft, host, state);
        // This directory comes first: it says that whatever follows is kubeplant's doing.
        draft.directory(STATE_DIR, 0o700, None);
        hostname(&mut draft, host, state);
        selinux(&mut draft, host, state);
        accounts(&mut draft, host, state);
        packages(&mut draft, spec, host, state);
        super::time::keep(&mut draft, host, state);
        if host.is_node() {
            directories(&mut draft, host);
            swap(&mut draft, host, state);
            draft.file(MODULES_FILE, format!("{HEADER}br_netfilter\n"), 0o644);
            if state.sysctl(system::BRIDGE_NETFILTER).is_none() {
                draft.push(Action::quick("load the module br_netfilter", &["modprobe", "br_netfilter"]));
            }
            for_pod_network(&mut draft, spec, host, state);
        }
        let sysctls = system::sysctls(spec, host, state);
        for (name, value) in sysctls.iter().filter(|(name, value)| state.sysctl(name) != Some(value)) {
            draft.push(Action::Sysctl { name: name.clone(), value: value.clone() });
        }
        draft.edit(&host.settings.sysctl_file_path, |text| system::sysctl_file(text, &sysctls));
        overrule(&mut draft, host, state);
        prepared.insert(&host.name, planner.add(host, "prepare the system", &[after], draft));
    }
    prepared
}

/// Comes before anything else is put in kubeplant's directory.
pub(super) fn note_runtime(draft: &mut Draft, host: &Host, state: &HostState) {
    let is_new = state.lacks(STATE_DIR) && !state.kubespray.node;
    let found = match &host.crio {
        Some(crio) => {
            state.children(&crio.crio_root).iter().any(|name| name != "lost+found").then_some(FOUND_STORE)
        }
        None => state.unit(CONTAINERD_UNIT).filter(|_| host.has_containerd()).map(|_| FOUND_RUNTIME),
    };
    if let Some(record) = found.filter(|_| is_new && host.is_node()) {
        draft.file(record, encode(Mark {}), 0o600);
    }
}

/// A hardening file that is read after ours would turn forwarding off again at the next boot or reload.
fn overrule(draft: &mut Draft, host: &Host, state: &HostState) {
    let own = &*host.settings.sysctl_file_path;
    let real = |path: &str| state.entry(path).map_or(path.to_owned(), |entry| entry.real_path.clone());
    let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let mut later = state.sysctl_files();
    later.retain(|path| (path == SYSCTL_CONF || name(path) > name(own)) && real(path) != real(own));
    let needed =
        system::NETWORK.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
    let winners = system::NETWORK
        .iter()
        .filter_map(|(name, value)| state.sysctl_winner(name, &later).filter(|(_, set)| set != value));
    let winners: BTreeSet<String> = winners.filter(|_| host.is_node()).map(|(path, _)| path).collect();
    for path in winners {
        match path == SYSCTL_CONF {
            true => draft.edit(&path, |text| system::sysctl_file(text, &needed)),
            false => draft.file(
                &format!("{}/{}{}", SYSCTL_DIRS[0], name(&path), system::OVERRULE),
                system::sysctl_file(HEADER, &needed),
                0o644,
            ),
        }
    }
}

fn for_pod_network(draft: &mut Draft, spec: &Spec, host: &Host, state: &HostState) {
    if host.control_plane && !spec.is_routed() && !spec.inherited.network && state.lacks(NETWORK_RECORD) {
        draft.file(NETWORK_RECORD, encode(Mark {}), 0o600);
    }
    if let Some(ipvs) = &spec.features.ipvs {
        let modules: Vec<&str> = ipvs.kube_proxy_ipvs_modules.iter().map(|name| &**name).collect();
        let text = format!("{HEADER}{}\n", modules.join("\n"));
        if state.text(IPVS_MODULES_FILE) != Some(&text) {
            let script = r#"for name; do [ -d "/sys/module/$name" ] || modprobe "$name" || exit; done"#;
            draft.push(Action::script("load the modules of IPVS", script, &modules));
        }
        draft.file(IPVS_MODULES_FILE, text, 0o644);
    }
    if state.has(NETWORK_MANAGER_DIR)
        && state.text(NETWORK_MANAGER_CONFIG) != Some(&system::unmanaged_links())
    {
        draft.file(NETWORK_MANAGER_CONFIG, system::unmanaged_links(), 0o644);
        let argv =
            ["sh", "-c", "! systemctl is-active --quiet NetworkManager || systemctl reload NetworkManager"];
        draft.push(Action::run("have NetworkManager leave the cluster's links alone", &argv));
    }
}

fn hostname(draft: &mut Draft, host: &Host, state: &HostState) {
    if host.settings.override_system_hostname && state.system.hostname != host.name {
        let purpose = format!("change the host name from {} to {}", state.system.hostname, host.name);
        draft.push(Action::run(purpose, &["hostnamectl", "set-hostname", "--", &host.name]));
    }
}

/// Only a boot turns SELinux on or off. Until then, `disabled` is permissive.
fn selinux(draft: &mut Draft, host: &Host, state: &HostState) {
    let (Some(wanted), Some(live)) = (host.settings.preinstall_selinux_state, state.text(SELINUX_CONFIG))
    else {
        return;
    };
    let line = format!("SELINUX={}", wanted.word());
    let mode = if wanted == SelinuxState::Enforcing { "1" } else { "0" };
    if state.reading(readings::SELINUX).is_some_and(|now| ["0", "1"].contains(&now) && now != mode) {
        draft.push(Action::run("set the mode of SELinux", &["setenforce", mode]));
    }
    if live.lines().rfind(|own| own.starts_with("SELINUX=")) != Some(&line) {
        let others: String =
            live.lines().filter(|own| !own.starts_with("SELINUX=")).flat_map(|own| [own, "\n"]).collect();
        draft.edit(SELINUX_CONFIG, |_| format!("{others}{line}\n"));
    }
}

fn accounts(draft: &mut Draft, host: &Host, state: &HostState) {
    let s = &host.settings;
    let etcd = host.is_core().then_some((&s.etcd_owner, &s.etcd_owner));
    let kube = host
        .is_node()
        .then_some((&s.kube_owner, &s.kube_cert_group))
        .filter(|(user, _)| etcd.is_none() || **user != s.etcd_owner);
    for (user, group) in etcd.into_iter().chain(kube).filter(|(user, _)| state.uid(user).is_none()) {
        draft.push(Action::quick(
            format!("make the group {group}"),
            &["groupadd", "--system", "--force", group],
        ));
        let argv =
            ["useradd", "--system", "--no-create-home", "--shell", "/sbin/nologin", "--gid", group, user];
        draft.push(Action::quick(format!("make the account {user}"), &argv));
    }
}

fn directories(draft: &mut Draft, host: &Host) {
    draft.directory(KUBE_DIR, 0o755, Some(&host.settings.kube_owner));
    draft.directory(MANIFEST_DIR, 0o755, Some(&host.settings.kube_owner));
    draft.directory(KUBE_CERT_DIR, 0o755, None);
    draft.link(KUBE_PKI_LINK, KUBE_CERT_DIR);
}

/// The proxy variables for the host's package manager.
pub(super) fn package_environment(spec: &Spec, host: &Host, state: &HostState) -> Vec<(String, String)> {
    let borrowed =
        || state.borrowed_proxy(spec).filter(|_| state.routes.values().any(|route| *route == Route::Proxy));
    let proxy =
        Proxy::of(spec, host).or_else(borrowed).filter(|_| !host.settings.skip_http_proxy_on_os_packages);
    proxy.iter().flat_map(Proxy::variables).collect()
}

fn packages(draft: &mut Draft, spec: &Spec, host: &Host, state: &HostState) {
    let env = package_environment(spec, host, state);
    let run = |purpose: &str, argv: &[&str]| Action::Run(Run { env: env.clone(), ..Run::new(purpose, argv) });
    let missing = system::missing_packages(spec, host, state);
    let Some(manager) = system::package_manager(state).filter(|_| !missing.is_empty()) else { return };
    let install: &[&str] = match manager {
        "apt-get" => {
            draft.push(run("update the package lists", &["apt-get", "update", "-q"]));
            &[
                "env",
                "DEBIAN_FRONTEND=noninteractive",
                "apt-get",
                "-o",
                "DPkg::Lock::Timeout=300",
                "install",
                "-qy",
                "--no-install-recommends",
            ]
        }
        "zypper" => &["zypper", "--non-interactive", "install"],
        _ => &[manager, "install", "-y"],
    };
    let package = |name: &&'static str| match (*name, manager) {
        ("iproute2", "dnf" | "yum") => vec!["iproute"],
        ("docker", "dnf" | "yum") => vec!["moby-engine"],
        // Only newer releases have the client in a package of its own.
        ("docker", "apt-get") => vec!["docker.io", "?exact-name(docker-cli)"],
        _ => vec![*name],
    };
    let names: Vec<&str> = missing.iter().flat_map(package).collect();
    let hint = if names.contains(&"moby-engine") {
        "; only Fedora has Docker, so elsewhere install it first"
    } else {
        ""
    };
    draft.push(run(
        &format!("install {} with {manager}{hint}", missing.join(" and ")),
        &[install, &names].concat(),
    ));
}

fn swap(draft: &mut Draft, host: &Host, state: &HostState) {
    if !host.settings.kubelet_fail_swap_on {
        return;
    }
    draft.edit(FSTAB, system::fstab_without_swap);
    if !state.system.swaps.is_empty() {
        // Swap also comes from generators and from partition types, which fstab does not list.
        draft.push(Action::Systemctl(Verb::Mask, "swap.target"));
        draft.push(Action::run("turn swap off", &["swapoff", "--all"]));
    }
}
