//! HTTP proxies. They serve downloads, packages and image pulls, and never the cluster's own traffic.

use std::net::{IpAddr, SocketAddr};

use indexmap::IndexSet;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::HostState;
use super::settings_files::assignments;
use crate::layout::{DOCKER_UNIT, ENVIRONMENT};
use crate::render::HEADER;
use crate::spec::{Host, Spec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    /// As the inventory says: through its proxy, if it has one.
    Direct,
    /// Only through the proxy in the host's /etc/environment.
    Proxy,
    /// Only through the operator's machine.
    Operator,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Proxy {
    pub http: String,
    pub https: String,
    pub bypass: String,
}

impl Proxy {
    /// From variables in either case. `None` when they name no proxy.
    pub fn from_variables<K: AsRef<str>, V: AsRef<str>>(
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Option<Proxy> {
        let mut proxy = Proxy::default();
        for (name, value) in variables {
            let slot = match name.as_ref().trim_start_matches("export ").to_lowercase().as_str() {
                "http_proxy" => &mut proxy.http,
                "https_proxy" => &mut proxy.https,
                "no_proxy" => &mut proxy.bypass,
                _ => continue,
            };
            *slot = value.as_ref().trim_matches(['"', '\'']).replace(char::is_control, "");
        }
        // curl and Go supply the scheme too. Without one, a login would not be masked.
        for url in [&mut proxy.http, &mut proxy.https]
            .into_iter()
            .filter(|url| !url.is_empty() && !url.contains("://"))
        {
            url.insert_str(0, "http://");
        }
        (!proxy.http.is_empty() || !proxy.https.is_empty()).then_some(proxy)
    }

    /// The inventory's, with Kubespray's default for `no_proxy`.
    pub fn of(spec: &Spec, host: &Host) -> Option<Proxy> {
        let (s, c) = (&host.settings, &spec.cluster);
        s.http_proxy.as_ref().or(s.https_proxy.as_ref())?;
        let computed = || {
            let hosts = || spec.hosts.iter().filter(|host| host.is_core() || !s.no_proxy_exclude_workers);
            let addresses = hosts().filter(|host| host.has_address()).map(|host| host.access_ip.to_string());
            let names =
                hosts().flat_map(|host| [host.name.clone(), format!("{}.{}", host.name, c.dns_domain)]);
            let balancer = spec.external_balancer().map(|(name, _)| name.to_owned()).into_iter();
            let balancer = balancer.chain(c.loadbalancer_apiserver.iter().map(|own| own.address.to_string()));
            let all = balancer
                .chain(addresses)
                .chain(names)
                .chain(s.additional_no_proxy_list.clone())
                .chain(cluster_ranges(spec));
            all.collect::<IndexSet<_>>().into_iter().collect::<Vec<_>>().join(",")
        };
        let url = |url: &Option<crate::settings::Url>| url.as_deref().unwrap_or_default().to_owned();
        Some(Proxy {
            http: url(&s.http_proxy),
            https: url(&s.https_proxy),
            bypass: s.no_proxy.clone().unwrap_or_else(computed),
        })
    }

    /// Programs disagree on the case, so both are given.
    pub fn variables(&self) -> Vec<(String, String)> {
        let all = [("http_proxy", &self.http), ("https_proxy", &self.https), ("no_proxy", &self.bypass)];
        let set = all.into_iter().filter(|(_, value)| !value.is_empty());
        set.flat_map(|(name, value)| [(name.to_owned(), value.clone()), (name.to_uppercase(), value.clone())])
            .collect()
    }

    /// Whether kubectl and etcdctl would send a request for this address to the proxy.
    pub fn captures(&self, address: IpAddr) -> bool {
        let covers = |entry: &str| {
            entry == "*"
                || entry.parse().or(entry.parse().map(|at: SocketAddr| at.ip())) == Ok(address)
                || entry.parse::<IpNet>().is_ok_and(|network| network.contains(&address))
        };
        !self.https.is_empty() && !self.bypass.split(',').map(str::trim).any(covers)
    }
}

fn cluster_ranges(spec: &Spec) -> Vec<String> {
    let ranges =
        [spec.service_ranges(), spec.pod_ranges()].concat().into_iter().map(|range| range.to_string());
    let names = ["svc".to_owned(), format!("svc.{}", spec.cluster.dns_domain)];
    ["127.0.0.1", "localhost"].map(String::from).into_iter().chain(ranges).chain(names).collect()
}

impl HostState {
    /// The proxy of the host's logins.
    pub fn login_proxy(&self) -> Option<Proxy> {
        Proxy::from_variables(assignments(self.text(ENVIRONMENT)?))
    }

    /// The same, made to leave the cluster's ranges alone.
    pub fn borrowed_proxy(&self, spec: &Spec) -> Option<Proxy> {
        let proxy = self.login_proxy()?;
        let bypass = [proxy.bypass].into_iter().filter(|own| !own.is_empty()).chain(cluster_ranges(spec));
        Some(Proxy { bypass: bypass.collect::<Vec<_>>().join(","), ..proxy })
    }

    /// The proxy that a drop-in of the user's gives the runtime.
    pub fn runtime_proxy(&self, host: &Host) -> Option<Proxy> {
        let files = self.drop_ins(if host.docker.is_some() { DOCKER_UNIT } else { host.runtime().unit });
        let texts = files.iter().filter_map(|path| self.text(path)).filter(|text| !text.contains(HEADER));
        let lines = texts.flat_map(assignments).filter(|(key, _)| *key == "Environment");
        let words: Vec<String> = lines.filter_map(|(_, value)| shlex::split(value)).flatten().collect();
        Proxy::from_variables(words.iter().filter_map(|word| word.split_once('=')))
    }
}

/// The host and port of a URL, or the registry of an image's full reference.
pub fn server_of(source: &str) -> &str {
    let rest = source.split_once("://").map_or(source, |(_, rest)| rest);
    rest.split(['/', '?']).next().unwrap_or_default().rsplit('@').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_proxy_without_a_scheme_gets_one() {
        let variables = [("HTTPS_PROXY", "'ann:pw@proxy.example:3128'"), ("no_proxy", "a.example")];
        let proxy = super::Proxy::from_variables(variables).unwrap();
        assert_eq!(
            [proxy.http, proxy.https, proxy.bypass],
            ["", "http://ann:pw@proxy.example:3128", "a.example"]
        );
    }
}
