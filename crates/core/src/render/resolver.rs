//! What lets a node resolve the cluster's names. Its own resolvers stay, so it never depends on the cluster.

use std::net::IpAddr;

use indexmap::IndexSet;

use super::HEADER;
use super::corefile::is_cluster_dns;
use crate::settings::dns::ResolverSettings;
use crate::spec::Spec;

const START: &str = "# BEGIN kubeplant\n";
const END: &str = "# END kubeplant\n";

fn domains(spec: &Spec, r: &ResolverSettings) -> Vec<String> {
    let domain = &spec.cluster.dns_domain;
    let is_replaced = r.remove_default_searchdomains && !r.searchdomains.is_empty();
    let own = [format!("default.svc.{domain}"), format!("svc.{domain}")].into_iter().filter(|_| !is_replaced);
    own.chain(r.searchdomains.iter().map(ToString::to_string)).collect()
}

/// systemd-resolved goes on asking each link's resolvers for all other names. For those in a search domain it asks
/// only the servers here, so the host's `own` are then among them.
pub fn drop_in(spec: &Spec, r: &ResolverSettings, mut own: Vec<IpAddr>) -> String {
    own.retain(|server| !r.searchdomains.is_empty() && !is_cluster_dns(spec, server));
    own.sort();
    let all = [spec.pod_resolvers()[0]].into_iter().chain(r.nameservers.iter().copied()).chain(own);
    let servers = Vec::from_iter(all.map(|server| server.to_string()).collect::<IndexSet<_>>()).join(" ");
    let domains = domains(spec, r).join(" ");
    format!("{HEADER}[Resolve]\nDNS={servers}\nDomains={domains} ~{}\n", spec.cluster.dns_domain)
}

/// A resolv.conf as it was before [`resolv_conf`].
pub fn without_ours(mut text: &str) -> String {
    let mut theirs = String::new();
    while let Some((before, (_, after))) =
        text.split_once(START).and_then(|(before, rest)| Some((before, rest.split_once(END)?)))
    {
        theirs += before;
        text = after;
    }
    theirs + text
}

/// The first nameserver is asked first, and the last search line and option win. So there is a block at each end.
pub fn resolv_conf(spec: &Spec, r: &ResolverSettings, existing: &str) -> String {
    let theirs = without_ours(existing);
    let searched =
        theirs.lines().rev().find_map(|line| line.strip_prefix("search").or(line.strip_prefix("domain")));
    let mut domains = domains(spec, r);
    for domain in searched.unwrap_or_default().split_whitespace().filter(|domain| *domain != ".") {
        domains.extend((!domains.iter().any(|own| own == domain)).then(|| domain.to_owned()));
    }
    // The C library asks three at most, and one of them has to be the host's own.
    let all = [spec.pod_resolvers()[0]].into_iter().chain(r.nameservers.iter().copied());
    let lines: Vec<String> = all.map(|server| format!("nameserver {server}\n")).collect();
    let (first, rest) = lines.split_at(lines.len().min(2));
    let (servers, rest) = (first.concat(), rest.concat());
    let options = format!("options ndots:{} timeout:{} attempts:{}", r.ndots, r.dns_timeout, r.dns_attempts);
    let gap = if theirs.is_empty() || theirs.ends_with('\n') { "" } else { "\n" };
    format!("{START}{servers}{END}{theirs}{gap}{START}{rest}search {}\n{options}\n{END}", domains.join(" "))
}
