//! Defaults, choices and versions that Kubespray offers and kubeplant does not.

use kubeplant_inventory::Owner;

use super::Scope;
use crate::finding::Finding;
use crate::rules::takeover::way_forward;
use crate::settings::{NetworkPlugin, ProxyMode, REQUIRED, VERSION_UNSUPPORTED, Version};

pub(super) fn check(scope: &mut Scope) {
    defaults(scope);
    let cluster = &scope.spec.cluster;
    let choices = [
        (
            "kube_network_plugin",
            cluster.kube_network_plugin != NetworkPlugin::Routed,
            cluster.kube_network_plugin.word(),
            "routed",
        ),
        ("kube_proxy_mode", cluster.kube_proxy_mode == ProxyMode::Ipvs, "ipvs", "iptables or nftables"),
    ];
    for (name, refused, value, instead) in choices {
        if refused && scope.setter(name).is_some() {
            let finding =
                Finding::error("setting.unsupported", format!("{name}: {value} is not supported yet"));
            scope.report(&[name], finding.fix(format!("set {name}: {instead}")));
        }
    }
    if kubernetes(scope) {
        programs(scope);
    }
}

/// Every new user meets this, so it is one finding with the lines to paste.
fn defaults(scope: &mut Scope) {
    let unset: Vec<_> = REQUIRED.iter().filter(|required| scope.setter(required.name).is_none()).collect();
    if unset.is_empty() {
        return;
    }
    let names: Vec<&str> = unset.iter().map(|required| required.name).collect();
    let lines: String =
        unset.iter().map(|required| format!("\n  {}: {}", required.name, required.value)).collect();
    let message =
        format!("{}: Kubespray's default asks for what kubeplant does not have yet", names.join(", "));
    let finding = Finding::error("setting.unsupported", message)
        .with_all("lacks", unset.iter().map(|required| required.default));
    scope.reader.report(finding.fix(format!("add to {}:{lines}", common_file(scope))));
}

/// A file whose variables reach every host. Ansible passes over all.yml when there is a directory `all`.
fn common_file(scope: &Scope) -> String {
    let inventory = scope.reader.inventory;
    let for_all = inventory
        .definitions()
        .into_iter()
        .filter(|set| matches!(&set.owner, Owner::Group(name) if name == "all"));
    let files: Vec<_> = for_all.map(|set| set.origin.file).collect();
    if let Some((before, _)) = files.iter().find_map(|file| file.rsplit_once("group_vars/all/")) {
        return format!("{before}group_vars/all/kubeplant.yml");
    }
    match (files.iter().find(|file| file.contains("group_vars/all")), inventory.directory()) {
        (Some(file), _) => file.to_string(),
        (None, Some(directory)) => format!("{}/group_vars/all/kubeplant.yml", directory.display()),
        (None, None) => "a file that you pass with -e @FILE".to_owned(),
    }
}

/// Whether the version is one that the other versions can follow from.
fn kubernetes(scope: &mut Scope) -> bool {
    let version = scope.spec.cluster.kube_version;
    let supported = (Version(1, 33, 0)..Version(1, 37, 0)).contains(&version);
    if !supported && scope.sound(&["kube_version"]) {
        let fix = match version < Version(1, 33, 0) {
            true => format!(
                "for a new cluster, take kube_version out; for a running one, {}",
                way_forward(version)
            ),
            false => "take kube_version out, or use a later kubeplant".to_owned(),
        };
        let finding = Finding::error(
            VERSION_UNSUPPORTED,
            format!("kube_version is {version}, and kubeplant runs 1.33 to 1.36"),
        );
        scope.report(&["kube_version"], finding.fix(fix));
    }
    supported
}

fn programs(scope: &mut Scope) {
    for hosts in scope.alike() {
        for artifact in hosts[0].artifacts(scope.spec) {
            let (name, version, digest) = (artifact.name, artifact.version, artifact.digest_variable);
            let variable = match name {
                "kubeadm" | "kubelet" | "kubectl" => "kube_version".to_owned(),
                _ => format!("{}_version", name.trim_end_matches("-plugins")),
            };
            let needs = match name {
                "containerd" if version < Version(2, 0, 0) => Some("2.0 and later"),
                "etcd" if !matches!(version, Version(3, 5 | 6, _)) => Some("3.5 and 3.6"),
                _ => None,
            };
            let finding = match needs {
                _ if !scope.sound(&[&variable]) => continue,
                Some(needs) => Finding::error(
                    VERSION_UNSUPPORTED,
                    format!("{variable} is {version}, and kubeplant runs {needs}"),
                )
                .fix(format!("take {variable} out, or set one of those")),
                None if artifact.digest.is_some() || artifact.optional || !scope.sound(&[digest]) => continue,
                None => Finding::error(
                    "setting.digest-missing",
                    format!("no digest is known for {name} {version}"),
                )
                .fix(format!(
                    "set {digest} to the sha256 that the release publishes, or take {variable} out"
                )),
            };
            scope.report_for(&hosts, &[&variable], finding);
        }
    }
}
