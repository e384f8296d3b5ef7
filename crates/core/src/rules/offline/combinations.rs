//! Settings that are each valid, and do not work together or without another.

use super::{Fault, Scope, pod_networks};
use crate::finding::{Finding, Severity};
use crate::settings::control::PodStandard;
use crate::settings::{Version, Word};
use crate::spec::Spec;
use crate::world::credentials::{KUBEADM_LEAVES, kubeadm_leaf_paths};

pub(super) fn check(scope: &mut Scope) {
    let spec = scope.spec;
    let errors = [
        endpoint(spec),
        caches(spec),
        pod_networks::faults(spec),
        authentication(spec),
        admission(spec),
        addons(spec),
    ]
    .concat();
    for (id, severity, faults) in
        [("setting.incompatible", Severity::Error, errors), ("setting.idle", Severity::Warning, idle(spec))]
    {
        for (_, name, wrong, fix) in faults.into_iter().filter(|(applies, ..)| *applies) {
            if scope.sound(&[name]) && !scope.reader.has_invalid() {
                scope.report(&[name], Finding::new(severity, id, format!("{name} {wrong}")).fix(fix));
            }
        }
    }
    for hosts in scope.alike().iter().filter(|hosts| hosts[0].has_containerd()) {
        let (s, name) = (&hosts[0].settings, "containerd_default_runtime");
        let is_known = &*s.containerd_default_runtime == "runc"
            || s.containerd_additional_runtimes.iter().any(|own| own.name == s.containerd_default_runtime);
        if !is_known && scope.sound(&[name, "containerd_additional_runtimes"]) {
            let finding = Finding::error("setting.incompatible", format!("{name} names no runtime"));
            scope.report_for(hosts, &[name], finding.fix("add it to containerd_additional_runtimes"));
        }
    }
}

fn has(words: &[Word], wanted: &str) -> bool {
    words.iter().any(|word| &**word == wanted)
}

fn endpoint(spec: &Spec) -> Vec<Fault> {
    let is_unbalanced =
        !spec.cluster.loadbalancer_apiserver_localhost && spec.cluster.loadbalancer_apiserver.is_none();
    vec![(
        is_unbalanced && spec.control_planes().nth(1).is_some(),
        "loadbalancer_apiserver_localhost",
        "is false and there is no other balancer, so every node would depend on the first control plane",
        "set loadbalancer_apiserver, or take it out",
    )]
}

fn caches(spec: &Spec) -> Vec<Fault> {
    let both = spec.features.nodelocaldns.iter().zip(&spec.features.second_cache);
    let faults = both.flat_map(|(first, second)| {
        let taken = [first.nodelocaldns_health_port, first.nodelocaldns_prometheus_port];
        [
            (second.nodelocaldns_second_health_port, "nodelocaldns_second_health_port"),
            (second.nodelocaldns_secondary_prometheus_port, "nodelocaldns_secondary_prometheus_port"),
        ]
        .map(|(port, name)| (taken.contains(&port), name, "is a port of the first cache", "take another"))
    });
    faults.collect()
}

fn authentication(spec: &Spec) -> Vec<Fault> {
    let c = &spec.control;
    let (modes, structured) = (&c.authorization_modes, c.kube_apiserver_use_authorization_config_file);
    let has_authoriser = |kind: &str| {
        c.kube_apiserver_authorization_config_authorizers
            .iter()
            .any(|own| own.get("type").is_some_and(|own| own == kind))
    };
    let roots = spec.roots().into_iter().flat_map(|root| [root.public_path(), root.key_path()]);
    let mut keys = roots.chain(KUBEADM_LEAVES.iter().flat_map(|(name, _)| kubeadm_leaf_paths(name)));
    let file = c.kube_oidc_ca_file.as_ref().map(|path| path.replace("/kubernetes/pki/", "/kubernetes/ssl/"));
    let overwrites =
        file.as_ref().is_some_and(|file| keys.any(|key| key == *file) || file.contains("/secrets_"));
    let writes = c.kube_oidc_auth && c.kube_oidc_ca_cert.is_some();
    let anonymous = &c.kube_apiserver_authentication_config_anonymous;
    let paths =
        anonymous.get("conditions").and_then(|paths| paths.as_array()).filter(|paths| !paths.is_empty());
    let allows_probes = anonymous.get("enabled").is_some_and(|enabled| enabled == true)
        && paths.is_none_or(|paths| {
            ["/livez", "/readyz"].iter().all(|probe| paths.iter().any(|own| own["path"] == *probe))
        });
    vec![
        (
            !(structured || (has(modes, "Node") && has(modes, "RBAC"))),
            "authorization_modes",
            "lacks Node or RBAC, by which nodes join",
            "list both",
        ),
        (
            structured && !(has_authoriser("Node") && has_authoriser("RBAC")),
            "kube_apiserver_authorization_config_authorizers",
            "lacks Node or RBAC, by which nodes join",
            "list both",
        ),
        (
            !structured && has(modes, "Webhook") != c.kube_webhook_authorization,
            "kube_webhook_authorization",
            "and the mode Webhook in authorization_modes go together",
            "set both, or neither",
        ),
        (
            c.kube_webhook_authorization && c.kube_webhook_authorization_url.is_none(),
            "kube_webhook_authorization",
            "needs a server",
            "set kube_webhook_authorization_url",
        ),
        (
            c.kube_webhook_token_auth && c.kube_webhook_token_auth_url.is_none(),
            "kube_webhook_token_auth",
            "needs a server",
            "set kube_webhook_token_auth_url",
        ),
        (
            c.kubernetes_audit_webhook && c.audit_webhook_server_url.is_none(),
            "kubernetes_audit_webhook",
            "needs a server",
            "set audit_webhook_server_url",
        ),
        (
            c.kubernetes_audit
                && c.audit_log_path != "-"
                && !(c.audit_log_path.starts_with('/') && c.audit_log_path[1..].contains('/')),
            "audit_log_path",
            "must be - or a file in a directory below /",
            "take it out, and set audit_log_hostpath",
        ),
        (
            c.kube_oidc_auth
                && !c.kube_apiserver_use_authentication_config_file
                && (c.kube_oidc_url.is_none() || c.kube_oidc_client_id.is_none()),
            "kube_oidc_auth",
            "needs a provider",
            "set kube_oidc_url and kube_oidc_client_id",
        ),
        (writes && file.is_none(), "kube_oidc_ca_cert", "needs a file to go in", "set kube_oidc_ca_file"),
        (
            writes && overwrites,
            "kube_oidc_ca_file",
            "is one of the cluster's keys, which kube_oidc_ca_cert would overwrite",
            "choose another name",
        ),
        (
            c.kube_apiserver_use_authentication_config_file && !allows_probes,
            "kube_apiserver_authentication_config_anonymous",
            "shuts out the kubelet's probes, so the API server would be restarted for ever",
            "enable it, at least for the paths /livez and /readyz",
        ),
    ]
}

fn admission(spec: &Spec) -> Vec<Fault> {
    let (c, plugins) = (&spec.control, &spec.cluster.kube_apiserver_enable_admission_plugins);
    let configured = |plugin| c.kube_apiserver_admission_control_config_file && has(plugins, plugin);
    let enforces = configured("PodSecurity")
        && c.kube_pod_security_use_default
        && c.kube_pod_security_default_enforce != PodStandard::Privileged;
    vec![
        (
            has(plugins, "EventRateLimit")
                && (!configured("EventRateLimit") || c.kube_apiserver_admission_event_rate_limits.is_empty())
                && !spec
                    .cluster
                    .kube_kubeadm_apiserver_extra_args
                    .contains_key("admission-control-config-file"),
            "kube_apiserver_enable_admission_plugins",
            "has EventRateLimit, which does not start without limits",
            "set kube_apiserver_admission_event_rate_limits, and kube_apiserver_admission_control_config_file: true",
        ),
        (
            enforces && !has(&c.kube_pod_security_exemptions_namespaces, "kube-system"),
            "kube_pod_security_exemptions_namespaces",
            "lacks kube-system, so the cluster's own pods would be denied",
            "add it",
        ),
    ]
}

fn addons(spec: &Spec) -> Vec<Fault> {
    let config = spec.features.metallb.as_ref().and_then(|metallb| metallb.metallb_config.as_ref());
    let is_lax = spec.features.ipvs.as_ref().is_some_and(|ipvs| !ipvs.kube_proxy_strict_arp);
    let charts = &spec.addons.addon_charts;
    let names_pool = |config: &crate::settings::addons::Balancing| {
        let peers = config.layer3.iter().flat_map(|bgp| bgp.metallb_peers.values());
        config
            .layer2
            .iter()
            .chain(peers.flat_map(|peer| &peer.address_pool))
            .all(|pool| config.address_pools.contains_key(&**pool))
    };
    let (network, approver) = (spec.features.custom_cni.as_ref(), spec.features.csr_approver.as_ref());
    let certificates = spec.features.cert_manager.as_ref();
    let login = |name: &'static str, urls: Vec<Option<&str>>| {
        let has_login = |url: &str| {
            let server = url.split("://").nth(1).and_then(|rest| rest.split('/').next());
            server.is_some_and(|server| server.contains('@'))
                || !kubeplant_inventory::embedded(url).is_empty()
        };
        (
            urls.into_iter().flatten().any(has_login),
            name,
            "has a login or a token in a URL, which Helm would take on its command line",
            "take it out, or use what `helm template` prints as a manifest",
        )
    };
    vec![
        (
            spec.features.metrics_server.as_ref().is_some_and(|own| {
                own.metrics_server_host_network
                    && own.metrics_server_container_port == crate::layout::KUBELET_PORT
            }),
            "metrics_server_host_network",
            "is true, and its port is the kubelet's",
            "set metrics_server_container_port: 4443",
        ),
        (
            certificates.is_some_and(|own| own.cert_manager_version < Version(1, 15, 0)),
            "cert_manager_version",
            "is before 1.15, whose chart has other values",
            "take it out",
        ),
        login("cert_manager_repository_url", vec![certificates.map(|own| &*own.cert_manager_repository_url)]),
        login(
            "addon_charts",
            charts.iter().flat_map(|own| [Some(&*own.chart), own.repository.as_deref()]).collect(),
        ),
        login("custom_cni_chart_ref", vec![network.and_then(|own| own.custom_cni_chart_ref.as_deref())]),
        login(
            "custom_cni_chart_repository_url",
            vec![network.and_then(|own| own.custom_cni_chart_repository_url.as_deref())],
        ),
        login(
            "kubelet_csr_approver_repository_url",
            vec![approver.map(|own| &*own.kubelet_csr_approver_repository_url)],
        ),
        (
            is_lax && config.is_some_and(|config| !config.layer2.is_empty()),
            "metallb_config",
            "announces on layer 2, where with IPVS every node would answer",
            "set kube_proxy_strict_arp: true",
        ),
        (
            config.is_some_and(|config| !names_pool(config)),
            "metallb_config",
            "announces a pool that is not in address_pools",
            "correct the name",
        ),
        (
            charts
                .iter()
                .enumerate()
                .any(|(at, chart)| charts[..at].iter().any(|other| other.name == chart.name)),
            "addon_charts",
            "has two charts of one name",
            "rename one",
        ),
        (
            charts.iter().any(|chart| chart.repository.is_some() == chart.chart.contains("://")),
            "addon_charts",
            "needs for each chart either a repository, or a URL as its chart",
            "give one of the two",
        ),
    ]
}

/// What Kubespray passes over without a word.
fn idle(spec: &Spec) -> Vec<Fault> {
    let (c, plugins) = (&spec.control, &spec.cluster.kube_apiserver_enable_admission_plugins);
    vec![
        (
            c.kube_pod_security_use_default
                && !(c.kube_apiserver_admission_control_config_file && has(plugins, "PodSecurity")),
            "kube_pod_security_use_default",
            "has no effect, so no standard is enforced",
            "add PodSecurity to kube_apiserver_enable_admission_plugins, and set kube_apiserver_admission_control_config_file: true",
        ),
        (
            c.kube_oidc_auth && c.kube_apiserver_use_authentication_config_file,
            "kube_oidc_auth",
            "has no effect beside the structured configuration",
            "put the provider in kube_apiserver_authentication_config_jwt",
        ),
    ]
}
