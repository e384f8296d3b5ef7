//! Looks up accounts. A static program cannot load the name service's modules, so `getent` asks them.

use crate::error::{Context, Result, other};
use crate::process;

pub fn id_of(name: &str) -> Result<Option<u32>> {
    let local = std::fs::read("/etc/passwd").cannot("read", "/etc/passwd")?;
    if let Some(id) = find(&local, name) {
        return Ok(Some(id));
    }
    if process::find("getent").is_none() {
        return Ok(None);
    }
    let output = process::ask(["getent", "passwd", "--", name])?;
    match output.code {
        Some(0 | 2) => Ok(find(&output.stdout, name)),
        _ => Err(other(format!("getent failed to look up the user {name}"))),
    }
}

fn find(passwd: &[u8], name: &str) -> Option<u32> {
    String::from_utf8_lossy(passwd).lines().find_map(|line| {
        let mut fields = line.split(':');
        fields.next().filter(|first| *first == name)?;
        fields.nth(1)?.parse().ok()
    })
}
