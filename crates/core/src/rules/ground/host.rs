//! Whether a host can run its roles at all.

use std::collections::BTreeMap;

use kubeplant_protocol::{Fact, Kind};

use crate::layout::{FSTAB, KUBELET_UNIT, SUBORDINATE_IDS};
use crate::render::system;
use crate::settings::Version;
use crate::spec::{Host, Spec};
use crate::world::{HostState, World, readings};
use crate::{Finding, Findings};

/// Nothing is planned on a guess: what could not be read may well be there.
pub fn unread_paths(host: &Host, state: &HostState) -> Vec<Finding> {
    let unread = |(path, fact): (&String, &Fact<_>)| {
        let Fact::Unknown(reason) = fact else { return None };
        let finding = Finding::error("host.unreadable", format!("{path} cannot be read")).with("saw", reason);
        Some(finding.fix("repair the file or its file system").on(&host.name))
    };
    state.survey.paths.iter().filter_map(unread).collect()
}

/// The same, and what else a run needs that edits files and starts units.
pub fn readable(host: &Host, state: &HostState, findings: &mut Findings) {
    findings.extend(unread_paths(host, state));
    let mut refuse = |finding: Finding| findings.push(finding.on(&host.name));
    for path in [FSTAB, &host.settings.sysctl_file_path].into_iter().chain(SUBORDINATE_IDS) {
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

pub(super) fn check(spec: &Spec, host: &Host, state: &HostState) -> Vec<Finding> {
    let all = [
        init(state),
        memory(host, state),
        cgroups(spec, host, state),
        helpers(spec, host, state),
        selinux(host, state),
        plugins(host),
    ];
    all.into_iter().flatten().chain(kernel(state)).collect()
}

fn init(state: &HostState) -> Option<Finding> {
    let finding = Finding::error("host.init-unsupported", "systemd is not the running init system");
    (!state.system.systemd).then(|| {
        finding.fix("use a distribution that boots with systemd, such as Debian, Ubuntu or the RHEL family")
    })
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
    (refused && !state.system.cgroup_v2 && !state.is_running(KUBELET_UNIT)).then(|| {
        finding.fix("boot with systemd.unified_cgroup_hierarchy=1, or set kubelet_fail_cgroup_v1: false")
    })
}

fn helpers(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    let missing = system::missing_packages(spec, host, state).join(" and ");
    let finding = Finding::error(
        "host.helper-missing",
        format!("the host lacks {missing}, and has no package manager that kubeplant knows"),
    );
    (!missing.is_empty() && system::package_manager(state).is_none())
        .then(|| finding.fix(format!("install {missing}")))
}

fn kernel(state: &HostState) -> impl Iterator<Item = Finding> {
    let lacks =
        state.reading(readings::KERNEL).unwrap_or_default().lines().filter_map(|line| line.split_once(' '));
    lacks.map(|(kind, name)| match kind {
        "module" => Finding::error("host.kernel-feature", format!("the kernel cannot load the module {name}")).fix(format!(
            "take any `install {name}` line out of /etc/modprobe.d; if there is none, install the running kernel's modules, or reboot into the installed kernel"
        )),
        _ => Finding::error("host.kernel-feature", format!("the cgroup controller {name} is off"))
            .fix(format!("boot with cgroup_enable={name}; in a container, have its host delegate the controller")),
    })
}

/// The pod network's configuration follows version 1.0 of the CNI specification.
fn plugins(host: &Host) -> Option<Finding> {
    let version = host.settings.cni_version;
    let finding = Finding::error(
        "cni.version-mismatch",
        format!("cni_version is {version}, and plugins before 1.0.0 cannot give pods a network"),
    );
    (host.is_node() && version < Version(1, 0, 0))
        .then(|| finding.fix("leave cni_version out: its default goes with every supported kube_version"))
}

fn selinux(host: &Host, state: &HostState) -> Option<Finding> {
    let finding = Finding::warning(
        "host.selinux-enforcing",
        "SELinux is enforcing, and kubeplant installs no policy for the cluster",
    );
    let fix = "install container-selinux, or set preinstall_selinux_state: permissive";
    let stays = host
        .settings
        .preinstall_selinux_state
        .is_none_or(|wanted| wanted == crate::settings::SelinuxState::Enforcing);
    (state.reading(readings::SELINUX) == Some("1") && stays && !state.has_kubelet()).then(|| finding.fix(fix))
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
