//! Ansible's connection variables change how a host is reached, which is no part of a plan.

use std::collections::BTreeMap;

use kubeplant_core::settings::{CONNECTION, Shape};
use kubeplant_core::spec::{Access, AccessDefaults, Variables};
use kubeplant_inventory::{Inventory, Options};
use secrecy::{ExposeSecret, SecretString};

/// All that a login depends on, or the first finding's message.
fn login(variable: &str) -> Result<String, String> {
    let file = tempfile::NamedTempFile::with_suffix(".ini").unwrap();
    std::fs::write(&file, format!("[kube_control_plane]\nnode1 {variable}\n")).unwrap();
    let sources = vec![file.path().to_str().unwrap().into()];
    let (inventory, systems) =
        (Inventory::load(&Options { sources, ..Options::default() }).0, BTreeMap::new());
    let (hosts, findings) = Variables::new(&inventory, &systems).access(&AccessDefaults::default());
    findings.into_iter().next().map_or(Ok(()), |finding| Err(finding.message))?;
    let Access { address, port, user, key_file, ssh_args, executable, timeout_seconds, local, .. } =
        &hosts[0];
    let passwords = [&hosts[0].password, &hosts[0].become_password];
    let passwords = passwords.map(|password| password.as_ref().map(SecretString::expose_secret));
    Ok(format!(
        "{:?}",
        (address, port, user, key_file, ssh_args, executable, timeout_seconds, local, passwords)
    ))
}

#[test]
fn every_connection_variable_changes_the_login_or_is_refused() {
    let usual = login("").unwrap();
    for entry in CONNECTION {
        let with = |value: &str| login(&format!("{}={value}", entry.name));
        match (entry.name, entry.shape) {
            ("ansible_become_method" | "ansible_become_user", _) => {
                assert!(with("changed").unwrap_err().starts_with(entry.name));
            }
            ("ansible_connection", _) => assert_ne!(with("local").unwrap(), usual),
            (_, Shape::Integer) => assert_ne!(with("7001").unwrap(), usual, "{}", entry.name),
            _ => assert_ne!(with("changed").unwrap(), usual, "{}", entry.name),
        }
    }
}
