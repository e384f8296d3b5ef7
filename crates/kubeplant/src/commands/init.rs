//! `init`: a starter inventory, in Kubespray's layout.

use std::collections::HashSet;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use kubeplant_core::Finding;
use kubeplant_core::settings::{honoured, is_dns_name};
use kubeplant_core::spec::BASTION;
use serde_json::{Value, json};

use crate::Outcome;
use crate::output::{Output, count};

/// What most clusters decide before they are built. Each is offered as a comment, with its default.
const OFFERED: [&str; 4] = ["kube_version", "cluster_name", "kube_pods_subnet", "kube_service_addresses"];

struct Machine<'a> {
    name: String,
    user: Option<&'a str>,
    address: &'a str,
    port: Option<u16>,
}

pub fn init(hosts: &[String], directory: &Path, output: &Output) -> Outcome {
    let machines = machines(hosts).map_err(|message| {
        let fix = "write each host once, as [NAME=][USER@]ADDRESS[:PORT], such as node1=ubuntu@192.0.2.11";
        output.reject(Finding::error("usage.host", message).fix(fix))
    })?;
    let shown = directory.display();
    // Even new files could change an inventory that is there: group_vars/all/ hides group_vars/all.yml.
    if directory.is_file() || directory.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        let finding = Finding::error("usage.exists", format!("{shown} exists, and is no empty directory"));
        return Err(output.reject(finding.fix("name a new directory with -i")));
    }
    // Ansible passes over *.ini in a directory, so only YAML serves both `-i DIR` and `-i FILE`.
    let files = [
        (directory.join("hosts.yaml"), hosts_file(&machines)),
        (directory.join("group_vars/all/cluster.yml"), settings_file()),
    ];
    for (path, text) in &files {
        create(path, text).map_err(|error| {
            let finding =
                Finding::error("usage.unwritable", format!("cannot write {}: {error}", path.display()));
            output.reject(finding.fix("name a directory that you may write to with -i"))
        })?;
    }
    let paths = files.map(|(path, _)| path.display().to_string());
    let text = format!(
        "Wrote {} and {} for {}.\nNext: kubeplant check -i {shown}\n",
        paths[0],
        paths[1],
        count(machines.len(), "host")
    );
    output.document(&text, || json!({"type": "init", "files": paths}));
    Ok(())
}

fn create(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    std::fs::File::create_new(path)?.write_all(text.as_bytes())
}

fn machines(hosts: &[String]) -> Result<Vec<Machine<'_>>, String> {
    let words = hosts.iter().flat_map(|hosts| hosts.split([',', ' '])).filter(|word| !word.is_empty());
    let machines =
        words.zip(1..).map(|(word, number)| machine(word, number)).collect::<Result<Vec<_>, _>>()?;
    let (mut names, mut logins) = (HashSet::new(), HashSet::new());
    for Machine { name, address, port, .. } in &machines {
        if !logins.insert((address.to_lowercase(), port.unwrap_or(22))) {
            return Err(format!("{address} is given twice"));
        }
        if !names.insert(name) {
            return Err(format!("two hosts would be named {name}"));
        }
    }
    if machines.is_empty() { Err("no host is given".to_owned()) } else { Ok(machines) }
}

fn machine(word: &str, number: usize) -> Result<Machine<'_>, String> {
    let (login, target) = word.rsplit_once('@').map_or((None, word), |(login, target)| (Some(login), target));
    let (name, rest) = login
        .unwrap_or(target)
        .split_once('=')
        .map_or((None, login.unwrap_or(target)), |(a, b)| (Some(a), b));
    let (user, target) = if login.is_some() { (Some(rest), target) } else { (None, rest) };
    // The word is not repeated: what looks like a user may hold a password.
    if user.is_some_and(|user| {
        user.is_empty() || !user.chars().all(|c| c.is_alphanumeric() || "._-@".contains(c))
    }) {
        return Err(format!("the user of {target} is no account's name"));
    }
    let (address, port) = match target.rsplit_once(':').filter(|_| target.parse::<IpAddr>().is_err()) {
        Some((address, port)) => {
            let port = port.parse().ok().filter(|port| *port != 0);
            (
                address.trim_matches(['[', ']']),
                Some(port.ok_or(format!("{target} has no port from 1 to 65535"))?),
            )
        }
        None => (target, None),
    };
    let is_ip = address.parse::<IpAddr>().is_ok();
    let numeric = address.chars().all(|c| c.is_ascii_digit() || c == '.');
    let as_name = address.to_lowercase().replace('_', "-");
    if !is_ip && (numeric || !is_dns_name(&as_name)) {
        return Err(format!("{address:?} is neither an address nor a host's name"));
    }
    let name = name.map_or(if is_ip { format!("node{number}") } else { as_name }, String::from);
    if !is_dns_name(&name) || name.len() > 63 || name.parse::<Ipv4Addr>().is_ok() {
        return Err(format!(
            "{name:?} is no name for a node: use up to 63 lower-case letters, digits, - and ."
        ));
    }
    if name == BASTION {
        return Err(format!("a host named {BASTION} would be the SSH hop to the others"));
    }
    Ok(Machine { name, user, address, port })
}

/// Quoted wherever YAML 1.1 might read something other than this text.
fn yaml(text: &str) -> String {
    let word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && !text.contains(':')
        && !["yes", "no", "on", "off", "true", "false", "null"].contains(&&*text.to_lowercase());
    if word || text.parse::<Ipv4Addr>().is_ok() { text.to_owned() } else { Value::from(text).to_string() }
}

fn hosts_file(machines: &[Machine]) -> String {
    let entry = |machine: &Machine| {
        let user = machine.user.map(|user| format!(", ansible_user: {}", yaml(user))).unwrap_or_default();
        let port = machine.port.map(|port| format!(", ansible_port: {port}")).unwrap_or_default();
        format!("    {}: {{ansible_host: {}{user}{port}}}\n", yaml(&machine.name), yaml(machine.address))
    };
    let names = |machines: &[Machine]| -> String {
        machines.iter().map(|machine| format!("    {}:\n", yaml(&machine.name))).collect()
    };
    let hosts: String = machines.iter().map(entry).collect();
    let (control_planes, nodes) =
        (names(&machines[..if machines.len() < 3 { 1 } else { 3 }]), names(machines));
    format!(
        "# ansible_host is only for SSH. The cluster uses the address of each host's default route,
# unless you give the host another with `ip`.
all:
  hosts:
{hosts}
kube_control_plane:
  hosts:
{control_planes}
# etcd needs an odd number of hosts. Three survive the loss of one.
etcd:
  children:
    kube_control_plane:

# The hosts that take your pods. Leave a control plane out to keep them off it.
kube_node:
  hosts:
{nodes}
k8s_cluster:
  children:
    kube_control_plane:
    kube_node:
"
    )
}

fn settings_file() -> String {
    let offered: String = honoured()
        .filter(|entry| OFFERED.contains(&entry.name))
        .map(|entry| {
            format!("\n# {}\n# {}: {}\n", entry.description, entry.name, entry.default.unwrap_or(""))
        })
        .collect();
    format!(
        "# The variables are Kubespray's. `kubeplant explain NAME` describes each.

# These need no images beyond Kubernetes' own, and have no network policies. Take them out before the first `apply`
# to get Kubespray's defaults: Calico, IPVS, a DNS cache on each node and the DNS autoscaler.
kube_network_plugin: routed
kube_proxy_mode: iptables
enable_nodelocaldns: false
enable_dns_autoscaler: false
{offered}"
    )
}
