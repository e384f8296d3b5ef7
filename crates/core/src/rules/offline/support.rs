//! Choices and versions that Kubespray offers and kubeplant does not.

use super::Scope;
use crate::addons;
use crate::finding::Finding;
use crate::rules::takeover::way_forward;
use crate::settings::dns::ResolverMode;
use crate::settings::{EtcdDeployment, NetworkPlugin, VERSION_UNSUPPORTED, Version};
use crate::world::World;

pub(super) fn check(scope: &mut Scope) {
    use NetworkPlugin::{Cloud, KubeOvn, Macvlan};
    let (plugin, resolver) = (scope.spec.cluster.kube_network_plugin, scope.spec.dns.resolvconf_mode);
    let cilium = scope.spec.features.cilium.as_ref().filter(|cilium| cilium.cilium_encryption_enabled);
    let cipher = cilium.map_or("wireguard", |cilium| &cilium.cilium_encryption_type);
    let etcd = scope.spec.cluster.etcd_deployment_type;
    let choices = [
        ("cilium_encryption_type", cipher != "wireguard", cipher, "wireguard"),
        (
            "kube_network_plugin",
            [Cloud, KubeOvn, Macvlan].contains(&plugin),
            plugin.word(),
            "calico, cilium, flannel, kube-router or routed; or custom_cni, with that network's own manifests or chart",
        ),
        ("etcd_deployment_type", etcd == EtcdDeployment::Docker, etcd.word(), "host, kubeadm or external"),
        ("resolvconf_mode", resolver == ResolverMode::Docker, resolver.word(), "host_resolvconf or none"),
    ];
    for (name, _, value, instead) in choices.into_iter().filter(|(_, refused, ..)| *refused) {
        let finding = Finding::error("setting.unsupported", format!("{name}: {value} is not supported yet"));
        scope.report(&[name], finding.fix(format!("set {name}: {instead}")));
    }
    if kubernetes(scope) {
        programs(scope);
    }
    manifests(scope);
}

fn manifests(scope: &mut Scope) {
    for addon in addons::wanted(scope.spec, &World::default()) {
        let Some(manifest) = addon.download() else { continue };
        let [version, digest] = manifest.variables;
        if manifest.digest.is_none() && scope.sound(&manifest.variables) {
            let message = format!("{version} asks for {}, for which no digest is known", addon.title);
            let fix = format!(
                "set {digest} to the sha256 of {}, or take {version} out",
                crate::plan::public_url(&manifest.url)
            );
            scope.report(&[version], Finding::error("setting.digest-missing", message).fix(fix));
        }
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
                _ => format!("{}_version", name.trim_end_matches("-plugins").replace('-', "_")),
            };
            let needs = match name {
                "containerd" if version < Version(2, 0, 0) => Some("2.0 and later"),
                "crio" if version < Version(1, 33, 0) => Some("1.33 and later"),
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
