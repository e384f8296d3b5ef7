//! The typed catalogue of settings. One declaration gives a setting its field, type, default and description.
//!
//! `types` and `compound` say what a value may be, with the macros in `declare`; `reader` reads one from an
//! inventory, as `meant` has it. The declarations are in [`cluster`], [`node`] and [`host`], and in a file for each
//! component. [`features`] lists those that are read only while switched on. [`inputs`] and `implied` serve
//! templates, and [`catalogue`] says what becomes of every other variable.

mod batches;
mod compound;
mod connection;
mod declare;
mod encryption;
mod implied;
mod meant;
mod reader;
mod types;

pub mod addons;
pub mod apps;
pub mod catalogue;
pub mod cilium;
pub mod cloud;
pub mod cluster;
pub mod control;
pub mod crio;
pub mod dns;
pub mod docker;
pub mod etcd;
pub mod features;
pub mod host;
pub mod inputs;
pub mod ipv6;
pub mod networks;
pub mod node;
pub mod pinned;
pub mod proxy;
pub mod vip;

pub use batches::{Batches, Size};
pub use cluster::ClusterSettings;
pub use compound::*;
pub use connection::CONNECTION;
pub use encryption::{EncryptionKey, Resources};
pub use host::HostSettings;
pub use implied::IMPLIED;
pub(crate) use meant::meant;
pub use node::NodeSettings;
pub use reader::Reader;
pub use types::*;

/// A variable that kubeplant honours.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub name: &'static str,
    pub description: &'static str,
    /// A YAML value or a template, as in a role's defaults.
    pub default: Option<&'static str>,
    pub shape: Shape,
}

pub const VERSION_UNSUPPORTED: &str = "setting.version-unsupported";

/// What Kubespray sets as facts, so that templates find it through `hostvars` too. Only `-e` is as strong
/// and as visible, so this is the text of one.
pub fn play_facts() -> String {
    let defaults = catalogue::DEFAULTS.iter().filter(|(name, _)| PLAY_FACTS.contains(&name.as_str()));
    defaults.map(|(name, text)| (name.as_str(), *text)).collect::<serde_json::Value>().to_string()
}

pub const PLAY_FACTS: [&str; 4] = ["main_ip", "main_ips", "main_access_ip", "main_access_ips"];

/// Declares a struct whose fields are the variables of the same names, with its `ENTRIES` and `read`.
macro_rules! settings {
    ($(#[$about:meta])* pub struct $name:ident {
        $($(#[doc = $doc:literal])+ $field:ident: $type:ty $(= $default:literal)?;)*
    }) => {
        $(#[$about])*
        #[derive(Clone)]
        pub struct $name {
            $($(#[doc = $doc])+ pub $field: $type,)*
        }

        impl $name {
            pub const ENTRIES: &[$crate::settings::Entry] = &[$($crate::settings::Entry {
                name: stringify!($field),
                description: concat!($($doc),+).trim_ascii(),
                default: $crate::settings::settings!(@default $($default)?),
                shape: <$type as $crate::settings::Setting>::SHAPE,
            },)*];

            /// Reads each variable as the host that `host_of` names for it sees it.
            pub(crate) fn read<'h>(
                reader: &mut $crate::settings::Reader,
                host_of: impl Fn(&str) -> &'h str,
            ) -> $name {
                $name { $($field: reader.read(host_of(stringify!($field)), stringify!($field)),)* }
            }
        }
    };
    (@default) => { None };
    (@default $default:literal) => { Some($default) };
}
pub(crate) use settings;

/// Every variable that takes effect, apart from Ansible's connection variables.
pub fn honoured() -> impl Iterator<Item = &'static Entry> {
    let of_features = features::FEATURES.iter().map(|feature| feature.entries);
    let of_hosts = [
        NodeSettings::ENTRIES,
        crio::CrioSettings::ENTRIES,
        docker::DockerSettings::ENTRIES,
        HostSettings::ENTRIES,
        ipv6::HostIpv6Settings::ENTRIES,
        networks::BgpSettings::ENTRIES,
        networks::ReflectionSettings::ENTRIES,
        vip::HostVipSettings::ENTRIES,
        inputs::ENTRIES,
    ];
    CLUSTER_WIDE.into_iter().chain(of_features).chain(of_hosts).flatten()
}

/// The settings that every cluster has one value for.
pub const CLUSTER_WIDE: [&[Entry]; 5] = [
    ClusterSettings::ENTRIES,
    control::ControlSettings::ENTRIES,
    proxy::ProxySettings::ENTRIES,
    dns::DnsSettings::ENTRIES,
    addons::AddonSettings::ENTRIES,
];

/// What a template sees where the user has set nothing.
pub fn defaults() -> Vec<(&'static str, &'static str)> {
    let own = honoured().filter_map(|entry| Some((entry.name, entry.default?)));
    let others = catalogue::DEFAULTS.iter().map(|(name, text)| (name.as_str(), *text));
    own.chain(others).chain(inputs::derived()).collect()
}
