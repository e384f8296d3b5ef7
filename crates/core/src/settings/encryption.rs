//! The settings of encryption at rest that need a type of their own.

use std::fmt;

use kubeplant_inventory::{MASK, Value};

use super::types::{Setting, Shape, from_line};

/// Every cipher takes a key of this many bytes.
const KEY_BYTES: usize = 32;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct EncryptionKey(String);

from_line!(EncryptionKey, Shape::Text("a key of 32 characters"), EncryptionKey::default(), |text| {
    (text.len() == KEY_BYTES).then(|| EncryptionKey(text.to_owned())).ok_or_else(String::new)
});

impl EncryptionKey {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for EncryptionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Resources as the API server names them, such as `secrets` or `*.apps`. It will not start with none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources(pub Vec<String>);

impl Setting for Resources {
    const SHAPE: Shape = Vec::<String>::SHAPE;

    fn parse(value: &Value) -> Result<Resources, String> {
        let names = Vec::parse(value)?;
        if names.is_empty() { Err("it names no resource".into()) } else { Ok(Resources(names)) }
    }

    fn unset() -> Resources {
        Resources::default()
    }
}
