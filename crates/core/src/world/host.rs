//! What a host's survey says: its files, units and programs, and what follows from them.

use std::net::IpAddr;

use kubeplant_protocol::{Entry, Fact, Unit};

use super::HostState;
use crate::layout;
use crate::spec::Host;

impl HostState {
    pub fn entry(&self, path: &str) -> Option<&Entry> {
        self.survey.paths.get(path)?.present()
    }

    pub fn has(&self, path: &str) -> bool {
        self.entry(path).is_some()
    }

    /// Whether `path` was looked for and is not there. That is more than `!has(path)`.
    pub fn lacks(&self, path: &str) -> bool {
        self.survey.paths.get(path).is_some_and(Fact::is_absent)
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        std::str::from_utf8(self.entry(path)?.content.as_deref()?).ok()
    }

    pub fn digest(&self, path: &str) -> Option<&str> {
        self.entry(path)?.sha256.as_deref()
    }

    pub fn children(&self, path: &str) -> &[String] {
        self.entry(path).map_or(&[], |entry| &entry.children)
    }

    pub fn is_pending(&self, subject: &str) -> bool {
        self.children(layout::PENDING_DIR).iter().any(|child| child == subject)
    }

    pub fn unit(&self, name: &str) -> Option<&Unit> {
        self.survey.units.get(name)?.present()
    }

    /// Whether the unit has a process that has read its configuration.
    pub fn is_running(&self, name: &str) -> bool {
        self.unit(name).is_some_and(|unit| {
            unit.active == "active" || (unit.active == "activating" && unit.sub == "start")
        })
    }

    pub fn sysctl(&self, name: &str) -> Option<&str> {
        self.survey.sysctls.get(name)?.present().map(String::as_str)
    }

    pub fn has_program(&self, name: &str) -> bool {
        self.survey.programs.get(name).and_then(Fact::present).is_some()
    }

    pub fn uid(&self, user: &str) -> Option<u32> {
        if user == "root" { Some(0) } else { self.survey.users.get(user)?.present().copied() }
    }

    /// Whether a kubelet has been set up, by any installer.
    pub fn has_kubelet(&self) -> bool {
        self.has(layout::NODE_RECORD) || self.has_joined()
    }

    /// Whether each of the host's roles has been set up.
    pub fn is_installed(&self, host: &Host) -> bool {
        (host.etcd.is_none() || self.has_etcd(host)) && (!host.is_node() || self.has_kubelet())
    }

    pub fn reading(&self, name: &str) -> Option<&str> {
        self.readings.get(name).map(|text| text.trim())
    }

    /// Whether its kubelet has had a certificate from a cluster.
    pub fn has_joined(&self) -> bool {
        self.has(layout::KUBELET_CONF) && self.has(layout::KUBELET_CLIENT_CERT)
    }

    /// The addresses that its kubelet was given, by any installer.
    pub fn kubelet_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let rest = self.text(layout::KUBELET_ENV).and_then(|text| text.split_once("--node-ip="));
        let list = rest.and_then(|(_, rest)| rest.split([' ', '"', '\n']).next());
        list.unwrap_or_default().split(',').filter_map(|address| address.parse().ok())
    }

    pub fn has_cni_config(&self) -> bool {
        self.children(layout::CNI_CONFIG_DIR).iter().any(|name| layout::is_cni_config(name))
    }

    /// Whether the host's programs ask systemd-resolved.
    pub fn uses_resolved(&self) -> bool {
        let is_linked =
            self.entry(layout::RESOLV_CONF).is_some_and(|entry| entry.real_path.contains("/systemd/"));
        let is_stub = self.nameservers(layout::RESOLV_CONF).contains(&IpAddr::from([127, 0, 0, 53]));
        self.has(layout::RESOLVED_RESOLV_CONF) && (is_linked || is_stub)
    }

    /// Whether kubeplant can edit resolv.conf, and no program writes it anew at each change of a link.
    pub fn owns_resolv_conf(&self) -> bool {
        let is_generated = |text: &str| {
            ["NetworkManager", "resolvconf", "netconfig"].iter().any(|program| text.contains(program))
        };
        self.lacks(layout::RESOLV_CONF)
            || self.text(layout::RESOLV_CONF).is_some_and(|text| !is_generated(text))
    }

    /// The flags in the manifest of one of the control plane's components, without their dashes.
    pub fn flags<'s>(&'s self, component: &str) -> impl Iterator<Item = (&'s str, &'s str)> + use<'s> {
        self.flags_in(&layout::manifest(component))
    }

    pub(super) fn flags_in<'s>(&'s self, path: &str) -> impl Iterator<Item = (&'s str, &'s str)> + use<'s> {
        self.text(path).unwrap_or_default().lines().filter_map(|line| {
            let flag = line.trim().strip_prefix("- ")?.trim().trim_matches(['\'', '"']).strip_prefix("--")?;
            Some(flag.split_once('=').unwrap_or((flag, "true")))
        })
    }

    pub fn flag(&self, component: &str, name: &str) -> Option<&str> {
        self.flags(component).filter(|(held, _)| *held == name).last().map(|(_, value)| value)
    }

    pub fn nameservers(&self, path: &str) -> Vec<IpAddr> {
        let address =
            |line: &str| line.trim().strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok();
        self.text(path).unwrap_or_default().lines().filter_map(address).collect()
    }

    /// The resolv.conf that pods inherit. A resolver on the host's loopback would be the pod itself.
    pub fn pod_resolv_conf<'a>(&self, host: &'a Host) -> &'a str {
        let stub_only = self.nameservers(layout::RESOLV_CONF).iter().all(IpAddr::is_loopback)
            && self.has(layout::RESOLVED_RESOLV_CONF);
        let default = if stub_only { layout::RESOLVED_RESOLV_CONF } else { layout::RESOLV_CONF };
        host.settings.kube_resolv_conf.as_deref().unwrap_or(default)
    }
}
