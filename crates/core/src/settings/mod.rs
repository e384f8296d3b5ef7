//! The typed catalogue of settings. One declaration gives a setting its field, type, default and description.

mod compound;
mod reader;
mod types;

pub mod cluster;
pub mod features;
pub mod host;
pub mod inputs;
pub mod node;

pub use cluster::ClusterSettings;
pub use compound::*;
pub use host::HostSettings;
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
    [ClusterSettings::ENTRIES, NodeSettings::ENTRIES, HostSettings::ENTRIES, inputs::ENTRIES]
        .into_iter()
        .flatten()
}

/// What a template sees where the user has set nothing.
pub fn defaults() -> Vec<(&'static str, &'static str)> {
    let own = honoured().filter_map(|entry| Some((entry.name, entry.default?)));
    let features = features::FEATURES.iter().map(|feature| (feature.name, feature.default));
    own.chain(features).chain(inputs::derived()).collect()
}
