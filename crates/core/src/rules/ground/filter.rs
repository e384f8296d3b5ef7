//! What a host's packet filter does that no probe between hosts shows.

use crate::plan::{Limit, will_open};
use crate::render::quote;
use crate::settings::NetworkPlugin;
use crate::spec::{Host, Spec};
use crate::world::firewall::{Culprit, Firewall};
use crate::world::{HostState, World, query, readings};
use crate::{Finding, Findings, Severity};

pub(super) fn check(spec: &Spec, world: &World, limit: &Limit, findings: &mut Findings) {
    for (host, state) in world.reached(spec.nodes()).filter(|(host, _)| limit.has(host)) {
        for (port, program) in query::ports(spec, host) {
            let Some(service) = shadow(world, state, port) else { continue };
            let (namespace, name) = service.split_once('/').unwrap_or_default();
            let finding = Finding::error(
                "net.nodeport-shadow",
                format!("the Service {service} has the NodePort {port}, and takes the traffic of {program}"),
            );
            let delete =
                format!("kubectl -n {} delete service {}", quote::shell(namespace), quote::shell(name));
            findings.push(finding.on(&host.name).fix(format!(
                "narrow the NodePort range, and give the Service another port or delete it:\n{delete}"
            )));
        }
        // Each pod network lets its pods through iptables by itself. Some append their rule, so it gets past a
        // policy, but not past a rule that stops everything.
        let (features, plugin) = (&spec.features, spec.cluster.kube_network_plugin);
        let appends = features.calico.as_ref().is_some_and(|calico| !calico.calico_bpf_enabled)
            || features.canal.is_some()
            || features.flannel.is_some();
        let opens = will_open(spec, world, limit, host);
        findings.extend(forwarding(spec, host, state, |culprit| match culprit.firewall {
            Firewall::Aside(..) => true,
            Firewall::Iptables if appends && culprit.rule.starts_with("-A ") => true,
            Firewall::Iptables | Firewall::Ufw => {
                !opens && matches!(plugin, NetworkPlugin::Cni | NetworkPlugin::Absent)
            }
            _ => !opens,
        }));
    }
}

/// The Service that has `port` as its NodePort. While the API is down, kube-proxy's rules still tell.
pub(super) fn shadow(world: &World, state: &HostState, port: u16) -> Option<String> {
    let rules = state.reading(readings::IPTABLES).unwrap_or_default();
    let mut own = rules.lines().filter(|line| {
        line.starts_with("-A KUBE-EXTERNAL-SERVICES") || line.starts_with("-A KUBE-NODEPORTS")
    });
    let rule = own.find(|line| {
        line.contains(&format!("--dport {port} ")) && line.contains("-p tcp") && !line.contains(" -d ")
    });
    let named = rule.and_then(|rule| rule.split_once("--comment \"")?.1.split([' ', ':', '"']).next());
    named.map(String::from).or_else(|| world.vitals.node_ports.get(&port).cloned())
}

/// The firewalls, among those that `counts` accepts, that stop what the host forwards for its pods.
pub fn forwarding(
    spec: &Spec,
    host: &Host,
    state: &HostState,
    counts: impl Fn(&Culprit) -> bool,
) -> Vec<Finding> {
    let (ruleset, pods) = (state.ruleset(spec), spec.pods());
    let stoppers = ruleset
        .forward_stoppers(pods)
        .into_iter()
        .filter(|(culprit, certain)| counts(culprit) && (*certain || !state.has_kubelet()));
    let findings = stoppers.map(|(culprit, certain)| {
        let (severity, verb) =
            if certain { (Severity::Error, "stops") } else { (Severity::Warning, "may stop") };
        let firewall = &culprit.firewall;
        Finding::new(
            severity,
            "cni.forward-drop",
            format!("{} {verb} the packets that the host forwards for its pods", firewall.name()),
        )
        .with("cause", format!("it has the rule {}", culprit.rule))
        .fix(format!(
            "{}:\n{}",
            super::network::run_this(host, firewall, "the host"),
            firewall.allow_pods(pods)
        ))
        .on(&host.name)
    });
    findings.collect()
}
