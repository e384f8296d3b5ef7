//! Whether a host can run its roles at all.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use kubeplant_protocol::{Fact, Kind};

use crate::layout::{FSTAB, STATE_DIR};
use crate::render::system;
use crate::settings::Version;
use crate::spec::{Host, Spec};
use crate::world::records::FORMAT;
use crate::world::{HostState, World, query};
use crate::{Finding, Findings};

/// Nothing is planned on a guess: what could not be read may well be there.
pub(super) fn readable(host: &Host, state: &HostState, findings: &mut Findings) {
    let mut refuse = |finding: Finding| findings.push(finding.on(&host.name));
    for (path, fact) in &state.survey.paths {
        if let Fact::Unknown(reason) = fact {
            refuse(
                Finding::error("host.unreadable", format!("{path} cannot be read"))
                    .with("saw", reason)
                    .fix("repair the file or its file system"),
            );
        }
        if let Some(format) =
            state.record_format(path).filter(|format| path.starts_with(STATE_DIR) && *format > FORMAT)
        {
            let finding = Finding::error("host.newer-record", "a newer kubeplant has managed this host");
            refuse(
                finding
                    .with("saw", format!("{path} has format {format}"))
                    .fix("use that version of kubeplant or a later one"),
            );
        }
    }
    for path in [FSTAB, &host.settings.sysctl_file_path] {
        if state.entry(path).is_some_and(|entry| entry.kind == Kind::File) && state.text(path).is_none() {
            refuse(
                Finding::error(
                    "host.unreadable",
                    format!("{path} is not UTF-8 text, so it cannot be edited safely"),
                )
                .fix("save it as UTF-8"),
            );
        }
    }
    if let Some(Fact::Unknown(reason)) = state
        .survey
        .units
        .values()
        .find(|fact| matches!(fact, Fact::Unknown(_)))
        .filter(|_| state.system.systemd)
    {
        refuse(
            Finding::error("host.unreadable", "systemd does not answer")
                .with("saw", reason)
                .fix("see `systemctl status` on the host"),
        );
    }
}

pub(super) fn check(spec: &Spec, host: &Host, state: &HostState, findings: &mut Findings) {
    let all = [
        init(state),
        address(host, state),
        memory(host, state),
        cgroups(spec, host, state),
        helpers(spec, host, state),
        overlap(spec, host, state),
    ];
    findings.extend(
        all.into_iter().flatten().chain(ports(spec, host, state)).map(|finding| finding.on(&host.name)),
    );
}

fn init(state: &HostState) -> Option<Finding> {
    let finding = Finding::error("host.init-unsupported", "systemd is not the running init system");
    (!state.system.systemd).then(|| {
        finding.fix("use a distribution that boots with systemd, such as Debian, Ubuntu or the RHEL family")
    })
}

fn address(host: &Host, state: &HostState) -> Option<Finding> {
    let held = || {
        state
            .system
            .links
            .iter()
            .flat_map(|link| link.addresses.iter().map(move |address| (link, address.ip)))
    };
    let usable: Vec<String> = held()
        .filter(|(_, ip)| ip.is_ipv4() && !ip.is_loopback())
        .map(|(link, ip)| format!("{ip} on {}", link.name))
        .collect();
    let finding = if usable.is_empty() {
        Finding::error(
            "inventory.ipv6-only",
            "the host has no IPv4 address but loopback, and IPv6 is not supported yet",
        )
        .fix("give the host an IPv4 address")
    } else if !host.has_address() {
        Finding::error("net.no-default-route", "the host has no default route to take its address from")
            .fix("add a default route, and set ip for the host")
    } else if !held().any(|(_, ip)| ip == host.ip) {
        Finding::error("inventory.address-not-local", format!("ip is {}, but the host has no such address", host.ip))
            .fix("set ip to one of the host's own addresses; a floating address belongs in access_ip or ansible_host")
    } else {
        return None;
    };
    Some(finding.with_all("has", usable))
}

fn memory(host: &Host, state: &HostState) -> Option<Finding> {
    let (has, needs) = (state.system.memory_bytes >> 20, if host.control_plane { 1500 } else { 1024 });
    let finding = Finding::error(
        "host.memory-low",
        format!("the host has {has} MB of memory, and its role needs {needs} MB"),
    );
    (host.is_node() && has < needs).then(|| finding.fix("give the host more memory"))
}

fn cgroups(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    let refused = host.is_node()
        && spec.cluster.kube_version >= Version(1, 35, 0)
        && host.settings.kubelet_fail_cgroup_v1;
    let finding = Finding::error(
        "host.cgroup-v1",
        format!("the host uses cgroup v1, which Kubernetes {} refuses", spec.cluster.kube_version),
    );
    (refused && !state.system.cgroup_v2).then(|| {
        finding.fix("boot with systemd.unified_cgroup_hierarchy=1, or set kubelet_fail_cgroup_v1: false")
    })
}

fn helpers(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    let missing = system::missing_packages(spec, state).join(" and ");
    let finding = Finding::error(
        "host.helper-missing",
        format!("the host lacks {missing}, and has no package manager that kubeplant knows"),
    );
    (host.is_node() && !missing.is_empty() && system::package_manager(state).is_none())
        .then(|| finding.fix(format!("install {missing}")))
}

/// The inventory's own addresses are checked offline. This is about the one that the host turned out to have.
fn overlap(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    let ranges = [
        ("kube_pods_subnet", spec.cluster.kube_pods_subnet),
        ("kube_service_addresses", spec.cluster.kube_service_addresses),
    ];
    let address = state
        .system
        .links
        .iter()
        .flat_map(|link| &link.addresses)
        .find(|address| address.ip == IpAddr::V4(host.ip))?;
    let network = IpNet::new(address.ip, address.prefix).ok()?.trunc();
    let (name, range) = ranges.into_iter().find(|(_, range)| IpNet::V4(*range).contains(&network))?;
    let finding = Finding::error(
        "inventory.cidr-overlap",
        format!("{name} is {range}, which holds the host's own network {network}"),
    );
    Some(finding.fix(format!("set {name} to a range that the hosts' networks do not use")))
}

fn ports(spec: &Spec, host: &Host, state: &HostState) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (port, program) in query::ports(spec, host) {
        // The kernel keeps 15 characters of a process's name.
        let ours = |name: &str| state.has(STATE_DIR) && program.starts_with(name);
        if let Some(holder) =
            state.survey.listeners.iter().find(|listener| listener.port == port && !ours(&listener.program))
        {
            let unit = if holder.unit.is_empty() { String::new() } else { format!(" in {}", holder.unit) };
            let finding = Finding::error(
                "host.port-in-use",
                format!("{program} needs tcp {port}, which {}{unit} holds", holder.program),
            );
            findings.push(finding.fix("stop that program or move it to another port"));
        }
    }
    findings
}

/// Two names for one machine would have it installed twice over.
pub(super) fn distinct(spec: &Spec, world: &World, findings: &mut Findings) {
    let mut by_id: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (host, state) in world.reached(&spec.hosts).filter(|(_, state)| !state.system.machine_id.is_empty()) {
        by_id.entry(&state.system.machine_id).or_default().push(&host.name);
    }
    for (id, hosts) in by_id.into_iter().filter(|(_, hosts)| hosts.len() > 1) {
        let finding = Finding::error(
            "host.machine-id-duplicate",
            format!("{} have the same machine id, {id}", hosts.join(" and ")),
        );
        let fix = "on each clone, run `rm /etc/machine-id && systemd-machine-id-setup` and reboot; if they are one machine, list it once";
        findings.push(finding.on_all(hosts).fix(fix));
    }
}
