//! Choices that Kubespray offers and kubeplant does not.

use crate::finding::Finding;
use crate::settings::features::FEATURES;
use crate::settings::{NetworkPlugin, ProxyMode, Reader, scalar};
use crate::spec::Spec;

pub(super) fn check(reader: &mut Reader, spec: &Spec, first: &str) {
    let refuse = |reader: &mut Reader, name: &str, value: &str, instead: &str| {
        let source = reader.source_of(first, name);
        let default = if source.is_none() { ", which is Kubespray's default," } else { "" };
        let finding =
            Finding::error("setting.unsupported", format!("{name}: {value}{default} is not supported yet"));
        reader.report(finding.at(source).fix(format!("set {name}: {instead}")));
    };
    if spec.cluster.kube_network_plugin != NetworkPlugin::Routed {
        refuse(reader, "kube_network_plugin", spec.cluster.kube_network_plugin.word(), "routed");
    }
    if spec.cluster.kube_proxy_mode == ProxyMode::Ipvs {
        refuse(reader, "kube_proxy_mode", "ipvs", "iptables");
    }
    for feature in FEATURES {
        let value = reader.resolve(first, feature.name).and_then(|resolved| scalar(&resolved.value));
        if let Some(value) = value.filter(|value| !value.eq_ignore_ascii_case(feature.supported)) {
            refuse(reader, feature.name, &value, feature.supported);
        }
    }
    for host in &spec.hosts {
        for artifact in
            host.artifacts(spec).iter().filter(|artifact| artifact.digest.is_none() && !artifact.optional)
        {
            let message = format!("no digest is known for {} {}", artifact.name, artifact.version);
            let finding = Finding::error("setting.digest-missing", message).on(&host.name);
            reader.report(finding.fix(format!("set {}", artifact.digest_variable)));
        }
    }
}
