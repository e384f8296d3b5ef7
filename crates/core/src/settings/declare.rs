//! The macros that declare the types of settings.

use indexmap::IndexMap;
use kubeplant_inventory::Value;

use super::types::{Setting, inside};

/// Declares a setting that is one of a few words. The first stands in for a bad value.
macro_rules! choice {
    ($name:ident { $first:ident = $first_word:literal $(, $variant:ident = $word:literal)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $first, $($variant),* }

        impl $crate::settings::Setting for $name {
            const SHAPE: $crate::settings::Shape = $crate::settings::Shape::Choice(&[$first_word, $($word),*]);

            fn parse(value: &kubeplant_inventory::Value) -> Result<$name, String> {
                match <String as $crate::settings::Setting>::parse(value)?.trim() {
                    $first_word => Ok($name::$first),
                    $($word => Ok($name::$variant),)*
                    _ => Err(String::new()),
                }
            }

            fn unset() -> $name {
                $name::$first
            }
        }

        impl $name {
            pub fn word(self) -> &'static str {
                match self { $name::$first => $first_word, $($name::$variant => $word),* }
            }
        }
    };
}
pub(super) use choice;

/// Declares a setting that is a map with known keys. Any other key is an error. A key is its field's name, unless
/// one follows `as`.
macro_rules! record {
    ($(#[$about:meta])* $name:ident { $($field:ident: $type:ty $(as $key:literal)?),* }) => {
        $(#[$about])*
        #[derive(Clone)]
        pub struct $name { $(pub $field: $type),* }

        impl $crate::settings::Setting for $name {
            const SHAPE: $crate::settings::Shape = $crate::settings::Shape::Record(&[$(record!(@key $field $($key)?)),*]);

            fn parse(value: &kubeplant_inventory::Value) -> Result<$name, String> {
                use $crate::settings::declare::{field, known_keys};
                let entries = known_keys(value, &[$(record!(@key $field $($key)?)),*])?;
                Ok($name { $($field: field(entries, record!(@key $field $($key)?))?),* })
            }

            fn unset() -> $name {
                $name { $($field: $crate::settings::Setting::unset()),* }
            }
        }
    };
    (@key $field:ident) => { stringify!($field) };
    (@key $field:ident $key:literal) => { $key };
}
pub(super) use record;

pub(super) fn known_keys<'v>(value: &'v Value, keys: &[&str]) -> Result<&'v IndexMap<String, Value>, String> {
    let Value::Map(entries) = value else { return Err(String::new()) };
    match entries.keys().find(|key| !keys.contains(&key.as_str())) {
        Some(key) => Err(format!("the key {key:?} is not one of {}", keys.join(", "))),
        None => Ok(entries),
    }
}

pub(super) fn field<T: Setting>(entries: &IndexMap<String, Value>, key: &str) -> Result<T, String> {
    match entries.get(key) {
        Some(value) => T::parse(value).map_err(|why| match why.is_empty() {
            true => format!("{key} must be {}", T::SHAPE),
            false => inside(key, &why),
        }),
        None if T::OPTIONAL => Ok(T::unset()),
        None => Err(format!("{key} is missing")),
    }
}
