//! The variables that Ansible sets itself, and facts.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;

use super::Resolver;
use super::session::Taint;
use crate::data::{Dict, Val};
use crate::jinja::View;

/// The names that a user cannot set, and that `ansible-inventory` does not list.
pub const INTERNAL: [&str; 16] = [
    "inventory_hostname",
    "inventory_hostname_short",
    "inventory_file",
    "inventory_dir",
    "group_names",
    "groups",
    "omit",
    "playbook_dir",
    "ansible_facts",
    "ansible_inventory_sources",
    "ansible_config_file",
    "hostvars",
    "play_hosts",
    "ansible_play_hosts",
    "ansible_play_hosts_all",
    "ansible_play_batch",
];

/// The words after `ansible_` that start a setting's name, not a fact's.
const SETTINGS: [&str; 19] = [
    "host",
    "port",
    "user",
    "password",
    "ssh",
    "become",
    "sudo",
    "su",
    "connection",
    "private",
    "shell",
    "timeout",
    "group",
    "limit",
    "winrm",
    "remote",
    "scp",
    "sftp",
    "pipelining",
];

/// The facts that many hosts have in common, and that defaults follow.
pub const PLATFORM: [&str; 5] =
    ["architecture", "os_family", "distribution", "distribution_major_version", "distribution_version"];

pub fn is_fact(name: &str) -> bool {
    let Some(rest) = name.strip_prefix("ansible_") else { return false };
    let setting = SETTINGS.contains(&rest.split('_').next().unwrap_or(rest)) || rest == "python_interpreter";
    !setting || rest.starts_with("user_") || rest.starts_with("ssh_host_key_") && rest.contains("public")
}

pub fn host_name(resolver: &Resolver, host: usize) -> Arc<str> {
    resolver.inventory.graph.hosts.get_index(host).map_or("localhost".into(), |(name, _)| name.clone())
}

fn groups<'r>(resolver: &'r Resolver) -> &'r Val {
    let graph = &resolver.inventory.graph;
    let members =
        |group| Val::list(graph.members(group).iter().map(|host| Val::Str(graph.host_name(*host).clone())));
    let entries =
        graph.groups.keys().enumerate().map(|(group, name)| (Val::Str(name.clone()), members(group)));
    resolver.groups.get_or_init(|| Val::dict(entries))
}

pub fn own(resolver: &Resolver, view: View, name: &str, taint: &mut Taint) -> Option<Val> {
    let inventory = resolver.inventory;
    let path = |path: &Path| Val::from(&*path.to_string_lossy());
    Some(match name {
        "inventory_hostname" | "inventory_hostname_short" => {
            taint.per_host = true;
            let host = host_name(resolver, view.host);
            let whole = name == "inventory_hostname" || host.parse::<std::net::IpAddr>().is_ok();
            if whole { Val::Str(host) } else { host.split('.').next().into() }
        }
        "inventory_file" | "inventory_dir" => {
            let source = inventory.graph.hosts.get_index(view.host)?.1.source.as_deref().map(Path::new);
            let directory = source.and_then(Path::parent);
            taint.per_host =
                name == "inventory_file"
                    || !*resolver.one_directory.get_or_init(|| {
                        inventory.graph.hosts.values().all(|host| {
                            host.source.as_deref().map(Path::new).and_then(Path::parent) == directory
                        })
                    });
            if name == "inventory_file" { source } else { directory }.map(path).into()
        }
        "group_names" => {
            let mut names: Vec<_> =
                resolver.class_of(view.host).lineage.iter().map(|g| inventory.graph.group_name(*g)).collect();
            names.sort_unstable();
            Val::list(names.into_iter().cloned().map(Val::Str))
        }
        "groups" => groups(resolver).clone(),
        "omit" => Val::OMIT.into(),
        "playbook_dir" => path(&inventory.playbook_dir),
        "ansible_config_file" => {
            inventory.config.file.as_deref().map(|file| path(&crate::load::absolute(file))).into()
        }
        "ansible_inventory_sources" => {
            Val::list(inventory.sources.iter().map(|source| match source.contains(',') {
                true => source.as_str().into(),
                false => path(&crate::load::absolute(Path::new(source))),
            }))
        }
        "ansible_check_mode" | "ansible_diff_mode" => false.into(),
        "ansible_facts" => {
            *taint = Taint {
                per_host: !resolver.facts.is_empty(),
                facts: true,
                untrusted: true,
                ..Taint::default()
            };
            Val::Dict(facts(resolver, view).clone())
        }
        _ if !view.in_task => return None,
        "hostvars" => Val::HostVars,
        "vars" => {
            taint.per_host = true;
            Val::Host(view)
        }
        "play_hosts" | "ansible_play_hosts" | "ansible_play_hosts_all" | "ansible_play_batch" => {
            groups(resolver).mapping().ok()?.get("all")?
        }
        _ => return None,
    })
}

fn facts<'r>(resolver: &'r Resolver, view: View) -> &'r Dict {
    resolver.facts_of(view.host).dict()
}

/// Marks the taint even when this host lacks the fact, as another of its class may have it.
pub fn fact(resolver: &Resolver, view: View, name: &str, taint: &mut Taint) -> Option<Val> {
    let name = name.strip_prefix("ansible_").filter(|name| resolver.fact_names.contains(*name))?;
    let varies = if PLATFORM.contains(&name) { &mut taint.platform } else { &mut taint.per_host };
    *varies = !resolver.facts.is_empty();
    let fact = facts(resolver, view).get(name)?;
    (taint.facts, taint.untrusted) = (true, true);
    Some(fact)
}

/// A connection variable's other name, and its value when neither is set.
pub fn connection(resolver: &Resolver, view: View, name: &str) -> Option<(&'static str, Option<Val>)> {
    let config = &resolver.inventory.config;
    let (names, fallback) = match name {
        "ansible_host" | "ansible_ssh_host" => {
            (["ansible_host", "ansible_ssh_host"], Some(Val::Str(host_name(resolver, view.host))))
        }
        "ansible_user" | "ansible_ssh_user" => {
            (["ansible_user", "ansible_ssh_user"], config.remote_user.as_deref().map(Val::from))
        }
        "ansible_port" | "ansible_ssh_port" => {
            (["ansible_port", "ansible_ssh_port"], config.remote_port.map(|port| Val::Int(port.into())))
        }
        _ => return None,
    };
    Some((names[usize::from(names[0] == name)], fallback))
}

/// The names of all variables in a view.
pub fn names(resolver: &Resolver, view: View, taint: &mut Taint) -> Vec<Val> {
    taint.per_host |= view.in_task;
    let mut names: IndexSet<Arc<str>> =
        resolver.layers(view).flat_map(|layer| layer.keys().cloned()).collect();
    names
        .extend(resolver.implied(view).into_iter().flat_map(|all| all.keys().map(|name| Arc::from(&**name))));
    names.extend(facts(resolver, view).read().keys().map(|name| format!("ansible_{}", name.text()).into()));
    let present =
        |name: &&str| own(resolver, View { in_task: false, ..view }, name, &mut Taint::default()).is_some();
    names.extend(INTERNAL.into_iter().filter(|name| *name != "omit").filter(present).map(Arc::from));
    names.into_iter().map(Val::Str).collect()
}
