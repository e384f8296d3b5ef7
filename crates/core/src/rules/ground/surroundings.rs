//! What a host's proxy, resolver and package manager do to the cluster.

use crate::finding::list;
use crate::layout::{ENVIRONMENT, RESOLV_CONF};
use crate::render::corefile::is_cluster_dns;
use crate::spec::{Host, Spec};
use crate::world::{HostState, World, readings};
use crate::{Finding, Severity};

pub(super) fn check(spec: &Spec, world: &World, host: &Host, state: &HostState) -> Vec<Finding> {
    [
        proxy(spec, host, state).filter(|_| !state.is_installed(host)),
        resolver(spec, state),
        managed_resolver(spec, host, state),
        balancer(spec, world, host, state),
        package_lock(state),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// kubeplant and the units never see a login's proxy, so only what the user types is caught.
pub fn proxy(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    let proxy = state.login_proxy().filter(|_| host.is_core())?;
    let servers = spec.hosts.iter().take_while(|host| host.is_core()).filter(|host| host.has_address());
    let caught: Vec<String> = servers
        .filter(|host| proxy.captures(host.access_ip))
        .map(|host| host.access_ip.to_string())
        .collect();
    let message = format!(
        "the proxy in {ENVIRONMENT} catches requests to {}; the cluster bypasses it, but kubectl and etcdctl in a login do not",
        list(&caught)
    );
    let finding = Finding::note("proxy.captures-cluster", message);
    (!caught.is_empty())
        .then(|| finding.fix(format!("add {} to no_proxy in {ENVIRONMENT}", caught.join(","))))
}

fn resolver(spec: &Spec, state: &HostState) -> Option<Finding> {
    let servers = state.nameservers(RESOLV_CONF);
    let message = format!(
        "the host's only resolver is the cluster's own, {}, so it resolves no name while the cluster is down",
        list(&servers)
    );
    let finding = Finding::warning("dns.bootstrap-cycle", message)
        .fix(format!("add a nameserver outside the cluster to {RESOLV_CONF}"));
    (!servers.is_empty() && servers.iter().all(|server| is_cluster_dns(spec, server))).then_some(finding)
}

fn managed_resolver(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
    spec.features.resolver.as_ref().filter(|_| host.is_node() && !spec.inherited.dns)?;
    let message = format!(
        "another program writes {RESOLV_CONF}, so the host itself will not resolve the cluster's names; pods will"
    );
    let fix = "use systemd-resolved on the host, or set resolvconf_mode: none";
    (!state.uses_resolved() && !state.owns_resolv_conf())
        .then(|| Finding::note("dns.resolver-managed", message).fix(fix))
}

/// Until an API server runs, a balancer may well turn every client away.
fn balancer(spec: &Spec, world: &World, host: &Host, state: &HostState) -> Option<Finding> {
    let ((name, port), serves) = (spec.external_balancer()?, world.api.is_some());
    let (why, is_certain) = match state.reading(readings::BALANCER)? {
        "0" => return None,
        "6" => ("its name does not resolve", true),
        _ if super::vip::is_to_come(spec, world) => return None,
        "7" => ("the connection is refused", serves),
        "28" => ("it does not answer", serves),
        _ if serves => ("it takes the connection, and no API server answers", true),
        _ => return None,
    };
    let severity = if is_certain { Severity::Error } else { Severity::Warning };
    let finding = Finding::new(
        severity,
        "cp.endpoint-unreachable",
        format!("the balancer {name}:{port} leads to no API server: {why}"),
    );
    let hairpin = if host.control_plane {
        "; if it serves only the other hosts, set loadbalancer_apiserver_localhost: true"
    } else {
        ""
    };
    if spec.nodes_use_vip() {
        return Some(
            finding
                .fix("see kube-vip's log on the control planes, and that its announcements reach this host"),
        );
    }
    Some(finding.fix(format!(
        "have it pass tcp {port} to port {} of the control planes{hairpin}",
        spec.cluster.kube_apiserver_port
    )))
}

fn package_lock(state: &HostState) -> Option<Finding> {
    let holder = state.reading(readings::PACKAGE_LOCK).filter(|holder| !holder.is_empty())?;
    let finding = Finding::error(
        "host.package-lock",
        "the host lacks a package, and another program holds the package manager's lock",
    );
    Some(
        finding
            .with_all("saw", holder.lines())
            .fix("let that program finish, and run the same command again"),
    )
}
