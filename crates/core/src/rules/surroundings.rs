//! What a host's proxy, resolver and package manager do to the cluster.

use crate::Finding;
use crate::finding::list;
use crate::layout::{ENVIRONMENT, RESOLV_CONF};
use crate::render::coredns::is_cluster_dns;
use crate::spec::{Host, Spec};
use crate::world::{HostState, readings};

pub(super) fn check(spec: &Spec, host: &Host, state: &HostState) -> Vec<Finding> {
    [
        proxy(spec, host, state).filter(|_| !state.is_installed(host)),
        resolver(spec, state),
        package_lock(state),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// kubeplant and the units never see a login's proxy, so only what the user types is caught.
pub(super) fn proxy(spec: &Spec, host: &Host, state: &HostState) -> Option<Finding> {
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
