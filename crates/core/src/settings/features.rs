//! Kubespray's features that kubeplant lacks and that are on unless the inventory turns them off.

pub struct Feature {
    pub name: &'static str,
    /// Kubespray's default.
    pub default: &'static str,
    /// The value that kubeplant can honour.
    pub supported: &'static str,
    pub what: &'static str,
}

#[rustfmt::skip]
pub const FEATURES: &[Feature] = &[
    Feature { name: "enable_nodelocaldns", default: "true", supported: "false", what: "the node-local DNS cache" },
    Feature { name: "enable_dns_autoscaler", default: "true", supported: "false", what: "the DNS autoscaler" },
    Feature { name: "resolvconf_mode", default: "host_resolvconf", supported: "none", what: "pointing the hosts at cluster DNS" },
];
